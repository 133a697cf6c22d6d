"""What logits mean for each kind of target.

Logits and targets are both (n, C), with C = 1 unless there are more than two classes.
Targets may be soft. Regression targets are standardised.
"""

import torch
from torch import Tensor
from torch.nn import functional

from mivfl_flwr.config.settings import Task


def loss(task: Task, logits: Tensor, targets: Tensor, reduction: str = "mean") -> Tensor:
    """Return the mean cross-entropy, or half the mean squared error."""
    if task == "regression":
        return functional.mse_loss(logits, targets, reduction=reduction) / 2
    if targets.numel() and (targets.min() < 0 or targets.max() > 1):
        losses = _randomised_loss(logits, targets)
        return losses.mean() if reduction == "mean" else losses
    if task == "binary":
        return functional.binary_cross_entropy_with_logits(logits, targets, reduction=reduction)
    return functional.cross_entropy(logits, targets, reduction=reduction)


def _randomised_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Return each row's negative log-likelihood of its randomised label: (n,).

    Such labels come as unbiased targets, which overshoot 0 and 1. Against those the usual
    cross-entropy has no lower bound, and a network would run away.
    """
    if logits.shape[1] == 1:
        logits, targets = functional.pad(logits, (1, 0)), torch.cat([1 - targets, targets], 1)
    overshoot = -targets.amin(1)
    agreeing = logits.softmax(1).gather(1, targets.argmax(1, keepdim=True))[:, 0]
    return (logits.shape[1] * overshoot).log1p() - (agreeing + overshoot).log()


def mean_loss(task: Task, logits: Tensor, targets: Tensor, weights: Tensor | None) -> Tensor:
    """Return the `loss` of rows with weights (n,), whose mean is about 1."""
    if weights is None:
        return loss(task, logits, targets)
    return loss(task, logits, targets, "none").ravel() @ weights / len(weights)


def expectation(task: Task, logits: Tensor) -> Tensor:
    """Return the predicted targets: (n, C)."""
    if task == "binary":
        return logits.sigmoid()
    return logits.softmax(1) if task == "multiclass" else logits


def base_logits(task: Task, targets: Tensor) -> Tensor:
    """Return the best logits for a row of which nothing is known: (C,)."""
    mean, least = targets.mean(0), 0.5 / len(targets)  # noise can push a share below zero
    if task == "binary":
        return mean.logit(eps=least)
    return mean.clamp_min(least).log() if task == "multiclass" else mean


def verdict(logits: Tensor, toward: int | None = None) -> Tensor:
    """Return the one number per row that explanations account for: (n,).

    It is the single logit, or the log-odds of the predicted class against the rest.
    `toward` names another class, or with 0 turns the single logit round.

    >>> verdict(torch.tensor([[0.1, 0.8, 0.1]]).log()).exp().round().item()
    4.0
    """
    if logits.shape[1] == 1:
        return -logits[:, 0] if toward == 0 else logits[:, 0]
    return log_odds(logits, verdict_classes(logits, toward))


def verdict_classes(logits: Tensor, toward: int | None = None) -> Tensor:
    """Return the class whose log-odds is each row's verdict: (n,)."""
    return logits.argmax(1) if toward is None else torch.full((len(logits),), toward)


def log_odds(logits: Tensor, classes: Tensor) -> Tensor:
    """Return a class's log-odds against the rest: (..., C) and (...) -> (...)."""
    chosen = classes[..., None].expand(*logits.shape[:-1], 1)
    return logits.gather(-1, chosen)[..., 0] - logits.scatter(-1, chosen, -torch.inf).logsumexp(-1)
