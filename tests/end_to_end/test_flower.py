"""Real `flwr run` simulations on Ray."""

import json
import shutil
import signal
import subprocess
import sys
import time
from contextlib import chdir

import pytest

from mivfl import load
from mivfl_flwr.config.files import FileOptions
from mivfl_flwr.config.run import RunConfig
from mivfl_flwr.io.partition import demo_tables
from mivfl_flwr.io.results import read_metrics
from mivfl_flwr.local import direct
from mivfl_flwr.party.responder import simulated_party
from mivfl_flwr.server.jobs.dispatch import job_for
from simulations.engines.flower import flwr_run, superlink
from simulations.engines.offline import offline_environment
from simulations.engines.processes import started
from tests.documents import commands
from tests.processes import Family
from tests.support import ROOT, assert_same, lenders, mivfl, read, same_output

pytestmark = pytest.mark.flower


def test_a_failing_party_fails_the_command_and_leaves_no_run(tmp_path):
    federation = lenders()
    federation.tables["telco"] = federation.tables["telco"][["id"]]
    labels, parties = federation.write(tmp_path / 'it\'s a "data", set')
    flags = ["--engine", "simulation", "--out", "runs/run"]
    done = mivfl("train", *labels, *parties, *flags, home=tmp_path)
    assert done.returncode == 1
    assert "Error: Party 'telco': " in done.stderr
    assert "no column that can be a feature" in " ".join(done.stderr.split())
    assert "Traceback" not in done.stderr
    assert list((tmp_path / "runs").iterdir()) == []


@pytest.mark.skipif(sys.platform == "win32", reason="it has no SIGHUP")
def test_a_closed_terminal_and_more_ctrl_c_leave_no_process_and_no_folder(trained, tmp_path):
    command = ["mivfl", "train", *trained.labels, *trained.parties, "--engine=simulation"]
    command += ["--out", tmp_path / "runs/run"]
    with started(command, offline_environment(tmp_path), subprocess.DEVNULL) as process:
        family = Family(process.pid)
        while "raylet" not in family.running():
            time.sleep(0.2)
            assert process.poll() is None
        process.send_signal(signal.SIGHUP)
        while process.poll() is None:
            family.running()
            time.sleep(0.1)
            process.send_signal(signal.SIGINT)
    assert family.survivors() == []
    assert list((tmp_path / "runs").iterdir()) == []


@pytest.fixture(scope="module")
def link(tmp_path_factory):
    """One SuperLink for several runs: the folder in which it started, and its environment."""
    with chdir(home := tmp_path_factory.mktemp("link")), superlink(home) as environment:
        yield home, environment


def test_the_readmes_two_runs_of_the_checkout_give_what_the_local_engine_gives(link, tmp_path):
    home, environment = link
    # Flower lists every file of an app, and those of .venv take it several seconds for each run.
    shutil.copytree(ROOT, checkout := tmp_path / "checkout", ignore=shutil.ignore_patterns(".*"))
    activate, (_, exported), *lines = [*commands("README.md")][2:6]
    assert activate == ["source", ".venv/bin/activate"]
    for line in lines:
        subprocess.run(
            line, cwd=checkout, env=environment | dict([exported.split("=")]), check=True
        )
    runs = {read_metrics(run)["method"]: run for run in (home / "runs").glob("[0-9]*")}
    assert runs.keys() == {"scorecard", "fast"}
    for run in runs.values():
        assert set(read(run / "explanations.csv")["party"]) == {"party-1", "party-2"}
        assert "Verdict" in (run / "report.html").read_text()  # its templates are in the bundle

    tables = dict(zip(("party-1", "party-2"), demo_tables(2)[1], strict=True))
    for method, run in runs.items():
        job, local = job_for(RunConfig.read({"method": method})), tmp_path / method
        job.run(direct({p: simulated_party(p, t, local, FileOptions()) for p, t in tables.items()}))
        job.write(local)
        same_output(local, run, ("predictions", "explanations", "split", "overlaps"))
        for figure in ("round_trips", "bytes") if method == "fast" else ("round_trips",):
            assert read_metrics(local)[figure] == read_metrics(run)[figure]
        assert_same(load(run).explain(tables), load(local).explain(tables), exact=False)


def test_an_existing_app_keeps_its_handler_and_its_mod(link):
    home, environment = link
    audit = home / "runs/existing-app.audit.json"
    flwr_run(ROOT / "examples/existing-app", environment, None, out=audit)
    metrics = json.loads((home / "runs/existing-app/metrics.json").read_text())
    assert metrics["test"]["selected"]["auroc"] > 0.95
    audits = json.loads(audit.read_text())
    assert audits == [metrics["round_trips"] + 1] * 2
