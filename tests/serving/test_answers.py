"""The service says what `explain` says, of rows as they are at that moment."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sqlalchemy as sql

import mivfl
from mivfl_flwr import MIVFLError
from mivfl_flwr.imports import imported
from simulations.engines.processes import free_port
from tests.serving.answers import IDS, ask, assert_as_explained, statuses
from tests.support import BRIEF, lenders


@pytest.mark.parametrize("lending", ["fast", "scorecard", "paper"], indirect=True)
def test_every_method_answers_as_explain_does_to_many_clients_at_once(lending):
    bank = lending.serve_party("bank", reasons=lending.folder / "wording.csv")
    client, tables = lending.reach(bank=bank), lending.federation.tables
    indebted = tables["bank"].nlargest(2, "debt")["id"]
    ids = [
        *IDS[:5],
        *indebted,
        "c00001",
        "c00007",
        "nobody",
    ]  # the last three are lacked by some or all
    expected = lending.model.explain(tables, ids=ids)
    with ThreadPoolExecutor(16) as threads:
        singly = [found["results"][0] for found in threads.map(lambda i: ask(client, [i]), ids * 2)]
    assert_as_explained(singly, expected)
    assert singly[-1]["status"] == "missing: bank, telco, bureau"
    if expected.notices is not None:
        assert "Debt is high" in json.dumps(singly)

    together = ask(client, [*ids[::-1], ids[0]], k=2, toward="default")
    assert together["model"] == lending.model.metrics["model"]
    assert [result["id"] for result in together["results"]] == [*ids[::-1], ids[0]]
    expected = lending.model.explain(tables, ids=ids, k=2, toward="default")
    assert_as_explained(together["results"], expected)


@pytest.mark.parametrize("task", ["regression", "multiclass"])
def test_amounts_and_several_classes_are_served(lending, task):
    data = lenders()
    debt = data.labels.merge(data.tables["bank"])[["id", "debt"]]
    debt["debt"] = debt["debt"] if task == "regression" else np.digitize(debt["debt"], [-0.5, 0.5])
    labels = debt.rename(columns={"debt": "y"})
    model = mivfl.train(labels, "y", data.tables, task=task, judge=False, **BRIEF)
    model.save(lending.folder / "run", overwrite=True)
    results = ask(lending.serve(), IDS)["results"]
    assert_as_explained(results, model.explain(data.tables, ids=IDS))


HEAD = """
from torch import nn

def head(parties, inputs, outputs):
    return nn.Sequential(nn.Flatten(), nn.Linear(parties * inputs, outputs), nn.Tanh())
"""


def test_a_model_with_its_own_head_is_served_only_with_it(lending):
    (file := lending.folder / "head.py").write_text(HEAD)
    data, head = lending.federation, imported(f"{file}:head", "head")
    model = mivfl.train(data.labels, "y", data.tables, head_network=head, judge=False, **BRIEF)
    model.save(lending.folder / "run", overwrite=True)
    with pytest.raises(MIVFLError, match="--head-network"):
        lending.serve()
    results = ask(lending.serve(f"--head-network={file}:head"), IDS)["results"]
    assert_as_explained(results, model.explain(data.tables, ids=IDS))


def test_a_replaced_file_is_read_again_and_a_broken_one_never_leaves_the_old_in_use(lending):
    client, tables, file = lending.serve(), dict(lending.federation.tables), lending.file("bank")
    before, dated = ask(client, IDS)["results"], file.stat()
    tables["bank"] = tables["bank"].assign(debt=-tables["bank"]["debt"])
    tables["bank"].to_csv(new := file.with_name("new.csv"), index=False)
    os.utime(new, ns=(dated.st_atime_ns, dated.st_mtime_ns))
    new.replace(file)
    after = ask(client, IDS)["results"]
    assert after != before
    assert_as_explained(after, lending.model.explain(tables, ids=IDS))
    file.unlink()
    assert ask(client, IDS, 502)["party"] == "bank"


def test_the_coordinators_own_party_takes_its_cells_from_the_request(lending):
    client = lending.reach(telco=lending.serve_party("telco"))
    tables = dict(lending.federation.tables)
    new = {"id": "c00001", "debt": 3.5, "income": None, "b0": "0.25", "b1": -1}
    changed = new | {"id": IDS[0], "debt": 2}
    bank = tables["bank"].set_index("id")
    bank.loc["c00001"], bank.loc[IDS[0]] = [3.5, np.nan, 0.25, -1], [2, np.nan, 0.25, -1]
    ids = ["c00001", *IDS[:4]]
    results = ask(client, ids, rows={"bank": [new, changed]})["results"]
    assert_as_explained(results, lending.model.explain(tables | {"bank": bank}, ids=ids))
    assert statuses(client, ["c00001"]) == ["missing: bank"]
    for rows, cause in (
        ({"telco": [new]}, "never passed on"),
        ({"shop": [new]}, "'shop'"),
        ({"bank": [{"id": "c00001", "debt": 1}]}, "has no column"),
        ({"bank": [new, {"id": IDS[0]}]}, "same columns"),
        ({"bank": [new, new]}, "repeated"),
        ({"bank": [new | {"id": "other"}]}, "not among"),
        ({"bank": [new | {"debt": "12x3y"}]}, "digits"),
    ):
        assert cause in ask(client, ids, 422, rows=rows)["detail"]


def test_a_row_that_is_inserted_is_scored_at_once_and_sql_in_an_id_is_text(
    lending, database, caplog
):
    engine, tables = sql.create_engine(database, poolclass=sql.NullPool), lending.federation.tables
    late = tables["bank"]["id"] == IDS[0]
    tables["bank"][~late].to_sql("people", engine, index=False)
    wording = lending.folder / "wording.csv"
    party = lending.serve_party("bank", data=database, table="people", reasons=wording)
    client = lending.reach(bank=party)
    odd = ["x' OR '1'='1", "c00101'; DROP TABLE people; --", "%", "\0", ""]
    assert set(statuses(client, odd)) == {"missing: bank, telco, bureau"}
    assert statuses(client, IDS[:1]) == ["missing: bank"]
    tables["bank"][late].to_sql("people", engine, index=False, if_exists="append")
    assert_as_explained(ask(client, IDS)["results"], lending.model.explain(tables, ids=IDS))

    with engine.begin() as connection:
        connection.execute(sql.text("DROP TABLE people"))
    failure = ask(client, IDS, 502)
    assert failure["party"] == "bank"
    assert (sql.make_url(database).password or database) not in f"{failure}{caplog.text}"


def test_no_password_is_shown_when_a_service_cannot_start(lending, command, caplog):
    secret, run = "pa55word", lending.folder / "run"
    url = f"postgresql+psycopg://bank:{secret}@127.0.0.1:{free_port()}/loans"
    others = [f"--party={party}={lending.file(party)}" for party in ("telco", "bureau")]
    (rules := lending.folder / "policy.toml").write_text('actions = ["serve"]')
    node = f"party='bank' table='people' state-dir='{run}' policy='{rules}' data="
    for cause, *arguments in (
        ("Cannot connect", "serve", run, *others, f"--party=bank={url}", "--table=bank=people"),
        ("NAME=URL", "serve", run, *others, f"--party={url}"),
        ("HOST:PORT", "serve", run, *others, f"--party=bank=https://bank:{secret}@127.0.0.1"),
        ("Cannot connect", "serve-party", f"--node-config={node}'{url}'"),
        ("format", "serve-party", f"--node-config={node}{url}"),
    ):
        status, said = command(*arguments)
        assert status == 1
        assert cause in " ".join(said.split())
        assert secret not in said + caplog.text
