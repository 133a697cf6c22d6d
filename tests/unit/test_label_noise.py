"""Randomised labels."""

import itertools
import math
import stat

import numpy as np
import pandas as pd
import pytest
import torch

from mivfl_flwr import MIVFLError, Reading, Settings
from mivfl_flwr.methods.networks import objectives
from mivfl_flwr.server.labels.label_noise import NoiseUse, Secret
from mivfl_flwr.server.labels.labels import Labels
from tests.support import BRIEF, Tap, as_bytes, lenders

ROWS = 20_000


@pytest.fixture(autouse=True)
def seeded_secrets(monkeypatch):
    numbers = itertools.count()
    monkeypatch.setattr(
        "mivfl_flwr.server.labels.label_noise.secrets.token_hex",
        lambda n: f"{next(numbers):0{2 * n}x}",
    )


def shown(values, secret, **settings):
    frame = pd.DataFrame({"id": range(len(values)), "y": values})
    labels = Labels(frame, "y", "id", Settings(label_secret=secret, **settings))
    noisy, warnings = labels.for_parties()
    return noisy, noisy.of(labels.ids), [*map(str, warnings)]


@pytest.mark.parametrize("classes", [2, 5])
def test_a_class_is_kept_e_to_the_epsilon_times_as_often_as_another_takes_its_place(
    tmp_path, classes
):
    truth = np.arange(ROWS) % classes
    labels, noisy, _ = shown(truth, tmp_path / "secret", label_epsilon=2)
    kept = math.e**2 / (math.e**2 + classes - 1)
    assert (noisy.astype(int) == truth).mean() == pytest.approx(kept, abs=0.02)
    targets = labels.targets(labels.describe(labels.ids, labels.ids), labels.ids)
    assert targets[truth == 1].mean(0)[-4:] == pytest.approx(
        [1, 0, 0, 0][: targets.shape[1]], abs=0.06
    )


