"""Keys, masks, matching and the encrypted sums, each by itself."""

import numpy as np
import pytest
from scipy import sparse, stats
from tenseal import sealapi

from mivfl_flwr.crypto import masks, matching, padded_sums, seal
from mivfl_flwr.crypto.keys import Key

KEY = Key(b"a key for tests")


def test_keyed_noise_is_gaussian_repeatable_and_unrelated_between_purposes():
    noise = KEY.derive("a").normal(20_000)
    assert stats.kstest(noise, "norm").pvalue > 0.001
    assert np.array_equal(noise, KEY.derive("a").normal(20_000))
    assert abs(np.corrcoef(noise, KEY.derive("b").normal(20_000))[0, 1]) < 0.03
    assert KEY.derive("ab", "c") != KEY.derive("a", "bc")


def test_masks_cancel_only_when_every_party_is_in_the_sum():
    private = {name: KEY.derive(name) for name in "abc"}
    values = {name: np.arange(-500, 500) * (i + 1) for i, name in enumerate(private)}
    masked = {}
    for name, own in private.items():
        others = {o: masks.agree(own, masks.public_key(k)) for o, k in private.items() if o != name}
        masked[name] = masks.mask(values[name], name, others, "round", 1)
    assert np.array_equal(masks.total(masked.values()), sum(values.values()))
    partial = masks.total([masked["a"], masked["b"]]) / 2**64 + 0.5
    assert stats.kstest(partial, "uniform").pvalue > 0.001


@pytest.mark.parametrize("theirs", [b"", bytes(31), bytes(32)])
def test_a_short_or_low_order_public_key_is_refused(theirs):
    with pytest.raises(ValueError, match="not a usable X25519 key"):
        masks.agree(KEY.derive("own"), theirs)


def test_blinded_items_all_lie_on_the_curve_so_none_shows_a_bit_of_its_hash():
    prime = 2**255 - 19
    for point in matching.blind([b"%d" % i for i in range(40)], KEY.derive()):
        u = int.from_bytes(point.tobytes(), "little")
        assert pow(u**3 + 486662 * u**2 + u, (prime - 1) // 2, prime) == 1


@pytest.fixture(scope="module")
def key():
    return padded_sums.PadKey()


def factors(matrix):
    return sparse.csr_array(matrix), sparse.eye_array(matrix.shape[1], dtype=np.int64, format="csr")


def product(key, matrix, pads):
    packing = padded_sums.Packing(*matrix.shape, pads[0].shape[1])
    encrypted = key.encrypt(pads, packing)
    return padded_sums.multiply(
        key.public, encrypted, factors(matrix), packing.classes, KEY
    ), packing


@pytest.mark.parametrize(
    ("rows", "width", "classes"), [(1, 1, 1), (256, 33, 3), (5000, 70, 2), (90, 9, 50)]
)
def test_the_party_gets_each_steps_sums_with_the_noise(key, rows, width, classes):
    random = np.random.default_rng(0)
    matrix = random.integers(-8192, 8193, (rows, width))
    matrix[:, 16:64] = 0  # whole polynomials are empty
    pads = [padded_sums.pad(KEY, step, rows, classes) for step in range(2)]
    masked = key.decrypt(*product(key, matrix, pads))
    for step, pad in enumerate(pads):
        residuals = random.integers(-8192, 8193, (rows, classes))
        noise = random.integers(-(10**9), 10**9, (width, classes))
        sent = padded_sums.added(pad, residuals), padded_sums.added(masked[step], -noise)
        sums = padded_sums.noisy_sums(factors(matrix), *sent, KEY, step)
        assert np.array_equal(sums, matrix.T @ residuals + noise)


def test_a_product_looks_to_the_server_like_a_fresh_encryption_of_uniform_numbers(key):
    pads, plain = [padded_sums.pad(KEY, 0, 4000, 1)], sealapi.Plaintext()
    first, second, empty = (
        product(key, np.full((4000, 32), size), pads)[0][0, 0] for size in (8192, 8192, 0)
    )
    with seal.codec() as codec:
        full, fresh = (codec.ciphertext(c, seal.context().last_parms_id()) for c in (first, empty))
    key._decryptor.decrypt(full, plain)
    decrypted = [plain[i] / seal.MODULUS for i in range(plain.coeff_count())]
    assert stats.kstest(decrypted, "uniform").pvalue > 0.001
    budget = key._decryptor.invariant_noise_budget
    assert budget(full) >= max(budget(fresh) - 1, 4)
    # Were its second half a function of A alone, the server could divide it by the request's.
    assert (first[70_000:120_000] == second[70_000:120_000]).mean() < 0.05


def test_malformed_keys_and_ciphertexts_are_refused(key):
    matrix, pads = np.ones((300, 2), int), [padded_sums.pad(KEY, 0, 300, 1)]
    products, packing = product(key, matrix, pads)
    encrypted = key.encrypt(pads, packing)
    for public in (key.public[:-999], key.public[::-1], encrypted[0, 0], key.public[:0]):
        with pytest.raises(ValueError, match="PublicKey is not"):
            padded_sums.multiply(public, encrypted, factors(matrix), 1, KEY)
    for bad in (encrypted[:, :0], encrypted[..., :-1], encrypted[0], 0 * encrypted, products):
        with pytest.raises(ValueError, match=r"[cC]iphertext"):
            padded_sums.multiply(key.public, bad, factors(matrix), 1, KEY)
    for bad in (np.hstack([products] * 2), products[..., ::-1], products.astype(float), encrypted):
        with pytest.raises(ValueError, match=r"[cC]iphertext"):
            key.decrypt(bad, packing)
