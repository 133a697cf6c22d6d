"""A bureau with several rows for a person, of which none from the application on may count."""

import json
from contextlib import nullcontext

import pandas as pd
import pytest

import mivfl
from mivfl.cli.options import party_files
from mivfl_flwr import MIVFLError, Policy, Reading, Settings
from mivfl_flwr.config.run import RunConfig
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server.jobs.explaining import Explaining
from mivfl_flwr.server.jobs.training import Training
from simulations import engines
from simulations.datasets import lending
from simulations.engines.resources import Resources
from tests.loans import LOANS, borrowers, with_later_loans
from tests.support import BRIEF, Tap, as_bytes, assert_same, read, same_output

EARLIER = borrowers()
LATER = with_later_loans(EARLIER)
DATES = EARLIER.labels.set_index("id")["applied"]
FLAGS = ["--aggregate=bureau=count,sum", "--time=bureau=opened", "--as-of=applied"]


def train(data, **settings):
    reading = {"bureau": LOANS}
    return mivfl.train(data.labels, "y", data.tables, reading=reading, as_of="applied", **settings)


@pytest.fixture(scope="module")
def model():
    return train(LATER, cutoff=0.5)


@pytest.mark.parametrize("settings", [{"cutoff": 0.5}, BRIEF, {"method": "paper", "steps": 2}])
def test_a_row_from_the_day_of_the_application_on_changes_nothing(settings):
    clean, tempted = train(EARLIER, **settings), train(LATER, **settings)
    assert_same(tempted, clean)
    expected = clean.explain(EARLIER.tables, as_of=DATES)
    assert_same(tempted.explain(LATER.tables, as_of=DATES + pd.Timedelta(hours=23)), expected)
    assert_same(tempted.explain(LATER.tables, labels=LATER.labels), expected)


def test_python_takes_one_date_or_says_that_it_takes_today(model):
    assert model.metrics["test"]["all_features"]["auroc"] > 0.75
    one = model.predict_proba(LATER.tables, as_of="2024-06-01", ids=DATES.index[:20])
    assert one.notna().all(axis=None)
    each = dict.fromkeys(DATES.index[:20], pd.Timestamp("2024-06-01"))
    pd.testing.assert_frame_equal(one, model.predict_proba(LATER.tables, [*each], as_of=each))
    today = model.explain(EARLIER.tables)
    assert "from before today" in json.dumps(today.metrics["notes"])
    assert_same(today, model.explain(EARLIER.tables, as_of=DATES))
    assert len(model.predict({"bureau": EARLIER.tables["bureau"]} | EARLIER.tables)) == len(DATES)
    with pytest.raises(MIVFLError, match="must give each applicant a date"):
        model.explain(LATER.tables, as_of="soon")


def test_only_the_party_with_time_hears_dates_and_they_are_no_feature(tmp_path):
    data = with_later_loans(borrowers())
    data.tables["bank"] = data.tables["bank"].merge(data.labels[["id", "applied"]])
    policy = Policy(columns=("arrears", "number of rows"), aliases={"arrears": "risk 1"})
    tap = Tap(data.clients(tmp_path, bureau={"reading": LOANS, "policy": policy}))
    settings = Settings(as_of="applied", alignment="psi", cutoff=0.5)
    (job := Training(data.labels, "y", data.tables, "id", settings)).run(tap)
    dates = job.state.model.dates(DATES)
    Explaining(job.state.model, DATES.index, None, alignment="psi", dates=dates).run(tap)
    told = {p: [m.Instruction.unpack(own).dates() for own in tap.sent[p]] for p in tap.sent}
    assert set(told["bank"]) == {None}
    assert dates.by_id in told["bureau"]
    names = {column.name for column in job.state.model.columns}
    assert {"b0", "number of rows", "sum of risk 1"} <= names
    assert not any("applied" in name or "balance" in name for name in names)
    assert b"arrears" not in as_bytes(tap.answered["bureau"])


