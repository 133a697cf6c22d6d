"""What the product costs, beside what a user would pick in its place."""
