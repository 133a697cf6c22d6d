"""Effects and ranks, checked by scoring rows again with other values."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import mivfl
from tests.support import Federation, coin, noise

SETTINGS = {
    "fast": {
        "method": "fast",
        "rounds": 9,
        "masked_rounds": 1,
        "explainer_steps": 100,
        "judge": False,
    },
    "paper": {"method": "paper", "steps": 60, "judge": False},
    "scorecard": {},
}


def verdicts(result, classes):
    """Return each row's amount, or the log-odds of a class given for each."""
    rows = result.predictions.set_index("id")
    if classes is None:
        return rows["prediction"]
    chances = [rows.at[id_, f"p_{name}"] for id_, name in classes.items()]
    return pd.Series(logit(np.clip(chances, 1e-14, 1 - 1e-14)), classes.index)


def at_average_points(result, classes):
    """A scorecard's effect is against a column's average points, so logits are averaged first."""
    logs = np.log(result.predictions.set_index("id").filter(like="p_"))
    chances = np.exp(logs.groupby(lambda id_: id_.split("/")[0]).mean())
    chances = chances.div(chances.sum(axis=1), axis=0)
    return pd.Series(logit([chances.at[i, f"p_{c}"] for i, c in classes.items()]), classes.index)


def rescored(model, tables, ids, classes):
    """Return every column's true effects: (ids, features)."""
    now, effects = verdicts(model.explain(tables, ids=ids), classes), {}
    for party, table in tables.items():
        for name in table.columns.drop("id"):
            typical = table[name].quantile(np.arange(0.5, 12) / 12)
            copies = {
                p: pd.concat(
                    [
                        t[t["id"].isin(ids)].assign(id=lambda t, i=i: t["id"] + f"/{i}")
                        for i in range(12)
                    ]
                )
                for p, t in tables.items()
            }
            copies[party][name] = typical.repeat(len(ids)).to_numpy()
            wanted = (
                None
                if classes is None
                else pd.concat(classes.rename(lambda id_, i=i: f"{id_}/{i}") for i in range(12))
            )
            result = model.explain(copies, k=1, strict=False)
            then = verdicts(result, wanted).groupby(lambda id_: id_.split("/")[0]).mean()
            if model.metrics["method"] == "scorecard":
                then = at_average_points(result, classes)
            effects[name] = now - then
    return pd.DataFrame(effects)


@cache
def trained_for(method, task):
    random = np.random.default_rng(0)
    a, b = noise(random, 1000, "a", 2), noise(random, 1000, "b", 1)
    signal = 3 * a["a0"] + 2 * b["b0"] + 2 * a["a1"] * b["b0"]
    classes = np.column_stack([4 * a["a0"], -4 * a["a0"], 4 * b["b0"] + 1, 3 * a["a1"]])
    y = {
        "multiclass": (classes + random.gumbel(size=classes.shape)).argmax(1),
        "binary": coin(random, signal),
        "regression": signal,
    }[task]
    federation = Federation.of(y, a=a, b=b)
    model = mivfl.train(federation.labels, "y", federation.tables, k=3, **SETTINGS[method])
    return federation, model


@pytest.mark.parametrize(
    ("method", "task", "toward"),
    [
        *((method, "multiclass", None) for method in SETTINGS),
        *((method, "multiclass", "2") for method in SETTINGS),
        ("fast", "binary", "0"),
        ("fast", "regression", None),
        ("paper", "regression", "lower"),
    ],
)
def test_large_effects_have_the_sign_that_rescoring_gives(method, task, toward):
    federation, model = trained_for(method, task)
    rows = model.predictions.set_index("id")[:80]
    explained = {
        "regression": None,
        "binary": pd.Series("1", rows.index),
        "multiclass": rows["prediction"] if toward is None else pd.Series(toward, rows.index),
    }[task]
    true = rescored(model, federation.tables, rows.index, explained).stack()
    result = model.explain(federation.tables, ids=rows.index, toward=toward)
    told = result.explanations.set_index(["id", "feature"])["effect"]
    given = told.reindex(true.index, fill_value=0)
    turned = -1 if toward in ("0", "lower") else 1
    large = true.abs() > 1 if toward is None else turned * true > 1
    assert large.sum() > 20
    assert (given / true > 0.5)[large].mean() > 0.97
    assert (true[told.index] - told).abs().quantile(0.9) < 0.25
    sums = result.predictions.set_index("id").eval("base + other") + told.groupby(
        "id"
    ).sum().reindex(rows.index, fill_value=0)
    assert sums.to_numpy() == pytest.approx(verdicts(result, explained)[sums.index], abs=1e-4)


def test_fidelity_leaves_out_the_base_which_differs_by_class():
    random = np.random.default_rng(0)
    a, b = noise(random, 2000, "a", 1), noise(random, 2000, "b", 1)
    logits = np.stack([2 * a["a0"] - 2, 2 * b["b0"] - 2, np.zeros(2000)], 1)
    classes = np.array([*"xyz"])[(logits + random.gumbel(size=logits.shape)).argmax(1)]
    federation = Federation.of(classes, a=a, b=b)
    model = mivfl.train(federation.labels, "y", federation.tables, k=2, **SETTINGS["fast"])
    rows, effects = model.predictions.set_index("id"), model.explanations.groupby("id").effect.sum()
    moved = verdicts(model, rows["prediction"]) - rows["base"]
    fidelity = model.metrics["evidence"]["fidelity"]["selected"]
    assert fidelity == pytest.approx(moved.corr(effects) ** 2, abs=0.02)


def test_every_reason_is_among_the_rows_largest_effects_and_beats_a_fixed_list():
    random = np.random.default_rng(0)
    a, b = noise(random, 6000, "a", 4), noise(random, 6000, "b", 4)
    sizes = np.linspace(2, 0.6, 8)
    federation = Federation.of(sizes @ np.array([*a.values(), *b.values()]), a=a, b=b)
    model = mivfl.train(federation.labels, "y", federation.tables, k=2, **SETTINGS["fast"])
    every = model.explain(federation.tables, ids=model.predictions["id"], k=8).explanations
    ranks = every["effect"].abs().groupby(every["id"]).rank(ascending=False)
    listed = every.assign(size_rank=ranks).merge(model.explanations, on=["id", "feature"])
    assert listed["size_rank"].max() == 4

    fidelity, rows = model.metrics["evidence"]["fidelity"], model.predictions.set_index("id")
    unexplained = rows["other"].var() / rows["prediction"].var()
    assert fidelity["selected"] == pytest.approx(1 - unexplained, abs=0.01)
    two = (sizes[:2] ** 2).sum() / (sizes**2).sum()
    assert fidelity["best_fixed"] == pytest.approx(two, abs=0.08)
    assert fidelity["selected"] > fidelity["best_fixed"] + 0.1
