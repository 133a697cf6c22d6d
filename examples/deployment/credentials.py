"""Throwaway keys for the nodes. In a real deployment each party makes its own."""

from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)


def write_node_key(path: Path) -> Path:
    """Write a private key as `ssh-keygen -t ecdsa -b 384` would, and return its public half."""
    key, public = ec.generate_private_key(ec.SECP384R1()), path.with_suffix(".pub")
    path.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()))
    public.write_bytes(key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH))
    return public
