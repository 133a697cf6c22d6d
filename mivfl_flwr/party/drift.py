"""A party's own check of whether the rows that it scores look as they did in training.

The figures go to its log. From those of a batch with and without one person, the server could
read that person's band in every column, so by default it hears only of a crossed threshold.
"""

import logging
from typing import TYPE_CHECKING, Any, cast

from mivfl_flwr.party.data.changes import FEWEST_CHECKED, MOST_CHECKED, warnings_of
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.party.policy import Policy

if TYPE_CHECKING:
    from mivfl_flwr.party.data.base import PartyData
    from mivfl_flwr.party.data.tables import TableData

logger = logging.getLogger(__name__)


def checks_of(
    data: "PartyData[Any]", model: PartyModel, ids: list[str], policy: Policy, *, drift: bool = True
) -> dict[str, Any]:
    """Return a reply's notes and drift. Cells that cannot be read are an error in any batch."""
    notes = data.notes(model.encoders, ids)
    if not (model.columns and drift):
        return {"notes": notes}
    checked = list(dict.fromkeys(ids[:: 1 + len(ids) // MOST_CHECKED]))
    if len(checked) < FEWEST_CHECKED:
        return {"notes": []}
    figures = (table := cast("TableData", data)).drift(model.columns, checked)
    for encoder, found in zip(model.columns, figures, strict=True):
        logger.info("Drift over %d rows: %s", len(checked), found)
        notes += warnings_of(encoder, found, table.values(encoder, checked), told=policy.drift)
    return {"notes": notes, "drift": figures if policy.drift else []}
