"""Tell a table's header from the titles above it and the data below."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate

from mivfl_flwr.config.reading import Reading, option
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.tables.cells import MISSING, NO_AMOUNT, fold, tidy
from mivfl_flwr.io.tables.ids import shape
from mivfl_flwr.io.tables.spellings import number_meanings

Row = list[str]


def has_key(row: Row, key: str | None) -> bool:
    """Whether a row names the ID column, or the first of several."""
    return key is not None and not {fold(key), fold(key.split(",")[0])}.isdisjoint(map(fold, row))


def filled_cells(row: Row) -> int:
    return sum(map(bool, map(str.strip, row)))


def find_header(name: str, top: list[Row], reading: Reading, key: str | None) -> tuple[int, int]:
    """Return the positions at which the header starts and ends."""
    filled = list(map(filled_cells, top))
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


def column_names(header: list[Row], key: str | None) -> list[str]:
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
