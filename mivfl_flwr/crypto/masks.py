"""Sums of which the server sees no term.

Each pair of parties agrees on a key by X25519. From it, one adds a mask and the other
subtracts the same, modulo 2⁶⁴ (Bonawitz et al., 2017). Nothing recovers the masks of a party
that drops out, so there is no sum without it.
"""

import hmac
import json
from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from nacl import bindings as sodium
from numpy.typing import NDArray

from mivfl_flwr.crypto.keys import Key

Masked = NDArray[np.uint64]


def public_key(private: Key) -> bytes:
    return X25519PrivateKey.from_private_bytes(private.secret).public_key().public_bytes_raw()


def agree(private: Key, theirs: bytes) -> Key:
    """Return the key that two parties share, or raise `ValueError` if `theirs` is no use."""
    own = X25519PrivateKey.from_private_bytes(private.secret)
    try:
        shared = own.exchange(X25519PublicKey.from_public_bytes(theirs))
    except ValueError:
        raise ValueError("it is not a usable X25519 key") from None
    return Key(shared).derive("pair", sorted([public_key(private).hex(), theirs.hex()]))


def mask(values: NDArray[np.int64], party: str, pairs: Mapping[str, Key], *use: Any) -> Masked:
    """Hide a party's values under its keys with the other parties.

    All must name the same `use`, and no party may name it again for other values.
    """
    masked, purpose = values.astype(np.uint64), json.dumps(["mask", *use]).encode()
    for other, pair in pairs.items():  # `Key.derive` and `uniform` cost a live request more
        seed = hmac.digest(pair.secret, purpose, "sha256")
        chacha = sodium.randombytes_buf_deterministic(masked.nbytes, seed)
        stream = np.frombuffer(chacha, "<u8").reshape(masked.shape)
        masked = masked + stream if party < other else masked - stream
    return masked


def total(terms: Iterable[Masked]) -> NDArray[np.int64]:
    """Add every party's masked values, so that the masks cancel.

    >>> pair = Key(b"known to both")
    >>> ours = mask(np.array([5, -7]), "bank", {"telco": pair}, "round 1")
    >>> theirs = mask(np.array([1, 2]), "telco", {"bank": pair}, "round 1")
    >>> total([ours, theirs]).tolist()
    [6, -5]
    """
    return reduce(np.add, terms).astype(np.int64)
