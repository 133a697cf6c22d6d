"""Data sets for experiments: public ones, and the papers' synthetic ones."""
