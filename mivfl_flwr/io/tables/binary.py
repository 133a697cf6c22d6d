"""Read Parquet files and xlsx workbooks, whose cells have types."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from mivfl_flwr.config.reading import Reading, option
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.tables import limits
from mivfl_flwr.io.tables.cells import fold
from mivfl_flwr.io.tables.layout import SAMPLE, Row, Sheet, has_key


def read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow as pa
    from pyarrow import parquet

    with _damage(path, "Parquet file"):
        about = parquet.read_metadata(path)
        limits.check_shape(path, about.num_rows, about.num_columns)
        size = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
        limits.check(path, "bytes once decompressed", size)
        schema = about.schema.to_arrow_schema()
        if nested := next((field.name for field in schema if pa.types.is_nested(field.type)), None):
            raise MIVFLError(f"Column {nested!r} of {path} holds lists or records. Flatten it.")
        # Repeated text stays one copy, and whole numbers beside a null stay whole.
        with parquet.ParquetFile(path, read_dictionary=schema.names) as file:
            return pd.DataFrame(
                file.read().to_pandas(integer_object_nulls=True, ignore_metadata=True)
            )


def read_workbook(path: Path, reading: Reading, key: str | None) -> Sheet:
    import openpyxl

    with _damage(path, "xlsx workbook"), path.open("rb") as file:
        size = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
        limits.check(path, "bytes once decompressed", size)
        with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
            page, typed = _page(path, book.worksheets, reading, key), set[int]()
            rows = list(_rows(path, page, typed))
    return Sheet(iter(rows), [f"xlsx, sheet {page.title!r}"], typed=typed)


def _page(path: Path, pages: list[Any], reading: Reading, key: str | None) -> Any:
    """Choose the named sheet, or the only one with data, or the only one with the ID."""
    if reading.sheet is not None:
        chosen = [page for page in pages if fold(page.title) == fold(reading.sheet)]
    else:
        tops = [(page, [*islice(_rows(path, page, set()), SAMPLE)]) for page in pages]
        keyed = [page for page, top in tops if any(has_key(row, key) for _, row in top)]
        chosen = keyed or [page for page, top in tops if top] or pages[:1]
    if len(chosen) != 1:
        titles = [page.title for page in chosen or pages]
        raise MIVFLError(f"{path} has the sheets {titles}. Choose one with {option('sheet')}.")
    return chosen[0]


def _rows(path: Path, page: Any, typed: set[int]) -> Iterator[tuple[int, Row]]:
    page.reset_dimensions()  # writers often record them wrongly
    width = 0
    for line, cells in enumerate(page.iter_rows(), 1):
        row = [_text(cell) for cell in cells]
        while row and not row[-1].strip():
            row.pop()
        limits.check_shape(path, line, width := max(width, len(row)))
        if row:
            typed.update(i for i, cell in enumerate(cells) if isinstance(cell.value, float))
            yield line, row


def _text(cell: Any) -> str:
    """Write a cell's value, with the leading zeros that its format shows."""
    if type(cell.value) is int:
        if abs(cell.value) >= 10**15:  # a spreadsheet has dropped its last digits
            return f"{cell.value:.14e}"
        if re.fullmatch("0{2,30}", cell.number_format or ""):
            return str(cell.value).zfill(len(cell.number_format))
    return "" if cell.value is None else str(cell.value)


@contextmanager
def _damage(path: Path, kind: str) -> Iterator[None]:
    """These libraries raise errors of many types, whose text may quote a cell."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except MIVFLError:
        raise
    except Exception as error:
        raise MIVFLError(f"{path} is not a sound {kind} ({type(error).__name__}).") from None
