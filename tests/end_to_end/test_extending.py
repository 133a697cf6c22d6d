"""The examples of docs/extending.md, and the user's own head, sampler and defence."""

import json
import shlex
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import mivfl
from mivfl_flwr import MIVFLError, Settings
from strategies import MIVFLStrategy
from tests.end_to_end.test_effects import SETTINGS, rescored
from tests.grid import Grid
from tests.support import (
    ANY_METHOD,
    BRIEF,
    BRIEF_FLAGS,
    FAST,
    Federation,
    assert_same,
    coin,
    example,
    lenders,
    noise,
)

SHORT = BRIEF | {"rounds": 2, "judge": False}


def loans(rows=300):
    federation = lenders(rows)
    defaults = (federation.labels.y == "default").astype(int)
    return federation.labels[["id"]].assign(default=defaults), federation.tables


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run an example, with short training, and return the names that it leaves."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(mivfl, "train", partial(mivfl.train, **SHORT))

    def run(containing):
        exec(example(containing), names := dict(zip(("labels", "parties"), loans(), strict=True)))
        return names

    return run


def attention():
    exec(example("class Attention").partition("mivfl.train")[0], names := {})
    return names["Attention"]


def mlp(parties, inputs, outputs, activation=nn.Tanh):
    return nn.Sequential(nn.Flatten(), nn.Linear(parties * inputs, outputs), activation())


def test_scikit_learn_and_shap(run, monkeypatch):
    pytest.importorskip("shap")
    (pyplot := pytest.importorskip("matplotlib.pyplot")).switch_backend("agg")
    monkeypatch.setattr(pyplot, "show", lambda: pyplot.close("all"))
    names = run("roc_auc_score")
    assert names["auroc"] == pytest.approx(names["model"].metrics["test"]["all_features"]["auroc"])


def test_a_saved_model_needs_its_own_head_and_no_other(run, command):
    model, parties = run("class Attention")["model"], loans()[1]
    assert_same(model.explain(parties, ids=model.predictions.id), model, exact=False)
    assert any("approximate" in note for note in model.metrics["notes"])
    with pytest.raises(MIVFLError, match="Pass the same `head_network`"):
        mivfl.load("attention").predict(parties)
    with pytest.raises(MIVFLError, match="Pass the same `head_network`"):
        MIVFLStrategy.from_run("attention")

    class Halved(attention()):  # its weights have the same names and shapes
        def forward(self, embeddings):
            return super().forward(embeddings / 2)

    for other in (mlp, Halved):
        with pytest.raises(MIVFLError, match="not the one that the model was trained with"):
            mivfl.load("attention", head_network=other)


def test_a_model_without_an_own_head_takes_none(trained):
    with pytest.raises(MIVFLError, match="trained without a `head_network`"):
        mivfl.load(trained.run, head_network=mlp)


def test_attention_learns_a_product_of_two_parties_and_its_effects_are_near_the_truth():
    random = np.random.default_rng(0)
    a, b = noise(random, 3000, "a", 2), noise(random, 3000, "b", 1)
    federation = Federation.of(coin(random, 3 * a["a0"] + 2 * b["b0"] * (1 + a["a1"])), a=a, b=b)
    tables, settings = federation.tables, SETTINGS["fast"] | {"k": 3}
    model = mivfl.train(federation.labels, "y", tables, head_network=attention(), **settings)
    ids = model.predictions.id[:80]
    told = model.explanations.set_index(["id", "feature"]).effect[ids]
    true = rescored(model, tables, ids, pd.Series("1", ids)).stack()[told.index]
    assert true[:, "a1"].abs().mean() > 0.2  # which only the head can have learnt
    assert (true * told > 0)[true.abs() > 1].mean() > 0.9  # 0.94 to 1 over eight seeds
    assert (true - told).abs().median() < 0.3


def test_the_paper_method_trains_an_own_head():
    labels, parties = loans(200)
    settings = {"method": "paper", "steps": 3, "masked_rounds": 1, "judge": False}
    model = mivfl.train(labels, "default", parties, head_network=attention(), **settings)
    assert_same(model.explain(parties, ids=model.predictions.id), model, exact=False)
    assert "body.read" in model._model.heads["selected"]


def test_a_sampler_changes_the_masked_predictors_alone(run):
    own, usual = run("def in_proportion")["model"], mivfl.train(loans()[0], "default", loans()[1])
    assert_same(own, usual)
    assert own.metrics["test"]["selected"] != usual.metrics["test"]["selected"]
    assert any("mask_sampler" in note for note in own.metrics["notes"])


