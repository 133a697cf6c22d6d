"""What crosses in a scorecard's run, read off the wire."""

import numpy as np
import pytest
from scipy import stats

from mivfl_flwr import MIVFLError, PartyError, Policy, Settings
from mivfl_flwr.crypto import masks, seal
from mivfl_flwr.local import direct
from mivfl_flwr.methods.scorecard import privacy
from mivfl_flwr.models.points import POINT
from mivfl_flwr.party.app import deployed_party
from mivfl_flwr.party.disclosure import forecast
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.records import Record
from mivfl_flwr.server.jobs.explaining import Explaining
from mivfl_flwr.server.jobs.training import Training
from mivfl_flwr.server.state import State
from strategies import MIVFLStrategy
from tests.grid import Grid
from tests.support import Federation, Tap, as_bytes, assert_same, lenders

PRIVATE = {"method": "scorecard", "k": 3}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, federation = tmp_path_factory.mktemp("scorecard"), lenders(2000)
    tap, job = Tap(federation.clients(folder)), federation.job(**PRIVATE)
    job.run(tap)
    return federation, folder, job, tap


def masked(tap, party):
    return [
        reply.masked for reply in tap.replies(party) if isinstance(reply, m.MaskedLogits | m.Points)
    ]


def deployed(federation, **settings):
    chosen = Settings(**PRIVATE, alignment="plain", **settings)
    return Training(federation.labels, "y", [*federation.tables], "id", chosen, deployed=True)


def arrays(record):
    """Yield the name and value of every array in a request."""
    for name, value in record:
        for part in value.values() if isinstance(value, dict) else [value]:
            if isinstance(part, np.ndarray):
                yield name, part
            elif isinstance(part, Record):
                yield from arrays(part)


@pytest.mark.parametrize(
    "settings", [{"cutoff": 0.5, "weights": "w"}, {"absent": "score"}, {"target": "grade"}]
)
def test_no_request_holds_anything_by_row_but_ids_their_split_and_ciphertext(tmp_path, settings):
    federation = lenders(300)
    federation.labels["w"] = np.arange(300) % 7 + 1
    if settings.pop("target", None):
        federation.labels["y"] = np.array(list("abc"))[np.arange(300) % 3]
    job, tap = (
        federation.job(alignment="psi", **PRIVATE, **settings),
        Tap(federation.clients(tmp_path)),
    )
    job.run(tap)
    Explaining(job.state.model, federation.labels["id"], None, alignment="psi").run(tap)
    assert job.state.round_trips <= 16
    assert all(m.Instruction.unpack(packet).as_of is None for packet in tap.sent["bank"])
    found = {}
    for name, array in (pair for request in tap.requests("bank") for pair in arrays(request)):
        found.setdefault(name, []).append(array)
    for name in ("mean", "curvature"):
        assert {array.shape for array in found.pop(name)} == {(job.state.model.target.logits,)}
    for name in ("noise", "revision"):  # by sum, and not by row
        assert {len(array) for array in found.pop(name)} == {
            sum(job.state.scorecard.wishes["bank"].sizes)
        }
    for name in ("padded", "offsets"):
        numbers = np.concatenate(found.pop(name)).ravel() / seal.MODULUS
        assert stats.kstest(numbers, "uniform").pvalue > 1e-5
    for places in found.pop("places") if "absent" in settings else ():
        assert (
            abs(stats.spearmanr(places, np.arange(len(places))).statistic)
            < 4.5 / len(places) ** 0.5
        )
    assert found.keys() == {"training", "sketched", "blinded", "bands", "public_key", "pads"}
    assert "absent" in settings or np.array_equal(found["training"], found["sketched"])


def test_one_partys_reply_is_uniform_and_only_the_sum_of_all_is_a_logit(run):
    tap = run[3]
    for party in tap.sent:
        numbers = np.concatenate(masked(tap, party)).ravel()
        assert stats.kstest(numbers / 2.0**64, "uniform").pvalue > 1e-5
        assert stats.chisquare(np.bincount((numbers % 256).astype(int))).pvalue > 1e-5
    last = [masked(tap, party)[7] for party in tap.sent]
    assert abs(masks.total(last)).max() < 40 * privacy.FIXED_POINT
    assert np.median(abs(masks.total(last[:2]))) > 2**60


