"""Shallow models that are fitted again and again, to changing targets on the same rows.

Each starts from its last fit, and the linear ones share one Gram matrix across all fits.
Inputs are standardised, so an intercept separates from the weights.
"""

import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lasso_path
from sklearn.tree import DecisionTreeRegressor
from torch import Tensor

from isi.network import Link, activate

Matrix = NDArray[np.float64]

STEPS, FINAL_STEPS = 3, 200  # of an iterative solver: while following, and at the end
SWEEPS, FINAL_SWEEPS = 10, 1000  # of coordinate descent
MARGIN = 0.05  # errors that the support vector machine ignores
REGROW_EVERY = 10  # fits; between them a tree keeps its splits and updates its leaves


@dataclass(frozen=True)
class LinearModel:
    """A fitted linear model on standardised inputs."""

    coef: Matrix  # (C, p)
    intercept: Matrix  # (C,)
    link: Link

    def predict(self, x: Matrix) -> Any:
        return activate(self.link, torch.tensor(x @ self.coef.T + self.intercept)).numpy()


@dataclass(frozen=True)
class Regressors:
    """Fitted scikit-learn regressors: one for all outputs, or one for each."""

    estimators: list[Any]

    def predict(self, x: Matrix) -> Any:
        return np.column_stack([estimator.predict(x) for estimator in self.estimators])


class Follower(ABC):
    """A shallow model that follows the network's soft outputs on fixed inputs (n, p)."""

    @abstractmethod
    def follow(self, soft: Tensor, *, final: bool = False) -> Tensor:
        """Fit to `soft` (n, C), and return the fitted values. A final fit is exact."""

    @abstractmethod
    def weights(self) -> Matrix | None:
        """Return coefficients or importances (C, p), if the model has either."""

    @abstractmethod
    def model(self) -> LinearModel | Regressors:
        """Return the last fit, without the training rows."""


class _Linear(Follower):
    def __init__(self, x: Tensor, outputs: int, alpha: float, link: Link) -> None:
        self.x, self.alpha, self.link = x, alpha, link
        self.gram = (x.T @ x).double() / len(x)
        self.coef, self.intercept = x.new_zeros(x.shape[1], outputs), x.new_zeros(outputs)

    def fitted(self) -> Tensor:
        return activate(self.link, torch.addmm(self.intercept, self.x, self.coef))

    def weights(self) -> Matrix:
        return _array(self.coef.T)

    def model(self) -> LinearModel:
        return LinearModel(self.weights(), _array(self.intercept), self.link)


class Lasso(_Linear):
    """Least squares with an L1 penalty, by scikit-learn's coordinate descent."""

    def __init__(self, x: Tensor, outputs: int, alpha: float) -> None:
        super().__init__(x, outputs, alpha, "identity")

    def follow(self, soft: Tensor, *, final: bool = False) -> Tensor:
        self.intercept, rows = soft.mean(0), len(soft)
        centred, gram, coef = soft - self.intercept, _array(self.gram) * rows, self.weights()
        shape_only = np.broadcast_to(np.float64(0), self.x.shape)  # the Gram matrix stands in
        products, targets = _array(centred.T @ self.x), _array(centred.T)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            for output, (target, product) in enumerate(zip(targets, products, strict=True)):
                coef[output] = lasso_path(
                    shape_only,
                    target,
                    alphas=[self.alpha],
                    precompute=gram,
                    Xy=product,
                    coef_init=coef[output],
                    max_iter=FINAL_SWEEPS if final else SWEEPS,
                    tol=1e-6,
                    check_input=False,
                )[1][:, 0]
        self.coef = torch.tensor(coef.T).to(self.x)
        return self.fitted()


class Smooth(_Linear):
    """A smooth loss with an L2 penalty, by accelerated Newton steps on a fixed curvature.

    With a sigmoid or softmax link this is logistic regression on soft labels. With none
    it is support vector regression with the squared margin loss.
    """

    def __init__(self, x: Tensor, outputs: int, alpha: float, link: Link) -> None:
        super().__init__(x, outputs, alpha, link)
        self.curvature = {"sigmoid": 0.25, "softmax": 0.5, "identity": 1.0}[link]  # upper bounds
        bound = self.curvature * self.gram + max(alpha, 1e-4) * torch.eye(x.shape[1]).to(self.gram)
        self.inverse = torch.linalg.pinv(bound, hermitian=True).to(x)

    def follow(self, soft: Tensor, *, final: bool = False) -> Tensor:
        coef, intercept = self.coef, self.intercept
        for step in range(FINAL_STEPS if final else STEPS):
            errors = activate(self.link, torch.addmm(intercept, self.x, coef)) - soft
            if self.link == "identity":
                errors = torch.nn.functional.softshrink(errors, MARGIN)
            gradient = self.x.T @ errors / len(errors) + self.alpha * coef
            coef = coef - self.inverse @ gradient
            intercept = intercept - errors.mean(0) / self.curvature
            momentum = step / (step + 3)
            self.coef, coef = coef, coef + momentum * (coef - self.coef)
            self.intercept, intercept = (
                intercept,
                intercept + momentum * (intercept - self.intercept),
            )
        return self.fitted()


class Tree(Follower):
    """A regression tree."""

    def __init__(self, x: Tensor, depth: int | None, seed: int) -> None:
        self.x, self.fits = x.cpu().numpy(), 0
        self.tree = DecisionTreeRegressor(max_depth=depth, min_samples_leaf=5, random_state=seed)

    def follow(self, soft: Tensor, *, final: bool = False) -> Tensor:
        if final or self.fits % REGROW_EVERY == 0:
            self.leaves = torch.tensor(self.tree.fit(self.x, _array(soft)).apply(self.x))
        self.fits += 1
        leaves = self.leaves.to(soft.device)
        sums = soft.new_zeros(int(leaves.max()) + 1, soft.shape[1]).index_add(0, leaves, soft)
        return sums[leaves] / leaves.bincount()[leaves, None]

    def weights(self) -> Matrix:
        return np.tile(self.tree.feature_importances_, (self.tree.n_outputs_, 1))

    def model(self) -> Regressors:
        return Regressors([self.tree])


class AnyRegressor(Follower):
    """A clone of the user's regressor for each output, warm-started if it is linear."""

    def __init__(self, x: Tensor, outputs: int, regressor: Any) -> None:
        self.x, self.estimators = _array(x), [clone(regressor) for _ in range(outputs)]

    def follow(self, soft: Tensor, *, final: bool = False) -> Tensor:
        for estimator, target in zip(self.estimators, _array(soft.T), strict=True):
            # For an ensemble, `warm_start` would keep the old trees instead of refitting.
            if hasattr(estimator, "coef_") and "warm_start" in estimator.get_params():
                estimator.set_params(warm_start=True)
            estimator.fit(self.x, target)
        return torch.tensor(self.model().predict(self.x)).to(soft)

    def weights(self) -> Matrix | None:
        for name in ("coef_", "feature_importances_"):
            if hasattr(self.estimators[0], name):
                return np.vstack([getattr(estimator, name) for estimator in self.estimators])
        return None

    def model(self) -> Regressors:
        return Regressors(self.estimators)


def _array(values: Tensor) -> Matrix:
    return np.array(values.cpu().numpy(), np.float64, order="C")
