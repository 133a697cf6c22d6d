"""The experiments of the MI-VFL paper."""
