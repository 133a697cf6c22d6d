"""The experiments behind `mivfl reproduce`."""
