"""One way to bin a column, for the fast method and the scorecard alike.

A column has points: knots, between which its term is linear, and then flags, each of which is
a category, a code or "missing". A cell's position is its point's number, with a fraction
between two knots. A cell that no point fits is `UNKNOWN`, and counts as an average one.
"""

from collections.abc import Sequence
from functools import cached_property
from statistics import NormalDist
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.records import Array, Record

MOST_KNOTS = 24
ROWS_PER_KNOT = 20
PILE = 0.04  # of the rows, above which one value among many is a code
PILE_HEIGHT = 5  # times as common as the usual value
FAR, FEWEST_FAR = 3.0, 5  # widths of the middle 80% from it, and rows, that make a rarer code
UNKNOWN = -1.0
MIX_SCALE = 2**8  # by which `Bins.mix` is multiplied, to whole numbers
SMOOTHNESS = 1.5  # the power of a bend's roughness by which its prior variance falls
RAMPS, RAMP_HEIGHT = 4, 0.4  # low, so that a network tries the smooth inputs first

Numbers = NDArray[np.float64]


class Bins(Record):
    """A column's points, and the curves of which its term is made."""

    knots: Array  # (K,), rising
    codes: Array  # rising: the values, or numbers of categories, that have a flag
    flags_missing: bool
    shares: Array  # (points,) of the training rows
    curves: Array  # (K, K - 1): a slope, then bends, which are smaller the rougher they are
    variances: Array  # (K - 1,) of the curves over the training rows, where they are uncorrelated
    direction: int = 0  # 1 if the term may only rise from knot to knot, and -1 if only fall
    flat: bool = False  # whether the term stays level from each knot to the next
    exact: bool = False  # whether positions keep double precision, so that points can be redone
    mix: Array | None = None  # (points, sums), in a scorecard: see `queries`

    @classmethod
    def of_numbers(
        cls,
        numbers: Numbers,
        declared: Sequence[float] = (),
        most: int = MOST_KNOTS,
        *,
        guess: bool = True,
        breaks: Sequence[float] = (),
    ) -> Self:
        """Put knots at quantiles, apart from the codes that are declared or, if `guess`, found.

        With `breaks`, a flat band begins at each, and one lies below them all.
        """
        known = numbers[~np.isnan(numbers)]
        found = _codes(known[~np.isin(known, declared)]) if guess and not breaks else np.empty(0)
        codes = np.union1d(declared, found)
        amounts = known[np.isfinite(known) & ~np.isin(known, codes)]
        if breaks:
            lowest = amounts.min() if amounts.min() < min(breaks) else min(breaks) - 1
            return cls._fit(numbers, np.unique([lowest, *breaks]), codes, flat=True)
        return cls._fit(numbers, _knots(amounts, most), codes)

    @classmethod
    def of_categories(cls, numbers: Numbers, count: int) -> Self:
        """Flag each of the categories, which are numbered from 0. NaN pools the rare ones."""
        return cls._fit(numbers, np.empty(0), np.arange(count, dtype=float))

    @classmethod
    def _fit(cls, numbers: Numbers, knots: Numbers, codes: Numbers, *, flat: bool = False) -> Self:
        empty, missing = np.empty(0), bool(np.isnan(numbers).any())
        bins = cls(
            knots=knots,
            codes=codes,
            flags_missing=missing,
            shares=empty,
            curves=empty,
            variances=empty,
            flat=flat,
        )
        positions = bins.positions(numbers)
        fractions, lower = np.modf(positions[positions != UNKNOWN])

        def mean(weights: Numbers) -> Numbers:
            return np.bincount(lower.astype(int), weights, bins.points) / len(lower)

        bins.shares = mean(1 - fractions) + np.roll(mean(fractions), 1)
        bins.shares[: len(knots)] += 1e-9  # a clipped knot may have no row
        overlaps = mean(fractions * (1 - fractions))[: max(0, len(knots) - 1)]
        bins.curves, bins.variances = smooth_curves(bins.shares[: len(knots)], overlaps)
        return bins

    @property
    def points(self) -> int:
        return len(self.knots) + len(self.codes) + self.flags_missing

    @property
    def sums(self) -> int:
        """How many sums a scorecard's party gets for this term."""
        return self.points if self.mix is None else int(self.mix.shape[1])

    def positions(self, numbers: Numbers) -> Numbers:
        """Place cells (n,), where NaN is missing. Beyond the outer knots a term is flat.

        >>> bins = Bins.of_numbers(np.repeat([10.0, 20.0, -9.0], 50), declared=[-9])
        >>> bins.positions(np.array([12.5, 99, -9, np.nan])).tolist()
        [0.25, 1.0, 2.0, -1.0]
        """
        knots, positions = len(self.knots), np.full(len(numbers), UNKNOWN)
        if self.flat:
            positions = np.searchsorted(self.knots[1:], numbers, "right").astype(float)
        elif knots:
            positions = np.interp(numbers, self.knots, np.arange(knots))
        if len(self.codes):
            nearest = np.searchsorted(self.codes, numbers).clip(max=len(self.codes) - 1)
            positions = np.where(self.codes[nearest] == numbers, knots + nearest, positions)
        missing = self.points - 1 if self.flags_missing else UNKNOWN
        return np.where(np.isnan(numbers), missing, positions)

    @cached_property
    def inputs(self) -> NDArray[np.float64]:
        """What a network reads at each point, centred: (points, RAMPS + 2).

        For numbers that is a normal score, cumulative ramps and a flag for any code. For
        categories it is the commonest, one-hot.
        """
        inputs, knots = np.zeros((self.points, RAMPS + 2)), len(self.knots)
        if knots > 1:
            edges = np.unique(np.linspace(0, knots - 1, RAMPS + 1).round())[: knots * (knots > 2)]
            ramps = (np.arange(knots)[:, None] - edges[:-1]) / np.diff(edges)
            inputs[:knots, 0] = normal_scores(self.shares[:knots])
            inputs[:knots, 1 : 1 + ramps.shape[1]] = RAMP_HEIGHT * ramps.clip(0, 1)
            inputs[:knots] -= np.average(inputs[:knots], 0, self.shares[:knots])
            inputs[knots:, -1] = 1
        else:
            commonest = np.argsort(-self.shares, kind="stable")[: RAMPS + 2]
            inputs[commonest, np.arange(len(commonest))] = 1
        return np.asarray(inputs - self.shares @ inputs)


