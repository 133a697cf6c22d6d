"""Training on CUDA. Explaining is always on the CPU."""

import numpy as np
import pytest
import torch

from isi import ISIClassifier
from mivfl_flwr import PartyClient, Settings
from mivfl_flwr.local import direct
from mivfl_flwr.party.policy import SIMULATED
from mivfl_flwr.server.jobs.explaining import Explaining
from mivfl_flwr.server.jobs.training import Training
from tests.end_to_end.test_kinds import TEXT, planted
from tests.support import assert_same, lenders

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def allocations():
    return torch.cuda.memory_stats().get("allocation.all.allocated", 0)


@pytest.mark.parametrize(
    "settings",
    [{"absent": "score"}, {"method": "paper", "suppression": "adversarial", "steps": 60}],
)
def test_a_model_from_the_gpu_is_good_and_explains_without_it(tmp_path, settings):
    federation, before = lenders(1500), allocations()
    job = federation.job(k=3, **settings)
    on_gpu = {party: {"device": "cuda"} for party in federation.tables}
    job.run(direct(federation.clients(tmp_path, **on_gpu)))
    after = allocations()
    assert after > before
    assert job.results().metrics["test"]["all_features"]["auroc"] > 0.85
    again = Explaining(job.state.model, job.results().predictions["id"], None)
    again.run(direct(federation.clients(tmp_path)))
    assert_same(again.results(), job.results())
    assert allocations() == after


@pytest.mark.parametrize("settings", [{"rounds": 10}, {"method": "paper", "steps": 70}])
def test_images_and_texts_train_on_the_gpu(tmp_path, settings):
    labels, table, images, texts = planted(1200)
    clients = {
        name: PartyClient(name, data, tmp_path / name, reading=how, policy=SIMULATED, device="cuda")
        for name, data, how in (("a", table, None), ("b", images, None), ("c", texts, TEXT))
    }
    job = Training(labels, "y", clients, "id", Settings(**{"method": "fast", "k": 3} | settings))
    job.run(direct(clients))
    assert job.results().metrics["test"]["all_features"]["r2"] > 0.85


def test_isi_fits_on_the_gpu():
    x, before = np.random.default_rng(0).normal(size=(500, 4)), allocations()
    assert ISIClassifier(device="cuda").fit(x, x[:, 0] > 0).score(x, x[:, 0] > 0) > 0.95
    assert allocations() > before
