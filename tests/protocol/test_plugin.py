"""MI-VFL inside users' own apps and notebooks."""

import sqlite3
import subprocess
import sys
import tomllib
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects
from torch import nn

import mivfl
import strategies
from mivfl_flwr import MIVFLError, PartyClient, PartyError, Settings, add_party
from mivfl_flwr.local import direct
from mivfl_flwr.party.policy import SIMULATED
from mivfl_flwr.server.jobs.explaining import Explaining
from simulations.engines.offline import offline_environment
from tests.grid import Grid
from tests.support import ANY, DEPLOYED, QUICK, ROOT, assert_same, lenders, noise, read

pytestmark = pytest.mark.usefixtures("inside_a_run")


def test_apps_with_a_client_fn_are_parties_and_others_are_never_trained(
    strategy, tmp_path, undisturbed
):
    class Stranger(NumPyClient):
        def fit(self, parameters, config):
            pytest.fail("a stranger was asked to train")

    clients = [*lenders().clients(tmp_path).values(), Stranger()]
    apps = [ClientApp(lambda context: clients[context.node_id - 10].to_client()) for _ in clients]
    grid = Grid([{"app": app} for app in apps])
    assert_same(strategy().start(grid), undisturbed)
    assert grid.types(13) == ["train.mivfl", "get_properties"]
    with pytest.raises(MIVFLError, match="client_fn"):
        add_party(apps[0], lambda context: None)


def test_an_error_in_an_apps_own_loading_stays_at_the_party(strategy):
    add_party(app := ClientApp(), lambda context: float("SECRET"))
    with pytest.raises(MIVFLError, match="ValueError") as caught:
        strategy().start(Grid([{"app": app}]), timeout=0.1)
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize("error", [ValueError, FileNotFoundError, MIVFLError])
def test_a_client_fn_whose_table_fails_to_load_sends_no_cell(strategy, tmp_path, caplog, error):
    def load():
        raise error("SECRET")

    app = ClientApp(lambda context: PartyClient("bank", load, tmp_path, policy=ANY).to_client())
    grid, replies = Grid([{"app": app}]), []
    grid.spoil = lambda message, reply: replies.append(reply) or [reply]
    with pytest.raises(PartyError, match=f"'bank': Loading its table raised {error.__name__};"):
        strategy().start(grid, timeout=0.1)
    for reply in replies:
        parts = get_all_nested_objects(reply).values()
        assert not any(b"SECRET" in part.deflate() for part in parts)
    assert "SECRET" in caplog.text


def test_a_function_loads_a_table_only_in_the_steps_that_need_it(strategy, tmp_path, undisturbed):
    federation, loads = lenders(), []

    def party(context):
        name = context.node_config["party"]
        return PartyClient(
            name, lambda: loads.append(name) or federation.tables[name], tmp_path / name, policy=ANY
        )

    add_party(app := ClientApp(), party)
    result = strategy().start(Grid([{"app": app, "party": name} for name in federation.tables]))
    assert_same(result, undisturbed)
    assert 0 < loads.count("bank") < result.metrics["round_trips"]
    with pytest.raises(MIVFLError, match="must return a table, not a str"):
        PartyClient("bank", lambda: "bank.csv", tmp_path).check()


class Partition:
    """What flwr-datasets hands out, as far as we use it."""

    def __init__(self, frame):
        self.to_pandas = lambda: frame


def by_position(tmp_path, partitions, labels, id_column=None):
    def party(context):
        number = context.node_config["partition-id"]
        return PartyClient(
            number, partitions[number], tmp_path / str(number), id_column=None, policy=ANY
        )

    add_party(app := ClientApp(), party)
    grid = Grid([{"app": app, "partition-id": number} for number in (1, 0)])
    settings = Settings(k=1, **DEPLOYED)
    strategy = mivfl.MIVFLStrategy(labels, "y", range(2), id_column=id_column, settings=settings)
    return strategy.start(grid)


def test_partitions_without_ids_align_by_position_only_when_all_say_so(tmp_path):
    frame = pd.DataFrame(noise(np.random.default_rng(0), 200, "x", 4)).eval("y = x3 > 0")
    partitions = [Partition(frame[["x0", "x1", "y"]]), Partition(frame[["x2", "x3", "y"]])]
    reasons = by_position(tmp_path, partitions, partitions[0]).explanations
    assert reasons.eval("party == '1' and feature == 'x3'").mean() > 0.9  # at 0 it has no effect
    with pytest.raises(MIVFLError, match="party '1' has 199, the label table has 200"):
        by_position(tmp_path, [partitions[0], frame[1:]], frame)
    with pytest.raises(PartyError, match="both need id_column=None"):
        by_position(tmp_path, partitions, frame.assign(id=frame.index), "id")


