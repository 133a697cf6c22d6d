"""A party that serves keeps to its policy, knows its coordinator, and may fail."""

import json
import shutil
import sqlite3
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest

from mivfl_flwr import MIVFLError, PartyClient
from mivfl_flwr.io import folders
from mivfl_flwr.party.live import LiveClient
from mivfl_flwr.party.policy import SIMULATED
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.protocol.messages import CONFIG
from mivfl_flwr.server.jobs.live import LiveExplaining
from mivfl_flwr.server.model import load_model
from simulations.engines.certificates import write_certificates
from tests.serving.answers import IDS, ask, assert_as_explained, statuses
from tests.support import ANY_METHOD


def test_a_party_serves_only_if_its_policy_lists_that(lending):
    with pytest.raises(MIVFLError, match=r"'bank'.*does not allow to serve"):
        lending.serve_party("bank", policy='actions = ["train", "explain"]')
    with pytest.raises(MIVFLError, match=r"'bank'.*does not allow to serve"):
        lending.serve(f"--policy=bank={lending.folder / 'bank.toml'}")


def test_a_changed_policy_applies_to_the_next_request(lending):
    client, rules = lending.reach(telco=lending.serve_party("telco")), lending.folder / "telco.toml"
    assert statuses(client, IDS[:2]) == ["ok", "ok"]
    rules.write_text(f'{ANY_METHOD}actions = ["serve"]\nopted-out = ["{IDS[0]}"]\n')
    assert statuses(client, IDS[:2]) == ["missing: telco", "ok"]
    for text, status, cause in (
        ('actions = ["serve"]', 403, "`methods`"),  # by default, only the scorecard
        (f'{ANY_METHOD}actions = ["serve"]\ncolumns = ["plan"]', 403, "`columns`"),
        (f'{ANY_METHOD}actions = ["explain"]', 403, "`actions`"),
        ('actions = ["serve"]\nhidden-line = 1', 502, "its own log says why"),
    ):
        rules.write_text(text)
        assert cause in ask(client, IDS[:2], status)["detail"]


def source(lending, kind):
    """Return the telco's node config for its file, or for the same rows in a database."""
    with closing(sqlite3.connect(path := lending.folder / "telco.db")) as connection:
        lending.federation.tables["telco"].to_sql("people", connection, index=False)
    return {"data": f"sqlite:///{path}", "table": "people"} if kind == "database" else {}


@pytest.mark.parametrize("kind", ["file", "database"])
def test_opt_outs_apply_as_soon_as_they_are_listed_and_every_answer_is_logged(lending, kind):
    (listed := lending.folder / "out.csv").write_text(f"{IDS[0]}\n")
    policy = 'opted-out = "out.csv"\nlog = "sent.log"'
    client = lending.reach(
        telco=lending.serve_party("telco", policy=policy, **source(lending, kind))
    )
    assert statuses(client, IDS[:3]) == ["missing: telco", "ok", "ok"]
    listed.write_text(f"{IDS[0]}\n{IDS[1].upper()}\n")
    assert statuses(client, IDS[:3]) == ["missing: telco", "missing: telco", "ok"]
    lines = map(json.loads, (lending.folder / "sent.log").read_text().splitlines())
    replies = [line["answer"]["reply"] for line in lines]
    assert [r["ids"] for r in replies if r["kind"] == "welcome"] == [[], IDS[1:3], IDS[2:3]]
    assert {"outputs", "scores", "reasons"} < {reply["kind"] for reply in replies}


@pytest.mark.parametrize("kind", ["file", "database"])
def test_a_half_written_list_of_opt_outs_lets_nobody_back_in(lending, kind):
    (listed := lending.folder / "out.csv").write_text(whole := f"{IDS[0]}\n{IDS[1]}\n")
    party = lending.serve_party("telco", policy='opted-out = "out.csv"', **source(lending, kind))
    client = lending.reach(telco=party)
    assert statuses(client, IDS[:3]) == ["missing: telco", "missing: telco", "ok"]
    for part in ("", whole[:3], whole[:7], whole[:10], f"a\nb\n{IDS[0]}\n"):
        listed.write_text(part)
        assert "rename it when it is whole" in ask(client, IDS[:3], 502)["detail"]
    (new := lending.folder / "new.csv").write_text(f"{IDS[1]}\n")
    new.replace(listed)
    assert statuses(client, IDS[:3]) == ["ok", "missing: telco", "ok"]


