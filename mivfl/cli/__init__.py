"""The `mivfl` command."""
