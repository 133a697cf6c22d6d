"""Real SuperLinks, with `mivfl node` and with a plain SuperNode."""

import json
import ssl
import subprocess
import sys
from contextlib import ExitStack
from importlib import import_module

import httpx
import pytest
from flwr.proto.control_pb2 import ListRunsResponse

from mivfl_flwr import MIVFLError
from mivfl_flwr.config.run import RunConfig
from mivfl_flwr.io.results import Results
from simulations.engines.flower import flwr_run, write_connection
from simulations.engines.offline import offline_environment
from simulations.engines.processes import free_port, serving, started
from simulations.scaffold import OURS, write_project
from tests.serving.answers import assert_as_explained
from tests.support import ROOT, lenders, same_output

pytestmark = pytest.mark.flower

SETTINGS = {"method": "fast", "rounds": 2, "masked-rounds": 1, "explainer-steps": 10}
FLAGS = [f"--{key}={value}" for key, value in SETTINGS.items()]
BUNDLE = """
import os
from pathlib import Path

from mivfl_flwr.party import app as installed

app = installed.app
Path(os.environ["FLWR_HOME"], "written").touch()
"""


@pytest.fixture(scope="module", autouse=True)
def example(tmp_path_factory):
    """Start the example at once. It mostly waits for Flower, so the other test runs meanwhile."""
    folder, federation = tmp_path_factory.mktemp("example"), lenders()
    federation.tables = {"party-1": federation.tables["bank"]}
    labels, parties = federation.write(folder / "data")
    command = [sys.executable, ROOT / "examples/deployment/run.py", "--data", folder / "data"]
    command += ["--target=y", "--kill=node", "--out", folder / "out"]
    command += ["--set=label-epsilon='off'"]  # a deployed scorecard's noise cannot be repeated
    command += [f"--set={key}={value!r}" for key, value in SETTINGS.items()]
    with started(command, offline_environment(folder), subprocess.PIPE) as process:
        yield process, folder / "out", [*labels, *parties]


def test_a_bundles_code_runs_on_a_plain_supernode_and_not_behind_mivfl_node(
    tmp_path, command, monkeypatch
):
    """With a scorecard, for whose messages a plain SuperNode's new processes import no torch."""
    federation, programs = lenders(), {"bank": ["flower-supernode"], "telco": ["mivfl", "node"]}
    del federation.tables["bureau"]
    labels, parties = federation.write(tmp_path)
    run = tmp_path / "run"
    assert command("train", *labels, *parties, "--out", run)[0] == 0
    config = RunConfig(
        action="explain", model=run, ids=run / "predictions.csv", out=tmp_path / "explained"
    )
    monkeypatch.setitem(OURS, "clientapp", "shipped:app")
    write_project(app := tmp_path / "app", "shipped", config.flat())
    (app / "shipped.py").write_text(BUNDLE)

    environment, port = offline_environment(tmp_path), free_port()
    write_connection(tmp_path, port, {"insecure": True})
    with ExitStack() as stack:
        link = ["flower-superlink", "--insecure"]
        stack.enter_context(serving(link, environment, port, tmp_path / "link.log"))
        for party, program in programs.items():
            (home := tmp_path / party).mkdir()
            own = {
                "party": party,
                "data": f"{home}.csv",
                "state-dir": f"{run}/model/parties/{party}",
            }
            node = [*program, "--insecure", f"--superlink=127.0.0.1:{port}", "--host=127.0.0.1"]
            node += [f"--port={free_port()}", "--node-config"]
            node += [" ".join(f"{key}={json.dumps(value)}" for key, value in own.items())]
            stack.enter_context(
                started(node, environment | {"FLWR_HOME": str(home)}, sys.__stderr__.fileno())
            )
        flwr_run(app, environment, None, out=config.out)
    same_output(run, tmp_path / "explained")
    assert (tmp_path / "bank/written").exists()
    assert list((tmp_path / "bank").rglob("shipped.py"))
    assert not (tmp_path / "telco/written").exists()
    assert not list((tmp_path / "telco").rglob("shipped.py"))


def test_the_example_survives_a_killed_node_and_trains_and_serves_as_the_local_engine(
    example, tmp_path, command
):
    process, out, files = example
    said = process.communicate()[0]
    assert process.returncode == 0, said
    assert "Killing party-1" in said
    assert (out / "logs/party-1.log").read_text().count("SuperNode terminated gracefully") == 2
    assert command("train", *files, *FLAGS, "--out", tmp_path / "local")[0] == 0
    same_output(tmp_path / "local", out / "trained")
    same_output(tmp_path / "local", out / "explained")
    answer = json.loads(said.partition("/v1/explain\n")[2])
    assert answer["results"][0]["reasons"]
    assert_as_explained(answer["results"], Results.read(tmp_path / "local"))
    assert [path.name for path in (out / "trained/model").iterdir()] == ["server.safetensors"]
    assert [path.name for path in (out / "party-1").glob("*/*")] == ["party.safetensors"]


def test_with_tls_a_run_that_is_submitted_at_the_parties_address_is_refused(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples/deployment")
    with import_module("federation").Federation(tmp_path, tmp_path) as federation:
        federation.start_link()
        tls = ssl.create_default_context(cafile=tmp_path / "ca.crt")
        with httpx.Client(
            base_url=f"https://127.0.0.1:{federation.port}", verify=tls, trust_env=False
        ) as party:
            assert party.post("/v1/fleet/pull-messages").status_code != 403
            for path in (
                "/v1/control/start-run",
                "/v1/runtime/pull-task-input",
                "/docs",
                "/v1/fleet/%2E%2E/control/list-runs",
            ):
                assert party.post(path).status_code == 403
        write_connection(tmp_path, federation.port, {"root-certificates": str(tmp_path / "ca.crt")})
        with pytest.raises(MIVFLError, match="could not start the run"):
            federation.run({"out": str(tmp_path / "run")}, print)
        own = httpx.post(
            f"http://127.0.0.1:{federation.control_port}/v1/control/list-runs",
            trust_env=False,
            headers={"content-type": "application/protobuf"},
        )
        assert own.status_code == 200
        assert not ListRunsResponse.FromString(own.content).run_dict
