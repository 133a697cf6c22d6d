"""How a scorecard models an amount: as it is, by its logarithm, or as a Poisson rate.

The choice, the bounds and the unit reach the parties through their sums, so each is made from a
noisy release. The calibration at the end reads exact labels, and stays at the server.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.methods.scorecard import privacy
from mivfl_flwr.methods.scorecard.privacy import Sizes
from mivfl_flwr.methods.scorecard.server.books import Books
from mivfl_flwr.models.links import Matrix
from mivfl_flwr.notes import warning
from mivfl_flwr.server.labels.target import Target
from mivfl_flwr.server.state import State

SIZES = 0.06  # the share of the cost for counting the amounts by size
BOUNDS = (0.1, 0.5)  # and for bounds, where those counts give none: the second if the first fails
MOST_CUT, WIDEST = 0.2, 5  # bounds are bad if they cut more amounts, or span more ranges
SKEWED = 1.0  # from which amounts are taken to multiply
MOSTLY_ZERO = 0.3  # the share of zeros from which they are too
CAPPED = 0.1  # the share of a Poisson model's positive amounts that lie above its cap
CLIP, RESIDUAL_CLIP = 1.5, 1.5  # in deviations, and in mean sizes of a residual
_ADVICE = "Set label-bounds to the lowest and highest amount that you expect."


def scale(state: State, books: Books) -> None:
    """Choose the link, and turn the amounts into targets of a known range."""
    target, training, fit = state.model.target, state.training, state.scorecard
    settings, amounts = state.model.settings, training.targets[training.is_train]
    exposed = amounts * training.weights[training.is_train, None] if settings.exposure else amounts  # type: ignore[index]
    cost = SIZES * books.cost
    sizes = Sizes.of(exposed[:, 0], cost, books.release(cost, None, "sizes", settings.exposure))
    target.link = settings.asked_link or ("log" if _multiply(sizes) else "identity")
    if target.link == "log" and (sizes.zeros or settings.exposure):
        fit.family = "poisson"
        _as_rates(state, books, sizes)
        return
    low, high = settings.label_bounds or sizes.bounds(target.link) or _bounds(state, books)
    if target.link == "log":
        low = max(low, (sizes.bounds("log") or (high / 1e4, high))[0])
        training.targets = np.log(training.targets.clip(low))
        low, high = math.log(low), math.log(max(high, 2 * low))
    weights, amounts = fit.weights[:, None], training.targets[training.is_train].clip(low, high)
    target.mean, variance = _moments(books, amounts, weights, low, high)
    target.deviation = math.sqrt(variance)
    training.targets = (training.targets - target.mean) / target.deviation
    clip = CLIP * fit.reach
    low, high = (
        np.clip((end - target.mean) / target.deviation, -clip, clip) for end in (low, high)
    )
    fit.targets = weights * training.targets[training.is_train].clip(low, high)
    fit.mean, fit.span = np.zeros(1), (high - low) * weights.max()


def narrow(state: State, books: Books) -> None:
    """Clip each amount around the first release's prediction, which takes far less noise."""
    training, fit = state.training, state.scorecard
    first = np.mean(fit.recent, 0)[training.is_train]
    first -= np.average(first, 0, fit.weights)
    residuals = training.targets[training.is_train] - first
    size = books.mean(abs(residuals).clip(max=CLIP), CLIP).item()
    size = min(max(size, 2 * books.blur(CLIP), 0.1), CLIP)
    clip = RESIDUAL_CLIP * fit.reach * size
    fit.targets = fit.weights[:, None] * (first + residuals.clip(-clip, clip))
    fit.span, fit.dispersion = 2 * clip * fit.weights.max(), min(clip**2 / 2, 2 * size**2)


def calibrate(state: State, logits: Matrix) -> None:
    """Set the unit of the logits (n, 1), which clipping has shrunk."""
    target, training = state.model.target, state.training
    taught = training.is_train
    weights = np.ones(taught.sum()) if training.weights is None else training.weights[taught]
    own, targets = logits[taught, 0], training.targets[taught, 0]
    if state.scorecard.family == "poisson":
        target.deviation = _poisson_slope(own, targets, weights)
        return
    (variance, covariance), _ = np.cov(own, targets, aweights=weights)
    slope = max(covariance / variance, 1e-9) if variance > 1e-12 else 1.0
    target.deviation *= slope
    training.targets = training.targets / slope