def test_the_sum_in_training_is_noisy_even_without_one_partys_share(run):
    tap = run[3]
    noisy, exact = (masks.total(masked(tap, p)[step] for p in tap.sent) for step in (7, 8))
    noise = noisy / privacy.FIXED_POINT - exact * POINT
    assert noise.std() == pytest.approx(0.3 * 1.5**0.5, rel=0.2)


def test_a_repeated_step_repeats_its_reply_and_either_side_can_restart(tmp_path):
    federation = lenders()
    undisturbed, job = federation.train(tmp_path, **PRIVATE).results(), federation.job(**PRIVATE)
    while not job.done:
        job.state.save(tmp_path / "checkpoint")
        lost = direct(federation.clients(tmp_path))(job.instructions())
        job = federation.job(**PRIVATE)
        job.state = State.load(tmp_path / "checkpoint")
        fresh = job.stage.reply is m.PadSums  # new encryption
        job.step(tap := Tap(federation.clients(tmp_path)))
        assert fresh or all(as_bytes([lost[p]]) == as_bytes(tap.answered[p]) for p in lost)
    assert_same(job.results(), undisturbed)


def test_two_explaining_runs_share_no_mask(run):
    federation, folder, job, _ = run
    taps, results = [Tap(federation.clients(folder)) for _ in range(2)], []
    for tap in taps:
        (later := Explaining(job.state.model, job.state.explained.ids, None)).run(tap)
        results.append(later.results())
    assert_same(results[0], job.results())
    assert_same(*results)
    numbers = [masked(tap, "bank")[-1] for tap in (*taps, run[3])]
    assert len(np.unique(numbers)) == np.size(numbers)


@pytest.mark.parametrize(("asked", "allowed", "least"), [(5, 0, 5), (0, 12, 12), (20, 5, 20)])
def test_scoring_is_one_exchange_in_which_a_party_names_only_its_large_reasons(
    run, asked, allowed, least
):
    federation, folder, job, _ = run
    model = job.state.model.model_copy(deep=True)
    model.settings, model.cutoff = model.settings.model_copy(update={"min_points": asked}), 0.9
    policy = Policy(plain_ids=True, min_points=allowed)
    tap = Tap(federation.clients(folder, bank={"policy": policy}))
    Explaining(model, None, None).run(tap)
    _, reply = tap.replies("bank")
    for reasons, most in ((reply.reasons, 3), (reply.adverse, 4)):
        named = reasons.slots >= 0
        assert reasons.slots.shape[1] <= most
        assert least <= abs(reasons.points[named]).min() <= least + 1
        assert not reasons.points[~named].any()
    assert reply.adverse.points.min() == 0


def test_drift_figures_stay_at_the_party_unless_its_policy_lets_them_leave(run, caplog):
    federation, folder, job, _ = run
    bank = federation.tables["bank"]
    later = Federation(
        federation.labels, federation.tables | {"bank": bank.assign(debt=bank["debt"] + 1)}
    )

    def replies(ids, **policy):
        tap = Tap(later.clients(folder, bank={"policy": Policy(plain_ids=True, **policy)}))
        Explaining(job.state.model, ids, None).run(tap)
        return tap.replies("bank")[-1].model_dump(include={"drift", "notes"})

    ids = job.state.explained.ids
    with caplog.at_level("INFO"):
        said = replies(ids)
    assert "stability=" in caplog.text
    assert said == replies(ids[1:])
    assert [note["text"] for note in said["notes"]] == [
        "column 'debt' has shifted from its values in training."
    ]
    assert not said["drift"]
    assert replies(ids, drift=True)["drift"] != replies(ids[1:], drift=True)["drift"]


