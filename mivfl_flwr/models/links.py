"""What logits (n, C) mean for each kind of target. C is 1 unless there are over two classes."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.config.settings import Task

Matrix = NDArray[Any]
Family = Task | Literal["poisson"]  # which is for counts, and for amounts that are often zero

LARGEST_LOGARITHM = 30.0


def expectation(task: Family, logits: Matrix) -> Matrix:
    if task == "regression":
        return logits
    if task == "poisson":
        return np.asarray(np.exp(logits.clip(max=LARGEST_LOGARITHM)))
    return sigmoid(logits) if task == "binary" else softmax(logits, 1)


def curvatures(task: Family, expected: Matrix) -> Matrix:
    if task == "regression":
        return np.ones_like(expected)
    return np.asarray((expected if task == "poisson" else expected * (1 - expected)).clip(1e-4))


def losses(task: Family, logits: Matrix, targets: Matrix) -> Matrix:
    """Return each row's negative log-likelihood, but for a constant: (n,)."""
    if task == "regression":
        return np.asarray((logits - targets)[:, 0] ** 2 / 2)
    return np.asarray(partitions(task, logits)[:, 0] - (targets * logits).sum(1))


def partitions(task: Family, logits: Matrix) -> Matrix:
    """Return the part of each row's loss that needs no label: (n, 1)."""
    if task == "multiclass":
        return _log_total(logits)
    if task == "binary":
        return np.asarray(logits.clip(0) + np.log1p(np.exp(-abs(logits))))
    return expectation(task, logits) if task == "poisson" else np.asarray(logits * logits / 2)


def dispersion(task: Family, logits: Matrix, targets: Matrix) -> float:
    """Return the residuals' variance over what the model implies. Label noise raises it."""
    expected = expectation(task, logits)
    ratio = ((targets - expected) ** 2).sum() / curvatures(task, expected).sum()
    return float(max(ratio, 1e-6 if task == "regression" else 1))


def intercept(
    task: Family, logits: Matrix, mean: Matrix, weights: NDArray[Any] | None = None
) -> Matrix:
    """Return what to add to the logits (n, C) for the mean prediction to be `mean` (C,)."""
    if task == "regression":
        return np.asarray(mean - np.average(logits, 0, weights))
    if task == "poisson":
        now = np.average(expectation(task, logits), 0, weights)
        return np.asarray(np.log(mean.clip(1e-9) / now))
    mean, shift = mean.clip(0.5 / len(logits), 1 - 0.5 / len(logits)), np.zeros(len(mean))
    for _ in range(8):
        expected = expectation(task, logits + shift)
        now, slope = (np.average(x, 0, weights) for x in (expected, curvatures(task, expected)))
        change = ((mean - now) / slope).clip(-1, 1)
        shift += change * (1 - mean if task == "multiclass" else 1)
        if abs(change).max() < 1e-3:
            break
    return shift


def log_odds(logits: Matrix, classes: NDArray[Any]) -> Matrix:
    """Return the log-odds of each row's class (n,) against the rest.

    >>> np.exp(log_odds(np.log([[0.1, 0.8, 0.1]]), np.array([1]))).round().item()
    4.0
    """
    chosen = np.arange(logits.shape[1]) == classes[:, None]
    return np.asarray(logits[chosen] - _log_total(np.where(chosen, -np.inf, logits))[:, 0])


def sigmoid(logits: Matrix) -> Matrix:
    return np.asarray(1 / (1 + np.exp(-np.maximum(logits, -80))))


def softmax(logits: Matrix, axis: int) -> Matrix:
    shares = np.exp(logits - logits.max(axis, keepdims=True))
    return np.asarray(shares / shares.sum(axis, keepdims=True))


def _log_total(logits: Matrix) -> Matrix:
    top = logits.max(1, keepdims=True)
    return np.asarray(top + np.log(np.exp(logits - top).sum(1, keepdims=True)))