def add_up(target: Target, logits: Matrix, amounts: Matrix, weights: NDArray[Any] | None) -> float:
    """Return what to add to the logits (n, 1), for the predictions to add up to the amounts."""
    target.never_negative, wanted, shift = amounts.min() >= 0, np.average(amounts, 0, weights), 0.0
    for _ in range(20):
        now = np.average(target.decode(logits + shift), 0, weights)
        gap = np.log(wanted.clip(1e-300) / now) if target.link == "log" else wanted - now
        shift += gap.item() / target.deviation
    return shift


def _multiply(sizes: Sizes) -> bool:
    """Whether amounts are never negative, and either often zero or skewed as products are."""
    if sizes.negatives or not sizes.counts.any():
        return False
    if sizes.zeros > MOSTLY_ZERO * (sizes.zeros + sizes.counts.sum()):
        return True
    plain, logged = (_skew(own, sizes.counts) for own in (sizes.middles, np.log(sizes.middles)))
    return plain > max(SKEWED, abs(logged))


def _as_rates(state: State, books: Books, sizes: Sizes) -> None:
    """An exposure is a weight on a rate. Their product is capped, so neither need be."""
    target, training, fit = state.model.target, state.training, state.scorecard
    if not (bounds := state.model.settings.label_bounds) and not sizes.counts.any():
        raise MIVFLError(f"Too few amounts are above zero to be seen under noise. {_ADVICE}")
    cap = bounds[1] / training.exposure if bounds else sizes.above(CAPPED / fit.reach**2)
    if state.model.settings.exposure and training.weights is not None:
        fit.weights = training.weights[training.is_train].astype(float)
        fit.weights /= fit.weights.mean()
    capped = (fit.weights[:, None] * training.targets[training.is_train]).clip(0, cap)
    mean, variance = _moments(books, capped, np.ones_like(capped), 0, cap)
    mean = max(mean, books.blur(cap))
    target.mean, target.deviation = math.log(mean), 1.0
    training.targets, fit.targets = training.targets / mean, capped / mean
    fit.mean, fit.span = np.ones(1), cap / mean
    fit.dispersion = variance / mean**2 / (fit.weights**2).mean()


def _moments(
    books: Books, amounts: Matrix, weights: Matrix, low: float, high: float
) -> tuple[float, float]:
    """Release the mean and the variance of amounts (n, 1) that lie within bounds."""
    above, width = amounts - low, high - low
    mean = books.mean(weights * above, width * weights.max()).clip(0, width).item()
    reach = max(mean, width - mean) ** 2 * weights.max()
    variance = books.mean(weights * (above - mean) ** 2, reach).item()
    return low + mean, min(max(variance, books.blur(reach)), width**2 / 4)


def _bounds(state: State, books: Books) -> tuple[float, float]:
    """Find bounds for amounts that can be negative, or that lie close together."""
    amounts = state.training.targets[state.training.is_train, 0]
    for part in (share * books.cost for share in BOUNDS):
        if part < BOUNDS[-1] * books.cost and not privacy.finds_median(len(amounts), part):
            continue
        if found := privacy.bounds(amounts, part, books.release(part, None, "bounds")):
            cut = (amounts != amounts.clip(*found)).mean()
            if cut > MOST_CUT or np.ptp(found) > WIDEST * np.ptp(amounts):
                text = f"The bounds that were found under noise fit the amounts badly. {_ADVICE}"
                state.notes.append(warning("label-bounds", text))
            return found
    raise MIVFLError(f"Too few amounts differ for their range to be found under noise. {_ADVICE}")


def _poisson_slope(logits: Matrix, targets: Matrix, weights: Matrix) -> float:
    """Take a Newton step from 1, shrunk by its own error, which heavy tails make large."""
    expected = weights * np.exp(logits - logits.max())
    expected *= weights @ targets / expected.sum()
    centred = logits - expected @ logits / expected.sum().clip(1e-12)
    scores = centred * (weights * targets - expected)
    trust = max(0, 1 - scores @ scores / (scores.sum() ** 2 + 1e-12))
    return float(np.clip(1 + trust * scores.sum() / (expected @ centred**2 + 1e-12), 0.2, 1.5))


def _skew(values: Matrix, counts: Matrix) -> float:
    centred = values - np.average(values, weights=counts)
    variance, third = (np.average(centred**power, weights=counts) for power in (2, 3))
    return float(third / max(variance, 1e-300) ** 1.5) if variance > 1e-100 else 0.0
