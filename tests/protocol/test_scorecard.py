"""What crosses in a scorecard's run, read off the wire."""

import sys

import numpy as np
import pytest
from scipy import stats

from mivfl_flwr import MIVFLError, PartyError, Policy, Settings
from mivfl_flwr.crypto import label_sums, masks
from mivfl_flwr.local import direct
from mivfl_flwr.models import additive, scorecard
from mivfl_flwr.party.app import deployed_party
from mivfl_flwr.party.data.tables import TableData
from mivfl_flwr.party.disclosure import forecast
from mivfl_flwr.party.learners.scorecard import sums_mask, unmuted
from mivfl_flwr.party.state import PartyState
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server.pipelines import Explaining, Training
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
    return [reply.masked for reply in tap.replies(party) if isinstance(reply, m.MaskedLogits)]


def deployed(federation, **settings):
    chosen = Settings(**PRIVATE, alignment="plain", **settings)
    return Training(federation.labels, "y", [*federation.tables], "id", chosen, deployed=True)


def test_a_run_takes_18_round_trips_and_no_array_that_a_party_gets_is_the_labels(run):
    _, _, job, tap = run
    assert job.state.round_trips == 18
    labels = job.state.training.targets[:, 0]
    taught, checked = labels[job.state.training.is_train], 0
    for array in (array for packet in tap.sent["bank"] for array in packet[1:]):
        for truth in (labels, taught):
            if array.size == truth.size and np.ptp(array.astype(float)):
                assert abs(np.corrcoef(array.ravel(), truth)[0, 1]) < 0.85  # a prediction, at most
                checked += 1
    assert checked >= 10
    sent = as_bytes(tap.sent["bank"])
    assert not any(
        taught[:64].astype(kind).tobytes() in sent for kind in ["?", "i1", "i8", "f4", "f8"]
    )
    assert not any(isinstance(request, m.Train) for request in tap.requests("bank"))


def noise_on_sums(federation, folder, job, tap):
    model, training = (
        PartyState(folder / "bank", job.state.model.id, "bank").model(),
        job.state.training,
    )
    inputs = TableData(federation.tables["bank"], "id").encode(model.encoders, training.ids)[
        training.is_train
    ]
    first = next(r for r in tap.requests("bank") if isinstance(r, m.ScorecardRound))
    sums = label_sums.unmask(first.sums, len(inputs), sums_mask(model, inputs, first.receipt))
    bins = additive.Basis(model.bins).matrix(unmuted(model, inputs))
    return sums - bins.T @ training.targets[training.is_train]


def test_the_sums_of_the_labels_reach_a_party_with_the_stated_noise(run):
    first = next(r for r in run[3].requests("bank") if isinstance(r, m.ScorecardRound))
    assert np.std(noise_on_sums(*run)) == pytest.approx(first.noise, rel=0.25)
    assert first.noise >= 1
    assert stats.kstest(first.sums.ravel() / label_sums.MODULUS, "uniform").pvalue > 1e-5


def test_one_partys_reply_is_uniform_and_only_the_sum_of_all_is_a_logit(run):
    tap = run[3]
    for party in tap.sent:
        numbers = np.concatenate(masked(tap, party)).ravel()
        assert stats.kstest(numbers / 2.0**64, "uniform").pvalue > 1e-5
        assert stats.chisquare(np.bincount((numbers % 256).astype(int))).pvalue > 1e-5
    last = [masked(tap, party)[9] for party in tap.sent]
    assert abs(masks.total(last)).max() < 40 * scorecard.FIXED_POINT
    assert np.median(abs(masks.total(last[:2]))) > 2**60


def test_the_sum_in_training_is_noisy_even_without_one_partys_share(run):
    _, _, job, tap = run
    noisy, exact = (masks.total(masked(tap, p)[step] for p in tap.sent) for step in (9, 10))
    noise = noisy[~job.state.training.is_train] / scorecard.FIXED_POINT - exact * scorecard.POINT
    assert noise.std() == pytest.approx(0.3 * 1.5**0.5, rel=0.2)


