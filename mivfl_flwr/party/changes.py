"""The smallest change to one or two of a party's columns that takes some points off a row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.config.reading import option
from mivfl_flwr.io.tables.cells import fold
from mivfl_flwr.models.bins import UNKNOWN, Bins, Numbers
from mivfl_flwr.models.points import Points, to_points
from mivfl_flwr.notes import warning
from mivfl_flwr.party.curves import Curve, Logits, written
from mivfl_flwr.party.encoders.columns import Categorical, Numeric
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.party.policy import Policy
from mivfl_flwr.party.wording import amounts
from mivfl_flwr.protocol import messages as m

SHARES = 4  # to which a party's reach is rounded up, since its exact points would give a cell away

Rows = NDArray[np.int64]
Gain = Callable[[Numbers], Points]
"""From a column's new positions (n,) to the points that each row loses by them."""


@dataclass(frozen=True)
class Move:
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
    changeable: Sequence[str]

    @cached_property
    def features(self) -> list[int]:
        """A column that is not in the model, as a protected one is not, is never changed."""
        wanted, columns = set(map(fold, self.changeable)), self.model.columns
        named = (i for i, column in enumerate(columns) if fold(column.name) in wanted)
        return [feature for feature in named if feature not in self.model.muted]

    @cached_property
    def rulers(self) -> dict[int, Numeric]:
        """Encoders that place a value within its flat band, which the model's own do not."""
        rulers = {}
        for feature in self.features:
            if (
                isinstance(own := self.model.columns[feature], Numeric)
                and own.bins
                and own.bins.flat
            ):
                line = {"knots": np.array([own.low, own.high]), "codes": np.empty(0), "flat": False}
                rulers[feature] = own.model_copy(update={"bins": own.bins.model_copy(update=line)})
        return rulers

    def answer(self, request: m.GetChanges, inputs: NDArray[Any]) -> m.Offers | m.Changes:
        """`inputs` are the model's, and then the rulers'."""
        needed = request.needed
        features, gains, efforts = self._best_two(inputs, needed)
        counts = np.select([gains[:, 0] >= needed, gains.sum(1) >= needed], [1, 2])
        if request.shared is None:
            effort = (efforts * (np.arange(2) < counts[:, None])).sum(1)
            rough = 2 ** (np.rint(2 * np.log2(effort.clip(1e-3))) / 2) * (counts > 0)
            reaches = np.ceil(SHARES * gains[:, 0] / needed) / SHARES
            text = f"none of the columns in {option('changeable')} is in the model."
            notes = [warning("changeable", text)] if len(needed) and not self.features else []
            return m.Offers(columns=counts, efforts=rough, reaches=reaches, notes=notes)

        def changes(rows: Rows, side: int, wanted: Points) -> list[m.Change]:
            return self._changes(inputs, rows, features[rows, side], wanted)

        def left(rows: Rows, done: list[m.Change]) -> Points:
            return np.asarray(needed[rows] - np.array([change.gain for change in done], int))

        ones, twos = (np.flatnonzero((counts == c) & ~request.shared) for c in (1, 2))
        share = needed[twos] * gains[twos, 0] // gains[twos].sum(1)
        second = changes(
            twos, 1, left(twos, changes(twos, 0, np.maximum(share, needed[twos] - gains[twos, 1])))
        )
        found = changes(ones, 0, needed[ones]) + changes(twos, 0, left(twos, second)) + second
        # The other party's gain is not to be known here, so the server picks from every level.
        rows = np.repeat(np.arange(len(needed)), gains[:, 0] * request.shared)
        levels = changes(rows, 0, np.arange(len(rows)) - np.searchsorted(rows, rows) + 1)
        distinct = {(change.row, change.gain): change for change in levels}
        return m.Changes(changes=[*found, *distinct.values()])

    def _best_two(self, inputs: NDArray[Any], needed: Points) -> tuple[Rows, Points, Numbers]:
        """Return each row's best two (n, 2). They are no pair's, whose gains would not add up."""
        gains, efforts = np.zeros((2, len(inputs), len(self.curves)))
        for feature in self.features if len(inputs) else ():
            move = self._nearest(feature, inputs, needed)
            gains[:, feature], efforts[:, feature] = np.minimum(move.gains, needed), move.efforts
        apart = ~np.eye(len(self.curves), dtype=bool)
        for pair in self.model.pairs:
            apart[pair.columns] = apart[pair.columns[::-1]] = False
        first = np.lexsort([efforts, -gains])[:, 0]
        second = (gains * apart[first]).argmax(1)
        best = np.arange(len(inputs))[:, None], np.column_stack([first, second])
        gained = gains[best].astype(np.int64)
        gained[:, 1] *= apart[first, second]
        return best[1], gained, efforts[best]

    def _changes(
        self, inputs: NDArray[Any], rows: Rows, features: Rows, needed: Points
    ) -> list[m.Change]:
        """Return the nearest change for each of some rows, in their order."""
        found = {}
        for feature in np.unique(features).tolist():
            own = np.flatnonzero(features == feature)
            move = self._nearest(feature, inputs[rows[own]], needed[own])
            for at, gain, new, old in zip(own, move.gains, move.values, move.before, strict=True):
                value, text = self._worded(self.curves[feature], new, old)
                found[int(at)] = m.Change(
                    row=rows[at], feature=feature, gain=gain, value=value, text=text
                )
        return [found[at] for at in range(len(rows))]

    def _nearest(self, feature: int, inputs: NDArray[Any], needed: Points) -> Move:
        curve, changed = self.curves[feature], inputs[:, : len(self.curves)].astype(float)
        now, points = inputs[:, feature], to_points(self.logits(changed)[:, 0])

        def gain(positions: Numbers) -> Points:
            changed[:, feature] = positions
            return points - to_points(self.logits(changed)[:, 0])

        if isinstance(curve.encoder, Categorical):
            return _category(curve, gain, now, needed)
        before = np.interp(now, np.arange(len(curve.numbers)), np.nan_to_num(curve.numbers))
        if ruler := self.rulers.get(feature):
            along = inputs[:, len(self.curves) + [*self.rulers].index(feature)]
            before = ruler.low + along * (ruler.high - ruler.low)
        movable = amounts(curve)[np.ceil(now).astype(int)] & (now != UNKNOWN)
        return _number(curve.encoder, lambda at: gain(at) * movable, before, needed)

    def _worded(self, curve: Curve, value: float, before: float) -> tuple[str, str]:
        encoder, name = curve.encoder, self.policy.alias(curve.encoder.name)
        if isinstance(encoder, Categorical):
            return (level := encoder.levels[int(value)]), f"Change {name} to {level}"
        said = written(round(value, encoder.places), encoder.dates)
        return said, f"{'Raise' if value > before else 'Lower'} {name} to {said}"


