"""Images, texts and users' own networks."""

import re

import numpy as np
import pandas as pd
import pytest
from torch import nn

import mivfl
from mivfl_flwr import MIVFLError, PartyClient, PartyError, Policy, Reading, Settings
from mivfl_flwr.party.data.opening import open_data
from mivfl_flwr.party.policy import SIMULATED
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server.jobs.training import Training
from strategies import MIVFLStrategy
from tests.grid import Grid
from tests.support import (
    ANY_METHOD,
    BRIEF,
    BRIEF_FLAGS,
    FAST,
    ROOT,
    Tap,
    as_bytes,
    ask,
    noise,
    read,
    same_output,
)

TEXT = Reading(text="note")
FILLER = [f"filler{i}" for i in range(30)]


def planted(rows):
    """The label adds up a column, the brightness of one patch, and whether a text says "fraud"."""
    random, ids = np.random.default_rng(0), np.arange(rows)
    table = pd.DataFrame({"id": ids, **noise(random, rows, "x", 3)})
    glow, said = random.normal(size=rows), random.random(rows) < 0.5
    images = random.normal(size=(rows, 8, 8)).astype(np.float32)
    images[:, 2:4, 4:6] = glow[:, None, None]
    notes = [
        " ".join(random.permutation([*random.choice(FILLER, random.integers(6)), *["Fraud!"] * n]))
        for n in 2 * said
    ]
    labels = pd.DataFrame({"id": ids, "y": table.x1 + glow + 2.5 * said})
    return labels, table, {"id": ids, "images": images}, pd.DataFrame({"id": ids, "note": notes})


def train(folder, labels, parties, policy=SIMULATED, **settings):
    clients = {
        name: PartyClient(
            name, data, folder / name, reading=TEXT if "note" in data else None, policy=policy
        )
        for name, data in parties.items()
    }
    job = Training(labels, "y", clients, "id", Settings(judge=False, **FAST | settings))
    job.run(tap := Tap(clients))
    return job.results(), tap


@pytest.mark.parametrize("settings", [{"rounds": 10}, {"method": "paper", "steps": 70}])
def test_a_table_an_image_and_a_text_train_together_and_each_reason_is_found(tmp_path, settings):
    labels, table, images, texts = planted(1200)
    parties, policy = (
        {"bank": table, "camera": images, "desk": texts},
        Policy(methods=None, plain_ids=True, words=True),
    )
    results, _ = train(tmp_path, labels, parties, policy, k=3, masked_rounds=1, **settings)
    assert results.metrics["test"]["all_features"]["r2"] > 0.85
    reasons, rows = results.explanations, len(results.predictions)
    named = reasons.groupby(["party", "feature"]).size()
    said = texts.note[results.predictions.id.astype(int)].str.contains("Fraud")
    assert named["bank", "x1"] > 0.9 * rows
    assert named["camera", "patch r2 c3"] > 0.9 * rows
    assert 0.9 * said.sum() < named["desk", "fraud"] <= said.sum()  # a repeat counts once
    assert reasons.effect[reasons.feature == "fraud"].mean() == pytest.approx(2.5, abs=0.6)


def test_words_stay_home_padding_is_no_reason_and_a_shared_word_counts_once(tmp_path):
    labels, _, _, texts = planted(300)
    parties = {"a": texts, "b": texts.assign(note="Filler0 " + texts.note)}
    results, tap = train(tmp_path, labels, parties, k=12, **BRIEF)
    assert not re.search(b"(?i)fraud|filler", as_bytes(tap.answered["a"] + tap.answered["b"]))
    for id_, own in results.explanations.groupby("id"):
        words = {party: t.note[int(id_)].lower().split() for party, t in parties.items()}
        given = [words[r.party][int(r.feature.split()[1]) - 1] for r in own.itertuples()]
        assert sorted(given) == sorted(set(words["b"]))
    tags = tap.replies("a")[-2].tags
    assert len(set(tags)) == len(tags)  # so no word can be followed from row to row

    results, tap = train(
        tmp_path, labels, parties, Policy(methods=None, plain_ids=True, max_k=None), k=12, **BRIEF
    )
    assert tap.replies("a")[-2].tags is None
    assert "may count twice" in " ".join(results.metrics["notes"])