def test_a_repeated_step_repeats_its_reply_and_either_side_can_restart(tmp_path):
    federation = lenders()
    undisturbed, job = federation.train(tmp_path, **PRIVATE).results(), federation.job(**PRIVATE)
    while not job.done:
        job.state.save(tmp_path / "checkpoint")
        lost = direct(federation.clients(tmp_path))(job.instructions())
        job = federation.job(**PRIVATE)
        job.state = State.load(tmp_path / "checkpoint")
        fresh = job.stage.reply in (m.Welcome, m.EncryptedSums)  # a nonce, and new encryption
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


def test_only_the_reasons_that_won_are_named(run):
    _, _, job, tap = run
    assert sum(len(tap.replies(party)[-1].slots) for party in tap.sent) == len(
        job.results().explanations
    )
    assert all(isinstance(tap.replies(party)[-2], m.Sizes) for party in tap.sent)


def test_noise_comes_from_secrets_and_repeats_only_for_the_same_job(tmp_path):
    federation = lenders()

    def sums(folder, **settings):
        (job := deployed(federation, rounds=1, **settings)).run(direct(federation.clients(folder)))
        return job

    first = sums(tmp_path, label_secret=tmp_path / "one")
    same = sums(tmp_path, label_secret=tmp_path / "one")
    assert_same(same.results(), first.results())
    assert "different sets of sums" not in str(same.results().metrics["notes"])
    assert (
        sums(tmp_path, label_secret=tmp_path / "two").state.scorecard.mean
        != first.state.scorecard.mean
    )
    elsewhere = sums(tmp_path / "other", label_secret=tmp_path / "one")
    assert abs(elsewhere.state.scorecard.logits - first.state.scorecard.logits).mean() > 0.2
    assert "2 different sets of sums" in str(elsewhere.results().metrics["notes"])


def test_a_column_that_is_muted_in_one_run_does_not_show_its_noise_in_the_next(tmp_path):
    federation, noises = lenders(), []
    for keeper in ("bank", "bureau"):
        job, tap = (
            federation.job(rounds=1, keep=[keeper], **PRIVATE),
            Tap(federation.clients(tmp_path)),
        )
        job.run(tap)
        noises.append(noise_on_sums(federation, tmp_path, job, tap).ravel())
    assert abs(np.corrcoef(noises)[0, 1]) < 0.5


