"""Learning from the difference of two close columns, such as two nearly equal balances.

Either column alone says almost nothing of that difference, so parties that train apart
would need thousands of rounds to find it. Instead each reports how its column pulls on
the residual. Where two pulls differ beyond chance, the server takes a Newton step on
one coefficient, which the two columns then carry with opposite signs.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from mivfl_flwr import messages as m
from mivfl_flwr.maths import objectives, sketches

from ..cohort import ByParty
from ..model import ServerModel
from ..state import Contrast, State

EVIDENCE = 4.0  # standard errors that a pull must reach before a difference is used
DAMPING = 0.8  # the variance comes from sketches, and may be a quarter too low
LEAST_VARIANCE = 2e-5


def among(features: Sequence[m.Feature], model: ServerModel) -> list[Contrast]:
    """Pair each numeric column with its keeper, where they are close but not copies."""
    if model.settings.absent == "score":  # half of a difference would be far worse than none
        return []
    found, zero = [], np.zeros(model.target.logits, np.float32)
    for member, column in enumerate(model.columns):
        own, kept = features[member].amounts, features[column.keeper].amounts
        if member == column.keeper or column.muted or own is None or kept is None:
            continue
        correlation = sketches.correlations([own, kept])[0, 1]
        found.append(
            Contrast(
                member=member,
                keeper=column.keeper,
                sign=math.copysign(1, correlation),
                variance=max(2 * (1 - abs(correlation)), LEAST_VARIANCE),
                weight=zero,
                nudge=zero,
            )
        )
    return found


def orders(state: State, party: str) -> tuple[list[int], NDArray[Any]]:
    """Return a party's contrasted features, and the nudges (features, C) for their weights."""
    nudges = np.zeros((len(state.model.columns), state.model.target.logits), np.float32)
    for contrast in state.learning.contrasts:
        nudges[contrast.member] += contrast.nudge
        nudges[contrast.keeper] -= contrast.sign * contrast.nudge
    places = _places(state, party)
    weight = state.learning.fits[m.ALL].head["weights"][state.model.parties.index(party)]
    return [*places.values()], nudges[[*places]] / weight


def in_use(state: State) -> bool:
    """Whether a difference is in the model. Its halves cancel only while w_m stays fixed."""
    return any(contrast.weight.any() for contrast in state.learning.contrasts)


def update(state: State, pulls: ByParty) -> None:
    """Book the nudges that went out, and from fresh pulls work out the next ones."""
    contrasts = state.learning.contrasts
    stale = any(contrast.nudge.any() for contrast in contrasts)  # pulls predate the nudges
    for contrast in contrasts:
        contrast.weight, contrast.nudge = contrast.weight + contrast.nudge, 0 * contrast.nudge
    if stale or not contrasts or state.learning.fits[m.ALL].fresh:
        return
    noise, curvature = _noise_and_curvature(state)
    pull = {
        i: row for p, rows in pulls.items() for i, row in zip(_places(state, p), rows, strict=True)
    }
    gaps = [(c, pull[c.member] - c.sign * pull[c.keeper]) for c in contrasts]
    active = [
        (contrast, gap)
        for contrast, gap in gaps
        if contrast.weight.any() or (abs(gap) > EVIDENCE * noise * contrast.variance**0.5).any()
    ]
    for contrast, gap in active:  # differences may overlap, so they share the step
        contrast.nudge = DAMPING * gap / (curvature * contrast.variance * len(active))


def keep(state: State) -> None:
    """Record each difference's gain in the predictor that has just been kept."""
    for contrast in state.learning.contrasts:
        gain = np.abs(contrast.weight).max() * math.sqrt(2 * contrast.variance)
        state.model.columns[contrast.member].lift = float(gain)


def _places(state: State, party: str) -> dict[int, int]:
    """Map the party's contrasted columns to their places among its own features."""
    used = {i for contrast in state.learning.contrasts for i in (contrast.member, contrast.keeper)}
    return {i: place for place, i in enumerate(state.model.positions(party)) if i in used}


def _noise_and_curvature(state: State) -> tuple[NDArray[Any], float]:
    """Return the standard error of a pull (C,), and the loss's mean curvature."""
    model, learning, fit = state.model, state.learning, state.learning.fits[m.ALL]
    with torch.no_grad():
        logits = model.head(fit.head)(state.in_order(fit.outputs, learning.training))
    expected = objectives.expectation(model.target.task, logits).numpy()
    residuals = learning.targets[learning.training] - expected
    noise = np.sqrt((residuals**2).mean(0) / len(residuals))
    if model.target.task == "regression":
        return noise, 1.0
    return noise, max(float((expected * (1 - expected)).sum(1).mean()), 0.01)
