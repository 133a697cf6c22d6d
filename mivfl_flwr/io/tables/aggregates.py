"""Turn several rows for a person into one, using only those from before that person's date."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from mivfl_flwr.config.reading import AGGREGATES, option
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.tables import arrays
from mivfl_flwr.io.tables.cells import YES_NO, as_categories, as_numbers, fold
from mivfl_flwr.io.tables.columns import ColumnReader, Parsed
from mivfl_flwr.io.tables.contents import Rows, held
from mivfl_flwr.io.tables.spellings import Kind, Notation
from mivfl_flwr.io.tables.table import Table
from mivfl_flwr.notes import info

SAMPLE = 20_000  # rows that show what a column holds
DECIMALS = 9  # of a sum or mean, whose last bits depend on the order of the rows
_SUITED = {"numeric": AGGREGATES.keys(), "date": {"min", "max", "latest"}, None: {"latest"}}


class History:
    """Which rows are whose, and their dates. Each column is parsed once, for all requests."""

    def __init__(self, table: Table, id_column: str) -> None:
        self.table, self.days = table, _days(table)
        numbered = pa.table({"id": table.spelt_ids(id_column), "row": np.arange(len(table.lines))})
        people = numbered.group_by("id", use_threads=False).aggregate([("row", "list")])
        self.ids, self.rows = people["id"].combine_chunks(), people["row_list"].combine_chunks()
        pa.default_memory_pool().release_unused()
        self.cells = cache(lambda name: table.column(name).combine_chunks())
        self._parsed: dict[tuple[str, Kind, Notation | None], Parsed] = {}

    def parsed(self, name: str, kind: Kind, trained: Notation | None) -> Parsed:
        if (key := (name, kind, trained)) not in self._parsed:
            parsed = ColumnReader(self.table, name).parsed(kind, trained, flag=True)
            self._parsed[key] = self._parsed[name, kind, parsed.notation] = parsed
        return self._parsed[key]


@dataclass(frozen=True, kw_only=True)
class Summary(Table):
    """A row for each person. It holds no cells: `column_reader` works them out when asked."""

    history: History
    made: Mapping[str, tuple[str, str]]  # each column's aggregate, and the column that it is of
    people: Rows  # their places in the history
    before: NDArray[Any]  # the day from which each one's rows are left out

    def among(self, rows: Rows, before: NDArray[Any] | None = None) -> Self:
        before = self.before[rows] if before is None else before
        return replace(self, lines=self.lines[rows], people=self.people[rows], before=before)

    def spelt_ids(self, columns: str | None) -> pa.ChunkedArray:
        return pa.chunked_array([self.history.ids.take(self.people)])

    @cached_property
    def columns(self) -> list[str]:
        """Only those that suit their cells, so no sum of dates or of categories."""
        kind_of = cache(self.kind_of)
        return [c for c, (how, source) in self.made.items() if how in _SUITED[kind_of(source)]]

    @cached_property
    def used(self) -> tuple[Rows, Rows]:
        """The history's rows that count, and the row here that each goes into."""
        lists = self.history.rows.take(self.people)
        rows, owners = lists.flatten().to_numpy(), compute.list_parent_indices(lists).to_numpy()
        earlier = self.history.days[rows] < self.before[owners]
        return rows[earlier], owners[earlier]

    @cached_property
    def latest(self) -> tuple[Rows, Rows]:
        """Those of them that have their person's last date."""
        rows, owners = self.used
        days = self.history.days[rows]
        last = days == self.grouped(pa.array(days), owners, "max").to_numpy()[owners]
        return rows[last], owners[last]

    def grouped(self, cells: pa.Array, owners: Rows, how: str) -> pa.ChunkedArray:
        """Aggregate cells by person. One who has none gets null."""
        table = pa.table({"owner": owners, "cell": cells})
        found = table.group_by("owner", use_threads=False).aggregate([("cell", how)])
        places = compute.index_in(np.arange(len(self.people)), found["owner"])
        return found[f"cell_{how}"].take(places)

    def kind_of(self, source: str, *, mostly: bool = False) -> Kind | None:
        """Say what a column of the history holds in the rows that count. Yes and no are numbers."""
        chosen: dict[str, Kind | None] = {"": "numeric"}  # a count is of no column
        chosen |= dict.fromkeys(map(fold, self.reading.numeric), "numeric")
        chosen |= dict.fromkeys(map(fold, self.reading.dates), "date")
        chosen |= dict.fromkeys(map(fold, self.reading.categorical))
        if fold(source) in chosen:
            return chosen[fold(source)]
        rows = np.unique(self.used[0][:: 1 + len(self.used[0]) // SAMPLE])
        column = ColumnReader(self.history.table, source, rows=rows)
        answers = set(as_categories(column.distinct[0])) <= {"", *YES_NO}
        return "numeric" if answers else column.kind(mostly=mostly)


class AggregateReader(ColumnReader):
    """A column of a summary. The cells behind it are read as any column's are, and then joined."""

    _table: Summary

    def __init__(self, summary: Summary, name: str) -> None:
        self._table, self._name = summary, name
        self._how, self._source = summary.made[name]

    def kind(self, rows: Rows | slice = slice(None), *, mostly: bool = False) -> Kind | None:
        return self._table.kind_of(self._source, mostly=mostly)

    def is_typed(self, kind: Kind) -> bool:
        return False

    def is_serial(self, numbers: NDArray[Any]) -> bool:
        return self._how != "count" and super().is_serial(
            self._table.history.parsed(self._source, "numeric", None).numbers[self._table.used[0]]
        )

    def parsed(self, kind: Kind, trained: Notation | None = None, *, flag: bool = False) -> Parsed:
        """Of several rows with the last date, `latest` takes the largest, in any order of rows."""
        summary, is_latest = self._table, self._how == "latest"
        rows, owners = summary.latest if is_latest else summary.used
        faults = np.zeros(len(summary.people), np.int8)
        if self._how == "count":
            return Parsed(np.bincount(owners, minlength=len(faults)).astype(float), faults)
        own = summary.history.parsed(self._source, kind, trained).take(rows)
        unused = np.isnan(own.numbers) | np.isin(own.numbers, () if is_latest else self._codes())
        how = "max" if is_latest else self._how
        numbers = summary.grouped(pa.array(own.numbers, mask=unused), owners, how).to_numpy()
        numbers = numbers.round(DECIMALS) if how in ("sum", "mean") else numbers
        np.maximum.at(faults, owners, own.faults)
        return Parsed(numbers, faults, own.notation)

    @cached_property
    def _column(self) -> pa.ChunkedArray:
        if self._how != "latest":
            return pa.chunked_array([self.parsed("numeric").numbers])
        rows, owners = self._table.latest
        cells = pa.chunked_array([self._table.history.cells(self._source).take(rows)])
        return self._table.grouped(arrays.as_text(cells), owners, "max")

    def _codes(self) -> NDArray[np.float64]:
        codes = {fold(name): own for name, own in self._table.reading.values_in("special").items()}
        return as_numbers(np.array(codes.get(fold(self._source), []), object))


def column_reader(
    table: Table, name: str, remedy: str = "", rows: Rows | None = None
) -> ColumnReader:
    """Return the reader for a column of a plain table or of a summary."""
    if not isinstance(table, Summary):
        return ColumnReader(table, name, remedy, rows)
    if (name := table.find(name, remedy)) not in table.made:
        raise MIVFLError(f"With {option('aggregate')} it has no column {name!r}. {remedy}")
    return AggregateReader(table if rows is None else table.among(rows), name)


def summarised(table: Table, id_column: str | None) -> Table:
    """Return the table with one row for each ID, if its options ask for that."""
    reading = table.reading
    if isinstance(table, Summary) or not (reading.aggregate or reading.time):
        return table
    if not reading.aggregate or id_column is None:
        raise MIVFLError(f"Several rows for a person need an ID column and {option('aggregate')}.")
    if "latest" in reading.aggregate and not reading.time:
        raise MIVFLError(f"For `latest`, name the rows' date column with {option('time')}.")
    history, notes = History(table, id_column), table.notes
    aside = table.key(id_column) + ([table.find(reading.time)] if reading.time else [])
    sources = [column for column in table.columns if column not in aside]
    made = {
        AGGREGATES[how].format(source): (how, source)
        for how in reading.aggregate
        for source in ([""] if how == "count" else sources)
    }
    if np.isnan(history.days).any():
        text = f"Rows with no date in {aside[-1]!r} were left out."
        notes += (info("skipped", text, column=aside[-1]),)
    same = {field.name: getattr(table, field.name) for field in fields(table)}
    own = {
        "readers": dict.fromkeys([*table.readers, *made], held([])),
        "lines": table.lines[compute.list_element(history.rows, 0).to_numpy()],
        "notes": notes,
    }
    people = np.arange(len(history.ids))
    no_limit = np.full(len(people), np.inf)
    return Summary(**same | own, history=history, made=made, people=people, before=no_limit)


def _days(table: Table) -> NDArray[np.float64]:
    """Return each row's date. A blank one is NaN, and so is before no day."""
    if not (name := table.reading.time):
        return np.zeros(len(table.lines))
    column = table.column(name, f"It is named in {option('time')}.")
    if arrays.is_text(column.type) and not table.reading.missing:
        with suppress(pa.ArrowInvalid):  # Arrow reads ISO 8601, where every time may differ
            filled = compute.if_else(compute.equal(column, ""), None, column)
            return arrays.as_floats(filled.cast(pa.timestamp("us")))
    parsed = ColumnReader(table, name).parsed("date")
    if parsed.faults.any():
        raise MIVFLError(
            f"Column {name!r} of {table.name} has no date on line "
            f"{table.lines[parsed.faults > 0][0]}. Correct it, or set {option('missing')}."
        )
    return parsed.numbers
