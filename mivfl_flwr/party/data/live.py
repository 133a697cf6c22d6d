"""Find a few rows by ID as they are now: in a file that may be replaced, or in a database."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.config.locations import is_url
from mivfl_flwr.config.reading import Reading
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.sources import Source
from mivfl_flwr.io.tables.contents import of_records
from mivfl_flwr.io.tables.ids import SPREADSHEET_DIGITS, loosened, meant_by
from mivfl_flwr.io.tables.table import Table
from mivfl_flwr.party.data.base import opted_out
from mivfl_flwr.party.data.changes import broken_columns
from mivfl_flwr.party.data.tables import Flaw, TableData
from mivfl_flwr.party.data.values import Batch
from mivfl_flwr.party.data.watching import WatchedFile
from mivfl_flwr.party.encoders.columns import Encoder, input_type
from mivfl_flwr.party.policy import Policy

GivenRows = Sequence[Mapping[str, object]]
GIVEN = "`rows`"  # what errors call the cells that came with a request
MOST_MODELS = 4  # that are kept warm
REST = 5.0  # seconds for which a silent database is not asked, so that requests do not pile up


@dataclass(frozen=True)
class Checked:
    """A whole file under one model's encoders."""

    encoders: Sequence[Encoder]  # held, so that no others get their `id`
    fault: str
    inputs: NDArray[Any] | None = None  # (rows, d), if a cell is one input: its place among bins


class KeptTable(TableData):
    """A whole file in memory, which is checked and encoded once for each model that reads it."""

    def __init__(self, table: Table, id_column: str, policy: Policy, *, strict: bool) -> None:
        super().__init__(table, id_column, table.reading, policy, room=math.inf)
        self._strict, self._checked = strict, dict[tuple[int, ...], Checked]()
        self._flawed = np.zeros(len(self), bool)  # rows with a flaw under any of those models

    def encode(self, encoders: Sequence[Encoder], ids: Sequence[str]) -> NDArray[Any]:
        if (key := tuple(map(id, encoders))) not in self._checked:
            self._checked = dict(
                [*self._checked.items(), (key, self._check(encoders))][-MOST_MODELS:]
            )
        if (checked := self._checked[key]).fault:
            raise MIVFLError(f"Its data cannot be scored. {checked.fault}")
        if checked.inputs is None:
            return super().encode(encoders, ids)
        return checked.inputs[self._batch(ids).rows]

    def flaws(self, encoders: Sequence[Encoder], ids: Sequence[str]) -> list[Flaw]:
        """The rows must have been encoded first."""
        return super().flaws(encoders, ids) if self._flawed[self._batch(ids).rows].any() else []

    def _check(self, encoders: Sequence[Encoder]) -> Checked:
        every = Batch(np.arange(len(self)))
        try:
            for encoder in encoders:
                self._flawed |= np.any([*self._marks(encoder, every).values()], 0)
            notes = broken_columns(self, encoders) if self._strict else []
        except MIVFLError as error:
            return Checked(encoders, str(error))
        inputs = self._encode(encoders, every) if all(e.bins for e in encoders) else None
        return Checked(encoders, " ".join(f"Its {note.text}" for note in notes), inputs)


@dataclass(frozen=True)
class FoundRows:
    """The table in which each ID was found. It stays as it was, whatever its source does."""

    tables: dict[str, TableData]

    def by_table(self, ids: Sequence[str]) -> Iterable[tuple[TableData, list[int]]]:
        """Return each table, with the places of its rows among `ids`."""
        places: dict[TableData, list[int]] = {}
        for place, id_ in enumerate(ids):
            if id_ not in self.tables:
                raise MIVFLError("It was asked for a row that it had not said that it holds.")
            places.setdefault(self.tables[id_], []).append(place)
        return places.items()

    def encode(self, encoders: list[Encoder], ids: Sequence[str]) -> NDArray[Any]:
        parts = [(at, own.encode(encoders, [ids[i] for i in at])) for own, at in self.by_table(ids)]
        if len(parts) == 1:
            return parts[0][1]
        inputs = np.empty((len(ids), sum(e.width for e in encoders)), input_type(encoders))
        for places, part in parts:
            inputs[places] = part
        return inputs

    def flaws(self, encoders: list[Encoder], ids: Sequence[str]) -> list[Flaw]:
        """List the cells that could not be used as they are, by their row's place among `ids`."""
        return sorted(
            (places[row], column, kind)
            for table, places in self.by_table(ids)
            for row, column, kind in table.flaws(encoders, [ids[place] for place in places])
        )


