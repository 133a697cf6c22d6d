"""Local steps: a party trains for many steps on the feedback of one exchange."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from mivfl_flwr.config.settings import Task
from mivfl_flwr.models import objectives
from mivfl_flwr.models.descent import minimise
from mivfl_flwr.models.rows import Rows

BATCH = 256
ANCHOR = 0.003  # cost of moving an embedding, which the linearisation cannot follow far
# The group lasso on features, in standard errors of the gradient, by the number of rows.
SPARSITY = ([3000, 30_000], [0.6, 1.5])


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
