"""How good a model and its reasons are."""
