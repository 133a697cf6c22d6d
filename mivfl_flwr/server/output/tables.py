"""Turn a finished job's state into the tables that users read."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mivfl_flwr.io.results import Results
from mivfl_flwr.models.links import log_odds
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server import absence, cutoffs
from mivfl_flwr.server.evaluation import scoring
from mivfl_flwr.server.labels.labels import Labels
from mivfl_flwr.server.labels.splits import SPLIT_NAMES
from mivfl_flwr.server.model import ServerModel
from mivfl_flwr.server.rows import HeldRows
from mivfl_flwr.server.stages.notices import flagged, most_reasons, speakers
from mivfl_flwr.server.state import AlignedRows, State

Lines = dict[str, NDArray[Any]]
"""A table by column. Its `row` holds places among the explained rows, in order."""

NO_RECORD = "no record"


def results(state: State, found: dict[str, Any], listed: HeldRows) -> Results:
    """Give each of the `listed` rows its lines. `found` are the metrics."""
    model, explained, reasons = state.model, state.explained, explanations(state)
    ids, wanted = (pd.Index(rows.ids, dtype=str, name="id") for rows in (explained, listed))
    status, scored = absence.status(listed), {}
    for name in explained.logits.keys() - {m.UNSELECTED}:
        parts = sums(state, reasons) if name == m.ALL else {}
        table = frame(predictions(state, name) | parts, ids).set_index("id")
        if "flagged" in table:
            table["flagged"] = table["flagged"].astype("boolean")
        scored[name] = table = table.reindex(wanted).reset_index()
        table.insert(len(table.columns) - len(parts), "status", status)
    return Results(
        found,
        scored[m.ALL],
        frame(reasons, ids),
        scored.get(m.SELECTED),
        overlaps=overlaps(model),
        columns=columns(model),
        notices=frame(notices(state), ids) if model.cutoff else None,
    )


def frame(lines: Lines, ids: pd.Index) -> pd.DataFrame:
    """Put each row's ID in place of its number."""
    table = pd.DataFrame(lines, copy=False)
    table.insert(0, "id", ids.take(table.pop("row").to_numpy(int)))
    return table


def predictions(state: State, predictor: str) -> Lines:
    target = state.model.target
    values = scoring.predicted(target, state.explained.logits[predictor])
    lines = {"row": np.arange(len(values)), "prediction": values[:, 0]}
    if target.task == "regression":
        return lines
    chances = {f"p_{name}": values[:, i] for i, name in enumerate(target.classes)}
    return lines | {"prediction": np.array(target.classes, object)[values.argmax(1)], **chances}


def sums(state: State, reasons: Lines) -> Lines:
    """Return `base` and `other`, which with a row's effects add up to its `Target.total`."""
    model, target, logits = state.model, state.model.target, state.explained.logits[m.ALL]
    base, verdicts = model.verdicts(logits, state.explained.toward)
    effects = np.bincount(reasons["row"], np.nan_to_num(reasons["effect"]), len(logits))
    base = target.mean + target.deviation * base
    lines = {"base": base, "other": target.total(verdicts) - base - effects}
    if model.settings.score:
        points, odds, double = model.settings.score
        lines["score"] = points - double * (verdicts + np.log(odds)) / np.log(2)
    return lines | ({"flagged": cutoffs.flagged(logits, model.cutoff)} if model.cutoff else {})


def explanations(state: State) -> Lines:
    """Give each reason a line. Its effect is blank where a party withholds it."""
    model, explained, silent = state.model, state.explained, state.alignment.withholding("effects")
    rows, ranks = np.nonzero(explained.given)
    slots = explained.slots[rows, ranks]
    unknown = {c.lead for c in model.columns if c.party in silent and not c.muted}
    units = np.array([np.nan if i in unknown else model.target.deviation for i in model.leads()])
    speakers = absence.speakers(model, explained.among(rows), np.array(model.leads())[slots])
    lines = {"row": rows, "rank": ranks + 1, **_names(model, speakers)}
    if explained.words:
        words = np.array(explained.words, object)
        lines["feature"] = np.where(words, words, lines["feature"])
    lines["importance"] = explained.importances[rows, ranks]
    lines["effect"] = explained.effects[rows, ranks] * units[slots]
    side = model.target.side(explained.toward)
    for own in _no_records(state, explained.toward):
        if side is not None:
            own = _at(own, own["effect"] * (1 if side or model.target.logits > 1 else -1) > 0)
        shares, size = np.zeros(len(explained.ids)), abs(own["effect"])
        others = abs(explained.effects * explained.given)[own["row"]].sum(1)
        shares[own["row"]] = size / (size + others)
        lines["importance"] *= 1 - shares[lines["row"]]
        own |= {"importance": shares[own["row"]], "effect": model.target.deviation * own["effect"]}
        lines = _merged(lines, own, "importance", explained.slots.shape[1])
    return lines


def notices(state: State) -> Lines:
    """Give each adverse reason a line. One that its party cannot word goes by its name."""
    adverse, names = state.explained.adverse, _names(state.model, speakers(state))
    rows, blank = adverse.rows.astype(int), [""] * len(adverse.rows)
    codes, texts = (np.array(own or blank, object) for own in (adverse.codes, adverse.texts))
    lines = {"row": rows, "rank": _ranks(rows), **names, "code": codes}
    lines |= {"text": np.where(texts == "", names["feature"], texts), "effect": adverse.effects}
    for own in _no_records(state, None):
        own = _at(own, (own["effect"] > 0) & flagged(state)[own["row"]])
        own |= {
            "code": np.full(len(own["row"]), "", object),
            "text": "No record at " + own["party"],
        }
        lines = _merged(lines, own, "effect", most_reasons(state))
    return lines


def _no_records(state: State, toward: str | None) -> Iterator[Lines]:
    """Yield, party by party, the rows that have points for being unknown to it."""
    model, logits = state.model, state.explained.logits[m.ALL]
    for party, lacked in absence.lacked(model, state.explained).items():
        own, points = logits[lacked], np.array(model.unknown[party])
        effects = np.full(len(own), points[0])
        if model.target.logits > 1:
            classes = model.target.explained_classes(own, toward)
            effects = log_odds(own, classes) - log_odds(own - points, classes)
        names = {"party": party, "feature": NO_RECORD}
        lines = {name: np.full(len(own), text, object) for name, text in names.items()}
        yield _at(lines | {"row": np.flatnonzero(lacked), "effect": effects}, effects != 0)


def _merged(lines: Lines, more: Lines, size: str, most: int) -> Lines:
    """Add lines, and keep each row's largest."""
    both = {name: np.append(own, more.get(name, more["row"])) for name, own in lines.items()}
    both = _at(both, np.lexsort([-both[size], both["row"]]))
    both["rank"] = _ranks(both["row"])
    return _at(both, both["rank"] <= most)


def _at(lines: Lines, wanted: NDArray[Any]) -> Lines:
    return {name: column[wanted] for name, column in lines.items()}


def _ranks(rows: NDArray[Any]) -> NDArray[np.int64]:
    return np.arange(len(rows)) - np.searchsorted(rows, rows) + 1


def _names(model: ServerModel, positions: NDArray[Any]) -> Lines:
    parties, reasons = np.array([(c.party, c.reason) for c in model.columns], object).T
    return {"party": parties[positions], "feature": reasons[positions]}


def outcomes(ids: Sequence[str], labels: Labels) -> pd.DataFrame:
    table = pd.DataFrame({"id": ids, "outcome": labels.of(ids)})
    weights = labels.extras.weights(ids)
    return table if weights is None else table.assign(weight=weights)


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
