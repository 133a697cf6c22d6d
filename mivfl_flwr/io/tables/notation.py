"""Settle how a column writes its numbers or dates, and rewrite it as plain numbers.

The evidence is, in order: an option, the column's own cells, and then the table's other
columns together with what is usual. Where these don't decide or disagree, nothing is guessed.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa
from pyarrow import compute

from mivfl_flwr.config.reading import option
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.tables import spellings
from mivfl_flwr.io.tables.cells import MISSING, NO_AMOUNT, Cells, fold, mapped
from mivfl_flwr.io.tables.plain import Plain
from mivfl_flwr.io.tables.table import Table

Kind = Literal["numeric", "date"]

MOST_CODES = 32  # a column with more distinct numbers than this is not a list of codes
STRAY_SHARE = 0.1  # of text that such a column may hold
FEW_WORDS = 3  # or any share of this many words, such as "not measured"
CLEAR_CHANGE = 0.25  # of a column's cells, that must show a convention other than training's
CENTURY = 90 * 365  # days: short years that span more have been put in two centuries
SAMPLE = 2000  # distinct cells that stand for a column, as evidence for another

# Cells that both decimal marks fit: 1.234 is also a thousand and more.
_EITHER = re.compile(r"\s*[+-]?(?:[1-9]\d?\d?\.\d\d\d|[^.]*)\s*")
_DASHED, _DOTTED = re.compile(r"\s*\d\d-\d\d-\d\d\b"), re.compile(r"\s*\d+\.")


@dataclass(frozen=True)
class _Script:
    """One kind of value, and the conventions for writing it."""

    meanings: Callable[[str], spellings.Meanings]
    conventions: tuple[str, ...]
    option: str
    question: str


_SCRIPTS: dict[Kind, _Script] = {
    "numeric": _Script(spellings.number_meanings, (".", ","), "decimal", "the decimal mark"),
    "date": _Script(
        spellings.date_meanings, ("dmy", "mdy", "ymd"), "date-order", "the order of day and month"
    ),
}


class ColumnReader:
    """One column's cells, with their meanings worked out once and only if need be."""

    def __init__(self, table: Table, name: str, remedy: str = "") -> None:
        self._table, self._name = table, table.find(name, remedy)
        self._text = table.text(self._name)
        if extra := {_plainly(spelling) for spelling in table.reading.missing}:
            spelt = [cell for cell in self._text.unique().to_pylist() if _plainly(cell) in extra]
            blank = compute.is_in(self._text, pa.array(spelt, pa.string()))
            self._text = compute.if_else(blank, "", self._text)
        self._meanings: dict[Kind, dict[str, spellings.Meanings]] = {}
        self._plain: dict[tuple[Kind, str | None], Plain] = {}

    @cached_property
    def cells(self) -> Cells:
        """The cells as Python's strings, which a column of bare numbers never needs."""
        return np.asarray(self._text.to_numpy(), object)

    def kind(self, rows: np.ndarray | slice = slice(None)) -> Kind | None:
        """Say whether these rows hold numbers, dates or neither."""
        kind = self._apparent_kind(rows)
        return None if kind == "numeric" and self._name in self._table.categorical else kind

    def _apparent_kind(self, rows: np.ndarray | slice) -> Kind | None:
        if self._bare is not None:
            return "numeric"
        cells = self.cells[rows]
        blank = mapped(lambda cell: fold(cell) in MISSING | NO_AMOUNT, cells, bool)
        for kind in _SCRIPTS:
            meanings = self._meanings_as(kind)
            fits = mapped(meanings.__contains__, cells, bool)
            strays = cells[~fits & ~blank]
            many = len(set(cells[fits])) > min(MOST_CODES, len(cells) / 2)
            words = len(set(strays)) <= FEW_WORDS and not re.search(r"\d", "".join(set(strays)))
            few = words or len(strays) <= STRAY_SHARE * len(cells)
            if fits.any() and (not len(strays) or (many and few)):
                return kind
        return None

    def plain(self, kind: Kind, usual: str | None = None) -> Plain:
        """Rewrite the column. `usual` is the convention that it had in training."""
        if (kind, usual) not in self._plain:
            self._plain[kind, usual] = self._rewritten(kind, usual)
        return self._plain[kind, usual]

    def _rewritten(self, kind: Kind, usual: str | None) -> Plain:
        if kind == "numeric" and (bare := self._bare) is not None:
            expected = self._given(kind) or usual
            if bare.convention in (None, expected) and self._given(kind):
                return bare
            if bare.convention is None or (
                expected in (None, bare.convention) and not all(map(_EITHER.fullmatch, bare))
            ):
                return bare
        meanings = self._meanings_as(kind)
        unit = self._unit(meanings) if kind == "numeric" else ""
        convention = self._convention(kind, meanings, usual)
        if kind == "date":
            self._require_one_century(meanings, convention)
        ways = len(_SCRIPTS[kind].conventions)
        matters = any(len(m) < ways or len({*m.values()}) > 1 for m in meanings.values())

        def rewrite(cell: str) -> str:
            if cell in meanings:
                return meanings[cell][convention]
            if fold(cell) in NO_AMOUNT:
                return ""
            return f"({cell})" if kind == "date" and fold(cell) not in MISSING else cell

        return Plain.of(mapped(rewrite, self.cells), convention if matters else None, unit)

    def _convention(
        self, kind: Kind, meanings: dict[str, spellings.Meanings], usual: str | None
    ) -> str:
        script, given = _SCRIPTS[kind], self._given(kind)
        fitting = [c for c in _fitting(script, meanings.values()) if given in (None, c)]
        if not fitting:
            likeliest = max(
                script.conventions, key=lambda c: sum(c in m for m in meanings.values())
            )
            raise self._breach(script, meanings, given or likeliest)
        if "ymd" in fitting[1:] and usual != "ymd" and not any(map(_DASHED.match, meanings)):
            fitting.remove("ymd")  # a short year comes last, except perhaps in 24-01-31

        def differ(conventions: list[str]) -> set[str]:
            readings = (
                (cell, {m[c] for c in conventions if c in m}) for cell, m in meanings.items()
            )
            return {cell for cell, values in readings if len(values) > 1}

        if usual and not given and usual not in fitting:
            # One slip must not change how other rows are read. A new export's habits may.
            against = sum(usual not in m for m in meanings.values())
            if against < CLEAR_CHANGE * (against + len(differ([usual, *fitting]))):
                raise self._breach(script, meanings, usual)
        if not (open_cells := differ(fitting)):
            return fitting[0]
        if kind == "numeric":
            habit = "." if self._table.separator in (",", None) else None
        else:
            habit = "dmy" if all(map(_DOTTED.match, open_cells)) else None
        if len(hints := {self._elsewhere(kind), usual or habit}.intersection(fitting)) == 1:
            return str(hints.pop())
        raise MIVFLError(
            f"{self._where} can be read in two ways, as on line "
            f"{self._line(open_cells.__contains__)}: the file does not settle {script.question}. "
            f"Set {option(script.option)} to one of {fitting}."
        )

    def _breach(
        self, script: _Script, meanings: dict[str, spellings.Meanings], wanted: str
    ) -> MIVFLError:
        line = self._line(lambda cell: cell in meanings and wanted not in meanings[cell])
        return MIVFLError(
            f"{self._where} does not keep to {wanted!r} as {script.question}: see line {line}. "
            f"Correct the file, check {option(script.option)}, or use --categorical."
        )

    def _require_one_century(self, meanings: dict[str, spellings.Meanings], order: str) -> None:
        days = [float(m[order]) for cell, m in meanings.items() if not re.search(r"\d{4}", cell)]
        if days and max(days) - min(days) > CENTURY:
            raise MIVFLError(
                f"{self._where} has two-digit years on both sides of {spellings.FIRST_YEAR}, so "
                "their century is unclear. Export them with four digits."
            )

    def _given(self, kind: Kind) -> str | None:
        if kind == "date":
            return self._table.reading.date_order
        return "." if self._name in self._table.typed else self._table.reading.decimal

    def _elsewhere(self, kind: Kind) -> str | None:
        """Return the convention that the table's columns agree on, if there is one."""
        table, script = self._table, _SCRIPTS[kind]
        if kind not in table.conventions:
            found = set()
            aside = {fold(name) for name in (*table.reading.drop, *table.reading.categorical)}
            for name in (n for n in table.columns if n not in table.typed and fold(n) not in aside):
                sample = [fold(cell) for cell in list(dict.fromkeys(table.cells(name)))[:SAMPLE]]
                sample = [cell for cell in sample if not _DASHED.match(cell)]
                meanings = [script.meanings(c) for c in sample if c not in MISSING | NO_AMOUNT]
                fitting = [c for c in _fitting(script, meanings) if c != "ymd"]
                found |= set(fitting) if len(fitting) == 1 else set()
            table.conventions[kind] = found.pop() if len(found) == 1 else None
        return table.conventions[kind]

    def _unit(self, meanings: dict[str, spellings.Meanings]) -> str:
        units = {cell: spellings.unit_of(fold(cell)) for cell in meanings}
        if "%" in units.values():  # a bare 0.5 is a share, but a bare 12 may be either
            large = (c for c, m in meanings.items() if min(abs(float(v)) for v in m.values()) > 1)
            units |= {cell: units[cell] or "none" for cell in large}
        if len(set(units.values()) - {""}) > 1:
            first = next(units[cell] for cell in self.cells if units.get(cell))
            line = self._line(lambda cell: units.get(cell, "") not in ("", first))
            raise MIVFLError(
                f"{self._where} changes its currency or unit on line {line}. "
                f"Convert it to one, or leave it out with {option('drop')}."
            )
        return max(units.values(), default="")

    def _meanings_as(self, kind: Kind) -> dict[str, spellings.Meanings]:
        if kind not in self._meanings:
            pairs = ((cell, _SCRIPTS[kind].meanings(fold(cell))) for cell in set(self.cells))
            self._meanings[kind] = {cell: meanings for cell, meanings in pairs if meanings}
        return self._meanings[kind]

    @cached_property
    def _bare(self) -> Plain | None:
        """Read a column of bare numbers with one kind of mark, which is many times quicker."""
        text = self._text
        mark = next((mark for mark in ".," if _holds(text, mark)), None)
        plain = Plain(compute.replace_substring(text, ",", ".") if mark == "," else text, mark)
        return None if plain.stray.any() else plain

    @property
    def _where(self) -> str:
        return f"Column {self._name!r} of {self._table.name}"

    def _line(self, wanted: Callable[[str], bool]) -> int:
        return int(self._table.frame.index[mapped(wanted, self.cells, bool)][0])


def _holds(text: pa.ChunkedArray, mark: str) -> bool:
    return any(compute.match_substring(chunk, mark).true_count for chunk in text.chunks)


def _plainly(cell: str) -> str:
    """Let the code -999 meet -999.0."""
    return re.sub(r"(?<=\d)[.,]0+$", "", fold(cell))


def _fitting(script: _Script, meanings: Iterable[spellings.Meanings]) -> list[str]:
    common = set(script.conventions).intersection(*meanings)
    return [convention for convention in script.conventions if convention in common]