def test_another_split_with_the_same_run_of_labels_gets_other_noise(tmp_path):
    federation, noises = Federation.of(np.arange(960) < 288, bank={"kind": np.arange(960) % 12}), []
    for held_out in (0, 1):
        parts = np.array(["train"] * 3 + ["test"], object)
        parts[held_out] = "validation"
        federation.labels["part"] = parts[np.arange(960) // 12 % 4]
        job = federation.job(rounds=1, split_column="part", method="scorecard")
        job.run(tap := Tap(federation.clients(tmp_path)))
        noises.append(noise_on_sums(federation, tmp_path, job, tap))
    assert abs(noises[0] - noises[1]).mean() > 0.3


def test_the_sums_of_two_requests_have_two_masks(tmp_path):
    federation = lenders(200)
    job, exchange = federation.job(**PRIVATE), direct(federation.clients(tmp_path))
    while job.stage.reply is not m.EncryptedSums:
        job.step(exchange)
    key, training = label_sums.LabelKey(), job.state.training
    instruction, sums = m.Instruction.unpack(job.instructions()["bank"]), []
    shape = int(training.is_train.sum()), job.state.scorecard.points["bank"]
    for labels in (np.zeros((shape[0], 1)), np.eye(shape[0], 1)):  # they differ by one row's bins
        instruction.request = m.SumLabels(public_key=key.public, targets=key.encrypt(labels))
        reply = m.Answer.unpack(exchange({"bank": instruction.pack()})["bank"]).reply
        sums.append(key.decrypt(reply.products, *shape, np.zeros(1)))
    assert ((sums[1] - sums[0]) % label_sums.MODULUS > label_sums.SCALE).all()


def test_a_retry_is_refused_if_a_table_without_a_date_has_changed(run):
    federation, folder, job, _ = run
    later = Explaining(job.state.model, job.state.explained.ids, None)
    later.step(exchange := direct(federation.clients(folder)))
    exchange(later.instructions())  # whose answers come too late
    changed = federation.tables | {"bank": federation.tables["bank"].assign(debt=0.0)}
    with pytest.raises(PartyError, match=r"'bank': .*one mask must not cover two answers"):
        later.step(direct(Federation(federation.labels, changed).clients(folder)))
    later.run(exchange)
    assert_same(later.results(), job.results())


def test_a_round_is_not_answered_twice_with_other_weights(tmp_path):
    federation = lenders(200)
    job, clients = federation.job(**PRIVATE), federation.clients(tmp_path)
    while not job.state.training.losses:
        job.step(direct(clients))
    direct(clients)(job.instructions())
    with pytest.raises(PartyError, match="one mask must not cover two answers"):
        job.step(tampering(clients, m.ScorecardRound, setting("left", lambda _: 0)))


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


def test_nothing_leaves_that_the_method_does_not_use(tmp_path):
    federation = lenders()
    federation.job(rounds=2, cutoff=0.5, **PRIVATE).run(tap := Tap(federation.clients(tmp_path)))
    request, reply = tap.requests("bank")[-2], tap.replies("bank")[-2]
    assert reply.sizes[request.flagged].all()
    assert not reply.sizes[~request.flagged].any()
    assert all(feature.amounts is None for feature in tap.replies("bank")[2].features)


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
        (m.ShareKey, lambda r: setattr(r.keys["bank"], "key", "00" * 32), "'bank' is no use"),
        (m.ShareKey, lambda r: setattr(r.keys["telco"], "key", "11" * 32), "changed on the way"),
        (m.Prepare, setting("wrapped", lambda key: key[::-1]), "was altered"),
        (m.Prepare, setting("keys", lambda _: {}), "before the parties had agreed"),
        (m.SumLabels, setting("public_key", lambda key: key[:-9]), "public key is not"),
        (m.SumLabels, setting("targets", np.zeros_like), "ciphertext is not"),
        (m.EncryptedSums, setting("products", lambda c: c[..., :-1]), "cannot be used"),
        (m.ScorecardRound, setting("sums", lambda sums: sums + 2**40), "came back damaged"),
        (m.MaskedLogits, setting("masked", lambda m: m.astype(float)), "instead of uint64"),
        (m.GetOutputs, lambda r: r.masking.nonces.pop("bank"), "needs every party"),
        (m.GetOutputs, lambda r: r.masking.nonces.update(telco="ab" * 32), "lacks a nonce"),
        (m.GetOutputs, setting("masking", lambda _: None), "without masks"),
        (m.NamedReasons, setting("slots", lambda slots: slots + 50), "not those that won"),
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
    swap = tampering(clients, m.ShareKey, lambda r: setattr(r.keys["bank"], "key", theirs))
    with pytest.raises(PartyError, match="'bank' is not signed"):
        federation.job(**PRIVATE).run(swap)


def test_sketches_are_keyed_even_without_a_sketch_key(run, tmp_path):
    federation, _, _, tap = run
    job = federation.job()
    for _ in range(2):
        job.step(public := Tap(federation.clients(tmp_path)))
    ours, theirs = (
        t.replies("bank")[step].features[0].order for t, step in ((tap, 2), (public, 0))
    )
    assert np.unpackbits(ours ^ theirs).mean() == pytest.approx(0.5, abs=0.05)


def test_a_policy_limits_the_methods_and_the_reasons(tmp_path):
    federation = lenders(200)
    policy = Policy(plain_ids=True, methods=["scorecard"], max_k=2)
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
def test_a_deployment_needs_no_epsilon_and_another_method_points_here(nodes, tmp_path):
    labels, parties = lenders().labels, ["bank", "telco", "bureau"]
    with pytest.raises(MIVFLError, match=r"label-epsilon.*'scorecard'"):
        MIVFLStrategy(labels, "y", parties)
    result = MIVFLStrategy(labels, "y", parties, settings=Settings(**PRIVATE)).start(Grid(nodes))
    assert result.metrics["test"]["all_features"]["auroc"] > 0.85
    result.save(tmp_path / "run")
    ids = result.predictions["id"]
    assert_same(MIVFLStrategy.from_run(tmp_path / "run", ids=ids).start(Grid(nodes)), result)


def test_without_seal_the_method_is_refused_and_the_rest_works(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "seal", None)
    with pytest.raises(MIVFLError, match="no wheel for"):
        lenders().job(**PRIVATE)
    assert lenders(200).train(tmp_path, rounds=1, masked_rounds=1, explainer_steps=1).done
