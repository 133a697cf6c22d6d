"""MI-VFL as published."""
