"""A party's own check of whether the rows that it scores look as they did in training.

The figures go to its log. From those of a batch with and without one person, the server could
read that person's band in every column, so by default it hears only of a crossed threshold.
"""

import logging
import math
from typing import TYPE_CHECKING, Any

from mivfl_flwr.notes import Note, warning
from mivfl_flwr.party.encoders.profiles import BANDS, SHIFTED
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.party.policy import Policy
from mivfl_flwr.protocol.messages import ColumnDrift

if TYPE_CHECKING:
    from mivfl_flwr.party.data.base import PartyData

FEWEST_CHECKED = 50  # rows, below which a summary of a column would describe single people
GONE_MISSING, UNSEEN = 0.1, 0.1  # changes in a column's shares that draw a warning

logger = logging.getLogger(__name__)


def checks_of(
    data: "PartyData[Any]", model: PartyModel, ids: list[str], policy: Policy
) -> dict[str, Any]:
    """Return a reply's notes and drift. Cells that cannot be read are an error in any batch."""
    notes = data.notes(model.encoders, ids)
    if len(set(ids)) < FEWEST_CHECKED:
        return {"notes": [] if data.kind == "a table" else notes}
    figures, chance = data.drift(model.encoders, ids), 1 / len(ids) + 1 / (model.rows or math.inf)
    for encoder, found in zip(model.columns, figures, strict=True):
        logger.info("Drift over %d rows: %s", len(ids), found)
        notes += _warnings(encoder.name, found, encoder.missing_share, chance, told=policy.drift)
    return {"notes": notes, "drift": figures if policy.drift else []}


def _warnings(
    name: str, found: ColumnDrift, then: float, chance: float, *, told: bool
) -> list[Note]:
    """Warn if a column has changed by more than chance explains. `then` was its missing share."""
    if abs(found.missing - then) > GONE_MISSING + 3 * math.sqrt(then * (1 - then) * chance):
        way = f"is missing far {'more' if found.missing > then else 'less'} often than"
        figure = f"is missing in {found.missing:.0%} of the rows, against {then:.0%}"
    elif found.unseen > UNSEEN + 3 * chance:
        way = "has many cells in categories or ranges that were not"
        figure = f"has {found.unseen:.0%} of its cells in categories or ranges that were not"
    elif (found.stability or 0) > SHIFTED + 3 * BANDS * chance:
        way = "has shifted from its values"
        figure = f"has a stability index of {found.stability:.2f} against its values"
    else:
        return []
    return [
        warning("drift", f"column {name!r} {figure if told else way} in training.", column=name)
    ]
