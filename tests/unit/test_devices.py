"""What a user's network needs on CUDA, as far as the CPU can show it."""

from contextlib import nullcontext
from unittest.mock import patch

import pytest
import torch
from torch import nn

from mivfl_flwr.methods.networks.language import DEPTH, TextPredictor
from mivfl_flwr.methods.networks.layers import WIDTH, OwnPredictor, through
from mivfl_flwr.methods.networks.tensors import repeatable
from mivfl_flwr.methods.networks.vision import ImagePredictor

GROUPS = torch.arange(4)


@pytest.mark.parametrize(
    "build",
    [
        lambda body: OwnPredictor(GROUPS, 1, 4, body),
        lambda body: ImagePredictor(GROUPS, GROUPS, (2, 2, 1), 1, 4, body),
        lambda body: TextPredictor(9, 20, 1, 4, body),
    ],
)
def test_a_module_that_was_built_beforehand_is_copied_to_the_device(build):
    ready = nn.utils.spectral_norm(nn.Linear(4, WIDTH))
    ready(torch.ones(1, 4))  # which leaves a weight that has a gradient's history
    with torch.device("meta"):
        predictor = build(lambda inputs, outputs: ready)
    assert {weight.device.type for weight in predictor.state_dict().values()} == {"meta"}
    assert {weight.device.type for weight in ready.parameters()} == {"cpu"}


class Recurrent(nn.GRU):
    def forward(self, words):
        self.had_cudnn = torch.backends.cudnn.enabled
        return super().forward(words)[1][0]


@pytest.mark.parametrize(
    ("training", "gradients", "cudnn"),
    [(True, True, True), (False, True, False), (False, False, True)],
)
def test_cudnn_is_not_asked_for_a_recurrent_gradient_in_evaluation_mode(training, gradients, cudnn):
    body = nn.Sequential(Recurrent(DEPTH, WIDTH, batch_first=True)).train(training)
    with torch.set_grad_enabled(gradients):
        through(body, torch.ones(2, 3, DEPTH))
    assert body[0].had_cudnn == cudnn
    assert torch.backends.cudnn.enabled


def test_a_step_on_cuda_asks_for_deterministic_kernels_and_puts_that_back(monkeypatch):
    def switches():
        return torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.benchmark

    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    with (
        patch.dict("os.environ") as environment,
        patch("torch.cuda.device_count", return_value=1),
        patch("torch.cuda.device", return_value=nullcontext()),
        patch("torch.cuda.manual_seed"),
        patch("torch.random.fork_rng", return_value=nullcontext()),
        repeatable(0, "cuda"),
    ):
        assert switches() == (True, False)
        assert "CUBLAS_WORKSPACE_CONFIG" in environment
    assert switches() == (False, True)
