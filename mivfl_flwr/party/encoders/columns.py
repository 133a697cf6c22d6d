"""How a column becomes a feature's inputs. Encoders are fitted on training rows alone.

An encoder with `bins` gives one input, the cell's position among them. Without, its inputs are
centred, so that a masked feature, which is all zeros, looks like an average one.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from mivfl_flwr.config.reading import option
from mivfl_flwr.io.tables import limits
from mivfl_flwr.io.tables.cells import YES_NO, Cells, as_categories, mapped
from mivfl_flwr.io.tables.spellings import Kind, Notation
from mivfl_flwr.models.bins import MOST_KNOTS, Bins
from mivfl_flwr.party.encoders.profiles import Profile
from mivfl_flwr.records import Array, Record

ROWS_PER_BIN = 2000
MOST_BINS = 10
FEW_LEVELS, MOST_LEVELS = 32, 256
MOST_DECIMALS = 6

Inputs = NDArray[np.float64]

_CONVENTIONS = {
    ",": " with a decimal comma",
    "dmy": ", day first",
    "mdy": ", month first",
    "ymd": ", year first",
}


@dataclass(frozen=True)
class Binning:
    """How finely a method reads a table."""

    most_points: int | None = None  # for all of a party's columns together
    fewest_rows: int = 2  # in a category that has a flag of its own
    most_knots: int = MOST_KNOTS


class ColumnEncoder(Record, ABC):
    name: str
    centre: Array  # of the plain inputs
    bins: Bins | None = None
    profile: Profile | None = None
    rows: int = 0  # that it was fitted to, if known

    @property
    def width(self) -> int:
        return 1 if self.bins else len(self.centre)

    def encode(self, values: NDArray[np.float64]) -> Inputs:
        return self.bins.positions(values)[:, None] if self.bins else self.plain(values)

    @abstractmethod
    def plain(self, values: NDArray[np.float64]) -> Inputs:
        """Return centred inputs (n, len(centre))."""


class Numeric(ColumnEncoder):
    """A clipped and standardised value, a ramp for each quantile bin, and a missing flag."""

    type: Literal["numeric"] = "numeric"
    low: float
    high: float
    mean: float
    median: float
    deviation: float
    edges: Array  # of the bins, in standardised units; empty for a small table
    flags_missing: bool
    is_flag: bool  # whether training held only 0 and 1
    blank_is_no: bool = False  # for a flag whose no was written as a blank
    special: list[float] = []  # codes that are no amounts; without bins they count as missing
    dates: bool = False  # whether the numbers are days since 1970
    convention: str | None = None  # the decimal mark or date order, for files that don't show it
    unit: str = ""  # the currency or "%" that training's cells had
    first_year: int | None = None  # of the hundred that a two-digit year names
    decimals: int | None = None  # to which training's values were written

    @classmethod
    def fit(cls, name: str, values: NDArray[np.float64], special: Sequence[float] = ()) -> Self:
        numbers = np.where(np.isin(values, special), np.nan, values)
        finite = numbers[np.isfinite(numbers)]
        decimals = _decimals(finite)
        is_flag = bool(np.isin(finite, (0, 1)).all() and np.ptp(finite))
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
            special=list(special),
            median=np.quantile(finite, 0.5, method="lower"),
            is_flag=is_flag,
            decimals=decimals,
            rows=len(values),
        )
        encoder.profile = Profile.of(values, encoder.unseen(values))
        encoder.centre = np.nanmean(encoder._expand(numbers), axis=0)
        return encoder

    def describe(self) -> str:
        return ("dates" if self.dates else "numbers") + _CONVENTIONS.get(self.convention or "", "")

    @property
    def kind(self) -> Kind:
        return "date" if self.dates else "numeric"

    @property
    def places(self) -> int:
        """The column's decimals. A model that did not keep them shows them in its knots."""
        known = self.bins.knots if self.bins else np.empty(0)
        return _decimals(known) if self.decimals is None else self.decimals

    @property
    def is_tick(self) -> bool:
        """Whether training held only 1 and blanks."""
        return self.low == self.high == 1

    @property
    def takes_answers(self) -> bool:
        """Whether yes and no, in any spelling, stand for 1 and 0."""
        return self.is_flag or self.is_tick

    @property
    def notation(self) -> Notation:
        return Notation(self.convention, self.unit, self.first_year)

    @property
    def codes(self) -> Sequence[float] | NDArray[np.float64]:
        """The values that are no amounts."""
        return self.bins.codes if self.bins else self.special

    @property
    def reading(self) -> Hashable:
        """Equal for two encoders that give a column the same values."""
        return self.name, self.dates, self.notation, self.takes_answers

    @property
    def missing_share(self) -> float:
        """The share of the training rows without a value."""
        if self.bins:
            return float(self.bins.shares[-1]) * self.bins.flags_missing
        return float(self.centre[-1]) * self.flags_missing

    def as_trained(self, numbers: NDArray[Any]) -> NDArray[np.float64]:
        """Write a column's codes, and its no, as training had them."""
        numbers = with_codes(numbers, self.codes)
        if self.is_tick:
            return np.where(numbers == 0, np.nan, numbers)
        return np.where(np.isnan(numbers), 0, numbers) if self.blank_is_no else numbers

    def unseen(self, values: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Mark the values far outside training's range."""
        low, high = self.low, self.high
        if self.bins and len(self.bins.codes) and len(knots := self.bins.knots) > 1:
            reach = 2 * (knots[-1] - knots[0])  # a code such as 99999999 has stretched the range
            low, high = max(low, knots[0] - reach), min(high, knots[-1] + reach)
        outside = (values < low) | (values > high)
        return outside & ~np.isin(values, self.codes) if outside.any() else outside

    def amounts(self) -> NDArray[np.float64]:
        """Return the standardised value at each point of its bins."""
        assert self.bins
        values = np.concatenate(
            [self.bins.knots, self.bins.codes, [np.nan] * self.bins.flags_missing]
        )
        return self.plain(values)[:, 0]

    def plain(self, values: NDArray[np.float64]) -> Inputs:
        values = np.where(np.isin(values, self.special), np.nan, values) if self.special else values
        inputs = self._expand(values) - self.centre
        return np.nan_to_num(inputs, copy=False) if np.isnan(values).any() else inputs

    def _expand(self, numbers: NDArray[np.float64]) -> Inputs:
        value = (numbers.clip(self.low, self.high)[:, None] - self.mean) / self.deviation
        ramps = ((value - self.edges[:-1]) / np.diff(self.edges)).clip(0, 1)
        return np.hstack([value, ramps, *([np.isnan(value)] if self.flags_missing else [])])


class Categorical(ColumnEncoder):
    """One input for each level. A rare or unseen level encodes as "nothing known"."""

    type: Literal["categorical"] = "categorical"
    levels: list[str]  # "" is the level of missing cells
    spellings: list[str] = []  # in training's cells, beyond the levels' own in any case of A to Z

    @classmethod
    def fit(
        cls, name: str, counts: Counter[str], most: int | None = MOST_LEVELS, fewest: int = 2
    ) -> Self:
        # Ordered by count and then by first appearance, so that spelling changes nothing.
        common = {level: n for level, n in counts.most_common(most) if n >= fewest}
        shares = np.array(list(common.values())) / max(1, sum(common.values()))
        return cls(name=name, levels=list(common), centre=shares, rows=counts.total())

    def describe(self) -> str:
        return f"{len(self.levels)} categories"

    @property
    def reading(self) -> Hashable:
        """Equal for two encoders that give a column the same values."""
        return self.name, *self.levels

    @property
    def missing_share(self) -> float:
        shares = self.bins.shares if self.bins else self.centre
        return float(shares[self.levels.index("")]) if "" in self.levels else 0.0

    def values(self, cells: Cells) -> NDArray[np.float64]:
        """Return the column as level numbers, with NaN for a rare or unseen level.

        Where the levels are a yes and a no or a blank, any other spelling of those is as good.
        A code may have lost or gained leading zeros, unless two levels differ only in those.
        """
        exact = {level: number for number, level in enumerate(self.levels)}
        stems = Counter(map(_unpadded, exact))
        alike: dict[str, float] = {
            stem: n for level, n in exact.items() if stems[stem := _unpadded(level)] == 1
        }
        answers = {YES_NO.get(stem): number for stem, number in alike.items() if stem}
        if None not in answers and len(answers) == len(exact.keys() - {""}) and 1 in answers:
            meant = {0: exact.get("", np.nan)} | answers
            alike = {word: meant[answer] for word, answer in YES_NO.items()}

        def number(cell: str) -> float:
            return exact[cell] if cell in exact else alike.get(_unpadded(cell), np.nan)

        return mapped(number, as_categories(cells), np.float64)

    def amounts(self) -> NDArray[np.float64]:
        return np.zeros(self.bins.points if self.bins else 0)

    def plain(self, values: NDArray[np.float64]) -> Inputs:
        one_hot = values[:, None] == np.arange(min(len(self.levels), MOST_LEVELS))
        return np.where(np.isnan(values)[:, None], 0.0, one_hot - self.centre[:MOST_LEVELS])


Encoder = Annotated[Numeric | Categorical, Field(discriminator="type")]


class Unusable(Exception):
    """A column cannot be a feature. The message completes "left out because it ..."."""


class AllDifferent(Unusable):
    """A column has too many values to be read as categories."""


def with_codes(numbers: NDArray[Any], codes: Sequence[float] | NDArray[Any]) -> NDArray[np.float64]:
    """Widen numbers so that a code meets itself, though one of the two was once a float32.

    >>> with_codes(np.array([0.35, 99999999], np.float32), [0.35, 99999999]).tolist()
    [0.35, 99999999.0]
    """
    wide = numbers.astype(np.float64, copy=False)
    for code in codes:
        if code % 1 or numbers.dtype == np.float32:
            with np.errstate(over="ignore"):
                wide = np.where(numbers.astype(np.float32) == np.float32(code), code, wide)
    return wide


def input_type(encoders: Sequence[ColumnEncoder]) -> type[np.floating[Any]]:
    return np.float64 if any(e.bins and e.bins.exact for e in encoders) else np.float32


def _decimals(numbers: NDArray[np.float64]) -> int:
    exact = (d for d in range(MOST_DECIMALS) if np.allclose(numbers.round(d), numbers, 1e-13, 0))
    return next(exact, MOST_DECIMALS)


def _unpadded(level: str) -> str:
    return level.lstrip("0") or "0" if level.isdecimal() else level


def fit_numbers(name: str, numbers: NDArray[np.float64], special: Sequence[float] = ()) -> Numeric:
    """Fit an encoder to a column's training values, if they differ."""
    distinct = np.unique(numbers[np.isfinite(numbers)])
    if len(distinct) + np.isnan(numbers).any() < 2:
        raise Unusable("is constant or empty in the training rows")
    if np.isin(distinct, special).all():
        raise Unusable(f"has only special values. Name it in {option('categorical')} instead")
    return Numeric.fit(name, numbers, special)


def fit_categories(name: str, cells: Cells, *, insist: bool = False) -> Categorical:
    """Fit an encoder to a column's training cells, if they can be learnt from."""
    counts = count_levels(cells)
    if len(counts) < 2:
        raise Unusable("is constant or empty in the training rows")
    if not insist and len(counts) > max(FEW_LEVELS, (len(cells) - counts[""]) / 2):
        raise AllDifferent("is text that differs in most rows")
    limits.check(f"Column {name!r}", "categories", len(counts), "Leave it out with --drop.")
    encoder = Categorical.fit(name, counts)
    if len(encoder.levels) < 2:
        raise Unusable("has only one value that occurs twice in the training rows")
    return encoder


def count_levels(cells: Cells) -> Counter[str]:
    """Count the categories. In a yes/no column, all spellings count as the commonest."""
    counts = Counter(as_categories(cells))
    if not counts.keys() <= {"", *YES_NO}:
        return counts
    merged, spelt = Counter[str](), dict[int | None, str]()
    for level, count in counts.most_common():
        merged[spelt.setdefault(YES_NO.get(level), level)] += count
    return merged
