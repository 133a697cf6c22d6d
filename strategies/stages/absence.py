"""Train for absence, by pretending that a party lacks some of the rows that it holds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mivfl_flwr.seeds import generator

from ..cohort import Cohort
from ..state import State

THINNED = 0.3  # the share of rows that lose one party


def thinned(state: State) -> Cohort:
    """Return who counts as holding each row in this step. Validation rows never vary."""
    model, learning = state.model, state.learning
    if not model.for_absence:
        return learning
    rows, parties = len(learning.training), len(model.parties)
    draws = [
        generator(model.settings.seed, "absence", key).random(rows) for key in (state.step, -1)
    ]
    absentee = (np.where(learning.training, *draws) / THINNED * parties).astype(int)
    accompanied = np.sum([*learning.held.values()], 0) > 1
    return Cohort(
        held={
            party: learning.held[party] & ~(accompanied & (absentee == place))
            for place, party in enumerate(model.parties)
        }
    )


def thin(state: State, outputs: Sequence[Tensor], rows: Any = slice(None)) -> list[Tensor]:
    """Zero the outputs of those who do not count as holding these rows."""
    if not state.model.for_absence:
        return list(outputs)
    held = thinned(state).held.values()
    return [h * torch.tensor(own[rows, None]) for h, own in zip(outputs, held, strict=True)]
