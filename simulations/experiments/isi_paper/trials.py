"""Tune a method once by cross-validation, then fit and score it for each seed."""

import time
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import metrics
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import StratifiedKFold

from isi import ISIClassifier
from simulations.datasets.pooled import INFORMATIVE, MIXTURES, PooledData, pooled
from simulations.experiments.isi_paper.methods import METHODS
from simulations.experiments.lab import Figures, Lab, Trial

FOLDS = 5
TUNING_ROWS = 4000
QUICK_ROWS = 600


@dataclass(frozen=True)
class PooledTrial(Trial):
    method: str

    def load(self, lab: Lab) -> PooledData:
        data = pooled(self.data, lab.data, self.seed)
        return _first(data, QUICK_ROWS) if lab.quick else data

    def fit(self, parameters: dict[str, Any], x: Any, y: NDArray[Any]) -> Any:
        # Pixels share a scale already, and standardising would magnify the rare ones.
        model = METHODS[self.method].build(parameters, self.seed, scale=self.data != "mnist")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            return model.fit(x, y)


@dataclass(frozen=True)
class Tuning(PooledTrial):
    """Choose hyperparameters on the first seed's training rows."""

    def run(self, lab: Lab, guidance: Figures) -> Figures:
        data, candidates = _first(self.load(lab), TUNING_ROWS), METHODS[self.method].candidates()
        if lab.quick or len(candidates) == 1:
            return {"parameters": candidates[-1]}
        x, y = data.features, data.labels
        folds = list(StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(x, y))

        def merit(parameters: dict[str, Any]) -> tuple[float, float]:
            """AUROC, and where classes are separable and that ties, the squared error."""
            scores = [
                _score(self.fit(parameters, x.iloc[seen], y[seen]), x.iloc[held], y[held])
                for seen, held in folds
            ]
            auroc, error = np.mean([(s["auroc"], s["squared_error"]) for s in scores], 0)
            return round(auroc, 6), -error

        return {"parameters": max(candidates, key=merit)}


@dataclass(frozen=True)
class Scoring(PooledTrial):
    """Fit with the tuned hyperparameters, and score the test rows."""

    @property
    def guide(self) -> Trial:
        return Tuning(self.data, 0, self.method)

    def run(self, lab: Lab, guidance: Figures) -> Figures:
        data, start = self.load(lab), time.perf_counter()
        model = self.fit(guidance["parameters"], data.features, data.labels)
        figures: Figures = {"seconds": time.perf_counter() - start}
        figures |= _score(model, data.test_features, data.test_labels)
        if self.data in MIXTURES and (shares := _importance(model[-1])) is not None:
            noise = np.count_nonzero(shares[INFORMATIVE:])
            leaders = np.append(shares[:INFORMATIVE], shares[INFORMATIVE:].max())
            figures |= {
                "shares": shares[:INFORMATIVE].tolist(),
                "any_noise": 100 * bool(noise),
                "noise": int(noise),
                "true_order": 100 * bool((np.diff(leaders) < 0).all()),
            }
        return figures


@dataclass(frozen=True)
class ReadingTrial(PooledTrial):
    """Fit ISI, and record its shallow model's weights through the iterations."""

    parameters: tuple[tuple[str, Any], ...] = ()  # in place of the tuned ones
    rows: int | None = None

    @property
    def guide(self) -> Trial | None:
        return None if self.parameters else Tuning(self.data, 0, self.method)

    def run(self, lab: Lab, guidance: Figures) -> Figures:
        data = _first(self.load(lab), self.rows)
        parameters = guidance.get("parameters", dict(self.parameters))
        model = self.fit(parameters, data.features, data.labels)[-1]
        labels = model.classes_[1:] if len(model.classes_) == 2 else model.classes_
        weights = [model.adaptability(label).weights.to_numpy() for label in labels]
        return {"features": list(data.features), "weights": np.round(weights, 5).tolist()}


def _first(data: PooledData, rows: int | None) -> PooledData:
    return replace(data, features=data.features.iloc[:rows], labels=data.labels[:rows])


def _score(model: Any, x: Any, y: NDArray[Any]) -> dict[str, float]:
    """Score one class against the rest, averaged over the classes."""
    truths = y if y.max() == 1 else np.eye(y.max() + 1)[y]
    if hasattr(model, "predict_proba"):
        chances = model.predict_proba(x)
        chances = chances[:, 1] if truths.ndim == 1 else chances
    else:
        chances = np.clip(getattr(model, "decision_function", model.predict)(x), 0, 1)
    # A linear model's outputs pass 0 and 1, where its probabilities tie.
    if isinstance(model[-1], ISIClassifier) or not hasattr(model, "predict_proba"):
        ranks = getattr(model, "decision_function", model.predict)(x)
    else:
        ranks = chances
    return {
        "auroc": float(metrics.roc_auc_score(truths, ranks)),
        "auprc": float(metrics.average_precision_score(truths, ranks)),
        "squared_error": float(np.mean((chances - truths) ** 2)),
    }


def _importance(estimator: Any) -> NDArray[Any] | None:
    """Return each column's share of a readable model, in the columns' order."""
    if isinstance(estimator, ISIClassifier):
        return np.asarray(estimator.importance()[estimator.feature_names_in_])
    if hasattr(estimator, "coef_"):
        sizes = np.abs(estimator.coef_).ravel()
        return np.asarray(sizes / (sizes.sum() or 1))
    return getattr(estimator, "feature_importances_", None)
