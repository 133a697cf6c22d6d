"""The scorecard at a party."""
