"""Turn a finished job's state into the tables that users read."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server import absence, cutoffs
from mivfl_flwr.server.evaluation import scoring
from mivfl_flwr.server.labels.labels import Labels
from mivfl_flwr.server.labels.splits import SPLIT_NAMES
from mivfl_flwr.server.model import ServerModel
from mivfl_flwr.server.rows import HeldRows
from mivfl_flwr.server.stages.notices import speakers
from mivfl_flwr.server.state import AlignedRows, ExplainedRows, State


def predictions(
    model: ServerModel, explained: ExplainedRows, predictor: str, listed: HeldRows
) -> pd.DataFrame:
    """Give each listed row a line, with no prediction where it could not be scored."""
    target = model.target
    values = scoring.predicted(target, explained.logits[predictor])
    columns: dict[str, Any] = {"prediction": values[:, 0]}
    if target.task != "regression":
        columns = {
            "prediction": np.array(target.classes, object)[values.argmax(1)],
            **{f"p_{name}": values[:, i] for i, name in enumerate(target.classes)},
        }
    frame = pd.DataFrame(columns, pd.Index(explained.ids, dtype=str))
    frame = frame.reindex(pd.Index(listed.ids, dtype=str, name="id")).reset_index()
    frame["status"] = absence.status(listed)
    if predictor == m.ALL:
        more = pd.DataFrame(sums(model, explained), pd.Index(explained.ids, dtype=str))
        frame = frame.join(more, "id")
    return frame


def sums(model: ServerModel, explained: ExplainedRows) -> dict[str, Any]:
    """Return `base` and `other`, which with a row's effects add up to its log-odds or amount."""
    target = model.target
    base, verdicts = model.verdicts(explained.logits[m.ALL], explained.toward)
    effects = (explained.effects * explained.given).sum(1)
    columns: dict[str, Any] = {
        "base": target.mean + target.deviation * base.numpy(),
        "other": target.deviation * ((verdicts - base).numpy() - effects),
    }
    if model.cutoff:
        columns["flagged"] = pd.array(
            cutoffs.flagged(explained.logits[m.ALL], model.cutoff), "boolean"
        )
    return columns


def notices(state: State) -> pd.DataFrame:
    """Give each adverse reason a line. Without its party's wording, its text is its name."""
    adverse, columns = state.explained.adverse, [state.model.columns[i] for i in speakers(state)]
    rows, blank = adverse.rows.astype(int), [""] * len(columns)
    return pd.DataFrame(
        {
            "id": np.array(state.explained.ids, object)[rows],
            "rank": np.arange(len(rows)) - np.searchsorted(rows, rows) + 1,
            "party": [column.party for column in columns],
            "feature": [column.reason for column in columns],
            "code": adverse.codes or blank,
            "text": [t or c.reason for t, c in zip(adverse.texts or blank, columns, strict=True)],
            "effect": adverse.effects,
        }
    )


def outcomes(ids: list[str], labels: Labels) -> pd.DataFrame:
    table = pd.DataFrame({"id": ids, "outcome": labels.of(ids)})
    weights = labels.extras.weights(ids)
    return table if weights is None else table.assign(weight=weights)


def explanations(model: ServerModel, explained: ExplainedRows, silent: list[str]) -> pd.DataFrame:
    """Give each reason a line. The effects of `silent` parties are blank."""
    rows, ranks = np.nonzero(explained.given)
    slots = explained.slots[rows, ranks]
    unknown = {c.lead for c in model.columns if c.party in silent and not c.muted}
    units = np.array([np.nan if i in unknown else model.target.deviation for i in model.leads()])
    speakers = absence.speakers(model, explained.among(rows), np.array(model.leads())[slots])
    features = np.array([column.reason for column in model.columns], object)[speakers]
    if explained.words:
        features = np.where(words := np.array(explained.words, object), words, features)
    return pd.DataFrame(
        {
            "id": np.array(explained.ids, object)[rows],
            "rank": ranks + 1,
            "party": np.array([column.party for column in model.columns], object)[speakers],
            "feature": features,
            "importance": explained.importances[rows, ranks],
            "effect": explained.effects[rows, ranks] * units[slots],
        }
    )


def split(alignment: AlignedRows) -> pd.DataFrame:
    ids = alignment.where(alignment.used)["ids"]
    return pd.DataFrame({"id": ids, "split": np.array(SPLIT_NAMES)[alignment.split]})


def columns(model: ServerModel, drift: pd.DataFrame | None = None) -> pd.DataFrame:
    """List the features. Their missing shares are training's, unless `drift` has later ones."""
    later = {} if drift is None else drift.set_index(["party", "feature"])["missing"].to_dict()
    missing = {(c.party, c.name): 1 - c.filled for c in model.columns} | later
    lines = [
        (c.party, c.name, c.type, c.read_as, round(missing[c.party, c.name], 6), c.group or "")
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
