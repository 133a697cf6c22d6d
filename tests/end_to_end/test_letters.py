"""Every decision has its true reasons, in the right words, by every method."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import mivfl
from mivfl_flwr import MIVFLError, Reading
from mivfl_flwr.models.points import POINT
from tests.support import QUICK, Federation, coin, lenders, noise

METHODS = {
    "scorecard": {},
    "fast": QUICK | {"rounds": 5, "masked_rounds": 1, "judge": False},
    "paper": {"method": "paper", "steps": 40, "judge": False},
}
WORDING = """column,value,code,text,high,low,missing
savings,,S1,,Too much saved,Too little saved,
history,,H1,,Too long a history,Too short a history,No history given
history,-9,H9,No file at the bureau,,,
home,Rented,R1,You rent your home,,,
"""


def train(federation, options=None, **settings):
    reading = {"bank": Reading(**options or {})}
    return mivfl.train(federation.labels, "y", federation.tables, reading=reading, **settings)


def book(cells, effect, base=-1):
    random = np.random.default_rng(1)
    other = noise(random, len(cells), "u", 1)
    y = coin(random, effect + other["u0"] + base)
    return Federation.of(y, bank={"x": cells}, bureau=other)


def points_of(card, cells):
    """Score a column from its lines of scorecard.csv alone."""
    knots, exact = card.query("kind == 'knot'"), card.query("kind in ('code', 'category')")
    named = dict(zip(exact["value"], exact["points"], strict=True))
    if knots.empty:
        return cells.map(named)
    curve = np.floor(np.interp(cells, knots["value"].astype(float), knots["points"]) + 0.5001)
    named = {float(value): points for value, points in named.items()}
    named[np.nan] = card.query("kind == 'missing'")["points"].item()
    return cells.map(named).fillna(pd.Series(curve, cells.index))


def test_500_notices_agree_with_the_parties_own_tables_of_points(tmp_path, command):
    random, rows = np.random.default_rng(0), 10_000
    savings = np.where(random.random(rows) < 0.6, 0, random.lognormal(8, 1, rows).round())
    history = np.where(random.random(rows) < 0.1, -9.0, random.integers(1, 240, rows))
    history[random.random(rows) < 0.05] = np.nan
    home, (bill, debt) = (
        random.choice(["owned", "rented", "other"], rows),
        random.normal(size=(2, rows)),
    )
    risk = np.select([history == -9, np.isnan(history)], [1.5, 1], 1 - history / 120)
    risk += 1.5 * (savings == 0) + (home == "rented") + 1.2 * abs(bill) + debt
    federation = Federation.of(
        coin(random, risk - 3.5),
        bank={"savings": savings, "history": history, "home": home},
        bureau={"bill": bill.round(3), "debt": debt.round(3)},
    )
    (tmp_path / "words.csv").write_text(WORDING)
    options = {"decreasing": "savings", "special": "history: -9", "reasons": tmp_path / "words.csv"}
    (model := train(federation, options, cutoff_share=0.3)).save(tmp_path / "run")
    flagged, points = model.predictions.query("flagged").set_index("id"), {}
    for party, table in federation.tables.items():
        assert (
            command("shapes", tmp_path / "run", "--party", party, "--out", tmp_path / party)[0] == 0
        )
        lines = pd.read_csv(tmp_path / party / "scorecard.csv", dtype={"value": str})
        lines["value"] = lines["value"].str.lstrip("'")
        for name, card in lines.groupby("feature"):
            points[name] = points_of(card, table.set_index("id")[name][flagged.index])
    points = pd.DataFrame(points)[["savings", "history", "home", "bill", "debt"]]
    assert len(flagged) > 500
    assert (flagged["base"] + POINT * points.sum(axis=1)).tolist() == pytest.approx(
        logit(flagged["p_1"])
    )
    cells = federation.tables["bank"].merge(federation.tables["bureau"]).set_index("id")
    notices = dict([*model.notices.groupby("id")])
    for id_, own in points.iterrows():
        row, cited = cells.loc[id_], own[own >= 5].sort_values(ascending=False, kind="stable")[:4]
        words = {
            "savings": "Too little saved",
            "history": "No file at the bureau" if row.history == -9 else "Too short a history",
            "home": "You rent your home",
            "bill": "bill is high" if row.bill > 0 else "bill is low",
            "debt": "debt is high",
        } | ({"history": "No history given"} if np.isnan(row.history) else {})
        assert notices[id_]["feature"].tolist() == [*cited.index]
        assert notices[id_]["effect"].tolist() == pytest.approx(POINT * cited)
        assert notices[id_]["text"].tolist() == [words[name] for name in cited.index]
    assert set(model.notices["code"]) == {"", "S1", "H1", "H9", "R1"}


@pytest.mark.parametrize("method", METHODS)
def test_every_flagged_row_has_a_notice_even_if_it_is_better_than_average(method):
    debt = np.random.default_rng(0).normal(size=1500)
    model = train(book(debt, 2 * debt), cutoff_share=0.9, **METHODS[method])
    assert set(model.notices["id"]) == set(model.predictions.query("flagged")["id"])
    assert (model.notices["effect"] <= 0).any()
    assert set(model.notices["text"]) == {"x is high", "u0 is high"}


@pytest.mark.parametrize("method", ["scorecard", "fast"])
def test_zero_is_never_high_and_nor_is_a_code(method):
    random = np.random.default_rng(0)
    months = random.choice([-8, 0, 1, 2, 3, 4, 5, 6, 999], 4000, p=[0.35, 0.35, *[0.04] * 6, 0.06])
    federation = book(months, 2.0 * np.isin(months, [0, 999]), -2)
    notices = train(federation, cutoff_share=0.3, **METHODS[method]).notices.query("feature == 'x'")
    texts = notices.merge(federation.tables["bank"]).groupby("x")["text"].agg(set)
    assert (texts[0], texts[999]) == ({"x is low"}, {"x has a special value"})


@pytest.mark.parametrize("method", METHODS)
def test_having_no_record_has_points_and_is_a_reason(method, tmp_path):
    random = np.random.default_rng(0)
    thin, debt = random.random(5000) < 0.2, random.normal(size=5000)
    federation = book(debt, debt / 2 + 3 * thin, -2.5)
    whole = federation.tables["bureau"]
    federation.tables["bureau"] = whole[~thin]
    model = train(federation, absent="score", cutoff_share=0.2, k=2, **METHODS[method])
    rows = model.predictions.merge(federation.labels).set_index("id")
    lacked = rows.query("status != 'ok'")
    assert lacked["p_1"].mean() == pytest.approx(lacked["y"].mean(), abs=0.1)
    assert rows["p_1"].mean() == pytest.approx(rows["y"].mean(), abs=0.04)
    firsts = model.notices.query("rank == 1").set_index("id").loc[lacked.query("flagged").index]
    assert (firsts["text"] == "No record at bureau").mean() > 0.95
    listed = model.explanations.groupby("id")["effect"].sum().reindex(rows.index, fill_value=0)
    assert (rows["base"] + rows["other"] + listed).tolist() == pytest.approx(
        logit(rows["p_1"]), abs=1e-5
    )
    assert set(model.explanations.query("feature == 'no record'")["id"]) == set(lacked.index)
    if method == "fast":  # a party that is out of reach says nothing of anyone
        alone = model.explain({"bank": federation.tables["bank"]})
        assert "no record" not in set(alone.explanations["feature"])
    if method == "scorecard":
        (tmp_path / "policy.toml").write_text(
            f"opted-out = {[*whole['id'][thin]]}\nplain-ids = true"
        )
        federation.tables["bureau"] = whole
        settings = {"absent": "score", "cutoff_share": 0.2, "k": 2}
        opted = train(federation, policies={"bureau": tmp_path / "policy.toml"}, **settings)
        pd.testing.assert_frame_equal(opted.notices, model.notices)


def test_a_cut_off_never_guesses_the_flagged_class_from_its_size():
    federation = lenders()
    assert train(federation, cutoff=0.5).metrics["positive_class"] == "default"
    federation.labels["y"] = federation.labels["y"].map({"default": "A", "repaid": "B"})
    with pytest.raises(MIVFLError, match="Set `positive`"):
        train(federation, cutoff_share=0.3)
    with pytest.raises(MIVFLError, match="Set `positive`"):
        train(federation).explain(federation.tables, cutoff=0.5)
    assert train(federation, cutoff=0.5, positive="B").metrics["positive_class"] == "B"


def test_a_direction_holds_for_rare_values_and_caps_and_warns_where_it_flattens():
    random = np.random.default_rng(0)
    arrears = np.where(random.random(4000) < 0.03, 98, random.poisson(1, 4000))
    federation = book(arrears, np.where(arrears == 98, -1, arrears))
    model = train(federation, {"increasing": "x"})
    grid = pd.DataFrame({"id": range(7), "x": [0, 1, 3, 50, 97, 98, 99], "u0": 0})
    risks = model.predict_proba({"bank": grid[["id", "x"]], "bureau": grid[["id", "u0"]]})[1]
    assert risks.is_monotonic_increasing
    debt = random.normal(size=4000)
    for option, warned in (("increasing", []), ("decreasing", ["x"])):
        notes = train(book(debt, debt), {option: "x"}).metrics["note_details"]
        assert [note["column"] for note in notes if note["kind"] == "direction"] == warned


def test_the_four_fifths_rule_is_about_the_share_approved():
    random = np.random.default_rng(0)
    debt = random.normal(size=6000) + 0.5 * (group := random.integers(2, size=6000))
    federation = book(debt, 2 * debt)
    federation.labels["region"] = group
    found = train(federation, protected="region", cutoff_share=0.85).metrics
    a, b = found["fairness"]["region"].values()
    assert b["approval_ratio"] == pytest.approx((1 - b["flagged_share"]) / (1 - a["flagged_share"]))
    assert b["ratio"] < 1.25
    assert f"'1' are approved {b['approval_ratio']:.2f} times" in str(found["notes"])


def test_a_partner_with_noise_is_not_useful():
    debt = np.random.default_rng(0).normal(size=5000)
    federation = book(debt, debt)
    federation.tables["noise"] = federation.labels[["id"]].assign(
        **noise(np.random.default_rng(2), 5000, "n", 30)
    )
    verdicts = {
        p: own["verdict"] for p, own in train(federation).metrics["evidence"]["parties"].items()
    }
    assert verdicts == {"bank": "useful", "bureau": "useful", "noise": "nothing"}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("barred", [{"exclude": "sex"}, {"protected": "sex"}])
def test_a_copy_of_a_barred_column_changes_no_prediction(method, barred):
    sex = np.random.default_rng(0).integers(2, size=600)
    federation = book(np.random.default_rng(3).normal(size=600), 2.0 * sex)
    federation.labels["sex"] = federation.tables["bank"]["sex"] = sex
    bureau = federation.tables["bureau"].assign(title=np.where(sex, "mr", "ms"))
    federation.tables["bureau"] = bureau
    model = train(
        federation, **barred, **METHODS[method] | ({"steps": 3} if method == "paper" else {})
    )
    swapped = federation.tables | {"bureau": bureau.assign(title=np.where(sex, "ms", "mr"))}
    assert model.predict_proba(swapped).equals(model.predict_proba(federation.tables))
    assert "title" not in set(model.explanations["feature"])


def test_weights_that_restore_an_undersampled_class_give_the_populations_risks():
    debt = np.random.default_rng(0).normal(size=30_000)
    population = book(debt, debt, -3.5)
    labels = population.labels
    sample = labels[(labels["y"] == 1) | (np.arange(len(labels)) % 10 == 0)]
    model = train(Federation(sample.assign(w=10 - 9 * sample["y"]), population.tables), weights="w")
    assert model.predict_proba(population.tables)[1].mean() == pytest.approx(
        labels["y"].mean(), rel=0.1
    )
