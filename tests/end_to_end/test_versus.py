"""Two runs on the rows that they share."""

import json

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import mivfl
from tests.support import BRIEF, ROOT, lenders, read

SAVED = ROOT / "tests/saved/v1"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The bank alone, all parties, and all parties on another split."""
    folder, federation = tmp_path_factory.mktemp("versus"), lenders(600)
    labels = federation.labels.assign(part=["train"] * 400 + ["test"] * 200)
    labels = labels.assign(
        weight=1 + labels.index % 3, later=labels.part.shift(-50).fillna("train")
    )
    settings = BRIEF | {"rounds": 4, "k": 2, "cutoff": 0.4, "weights": "weight", "judge": False}
    for name, parties, split in (
        ("alone", {"bank": federation.tables["bank"]}, "part"),
        ("all", federation.tables, "part"),
        ("other", federation.tables, "later"),
    ):
        mivfl.train(labels, "y", parties, split_column=split, **settings).save(folder / name)
    return folder


def versus(command, out, *arguments):
    status, text = command("versus", *arguments, "--out", out)
    assert status == 0, text
    return json.loads((out / "versus.json").read_text()), text


def test_the_figures_equal_a_computation_from_the_files(runs, tmp_path, command):
    found, text = versus(command, tmp_path / "out", runs / "alone", runs / "all")
    first, second = (read(runs / name / "predictions.csv") for name in ("alone", "all"))
    both = first.merge(second, on="id").merge(read(runs / "all/outcomes.csv"))
    aurocs = [
        roc_auc_score(both.outcome == "default", both[name], sample_weight=both.weight)
        for name in ("p_default_x", "p_default_y")
    ]
    auroc = found["scores"]["auroc"]
    assert [auroc["first"], auroc["second"]] == pytest.approx(aurocs)
    assert 0 < auroc["interval"][0] < aurocs[1] - aurocs[0] < auroc["interval"][1]
    assert "The second has the higher AUROC" in text
    changed = both[both.flagged_x != both.flagged_y]
    changes = read(tmp_path / "out/changes.csv")
    assert changes.id.tolist() == changed.id.tolist()
    assert (changes.second == "flagged").tolist() == changed.flagged_y.tolist()
    lists = [read(runs / n / "explanations.csv").groupby("id").feature for n in ("alone", "all")]
    common = pd.Series.combine(*(own.agg(set)[both.id] for own in lists), lambda a, b: len(a & b))
    assert found["reasons"]["in_common"] == pytest.approx(common.mean() / 2)
    assert found["warnings"] == []


def test_a_run_is_level_with_itself(runs, tmp_path, command):
    found, text = versus(command, tmp_path / "out", runs / "all", runs / "all")
    assert found["scores"]["auroc"]["interval"] == [0, 0]
    assert found["reasons"] == {"k": 2, "in_common": 1, "same_first": 1}
    assert "changes in 0 of 200 rows" in text


def test_test_rows_that_the_other_run_learnt_from_are_counted(runs, tmp_path, command):
    found, text = versus(command, tmp_path / "out", runs / "all", runs / "other")
    assert found["rows"]["shared"] == 150
    assert text.count("50 of the 200 rows") == 2


@pytest.mark.parametrize(
    ("run", "score"), [("fast", "auroc"), ("classes", "auroc"), ("amount", "r2")]
)
def test_runs_without_outcomes_take_a_label_file(tmp_path, command, run, score):
    assert "--labels" in command("versus", SAVED / run, SAVED / run)[1]
    labels = SAVED / ("labels.csv" if run == "fast" else "outcomes.csv")
    found, _ = versus(command, tmp_path / "out", SAVED / run, SAVED / run, "--labels", labels)
    then = json.loads((SAVED / run / "metrics.json").read_text())["test"]["all_features"]
    assert found["scores"][score]["first"] == pytest.approx(then[score], abs=1e-6)


def test_runs_that_predict_different_things_are_refused(command):
    assert "cannot be compared" in command("versus", SAVED / "fast", SAVED / "amount")[1]
