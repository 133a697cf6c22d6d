"""What a partner adds is measured by training without it, and costs no more ε."""

import json

import numpy as np
import pytest

import mivfl
from mivfl_flwr import MIVFLError, Settings
from mivfl_flwr.local import direct
from mivfl_flwr.methods.scorecard import privacy
from mivfl_flwr.methods.scorecard.server.ledger import Ledger
from mivfl_flwr.server.jobs.worth import Worth
from tests.support import Federation, coin, lenders, noise


def test_only_a_partner_with_something_new_shows_a_sure_gain(tmp_path, command):
    random = np.random.default_rng(0)
    own, new = noise(random, 3000, "x", 2), noise(random, 3000, "u", 1)
    copies = {f"their {name}": x + 0.02 * random.normal(size=3000) for name, x in own.items()}
    y = coin(random, own["x0"] - own["x1"] + new["u0"] - 1)
    federation = Federation.of(
        y, copier=copies, lender=own, bureau=new, idle=noise(random, 3000, "n", 2)
    )
    federation.tables["idle"] = federation.tables["idle"][:2700]
    flags = [flag for flags in federation.write(tmp_path) for flag in flags]
    status, text = command("worth", *flags, "--cutoff=0.4", "--out", tmp_path / "out")
    assert status == 0, text
    assert [path.name for path in (tmp_path / "out").rglob("*") if path.is_file()] == ["worth.json"]
    found = json.loads((tmp_path / "out/worth.json").read_text())["parties"]
    assert [party for party, own in found.items() if own["interval"][0] > 0] == ["bureau"]
    assert (found["idle"]["knows"], found["bureau"]["knows"]) == (2700, 3000)
    assert (
        found["bureau"]["decisions"]["bad_avoided"] > 8 > found["idle"]["decisions"]["bad_avoided"]
    )
    rest = {party: federation.tables[party] for party in ("lender", "idle")}
    auroc = mivfl.train(federation.labels, "y", rest).metrics["test"]["all_features"]["auroc"]
    assert found["bureau"]["without"] == pytest.approx(2 * auroc - 1, abs=0.02)
    assert found["bureau"]["with"] - found["bureau"]["without"] == pytest.approx(
        found["bureau"]["gain"]
    )


def test_an_amounts_gain_is_in_r2():
    x, z, rest = np.random.default_rng(0).normal(size=(3, 1500))
    federation = Federation.of(2 * x + z + 0.3 * rest, a={"x": x}, b={"z": z})
    found = mivfl.worth(federation.labels, "y", federation.tables)
    assert found["score"] == "r2"
    assert [own["gain"] for own in found["parties"].values()] == pytest.approx(
        [0.79, 0.2], abs=0.06
    )
    with pytest.raises(MIVFLError, match="mivfl versus"):
        mivfl.worth(federation.labels, "y", federation.tables, method="fast")


def test_a_deployment_spends_as_much_as_on_one_training(tmp_path):
    federation = lenders(200)
    settings = Settings(alignment="plain", rounds=3, label_secret=tmp_path / "secret")
    job = Worth(federation.labels, "y", [*federation.tables], "id", settings, deployed=True)
    job.run(direct(federation.clients(tmp_path)))
    assert Ledger.load(tmp_path / "secret.ledger").costs.max() == pytest.approx(privacy.cost_of(8))
    assert not (tmp_path / "bank" / job.state.model.id).exists()