class AdditiveFit(Record):
    """How far the fit of a party's additive logit has come."""

    coefficients: Array  # (Q, C), of its columns' curves and flags
    previous: Array  # the same without momentum
    steps: int = 0

    def times(self, factor: float) -> "AdditiveFit":
        coefficients, previous = factor * self.coefficients, factor * self.previous
        return AdditiveFit(coefficients=coefficients, previous=previous, steps=self.steps)


def _codes(known: Numbers) -> Numbers:
    """Find the values that are no amounts: piles among many values, and repeats far from all."""
    values, counts = np.unique(known[np.isfinite(known)], return_counts=True)
    if len(values) < 3:
        return np.empty(0)
    piled = (counts > PILE * len(known)) & (counts > PILE_HEIGHT * np.median(counts))
    # In a count such as 0, 1, 2, 3, a value is common because its neighbours are.
    by_one = (np.diff(values) == 1) & (values[:-1] >= 0)
    by_one &= np.minimum(counts[:-1], counts[1:]) > PILE / 2 * len(known)
    piled &= ~(np.append(by_one, False) | np.append(False, by_one))
    low, high = np.quantile(values, [0.1, 0.9], method="nearest")
    beyond = np.maximum(low - values, values - high) > FAR * (high - low)
    far = beyond & (counts >= FEWEST_FAR) & (counts > np.median(counts))
    return np.asarray(values[far | (piled & (len(values) > MOST_KNOTS))])


def _knots(amounts: Numbers, most: int) -> Numbers:
    """Take every value of a column with few, and else quantiles, closer together in the tails."""
    count = int(np.clip(len(amounts) // ROWS_PER_KNOT, 2, most))
    if len(values := np.unique(amounts)) <= count:
        return values
    even = np.linspace(0, 1, count)
    shares = (even + (1 - np.cos(np.pi * even)) / 2) / 2
    knots = np.unique(np.quantile(amounts, shares, method="nearest"))
    if len(knots) > 3:  # tails survive, but a typing error of 1e12 does not
        low, high = np.quantile(values, [0.02, 0.98], method="nearest")
        knots = np.unique(knots.clip(low - 2 * (high - low), high + 2 * (high - low)))
    return knots


def normal_scores(shares: NDArray[Any]) -> Numbers:
    """Return where each knot would lie if the column were Gaussian."""
    return np.array([*map(NormalDist().inv_cdf, (shares.cumsum() - shares / 2) / shares.sum())])


def smooth_curves(shares: Numbers, overlaps: Numbers) -> tuple[NDArray[Any], Numbers]:
    """Return the Demmler-Reinsch basis, scaled so that one ridge penalises roughness."""
    if (count := len(shares)) < 2:
        return np.empty((count, 0)), np.empty(0)
    steps, scores = np.diff(np.eye(count), axis=0), normal_scores(shares)
    gram = np.diag(shares) - steps.T * overlaps @ steps
    slope = scores - np.average(scores, weights=shares)
    root = np.linalg.cholesky(gram).T
    axes = np.linalg.qr(root @ np.column_stack([np.ones(count), slope]), "complete")[0]
    rest = np.linalg.solve(root, axes[:, 2:])  # uncorrelated with a constant and the slope
    roughness, bends = np.linalg.eigh(rest.T @ (steps.T / np.diff(scores) @ steps) @ rest)
    variances = np.append(1.0, (roughness[:1] / roughness) ** SMOOTHNESS) * shares.sum()
    curves = np.column_stack([slope / np.sqrt(slope @ gram @ slope), rest @ bends])
    return curves * np.sqrt(variances), variances