def own_network(inputs, outputs):
    layers = nn.Linear(inputs, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1)
    return nn.Sequential(*layers, nn.Linear(16, outputs))


def test_a_partys_own_network_is_trained_saved_and_checked(tmp_path):
    federation = lenders(800)

    def with_network(network):
        bank = PartyClient(
            "bank", federation.tables["bank"], tmp_path / "bank", network=network, policy=SIMULATED
        )
        return direct({**federation.clients(tmp_path), "bank": bank})

    job = federation.job(rounds=8, masked_rounds=1, k=3)
    job.run(with_network(own_network))
    trained = job.results()
    assert "debt" in set(trained.explanations["feature"].value_counts().index[:3])
    assert trained.metrics["test"]["all_features"]["auroc"] > 0.85
    again = Explaining(job.state.model, trained.predictions["id"], None)
    again.run(with_network(own_network))
    assert_same(again.results(), trained)
    for network, cause in [(None, "trained with a `network`"), (nn.Linear, "not the one")]:
        with pytest.raises(PartyError, match=f"'bank': .*{cause}"):
            Explaining(job.state.model, None, None).run(with_network(network))
    with pytest.raises(PartyError, match=r"'bank': .*must build a module that returns"):
        federation.job().run(with_network(lambda inputs, outputs: nn.Linear(inputs, 2)))


BESIDE = """
import mivfl, mivfl_flwr, simulations, strategies
model = mivfl.train("labels.csv", "y", {"bank": "bank.csv"}, rounds=1)
model.save("run")
assert len(mivfl.load("run").explain({"bank": "bank.csv"}).predictions) == 395
mivfl.MIVFLStrategy("labels.csv", "y", ["bank"], settings=mivfl_flwr.Settings(k=1))
assert strategies.MINE and simulations.MINE
"""


def test_all_works_beside_an_apps_own_modules_of_the_same_names(tmp_path):
    assert mivfl.MIVFLStrategy is strategies.MIVFLStrategy
    lenders().write(tmp_path)
    for name in ("strategies", "simulations"):
        (tmp_path / f"{name}.py").write_text("MINE = True")
    environment = offline_environment(tmp_path)
    command = [sys.executable, "-c", BESIDE]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_notebook_model_explains_saves_and_loads(tmp_path, command):
    federation = lenders()
    model = mivfl.train(federation.labels, "y", federation.tables, k=2, **QUICK)
    model.save(tmp_path / "run")
    with pytest.raises(MIVFLError, match="overwrite"):
        model.save(tmp_path / "run")
    loaded = mivfl.load(tmp_path / "run")
    loaded.save(tmp_path / "run", overwrite=True)
    again = loaded.explain(federation.tables, ids=model.predictions["id"])
    pd.testing.assert_frame_equal(again.explanations, model.explanations)
    pd.testing.assert_frame_equal(again.predictions, loaded.predictions)
    with pytest.raises(MIVFLError, match="needs the parties"):
        loaded.explain({"bank": federation.tables["bank"]})
    parties = federation.write(tmp_path)[1]
    assert command("explain", tmp_path / "run", *parties, "--out", tmp_path / "new")[0] == 0
    assert len(read(tmp_path / "new/predictions.csv")) == 385


def test_init_writes_an_app_with_every_key_and_never_overwrites(tmp_path, command):
    assert command("init", tmp_path / "My_App")[0] == 0
    written, ours = (
        tomllib.loads((folder / "pyproject.toml").read_text())
        for folder in (tmp_path / "My_App", ROOT)
    )
    assert (written["project"]["name"], written["project"]["dependencies"]) == ("my-app", [])
    assert written["tool"]["flwr"]["app"]["config"] == ours["tool"]["flwr"]["app"]["config"]
    assert command("init", tmp_path / "My_App")[0] == 1


def test_check_reads_a_database_and_keeps_its_url_out_of_the_title(tmp_path, command):
    with closing(sqlite3.connect(tmp_path / "telco.db")) as database:
        lenders().tables["telco"].to_sql("calls", database, index=False)
    status, text = command("check", f"sqlite:///{tmp_path}/telco.db", "--table", "calls")
    assert status == 0
    assert "The table is usable: 395 rows" in text


def test_check_says_how_a_partys_file_is_read(tmp_path, command):
    lenders().tables["telco"].assign(country="NL").to_csv(tmp_path / "t.csv", index=False)
    status, text = command("check", tmp_path / "t.csv")
    assert status == 0
    assert "395 rows, 3 features" in text
    assert ["plan", "3", "categories", "0.0%"] in [line.split() for line in text.splitlines()]
    assert "'country' was left out" in text
    assert command("check", tmp_path / "t.csv", "--id", "key")[0] == 1