def test_amounts_are_clipped_unbiased_and_no_answer_gives_one_away(tmp_path):
    truth = np.tile([-50, 12.5, 70.25, 900], ROWS // 4)
    _, noisy, _ = shown(truth, tmp_path / "secret", label_epsilon=2, label_bounds="0,100")
    assert noisy.reshape(-1, 4).mean(0) == pytest.approx([0, 12.5, 70.25, 100], abs=4)
    chances = pd.crosstab(truth, noisy, normalize="index")
    assert (chances.max() / chances.min()).max() == pytest.approx(math.e**2, rel=0.25)


def test_noise_follows_the_secret_and_not_the_seed_or_the_other_rows(tmp_path):
    truth, secret = np.arange(2000) % 2, tmp_path / "secret"
    first = shown(truth, secret, label_epsilon=1)[1]
    assert (shown(truth[:500], secret, label_epsilon=1, seed=7)[1] == first[:500]).all()
    assert (shown(truth, tmp_path / "other", label_epsilon=1)[1] == first).mean() < 0.7
    assert stat.S_IMODE(secret.stat().st_mode) == 0o600


def test_changing_epsilon_draws_a_warning(tmp_path):
    truth, secret = np.arange(100) % 2, tmp_path / "secret"
    shown(truth, secret, label_epsilon=2)[0].noise.spend()
    assert shown(truth, secret, label_epsilon=2)[2] == []
    assert "as much as at ε = 3" in shown(truth, secret, label_epsilon=1)[2][0]
    assert "now it is not" in shown(truth, secret, label_epsilon="off")[2][0]


@pytest.mark.parametrize(
    ("values", "settings", "cause"),
    [
        (np.arange(50.0), {}, "set label-bounds"),
        (np.arange(50) % 2, {"label_bounds": "0,1"}, "holds classes"),
        (np.arange(50.0), {"label_bounds": "5,1"}, "LOW,HIGH"),
        (np.arange(50) % 2, {"label_epsilon": 0}, "label_epsilon"),
        (np.arange(50) % 2, {"label_epsilon": True}, "label_epsilon"),
    ],
)
def test_a_mistake_is_named(tmp_path, values, settings, cause):
    with pytest.raises(MIVFLError, match=cause):
        shown(values, tmp_path / "secret", **{"label_epsilon": 1} | settings)


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_true_labels_behind_the_same_noisy_ones_change_no_message(tmp_path, task):
    federation = lenders(200)
    settings = {"label_epsilon": 0.5, "label_secret": tmp_path / "secret", "task": task}
    settings |= {"label_bounds": (0, 1) if task == "regression" else ()}
    truth = (federation.labels["y"] == "default").astype(int)

    def run(labels):
        federation.labels["y"] = labels
        job = federation.job(**BRIEF | settings)
        job.state.model.id, job.state.secret = "0" * 16, "00" * 32
        return job, job._labels.of(federation.labels["id"])

    replaced = run(truth)[1] == run(1 - truth)[1]
    assert replaced.mean() > 0.5
    messages, scores = [], []
    for place, labels in enumerate([truth, truth.mask(replaced, 1 - truth)]):
        (job := run(labels)[0]).run(tap := Tap(federation.clients(tmp_path / str(place))))
        messages.append([as_bytes(sent[3:]) for sent in tap.sent.values()])  # after the matching
        scores.append(job.results().metrics["test"])
    assert messages[0] == messages[1]
    assert scores[0] != scores[1]


@pytest.mark.parametrize("key", ["2", "7"])  # on which a loss without a lower bound runs away
def test_the_corrected_loss_learns_the_true_probabilities(tmp_path, key):
    federation = lenders(3000)
    Secret(key=key).keep(secret := tmp_path / "secret")
    results = federation.train(
        tmp_path, label_epsilon=2, label_secret=secret, rounds=8, masked_rounds=1, judge=False
    ).results()
    assert results.metrics["test"]["all_features"]["auroc"] > 0.9
    assert results.predictions["p_default"].quantile(0.15) < 0.1  # uncorrected, it stops at 0.12


@pytest.mark.parametrize("chances", [[0.2], [0.1, 0.3, 0.6]])
def test_the_loss_of_randomised_labels_is_bounded_and_least_at_the_true_chances(chances):
    chances, kept = torch.tensor(chances), 0.6
    task, classes = ("binary", 2) if len(chances) == 1 else ("multiclass", 3)
    whole = torch.cat([1 - chances, chances]) if task == "binary" else chances
    targets = ((torch.eye(classes) - (1 - kept) / classes) / kept)[:, -len(chances) :]
    logits = (chances.logit() if task == "binary" else chances.log()).requires_grad_()
    losses = objectives.loss(task, logits.expand(classes, -1), targets, "none")
    (losses @ (kept * whole + (1 - kept) / classes)).backward()
    assert logits.grad.abs().max() < 1e-6
    assert objectives.loss(task, 1e9 * targets, targets) > 0


def seen(ids, secret, id_match="exact", id_column="id", order=slice(None)):
    frame = pd.DataFrame({"id": ids, "y": np.arange(len(ids)) % 3 == 0}).iloc[order]
    settings = Settings(label_secret=secret, label_epsilon=1)
    noisy, notes = Labels(frame, "y", id_column, settings, Reading(id_match=id_match)).for_parties()
    noisy.noise.spend()
    return list(noisy.of(noisy.ids)), " ".join(n.text for n in notes if n.level == "warning")


def test_noise_stays_when_ids_are_respelt_or_matched_loosely(tmp_path):
    ids, secret = [f"00{i}-A" for i in range(200)], tmp_path / "secret"
    first = seen(ids, secret)
    assert seen(ids, secret, "loose") == seen([f"{i}a" for i in range(200)], secret) == first
    assert first[1] == ""


def test_ids_that_differ_only_in_spelling_have_their_own_noise(tmp_path):
    ids = [f"{zeros}{i}" for zeros in ("", "0") for i in range(1, 301)]
    labels, _ = seen(ids, tmp_path / "secret")
    assert labels[:300] != labels[300:]


def test_the_noise_of_a_secret_from_the_first_release_stays(tmp_path):
    use = NoiseUse(target="y", epsilon=1.0, domain=["false", "true"])
    Secret(key="k", uses=[use]).save(secret := tmp_path / "secret")
    ids = [f"00{i}-A" for i in range(24)]
    released = "TTFFFFTFTTFFTFFTTFFFFTFF"
    for id_match in ("exact", "loose"):
        labels, warnings = seen(ids, secret, id_match)
        assert ("".join(label[0] for label in labels), warnings) == (released, "")


def test_alignment_by_position_is_warned_of_and_each_order_counts(tmp_path):
    ids, secret = range(101), tmp_path / "secret"
    for _ in range(2):
        warnings = seen(ids, secret, id_column=None)[1]
        assert "follows the position" in warnings
        assert "ε = 2" not in warnings
    assert "ε = 2" in seen(ids, secret, id_column=None, order=slice(None, None, -1))[1]
    assert "ε = 3" in seen(ids, secret)[1]


def test_a_class_that_gives_a_person_away_is_warned_of(tmp_path):
    notes = shown([*"ab" * 50, "c"], tmp_path / "secret", label_epsilon=1)[2]
    assert any("set of classes" in note and "['c']" in note for note in notes)
