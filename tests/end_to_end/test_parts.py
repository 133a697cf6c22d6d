"""A long batch goes through in parts, and gives what it would give whole."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import mivfl
from mivfl_flwr import MIVFLError
from mivfl_flwr.io.results import Results
from mivfl_flwr.party.data import values
from tests.support import QUICK, lenders, same_output

TIMES = ("finished", "seconds", "round_trips", "bytes", "notes", "note_details")


@pytest.fixture(scope="module", params=[{"method": "scorecard"}, QUICK], ids=["scorecard", "fast"])
def lending(request):
    federation = lenders(600)
    federation.labels["sex"] = ["female", "male"] * 300
    settings = {"cutoff_share": 0.8, "absent": "score", "protected": "sex", **request.param}
    return federation, mivfl.train(federation.labels, "y", federation.tables, **settings)


@pytest.fixture
def in_parts(monkeypatch):
    return lambda: monkeypatch.setattr("mivfl_flwr.server.jobs.explaining.Explaining.part", 250)


def timeless(metrics):
    return {name: value for name, value in metrics.items() if name not in TIMES}


@pytest.mark.parametrize("asked", [False, True])
def test_parts_give_the_lines_and_figures_of_the_whole(lending, in_parts, asked):
    federation, model = lending
    ids = ["a", "c00300 and more", "z", "7", *federation.labels["id"]]
    options = {"ids": ids, "labels": federation.labels} if asked else {}
    whole = model.explain(federation.tables, **options)
    in_parts()
    parts = model.explain(federation.tables, **options)
    assert parts.metrics["round_trips"] > whole.metrics["round_trips"]
    for name in ("predictions", "explanations", "notices"):
        pd.testing.assert_frame_equal(getattr(parts, name), getattr(whole, name))
    assert timeless(parts.metrics) == timeless(whole.metrics)
    assert ("fairness" in parts.metrics) == asked
    calls = federation.tables["telco"].set_index("id")["calls"]
    sample = calls[calls.index.isin(federation.labels["id"][::3])]
    drift = parts.drift.set_index("feature")["missing"]
    assert drift["calls"] == pytest.approx(sample.isna().mean(), abs=1e-6)
    assert drift.index.tolist() == whole.drift["feature"].tolist()


def test_a_stretch_of_a_sorted_file_is_not_taken_for_a_broken_one(lending, in_parts):
    federation, model = lending
    telco = federation.tables["telco"].sort_values("id")
    by_plan = telco.assign(plan=np.sort(telco["plan"]), calls=np.sort(telco["calls"]))
    in_parts()
    found = model.explain(federation.tables | {"telco": by_plan})
    assert not [note for note in found.metrics["note_details"] if note["level"] == "warning"]
    with pytest.raises(MIVFLError, match="'plan' has a single value"):
        model.explain(federation.tables | {"telco": telco.assign(plan="family")})


def test_a_note_on_each_part_is_given_once(lending, in_parts):
    federation, model = lending
    telco = federation.tables["telco"]
    odd = telco.assign(region=telco["region"].mask(np.arange(len(telco)) % 50 == 0, "abroad"))
    in_parts()
    notes = model.explain(federation.tables | {"telco": odd}).metrics["notes"]
    (note,) = (note for note in notes if "'region'" in note)
    assert "in one part of a long batch" in note


def test_parts_are_written_as_they_end_from_columns_kept_on_disk(
    lending, in_parts, tmp_path, command, monkeypatch
):
    federation, model = lending
    model.save(run := tmp_path / "run")
    for party, table in federation.tables.items():
        table.to_parquet(tmp_path / party, row_group_size=100)
    flags = [f"--party={party}={tmp_path / party}" for party in federation.tables]
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    assert command("explain", run, *flags, "--out", whole)[0] == 0
    in_parts()
    kept, keep, written, write = [], values.ScratchFile.keep, [], Results.write
    monkeypatch.setattr("mivfl_flwr.party.data.tables.ColumnValues", without_room)
    monkeypatch.setattr(values.ScratchFile, "keep", lambda *own: kept.append(1) or keep(*own))
    monkeypatch.setattr(Results, "write", lambda *own: written.append(own[0]) or write(*own))
    status, printed = command("explain", run, *flags, "--out", parts)
    assert status == 0
    assert re.search(r"Predicting .* 4/4", printed)  # the sample, and three parts
    assert [len(part.predictions) for part in written] == [200] * 3
    assert len(kept) == len(pd.read_csv(parts / "columns.csv"))
    same_output(whole, parts, ("predictions", "explanations", "notices"), tolerance=0)
    summaries = (json.loads((out / "summary.json").read_text()) for out in (whole, parts))
    assert timeless(next(summaries)) == timeless(next(summaries))
    assert len(Results.read(parts).predictions) == 600


def without_room(table, room):
    return values.ColumnValues(table, 0)
