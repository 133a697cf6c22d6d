"""A party's answer about some rows: its points under a mask, and its large reasons by name."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.crypto import masks
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.models.bins import UNKNOWN
from mivfl_flwr.models.points import Points
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.party.reasons import by_slot, largest
from mivfl_flwr.protocol import messages as m


def answer(request: m.GetPoints, model: PartyModel, points: Points) -> m.Points:
    """`points` are those of the party's cells: (n, d, C)."""
    totals, least = by_slot(points, request.slots), request.min_points
    if model.logits > 1:  # it is not told a row's class, so it names what is large for any
        reasons = largest(totals, np.ptp(totals, 2), request.k, least)
    elif request.sign:
        reasons = largest(totals, request.sign * totals[..., 0], request.k, max(1, least))
    else:
        reasons = largest(totals, abs(totals[..., 0]), request.k, least)
    adverse = request.adverse and largest(totals, totals[..., 0], request.adverse, max(1, least))
    # Parties that may lack rows are not asked about the same IDs.
    use = (request.masking.nonce, [] if model.partial else request.ids)
    masked = masks.mask(
        placed(points.sum(1), request.masking), model.party, model.keys.pair_keys, *use
    )
    return m.Points(masked=masked, reasons=reasons, adverse=adverse or None)


def placed(values: NDArray[Any], masking: m.Masking) -> NDArray[Any]:
    """Put the party's values (n, C) in their places among all parties' rows."""
    if masking.places is None and len(values) == masking.rows:
        return values
    places = masking.places
    if (
        places is None
        or places.shape != (len(values),)
        or ((places < 0) | (places >= masking.rows)).any()
    ):
        raise MIVFLError("The places of its rows in the sum do not fit them.")
    whole = np.zeros((masking.rows, values.shape[1]), values.dtype)
    whole[places] = values
    return whole


def unmuted(model: PartyModel, inputs: NDArray[Any]) -> NDArray[Any]:
    muted = np.isin(np.arange(inputs.shape[1]), model.muted) if model.muted else None
    return inputs if muted is None else np.where(muted, np.float32(UNKNOWN), inputs)
