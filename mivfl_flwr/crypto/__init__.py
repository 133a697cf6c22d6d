"""Protocols built from the primitives of SEAL, libsodium and `cryptography`."""
