"""The formulas of MI-VFL as published (Xing et al.), with the numbers of its equations."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from mivfl_flwr.config.settings import Task
from mivfl_flwr.methods.networks import objectives
from mivfl_flwr.methods.networks.rows import Rows

HIDDEN = -50.0  # the log importance of a muted feature: nothing, but finite
SMALLEST_SHARE = 1e-4
STEEPNESS = 10.0


def local_importance(explainer: nn.Module, rows: Rows) -> Tensor:
    """Return log p(x_m,i | x_m): (n, d)."""
    scores: Tensor = explainer(rows.visible(), rows.inputs[:, :0])
    hidden = rows.mask == 0
    return scores.masked_fill(hidden, HIDDEN).log_softmax(1).masked_fill(hidden, HIDDEN)


def log_suppression(openness: Tensor) -> Tensor:
    """Return log a_m from the weight network's logits: (n, d).

    The sigmoid is steep, because the game's explainer can make up for a weight of 1e-5.
    """
    return functional.logsigmoid(-STEEPNESS * openness).clamp_min(HIDDEN)


def marginal_contributions(
    head: nn.Module, outputs: Sequence[Tensor], task: Task, targets: Tensor
) -> Tensor:
    """Return V(x) - V(x - x_m) of Definition 1: (n, M). It reads labels.

    A party is removed by replacing its outputs with their mean, since zero would also
    remove whatever part of the intercept it happens to carry.
    """

    def losses(parts: Sequence[Tensor]) -> Tensor:
        return objectives.loss(task, head(parts), targets, "none").reshape(len(targets))

    without = [
        losses([h.mean(0).expand_as(h) if other == party else h for other, h in enumerate(outputs)])
        for party in range(len(outputs))
    ]
    return torch.stack(without, 1) - losses(outputs)[:, None]


def shares(contributions: Tensor) -> Tensor:
    """Turn contributions (..., M) into p(x_m): clipped at zero, and summing to one."""
    return functional.normalize(
        functional.normalize(contributions.clamp_min(0), 1, -1) + SMALLEST_SHARE, 1, -1
    )


def global_importance(local: Sequence[Tensor], party_shares: Tensor) -> Tensor:
    """Return p(x_m,i) = p(x_m,i | x_m) p(x_m) of Eq. 2: logs (n, d_m) and (n, M) -> (n, D)."""
    pairs = zip(local, party_shares.unbind(1), strict=True)
    return torch.cat([log_p.exp() * share[:, None] for log_p, share in pairs], 1)


def explainer_loss(selected: Tensor, unselected: Tensor, weight: float, hinge: bool) -> Tensor:
    """Return L_p + λ (L_p - L_p̄) from the losses of Eq. 8 and 9. The hinge clips Eq. 10."""
    gap = selected - unselected
    return selected + weight * (gap.clamp_min(0) if hinge else gap)


def discrimination_loss(discriminator: nn.Module, representations: Sequence[Tensor]) -> Tensor:
    """Return the cross-entropy of telling whose each representation (n, R) is."""
    owners = torch.arange(len(representations)).repeat_interleave(len(representations[0]))
    return functional.cross_entropy(discriminator(torch.cat([*representations])), owners)


def same_row_loss(representations: Sequence[Tensor], anchor: int) -> Tensor:
    """Return how badly each party's rows are matched to the anchor party's by distance.

    Only what two parties both know can tell one row from the others in its batch.
    """
    fixed = representations[anchor]
    rows = torch.arange(len(fixed))
    losses = [
        functional.cross_entropy(2 * own @ fixed.T - fixed.square().sum(1), rows)
        for party, own in enumerate(representations)
        if party != anchor
    ]
    return sum(losses, fixed.new_zeros(()))
