"""Real `flwr run` simulations on Ray."""

import json

import pytest

from simulations.engines.flower import flwr_run, superlink
from tests.support import ROOT, lenders, mivfl, read, same_output

pytestmark = pytest.mark.flower


def test_both_engines_give_the_same_result(tmp_path, command):
    labels, parties = lenders().write(tmp_path / 'it\'s a "data", set')
    flags = [*labels, *parties, "--rounds", 2, "--masked-rounds", 1]
    local = tmp_path / "local"
    assert command("train", *flags, "--out", local)[0] == 0
    done = mivfl("train", *flags, "--engine", "simulation", "--out", "run", home=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "Training on selected columns" in done.stderr
    same_output(local, tmp_path / "run", ("predictions", "explanations", "split", "overlaps"))
    left, right = (
        json.loads((run / "metrics.json").read_text()) for run in (local, tmp_path / "run")
    )
    assert (left["round_trips"], left["bytes"]) == (right["round_trips"], right["bytes"])

    flags = [*parties, "--toward", "default", "--labels", labels[1]]
    assert command("explain", local, *flags, "--out", tmp_path / "later")[0] == 0
    done = mivfl("explain", "run", *flags, "--engine=simulation", "--out=again", home=tmp_path)
    assert done.returncode == 0, done.stderr
    same_output(tmp_path / "later", tmp_path / "again")


def test_a_failing_party_fails_the_command_and_leaves_no_run(tmp_path):
    federation = lenders()
    federation.tables["telco"] = federation.tables["telco"][["id"]]
    labels, parties = federation.write(tmp_path)
    flags = ["--engine", "simulation", "--out", "runs/run"]
    done = mivfl("train", *labels, *parties, *flags, home=tmp_path)
    assert done.returncode == 1
    assert "Error: Party 'telco': " in done.stderr
    assert "Traceback" not in done.stderr
    assert list((tmp_path / "runs").iterdir()) == []


def test_the_checkout_is_a_flower_app_that_runs_on_two_nodes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with superlink(tmp_path) as environment:
        flwr_run(ROOT, environment, None, "--run-config", "rounds=2 masked-rounds=1")
    (run,) = (tmp_path / "runs").iterdir()
    assert set(read(run / "explanations.csv")["party"]) == {"party-1", "party-2"}
    assert "Verdict" in (run / "report.html").read_text()  # its templates are in the bundle


def test_an_existing_app_keeps_its_handler_and_its_mod(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with superlink(tmp_path) as environment:
        flwr_run(ROOT / "examples/existing-app", environment, None)
    metrics = json.loads((tmp_path / "runs/existing-app/metrics.json").read_text())
    assert metrics["test"]["selected"]["auroc"] > 0.95
    audits = json.loads((tmp_path / "runs/existing-app.audit.json").read_text())
    assert audits == [metrics["round_trips"] + 1] * 2
