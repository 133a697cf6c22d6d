"""Bulk rounds: many steps of training on each side for one exchange."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from mivfl_flwr.maths import objectives
from mivfl_flwr.maths.descent import minimise
from mivfl_flwr.maths.networks import Head
from mivfl_flwr.maths.rows import Rows
from mivfl_flwr.settings import Task

BATCH = 256
ANCHOR = 0.003  # cost of moving an embedding, which the linearisation cannot follow far
# The group lasso on features, in standard errors of the gradient, by the number of rows.
SPARSITY = ([3000, 30_000], [0.6, 1.5])
WEIGHT_RATE = 0.05
LEAST_WEIGHT = 0.1  # a party with no weight would get no gradient, and never recover
STAND_IN_RATE, STAND_IN_DECAY = 0.02, 0.5
HEAD_STEPS = 20
HEAD_RATE = 0.01
# The interaction's weight decay is this over the number of rows, within limits. With less,
# it fits noise and takes over what a sum could do. With much more, it never leaves zero.
HEAD_DECAY, HEAD_DECAY_LIMITS = 10_000.0, (2.5, 7.0)
# A large table may show that one party switches another's columns. That takes a sharp head.
ENTANGLED, SHARP_DECAY = 0.15, 0.5
LARGE = 10_000  # training rows


def fit_party(
    predictor: nn.Module,
    rows: Rows,
    *,
    task: Task,
    targets: Tensor,
    logits: Tensor,
    weight: Tensor,
    jacobian: Tensor,
    parties: int,
    steps: int,
    rate: float,
) -> None:
    """Train one party's predictor on loss(z + M J (h_new - h_old)).

    `logits` z and `targets` are (n, C), and `jacobian` is (n, C, E). For the party's
    own logits, J is its `weight` (n or 1, 1). All M parties move at once, so each acts as if its
    move counted M times; that keeps the sum stable.
    A predictor with a `reliance()` method also pays for each feature that it reads.
    """
    width = logits.shape[1]
    weight = weight.expand(len(rows), 1)
    before, inputs = rows.outputs(predictor), rows.visible()
    residual = (objectives.expectation(task, logits) - targets).square().sum(1).mean().sqrt()
    price = float(np.interp(len(rows), *SPARSITY)) * residual / math.sqrt(len(rows))
    reliance = getattr(predictor, "reliance", lambda: torch.zeros(()))

    def loss(batch: Tensor) -> Tensor:
        move = predictor(inputs[batch], rows.mask[batch]) - before[batch]
        direct, embedded = move[:, :width], move[:, width:]
        shift = weight[batch] * direct + (jacobian[batch] * embedded[:, None]).sum(2)
        fit = objectives.loss(task, logits[batch] + parties * shift, targets[batch]) / parties
        total: Tensor = fit + ANCHOR * embedded.square().sum(1).mean() + price * reliance().sum()
        return total

    minimise(predictor, loss, rows=len(rows), batch=BATCH, steps=steps, rate=rate)


def fit_weights(head: Head, outputs: Sequence[Tensor], task: Task, targets: Tensor) -> None:
    """Fit the aggregation weights w_m to the parties' outputs, each (n, C + E).

    Damped moves leave the logits too small for many rounds. Left to the interaction, the
    correction comes with distortions that show up as false reasons.
    """
    head.requires_grad_(False).weights.requires_grad_()
    _fit(head, outputs, task, targets, WEIGHT_RATE, 0.0)
    head.weights.detach().clamp_(min=LEAST_WEIGHT)


def fit_interaction(head: Head, outputs: Sequence[Tensor], task: Task, targets: Tensor) -> None:
    """Fit the head's interaction to the parties' outputs, each (n, C + E)."""
    head.standardise(outputs)
    for name, parameter in head.named_parameters():
        parameter.requires_grad_(name not in ("weights", "stand_ins"))
    decay = np.clip(HEAD_DECAY / len(targets), *HEAD_DECAY_LIMITS)
    if len(targets) >= LARGE and entanglement(head, [h[:LARGE] for h in outputs]) > ENTANGLED:
        decay = SHARP_DECAY
    _fit(head, outputs, task, targets, HEAD_RATE, float(decay))


def fit_stand_ins(head: Head, outputs: Sequence[Tensor], task: Task, targets: Tensor) -> None:
    """Fit how the parties that are present make up for one that is not."""
    head.requires_grad_(False).stand_ins.requires_grad_()
    _fit(head, outputs, task, targets, STAND_IN_RATE, STAND_IN_DECAY)


@torch.no_grad()
def entanglement(head: Callable[[Sequence[Tensor]], Tensor], outputs: Sequence[Tensor]) -> float:
    """Return the largest share of the logits' variance that one party has only with others.

    Swap a party's outputs between two rows. If it merely adds to the rest, the sum of
    the two rows' logits stays the same.

    >>> a, b = torch.randn(2, 10_000, 1, generator=torch.Generator().manual_seed(0))
    >>> [round(entanglement(join, [a, b]), 1) for join in (sum, math.prod)]
    [0.0, 1.0]
    """
    logits, half = head(outputs), len(outputs[0]) // 2
    shares = []
    for party in range(len(outputs)):
        swapped = [h.roll(half, 0) if other == party else h for other, h in enumerate(outputs)]
        change = head(swapped) - logits
        shares.append((change + change.roll(half, 0)).var() / 4)
    return float(max(shares) / logits.var(0).mean().clamp_min(1e-12))


def _fit(
    head: Head, outputs: Sequence[Tensor], task: Task, targets: Tensor, rate: float, decay: float
) -> None:
    def loss(batch: Tensor) -> Tensor:
        return objectives.loss(task, head([h[batch] for h in outputs]), targets[batch])

    minimise(head, loss, rows=len(targets), batch=2048, steps=HEAD_STEPS, rate=rate, decay=decay)


def linearise(head: Head, outputs: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """Return the logits (n, C) and their Jacobian by each party's embedding (n, C, E)."""
    leaves = [h.detach().requires_grad_() for h in outputs]
    logits = head(leaves)
    by_logit = [torch.autograd.grad(z.sum(), leaves, retain_graph=True) for z in logits.unbind(1)]
    return logits.detach(), [
        torch.stack([gradient[:, head.logits :] for gradient in party], 1)
        for party in zip(*by_logit, strict=True)
    ]


def sensitivities(head: Head, outputs: Sequence[Tensor], toward: int | None = None) -> list[Tensor]:
    """Return the gradient of each row's verdict by each party's outputs: (n, C + E)."""
    leaves = [h.detach().requires_grad_() for h in outputs]
    return list(torch.autograd.grad(objectives.verdict(head(leaves), toward).sum(), leaves))
