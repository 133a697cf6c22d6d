"""Find a table among the rows of a file: its title rows, its header and its data."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain, islice

import pandas as pd
import pyarrow as pa

from mivfl_flwr.config.reading import Reading, option
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.tables import limits
from mivfl_flwr.io.tables.cells import MISSING, NO_AMOUNT, fold, tidy
from mivfl_flwr.io.tables.ids import shape
from mivfl_flwr.io.tables.spellings import number_meanings

Row = list[str]
Line = tuple[int, Row]
BLOCK = 100_000  # cells that are Python's strings at one time
SAMPLE = 100  # rows from which a file's layout is judged
TOTALS = frozenset({"total", "totals", "grand total", "sum"})


@dataclass
class Sheet:
    """The rows of a file that are not blank, each with its line number."""

    rows: Iterator[Line]
    format: list[str]  # in words, for the run's report
    separator: str | None = None  # None if cells are not separated by a character
    typed: set[int] = field(default_factory=set)  # columns that hold real numbers, once read


def has_key(row: Row, key: str | None) -> bool:
    """Whether a row names the ID column, or the first of several."""
    return key is not None and not {fold(key), fold(key.split(",")[0])}.isdisjoint(map(fold, row))


def arrange(name: str, sheet: Sheet, reading: Reading, key: str | None) -> pd.DataFrame:
    """Return the data under its column names, indexed by line number."""
    rows = ((line, row) for line, row in sheet.rows if line > (reading.skip_rows or 0))
    if not (sample := list(islice(rows, SAMPLE))):
        raise MIVFLError(f"{name} is empty.")
    top = [row for _, row in sample]
    limits.check(name, "columns", max(map(len, top)))
    if reading.header_rows == 0:
        start, names = 0, [f"column {i + 1}" for i in range(max(map(len, top)))]
    else:
        first, start = _header(name, top, reading, key)
        names = _names(top[first:start], key)
        sheet.format += [f"{first} title row(s) skipped"] if first else []
        sheet.format += ["two header rows"] if start - first == 2 else []
    body = _without_last(chain(sample[start:], rows), reading.skip_footer)
    headers = top[:start][-2:]  # files that were joined end to end repeat theirs
    data = _without_total((pair for pair in body if pair[1] not in headers), sheet, top[start:-1])
    lines: list[int] = []
    columns: list[list[pa.Array]] = [[] for _ in names]
    while block := list(islice(data, BLOCK // len(names))):
        lines += [line for line, _ in block]
        even = (_evened(name, sheet, names, *pair) for pair in block)
        for column, cells in zip(columns, zip(*even, strict=True), strict=True):
            column.append(pa.array(cells, pa.string()))
    return compact(columns, pd.Index(lines)).set_axis(names, axis=1)


def compact(columns: Sequence[list[pa.Array]], index: pd.Index) -> pd.DataFrame:
    """Keep text in Arrow's arrays, at a fifth of the memory of Python's strings."""
    chunked = (pa.chunked_array(column, pa.string()) for column in columns)
    return pd.DataFrame(dict(enumerate(map(pd.arrays.ArrowExtensionArray, chunked))), index)


def _without_last(rows: Iterator[Line], count: int) -> Iterator[Line]:
    waiting = deque(islice(rows, count))
    for row in rows:
        waiting.append(row)
        yield waiting.popleft()


def _without_total(rows: Iterator[Line], sheet: Sheet, above: Sequence[Row]) -> Iterator[Line]:
    if (last := next(rows, None)) is None:
        return
    for row in rows:
        yield last
        last = row
    if _is_total(last[1], above):
        sheet.format.append("a row of totals skipped")
    else:
        yield last


def _evened(name: str, sheet: Sheet, names: list[str], line: int, row: Row) -> Row:
    """Add or drop empty cells at the end of a row, where that can lose nothing."""
    if len(row) == (width := len(names)):
        return row
    if (sheet.separator is not None and any(names[len(row) :])) or "".join(row[width:]).strip():
        raise MIVFLError(
            f"{name} has {len(row)} cells on line {line} but {width} in its header. "
            f"Correct that line, or check {option('separator')}, --skip-rows and --skip-footer."
        )
    return row[:width] + [""] * (width - len(row))


def _is_total(row: Row, above: Sequence[Row]) -> bool:
    """Whether a row begins with a word for a total, which is not one of its column's values."""
    place, word = next(((i, cell) for i, cell in enumerate(row) if cell.strip()), (0, ""))
    return fold(word).rstrip(":") in TOTALS and all(
        word not in other[place : place + 1] for other in above
    )


