import io

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_wine
from sklearn.ensemble import RandomForestRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale
from sklearn.svm import LinearSVR
from sklearn.utils.estimator_checks import check_estimator

from isi import ISIClassifier, ISIRegressor, plots, shallow
from isi.network import Network
from isi.training import train
from tests.support import coin


@pytest.fixture
def loans():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(1500, 4)), columns=["debt $x$", "age", "noise", "more"])
    X["age"] = 40 + 10 * X["age"]
    value = 3 * X["debt $x$"] - 0.1 * X["age"] + 4
    return X, value, np.where(coin(random, value), "yes", "no")


@pytest.mark.parametrize("estimator", [ISIClassifier(), ISIRegressor()], ids=repr)
def test_scikit_learns_own_checks_pass(estimator):
    results = check_estimator(estimator, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


def test_one_update_matches_a_gradient_worked_out_by_hand():
    """A LASSO with a huge penalty fits a constant: the mean of the network's outputs."""
    x, y = np.array([1.0, -1.0]), np.array([1.0, 0.0])
    w1, b1, w2, b2, rate = 0.5, 0.2, 2.0, -0.3, 0.1
    hidden = np.tanh(w1 * x + b1)
    outputs = 1 / (1 + np.exp(-(w2 * hidden + b2)))

    def after(fitted):
        error = (fitted - y) / 2
        back = error * w2 * (1 - hidden**2)
        gradient = [back @ x, back.sum(), error @ hidden, error.sum()]
        return np.array([w1, b1, w2, b2]) - rate * np.array(gradient)

    found = {}
    for interactive in (True, False):
        network = Network(*map(torch.tensor, ([[w1]], [b1], [[w2]], [b2])))
        network = network.to("cpu", torch.float64, learn=True)
        inputs, targets = torch.tensor(x[:, None]), torch.tensor(y[:, None])
        options = {"rate": rate, "gamma": 0.5, "iterations": 1, "interactive": interactive}
        train(network, shallow.Lasso(inputs, 1, 1e6), inputs, targets, link="sigmoid", **options)
        found[interactive] = [weight.item() for weight in network.weights()]
    assert found[True] == pytest.approx(after(outputs.mean()))
    assert found[True] != pytest.approx(after(outputs), abs=1e-3)
    assert found[False] == pytest.approx(after(outputs))


def test_the_step_decays_by_gamma_each_time_the_loss_rises(loans, monkeypatch):
    rates, update = [], Network.update
    monkeypatch.setattr(Network, "update", lambda *a: (rates.append(a[-1]), update(*a)))
    model = ISIRegressor(learning_rate=1, gamma=0.6, max_iter=30, random_state=0).fit(*loans[:2])
    rises = np.cumsum([False, *(np.diff(model.loss_curve_) > 0)])[: len(rates)]
    assert rises[-1] > 0
    assert rates == pytest.approx(0.6**rises)


def test_each_linear_follower_reaches_the_fit_of_scikit_learn():
    random = np.random.default_rng(0)
    x = scale(random.normal(size=(300, 5)) @ random.normal(size=(5, 5)))
    soft = 1 / (1 + np.exp(-2 * x[:, 0] + x[:, 1] ** 2))
    inputs, c = torch.tensor(x), 1 / (0.01 * 300)
    both = np.vstack([x, x]), np.repeat([1, 0], 300), np.r_[soft, 1 - soft]
    margin = {"epsilon": shallow.MARGIN, "loss": "squared_epsilon_insensitive", "dual": False}
    for follower, reference in [
        (shallow.Lasso(inputs, 1, 0.01), Lasso(0.01, tol=1e-9).fit(x, soft)),
        (shallow.Smooth(inputs, 1, 0.01, "sigmoid"), LogisticRegression(C=c, tol=1e-9).fit(*both)),
        (
            shallow.Smooth(inputs, 1, 0.01, "identity"),
            LinearSVR(C=c / 2, intercept_scaling=100, tol=1e-9, **margin).fit(x, soft),
        ),
    ]:
        follower.follow(torch.tensor(1 - soft[:, None]))  # a warm start, from the wrong place
        follower.follow(torch.tensor(soft[:, None]), final=True)
        assert follower.weights()[0] == pytest.approx(reference.coef_.ravel(), abs=1e-3)


FOREST = RandomForestRegressor(3, random_state=0)


@pytest.mark.parametrize("model", ["lasso", "logistic", "svm", "tree", Ridge(), FOREST], ids=str)
def test_every_shallow_model_learns_two_classes_and_three(loans, model):
    X, _, y = loans
    options = {"predict_with": "shallow", "max_iter": 30, "random_state": 0}
    fitted = ISIClassifier(model, **options).fit(X[:1000], y[:1000])
    assert fitted.score(X[1000:], y[1000:]) > 0.8
    assert list(fitted.importance().index[:2]) == ["debt $x$", "age"]
    X, y = load_wine(return_X_y=True)
    fitted = ISIClassifier(model, **options).fit(X[::2], y[::2])
    assert fitted.score(X[1::2], y[1::2]) > 0.75
    assert fitted.predict_proba(X).sum(1) == pytest.approx(1)
    assert fitted.adaptability(2).weights.shape == (fitted.n_iter_ + 1, 13)


def test_the_better_model_on_validation_rows_predicts(loans):
    X, value, _ = loans
    assert ISIRegressor(random_state=0).fit(X, value).chosen_ == "shallow"
    stump = ISIRegressor("tree", max_depth=1, interactive=False, random_state=0).fit(X, value)
    assert stump.chosen_ == "network"
    assert stump.score(X, value) > 0.9


def test_the_readings_are_in_the_users_names_and_units(loans):
    X, value, _ = loans
    model = ISIRegressor(alpha=0.001, random_state=0).fit(X, 1000 * value)
    impact = model.impact(X, {"age": 5, "debt $x$": -1})["prediction"]
    assert impact.to_dict() == pytest.approx({"age": -500, "debt $x$": -3000}, rel=0.02)
    assert model.importance().to_numpy() == pytest.approx([0.75, 0.25, 0, 0], abs=0.02)
    weights, rates = model.adaptability()
    assert (weights.iloc[0] + rates.sum()).to_numpy() == pytest.approx(weights.iloc[-1].to_numpy())
    figures = [
        plots.plot_importance(model.importance()),
        plots.plot_impact(model.impact(X)),
        plots.plot_adaptability(model.adaptability()),
    ]
    for figure in figures:
        figure.savefig(text := io.StringIO(), format="svg")
        assert "debt" in text.getvalue()
        assert "Oblique" not in text.getvalue()  # which is how mathematics is set
    widths = [bar.get_width() for bar in figures[0].axes[0].patches]
    assert widths == pytest.approx(model.importance().to_numpy())


def test_they_work_in_a_pipeline_and_a_grid_search(loans):
    X, value, y = loans
    for estimator, target in [(ISIClassifier, y), (ISIRegressor, value)]:
        model = estimator(predict_with="shallow", max_iter=20, random_state=0)
        pipeline = make_pipeline(SimpleImputer(), model).set_output(transform="pandas")
        key = f"{estimator.__name__.lower()}__alpha"
        search = GridSearchCV(pipeline, {key: [10.0, 0.01]}, cv=2).fit(X.mask(X.max() == X), target)
        assert search.best_params_ == {key: 0.01}
        assert search.best_estimator_[-1].importance().index[0] == "debt $x$"


def test_bad_input_raises_value_errors(loans):
    X, value, y = loans
    fitted = ISIRegressor(KNeighborsRegressor(), max_iter=1).fit(X, value)
    for call, cause in [
        (lambda: ISIClassifier().fit(X.mask(X > 70), y), "NaN"),
        (lambda: ISIClassifier().fit(X, 0 * value), "one class"),
        (lambda: ISIClassifier("forest").fit(X, y), "shallow must be one of"),
        (lambda: ISIClassifier(LogisticRegression()).fit(X, y), "shallow must be one of"),
        (lambda: ISIRegressor("logistic").fit(X, value), "shallow must be one of"),
        (lambda: ISIRegressor(gamma=2).fit(X, value), "gamma"),
        (lambda: fitted.predict(X.rename(columns={"age": "years"})), "feature names"),
        (lambda: fitted.impact(X, {"years": 1}), "no features"),
        (fitted.importance, "neither coef_"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()


def test_a_diverging_fit_says_so(loans):
    with pytest.warns(ConvergenceWarning, match="diverged"):
        ISIRegressor(learning_rate=20, gamma=1, max_iter=2, random_state=0).fit(*loans[:2])
    with pytest.raises(ValueError, match="diverged"):
        ISIRegressor(learning_rate=1e3, gamma=1, random_state=0).fit(*loans[:2])
