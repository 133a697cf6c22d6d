"""Two sites that hold different measurements of the same patients."""
