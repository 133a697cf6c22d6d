"""What earlier releases saved still opens, and gives what it gave then."""

import json
import shutil
import tomllib
from importlib import import_module

import pandas as pd
import pytest

from mivfl_flwr import PartyClient, Settings
from mivfl_flwr.config.run import RunConfig
from mivfl_flwr.local import direct
from mivfl_flwr.party.policy import SIMULATED
from mivfl_flwr.server.jobs.training import Training
from strategies.checkpoints import Checkpoint
from tests.saved.make import CHECKPOINTS, RUNS
from tests.support import ROOT, read

PARTIES = ("bank", "telco")


def stored(names):
    """Run a test on each of these that each version has."""
    found = [path for name in names for path in sorted(ROOT.glob(f"tests/saved/v*/{name}"))]
    cases = [(path.parent.name, path.name) for path in found]
    return pytest.mark.parametrize(("saved", "name"), cases, indirect=["saved"])


@pytest.fixture
def saved(request, tmp_path, monkeypatch):
    monkeypatch.chdir(
        shutil.copytree(ROOT / "tests/saved" / request.param, tmp_path / request.param)
    )
    return tmp_path / request.param


def sizes(table):
    table = table.drop(columns=["other", "party", "feature"], errors="ignore")
    return table.assign(effect=table["effect"].abs()) if "effect" in table else table


@stored(RUNS)
def test_a_saved_run_explains_its_test_rows_as_it_did(saved, command, name):
    flags = [*RUNS[name][0].split(), "--ids", f"{name}/predictions.csv", "--out", "again"]
    status, text = command("explain", name, *flags)
    assert status == 0, text
    for table in ("predictions", "explanations", "predictions-selected", "notices"):
        if not (path := saved / name / f"{table}.csv").exists():
            continue
        then = read(path)
        if (saved.name, name) == ("v1", "classes"):  # whose effects missed a class taking over
            then = then.drop(columns="effect", errors="ignore")
        if (saved.name, name, table) == ("v2", "scorecard", "notices"):  # it left some reasons out
            kept = then.merge(read(saved / "again" / path.name), on=["id", "party", "feature"])
            assert len(kept) == len(then)
            continue
        now = read(saved / "again" / path.name)[then.columns]
        if (saved.name, name) == ("v2", "scorecard"):  # reasons of one size may change places
            if table == "predictions-selected":
                continue
            now, then = (sizes(own) for own in (now, then))
        pd.testing.assert_frame_equal(now, then, rtol=1e-5, atol=1e-5)


@stored(CHECKPOINTS)
def test_a_saved_checkpoint_is_found_and_finishes(saved, name):
    settings, steps, run = CHECKPOINTS[name]
    job = Training(saved / "labels.csv", "y", PARTIES, "id", Settings(**settings))
    Checkpoint(saved / name, job).resume()
    restarts = settings["method"] == "scorecard" and saved.name == "v2"
    assert job.state.step == (0 if restarts else steps)
    assert ("starts again" in str(job.state.notes)) == restarts
    clients = {
        party: PartyClient(party, read(f"{party}.csv"), saved / name / party, policy=SIMULATED)
        for party in PARTIES
    }
    job.run(direct(clients))
    expected = read(saved / run / "predictions.csv")["p_default"]
    predicted = job.results().predictions["p_default"]
    if restarts:
        (fresh := Training("labels.csv", "y", PARTIES, "id", Settings(**settings))).run(
            direct(clients)
        )
        assert predicted.equals(fresh.results().predictions["p_default"])
    elif (
        saved.name == "v1" and settings["method"] == "fast"
    ):  # its networks finish in today's rounds
        then = json.loads((saved / run / "metrics.json").read_text())["test"]["all_features"]
        assert job.results().metrics["test"]["all_features"]["auroc"] > then["auroc"] - 0.03
        assert job.state.model.products is False
    else:
        pd.testing.assert_series_equal(predicted, expected, atol=0.02)


@stored(RUNS)
def test_a_saved_run_gets_its_report(saved, command, name):
    assert command("report", name)[0] == 0
    assert "Verdict" in (saved / name / "report.html").read_text("utf-8")


@stored(["app"])
def test_an_app_from_init_still_finds_its_code_and_its_keys(saved, name):
    app = tomllib.loads((saved / name / "pyproject.toml").read_text())["tool"]["flwr"]["app"]
    for kind, address in app["components"].items():
        module, name = address.split(":")
        assert type(getattr(import_module(module), name)).__name__.lower() == kind
    assert RunConfig.read(app["config"]) == RunConfig()
    assert set(app["config"]) <= set(RunConfig().flat())
