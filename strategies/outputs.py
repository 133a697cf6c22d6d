"""Turn a finished job's state into the tables that users read."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from . import scoring
from .cohort import Cohort
from .model import ServerModel
from .splits import SPLIT_NAMES
from .state import State


def predictions(state: State, predictor: str, listed: Cohort) -> pd.DataFrame:
    """Give each listed row a line, with no prediction where it could not be scored."""
    target = state.model.target
    values = scoring.predicted(target, state.findings.logits[predictor])
    columns: dict[str, Any] = {"prediction": values[:, 0]}
    if target.task != "regression":
        columns = {
            "prediction": np.array(target.classes, object)[values.argmax(1)],
            **{f"p_{name}": values[:, i] for i, name in enumerate(target.classes)},
        }
    frame = pd.DataFrame(columns, pd.Index(state.findings.ids, dtype=str))
    frame = frame.reindex(pd.Index(listed.ids, dtype=str, name="id")).reset_index()
    return frame.assign(status=_status(listed))


def explanations(state: State) -> pd.DataFrame:
    model, findings = state.model, state.findings
    rows, ranks = np.nonzero(findings.given)
    slots, silent = findings.slots[rows, ranks], state.alignment.withholding("effects")
    unknown = {c.lead for c in model.columns if c.party in silent and not c.muted}
    units = np.array([np.nan if i in unknown else model.target.deviation for i in model.leads()])
    speakers = _speakers(state, rows, np.array(model.leads())[slots])
    features = np.array([column.reason for column in model.columns], object)[speakers]
    if findings.words:
        features = np.where(words := np.array(findings.words, object), words, features)
    return pd.DataFrame(
        {
            "id": np.array(findings.ids, object)[rows],
            "rank": ranks + 1,
            "party": np.array([column.party for column in model.columns], object)[speakers],
            "feature": features,
            "importance": findings.importances[rows, ranks],
            "effect": findings.effects[rows, ranks] * units[slots],
        }
    )


def split(state: State) -> pd.DataFrame:
    alignment = state.alignment
    ids = alignment.where(alignment.used)["ids"]
    return pd.DataFrame({"id": ids, "split": np.array(SPLIT_NAMES)[alignment.split]})


def columns(model: ServerModel) -> pd.DataFrame:
    lines = [
        (c.party, c.name, c.type, c.read_as, round(1 - c.filled, 6), c.group or "")
        for c in model.columns
    ]
    return pd.DataFrame(lines, columns=["party", "feature", "type", "read_as", "missing", "group"])


def overlaps(model: ServerModel) -> pd.DataFrame:
    sizes = Counter(column.keeper for column in model.columns)
    shared = sorted(keeper for keeper, size in sizes.items() if size > 1)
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


def _status(cohort: Cohort) -> NDArray[Any]:
    """Say "ok", or who lacks the row."""
    status, parties = np.full(len(cohort.ids), "ok", object), np.array([*cohort.held], object)
    partial = np.flatnonzero(~cohort.complete())
    held = np.stack([*cohort.held.values()], 1)[partial]
    status[partial] = ["missing: " + ", ".join(parties[~row]) for row in held]
    return status


def _speakers(state: State, rows: NDArray[Any], leads: NDArray[Any]) -> NDArray[Any]:
    """Name each reason by its lead, or where that party lacks the row, by a copy."""
    model, held = state.model, state.findings.held
    speakers, waiting = leads.copy(), np.zeros(len(rows), bool)
    for party in model.parties:
        waiting |= np.isin(leads, model.positions(party)) & ~held[party][rows]
    for position, column in enumerate(model.columns) if waiting.any() else ():
        found = waiting & (leads == column.lead) & held[column.party][rows]
        speakers[found], waiting[found] = position, False
    return speakers
