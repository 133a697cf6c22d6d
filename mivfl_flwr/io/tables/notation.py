"""Settle how a text column writes its numbers or dates: its decimal mark or order, and its unit.

The evidence is, in order: an option, the column's own cells, and then the table's other
columns together with what is usual. Where these don't decide or disagree, nothing is guessed.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.config.reading import option
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.tables import arrays, spellings
from mivfl_flwr.io.tables.cells import MISSING, NO_AMOUNT, fold
from mivfl_flwr.io.tables.spellings import Kind, Notation
from mivfl_flwr.io.tables.table import Table

CLEAR_CHANGE = 0.25  # of a column's cells, that must show a convention other than training's
YEAR = 365.2425  # days
CENTURY = 90 * 365  # days: short years that span more have been put in two centuries
SAMPLE = 2000  # distinct cells that stand for a column, as evidence for another

_DASHED, _DOTTED = re.compile(r"\s*\d\d-\d\d-\d\d\b"), re.compile(r"\s*\d+\.")
_CONVENTIONS = {"numeric": (".", ","), "date": ("dmy", "mdy", "ymd")}
_OPTIONS = {"numeric": "decimal", "date": "date-order"}
_QUESTIONS = {"numeric": "the decimal mark", "date": "the order of day and month"}


def meanings_of(cell: str, kind: Kind, first_year: int | None = None) -> spellings.Meanings:
    if kind == "numeric":
        return spellings.number_meanings(fold(cell))
    return spellings.date_meanings(fold(cell), first_year or spellings.FIRST_YEAR)


def first_year_of(days: NDArray[np.float64]) -> int:
    """Choose the hundred years that two digits name: training's dates lie in their middle.

    >>> first_year_of(np.array([-29, 0, 34, 8029]) * YEAR + 9)  # 1941, 1970, 2004 and "never"
    1923
    """
    years = 1970 + days[np.isfinite(days)] // YEAR
    years = years[abs(years - np.quantile(years, 0.5, method="lower")) < 100]
    return int(years.max() + max(5, (99 - np.ptp(years)) // 2) - 99)


def is_blank(cell: str, kind: Kind) -> bool:
    """Whether a cell stands for no value, among numbers or among dates."""
    cell = fold(cell)
    no_date = kind == "date" and bool(spellings.NO_DATE.fullmatch(cell))
    return no_date or cell in MISSING or cell in NO_AMOUNT


@dataclass(frozen=True)
class Evidence:
    """What a column's cells may mean, from which one reading is chosen for all."""

    table: Table
    name: str
    kind: Kind
    meanings: dict[str, spellings.Meanings]  # of each distinct cell that has any, in file order
    line_of: Callable[[Callable[[str], bool]], int]  # finds the first cell that passes a test

    def settle(self, trained: Notation | None) -> tuple[str, Notation]:
        """Return the convention to read by, and what of the notation a model must remember."""
        unit = self._unit() if self.kind == "numeric" else ""
        convention, ways = self._convention(trained), len(_CONVENTIONS[self.kind])
        if self.kind == "date" and not (trained and trained.first_year):
            self._require_one_century(convention)
        matters = any(len(m) < ways or len({*m.values()}) > 1 for m in self.meanings.values())
        return convention, Notation(convention if matters else None, unit)

    def _convention(self, trained: Notation | None) -> str:
        meanings, conventions = self.meanings, _CONVENTIONS[self.kind]
        given = given_convention(self.table, self.name, self.kind)
        usual = trained.convention if trained else None
        fitting = [c for c in _fitting(self.kind, meanings.values()) if given in (None, c)]
        if not fitting:
            likeliest = max(conventions, key=lambda c: sum(c in m for m in meanings.values()))
            raise self._breach(given or likeliest)
        if "ymd" in fitting[1:] and usual != "ymd" and not any(map(_DASHED.match, meanings)):
            fitting.remove("ymd")  # a short year comes last, except perhaps in 24-01-31
        # Rows that come together in a request or a query say nothing of each other.
        apart = trained is not None and not self.table.is_file
        if apart and not usual:
            usual = self._habit(self._differing(conventions[:2]))
        if usual and not given and usual not in fitting:
            # One slip must not change how other rows are read. A new export's habits may.
            against = sum(usual not in m for m in meanings.values())
            changed = len(self._differing([usual, *fitting]))
            if (apart and changed) or against < CLEAR_CHANGE * (against + changed):
                raise self._breach(usual)
        if not (open_cells := self._differing(fitting)):
            return fitting[0]
        hints = {None if apart else self._elsewhere(), usual or self._habit(open_cells)}
        if len(hints := hints.intersection(fitting)) == 1:
            return str(hints.pop())
        raise MIVFLError(
            f"{self._where} can be read in two ways, as on line "
            f"{self.line_of(open_cells.__contains__)}: the file does not settle "
            f"{_QUESTIONS[self.kind]}. Set {option(_OPTIONS[self.kind])} to one of {fitting}."
        )

    def _differing(self, conventions: Iterable[str]) -> set[str]:
        """Return the cells that these conventions read differently."""
        among = set(conventions)
        return {c for c, m in self.meanings.items() if len({m[k] for k in among & m.keys()}) > 1}

    def _habit(self, cells: set[str]) -> str | None:
        if self.kind == "numeric":
            return "." if self.table.separator in (",", None) else None
        return "dmy" if all(map(_DOTTED.match, cells)) else None

    def _breach(self, wanted: str) -> MIVFLError:
        line = self.line_of(lambda cell: wanted not in self.meanings.get(cell, wanted))
        return MIVFLError(
            f"{self._where} does not keep to {wanted!r} as {_QUESTIONS[self.kind]}: see line "
            f"{line}. Correct the file, check {option(_OPTIONS[self.kind])}, or use --categorical."
        )

    def _require_one_century(self, order: str) -> None:
        days = [float(m[order]) for c, m in self.meanings.items() if not re.search(r"\d{4}", c)]
        if days and max(days) - min(days) > CENTURY:
            raise MIVFLError(
                f"{self._where} has two-digit years on both sides of {spellings.FIRST_YEAR}, so "
                "their century is unclear. Export them with four digits."
            )

    def _elsewhere(self) -> str | None:
        """Return the convention that the table's text columns agree on, if there is one."""
        table, kind = self.table, self.kind
        if kind not in table.conventions:
            found = set()
            aside = {*map(fold, (*table.reading.drop, *table.reading.categorical, *table.pointed))}
            for column in (table.column(n) for n in table.columns if fold(n) not in aside):
                sample = column.unique()[:SAMPLE] if arrays.is_text(column.type) else ()
                cells = (cell for value in sample if not _DASHED.match(cell := value.as_py() or ""))
                meanings = [meanings_of(cell, kind) for cell in cells if not is_blank(cell, kind)]
                fitting = [c for c in _fitting(kind, meanings) if c != "ymd"]
                found |= set(fitting) if len(fitting) == 1 else set()
            table.conventions[kind] = found.pop() if len(found) == 1 else None
        return table.conventions[kind]

    def _unit(self) -> str:
        units = {cell: spellings.unit_of(fold(cell)) for cell in self.meanings}
        if "%" in units.values():  # a bare 0.5 is a share, but a bare 12 may be either
            sizes = {c: min(abs(float(v)) for v in m.values()) for c, m in self.meanings.items()}
            units |= {cell: units[cell] or "none" for cell, size in sizes.items() if size > 1}
        first = next(filter(None, units.values()), "")
        if set(units.values()) - {"", first}:
            line = self.line_of(lambda cell: units.get(cell, "") not in ("", first))
            raise MIVFLError(
                f"{self._where} changes its currency or unit on line {line}. "
                f"Convert it to one, or leave it out with {option('drop')}."
            )
        return first

    @property
    def _where(self) -> str:
        return f"Column {self.name!r} of {self.table.name}"


def given_convention(table: Table, name: str, kind: Kind) -> str | None:
    """Return the convention that an option, or a workbook's types, leave no doubt about."""
    if kind == "date":
        return table.reading.date_order
    return "." if name in table.pointed else table.reading.decimal


def _fitting(kind: Kind, meanings: Iterable[spellings.Meanings]) -> list[str]:
    common = set(_CONVENTIONS[kind]).intersection(*meanings)
    return [convention for convention in _CONVENTIONS[kind] if convention in common]
