"""Bins, and the Newton steps on them."""

import numpy as np
import pytest
from scipy.special import expit

from mivfl_flwr.models import additive, links
from mivfl_flwr.models.bins import UNKNOWN, Bins
from mivfl_flwr.models.terms import Terms


def fit(columns, y, task="binary", parties=1, rounds=10, directions=()):
    """Deal the columns round the parties, and return each column's fitted term."""
    bins = [Bins.of_numbers(x) for x in columns]
    for own, direction in zip(bins, directions, strict=False):
        own.direction = direction
    positions = np.column_stack([b.positions(x) for b, x in zip(bins, columns, strict=True)])
    bases = [additive.Basis(bins[p::parties]) for p in range(parties)]
    matrices = [basis.matrix(positions[:, p::parties]) for p, basis in enumerate(bases)]
    fits, y, z = [basis.start(1) for basis in bases], y[:, None] * 1.0, np.zeros((len(y), 1))
    for step in range(rounds):
        z = z + links.intercept(task, z, y.mean(0))
        dispersion, last = links.dispersion(task, z, y), step == rounds - 1
        for p, (basis, matrix) in enumerate(zip(bases, matrices, strict=True)):
            problem = additive.Problem(matrix, matrix.T @ y, task, parties, dispersion)
            fits[p] = additive.step(basis, fits[p], problem, z, last=last)
        weights = [b.weights(f.coefficients) for b, f in zip(bases, fits, strict=True)]
        z = sum(matrix @ w for matrix, w in zip(matrices, weights, strict=True))
    return [
        (matrices[p] @ (weights[p] * (bases[p].owners == i)[:, None]))[:, 0]
        for i, p in (divmod(column, parties) for column in range(len(columns)))
    ]


def test_piled_far_and_declared_values_get_flags_and_no_knots():
    random = np.random.default_rng(0)
    x = np.concatenate([random.random(2000), [0.5] * 200, [-9999] * 8, [0.25] * 3, [np.nan] * 5])
    bins = Bins.of_numbers(x, declared=[0.25])
    assert bins.codes.tolist() == [-9999, 0.25, 0.5]
    assert 0 < bins.knots[0] < bins.knots[-1] < 1
    assert bins.shares[-4:] * len(x) == pytest.approx([8, 3, 200, 5])
    assert not len(
        Bins.of_numbers(np.repeat(np.arange(30.0), 50)).codes
    )  # even counts are no piles


def test_a_small_table_has_fewer_knots_and_a_column_of_few_values_has_those():
    assert len(Bins.of_numbers(np.arange(100.0)).knots) == 5
    assert Bins.of_numbers(np.repeat([3.0, 7, 50], 100)).knots.tolist() == [3, 7, 50]
    assert Bins.of_categories(np.array([0.0, 1]), 2).positions(np.array([np.nan])) == UNKNOWN


@pytest.mark.parametrize("parties", [1, 3])
def test_shapes_are_found_and_noise_columns_stay_near_zero(parties):
    random = np.random.default_rng(0)
    x = random.normal(size=(9, 6000))
    shapes = [1.5 * np.sin(2 * x[0]), x[1] ** 2 - 1, np.log(np.exp(3 * x[2])) / 3]
    y = random.random(6000) < expit(sum(shapes))
    terms = fit([x[0], x[1], np.exp(3 * x[2]), *x[3:]], y, parties=parties)
    for term, shape, values in zip(terms, shapes, x, strict=False):
        assert np.std((term - shape)[abs(values) < 2]) < 0.15  # beyond, labels are nearly all 1
    assert max(term.std() for term in terms[3:]) < 0.05
    assert np.mean(terms, 1) == pytest.approx(0, abs=1e-6)


def test_two_columns_stand_out_among_three_hundred():
    random = np.random.default_rng(0)
    x = random.normal(size=(300, 300))
    terms = fit(x, random.random(300) < expit(3 * x[0] - 3 * x[1]))
    assert min(terms[0].std(), terms[1].std()) > 4 * sum(terms[2:]).std()


def test_a_direction_holds_against_the_data():
    random = np.random.default_rng(0)
    x = np.sort(random.normal(size=(2, 3000)))
    x[1] = random.permutation(x[1])
    y = x[0] ** 2 + x[1] + random.normal(size=3000)
    rising, falling = fit(x, y, "regression", directions=[1, -1])
    assert np.diff(rising).min() > -1e-9
    assert rising[-1] > 3
    assert abs(falling).max() < 1e-6


def test_logits_are_stretched_only_when_held_out_rows_clearly_say_so():
    random = np.random.default_rng(0)
    z = random.normal(0, 3, (2000, 1))
    y = 1.0 * (random.random(z.shape) < expit(z))
    assert additive.stretch("binary", z, y) == 1
    assert additive.stretch("binary", z / 3, y) > 1.5


def test_points_are_interpolated_and_halves_round_up():
    bins = Bins.of_numbers(np.repeat([0.0, 10], 50))
    positions = bins.positions(np.array([-5, 0, 3, 5, 99, np.nan]))[:, None].astype(np.float32)
    points = Terms([bins], [], np.array([[-3], [4]])).points(positions)
    assert points.ravel().tolist() == [-3, -3, -1, 1, 4, 0]
