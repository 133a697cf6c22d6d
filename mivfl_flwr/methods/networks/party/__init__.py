"""A party's networks and their steps."""
