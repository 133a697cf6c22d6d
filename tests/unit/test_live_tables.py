"""A live party's source: what it says of a row's cells, and when it refuses to be used."""

import os
import threading
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

from mivfl_flwr import MIVFLError, Policy, Reading
from mivfl_flwr.io import sources
from mivfl_flwr.io.tables import files, lookup
from mivfl_flwr.io.tables.database import DatabaseTable
from mivfl_flwr.party.data import live
from mivfl_flwr.party.data.live import LiveTable
from tests.unit.test_cells import trained

RANDOM = np.random.default_rng(0)
BANK = pd.DataFrame(
    {
        "id": [f"P{i}" for i in range(900)],
        "income": np.where(np.arange(900) % 9, RANDOM.lognormal(10, 0.4, 900).round(), 99999999),
        "job": RANDOM.choice(["employed", "retired"], 900),
        "owner": (RANDOM.random(900) < 0.93).astype(int),
    }
)
ENCODERS = trained(BANK)


@pytest.fixture
def file(tmp_path):
    BANK.to_csv(tmp_path / "bank.csv", index=False)
    return tmp_path / "bank.csv"


def opened(source, policy=None, **options):
    return LiveTable(source, "id", Reading(table="bank"), policy or Policy(), **options)


def score(table, ids=("P1",)):
    return table.find(ids).encode(ENCODERS, ids).tolist()


def test_each_cell_that_cannot_be_used_is_named_by_row_column_and_kind(file):
    usual = {"income": 20000, "job": "Retired", "owner": "yes"}
    changes = [{"income": "abc"}, {"job": "freelance", "income": 1e7}, {"income": 99999999}]
    given = [{"id": f"N{i}"} | usual | own for i, own in enumerate([*changes, {"job": None}])]
    ids = ["P1", *(row["id"] for row in given)]
    rows = opened(file, Policy(aliases={"job": "work"})).find(ids, given)
    assert rows.flaws(ENCODERS, ids) == [
        (1, "income", "unreadable"),
        (2, "income", "out-of-range"),
        (2, "work", "unknown"),
    ]


@pytest.mark.parametrize(
    "change",
    [
        {"income": BANK["income"] * 100},
        {"income": BANK["income"] / 100},
        {"income": np.nan},
        {"income": "abc"},
        {"job": "retired"},
        {"job": BANK["job"].str[:3]},
        {"owner": 0},
        {"owner": 1},
    ],
)
def test_a_broken_file_fails_requests_and_probes_until_it_is_mended(file, change):
    table = opened(file)
    before = score(table)
    BANK.assign(**change).to_csv(file, index=False)
    for ask in (score, lambda table: table.prepare(ENCODERS)):
        with pytest.raises(MIVFLError, match=f"cannot be scored. Its column '{min(change)}'"):
            ask(table)
    assert len(score(opened(file, strict=False))) == 1
    risen = (BANK.index > 8) & (BANK["income"] < 1e6)  # an ordinary shift
    BANK.assign(income=BANK["income"] + 6000 * risen).to_csv(file, index=False)
    assert score(table) == before


def test_a_file_that_cannot_be_read_is_parsed_once(file, monkeypatch):
    file.write_text(file.read_text() + "P1,1,retired,0\n")
    monkeypatch.setattr(files, "read", read := Mock(wraps=files.read))
    table = opened(file)
    for _ in range(3):
        with pytest.raises(MIVFLError, match="repeated IDs"):
            score(table)
    assert read.call_count == 1


def test_half_a_file_or_of_an_opt_out_list_is_never_used(file):
    (listed := file.with_name("out.csv")).write_text("P2\nP3\nP45\n")
    table = opened(file, Policy(opted_out=listed))
    assert list(table.find(["P1", "P45"]).tables) == ["P1"]
    for path in (file, listed):
        whole = path.read_bytes()
        for cut in (0, whole.index(b"\n", len(whole) // 3) + 1, len(whole) - 1):
            path.write_bytes(whole[:cut])
            with pytest.raises(MIVFLError, match=r"is empty|half written|cut off"):
                table.find(["P45"])
        path.write_bytes(whole)
        assert list(table.find(["P1", "P45"]).tables) == ["P1"]
    BANK[:300].to_csv(new := file.with_name("new"), index=False)
    new.replace(file)
    assert list(table.find(["P1", "P400"]).tables) == ["P1"]


def test_a_file_that_is_still_growing_is_not_used(file, monkeypatch):
    def grow(seconds):
        assert seconds > 0
        with file.open("a") as end:
            end.write("N1,20000,retired,1\n")

    table = opened(file)
    with monkeypatch.context() as patch:
        patch.setattr(sources, "QUIET", 600)
        patch.setattr(sources.time, "sleep", grow)
        with pytest.raises(MIVFLError, match="changed while it was read"):
            score(table)
    os.utime(file, (0, 0))
    assert len(score(table, ["P1", "N1"])) == 2


def test_a_dead_connection_is_left_behind_and_a_dead_database_is_given_a_rest(file, monkeypatch):
    BANK.to_sql("bank", url := f"sqlite:///{file.with_name('bank.db')}", index=False)
    table, query, wake, stuck = opened(url), DatabaseTable.rows_where, threading.Event(), []
    expected, dead = score(table), [lookup._opened(url, "bank", "id")[0]]

    def hanging(source, condition):
        if source in dead or not dead:
            stuck.append(threading.current_thread())
            wake.wait(60)
        return query(source, condition)

    monkeypatch.setattr(DatabaseTable, "rows_where", hanging)
    monkeypatch.setattr(lookup, "PATIENCE", 1)
    monkeypatch.setattr(live, "REST", 600)
    try:
        assert score(table) == expected
        dead.clear()
        for _ in range(3):
            with pytest.raises(MIVFLError, match="did not answer"):
                score(table)
        assert [thread.daemon for thread in stuck] == [True] * 3  # so none holds up an exit
    finally:
        wake.set()
    monkeypatch.setattr(live, "time", Mock(monotonic=lambda: float("inf")))
    assert score(table) == expected