def test_the_caps_of_a_policy_hold_for_many_clients_at_once(lending):
    client = lending.reach(telco=lending.serve_party("telco", policy="max-scored = 5\nmax-k = 5"))
    with ThreadPoolExecutor(16) as threads:
        answers = list(threads.map(lambda i: client.post("/v1/explain", json={"ids": [i]}), IDS))
    scored = [id_ for id_, answer in zip(IDS, answers, strict=True) if answer.is_success]
    assert len(scored) == 5
    assert {answer.status_code for answer in answers} == {200, 403}
    assert statuses(client, scored) == ["ok"] * 5  # repeats are free
    assert "`max-k`" in ask(client, scored, 403, k=6)["detail"]

    client = lending.reach(bureau=lending.serve_party("bureau", policy="min-scored = 2"))
    assert "`min-scored`" in ask(client, IDS[:1], 403)["detail"]
    assert statuses(client, IDS[:2]) == ["ok", "ok"]


class Direct:
    """The lenders' live parties without HTTP, and the bank's instructions and replies."""

    def __init__(self, lending):
        self.run, self.sent = lending.folder / "run", []
        self.plain = {
            p: PartyClient(p, lending.file(p), folders.party_folder(self.run, p), policy=SIMULATED)
            for p in lending.federation.tables
        }
        self.live = {party: LiveClient(client) for party, client in self.plain.items()}

    def answer(self, ids, after_each=lambda: None):
        def exchange(packets):
            answers = {p: self.live[p].step(packet, CONFIG) for p, packet in packets.items()}
            asked, answered = m.Instruction.unpack(packets["bank"]), answers["bank"]
            self.sent.append((asked, m.Answer.unpack(answered).reply))
            after_each()
            return answers

        self.sent = []
        return LiveExplaining(load_model(self.run), ids, None).answer(exchange)

    def reply(self, instruction, client=None):
        packet = (client or self.live["bank"]).fit(instruction.pack(), CONFIG)[0]
        return m.Answer.unpack(packet).reply


def raise_debts(lending):
    lending.federation.tables["bank"].assign(debt=9).to_csv(lending.file("bank"), index=False)


@pytest.mark.parametrize("lending", ["scorecard"], indirect=True)
def test_a_scorecard_takes_one_exchange_and_no_mask_covers_two_values(lending):
    parties = Direct(lending)
    lines = parties.answer(IDS)
    ((scoring, points),) = parties.sent
    assert parties.answer(IDS) == lines
    assert not (points.masked == parties.sent[0][1].masked).any()

    assert (parties.reply(scoring).masked == points.masked).all()  # a repeat tells nothing new
    scoring.request.ids.reverse()
    for client in (parties.live["bank"], LiveClient(parties.plain["bank"])):  # also restarted
        assert "one mask must not cover two" in parties.reply(scoring, client).cause


def test_a_request_of_several_steps_sees_one_copy_of_its_rows_and_scores_them_once(lending):
    parties = Direct(lending)
    lines = parties.answer(IDS)
    assert parties.answer(IDS, lambda: raise_debts(lending)) == lines
    (hello, _), (scoring, _), (ranking, _) = parties.sent[:3]

    assert "once" in parties.reply(scoring).cause
    ranking.request.ids[0] = "c00200"
    assert "only for the rows" in parties.reply(ranking).cause
    assert "restarted" in parties.reply(scoring, LiveClient(parties.plain["bank"])).cause

    training = hello.model_copy(update={"request": m.Hello(parties=["bank"], action="train")})
    assert "only scores live" in parties.reply(training).cause
    assert "serve-party" in parties.reply(hello, parties.plain["bank"]).cause


@pytest.mark.parametrize("lending", ["scorecard"], indirect=True)
def test_only_the_coordinators_certificate_gets_in_and_only_a_trusted_party_is_asked(lending):
    bank = lending.serve_party("bank")
    failure = ask(lending.reach(bank=bank, shown="caller"), IDS, 503)  # of the same authority
    assert failure["party"] == "bank"
    assert "does not accept the coordinator's certificate" in failure["detail"]
    tls = ssl.create_default_context(cafile=lending.certificates / "ca.crt")
    with pytest.raises(httpx.TransportError):
        httpx.get(f"{bank.url}/health", verify=tls, trust_env=False)
    write_certificates(lending.folder, [])
    client = lending.reach(f"--party-ca={lending.folder / 'ca.crt'}", bank=bank)
    assert "not trusted" in ask(client, IDS, 503)["detail"]


