"""A lender's questions of a scorecard with pairs: can we validate it, and what would pass?"""

import json
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sql
from scipy.special import logit

import mivfl
from mivfl_flwr import MIVFLError, Reading
from mivfl_flwr.models.points import POINT
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server.jobs.what_if import WhatIf
from tests.databases import postgresql
from tests.support import Federation, Tap, coin, noise

pytestmark = pytest.mark.xdist_group("questions")

ROWS, QUOTED = 6000, """the "other" party's debt"""
PLANS = ["O'Brien's", 'The "Big" One', "Éco", "basic", None]
BREAKS = [25, 40, 60]
CHANGEABLE = {"bank": ["savings", "cards", "use", "sex"], "telco": ["plan", QUOTED]}


@pytest.fixture(scope="module")
def book(tmp_path_factory):
    random = np.random.default_rng(0)
    use, size, debt = random.normal(size=(3, ROWS))
    savings = np.where(random.random(ROWS) < 0.2, 0, random.lognormal(7, 1, ROWS).round(2))
    cards, age = random.geometric(0.2, ROWS) - 1, random.integers(18, 80, ROWS)
    plan = random.choice(PLANS, ROWS)
    since = pd.Timestamp("2019-01-01") + pd.to_timedelta(random.integers(900, size=ROWS), "D")
    owner, coded = random.random(ROWS) < 0.4, random.random(ROWS) < 0.08
    risk = 1.2 * use * size - 0.12 * np.log1p(savings) + 0.08 * cards + 0.8 * (age < 25)
    risk += 0.6 * debt + (plan == PLANS[0]) - 0.7 * (plan == PLANS[2]) - 0.6 * owner + coded
    bank = {
        "use": np.where(random.random(ROWS) < 0.05, np.nan, use.round(3)),
        "size": size.round(3),
        "savings": savings,
        "cards": cards,
        "age": age,
        "sex": random.integers(2, size=ROWS),
    }
    telco = {
        "plan": plan,
        QUOTED: np.where(coded, -9, debt.round(2)),
        "since": since,
        "owner": owner,
    }
    federation = Federation.of(
        coin(random, risk + 0.5 * (since.year == 2019) - 1), bank=bank, telco=telco
    )
    reading = {
        "bank": Reading(
            breaks="age: 25, 40, 60", changeable=CHANGEABLE["bank"], increasing="cards"
        ),
        "telco": Reading(special=f"{QUOTED}: -9", changeable=CHANGEABLE["telco"]),
    }
    labels = federation.labels.assign(sex=bank["sex"])
    settings = {"cutoff": 0.3, "score": "600,50,20", "protected": "sex", "min_points": 0}
    model = mivfl.train(labels, "y", federation.tables, reading=reading, **settings)
    model.save((folder := tmp_path_factory.mktemp("book")) / "run")
    for party in federation.tables:
        mivfl.shapes(folder / "run", party, out=folder / party)
    return federation, model, folder


def test_columns_that_interact_are_paired_and_their_reasons_still_add_up(book):
    federation, model, folder = book
    pairs = pd.read_csv(folder / "bank/pairs.csv")
    assert set(zip(pairs["feature"], pairs["other_feature"], strict=True)) == {("use", "size")}
    assert np.ptp(pairs["points"]) > 100
    assert "use with size" in (folder / "bank/shapes.html").read_text()
    assert not (folder / "telco/pairs.csv").exists()
    assert model.metrics["test"]["all_features"]["auroc"] > 0.79
    every = model.explain(federation.tables, k=9)
    rows, effects = every.predictions.set_index("id"), every.explanations.groupby("id")["effect"]
    assert (rows["base"] + effects.sum()).to_numpy() == pytest.approx(logit(rows["p_1"]))


def test_a_column_with_a_direction_is_in_no_pair():
    random = np.random.default_rng(0)
    own = noise(random, 4500, "x", 2)
    federation = Federation.of(coin(random, own["x0"] * (0.3 + 2 * own["x1"])), bank=own)
    model = mivfl.train(
        federation.labels, "y", federation.tables, reading={"bank": Reading(increasing="x0")}
    )
    grid = pd.DataFrame({"id": range(30), "x0": np.linspace(-3, 3, 30), "x1": -2})
    assert model.predict_proba({"bank": grid})[1].is_monotonic_increasing


