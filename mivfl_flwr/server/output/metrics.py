"""Turn a finished job's state into metrics.json and summary.json."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mivfl_flwr.config.files import LABELS
from mivfl_flwr.config.settings import DELTA
from mivfl_flwr.notes import warning
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server.evaluation import (
    decisions,
    drift,
    evidence,
    fairness,
    fidelity,
    parties,
    scoring,
)
from mivfl_flwr.server.evaluation.evidence import Metrics
from mivfl_flwr.server.labels.extras import Extras
from mivfl_flwr.server.labels.labels import Labels, Outcomes
from mivfl_flwr.server.labels.splits import SPLIT_NAMES
from mivfl_flwr.server.labels.target import Target
from mivfl_flwr.server.method import method_of
from mivfl_flwr.server.model import ServerModel
from mivfl_flwr.server.output import tables
from mivfl_flwr.server.state import State
from mivfl_flwr.version import __version__


def of_any_job(state: State, action: str) -> Metrics:
    """Return who took part, on which rows, and at what cost."""
    model, alignment = state.model, state.alignment
    aligned, complete = int(alignment.used.sum()), int(alignment.complete().sum())
    return {
        "action": action,
        "model": model.id,
        "method": model.settings.method,
        "version": __version__,
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "task": model.target.task,
        "target": model.target.name,
        "classes": model.target.classes,
        "positive_class": model.target.positive,
        "k": state.explained.slots.shape[1] if state.explained.slots.ndim > 1 else model.k,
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
            if name in (LABELS, *model.parties)
        },
        "loose_ids": model.loose_ids,
        "dataset": state.dataset,
        "file_dates": {"parties": state.modified},
        "privacy": {
            "alignment": "psi" if alignment.private else "plain",
            "label_epsilon": model.epsilon or model.settings.label_epsilon or "off",
            "label_delta": DELTA if model.epsilon else None,
            "label_epsilon_left": model.epsilon_left,
            "parties": {
                party: terms.model_dump() | {"sketch_key": terms.sketch_key is not None}
                for party, terms in alignment.terms.items()
            },
        },
        "round_trips": state.round_trips,
        "bytes": state.bytes,
        "seconds": round(state.seconds, 2),
        **_notes(state),
    }


def of_matching(state: State, labels: Labels, action: str) -> Metrics:
    """Add how the labels differ between the rows that all parties hold and the rest."""
    metrics, alignment = of_any_job(state, action), state.alignment
    metrics["rows"]["unlabelled"] = labels.unlabelled
    metrics["file_dates"]["labels"] = labels.modified
    rates = _label_rates(state.model.target, labels.of(alignment.ids), alignment.complete())
    return metrics | {"label_rates": rates}


def of_training(state: State, labels: Labels) -> Metrics:
    """Add the split, the test scores and the evidence."""
    metrics, model, split = of_matching(state, labels, "train"), state.model, state.alignment.split
    metrics["rows"] |= {name: int((split == code).sum()) for code, name in enumerate(SPLIT_NAMES)}
    truth = labels.of(state.explained.ids)
    metrics |= _against(state, np.arange(len(truth)), truth, labels.extras)
    metrics["evidence"] |= _evidence(state, metrics["evidence"], truth, labels.extras)
    return metrics | {
        **_notes(state),
        **_how_trained(model),
        "columns": [
            c.model_dump(include={"party", "name", "type", "muted"}) for c in model.columns
        ],
        "validation_loss": state.training.losses,
    }


def of_part(state: State) -> Metrics:
    """Return what it takes to write the lines of explained rows."""
    return of_any_job(state, "explain") | {"toward": state.explained.toward}


def of_explaining(state: State, counts: drift.Counts, outcomes: Outcomes | None) -> Metrics:
    """Add the drift and, given later labels, how the predictions fared."""
    model, alignment, explained = state.model, state.alignment, state.explained
    target, moved = model.target, drift.measure(model, explained, counts)
    state.notes += drift.notes(moved)
    metrics: Metrics = of_part(state) | {"drift": moved}
    metrics |= _how_trained(model) | {"audit": model.audit}
    metrics["training_test"] = model.reference.test if model.reference else None
    if model.cutoff:
        flagged_share = counts.flagged / counts.rows if counts.rows else None
        metrics["decisions"] = {"cutoff": model.cutoff, "flagged_share": flagged_share}
    if outcomes is None:
        return metrics
    rows, truth = _labelled(target, explained.ids, outcomes.labels)
    wanted, labels = _labelled(target, alignment.ids, outcomes.labels)
    metrics["rows"] |= {"test": len(rows), "unlabelled": len(explained.ids) - len(rows)}
    metrics["label_rates"] = _label_rates(target, labels, alignment.complete()[wanted])
    for name in outcomes.extras.lacked:
        state.notes.append(
            warning("fairness", f"the labels have no column {name!r} to measure by.")
        )
    if len(rows):
        return metrics | _against(state, rows, truth, outcomes.extras) | _notes(state)
    state.notes.append(warning("labels", "none of the rows that were scored has a label."))
    return metrics | {"test": {}} | _notes(state)


def _how_trained(model: ServerModel) -> Metrics:
    return {
        "settings": model.settings.model_dump(mode="json", exclude={"label_secret"}),
        "unused": sorted(method_of(model.settings).unused(model.settings)),
        "head": "interaction" if model.embedding else "additive",
        "excluded": model.excluded,
        "scale": {
            "base": model.base,
            "deviation": model.target.deviation,
            "link": model.target.link,
        },
    }


def _notes(state: State) -> Metrics:
    return {
        "notes": [str(note) for note in state.notes],
        "note_details": [note.model_dump() for note in state.notes],
    }


def _against(state: State, rows: NDArray[Any], truth: NDArray[Any], extras: Extras) -> Metrics:
    """Score some of the explained rows against their labels."""
    model, explained, target = state.model, state.explained, state.model.target
    ids, logits = (
        [explained.ids[row] for row in rows],
        {n: z[rows] for n, z in explained.logits.items()},
    )
    weights, complete = extras.weights(ids), explained.complete()[rows]
    deciding = [m.ALL, m.SELECTED] if state.training.ids else [m.ALL]
    metrics = {
        "test": {name: scoring.score(target, z, truth, weights) for name, z in logits.items()},
        "evidence": evidence.of_predictions(
            target, {name: logits[name] for name in deciding if name in logits}, truth, weights
        ),
    }
    weights = np.ones(len(rows)) if weights is None else weights
    if 0 < complete.sum() < len(rows):
        metrics["test_by_status"] = {
            name: scoring.score(target, logits[m.ALL][part], truth[part], weights[part])
            for name, part in (("complete", complete), ("partial", ~complete))
        }
    groups = extras.groups(ids)
    if not (groups or model.cutoff):
        return metrics
    reasons = pd.DataFrame((tables.notices if model.cutoff else tables.explanations)(state))
    reasons = reasons.assign(row=pd.Index(rows).get_indexer(pd.Index(reasons["row"])))
    reasons = reasons.query("row >= 0")
    scored = fairness.ScoredOutcomes(
        target, logits[m.ALL], truth, weights, model.cutoff or 0.5, reasons
    )
    if model.cutoff:
        bad = truth == target.positive
        metrics["decisions"] = decisions.measure(model.cutoff, scored.chances, bad, weights)
    if groups:
        metrics["fairness"] = {name: fairness.measure(scored, own) for name, own in groups.items()}
        state.notes += fairness.warnings(metrics["fairness"])
    return metrics


def _evidence(state: State, found: Metrics, truth: NDArray[Any], extras: Extras) -> Metrics:
    """Return what only training can say of the reasons and the parties."""
    model, explained = state.model, state.explained
    worth, judged = (
        parties.describe(model, explained),
        method_of(model.settings).judged(state, truth),
    )
    if explained.outputs:
        parties.add_worth(worth, model, explained, truth, extras.weights(explained.ids))
    signed = not state.alignment.withholding("effects")
    return judged | {
        "warnings": found["warnings"] + judged["warnings"] + parties.warnings(worth),
        "fidelity": fidelity.measure(model, explained) if signed else None,
        "parties": worth,
    }


def _labelled(
    target: Target, ids: Sequence[str], outcomes: Mapping[str, Any]
) -> tuple[NDArray[np.int64], NDArray[Any]]:
    rows = [row for row, id_ in enumerate(ids) if outcomes.get(id_) is not None]
    dtype = float if target.task == "regression" else object
    return np.array(rows, np.int64), np.array([outcomes[ids[row]] for row in rows], dtype)


def _label_rates(target: Target, labels: NDArray[Any], matched: NDArray[Any]) -> Metrics:
    def rates(own: NDArray[Any]) -> Metrics:
        if target.task == "regression":
            return {"rows": len(own), "mean": float(own.mean()) if len(own) else None}
        shares = {name: count / len(own) for name, count in sorted(Counter(own).items())}
        return {"rows": len(own), "shares": shares}

    return {"matched": rates(labels[matched]), "unmatched": rates(labels[~matched])}
