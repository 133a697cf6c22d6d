"""Whole runs on files that come from different systems."""

import json

import numpy as np
import pandas as pd
import pytest

from mivfl_flwr import MIVFLError, Reading, Settings
from mivfl_flwr.io.tables.ids import diagnose
from mivfl_flwr.server.labels.labels import Labels
from tests.grid import Grid
from tests.support import (
    QUICK,
    QUICK_FLAGS,
    Federation,
    assert_same,
    coin,
    lenders,
    noise,
    read,
    same_output,
)


def test_each_file_has_its_own_options_and_explaining_remembers_them(tmp_path, command):
    federation = lenders()
    labels, parties = federation.write(tmp_path)
    assert command("train", *labels, *parties, *QUICK_FLAGS, "--out", tmp_path / "clean")[0] == 0

    bank, telco, bureau = federation.tables.values()
    bank = bank.rename(columns={"id": "Kunde"}).assign(age=bank["debt"] ** 2)
    bank.to_csv(tmp_path / "bank.csv", sep=";", decimal=",", index=False, encoding="utf-16")
    telco.to_csv(tmp_path / "telco.csv", index=False, na_rep="-999")
    bureau.to_parquet(tmp_path / "bureau.csv")
    shouting = federation.labels.assign(y=" " + federation.labels["y"]).rename(columns=str.upper)
    shouting.to_csv(tmp_path / "labels.csv", sep="\t", index=False)
    flags = ["--id", "bank=Kunde", "--drop", "bank=age", "--missing", "telco=-999", *QUICK_FLAGS]
    assert command("train", *labels, *parties, *flags, "--out", tmp_path / "run")[0] == 0
    same_output(tmp_path / "clean", tmp_path / "run", tolerance=0)
    columns = read(tmp_path / "run/columns.csv").set_index("feature")
    assert columns.loc["debt", "read_as"] == "numbers with a decimal comma"
    assert columns.loc["calls", "missing"] == pytest.approx(0.1, abs=0.05)
    formats = json.loads((tmp_path / "run/metrics.json").read_text())["formats"]
    assert formats["bank"] == "semicolon-separated utf-16"

    flags = ["--ids", tmp_path / "run/predictions.csv", "--out", tmp_path / "again"]
    assert command("explain", tmp_path / "run", *parties, *flags)[0] == 0
    same_output(tmp_path / "run", tmp_path / "again")
    for flag, cause in [("--drop=age", "NAME=COLUMN"), ("--decimal=bnak=,", "not one of")]:
        assert cause in command("train", *labels, *parties, flag, "--out", tmp_path / "no")[1]


def test_a_deployed_party_takes_its_options_from_its_node_config(
    strategy, nodes, undisturbed, inside_a_run
):
    telco = lenders().tables["telco"]
    telco.assign(sex=telco["plan"]).to_csv(nodes[0]["data"], sep="~", index=False)
    nodes[0] |= {"separator": "~", "drop": "sex"}
    assert_same(strategy().start(Grid(nodes)), undisturbed)
    nodes[0]["decimal"] = "point"
    with pytest.raises(MIVFLError, match=r"'telco': In its --node-config.*decimal"):
        strategy().start(Grid(nodes))


def test_a_label_holder_and_a_party_share_two_columns_and_most_rows(tmp_path, command):
    random = np.random.default_rng(0)
    table = pd.DataFrame(noise(random, 1200, "x", 21)).assign(id=range(1200))
    table["y"] = coin(random, 2 * table["x1"] + 2 * table["x9"] - 2 * table["x20"])
    holder = table.iloc[:1000, 9:]
    other = table.loc[100:, ["id", *(f"x{i}" for i in range(1, 11))]].astype({"id": float})
    labels, parties = Federation(holder, {"holder": holder, "other": other}).write(tmp_path)
    assert command("train", *labels, *parties, "--out", tmp_path / "run")[0] == 0
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert (metrics["parties"]["other"]["rows"], metrics["rows"]["aligned"]) == (1100, 900)
    assert metrics["test"]["all_features"]["auroc"] > 0.88
    assert list(read(tmp_path / "run/overlaps.csv")["feature"]) == ["x9", "x9", "x10", "x10"]


