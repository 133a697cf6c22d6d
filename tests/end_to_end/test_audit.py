"""The audit finds leaks where they are known to be, and none in a scorecard of a long table."""

import json

import numpy as np
import pytest

from mivfl_flwr.local import direct
from mivfl_flwr.party.state import PartyState
from mivfl_flwr.report import disclosure
from simulations.audit import views
from simulations.audit.recording import Recorder
from tests.support import Federation, coin, noise

pytestmark = pytest.mark.usefixtures("one_fold")


def audited(command, folder, federation, *flags):
    labels, parties = federation.write(folder)
    status, text = command("audit", *labels, *parties, *flags, "--out", folder / "run")
    assert status == 0, text
    assert (folder / "run/report.html").exists()
    return json.loads((folder / "run/audit.json").read_text())


def leads(found, when):
    return {c["feature"]: c[when]["inferred"] - c[when]["floor"] for c in found["columns"]}


def two_parties(rows=3000):
    random = np.random.default_rng(0)
    a, b = noise(random, rows, "a", 2), noise(random, rows, "b", 2)
    return Federation.of(coin(random, a["a0"] + a["a1"] + b["b0"] + b["b1"] / 2), a=a, b=b)


@pytest.mark.parametrize(
    "flags",
    [["--rounds=3", "--masked-rounds=1", "--explainer-steps=40"], ["--method=paper", "--steps=8"]],
)
def test_the_other_methods_give_labels_and_columns_away(tmp_path, command, flags):
    found = audited(command, tmp_path, two_parties(1000), "--k=1", *flags)
    assert found["labels"]["recovered"] > 0.97 > 0.85 > found["labels"]["floor"]
    assert min(leads(found, "training").values()) > 0.2
    assert max(leads(found, "explaining").values()) > 0.2


def test_a_scorecard_says_little_more_than_its_result(tmp_path, command):
    found = audited(command, tmp_path, two_parties(), "--k=2", "--method=scorecard")
    assert found["labels"]["recovered"] < found["labels"]["floor"] + 0.04
    assert np.median([*leads(found, "training").values()]) < 0.05
    assert np.median([*leads(found, "explaining").values()]) < 0.05
    # With one partner, a party can take its own logit off the sum.
    assert max(c["inferred"] - c["floor"] for c in found["between_parties"]) > 0.5


def test_a_label_holder_with_a_party_can_read_the_others_sketches(tmp_path, command):
    found = audited(command, tmp_path, two_parties(500), "--method=scorecard", "--own=a")
    assert {column["party"] for column in found["columns"]} == {"b"}
    assert min(column["training"]["inferred"] for column in found["columns"]) > 0.85
    labels, parties = two_parties(50).write(tmp_path)
    assert (
        "not one of" in command("audit", *labels, *parties, "--own=c", "--out", tmp_path / "x")[1]
    )


def test_a_party_takes_its_own_noisy_logits_off_every_rounds_sum(tmp_path):
    federation = two_parties(500)
    job = federation.job(method="scorecard", rounds=3)
    job.run(tap := Recorder(direct(federation.clients(tmp_path))))
    models = [PartyState(tmp_path / p, job.state.model.id, p).model() for p in "ab"]
    both, of_b, of_a = (np.array(views.sums_of_rounds(tap, model)) for model in (None, *models))
    assert both == pytest.approx(of_a + of_b)
    assert abs(np.corrcoef(of_a[-1].ravel(), of_b[-1].ravel())[0, 1]) < 0.3


def test_solving_the_sums_finds_a_rare_class_in_a_wide_table(tmp_path, command, monkeypatch):
    monkeypatch.setattr("simulations.audit.attacks.infer", lambda *_: 0.0)  # the columns take long
    monkeypatch.setattr("mivfl_flwr.crypto.keys.Key.normal", lambda _, *shape: np.zeros(shape))
    random = np.random.default_rng(0)
    federation = Federation.of(np.arange(300) % 20 == 0, a=noise(random, 300, "x", 100))
    labels = audited(command, tmp_path, federation, "--method=scorecard")["labels"]
    rare = labels["rare_class"]
    assert disclosure.warnings({"labels": labels | {"floor": labels["recovered"]}})
    assert (rare["name"], rare["rows"]) == ("True", 10)
    assert rare["recovered"] > 0.7 > rare["floor"]  # which is what the noise is there for
