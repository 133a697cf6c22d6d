"""A table of text cells, from any source."""

import gzip
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from mivfl_flwr.config.reading import Reading, option
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.sources import Source
from mivfl_flwr.io.tables import binary, delimited, ids, layout, limits
from mivfl_flwr.io.tables.cells import Cells, fold, tidy

AS_FOUND = Reading()
AS_WRITTEN = Reading(separator=",", encoding="utf-8", skip_rows=0, header_rows=1)


@dataclass(frozen=True)
class Table:
    """Text cells under unique column names. The frame's index holds line numbers."""

    name: str
    frame: pd.DataFrame
    reading: Reading
    format: str  # how the file was read, in words
    separator: str | None
    typed: frozenset[str]  # columns that came as numbers, so their decimal mark is a point
    conventions: dict[str, str | None] = field(default_factory=dict)  # once looked for

    @classmethod
    def read(cls, source: Source, reading: Reading = AS_FOUND, key: str | None = None) -> Self:
        """Read a file of any accepted kind. `key`, the ID's name, helps to find the header."""
        if isinstance(source, str | Path):
            name = str(source)
            frame, sheet = _open(Path(source), reading, key)
        else:
            name = "the DataFrame"
            frame, sheet = _as_text(name, _as_frame(source), "DataFrame")
        if frame.empty:
            raise MIVFLError(f"{name} has no rows.")
        names = [tidy(str(column)) for column in frame.columns]
        counts = Counter(names)
        if twins := [i for i, column in enumerate(names, 1) if column and counts[column] > 1]:
            raise MIVFLError(
                f"{name} repeats a column name, in columns {_listed(twins)}. Give each column "
                f"its own name, or set {option('header-rows')}."
            )
        # A nameless column is an exported row index, or the work of a trailing separator.
        if nameless := [i for i, c in enumerate(names) if not c and any(frame.iloc[:, i])]:
            sheet.format.append(f"{len(nameless)} column(s) without a name left out")
        typed = frozenset(names[i] for i in sheet.typed if i < len(names))
        frame = frame.set_axis(names, axis=1).drop(columns="", errors="ignore")
        return cls(name, frame, reading, ", ".join(sheet.format), sheet.separator, typed)

    @classmethod
    def read_output(cls, path: Path) -> Self:
        """Read a file that `write_csv` wrote."""
        return cls.read(path, AS_WRITTEN)

    @property
    def columns(self) -> list[str]:
        return list(self.frame.columns)

    def has(self, column: str) -> bool:
        return column in self.frame or len(self._folded.get(fold(column), ())) == 1

    def find(self, column: str, remedy: str = "") -> str:
        """Return a column's name as this table spells it, or raise an error with `remedy`."""
        if self.has(column):
            return column if column in self.frame else self._folded[fold(column)][0]
        if len(self.columns) == 1 and self.separator:
            remedy += f" It has only one column, so check {option('separator')} too."
        raise MIVFLError(f"{self.name} has no column {column!r}. {remedy}".strip())

    def cells(self, column: str, remedy: str = "") -> Cells:
        return self.frame[self.find(column, remedy)].to_numpy(object)

    def key(self, columns: str | None) -> list[str]:
        """Return the ID's columns, which are named with commas between them."""
        if columns is None:
            return []
        remedy = f"Name the ID column with {option('id')}."
        return [
            self.find(c, remedy) for c in ([columns] if self.has(columns) else columns.split(","))
        ]

    def ids(self, columns: str | None, *, unique: bool = True) -> list[str]:
        """Return the IDs in file order, refusing blank ones, and repeated ones if `unique`.

        With no columns, a row's ID is its position.
        """
        if columns is None:
            return [str(position) for position in range(len(self.frame))]
        loose, parts = self.reading.id_match == "loose", [self.cells(c) for c in self.key(columns)]
        rows = zip(*([ids.canonical(cell, loose=loose) for cell in p] for p in parts), strict=True)
        found = pd.Series(list(map(ids.joined, rows)), dtype=object)
        rounded = np.any([[bool(ids.ROUNDED.fullmatch(c.strip())) for c in p] for p in parts], 0)
        for fault, bad, remedy in (
            ("rounded", rounded, "A spreadsheet took them for numbers. Export them as text."),
            ("blank", found == "", f"Each row needs one. For totals, set {option('skip-footer')}."),
            (
                "repeated",
                found.duplicated(keep=False) & unique,
                "Each row needs its own. For a key of several columns, name them all: --id a,b.",
            ),
        ):
            if bad.any():
                raise MIVFLError(
                    f"{self.name} has {fault} IDs in column {columns!r}, on {bad.sum()} line(s): "
                    f"{_listed(list(self.frame.index[np.asarray(bad)]))}. {remedy}"
                )
        return list(found)

    @cached_property
    def _folded(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for column in self.columns:
            spellings.setdefault(fold(column), []).append(column)
        return spellings


def read_ids(source: Source, columns: str, reading: Reading = AS_FOUND) -> list[str]:
    """Read IDs from a table's ID columns, from our own output, or from a bare list."""
    loosely = Reading(id_match=reading.id_match, encoding=reading.encoding)
    if isinstance(source, str | Path):
        bare = Table.read(source, loosely.model_copy(update={"header_rows": 0}), columns)
        headed = fold(str(bare.frame.iloc[0, 0])) in (fold(columns), "id")
        if len(bare.columns) == 1 and (not headed or len(bare.frame) == 1):
            return bare.ids("column 1", unique=False)[headed:]
    table = Table.read(source, loosely, columns)
    own = table.has("id") and not all(map(table.has, columns.split(",")))
    return table.ids("id" if own else columns, unique=False)


def _open(path: Path, reading: Reading, key: str | None) -> tuple[pd.DataFrame, layout.Sheet]:
    """Tell a file's kind by its first bytes, since its name may say anything."""
    try:
        with path.open("rb") as file:
            start = file.read(4)
        if start == b"PAR1":
            return _as_text(str(path), binary.read_parquet(path), "Parquet")
        if start == b"\xd0\xcf\x11\xe0":
            raise MIVFLError(f"{path} is an old or encrypted workbook. Save it as xlsx or CSV.")
        if start == b"PK\x03\x04":
            sheet = binary.read_workbook(path, reading, key)
        else:
            sheet = delimited.read(path, start.startswith(b"\x1f\x8b"), reading, key)
        return layout.arrange(str(path), sheet, reading, key), sheet
    except FileNotFoundError:
        raise MIVFLError(f"{path.absolute()} does not exist. Check the path.") from None
    except MemoryError:
        raise MIVFLError(f"{path} does not fit in memory. Export fewer columns or rows.") from None
    except (gzip.BadGzipFile, zlib.error, EOFError):
        raise MIVFLError(f"{path} is not a complete gzip file.") from None
    except OSError as error:
        raise MIVFLError(f"{path} cannot be read: {error.strerror}.") from None


def _as_frame(source: Any) -> pd.DataFrame:
    """Take a Series as one column, and a named index as more."""
    if not isinstance(source, pd.DataFrame | pd.Series) and not hasattr(source, "to_pandas"):
        raise MIVFLError(f"A table must be a path or a DataFrame, not a {type(source).__name__}.")
    frame = pd.DataFrame(
        source if isinstance(source, pd.DataFrame | pd.Series) else source.to_pandas()
    )
    named = [name for name in frame.index.names if name is not None and name not in frame]
    return frame.reset_index(named) if named else frame


def _as_text(name: str, frame: pd.DataFrame, kind: str) -> tuple[pd.DataFrame, layout.Sheet]:
    limits.check_shape(name, *frame.shape)
    texts, typed = [], set()
    for position, (_, column) in enumerate(frame.items()):
        values = column.astype(object).where(column.notna(), "").tolist()
        try:
            texts.append([pa.array(list(map(str, values)), pa.string())])
        except UnicodeError:
            raise MIVFLError(f"Column {position + 1} of {name} is not valid Unicode.") from None
        if pd.api.types.infer_dtype(column) in ("floating", "decimal", "mixed-integer-float"):
            typed.add(position)
    text = layout.compact(texts, pd.RangeIndex(2, len(frame) + 2))
    return text.set_axis(frame.columns, axis=1), layout.Sheet(iter(()), [kind], typed=typed)


def _listed(numbers: Sequence[int], most: int = 6) -> str:
    return ", ".join(map(str, numbers[:most])) + (", ..." if len(numbers) > most else "")
