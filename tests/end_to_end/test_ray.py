"""Shares of CPUs and GPUs, on a two-node Ray cluster that is told it has GPUs."""

import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from mivfl_flwr import MIVFLError
from simulations.engines.offline import offline_environment
from simulations.engines.processes import started
from simulations.engines.resources import Resources
from tests.support import lenders, mivfl, same_output


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--engine", "simulation", "--gpus", torch.cuda.device_count() + 1], "Lower --cpus or"),
        (["--engine", "simulation", "--cpus", 9999], "asks for 9999 CPU"),
        (["--engine", "simulation", "--gpus", "nan"], "gpus: "),
        (["--engine", "simulation", "--ray-address", "127.0.0.1"], "No Ray cluster answers"),
        (["--gpus", 0.5], "need --engine simulation"),
    ],
)
def test_a_share_that_cannot_be_had_is_refused(trained, tmp_path, command, flags, cause):
    flags = [*trained.labels, *trained.parties, *flags, "--out", tmp_path / "run"]
    status, text = command("train", *flags)
    assert status == 1
    assert cause in text


# `ray start` refuses a second node while Ray is bound to loopback.
CLUSTER = """
import signal
from ray.cluster_utils import Cluster
cluster = Cluster()
for _ in range(2):
    cluster.add_node(num_cpus=1, num_gpus=1, include_dashboard=False, object_store_memory=10**8)
print("Listening on", cluster.address)
signal.pause()
"""


@pytest.fixture
def cluster(tmp_path):
    with (
        # Ray records the address there. Left in its usual place, later runs would try to join it.
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        started(
            [sys.executable, "-c", CLUSTER],
            {**offline_environment(tmp_path), "RAY_TMPDIR": folder},
            subprocess.PIPE,
        ) as process,
    ):
        address = next(line for line in process.stdout if "Listening on" in line).split()[-1]
        assert address.startswith("127.0.0.1:")
        yield address


@pytest.mark.flower
def test_parties_and_tasks_get_their_shares_of_an_existing_cluster(cluster, tmp_path, command):
    labels, parties = lenders().write(tmp_path / 'it\'s a "data", set')
    assert command("train", *labels, *parties, "--rounds=2", "--out", tmp_path / "model")[0] == 0
    flags = [tmp_path / "model", *parties, "--toward=default", "--labels", labels[1]]
    assert command("explain", *flags, "--out", tmp_path / "local")[0] == 0
    flags += ["--out=run", "--engine", "simulation", "--ray-address", cluster]
    with pytest.raises(MIVFLError, match=r"at most 1 CPU\(s\) and 1 GPU\(s\)"):
        Resources(gpus=2, ray_address=cluster).check()

    resources, taken = Resources(gpus=0.25, ray_address=cluster), set()
    with resources.cluster(), ThreadPoolExecutor() as pool:
        import ray

        run = pool.submit(mivfl, "explain", *flags, "--gpus", 0.25, home=tmp_path)
        while not run.done():
            taken.add(2 - ray.available_resources().get("GPU", 0))
            time.sleep(0.5)
        ((_, share),) = resources.run([lambda: ray.get_runtime_context().get_assigned_resources()])
    assert run.result().returncode == 0, run.result().stderr
    same_output(tmp_path / "local", tmp_path / "run")
    assert max(taken) == 2 * 0.25  # Flower starts one actor on each node
    assert share == {"CPU": 1, "GPU": 0.25}
