"""Bᵀy, from a party's bins B (n, P) and the server's targets y (n, C), by BFV with SEAL.

1. The server encrypts y under a new key: `LabelKey.encrypt`.
2. The party multiplies by B, and adds a mask: `multiply`.
3. The server decrypts the masked sums, and adds noise: `LabelKey.decrypt`.
4. The party takes its mask off: `unmask`.

A polynomial of y holds r rows. One of B holds the same rows, backwards, for DEGREE / r bins in
turn, so that every r-th coefficient of their product is a bin's sum.
"""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from mivfl_flwr.crypto.keys import Key
from mivfl_flwr.errors import MIVFLError

DEGREE = 8192
PRIME_BITS = [60, 60, 60]  # of the 218 that 128-bit security allows; the last is for keys alone
MODULUS = 2**44  # of the plaintexts
BIN_SCALE, TARGET_SCALE = 2**10, 2**8  # to fixed point
SCALE = BIN_SCALE * TARGET_SCALE
CIPHERTEXT_BYTES = 2 * 8 * DEGREE + 1024  # at most, in a party's reply

Bytes = NDArray[np.uint8]
Residues = NDArray[np.uint64]


def library() -> Any:
    """Import SEAL, or say why the method cannot run."""
    try:
        import seal
    except ImportError:
        raise MIVFLError(
            "The scorecard method encrypts the labels with seal-python, which is not installed. "
            "In the project's folder, run pip install '.[scorecard]'. If pip finds no wheel for "
            "this platform, as on ARM Linux, use another machine or another method."
        ) from None
    return seal


class LabelKey:
    """The server's new key pair. It is never stored, and decrypts one exchange."""

    def __init__(self) -> None:
        seal, context = library(), _context()
        generator = seal.KeyGenerator(context)
        public = generator.create_public_key()
        self.public = _bytes(public)
        self._encryptor = seal.Encryptor(context, public)
        self._decryptor = seal.Decryptor(context, generator.secret_key())

    def encrypt(self, targets: NDArray[Any]) -> Bytes:
        """Encrypt targets (n, C): (blocks of rows, C, bytes)."""
        whole = np.rint(targets * TARGET_SCALE).astype(np.int64)
        if np.abs(whole).sum(0).max() >= MODULUS // 4 // BIN_SCALE:  # the rest is room for noise
            raise MIVFLError("There are too many rows to sum under encryption. Lower most-rows.")
        size = block_rows(len(whole))
        blocks = (whole[start : start + size].T for start in range(0, len(whole), size))
        return np.array(
            [[_bytes(self._encryptor.encrypt(_plaintext(y))) for y in block] for block in blocks]
        )

    def decrypt(self, products: Bytes, rows: int, bins: int, noise: NDArray[Any]) -> Residues:
        """Return a party's masked sums (P, C) plus `noise`, or raise `ValueError`.

        SEAL advises sharing as little of a decryption as possible, so the other coefficients
        are dropped here.
        """
        size, context = block_rows(rows), _context()
        lines = _ciphertexts(products, groups(rows, bins), context.last_parms_id())
        sums = np.hstack(
            [
                [_coefficients(self._decryptor.decrypt(product))[size - 1 :: size] for product in g]
                for g in lines
            ]
        ).T[:bins]
        return np.asarray(
            (sums + np.rint(noise * SCALE).astype(np.int64).view(np.uint64)) % MODULUS
        )


def multiply(public: Bytes, encrypted: Bytes, bins: sparse.csr_array, mask: Key) -> Bytes:
    """Return masked Bᵀy, encrypted: (groups of bins, C, bytes). Bad input is a `ValueError`.

    B must lie in [0, 1]. SEAL does not promise to hide it, so two steps do. The mask goes in as
    a fresh encryption, which also covers the half of a ciphertext that `add_plain` would leave.
    Dropping a prime then shrinks the noise that depends on B far below that of rounding.
    """
    seal, context = library(), _context()
    rows, width = bins.shape
    size, evaluator = block_rows(rows), seal.Evaluator(context)
    try:
        encryptor = seal.Encryptor(context, context.from_public_str(public.tobytes()))
    except (RuntimeError, ValueError):
        raise ValueError("the public key is not one of SEAL's for these parameters") from None
    targets = _ciphertexts(encrypted, math.ceil(rows / size), context.first_parms_id())
    masks = _masks(mask, rows, width, encrypted.shape[1])
    sums = [[encryptor.encrypt(_plaintext(own)) for own in group] for group in masks]
    for ciphertext in (c for line in (*targets, *sums) for c in line):
        evaluator.transform_to_ntt_inplace(ciphertext)
    for start, block in zip(range(0, rows, size), targets, strict=True):
        for group, factor in _factors(bins[start : start + size], size):
            evaluator.transform_to_ntt_inplace(factor, context.first_parms_id())
            for running, y in zip(sums[group], block, strict=True):
                evaluator.add_inplace(running, evaluator.multiply_plain(y, factor))
    for ciphertext in (c for group in sums for c in group):
        evaluator.transform_from_ntt_inplace(ciphertext)
        evaluator.mod_switch_to_inplace(ciphertext, context.last_parms_id())
    return np.array([[_bytes(ciphertext) for ciphertext in group] for group in sums])