class LiveTable:
    """A party's source, less those who have opted out. If `strict`, a broken file is refused."""

    def __init__(
        self,
        source: Source,
        id_column: str,
        reading: Reading,
        policy: Policy,
        *,
        strict: bool = True,
    ) -> None:
        self._source, self._id, self._reading, self._policy = source, id_column, reading, policy
        everyone = policy.model_copy(update={"opted_out": ()})
        strict = strict and not reading.time  # how its rows add up depends on a request's date
        self._file = WatchedFile(
            source,
            lambda: KeptTable(
                Table.read(source, reading, id_column), id_column, everyone, strict=strict
            ),
        )
        listed = policy.opted_out if isinstance(policy.opted_out, Path) else None
        self._opt_outs = WatchedFile(
            listed, lambda: OptOuts(opted_out(policy, id_column, reading)), lambda own: own.listed
        )
        self._everyone, self._resting = everyone, (-math.inf, "")

    def find(
        self, ids: Sequence[str], given: GivenRows = (), dates: Mapping[str, int] | None = None
    ) -> FoundRows:
        """Look for IDs among the given rows first."""
        tables: dict[str, TableData] = {}

        def add(table: TableData, wanted: Sequence[str]) -> None:
            held = self._opt_outs.current().without(table, wanted)
            own = None if dates is None else {id_: dates[id_] for id_ in held}
            tables.update(dict.fromkeys(held, table.before(own)))

        if given:
            table = TableData(_as_table(given, self._reading), self._id, None, self._everyone)
            if unasked := len(set(table.ids()).difference(ids)):
                raise MIVFLError(f"{GIVEN} has {unasked} row(s) whose ID is not among `ids`.")
            add(table, table.ids())
        if others := [id_ for id_ in ids if id_ not in tables]:
            add(self._stored(others), others)
        return FoundRows(tables)

    def prepare(self, encoders: list[Encoder]) -> None:
        """Reach the source and read these columns, or raise what stands in the way."""
        self._opt_outs.current()
        self._stored(["0"]).encode(encoders, [])  # any ID, so that a database is really asked

    def is_in_memory(self) -> bool:
        return not is_url(self._source) and self._file.is_loaded()

    def has(self, column: str) -> bool:
        return self._stored(["0"]).has(column)

    def _stored(self, ids: Sequence[str]) -> TableData:
        if not is_url(self._source):
            return self._file.current()
        from mivfl_flwr.io.tables.lookup import Silence, look_up

        if time.monotonic() < self._resting[0]:
            raise MIVFLError(self._resting[1])
        try:
            table = look_up(str(self._source), self._id, ids, self._reading)
        except Silence as error:
            self._resting = time.monotonic() + REST, str(error)
            raise
        return TableData(table, self._id, None, self._everyone)


class OptOuts:
    """A list of opt-outs, against which a few IDs are held at a cost that its length spares."""

    def __init__(self, listed: set[str]) -> None:
        self.listed = listed
        self._by_stem: dict[str, set[str]] = {}
        for id_ in listed:
            self._by_stem.setdefault(_stem(id_), set()).add(id_)

    def __len__(self) -> int:
        return len(self.listed)

    def without(self, table: TableData, ids: Sequence[str]) -> list[str]:
        """Return the IDs that the table holds, less those that the list may mean."""
        if not (held := table.held(ids)) or not self.listed:
            return held
        near = set().union(*(self._by_stem.get(_stem(id_), ()) for id_ in held))
        absent = meant_by(near, {*held, *table.held([*near])}) if near else set()
        return [id_ for id_ in held if id_ not in absent]


def _as_table(rows: GivenRows, reading: Reading) -> Table:
    if any(row.keys() != rows[0].keys() for row in rows):
        raise MIVFLError(f"All of {GIVEN} need the same columns. Write null for no value.")
    names = list(rows[0])
    contents = of_records(GIVEN, "JSON", names, [[[row[n] for n in names] for row in rows]])
    return Table.of(GIVEN, replace(contents, lines=contents.lines - 1), reading)  # no header line


def _stem(id_: str) -> str:
    """Return what is left of an ID however a person or a spreadsheet respells it."""
    return loosened(id_)[:SPREADSHEET_DIGITS]
