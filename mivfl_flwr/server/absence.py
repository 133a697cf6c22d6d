"""Rows that a party lacks. That has points of its own, and networks learn to do without it."""

from collections.abc import Iterable
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.config.settings import check_party_names
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.models import links
from mivfl_flwr.models.links import Family, Matrix
from mivfl_flwr.models.points import POINT, to_points
from mivfl_flwr.seeds import generator
from mivfl_flwr.server.model import ServerModel
from mivfl_flwr.server.rows import HeldRows
from mivfl_flwr.server.state import ExplainedRows, TrainingSet

FEWEST_UNKNOWN, SURE = 10, 2.0  # rows and standard errors, from which being unknown has points
PASSES = 20  # over the parties, to fit those points
THINNED = 0.3  # the share of rows that lose one party


def thinned(model: ServerModel, training: TrainingSet, step: int) -> HeldRows:
    """Return who counts as holding each row in this step. Validation rows never vary."""
    if not model.for_absence:
        return training
    rows, parties = len(training.ids), len(model.parties)
    draws = [generator(model.settings.seed, "absence", key).random(rows) for key in (step, -1)]
    absentee = (np.where(training.is_train, *draws) / THINNED * parties).astype(int)
    accompanied = np.sum([*training.held.values()], 0) > 1
    return HeldRows(
        held={
            party: training.held[party] & ~(accompanied & (absentee == place))
            for place, party in enumerate(model.parties)
        }
    )


def fit(
    model: ServerModel,
    training: TrainingSet,
    rows: NDArray[np.bool_],
    logits: Matrix,
    family: Family | None = None,
) -> tuple[Matrix, Matrix]:
    """Give points to being unknown to a party, where the labels of some rows clearly call for it.

    Return what the base (C,) shifts by, and the new logits of those rows. No party learns either.
    """
    task, targets = family or model.target.task, training.targets[rows]
    weights = np.ones(len(logits)) if training.weights is None else training.weights[rows]
    residuals = weights[:, None] * (targets - links.expectation(task, logits))
    residuals -= residuals.mean(0)
    sets = {
        party: own
        for party, held in training.held.items()
        if FEWEST_UNKNOWN <= (own := ~held[rows]).sum() <= len(own) - FEWEST_UNKNOWN
        and weights[own].any()
        and (abs(residuals[own].sum(0)) > SURE * np.sqrt((residuals[own] ** 2).sum(0))).any()
    }
    added = np.zeros((len(sets) + 1, logits.shape[1]))
    marks = np.column_stack([np.ones(len(logits), bool), *sets.values()])
    for place in [*range(len(added))] * PASSES * bool(sets):
        own = marks[:, place]
        mean = np.average(targets[own], 0, weights[own])
        added[place] += links.intercept(task, (logits + marks @ added)[own], mean, weights[own])
    added[1:] = POINT * to_points(added[1:])
    model.unknown = dict(zip(sets, added[1:].tolist(), strict=True))
    return added[0], logits + marks @ added


def lacked(model: ServerModel, rows: ExplainedRows) -> dict[str, NDArray[np.bool_]]:
    """Mark the rows that get points for being unknown. A party that is away says nothing."""
    return {party: ~rows.held[party] for party in model.unknown if party not in rows.away}


def logits(model: ServerModel, rows: ExplainedRows, but: str | None = None) -> Matrix:
    """Return those points, in all: (n, C)."""
    total = np.zeros((len(rows.ids), model.target.logits))
    for party, own in lacked(model, rows).items():
        total[own & (party != but)] += model.unknown[party]
    return total


def away(model: ServerModel, parties: Iterable[str | int] | None) -> list[str]:
    """Name the parties that are not among those present, if the model can do without."""
    present = model.parties if parties is None else check_party_names(parties)
    missing = [party for party in model.parties if party not in present]
    if set(present) - set(model.parties) or (missing and not model.for_absence):
        raise MIVFLError(
            f"The model needs the parties {model.parties}, but got {present}. Only a model that "
            "was trained with absent set to score can do without some."
        )
    return missing


def status(rows: HeldRows) -> NDArray[Any]:
    """Say "ok", or who lacks the row."""
    status = np.full(len(rows.ids), "ok", object)
    if len(partial := np.flatnonzero(~rows.complete())):
        lacked, which = np.unique(
            ~np.stack([*rows.held.values()], 1)[partial], return_inverse=True, axis=0
        )
        texts = ["missing: " + ", ".join(compress(rows.held, own)) for own in lacked]
        status[partial] = np.array(texts, object)[which.ravel()]
    return status


def speakers(model: ServerModel, rows: HeldRows, leads: NDArray[Any]) -> NDArray[Any]:
    """Name each reason by its lead, or where that party lacks the row, by a copy."""
    if not model.for_absence:
        return leads
    named, waiting = leads.copy(), np.zeros(len(leads), bool)
    for party in model.parties:
        waiting |= np.isin(leads, model.positions(party)) & ~rows.held[party]
    for position, column in enumerate(model.columns) if waiting.any() else ():
        found = waiting & (leads == column.lead) & rows.held[column.party]
        named[found], waiting[found] = position, False
    return named
