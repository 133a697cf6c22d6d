"""The scikit-learn estimators."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from isi.base import BaseISI
from isi.shallow import Matrix

FLOATS = (np.float64, np.float32)


class ISIClassifier(ClassifierMixin, BaseISI):  # type: ignore[misc]
    """A network and a shallow model that are trained through each other.

    In each iteration the shallow model is fitted to the network's soft outputs, and its
    fitted values take the place of those outputs in the network's gradient.

    Args:
        shallow: "lasso", "logistic", "svm", "tree" or a scikit-learn regressor.
        alpha: The linear models' penalty on standardised features: L1 for LASSO, else L2.
        max_depth: The tree's depth.
        hidden_units: The width of the network's tanh layer.
        learning_rate: The first step size η of full-batch gradient descent.
        gamma: What the step size is multiplied by whenever the network's loss rises.
        max_iter: The most iterations. Training also ends once the step size is spent.
        interactive: False trains the network alone and then imitates it (mimic learning).
        predict_with: "network", "shallow", or the "best" of them on validation rows.
            It may be changed after fitting.
        validation_fraction: The share of rows held out for that choice.
        device: Where to train. "auto" takes CUDA if there is one. Predicting uses the CPU.
            A fit on CUDA repeats only under `torch.use_deterministic_algorithms`.
        random_state: Seeds the validation rows and the network.

    Attributes:
        chosen_: "network" or "shallow": the better on the validation rows.
        validation_errors_: The mean squared error of each on the validation rows.
        loss_curve_: The network's training loss in each iteration.
        n_iter_: The number of iterations run.

    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = ISIClassifier("logistic", random_state=0).fit(X, y)
    >>> sorted(model.importance().index[:2])
    ['petal length (cm)', 'petal width (cm)']
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Fit both models, and choose the one that predicts."""
        X, y = validate_data(self, X, y, dtype=FLOATS)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("Training needs at least 2 classes, but y has only one class.")
        binary = len(self.classes_) == 2
        first = 1 if binary else 0
        self._link, self._unit = "sigmoid" if binary else "softmax", 1.0
        self._outputs = self.classes_[first:].tolist()
        self._fit(X, np.eye(len(self.classes_))[codes, first:])
        return self

    def decision_function(self, X: Any) -> Matrix:
        """Return scores (n, classes), or for two classes (n,) with the boundary at zero.

        Unlike the probabilities, they keep the order of a linear model's outputs past 0 and 1.
        """
        soft = self._outputs_for(X)
        return soft[:, 0] - 0.5 if soft.shape[1] == 1 else soft

    def predict_proba(self, X: Any) -> Matrix:
        """Return the valid probabilities that lie nearest to the chosen model's outputs."""
        soft = self._outputs_for(X)
        if soft.shape[1] == 1:
            soft = np.hstack([1 - soft, soft])
        excess = (np.sort(soft)[:, ::-1].cumsum(1) - 1) / np.arange(1, soft.shape[1] + 1)
        return np.asarray((soft - excess.max(1, keepdims=True)).clip(0, 1))

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the likeliest class of each row."""
        scores = self.decision_function(X)
        codes = (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(1)
        return np.asarray(self.classes_[codes])


class ISIRegressor(RegressorMixin, BaseISI):  # type: ignore[misc]
    """ISI for a numeric target. It takes `ISIClassifier`'s arguments, except "logistic"."""

    def fit(self, X: Any, y: Any) -> Self:
        """Fit both models, and choose the one that predicts."""
        X, y = validate_data(self, X, y, dtype=FLOATS, y_numeric=True)
        y = y.astype(np.float64)
        self._link, self._outputs = "identity", ["prediction"]
        self._mean, self._unit = y.mean(), y.std() or 1.0
        self._fit(X, (y[:, None] - self._mean) / self._unit)
        return self

    def predict(self, X: Any) -> Matrix:
        """Return the predicted value of each row."""
        soft = self._outputs_for(X)
        return np.asarray(self._mean + self._unit * soft[:, 0])
