"""Score predictions against labels, also on resampled rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.models import links
from mivfl_flwr.seeds import generator
from mivfl_flwr.server.labels.target import Target

FEWEST_RESAMPLES, MOST_RESAMPLES = 100, 200
EFFORT = 1e7  # resamples times rows times logits
BLOCK = 2**16  # weights at a time

RowWeights = NDArray[Any] | None
Scores = dict[str, float | None]
Draws = dict[str, NDArray[np.float64]]
"""Each score on B resamples of the rows, with NaN where a resample cannot define it."""


def headline(target: Target) -> str:
    """Name the score that verdicts rest on. Higher is better."""
    return "r2" if target.task == "regression" else "auroc"


def error(target: Target) -> str:
    """Name the loss that choices of columns are compared by."""
    return "rmse" if target.task == "regression" else "log_loss"


def predicted(target: Target, logits: NDArray[Any]) -> NDArray[np.float64]:
    """Return each class's probability (n, classes), or the value in its own units (n, 1)."""
    expected = links.expectation(target.task, logits.astype(float))
    if target.task == "regression":
        return target.decode(expected)
    if target.task == "binary":
        return np.where(
            [name == target.positive for name in target.classes], expected, 1 - expected
        )
    return expected


def score(
    target: Target, logits: NDArray[Any], labels: NDArray[Any], weights: RowWeights = None
) -> Scores:
    """Return the scores, with None for any that these rows cannot define.

    With several classes, AUROC and AUPRC are means over each class against the rest.
    """
    draws = _weighted(
        target,
        logits,
        labels,
        iter([np.ones((1, len(labels))) * (1 if weights is None else weights)]),
    )
    return {name: None if np.isnan(found[0]) else float(found[0]) for name, found in draws.items()}


def resampled(
    target: Target, logits: NDArray[Any], labels: NDArray[Any], weights: RowWeights = None
) -> Draws:
    """Return bootstrap scores."""
    return _weighted(target, logits, labels, resamples(len(labels), weights, logits.shape[1]))


def resamples(rows: int, weights: RowWeights, logits: int = 1) -> Iterator[NDArray[np.float64]]:
    """Yield blocks (B, n) of row weights. Equally many rows are resampled alike, and so pair up."""
    random = generator("bootstrap")
    count = int(np.clip(EFFORT / (rows * logits), FEWEST_RESAMPLES, MOST_RESAMPLES))
    for block in np.array_split(np.arange(count), min(count, 1 + count * rows // BLOCK)):
        counts = [np.bincount(random.integers(rows, size=rows), minlength=rows) for _ in block]
        yield np.array(counts, float) * (1 if weights is None else weights)


def weighted_mean(weights: NDArray[Any], values: NDArray[Any]) -> NDArray[np.float64]:
    """Average values (n,) under each row of weights (B, n), or give NaN where those are all 0."""
    totals = weights.sum(-1)
    return np.asarray(weights @ values / np.where(totals > 0, totals, np.nan))


def interval(draws: NDArray[np.float64]) -> list[float] | None:
    """Return the middle 95% of bootstrap scores, if most resamples define them."""
    known = draws[~np.isnan(draws)]
    return np.quantile(known, [0.025, 0.975]).tolist() if 2 * len(known) > len(draws) else None


class Bootstrap:
    """Scores with their resamples, for paired comparisons on the same rows."""

    def __init__(
        self, target: Target, logits: NDArray[Any], labels: NDArray[Any], weights: RowWeights = None
    ) -> None:
        self.scores = score(target, logits, labels, weights)
        self.draws = resampled(target, logits, labels, weights)

    def less(self, other: "Bootstrap", name: str) -> tuple[float | None, list[float] | None]:
        """Return a score's lead over another's, and its paired interval."""
        own, theirs = self.scores[name], other.scores[name]
        lead = None if own is None or theirs is None else own - theirs
        return lead, interval(self.draws[name] - other.draws[name])


def _weighted(
    target: Target, logits: NDArray[Any], labels: NDArray[Any], blocks: Iterator[NDArray[Any]]
) -> Draws:
    """Score under each row of weights, which come in blocks (B, n)."""
    values, found = predicted(target, logits), []
    if target.task == "regression":
        squares, centred = (labels - values[:, 0]) ** 2, labels - labels.mean()
        for weights in blocks:
            mse, mean, power = (weighted_mean(weights, x) for x in (squares, centred, centred**2))
            variance = np.where(power - mean**2 > 1e-9 * power, power - mean**2, np.nan)
            found.append({"r2": 1 - mse / variance, "rmse": np.sqrt(mse)})
    else:
        truths, ranks = target.encode(labels), logits if target.task == "binary" else values
        hits = np.array(target.classes, object)[values.argmax(1)] == labels
        losses = links.losses(target.task, logits.astype(float), truths)
        curves = [_Curve(*column) for column in zip(truths.T, ranks.T, strict=True)]
        for weights in blocks:
            areas = np.ma.masked_invalid([curve.areas(weights) for curve in curves])
            auroc, auprc = areas.mean(0).filled(np.nan)
            accuracy, log_loss = (weighted_mean(weights, x) for x in (hits, losses))
            found.append(
                {"auroc": auroc, "auprc": auprc, "accuracy": accuracy, "log_loss": log_loss}
            )
    return {name: np.concatenate([block[name] for block in found]) for name in found[0]}


class _Curve:
    """One class against the rest, sorted once. scikit-learn would sort for every resample."""

    def __init__(self, truth: NDArray[Any], rank: NDArray[Any]) -> None:
        self._order = np.argsort(-rank, kind="stable")
        self._truth = truth[self._order]
        self._starts = np.flatnonzero(np.diff(rank[self._order], prepend=np.inf))

    def areas(self, weights: NDArray[Any]) -> NDArray[np.float64]:
        """Return AUROC and average precision under each row of weights: (2, B)."""
        weights = weights.take(self._order, 1)
        rows, hits = weights, weights * self._truth
        if len(self._starts) < len(self._truth):  # tied rows count together
            rows, hits = (np.add.reduceat(w, self._starts, 1) for w in (rows, hits))
        found, seen = hits.cumsum(1), rows.cumsum(1)
        positives, negatives = found[:, -1], seen[:, -1] - found[:, -1]
        pairs = np.where(positives * negatives > 0, positives * negatives, np.nan)
        ordered = ((rows - hits) * (found - hits / 2)).sum(1)
        precision = (hits * found / seen.clip(1e-12)).sum(1)
        return np.stack([ordered / pairs, precision * negatives / pairs])
