"""Grounds to believe a model and its explanations, from the test rows and their labels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server.evaluation import scoring
from mivfl_flwr.server.labels.target import Target

BANDS = 10
FALSE_POSITIVE_RATES = np.linspace(0, 1, 51)  # at which the ROC curve is read

Metrics = dict[str, Any]


def of_predictions(
    target: Target,
    logits: dict[str, NDArray[Any]],
    truth: NDArray[Any],
    weights: scoring.RowWeights,
) -> Metrics:
    """Return each predictor's intervals, and the calibration and warnings of the model's own."""
    score, intervals = scoring.headline(target), {}
    for name, z in logits.items():
        intervals[name] = {
            n: scoring.interval(d) for n, d in scoring.resampled(target, z, truth, weights).items()
        }
    better = (bounds := intervals[m.ALL][score]) and bounds[0] > 0.5 * (score == "auroc")
    text = "The model is no better than chance on the test rows, so its reasons mean nothing."
    return {
        "score": score,
        "loss": scoring.error(target),
        "intervals": intervals,
        "calibration": calibration(target, logits[m.ALL], truth, weights),
        "roc": roc(target, logits[m.ALL], truth, weights),
        "warnings": [] if better else [{"kind": "chance", "text": text}],
    }


def against_random(judged: Metrics | None, choices: int) -> list[dict[str, str]]:
    """Warn unless the judge surely prefers the reasons to random columns.

    `choices` counts the columns that k leaves over. With none, there is nothing to choose.
    """
    if not (judged and choices) or judged["random"]["excess_interval"][0] > 0:
        return []
    text = (
        f"On {judged['rows']:,} test rows, the judge finds the reasons no better than a random "
        "choice of columns."
    )
    return [{"kind": "random", "text": text}]


def roc(
    target: Target, logits: NDArray[Any], labels: NDArray[Any], weights: scoring.RowWeights = None
) -> Metrics | None:
    """Return the ROC curve, or with several classes the mean of each one's against the rest."""
    if target.task == "regression":
        return None
    ranks = logits if target.task == "binary" else scoring.predicted(target, logits)
    weights, curves = np.ones(len(labels)) if weights is None else weights, []
    for truth, rank in zip(target.encode(labels).T, ranks.T, strict=True):
        places = np.unique(-rank, return_inverse=True)[1]  # tied rows count together
        false, true = (
            np.append(0, np.bincount(places, weights * side).cumsum())
            for side in (1 - truth, truth)
        )
        if false[-1] and true[-1]:
            curves.append(np.interp(FALSE_POSITIVE_RATES, false / false[-1], true / true[-1]))
    if not curves:
        return None
    return {
        "false_positive_rate": FALSE_POSITIVE_RATES.round(2).tolist(),
        "true_positive_rate": np.mean(curves, 0).round(4).tolist(),
    }


def calibration(
    target: Target, logits: NDArray[Any], labels: NDArray[Any], weights: scoring.RowWeights = None
) -> Metrics:
    """Set what was predicted beside what happened, in bands of equally many rows.

    With several classes that is the predicted class's probability, and how often it is right.
    """
    values = scoring.predicted(target, logits)
    if target.task == "regression":
        said, seen = values[:, 0], labels
    elif target.task == "binary":
        said = values[:, target.classes.index(target.positive or "")]
        seen = labels == target.positive
    else:
        said, seen = values.max(1), np.array(target.classes, object)[values.argmax(1)] == labels
    weights = np.ones(len(said)) if weights is None else weights + 1e-12
    order = np.argsort(said, kind="stable")
    bands = [
        {
            "rows": len(rows),
            "predicted": float(np.average(said[rows], weights=weights[rows])),
            "observed": float(np.average(seen[rows], weights=weights[rows])),
        }
        for rows in np.array_split(order, int(np.clip(len(order) // 20, 1, BANDS)))
    ]
    gap = sum(band["rows"] * abs(band["predicted"] - band["observed"]) for band in bands)
    return {"error": gap / len(order), "bands": bands}
