"""A lender's year: signed reasons, dated splits, later outcomes and absent rows."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import mivfl
from mivfl_flwr import MIVFLError, Settings
from mivfl_flwr.local import direct
from mivfl_flwr.server.jobs.explaining import Explaining
from mivfl_flwr.server.labels.labels import Labels
from tests.documents import blocks, commands
from tests.support import BRIEF, Tap, as_bytes, assert_same, coin, lenders, read


def test_the_releases_walk_runs_as_typed(tmp_path, command, monkeypatch):
    random, ids = np.random.default_rng(0), np.arange(1200)
    debt, income, score, bill_1, bill_2 = random.normal(size=(5, len(ids)))
    applied = pd.Timestamp("2025-01-01") + pd.to_timedelta(ids * 0.365, "D").floor("D")
    default = coin(random, 2 * debt - 2 * score + bill_1 + bill_2)
    labels = pd.DataFrame({"id": ids, "applied": applied, "default": default})
    labels = labels.assign(sex=ids % 2, weight=1 + ids % 3 / 2)
    bank = {"sex": ids % 2, "debt": debt, "income": income, "bill_1": bill_1, "bill_2": bill_2}
    files = {
        "labels": labels[:1000],
        "outcomes": labels[1000:],
        "march": pd.DataFrame({"id": [*ids[1000:], 9999]}),
        "bank": pd.DataFrame({"id": ids, "applied": applied, **bank}),
        "bureau": pd.DataFrame({"id": ids, "score": score, "salary": income})[ids % 5 > 0],
    }
    monkeypatch.chdir(tmp_path)
    for name, table in files.items():
        table.to_csv(f"{name}.csv", index=False)
    (tmp_path / "wording.csv").write_text(*blocks("docs/tutorial.md", "csv"))
    printed = []
    for _, *arguments in commands("tests/released/walk.md"):
        status, text = command(*arguments)
        assert status == 0, text
        printed.append(text)
    assert re.search(r"800 rows aligned.*bank +sex.*Nothing was trained", printed[0], re.S)
    assert "ID 1017" in printed[4]

    split = read("2026/split.csv").assign(applied=applied[:1000]).groupby("split").applied
    assert split.max()["train"] < split.min()["validation"]
    assert split.max()["validation"] < split.min()["test"] == pd.Timestamp("2025-10-01")
    assert not {"sex", "applied"} & set(read("2026/columns.csv").feature)
    assert read("2026/overlaps.csv").query("kept").feature.tolist() == ["salary"]
    rates = json.loads((tmp_path / "2026/metrics.json").read_text())["label_rates"]["unmatched"]
    assert rates["shares"]["1"] == pytest.approx(default[:1000:5].mean())

    scored, reasons = read("march/predictions.csv"), read("march/explanations.csv")
    assert scored.groupby("status").prediction.count().to_dict() == {
        "ok": 160,
        "missing: bureau": 40,
        "missing: bank, bureau": 0,
    }
    assert reasons.effect.min() > 0
    assert {"debt", "score", "recent bills"} <= set(reasons.feature)
    assert not reasons.feature.str.startswith("bill_").any()
    assert not (reasons[reasons.id.astype(int) % 5 == 0].party == "bureau").any()
    notices = read("march/notices.csv")
    assert set(notices.id) == set(scored.query("flagged == True").id)
    assert {"Your debts are high", "Your recent bills are high", "score is low"} <= set(
        notices.text
    )
    curve = read("bank-shapes/scorecard.csv").query("feature == 'debt' and kind == 'knot'")
    assert curve.points.is_monotonic_increasing
    assert curve.points.nunique() > 3
    alone = read("march-without-bureau/predictions.csv")
    assert set(alone.status[:200]) == {"missing: bureau"}
    assert alone.p_1[:200:5].corr(scored.p_1[:200:5]) > 0.9
    # `other` is what the listed reasons leave, and only the first run listed them --toward 1.
    again = read("march-checked/predictions.csv")
    pd.testing.assert_frame_equal(again.drop(columns="other"), scored.drop(columns="other"))
    totals = [
        rows.other + rows.id.map(listed.groupby("id").effect.sum()).fillna(0)
        for rows, listed in ((scored, reasons), (again, read("march-checked/explanations.csv")))
    ]
    np.testing.assert_allclose(*totals, atol=1e-6)
    checked = json.loads((tmp_path / "march-checked/metrics.json").read_text())
    assert checked["test_by_status"]["complete"]["auroc"] > 0.88
    assert checked["test_by_status"]["partial"]["auroc"] > 0.7
    assert checked["drift"]["scores"] < 0.25
    assert set(checked["fairness"]["sex"]) == {"0", "1"}


def test_reasons_toward_a_class_are_the_strongest_of_all_that_push_that_way(trained):
    model, tables = mivfl.load(trained.run), trained.federation.tables
    ids = model.predictions.id[:50]
    every = model.explain(tables, ids=ids, k=10).explanations
    for toward, sign in (("repaid", -1), ("DEFAULT", 1)):
        pushing = every[sign * every.effect > 0].sort_values("effect", ascending=sign < 0)
        expected = pushing.groupby("id").head(2).sort_values("id", kind="stable")
        found = model.explain(tables, ids=ids, k=2, toward=toward).explanations
        assert found.feature.tolist() == expected.feature.tolist()
        assert found.effect.tolist() == pytest.approx(expected.effect.tolist(), rel=1e-5)
    with pytest.raises(MIVFLError, match="no outcome 'late'"):
        model.explain(tables, toward="late")


def test_later_labels_reach_no_party_and_a_shift_draws_a_warning(trained):
    model, federation = mivfl.load(trained.run), trained.federation
    sent = []
    for outcomes in (None, model._model.outcomes(federation.labels)):
        tap = Tap(federation.clients(trained.run / "model/parties"))
        job = Explaining(model._model, federation.labels.id[:120], None, outcomes=outcomes)
        job.state.secret = "00" * 32
        job.run(tap)
        sent.append([as_bytes(packets) for packets in tap.sent.values()])
    assert sent[0] == sent[1]
    assert not any("shifted" in note for note in model.explain(federation.tables).metrics["notes"])
    indebted = federation.tables | {"bank": federation.tables["bank"].eval("debt = debt + 2")}
    assert any("shifted" in note for note in model.explain(indebted).metrics["notes"])


def test_an_excluded_columns_values_change_nothing_and_a_slip_is_refused(tmp_path):
    federation = lenders(200)
    first = federation.train(tmp_path, exclude="bank=debt", **BRIEF).results()
    federation.tables["bank"]["debt"] = federation.tables["bank"]["debt"].to_numpy()[::-1]
    assert_same(federation.train(tmp_path, exclude="DEBT", **BRIEF).results(), first)
    for setting in ({"exclude": "telco=debt"}, {"keep": "nobody"}):
        with pytest.raises(MIVFLError, match=f"`{next(iter(setting))}` names"):
            federation.train(tmp_path, **setting)


def test_the_paper_method_scores_rows_that_a_party_lacks(tmp_path):
    federation = lenders(1200)
    federation.tables["telco"] = federation.tables["telco"][:800]
    job = federation.job(method="paper", steps=30, absent="score", judge=False)
    job.run(direct(federation.clients(tmp_path)))
    assert job.results().predictions.prediction.notna().all()
    assert job.results().metrics["test_by_status"]["partial"]["auroc"] > 0.75


def test_a_split_column_is_followed_and_a_slip_in_it_is_refused():
    parts = ["Train"] * 20 + ["val"] * 5 + ["TEST"] * 5
    frame = pd.DataFrame({"id": range(30), "y": [0, 1] * 15, "part": parts})
    labels = Labels(frame, "y", "id", Settings(split_column="part"))
    assert labels.split(labels.ids).tolist() == [0] * 20 + [1] * 5 + [2] * 5
    with pytest.raises(MIVFLError, match="Line 22 does not"):
        Labels(frame.replace("val", "later"), "y", "id", Settings(split_column="part"))


def test_a_long_table_is_sampled_down_and_says_so(tmp_path):
    job = lenders().train(tmp_path, most_rows=100, **BRIEF)
    assert 98 <= len(job.state.training.ids) <= 100
    assert len(job.results().predictions) == 80
    assert "of the 305 training and validation rows" in " ".join(map(str, job.state.notes))
