"""What earlier releases saved still opens, and gives what it gave then."""

import shutil
import tomllib
from importlib import import_module

import pandas as pd
import pytest

from mivfl_flwr import PartyClient, Settings
from mivfl_flwr.config.run import RunConfig
from mivfl_flwr.local import direct
from mivfl_flwr.party.policy import SIMULATED
from mivfl_flwr.server.pipelines import Training
from strategies.checkpoints import Checkpoint
from tests.saved.make import CHECKPOINTS, RUNS
from tests.support import ROOT, read, same_output

PARTIES = ("bank", "telco")


@pytest.fixture(params=sorted(path.name for path in ROOT.glob("tests/saved/v*")))
def saved(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/saved" / request.param, tmp_path / "saved"))
    return tmp_path / "saved"


@pytest.mark.parametrize("run", RUNS)
def test_a_saved_run_explains_its_test_rows_as_it_did(saved, command, run):
    flags = [*RUNS[run][0].split(), "--ids", f"{run}/predictions.csv", "--out", "again"]
    status, text = command("explain", run, *flags)
    assert status == 0, text
    names = ("predictions", "explanations", "predictions-selected")
    same_output(saved / run, saved / "again", names, tolerance=1e-5)


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_saved_checkpoint_is_found_and_finishes(saved, name):
    settings, steps, run = CHECKPOINTS[name]
    job = Training(saved / "labels.csv", "y", PARTIES, "id", Settings(**settings))
    Checkpoint(saved / name, job).resume()
    assert job.state.step == steps
    clients = {
        party: PartyClient(party, read(f"{party}.csv"), saved / name / party, policy=SIMULATED)
        for party in PARTIES
    }
    job.run(direct(clients))
    expected = read(saved / run / "predictions.csv")["p_default"]
    pd.testing.assert_series_equal(job.results().predictions["p_default"], expected, atol=0.02)


@pytest.mark.parametrize("run", RUNS)
def test_a_saved_run_gets_its_report(saved, command, run):
    assert command("report", run)[0] == 0
    assert "Verdict" in (saved / run / "report.html").read_text("utf-8")


def test_an_app_from_init_still_finds_its_code_and_its_keys(saved):
    app = tomllib.loads((saved / "app/pyproject.toml").read_text())["tool"]["flwr"]["app"]
    for kind, address in app["components"].items():
        module, name = address.split(":")
        assert type(getattr(import_module(module), name)).__name__.lower() == kind
    assert RunConfig.read(app["config"]) == RunConfig()
    assert set(app["config"]) <= set(RunConfig().flat())
