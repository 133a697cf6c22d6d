"""A third method, added as docs/development.md says: one least-squares fit at each party."""