@pytest.mark.parametrize(("asked", "line"), [("words", "words"), ("tags", "plain-tags")])
def test_a_policy_refuses_words_and_tags_without_a_key(tmp_path, asked, line):
    request = m.GetScores(ids=[], sensitivity=np.ones(0), k=1, grouped=[], **{asked: True})
    assert f"`{line}`" in ask(PartyClient("a", "unread.csv", tmp_path), request).cause


def test_a_turned_copy_of_a_patch_is_recognised(tmp_path):
    labels, _, images, _ = planted(200)
    turned = images["images"][:, ::-1, ::-1].copy()
    turned[:, :2, :2] += 1  # this one is no copy
    parties = {"a": images, "b": images | {"images": turned}}
    overlaps = train(tmp_path, labels, parties, **BRIEF)[0].overlaps
    pairs = overlaps.groupby("group").feature.agg(tuple).tolist()
    assert len(pairs) == 15
    assert ("patch r2 c3", "patch r3 c2") in pairs


def files(folder, rows=120):
    labels, _, images, texts = planted(rows)
    labels.to_csv(folder / "labels.csv", index=False)
    np.savez(folder / "a.npz", **images)
    texts.to_csv(folder / "b.csv", index=False)
    return labels, [f"--party=a={folder / 'a.npz'}", f"--party=b={folder / 'b.csv'}"]


@pytest.mark.usefixtures("inside_a_run")
def test_the_command_and_a_deployed_party_take_the_documented_networks(tmp_path, command):
    labels, parties = files(tmp_path)
    code = (ROOT / "docs/kinds.md").read_text("utf-8").split("```python\n# networks.py\n")[1]
    (module := tmp_path / "networks.py").write_text(code.split("```")[0])
    own = [f"--network=a={module}:small_cnn", f"--network=b={module}:Strongest"]
    flags = ["--labels", tmp_path / "labels.csv", "--target=y", "--text=b=note", "--patch=a=4"]
    flags += [*BRIEF_FLAGS, "--out", run := tmp_path / "run"]
    assert command("train", *parties, *own, *flags)[0] == 0
    assert b"networks.py" not in (run / "model/server.safetensors").read_bytes()
    flags = [run, *parties, "--ids", run / "predictions.csv", "--out", tmp_path / "again"]
    assert "trained with a `network`" in command("explain", *flags)[1]
    assert command("explain", *flags, *own)[0] == 0
    same_output(run, tmp_path / "again")

    assert "filler" not in (run / "report.html").read_text()
    assert command("report", tmp_path / "again", *parties)[0] == 0
    page = (tmp_path / "again/report.html").read_text()
    assert set(re.findall(r'<rect class="\w+".* width="(\d+)"', page)) == {"4"}
    assert page.count("<image ") == 10
    assert re.search(r'<mark class="\w+">(fraud|filler\d+)</mark>', page)

    nodes = [
        {
            "party": "a",
            "data": str(tmp_path / "a.npz"),
            "patch": 4,
            "network": f"{module}:small_cnn",
        },
        {
            "party": "b",
            "data": str(tmp_path / "b.csv"),
            "text": "note",
            "network": f"{module}:Strongest",
        },
    ]
    (policy := tmp_path / "policy.toml").write_text(ANY_METHOD)
    grid = Grid(
        [
            node | {"state-dir": str(tmp_path / node["party"]), "policy": str(policy)}
            for node in nodes
        ]
    )
    settings = Settings(label_epsilon="off", **BRIEF)
    deployed = MIVFLStrategy(labels, "y", ["a", "b"], settings=settings).start(grid)
    assert deployed.explanations.feature.tolist() == read(run / "explanations.csv").feature.tolist()


def test_python_takes_bare_arrays_and_refuses_another_shape_or_kind_later():
    labels, table, images, _ = planted(100)
    colour = np.repeat(images["images"][:, None, :7], 3, 1)  # channels first, and uneven patches
    model = mivfl.train(labels, "y", {"a": colour}, id_column=None, **BRIEF)
    toward = model.explain({"a": colour}, toward="higher").explanations
    assert toward.effect.min() > 0
    with pytest.raises(MIVFLError, match="another scale"):
        model.explain({"a": 255 * colour})
    assert "another scale" in model.explain({"a": 255 * colour}, strict=False).metrics["notes"][0]
    with pytest.raises(PartyError, match=r"shape \(7, 6, 3\).*trained on \(7, 8, 3\)"):
        model.explain({"a": colour[..., :6]})
    with pytest.raises(PartyError, match="reads images, but it now has a table"):
        model.explain({"a": table})


