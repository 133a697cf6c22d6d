"""BFV encryption of polynomials with SEAL, through TenSEAL's binding of it."""

import struct
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from tenseal import sealapi

DEGREE = 8192
PRIME_BITS = [60, 60, 60]  # of the 218 that 128-bit security allows; the last is for keys alone
MODULUS = 2**46  # of the plaintexts
# At most, both for a fresh ciphertext, of which half is a seed, and for one that has lost a prime.
CIPHERTEXT_BYTES = 2 * 8 * DEGREE + 1024

Bytes = NDArray[np.uint8]


@cache
def context() -> Any:
    parameters = sealapi.EncryptionParameters(sealapi.SCHEME_TYPE.BFV)
    parameters.set_poly_modulus_degree(DEGREE)
    parameters.set_coeff_modulus(sealapi.CoeffModulus.Create(DEGREE, PRIME_BITS))
    parameters.set_plain_modulus(MODULUS)
    return sealapi.SEALContext(parameters, True, sealapi.SEC_LEVEL_TYPE.TC128)


class Codec:
    """Turns arrays into SEAL's objects and back. The binding does that only by way of a file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def plaintext(self, coefficients: NDArray[Any]) -> Any:
        """Return the polynomial with these whole coefficients, from the lowest power up."""
        residues = (coefficients.astype("<u8") % MODULUS).tobytes()
        count = struct.pack("<Q", coefficients.size)
        no_level, scale = bytes(32), struct.pack("<d", 1)
        return self.load(
            sealapi.Plaintext, _framed(no_level + count + scale + _framed(count + residues))
        )

    def ciphertext(self, data: Bytes, level: Any) -> Any:
        """Load an ordinary ciphertext at a level of the modulus, or raise `ValueError`."""
        one = self.load(sealapi.Ciphertext, data.tobytes())
        if one.size() != 2 or one.parms_id() != level or one.is_ntt_form() or one.is_transparent():
            raise ValueError("a ciphertext is not in the form that this step calls for")
        return one

    def load(self, kind: Any, content: bytes) -> Any:
        self._file.seek(0)
        self._file.write(content)
        self._file.truncate()
        try:
            (loaded := kind()).load(context(), self._file.name)
        except (RuntimeError, ValueError):
            raise ValueError(
                f"a {kind.__name__} is not one of SEAL's for these parameters"
            ) from None
        return loaded

    def save(self, key_or_ciphertext: Any, width: int = 0) -> Bytes:
        """Serialise it, with zeros up to `width`, which loading ignores."""
        key_or_ciphertext.save(self._file.name)
        self._file.seek(0)
        return np.frombuffer(self._file.read().ljust(width, b"\0"), np.uint8)


@contextmanager
def codec() -> Iterator[Codec]:
    """Yield a codec whose file only this user can read, and which goes with the block."""
    with (
        tempfile.TemporaryDirectory(prefix="mivfl-") as folder,
        Path(folder, "seal").open("w+b", buffering=0) as file,
    ):
        yield Codec(file)


def _framed(content: bytes) -> bytes:
    """Put SEAL's header before uncompressed content."""
    header = sealapi.Serialization.SEALHeader()
    version = header.version_major, header.version_minor
    return struct.pack("<HBBB3xQ", header.magic, 16, *version, 16 + len(content)) + content
