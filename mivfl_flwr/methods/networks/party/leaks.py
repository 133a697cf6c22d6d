"""Notice a column that gives the label away, such as one filled in after the outcome."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.notes import Note, label_leak
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.seeds import generator

GIVEN_AWAY = 0.93  # the share of the label's variance that one column explains
FEWEST_ROWS, MOST_ROWS = 10, 5000


def notes(
    model: PartyModel, inputs: NDArray[Any], rows: NDArray[Any], targets: NDArray[Any]
) -> list[Note]:
    """Warn of features that nearly decide the `targets` (n, C) of these rows of `inputs`.

    With rows sorted by such a feature, neighbours have the same target (von Neumann's
    ratio). Ties are shuffled, because the order of IDs may follow the label.
    """
    if len(rows) < FEWEST_ROWS:
        return []
    sample = generator(model.seed, "leaks").permutation(len(rows))[:MOST_ROWS]
    inputs, targets, groups = inputs[rows[sample]], targets[sample].astype(float), model.groups()
    found, variance = [], targets.var(0).sum()
    for feature, encoder in enumerate(model.columns):
        own = inputs[:, groups == feature]
        # A number's first input is its value, and its last may flag it as missing.
        one_hot = encoder.type == "categorical" and not encoder.bins
        order = np.lexsort([own.argmax(1)] if one_hot else [own[:, 0], own[:, -1]])
        jumps = (np.diff(targets[order], axis=0) ** 2).mean(0).sum()
        if jumps < 2 * (1 - GIVEN_AWAY) * variance:
            found.append(label_leak(encoder.name))
    return found
