"""Tables in SQLite, and in PostgreSQL where it is installed."""

from pathlib import Path

import pytest
import sqlalchemy as sql

from mivfl_flwr import MIVFLError, Reading
from mivfl_flwr.config.run import RunConfig
from mivfl_flwr.io.tables import lookup
from mivfl_flwr.io.tables.limits import LIMITS
from mivfl_flwr.io.tables.lookup import look_up
from mivfl_flwr.io.tables.table import Table
from tests.databases import postgresql
from tests.support import BRIEF_FLAGS, lenders, same_output
from tests.unit.test_twins import CLEAN, understood

pytestmark = pytest.mark.xdist_group("databases")
UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def url(request, tmp_path_factory):
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path_factory.mktemp('sqlite') / 'a.db'}"
    else:
        with postgresql() as served:
            yield served


@pytest.fixture
def engine(url):
    return sql.create_engine(url, poolclass=sql.NullPool)


@pytest.fixture
def execute(engine):
    def run(*statements):
        with engine.begin() as connection:
            for statement in statements:
                connection.exec_driver_sql(statement)

    return run


def test_a_table_and_a_view_are_read_as_their_file(url, engine, execute):
    CLEAN.to_sql("Odd; name", engine, index=False)
    execute('create view loans as select * from "Odd; name"')
    schema = "main" if engine.name == "sqlite" else "public"
    for table in ("Odd; name", "loans", f"{schema}.loans"):
        assert understood(url, table=table) == understood(CLEAN)


def test_a_run_on_a_database_is_the_run_on_files_and_keeps_no_url(url, engine, tmp_path, command):
    federation = lenders(150)
    labels, parties = federation.write(tmp_path)
    assert command("train", *labels, *parties, *BRIEF_FLAGS, "--out", tmp_path / "files")[0] == 0
    federation.labels.to_sql("outcomes", engine, index=False)
    federation.tables["bank"].to_sql("bank", engine, index=False)
    sources = ["--labels", url, "--party", f"bank={url}", *parties[2:]]
    flags = ["--target=y", "--table=labels=outcomes", "--table=bank=bank", *BRIEF_FLAGS]
    status, text = command("train", *sources, *flags, "--out", run := tmp_path / "run")
    assert status == 0
    same_output(tmp_path / "files", run, tolerance=0)
    assert command("explain", run, *sources, "--out", tmp_path / "later")[0] == 0
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert (engine.url.password or url).encode() not in written + text.encode()


@pytest.mark.parametrize(
    ("kind", "stored", "id_"),
    [
        ("integer", "7", "7"),
        ("bigint", str(2**62), str(2**62)),
        ("numeric(12, 3)", "70", "70"),
        ("double precision", "70", "70"),
        ("text", "'007'", "007"),
        ("char(9)", "'o''neil'", "o'neil"),
        ("uuid", f"'{UUID}'", UUID),
        ("date", "'2024-01-31'", "2024-01-31"),
    ],
)
def test_only_the_ids_that_are_asked_for_are_read(url, execute, kind, stored, id_):
    reading = Reading(table=(name := f"by_{kind[:4]}"))
    execute(f'create table {name} ("ID" {kind}, x real)', f"insert into {name} values (null, 2)")
    others = ["0" + id_, "' or 1=1 --", f"1'); drop table {name}; --", "9" * 30, "\0", "%", "é"]
    assert look_up(url, "id", [id_, *others], reading).ids("id") == []
    execute(f"insert into {name} values ({stored}, 1.5)")
    table = look_up(url, "id", [id_, id_, *others], reading)
    assert (table.ids("id"), list(table.cells("x"))) == ([id_], ["1.5"])
    assert look_up(url, "id", others, reading).ids("id") == []


def test_an_id_that_is_stored_with_padding_is_found(url, execute):
    execute("create table padded (id char(6))", "insert into padded values ('A7    ')")
    assert look_up(url, "id", ["A7"], Reading(table="padded")).ids("id") == ["A7"]


