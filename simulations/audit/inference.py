"""Learn to read a column off what was seen, from the rows whose true values are known."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import threadpool_limits

FOLDS = 6  # the attacker knows one of them
ENOUGH_SCORED = 4000  # rows, short of which the known fold takes turns
MANY = 60  # attacks, from which more processes pay for their start

Matrix = NDArray[Any]


@dataclass(frozen=True)
class Attacked:
    """A column that is attacked: its ranks, or whether it is yes, or its commonest category."""

    values: Matrix  # NaN where there is none
    measure: str

    @classmethod
    def of(cls, values: Matrix, *, categorical: bool) -> Self:
        distinct = np.unique(values[~np.isnan(values)])
        if categorical or len(distinct) <= 2:
            yes = distinct[-1:] if len(distinct) == 2 else distinct[:1]
            return cls(np.where(np.isnan(values), np.nan, values == yes.sum()), "auroc")
        return cls(rankdata(values, nan_policy="omit") / len(values), "rank correlation")

    @property
    def chance(self) -> float:
        return 0.5 if self.measure == "auroc" else 0.0

    def at(self, rows: Any) -> "Attacked":
        """Keep the values of some rows alone."""
        values = np.full(len(self.values), np.nan)
        values[rows] = self.values[rows]
        return Attacked(values, self.measure)

    def likeness(self, guess: Matrix, rows: Any = slice(None)) -> float:
        """Score a guess at some rows. One that says nothing gets the score of chance."""
        truth = self.values[rows]
        guess, truth = guess[~np.isnan(truth)], truth[~np.isnan(truth)]
        if not (len(truth) and np.ptp(truth) and np.ptp(guess)):
            return self.chance
        ranks = rankdata(guess)
        if self.measure == "auroc":
            return float(0.5 + (ranks[truth == 1].mean() - ranks[truth == 0].mean()) / len(ranks))
        return float(np.corrcoef(ranks, rankdata(truth))[0, 1])


def infer(attacks: Sequence[tuple[Attacked, Matrix]]) -> Iterator[float]:
    """Yield the better score of boosting and ridge for each secret and view (n, m).

    A view may hold NaN. The rows must be in a random order.
    """
    parallel = Parallel(-1 if len(attacks) >= MANY else 1, return_as="generator")
    with threadpool_limits(1):  # the fits are too small to share out
        yield from parallel(delayed(_infer)(*attack, ENOUGH_SCORED) for attack in attacks)


def informed_guess(view: Matrix, targets: Matrix) -> Matrix:
    """Guess each of the targets (n,) from a view (n, m), knowing other people's but not its own."""
    if len(targets) < FOLDS * FOLDS:
        return np.zeros(len(targets))
    trees = HistGradientBoostingRegressor(
        learning_rate=0.12, max_iter=50, max_leaf_nodes=12, early_stopping=False, max_bins=127
    )
    folds = KFold(4, shuffle=True, random_state=0)
    return np.asarray(cross_val_predict(trees, np.nan_to_num(view, nan=-1e18), targets, cv=folds))


def _infer(secret: Attacked, view: Matrix, enough: int) -> float:
    if len(rows := np.flatnonzero(~np.isnan(secret.values))) < 5 * FOLDS:
        return secret.chance
    turns = min(FOLDS, -(-enough // len(rows)))
    folds = (np.arange(len(rows)) % FOLDS == turn for turn in range(turns))
    return float(np.mean([_attack(secret, view, rows[k], rows[~k]) for k in folds], 0).max())


def _attack(
    secret: Attacked, view: Matrix, known: NDArray[Any], unknown: NDArray[Any]
) -> list[float]:
    view = view[:, np.ptp(np.nan_to_num(view[known]), 0) > 0]
    if not view.shape[1]:
        return [secret.chance] * 2
    trees = HistGradientBoostingRegressor(
        learning_rate=0.15,
        max_iter=40,
        max_leaf_nodes=16,
        min_samples_leaf=int(np.clip(len(known) // 20, 2, 20)),
        max_bins=127,
    )
    plain = np.nan_to_num(view)
    plain = plain / plain[known].std(0)
    return [
        secret.likeness(model.fit(x[known], secret.values[known]).predict(x[unknown]), unknown)
        for model, x in ((trees, view), (RidgeCV(np.geomspace(1e-3, 1e4, 8)), plain))
    ]
