"""Randomness keyed by what it is for, so that any step can be repeated exactly."""

import hashlib
import json

import numpy as np


def derive(*key: int | str) -> int:
    """Return a 63-bit seed for a key such as (seed, party, stage, round).

    >>> derive(0, "bank", 3) == derive(0, "bank", 3) != derive(0, "telco", 3)
    True
    """
    digest = hashlib.sha256(json.dumps(key).encode()).digest()
    return int.from_bytes(digest[:8], "big") >> 1


def generator(*key: int | str) -> np.random.Generator:
    """Return a NumPy generator for the key."""
    return np.random.default_rng(derive(*key))
