"""Turn a finished job's state into the tables and figures that users read."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mivfl_flwr import messages as m
from mivfl_flwr.results import Results

from . import scoring
from .labels import SPLIT_NAMES, Labels
from .model import ServerModel
from .state import State


def of_explaining(state: State) -> Results:
    """Return the predictions and reasons in `state.findings`."""
    selected = m.SELECTED in state.findings.logits
    return Results(
        metrics=_figures(state),
        predictions=_predictions(state, m.ALL),
        explanations=_explanations(state),
        selected_predictions=_predictions(state, m.SELECTED) if selected else None,
    )


def of_training(state: State, labels: Labels) -> Results:
    """Add the split, the shared columns and the test scores."""
    results, model, split = of_explaining(state), state.model, state.alignment.split
    truth = labels.of(state.findings.ids)
    results.metrics["rows"] |= {
        "unlabelled": labels.unlabelled,
        **{name: int((split == code).sum()) for code, name in enumerate(SPLIT_NAMES)},
    }
    results.metrics["file_dates"]["labels"] = labels.modified
    results.metrics.update(
        test={
            name: scoring.score(model.target, logits, truth)
            for name, logits in state.findings.logits.items()
        },
        settings=model.settings.model_dump(),
        columns=[
            column.model_dump(include={"party", "name", "type", "muted"})
            for column in model.columns
        ],
        validation_loss=state.losses,
    )
    frame = pd.DataFrame({"id": state.alignment.ids, "split": np.array(SPLIT_NAMES)[split]})
    return replace(results, split=frame, overlaps=_overlaps(model), columns=_columns(model))


def _figures(state: State) -> dict[str, Any]:
    model, alignment = state.model, state.alignment
    aligned = len(alignment.ids)
    return {
        "model": model.id,
        "task": model.target.task,
        "target": model.target.name,
        "classes": model.target.classes,
        "positive_class": model.target.positive,
        "k": state.findings.slots.shape[1],
        "rows": {"aligned": aligned, "dropped": alignment.requested - aligned},
        "parties": {
            party: {"rows": held, "lacked": alignment.lacked[party], "dropped": held - aligned}
            for party, held in alignment.held.items()
        },
        "formats": alignment.formats,
        "dataset": state.dataset,
        "file_dates": {"parties": state.modified},
        "round_trips": state.round_trips,
        "bytes": state.bytes,
        "seconds": round(state.seconds, 2),
        "notes": state.notes,
    }


def _predictions(state: State, predictor: str) -> pd.DataFrame:
    target = state.model.target
    values = scoring.predicted(target, state.findings.logits[predictor])
    if target.task == "regression":
        return pd.DataFrame({"id": state.findings.ids, "prediction": values[:, 0]})
    return pd.DataFrame(
        {
            "id": state.findings.ids,
            "prediction": np.array(target.classes, object)[values.argmax(1)],
            **{f"p_{name}": values[:, i] for i, name in enumerate(target.classes)},
        }
    )


def _explanations(state: State) -> pd.DataFrame:
    model, findings = state.model, state.findings
    rows, k = findings.slots.shape
    keepers, slots = [model.columns[i] for i in model.keepers()], findings.slots.ravel()
    return pd.DataFrame(
        {
            "id": np.repeat(np.array(findings.ids, object), k),
            "rank": np.tile(np.arange(1, k + 1), rows),
            "party": np.array([column.party for column in keepers], object)[slots],
            "feature": np.array([column.name for column in keepers], object)[slots],
            "importance": findings.importances.ravel(),
            "effect": findings.effects.ravel() * model.target.deviation,
        }
    )


def _columns(model: ServerModel) -> pd.DataFrame:
    lines = [(c.party, c.name, c.type, c.read_as, round(1 - c.filled, 6)) for c in model.columns]
    return pd.DataFrame(lines, columns=["party", "feature", "type", "read_as", "missing"])


def _overlaps(model: ServerModel) -> pd.DataFrame:
    sizes = Counter(column.keeper for column in model.columns)
    shared = [keeper for keeper in model.keepers() if sizes[keeper] > 1]
    lines = [
        (group, column.party, column.name, position == keeper)
        for group, keeper in enumerate(shared, 1)
        for position, column in enumerate(model.columns)
        if column.keeper == keeper
    ]
    lines += [
        (len(shared) + 1, column.party, column.name, column.party == model.unsuppressed)
        for column in model.columns
        if column.common
    ]
    return pd.DataFrame(lines, columns=["group", "party", "feature", "kept"])
