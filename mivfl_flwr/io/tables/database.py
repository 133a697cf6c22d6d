"""Read a table or view of any database that SQLAlchemy can reach.

No message quotes the URL or a driver's error, since either may hold the password or a cell.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from sqlalchemy import exc

from mivfl_flwr.config.reading import option
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.tables import limits
from mivfl_flwr.io.tables.contents import Contents, of_records

FIRST_BATCH = 16  # rows, from which the size of the others is judged
BATCH_BYTES = 2**24
# How PostgreSQL and MySQL say that a parameter has a character which the column cannot hold.
_UNTRANSLATABLE = ("22P05", 1267, 1270, 1271, 3988)


class ForeignText(MIVFLError):
    """A query holds text that the database's character set lacks."""


class DatabaseTable:
    """A table's columns, and the means to connect to it."""

    def __init__(self, url: str, table: str | None, *, pooled: bool = False) -> None:
        self._engine = _engine(url, pooled=pooled)
        self.kind = self._engine.dialect.name
        if not table:
            raise MIVFLError(f"Name the table of the {self.kind} database with {option('table')}.")
        self.name = f"{self.kind} table {table!r}"
        with self._connected() as connection:
            inspector = sql.inspect(connection)
            schema, _, own = table.rpartition(".")
            place = (table, None) if inspector.has_table(table) else (own, schema or None)
            if not inspector.has_table(*place):
                raise MIVFLError(f"There is no {self.name}. Check {option('table')}.")
            self.types = {c["name"]: c["type"] for c in inspector.get_columns(*place)}
            self._primary_key = inspector.get_pk_constraint(*place)["constrained_columns"]
        # Columns without types leave values as the driver gives them, unrounded and unparsed.
        self.table = sql.table(place[0], *map(sql.column, self.types), schema=place[1])

    def read(self, *, in_order: bool) -> Contents:
        """Read every row, in the order of the primary key if positions matter."""
        query = sql.select(self.table)
        if in_order:
            query = query.order_by(*(self.table.c[name] for name in self._primary_key))
        with self._connected() as connection:
            ones = sql.select(sql.literal(1)).select_from(self.table)
            rows = ones.limit(limits.LIMITS["rows"] + 1).subquery()
            count = connection.execute(sql.select(sql.func.count()).select_from(rows)).scalar_one()
            limits.check_shape(self.name, count, len(self.types))
            with connection.execution_options(stream_results=True).execute(query) as result:
                return self.contents(self._batches(result))

    def rows_where(self, condition: sql.ColumnElement[bool]) -> Sequence[Sequence[Any]]:
        with self._connected() as connection:
            return connection.execute(sql.select(self.table).where(condition)).all()

    def contents(self, batches: Iterable[Sequence[Sequence[Any]]]) -> Contents:
        return of_records(self.name, self.name, list(self.types), batches)

    def _batches(self, result: sql.Result[Any]) -> Iterator[Sequence[Sequence[Any]]]:
        size, wanted = 0, FIRST_BATCH
        while rows := result.fetchmany(wanted):
            text = sum(len(v) for row in rows for v in row if isinstance(v, str | bytes))
            limits.check(self.name, "bytes once decompressed", size := size + text)
            in_memory = text + 64 * len(rows) * len(self.types)
            wanted = max(1, min(2 * wanted, BATCH_BYTES * len(rows) // in_memory))
            yield rows

    @contextmanager
    def _connected(self) -> Iterator[sql.Connection]:
        failure = f"Cannot connect to {self.name}"
        remedy = "Check that the database is running, and the URL's host, name, user and password."
        try:
            with self._engine.connect() as connection:
                failure = f"Cannot read {self.name}"
                remedy = "Check that it is sound, and that this user may select from it."
                yield connection
        except (exc.SQLAlchemyError, ValueError, TypeError) as error:
            cause = getattr(error, "orig", None) or error
            kind = ForeignText if _is_untranslatable(cause) else MIVFLError
            raise kind(f"{failure} ({type(cause).__name__}). {remedy}") from None


def _is_untranslatable(error: BaseException) -> bool:
    codes = (getattr(error, "sqlstate", None), getattr(error, "pgcode", None), *error.args[:1])
    return isinstance(error, UnicodeEncodeError) or any(code in _UNTRANSLATABLE for code in codes)


def _engine(url: str, *, pooled: bool) -> sql.Engine:
    try:
        parsed = sql.make_url(url)
        if is_file := parsed.get_backend_name() == "sqlite":
            _require_file(parsed)
        # A kept connection to SQLite would go on reading a file that has been replaced.
        pool: dict[str, Any] = {"pool_pre_ping": True}
        pool = pool if pooled and not is_file else {"poolclass": sql.NullPool}
        return sql.create_engine(parsed, hide_parameters=True, **pool)
    except ImportError as error:
        raise MIVFLError(f"The database's driver, {error.name}, is not installed.") from None
    except (exc.ArgumentError, ValueError):
        raise MIVFLError(
            "The URL is not one that SQLAlchemy knows. Write it as "
            "postgresql+psycopg://USER:PASSWORD@HOST/DATABASE, with %40 for an @ in the password."
        ) from None


def _require_file(url: sql.URL) -> None:
    """SQLite would create the file that a slip names."""
    with suppress(OSError):
        if "uri" not in url.query and not (path := Path(url.database or "")).is_file():
            raise MIVFLError(f"{path.absolute()} does not exist. Check the path.")
