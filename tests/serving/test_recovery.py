"""A service says so when it cannot answer, recovers by itself, and takes a new model."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from mivfl_flwr import MIVFLError
from mivfl_flwr.io import folders
from mivfl_flwr.party.live import LiveClient
from mivfl_flwr.serving.scorer import Scorer
from tests.disks import disk_full
from tests.serving.answers import IDS, ask, statuses

scorecard = pytest.mark.parametrize("lending", ["scorecard"], indirect=True)


def health(client):
    response = client.get("/health")
    return response.status_code, response.json()["status"]


@scorecard
@pytest.mark.parametrize("whose", ["coordinator", "party"])
def test_a_full_log_is_told_by_health_and_keeps_only_whole_lines(lending, whose):
    (log := lending.folder / "log").write_text(json.dumps("x" * 2**20) + "\n")
    party = lending.serve_party("bank", policy='log = "log"' if whose == "party" else "")
    client = lending.reach(*[f"--log={log}"] * (whose == "coordinator"), bank=party)
    before = log.read_text()
    with disk_full(log, room=100):
        assert "log" in ask(client, IDS, 502 if whose == "party" else 503)["detail"]
        assert health(client) == (503, "down")
        assert lending.health_of(party) == (503 if whose == "party" else 200)
    assert log.read_text() == before
    assert (health(client), lending.health_of(party)) == ((200, "ok"), 200)
    assert statuses(client, IDS[:1]) == ["ok"]
    added = log.read_text().removeprefix(before).splitlines(keepends=True)
    assert {json.dumps(json.loads(line)) + "\n" == line for line in added} == {True}


@pytest.mark.parametrize(
    ("lending", "policy"), [("scorecard", ""), ("fast", "max-scored = 99")], indirect=["lending"]
)
def test_a_full_state_disk_is_told_by_health(lending, policy):
    client = lending.reach(bank=(party := lending.serve_party("bank", policy=policy)))
    (journal,) = (lending.folder / "run").rglob("records.sqlite-wal")
    with disk_full(journal, room=0):
        assert (health(client), lending.health_of(party)) == ((503, "down"), 503)
        assert "cannot keep its records" in ask(client, IDS, 502)["detail"]
    assert (health(client), lending.health_of(party)) == ((200, "ok"), 200)
    assert statuses(client, IDS[:1]) == ["ok"]


@scorecard
def test_a_failure_that_no_probe_explains_is_told_by_health(lending, monkeypatch):
    client = lending.serve()
    with monkeypatch.context() as patch:
        patch.setattr(Scorer, "explain", lambda *_: 1 / 0)
        assert "log says" in ask(client, IDS, 500)["detail"]
    assert health(client) == (200, "degraded")
    ask(client, IDS)
    assert health(client) == (200, "ok")


@scorecard
def test_a_party_that_is_stuck_or_whose_policy_is_broken_says_so(lending, monkeypatch):
    party, wake = lending.serve_party("bank"), threading.Event()
    with monkeypatch.context() as patch:
        patch.setattr("mivfl_flwr.serving.party_service.PROBE_WAIT", 0.01)
        patch.setattr(LiveClient, "probe", lambda _: wake.wait(60))
        assert lending.health_of(party) == 503
    wake.set()
    assert lending.health_of(party) == 200
    (lending.folder / "bank.toml").write_text("actions = [")
    assert lending.health_of(party) == 503


def test_a_replaced_model_is_loaded_on_request_and_no_request_is_lost(lending, models, caplog):
    bank = lending.serve_party("bank", policy="max-scored = 99")
    client, done = lending.reach(bank=bank), threading.Event()
    service, run = [*lending.hosts.threads][-1], lending.folder / "run"
    old, new = lending.model.metrics["model"], models("scorecard")[1]

    def keep_asking():
        seen = [ask(client, IDS[:1])["model"]]
        while not done.is_set():
            seen.append(ask(client, IDS[:1])["model"])
        return seen

    with ThreadPoolExecutor(1) as thread:
        asked = thread.submit(keep_asking)
        try:
            new.save(run, overwrite=True)  # in spite of the bank's open records
            assert ask(client, IDS)["model"] == old
            service.reload().result()
            assert ask(client, IDS)["model"] == new.metrics["model"]
        finally:
            done.set()
    assert set(asked.result()) <= {old, new.metrics["model"]}

    folders.server_model(run).write_bytes(b"cut")
    service.reload().result()
    assert "stays in use" in caplog.text
    assert client.get("/health").json()["model"] == new.metrics["model"]
    assert statuses(client, IDS[:1]) == ["ok"]
    with pytest.raises(MIVFLError, match="damaged"):
        lending.serve()