@pytest.mark.parametrize("key", ["a", "a,b"])
def test_a_look_up_binds_under_999_parameters(url, execute, key):
    name, counts = f"many{len(key)}", []
    ids = ["|".join([str(1000 + i)] * len(key.split(","))) for i in range(1000)]
    execute(
        f"create table {name} (a char(8), b char(8))", f"insert into {name} values ('1999', '1999')"
    )

    def count(connection, cursor, statement, parameters, *_):
        counts.append(len(parameters))

    sql.event.listen(sql.Engine, "before_cursor_execute", count)
    try:
        assert look_up(url, key, ids, Reading(table=name)).ids(key) == ids[-1:]
    finally:
        sql.event.remove(sql.Engine, "before_cursor_execute", count)
    assert 100 < max(counts) < 999


@pytest.mark.parametrize("client", ["latin1", "utf8"])
def test_an_id_that_latin1_cannot_hold_spoils_no_other(url, engine, client):
    if engine.name == "sqlite":
        pytest.skip("SQLite holds any character")
    with engine.execution_options(isolation_level="AUTOCOMMIT").connect() as connection:
        connection.exec_driver_sql(f"create database {client} encoding latin1 template template0")
    western = f"{url.removesuffix('postgres')}{client}?client_encoding={client}"
    with sql.create_engine(western, poolclass=sql.NullPool).begin() as connection:
        connection.exec_driver_sql("create table t as select * from (values ('é1'), ('A2')) t(id)")
    found = look_up(western, "id", ["Ł3", "é1", "上4", "A2"], Reading(table="t"))
    assert sorted(found.ids("id")) == ["A2", "é1"]


@pytest.mark.parametrize("batch", [1, 2, 200])
def test_a_key_of_two_columns_is_looked_up(url, execute, monkeypatch, batch):
    monkeypatch.setattr(lookup, "BATCH", batch)
    execute(
        f"create table {(name := f'pairs{batch}')} (branch text, account integer)",
        f"insert into {name} values ('a|b', 1), ('a|b', 2), ('C', 1), ('C', 2)",
    )
    key, wanted = "branch,account", ["C|2", "a\\|b|1"]
    found = look_up(url, key, [*wanted, "C", "C|01", "C|2|3"], Reading(table=name))
    assert sorted(found.ids(key)) == wanted
    assert look_up(url, key, ["c|02"], Reading(table=name, id_match="loose")).ids(key) == ["c|2"]
    assert look_up(url, key, [], Reading(table=name)).ids(key) == []


@pytest.mark.parametrize("limit", ["rows", "cells", "bytes once decompressed"])
def test_a_table_past_a_limit_is_refused(url, engine, monkeypatch, limit):
    CLEAN.to_sql("large", engine, if_exists="replace")
    monkeypatch.setitem(LIMITS, limit, 59)
    with pytest.raises(MIVFLError, match=f"more than 59 {limit}"):
        Table.read(url, Reading(table="large"))


def test_a_mistake_is_named_without_the_password(url, engine, execute, tmp_path, caplog):
    execute("create table present (id integer)")
    mistakes = [
        (url, None, "--table"),
        (url, "absent", "There is no .* 'absent'"),
        ("nosuch://me:SECRET@127.0.0.1/db", "t", "not one that SQLAlchemy knows"),
        (Path("postgresql://me:SECRET@127.0.0.1/db"), "t", "where a file is expected"),
        (f"sqlite:///{tmp_path}/no.db", "t", "no.db does not exist"),
    ]
    if password := engine.url.password:
        mistakes.append((url.replace(password, "SECRET"), "present", "Cannot connect"))
    for source, table, cause in mistakes:
        with pytest.raises(MIVFLError, match=cause) as caught:
            Table.read(source, Reading(table=table))
        said = str(caught.value) + caplog.text
        assert "SECRET" not in said
        assert (password or "SECRET") not in said
    assert list(tmp_path.iterdir()) == []


def test_a_url_survives_a_run_config_and_is_not_shown():
    url = "postgresql://me:SECRET@127.0.0.1/db?sslmode=require"
    config = RunConfig.read({"labels": url, "parties": "a,b", "data": f"{url},b.csv"})
    assert (config.labels, config.data) == (url, [url, Path("b.csv")])
    assert RunConfig.read(config.flat()) == config
    assert "SECRET" not in repr(config)
