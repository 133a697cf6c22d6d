"""`mivfl audit`: record what each side of a simulation receives, and attack it."""
