"""Next month's file, and other things that once went wrong without a word."""

import os

import numpy as np
import pandas as pd
import pytest

import mivfl
from mivfl_flwr import MIVFLError, PartyError, Reading
from mivfl_flwr.local import direct, side_by_side
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server.jobs.explaining import Explaining
from tests.support import BRIEF, QUICK, Federation, Tap, assert_same, coin, lenders, noise, read


@pytest.fixture(scope="module")
def model(trained):
    return mivfl.load(trained.run)


def warned(result):
    return [
        (n["party"], n["column"])
        for n in result.metrics["note_details"]
        if n["column"] and n["level"] == "warning"
    ]


@pytest.mark.parametrize(
    ("party", "column", "spoil"),
    [
        ("bank", "debt", lambda x: x * np.nan),
        ("bank", "debt", lambda x: x.mask(x.index % 3 == 0)),
        ("bank", "debt", lambda x: x * 100),
        ("bank", "debt", lambda x: x / 100),
        ("bank", "debt", lambda x: x * 0),
        ("telco", "plan", lambda x: x.replace("prepaid", "pay as you go")),
        ("telco", "plan", lambda x: ""),
        ("telco", "plan", lambda x: "family"),
    ],
)
def test_a_broken_column_stops_the_scoring_unless_strict_is_off(model, party, column, spoil):
    tables = lenders(300, seed=1).tables
    tables[party][column] = spoil(tables[party][column])
    with pytest.raises(MIVFLError, match=f"broken.*--no-strict.*'{party}': column '{column}'"):
        model.explain(tables)
    assert_named(model, model.explain(tables, strict=False), tables, party, column)


@pytest.mark.parametrize(
    ("party", "column", "shift"),
    [
        ("bank", "debt", lambda x: x + 1),
        ("bank", "debt", lambda x: x / 3),
        ("telco", "plan", lambda x: x.replace("family", "monthly")),
    ],
)
def test_a_shifted_column_only_warns_unless_strict_is_on(model, party, column, shift):
    tables = lenders(300, seed=1).tables
    tables[party][column] = shift(tables[party][column])
    assert_named(model, model.explain(tables), tables, party, column)


def assert_named(model, result, tables, party, column):
    assert warned(result) == [(party, column)]
    assert repr(column) in result.metrics["notes"][0]
    with pytest.raises(MIVFLError, match=f"strict.*'{party}': column '{column}'"):
        model.explain(tables, strict=True)


@pytest.mark.parametrize("rows", [70, 300])
def test_fresh_rows_of_the_same_kind_draw_no_warning(model, rows):
    for seed in range(1, 4):
        assert len(model.explain(lenders(rows, seed).tables, strict=True).drift) == 11


def test_the_command_writes_drift_and_the_new_missing_share(trained, tmp_path, command):
    federation = lenders(300, seed=1)
    federation.tables["bank"]["debt"] = np.nan
    parties = federation.write(tmp_path)[1]
    status, text = command(
        "explain", trained.run, *parties, "--no-strict", "--out", tmp_path / "out"
    )
    assert status == 0
    assert text.index("column 'debt' is missing in 100%") < text.index("rows aligned")
    debt = read(tmp_path / "out/drift.csv").set_index("feature").loc["debt"]
    assert (debt["party"], debt["missing"], debt["missing_in_training"]) == ("bank", 1, 0)
    assert read(tmp_path / "out/columns.csv").set_index("feature")["missing"]["debt"] == 1
    for flags in (["--strict"], []):
        assert command("explain", trained.run, *parties, *flags, "--out", tmp_path / "no")[0] == 1
    assert not (tmp_path / "no").exists()


def test_no_summary_of_a_small_batch_leaves(trained, model):
    federation = lenders(300, seed=1)
    federation.tables["telco"]["plan"] = "rare"
    tap = Tap(federation.clients(trained.run / "model/parties"))
    Explaining(model._model, federation.labels["id"][100:120], None).run(tap)
    (reply,) = (reply for reply in tap.replies("telco") if isinstance(reply, m.Outputs))
    assert reply.drift == reply.notes == []


