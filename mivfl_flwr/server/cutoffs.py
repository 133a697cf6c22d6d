"""The probability from which a row is flagged, chosen on validation rows."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.config.settings import Settings
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.models.links import sigmoid
from mivfl_flwr.records import Array, Record
from mivfl_flwr.server.labels.target import Target

MOST_STEPS, FEWEST_ROWS = 1000, 3  # in the curve, and in each of its steps


class Cutoffs(Record):
    """What each of some cut-offs does to the validation rows, as shares of them all."""

    probabilities: Array  # rising
    flagged: Array
    caught: Array  # that are flagged and positive

    @classmethod
    def of(cls, logits: NDArray[Any], targets: NDArray[Any], weights: NDArray[Any] | None) -> Self:
        """Try cut-offs half way between neighbouring scores (n, 1), so that no row lies on one."""
        scores, places = np.unique(
            sigmoid(logits[:, 0].astype(float)).round(6), return_inverse=True
        )
        weights = np.ones(len(logits)) if weights is None else weights
        flagged, caught = (
            np.append(np.bincount(places, w)[::-1].cumsum()[::-1], 0) / weights.sum()
            for w in (weights, weights * targets[:, 0])
        )
        between = np.convolve(np.concatenate([[0], scores, [1]]), [0.5, 0.5], "valid")
        step = max(FEWEST_ROWS, len(logits) / MOST_STEPS) / len(logits)
        kept = np.union1d(np.unique(flagged // step, return_index=True)[1], [len(scores)])
        return cls(probabilities=between[kept], flagged=flagged[kept], caught=caught[kept])

    def choose(self, settings: Settings) -> float:
        if settings.cutoff_share:
            return float(self.probabilities[abs(self.flagged - settings.cutoff_share).argmin()])
        miss, false_alarm = settings.costs
        costs = false_alarm * (self.flagged - self.caught) - miss * self.caught
        return float(self.probabilities[costs.argmin()])


def require_two_classes(settings: Settings, target: Target) -> None:
    if not (settings.decides or settings.score):
        return
    what = "A cut-off" if settings.decides else "A scaled score"
    if target.task != "binary":
        has = "holds amounts" if target.task == "regression" else "has more"
        raise MIVFLError(f"{what} needs two classes, and {target.name!r} {has}.")
    if target.by_size:
        raise MIVFLError(
            f"{what} takes one class as adverse, and the names {target.classes} do not say which. "
            "Set `positive` to that one when training."
        )


def chosen(settings: Settings, cutoffs: Cutoffs | None) -> float | None:
    """Return the cut-off that the settings ask for, if any."""
    if settings.cutoff or not settings.decides:
        return settings.cutoff
    if cutoffs is None:
        raise MIVFLError("This model keeps no validation scores to choose from. Set cutoff.")
    return cutoffs.choose(settings)


def flagged(logits: NDArray[Any], cutoff: float) -> NDArray[np.bool_]:
    return np.asarray(sigmoid(logits[:, 0]) >= cutoff)
