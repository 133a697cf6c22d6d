"""The strategy and the ClientApp, joined by a grid that stays in this process."""

import json
import logging
import os
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
import pytest
from flwr.app import ArrayRecord
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import Result, Strategy

from mivfl_flwr import MIVFLError, PartyClient, PartyError, Settings
from mivfl_flwr.notes import Note
from strategies import MIVFLStrategy
from tests.grid import Grid
from tests.support import ANY_METHOD, DEPLOYED, QUICK, assert_same, lenders

pytestmark = pytest.mark.usefixtures("inside_a_run")


def test_it_trains_saves_and_explains_beside_nodes_that_are_not_its_own(strategy, nodes, tmp_path):
    strangers = [{}, {**nodes[0], "party": "stranger"}, {"app": ClientApp()}, {"mute": True}]
    grid = Grid([*strangers, *nodes])
    grid.spoil = lambda message, reply: [] if message.metadata.dst_node_id == 13 else [reply]
    result = strategy().start(grid)
    assert isinstance(result, Result)
    assert issubclass(PartyClient, NumPyClient)
    assert set(grid.types()) == {"train.mivfl", "evaluate.mivfl"}
    assert len(grid.sent) == 3 * result.metrics["round_trips"] + len(strangers)
    assert len(result.train_metrics_clientapp) == QUICK["rounds"] + QUICK["masked_rounds"]
    result.save(tmp_path / "run")
    again = MIVFLStrategy.from_run(tmp_path / "run", ids=result.predictions["id"]).start(grid)
    assert_same(again, result)
    assert [path.name for path in (tmp_path / "bank").glob("*/*")] == ["party.safetensors"]


def test_flowers_own_loop_can_drive_it(strategy, nodes):
    result = Strategy.start(strategy(), Grid(nodes), ArrayRecord(), num_rounds=20)
    (scores,) = result.evaluate_metrics_clientapp.values()
    assert scores["all_features.auroc"] > 0.7


def test_an_older_model_explains_a_declared_data_set_after_retraining(strategy, nodes, tmp_path):
    for node in nodes:
        node["data-march"] = march = tmp_path / f"march-{node['party']}.csv"
        table = lenders().tables[node["party"]]
        table.assign(id="new-" + table["id"]).to_csv(march, index=False)
        os.utime(march, (0, datetime(2026, 3, 31, tzinfo=UTC).timestamp()))
    grid, first = Grid(nodes), strategy().start(Grid(nodes))
    first.save(tmp_path / "first")
    assert strategy(seed=1).start(grid).metrics["model"] != first.metrics["model"]

    ids = "new-" + first.predictions["id"]
    later = MIVFLStrategy.from_run(tmp_path / "first", ids=ids, dataset="march").start(grid)
    pd.testing.assert_frame_equal(later.predictions, first.predictions.assign(id=ids))
    later.save(tmp_path / "march")
    summary = json.loads((tmp_path / "march/summary.json").read_text())
    assert (summary["model"], summary["dataset"]) == (first.metrics["model"], "march")
    assert summary["file_dates"]["parties"]["bank"] == "2026-03-31T00:00:00+00:00"
    with pytest.raises(PartyError, match=r"declared no data set .*\(it has 'march'\)"):
        MIVFLStrategy.from_run(tmp_path / "first", ids=ids, dataset=nodes[0]["data"]).start(grid)


@pytest.mark.parametrize("settings", [DEPLOYED, {"method": "scorecard", "rounds": 2}])
def test_nodes_explain_a_long_batch_in_parts_and_count_each_person_once(
    settings, nodes, tmp_path, monkeypatch
):
    federation, run = lenders(), tmp_path / "run"
    chosen, ids = Settings(**settings, cutoff_share=0.8), federation.labels["id"]
    trained = MIVFLStrategy(federation.labels, "y", federation.tables, settings=chosen)
    trained.start(Grid(nodes)).save(run)
    Path(nodes[0]["policy"]).write_text(f"{ANY_METHOD}max-scored = {len(ids)}")
    whole = MIVFLStrategy.from_run(run, ids=ids).start(Grid(nodes))
    monkeypatch.setattr("mivfl_flwr.server.jobs.explaining.Explaining.part", 200)
    parts = MIVFLStrategy.from_run(run, ids=ids).start(Grid(nodes))
    assert parts.metrics["round_trips"] > whole.metrics["round_trips"]
    assert_same(parts, whole)