@pytest.mark.parametrize("method", ["fast", "paper"])
def test_yes_and_no_read_alike_in_every_spelling(method):
    random = np.random.default_rng(0)
    owner, x = random.random(300) < 0.4, random.normal(size=300)
    spellings = [(False, True), (0, 1), ("N", "Y"), ("no", "YES"), ("0.0", "1.0")]
    labels = pd.DataFrame({"id": range(300), "y": coin(random, 3 * owner + x - 1)})
    tables = [
        {"a": pd.DataFrame({"id": range(300), "x": x, "owner": [pair[o] for o in owner.tolist()]})}
        for pair in spellings
    ]
    settings = BRIEF if method == "fast" else {"method": method, "steps": 5}
    for trained_on in tables[:2]:
        model = mivfl.train(labels, "y", trained_on, judge=False, **settings)
        first, *others = (model.explain(own) for own in tables)
        for other in others:
            assert_same(other, first)


def test_a_copy_of_an_excluded_column_is_left_out_and_named(tmp_path):
    federation = lenders(300)
    sex = pd.Series(np.random.default_rng(1).random(300) < 0.5, federation.labels["id"])
    federation.tables["bank"]["sex"] = np.where(sex[federation.tables["bank"]["id"]], "F", "M")
    federation.tables["telco"]["gender"] = sex[federation.tables["telco"]["id"]].to_numpy(int)
    results = federation.train(tmp_path, exclude="sex", **BRIEF).results()
    (note,) = (n for n in results.metrics["note_details"] if n["column"] == "gender")
    assert note["party"] == "telco"
    assert "same as 'sex' at party 'bank', which is excluded, so it is left out" in note["text"]
    assert "gender" not in set(results.explanations["feature"])
    assert "Excluded: nothing" not in str(results.metrics["notes"])


@pytest.mark.parametrize(
    ("settings", "ignored"),
    [
        ({"sampler": "maximum", "steps": 5, "rounds": 3}, ["sampler", "steps"]),
        ({"steps": 5, "suppression": "adversarial"}, []),
        ({"method": "paper", "rounds": 3, "hinge": True}, ["rounds"]),
        (
            {"method": "scorecard", "masked_rounds": 2, "label_bounds": "0,1"},
            ["masked-rounds"],
        ),
    ],
)
def test_a_setting_that_the_method_ignores_draws_a_warning(settings, ignored):
    notes = lenders(100).job(**settings).state.notes
    assert [note.text.split("`")[1] for note in notes if note.level == "warning"] == ignored


def test_a_declared_code_is_no_amount_however_rare():
    random = np.random.default_rng(0)
    x, code = random.random(3000), np.arange(3000) % 50 == 0
    y = np.where(code, 5, 2 * x) + 0.1 * random.normal(size=3000)
    federation = Federation.of(y, a={"ratio": np.where(code, 0.999, x)})
    reading = {"a": Reading(special="ratio: 0.999")}
    model = mivfl.train(
        federation.labels, "y", federation.tables, reading=reading, judge=False, **QUICK
    )
    asked = pd.DataFrame({"id": range(3), "ratio": [0.998, 0.999, 0.9995]})
    assert model.explain({"a": asked}).predictions["prediction"].tolist() == pytest.approx(
        [2, 5, 2], abs=0.3
    )
    with pytest.raises(MIVFLError, match="takes numbers"):
        mivfl.train(
            federation.labels, "y", federation.tables, reading={"a": Reading(special="ratio: none")}
        )


@pytest.mark.side_by_side
def test_parties_side_by_side_give_the_result_of_one_process(tmp_path):
    random = np.random.default_rng(0)
    tables = {f"p{i}": noise(random, 200, f"x{i}", 2) for i in range(5)}
    federation = Federation.of(coin(random, 3 * tables["p4"]["x40"]), **tables)
    with side_by_side(federation.clients(tmp_path)) as exchange:
        (job := federation.job(**QUICK)).run(exchange)
    (alone := federation.job(**QUICK)).run(direct(federation.clients(tmp_path)))
    assert_same(job.results(), alone.results())


@pytest.mark.skipif(
    len(getattr(os, "sched_getaffinity", lambda _: ())(0)) < 2, reason="needs two cores"
)
@pytest.mark.side_by_side
def test_a_party_whose_process_dies_is_named(tmp_path):
    federation = lenders(100)
    clients = federation.clients(tmp_path)
    clients["telco"].fit = lambda *_: os._exit(1)
    with side_by_side(clients) as exchange, pytest.raises(PartyError, match="'telco': Its process"):
        federation.job().run(exchange)