def test_pinning_an_authority_admits_nothing_that_it_signed(lending, caplog):
    bank = lending.serve_party("bank", f"--coordinator-cert={lending.certificates / 'ca.crt'}")
    assert lending.reach(bank=bank).get("/health").json()["parties"]["bank"] == "down"
    assert "--coordinator-cert signed, but is not it" in caplog.text


def test_a_party_with_another_model_or_name_is_named(lending, models):
    models("scorecard")[1].save(other := lending.folder / "other")
    stranger = lending.serve_party("bank", **{"state-dir": folders.party_folder(other, "bank")})
    with pytest.raises(MIVFLError, match=r"Party 'bank': .* has no model"):
        lending.reach(bank=stranger)
    telco = lending.serve_party("telco")
    with pytest.raises(MIVFLError, match="Party 'bank': Its URL leads to party 'telco'"):
        lending.reach(bank=telco)

    client = lending.reach(telco=telco)
    shutil.rmtree(folders.party_folder(lending.folder / "run", "telco"))
    assert "has no model" in ask(client, IDS, 502)["detail"]
    assert client.get("/health").status_code == 503


@pytest.mark.parametrize("lending", ["fast", "scorecard"], indirect=True)
def test_a_stopped_party_is_done_without_unless_the_sum_is_masked(lending):
    telco, tables = lending.serve_party("telco"), lending.federation.tables
    client = lending.reach(telco=telco)
    assert client.get("/health").json()["status"] == "ok"
    lending.hosts.stop(telco)
    health = client.get("/health").json()
    assert health["parties"] == {"bank": "ok", "telco": "down", "bureau": "ok"}
    if lending.model.metrics["settings"]["method"] == "scorecard":
        assert (ask(client, IDS, 503)["party"], health["status"]) == ("telco", "down")
    else:
        answer, others = ask(client, IDS), {p: tables[p] for p in ("bank", "bureau")}
        assert (answer["unreachable"], health["status"]) == (["telco"], "degraded")
        assert_as_explained(answer["results"], lending.model.explain(others, ids=IDS))

    for _ in range(2):  # the second time, the coordinator's idle connection is stale
        again = lending.serve_party("telco", f"--port={httpx.URL(telco.url).port}")
        assert set(statuses(client, IDS)) == {"ok"}
        lending.hosts.stop(again)


@pytest.mark.parametrize("lending", ["scorecard"], indirect=True)
@pytest.mark.parametrize("remote", [True, False])
def test_a_slow_party_is_named_and_its_late_answer_reaches_no_one(lending, monkeypatch, remote):
    wording = lending.folder / "wording.csv"
    hosts = {"bank": lending.serve_party("bank", reasons=wording)} if remote else {}
    client, step, wake = lending.reach("--timeout=1", **hosts), LiveClient.step, threading.Event()

    def slowly(party, *arguments):
        assert party.name != "bank" or wake.wait(60)
        return step(party, *arguments)

    monkeypatch.setattr(LiveClient, "step", slowly)
    lending.file("bank").touch()  # so that the step has to read it
    assert ask(client, IDS[:1], 504)["detail"] == "Party 'bank': It did not answer within 1 s."
    wake.set()
    tries = (client.post("/v1/explain", json={"ids": IDS[1:2]}) for _ in range(30))
    answer = next(answer for answer in tries if answer.status_code != 504)  # on a busy machine
    expected = lending.model.explain(lending.federation.tables, ids=IDS[1:2])
    assert_as_explained(answer.json()["results"], expected)


@pytest.mark.parametrize("lending", ["scorecard"], indirect=True)
def test_both_services_finish_a_request_that_is_under_way_when_told_to_stop(lending, monkeypatch):
    client, step = lending.reach(bank=lending.serve_party("bank")), LiveClient.step
    monkeypatch.setattr("mivfl_flwr.serving.party_service.QUIET", 1)

    def stopping(party, *arguments):
        if party.name == "telco" and not all(host.should_exit for host in lending.hosts.threads):
            for host in lending.hosts.threads:
                host.should_exit = True
            time.sleep(0.4)  # in which both notice
        return step(party, *arguments)

    monkeypatch.setattr(LiveClient, "step", stopping)
    assert statuses(client, IDS[:1]) == ["ok"]
