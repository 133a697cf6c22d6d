"""Each applicant's date, from which on a party with `time` leaves that person's rows out."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mivfl_flwr.config.reading import Reading
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.tables.columns import ColumnReader
from mivfl_flwr.io.tables.table import Table

AsOf = date | str | Mapping[Any, Any] | pd.Series
"""What a caller may give: one date for all, or a date by ID."""

EPOCH = date(1970, 1, 1)


@dataclass(frozen=True)
class Dates:
    """Whole days since 1970 in UTC, so that no row from the day itself is used."""

    by_id: Mapping[str, int] = field(default_factory=dict)
    for_all: int | None = None
    today: int = field(default_factory=lambda: int(time.time() // 86_400))

    def of(self, ids: Sequence[str]) -> NDArray[np.int32]:
        usual = self.today if self.for_all is None else self.for_all
        return np.fromiter((self.by_id.get(id_, usual) for id_ in ids), np.int32, len(ids))

    def lacking(self, ids: Iterable[str]) -> int:
        """Count the IDs that were given no date."""
        return sum(id_ not in self.by_id for id_ in ids) if self.for_all is None else 0


def read_dates(table: Table, name: str, ids: Sequence[str], needed: Any = True) -> Dates:
    """Read a date column. Each row that is `needed` must have one."""
    days = np.floor(ColumnReader(table, name, "It is named in `as-of`.").parsed("date").numbers)
    if (bad := needed & np.isnan(days)).any():
        raise MIVFLError(
            f"Column {name!r} of {table.name} must give each applicant a date. "
            f"Line {table.lines[bad][0]} does not."
        )
    by_id: dict[str, int] = {}
    for id_, day, line in zip(ids, days.tolist(), table.lines, strict=True):
        if day == day and by_id.setdefault(id_, int(day)) != day:
            raise MIVFLError(f"Line {line} of {table.name} gives an ID a second date.")
    return Dates(by_id)


def given_dates(as_of: AsOf, reading: Reading) -> Dates:
    """Read a caller's dates as the label file's were read."""
    if type(as_of) is date:
        return Dates(for_all=(as_of - EPOCH).days)
    single = not isinstance(as_of, Mapping | pd.Series)
    dates = pd.Series([as_of] if single else as_of)
    table = Table.read(pd.DataFrame({"id": dates.index, "as_of": dates.array}), reading)
    found = read_dates(table, "as_of", table.ids("id", unique=False))
    return Dates(for_all=min(found.by_id.values())) if single else found
