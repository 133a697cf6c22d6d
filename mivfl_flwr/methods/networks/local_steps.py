"""Local steps: a party trains for many steps on the feedback of one exchange."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from mivfl_flwr.config.settings import Task
from mivfl_flwr.methods.networks import objectives
from mivfl_flwr.methods.networks.binned import BinnedPredictor
from mivfl_flwr.methods.networks.descent import minimise
from mivfl_flwr.methods.networks.rows import Rows

BATCH = 512
MOST_PASSES = 8  # over the rows in a round, past which a network learns a small table by heart
DECAY = 3000  # of the weights, over the number of rows
ANCHOR = 0.012  # the cost of moving an embedding, in residual variances
SPARSITY = 0.75  # the cost of a feature, in standard errors. It grows with the number of features.


@dataclass(frozen=True)
class LocalProblem:
    """Where the joint predictor stands on some rows, and how it depends on one party."""

    task: Task
    parties: int  # M
    rows: Rows
    targets: Tensor  # (n, C)
    row_weights: Tensor  # (n,)
    logits: Tensor  # (n, C): z
    weight: Tensor  # (n, 1): the slope of z by the party's logits
    jacobian: Tensor  # (n, C, E): and by its embedding

    def __getitem__(self, positions: Tensor) -> "LocalProblem":
        by_row = ("rows", "targets", "row_weights", "logits", "weight", "jacobian")
        return replace(self, **{name: getattr(self, name)[positions] for name in by_row})

    def residuals(self) -> Tensor:
        return self.targets - objectives.expectation(self.task, self.logits)


def fit_party(
    predictor: nn.Module, problem: LocalProblem, before: nn.Module, steps: int, rate: float
) -> None:
    """Train one party's predictor on loss(z + M J (h_new - h_old)), with h_old from `before`.

    All M parties move at once, so each acts as if its move counted M times; that keeps the sum
    stable. A predictor with a `reliance()` method also pays for each feature that it reads.
    """
    variance = problem.residuals().square().sum(1).mean().item()
    features, anchor = problem.rows.mask.shape[1], ANCHOR * variance
    price = SPARSITY * math.log(max(features, 3) / 2) * math.sqrt(variance / len(problem.rows))
    own = problem[torch.randperm(len(problem.rows))[: steps * BATCH]]
    old, inputs, width = own.rows.outputs(before), own.rows.visible(), own.logits.shape[1]
    network: Callable[[Tensor, Tensor], Tensor] = predictor
    if isinstance(predictor, BinnedPredictor):  # its bins need looking up only once
        inputs, additive = predictor.split(inputs, own.rows.mask)
        network, old = predictor.network, old - additive
        size, decay = BATCH, min(1, DECAY / len(problem.rows))
    else:  # it learns everything from nothing, which takes more steps
        size, decay = BATCH // 2, 0
        steps = min(3 * steps, MOST_PASSES * math.ceil(len(own.rows) / size))
    reliance = getattr(predictor, "reliance", lambda: torch.zeros(()))
    weighted = bool((own.row_weights != 1).any())
    columns = inputs, own.rows.mask, old, own.logits, own.targets, own.weight, own.jacobian

    def loss(batch: Tensor) -> Tensor:
        x, mask, start, z, y, weight, jacobian = (c.index_select(0, batch) for c in columns)
        counts = own.row_weights[batch] if weighted else None
        direct, embedded = (network(x, mask) - start).tensor_split([width], 1)
        shift = torch.addcmul((jacobian * embedded[:, None]).sum(2), weight, direct)
        fit = (
            objectives.mean_loss(own.task, z.add(shift, alpha=own.parties), y, counts) / own.parties
        )
        total: Tensor = fit + anchor / len(x) * embedded.square().sum() + price * reliance().sum()
        return total

    minimise(predictor, loss, rows=len(own.rows), batch=size, steps=steps, rate=rate, decay=decay)
