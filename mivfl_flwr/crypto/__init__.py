"""Protocols built from the primitives of SEAL and `cryptography`. No files, and no Flower."""
