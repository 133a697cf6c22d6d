"""A party's table, images or texts, and how they become features."""
