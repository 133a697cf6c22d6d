"""How far a later month's columns, scores and reasons have moved since training."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mivfl_flwr.notes import Note, warning
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server import cutoffs
from mivfl_flwr.server.evaluation import scoring
from mivfl_flwr.server.model import Reference, ServerModel
from mivfl_flwr.server.state import ExplainedRows
from mivfl_flwr.server.texts import comparable_slots

BANDS = 10
FEWEST_ROWS = 100  # below which chance alone moves the figures
SHIFTED = 0.25  # the population stability index at which lenders usually act
REASONS_SHIFTED = 0.2
MOVERS = 5


@dataclass(frozen=True)
class Counts:
    """All that is measured of rows without labels. The parts of a batch add up."""

    bands: NDArray[np.int64]  # rows in each band of scores, or predicted as each class
    reasons: NDArray[np.int64]  # in each slot
    flagged: int

    @classmethod
    def of(cls, model: ServerModel, explained: ExplainedRows, edges: list[float]) -> Self:
        logits = explained.logits[m.ALL]
        places = logits.argmax(1) if logits.shape[1] > 1 else np.searchsorted(edges, logits[:, 0])
        slots = comparable_slots(model)[explained.slots[explained.given]]
        return cls(
            np.bincount(places, minlength=max(logits.shape[1], len(edges) + 1)),
            np.bincount(slots, minlength=len(model.leads())),
            int(cutoffs.flagged(logits, model.cutoff or np.inf).sum()),
        )

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            self.bands + other.bands, self.reasons + other.reasons, self.flagged + other.flagged
        )

    @property
    def rows(self) -> int:
        return int(self.bands.sum())

    @property
    def reason_shares(self) -> NDArray[np.float64]:
        return np.asarray(self.reasons / max(self.reasons.sum(), 1))


def reference(model: ServerModel, explained: ExplainedRows, test: scoring.Scores) -> Reference:
    """Summarise the test rows. No row can be read back from it."""
    logits = explained.logits[m.ALL]
    cuts = np.unique(np.quantile(logits, np.arange(1, BANDS) / BANDS))
    edges = cuts.tolist() if logits.shape[1] == 1 else []
    counts = Counts.of(model, explained, edges)
    bands, reasons = (counts.bands / counts.rows).tolist(), counts.reason_shares.tolist()
    return Reference(edges=edges, bands=bands, reasons=reasons, test=test)


def measure(model: ServerModel, explained: ExplainedRows, counts: Counts) -> dict[str, Any] | None:
    """Return the drift, if there are rows enough. Reasons compare only if chosen alike."""
    if (then := model.reference) is None or counts.rows < FEWEST_ROWS:
        return None
    now, before = (
        np.maximum(s, 0.5 / counts.rows) for s in (counts.bands / counts.rows, then.bands)
    )
    drift: dict[str, Any] = {
        "scores": float((now - before) @ np.log(now / before)),
        "reasons": None,
    }
    if explained.toward is None and explained.slots.shape[1] == model.k:
        change = counts.reason_shares - then.reasons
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


def of_columns(model: ServerModel, figures: Mapping[str, list[m.ColumnDrift]]) -> pd.DataFrame:
    """Return drift.csv, from the parties' figures. It lacks those that they keep."""
    columns = {(column.party, column.name): column for column in model.columns}
    lines = [
        (party, found.name, found.missing, 1 - column.filled, found.unseen, found.stability)
        for party, summaries in figures.items()
        for found in summaries
        if (column := columns.get((party, found.name)))
    ]
    shares = ["missing", "missing_in_training", "unseen", "stability"]
    table = pd.DataFrame(lines, columns=["party", "feature", *shares])
    return table.astype(dict.fromkeys(shares, float)).round(6)