class SinglePrecision(nn.Linear):
    def forward(self, images):
        return super().forward(images.mean((2, 3)).float())


GOOD = np.random.default_rng(0).random((40, 8, 8))


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        (b"PK\x03\x04 cut short", "not a sound NumPy file"),
        (b"", "not a sound NumPy file"),
        ({"id": np.arange(40).astype(object), "images": GOOD}, "objects are not loaded"),
        ({"id": np.arange(40), "pictures": GOOD}, "no array 'images'"),
        ({"images": GOOD}, "no array 'id'"),
        ({"id": np.arange(39), "images": GOOD}, "40 images, but IDs"),
        ({"id": np.zeros(40), "images": GOOD}, "repeated IDs"),
        ({"id": np.arange(40), "images": GOOD[:, 0]}, "must hold numbers of shape"),
        ({"id": np.arange(40), "images": GOOD.astype(str)}, "must hold numbers"),
        ({"id": np.arange(40), "images": np.ones((40, 8, 8, 8))}, "more than 4 channels"),
        (
            {"id": np.arange(40), "images": np.where(GOOD > 0.99, np.nan, GOOD)},
            "missing or infinite",
        ),
        ({"id": np.arange(40), "images": 0 * GOOD}, "all the same"),
    ],
)
def test_bad_images_are_refused(tmp_path, arrays, cause):
    file = tmp_path / "a.npz"
    file.write_bytes(arrays) if isinstance(arrays, bytes) else np.savez(file, **arrays)
    with pytest.raises(MIVFLError, match=cause):
        (data := open_data(file, "id", Reading())).fit_encoders(data.ids(), "y")


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        ({"note": " "}, {}, "is empty"),
        ({}, {"reading": {"b": Reading(text="nope")}}, "no column 'nope'"),
        ({}, {"networks": {"a": lambda inputs, outputs: nn.Flatten(0)}}, "must build a module"),
        ({}, {"networks": {"b": nn.Linear}}, "must build a module"),
        ({}, {"networks": {"a": nn.Linear}}, "fails on blank rows"),
        ({}, {"networks": {"a": "no_such_module:net"}}, "cannot be loaded"),
        ({}, {"networks": {"a": SinglePrecision}}, "blank rows of torch.float64"),
        ({}, {"exclude": "note"}, "is excluded"),
        ({}, {"reading": {"a": Reading(drop="patch r1 c1")}}, "does not apply to images"),
        ({}, {"suppression": "adversarial"}, "cannot read texts"),
    ],
)
def test_a_mistake_is_named_before_training_begins(monkeypatch, change, options, cause):
    monkeypatch.delattr("mivfl_flwr.methods.networks.party.rounds.train")
    labels, _, images, texts = planted(60)
    parties = {"a": images, "b": texts.assign(**change)}
    with pytest.raises(MIVFLError, match=cause):
        mivfl.train(labels, "y", parties, **FAST | {"reading": {"b": TEXT}} | options)


def test_a_random_choice_of_words_is_of_real_words_and_odd_texts_are_remarked_on(tmp_path):
    labels, _, _, texts = planted(200)
    texts.loc[:20, "note"] = " ".join(FILLER * 3)  # so that most positions are padding
    model = mivfl.train(labels, "y", {"a": texts}, reading={"a": TEXT}, k=30, **BRIEF)
    judged = model.metrics["evidence"]["faithfulness"]
    assert judged["random"]["rmse"] == pytest.approx(judged["all_features"]["rmse"])
    for note, remark in (("", "no known word"), ("fraud " * 99, "cut to 90 words")):
        later = model.explain({"a": texts.assign(note=note)}, ids=[0])
        assert remark in later.metrics["notes"][0]
        assert later.predictions.prediction.notna().all()
