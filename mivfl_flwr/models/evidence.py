"""A column's bad rates, weights of evidence and information value, from noisy sums alone."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.models.bins import MIX_SCALE, Bins, Numbers
from mivfl_flwr.models.links import softmax

TREND = 0.2  # the prior deviation of a bad rate along a column's slope
SCATTERS = np.geomspace(0.003, 0.3, 9)  # and of a single band's, among which the sums choose


def by_band(bins: Bins, rows: int, sums: Numbers, noise: Numbers, mean: float) -> dict[str, Any]:
    """Return figures (points,) with their standard errors, which cover noise and sampling.

    `sums` are the column's part of Aᵀ(y - mean), with noise of the given deviations.
    """
    counts = (rows * bins.shares).clip(1e-9)
    excess, variance = (
        (sums, noise**2) if bins.mix is None else _unmixed(bins, counts, sums, noise, mean)
    )
    least = 0.5 / (counts + 1)
    rates = (mean + excess / counts).clip(least, 1 - least)
    errors = np.sqrt(variance / counts**2 + rates * (1 - rates) / counts).clip(max=0.5)
    overall = np.average(rates, weights=counts)
    woe = np.log((1 - rates) / rates * overall / (1 - overall))  # above zero where it is safer
    woe_errors = errors / (rates * (1 - rates))
    gaps = bins.shares * (overall - rates) / (overall * (1 - overall))  # good share less bad share
    slopes = bins.shares * woe / (overall * (1 - overall)) * errors + gaps * woe_errors
    return {
        "rows": counts.round(),
        "bad_rate": rates,
        "bad_rate_error": errors,
        "woe": woe,
        "woe_error": woe_errors,
        "iv": np.full(len(rates), gaps @ woe),
        "iv_error": np.full(len(rates), np.linalg.norm(slopes)),
    }


def _unmixed(
    bins: Bins, counts: Numbers, sums: Numbers, noise: Numbers, mean: float
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the posterior mean and variance of each band's excess of bad rows.

    Mixing puts the noise on a curve's rough bends, so simply undoing it would magnify those.
    """
    assert bins.mix is not None
    seen = np.column_stack([bins.mix / MIX_SCALE, np.ones(len(counts))])  # excesses add up to zero
    sums, noise = np.append(sums, 0), np.append(noise, noise.min())
    trend = (
        TREND * counts[:, None] * np.pad(bins.curves, ((0, len(counts) - len(bins.knots)), (0, 0)))
    )
    means, variances, likelihoods = [], [], []
    for scatter in SCATTERS:
        prior = trend @ trend.T + np.diag((scatter * counts) ** 2 + mean * (1 - mean) * counts)
        total = seen.T @ prior @ seen + np.diag(noise**2)
        gain = np.linalg.solve(total, seen.T @ prior).T
        means.append(gain @ sums)
        variances.append(np.diag(prior - gain @ seen.T @ prior))
        likelihoods.append(-(sums @ np.linalg.solve(total, sums) + np.linalg.slogdet(total)[1]) / 2)
    weights = softmax(np.array(likelihoods), 0)
    excess = weights @ means
    return excess, (weights @ (variances + (means - excess) ** 2)).clip(0)
