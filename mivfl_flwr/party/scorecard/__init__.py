"""What a party works out from its scorecard."""
