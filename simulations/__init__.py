"""The harness: the `mivfl` command, its engines and its experiments."""
