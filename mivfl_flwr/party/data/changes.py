"""Whether a column has only shifted since training, or is broken."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.notes import BROKEN, Note, warning
from mivfl_flwr.party.encoders.columns import Encoder, Numeric
from mivfl_flwr.party.encoders.profiles import BANDS, SHIFTED
from mivfl_flwr.protocol.messages import ColumnDrift

if TYPE_CHECKING:
    from mivfl_flwr.party.data.tables import TableData

FEWEST_CHECKED = 50  # rows, below which a summary of a column would describe single people
MOST_CHECKED = 25_000  # rows that stand for a longer batch
GONE_MISSING, UNSEEN = 0.1, 0.1  # changes in a column's shares that draw a warning
NO_CHANCE = 1e-6  # a probability that is too small to explain anything


def broken_columns(data: "TableData", encoders: Sequence[Encoder]) -> list[Note]:
    """Check a whole file, as a service does when it loads one. The notes hold no figure."""
    if len(ids := data.ids(MOST_CHECKED)) < FEWEST_CHECKED:
        return []
    return [
        note
        for encoder, found in zip(encoders, data.drift(encoders, ids), strict=True)
        for note in warnings_of(encoder, found, data.values(encoder, ids), told=False)
        if note.kind == BROKEN
    ]


def warnings_of(
    encoder: Encoder, found: ColumnDrift, values: NDArray[np.float64], *, told: bool
) -> list[Note]:
    """Warn if a column has changed by more than chance explains, and say if it is broken."""
    known, profile, kind = values[~np.isnan(values)], encoder.profile, BROKEN
    then, chance = encoder.missing_share, 1 / len(values) + 1 / (encoder.rows or math.inf)
    rise, noise = found.missing - then, 3 * math.sqrt(then * (1 - then) * chance)
    amounts = encoder if isinstance(encoder, Numeric) and not encoder.dates else None
    missing = f"is missing in {found.missing:.0%} of the rows, against {then:.0%}"
    if rise > GONE_MISSING + noise or (found.missing == 1 and then ** (1 / chance) < NO_CHANCE):
        way, figure = "is missing far more often than", missing
    elif found.unseen > UNSEEN + 3 * chance:
        way = "has many cells in categories or ranges that were not"
        figure = f"has {found.unseen:.0%} of its cells in categories or ranges that were not"
    elif profile and profile.chance_of_constant(known, encoder.rows) < NO_CHANCE:
        way = figure = "has a single value, where it varied"
    elif profile and amounts and profile.dwarfs(known, amounts.codes):
        way = figure = "varies far less, as if in another unit, than"
    elif -rise > GONE_MISSING + noise:
        kind, way, figure = "drift", "is missing far less often than", missing
    elif (found.stability or 0) > SHIFTED + 3 * BANDS * chance:
        kind, way = "drift", "has shifted from its values"
        figure = f"has a stability index of {found.stability:.2f} against its values"
    else:
        return []
    text = f"column {encoder.name!r} {figure if told else way} in training."
    return [warning(kind, text, column=encoder.name)]
