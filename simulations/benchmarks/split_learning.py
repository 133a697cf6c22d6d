"""Plain split learning: a full batch, one exchange for embeddings and one for gradients.

The parties' networks and the server's form one graph here, which gives the same weights.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as loss

from mivfl_flwr.methods.networks.tensors import repeatable
from mivfl_flwr.server.labels.splits import TEST, TRAIN, VALIDATION
from simulations.datasets.vertical import VerticalData

WIDTH = 64
RATES = (0.01, 0.03)  # of Adam: Flower's example has the first
PATIENCE = 50  # steps

Point = tuple[int, int, float]
"""Exchanges, bytes and test AUROC."""


class SplitNetwork(nn.Module):
    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.widths = widths
        self.parties = nn.ModuleList(_mlp(width, WIDTH) for width in widths)
        self.server = _mlp(WIDTH * len(widths), 1)

    def forward(self, inputs: Tensor) -> Tensor:
        pairs = zip(self.parties, inputs.split(self.widths, 1), strict=True)
        return torch.as_tensor(self.server(torch.cat([party(x) for party, x in pairs], 1)))[:, 0]


def tuned(data: VerticalData, split: NDArray[Any], seed: int, steps: int) -> list[Point]:
    """Return the curve of the learning rate that reaches the lowest validation loss."""
    curves = []
    for rate in RATES:
        with repeatable(seed):
            curves.append(list(_train(data, split, rate, steps)))
    return [point for _, point in min(curves, key=lambda curve: min(curve)[0])]


def _train(
    data: VerticalData, split: NDArray[Any], rate: float, steps: int
) -> Iterator[tuple[float, Point]]:
    table = data.features[list(np.concatenate(data.party_columns))].to_numpy(np.float32)
    scaled = (table - table[split == TRAIN].mean(0)) / table[split == TRAIN].std(0)
    x, y = torch.tensor(scaled).clamp(-5, 5), torch.tensor(data.labels).float()
    network = SplitNetwork([len(hand) for hand in data.party_columns])
    optimiser, losses = torch.optim.Adam(network.parameters(), rate), []
    size = 2 * 4 * WIDTH * len(data.party_columns) * int((split == TRAIN).sum())
    for step in range(1, steps + 1):
        optimiser.zero_grad()
        loss(network(x[split == TRAIN]), y[split == TRAIN]).backward()
        optimiser.step()
        with torch.no_grad():
            losses.append(loss(network(x[split == VALIDATION]), y[split == VALIDATION]).item())
            auroc = float(roc_auc_score(y[split == TEST], network(x[split == TEST])))
        yield losses[-1], (1 + 2 * step, step * size, auroc)  # the first aligns the rows
        if step - np.argmin(losses) > PATIENCE:
            return


def _mlp(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, WIDTH), nn.ReLU(), nn.Linear(WIDTH, outputs))
