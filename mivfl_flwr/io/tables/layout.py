"""Find a table among the rows of a file: its title rows, its header and its data."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from mivfl_flwr.config.reading import Reading, option
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.tables import limits
from mivfl_flwr.io.tables.cells import fold
from mivfl_flwr.io.tables.contents import Contents, held
from mivfl_flwr.io.tables.header import Row, column_names, filled_cells, find_header
from mivfl_flwr.notes import Note, info, warning

Line = tuple[int, Row]
BLANK = " \t\r\n\xa0\x1a"  # a row of nothing else is empty
BLOCK = 100_000  # cells that are Python's strings at one time
SAMPLE = 100  # rows from which a file's layout is judged
TOTAL = re.compile(r"(?:grand total|totals?|sum)\b(?P<more>.*?):?")


class Separated(Protocol):
    """A text file, which can be read from past any line."""

    @property
    def separator(self) -> str: ...

    def rows(self, after: int) -> Iterator[Line]: ...

    def blocks(self, after: int, width: int) -> Iterator[pa.Table]: ...


@dataclass
class Sheet:
    """The rows of a file that are not blank, each with its line number."""

    rows: Iterator[Line]
    format: str
    text: Separated | None = None
    quoted: bool = False  # whether every line begins with a quote
    notes: list[Note] = field(default_factory=list)


def arrange(name: str, sheet: Sheet, reading: Reading, key: str | None) -> Contents:
    """Return the data under its column names, with a note for each row that is left out."""
    rows = ((line, row) for line, row in sheet.rows if line > (reading.skip_rows or 0))
    if not (sample := list(islice(rows, SAMPLE))):
        raise MIVFLError(f"{name} is empty.")
    top, described, notes = [row for _, row in sample], [sheet.format], [*sheet.notes]
    limits.check(name, "columns", max(map(len, top)))
    if reading.header_rows == 0:
        first, start, names = 0, 0, [f"column {i + 1}" for i in range(max(map(len, top)))]
    else:
        first, start = find_header(name, top, reading, key)
        names = column_names(top[first:start], key)
    if first:
        described.append(f"{first} title row(s) skipped")
        notes.append(info("skipped", f"{first} row(s) above the header were skipped as titles."))
    if start - first == 2:
        described.append("two header rows")
    if start - first == 2 and reading.header_rows is None:
        lines = f"Lines {sample[first][0]} and {sample[first + 1][0]}"
        remedy = f"If the second is data, set {option('header-rows')} to 1."
        notes.append(warning("skipped", f"{lines} were both taken for the header. {remedy}"))
    if _has_row_names(sheet, names, top[start:]):
        names.insert(0, "")
        cause = "The header is one cell short, so the first column was taken for R's row names."
        notes.append(info("skipped", cause))
    body = Body(name, sheet, names, headers=top[:start][-2:], usual=top[start:-1])
    rest: Iterator[Line] = chain(sample[start:], rows)
    if sheet.text and start and not reading.skip_footer:
        rest = sheet.text.rows(body.add_blocks(sheet.text, after=sample[start - 1][0]))
    body.add_rows(_without_last(rest, reading.skip_footer))
    if reading.skip_footer:
        notes.append(info("skipped", f"The last {reading.skip_footer} row(s) were skipped."))
    described += ["a row of totals skipped"] if body.total else []
    separator = sheet.text.separator if sheet.text else None
    columns, numbers = [*map(held, body.columns)], np.concatenate(body.lines)
    return Contents(names, columns, numbers, described, separator, notes + body.notes())


class Body:
    """The rows under a header, as they are gathered into columns."""

    def __init__(
        self, name: str, sheet: Sheet, names: Row, headers: list[Row], usual: list[Row]
    ) -> None:
        self._name, self._names, self._separated = name, names, sheet.text is not None
        self._headers = headers  # files that were joined end to end repeat theirs
        self._usual = usual  # some rows that are surely data
        self.columns: list[list[pa.Array]] = [[] for _ in names]
        self.lines: list[NDArray[np.int64]] = [np.empty(0, np.int64)]
        self._repeats = 0
        self.total: Line | None = None

    def add_blocks(self, text: Separated, after: int) -> int:
        """Take many lines at once while none needs a closer look, and return the last taken."""
        for block in text.blocks(after, len(self._names)):
            kept = ~_rows_like(block, [""] * len(self._names))
            data = block if kept.all() else block.filter(kept)
            last = [column[-1].as_py() for column in data.columns] if len(data) else []
            if self._is_total(last) or any(_rows_like(data, row).any() for row in self._headers):
                break
            for column, cells in zip(self.columns, data.columns, strict=True):
                column += cells.chunks
            self.lines.append(after + 1 + np.flatnonzero(kept))
            after += len(block)
        return after

    def add_rows(self, rows: Iterator[Line]) -> None:
        data = self._without_total(self._without_headers(rows))
        while block := list(islice(data, max(1, BLOCK // len(self._names)))):
            self.lines.append(np.array([line for line, _ in block]))
            even = (self._evened(*pair) for pair in block)
            for column, cells in zip(self.columns, zip(*even, strict=True), strict=True):
                column.append(pa.array(cells, pa.string()))

    def notes(self) -> list[Note]:
        notes = []
        if self._repeats:
            notes.append(info("skipped", f"{self._repeats} repeat(s) of the header were skipped."))
        if self.total:
            line, row = self.total
            note = warning if filled_cells(row) >= filled_cells(self._names) else info
            text = f"Line {line} was skipped as a total. If it is data, move it up."
            notes.append(note("skipped", text))
        return notes

    def _without_headers(self, rows: Iterator[Line]) -> Iterator[Line]:
        for line, row in rows:
            if row in self._headers:
                self._repeats += 1
            else:
                yield line, row

    def _without_total(self, rows: Iterator[Line]) -> Iterator[Line]:
        if (last := next(rows, None)) is None:
            return
        for row in rows:
            yield last
            last = row
        if self._is_total(last[1]):
            self.total = last
        else:
            yield last

    def _is_total(self, row: Row) -> bool:
        """Whether a row begins with a word for a total, which is not one of its column's values."""
        place, word = next(((i, cell) for i, cell in enumerate(row) if cell.strip()), (0, ""))
        if len(self._names) == 1 or not (found := TOTAL.fullmatch(fold(word))):
            return False
        # More words may be a firm's name, unless the line is plainly not a row of the table.
        short = self._separated and any(self._names[len(row) :])
        if found["more"] and not (short or ":" in word or filled_cells(row) == 1):
            return False
        return all(word not in other[place : place + 1] for other in self._usual)

    def _evened(self, line: int, row: Row) -> Row:
        """Add or drop empty cells at the end of a row, where that can lose nothing."""
        if len(row) == (width := len(self._names)):
            return row
        if (self._separated and any(self._names[len(row) :])) or "".join(row[width:]).strip():
            raise MIVFLError(
                f"{self._name} has {len(row)} cells on line {line} but {width} in its header. "
                f"Correct that line, or check {option('separator')}, --skip-rows and --skip-footer."
            )
        return row[:width] + [""] * (width - len(row))


def _rows_like(block: pa.Table, row: Row) -> NDArray[np.bool_]:
    """Mark the rows of a block that have these cells, but for blank space."""
    like = np.ones(len(block), bool)
    for column, cell in zip(block.columns, row, strict=False):
        if like.any():
            like &= compute.equal(compute.utf8_trim(column, BLANK), cell.strip(BLANK)).to_numpy()
    return like


def _without_last(rows: Iterator[Line], count: int) -> Iterator[Line]:
    waiting = deque(islice(rows, count))
    for row in rows:
        waiting.append(row)
        yield waiting.popleft()


def _has_row_names(sheet: Sheet, names: Row, rows: Sequence[Row]) -> bool:
    """Whether each row begins with a name that has no header cell, as R's write.table has it."""
    if sheet.text is None or {len(row) for row in rows} != {len(names) + 1}:
        return False
    firsts = [row[0] for row in rows]
    # With commas, a cell too many may as well come from a decimal mark.
    counted = firsts == [str(n + 1) for n in range(len(rows))] and sheet.text.separator != ","
    distinct = len(set(firsts)) == len(rows) > 1
    return distinct and (sheet.quoted or counted) and any(row[-1].strip() for row in rows)
