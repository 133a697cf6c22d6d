"""The method's formulas and networks. Both sides run them; none knows of Flower."""
