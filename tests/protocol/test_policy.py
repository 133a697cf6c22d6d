"""For each line of a party's policy, the server asks for more and is refused."""

import json

import numpy as np
import pytest

from mivfl_flwr import MIVFLError, PartyError, Policy
from mivfl_flwr.local import direct
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.records import Record
from mivfl_flwr.server.jobs.explaining import Explaining
from tests.grid import Grid
from tests.support import ANY_METHOD, BRIEF, Tap, as_bytes, ask, lenders, read

FEDERATION = lenders(200)
IDS = [f"c{i:05}" for i in range(20, 200)]


def under(folder, **policy):
    return FEDERATION.clients(
        folder,
        bank={"policy": Policy(**{"plain_ids": True, "methods": None, "max_k": None} | policy)},
    )


def prepare(**changes):
    usual = {
        "target": "y",
        "method": "fast",
        "seed": 0,
        "logits": 1,
        "embedding": 0,
        "sketched": None,
    }
    return m.Prepare(**{"ids": IDS, "training": np.ones(len(IDS), bool), **usual} | changes)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A model that was trained with no limits, and its folder."""
    folder = tmp_path_factory.mktemp("saved")
    return FEDERATION.train(folder, **BRIEF).state.model, folder


BATCH = m.Batch(rows=np.arange(2))
MASKED = m.Batch(rows=np.arange(2), mask=np.ones((2, 4)))
JUDGED = m.JudgeMasks(
    rows=np.arange(1), lists=np.ones((1, 4), bool), masks=np.ones((0, 1, 4), bool)
)
CHOSEN = {
    "ids": IDS[:1],
    "sensitivity": np.ones((1, 5)),
    "mask": np.ones((1, 4), bool),
    "predictors": [],
}


@pytest.mark.parametrize(
    ("line", "value", "request_"),
    [
        ("plain_ids", False, m.Hello(parties=["bank"], action="train")),
        ("actions", ["explain"], m.Hello(parties=["bank"], action="train")),
        ("actions", ["explain"], prepare()),
        ("actions", ["train"], m.Hello(parties=["bank"], action="explain")),
        ("actions", ["train"], m.GetOutputs(ids=IDS, save=True)),
        ("columns", ["debt"], m.GetOutputs(ids=IDS, save=False)),
        ("embeddings", False, prepare(embedding=1)),
        ("embeddings", False, m.GetOutputs(ids=IDS, save=False)),
        ("embeddings", False, m.Propagate(backward=None, batch=BATCH, networks=[m.SUPPRESSOR])),
        ("effects", False, m.GetEffects(**CHOSEN, effects=True)),
        ("effects", False, prepare(method="paper")),
        ("effects", False, m.Propagate(backward=None, batch=MASKED, networks=[m.SELECTED])),
        ("effects", False, m.GetEffects(**CHOSEN, effects=False, judge=JUDGED)),
        (
            "effects",
            False,
            m.GetScores(ids=[], sensitivity=np.ones(0), k=1, grouped=[], signed=True),
        ),
        ("sketches", False, prepare(sketched=np.ones(len(IDS), bool))),
        ("min_intersection", 181, prepare()),
        ("min_intersection", 100, prepare(ids=IDS[:1] * len(IDS))),
        ("min_intersection", 181, m.GetOutputs(ids=IDS, save=False)),
        ("min_scored", 2, m.GetEffects(**CHOSEN, effects=False)),
        ("max_scored", 179, m.GetOutputs(ids=IDS, save=True)),
        ("max_scored", 0, m.GetEffects(**CHOSEN, effects=False)),
    ],
)
def test_a_request_for_more_is_refused(saved, line, value, request_):
    model, folder = saved
    known = {} if isinstance(request_, m.Prepare) else {"model": model.id}  # that starts a new one
    reply = ask(under(folder, **{line: value})["bank"], request_, **known)
    assert f"policy (`{line.replace('_', '-')}`)" in reply.cause


def test_the_strictest_policy_trains_and_explains_with_less(tmp_path):
    strict = {"embeddings": False, "effects": False, "sketches": False, "actions": ["train"]}
    tap, job = Tap(under(tmp_path, **strict)), FEDERATION.job(k=10, **BRIEF)
    job.run(tap)
    replies, results = tap.replies("bank"), job.results()
    assert {h.shape[1] for r in replies for h in getattr(r, "outputs", {}).values()} == {1}
    assert (replies[1].bands, replies[-1].effects) == (None, None)
    blank = results.explanations.groupby("party")["effect"].agg(lambda e: e.isna().mean())
    assert blank.to_dict() == {"bank": 1, "bureau": 0, "telco": 0}
    with pytest.raises(PartyError, match="`embeddings`"):
        FEDERATION.job(head="interaction").run(tap)


def test_other_columns_and_real_names_never_leave(tmp_path):
    federation = lenders(200)
    federation.tables["bank"] = federation.tables["bank"].assign(Secret=1, hidden=1)
    policy = Policy(
        methods=None,
        plain_ids=True,
        columns=["DEBT", "secret"],
        aliases={"debt": "Secret", "secret": "b"},
    )
    tap, job = Tap(federation.clients(tmp_path, bank={"policy": policy})), federation.job(**BRIEF)
    job.run(tap)
    assert [c.name for c in job.state.model.columns if c.party == "bank"] == ["Secret"]
    assert "Column 'b' was left out" in job.state.notes[0].text
    del federation.tables["bank"]["debt"]
    later = Tap(federation.clients(tmp_path, bank={"policy": policy}))
    with pytest.raises(PartyError, match="no column 'Secret'"):
        Explaining(job.state.model, None, None).run(later)
    answered = as_bytes(tap.answered["bank"] + later.answered["bank"])
    assert not any(name in answered for name in (b"debt", b"income", b"hidden"))


def test_the_cap_counts_distinct_rows_over_all_of_a_models_runs(tmp_path):
    with pytest.raises(PartyError, match=r"`max-scored`.*33 test rows"):
        FEDERATION.job().run(direct(under(tmp_path, max_scored=30)))
    exchange, job = direct(under(tmp_path, max_scored=40)), FEDERATION.job(**BRIEF)
    job.run(exchange)
    new = [id_ for id_ in IDS if id_ not in job.state.explained.ids]
    for ids in (new[:7], new[:7] + job.state.explained.ids):
        Explaining(job.state.model, ids, None).run(exchange)
    with pytest.raises(PartyError, match="`max-scored`"):
        Explaining(job.state.model, new[7:8], None).run(exchange)


def test_ids_that_opted_out_are_neither_matched_nor_scored(saved, tmp_path):
    (model, folder), listed = saved, tmp_path / "out.txt"
    for text, lacked in [("", 0), ("id\n", 0), (f"{IDS[0]}\n{IDS[1]}\n", 2)]:
        listed.write_text(text)
        clients = under(folder, opted_out=listed)
        (job := Explaining(model, IDS, None, alignment="psi")).run(direct(clients))
        assert job.results().metrics["parties"]["bank"]["lacked"] == lacked
    assert (
        "opted out" in ask(clients["bank"], m.GetOutputs(ids=IDS, save=False), model=model.id).cause
    )
    assert "opted out" in ask(under(tmp_path, opted_out=IDS[:1])["bank"], prepare()).cause


def test_a_policy_that_tightens_during_training_stops_it(tmp_path):
    job = FEDERATION.job()
    for _ in range(2):
        job.step(direct(under(tmp_path)))
    with pytest.raises(PartyError, match="policy has changed"):
        job.run(direct(under(tmp_path, opted_out=IDS[:1])))


def test_the_log_has_a_line_for_all_that_left_or_nothing_leaves(tmp_path):
    tap, job = Tap(under(tmp_path, log=tmp_path / "sent.jsonl")), FEDERATION.job(**BRIEF)
    job.run(tap)
    lines = [json.loads(line) for line in (tmp_path / "sent.jsonl").read_text().splitlines()]
    assert [line["answer"]["reply"]["kind"] for line in lines] == [
        r.kind for r in tap.replies("bank")
    ]
    assert sum(line["bytes"] for line in lines) == len(as_bytes(tap.answered["bank"]))
    assert "cannot write its log" in ask(under(tmp_path, log=tmp_path)["bank"], prepare()).cause


@pytest.mark.usefixtures("inside_a_run")
@pytest.mark.parametrize(
    ("config", "text", "cause"),
    [
        ({}, "actions = ['explain']", "`actions`"),
        ({}, "efects = false", "policy file cannot be used"),
        ({}, "aliases = {SECRET = 3", "policy file cannot be used"),
        ({}, "columns = ['plan', 'SECRET']", "Entry 2 of its policy's `columns`"),
        ({}, "opted-out = 'nowhere.csv'", "nowhere.csv does not exist"),
        ({"polcy": "x"}, "", "Did you mean 'policy'"),
        ({"sketch_key": "x"}, "", "Did you mean 'sketch-key'"),
        ({"effects": False}, "", "belongs in the file"),
    ],
)
def test_a_node_reads_its_own_policy_and_a_slip_in_it_stops_all(
    strategy, nodes, tmp_path, config, text, cause
):
    (tmp_path / "policy.toml").write_text(ANY_METHOD + text)
    nodes[0] |= {"policy": str(tmp_path / "policy.toml"), **config}
    with pytest.raises(MIVFLError, match=f"'telco': .*{cause}") as caught:
        strategy().start(Grid(nodes))
    assert "SECRET" not in str(caught.value)


def test_check_prints_what_will_leave_and_a_simulation_can_try_it(tmp_path, command):
    labels, parties = FEDERATION.write(tmp_path)
    (policy := tmp_path / "policy.toml").write_text(
        "methods = ['fast']\neffects = false\n"
        "opted-out = ['c00050']\ncolumns = ['debt']\n[aliases]\ndebt = 'owed'"
    )
    status, text = command("check", tmp_path / "bank.csv", "--policy", policy)
    assert status == 0
    words = " ".join(text.split())
    assert all(
        part in words
        for part in ("owed numbers", "effects none", "1 opted out", "stay in your log")
    )
    assert "income" not in text
    flags = [f"--policy=bank={policy}", "--alignment=psi", "--method=fast", "--rounds=1", "--k=8"]
    assert command("train", *labels, *parties, *flags, "--out", tmp_path / "run")[0] == 0
    flags = ["--ids", tmp_path / "labels.csv", "--out", tmp_path / "new"]
    assert command("explain", tmp_path / "run", *parties, *flags)[0] == 0
    reasons = read(tmp_path / "new/explanations.csv")
    assert "c00050" not in set(reasons["id"])
    assert reasons.query("feature == 'owed'")["effect"].isna().tolist() == [True] * 184


def test_a_request_that_the_policy_does_not_know_is_refused():
    class SendCells(Record):
        kind: str = "send-cells"

    with pytest.raises(MIVFLError, match="knows no request 'send-cells'"):
        Policy().admit(SendCells(), by_position=False, keyed=False)
