"""Bins, points, the additive step and sketches, on numpy and scipy alone."""
