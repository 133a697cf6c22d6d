"""The private default: an additive model, trained from noisy sums."""
