"""A party's side of finding a row's k largest reasons, of which only the winners are named."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from mivfl_flwr.crypto import ranking
from mivfl_flwr.models.scorecard import POINT, Points, to_points
from mivfl_flwr.party.encoders.columns import Numeric
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.protocol import messages as m


def sizes(request: m.GetSizes, model: PartyModel, points: Points, inputs: NDArray[Any]) -> m.Sizes:
    """Disguise the sizes of the party's own top k. `points` are its cells': (n, d, C)."""
    _, _, best, jitter = _best(request, model, points, inputs)
    key = model.keys.common_key.derive("sizes", model.model)
    disguised = ranking.disguise(key, request.ids, best, jitter)
    if request.flagged is not None:  # sizes that are known to be 0 would show where it starts
        disguised[~request.flagged] = 0
    return m.Sizes(sizes=disguised)


def named(
    request: m.NameReasons, model: PartyModel, points: Points, inputs: NDArray[Any]
) -> m.NamedReasons:
    slots, effects, best, _ = _best(request, model, points, inputs)
    won = np.arange(slots.shape[1]) < request.won[:, None]
    valid = (best > 0) | (not request.sign)
    return m.NamedReasons(slots=np.where(valid, slots, -1)[won], points=(effects * valid)[won])


def _best(
    request: m.Ranking, model: PartyModel, points: Points, inputs: NDArray[Any]
) -> tuple[NDArray[Any], ...]:
    """Return the slots, effects, sizes and jitter of each row's largest reasons: (n, k)."""
    if request.flagged is not None:
        points = np.where(_citable(model, inputs)[..., None], points, points.clip(max=0))
    by_slot = np.zeros((len(points), max(request.slots) + 1, model.logits), np.int64)
    for feature, slot in enumerate(request.slots):
        if slot >= 0:
            by_slot[:, slot] += points[:, feature]
    effects = _effects(request, by_slot)
    sizes = (effects * request.sign).clip(0) if request.sign else abs(effects)
    if request.flagged is not None:
        sizes *= request.flagged[:, None] & (sizes * POINT >= m.LEAST_ADVERSE)
    sizes = sizes.clip(max=ranking.LEVELS - 1)
    jitter = model.keys.own_key.derive("ties").by_id(request.ids, sizes.shape[1])
    slots = np.argsort(-((sizes << 16) + jitter), 1, kind="stable")[:, : request.k]
    return slots, *(np.take_along_axis(values, slots, 1) for values in (effects, sizes, jitter))


def _effects(request: m.Ranking, points: Points) -> Points:
    """With several classes, an effect is how far a class's log-odds drop without the points."""
    if request.logits is None or request.classes is None:
        return points[..., 0]
    chosen = np.arange(points.shape[2]) == request.classes[:, None, None]

    def log_odds(logits: NDArray[Any]) -> Any:
        return (logits * chosen).sum(2) - logsumexp(np.where(chosen, -np.inf, logits), 2)

    logits = request.logits[:, None]
    return to_points(log_odds(logits) - log_odds(logits - POINT * points))


def _citable(model: PartyModel, inputs: NDArray[Any]) -> NDArray[np.bool_]:
    """In a column with a direction, a notice cites only a value that is worse than the median."""
    citable = np.ones(inputs.shape, bool)
    for feature, encoder in enumerate(model.columns):
        if isinstance(encoder, Numeric) and (bins := encoder.bins) and bins.direction:
            own, median = inputs[:, feature], np.float32(bins.positions(np.array([encoder.median])))
            citable[:, feature] = (own >= len(bins.knots)) | (bins.direction * (own - median) > 0)
    return citable
