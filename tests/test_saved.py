"""What earlier releases saved still opens, and gives what it gave then."""

import shutil

import pandas as pd
import pytest

from mivfl_flwr import PartyClient, Settings
from mivfl_flwr.party.policy import SIMULATED
from simulations.engines.local import direct
from strategies.checkpoints import Checkpoint
from strategies.pipelines import Training
from tests.saved.make import METHODS, SETTINGS
from tests.support import ROOT, read, same_output

PARTIES = ("bank", "telco")


@pytest.fixture(params=["v1"])
def saved(request, tmp_path):
    return shutil.copytree(ROOT / "tests/saved" / request.param, tmp_path / "saved")


@pytest.mark.parametrize("method", METHODS)
def test_a_saved_run_explains_its_test_rows_as_it_did(saved, command, method):
    parties = [f"--party={party}={saved / party}.csv" for party in PARTIES]
    flags = ["--ids", saved / method / "predictions.csv", "--out", saved / "again"]
    assert command("explain", saved / method, *parties, *flags)[0] == 0
    names = ("predictions", "explanations", "predictions-selected")
    same_output(saved / method, saved / "again", names, tolerance=1e-5)


def test_a_saved_checkpoint_is_found_and_finishes(saved):
    job = Training(saved / "labels.csv", "y", PARTIES, "id", Settings(**SETTINGS))
    Checkpoint(saved / "interrupted", job).resume()
    assert job.state.step == 3
    tables = {party: read(saved / f"{party}.csv") for party in PARTIES}
    job.run(
        direct(
            {
                p: PartyClient(p, t, saved / "interrupted" / p, policy=SIMULATED)
                for p, t in tables.items()
            }
        )
    )
    expected = read(saved / "fast/predictions.csv")["p_default"]
    pd.testing.assert_series_equal(job.results().predictions["p_default"], expected, atol=0.02)


def test_a_saved_run_gets_its_report(saved, command):
    assert command("report", saved / "fast")[0] == 0
    assert "Verdict" in (saved / "fast/report.html").read_text("utf-8")
