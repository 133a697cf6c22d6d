"""Flower and Ray simulations, data sets, comparisons, experiments and benchmarks."""
