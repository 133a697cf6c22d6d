"""How far a later month's columns, scores and reasons have moved since training."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mivfl_flwr.notes import Note, warning
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server.evaluation import scoring
from mivfl_flwr.server.model import Reference, ServerModel
from mivfl_flwr.server.state import ExplainedRows
from mivfl_flwr.server.texts import comparable_slots

BANDS = 10
FEWEST_ROWS = 100  # below which chance alone moves the figures
SHIFTED = 0.25  # the population stability index at which lenders usually act
REASONS_SHIFTED = 0.2
MOVERS = 5


def reference(model: ServerModel, explained: ExplainedRows, test: scoring.Scores) -> Reference:
    """Summarise the test rows. No row can be read back from it."""
    logits = explained.logits[m.ALL]
    cuts = np.unique(np.quantile(logits, np.arange(1, BANDS) / BANDS))
    edges = cuts.tolist() if logits.shape[1] == 1 else []
    return Reference(
        edges=edges,
        bands=_bands(logits, edges).tolist(),
        reasons=_reasons(model, explained).tolist(),
        test=test,
    )


def measure(model: ServerModel, explained: ExplainedRows) -> dict[str, Any] | None:
    """Return the drift, if there are rows enough. Reasons compare only if chosen alike."""
    if (then := model.reference) is None or len(explained.ids) < FEWEST_ROWS:
        return None
    least = 0.5 / len(explained.ids)
    now, before = (
        np.maximum(s, least) for s in (_bands(explained.logits[m.ALL], then.edges), then.bands)
    )
    drift: dict[str, Any] = {
        "scores": float((now - before) @ np.log(now / before)),
        "reasons": None,
    }
    if explained.toward is None and explained.slots.shape[1] == model.k:
        change = _reasons(model, explained) - then.reasons
        leads = [model.columns[i] for i in model.leads()]
        drift["reasons"] = float(np.abs(change).sum() / 2)
        drift["movers"] = [
            {
                "party": leads[slot].party,
                "feature": "its words" if leads[slot].type == "word" else leads[slot].reason,
                "training": then.reasons[slot],
                "now": float(then.reasons[slot] + change[slot]),
            }
            for slot in np.argsort(-np.abs(change), kind="stable")[:MOVERS]
            if change[slot]
        ]
    return drift


def notes(drift: dict[str, Any] | None) -> list[Note]:
    texts = []
    if drift and drift["scores"] > SHIFTED:
        texts.append(f"scores have shifted since training (stability index {drift['scores']:.2f}).")
    if drift and (drift["reasons"] or 0) > REASONS_SHIFTED:
        texts.append(f"{drift['reasons']:.0%} of the reasons have moved since training.")
    return [warning("drift", text) for text in texts]


def of_columns(model: ServerModel, explained: ExplainedRows) -> pd.DataFrame:
    """Return drift.csv, from the parties' figures. It lacks those that they keep."""
    columns = {(column.party, column.name): column for column in model.columns}
    lines = [
        (party, found.name, found.missing, 1 - column.filled, found.unseen, found.stability)
        for party, summaries in explained.drift.items()
        for found in summaries
        if (column := columns.get((party, found.name)))
    ]
    shares = ["missing", "missing_in_training", "unseen", "stability"]
    table = pd.DataFrame(lines, columns=["party", "feature", *shares])
    return table.astype(dict.fromkeys(shares, float)).round(6)


def _bands(logits: NDArray[Any], edges: list[float]) -> NDArray[np.float64]:
    several = logits.shape[1] > 1
    places = logits.argmax(1) if several else np.searchsorted(edges, logits[:, 0])
    return np.bincount(places, minlength=max(logits.shape[1], len(edges) + 1)) / len(logits)


def _reasons(model: ServerModel, explained: ExplainedRows) -> NDArray[np.float64]:
    """Return each slot's share of the reasons."""
    slots = comparable_slots(model)[explained.slots[explained.given]]
    return np.bincount(slots, minlength=len(model.leads())) / max(len(slots), 1)
