"""The scorecard is a whole method, and its reasons are exact."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from torch import nn

import mivfl
from mivfl_flwr import MIVFLError, Reading
from mivfl_flwr.models.points import POINT
from tests.support import Federation, coin, lenders, noise


def train(federation, **settings):
    return mivfl.train(federation.labels, "y", federation.tables, method="scorecard", **settings)


@pytest.fixture(scope="module")
def card():
    federation = lenders(3000)
    return federation, train(federation, k=3, min_points=0)


def test_it_learns_and_counts_a_shared_column_once(card):
    model = card[1]
    assert model.metrics["test"]["all_features"]["auroc"] > 0.93
    assert set(model.ranking()["feature"][:3]) == {"debt", "plan", "score"}
    assert "salary" not in set(model.explanations["feature"])
    assert not [note for note in model.metrics["note_details"] if note["level"] == "warning"]
    assert all(
        party["loss_interval"][0] > 0.05 for party in model.metrics["evidence"]["parties"].values()
    )


def test_base_and_all_effects_are_the_log_odds_and_the_reasons_are_the_top_k(card):
    federation, model = card
    every = model.explain(federation.tables, ids=model.predictions["id"], k=10)
    rows, effects = every.predictions.set_index("id"), every.explanations.groupby("id")["effect"]
    assert (rows["base"] + effects.sum()).to_numpy() == pytest.approx(logit(rows["p_default"]))
    assert rows["other"].abs().max() < 1e-9
    points = every.explanations["effect"] / POINT
    assert points.to_numpy() == pytest.approx(points.round())
    largest = effects.apply(lambda own: own.abs().nlargest(3).tolist())
    given = model.explanations.groupby("id")["effect"].apply(lambda own: own.abs().tolist())
    assert np.array(given.tolist()) == pytest.approx(np.array(largest.tolist()))


def test_an_effect_is_what_rescoring_with_other_peoples_values_takes_away(card):
    federation, model = card
    bank, ids = federation.tables["bank"], model.predictions["id"]
    others = [
        logit(
            model.explain(
                federation.tables | {"bank": bank.assign(debt=value)}, ids=ids, strict=False
            ).predictions["p_default"]
        )
        for value in bank["debt"].quantile(np.arange(0.5, 10) / 10)
    ]
    true = pd.Series((logit(model.predictions["p_default"]) - np.mean(others, 0)).to_numpy(), ids)
    told = model.explanations.query("feature == 'debt'").set_index("id")["effect"]
    assert (told - true[told.index]).abs().max() < 0.15


def test_reasons_toward_an_outcome_are_all_that_way(card):
    federation, model = card
    every = model.explain(federation.tables, ids=model.predictions["id"], k=10).explanations
    found = model.explain(
        federation.tables, ids=model.predictions["id"], k=2, toward="repaid"
    ).explanations
    expected = every.query("effect < 0").groupby("id").head(2)
    assert found["effect"].tolist() == pytest.approx(expected["effect"].tolist())


@pytest.mark.parametrize("parties", [1, 20])
def test_amounts_are_learnt_by_one_party_or_twenty(parties):
    random = np.random.default_rng(0)
    common, columns = random.normal(size=3000), noise(random, 3000, "x", 20)
    columns = {name: x + 0.5 * common for name, x in columns.items()}
    y = 1e5 + 3000 * columns["x0"] - 2000 * abs(columns["x7"]) + 500 * random.normal(size=3000)
    tables = {f"p{p}": {n: columns[n] for n in [*columns][p::parties]} for p in range(parties)}
    model = train(Federation.of(y, **tables), k=2)
    assert model.metrics["test"]["all_features"]["r2"] > 0.93
    rows = model.predictions.set_index("id")
    listed = model.explanations.groupby("id")["effect"].sum().reindex(rows.index, fill_value=0)
    total = rows["base"] + listed + rows["other"]
    assert total.to_numpy() == pytest.approx(rows["prediction"])


def test_rows_that_a_party_lacks_are_scored_but_never_a_sum_without_a_party():
    federation = lenders(2000)
    federation.tables["telco"] = federation.tables["telco"][:1200]
    model = train(federation, absent="score", k=9, cutoff_share=0.3)
    assert model.metrics["test_by_status"]["partial"]["auroc"] > 0.8
    assert model.metrics["test_by_status"]["complete"]["auroc"] > 0.9
    lacked = model.predictions.query("status == 'missing: telco'")["id"]
    for table in (model.explanations, model.notices):
        assert set(table[table["id"].isin(lacked)]["party"]) == {"bank", "bureau"}
    with pytest.raises(MIVFLError, match="needs every party"):
        model.explain({party: federation.tables[party] for party in ("bank", "bureau")})


def test_a_party_with_only_copies_and_close_columns_has_no_reasons():
    random = np.random.default_rng(0)
    a = noise(random, 1500, "a", 2)
    close = {"near": a["a0"] + 0.05 * random.normal(size=1500), "same": -a["a1"]}
    model = train(Federation.of(coin(random, 3 * a["a0"]), a=a, b=close), k=2)
    assert set(model.explanations["party"]) == {"a"}
    assert model.metrics["test"]["all_features"]["auroc"] > 0.85


def test_a_direction_holds_for_every_value_and_other_methods_point_here():
    random = np.random.default_rng(0)
    x = np.where(random.random(3000) < 0.3, 0, random.exponential(size=3000))
    code = random.random(3000) < 0.1
    y = coin(random, np.where(code, 2, x - 2 * np.exp(-((x - 1.5) ** 2) * 4) + (x == 0)))
    federation = Federation.of(y, bank={"arrears": np.where(code, -9, x)})
    reading = {"bank": Reading(increasing="arrears", special="arrears: -9")}
    model = train(federation, reading=reading, cutoff=0.01)
    grid = pd.DataFrame({"id": range(401), "arrears": [-9, *np.linspace(-1, 12, 399), 1e9]})
    scored = model.explain({"bank": grid})
    risk = scored.predictions["p_1"]
    assert risk[1:].is_monotonic_increasing
    assert risk[0] > risk[1] + 0.15 < risk[400]
    cited = grid["arrears"][scored.notices.query("effect > 0")["id"].astype(int)]
    assert ((cited == -9) | (cited > np.median(x))).all()
    assert -9 in set(cited)
    with pytest.raises(MIVFLError, match="Set method to scorecard"):
        mivfl.train(federation.labels, "y", federation.tables, reading=reading, method="fast")


def test_small_wide_rare_and_leaky_tables_draw_warnings():
    random = np.random.default_rng(0)
    wide = Federation.of(np.arange(300) < 40, a=noise(random, 300, "x", 30))
    assert "likely to cost accuracy" in str(train(wide, rounds=1).metrics["notes"])
    rare = Federation.of(1000.0 * (np.arange(400) < 3), a=noise(random, 400, "x", 2))
    with pytest.raises(MIVFLError, match="Set label-bounds"):
        train(rare, task="regression")
    federation = lenders(2000)
    bank, outcome = federation.tables["bank"], federation.labels.set_index("id")["y"]
    bank["written_off"] = (outcome[bank["id"]] == "default").to_numpy()
    details = train(federation, rounds=1).metrics["note_details"]
    assert [note["column"] for note in details if note["kind"] == "label-leak"] == ["written_off"]


def test_images_texts_and_own_networks_are_refused():
    federation = lenders(100)
    ids, labels = federation.labels["id"], federation.labels
    for tables, options, cause in [
        ({"a": {"id": ids.to_numpy(str), "images": np.zeros((100, 4, 4))}}, {}, "images"),
        ({"a": labels.assign(note="so so")}, {"reading": {"a": Reading(text="note")}}, "texts"),
        ({"a": federation.tables["bank"]}, {"networks": {"a": nn.Linear}}, "a network"),
    ]:
        with pytest.raises(MIVFLError, match=f"only plain tables, and it has {cause}"):
            mivfl.train(labels, "y", tables, method="scorecard", **options)
