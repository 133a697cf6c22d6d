"""What must hold of every exchange, whatever carries it."""

import subprocess
import sys

import numpy as np
import pytest

from mivfl_flwr import MIVFLError, PartyError
from mivfl_flwr.local import direct
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.protocol.messages import CONFIG
from mivfl_flwr.protocol.transport import REPLY, from_content, to_content
from mivfl_flwr.server.state import State
from tests.support import QUICK, ask, assert_same, lenders

METHODS = [
    QUICK,
    {"method": "paper", "suppression": "adversarial", "contributions": "per-row", "steps": 6},
]


@pytest.mark.parametrize("settings", METHODS)
def test_both_sides_can_restart_after_any_exchange_and_any_step_can_repeat(tmp_path, settings):
    federation = lenders()
    undisturbed = federation.train(tmp_path, **settings).results()
    job = federation.job(**settings)
    while not job.done:
        job.state.save(tmp_path / "checkpoint")
        direct(federation.clients(tmp_path))(job.instructions())  # these answers are lost
        job = federation.job(**settings)
        job.state = State.load(tmp_path / "checkpoint")
        job.step(direct(federation.clients(tmp_path)))
    assert_same(job.results(), undisturbed)


@pytest.mark.parametrize("settings", METHODS)
def test_test_rows_and_their_labels_do_not_shape_the_model(tmp_path, settings):
    federation = lenders()
    federation.labels["y"] = np.random.default_rng(0).normal(size=400)  # an unstratified split
    first = federation.train(tmp_path, **settings).results()
    tested = first.predictions["id"]
    federation.labels.loc[federation.labels["id"].isin(tested), "y"] += 100
    bank = federation.tables["bank"]
    bank.loc[bank["id"].isin(tested[1:]), "debt"] = 1e6
    second = federation.train(tmp_path, **settings).results()
    assert second.metrics["validation_loss"] == first.metrics["validation_loss"]
    assert second.predictions.iloc[0].equals(first.predictions.iloc[0])
    assert not second.predictions.equals(first.predictions)


def test_the_order_of_rows_does_not_matter(tmp_path, undisturbed):
    federation = lenders()
    federation.labels = federation.labels[::-1]
    federation.tables = {name: table[::-1] for name, table in federation.tables.items()}
    assert_same(federation.train(tmp_path, **QUICK).results(), undisturbed)


def test_no_cell_is_in_any_answer_and_the_bytes_are_counted(tmp_path):
    federation, sent, answered = lenders(), [], []
    federation.tables["bank"]["debt"] = federation.tables["bank"]["debt"].round(1) + 77_777
    exchange, job = direct(federation.clients(tmp_path)), federation.job(**QUICK)

    def recording(packets):
        answers = exchange(packets)
        sent.extend(array for packet in packets.values() for array in packet)
        answered.extend(array for packet in answers.values() for array in packet)
        return answers

    job.run(recording)
    text = b"".join(array.tobytes() for array in answered)
    assert b"debt" in text
    assert b"prepaid" not in text
    assert b"77777" not in text
    assert max(np.abs(array).max() for array in answered) < 70_000
    assert job.state.bytes == sum(array.nbytes for array in sent + answered)


def changed(change):
    def tamper(packet):
        answer = m.Answer.unpack(packet)
        change(answer)
        return answer.pack()

    return tamper


@pytest.mark.parametrize(
    ("tamper", "cause"),
    [
        (lambda packet: None, "did not answer"),
        (lambda packet: packet[:1], "malformed"),
        (lambda packet: [*packet[:-1], packet[-1] * np.nan], "not finite"),
        (lambda packet: [packet[0], *(array[1:] for array in packet[1:])], "malformed bands"),
        (changed(lambda answer: setattr(answer, "step", 1)), "does not answer step 2"),
        (changed(lambda answer: setattr(answer, "party", "bank")), "does not answer step 2"),
        (changed(lambda answer: setattr(answer, "reply", m.Declined())), "does not answer"),
    ],
)
def test_a_silent_or_faulty_party_stops_the_run_and_is_named(tmp_path, tamper, cause):
    federation = lenders()
    exchange, job = direct(federation.clients(tmp_path)), federation.job()

    def faulty(packets):
        answers = exchange(packets)
        return {**answers, "telco": tamper(answers["telco"])} if job.state.step == 2 else answers

    with pytest.raises(PartyError, match=f"Party 'telco': .*{cause}"):
        job.run(faulty)


def test_an_unexpected_error_stays_in_the_partys_log(tmp_path, monkeypatch, caplog):
    def explode(*_):
        raise ValueError("SECRET")

    monkeypatch.setattr("mivfl_flwr.party.data.tables.fit_numbers", explode)
    with pytest.raises(PartyError, match="'bank': ValueError") as caught:
        lenders().train(tmp_path)
    assert "SECRET" not in str(caught.value)
    assert "SECRET" in caplog.text


def test_a_party_tells_nothing_to_a_run_that_it_is_not_in_or_cannot_follow(tmp_path):
    client = lenders().clients(tmp_path)["bank"]
    assert ask(client, m.Hello(parties=["telco"], action="train")) == m.Declined()
    hello = m.Hello(parties=["bank"], action="train")
    misdirected = m.Instruction(model="0" * 16, step=1, party="telco", request=hello).pack()
    assert m.Answer.unpack(client.fit(misdirected, CONFIG)[0]).reply == m.Declined()
    assert "same release" in ask(client, hello, config={"mivfl-protocol": 0}).cause


def test_a_model_id_cannot_name_another_folder():
    packet = m.Instruction(model="0" * 16, step=0, request=m.GetOutputs(ids=[], save=False)).pack()
    text = packet[0].tobytes().replace(b"0" * 16, b"../../0000000000")
    with pytest.raises(ValueError, match="model"):
        m.Instruction.unpack([np.frombuffer(text, np.uint8)])


def test_another_partys_or_another_runs_model_is_refused(tmp_path):
    federation = lenders()
    model = federation.train(tmp_path, **QUICK).state.model
    with pytest.raises(MIVFLError, match="has no model"):
        federation.explain(tmp_path / "elsewhere", model)
    saved = [next((tmp_path / party).rglob("party.safetensors")) for party in ("bank", "telco")]
    saved[1].write_bytes(saved[0].read_bytes())
    with pytest.raises(PartyError, match=r"'telco': .* belongs to party 'bank'"):
        federation.explain(tmp_path, model)


def test_a_long_packet_keeps_its_order_in_a_flower_message():
    content = to_content(REPLY, [np.array([i]) for i in range(12)], {})
    arrays = content[REPLY[0]]
    arrays["2"] = arrays.pop("2")
    assert [array[0] for array in from_content(REPLY, content)[0]] == list(range(12))


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("mivfl_flwr", "torch flwr numpy"),
        ("mivfl_flwr.party.app", "torch pandas sklearn scipy ray"),
        ("mivfl_flwr.methods.fast.party", "pandas sklearn ray"),
        ("mivfl_flwr.methods.scorecard.party.learner", "torch pandas sklearn ray"),
        ("mivfl_flwr.party.data.tables", "torch sklearn"),
    ],
)
def test_a_party_imports_no_more_than_every_step_needs(module, unwanted):
    code = f"import sys, {module}; print(*(set(sys.argv) & set(sys.modules)))"
    command = [sys.executable, "-c", code, *unwanted.split(), "torch._dynamo"]
    assert subprocess.check_output(command, text=True).split() == []