def test_a_party_reads_its_file_only_to_align_prepare_and_predict(strategy, nodes, monkeypatch):
    from mivfl_flwr.io.tables.table import Table

    job, read, files = strategy(), Table.read, []
    monkeypatch.setattr(Table, "read", lambda *given: (files.append(given[0]), read(*given))[1])
    job.start(Grid(nodes))
    assert files.count(nodes[0]["data"]) == 3


def other_version(nodes):
    def spoil(message, reply):
        if message.metadata.dst_node_id == 10:
            reply.content["fitres.metrics"]["mivfl-protocol"] = 99
        return [reply]

    (grid := Grid(nodes)).spoil = spoil
    return grid


@pytest.mark.parametrize(
    ("grid", "cause"),
    [
        (lambda nodes: Grid(nodes[:2]), "No node answered for party 'bank' within 0.2 s"),
        (lambda nodes: Grid([*nodes, nodes[0]]), "'telco': Two nodes claim this name"),
        (lambda nodes: Grid([*nodes[:2], {**nodes[2], "party": "bnak"}]), "'bank'.*itself 'bnak'"),
        (lambda nodes: Grid([*nodes[:2], {"partition-id": 0}]), "'bank'.*lacks party, data"),
        (lambda nodes: Grid([*nodes[:2], {"party": "bank"}]), "'bank': .*lacks data, state-dir"),
        (
            lambda nodes: Grid([*nodes[:2], {**nodes[2], "device": "cuda:99"}]),
            "'bank': .*no device",
        ),
        (lambda nodes: Grid([*nodes[:2], {**nodes[2], "dorp": "x"}]), "'bank': .*mean 'drop'"),
        (other_version, "'telco': It speaks version 99"),
    ],
)
def test_a_missing_doubled_unknown_or_unfit_party_is_named(strategy, nodes, grid, cause):
    with pytest.raises(MIVFLError, match=cause):
        strategy().start(grid(nodes), timeout=0.2)


@pytest.mark.parametrize("argument", [{"num_rounds": 3}, {"evaluate_fn": print}])
def test_arguments_that_cannot_be_honoured_are_refused(strategy, argument):
    with pytest.raises(MIVFLError, match=next(iter(argument))):
        strategy().start(Grid([]), **argument)


def test_a_short_wait_does_not_cut_off_a_slow_first_answer(nodes, inside_a_run):
    grid, clock = Grid(nodes), inside_a_run
    pull = grid.pull_messages
    arrival = {3: 500, 6: 3500}  # in seconds, by the number of messages sent so far
    grid.pull_messages = lambda ids: (
        pull(ids) if clock.now >= arrival.get(len(grid.sent), 0) else []
    )
    result = MIVFLStrategy(
        lenders().labels, "y", ["bank", "telco", "bureau"], wait=1, settings=Settings(**DEPLOYED)
    ).start(grid)
    assert clock.now >= 3500
    assert len(grid.sent) == 3 * result.metrics["round_trips"]  # no step was sent again


def test_a_partys_warning_is_logged_as_one(strategy, nodes, monkeypatch):
    federation, logged = lenders(), []
    leaky = federation.tables["telco"].merge(federation.labels).rename(columns={"y": "outcome"})
    leaky.assign(country="NL").to_csv(nodes[0]["data"], index=False)
    monkeypatch.setattr(
        "strategies.strategy.log", lambda level, _, *said: logged.append((level, said))
    )
    strategy().start(Grid(nodes))
    levels = {said[0].column: level for level, said in logged if said and isinstance(said[0], Note)}
    assert (levels["outcome"], levels["country"]) == (logging.WARNING, logging.INFO)
