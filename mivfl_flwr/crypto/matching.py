"""Private matching by Diffie-Hellman on Curve25519 (Meadows, 1986), with libsodium.

Each side hashes its items to the curve and multiplies them by its own key, which blinds them.
The other side blinds them again. The order of the keys does not matter, so two items that went
through both are equal just where the items were, and say nothing else.
"""

import hashlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from nacl import bindings as sodium
from nacl.exceptions import CryptoError
from numpy.typing import NDArray

from mivfl_flwr.crypto.keys import Key

POINT = 32  # bytes
CHUNK = 256  # items that a thread takes at a time

Points = NDArray[np.uint8]
"""Blinded items: (n, POINT)."""


def blind(items: Sequence[bytes], key: Key) -> Points:
    """Blind items under a key.

    A plain hash would do as a coordinate, but half of those lie on the curve's twist, which
    anyone can tell even after blinding. That would give away one bit of each item's hash.
    """

    def blinded(item: bytes) -> bytes:
        edwards = sodium.crypto_core_ed25519_from_uniform(hashlib.sha256(item).digest())
        point = sodium.crypto_sign_ed25519_pk_to_curve25519(edwards)
        return sodium.crypto_scalarmult(key.secret, point)

    return _on_every_core(blinded, items)


def reblind(points: Points, key: Key) -> Points:
    """Blind another side's points again, or raise `ValueError`.

    >>> ours, theirs = Key(b"ours").derive(), Key(b"theirs").derive()
    >>> asked = reblind(blind([b"Ada", b"Bo"], ours), theirs)
    >>> held = reblind(blind([b"Bo", b"Cy"], theirs), ours)
    >>> np.isin(keys(asked), keys(held)).tolist()
    [False, True]
    """
    if points.dtype != np.uint8 or points.shape[1:] != (POINT,):
        raise ValueError("they have the wrong shape")
    try:
        return _on_every_core(lambda p: sodium.crypto_scalarmult(key.secret, p.tobytes()), points)
    except CryptoError:
        raise ValueError("they are not points of the curve") from None


def keys(points: Points) -> NDArray[np.bytes_]:
    """View points (n, POINT) as (n,) values that can be sorted and compared."""
    return np.ascontiguousarray(points).view(f"S{POINT}")[:, 0]


def shuffled(points: Points) -> Points:
    """Sort blinded points, so that their order says nothing of the items'."""
    return points[keys(points).argsort()]


def _on_every_core(work: Callable[[Any], bytes], items: Sequence[Any] | Points) -> Points:
    """libsodium lets go of Python's lock, so threads work at once."""
    chunks = (items[start : start + CHUNK] for start in range(0, len(items), CHUNK))
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        joined = b"".join(threads.map(lambda chunk: b"".join(map(work, chunk)), chunks))
    return np.frombuffer(joined, np.uint8).reshape(-1, POINT)
