"""ISI and the paper's baselines, each with the hyperparameters that it may choose from."""

from dataclasses import dataclass
from typing import Any

from sklearn.base import clone
from sklearn.linear_model import Lasso, LogisticRegression, SGDClassifier
from sklearn.model_selection import ParameterGrid
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from isi import ISIClassifier
from mivfl_flwr.methods.networks.tensors import assigned_device
from simulations.experiments.isi_paper.cnn import CNNClassifier

SHALLOW = {"LR": "logistic", "DT": "tree", "SVM": "svm", "LASSO": "lasso"}
L1 = [0.05, 0.02, 0.008, 0.002]
L2 = [0.1, 0.01, 0.001]


@dataclass(frozen=True)
class Tunable:
    """An estimator, and a grid for it."""

    estimator: Any
    grid: dict[str, list[Any]]

    def candidates(self) -> list[dict[str, Any]]:
        return list(ParameterGrid(self.grid))

    def build(self, parameters: dict[str, Any], seed: int, *, scale: bool) -> Any:
        """Return a pipeline that ends in the estimator. ISI standardises for itself."""
        estimator = clone(self.estimator).set_params(**parameters, random_state=seed)
        if "device" in estimator.get_params():
            estimator.set_params(device=assigned_device())
        scaler = [StandardScaler()] if scale and not isinstance(estimator, ISIClassifier) else []
        return make_pipeline(*scaler, estimator)


def _through_a_network(shallow: str, interactive: bool) -> Tunable:
    """Both ISI and mimic learning are scored by their shallow model."""
    grid: dict[str, list[Any]] = {"alpha": L1 if shallow == "lasso" else L2}
    if shallow == "tree":
        grid = {"max_depth": [3, 5, 8]}
    estimator = ISIClassifier(shallow, interactive=interactive, predict_with="shallow")
    return Tunable(estimator, grid | {"max_iter": [20, 100]})


METHODS = {
    "LASSO": Tunable(Lasso(), {"alpha": L1}),
    "LR": Tunable(LogisticRegression(max_iter=200), {"C": [0.001, 0.01, 0.1, 1.0]}),
    "DT": Tunable(DecisionTreeClassifier(), {"min_samples_leaf": [200, 60, 20, 5]}),
    "SVM": Tunable(SGDClassifier("hinge", tol=1e-4, max_iter=40), {"alpha": [1.0, *L2, 1e-4]}),
    "ANN": Tunable(MLPClassifier(100, "tanh", early_stopping=True), {"alpha": [1.0, 0.01]}),
    "CNN": Tunable(CNNClassifier(), {}),
    **{f"MIMIC + {name}": _through_a_network(kind, False) for name, kind in SHALLOW.items()},
    **{f"ISI + {name}": _through_a_network(kind, True) for name, kind in SHALLOW.items()},
}
