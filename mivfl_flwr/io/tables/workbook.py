"""Read xlsx workbooks, whose cells have types."""

import io
import re
import shutil
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.cell.read_only import EMPTY_CELL  # type: ignore[import-untyped, unused-ignore]

from mivfl_flwr.config.reading import Reading, option
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.tables import layout, limits
from mivfl_flwr.io.tables.cells import fold
from mivfl_flwr.io.tables.contents import Contents, MeasuredFile, refusing_damage
from mivfl_flwr.io.tables.header import Row, has_key

HEAD = 2**20  # bytes of a part of the archive, within which its namespaces are declared
STRICT = re.compile(rb"http://purl\.oclc\.org/ooxml/(\w+)/")
TRANSITIONAL = rb"http://schemas.openxmlformats.org/\1/2006/"


class Worksheet:
    """One sheet's filled cells, and what was seen of them so far."""

    def __init__(self, name: str, page: Any) -> None:
        self._name, self._page, self.title = name, page, str(page.title)
        page.reset_dimensions()  # writers often record them wrongly
        self.width = self.size = 0
        self.typed = set[int]()  # columns that hold real numbers
        self.valueless = set[int]()  # columns with a cell that is stored, but has no value

    def rows(self) -> Iterator[tuple[int, dict[int, str]]]:
        """Yield each line's cells by position, which spends nothing on the gaps between."""
        for line, cells in enumerate(self._page.iter_rows(), 1):
            stored = {i: cell for i, cell in enumerate(cells) if cell is not EMPTY_CELL}
            row = {i: text for i, cell in stored.items() if (text := _text(cell)).strip()}
            self.typed.update(i for i in row if isinstance(stored[i].value, float))
            self.valueless.update(i for i, cell in stored.items() if _lacks_value(cell))
            self.width = max(self.width, max(row, default=-1) + 1)
            self.size += sum(map(len, row.values()))  # a repeated text is stored only once
            limits.check_shape(self._name, line, self.width)
            limits.check(self._name, "bytes once decompressed", self.size)
            if row:
                yield line, row

    def uncalculated(self, formulas: Any) -> Counter[int]:
        """Count each column's formulas without a saved value, given the same sheet as typed."""
        formulas.reset_dimensions()
        return Counter(
            position
            for saved, typed in zip(self._page.iter_rows(), formulas.iter_rows(), strict=True)
            for position in self.valueless
            if position < len(typed) and typed[position].data_type == "f"
            if _lacks_value(saved[position])
        )


def measure(name: str, file: Path | io.BytesIO, reading: Reading, key: str | None) -> MeasuredFile:
    """A workbook does not state its size truly, so its rows are counted as they are read."""
    uncalculated = Counter[int]()
    with refusing_damage(name, "xlsx workbook"):
        content = _transitional(name, file)
        with closing(openpyxl.load_workbook(content, read_only=True, data_only=True)) as book:
            sheet = Worksheet(name, _page(name, book.worksheets, reading, key))
            rows = list(sheet.rows())
            if sheet.valueless:
                with closing(openpyxl.load_workbook(content, read_only=True)) as as_typed:
                    uncalculated = sheet.uncalculated(as_typed[sheet.title])

    def load() -> Contents:
        lines = ((line, _in_order(row)) for line, row in rows)
        found = layout.arrange(
            name, layout.Sheet(lines, f"xlsx, sheet {sheet.title!r}"), reading, key
        )
        found.pointed, found.uncalculated = sheet.typed, uncalculated
        return found

    return MeasuredFile(len(rows), sheet.width, sheet.size, load)


def _transitional(name: str, file: Path | io.BytesIO) -> io.BytesIO:
    """Return the workbook in the usual XML namespaces, since openpyxl knows no strict ones."""
    with zipfile.ZipFile(file) as archive:
        size = sum(member.file_size for member in archive.infolist())
        limits.check(name, "bytes once decompressed", size)
        with archive.open("_rels/.rels") as links:
            if not STRICT.search(links.read(HEAD)):
                return io.BytesIO(file.read_bytes()) if isinstance(file, Path) else file
        with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, True, 1) as copy:
            for member in archive.namelist():
                with archive.open(member) as source, copy.open(member, "w") as target:
                    target.write(STRICT.sub(TRANSITIONAL, source.read(HEAD)))
                    shutil.copyfileobj(source, target)
    return content


def _page(name: str, pages: list[Any], reading: Reading, key: str | None) -> Any:
    """Choose the named sheet, or the only one with data, or the only one with the ID."""
    if reading.sheet is not None:
        chosen = [page for page in pages if fold(page.title) == fold(reading.sheet)]
    else:
        tops = [(page, [*islice(Worksheet(name, page).rows(), layout.SAMPLE)]) for page in pages]
        keyed = [p for p, top in tops if any(has_key([*r.values()], key) for _, r in top)]
        chosen = keyed or [page for page, top in tops if top] or pages[:1]
    if len(chosen) != 1:
        titles = [page.title for page in chosen or pages]
        raise MIVFLError(f"{name} has the sheets {titles}. Choose one with {option('sheet')}.")
    return chosen[0]


def _in_order(row: dict[int, str]) -> Row:
    return [row.get(position, "") for position in range(max(row) + 1)]


def _lacks_value(cell: Any) -> bool:
    """A formula whose result is an empty text has no value either, but has the type of text."""
    return cell.value is None and cell.data_type == "n"


def _text(cell: Any) -> str:
    """Write a cell's value, with the leading zeros that its format shows."""
    if type(cell.value) is int:
        if abs(cell.value) >= 10**15:  # a spreadsheet has dropped its last digits
            return f"{cell.value:.14e}"
        if re.fullmatch("0{2,30}", cell.number_format or ""):
            return str(cell.value).zfill(len(cell.number_format))
    return "" if cell.value is None else str(cell.value)