def test_as_of_without_time_draws_a_warning_and_a_blank_date_is_refused():
    reading = {"bureau": Reading(aggregate="count")}
    own = mivfl.train(LATER.labels, "y", LATER.tables, reading=reading, as_of="applied")
    assert "no party has `time`" in json.dumps(own.metrics)
    blank = LATER.labels.assign(applied=LATER.labels["applied"].mask(LATER.labels.index == 3))
    with pytest.raises(MIVFLError, match="Line 5 does not"):
        mivfl.train(blank, "y", LATER.tables, reading=reading, as_of="applied")


def test_the_commands_take_dates_from_the_ids_or_the_labels(tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labels, parties = LATER.write(tmp_path)
    assert command("train", *labels, *parties, *FLAGS, "--dry-run")[0] == 0
    assert command("train", *labels, *parties, *FLAGS, "--out=run")[0] == 0
    tested = read("run/predictions.csv")[["id"]]
    tested.merge(LATER.labels[["id", "applied"]]).to_csv("dated.csv", index=False)
    for out, flags in {
        "by-ids": ["--ids=dated.csv"],
        "by-labels": ["--ids=run/predictions.csv", "--labels=labels.csv"],
    }.items():
        status, text = command("explain", "run", *parties, *flags, "--out", out)
        assert (status, "before today" in text) == (0, False), text
        same_output(tmp_path / "run", tmp_path / out)


def test_worth_sees_no_later_row_and_what_if_changes_an_aggregate(tmp_path):
    _, parties = LATER.write(tmp_path)
    config = RunConfig(
        labels=tmp_path / "labels.csv",
        target="y",
        settings=Settings(as_of="applied", cutoff=0.5),
        files={"bureau": {"aggregate": "sum", "time": "opened", "changeable": "arrears"}},
        **party_files(parties[1::2]),
    )

    def run(name, **own):
        asked = config.model_copy(update=own)
        with engines.running(asked, tmp_path / name, "local", Resources(), lambda _: None):
            return tmp_path / name

    worth = json.loads((run("worth", action="worth") / "worth.json").read_text())
    assert 0.4 < worth["parties"]["bureau"]["with"] < 0.95
    proposed = run("if", action="what-if", model=run("run"), ids=config.labels, labels=None)
    changes = read(proposed / "changes.csv").dropna()
    assert set(changes["feature"]) == {"sum of arrears"}


@pytest.mark.usefixtures("one_fold")
def test_the_audit_and_the_references_see_no_later_row(tmp_path, command, monkeypatch):
    monkeypatch.setattr(Resources, "cluster", nullcontext)
    monkeypatch.setattr(Resources, "run", lambda _, tasks: enumerate(task() for task in tasks))
    labels, parties = LATER.write(tmp_path)
    for name in ("audit", "compare"):
        flags = [*FLAGS, "--split-column=applied", "--out", tmp_path / name]
        status, text = command(name, *labels, *parties, *flags)
        assert status == 0, text
    findings = json.loads((tmp_path / "audit/audit.json").read_text())["findings"]
    assert "sum of arrears" in {finding["feature"] for finding in findings}
    assert all(f["floor"] < 0.97 for f in findings if f["target"] == "labels")
    compared = json.loads((tmp_path / "compare/comparison.json").read_text())
    for scores in (compared["test"]["pooled_boosting"], compared["alone"]["bureau"]):
        assert 0.7 < scores["auroc"] < 0.97


def test_the_demos_loans_add_up_to_its_summary_and_take_its_wording(tmp_path, command):
    files = lending.applicants().files
    loans = files["bureau-loans"].merge(pd.concat([files["labels"], files["outcomes"]]))
    summary = files["bureau"].set_index("id")
    found = loans.query("opened < applied").groupby("id")[summary.columns].max()
    pd.testing.assert_frame_equal(found, summary)
    status, text = command("demo", "--data=lending", "--engine=local", "--out", tmp_path / "run")
    assert (status, "arning" in text) == (0, False), text
    notices = read(tmp_path / "run/notices.csv").query("feature == 'maximum of missed_payments'")
    assert set(notices["text"]) == {"Payments on other credit were missed"}
