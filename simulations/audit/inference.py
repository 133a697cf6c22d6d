"""Learn to read a column off what was seen, from the rows whose true values are known."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.metrics import roc_auc_score

from mivfl_flwr.seeds import generator

FOLDS = 6  # the attacker knows one of them
MOST_ROWS = 12_000
ENOUGH_SCORED = 4000  # rows, short of which the known fold takes turns

Matrix = NDArray[np.float64]


@dataclass(frozen=True)
class Attacked:
    """A column that is attacked: its ranks, or whether it is yes, or its commonest category."""

    values: Matrix  # NaN where there is none
    measure: str

    @classmethod
    def of(cls, values: Matrix, *, categorical: bool) -> Self:
        distinct = np.unique(values[~np.isnan(values)])
        if categorical or len(distinct) <= 2:
            return cls(np.where(np.isnan(values), np.nan, values == distinct[:1].sum()), "auroc")
        return cls(np.asarray(pd.Series(values).rank(pct=True), float), "rank correlation")

    def likeness(self, guess: Matrix, rows: Any = slice(None)) -> float:
        """Score a guess at some rows. One that says nothing gets the score of chance."""
        truth = self.values[rows]
        guess, truth = guess[~np.isnan(truth)], truth[~np.isnan(truth)]
        if len(set(truth)) < 2 or len(set(guess)) < 2:
            return 0.5 if self.measure == "auroc" else 0.0
        if self.measure == "auroc":
            return float(roc_auc_score(truth, guess))
        return float(pd.Series(guess).corr(pd.Series(truth), "spearman"))


def infer(secret: Attacked, views: Sequence[Matrix], rows: NDArray[Any]) -> float:
    """Return the best score of boosting or ridge on any view (n, m), each of which may hold NaN."""
    rows = generator("audit").permutation(rows[~np.isnan(secret.values[rows])])[:MOST_ROWS]
    if len(rows) < 5 * FOLDS:
        return secret.likeness(np.zeros(len(rows)), rows)
    turns = min(FOLDS, -(-ENOUGH_SCORED // len(rows)))
    folds = [np.arange(len(rows)) % FOLDS == turn for turn in range(turns)]
    scores = [
        [_attack(secret, view, rows[known], rows[~known]) for known in folds] for view in views
    ]
    return float(np.mean(scores, 1).max())


def _attack(
    secret: Attacked, view: Matrix, known: NDArray[Any], unknown: NDArray[Any]
) -> list[float]:
    view = view[:, pd.DataFrame(view[known]).nunique(dropna=False).to_numpy() > 1]
    if not view.shape[1]:
        return [secret.likeness(np.zeros(len(unknown)), unknown)] * 2
    trees = HistGradientBoostingRegressor(
        learning_rate=0.15,
        max_iter=40,
        max_leaf_nodes=16,
        min_samples_leaf=int(np.clip(len(known) // 20, 2, 20)),
        max_bins=127,
    )
    plain = np.nan_to_num(view)
    plain = plain / plain[known].std(0).clip(1e-12)
    return [
        secret.likeness(model.fit(x[known], secret.values[known]).predict(x[unknown]), unknown)
        for model, x in ((trees, view), (RidgeCV(np.geomspace(1e-3, 1e4, 8)), plain))
    ]
