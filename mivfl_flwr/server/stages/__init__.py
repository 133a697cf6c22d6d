"""The stages of the pipelines, one kind to a module."""
