"""A table of text cells, from any source."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from mivfl_flwr.config.locations import is_url, refuse_mangled
from mivfl_flwr.config.reading import Reading, option
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.sources import Source
from mivfl_flwr.io.tables import files, frames, ids
from mivfl_flwr.io.tables.cells import Cells, as_numbers, fold, tidy
from mivfl_flwr.io.tables.contents import Contents, arrow_text
from mivfl_flwr.notes import Note, info, warning

AS_FOUND = Reading()
AS_WRITTEN = Reading(separator=",", encoding="utf-8", skip_rows=0, header_rows=1)
_SAVED_INDEX = re.compile(r"Unnamed: \d+(\.\d+)*|__index_level_\d+__|__null_dask_index__")
_MAYBE_INDEX = re.compile(r"index|level_\d+|X|\.\.\.1|_c0")  # of pandas, R and Spark

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Table:
    """Text cells under unique column names. The frame's index holds line numbers."""

    name: str
    frame: pd.DataFrame
    reading: Reading
    format: str  # how the file was read, in words
    separator: str | None
    typed: frozenset[str]  # columns that came as numbers, so their decimal mark is a point
    categorical: frozenset[str]  # columns whose type says that they are no amounts
    indexes: frozenset[str]  # saved row indexes, which are found only by name
    notes: tuple[Note, ...]  # on what was skipped or assumed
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
        if table.frame.empty:
            raise MIVFLError(f"{table.name} has no rows.")
        return table

    @classmethod
    def of(cls, name: str, contents: Contents, reading: Reading) -> "Table":
        """Check the names of what a reader found, and set aside what is no column of data."""
        frame, described, notes = contents.frame, [*contents.format], [*contents.notes]
        names = [tidy(column) for column in frame.columns]
        counts = Counter(names)
        if twins := [i for i, column in enumerate(names, 1) if column and counts[column] > 1]:
            raise MIVFLError(
                f"{name} repeats a column name, in columns {_listed(twins)}. Give each column "
                f"its own name, or set {option('header-rows')}."
            )
        # A nameless column is an exported row index, or the work of a trailing separator.
        if nameless := [i for i, c in enumerate(names) if not c and any(frame.iloc[:, i])]:
            described.append(f"{len(nameless)} column(s) without a name left out")
        frame = frame.set_axis(names, axis=1).drop(columns="", errors="ignore")
        asked = set(map(fold, (*reading.numeric, *reading.categorical, *reading.dates)))
        indexes = [c for c in frame.columns if _is_index(frame, c) and fold(c) not in asked]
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
            frame,
            reading,
            ", ".join(described),
            contents.separator,
            typed=frozenset(named[i] for i in contents.typed & named.keys()),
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
        return [column for column in self.frame.columns if column not in self.indexes]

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
        return np.asarray(self.text(column, remedy).to_numpy(), object)

    def text(self, column: str, remedy: str = "") -> pa.ChunkedArray:
        """Return a column's cells as Arrow holds them, without making Python's strings."""
        return arrow_text(self.frame[self.find(column, remedy)])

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
        if columns is None:
            return [str(position) for position in range(len(self.frame))]
        found, rounded = self.spelt_ids(columns)
        repeated = np.zeros(len(found), bool)
        if unique and len(set(found)) < len(found):
            repeated = pd.Series(found, dtype=object).duplicated(keep=False).to_numpy()
        for fault, bad, remedy in (
            ("rounded", rounded, "A spreadsheet took them for numbers. Export them as text."),
            ("blank", found == "", f"Each row needs one. For totals, set {option('skip-footer')}."),
            (
                "repeated",
                repeated,
                "Each row needs its own. For a key of several columns, name them all: --id a,b.",
            ),
        ):
            if bad.any():
                raise MIVFLError(
                    f"{self.name} has {fault} IDs in column {columns!r}, on {bad.sum()} line(s): "
                    f"{_listed(list(self.frame.index[np.asarray(bad)]))}. {remedy}"
                )
        return list(found)

    def spelt_ids(self, columns: str) -> tuple[Cells, NDArray[np.bool_]]:
        """Return each row's ID, unchecked, and whether a spreadsheet has rounded it."""
        loose, parts = self.reading.id_match == "loose", []
        rounded = np.zeros(len(self.frame), bool)
        for column in self.key(columns):
            self.require_calculated(column)
            settled = ids.SETTLED_LOOSELY if loose else ids.SETTLED
            odd = ~compute.match_substring_regex(self.text(column), settled).to_numpy()
            parts.append(cells := self.cells(column).copy())
            rounded[odd] |= np.array([ids.is_rounded(cell) for cell in cells[odd]], bool)
            cells[odd] = [ids.canonical(cell, loose=loose) for cell in cells[odd]]
        if len(parts) == 1:
            return parts[0], rounded
        return np.array(list(map(ids.joined, zip(*parts, strict=True))), object), rounded

    @cached_property
    def _folded(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for column in self.frame.columns:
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
    for note in table.notes:
        if note.kind == "skipped":
            logger.warning("In %s: %s", table.name, note.text)
    own = table.has("id") and not all(map(table.has, columns.split(",")))
    return table.ids("id" if own else columns, unique=False)


def _open(source: Source, reading: Reading, key: str | None) -> tuple[str, Contents]:
    if is_url(source):
        from mivfl_flwr.io.tables.database import DatabaseTable

        table = DatabaseTable(str(source), reading.table)
        return table.name, table.read(in_order=key is None)
    if isinstance(source, str | Path):
        refuse_mangled(source)
        return str(source), files.read(Path(source), reading, key)
    return frames.NAME, frames.read(source)


def _is_index(frame: pd.DataFrame, column: str) -> bool:
    """Whether a column has an index's name. A name that data may have too must also count rows."""
    if len(frame) > 10 and _MAYBE_INDEX.fullmatch(column):
        return bool((np.diff(as_numbers(frame[column].to_numpy(object))) == 1).mean() > 0.9)
    return bool(_SAVED_INDEX.fullmatch(column))


def _listed(numbers: Sequence[int], most: int = 6) -> str:
    return ", ".join(map(str, numbers[:most])) + (", ..." if len(numbers) > most else "")
