"""Choose which of its reasons a party names, by their points."""

from collections.abc import Sequence

import numpy as np

from mivfl_flwr.models.points import Points, to_points
from mivfl_flwr.party.curves import Curve
from mivfl_flwr.protocol import messages as m


def by_slot(points: Points, slots: list[int]) -> Points:
    """Add up the points (n, d, C) of the features that make one reason: (n, S, C)."""
    if slots == [*range(len(slots))]:
        return points
    totals = np.zeros((len(points), max(slots) + 1, points.shape[2]), np.int64)
    for feature, slot in enumerate(slots):
        if slot >= 0:
            totals[:, slot] += points[:, feature]
    return totals


def largest(points: Points, sizes: Points, most: int, least: int) -> m.Reasons:
    """Name each row's `most` largest of the slots (n, S) whose size is `least` or more."""
    slots = (-sizes).argsort(1, kind="stable")[:, :most].astype(np.int32)
    best = np.arange(len(points))[:, None], slots
    own, small = points[best].astype(np.int32), sizes[best] < least
    slots[small], own[small] = -1, 0
    return m.Reasons(slots=slots, points=own)


def shortfalls(slots: list[int], curves: Sequence[Curve], points: Points) -> m.Shortfalls:
    """Name each row's reason that is furthest from its best points. Only columns have such."""
    best = np.zeros((1, len(slots), 1), np.int64)
    best[0, : len(curves), 0] = [to_points(curve.effects.min()) for curve in curves]
    gaps = by_slot(points - best, slots)[..., 0].clip(0)
    reasons = largest(by_slot(points, slots), gaps, 1, 0)
    return m.Shortfalls(reasons=reasons, shortfalls=gaps.max(1, initial=0))
