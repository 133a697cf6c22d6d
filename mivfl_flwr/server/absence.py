"""Rows that a party lacks. A model learns to do without by pretending that it lacks more."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mivfl_flwr.config.settings import check_party_names
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.seeds import generator
from mivfl_flwr.server.model import ServerModel
from mivfl_flwr.server.rows import HeldRows
from mivfl_flwr.server.state import TrainingSet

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


def thin(outputs: Sequence[Tensor], rows: HeldRows) -> list[Tensor]:
    """Zero the outputs of those who do not count as holding the rows."""
    pairs = zip(outputs, rows.held.values(), strict=True)
    return [h if held.all() else h * torch.tensor(held[:, None]) for h, held in pairs]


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
    status, parties = np.full(len(rows.ids), "ok", object), np.array([*rows.held], object)
    partial = np.flatnonzero(~rows.complete())
    held = np.stack([*rows.held.values()], 1)[partial]
    status[partial] = ["missing: " + ", ".join(parties[~row]) for row in held]
    return status


def speakers(model: ServerModel, rows: HeldRows, leads: NDArray[Any]) -> NDArray[Any]:
    """Name each reason by its lead, or where that party lacks the row, by a copy."""
    named, waiting = leads.copy(), np.zeros(len(leads), bool)
    for party in model.parties:
        waiting |= np.isin(leads, model.positions(party)) & ~rows.held[party]
    for position, column in enumerate(model.columns) if waiting.any() else ():
        found = waiting & (leads == column.lead) & rows.held[column.party]
        named[found], waiting[found] = position, False
    return named