def test_a_strategy_with_both_resumes_and_explains(nodes, tmp_path, inside_a_run):
    federation, drawn = lenders(), []

    def first(scores, k):
        drawn.append(len(scores))
        return (torch.arange(scores.shape[1]) < k).expand_as(scores)

    class Interrupted(MIVFLStrategy):
        def configure_train(self, server_round, *given):
            if server_round == 5:
                raise KeyboardInterrupt
            return super().configure_train(server_round, *given)

    def start(kind, grid, **own):
        own |= {"settings": Settings(label_epsilon="off", **SHORT), "checkpoints": tmp_path}
        return kind(federation.labels, "y", federation.tables, **own).start(grid)

    with pytest.raises(KeyboardInterrupt):
        start(Interrupted, Grid(nodes), head_network=mlp, mask_sampler=first)
    result = start(MIVFLStrategy, Grid(nodes), head_network=mlp, mask_sampler=first)
    assert result.stages[1] != "Aligning rows"
    assert "body.1.weight" in result.arrays
    assert max(drawn) > 100
    relu = partial(mlp, activation=nn.ReLU)
    other = start(MIVFLStrategy, Grid(nodes), head_network=relu, mask_sampler=first)
    assert other.stages[1] == "Aligning rows"
    result.save(tmp_path / "run")
    again = MIVFLStrategy.from_run(tmp_path / "run", ids=result.predictions.id, head_network=mlp)
    assert_same(again.start(Grid(nodes)), result)


def across_rows(parties, inputs, outputs):
    layer = nn.TransformerEncoderLayer(inputs, 1, 8)
    return nn.Sequential(layer, mlp(parties, inputs, outputs))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"head_network": mlp, "method": "scorecard"}, "scorecard method takes no `head_network`"),
        ({"mask_sampler": max, "method": "scorecard"}, "scorecard method takes no `mask_sampler`"),
        ({"mask_sampler": max, "method": "paper"}, "paper method takes no `mask_sampler`"),
        ({"head_network": mlp, "head": "additive"}, "`head_network` reads embeddings"),
        ({"head_network": mlp, "policies": {"bank": "policy.toml"}}, "embeddings to leave"),
        ({"head_network": nn.Linear}, "`head_network` fails on rows"),
        ({"head_network": lambda *_: nn.Flatten()}, r"here \(3, 16\), but it returned \(3, 12\)"),
        ({"head_network": across_rows}, "depends on other rows"),
        ({"mask_sampler": lambda scores, k: scores.topk(k).indices}, "must return a tensor of"),
        ({"mask_sampler": lambda scores, k: scores >= 0}, "k places marked"),
    ],
)
def test_a_mistake_is_named_before_training_begins(tmp_path, monkeypatch, options, cause):
    monkeypatch.delattr("mivfl_flwr.methods.networks.party.rounds.train")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "policy.toml").write_text(ANY_METHOD + "embeddings = false\nplain-ids = true\n")
    labels, parties = loans(100)
    with pytest.raises(MIVFLError, match=cause):
        mivfl.train(labels, "default", parties, **FAST | options)


@pytest.mark.usefixtures("one_fold")
def test_the_audit_attacks_what_a_defence_lets_through(tmp_path, monkeypatch, command):
    random = np.random.default_rng(0)
    x, y, z = random.normal(size=(3, 300))
    federation = Federation.of(x + y, bank={"x": x}, telco={"y": y}, bureau={"z": z})
    federation.labels = federation.labels.rename(columns={"y": "default"})
    federation.labels["default"] = coin(random, 2 * federation.labels["default"])
    federation.write(tmp_path)
    monkeypatch.chdir(tmp_path)
    typed = shlex.split(example("--defence").replace("\\\n", ""))[1:]

    def inferred(deviation):
        seeded = example("def blur").replace("default_rng()", "default_rng(0)")
        (tmp_path / "defence.py").write_text(f"{seeded}\nDEVIATION = {deviation}\n")
        status, text = command(*typed, *BRIEF_FLAGS, "--rounds=2", "--no-judge", "--overwrite")
        assert status == 0, text
        found = json.loads((tmp_path / "blurred/audit.json").read_text())
        assert found["defence"] == "blur"
        return found["between_parties"][0]["inferred"]

    assert inferred(0) > inferred(3) + 0.2
    assert (
        "defence 'none.py:f' cannot be loaded"
        in command(*typed, "--overwrite", "--defence=none.py:f")[1]
    )
