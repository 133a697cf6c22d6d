"""Turn a finished job's state into the figures of metrics.json and summary.json."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr import messages as m

from . import drift, evidence, scoring
from .labels import Labels, Target
from .splits import SPLIT_NAMES
from .state import State

Figures = dict[str, Any]


def of_any_job(state: State, action: str) -> Figures:
    """Return who took part, on which rows, and at what cost."""
    model, alignment = state.model, state.alignment
    aligned, complete = int(alignment.used.sum()), int(alignment.complete().sum())
    return {
        "action": action,
        "model": model.id,
        "task": model.target.task,
        "target": model.target.name,
        "classes": model.target.classes,
        "positive_class": model.target.positive,
        "k": state.findings.slots.shape[1] if state.findings.slots.ndim > 1 else model.k,
        "rows": {
            "aligned": aligned,
            "dropped": len(alignment.ids) - aligned,
            "partial": aligned - complete,
        },
        "parties": {
            party: {
                "rows": size,
                "lacked": len(alignment.ids) - alignment.count(party),
                "dropped": size - alignment.among(alignment.used).count(party),
            }
            for party, size in alignment.sizes.items()
        },
        "away": state.away,
        "formats": alignment.formats,
        "options": {
            name: {key: value for key, value in own.items() if key != "policy"}
            for name, own in model.files.items()
        },
        "loose_ids": model.loose_ids,
        "dataset": state.dataset,
        "file_dates": {"parties": state.modified},
        "privacy": {
            "alignment": "psi" if alignment.private else "plain",
            "label_epsilon": model.settings.label_epsilon or "off",
            "parties": {
                party: terms.model_dump() | {"sketch_key": terms.sketch_key is not None}
                for party, terms in alignment.terms.items()
            },
        },
        "round_trips": state.round_trips,
        "bytes": state.bytes,
        "seconds": round(state.seconds, 2),
        "notes": [*state.notes],
    }


def of_matching(state: State, labels: Labels, action: str) -> Figures:
    """Add how the labels differ between the rows that all parties hold and the rest."""
    figures, alignment = of_any_job(state, action), state.alignment
    figures["rows"]["unlabelled"] = labels.unlabelled
    figures["file_dates"]["labels"] = labels.modified
    rates = _label_rates(state.model.target, labels.of(alignment.ids), alignment.complete())
    return figures | {"label_rates": rates}


def of_training(state: State, labels: Labels) -> Figures:
    """Add the split, the test scores and the evidence."""
    figures, model, split = of_matching(state, labels, "train"), state.model, state.alignment.split
    figures["rows"] |= {name: int((split == code).sum()) for code, name in enumerate(SPLIT_NAMES)}
    truth = labels.of(state.findings.ids)
    return figures | {
        **_scores(state, truth, np.arange(len(truth))),
        "evidence": evidence.gather(state, truth),
        "settings": model.settings.model_dump(mode="json", exclude={"label_secret"}),
        "columns": [
            c.model_dump(include={"party", "name", "type", "muted"}) for c in model.columns
        ],
        "validation_loss": state.losses,
    }


def of_explaining(state: State, outcomes: Mapping[str, Any] | None) -> Figures:
    """Add the drift and, given later labels, how the predictions fared."""
    figures, moved = of_any_job(state, "explain"), drift.measure(state)
    figures |= {"toward": state.findings.toward, "drift": moved}
    figures["notes"] += drift.remarks(moved)
    if outcomes is None:
        return figures
    target, alignment, reference = state.model.target, state.alignment, state.model.reference
    rows, truth = _labelled(target, state.findings.ids, outcomes)
    wanted, labels = _labelled(target, alignment.ids, outcomes)
    figures["rows"] |= {"test": len(rows), "unlabelled": len(state.findings.ids) - len(rows)}
    figures["label_rates"] = _label_rates(target, labels, alignment.complete()[wanted])
    figures["training_test"] = reference.test if reference else None
    if not len(rows):
        figures["notes"].append("Warning: none of the rows that were scored has a label.")
        return figures | {"test": {}}
    logits = state.findings.logits[m.ALL][rows]
    intervals = {
        n: scoring.interval(d) for n, d in scoring.resampled(target, logits, truth).items()
    }
    found = {
        "intervals": {m.ALL: intervals},
        "calibration": evidence.calibration(target, logits, truth),
    }
    names = {"score": scoring.headline(target), "loss": scoring.error(target)}
    warnings = {"warnings": evidence.against_chance(names | found)}
    return figures | _scores(state, truth, rows) | {"evidence": names | found | warnings}


def _scores(state: State, truth: NDArray[Any], rows: NDArray[Any]) -> Figures:
    target, logits = state.model.target, state.findings.logits
    figures = {"test": {n: scoring.score(target, z[rows], truth) for n, z in logits.items()}}
    complete = state.findings.complete()[rows]
    if 0 < complete.sum() < len(rows):
        figures["test_by_status"] = {
            name: scoring.score(target, logits[m.ALL][rows[part]], truth[part])
            for name, part in (("complete", complete), ("partial", ~complete))
        }
    return figures


def _labelled(
    target: Target, ids: list[str], outcomes: Mapping[str, Any]
) -> tuple[NDArray[np.int64], NDArray[Any]]:
    rows = [row for row, id_ in enumerate(ids) if outcomes.get(id_) is not None]
    dtype = float if target.task == "regression" else object
    return np.array(rows, np.int64), np.array([outcomes[ids[row]] for row in rows], dtype)


def _label_rates(target: Target, labels: NDArray[Any], matched: NDArray[Any]) -> Figures:
    def rates(own: NDArray[Any]) -> Figures:
        if target.task == "regression":
            return {"rows": len(own), "mean": float(own.mean()) if len(own) else None}
        shares = {name: count / len(own) for name, count in sorted(Counter(own).items())}
        return {"rows": len(own), "shares": shares}

    return {"matched": rates(labels[matched]), "unmatched": rates(labels[~matched])}
