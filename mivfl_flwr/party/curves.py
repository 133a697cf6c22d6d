"""What a party's model does with each column, while its other columns are at their average."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.models.bins import UNKNOWN
from mivfl_flwr.party.encoders.columns import Categorical, Encoder, Numeric
from mivfl_flwr.party.model import PartyModel

GRID = 21  # values at which a column without bins or a profile is tried

Logits = Callable[[NDArray[Any]], NDArray[Any]]
"""From a party's inputs (n, P) to its own logits (n, C)."""

Line = tuple[str, str, float, float]
"""A kind of value, the value in words, the number that the encoder reads, and its share of rows."""


@dataclass(frozen=True, eq=False)
class Curve:
    """A column's lines: its knots, codes or categories, and last those for no known value."""

    encoder: Encoder
    inputs: slice  # which of the party's are the column's
    kinds: NDArray[Any]
    values: NDArray[Any]
    numbers: NDArray[np.float64]
    shares: NDArray[np.float64]
    effects: NDArray[np.float64]  # (lines, C)

    @property
    def unknown(self) -> int:
        """The line of a cell that fits no other."""
        encoder = self.encoder
        return len(self.kinds) - 1 if isinstance(encoder, Numeric) else len(encoder.levels)

    def places(self, inputs: NDArray[Any]) -> NDArray[np.float64]:
        """Return the line of each row of (n, P), with a fraction between two knots."""
        encoder, own, unknown = self.encoder, inputs[:, self.inputs].astype(float), self.unknown
        if encoder.bins:
            return np.where(own[:, 0] == UNKNOWN, unknown, own[:, 0])
        if isinstance(encoder, Categorical):
            return np.where(own.any(1), own.argmax(1), unknown).astype(float)
        knots = encoder.plain(self.numbers[self.kinds == "knot"])[:, 0].astype(np.float32)
        places = np.interp(own[:, 0], knots, np.arange(len(knots)))
        return np.where((own[:, -1] > 0) & encoder.flags_missing, unknown, places)

    def at(self, places: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the effects on a single logit."""
        return np.asarray(np.interp(places, np.arange(len(self.kinds)), self.effects[:, 0]))


def curves_of(model: PartyModel, logits: Logits) -> list[Curve]:
    """Return each column's curve. A muted column's is flat."""
    groups, curves = model.groups(), []
    average = np.full((1, len(groups)), UNKNOWN if model.bins else 0.0)
    base = logits(average)
    for place, encoder in enumerate(model.columns):
        lines = _of_numbers(encoder) if isinstance(encoder, Numeric) else _of_categories(encoder)
        kinds, values, numbers, shares = map(np.array, zip(*lines, strict=True))
        inputs = average.repeat(len(lines), 0)
        own = slice(*np.searchsorted(groups, [place, place + 1]).tolist())
        inputs[:, own] = encoder.encode(numbers)
        effects = (logits(inputs) - base) * (place not in model.muted)
        curves.append(Curve(encoder, own, kinds, values, numbers, shares, effects))
    return curves


def _of_numbers(encoder: Numeric) -> list[Line]:
    if bins := encoder.bins:
        knots, codes = bins.knots, bins.codes
        shares = np.append(bins.shares, [0.0] * (not bins.flags_missing))
    else:
        (knots, near), codes = _usual_values(encoder), np.array(encoder.special)
        shares = np.append(near, [np.nan] * (len(codes) + 1))
    lines = [
        ("knot" if place < len(knots) else "code", written(v, encoder.dates), v, shares[place])
        for place, v in enumerate((*knots, *codes))
    ]
    return [*lines, ("missing", "", np.nan, shares[-1])]


def _usual_values(encoder: Numeric) -> tuple[NDArray[Any], NDArray[Any]]:
    """Cover a column that has no bins. Without a profile, only its range is known."""
    if encoder.is_flag:
        return np.array([0.0, 1.0]), np.array([1 - encoder.mean, encoder.mean])
    low, high = np.linspace(encoder.low, encoder.high, 6)[2:4]  # what the clipped range is around
    if (profile := encoder.profile) is None:
        return np.linspace(low, high, GRID), np.full(GRID, np.nan)
    values, places = np.unique([*profile.edges, max(high, profile.edges[-1])], return_inverse=True)
    return values, np.bincount(places, profile.shares)


def _of_categories(encoder: Categorical) -> list[Line]:
    """Rare and unseen categories are `other`. Missing cells are too, unless they are common."""
    levels = encoder.levels
    shares = encoder.bins.shares if encoder.bins else encoder.centre
    lines: list[Line] = [
        ("category" if level else "missing", level, number, shares[number])
        for number, level in enumerate(levels)
    ]
    lines.append(("other", "", np.nan, shares[len(levels) :].sum() if encoder.bins else np.nan))
    return lines if "" in levels else [*lines, ("missing", "", np.nan, np.nan)]


def written(value: float, is_date: bool) -> str:
    """Write a value in full, since a code must be met exactly.

    >>> written(9999999999.0, False), written(0.1, False), written(365.0, True)
    ('9999999999', '0.1', '1971-01-01')
    """
    if is_date:
        moment = np.datetime64(round(value * 86_400), "s")
        return str(moment).removesuffix("T00:00:00")
    return repr(float(value)).removesuffix(".0")
