"""Grounds to believe a model and its explanations, from the test rows and their labels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server.evaluation import scoring
from mivfl_flwr.server.labels.target import Target
from mivfl_flwr.server.model import ServerModel
from mivfl_flwr.server.state import ExplainedRows

BANDS = 10

Metrics = dict[str, Any]


def of_predictions(target: Target, logits: dict[str, NDArray[Any]], truth: NDArray[Any]) -> Metrics:
    """Return each predictor's intervals, and the calibration and warnings of the model's own."""
    score, intervals = scoring.headline(target), {}
    for name, z in logits.items():
        intervals[name] = {
            n: scoring.interval(d) for n, d in scoring.resampled(target, z, truth).items()
        }
    better = (bounds := intervals[m.ALL][score]) and bounds[0] > 0.5 * (score == "auroc")
    text = "The model is no better than chance on the test rows, so its reasons mean nothing."
    return {
        "score": score,
        "loss": scoring.error(target),
        "intervals": intervals,
        "calibration": calibration(target, logits[m.ALL], truth),
        "warnings": [] if better else [{"kind": "chance", "text": text}],
    }


def calibration(target: Target, logits: NDArray[Any], labels: NDArray[Any]) -> Metrics:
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
    order = np.argsort(said, kind="stable")
    bands = [
        {
            "rows": len(rows),
            "predicted": float(said[rows].mean()),
            "observed": float(seen[rows].mean()),
        }
        for rows in np.array_split(order, int(np.clip(len(order) // 20, 1, BANDS)))
    ]
    gap = sum(band["rows"] * abs(band["predicted"] - band["observed"]) for band in bands)
    return {"error": gap / len(order), "bands": bands}


def of_parties(model: ServerModel, explained: ExplainedRows) -> dict[str, Metrics]:
    """Return each party's share of the reasons' importance, and whose columns it repeats."""
    weights = (explained.importances * explained.given).ravel()
    totals = np.bincount(model.owners()[explained.slots.ravel()], weights, len(model.parties))
    metrics = {}
    for party, total in zip(model.parties, totals, strict=True):
        keepers = [model.columns[model.columns[i].keeper].party for i in model.positions(party)]
        others = [keeper for keeper in keepers if keeper != party]
        metrics[party] = {
            "share": float(total / (totals.sum() or 1)),
            "columns": len(keepers),
            "copies": len(others),
            "copy_of": list(dict.fromkeys(others)),
            "verdict": "copy" if others == keepers else None,
        }
    return metrics


def party_warnings(parties: dict[str, Metrics], rows: int) -> list[dict[str, str]]:
    texts = []
    for party, found in parties.items():
        if found["verdict"] == "copy":
            holders = " and ".join(map(repr, found["copy_of"]))
            texts.append(
                f"Party {party!r} adds nothing: each of its columns is a copy of one at {holders}."
            )
        elif found["verdict"] == "nothing":
            texts.append(
                f"Party {party!r} adds nothing to the others, "
                f"as far as {rows:,} test rows can show."
            )
    return [{"kind": "party", "text": text} for text in texts]
