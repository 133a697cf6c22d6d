"""The stages of MI-VFL as published, which train by split back-propagation."""