def test_the_sums_of_two_requests_have_two_masks(tmp_path):
    federation, sums = lenders(200), []
    job, exchange = federation.job(rounds=1, **PRIVATE), direct(federation.clients(tmp_path))
    while job.stage.reply is not m.PadSums:
        job.step(exchange)
    for _ in range(2):  # the same pads, encrypted anew
        answers = exchange(job.instructions())
        job.stage.absorb(job.state, {"bank": m.Answer.unpack(answers["bank"]).reply})
        sums.append(job.state.scorecard.pad_sums["bank"])
    assert (sums[0] != sums[1]).all()


def test_a_nonce_never_covers_two_answers_even_after_a_restart(run):
    federation, folder, job, _ = run
    later = Explaining(job.state.model, job.state.explained.ids, None)
    later.step(exchange := direct(federation.clients(folder)))
    exchange(later.instructions())  # whose answers come too late
    changed = federation.tables | {"bank": federation.tables["bank"].assign(debt=0.0)}
    with pytest.raises(PartyError, match=r"'bank': .*one mask must not cover two answers"):
        later.step(direct(Federation(federation.labels, changed).clients(folder)))
    later.run(exchange)
    assert_same(later.results(), job.results())


def test_a_round_is_not_answered_twice_in_two_ways(tmp_path):
    federation = lenders(200)
    job, clients = federation.job(**PRIVATE), federation.clients(tmp_path)
    while not job.state.training.losses:
        job.step(direct(clients))
    direct(clients)(job.instructions())
    with pytest.raises(PartyError, match="one mask must not cover two answers"):
        job.step(tampering(clients, m.ScorecardRound, setting("last", lambda _: True)))


def test_a_deployments_split_says_nothing_of_the_labels(tmp_path):
    federation, splits = lenders(), []
    for labels in (federation.labels["y"], federation.labels["y"].to_numpy()[::-1]):
        job = deployed(Federation(federation.labels.assign(y=labels), federation.tables))
        job.step(direct(federation.clients(tmp_path)))
        splits.append(job.state.alignment.split)
    assert np.array_equal(*splits)


def test_a_real_node_refuses_a_run_whose_noise_comes_from_the_seed(nodes):
    clients = {node["party"]: deployed_party(node) for node in nodes}
    with pytest.raises(PartyError, match="a real node, and the run is a simulation"):
        lenders().job(alignment="psi", **PRIVATE).step(direct(clients))


def tampering(clients, kind, change):
    """Change the telco's requests, or its replies, of one kind."""
    exchange = direct(clients)

    def tampered(packets):
        instruction = m.Instruction.unpack(packets["telco"])
        if isinstance(instruction.request, kind):
            change(instruction.request)
        answers = dict(exchange(packets | {"telco": instruction.pack()}))
        if isinstance((answer := m.Answer.unpack(answers["telco"])).reply, kind):
            change(answer.reply)
        return answers | {"telco": answer.pack()}

    return tampered


def setting(name, change):
    return lambda record: setattr(record, name, change(getattr(record, name)))


@pytest.mark.parametrize(
    ("kind", "change", "cause"),
    [
        (m.Welcome, setting("public_key", lambda _: None), "no public key"),
        (m.Prepare, lambda r: setattr(r.keys["bank"], "key", "00" * 32), "'bank' is no use"),
        (m.Prepare, lambda r: setattr(r.keys["telco"], "key", "11" * 32), "changed on the way"),
        (m.Prepare, setting("keys", lambda _: {}), "before the parties had agreed"),
        (m.Prepared, setting("bands", lambda bands: bands[1:]), "malformed bands"),
        (m.Reblind, lambda r: r.bands["bank"].fill(0), "not points"),
        (m.Reblinded, lambda r: r.bands.pop("bank"), "malformed bands"),
        (m.SumPads, setting("public_key", lambda key: key[:-999]), "PublicKey is not"),
        (m.SumPads, setting("pads", np.zeros_like), "Ciphertext is not"),
        (m.PadSums, setting("products", lambda c: c[..., :-1]), "cannot be used"),
        (m.ScorecardRound, setting("offsets", lambda sums: sums + 2**44), "came back damaged"),
        (m.MaskedLogits, setting("masked", lambda m: m.astype(float)), "instead of uint64"),
        (m.GetPoints, lambda r: setattr(r.masking, "rows", 3), "do not fit them"),
        (m.Points, lambda r: r.reasons.slots.fill(50), "do not fit its columns"),
    ],
)
def test_a_malformed_key_ciphertext_or_sum_gets_a_clear_error(tmp_path, kind, change, cause):
    federation = lenders(200)
    with pytest.raises(PartyError, match=f"'telco': .*{cause}"):
        federation.job(rounds=1, **PRIVATE).run(
            tampering(federation.clients(tmp_path), kind, change)
        )


