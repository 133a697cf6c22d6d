"""The local engine: without torch for a scorecard, and without a fork where none is safe."""

import subprocess
import sys

import pytest
from torch import nn

import mivfl
from simulations.engines.offline import offline_environment
from tests.support import BRIEF, assert_same, lenders

WITHOUT_TORCH = """
import sys

class Refuse:
    def find_spec(self, name, *_):
        assert name != "torch"

sys.meta_path.insert(0, Refuse())
import mivfl_flwr.party.live, mivfl_flwr.serving.service
from mivfl.cli.main import app

parties = ["--party=bank=bank.csv", "--party=telco=telco.csv"]
flags = ["--labels=labels.csv", "--target=y", "--cutoff=0.3", "--out=run"]
app(["train", *flags, *parties], standalone_mode=False)
app(["explain", "run", "--out=later", *parties], standalone_mode=False)
"""

pytestmark = pytest.mark.side_by_side


def test_a_scorecard_trains_and_explains_without_torch(tmp_path):
    lenders(200).write(tmp_path)
    command, environment = [sys.executable, "-c", WITHOUT_TORCH], offline_environment(tmp_path)
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "later/notices.csv").exists()


def test_beside_a_gpu_parties_run_in_new_interpreters_with_the_same_result(monkeypatch):
    federation = lenders(200)
    del federation.tables["bureau"]
    options = BRIEF | {"networks": {"bank": lambda inputs, outputs: nn.Linear(inputs, outputs)}}
    forked = mivfl.train(federation.labels, "y", federation.tables, **options)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    monkeypatch.setattr("os.fork", lambda: pytest.fail("It forked."))
    assert_same(mivfl.train(federation.labels, "y", federation.tables, **options), forked)
