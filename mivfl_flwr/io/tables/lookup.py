"""Read only the rows of given IDs from a database, as they are at this moment."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime
from decimal import Decimal
from functools import lru_cache
from itertools import compress
from typing import Any
from uuid import UUID

import sqlalchemy as sql

from mivfl_flwr.config.reading import Reading
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.tables.cells import tidy
from mivfl_flwr.io.tables.database import DatabaseTable
from mivfl_flwr.io.tables.ids import canonical, parts_of
from mivfl_flwr.io.tables.table import Table

Conversion = tuple[Callable[[str], Any], sql.types.TypeEngine[Any]]  # from text, to a type

BATCH = 200  # IDs in one query, well within any database's limit on parameters
_NUMBER = re.compile(r"-?\d{1,100}(\.\d{1,100})?", re.ASCII)


def look_up(url: str, id_column: str, ids: Iterable[str], reading: Reading) -> Table:
    """Return the rows of these IDs, of which there may be none. Threads may call this at once.

    IDs reach the database only as bound parameters. With loose matching no index can help,
    and the whole table is read.
    """
    loose = reading.id_match == "loose"
    wanted = sorted({canonical(id_, loose=loose) for id_ in ids} - {""})
    try:
        source, key = _opened(url, reading.table, id_column)
        if loose:
            return _only(Table.of(source.name, source.read(in_order=False), reading), key, wanted)
        batches = [wanted[start : start + BATCH] for start in range(0, len(wanted), BATCH)]
        found = [source.rows_where(_among(source, key, batch)) for batch in batches]
    except MIVFLError:
        _opened.cache_clear()  # the table may have been altered
        raise
    # The database may match more loosely than we do, and so return a row for two batches.
    table = Table.of(source.name, source.contents(found), reading)
    asked = [batch for batch, rows in zip(map(set, batches), found, strict=True) for _ in rows]
    return _kept(table, map(set.__contains__, asked, _ids(table, key)))


@lru_cache(maxsize=32)
def _opened(url: str, table: str | None, id_column: str) -> tuple[DatabaseTable, list[str]]:
    """Return the table, with the database's own names for the columns of the ID."""
    source = DatabaseTable(url, table, pooled=True)
    names = {tidy(name): name for name in source.types}
    empty = Table.of(source.name, source.contents([]), Reading())
    return source, [names[column] for column in empty.key(id_column)]


def _ids(table: Table, key: Sequence[str]) -> Iterable[str]:
    return table.spelt_ids(",".join(key))[0]


def _only(table: Table, key: Sequence[str], wanted: Collection[str]) -> Table:
    return _kept(table, map(set(wanted).__contains__, _ids(table, key)))


def _kept(table: Table, keep: Iterable[bool]) -> Table:
    rows = list(compress(range(len(table.frame)), keep))
    return table if len(rows) == len(table.frame) else replace(table, frame=table.frame.iloc[rows])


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
