"""A party's words for its reasons. Whether a value is high or low follows its column's curve."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.config.reading import Reading, option
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.tables.cells import as_categories, as_numbers, fold, tidy
from mivfl_flwr.io.tables.table import Table
from mivfl_flwr.models.bins import UNKNOWN
from mivfl_flwr.party.curves import Curve
from mivfl_flwr.party.encoders.columns import Numeric
from mivfl_flwr.party.policy import Policy

FIELDS = ("value", "code", "text", "high", "low", "missing")
# For each case: the field that words it, and what is said without. None quotes a cell.
CASES = {
    "high": ("high", "is high"),
    "low": ("low", "is low"),
    "missing": ("missing", "is missing"),
    "code": ("missing", "has a special value"),
    "category": ("high", "is in a category with a higher risk"),
}
STEPS = 16  # from one line of a curve to the next
MOST_MARKERS = 3  # negative values that stand apart from a count's, as bureaus' codes do

Words = tuple[str, str]
"""A reason's code and its text."""


@dataclass(frozen=True)
class Phrasebook:
    curves: Sequence[Curve]
    words: list[Words]  # of which the first is blank
    table: NDArray[np.int32]  # the words for each step along each curve, curve after curve
    starts: NDArray[np.int64]  # by feature: its first step there
    groups: dict[int, list[int]]  # by feature: the members of its group, if it is in one

    def look_up(self, inputs: NDArray[Any], rows: NDArray[Any], features: NDArray[Any]) -> Any:
        """Return each reason's place among the words. A group goes by the member that adds most."""
        if not self.curves:
            return np.zeros(len(rows), np.int32)
        places, speakers = self._places(inputs), features.copy()
        for feature in self.groups.keys() & set(features.tolist()):
            own, members = features == feature, self.groups[feature]
            effects = [self.curves[member].at(places[rows[own], member]) for member in members]
            speakers[own] = np.take(members, np.argmax(effects, 0))
        along = places[rows, speakers]
        steps = np.ceil(along * (STEPS - 1) + np.floor(along)).astype(int)
        return self.table[self.starts[speakers] + steps]

    def _places(self, inputs: NDArray[Any]) -> NDArray[np.float64]:
        """Return each cell's place on its curve (n, d). Among bins, that is its input."""
        if self._unknown is not None:
            return np.where(inputs == UNKNOWN, self._unknown, inputs)
        return np.column_stack([curve.places(inputs) for curve in self.curves])

    @cached_property
    def _unknown(self) -> NDArray[np.float64] | None:
        binned = all(curve.encoder.bins for curve in self.curves)
        return np.array([curve.unknown for curve in self.curves], float) if binned else None


class ReasonTexts:
    """The table that the option `reasons` names, if any."""

    def __init__(self, reading: Reading, policy: Policy) -> None:
        self._policy, self._lines = policy, dict[tuple[str, str], dict[str, str]]()
        grouped = reading.grouped()
        self._groups = {own: reason for c, reason in grouped for own in reading.names_for(fold(c))}
        self._where: dict[str, str] = {}
        if reading.reasons is None:
            return
        table = Table.read(reading.reasons, key="column")
        names = table.cells("column", f"A table of reasons has `column`, {', '.join(FIELDS)}.")
        fields = {field: table.cells(field) for field in FIELDS if table.has(field)}
        for row, name in enumerate(map(fold, names)):
            line = {field: tidy(cells[row]) for field, cells in fields.items()}
            self._where[name] = f"Line {table.lines[row]} of {table.name}"
            if self._lines.setdefault((name, _spelt(line.get("value", ""))), line) is not line:
                raise MIVFLError(f"{self._where[name]} repeats a column, or a value of one.")
        for (name, value), line in [*self._lines.items()]:
            for aggregate in reading.names_for(name):
                self._lines.setdefault((aggregate, value), line)

    def check(self, has: Callable[[str], bool]) -> None:
        """A misspelt name would leave its column without wording."""
        for name, where in self._where.items():
            if not (has(name) or name in map(fold, self._groups.values())):
                raise MIVFLError(
                    f"{where} ({option('reasons')}) names none of its columns or groups."
                )

    def of(self, curves: Sequence[Curve]) -> "Phrasebook":
        """Word every value of every column beforehand."""
        words: dict[Words, int] = {("", ""): 0}
        tables = []
        for curve in curves:
            steps = np.arange(STEPS * (len(curve.kinds) - 1) + 1)
            lines = np.where(steps % STEPS, -1, steps // STEPS)  # -1 lies between two knots
            found, at = np.unique(2 * lines + _is_high(curve, steps / STEPS), return_inverse=True)
            said = (self._words(curve, *divmod(key, 2)) for key in found.tolist())
            tables.append(np.array([words.setdefault(own, len(words)) for own in said])[at])
        groups = [*map(self._group, curves)]
        members = {
            feature: [i for i, other in enumerate(groups) if other == group]
            for feature, group in enumerate(groups)
            if group
        }
        table, starts = np.concatenate([[], *tables]), np.cumsum([0, *map(len, tables)])
        return Phrasebook(curves, [*words], table.astype(np.int32), starts, members)

    def _group(self, curve: Curve) -> str | None:
        return self._groups.get(fold(curve.encoder.name))

    def _words(self, curve: Curve, place: int, high: int) -> Words:
        name, group = curve.encoder.name, self._group(curve)
        case = "high" if high else "low"
        if place >= 0 and not amounts(curve)[place]:
            case = "category" if curve.kinds[place] == "other" else curve.kinds[place]
        line = self._lines.get((fold(group or name), "")) or self._lines.get((fold(name), ""), {})
        value = _spelt(curve.values[place]) if place >= 0 else ""
        own = self._lines.get((fold(name), value), {}) if value else {}
        field, usual = CASES[case]
        text = own.get("text") or own.get(field) or line.get(field) or line.get("text")
        code = own.get("code") or line.get("code", "")
        return code, text or f"{group or self._policy.alias(name)} {usual}"


def amounts(curve: Curve) -> NDArray[np.bool_]:
    """Mark the lines that can be high or low: knots, and piles at zero or among the knots."""
    if not isinstance(curve.encoder, Numeric):
        return np.zeros(len(curve.kinds), bool)
    numbers, knots = curve.numbers, curve.kinds == "knot"
    low, high = numbers[knots].min(initial=np.inf), numbers[knots].max(initial=-np.inf)
    piles = (numbers == 0) | ((low < numbers) & (numbers < high))
    return np.asarray(knots | piles & ~np.isin(numbers, curve.encoder.special))


def _is_high(curve: Curve, places: NDArray[np.float64]) -> NDArray[np.bool_]:
    """A value is high if those who score better than it mostly have lower ones."""
    lines, numbers = amounts(curve), curve.numbers
    negative = numbers[lines & (numbers < 0)]
    if 0 < len(negative) <= MOST_MARKERS and (negative % 1 == 0).all() and negative.max() < -1:
        lines &= (numbers >= 0) | (numbers[lines] < 0).all()
    values = np.interp(places, np.arange(len(numbers)), np.nan_to_num(numbers))
    gains = (curve.at(places)[:, None] - curve.effects[lines, 0]).clip(0) + 1e-6
    sides = np.sign(values[:, None] - numbers[lines])
    return np.asarray((gains * sides) @ np.nan_to_num(curve.shares[lines], nan=1) > 0)


def _spelt(value: str) -> str:
    """Give a value one spelling, so that -9.0 is -9 and "Prepaid" is "prepaid"."""
    cells = np.array([value], object)
    return str(number if np.isfinite(number := as_numbers(cells)[0]) else as_categories(cells)[0])
