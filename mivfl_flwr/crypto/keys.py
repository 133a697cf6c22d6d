"""Secret keys, and randomness that only a key's holder can repeat or predict."""

import hashlib
import json
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from numpy.typing import NDArray

KEY_BYTES = 32


@dataclass(frozen=True)
class Key:
    """A secret. It always gives the same numbers, so derive a key for each use.

    >>> key = Key(b"a secret")
    >>> key.derive("noise", 3) == key.derive("noise", 3) != key.derive("noise", 4)
    True
    """

    secret: bytes = field(repr=False)

    def derive(self, *purpose: Any) -> "Key":
        """Return an unrelated key for a purpose, which is made of JSON values."""
        info = hashlib.sha256(json.dumps(purpose).encode()).digest()
        return Key(HKDF(SHA256(), KEY_BYTES, salt=None, info=info).derive(self.secret))

    def uniform(self, *shape: int) -> NDArray[np.uint64]:
        """Return numbers that are uniform below 2⁶⁴, by AES in counter mode."""
        cipher = Cipher(algorithms.AES256(self.derive("stream").secret), modes.CTR(bytes(16)))
        stream = cipher.encryptor().update(bytes(8 * math.prod(shape)))
        return np.frombuffer(stream, "<u8").reshape(shape)

    def normal(self, *shape: int) -> NDArray[np.float64]:
        """Return standard Gaussian noise."""
        from scipy.special import ndtri  # which most steps are spared

        return np.asarray(ndtri(((self.uniform(*shape) >> 12) + 0.5) / 2**52))

    def permutation(self, size: int) -> NDArray[np.int64]:
        return np.argsort(self.uniform(size), kind="stable")


def digest(*arrays: NDArray[Any]) -> str:
    """Return a digest of arrays, to bind a key to what it covers."""
    total = hashlib.sha256()
    for array in arrays:
        total.update(f"{array.dtype.str}{array.shape}".encode())
        total.update(np.ascontiguousarray(array).tobytes())
    return total.hexdigest()