@pytest.mark.parametrize("database", ["SQLite", "PostgreSQL"])
def test_the_parties_sql_gives_every_rows_score(book, database):
    federation, model, folder = book
    total = 0
    with postgresql() if database == "PostgreSQL" else nullcontext("sqlite://") as url:
        engine = sql.create_engine(url)
        for party, table in federation.tables.items():
            with engine.begin() as connection:
                table.to_sql("applicants", connection, index=False, if_exists="replace")
                found = connection.connection.cursor().execute(
                    (folder / party / "scorecard.sql").read_text()
                )
                total += pd.Series(dict(found.fetchall()))
        engine.dispose()
    rows = model.explain(federation.tables).predictions.set_index("id")
    assert (rows["base"] + POINT * total).to_numpy() == pytest.approx(logit(rows["p_1"]))


def test_a_score_is_higher_for_the_safer_and_doubles_as_asked(book):
    rows = book[1].predictions
    odds = rows["p_0"] / rows["p_1"]
    assert rows["score"].to_numpy() == pytest.approx(600 + 20 * np.log2(odds / 50))


def test_bands_have_their_true_bad_rates_within_their_errors(book):
    federation, _, folder = book
    split = pd.read_csv(folder / "run/split.csv").query("split != 'test'")
    rows = (
        split.merge(federation.labels)
        .merge(federation.tables["bank"])
        .merge(federation.tables["telco"])
    )
    bank, telco = (mivfl.shapes(folder / "run", party) for party in ("bank", "telco"))
    bands = bank.query("feature == 'age' and kind == 'band'")
    assert bands["value"].tolist()[1:] == [*map(str, BREAKS)]
    plans = telco.query("feature == 'plan' and kind != 'other'").sort_values("value")
    for told, by in (
        (bands, np.digitize(rows["age"], BREAKS)),
        (plans, rows["plan"].fillna("").str.lower()),
    ):
        true = rows.groupby(by)["y"].agg(["size", "mean", "sum"])
        assert told["rows"].tolist() == true["size"].tolist()
        assert (
            abs(told["bad_rate"].to_numpy() - true["mean"]) < 2 * told["bad_rate_error"].to_numpy()
        ).all()
        assert told["bad_rate_error"].max() < 0.04
        good, bad = (own / own.sum() for own in (true["size"] - true["sum"], true["sum"]))
        assert told["woe"].to_numpy() == pytest.approx(np.log(good / bad), abs=0.15)
        assert told["iv"].iloc[0] == pytest.approx(
            (good - bad) @ np.log(good / bad), abs=2 * told["iv_error"].iloc[0]
        )
    assert "code" not in set(bank.query("feature == 'cards'")["kind"])
    assert "More points raise the odds that y is 1" in (folder / "bank/shapes.html").read_text()


def with_changes(federation, changes, back=None):
    """Make the changes. Those marked `back` stop one step short."""
    tables = {party: table.set_index("id") for party, table in federation.tables.items()}
    for place, line in changes.iterrows():
        table, value = tables[line["party"]], line["value"]
        if line["feature"] != "plan":
            step = {"cards": 1, "use": 0.001}.get(line["feature"], 0.01)
            short = step * np.sign(float(value) - table.loc[line["id"], line["feature"]])
            value = round(float(value) - short * (back is not None and back[place]), 3)
        table.loc[line["id"], line["feature"]] = value
    return {party: table.reset_index() for party, table in tables.items()}


def test_every_proposed_change_passes_and_a_smaller_one_does_not(book):
    federation, model, _ = book
    found = model.what_if(federation.tables, ids=model.predictions["id"])
    assert set(found["id"]) == set(model.predictions.query("flagged")["id"])
    changes, hopeless = found.dropna(), found[found["value"].isna()]
    assert 0 < len(hopeless) == hopeless["id"].nunique() < 100
    assert set(changes["feature"]) == {"savings", "cards", "use", "plan", QUOTED}
    assert set(changes.groupby("id").size()) == {1, 2}
    assert changes.groupby("id")["party"].nunique().max() == 2

    def flagged(ids, back=None):
        tables = with_changes(federation, changes, back)
        return model.explain(tables, ids=ids.unique(), strict=False).predictions["flagged"]

    assert not flagged(changes["id"]).any()
    for side in (0, 1):
        back = (changes.groupby("id").cumcount() == side) & (changes["feature"] != "plan")
        assert flagged(changes["id"][back], back).all()
    cells = federation.tables["bank"].merge(federation.tables["telco"]).set_index("id")
    for name, own in changes.groupby("feature"):
        assert cells.loc[own["id"], name].notna().all()
        if name != "plan":
            values, seen = own["value"].astype(float), cells[name][cells[name] != -9]
            assert values.between(seen.min(), seen.max()).all()
            assert (cells.loc[own["id"], name] != -9).all()
    assert changes.query("feature == 'cards'")["value"].str.isdecimal().all()


