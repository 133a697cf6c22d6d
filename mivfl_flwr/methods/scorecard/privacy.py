"""The Gaussian mechanism, counted in μ (Dong, Roth and Su, 2022).

A release whose noise has deviation s / μ, where one label can move it by s at most, is μ-GDP.
Independent releases add their μ², which this code calls their cost.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.config.settings import DELTA
from mivfl_flwr.crypto.keys import Key

LOGIT_NOISE = 0.3  # on the sum of the logits in training, even without any one party's share
FIXED_POINT = 2**24  # to which noisy logits are rounded for masking
USUAL_EPSILONS = (1.0, 1.5, 2.0, 2.5, 3.0, 4.0, 6.0, 8.0)
AFFORDABLE = 260  # the cost times the rows for each column, from which noise matters little
HALVINGS = 40  # that find the median
SMALLEST, LARGEST = 1e-9, 1e18  # the sizes of amounts that can be told from zero, and found
STEP = 2**0.5  # between the distances at which amounts are counted
BULK, TAIL = 7, 16  # steps that hold most amounts, and beyond their middle that are searched
EDGES = SMALLEST * STEP ** np.arange(math.log(LARGEST / SMALLEST, STEP))  # of bins by size
FEWEST_BINS = 4  # of those, that amounts must fill for their range to be read off
SURE = 4.0  # deviations, by which a count must stand out of its noise


def noise_share(parties: int) -> float:
    """Return the deviation of the noise that each party adds to its logits."""
    return LOGIT_NOISE / math.sqrt(max(1, parties - 1))


def cost_of(epsilon: float) -> float:
    """Return the largest μ² that is (ε, DELTA)-differentially private.

    >>> [round(cost_of(epsilon) ** 0.5, 2) for epsilon in (8, 4, 2, 1)]
    [1.53, 0.84, 0.45, 0.24]
    """
    return _boundary(lambda mu: _delta(epsilon, mu) <= DELTA, 0, 100) ** 2


def epsilon_of(cost: float) -> float:
    """Undo `cost_of`."""
    return _boundary(lambda epsilon: _delta(epsilon, cost**0.5) > DELTA, 0, 700) if cost > 0 else 0


def usual_epsilon(columns: int, rows: int) -> float:
    """Return the smallest usual ε that a table can afford. It reads no label.

    >>> usual_epsilon(20, 2000), usual_epsilon(20, 24_000), usual_epsilon(10, 100_000)
    (8.0, 2.5, 1.0)
    """
    needed = AFFORDABLE * columns / rows
    return next((e for e in USUAL_EPSILONS if cost_of(e) >= needed), USUAL_EPSILONS[-1])


@dataclass(frozen=True)
class Sizes:
    """A noisy histogram of amounts, in which a count that may be noise alone is zero."""

    negatives: float
    zeros: float
    counts: NDArray[np.float64]  # of the positive ones, between each two EDGES

    @classmethod
    def of(cls, amounts: NDArray[np.float64], cost: float, key: Key) -> Self:
        deviation = math.sqrt(2 / cost)  # a label that changes leaves one bin for another
        counts = np.histogram(amounts, [-np.inf, -SMALLEST, *EDGES])[0]
        noisy = counts + deviation * key.normal(len(counts))
        signs, sizes = noisy[:2] * (noisy[:2] > 3 * deviation), noisy[2:]
        around = np.convolve(sizes, np.ones(3), "same") > SURE * deviation * 3**0.5
        return cls(signs[0], signs[1], sizes * (around & (sizes > deviation)))

    @property
    def middles(self) -> NDArray[np.float64]:
        return np.asarray(EDGES[:-1] * STEP**0.5)

    def bounds(self, link: str) -> tuple[float, float] | None:
        """Return the amounts' range, if the bins are fine enough for it."""
        filled = np.flatnonzero(self.counts)
        if not len(filled) or (link != "log" and (self.negatives or len(filled) < FEWEST_BINS)):
            return None
        return 0 if self.zeros and link != "log" else EDGES[filled[0]], EDGES[filled[-1] + 1]

    def above(self, share: float) -> float:
        """Return a size that at most this share of the positive amounts pass."""
        shares = self.counts.cumsum() / self.counts.sum()
        return float(EDGES[np.searchsorted(shares, 1 - share) + 1])


def finds_median(rows: int, cost: float) -> bool:
    """Whether `bounds` can tell, through its noise, none of the rows from half of them."""
    return rows / 2 > SURE * math.sqrt(HALVINGS / (cost / 2))


def bounds(amounts: NDArray[np.float64], cost: float, key: Key) -> tuple[float, float] | None:
    """Return bounds that hold all but the outlying amounts, or None if noise hides them.
    Half of the cost finds the median. The other half counts the amounts by their side of it and
    their distance, and each bound is the last distance at which a count is surely not noise.
    """
    centre, deviation = _median(amounts, cost / 2, key), math.sqrt(2 / (cost / 2))
    nearest = max(SMALLEST, 1e-8 * abs(centre))  # closer than which an amount is the median
    edges = nearest / SMALLEST * EDGES
    counts = np.array([np.histogram(side * (amounts - centre), edges)[0] for side in (-1, 1)])
    noisy = counts + deviation * key.derive("distances").normal(*counts.shape)
    around = np.array([np.convolve(side, np.ones(BULK), "same") for side in noisy])
    bulk, reach = int(around.sum(0).argmax()), []
    if around[:, bulk].sum() < SURE * deviation * math.sqrt(2 * BULK):
        return None
    for side, near in zip(noisy, around[:, bulk], strict=True):
        sure = [s for s in np.flatnonzero(side > SURE * deviation) if -BULK < s - bulk < TAIL]
        last = max(sure + [bulk] * int(near >= around[:, bulk].max() / 3), default=-1)
        reach.append(edges[last + 1])
    return centre - reach[0], centre + reach[1]


def _median(amounts: NDArray[np.float64], cost: float, key: Key) -> float:
    """Halve the range of all sizes again and again, by noisy counts."""
    sizes = np.sort(np.arcsinh(amounts / SMALLEST))
    noise = iter(math.sqrt(HALVINGS / cost) * key.derive("median").normal(HALVINGS))

    def is_below(size: float) -> bool:
        return bool(np.searchsorted(sizes, size) + next(noise) < len(sizes) / 2)

    end = math.asinh(LARGEST / SMALLEST)
    return SMALLEST * math.sinh(_boundary(is_below, -end, end))


def _delta(epsilon: float, mu: float) -> float:
    """Balle and Wang (2018), Theorem 8."""
    near, far = (math.erfc((epsilon / mu + side * mu / 2) / 2**0.5) / 2 for side in (-1, 1))
    return near - math.exp(epsilon) * far


def _boundary(holds: Callable[[float], bool], low: float, high: float) -> float:
    """Return the number up to which a condition holds."""
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low
