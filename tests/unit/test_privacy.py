"""The accounting of ε, and the releases that it counts."""

import numpy as np
import pytest
from scipy import integrate, stats

from mivfl_flwr import MIVFLError
from mivfl_flwr.crypto.keys import Key
from mivfl_flwr.methods.scorecard import privacy, queries
from mivfl_flwr.methods.scorecard.server.ledger import Release, spend
from mivfl_flwr.models.bins import Bins
from mivfl_flwr.models.pairs import Pair, with_pairs


@pytest.mark.parametrize("epsilon", [0.1, 1, 8, 16])
def test_delta_is_the_mass_by_which_one_gaussian_exceeds_the_others_times_e_to_the_epsilon(epsilon):
    mu = privacy.cost_of(epsilon) ** 0.5

    def excess(x):
        return stats.norm.pdf(x, mu) - np.exp(epsilon) * stats.norm.pdf(x)

    start = epsilon / mu + mu / 2
    assert integrate.quad(excess, start, start + 20, epsabs=1e-13)[0] == pytest.approx(
        1e-6, rel=1e-3
    )
    assert privacy.epsilon_of(mu**2) == pytest.approx(epsilon)


def test_no_row_moves_a_columns_sums_by_more_than_one():
    random = np.random.default_rng(0)
    amounts = np.where(random.random(3000) < 0.1, np.nan, random.lognormal(size=3000).round(1))
    kinds = [
        (Bins.of_numbers(amounts, [0.0]), amounts),
        *(
            (Bins.of_categories(c := random.integers(n, size=3000) * 1.0, n), c)
            for n in (2, 9, 200)
        ),
    ]
    for bins, values in kinds:
        bins.mix = queries.mix(bins)
        left, right = queries.Queries([bins], bins.positions(values)[:, None]).factors
        lengths = np.linalg.norm((left @ right).toarray(), axis=1)
        assert 0.98 < lengths.max() / (queries.BIN_SCALE * queries.MIX_SCALE) <= 1


def test_nor_does_one_move_the_screens_or_a_pairs():
    random = np.random.default_rng(0)
    values = [
        random.lognormal(size=3000),
        random.integers(14, size=3000) * 1.0,
        random.normal(size=3000),
    ]
    values[0][:300] = np.nan
    bins = [
        Bins.of_numbers(values[0]),
        Bins.of_categories(values[1], 14),
        Bins.of_numbers(values[2]),
    ]
    positions = np.column_stack([own.positions(v) for own, v in zip(bins, values, strict=True)])
    pairs = [Pair.of(columns, bins, positions) for columns in ((0, 1), (0, 2))]
    terms = [*bins, *(pair.bins for pair in pairs)]
    for own in terms:
        own.mix = queries.mix(own)
    for asked in (
        queries.Queries(bins, positions, True),
        queries.Queries(terms, with_pairs(positions, pairs)),
    ):
        design = (asked.factors[0] @ asked.factors[1]).toarray() / queries.UNIT
        for part in np.split(design, np.cumsum(asked.sizes)[:-1], 1):
            assert 0.7 < np.linalg.norm(part, axis=1).max() <= 1


@pytest.mark.parametrize(
    ("rows", "draw"),
    [
        (300, lambda r, n: r.normal(23, 8, n)),
        (2000, lambda r, n: r.normal(1e9, 100, n)),
        (2000, lambda r, n: r.normal(-1e-4, 1e-5, n)),
        (5000, lambda r, n: r.lognormal(7, 1, n) * (r.random(n) < 0.2)),
    ],
)
def test_noisy_bounds_hold_most_amounts_at_any_scale_and_ignore_one_outlier(rows, draw):
    for seed in range(20):
        amounts = draw(np.random.default_rng(seed), rows)
        spoilt = np.append(amounts, 1e17)
        found = (privacy.bounds(spoilt, part, Key(b"key").derive(seed)) for part in (0.23, 1.2))
        low, high = next(filter(None, found))
        assert ((low <= amounts + 1e-8) & (amounts <= high)).mean() > 0.5
        assert high - low < 2 * np.ptp(amounts)


@pytest.mark.parametrize("claims", [0, 5, 30, 60])
def test_noise_is_never_taken_for_the_bounds(claims):
    amounts = np.pad(np.random.default_rng(0).lognormal(7, 1, claims), (0, 650 - claims))
    found = [privacy.bounds(amounts, 0.23, Key(b"key").derive(seed)) for seed in range(50)]
    assert all(own is None or 100 < own[1] < 1e5 for own in found)


def test_the_ledger_adds_up_by_person_and_a_repeated_release_is_free(tmp_path):
    secret, cost = tmp_path / "secret", privacy.cost_of(8)
    left = [spend(secret, [Release(name, cost, ["007", "b"])], 16) for name in "aabc"]
    assert left[0] == left[1] > 8 < left[2] > left[3]
    with pytest.raises(MIVFLError, match=f"label-budget is 16.*up to {left[3]:g}"):
        spend(secret, [Release("d", cost, ["7", "new"])], 16)
    assert spend(secret, [Release("d", cost, ["new"])], 16) == left[0]
    assert spend(secret, [Release("e", privacy.cost_of(left[3]), ["b"])], 16) < 0.5
    assert b"007" not in (tmp_path / "secret.ledger").read_bytes()
