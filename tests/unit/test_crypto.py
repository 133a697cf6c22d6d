"""Keys, masks, disguised sizes and the encrypted sums, each by itself."""

import sys

import numpy as np
import pytest
from scipy import sparse, stats

from mivfl_flwr.crypto import label_sums, masks, ranking
from mivfl_flwr.crypto.keys import Key
from mivfl_flwr.errors import MIVFLError

KEY = Key(b"a key for tests")


def test_keyed_noise_is_gaussian_repeatable_and_unrelated_between_purposes():
    noise = KEY.derive("a").normal(20_000)
    assert stats.kstest(noise, "norm").pvalue > 0.001
    assert np.array_equal(noise, KEY.derive("a").normal(20_000))
    assert abs(np.corrcoef(noise, KEY.derive("b").normal(20_000))[0, 1]) < 0.03
    assert KEY.derive("ab", "c") != KEY.derive("a", "bc")


def test_numbers_by_id_do_not_depend_on_the_other_ids():
    assert np.array_equal(KEY.by_id(["a", "b"], 3)[1], KEY.by_id(["b"], 9)[0, :3])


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


def test_a_wrapped_key_opens_only_for_its_pair():
    key, pair = KEY.derive("shared"), KEY.derive("pair")
    wrapped = masks.wrap(key, pair)
    assert masks.unwrap(wrapped, pair) == key
    for bad, opener in ((wrapped, KEY), (wrapped[:-1], pair), (wrapped[::-1], pair)):
        with pytest.raises(ValueError, match="altered"):
            masks.unwrap(bad, opener)


def test_disguised_sizes_keep_their_order_within_a_row_and_say_nothing_across_rows():
    random, ids = np.random.default_rng(0), [str(i) for i in range(2000)]
    sizes = random.integers(0, ranking.LEVELS, (2000, 6))
    sizes[:, 0], sizes[:, 1] = sizes[:, 2], ranking.LEVELS - 1
    jitter = KEY.by_id(ids, 6)
    # Two parties disguise their own halves.
    halves = (np.s_[:, :3], np.s_[:, 3:])
    hidden = np.hstack([ranking.disguise(KEY, ids, sizes[h], jitter[h]) for h in halves])
    assert np.array_equal(
        hidden.argsort(kind="stable"), (sizes * 2**16 + jitter).argsort(kind="stable")
    )
    assert np.array_equal(ranking.reveal(KEY, ids, hidden), sizes)
    assert abs(stats.spearmanr(hidden[:, 4], sizes[:, 4]).statistic) < 0.06


@pytest.fixture(scope="module")
def key():
    pytest.importorskip("seal")
    return label_sums.LabelKey()


def summed(key, bins, targets, noise):
    products = label_sums.multiply(key.public, key.encrypt(targets), sparse.csr_array(bins), KEY)
    masked = key.decrypt(products, *bins.shape, noise)
    return masked, label_sums.unmask(masked, len(bins), KEY)


@pytest.mark.parametrize(("rows", "width", "classes"), [(1, 1, 1), (256, 33, 3), (5000, 70, 2)])
def test_the_party_gets_its_sums_with_the_noise(key, rows, width, classes):
    random = np.random.default_rng(0)
    bins = random.integers(0, 1025, (rows, width)) / 1024
    bins[:, 16:64] = 0  # whole polynomials are empty
    targets = random.integers(-1024, 1025, (rows, classes)) / 256
    noise = random.normal(size=(width, classes))
    _, sums = summed(key, bins, targets, noise)
    assert sums == pytest.approx(bins.T @ targets + noise, abs=1 / label_sums.SCALE)


def test_sums_that_could_wrap_round_are_refused_and_the_largest_others_are_exact(key):
    most = label_sums.MODULUS / 4 / label_sums.SCALE / 300
    targets = np.full((300, 2), np.floor(most)) * [1, -1]
    _, sums = summed(key, np.ones((300, 1)), targets, np.zeros((1, 2)))
    assert np.array_equal(sums[0], targets.sum(0))
    with pytest.raises(MIVFLError, match="too many rows"):
        key.encrypt(targets * 1.01)


def test_a_product_looks_to_the_server_like_a_fresh_encryption_of_uniform_numbers(key):
    random, context = np.random.default_rng(0), label_sums._context()
    encrypted = key.encrypt(random.integers(0, 2, (4000, 1)))

    def product(bins):
        sent = label_sums.multiply(key.public, encrypted, sparse.csr_array(bins), KEY)
        return sent[0, 0], context.from_cipher_str(sent[0, 0].tobytes())

    (first, full), (second, _) = product(np.ones((4000, 32))), product(np.ones((4000, 32)))
    _, fresh = product(np.zeros((4000, 32)))
    decrypted = label_sums._coefficients(key._decryptor.decrypt(full)) / label_sums.MODULUS
    assert stats.kstest(decrypted, "uniform").pvalue > 0.001
    budget = key._decryptor.invariant_noise_budget
    assert budget(full) >= max(budget(fresh) - 1, 6)
    # Were its second half a function of B alone, the server could divide it by the request's.
    assert (first[-60_000:] == second[-60_000:]).mean() < 0.05


def test_malformed_keys_and_ciphertexts_are_refused(key):
    bins, encrypted = sparse.csr_array(np.ones((300, 2))), key.encrypt(np.ones((300, 1)))
    products = label_sums.multiply(key.public, encrypted, bins, KEY)
    overflowing, transparent = encrypted.copy(), encrypted.copy()
    overflowing[0, 0, -8:], transparent[0, 0, -16 * label_sums.DEGREE :] = 255, 0
    for public in (key.public[:-1], key.public[::-1], encrypted[0, 0], key.public[:0]):
        with pytest.raises(ValueError, match="the public key is not"):
            label_sums.multiply(public, encrypted, bins, KEY)
    lowered = np.concatenate([products, products])
    for bad in (
        encrypted[:1],
        encrypted[..., :-1],
        encrypted[0],
        overflowing,
        transparent,
        lowered,
    ):
        with pytest.raises(ValueError, match="ciphertext"):
            label_sums.multiply(key.public, bad, bins, KEY)
    for bad in (lowered, products[..., ::-1], products.astype(float), encrypted[:1]):
        with pytest.raises(ValueError, match="ciphertext"):
            key.decrypt(bad, 300, 2, np.zeros((2, 1)))


def test_without_seal_the_refusal_says_why(monkeypatch):
    monkeypatch.setitem(sys.modules, "seal", None)
    with pytest.raises(MIVFLError, match=r"seal-python, which is not installed.*no wheel"):
        label_sums.LabelKey()
