"""References that pool all parties' columns, on the same split as the federated run."""

import copy
import time
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn import metrics
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from torch import Tensor, nn

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.methods.networks.selection import top_k_mask
from mivfl_flwr.methods.networks.tensors import batches, repeatable
from mivfl_flwr.server.labels.splits import TEST, TRAIN, VALIDATION
from simulations.datasets.vertical import VerticalData
from simulations.experiments.mivfl_paper.federated import identification, labels_of

LIBRARIES = ("captum", "lime", "shap")
EPOCHS = 40
SCORERS = {  # the first of each chooses
    "binary": {"auroc": "roc_auc", "auprc": "average_precision", "accuracy": "accuracy"},
    "multiclass": {"accuracy": "accuracy"},
    "regression": {"r2": "r2"},
}


def missing_libraries() -> list[str]:
    return [name for name in LIBRARIES if find_spec(name) is None]


def require_libraries() -> None:
    if missing := missing_libraries():
        raise MIVFLError(
            f"The baselines need {', '.join(missing)}. In the project's folder, run: "
            "pip install '.[baselines]'"
        )


def boosting(data: VerticalData, seed: int) -> dict[str, float]:
    """Score scikit-learn's gradient boosting, with the best of a few shapes of tree."""
    regression = split_of(data, seed)[1] == "regression"
    kind = HistGradientBoostingRegressor if regression else HistGradientBoostingClassifier
    # Its default stops early only on large tables, and overfits small ones.
    slow = {"learning_rate": 0.05, "max_iter": 600, "early_stopping": True, "n_iter_no_change": 20}
    options: list[dict[str, Any]] = [
        {},
        {"early_stopping": True},
        slow,
        slow | {"max_leaf_nodes": 8},
    ]
    text = data.features.select_dtypes(exclude="number").columns
    x = data.features.astype(dict.fromkeys(text, "category"))
    return _best([kind(random_state=seed, **own) for own in options], x, data, seed)


def linear(data: VerticalData, seed: int) -> dict[str, float]:
    """Score ridge or logistic regression on standardised and one-hot columns."""
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    encode = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    regression = split_of(data, seed)[1] == "regression"
    models = [
        Ridge(penalty) if regression else LogisticRegression(C=1 / penalty, max_iter=500)
        for penalty in (0.1, 1, 10, 100)
    ]
    return _best([make_pipeline(encode, model) for model in models], data.features, data, seed)


def _best(models: list[Any], x: pd.DataFrame, data: VerticalData, seed: int) -> dict[str, float]:
    """Choose on the validation rows, fit again with those too, and score the test rows."""
    (split, task), y = split_of(data, seed), data.labels
    scorers = SCORERS[task]

    def scores(model: Any, taught: NDArray[Any], scored: NDArray[Any]) -> dict[str, float]:
        model.fit(x[taught], y[taught])
        return {n: metrics.get_scorer(s)(model, x[scored], y[scored]) for n, s in scorers.items()}

    best = max(models, key=lambda m: [*scores(m, split == TRAIN, split == VALIDATION).values()])
    return scores(best, split != TEST, split == TEST)


def attributions(data: VerticalData, seed: int, counts: Mapping[str, int]) -> dict[str, float]:
    """Explain a pooled network's log-odds in so many rows by each library, and score its top k."""
    split, _ = split_of(data, seed)
    x = torch.tensor(data.features.to_numpy(), dtype=torch.float32)
    test = np.flatnonzero(split == TEST)
    with repeatable(seed), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        network = _pooled_network(x, torch.tensor(data.labels).float()[:, None], split)
        figures = {"auroc": metrics.roc_auc_score(data.labels[test], network(x[test]).detach())}
        for name, count in counts.items():
            explain, rows = _METHODS[name](network, x[split == TRAIN], seed), test[:count]
            start = time.perf_counter()
            scores = torch.as_tensor(explain(x[rows])).abs()
            figures[f"{name}.ms_per_row"] = 1000 * (time.perf_counter() - start) / len(rows)
            named = pd.DataFrame(top_k_mask(scores, data.k).numpy(), rows, data.features.columns)
            figures |= {f"{name}.{key}": v for key, v in identification(named, data).items()}
    return figures


def split_of(data: VerticalData, seed: int) -> tuple[NDArray[Any], str]:
    labels = labels_of(data, seed)
    return labels.split(labels.ids), labels.describe(labels.ids, labels.ids).task


def _pooled_network(x: Tensor, y: Tensor, split: NDArray[Any]) -> nn.Module:
    """Train an MLP, and keep the epoch with the best validation loss."""
    network = nn.Sequential(
        nn.Linear(x.shape[1], 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 1)
    )
    loss, (inputs, targets) = nn.BCEWithLogitsLoss(), (t[split == TRAIN] for t in (x, y))
    optimiser = torch.optim.AdamW(network.parameters(), 0.01, weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, EPOCHS)
    candidates = []
    for _ in range(EPOCHS):
        for batch in batches(len(inputs), 512, len(inputs) // 512 + 1):
            optimiser.zero_grad()
            loss(network(inputs[batch]), targets[batch]).backward()
            optimiser.step()
        schedule.step()
        held_out = loss(network(x[split == VALIDATION]), y[split == VALIDATION]).item()
        candidates.append((held_out, copy.deepcopy(network)))
    return min(candidates, key=lambda candidate: candidate[0])[1].eval()


Explain = Callable[[Tensor], Any]


def _deep_shap(network: nn.Module, training: Tensor, seed: int) -> Explain:
    import shap

    explainer = shap.DeepExplainer(network, training[:100])
    return lambda rows: explainer.shap_values(rows, check_additivity=False)[:, :, 0]


def _kernel_shap(network: nn.Module, training: Tensor, seed: int) -> Explain:
    import shap

    explainer = shap.KernelExplainer(partial(_predict, network), training[:100].numpy())
    return lambda rows: explainer.shap_values(rows.numpy(), silent=True)


@torch.no_grad()
def _predict(network: nn.Module, rows: NDArray[Any]) -> Any:
    return network(torch.tensor(rows).float()).numpy()[:, 0]


def _lime(network: nn.Module, training: Tensor, seed: int) -> Explain:
    from lime.lime_tabular import LimeTabularExplainer

    explainer = LimeTabularExplainer(training.numpy(), mode="regression", random_state=seed)

    predict = partial(_predict, network)

    def weights(row: Tensor) -> list[float]:
        found = explainer.explain_instance(row.numpy(), predict, num_features=len(row))
        return [weight for _, weight in sorted(found.local_exp[1])]

    return lambda rows: [weights(row) for row in rows]


def _saliency(network: nn.Module, training: Tensor, seed: int) -> Explain:
    from captum.attr import Saliency

    return lambda rows: Saliency(network).attribute(rows.requires_grad_(), target=0)


_METHODS = {"shap": _deep_shap, "kernel": _kernel_shap, "lime": _lime, "saliency": _saliency}
