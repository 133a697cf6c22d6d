"""MI-VFL in few exchanges."""
