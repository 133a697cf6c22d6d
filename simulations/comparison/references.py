"""The models that MI-VFL is compared with. Each is scored on the run's test rows."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.special import logit
from sklearn import ensemble

from isi import ISIClassifier, ISIRegressor
from mivfl_flwr.config.run import RunConfig
from mivfl_flwr.local import direct
from mivfl_flwr.methods.networks import objectives
from mivfl_flwr.methods.networks.tensors import assigned_device
from mivfl_flwr.party.responder import simulated_party
from mivfl_flwr.protocol.messages import ALL
from mivfl_flwr.server.jobs.training import Training
from mivfl_flwr.server.labels.splits import SPLIT_NAMES, TEST, TRAIN, VALIDATION
from simulations.comparison import readings
from simulations.comparison.pool import Pool

Scores = dict[str, float | None]

PENALTIES = (0.03, 0.003, 0.0003)
WEIGHT = "weight of the row"
AS_OF = "date of the application"
MOST_LEVELS = 255  # that gradient boosting takes in a category
SURE = 1e-7  # how near a probability may come to 0 or 1


@dataclass(frozen=True)
class Interpretation:
    """What pooled ISI found."""

    scores: Scores
    shallow_scores: Scores
    chosen: str
    shallow: str
    alpha: float
    readings: readings.Readings


def retrained(
    pool: Pool, config: RunConfig, parties: list[str], epsilon: float | None = None
) -> Scores:
    """Train by the same method, on the same rows and split, with some parties' columns."""
    model, target = pool.model, pool.model.target
    settings = model.settings.model_copy(
        update={
            **{"task": target.task, "positive": target.positive, "label_epsilon": epsilon},
            **{"k": None, "masked_rounds": 1, "judge": False, "keep": ()},
            **{"cutoff": None, "cutoff_share": None, "costs": (), "protected": ()},
            **{"exposure": None, "weights": None if pool.weights is None else WEIGHT},
            "split_at": (),
            "as_of": AS_OF if {*parties} & {*model.dated} else None,
            "exclude": tuple(f"{p}={name}" for p in parties for name in model.excluded.get(p, ())),
        }
    )
    parts = np.array(SPLIT_NAMES)[pool.split]
    labels = pd.DataFrame({model.id_column: pool.ids, target.name: pool.labels})
    if settings.split_column:  # without one, each ID falls on the same side again
        labels[settings.split_column] = parts
    labels[AS_OF] = pool.days.astype("datetime64[D]")
    if pool.weights is not None:
        labels[settings.weights] = pool.weights
    job = Training(labels, target.name, parties, model.id_column, settings)
    with tempfile.TemporaryDirectory(prefix="mivfl-") as folder:
        files = dict(zip(config.parties, config.data, strict=True))
        job.run(
            direct({p: simulated_party(p, files[p], Path(folder), config.file(p)) for p in parties})
        )
    # Under absent=score a party may lack test rows, and can say only the base rate of those.
    tested, explained = pd.Index(pool.ids)[pool.split == TEST], job.state.explained
    known = pd.DataFrame(explained.logits[ALL], [*explained.ids])
    if target.task == "regression":  # it has standardised the amounts of other rows
        amounts = job.state.model.target.decode(known[0].to_numpy())
        known = pd.DataFrame(target.encode(amounts), known.index)
    taught = torch.tensor(target.encode(pool.labels[pool.split == TRAIN]))
    logits = known.reindex(tested).fillna(pd.Series(objectives.base_logits(target.task, taught)))
    return pool.score(logits.to_numpy(), TEST)


def boosting(pool: Pool) -> Scores:
    """Fit gradient boosting to the training and validation rows."""
    x, y, test = pool.values.to_numpy(copy=True), _targets(pool), pool.split == TEST
    categorical = np.array([encoder.type == "categorical" for encoder in pool.encoders.values()])
    x[categorical & (x >= MOST_LEVELS)] = np.nan
    options = {"categorical_features": categorical, "random_state": _seed(pool)}
    if pool.model.target.task == "regression":
        model = ensemble.HistGradientBoostingRegressor(**options)
    else:  # Its default stops early only on large tables, and overfits small ones.
        enough = bool(np.bincount(y[~test]).min() >= 10)
        model = ensemble.HistGradientBoostingClassifier(**options, early_stopping=enough)
    model.fit(x[~test], y[~test], None if pool.weights is None else pool.weights[~test])
    return _score(pool, model, x, TEST)


def isi(pool: Pool) -> Interpretation:
    """Fit ISI to the training rows, with the penalty that is best on the validation rows."""
    x, y, training = pool.inputs(pool.values), _targets(pool), pool.split == TRAIN
    regression = pool.model.target.task == "regression"
    kind, shallow = (ISIRegressor, "lasso") if regression else (ISIClassifier, "logistic")
    options: dict[str, Any] = {"device": assigned_device(), "random_state": _seed(pool)}
    fits = [
        kind(shallow, alpha=alpha, predict_with="shallow", **options).fit(x[training], y[training])
        for alpha in PENALTIES
    ]
    error = "rmse" if regression else "log_loss"
    model = min(fits, key=lambda fit: _score(pool, fit, x, VALIDATION)[error] or 0)
    shallow_scores, found = _score(pool, model, x, TEST), readings.read(model, pool)
    scores = _score(pool, model.set_params(predict_with="best"), x, TEST)
    return Interpretation(scores, shallow_scores, model.chosen_, shallow, model.alpha, found)


def _seed(pool: Pool) -> int:
    return pool.model.settings.seed % 2**32


def _targets(pool: Pool) -> NDArray[Any]:
    """Return values in the target's units, or class numbers with 1 for the positive class."""
    target = pool.model.target
    if target.task == "regression":
        return pool.labels
    encoded = target.encode(pool.labels)
    return np.asarray(encoded[:, 0] if target.task == "binary" else encoded.argmax(1), int)


def _score(pool: Pool, model: Any, x: NDArray[Any], part: int) -> Scores:
    target, rows = pool.model.target, pool.split == part
    if target.task == "regression":
        logits = target.encode(model.predict(x[rows])).astype(float)
    else:
        chances = model.predict_proba(x[rows]).clip(SURE, 1 - SURE)
        logits = logit(chances[:, 1:]) if target.task == "binary" else np.log(chances)
    return pool.score(logits, part)
