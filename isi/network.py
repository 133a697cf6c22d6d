"""The paper's network, and one update of Algorithm 1.

Outputs and targets are (n, C), with C = 1 unless there are more than two classes.
"""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

Link = Literal["identity", "sigmoid", "softmax"]


def activate(link: Link, scores: Tensor) -> Tensor:
    """Turn scores into soft outputs."""
    if link == "identity":
        return scores
    return scores.sigmoid() if link == "sigmoid" else scores.softmax(1)


def loss(link: Link, scores: Tensor, targets: Tensor) -> Tensor:
    """Return the mean loss whose gradient by the scores is (outputs - targets) / n."""
    if link == "identity":
        return functional.mse_loss(scores, targets) / 2
    if link == "sigmoid":
        return functional.binary_cross_entropy_with_logits(scores, targets)
    return functional.cross_entropy(scores, targets)


@dataclass(frozen=True)
class Network:
    """One tanh hidden layer. The weights are plain tensors, so a fitted model pickles."""

    first: Tensor  # (p, H)
    first_bias: Tensor  # (H,)
    second: Tensor  # (H, C)
    second_bias: Tensor  # (C,)

    @classmethod
    def random(cls, inputs: int, hidden: int, outputs: int, random: np.random.RandomState) -> Self:
        def layer(rows: int, columns: int, scale: float) -> Tensor:
            return torch.tensor(random.normal(0, scale / np.sqrt(rows), (rows, columns)))

        first, second = layer(inputs, hidden, 0.5), layer(hidden, outputs, 0.1)
        return cls(first, torch.tensor(random.normal(0, 0.5, hidden)), second, 0 * second[0])

    def __call__(self, x: Tensor) -> Tensor:
        """Return the scores (n, C) for standardised inputs (n, p)."""
        hidden = torch.addmm(self.first_bias, x, self.first).tanh()
        return torch.addmm(self.second_bias, hidden, self.second)

    def weights(self) -> list[Tensor]:
        return [self.first, self.first_bias, self.second, self.second_bias]

    def to(self, device: torch.device | str, dtype: torch.dtype, *, learn: bool = False) -> Self:
        moved = (weight.detach().to(device, dtype, copy=True) for weight in self.weights())
        return type(self)(*(weight.requires_grad_(learn) for weight in moved))

    def update(self, scores: Tensor, fitted: Tensor, targets: Tensor, rate: float) -> None:
        """Step down the loss's gradient, with `fitted` in place of the network's outputs.

        These are lines 8 to 10 of Algorithm 1. `scores` must come from this network.
        """
        gradients = torch.autograd.grad(scores, self.weights(), (fitted - targets) / len(targets))
        with torch.no_grad():
            for weight, gradient in zip(self.weights(), gradients, strict=True):
                weight.sub_(gradient, alpha=rate)
