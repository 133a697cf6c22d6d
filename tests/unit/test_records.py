"""What a party records of the rows that it has scored, and the logs that it keeps."""

import numpy as np
import pytest

from mivfl_flwr.io import folders
from mivfl_flwr.io.logs import Log
from mivfl_flwr.party.state import PartyState, ScoredRows
from mivfl_flwr.seeds import derive
from tests.disks import disk_full

MODEL = "0" * 16


@pytest.fixture
def folder(tmp_path):
    (folder := folders.party_folder(tmp_path, "bank") / MODEL).mkdir(parents=True)
    return folder


def state_in(folder):
    return PartyState(folder.parent, MODEL, "bank")


def test_a_node_and_a_service_share_one_count_and_a_refusal_counts_nothing(folder):
    node, service = state_in(folder), state_in(folder)
    assert node.count(["a", "b", "a"], 3)
    assert not service.count(["c", "d"], 3)
    assert service.count(["a", "e"], 3)
    assert node.count(["e", "b"], 3)
    assert not node.count(["c"], 3)


def test_rows_that_an_earlier_release_scored_still_count(folder, tmp_path):
    ScoredRows(digests=np.array([derive("a"), derive("b")])).save(folder / "scored.safetensors")
    (folder / "scored.lock").touch()
    folders.check_free(tmp_path, folders.RUN, overwrite=True)
    assert not (state := state_in(folder)).count(["c", "d"], 3)
    assert not (folder / "scored.safetensors").exists()
    assert state_in(folder).count(["a", "c"], 3)
    assert not state.count(["d"], 3)
    assert (folder / "records.sqlite-wal").exists()
    folders.check_free(tmp_path, folders.RUN, overwrite=True)


def test_counting_a_row_takes_the_same_instructions_after_many_as_after_few(folder):
    state, costs = state_in(folder), []
    for rows in (10, 10_000):
        state.count([*map(str, range(rows))], 10**6)
        steps = []
        state._records.set_progress_handler(lambda steps=steps: steps.append(1), 1)
        state.count([f"after {rows}"], 10**6)
        state._records.set_progress_handler(None, 1)
        costs.append(len(steps))
    assert costs[0] == costs[1] > 0


def test_a_log_stays_failed_until_there_is_room_for_the_line_that_failed(tmp_path):
    (log := Log(tmp_path / "log")).append([{"a": "x" * 2**20}])
    before = log.path.read_text()
    with disk_full(log.path, room=50):
        for lines in ([{"b": 1}, {"c": "x" * 50}], [{"d": 1}], []):
            with pytest.raises(OSError, match="too large"):
                log.append(lines)
    log.append([{"e": 1}])
    assert log.path.read_text() == before + '{"e": 1}\n'
