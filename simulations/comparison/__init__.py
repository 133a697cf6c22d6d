"""MI-VFL beside each party alone, and beside references that pool the parties' columns."""
