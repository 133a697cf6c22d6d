"""The smallest change to one of a party's columns that takes some points off a row's score."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.config.reading import option
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.tables.cells import fold
from mivfl_flwr.models.bins import UNKNOWN, Bins, Numbers
from mivfl_flwr.models.points import Points, to_points
from mivfl_flwr.party.curves import Curve, Logits, written
from mivfl_flwr.party.encoders.columns import Categorical, Numeric
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.party.policy import Policy
from mivfl_flwr.party.wording import amounts
from mivfl_flwr.protocol import messages as m

Gain = Callable[[Numbers], Points]
"""From a column's new positions (n,) to the points that each row loses by them."""


@dataclass(frozen=True)
class Change:
    """For each row: the nearest value that gains what is needed, or else the most it can."""

    gains: Points
    efforts: Numbers
    values: Numbers  # as the column's encoder reads them
    before: Numbers


@dataclass(frozen=True)
class Changing:
    """Every candidate is scored by the model itself, so pairs and rounding count."""

    model: PartyModel
    curves: Sequence[Curve]
    logits: Logits
    policy: Policy

    def answer(
        self, request: m.GetChanges, names: Sequence[str], inputs: NDArray[Any]
    ) -> m.Changes:
        allowed, needed = self._features(names) if len(inputs) else [], request.needed
        if request.features is None:
            return self._offers(allowed, inputs, needed)
        if not np.isin(request.features, allowed).all():
            raise MIVFLError(f"It changes only the columns that {option('changeable')} names.")
        gains, values, texts = np.zeros_like(needed), [""] * len(needed), [""] * len(needed)
        for feature in np.unique(request.features).tolist():
            rows = np.flatnonzero(request.features == feature)
            change = self._nearest(feature, inputs[rows], needed[rows])
            gains[rows] = change.gains
            for row, value, before in zip(rows, change.values, change.before, strict=True):
                values[row], texts[row] = self._worded(self.curves[feature], value, before)
        reply = m.Changes(
            features=request.features[:, None],
            gains=gains[:, None],
            efforts=np.zeros((len(gains), 1)),
        )
        return reply.model_copy(update={"values": values, "texts": texts} if request.reveal else {})

    def _features(self, names: Sequence[str]) -> list[int]:
        """A column that is not in the model, as a protected one is not, is never changed."""
        wanted = set(map(fold, names))
        named = (i for i, column in enumerate(self.model.columns) if fold(column.name) in wanted)
        return [feature for feature in named if feature not in self.model.muted]

    def _offers(self, allowed: list[int], inputs: NDArray[Any], needed: Points) -> m.Changes:
        """Offer each row's best two. They are never a pair's, whose gains would not add up."""
        gains, efforts = np.zeros((2, len(inputs), len(self.curves)))
        for feature in allowed:
            change = self._nearest(feature, inputs, needed)
            gains[:, feature], efforts[:, feature] = (
                np.minimum(change.gains, needed),
                change.efforts,
            )
        apart = ~np.eye(len(self.curves), dtype=bool)
        for pair in self.model.pairs:
            apart[pair.columns] = apart[pair.columns[::-1]] = False
        first = np.lexsort([efforts, -gains])[:, 0]
        others = gains * apart[first] * (gains.max(1) < needed)[:, None]
        rows, second = np.arange(len(inputs)), others.argmax(1)
        features = np.column_stack([first, second])
        gained = np.column_stack([gains[rows, first], others[rows, second]]).astype(np.int64)
        rough = 2 ** (np.rint(4 * np.log2(efforts[rows[:, None], features].clip(1e-3))) / 4)
        return m.Changes(features=np.where(gained > 0, features, -1), gains=gained, efforts=rough)

    def _nearest(self, feature: int, inputs: NDArray[Any], needed: Points) -> Change:
        curve, changed = self.curves[feature], inputs.astype(float)
        now, points = inputs[:, feature], to_points(self.logits(inputs)[:, 0])

        def gain(positions: Numbers) -> Points:
            changed[:, feature] = positions
            return points - to_points(self.logits(changed)[:, 0])

        if isinstance(curve.encoder, Categorical):
            return _category(curve, gain, now, needed)
        return _number(curve, curve.encoder, gain, now, needed)

    def _worded(self, curve: Curve, value: float, before: float) -> tuple[str, str]:
        encoder, name = curve.encoder, self.policy.alias(curve.encoder.name)
        if isinstance(encoder, Categorical):
            return (level := encoder.levels[int(value)]), f"Change {name} to {level}"
        said = written(round(value, encoder.decimals), encoder.dates)
        return said, f"{'Raise' if value > before else 'Lower'} {name} to {said}"


