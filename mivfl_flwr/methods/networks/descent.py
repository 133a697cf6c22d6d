"""Gradient descent by AdamW."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.optim.adamw import adamw

from mivfl_flwr.methods.networks.tensors import batches

WARM_UP = 4  # steps: a new optimiser's first ones move every weight by the full rate


class AdamW:
    """torch's AdamW update, without `torch.optim.Optimizer`.

    That class imports torch's compiler, which would cost a deployed party two seconds
    for every message.
    """

    def __init__(self, parameters: Iterable[Tensor], decay: float = 0.0) -> None:
        self.parameters = list(parameters)
        self.decay = decay
        self.means = [torch.zeros_like(p) for p in self.parameters]
        self.squares = [torch.zeros_like(p) for p in self.parameters]
        self.counts = [p.new_zeros(()) for p in self.parameters]

    def step(self, loss: Tensor, rate: float) -> None:
        """Take one step down the gradient of `loss`."""
        gradients = torch.autograd.grad(
            loss, self.parameters, retain_graph=True, materialize_grads=True
        )
        with torch.no_grad():
            adamw(
                self.parameters,
                [gradient.contiguous() for gradient in gradients],
                self.means,
                self.squares,
                [],
                self.counts,
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=rate,
                weight_decay=self.decay,
                eps=1e-8,
                maximize=False,
            )


def step_once(
    module: nn.Module, loss: Tensor, rate: float, moments: NDArray[Any] | None
) -> NDArray[Any]:
    """Take one step with an optimiser that is stored between steps, and return its state vector."""
    optimiser = AdamW(module.parameters())
    state = [*optimiser.means, *optimiser.squares, *optimiser.counts]
    if moments is not None:
        stored = torch.tensor(moments).split([part.numel() for part in state])
        for part, saved in zip(state, stored, strict=True):
            part.copy_(saved.view_as(part))
    optimiser.step(loss, rate)
    return torch.cat([part.ravel() for part in state]).numpy(force=True)


def minimise(
    module: nn.Module,
    loss: Callable[[Tensor], Tensor],
    *,
    rows: int,
    batch: int,
    steps: int,
    rate: float,
    decay: float = 0.0,
) -> None:
    """Lower `loss(row positions)` over shuffled batches, as the rate falls to zero."""
    optimiser = AdamW((p for p in module.parameters() if p.requires_grad), decay)
    module.train()
    for step, positions in enumerate(batches(rows, batch, steps)):
        optimiser.step(loss(positions), rate * min((step + 1) / WARM_UP, 1) * (1 - step / steps))
    module.eval()
