"""Turn a finished job's state into metrics.json and summary.json."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.notes import warning
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server.evaluation import drift, evidence, faithfulness, fidelity, scoring
from mivfl_flwr.server.evaluation.evidence import Metrics
from mivfl_flwr.server.labels.labels import Labels
from mivfl_flwr.server.labels.splits import SPLIT_NAMES
from mivfl_flwr.server.labels.target import Target
from mivfl_flwr.server.state import ExplainedRows, State


def of_any_job(state: State, action: str) -> Metrics:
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
        "notes": [str(note) for note in state.notes],
        "note_details": [note.model_dump() for note in state.notes],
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
    return metrics | {
        **_scores(state.model.target, state.explained, truth, np.arange(len(truth))),
        "evidence": _evidence(state, truth),
        "settings": model.settings.model_dump(mode="json", exclude={"label_secret"}),
        "columns": [
            c.model_dump(include={"party", "name", "type", "muted"}) for c in model.columns
        ],
        "validation_loss": state.training.losses,
    }


def of_explaining(state: State, outcomes: Mapping[str, Any] | None) -> Metrics:
    """Add the drift and, given later labels, how the predictions fared."""
    model, alignment, explained = state.model, state.alignment, state.explained
    target, moved = model.target, drift.measure(model, explained)
    state.notes += drift.notes(moved)
    rows, truth = _labelled(target, explained.ids, outcomes or {})
    if outcomes is not None and not len(rows):
        state.notes.append(warning("labels", "none of the rows that were scored has a label."))
    metrics = of_any_job(state, "explain")
    metrics |= {"toward": explained.toward, "drift": moved}
    if outcomes is None:
        return metrics
    wanted, labels = _labelled(target, alignment.ids, outcomes)
    metrics["rows"] |= {"test": len(rows), "unlabelled": len(explained.ids) - len(rows)}
    metrics["label_rates"] = _label_rates(target, labels, alignment.complete()[wanted])
    metrics["training_test"] = model.reference.test if model.reference else None
    if not len(rows):
        return metrics | {"test": {}}
    found = evidence.of_predictions(target, {m.ALL: explained.logits[m.ALL][rows]}, truth)
    return metrics | _scores(target, explained, truth, rows) | {"evidence": found}


def _evidence(state: State, truth: NDArray[Any]) -> Metrics:
    model, explained, judge = state.model, state.explained, state.judge
    deciding = {name: z for name, z in explained.logits.items() if name != m.UNSELECTED}
    found = evidence.of_predictions(model.target, deciding, truth)
    parties, judged, curve = evidence.of_parties(model, explained), None, []
    if judge and judge.logits:
        alone = faithfulness.from_masks(model, state.training, explained)
        judged = faithfulness.of_reasons(model, judge, truth)
        judged["mask_alone"] = scoring.score(model.target, alone, truth)
        faithfulness.add_worth(parties, model.target, judge, explained, truth)
        curve = [{"k": k, "loss": loss} for k, loss in sorted(judge.curve.items())]
    found["warnings"] += faithfulness.warnings(judged, model.settings.judge, found["loss"])
    found["warnings"] += evidence.party_warnings(parties, len(judge.rows if judge else truth))
    signed = not state.alignment.withholding("effects")
    found["fidelity"] = fidelity.measure(model, explained) if signed else None
    return found | {"faithfulness": judged, "parties": parties, "k_curve": curve}


def _scores(
    target: Target, explained: ExplainedRows, truth: NDArray[Any], rows: NDArray[Any]
) -> Metrics:
    logits, complete = explained.logits, explained.complete()[rows]
    metrics = {"test": {n: scoring.score(target, z[rows], truth) for n, z in logits.items()}}
    if 0 < complete.sum() < len(rows):
        metrics["test_by_status"] = {
            name: scoring.score(target, logits[m.ALL][rows[part]], truth[part])
            for name, part in (("complete", complete), ("partial", ~complete))
        }
    return metrics


def _labelled(
    target: Target, ids: list[str], outcomes: Mapping[str, Any]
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