def test_a_sketch_key_authenticates_the_public_keys(tmp_path):
    federation, key = lenders(200), tmp_path / "key"
    key.write_text("a secret that the parties have shared")
    clients = federation.clients(
        tmp_path, **{party: {"sketch_key": key} for party in federation.tables}
    )
    (job := federation.job(rounds=1, **PRIVATE)).run(direct(clients))
    assert job.results().overlaps["feature"].tolist() == ["income", "salary"]
    theirs = masks.public_key(masks.Key(b"the server's own key, of 32 byte")).hex()
    swap = tampering(clients, m.Prepare, lambda r: setattr(r.keys["bank"], "key", theirs))
    with pytest.raises(PartyError, match="'bank' is not signed"):
        federation.job(**PRIVATE).run(swap)


def test_a_policy_limits_the_methods_and_the_reasons(tmp_path):
    federation = lenders(200)
    policy = Policy(plain_ids=True, max_k=2)
    exchange = direct(federation.clients(tmp_path, telco={"policy": policy}))
    with pytest.raises(PartyError, match=r"`methods`.*the fast method, only scorecard"):
        federation.job().run(exchange)
    with pytest.raises(PartyError, match=r"`max-k`.*at most 2"):
        federation.job(**PRIVATE).run(exchange)
    (job := federation.job(method="scorecard", rounds=2, cutoff=0.1)).run(exchange)
    assert job.results().metrics["k"] == job.results().notices["rank"].max() == 2
    with pytest.raises(PartyError, match=r"`max-k`.*more than 2 reasons"):
        Explaining(job.state.model, None, 3).run(exchange)
    assert "under a mask" in forecast(policy, keyed=False, opted_out=0)["outputs"]
    three = m.GetWording(ids=["c1"], cited=np.array([[0, 0], [0, 1], [0, 2]]))
    with pytest.raises(MIVFLError, match=r"`max-k`.*more than 2 reasons in a notice"):
        policy.admit(three, by_position=False, keyed=False)


@pytest.mark.usefixtures("inside_a_run")
def test_a_node_with_no_policy_trains_the_default_and_refuses_fast(nodes, tmp_path):
    labels, parties = lenders().labels, ["bank", "telco", "bureau"]
    with pytest.raises(MIVFLError, match=r"label-epsilon.*'scorecard'"):
        MIVFLStrategy(labels, "y", parties, settings=Settings(method="fast"))
    nodes = [{key: value for key, value in node.items() if key != "policy"} for node in nodes]
    fast = Settings(method="fast", label_epsilon="off")
    with pytest.raises(
        PartyError, match=r"`methods`.*only scorecard.*discloses the training labels"
    ):
        MIVFLStrategy(labels, "y", parties, settings=fast).start(Grid(nodes))
    result = MIVFLStrategy(labels, "y", parties, settings=Settings(k=3)).start(Grid(nodes))
    assert result.metrics["test"]["all_features"]["auroc"] > 0.85
    result.save(tmp_path / "run")
    ids = result.predictions["id"]
    assert_same(MIVFLStrategy.from_run(tmp_path / "run", ids=ids).start(Grid(nodes)), result)
