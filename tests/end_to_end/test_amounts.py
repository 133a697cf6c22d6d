"""A scorecard's amounts add up, are never negative, and multiply where that suits them."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score

import mivfl
from mivfl_flwr import MIVFLError
from tests.support import Federation

ROWS = 2000
X, Z, REST = np.random.default_rng(0).normal(size=(3, ROWS))


def fitted(y, extra=None, **settings):
    """Return the model, and its predictions for all rows."""
    federation = Federation.of(y, bank={"x": X.round(2)}, bureau={"z": Z.round(2)})
    labels = federation.labels.assign(**extra or {})
    model = mivfl.train(labels, "y", federation.tables, min_points=0, k=2, **settings)
    return model, model.predict(federation.tables).to_numpy()


def taught(model):
    return pd.read_csv(model._folder / "split.csv")["split"] == "train"


def test_prices_that_multiply_are_learnt_by_their_logarithm_and_explained_in_it():
    price = 2e5 * np.exp(0.6 * X + 0.5 * Z + 0.1 * REST)
    model, predicted = fitted(price)
    assert model.metrics["scale"]["link"] == "log"
    assert r2_score(price, predicted) > 0.9
    assert predicted[taught(model)].sum() == pytest.approx(price[taught(model)].sum())
    rows, effects = model.predictions.set_index("id"), model.explanations.groupby("id")["effect"]
    assert np.exp(rows["base"] + effects.sum()).to_numpy() == pytest.approx(rows["prediction"])


def test_costs_that_are_mostly_zero_add_up_and_follow_their_true_rate():
    random, rate = np.random.default_rng(1), np.exp(-1.2 + 0.6 * X - 0.5 * Z)
    cost = (random.poisson(rate) * random.lognormal(7, 1, ROWS)).round()
    model, predicted = fitted(cost)
    assert predicted.min() > 0
    assert predicted[taught(model)].sum() == pytest.approx(cost[taught(model)].sum())
    assert np.corrcoef(np.log(rate), np.log(predicted))[0, 1] > 0.9


def test_counts_over_an_exposure_are_predicted_for_one_unit_of_it():
    random, rate = np.random.default_rng(2), np.exp(-0.5 + 0.5 * X - 0.4 * Z)
    years = random.uniform(0.1, 1, ROWS) * np.where(X > 0, 1, 4)
    claims = random.poisson(rate * years)
    model, predicted = fitted(claims, {"years": years}, exposure="years")
    assert r2_score(rate, predicted) > 0.85
    assert (predicted * years)[taught(model)].sum() == pytest.approx(claims[taught(model)].sum())
    days = fitted(claims, {"days": 365 * years}, exposure="days", label_bounds=[0, 6])[1]
    assert r2_score(rate, 365 * days) > 0.8
    with pytest.raises(MIVFLError, match="The weights explain"):
        fitted(claims, {"years": years, "w": 1 + 9 * (claims > 0)}, exposure="years", weights="w")
    with pytest.raises(MIVFLError, match=r"an exposure above 0\. Line 2 "):
        fitted(claims, {"years": np.append(0, years[1:])}, exposure="years")


def test_amounts_that_add_keep_their_unit_and_stop_at_zero_only_if_the_labels_do():
    signed = 10 * X + 8 * Z + REST
    model, predicted = fitted(signed)
    assert model.metrics["scale"]["link"] == "identity"
    assert r2_score(signed, predicted) > 0.95
    assert predicted.min() < -20
    with pytest.raises(MIVFLError, match="negative amounts"):
        fitted(signed, link="log")
    floored = (signed + 15).clip(0)
    model, predicted = fitted(floored)
    assert model.metrics["scale"]["link"] == "identity"
    assert predicted.min() == 0
    assert predicted[taught(model)].sum() == pytest.approx(floored[taught(model)].sum())
    rows, effects = model.predictions.set_index("id"), model.explanations.groupby("id")["effect"]
    total = rows["base"] + effects.sum() + rows["other"]
    assert total.to_numpy() == pytest.approx(rows["prediction"], abs=1e-5)
