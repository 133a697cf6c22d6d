"""What the two estimators share: their parameters, their fit and their three readings."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, is_regressor
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from isi import shallow
from isi.network import Link, Network, activate
from isi.shallow import Matrix
from isi.training import train

Part = Literal["network", "shallow"]

SHALLOW_MODELS = ("lasso", "logistic", "svm", "tree")
FEWEST_HELD_OUT = 5  # with fewer validation rows, the training rows choose


class Adaptability(NamedTuple):
    """The shallow model's weights and their change, by iteration (rows) and feature."""

    weights: pd.DataFrame
    rates: pd.DataFrame


class BaseISI(BaseEstimator):  # type: ignore[misc]
    """See `ISIClassifier` for the parameters and the fitted attributes."""

    _link: Link
    _outputs: list[Any]  # a name for each of the C outputs
    _unit: float  # the size of a standardised output in the user's units

    def __init__(
        self,
        shallow: Any = "lasso",
        *,
        alpha: float = 0.002,
        max_depth: int | None = 5,
        hidden_units: int = 100,
        learning_rate: float = 0.5,
        gamma: float = 0.5,
        max_iter: int = 100,
        interactive: bool = True,
        predict_with: Literal["best"] | Part = "best",
        validation_fraction: float = 0.1,
        device: str = "auto",
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.shallow = shallow
        self.alpha = alpha
        self.max_depth = max_depth
        self.hidden_units = hidden_units
        self.learning_rate = learning_rate
        self.gamma = gamma
        self.max_iter = max_iter
        self.interactive = interactive
        self.predict_with = predict_with
        self.validation_fraction = validation_fraction
        self.device = device
        self.random_state = random_state

    def importance(self) -> pd.Series:
        """Return each feature's share of the shallow model, largest first.

        It is the size of its standardised coefficient, or a tree's impurity importance.
        """
        sizes = np.abs(self._history()[-1]).sum(0)
        shares = pd.Series(sizes / (sizes.sum() or 1), self._names(), name="importance")
        return shares.sort_values(ascending=False, kind="stable")

    def impact(self, X: Any, change: float | Mapping[str, float] = 1.0) -> pd.DataFrame:
        """Return the mean change in the shallow model's prediction when a feature changes.

        Each feature in turn moves by `change` of its own units, or by its entry in a
        mapping, in every row of X. The result has a row for each feature, and a column
        of changes in a class's probability or in the target's units.
        """
        x, names = self._standardised(X), self._names()
        changes = change if isinstance(change, Mapping) else dict.fromkeys(names, change)
        if unknown := [name for name in changes if name not in names]:
            raise ValueError(f"The model has no features {unknown}.")
        before, impacts = self.shallow_.predict(x).mean(0), {}
        for name, amount in changes.items():
            column = names.index(name)
            original = x[:, column].copy()
            x[:, column] += amount / self.scaler_.scale_[column]
            impacts[name] = self._unit * (self.shallow_.predict(x).mean(0) - before)
            x[:, column] = original
        return pd.DataFrame.from_dict(impacts, orient="index", columns=self._outputs)

    def adaptability(self, label: Any = None) -> Adaptability:
        """Return the standardised weights in each iteration, and their rates of change.

        With more than two classes, `label` says which class's weights to return.
        """
        history = self._history()
        if label is None and len(self._outputs) == 1:
            label = self._outputs[0]
        if label not in self._outputs:
            raise ValueError(f"label must be one of {self._outputs}; got {label!r}.")
        weights = pd.DataFrame(history[:, self._outputs.index(label)], columns=self._names())
        weights.index.name = "iteration"
        return Adaptability(weights, weights.diff().iloc[1:])

    def _fit(self, X: Matrix, targets: Matrix) -> None:
        """Fit to validated inputs (n, p) and encoded targets (n, C)."""
        self._check_parameters()
        random, device = check_random_state(self.random_state), self._device()
        held_out, rows = np.split(
            random.permutation(len(X)), [int(self.validation_fraction * len(X))]
        )
        if len(held_out) < FEWEST_HELD_OUT:
            held_out = rows = np.arange(len(X))
        self.scaler_ = StandardScaler().set_output(transform="default").fit(X[rows])
        x, y = (
            torch.tensor(values, dtype=torch.float32, device=device)
            for values in (self.scaler_.transform(X[rows]), targets[rows])
        )
        network = Network.random(x.shape[1], self.hidden_units, y.shape[1], random)
        network, follower = network.to(device, x.dtype, learn=True), self._follower(x, y, random)
        self.loss_curve_, weights = train(
            network,
            follower,
            x,
            y,
            link=self._link,
            rate=self.learning_rate,
            gamma=self.gamma,
            iterations=self.max_iter,
            interactive=self.interactive,
        )
        self.network_, self.shallow_ = network.to("cpu", torch.float64), follower.model()
        self.n_iter_, self.weights_ = len(self.loss_curve_) - 1, np.array(weights)

        unseen = self.scaler_.transform(X[held_out].astype(np.float64))
        parts: tuple[Part, ...] = ("shallow", "network")  # a tie goes to the readable one
        self.validation_errors_ = {
            part: float(np.mean((self._soft(unseen, part) - targets[held_out]) ** 2))
            for part in parts
        }
        self.chosen_ = min(parts, key=self.validation_errors_.__getitem__)

    def _outputs_for(self, X: Any) -> Matrix:
        """Return the predicting model's outputs (n, C)."""
        x = self._standardised(X)
        return self._soft(x, self.chosen_ if self.predict_with == "best" else self.predict_with)

    def _soft(self, x: Matrix, part: Part) -> Matrix:
        """Return one model's outputs (n, C) for standardised inputs."""
        if part == "shallow":
            return np.asarray(self.shallow_.predict(x))
        return np.asarray(activate(self._link, self.network_(torch.tensor(x))).numpy())

    def _standardised(self, X: Any) -> Matrix:
        check_is_fitted(self)
        return np.asarray(self.scaler_.transform(validate_data(self, X, reset=False, dtype=float)))

    def _follower(self, x: Tensor, y: Tensor, random: np.random.RandomState) -> shallow.Follower:
        outputs = y.shape[1]
        match self.shallow:
            case "lasso":
                return shallow.Lasso(x, outputs, self.alpha)
            case "logistic":
                return shallow.Smooth(x, outputs, self.alpha, self._link)
            case "svm":
                return shallow.Smooth(x, outputs, self.alpha, "identity")
            case "tree":
                return shallow.Tree(x, self.max_depth, random.randint(2**31 - 1))
        return shallow.AnyRegressor(x, outputs, self.shallow)

    def _check_parameters(self) -> None:
        names = [n for n in SHALLOW_MODELS if n != "logistic" or self._link != "identity"]
        given = isinstance(self.shallow, BaseEstimator) and is_regressor(self.shallow)
        if not given and self.shallow not in names:
            raise ValueError(
                f"shallow must be one of {names} or a scikit-learn regressor; got {self.shallow!r}."
            )
        if self.predict_with not in ("best", "network", "shallow"):
            raise ValueError(
                f"predict_with must be 'best', 'network' or 'shallow'; got {self.predict_with!r}."
            )
        for name, kind, low, high, closed in (
            ("alpha", Real, 0, np.inf, "left"),
            ("hidden_units", Integral, 1, np.inf, "left"),
            ("learning_rate", Real, 0, np.inf, "neither"),
            ("gamma", Real, 0, 1, "right"),
            ("max_iter", Integral, 1, np.inf, "left"),
            ("validation_fraction", Real, 0, 1, "left"),
        ):
            value = getattr(self, name)
            check_scalar(value, name, kind, min_val=low, max_val=high, include_boundaries=closed)

    def _device(self) -> str:
        if self.device == "auto":
            return "cuda" if torch.cuda.is_available() else "cpu"
        if str(self.device).startswith("cuda") and not torch.cuda.is_available():
            raise ValueError(f"device is {self.device!r}, but torch finds no CUDA device.")
        return self.device

    def _names(self) -> list[str]:
        default = [f"x{i}" for i in range(self.n_features_in_)]
        return list(getattr(self, "feature_names_in_", default))

    def _history(self) -> Matrix:
        check_is_fitted(self)
        if not len(self.weights_):
            raise ValueError(
                f"{self.shallow!r} has neither coef_ nor feature_importances_. Use impact()."
            )
        return self.weights_
