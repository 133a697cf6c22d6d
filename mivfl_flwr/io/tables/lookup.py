"""Read only the rows of given IDs from a database, as they are at this moment."""

import re
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any
from uuid import UUID

import numpy as np
import sqlalchemy as sql

from mivfl_flwr.config.reading import Reading
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.tables import keys
from mivfl_flwr.io.tables.cells import tidy
from mivfl_flwr.io.tables.database import DatabaseTable, ForeignText
from mivfl_flwr.io.tables.ids import canonical, parts_of
from mivfl_flwr.io.tables.table import Table

Conversion = tuple[Callable[[str], Any], sql.types.TypeEngine[Any]]  # from text, to a type

BATCH = 160  # values in one query. Each is bound in up to 6 forms, and old SQLite takes 999.
PATIENCE, LOOSE_PATIENCE = 5.0, 60.0  # seconds for a look-up, and for one that reads all rows
_NUMBER = re.compile(r"-?\d{1,100}(\.\d{1,100})?", re.ASCII)


class Silence(MIVFLError):
    """The database does not answer, even on a new connection."""


def look_up(url: str, id_column: str, ids: Iterable[str], reading: Reading) -> Table:
    """Return the rows of these IDs, of which there may be none. Threads may call this at once.

    IDs reach the database only as bound parameters. With loose matching no index can help,
    and the whole table is read.
    """
    loose = reading.id_match == "loose"
    wanted = sorted({canonical(id_, loose=loose) for id_ in ids} - {""})
    patience = LOOSE_PATIENCE if loose else PATIENCE
    for _ in ("a kept connection", "a new one"):
        try:
            return _in_background(partial(_fetch, url, id_column, wanted, reading)).result(patience)
        except TimeoutError:
            _opened.cache_clear()
        except MIVFLError:
            _opened.cache_clear()  # the table may have been altered
            raise
    raise Silence(f"Its database did not answer within {patience:g} s, twice.")


def _in_background(work: Callable[[], Table]) -> Future[Table]:
    """A driver cannot be interrupted, so it waits in a thread that the process can leave behind."""
    outcome: Future[Table] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome


def _fetch(url: str, id_column: str, wanted: list[str], reading: Reading) -> Table:
    source, key = _opened(url, reading.table, id_column)
    if loose := reading.id_match == "loose":
        contents = source.read(in_order=False)
        asked = [set(wanted)] * len(contents.lines)
    else:
        size = max(1, BATCH // len(key))
        batches = [wanted[start : start + size] for start in range(0, len(wanted), size)]
        found = [_rows_of(source, key, batch) for batch in batches]
        # The database may match more loosely than we do, and so return a row for two batches.
        contents = source.contents(found)
        asked = [batch for batch, rows in zip(map(set, batches), found, strict=True) for _ in rows]
    table = Table.of(source.name, contents, reading)
    held = keys.spelt([*map(table.column, key)], loose=loose).to_pylist()
    rows = np.flatnonzero([*map(set.__contains__, asked, held)])
    return table if len(rows) == len(held) else table.take(rows)


def _rows_of(source: DatabaseTable, key: Sequence[str], ids: list[str]) -> list[Sequence[Any]]:
    """An ID that the column's character set cannot hold is in no row, and spoils no other."""
    try:
        return [*source.rows_where(_among(source, key, ids))]
    except ForeignText:
        if all(map(str.isascii, ids)):
            raise
    halves = (ids[::2], ids[1::2]) if len(ids) > 1 else ()
    return [row for half in halves for row in _rows_of(source, key, half)]


@lru_cache(maxsize=32)
def _opened(url: str, table: str | None, id_column: str) -> tuple[DatabaseTable, list[str]]:
    """Return the table, with the database's own names for the columns of the ID."""
    source = DatabaseTable(url, table, pooled=True)
    names = {tidy(name): name for name in source.types}
    empty = Table.of(source.name, source.contents([]), Reading())
    return source, [names[column] for column in empty.key(id_column)]


def _among(source: DatabaseTable, key: Sequence[str], ids: list[str]) -> sql.ColumnElement[bool]:
    split = [parts_of(id_) if len(key) > 1 else [id_] for id_ in ids]
    whole = [parts for parts in split if len(parts) == len(key)]
    return sql.and_(
        *(_equals_any(source, name, {parts[i] for parts in whole}) for i, name in enumerate(key))
    )


def _equals_any(source: DatabaseTable, name: str, texts: set[str]) -> sql.ColumnElement[bool]:
    """Compare a column with values of its own type, so that its index is used."""
    column: sql.ColumnElement[Any] = source.table.c[name]
    kind, texts = source.types[name], {text for text in texts if text.isprintable()}
    ways: list[Conversion]
    as_text: list[Conversion] = [(str, sql.String()), ("{}.0".format, sql.String())]
    if isinstance(kind, sql.CHAR | sql.NCHAR) and (length := kind.length):
        # Not every database ignores the spaces with which it has padded a value.
        as_text.append((lambda text: text.ljust(length), sql.String()))
    as_bytes: list[Conversion] = [(f, sql.LargeBinary()) for f in (str.encode, _from_hex)]
    if source.kind == "sqlite":  # any column may hold any type
        ways = [*as_text, *as_bytes, (_integer, sql.BigInteger())]
    elif isinstance(kind, sql.Integer):
        ways = [(_integer, sql.BigInteger())]
    elif isinstance(kind, sql.Numeric | sql.Float):
        ways = [(_decimal, sql.Numeric())]
    elif isinstance(kind, sql.Uuid):
        ways = [(UUID, sql.Uuid())]
    elif isinstance(kind, sql.Date | sql.DateTime):
        ways = [((date if isinstance(kind, sql.Date) else datetime).fromisoformat, kind)]
    elif isinstance(kind, sql.LargeBinary | sql.BINARY | sql.VARBINARY):
        ways = [*as_bytes]
    else:
        ways = [*as_text]
        if not isinstance(kind, sql.String) or isinstance(kind, sql.Enum):
            column = sql.cast(column, sql.String)
    lists = ((_parsed(parse, texts), type_) for parse, type_ in ways)
    binds = (sql.bindparam(None, v, type_, expanding=True) for v, type_ in lists if v)
    return sql.or_(sql.false(), *map(column.in_, binds))


def _parsed(parse: Callable[[str], Any], texts: Iterable[str]) -> list[Any]:
    """Return the values of the texts that can be of a type. The others match no row."""
    values = []
    for text in texts:
        with suppress(ValueError):
            values.append(parse(text))
    return values


def _integer(text: str) -> int:
    if not -(2**63) <= (number := int(text)) < 2**63:
        raise ValueError("too large")
    return number


def _decimal(text: str) -> Decimal:
    if not _NUMBER.fullmatch(text):
        raise ValueError("not a number")
    return Decimal(text)


def _from_hex(text: str) -> bytes:
    return bytes.fromhex(text.replace("-", ""))
