import gc
import os
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import pytest
from flwr.supercore.task_identity import TaskIdentity
from hypothesis import settings
from nacl import bindings as sodium

from mivfl.cli import main as cli
from mivfl_flwr import Settings
from mivfl_flwr.crypto.keys import Key
from mivfl_flwr.models import sketches
from mivfl_flwr.party.keyring import KeyAgreement
from simulations.engines.offline import OFFLINE
from strategies import MIVFLStrategy
from tests.grid import Clock
from tests.support import ANY_METHOD, DEPLOYED, QUICK, Federation, lenders

gc.set_threshold(50_000)  # as the command does
os.environ.update(OFFLINE)
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [os.environ.get("PYTHONPATH"), str(Path(__file__).with_name("startup"))])
)
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112  (or other tests starve its workers)
settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")
# Most tests sketch the same columns, and these are pure functions that take long.
for step in ("core_ed25519_from_uniform", "sign_ed25519_pk_to_curve25519", "scalarmult"):
    setattr(sodium, f"crypto_{step}", cache(getattr(sodium, f"crypto_{step}")))
sketches.Sketcher = lru_cache(8)(sketches.Sketcher)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep a module on one worker, so that its fixtures are made once.

    All that starts Ray shares a worker too, so that two clusters never race for a port.
    """
    for item in items:
        on_ray = item.get_closest_marker("flower") and "deploy" not in item.nodeid
        item.add_marker(pytest.mark.xdist_group("ray" if on_ray else item.path.stem))


def pytest_collection_finish():
    """Spare each later collection of garbage the objects of all the imported libraries."""
    gc.freeze()


@pytest.fixture(autouse=True)
def own_home(tmp_path_factory, monkeypatch):
    """Keep the tests away from the user's label secret, and from each other's ledgers."""
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Spare a test needless work. Unlike a fixture, this also covers its module's fixtures."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mivfl_flwr.io.sources.QUIET", 0)  # the wait for a file just written
        patch.setattr("os.fsync", lambda handle: None)  # test_storage.py checks what is synced
        if not item.get_closest_marker("side_by_side"):  # other tests keep every core busy
            patch.setenv("LOKY_MAX_CPU_COUNT", "1")
        if not item.get_closest_marker("new_keys"):  # so that the cache above knows the bands
            patch.setattr(KeyAgreement, "blinding", property(lambda own: key_of(own.party)))
        return (yield)


def key_of(party):
    return Key(b"for the tests").derive(party)


@pytest.fixture
def one_fold(monkeypatch):
    """Let the audit's attacker learn once from a short table, rather than from each sixth."""
    monkeypatch.setattr("simulations.audit.inference.ENOUGH_SCORED", 1)


@dataclass
class Trained:
    federation: Federation
    labels: list[str]
    parties: list[str]
    run: Path


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """One finished run of the fast method, with k = 3 and 8 rounds, which no test may change."""
    folder, federation = tmp_path_factory.mktemp("trained"), lenders(1500)
    labels, parties = federation.write(folder / 'it\'s a "data", set')
    run = folder / "run"
    cli.app(
        ["train", *labels, *parties, "--method=fast", "--k=3", "--rounds=8", "--out", str(run)],
        standalone_mode=False,
    )
    return Trained(federation, labels, parties, run)


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    """The results of the lenders' `QUICK` run on the local engine, which no test may change."""
    return lenders().train(tmp_path_factory.mktemp("undisturbed"), **QUICK).results()


@pytest.fixture
def command(monkeypatch, capsys):
    """Run `mivfl` in this process, and return its exit status and all that it printed."""

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["mivfl", *map(str, arguments)])
        monkeypatch.setattr("signal.signal", lambda *_: None)
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, "".join(capsys.readouterr())

    return run


@pytest.fixture
def inside_a_run(monkeypatch):
    """Let Flower make messages, and spare the tests the waits that real nodes need."""
    for name in ("_run_id", "_node_id", "_task_id"):
        monkeypatch.setattr(TaskIdentity, name, 1)
    for name in ("nodes.GATHERING", "nodes.PAUSE", "retries.STRAGGLERS"):
        monkeypatch.setattr(f"strategies.{name}", 0)
    monkeypatch.setattr("strategies.retries.time", clock := Clock())
    return clock


@pytest.fixture
def nodes(tmp_path):
    """The node configs of the lenders' SuperNodes."""
    lenders().write(tmp_path)
    (policy := tmp_path / "any-method.toml").write_text(ANY_METHOD)
    return [
        {"party": party, "data": f"{tmp_path / party}.csv", "state-dir": str(tmp_path / party)}
        | {"policy": str(policy)}
        for party in ("telco", "bureau", "bank")
    ]


@pytest.fixture
def strategy():
    """Make a strategy for the lenders."""
    federation = lenders()
    return lambda **settings: MIVFLStrategy(
        federation.labels, "y", federation.tables, settings=Settings(**DEPLOYED | settings)
    )