def _category(curve: Curve, gain: Gain, now: Numbers, needed: Points) -> Change:
    """Take the category that gains least among those that gain enough. Its effort is 1."""
    known = curve.kinds == "category"
    levels = np.flatnonzero(known) if known.any() else np.zeros(1, int)
    gains = np.column_stack([gain(np.full(len(now), level, float)) for level in levels])
    gains *= known.any() & (curve.kinds[now.astype(int)] != "missing")[:, None]
    enough = gains >= np.minimum(needed, gains.max(1))[:, None]
    best = np.where(enough, gains, np.inf).argmin(1)
    return Change(gains[np.arange(len(now)), best], np.ones(len(now)), levels[best] * 1.0, now)


def _number(curve: Curve, encoder: Numeric, gain: Gain, now: Numbers, needed: Points) -> Change:
    """Search the column's own grid of decimals, in whole steps, on both sides of each value.

    Between two knots the points run one way. So the nearest passing value lies between the nearest
    passing corner and the one before it, and halving finds it.
    """
    bins = encoder.bins
    assert bins
    unit, plain = 10.0**-encoder.decimals, bins.model_copy(update={"codes": np.empty(0)})
    movable = amounts(curve)[np.ceil(now).astype(int)] & (now != UNKNOWN) & bool(len(bins.knots))
    before = np.interp(now, np.arange(len(curve.numbers)), np.nan_to_num(curve.numbers))
    start, codes = np.rint(before / unit), np.rint(bins.codes / unit)
    knots, seen = np.rint(bins.knots / unit), bins.shares[: len(bins.knots)] > 1e-8
    corners = np.union1d(knots[seen], knots[1:][seen[:-1]] - 1)
    corners = np.setdiff1d(corners[corners >= knots[:1].sum()], codes)
    if not len(corners):
        return Change(np.zeros_like(needed), before, before, before)

    def gain_at(steps: Numbers, on: Bins = plain) -> Points:
        return np.where(movable, gain(on.positions((steps * unit).round(encoder.decimals))), 0)

    gains = np.column_stack([gain_at(np.full(len(now), corner)) for corner in corners])
    wanted, found = np.minimum(needed, gains.max(1)), []
    for side in (-1, 1):
        away = side * (corners - start[:, None])
        far = np.where((away > 0) & (gains >= wanted[:, None]), away, np.inf).min(1)
        far, possible = np.nan_to_num(far, posinf=0), np.isfinite(far)
        near = np.where(away < far[:, None], away, 0).max(1).clip(0)
        while (open_ := far - near > 1).any():
            middle = np.where(open_, (near + far) // 2, far)
            passes = gain_at(start + side * middle) >= wanted
            near, far = np.where(passes, near, middle), np.where(passes, middle, far)
        while (is_code := possible & np.isin(start + side * far, codes)).any():
            far += is_code
        found.append(np.where(possible, far, np.inf))
    move = np.nan_to_num(np.where(found[0] < found[1], -found[0], found[1]), posinf=0)
    gained = gain_at(start + move, bins).clip(0) * (move != 0)
    return Change(gained, abs(move) * unit / encoder.deviation, (start + move) * unit, before)
