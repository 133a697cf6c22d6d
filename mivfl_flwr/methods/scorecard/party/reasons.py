"""A party's answer about some rows: its points under a mask, and its large reasons by name."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.crypto import masks
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.models.points import Points
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.protocol import messages as m


def answer(request: m.GetPoints, model: PartyModel, points: Points) -> m.Points:
    """`points` are those of the party's cells: (n, d, C)."""
    by_slot, least = _by_slot(points, request.slots), request.min_points
    if model.logits > 1:  # it is not told a row's class, so it names what is large for any
        reasons = _largest(by_slot, np.ptp(by_slot, 2), request.k, least)
    elif request.sign:
        reasons = _largest(by_slot, request.sign * by_slot[..., 0], request.k, max(1, least))
    else:
        reasons = _largest(by_slot, abs(by_slot[..., 0]), request.k, least)
    adverse = _largest(by_slot, by_slot[..., 0], request.adverse, max(1, least))
    # Parties that may lack rows are not asked about the same IDs.
    use = (request.masking.nonce, [] if model.partial else request.ids)
    masked = masks.mask(
        placed(points.sum(1), request.masking), model.party, model.keys.pair_keys, *use
    )
    return m.Points(masked=masked, reasons=reasons, adverse=adverse if request.adverse else None)


def shortfalls(request: m.GetShortfalls, model: PartyModel, points: Points) -> m.Shortfalls:
    table, starts = model.networks[m.ALL]["points"], np.cumsum([0, *(b.points for b in model.bins)])
    best = np.minimum.reduceat(table, starts[:-1])
    gaps = _by_slot(points - best, request.slots)[..., 0]
    reasons = _largest(_by_slot(points, request.slots), gaps, 1, 0)
    return m.Shortfalls(reasons=reasons, shortfalls=gaps.max(1, initial=0))


def placed(values: NDArray[Any], masking: m.Masking) -> NDArray[Any]:
    """Put the party's values (n, C) in their places among all parties' rows."""
    places = np.arange(masking.rows) if masking.places is None else masking.places
    if places.shape != (len(values),) or not np.isin(places, np.arange(masking.rows)).all():
        raise MIVFLError("The places of its rows in the sum do not fit them.")
    whole = np.zeros((masking.rows, values.shape[1]), values.dtype)
    whole[places] = values
    return whole


def _by_slot(points: Points, slots: list[int]) -> Points:
    totals = np.zeros((len(points), max(slots) + 1, points.shape[2]), np.int64)
    for feature, slot in enumerate(slots):
        if slot >= 0:
            totals[:, slot] += points[:, feature]
    return totals


def _largest(points: Points, sizes: Points, most: int, least: int) -> m.Reasons:
    """Name each row's `most` largest of the slots (n, S) whose size is `least` or more."""
    slots = np.argsort(-sizes, 1, kind="stable")[:, :most]
    named = np.take_along_axis(sizes, slots, 1) >= least
    own = np.take_along_axis(points, slots[..., None], 1) * named[..., None]
    return m.Reasons(slots=np.where(named, slots, -1).astype(np.int32), points=own.astype(np.int32))
