import json
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from ray import cloudpickle

from mivfl.cli.options import party_files
from mivfl_flwr import Settings
from mivfl_flwr.config.run import RunConfig
from simulations.comparison import references
from simulations.comparison.compare import agreement
from simulations.comparison.pool import Pool
from simulations.engines.resources import Resources
from tests.support import Federation, noise, read, same_output


@pytest.fixture
def without_ray(monkeypatch):
    def as_ray_would(_, tasks):  # without a cluster's start-up, which test_ray.py pays
        return enumerate(cloudpickle.loads(cloudpickle.dumps(task))() for task in tasks)

    monkeypatch.setattr(Resources, "cluster", nullcontext)
    monkeypatch.setattr(Resources, "run", as_ray_would)


@pytest.mark.usefixtures("without_ray")
def test_compare_says_what_a_scorecards_noise_cost(trained, tmp_path, command):
    flags = [*trained.labels, *trained.parties, "--label-epsilon=0.5", "--out", tmp_path / "run"]
    status, text = command("compare", *flags)
    assert status == 0, text
    found = json.loads((tmp_path / "run/comparison.json").read_text())["test"]
    cost = found["little_noise"]["auroc"] - found["mivfl"]["auroc"]
    assert cost > 0.02
    assert f"The noise that protects the labels cost {cost:.3f} AUROC" in text


@pytest.mark.usefixtures("without_ray")
def test_compare_adds_references_on_the_split_of_the_same_run(trained, tmp_path, command):
    flags = [*trained.labels, *trained.parties, "--k=3", "--rounds=8", "--out", tmp_path / "run"]
    status, text = command("compare", *flags, "--method=fast")
    assert status == 0, text
    assert "for simulations only" in text
    run = tmp_path / "run"
    same_output(trained.run, run, ("predictions", "explanations", "split"))
    found = json.loads((run / "comparison.json").read_text())
    assert min(scores["auroc"] for scores in found["test"].values()) > 0.9
    assert all(0.6 < scores["auroc"] < 0.87 for scores in found["alone"].values())
    assert found["agreement"]["common_in_top_k"] == 3
    assert "salary" not in set(read(run / "rankings.csv")["feature"])
    impact = read(run / "isi-impact.csv").set_index(["feature", "change"])["p_default"]
    assert impact["debt"].item() > 0.1
    assert impact["plan", "set to prepaid"] > 0.1 > -0.05 > impact["plan", "set to family"]
    assert (run / "isi-adaptability.png").read_bytes().startswith(b"\x89PNG")
    page = (run / "report.html").read_text()
    assert page.count("data:image/png") == 3
    assert "pooled gradient boosting" in page
    assert "ISI (Interactive Stepwise Influence) is" in page
    assert found["verdict"]
    assert all(sentence in text for sentence in found["verdict"])


@pytest.mark.parametrize("task", ["regression", "multiclass"])
def test_references_learn_other_targets_and_read_in_the_users_units(tmp_path, command, task):
    random = np.random.default_rng(0)
    a, b = noise(random, 500, "a", 2), noise(random, 500, "b", 2)
    a["a0"] *= 10
    value = 1e4 + 30 * a["a0"] - 100 * b["b1"]
    y = value if task == "regression" else np.digitize(value, [9850, 10_150])
    labels, parties = Federation.of(y, a=a, b=b).write(tmp_path)
    flags = ["--rounds", 2, "--masked-rounds", 1, "--out", tmp_path / "run"]
    assert command("train", *labels, *parties, *flags)[0] == 0
    files = party_files(parties[1::2])
    config = RunConfig(labels=labels[1], target="y", settings=Settings(), **files)
    pool = Pool.of(tmp_path / "run", config)
    isi, score = references.isi(pool), "r2" if task == "regression" else "auroc"
    assert min(isi.shallow_scores[score], references.boosting(pool)[score]) > 0.9
    assert list(isi.readings.importance.index[:2]) == [("a", "a0"), ("b", "b1")]
    if task == "regression":
        assert isi.readings.importance.iloc[0] == pytest.approx(0.75, abs=0.03)
        ((change, impact),) = isi.readings.impact.loc["a", "a0"]["prediction"].items()
        assert impact == pytest.approx(30 * float(change.removeprefix("plus ")), rel=0.03)


def test_agreement_of_two_rankings():
    left = pd.Series([0.6, 0.3, 0.1, 0.0])
    assert agreement(left, 1 - left, 3) == {"spearman": -1, "k": 3, "common_in_top_k": 2}
    assert agreement(left, 0 * left, 2) == {"spearman": None, "k": 2, "common_in_top_k": 0}
