"""Learning from the difference of two close columns, such as two nearly equal balances.

Either column alone says almost nothing of that difference, so parties that train apart
would need thousands of rounds to find it. Instead each reports the loss's gradient by
its column's weight. Where two differ beyond chance, the server takes a Newton step on
one coefficient, which the two columns then carry with opposite signs.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from mivfl_flwr.methods.networks import objectives
from mivfl_flwr.methods.networks.server import joining
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server.likeness import Likeness
from mivfl_flwr.server.model import ServerModel
from mivfl_flwr.server.rows import ByParty
from mivfl_flwr.server.state import Contrast, TrainingSet

EVIDENCE = 4.0  # standard errors that a gap must reach before a difference is used
DAMPING = 0.8  # the variance comes from sketches, and may be a quarter too low
LEAST_VARIANCE = 2e-5


def among(likeness: Likeness, model: ServerModel) -> list[Contrast]:
    """Pair each numeric column with its keeper, where they are close but not copies."""
    found, zero = [], np.zeros(model.target.logits, np.float32)
    for member, column in enumerate(model.columns):
        correlation = likeness.of_amounts(member, column.keeper)
        if member == column.keeper or column.muted or correlation is None:
            continue
        found.append(
            Contrast(
                member=member,
                keeper=column.keeper,
                sign=math.copysign(1, correlation),
                variance=max(2 * (1 - abs(correlation)), LEAST_VARIANCE),
                weight=zero,
                update=zero,
            )
        )
    return found


def updates(
    model: ServerModel, training: TrainingSet, party: str
) -> tuple[list[int], NDArray[Any]]:
    """Return a party's contrasted features, and the updates (features, C) for their weights."""
    changes = np.zeros((len(model.columns), model.target.logits), np.float32)
    for contrast in training.contrasts:
        changes[contrast.member] += contrast.update
        changes[contrast.keeper] -= contrast.sign * contrast.update
    places = _places(model, training, party)
    weight = training.fits[m.ALL].head["weights"][model.parties.index(party)]
    return [*places.values()], changes[[*places]] / weight


def in_use(training: TrainingSet) -> bool:
    """Whether a difference is in the model. Its halves cancel only while w_m stays fixed."""
    return any(contrast.weight.any() for contrast in training.contrasts)


def advance(model: ServerModel, training: TrainingSet, gradients: ByParty) -> None:
    """Book the updates that went out, and from fresh gradients work out the next ones."""
    contrasts = training.contrasts
    stale = any(contrast.update.any() for contrast in contrasts)  # gradients predate the updates
    for contrast in contrasts:
        contrast.weight, contrast.update = contrast.weight + contrast.update, 0 * contrast.update
    if stale or not contrasts or training.fits[m.ALL].fresh:
        return
    noise, curvature = _noise_and_curvature(model, training)
    gradient = {
        i: row
        for p, rows in gradients.items()
        for i, row in zip(_places(model, training, p), rows, strict=True)
    }
    gaps = [(c, gradient[c.member] - c.sign * gradient[c.keeper]) for c in contrasts]
    active = [
        (contrast, gap)
        for contrast, gap in gaps
        if contrast.weight.any() or (abs(gap) > EVIDENCE * noise * contrast.variance**0.5).any()
    ]
    for contrast, gap in active:  # differences may overlap, so they share the step
        contrast.update = DAMPING * gap / (curvature * contrast.variance * len(active))


def keep(model: ServerModel, training: TrainingSet) -> None:
    """Record each difference's gain in the predictor that has just been kept."""
    for contrast in training.contrasts:
        gain = np.abs(contrast.weight).max() * math.sqrt(2 * contrast.variance)
        model.columns[contrast.member].lift = float(gain)


def _places(model: ServerModel, training: TrainingSet, party: str) -> dict[int, int]:
    """Map the party's contrasted columns to their places among its own features."""
    used = {i for contrast in training.contrasts for i in (contrast.member, contrast.keeper)}
    return {i: place for place, i in enumerate(model.positions(party)) if i in used}


def _noise_and_curvature(model: ServerModel, training: TrainingSet) -> tuple[NDArray[Any], float]:
    """Return the standard error of a gradient (C,), and the loss's mean curvature."""
    fit = training.fits[m.ALL]
    with torch.no_grad():
        logits = joining.head(model, fit.head)(
            joining.in_order(model, fit.outputs, training.is_train)
        )
    expected = objectives.expectation(model.target.task, logits).numpy()
    residuals = training.targets[training.is_train] - expected
    noise = np.sqrt((residuals**2).mean(0) / len(residuals))
    if model.target.task == "regression":
        return noise, 1.0
    return noise, max(float((expected * (1 - expected)).sum(1).mean()), 0.01)