def check_products(products: Bytes) -> None:
    """Raise `ValueError` unless these are ciphertexts of the kind that `multiply` returns."""
    _ciphertexts(products, len(products), _context().last_parms_id())


def unmask(masked: Residues, rows: int, mask: Key) -> NDArray[np.float64]:
    """Return the noisy sums (P, C), given the key that `multiply` masked them with."""
    size, (bins, classes) = block_rows(rows), masked.shape
    used = _masks(mask, rows, bins, classes)[:, :, size - 1 :: size]
    residues = ((masked - np.hstack([*used]).T[:bins]) % MODULUS).astype(np.int64)
    return np.asarray(np.where(residues < MODULUS // 2, residues, residues - MODULUS) / SCALE)


def block_rows(rows: int) -> int:
    """Return the rows in one ciphertext: fewer make the request longer, and more the reply.

    >>> block_rows(400), block_rows(10_000), block_rows(100_000)
    (256, 1024, 2048)
    """
    return min(2048, max(256, 1 << (rows // 16).bit_length()))


def groups(rows: int, bins: int) -> int:
    return math.ceil(bins * block_rows(rows) / DEGREE)


def _masks(key: Key, rows: int, bins: int, classes: int) -> Residues:
    """Cover every coefficient: those between the sums hold products of single rows."""
    return key.uniform(groups(rows, bins), classes, DEGREE) % MODULUS


def _factors(block: sparse.csr_array, size: int) -> Iterator[tuple[int, Any]]:
    """Yield a block of B as numbered polynomials, but for empty ones, which SEAL refuses."""
    entries = block.tocoo()
    packed = np.zeros(math.ceil(block.shape[1] * size / DEGREE) * DEGREE, np.int64)
    packed[(entries.col + 1) * size - 1 - entries.row] = np.rint(entries.data * BIN_SCALE)
    for group, coefficients in enumerate(packed.reshape(-1, DEGREE)):
        if coefficients.any():
            yield group, _plaintext(coefficients)


@cache
def _context() -> Any:
    seal = library()
    parameters = seal.EncryptionParameters(seal.scheme_type.bfv)
    parameters.set_poly_modulus_degree(DEGREE)
    parameters.set_coeff_modulus(seal.CoeffModulus.Create(DEGREE, PRIME_BITS))
    parameters.set_plain_modulus(MODULUS)
    return seal.SEALContext(parameters, True, seal.sec_level_type.tc128)


@cache
def _plaintext_header() -> bytes:
    """The binding reads coefficients only from text, which is slow, or in SEAL's own form."""
    return bytes(library().Plaintext(DEGREE).to_bytes()[: -8 * DEGREE])


def _plaintext(coefficients: NDArray[Any]) -> Any:
    residues = np.zeros(DEGREE, "<u8")
    residues[: len(coefficients)] = coefficients & (MODULUS - 1)
    plaintext = library().Plaintext()
    plaintext.load_bytes(_context(), _plaintext_header() + residues.tobytes())
    return plaintext


def _coefficients(plaintext: Any) -> Residues:
    known = np.frombuffer(plaintext.to_bytes(), "<u8", offset=len(_plaintext_header()))
    return np.pad(known, (0, DEGREE - len(known)))


def _bytes(key_or_ciphertext: Any) -> Bytes:
    return np.frombuffer(key_or_ciphertext.to_string(), np.uint8)


def _ciphertexts(data: Bytes, count: int, level: Any) -> list[list[Any]]:
    """Load (count, C, bytes), refusing all but ordinary ciphertexts at one level."""
    if data.dtype != np.uint8 or data.ndim != 3 or len(data) != count or not data.size:
        raise ValueError("there are too many or too few ciphertexts")
    try:
        loaded = [[_context().from_cipher_str(one.tobytes()) for one in line] for line in data]
    except (RuntimeError, ValueError):
        raise ValueError("a ciphertext is not one of SEAL's for these parameters") from None
    for one in (one for line in loaded for one in line):
        if one.size() != 2 or one.parms_id() != level or one.is_ntt_form() or one.is_transparent():
            raise ValueError("a ciphertext is not in the form that this step calls for")
    return loaded
