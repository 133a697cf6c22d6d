"""With default settings, the product finds what was planted."""

import json

import numpy as np
import pytest

from tests.support import QUICK, Federation, coin, noise, read

ALONE = {"judge": False}  # which changes no result, and saves time


def share_naming(explanations, feature):
    return (explanations["feature"] == feature).sum() / explanations["id"].nunique()


def test_planted_columns_at_three_parties_are_found_with_the_right_signs(trained):
    explanations = read(trained.run / "explanations.csv")
    for party, feature in [("bank", "debt"), ("telco", "plan"), ("bureau", "score")]:
        assert share_naming(explanations[explanations["party"] == party], feature) > 0.95
        assert share_naming(explanations, feature) > 0.95
    effects = explanations.pivot_table("effect", "id", "feature")
    bank, telco, bureau = (t.set_index("id") for t in trained.federation.tables.values())
    assert effects["debt"].corr(bank["debt"]) > 0.95
    assert effects["score"].corr(bureau["score"]) < -0.95
    assert effects["plan"].corr(telco["plan"] == "prepaid") > 0.9


def test_the_selected_columns_carry_the_prediction_and_the_rest_do_not(trained):
    test = json.loads((trained.run / "metrics.json").read_text())["test"]
    assert test["all_features"]["auroc"] > 0.92
    assert test["selected"]["auroc"] > test["all_features"]["auroc"] - 0.01
    assert test["unselected"]["auroc"] < 0.62


@pytest.mark.parametrize("seed", range(2))
def test_a_pure_product_of_two_parties_columns_is_found_among_sixty(tmp_path, seed):
    random = np.random.default_rng(seed)
    a, b, c = (noise(random, 4000, prefix, 20) for prefix in "abc")
    federation = Federation.of(coin(random, 3 * a["a3"] * c["c11"]), a=a, b=b, c=c)
    results = federation.train(tmp_path, k=2, seed=seed, masked_rounds=1, **ALONE).results()
    assert results.metrics["test"]["all_features"]["auroc"] > 0.78
    # Where one factor is near zero, neither has an effect to show.
    assert results.explanations["feature"].isin(["a3", "c11"]).mean() > 0.8


def test_regression_effects_are_in_the_targets_units(tmp_path):
    random = np.random.default_rng(0)
    a, b = noise(random, 600, "a", 3), noise(random, 600, "b", 3)
    federation = Federation.of(1e6 + 3000 * a["a0"] - 2000 * b["b2"], a=a, b=b)
    results = federation.train(tmp_path, k=2, **ALONE).results()
    assert results.metrics["test"]["selected"]["r2"] > 0.98
    assert list(results.predictions) == ["id", "prediction", "status", "base", "other"]
    effects = results.explanations.pivot_table("effect", "id", "feature")["b2"]
    values = federation.tables["b"].set_index("id")["b2"][effects.index]
    assert np.polyfit(values, effects, 1)[0] == pytest.approx(-2000, rel=0.1)


def test_three_classes_are_learnt_from_150_rows(tmp_path):
    random = np.random.default_rng(0)
    y = np.arange(150) % 3
    a, b = noise(random, 150, "a", 3), noise(random, 150, "b", 3)
    a["a1"] += 5 * (y == 1)
    b["b0"] += 5 * (y == 2)
    results = (
        Federation.of(np.array(["x", "y", "z"])[y], a=a, b=b)
        .train(tmp_path, k=2, **ALONE)
        .results()
    )
    assert results.metrics["test"]["all_features"]["accuracy"] >= 0.9
    assert results.predictions[["p_x", "p_y", "p_z"]].sum(axis=1).to_numpy() == pytest.approx(1)
    by_size = results.explanations.sort_values("effect", key=abs, ascending=False)
    first = by_size.drop_duplicates("id").merge(results.predictions)
    assert (first.query("prediction == 'z'")["feature"] == "b0").mean() >= 0.9
    assert (first["effect"] > 0).mean() >= 0.9  # toward the predicted class


def test_the_additive_head_learns_a_sum_without_embeddings(tmp_path):
    random = np.random.default_rng(0)
    a, b = noise(random, 500, "a", 2), noise(random, 500, "b", 2)
    job = Federation.of(a["a0"] + b["b0"], a=a, b=b).train(tmp_path, head="additive", **ALONE)
    assert job.results().metrics["test"]["all_features"]["r2"] > 0.98
    assert job.state.explained.sensitivities["a"].shape[1] == 1


def test_a_party_whose_every_column_is_muted_is_never_a_reason(tmp_path):
    random = np.random.default_rng(0)
    a = noise(random, 400, "a", 3)
    federation = Federation.of(a["a0"] > 0, a=a, copy={f"my {n}": -v for n, v in a.items()})
    results = federation.train(tmp_path, k=3, **ALONE).results()
    assert set(results.explanations["party"]) == {"a"}
    assert results.explanations.groupby("id")["importance"].sum().to_numpy() == pytest.approx(1)
    assert results.metrics["test"]["all_features"]["accuracy"] > 0.95


@pytest.mark.parametrize(
    ("task", "rows"), [("binary", 3000), ("regression", 3000), ("binary", 16_000)]
)
def test_the_difference_of_two_columns_that_correlate_at_0_999_is_learnt(tmp_path, task, rows):
    random = np.random.default_rng(0)
    a, b = noise(random, rows, "a", 4), noise(random, rows, "b", 4)
    gap = random.normal(size=rows)
    b["b0"] = 100 * (a["a0"] + 0.045 * gap)
    assert np.corrcoef(a["a0"], b["b0"])[0, 1] == pytest.approx(0.999, abs=2e-4)
    signal = 3 * gap + a["a1"]
    federation = Federation.of(coin(random, signal) if task == "binary" else signal, a=a, b=b)
    results = federation.train(tmp_path, k=2, **ALONE).results()
    score = "auroc" if task == "binary" else "r2"
    assert results.metrics["test"]["all_features"][score] > 0.9
    assert results.metrics["test"]["selected"][score] > 0.9
    assert results.overlaps[["feature", "kept"]].to_numpy().tolist() == [
        ["a0", True],
        ["b0", False],
    ]
    reasons = results.explanations.set_index("id").query("feature == 'a0'")
    assert 0.5 < reasons["importance"].mean() < 0.85
    gaps = federation.labels.assign(gap=gap).set_index("id")["gap"]
    assert reasons["effect"].corr(gaps) > 0.9


def test_fidelity_is_measured_across_a_table_that_is_sorted_by_its_outcome(tmp_path, monkeypatch):
    monkeypatch.setattr("mivfl_flwr.server.evaluation.fidelity.MOST_ROWS", 100)
    a, b = np.random.default_rng(0).normal(size=(2, 2000))
    order = np.argsort(a + b)
    federation = Federation.of((a + b)[order], a={"a": a[order]}, b={"b": b[order]})
    found = federation.train(tmp_path, k=1, **QUICK, **ALONE).results().metrics["evidence"]
    assert found["fidelity"]["rows"] == 100
    assert found["fidelity"]["best_fixed"] == pytest.approx(0.5, abs=0.15)
    assert found["fidelity"]["selected"] == pytest.approx(0.5 + 1 / np.pi, abs=0.08)
