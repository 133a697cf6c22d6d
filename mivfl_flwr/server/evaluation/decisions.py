"""What a cut-off does to rows whose outcomes are known. A bad row is one of the positive class."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.server.evaluation.evidence import Metrics

DECILES = 10


def measure(
    cutoff: float, chances: NDArray[Any], bad: NDArray[np.bool_], weights: NDArray[Any] | None
) -> Metrics:
    """Take each row's probability of being bad, and whether it was: (n,)."""
    from sklearn import metrics  # slow to import

    weights, flagged = np.ones(len(bad)) if weights is None else weights, chances >= cutoff
    table = metrics.confusion_matrix(bad, flagged, labels=[False, True], sample_weight=weights)
    cells = ("true_negatives", "false_positives", "false_negatives", "true_positives")
    found = {
        "cutoff": cutoff,
        "flagged_share": share(flagged, weights),
        "bad_rate_flagged": share(bad, weights * flagged),
        "bad_rate_passed": share(bad, weights * ~flagged),
        "confusion": dict(zip(cells, table.ravel().tolist(), strict=True)),
        "gini": None,
        "ks": None,
        "gains": _gains(chances, bad, weights),
    }
    if table.sum(1).all():
        false, true, _ = metrics.roc_curve(bad, chances, sample_weight=weights)
        found |= {
            "gini": 2 * float(metrics.auc(false, true)) - 1,
            "ks": float(abs(true - false).max()),
        }
    return found


def share(marks: NDArray[Any], weights: NDArray[Any]) -> float | None:
    return float(np.average(marks, weights=weights)) if weights.any() else None


def _gains(chances: NDArray[Any], bad: NDArray[np.bool_], weights: NDArray[Any]) -> list[Metrics]:
    """From the riskiest tenth down: its bad rate, and the share of all bad rows so far."""
    order = np.argsort(-chances, kind="stable")
    deciles = np.empty(len(order))
    deciles[order] = DECILES * (weights[order].cumsum() - weights[order] / 2) // weights.sum()
    return [
        {
            "decile": decile + 1,
            "rows": int((deciles == decile).sum()),
            "bad_rate": share(bad, weights * (deciles == decile)),
            "captured": share(deciles <= decile, weights * bad),
        }
        for decile in range(DECILES)
    ]
