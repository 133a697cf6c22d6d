"""How far a later month's scores and reasons have moved from training's test rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr import messages as m

from . import scoring
from .model import Reference
from .state import State

BANDS = 10
FEWEST_ROWS = 100  # below which chance alone moves the figures
SHIFTED = 0.25  # the population stability index at which lenders usually act
REASONS_SHIFTED = 0.2
MOVERS = 5


def reference(state: State, test: scoring.Scores) -> Reference:
    """Summarise the test rows. No row can be read back from it."""
    logits = state.findings.logits[m.ALL]
    cuts = np.unique(np.quantile(logits, np.arange(1, BANDS) / BANDS))
    edges = cuts.tolist() if logits.shape[1] == 1 else []
    return Reference(
        edges=edges,
        bands=_bands(logits, edges).tolist(),
        reasons=_reasons(state).tolist(),
        test=test,
    )


def measure(state: State) -> dict[str, Any] | None:
    """Return the drift, if there are rows enough. Reasons compare only if chosen alike."""
    model, findings = state.model, state.findings
    if (then := model.reference) is None or len(findings.ids) < FEWEST_ROWS:
        return None
    least = 0.5 / len(findings.ids)
    now, before = (
        np.maximum(s, least) for s in (_bands(findings.logits[m.ALL], then.edges), then.bands)
    )
    drift: dict[str, Any] = {
        "scores": float((now - before) @ np.log(now / before)),
        "reasons": None,
    }
    if findings.toward is None and findings.slots.shape[1] == model.k:
        change, leads = _reasons(state) - then.reasons, [model.columns[i] for i in model.leads()]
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


def remarks(drift: dict[str, Any] | None) -> list[str]:
    notes = []
    if drift and drift["scores"] > SHIFTED:
        notes.append(
            f"Warning: scores have shifted since training (stability index {drift['scores']:.2f})."
        )
    if drift and (drift["reasons"] or 0) > REASONS_SHIFTED:
        notes.append(f"Warning: {drift['reasons']:.0%} of the reasons have moved since training.")
    return notes


def _bands(logits: NDArray[Any], edges: list[float]) -> NDArray[np.float64]:
    several = logits.shape[1] > 1
    places = logits.argmax(1) if several else np.searchsorted(edges, logits[:, 0])
    return np.bincount(places, minlength=max(logits.shape[1], len(edges) + 1)) / len(logits)


def _reasons(state: State) -> NDArray[np.float64]:
    """Return each slot's share. A text's positions say nothing, so they count as its first."""
    model = state.model
    firsts = {party: model.positions(party)[0] for party in model.writers()}
    places = [firsts.get(model.columns[i].party, i) for i in model.leads()]
    slots = np.searchsorted(model.leads(), places)[state.findings.slots[state.findings.given]]
    return np.bincount(slots, minlength=len(state.model.leads())) / max(len(slots), 1)
