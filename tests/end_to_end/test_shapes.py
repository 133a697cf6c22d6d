"""A party's view of its own share of a model."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import mivfl
from mivfl_flwr import Reading
from mivfl_flwr.party.shapes import find_model, shapes
from tests.support import ROOT, Federation, coin

POINT = np.log(2) / 20
SAVED = ROOT / "tests/saved/v1"


def applicants(task):
    """Columns with a code, gaps, dates, rare categories, and a copy at another party."""
    random, rows = np.random.default_rng(0), 900
    debt, age = random.lognormal(size=rows), random.integers(18, 80, rows).astype(float)
    plan = random.choice(["prepaid", "=monthly", "rare", None], rows, p=[0.45, 0.44, 0.01, 0.1])
    since = pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(900, size=rows), "D")
    age[:90], age[90:150] = 99_999_999_999, np.nan
    risk = np.log(debt) + (plan == "prepaid") + np.isnan(age) + (since.year == 2020) - 1
    y = {
        "binary": coin(random, 2 * risk),
        "regression": 50 * risk + random.normal(size=rows),
        "multiclass": np.digitize(risk + random.normal(size=rows), [-0.5, 0.5]),
    }[task]
    bank, telco = {"debt": debt, "age": age}, {"plan": plan, "since": since, "owed": 2 * debt}
    return Federation.of(y, bank=bank, telco=telco)


def points_by_hand(card, cells):
    listed = card.set_index(["kind", "value"]).points.to_dict()
    codes, knots = (card[card.kind == kind].to_dict("list") for kind in ("code", "knot"))

    def points(cell):
        if pd.isna(cell):
            return listed["missing", ""]
        if isinstance(cell, str):
            return listed.get(("category", cell), listed["other", ""])
        read = (lambda v: pd.Timestamp(v).value) if isinstance(cell, pd.Timestamp) else float
        between = np.interp(read(cell), [*map(read, knots["value"])], knots["points"])
        exact = dict(zip(map(read, codes["value"]), codes["points"], strict=True))
        return exact.get(read(cell), np.floor(round(between, 6) + 0.5))

    return [*map(points, cells)]


@pytest.mark.parametrize("task", ["binary", "regression", "multiclass"])
def test_a_score_worked_out_from_the_scorecards_is_the_prediction(tmp_path, command, task):
    federation, reading = applicants(task), {"bank": Reading(special="age: 99999999999")}
    model = mivfl.train(
        federation.labels, "y", federation.tables, method="scorecard", reading=reading
    )
    model.save(run := tmp_path / "run")
    predicted, cards = model.predictions.set_index("id"), []
    points = np.zeros((len(predicted), 3 if task == "multiclass" else 1))
    for party, table in federation.tables.items():
        assert command("shapes", run, "--party", party, "--out", tmp_path / party)[0] == 0
        card = pd.read_csv(tmp_path / party / "scorecard.csv", dtype={"value": str})
        cards.append(card := card.assign(value=card.value.fillna("").str.lstrip("'")))
        np.testing.assert_allclose(card.effect, POINT * card.points, atol=1e-7)
        card["class"] = card.get("class", 0)
        for (feature, number), own in card.groupby(["feature", "class"]):
            cells = table.set_index("id").loc[predicted.index, feature]
            points[:, number] += points_by_hand(own, cells)
    cards = pd.concat(cards)
    assert set(cards.kind) == {"knot", "code", "category", "missing", "other"}
    assert len({"debt", "owed"} & set(cards.feature)) == 1
    np.testing.assert_allclose(cards.groupby(["feature", "class"]).share.sum(), 1, atol=1e-4)
    scale = json.loads((run / "metrics.json").read_text())["scale"]
    if task == "multiclass":
        found, expected = softmax(scale["base"] + POINT * points, 1), predicted.filter(like="p_")
    elif task == "binary":
        found, expected = expit(predicted.base + POINT * points[:, 0]), predicted.p_1
    else:
        found = predicted.base + scale["deviation"] * POINT * points[:, 0]
        expected = predicted.prediction
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_networks_curves_follow_the_truth_and_need_only_the_state(trained, tmp_path, command):
    state = shutil.copytree(trained.run / "model/parties/bank", tmp_path / "state")
    table = shapes(find_model(state, "bank")).query("kind == 'knot'")
    debt, idle = (table.effect[table.feature == name] for name in ("debt", "b0"))
    assert np.corrcoef(table.value[debt.index].astype(float), debt)[0, 1] > 0.95
    assert np.ptp(debt) > 5 * np.ptp(idle)
    assert command("shapes", state, "--party=bank", "--out", tmp_path / "out")[0] == 0
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["shapes.html"]
    assert "Interactions are not shown" in (tmp_path / "out/shapes.html").read_text()
    assert "--overwrite" in command("shapes", state, "--party=bank", "--out", tmp_path / "out")[1]


@pytest.mark.parametrize("run", ["fast", "paper", "amount", "classes", "network"])
def test_models_of_the_first_format_are_drawn(tmp_path, command, run):
    flags = ["shapes", SAVED / run, "--party=bank", "--out", tmp_path / "out"]
    if run == "network":
        assert "Give --network" in command(*flags)[1]
        flags.append(f"--network={SAVED / 'networks.py'}:small")
    assert command(*flags)[0] == 0
    assert "<h2>debt</h2>" in (tmp_path / "out/shapes.html").read_text()


def test_the_wrong_party_model_or_kind_of_data_is_named(tmp_path, command):
    def refusal(folder, *flags):
        status, text = command("shapes", folder, *flags, "--out", tmp_path / "out")
        assert status == 1
        assert not (tmp_path / "out").exists()
        return text

    state = tmp_path / "state"
    for run in ("fast", "paper"):
        shutil.copytree(SAVED / run / "model/parties/bank", state, dirs_exist_ok=True)
    model = min(path.name for path in state.iterdir())
    assert "Choose one with --model" in refusal(state, "--party=bank")
    assert "belongs to party 'bank'" in refusal(state, "--party=telco", "--model", model)
    assert "holds no finished model" in refusal(SAVED / "fast", "--party=nobody")
    assert "has images" in refusal(SAVED / "images", "--party=camera")
