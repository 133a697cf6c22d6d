"""Aᵀr for many steps, from a party's matrix A (n, Q) and the server's residuals r (n, C).

Encryption is needed once, for random pads, one for each step:

1. The server encrypts the pads under a new key: `PadKey.encrypt`.
2. The party multiplies them by A, and adds a mask: `multiply`.
3. The server decrypts the masked sums of the pads: `PadKey.decrypt`.

In a step the server then sends its residuals under that step's pad, and that pad's masked sums
less some noise. From the two, `noisy_sums` gives the party Aᵀr plus the noise, and nothing else.
All numbers are whole, modulo MODULUS.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from tenseal import sealapi

from mivfl_flwr.crypto.keys import Key
from mivfl_flwr.crypto.seal import CIPHERTEXT_BYTES, DEGREE, MODULUS, Bytes, codec, context

Residues = NDArray[np.uint64]
Factors = tuple[sparse.csr_array, sparse.csr_array]
"""Two sparse matrices of whole numbers, (n, P) and (P, Q), whose product is A."""


@dataclass(frozen=True)
class Packing:
    """How the product Aᵀr is cut into products of polynomials (Huang et al., 2022).

    A polynomial of r holds a block of rows for each class, far apart. One of A holds the same
    rows, backwards, for a group of sums in turn. Every `block`-th coefficient of their product
    is then one sum of one class over that block.
    """

    rows: int
    sums: int
    classes: int

    @property
    def group(self) -> int:
        """The sums in a polynomial. A party's work is least with a reply half the request."""
        room = DEGREE // self.classes
        return int(
            np.clip(round(math.sqrt(2 * room * self.sums / self.rows)), 1, min(room, self.sums))
        )

    @property
    def block(self) -> int:
        return DEGREE // self.classes // self.group

    @property
    def blocks(self) -> int:
        return math.ceil(self.rows / self.block)

    @property
    def groups(self) -> int:
        return math.ceil(self.sums / self.group)

    @property
    def places(self) -> NDArray[np.int64]:
        """The coefficients that hold the sums: (group, classes)."""
        numbers = np.arange(self.group)[:, None] + self.group * np.arange(self.classes)
        return np.asarray((numbers + 1) * self.block - 1)


class PadKey:
    """The server's new key pair. It is never stored, and decrypts one exchange."""

    def __init__(self) -> None:
        generator, public = sealapi.KeyGenerator(context()), sealapi.PublicKey()
        generator.create_public_key(public)
        self._encryptor = sealapi.Encryptor(context(), generator.secret_key())
        self._decryptor = sealapi.Decryptor(context(), generator.secret_key())
        with codec() as seal:
            self.public = seal.save(public)

    def encrypt(self, pads: list[Residues], packing: Packing) -> Bytes:
        """Encrypt pads (n, C): (pads, blocks, bytes)."""
        encrypted = np.empty((len(pads), packing.blocks, CIPHERTEXT_BYTES), np.uint8)
        with codec() as seal:
            for step, block in np.ndindex(encrypted.shape[:2]):
                rows = pads[step][block * packing.block :][: packing.block]
                spaced = np.zeros((packing.classes, packing.group * packing.block), np.uint64)
                spaced[:, : len(rows)] = rows.T
                ciphertext = self._encryptor.encrypt_symmetric(seal.plaintext(spaced))
                encrypted[step, block] = seal.save(ciphertext, CIPHERTEXT_BYTES)
        return encrypted

    def decrypt(self, products: Bytes, packing: Packing) -> Residues:
        """Return the pads' masked sums (pads, Q, C), or raise `ValueError`.

        SEAL advises sharing as little of a decryption as possible, so the other coefficients
        are dropped here.
        """
        _require_shape(products, packing.groups)
        places, plain = packing.places.ravel().tolist(), sealapi.Plaintext()
        sums = np.empty((*products.shape[:2], len(places)), np.uint64)
        with codec() as seal:
            for at in np.ndindex(products.shape[:2]):
                product = seal.ciphertext(products[at], context().last_parms_id())
                self._decryptor.decrypt(product, plain)
                plain.resize(DEGREE)
                sums[at] = [plain[place] for place in places]
        return sums.reshape(len(products), -1, packing.classes)[:, : packing.sums]


