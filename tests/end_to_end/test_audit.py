"""The audit finds leaks where they are known to be, and none in a scorecard of a long table."""

import json

import numpy as np
import pandas as pd
import pytest

from mivfl_flwr.local import direct
from mivfl_flwr.party.state import PartyState
from mivfl_flwr.report import disclosure
from simulations.audit import views
from simulations.audit.attacks import Organisations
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
    [
        ["--method=fast", "--rounds=3", "--masked-rounds=1", "--explainer-steps=40"],
        ["--method=paper", "--steps=8"],
    ],
)
def test_the_other_methods_give_labels_and_columns_away(tmp_path, command, flags):
    found = audited(command, tmp_path, two_parties(1000), "--k=1", *flags)
    assert found["labels"]["recovered"] > 0.97 > 0.85 > found["labels"]["floor"]
    assert np.median([*leads(found, "training").values()]) > 0.2
    assert max(leads(found, "explaining").values()) > 0.2


def test_a_scorecard_tells_a_lender_and_its_partner_little_more_than_the_result(tmp_path, command):
    federation = two_parties()
    federation.tables["b"]["sex"] = np.arange(3000) % 2
    federation.tables["b"]["ill"] = np.arange(3000) % 3 == 0
    found = audited(command, tmp_path, federation, "--own=a", "--exclude=sex", "--drop=b=ill")
    findings = pd.DataFrame(found["findings"]).eval("lead = inferred - floor")
    assert findings.groupby("attacker")["target"].agg(set).to_dict() == {
        "a": {"b0 at b", "b1 at b", "sex at b", "ill at b"},
        "b": {"labels", "a0 at a", "a1 at a"},
    }
    assert set(findings["from"]) == {"training", "retraining", "explaining", "drift"}
    explaining = findings["from"] == "explaining"
    assert findings["lead"][~explaining].max() < 0.05
    # Its two strong columns are both among its own k reasons, if not among the k of all.
    assert findings[explaining].nlargest(1, "lead").eval("target == 'b1 at b' and lead > 0.1").all()
    assert findings.query("not in_model")["inferred"].max() < 0.55
    assert {column["party"] for column in found["columns"]} == {"b"}
    parties = federation.write(tmp_path)[1]
    assert command("explain", tmp_path / "run", *parties, "--out", tmp_path / "month")[0] == 0
    assert "The audit found" in (tmp_path / "month/report.html").read_text()
    labels, parties = two_parties(50).write(tmp_path)
    assert (
        "not one of" in command("audit", *labels, *parties, "--own=c", "--out", tmp_path / "x")[1]
    )


def test_drift_figures_and_small_reasons_are_found_to_give_columns_away(tmp_path, command):
    (tmp_path / "open.toml").write_text("plain-ids = true\ndrift = true\nmin-points = 0")
    federation = two_parties(1500)
    federation.tables["b"]["sex"] = np.arange(1500) % 2
    flags = [f"--policy=b={tmp_path / 'open.toml'}", "--k=1", "--min-points=0"]
    found = audited(command, tmp_path, federation, *flags)
    assert leads(found, "drift")["sex"] > 0.45
    assert leads(found, "drift")["a0"] == 0
    assert leads(found, "explaining")["b1"] > 0.1


def test_a_party_takes_its_own_noisy_logits_off_every_rounds_sum(tmp_path):
    federation = two_parties(500)
    job = federation.job(method="scorecard", rounds=3)
    job.run(tap := Recorder(direct(federation.clients(tmp_path))))
    models = [PartyState(tmp_path / p, job.state.model.id, p).model() for p in "ab"]
    both, of_b, of_a = (
        np.array(views.sums_of_rounds(tap, model, job.state.training)) for model in (None, *models)
    )
    assert both == pytest.approx(of_a + of_b)
    assert abs(np.corrcoef(of_a[-1].ravel(), of_b[-1].ravel())[0, 1]) < 0.3


def test_solving_the_sums_finds_a_rare_class_in_a_wide_table(tmp_path, command, monkeypatch):
    monkeypatch.setattr(Organisations, "_secrets", {"a": []})  # the columns take long
    monkeypatch.setattr("mivfl_flwr.crypto.keys.Key.normal", lambda _, *shape: np.zeros(shape))
    random = np.random.default_rng(0)
    federation = Federation.of(np.arange(300) % 20 == 0, a=noise(random, 300, "x", 125))
    labels = audited(command, tmp_path, federation, "--method=scorecard")["labels"]
    rare = labels["rare_class"]
    assert disclosure.warnings({"labels": labels})
    assert rare["name"] == "True"
    assert rare["recovered"] > 0.99 > 0.85 > rare["floor"]  # which is what the noise is there for
