import json

import numpy as np
import pandas as pd
import pytest

from mivfl_flwr import MIVFLError
from simulations.datasets.downloads import PublicFile, checksum
from simulations.datasets.synthetic import NAMES, synthetic
from simulations.datasets.vertical import VerticalData
from simulations.experiments.lab import Lab
from simulations.experiments.mivfl_paper import baselines, federated
from simulations.experiments.mivfl_paper.trials import VerticalTrial
from simulations.experiments.reproduce import EXPERIMENTS
from simulations.experiments.tables import Mean, ResultTable
from tests.support import lenders


@pytest.mark.parametrize("name", NAMES)
def test_a_synthetic_set_has_k_relevant_columns_in_each_row_and_even_hands(name):
    data, parties = synthetic(name, 0, rows=200), int(name[-1])
    assert (data.relevant.sum(axis=1) == data.k).all()
    assert [len(hand) for hand in data.party_columns] == [5] * parties
    assert sorted(np.concatenate(data.party_columns)) == sorted(data.features)
    if data.switch:
        assert (data.relevant["x1"] == (data.features[data.switch] >= 0)).all()


def test_labels_follow_the_exponent_of_table_1():
    data = synthetic("D2-2", 0, rows=20_000)
    x = data.features
    chance = 1 / (1 + np.exp(10 * np.sin(2 * x.x5) - 2 * abs(x.x6) - x.x7 - np.exp(-x.x8)))
    bins = pd.DataFrame({"chance": chance, "y": data.labels}).groupby(chance // 0.25).mean()
    assert bins["y"].to_numpy() == pytest.approx(bins["chance"].to_numpy(), abs=0.04)


def test_overlap_shares_the_leaders_and_keeps_the_important_columns_and_the_total():
    data = synthetic("D1-5", 0, rows=10)
    important = data.important(list(data.features)[::-1])
    party_columns = data.overlapping(important, 2, seed=0).party_columns
    assert set.intersection(*map(set, party_columns)) == {"x10", "x9"}
    assert set(important) <= set(np.concatenate(party_columns))
    assert [len(hand) for hand in party_columns] == [5] * 5


def test_fia_and_rr_match_a_count_by_hand():
    columns = ["a", "b", "switch", "noise"]
    data = VerticalData(
        pd.DataFrame(columns=columns),
        np.zeros(2),
        [["a"], ["a"], ["a"]],
        k=2,
        relevant=pd.DataFrame([[True, True, False, False]] * 2, columns=columns),
        switch="switch",
        shared=["a"],
    )
    counts = pd.DataFrame([[2, 0, 0, 0], [0, 1, 1, 0]], columns=columns)
    assert federated.identification(counts, data) == {"fia": 50, "fia_with_switch": 75}
    assert federated.repetition(counts, data) == {"rr": 25}


def test_baselines_use_the_split_of_the_federated_run():
    data = synthetic("D1-2", 3, rows=300)
    split = federated.train(data, seed=3, rounds=1, masked_rounds=1).split
    labels = federated.labels_of(data, 3)
    assert list(labels.split(labels.ids) == 2) == list(split["split"] == "test")


def test_boosting_takes_categories_and_missing_cells():
    federation = lenders(1500)
    table = federation.labels
    for party in federation.tables.values():
        table = table.merge(party)
    data = VerticalData(table.iloc[:, 2:], (table["y"] == "default").to_numpy(int), [], 3)
    assert baselines.boosting(data, 0)["auroc"] > 0.9


@pytest.mark.skipif(baselines.missing_libraries(), reason="needs the `baselines` extra")
def test_each_librarys_attributions_beat_chance():
    counts = {"shap": 10, "kernel": 4, "lime": 5, "saliency": 10}
    figures = baselines.attributions(synthetic("D1-2", 0, rows=5000), 0, counts)
    assert min(figures[f"{name}.fia"] for name in counts) > 65  # chance: 40


@pytest.mark.parametrize("name", [name for name in EXPERIMENTS if "figure" not in name])
def test_every_row_of_an_experiment_fills_its_columns(name):
    for table in EXPERIMENTS[name](range):
        assert {len(cells) for cells in table.rows.values()} == {len(table.columns)}


def test_reproduce_writes_json_and_resumes(tmp_path, command, monkeypatch):
    monkeypatch.setattr("simulations.experiments.lab.Lab", lambda *given: Lab(*given[:3]))  # no Ray
    monkeypatch.setattr("simulations.experiments.mivfl_paper.trials.QUICK_ROWS", 300)
    trials = [VerticalTrial("D1-2", seed, overlap=1) for seed in (0, 1)]
    table = ResultTable("Tiny", ["theirs", "ours"], {"RR": [28.5, Mean(trials, "rr")]}, 1)
    monkeypatch.setitem(EXPERIMENTS, "tiny", lambda seeds: [table])
    status, text = command("reproduce", "tiny", "--quick", "--out", tmp_path)
    assert status == 0
    assert "0.0 ± 0.0" in text
    (written,) = json.loads((tmp_path / "tiny-quick.json").read_text())["tables"]
    assert written["rows"]["RR"]["ours"] == {"mean": 0, "sd": 0, "values": [0, 0]}

    lost, *kept = sorted((tmp_path / "trials").iterdir())
    lost.unlink()
    written = [file.stat().st_mtime_ns for file in kept]
    assert command("reproduce", "tiny", "--quick", "--out", tmp_path)[0] == 0
    assert lost.exists()
    assert [file.stat().st_mtime_ns for file in kept] == written


def test_a_public_file_is_fetched_checked_and_kept(tmp_path):
    published, data = tmp_path / "published.csv", tmp_path / "data"
    file = PublicFile("t.csv", published.as_uri(), checksum(pd.DataFrame({"a": [1]})), pd.read_csv)
    remedy = rf"Download t\.csv from file:.* and put it in {data}"
    with pytest.raises(MIVFLError, match=remedy):
        file.load(data)
    published.write_text("a\n2\n")
    with pytest.raises(MIVFLError, match=f"does not hold the data.*{remedy}"):
        file.load(data)
    assert list(data.iterdir()) == []
    published.write_text("another name\r\n1.0\r\n")
    file.load(data)
    published.unlink()
    assert file.load(tmp_path).to_numpy().tolist() == [[1]]
