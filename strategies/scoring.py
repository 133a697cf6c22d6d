"""Score predictions against labels."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn import metrics

from mivfl_flwr.maths import objectives

from .labels import Target


def predicted(target: Target, logits: NDArray[Any]) -> NDArray[np.float64]:
    """Return each class's probability (n, classes), or the value in its own units (n, 1)."""
    expected = np.asarray(objectives.expectation(target.task, torch.tensor(logits)), np.float64)
    if target.task == "regression":
        return target.mean + target.deviation * expected
    if target.task == "binary":
        return np.where(
            [name == target.positive for name in target.classes], expected, 1 - expected
        )
    return expected


def score(target: Target, logits: NDArray[Any], labels: NDArray[Any]) -> dict[str, float | None]:
    """Return the headline scores, with None for any that these rows cannot define.

    With several classes, AUROC and AUPRC are means over each class against the rest.
    """
    values = predicted(target, logits)
    if target.task == "regression":
        return {
            "r2": float(metrics.r2_score(labels, values)) if np.ptp(labels) else None,
            "rmse": float(metrics.root_mean_squared_error(labels, values)),
        }
    truths = target.encode(labels)
    ranks = logits if target.task == "binary" else values
    pairs = [(y, rank) for y, rank in zip(truths.T, ranks.T, strict=True) if 0 < y.mean() < 1]
    loss = objectives.loss(target.task, torch.tensor(logits), torch.tensor(truths).double())
    return {
        "auroc": _mean([metrics.roc_auc_score(*pair) for pair in pairs]),
        "auprc": _mean([metrics.average_precision_score(*pair) for pair in pairs]),
        "accuracy": _mean(list(np.array(target.classes, object)[values.argmax(1)] == labels)),
        "log_loss": loss.item(),
    }


def _mean(values: list[float]) -> float | None:
    return float(np.mean(values)) if values else None
