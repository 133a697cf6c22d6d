"""The experiments of the ISI paper."""
