"""Users' files, and ours. Nothing is imported here, so that a light step stays light."""
