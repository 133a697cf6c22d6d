"""The stages of the private scorecard."""
