"""How a column becomes a feature's inputs. Encoders are fitted on training rows alone.

Inputs are centred, so that a masked feature, which is all zeros, looks like an average one.
"""

from collections import Counter
from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from mivfl_flwr.io.tables import limits
from mivfl_flwr.io.tables.cells import Cells, as_categories
from mivfl_flwr.records import Array, Record

ROWS_PER_BIN = 2000
MOST_BINS = 10
FEW_LEVELS, MOST_LEVELS = 32, 256

Inputs = NDArray[np.float64]

_CONVENTIONS = {
    ",": " with a decimal comma",
    "dmy": ", day first",
    "mdy": ", month first",
    "ymd": ", year first",
}


class Numeric(Record):
    """A clipped and standardised value, a ramp for each quantile bin, and a missing flag."""

    type: Literal["numeric"] = "numeric"
    name: str
    low: float
    high: float
    mean: float
    deviation: float
    edges: Array  # of the bins, in standardised units; empty for a small table
    flags_missing: bool
    centre: Array
    dates: bool = False  # whether the numbers are days since 1970
    convention: str | None = None  # the decimal mark or date order, for files that don't show it
    unit: str = ""  # the currency or "%" that training's cells had

    @classmethod
    def fit(cls, name: str, numbers: NDArray[np.float64]) -> Self:
        finite = numbers[np.isfinite(numbers)]
        low = np.quantile(finite, 0.01, method="higher")
        high = np.quantile(finite, 0.99, method="lower")
        if low >= high and len(rest := finite[finite != low]):  # nearly all are one value
            low = min(low, np.quantile(rest, 0.01, method="higher"))
            high = max(high, np.quantile(rest, 0.99, method="lower"))
        if low >= high:
            low, high = finite.min(), finite.max()
        # Tails and some extrapolation survive. A typing error of 1e12 does not.
        low, high = low - 2 * (high - low), high + 2 * (high - low)
        finite = finite.clip(low, high)
        mean, deviation = finite.mean(), finite.std() or 1.0
        bins = min(len(finite) // ROWS_PER_BIN, MOST_BINS)
        edges = np.unique(np.quantile((finite - mean) / deviation, np.linspace(0, 1, bins + 1)))
        encoder = cls(
            name=name,
            low=low,
            high=high,
            mean=mean,
            deviation=deviation,
            edges=edges if len(edges) > 2 else np.empty(0),
            flags_missing=bool(np.isnan(numbers).any()),
            centre=np.empty(0),
        )
        encoder.centre = np.nanmean(encoder._expand(numbers), axis=0)
        return encoder

    def describe(self) -> str:
        return ("dates" if self.dates else "numbers") + _CONVENTIONS.get(self.convention or "", "")

    def encode(self, values: NDArray[np.float64]) -> Inputs:
        inputs = self._expand(values) - self.centre
        return np.nan_to_num(inputs, copy=False) if np.isnan(values).any() else inputs

    def _expand(self, numbers: NDArray[np.float64]) -> Inputs:
        value = (numbers.clip(self.low, self.high)[:, None] - self.mean) / self.deviation
        ramps = ((value - self.edges[:-1]) / np.diff(self.edges)).clip(0, 1)
        return np.hstack([value, ramps, *([np.isnan(value)] if self.flags_missing else [])])


class Categorical(Record):
    """One input for each level. A rare or unseen level encodes as "nothing known"."""

    type: Literal["categorical"] = "categorical"
    name: str
    levels: list[str]  # "" is the level of missing cells
    centre: Array

    @classmethod
    def fit(cls, name: str, counts: Counter[str]) -> Self:
        # Ordered by count and then by first appearance, so that spelling changes nothing.
        common = {level: n for level, n in counts.most_common(MOST_LEVELS) if n > 1}
        shares = np.array(list(common.values())) / sum(common.values())
        return cls(name=name, levels=list(common), centre=shares)

    def describe(self) -> str:
        return f"{len(self.levels)} categories"

    def values(self, cells: Cells) -> NDArray[np.float64]:
        """Return the column as level numbers, with NaN for a rare or unseen level."""
        numbers = {level: number for number, level in enumerate(self.levels)}
        return np.array([numbers.get(cell, np.nan) for cell in as_categories(cells)], np.float64)

    def encode(self, values: NDArray[np.float64]) -> Inputs:
        one_hot = values[:, None] == np.arange(len(self.levels))
        return np.where(np.isnan(values)[:, None], 0.0, one_hot - self.centre)


Encoder = Annotated[Numeric | Categorical, Field(discriminator="type")]


class Unusable(Exception):
    """A column cannot be a feature. The message completes "left out because it ..."."""


def fit_numbers(name: str, numbers: NDArray[np.float64]) -> Numeric:
    """Fit an encoder to a column's training values, if they differ."""
    if len(np.unique(numbers[np.isfinite(numbers)])) + np.isnan(numbers).any() < 2:
        raise Unusable("is constant or empty in the training rows")
    return Numeric.fit(name, numbers)


def fit_categories(name: str, cells: Cells, *, insist: bool = False) -> Categorical:
    """Fit an encoder to a column's training cells, if they can be learnt from."""
    counts = Counter(as_categories(cells))
    if len(counts) < 2:
        raise Unusable("is constant or empty in the training rows")
    if not insist and len(counts) > max(FEW_LEVELS, (len(cells) - counts[""]) / 2):
        raise Unusable("is text that differs in most rows")
    limits.check(f"Column {name!r}", "categories", len(counts), "Leave it out with --drop.")
    encoder = Categorical.fit(name, counts)
    if len(encoder.levels) < 2:
        raise Unusable("has only one value that occurs twice in the training rows")
    return encoder
