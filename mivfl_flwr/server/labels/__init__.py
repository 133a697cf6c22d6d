"""The label file: the target, the split and label noise."""
