"""Whatever goes wrong on the way, a run ends in the same model or names the party."""

import os
from collections import Counter

import numpy as np
import pytest
from flwr.app import Array, Context, Error, Message, RecordDict

from mivfl_flwr import MIVFLError, PartyError
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.protocol.transport import REPLY, REQUEST, from_content
from strategies.app import app as server_app
from tests.grid import Grid
from tests.support import QUICK, assert_same, lenders, same_output

pytestmark = pytest.mark.usefixtures("inside_a_run")

TELCO = 10  # its node
METHODS = [QUICK, {"method": "paper", "suppression": "adversarial", "steps": 2}]


def instruction_in(message):
    return m.Instruction.unpack(from_content(REQUEST, message.content)[0])


def is_step(message, node=TELCO):
    request = instruction_in(message).request
    return message.metadata.dst_node_id == node and not isinstance(request, m.RollCall)


def with_array(reply, key, array):
    reply.content[REPLY[0]][key] = Array(array)
    return [reply]


FAULTS = {
    "lost": lambda message, reply: [],
    "node error": lambda message, reply: [Message(Error(8, "It crashed"), reply_to=message)],
    "empty": lambda message, reply: [Message(RecordDict(), reply_to=message)],
    "garbled": lambda message, reply: with_array(reply, "0", np.arange(9, dtype=np.uint8)),
}


@pytest.mark.parametrize("settings", METHODS)
def test_every_step_survives_lost_repeated_late_and_malformed_replies(
    strategy, nodes, tmp_path, settings
):
    """At each step the telco's replies fail three times, and the others' come twice."""
    grid, tries, held = Grid(nodes), Counter(), []

    def spoil(message, reply):
        if not is_step(message):
            return [reply, grid.handle(message)]
        step = instruction_in(message).step
        tries[step] += 1
        late, held[:] = held[:], [grid.handle(message)]  # it arrives with the next message's
        faults = ["lost", "garbled", "empty" if step % 2 else "node error"]
        if tries[step] <= len(faults):
            return late + FAULTS[faults[tries[step] - 1]](message, reply)
        return [reply, *late]

    grid.spoil = spoil
    result = strategy(**settings).start(grid)
    undisturbed = lenders().train(tmp_path, **QUICK | settings).results()
    assert_same(result, undisturbed)
    assert len(tries) == undisturbed.metrics["round_trips"]
    assert min(tries.values()) == 4


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (FAULTS["lost"], "did not answer"),
        (FAULTS["node error"], "It crashed"),
        (FAULTS["garbled"], "malformed"),
        (lambda message, reply: with_array(reply, "99", np.zeros(10**6)), "far more than"),
    ],
)
def test_a_party_that_keeps_failing_is_named(strategy, nodes, fault, cause):
    grid = Grid(nodes)
    grid.spoil = lambda message, reply: (
        fault(message, reply) if is_step(message) and len(grid.sent) > 6 else [reply]
    )
    with pytest.raises(PartyError, match=f"Party 'telco': .*{cause}.* tried 4 times"):
        strategy().start(grid)


def dying(grid, comes_back):
    """Kill the telco's node at step 3. A stranger appears, and perhaps the telco, with new IDs."""

    def spoil(message, reply):
        if is_step(message) and instruction_in(message).step == 3:
            config = grid.nodes.pop(TELCO)
            grid.nodes |= {20: {**config, "party": "stranger"}} | (
                {21: config} if comes_back else {}
            )
            return [Message(Error(5, "Node is gone"), reply_to=message)]
        return [reply]

    grid.spoil = spoil
    return grid


def test_a_party_comes_back_under_a_new_node_id(strategy, nodes, undisturbed):
    grid = dying(Grid(nodes), comes_back=True)
    assert_same(strategy().start(grid), undisturbed)
    assert grid.types(20) == ["train.mivfl"]
    assert not any(is_step(message, 20) for message in grid.sent)


def test_a_party_that_stays_away_ends_the_run_at_the_deadline(strategy, nodes):
    with pytest.raises(MIVFLError, match=r"No node answered for party 'telco' within 0\.2 s"):
        strategy().start(dying(Grid(nodes), comes_back=False), timeout=0.2)


class Killed(BaseException):
    pass


def serve(nodes, folder, die_at=None, **config):
    """Run the ServerApp, and kill it once the parties have worked on one step."""
    grid = Grid(nodes)

    def spoil(message, reply):
        if is_step(message, node=12) and instruction_in(message).step == die_at:
            raise Killed
        return [reply]

    grid.spoil = spoil
    config |= {"labels": str(folder / "labels.csv"), "target": "y", "parties": "bank,telco,bureau"}
    config |= {"rounds": 3, "masked-rounds": 2, "explainer-steps": 10, "label-epsilon": "off"}
    server_app(grid, Context(1, 1, {}, RecordDict(), {"out": str(folder / "runs/a"), **config}))
    return grid


def test_a_new_run_resumes_after_the_server_dies_at_any_step(nodes, tmp_path):
    steps = len(serve(nodes, tmp_path, out=str(tmp_path / "undisturbed")).sent) // 3
    for step in range(steps):
        with pytest.raises(Killed):
            serve(nodes, tmp_path, die_at=step)
    assert len(serve(nodes, tmp_path).sent) == 3 * 2  # a roll call, and the last step
    same_output(tmp_path / "runs/a", tmp_path / "undisturbed", tolerance=0)
    assert [path.name for path in (tmp_path / "runs").iterdir()] == ["a"]


def test_a_run_never_resumes_another_job_or_on_a_changed_file(nodes, tmp_path):
    with pytest.raises(Killed):
        serve(nodes, tmp_path, die_at=3)
    with pytest.raises(Killed):
        serve(nodes, tmp_path, die_at=0, seed=1)
    with pytest.raises(PartyError, match=r"'telco': .*options"):
        serve([{**nodes[0], "drop": "plan"}, *nodes[1:]], tmp_path)
    os.utime(nodes[0]["data"], (0, 0))
    with pytest.raises(PartyError, match=r"'telco': Its file has changed.*resume=false"):
        serve(nodes, tmp_path)
    with pytest.raises(Killed):
        serve(nodes, tmp_path, die_at=0, resume=False)