@pytest.mark.parametrize("settings", [QUICK, {"method": "paper", "steps": 3}])
def test_a_column_that_gives_the_label_away_draws_a_warning(tmp_path, settings):
    federation = lenders()
    bank = federation.tables["bank"].merge(federation.labels)
    lost = bank.pop("y") == "default"
    bank["written off"] = lost * np.random.default_rng(0).uniform(1, 9, len(bank))
    bank["collector"] = np.where(lost, "agency", "nobody")
    bank["closed"] = bank["b0"].mask(lost)
    federation.tables["bank"] = bank
    notes = federation.train(tmp_path, **settings).state.notes
    assert [note.column for note in notes] == ["written off", "collector", "closed"]
    assert all("gives the label away" in note.text for note in notes)
    assert {(note.level, note.party) for note in notes} == {("warning", "bank")}


def test_outliers_infinities_and_unseen_categories_do_no_harm(tmp_path):
    federation = lenders()
    federation.tables["bank"].iloc[20:26, 0] = [np.inf, -np.inf, 1e300, 1e12, -1e12, 1e9]
    job = federation.train(tmp_path, masked_rounds=1, strict=False)
    assert job.results().metrics["test"]["all_features"]["auroc"] > 0.87
    federation.tables["telco"]["plan"] = "brand new"
    later = federation.explain(tmp_path, job.state.model)
    assert len(later.predictions) == 385
    assert "'plan' has 385 cell(s) in rare or new categories" in later.metrics["notes"][1]


def test_amounts_as_labels_are_read_like_any_column(tmp_path):
    (tmp_path / "y").write_text("id;y\n1;1.200,50 €\n2;-\n3;7,25 €\n4;80 €\n", "utf-8")
    labels = Labels(tmp_path / "y", "y", "id", Settings())
    assert labels.of(labels.ids).tolist() == [1200.5, 7.25, 80]


IDS = [f"{i:04}" for i in range(950, 1050)]


@pytest.mark.parametrize(
    ("wanted", "held", "diagnosis"),
    [
        (IDS, [id_.lstrip("0") for id_ in IDS], "holds 50 of the 100.*Another 50 .* leading zeros"),
        (["a" + id_ for id_ in IDS], ["A" + id_ for id_ in IDS], "letter case.*--id-match"),
        (IDS, ["C-" + id_ for id_ in IDS], "like A-9999, and the rest like 9999"),
        (IDS[:60], IDS[50:], "different people"),
    ],
)
def test_a_poor_match_is_diagnosed_without_quoting_an_id(tmp_path, wanted, held, diagnosis):
    found = diagnose(wanted, {*wanted} - {*held}, {*held} - {*wanted})
    assert pd.Series(found).str.contains(diagnosis).item()
    assert not any(id_ in found for id_ in wanted + held)
    assert diagnose(wanted, wanted[:5], ["other"]) is None


def test_loose_matching_follows_the_diagnosis(tmp_path):
    import mivfl

    federation = lenders()
    telco = federation.tables["telco"]
    telco["id"] = telco["id"].str.replace("c", "C-")
    with pytest.raises(MIVFLError, match=r"No common IDs.*Party 'telco'.*--id-match"):
        federation.train(tmp_path)
    loose = dict.fromkeys(["labels", *federation.tables], Reading(id_match="loose"))
    model = mivfl.train(federation.labels, "y", federation.tables, reading=loose, **QUICK)
    assert (
        model.metrics["rows"]["aligned"] == len(model.explain(federation.tables).predictions) == 385
    )
    assert list(model.explain(federation.tables, ids=["C-00100"]).predictions["id"]) == ["c00100"]
