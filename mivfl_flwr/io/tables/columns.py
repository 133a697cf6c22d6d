"""What one column holds, and its cells as numbers. A typed column is taken as it is."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from mivfl_flwr.io.tables import arrays
from mivfl_flwr.io.tables.cells import MISSING, YES_NO, Cells, as_numbers, bounded, fold, whole
from mivfl_flwr.io.tables.contents import Rows
from mivfl_flwr.io.tables.notation import Evidence, given_convention, is_blank, meanings_of
from mivfl_flwr.io.tables.spellings import DAYS, Kind, Notation
from mivfl_flwr.io.tables.table import Table

MOST_CODES = 32  # a column with more distinct numbers than this is not a list of codes
STRAY_SHARE = 0.1  # of text that such a column may hold
FEW_WORDS = 3  # or any share of this many words, such as "not measured"
FEW = 1000  # cells that are tried before the rest
DENSE = 0.8  # the share of their range that row numbers fill
SOUND, WORD, GARBLED = range(3)  # a cell that is a value or missing; other text; text with digits
PLAIN = Notation()

_KINDS: tuple[Kind, ...] = ("numeric", "date")
_DIGIT = re.compile(r"\d")
_SERIAL = re.compile(r"(^|[\W_])(id|no|nr|number|index|key|row)\.?$|^#$|^unnamed|^__index_level")
_MISSING = sorted({*MISSING, *map(str.upper, MISSING), "NaN", "NaT", "Null"})
_ONE_WAY = r"^[+-]?(\d*\.(\d?\d?|\d{4,})|(0\d*|\d{4,})?\.\d{3})$"  # unlike 1.234, no thousands


@dataclass(frozen=True)
class Parsed:
    """A column as numbers, with NaN for each cell that is missing or cannot be read."""

    numbers: NDArray[Any]
    faults: NDArray[np.int8]  # SOUND, WORD or GARBLED for each cell
    notation: Notation = PLAIN

    def take(self, rows: NDArray[np.integer]) -> "Parsed":
        return Parsed(self.numbers[rows], self.faults[rows], self.notation)


class ColumnReader:
    """One column, in all rows or some. Text is parsed once for each distinct cell."""

    def __init__(self, table: Table, name: str, remedy: str = "", rows: Rows | None = None) -> None:
        self._table, self._name = table, table.find(name, remedy)
        self._column = table.column(self._name, rows=rows)

    @cached_property
    def distinct(self) -> tuple[Cells, NDArray[np.int32]]:
        """Each distinct cell as text, and each row's place among them."""
        return self._distinct(self._column)

    @cached_property
    def cells(self) -> Cells:
        return self.distinct[0][self.distinct[1]]

    def kind(self, rows: Rows | slice = slice(None), *, mostly: bool = False) -> Kind | None:
        """Say whether these rows hold numbers, dates or neither. `mostly` asks for only half."""
        kind = self._typed_kind or self._apparent_kind(rows, mostly)
        return None if kind == "numeric" and self._name in self._table.categorical else kind

    def is_typed(self, kind: Kind) -> bool:
        """Whether the cells need no parsing, and so no cell says how another is read."""
        return kind == self._typed_kind

    def is_serial(self, numbers: NDArray[Any]) -> bool:
        """Whether whole numbers never repeat, and fill their range or are named like an ID."""
        if len(numbers) <= 10 or not np.isfinite(numbers).all() or (numbers % 1).any():
            return False
        dense = len(numbers) >= DENSE * (np.ptp(numbers) + 1)
        named = _SERIAL.search(fold(re.sub("(?<=[a-z])(?=[A-Z])", " ", self._name)))
        return bool(dense or named) and len(np.unique(numbers)) == len(numbers)

    def parsed(self, kind: Kind, trained: Notation | None = None, *, flag: bool = False) -> Parsed:
        """Read the column, as in training if that is given. In a `flag`, yes is 1 and no is 0."""
        column = self._column
        if self.is_typed(kind):
            return self._typed(column, _notation_of(column.type))
        if kind == "date" or column.type != arrays.MIXED:
            return self._parsed(column, kind, trained, flag)
        typed = self._typed(numbers := compute.struct_field(column, "number"), Notation("."))
        text = compute.if_else(numbers.is_null(), arrays.as_text(column), None)
        rest = self._parsed(text, kind, trained, flag)
        merged = np.where(np.isnan(typed.numbers), rest.numbers, typed.numbers)
        notation = typed.notation if rest.notation == PLAIN else rest.notation
        return Parsed(merged, rest.faults, notation)

    def plain_cells(self) -> Cells:
        """Return the cells with each number written plainly, and other text as it was."""
        (cells, places), parsed = self.distinct, self.parsed("numeric")
        own = parsed.take(np.unique(places, return_index=True)[1])
        as_written = (as_numbers(cells) == own.numbers) | (own.faults != SOUND)
        if own.numbers.dtype == np.float32:
            as_written = ~np.isnan(own.numbers)
        plain = [whole(repr(number)) if number == number else "" for number in own.numbers.tolist()]
        return np.where(as_written, cells, np.array(plain, object))[places]

    @property
    def _typed_kind(self) -> Kind | None:
        if arrays.is_number(kind := self._column.type) or kind == pa.null():
            return "numeric"
        if self._table.reading.missing:  # which may spell a date, such as 9999-12-31
            return None
        return "date" if arrays.is_date(kind) else "numeric" if pa.types.is_duration(kind) else None

    def _apparent_kind(self, rows: Rows | slice, mostly: bool) -> Kind | None:
        if self._bare(self._column) is not None:
            return "numeric"
        counts = np.bincount(self.distinct[1][rows], minlength=len(self.distinct[0]))
        cells, counts, total = self.distinct[0][counts > 0], counts[counts > 0], counts.sum()
        for kind in _KINDS:
            blank = np.array([is_blank(cell, kind) for cell in cells], bool)
            fits = np.array([bool(meanings_of(cell, kind)) for cell in cells], bool)
            stray = ~fits & ~blank
            many = fits.sum() > min(MOST_CODES, total / 2)
            most = counts[fits].sum() > counts[stray].sum()
            words = not _DIGIT.search("".join(cells[stray])) and (most or stray.sum() <= FEW_WORDS)
            few = words or counts[stray].sum() <= STRAY_SHARE * total
            if fits.any() and (not stray.any() or (many and few) or (mostly and most)):
                return kind
        return None

    def _typed(self, column: pa.ChunkedArray, notation: Notation) -> Parsed:
        numbers = arrays.as_floats(column)
        if missing := self._table.reading.missing:
            codes = as_numbers(np.array([_plainly(m).replace(",", ".") for m in missing], object))
            numbers = np.where(np.isin(numbers, codes.astype(numbers.dtype)), np.nan, numbers)
        return Parsed(bounded(numbers), np.zeros(len(numbers), np.int8), notation)

    def _parsed(
        self, column: pa.ChunkedArray, kind: Kind, trained: Notation | None, flag: bool
    ) -> Parsed:
        if kind == "numeric" and (bare := self._bare(column, trained)) is not None:
            return bare
        cells, places = self.distinct if column is self._column else self._distinct(column)
        first_year = trained.first_year if trained else None
        meanings = {cell: m for cell in cells if (m := meanings_of(cell, kind, first_year))}

        def line_of(wanted: Callable[[str], bool]) -> int:
            return int(self._table.lines[np.array([*map(wanted, cells)])[places]][0])

        evidence = Evidence(self._table, self._name, kind, meanings, line_of)
        convention, notation = evidence.settle(trained)
        numbers, faults = np.full(len(cells), np.nan), np.zeros(len(cells), np.int8)
        for place, cell in enumerate(cells):
            if cell in meanings:
                numbers[place] = float(meanings[cell][convention])
            elif flag and fold(cell) in YES_NO:
                numbers[place] = YES_NO[fold(cell)]
            elif not is_blank(cell, kind):
                faults[place] = GARBLED if _DIGIT.search(cell) else WORD
        return Parsed(bounded(numbers), faults, notation).take(places)

    def _bare(self, column: pa.ChunkedArray, trained: Notation | None = None) -> Parsed | None:
        """Have Arrow read bare numbers whose mark is beyond doubt, which is many times quicker."""
        if not arrays.is_text(column.type):
            return None
        text = compute.if_else(compute.is_in(column, pa.array(_MISSING)), None, column)
        mark = next(
            (m for m in ".," if compute.any(compute.match_substring(text, m)).as_py()), None
        )
        if mark == ",":
            text = compute.replace_substring(text, ",", ".")
        given = given_convention(self._table, self._name, "numeric")
        usual = trained and (trained.convention or ".")
        if mark not in (None, given) and (
            given or usual not in (None, mark) or not any(map(_shows_its_mark, text.chunks))
        ):
            return None
        try:
            text[:FEW].cast(pa.float64())  # Arrow is slow to give up on a column of words
            values = text.cast(pa.float64())
        except pa.ArrowInvalid:
            return None
        if compute.any(compute.is_nan(values)).as_py():  # a word that only Arrow takes for NaN
            return None
        return self._typed(values, Notation(mark))

    def _distinct(self, column: pa.ChunkedArray) -> tuple[Cells, NDArray[np.int32]]:
        cells, places = arrays.distinct(column)
        if extra := set(map(_plainly, self._table.reading.missing)):
            cells[[_plainly(cell) in extra for cell in cells]] = ""
        return cells, places


def _notation_of(kind: pa.DataType) -> Notation:
    """Return what a later export of a typed column is expected to look like."""
    mark = "." if pa.types.is_floating(kind) or pa.types.is_decimal(kind) else None
    return Notation(mark, DAYS if pa.types.is_duration(kind) else "")


def _shows_its_mark(text: pa.Array) -> bool:
    parts = (text[:FEW], text[FEW:])
    return any(compute.match_substring_regex(part, _ONE_WAY).true_count for part in parts)


def _plainly(cell: str) -> str:
    """Let the code -999 meet -999.0."""
    return re.sub(r"(?<=\d)[.,]0+$", "", fold(cell))
