"""What the fast and the paper method share, all of it on torch."""