def _header(name: str, top: list[Row], reading: Reading, key: str | None) -> tuple[int, int]:
    """Return the positions at which the header starts and ends."""
    filled = [sum(map(bool, map(str.strip, row))) for row in top]
    usual = Counter(reversed(filled)).most_common(1)[0][0]
    full = [i for i, count in enumerate(filled) if count >= min(usual, max(2, 0.6 * usual))]
    keyed = [i for i, row in enumerate(top) if has_key(row, key) and filled[i] >= min(2, usual)]
    # Under a full row, a row with numbers in it is data, even if one cell says "ID".
    keyed = [i for i in keyed if i <= full[0] or not any(map(number_meanings, map(fold, top[i])))]
    # Of two rows that name the ID, one may be a title that merely mentions it.
    first = (
        0
        if reading.skip_rows is not None
        else ([i for i in keyed if i in full] or keyed or full)[0]
    )
    if reading.header_rows == 1:
        return first, first + 1
    if first + 1 < len(top) and _continues(top[first], top[first + 1], top[first + 2 :], key):
        return first, first + 2
    named = [fold(cell) for cell in top[first] if cell.strip()]
    if first and (reading.header_rows == 2 or len(set(named)) < len(named)):
        return first - 1, first + 1
    if reading.header_rows == 2:
        return first, first + 2
    if not keyed and _looks_like_data(top[first]):
        raise MIVFLError(
            f"{name} seems to have no header. Set {option('header-rows')} to 0, which names "
            "its columns 'column 1', 'column 2' and so on, or to 1 if it has one."
        )
    return first, first + 1


def _continues(header: Row, row: Row, below: Sequence[Row], key: str | None) -> bool:
    """Whether the row under a header holds more names or units, rather than data."""
    cells = [fold(cell) for cell in row]
    if any(map(number_meanings, cells)) or not below:
        return False
    for place, name in enumerate(header[: len(row)]):
        if has_key([name], key):
            ids = {shape(other[place]) for other in below if place < len(other)}
            if not cells[place]:  # a row whose cells recur below has only lost its ID
                return not any(
                    a and a == fold(b)
                    for other in below
                    for a, b in zip(cells, other, strict=False)
                )
            if "9" in shape(row[place]) and shape(row[place]) in ids:
                return False
    words = [i for i, cell in enumerate(cells) if cell not in MISSING | NO_AMOUNT]
    columns = ([fold(other[i]) for other in below if i < len(other)] for i in words)
    known = ([cell for cell in column if cell not in MISSING] for column in columns)
    return sum(bool(column) and all(map(number_meanings, column)) for column in known) >= 2


def _looks_like_data(row: Row) -> bool:
    """Whether most cells are numbers, and not a rising run of them, such as years."""
    numbers = [cell for cell in map(fold, row) if number_meanings(cell)]
    rising = all(map(str.isdecimal, numbers)) and numbers == sorted(set(numbers), key=float)
    return len(numbers) > len(row) / 2 and not (rising and len(numbers) > 2)


def _names(header: list[Row], key: str | None) -> list[str]:
    """Take the names from whichever row has them all, or else from both."""
    width = max(map(len, header))
    upper, *rest = ([*map(tidy, row), *[""] * (width - len(row))] for row in header)
    if not rest:
        return upper
    (lower,) = rest
    named = [top for top, below in zip(upper, lower, strict=True) if top or below]
    if (
        all(named)
        and len(set(named)) == len(named)
        and (has_key(upper, key) or not has_key(lower, key))
    ):
        return upper
    groups: Iterator[str] = accumulate(upper, lambda group, name: name or group)
    counts = Counter(lower)
    return [
        top
        if not below or has_key([top], key)
        else below
        if counts[below] == 1
        else f"{group} {below}"
        for top, group, below in zip(upper, groups, lower, strict=True)
    ]
