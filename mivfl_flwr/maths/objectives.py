"""What logits mean for each kind of target.

Logits and targets are both (n, C), with C = 1 unless there are more than two classes.
Targets may be soft. Regression targets are standardised.
"""

import torch
from torch import Tensor
from torch.nn import functional

from mivfl_flwr.settings import Task


def loss(task: Task, logits: Tensor, targets: Tensor, reduction: str = "mean") -> Tensor:
    """Return the mean cross-entropy, or half the mean squared error."""
    if task == "binary":
        return functional.binary_cross_entropy_with_logits(logits, targets, reduction=reduction)
    if task == "multiclass":
        return functional.cross_entropy(logits, targets, reduction=reduction)
    return functional.mse_loss(logits, targets, reduction=reduction) / 2


def expectation(task: Task, logits: Tensor) -> Tensor:
    """Return the predicted targets: (n, C)."""
    if task == "binary":
        return logits.sigmoid()
    return logits.softmax(1) if task == "multiclass" else logits


def base_logits(task: Task, targets: Tensor) -> Tensor:
    """Return the best logits for a row of which nothing is known: (C,)."""
    mean = targets.mean(0)
    if task == "binary":
        return mean.logit(eps=1e-6)
    return mean.clamp_min(1e-6).log() if task == "multiclass" else mean


def verdict(logits: Tensor) -> Tensor:
    """Return the one number per row that explanations account for: (n,).

    It is the single logit, or the log-odds of the predicted class against the rest.

    >>> verdict(torch.tensor([[0.1, 0.8, 0.1]]).log()).exp().round().item()
    4.0
    """
    if logits.shape[1] == 1:
        return logits[:, 0]
    best, chosen = logits.max(1, keepdim=True)
    return best[:, 0] - logits.scatter(1, chosen, -torch.inf).logsumexp(1)
