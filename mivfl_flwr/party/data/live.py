"""Find a few rows by ID as they are now: in a file that may be replaced, or in a database."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mivfl_flwr.config.locations import is_url
from mivfl_flwr.config.reading import Reading
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.sources import Source, modified
from mivfl_flwr.io.tables import frames
from mivfl_flwr.io.tables.ids import SPREADSHEET_DIGITS, loosened
from mivfl_flwr.io.tables.lookup import look_up
from mivfl_flwr.io.tables.notation import ColumnReader
from mivfl_flwr.io.tables.table import Table
from mivfl_flwr.party.data.base import opted_out
from mivfl_flwr.party.data.tables import TableData
from mivfl_flwr.party.data.wording import ReasonTexts
from mivfl_flwr.party.encoders.columns import Encoder
from mivfl_flwr.party.policy import Policy
from mivfl_flwr.protocol import messages as m

GivenRows = Sequence[Mapping[str, object]]
GIVEN = "`rows`"  # what errors call the cells that came with a request


class KeptTable(TableData):
    """A table that keeps the columns it has read, so that a row costs the same at any size."""

    keeps_numbers = True

    def __init__(self, table: Table, id_column: str, policy: Policy) -> None:
        super().__init__(cast(Source, table), id_column, table.reading, policy)
        self._readers: dict[str, ColumnReader] = {}

    def _column(self, name: str) -> ColumnReader:
        if name not in self._readers:
            self._readers[name] = super()._column(name)
        return self._readers[name]


@dataclass(frozen=True)
class FoundRows:
    """The table in which each ID was found. It stays as it was, whatever its source does."""

    tables: dict[str, KeptTable]

    def by_table(self, ids: Sequence[str]) -> Iterable[tuple[KeptTable, list[int]]]:
        """Return each table, with the places of its rows among `ids`."""
        places: dict[KeptTable, list[int]] = {}
        for place, id_ in enumerate(ids):
            if id_ not in self.tables:
                raise MIVFLError("It was asked for a row that it had not said that it holds.")
            places.setdefault(self.tables[id_], []).append(place)
        return places.items()

    def encode(self, encoders: list[Encoder], ids: Sequence[str]) -> NDArray[np.float32]:
        inputs = np.empty((len(ids), sum(encoder.width for encoder in encoders)), np.float32)
        for table, places in self.by_table(ids):
            inputs[places] = table.encode(encoders, [ids[place] for place in places])
        return inputs


class KeptTexts(ReasonTexts):
    """Wording that is read once, and then used for any of the party's rows."""

    def about(self, table: TableData) -> ReasonTexts:
        texts = copy(self)
        texts._data = table
        return texts


class LiveTable:
    """A party's source, less those who have opted out."""

    def __init__(self, source: Source, id_column: str, reading: Reading, policy: Policy) -> None:
        self._source, self._id, self._reading, self._policy = source, id_column, reading, policy
        self._file: tuple[object, KeptTable] | None = None
        self._opt_outs: tuple[int, dict[str, list[str]]] | None = None
        self._texts: tuple[str | None, KeptTexts] | None = None

    def find(self, ids: Sequence[str], given: GivenRows = ()) -> FoundRows:
        """Look for IDs among the given rows first."""
        tables: dict[str, KeptTable] = {}
        if given:
            table = self._of_few(_as_table(given, self._reading))
            if unasked := len(set(table.ids()).difference(ids)):
                raise MIVFLError(f"{GIVEN} has {unasked} row(s) whose ID is not among `ids`.")
            tables |= dict.fromkeys(table.ids(), table)
        if others := [id_ for id_ in ids if id_ not in tables]:
            table = self._stored(others)
            tables |= dict.fromkeys(filter(table.holds, others), table)
        return FoundRows(tables)

    def prepare(self, encoders: list[Encoder]) -> None:
        """Reach the source and read these columns, or raise what stands in the way."""
        self._stored(["0"]).encode(encoders, [])  # any ID, so that a database is really asked

    def word(self, request: m.GetWording, encoders: list[Encoder], rows: FoundRows) -> m.Wording:
        codes, texts = np.full((2, len(request.cited)), "", object)
        for table, places in rows.by_table([request.ids[row] for row in request.cited[:, 0]]):
            own = m.GetWording(ids=request.ids, cited=request.cited[places])
            wording = self._reason_texts().about(table).word(own, encoders)
            codes[places], texts[places] = wording.codes, wording.texts
        return m.Wording(codes=codes.tolist(), texts=texts.tolist())

    def is_worded(self) -> bool:
        return bool(self._reading.reasons and self._reason_texts())

    def _reason_texts(self) -> KeptTexts:
        date = modified(self._reading.reasons)
        if self._texts is None or self._texts[0] != date:
            self._texts = date, KeptTexts(self._stored([]))
        return self._texts[1]

    def _stored(self, ids: Sequence[str]) -> KeptTable:
        if is_url(self._source):
            return self._of_few(look_up(str(self._source), self._id, ids, self._reading))
        version = (version_of(self._source), self._rules())
        if self._file is None or self._file[0] != version:
            self._file = None  # its memory is needed, and it must not answer if the new one fails
            table = Table.read(self._source, self._reading, self._id)
            self._file = version, KeptTable(table, self._id, self._policy)
        return self._file[1]

    def _of_few(self, table: Table) -> KeptTable:
        """Hold a few rows against only those opt-outs that could mean them."""
        if not self._policy.opted_out:
            return KeptTable(table, self._id, self._policy)
        rules = self._rules()
        if self._opt_outs is None or self._opt_outs[0] != rules:
            by_stem: dict[str, list[str]] = {}
            for id_ in opted_out(self._policy, self._id, self._reading):
                by_stem.setdefault(_stem(id_), []).append(id_)
            self._opt_outs = rules, by_stem
        stems = map(_stem, table.ids(self._id))
        near = tuple(id_ for stem in stems for id_ in self._opt_outs[1].get(stem, ()))
        return KeptTable(table, self._id, self._policy.model_copy(update={"opted_out": near}))

    def _rules(self) -> int:
        listed = self._policy.opted_out
        return hash(version_of(listed)) if isinstance(listed, Path) else 0


def _as_table(rows: GivenRows, reading: Reading) -> Table:
    if any(row.keys() != rows[0].keys() for row in rows):
        raise MIVFLError(f"All of {GIVEN} need the same columns. Write null for no value.")
    frame = pd.DataFrame(rows, dtype=object)
    contents = frames.as_text(GIVEN, "JSON", list(frame.columns), [frame])
    contents.frame.index -= 1  # there is no header line
    return Table.of(GIVEN, contents, reading)


def _stem(id_: str) -> str:
    """Return what is left of an ID however a person or a spreadsheet respells it."""
    return loosened(id_)[:SPREADSHEET_DIGITS]


def version_of(source: Source) -> tuple[Any, ...]:
    """Return what changes when a file is replaced, even by one with the same date."""
    if not isinstance(source, str | Path) or not Path(source).exists():
        return ()
    status = Path(source).stat()
    parts = modified(source) if Path(source).is_dir() else None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, parts
