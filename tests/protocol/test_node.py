"""`mivfl node`, up to the SuperLink: its checks, and its work for a SuperNode's real API."""

import gc
import inspect
import json
import logging
import re
import socket
import subprocess
import sys
import threading
import time

import httpx
import pytest
import uvicorn
from flwr.app import Context, Message, RecordDict
from flwr.supercore.constant import TaskType
from flwr.supercore.fab import Fab
from flwr.supercore.inflatable.inflatable_object import iterate_object_tree
from flwr.supercore.inflatable.inflatable_utils import (
    inflate_object_from_contents,
    pull_and_inflate_object_from_tree,
    pull_objects,
)
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.supercore.run import Run
from flwr.supernode import start_client_internal as loop_of_flower
from flwr.supernode.main import create_app
from flwr.supernode.nodestate import NodeStateFactory
from flwr.supernode.start_client_internal import _insert_message

from mivfl_flwr.party.batches import Batch
from mivfl_flwr.party.data.base import PartyData
from mivfl_flwr.party.node.loop import answer_next
from mivfl_flwr.party.node.runtime import RuntimeAPI, shorten_pauses
from mivfl_flwr.party.state import PreparedRows
from simulations.engines.offline import offline_environment
from simulations.engines.processes import free_port
from tests.grid import Grid
from tests.support import BRIEF, assert_same

SECRET = b"known to the node alone"
ROWS = (PartyData, PreparedRows, Batch)


class SuperNode:
    """Flower's own Runtime API and state. Tests that use it fail if Flower's private names move."""

    def __init__(self, node_config):
        factory = NodeStateFactory(objectstore_factory=ObjectStoreFactory())
        self.state, self.store = factory.state(), factory.objectstore_factory.store()
        self.state.set_node_id(10)
        run = Run.create_empty(1)
        run.fab_hash = self.state.store_fab(Fab("", b"no bundle at all", {}))
        self.state.store_run(run)
        self.state.set_run_series_context(
            run.series_id, Context(1, 10, node_config, RecordDict(), {})
        )
        self.fab_hash, port = run.fab_hash, free_port()
        app = create_app(state_factory=factory, superexec_auth_secret=SECRET)
        self.server = uvicorn.Server(uvicorn.Config(app, port=port, log_config=None))
        self.address = f"127.0.0.1:{port}"
        self.api = RuntimeAPI(self.address, None, SECRET)

    def receive(self, message, task_type=TaskType.CLIENT_APP):
        _insert_message(message, self.state, self.store)
        self.state.create_task(task_type=task_type, run_id=1, fab_hash=self.fab_hash)

    def exchange(self, message, task_type=TaskType.CLIENT_APP):
        self.receive(message, task_type)
        assert answer_next(self.api)
        (reply,) = self.state.get_messages_legacy(is_reply=True)
        tree = self.store.get_object_tree(reply.metadata.message_id)
        parts = {
            part.object_id: self.store.get(part.object_id) for part in iterate_object_tree(tree)
        }
        return inflate_object_from_contents(tree.object_id, parts)


@pytest.fixture
def supernode(nodes, inside_a_run):
    node = SuperNode(nodes[0])
    (thread := threading.Thread(target=node.server.run)).start()
    while thread.is_alive() and not node.server.started:
        time.sleep(0.01)
    yield node
    node.server.should_exit = True
    thread.join()


def rows_in_memory():
    return {id(thing) for thing in gc.get_objects() if issubclass(type(thing), ROWS)}


def test_it_answers_a_run_logs_each_step_and_keeps_no_rows(supernode, nodes, strategy, caplog):
    grid = Grid([{"app": lambda message, _: supernode.exchange(message)}, *nodes[1:]])
    before = rows_in_memory()
    with caplog.at_level("INFO", "mivfl_flwr"):
        result = strategy(**BRIEF).start(grid, timeout=1)
    assert rows_in_memory() <= before
    assert_same(result, strategy(**BRIEF).start(Grid(nodes)))
    for step in range(result.metrics["round_trips"]):
        assert f"Model {result.metrics['model']}, step {step}: " in caplog.text
    assert not answer_next(supernode.api)


@pytest.mark.parametrize(
    ("kind", "task_type", "reason"),
    [
        ("train.mivfl", TaskType.AGENT_APP, "a ClientApp's tasks alone"),
        ("train", TaskType.CLIENT_APP, "MI-VFL's messages alone"),
    ],
)
def test_other_tasks_and_messages_are_refused_at_once(supernode, kind, task_type, reason):
    assert reason in supernode.exchange(Message(RecordDict(), 10, kind), task_type).error.reason


def test_no_task_is_given_without_the_secret(supernode):
    supernode.receive(Message(RecordDict(), 10, "train.mivfl"))
    with pytest.raises(httpx.HTTPStatusError):
        RuntimeAPI(supernode.address, None, b"another").acquire()
    assert supernode.api.acquire().is_client_app


def test_flower_still_pauses_by_the_names_that_are_replaced(monkeypatch):
    source, slept = inspect.getsource(loop_of_flower), []
    assert set(re.findall(r"\btime\.(\w+)\(", source)) == {"sleep"}
    monkeypatch.setattr(loop_of_flower, "time", time)
    for pull in (pull_objects, pull_and_inflate_object_from_tree):
        monkeypatch.setattr(pull, "__kwdefaults__", dict(pull.__kwdefaults__))
    shorten_pauses()
    assert pull_objects.__kwdefaults__["initial_backoff"] == 1 / 6
    monkeypatch.setattr(time, "sleep", slept.append)
    loop_of_flower.time.sleep(3)
    assert slept == [0.5]


@pytest.fixture
def start(nodes, command, monkeypatch):
    """Run `mivfl node` where it must fail before it starts a SuperNode."""
    monkeypatch.setattr("subprocess.Popen", lambda *_, **__: pytest.fail("it started"))
    logger = logging.getLogger("mivfl_flwr")
    monkeypatch.setattr(logger, "handlers", [])

    def run(*flags, **changes):
        config = " ".join(f"{k}={json.dumps(str(v))}" for k, v in (nodes[0] | changes).items())
        status, text = command("node", "--insecure", "--node-config", config, *flags)
        assert status == 1
        return text

    yield run
    logger.setLevel(logging.NOTSET)


def test_it_checks_its_file_policy_and_flags_before_it_starts(start, nodes, tmp_path):
    (policy := tmp_path / "policy.toml").write_text("embedings = false")
    assert "embedings" in start(policy=policy)
    assert "does not exist" in start(data=tmp_path / "none.csv")
    assert "no column 'customer'" in start(id="customer")
    assert "Did you mean 'drop'" in start(dorp="plan")
    assert "Cannot write in" in start(**{"state-dir": policy / "state"})
    assert "never runs" in start("--isolation", "subprocess")
    assert "never runs" in start("--allow-runtime-dependency-installation")
    assert "invalid format" in start("--node-config", "party=bank")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        text = start("--port", taken.getsockname()[1], **{"data-march": tmp_path / "none.csv"})
    assert "Change --host or --port" in text
    assert "'march' cannot be used yet" in text


def test_its_help_lists_flowers_flags_and_no_warning(tmp_path):
    command = [sys.executable, "-c", "from mivfl.cli.main import main; main()", "node", "--help"]
    environment = offline_environment(tmp_path)
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "--auth-supernode-private-key" in done.stdout