def _category(curve: Curve, gain: Gain, now: Numbers, needed: Points) -> Move:
    """Take the category that gains least among those that gain enough. Its effort is 1."""
    known = curve.kinds == "category"
    levels = np.flatnonzero(known) if known.any() else np.zeros(1, int)
    gains = np.column_stack([gain(np.full(len(now), level, float)) for level in levels])
    gains *= known.any() & (curve.kinds[now.astype(int)] != "missing")[:, None]
    enough = gains >= np.minimum(needed, gains.max(1))[:, None]
    best = np.where(enough, gains, np.inf).argmin(1)
    return Move(gains[np.arange(len(now)), best], np.ones(len(now)), levels[best] * 1.0, now)


def _number(encoder: Numeric, gain: Gain, before: Numbers, needed: Points) -> Move:
    """Search the column's own grid of decimals, in whole steps, on both sides of each value.

    Between two knots the points run one way. So the nearest passing value lies between the nearest
    passing corner and the one before it, and halving finds it.
    """
    bins = encoder.bins
    assert bins
    unit, plain = 10.0**-encoder.places, bins.model_copy(update={"codes": np.empty(0)})
    start, codes = np.rint(before / unit), np.rint(bins.codes / unit)
    knots, seen = np.ceil(bins.knots / unit - 1e-6), bins.shares[: len(bins.knots)] > 1e-8
    corners = np.union1d(knots[seen], knots[1:][seen[:-1]] - 1)
    corners = np.setdiff1d(corners[corners >= knots[:1].sum()], codes)
    if not len(corners):
        return Move(np.zeros_like(needed), np.zeros(len(needed)), before, before)

    def gain_at(steps: Numbers, on: Bins = plain) -> Points:
        return gain(on.positions((steps * unit).round(encoder.places)))

    gains = np.column_stack([gain_at(np.full(len(before), corner)) for corner in corners])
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
    return Move(gained, abs(move) * unit / encoder.deviation, (start + move) * unit, before)