def pad(key: Key, step: int, rows: int, classes: int) -> Residues:
    return key.derive("pad", step).uniform(rows, classes) % MODULUS


def added(residues: Residues, whole: NDArray[np.int64]) -> Residues:
    return np.asarray((residues + whole.astype(np.uint64)) % MODULUS)


def multiply(public: Bytes, pads: Bytes, factors: Factors, classes: int, mask: Key) -> Bytes:
    """Return each pad's masked sums, encrypted: (pads, groups, bytes). Bad input is a `ValueError`.

    SEAL does not promise to hide A, so two steps do. The mask goes in as a fresh encryption,
    which also covers the half of a ciphertext that `add_plain` would leave. Dropping a prime
    then shrinks the noise that depends on A far below that of rounding.
    """
    left, right = (factor.tocsc() for factor in factors)
    packing, level = Packing(left.shape[0], right.shape[1], classes), context().first_parms_id()
    _require_shape(pads, packing.blocks)
    evaluator, term = sealapi.Evaluator(context()), sealapi.Ciphertext()
    products = np.empty((len(pads), packing.groups, CIPHERTEXT_BYTES), np.uint8)
    with codec() as seal:
        encryptor = sealapi.Encryptor(context(), seal.load(sealapi.PublicKey, public.tobytes()))
        loaded = [[seal.ciphertext(block, level) for block in blocks] for blocks in pads]
        for ciphertext in (block for blocks in loaded for block in blocks):
            evaluator.transform_to_ntt_inplace(ciphertext)
        for group in range(packing.groups):
            columns = (
                left @ right[:, group * packing.group : (group + 1) * packing.group]
            ).toarray()
            polynomials = {b: seal.plaintext(c) for b, c in _backwards(columns, packing).items()}
            for polynomial in polynomials.values():
                evaluator.transform_to_ntt_inplace(polynomial, level)
            for step, blocks in enumerate(loaded):
                total = sealapi.Ciphertext()
                encryptor.encrypt(seal.plaintext(_mask(mask, step, group)), total)
                evaluator.transform_to_ntt_inplace(total)
                for block, polynomial in polynomials.items():
                    evaluator.multiply_plain(blocks[block], polynomial, term)
                    evaluator.add_inplace(total, term)
                evaluator.transform_from_ntt_inplace(total)
                evaluator.mod_switch_to_inplace(total, context().last_parms_id())
                products[step, group] = seal.save(total, CIPHERTEXT_BYTES)
    return products


def noisy_sums(
    factors: Factors, padded: Residues, offsets: Residues, mask: Key, step: int
) -> NDArray[np.int64]:
    """Return Aᵀr plus noise (Q, C), from padded r and the pad's masked sums less the noise."""
    left, right = (factor.astype(np.uint64).T for factor in factors)
    packing = Packing(len(padded), *offsets.shape)
    masks = np.vstack([_mask(mask, step, g)[packing.places] for g in range(packing.groups)])
    residues = (right @ (left @ padded) - offsets + masks[: packing.sums]) % MODULUS
    return np.asarray((residues.astype(np.int64) + MODULUS // 2) % MODULUS - MODULUS // 2)


def _backwards(columns: NDArray[Any], packing: Packing) -> dict[int, NDArray[Any]]:
    """Return a group's coefficients by block, but for empty blocks, which SEAL refuses."""
    whole = np.pad(columns, ((0, -len(columns) % packing.block), (0, 0)))
    blocks = whole.reshape(packing.blocks, packing.block, -1)[:, ::-1]
    return {number: block.T for number, block in enumerate(blocks) if block.any()}


def _mask(key: Key, step: int, group: int) -> Residues:
    """Cover every coefficient: those between the sums hold products of single rows."""
    return key.derive(step, group).uniform(DEGREE) % MODULUS


def _require_shape(ciphertexts: Bytes, count: int) -> None:
    if ciphertexts.dtype != np.uint8 or ciphertexts.shape[1:] != (count, CIPHERTEXT_BYTES):
        raise ValueError("there are too many or too few ciphertexts")