def test_what_if_needs_the_policy_and_tells_only_a_party_with_changeable_columns(
    book, tmp_path, command
):
    federation, model, folder = book
    parties = federation.write(tmp_path)[1]
    model.predictions[["id"]][:60].to_csv(tmp_path / "ids.csv", index=False)
    flags = [
        "what-if",
        folder / "run",
        *parties,
        "--ids",
        tmp_path / "ids.csv",
        "--out",
        tmp_path / "out",
    ]
    (policy := tmp_path / "policy.toml").write_text('plain-ids = true\nlog = "said.jsonl"')
    assert (
        "'bank': Its policy (`actions`) does not allow what-if"
        in command(*flags, f"--policy=bank={policy}")[1]
    )
    assert "changes" not in (tmp_path / "said.jsonl").read_text().replace("changeable", "")
    status, text = command(*flags)
    assert status == 0, text
    written = pd.read_csv(tmp_path / "out/changes.csv")
    assert list(written) == ["id", "party", "feature", "value", "text"]
    flagged = json.loads((tmp_path / "out/summary.json").read_text())["changes"]["flagged"]
    assert written["id"].nunique() == flagged == model.predictions["flagged"][:60].sum()


def test_what_if_names_what_it_lacks(trained):
    with pytest.raises(MIVFLError, match="needs a scorecard"):
        mivfl.load(trained.run).what_if({"bank": None, "telco": None, "bureau": None})


def test_a_party_is_told_nothing_of_what_another_can_gain_and_an_idle_one_nothing_at_all(book):
    federation, model, folder = book

    def heard(tables, ids, changeable):
        options = {party: {"reading": Reading(changeable=own)} for party, own in changeable.items()}
        tap = Tap(Federation(None, tables).clients(folder / "run/model/parties", **options))
        (job := WhatIf(model._model, ids, None)).run(tap)
        asked = {p: [r for r in tap.requests(p) if isinstance(r, m.GetChanges)] for p in tables}
        return asked, job.results().changes

    asked, changes = heard(
        federation.tables, model.predictions["id"], {"bank": "cards", "telco": "plan"}
    )
    assert changes.groupby("id")["party"].nunique().max() == 2
    for first, second in asked.values():
        assert (
            dict(zip(second.ids, second.needed, strict=True)).items()
            <= dict(zip(first.ids, first.needed, strict=True)).items()
        )
    for _, rows in model.predictions.groupby("flagged"):
        asked, _ = heard(federation.tables, rows["id"][:1], {"bank": "cards"})
        assert [request.ids for request in asked["telco"]] == [[], []]


def test_a_flat_band_is_left_by_its_nearer_end_and_a_misspelt_column_is_refused():
    random = np.random.default_rng(0)
    use = random.integers(100, size=1500)
    federation = Federation.of(coin(random, 4.0 * ((use > 20) & (use < 80)) - 2), bank={"use": use})
    reading = {"bank": Reading(breaks="use: 20.5, 79.5", changeable="use")}
    model = mivfl.train(federation.labels, "y", federation.tables, reading=reading, cutoff=0.5)
    applicants = {"bank": pd.DataFrame({"id": ["a", "b"], "use": [25, 75]})}
    assert model.what_if(applicants)["text"].tolist() == ["Lower use to 20", "Raise use to 80"]
    with pytest.raises(MIVFLError, match="names a column that it does not have"):
        model.what_if(applicants, changeable={"bank": ["use", "typo"]})


def test_a_party_that_knows_only_the_safer_people_sees_their_own_bad_rates():
    random = np.random.default_rng(0)
    x, z = random.normal(size=(2, 3000))
    y = coin(random, 1.5 * x + (z > 0) - 1.5)
    federation = Federation.of(y, bank={"x": x}, bureau={"late": z > 0})
    federation.tables["bureau"] = federation.tables["bureau"][x < 0]
    model = mivfl.train(federation.labels, "y", federation.tables, absent="score")
    told = mivfl.shapes(model, "bureau").dropna(subset="bad_rate").sort_values("value")["bad_rate"]
    assert told.tolist() == pytest.approx(
        [y[(x < 0) & ((z > 0) == late)].mean() for late in (0, 1)], abs=0.03
    )
