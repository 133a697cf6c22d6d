"""A table from any source: its columns by name, and its IDs."""

import logging
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from mivfl_flwr.config.locations import is_url, refuse_mangled
from mivfl_flwr.config.reading import Reading, option
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.sources import Source
from mivfl_flwr.io.tables import arrays, files, keys
from mivfl_flwr.io.tables.cells import Cells, as_numbers, fold, tidy
from mivfl_flwr.io.tables.contents import Column, Contents, Rows, held
from mivfl_flwr.notes import Note, info, warning

AS_FOUND = Reading()
AS_WRITTEN = Reading(separator=",", encoding="utf-8", skip_rows=0, header_rows=1)
_SAVED_INDEX = re.compile(r"Unnamed: \d+(\.\d+)*|__index_level_\d+__|__null_dask_index__")
_MAYBE_INDEX = re.compile(r"index|level_\d+|X|\.\.\.1|_c0")  # of pandas, R and Spark

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Table:
    """Typed columns under unique names. Those of a Parquet file are read when asked for."""

    name: str
    readers: dict[str, Column]
    lines: NDArray[np.integer]  # the number by which a message names each row
    reading: Reading
    format: str  # how the file was read, in words
    separator: str | None
    pointed: frozenset[str]  # text whose decimal mark is surely a point
    categorical: frozenset[str]  # columns whose type says that they are no amounts
    indexes: frozenset[str]  # saved row indexes, which are found only by name
    notes: tuple[Note, ...]  # on what was skipped or assumed
    is_file: bool = False  # so one program wrote all rows, and each shows the others' habits
    conventions: dict[str, str | None] = field(default_factory=dict)  # once looked for

    @classmethod
    def read(
        cls, source: "Source | Table", reading: Reading = AS_FOUND, key: str | None = None
    ) -> "Table":
        """Read a source of any accepted kind. `key`, the ID's name, helps to find the header."""
        if isinstance(source, Table):
            return source
        try:
            table = cls.of(*_open(source, reading, key), reading)
        except MemoryError:
            subject = source if isinstance(source, Path) else "The table"
            raise MIVFLError(f"{subject} does not fit in memory. Export less of it.") from None
        if not len(table.lines) or not table.readers:
            raise MIVFLError(f"{table.name} has no rows.")
        return replace(table, is_file=isinstance(source, str | Path) and not is_url(source))

    @classmethod
    def of(cls, name: str, contents: Contents, reading: Reading) -> "Table":
        """Check the names of what a reader found, and set aside what is no column of data."""
        described, notes = [*contents.format], [*contents.notes]
        names = [tidy(column) for column in contents.names]
        counts = Counter(names)
        if twins := [i for i, column in enumerate(names, 1) if column and counts[column] > 1]:
            raise MIVFLError(
                f"{name} repeats a column name, in columns {_listed(twins)}. Give each column "
                f"its own name, or set {option('header-rows')}."
            )
        # A nameless column is an exported row index, or the work of a trailing separator.
        columns = list(zip(names, contents.columns, strict=True))
        if nameless := sum(any(arrays.distinct(read(None))[0]) for c, read in columns if not c):
            described.append(f"{nameless} column(s) without a name left out")
        readers = {column: read for column, read in columns if column}
        asked = set(map(fold, (*reading.numeric, *reading.categorical, *reading.dates)))
        indexes = [c for c, read in readers.items() if _is_index(c, read) and fold(c) not in asked]
        for column in indexes:
            text = f"Column {column!r} was left out because it is a saved row index."
            notes.append(info("left-out", text, column=column))
        named = {position: column for position, column in enumerate(names) if column}
        for position in sorted(contents.uncalculated.keys() & named.keys()):
            text = (
                f"Column {named[position]!r} has {contents.uncalculated[position]} formula(s) with "
                "no saved value, read as missing. Open the workbook in a spreadsheet and save it."
            )
            notes.append(warning("formulas", text, column=named[position]))
        return cls(
            name,
            readers,
            contents.lines,
            reading,
            ", ".join(described),
            contents.separator,
            pointed=frozenset(named[i] for i in contents.pointed & named.keys()),
            categorical=frozenset(named[i] for i in contents.categorical & named.keys()),
            indexes=frozenset(indexes),
            notes=tuple(notes),
        )

    @classmethod
    def read_output(cls, path: Path) -> "Table":
        """Read a file that `write_csv` wrote."""
        return cls.read(path, AS_WRITTEN)

    @property
    def columns(self) -> list[str]:
        return [column for column in self.readers if column not in self.indexes]

    def has(self, column: str) -> bool:
        return column in self.readers or len(self._folded.get(fold(column), ())) == 1

    def find(self, column: str, remedy: str = "") -> str:
        """Return a column's name as this table spells it, or raise an error with `remedy`."""
        if self.has(column):
            return column if column in self.readers else self._folded[fold(column)][0]
        if len(self.columns) == 1 and self.separator:
            remedy += f" It has only one column, so check {option('separator')} too."
        raise MIVFLError(f"{self.name} has no column {column!r}. {remedy}".strip())

    def column(self, name: str, remedy: str = "", rows: Rows | None = None) -> pa.ChunkedArray:
        """Return a column with its own type, in some rows, which must rise, or else in all."""
        return self.readers[self.find(name, remedy)](rows)

    def cells(self, column: str, remedy: str = "") -> Cells:
        """Return a column as text."""
        cells, places = arrays.distinct(self.column(column, remedy))
        return cells[places]

    def take(self, rows: Rows) -> "Table":
        readers = {name: held(read(rows).chunks) for name, read in self.readers.items()}
        return replace(self, readers=readers, lines=self.lines[rows])

    def require_calculated(self, column: str) -> None:
        """Refuse formulas without a saved value in a column that no row can do without."""
        for note in self.notes:
            if (note.kind, note.column) == ("formulas", column):
                raise MIVFLError(f"{self.name}: {note.text}")

    def key(self, columns: str | None) -> list[str]:
        """Return the ID's columns, which are named with commas between them."""
        if columns is None:
            return []
        remedy = f"Name the ID column with {option('id')}. An index needs a name to be the ID."
        return [
            self.find(c, remedy) for c in ([columns] if self.has(columns) else columns.split(","))
        ]

    def ids(self, columns: str | None, *, unique: bool = True) -> list[str]:
        """Return the IDs in file order, refusing blank ones, and repeated ones if `unique`.

        With no columns, a row's ID is its position.
        """
        found = self.spelt_ids(columns)
        if unique:
            self._require_unique(columns, keys.RowIndex(self.name, found))
        return list(found.to_pylist())

    def index(self, columns: str | None) -> keys.RowIndex:
        """Return the means to find rows by ID, having checked the IDs as `ids` does."""
        self._require_unique(columns, index := keys.RowIndex(self.name, self.spelt_ids(columns)))
        return index

    def spelt_ids(self, columns: str | None) -> pa.ChunkedArray:
        if columns is None:
            return arrays.as_text(pa.chunked_array([np.arange(len(self.lines))]))
        parts = []
        for name in self.key(columns):
            self.require_calculated(name)
            parts.append(self.column(name))
            remedy = "A program took them for numbers. Export them as text."
            self._refuse("rounded", columns, keys.rounded(parts[-1]), remedy)
        found = keys.spelt(parts, loose=self.reading.id_match == "loose")
        remedy = f"Each row needs one. For totals, set {option('skip-footer')}."
        self._refuse("blank", columns, compute.equal(found, "").to_numpy().astype(bool), remedy)
        return found

    def _require_unique(self, columns: str | None, index: keys.RowIndex) -> None:
        remedy = (
            "Each row needs its own. For a key of several columns, name them all: --id a,b. "
            f"A party with several rows for a person sets {option('aggregate')}."
        )
        self._refuse("repeated", columns, index.repeated(), remedy)

    def _refuse(self, fault: str, columns: str | None, rows: NDArray[Any], remedy: str) -> None:
        if len(lines := self.lines[rows]):
            raise MIVFLError(
                f"{self.name} has {fault} IDs in column {columns!r}, on {len(lines)} line(s): "
                f"{_listed(lines.tolist())}. {remedy}"
            )

    @cached_property
    def _folded(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for column in self.readers:
            spellings.setdefault(fold(column), []).append(column)
        return spellings


def read_ids(source: Source, columns: str, reading: Reading = AS_FOUND) -> list[str]:
    """Read IDs from a table's ID columns, from our own output, or from a bare list."""
    return read_list(source, columns, reading)[1]


def read_list(source: Source, columns: str, reading: Reading) -> tuple[Table, list[str]]:
    """Return such IDs with their table, which may have other columns."""
    loosely = Reading(**reading.model_dump(include={"id_match", "encoding", "date_order"}))
    if isinstance(source, str | Path):
        bare = Table.read(source, loosely.model_copy(update={"header_rows": 0}), columns)
        headed = fold(bare.cells("column 1")[0]) in (fold(columns), "id")
        if len(bare.columns) == 1 and (not headed or len(bare.lines) == 1):
            return bare, bare.ids("column 1", unique=False)[headed:]
    table = Table.read(source, loosely, columns)
    for note in table.notes:
        if note.kind == "skipped":
            logger.warning("In %s: %s", table.name, note.text)
    own = table.has("id") and not all(map(table.has, columns.split(",")))
    return table, table.ids("id" if own else columns, unique=False)


def _open(source: Source, reading: Reading, key: str | None) -> tuple[str, Contents]:
    if is_url(source):
        from mivfl_flwr.io.tables.database import DatabaseTable

        table = DatabaseTable(str(source), reading.table)
        return table.name, table.read(in_order=key is None)
    if isinstance(source, str | Path):
        refuse_mangled(source)
        return str(source), files.read(Path(source), reading, key)
    from mivfl_flwr.io.tables import frames

    return frames.NAME, frames.read(source)


def _is_index(name: str, read: Column) -> bool:
    """Whether a column has an index's name. A name that data may have too must also count rows."""
    if _MAYBE_INDEX.fullmatch(name) and len(column := read(None)) > 10:
        cells, places = arrays.distinct(column[:100_000])
        return bool((np.diff(as_numbers(cells)[places]) == 1).mean() > 0.9)
    return bool(_SAVED_INDEX.fullmatch(name))


def _listed(numbers: list[int], most: int = 6) -> str:
    return ", ".join(map(str, numbers[:most])) + (", ..." if len(numbers) > most else "")
