"""Cut-offs, notices, weights and fairness, against what the output files give by themselves."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import mivfl
from mivfl.cli import main as cli
from mivfl_flwr import MIVFLError, Reading, Settings
from mivfl_flwr.models.points import POINT
from tests.support import BRIEF, Federation, coin, lenders, noise, read

METHODS = {
    "fast": {"rounds": 6, "masked_rounds": 1, "explainer_steps": 40, "judge": False},
    "scorecard": {"method": "scorecard"},
}
WORDING = """column,code,high,low,missing
debt,D1,Debts are high,,No debts were stated
buffers,S1,,Little is put aside,
"""


@pytest.fixture(scope="module", params=METHODS)
def run(request, tmp_path_factory):
    """Group b has more debt, and so is flagged more often. `colour` goes with nothing."""
    folder, random, rows = tmp_path_factory.mktemp("decisions"), np.random.default_rng(0), 4000
    group = random.choice(["a", "b"], rows, p=[0.7, 0.3])
    debt, savings, pension, score = random.normal(size=(4, rows))
    debt = np.where(random.random(rows) < 0.05, np.nan, debt + 1.2 * (group == "b"))
    y = coin(random, 1.5 * np.nan_to_num(debt, nan=2) - savings / 2 - pension / 2 - score - 2)
    bank = {"debt": debt, "savings": savings, "pension": pension, "group": group}
    federation = Federation.of(y, bank=bank, bureau={"score": score, **noise(random, rows, "n", 3)})
    federation.labels = federation.labels.assign(
        group=group, colour=random.choice(["red", "blue"], rows), w=random.integers(1, 4, rows)
    )
    labels, parties = federation.write(folder)
    (folder / "words.csv").write_text(WORDING)
    flags = [
        "--no-judge" if key == "judge" else f"--{key.replace('_', '-')}={value}"
        for key, value in METHODS[request.param].items()
    ]
    flags += ["--k=4", "--cutoff-share=0.2", "--weights=w", "--protected=group,colour"]
    flags += [f"--reasons=bank={folder / 'words.csv'}", "--group=bank=buffers: savings, pension"]
    cli.app(
        ["train", *labels, *parties, *flags, "--out", str(folder / "run")], standalone_mode=False
    )
    rows = (
        read(folder / "run/predictions.csv")
        .merge(federation.labels)
        .merge(federation.tables["bank"])
    )
    return folder, parties, rows, json.loads((folder / "run/metrics.json").read_text())


def mean(rows, column):
    return np.average(rows[column], weights=rows["w"])


def test_the_decision_figures_are_those_of_the_files(run):
    folder, _, rows, found = run
    decided, flagged = found["decisions"], rows["flagged"]
    assert {"true", "false"} == set(
        pd.read_csv(folder / "run/predictions.csv", dtype=str)["flagged"]
    )
    assert flagged.equals(rows["p_1"] >= decided["cutoff"])
    assert decided["flagged_share"] == pytest.approx(mean(rows, "flagged"))
    assert decided["flagged_share"] == pytest.approx(0.2, abs=0.05)
    assert decided["bad_rate_flagged"] == pytest.approx(mean(rows[flagged], "y"))
    assert decided["bad_rate_passed"] == pytest.approx(mean(rows[~flagged], "y"))
    missed = rows.query("y == 1 and not flagged")["w"].sum() / rows["w"].mean()
    assert decided["confusion"]["false_negatives"] == pytest.approx(missed)
    auroc = metrics.roc_auc_score(rows["y"], rows["p_1"], sample_weight=rows["w"])
    assert found["test"]["all_features"]["auroc"] == pytest.approx(auroc)
    assert decided["gini"] == pytest.approx(2 * auroc - 1)
    below = rows.pivot_table("w", "p_1", "y", "sum", 0).cumsum()
    assert decided["ks"] == pytest.approx((below / below.max()).diff(axis=1)[1].abs().max())
    assert decided["gains"][0]["bad_rate"] > 0.7 > 0.1 > decided["gains"][-1]["bad_rate"]
    assert decided["gains"][-1]["captured"] == pytest.approx(1)


def test_the_fairness_figures_are_those_of_the_files_and_find_the_planted_bias(run):
    folder, _, rows, found = run
    fairness = found["fairness"]["group"]
    for name, own in rows.groupby("group"):
        assert fairness[name]["flagged_share"] == pytest.approx(mean(own, "flagged"))
        assert fairness[name]["false_positive_rate"] == pytest.approx(
            mean(own.query("y == 0"), "flagged")
        )
        assert fairness[name]["calibration_gap"] == pytest.approx(
            mean(own, "p_1") - mean(own, "y"), abs=1e-6
        )
        assert fairness[name]["auroc"] == pytest.approx(
            metrics.roc_auc_score(own["y"], own["p_1"], sample_weight=own["w"])
        )
    low, high = fairness["b"]["intervals"]["ratio"]
    assert (
        1.5
        < low
        < fairness["b"]["flagged_share"] / fairness["a"]["flagged_share"]
        == fairness["b"]["ratio"]
        < high
    )
    assert [n["column"] for n in found["note_details"] if n["kind"] == "fairness"] == ["group"]
    assert "group" not in set(read(folder / "run/columns.csv")["feature"])


def test_each_flagged_row_has_its_adverse_reasons_in_its_partys_words(run):
    folder, _, rows, _ = run
    notices = read(folder / "run/notices.csv").merge(rows[["id", "debt", "flagged"]])
    assert set(notices["id"]) == set(rows.query("flagged")["id"])
    assert notices["feature"].str.startswith("n").groupby(notices["id"]).any().mean() < 0.05
    texts = notices.groupby(["feature", notices["debt"].isna()])["text"].agg(set)
    assert texts["debt"].to_dict() == {False: {"Debts are high"}, True: {"No debts were stated"}}
    assert "Little is put aside" in texts["buffers", False]
    assert texts["score", False] == {"score is low"}
    assert set(notices.query("feature == 'debt'")["code"]) == {"D1"}

    tables = {party: folder / f"{party}.csv" for party in ("bank", "bureau")}
    adverse = (
        mivfl.load(folder / "run").explain(tables, ids=notices["id"], k=4, toward=1).explanations
    )
    cited = notices.drop(columns="effect").merge(adverse, on=["id", "feature"])
    least = (adverse.groupby("id")["effect"].transform("max") / 10).clip(lower=0.1)
    least = 4.5 * POINT if mivfl.load(folder / "run").metrics["method"] == "scorecard" else least
    principal = adverse[(adverse["effect"] >= least) | (adverse["rank"] == 1)]
    assert len(cited) == len(notices) == pytest.approx(len(principal), abs=3)
    assert cited.groupby("id")["effect"].is_monotonic_decreasing.all()


def test_explaining_repeats_the_decisions_or_takes_another_cutoff(run, command, tmp_path):
    folder, parties, rows, found = run
    flags = [folder / "run", *parties, "--ids", folder / "run/predictions.csv"]
    assert (
        command(
            "explain",
            *flags,
            "--labels",
            folder / "labels.csv",
            "--toward=0",
            "--out",
            tmp_path / "a",
        )[0]
        == 0
    )
    assert (tmp_path / "a/notices.csv").read_bytes() == (folder / "run/notices.csv").read_bytes()
    again = json.loads((tmp_path / "a/metrics.json").read_text())
    assert (again["decisions"], again["fairness"]) == (found["decisions"], found["fairness"])
    assert command("explain", *flags, "--cutoff=0.9999999", "--out", tmp_path / "b")[0] == 0
    assert read(tmp_path / "b/notices.csv").empty
    assert command("explain", *flags, "--costs=9,1", "--out", tmp_path / "c")[0] == 0
    assert read(tmp_path / "c/predictions.csv")["flagged"].mean() == pytest.approx(
        (rows["p_1"] > 0.1).mean(), abs=0.15
    )


@pytest.mark.parametrize("method", METHODS)
def test_a_weight_of_two_acts_as_listing_a_row_twice(method):
    random = np.random.default_rng(0)
    x, z, heavy = *random.normal(size=(2, 6000)), np.arange(6000) % 2 == 0
    federation = Federation.of(np.where(heavy, 3, -3) * x + z, a={"x": x}, b={"z": z})
    labels, tables = federation.labels, federation.tables
    probe = {party: pd.DataFrame({"id": [1, 2], "x": [-1, 1], "z": 0}) for party in tables}

    def slope(labels, tables, **settings):
        model = mivfl.train(labels, "y", tables, **METHODS[method], **settings)
        return model.explain(probe).predictions["prediction"].diff()[1] / 2

    def twice(table):
        return pd.concat([table, table[heavy].assign(id=table["id"] + "b")])

    listed = slope(twice(labels), {party: twice(table) for party, table in tables.items()})
    assert slope(labels.assign(w=1 + heavy), tables, weights="w") == pytest.approx(listed, abs=0.25)
    assert listed == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("settings", [{"method": "scorecard"}, {"label_epsilon": 2}])
def test_weights_that_give_protected_labels_away_are_refused(tmp_path, settings):
    federation = lenders()
    federation.labels["w"] = np.where(federation.labels["y"] == "default", 3, 1) + np.linspace(
        0, 1, 400
    )
    with pytest.raises(MIVFLError, match="would give the protected labels away"):
        federation.train(tmp_path, weights="w", **settings)
    assert federation.train(tmp_path, weights="w", **BRIEF).done


def test_slips_are_refused(tmp_path):
    federation = lenders(100)
    with pytest.raises(MIVFLError, match="only one of cutoff"):
        Settings(cutoff=0.5, costs="5,1")
    federation.labels["w"] = [-1, *range(99)]
    for settings, cause in [
        ({"weights": "w"}, "Line 2 does not"),
        ({"protected": "race"}, "no column 'race'"),
        ({"protected": "y"}, "is the target"),
    ]:
        with pytest.raises(MIVFLError, match=cause):
            federation.job(**settings)
    (tmp_path / "words.csv").write_text("column,high\ndept,Too much\n")
    with pytest.raises(MIVFLError, match=r"Line 2 of .*words\.csv"):
        mivfl.train(
            federation.labels,
            "y",
            federation.tables,
            reading={"bank": Reading(reasons=tmp_path / "words.csv")},
        )
    federation.labels["y"] = np.arange(100) % 3
    with pytest.raises(MIVFLError, match="needs two classes"):
        federation.job(cutoff=0.5)


def test_a_partys_worth_is_what_the_model_loses_on_an_average_row_of_it():
    random = np.random.default_rng(0)
    a, b, c = (noise(random, 2000, name, 1) for name in "abc")
    federation = Federation.of(2 * a["a0"] + b["b0"], a=a, b=b, c=c)
    found = mivfl.train(federation.labels, "y", federation.tables, **METHODS["fast"]).metrics[
        "evidence"
    ]
    for party, share in {"a": 0.8, "b": 0.2, "c": 0}.items():
        assert found["parties"][party]["worth"] == pytest.approx(share, abs=0.05)
    assert "party" not in [warning["kind"] for warning in found["warnings"]]
