"""All that a scorecard's parties receive of the labels is covered by the stated ε."""

import numpy as np
import pytest

from mivfl_flwr import MIVFLError, Reading, Settings
from mivfl_flwr.crypto.keys import Key
from mivfl_flwr.local import direct
from mivfl_flwr.methods.scorecard import privacy, queries
from mivfl_flwr.methods.scorecard.party.reasons import unmuted
from mivfl_flwr.methods.scorecard.party.training import noisy_sums
from mivfl_flwr.methods.scorecard.server import noise
from mivfl_flwr.methods.scorecard.server.ledger import Ledger
from mivfl_flwr.party.data.tables import TableData
from mivfl_flwr.party.keyring import PartySecret
from mivfl_flwr.party.state import PartyState
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server.pipelines import Training
from strategies.checkpoints import Checkpoint
from tests.support import Federation, Tap, assert_same, lenders

CIPHERTEXT = {"blinded", "bands", "public_key", "pads", "padded", "offsets", "receipt", "keys"}


def with_labels(kind):
    federation = lenders(300)
    y, random = federation.labels["y"] == "default", np.random.default_rng(0)
    labels = {
        "words": federation.labels["y"],
        "classes": np.where(y, "a", random.choice(["b", "c"], 300)),
        "amounts": 50 + 10 * y + random.normal(size=300),
    }
    federation.labels = federation.labels.assign(y=labels[kind], w=random.lognormal(size=300))
    return federation


def changed(federation, id_):
    """Return the same tables, with one label as far from its own as it can be."""
    labels = federation.labels.copy()
    own = labels.loc[labels["id"] == id_, "y"].item()
    other = 1e6 if isinstance(own, float) else min(set(labels["y"]) - {own})
    labels.loc[labels["id"] == id_, "y"] = other
    return Federation(labels, federation.tables)


class View:
    """A recorded training, and all that its parties can read in it."""

    def __init__(self, federation, folder, **settings):
        self.job = federation.job(method="scorecard", rounds=3, **settings)
        self.job.state.model.id, self.job.state.secret = "0" * 16, "00" * 32
        for party in federation.tables:
            PartySecret(key=party.encode().hex()).save(folder / party / "secret.safetensors")
        self.job.run(tap := Tap(federation.clients(folder)))
        self.plain, self.sums, self.designs = [], {}, {}
        training = self.job.state.training
        self.taught = np.array(training.ids)[training.is_train].tolist()
        for party, table in federation.tables.items():
            model = PartyState(folder / party, "0" * 16, party).model()
            inputs = unmuted(model, TableData(table, "id").encode(model.encoders, self.taught))
            asked = queries.Queries(model.bins, inputs)
            self.designs[party] = (asked.factors[0] @ asked.factors[1]).toarray()
            rounds = [r for r in tap.requests(party) if isinstance(r, m.ScorecardRound)]
            self.sums[party] = np.array([noisy_sums(r, model, asked) for r in rounds])
            self.plain += [
                {name: value for name, value in request if name not in {*CIPHERTEXT, "masking"}}
                for request in tap.requests(party)
            ]

    def assert_same(self, other):
        for ours, theirs in zip(self.plain, other.plain, strict=True):
            np.testing.assert_equal(ours, theirs)
        np.testing.assert_equal(self.sums, other.sums)


@pytest.mark.parametrize("kind", ["words", "classes", "amounts"])
def test_another_label_in_a_validation_or_test_row_changes_nothing_at_any_party(tmp_path, kind):
    federation = with_labels(kind)
    usual = View(federation, tmp_path / "usual")
    training = usual.job.state.training
    for id_ in (training.ids[training.is_train.argmin()], usual.job.state.explained.ids[0]):
        View(changed(federation, id_), tmp_path / id_).assert_same(usual)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("words", {}),
        ("words", {"weights": "w", "label_epsilon": 2}),
        ("classes", {}),
        ("amounts", {"label_bounds": [45, 65]}),
    ],
)
def test_another_training_label_is_the_same_to_the_parties_as_a_small_shift_of_the_noise(
    tmp_path, monkeypatch, kind, settings
):
    """That is the Gaussian mechanism's proof, and the shift's length over the noise is its μ."""
    federation, means, real_mean = with_labels(kind), [], noise._mean
    monkeypatch.setattr(noise, "digest", lambda *_: "")  # so both runs draw the same noise

    def mean(state, books, cost, span, values, *what):
        deviation = span * state.scorecard.weights.max() / cost**0.5 / state.model.rows
        means.append((real_mean(state, books, cost, span, values, *what), deviation))
        return means[(len(means) - 1) % (1 + (kind == "amounts"))][0]

    monkeypatch.setattr(noise, "_mean", mean)
    usual, real_lasting, shifts = (
        View(federation, tmp_path / "usual", **settings),
        noise.lasting,
        {},
    )
    fit = usual.job.state.scorecard
    row = int(fit.weights.argmax())
    other = changed(federation, usual.taught[row])
    unshifted = View(other, tmp_path / "unshifted", **settings)
    for party, sums in usual.sums.items():
        shifts[party] = sums[0] - unshifted.sums[party][0]
        assert np.linalg.matrix_rank(np.c_[shifts[party], usual.designs[party][row]]) == 1
    spent = sum((shift**2).sum() for shift in shifts.values()) / fit.noise**2
    half = len(means) // 2
    for (before, deviation), (after, _) in zip(means[:half], means[half:], strict=True):
        spent += ((after - before) ** 2).sum() / deviation**2
    epsilon = usual.job.results().metrics["privacy"]["label_epsilon"]
    assert epsilon == settings.get("label_epsilon", 8)
    assert 0.1 < spent / privacy.cost_of(epsilon) <= 1
    monkeypatch.setattr(noise, "lasting", lambda s, party: real_lasting(s, party) + shifts[party])
    View(other, tmp_path / "shifted", **settings).assert_same(usual)


def test_the_sums_have_the_stated_noise_and_steps_differ_by_noise_of_their_own(tmp_path):
    view = View(with_labels("words"), tmp_path)
    state, errors = view.job.state, []
    residuals = state.training.targets[state.training.is_train] - state.scorecard.mean
    for party, design in view.designs.items():
        exact = design.T @ residuals / (queries.BIN_SCALE * queries.MIX_SCALE)
        errors.append((view.sums[party][0] - exact - noise.lasting(state, party)).ravel())
        assert noise.lasting(state, party).std() == pytest.approx(state.scorecard.noise, rel=0.5)
    assert np.concatenate(errors).std() == pytest.approx(noise.STEP_NOISE, rel=0.3)
    assert state.scorecard.noise > 10**0.5 / privacy.cost_of(8) ** 0.5  # for its ten columns


def test_weights_that_follow_the_class_reach_no_party_and_move_only_the_base(tmp_path):
    federation = with_labels("words")
    federation.labels["w"] = np.where(federation.labels["y"] == "default", 1, 10)
    usual, weighted = (
        View(federation, tmp_path / "a", positive="default"),
        View(federation, tmp_path / "b", positive="default", weights="w"),
    )
    np.testing.assert_equal(usual.sums, weighted.sums)
    assert usual.job.state.model.base[0] - weighted.job.state.model.base[0] > 1.5


def test_which_of_two_even_classes_is_the_rarer_is_decided_with_noise(tmp_path, monkeypatch):
    federation, chosen = with_labels("words"), set()
    federation.labels["y"] = np.where(np.arange(300) % 2, "left", "right")
    for sign in (-1, 1):
        monkeypatch.setattr(Key, "normal", lambda _, *shape, s=sign: np.full(shape, 8.0 * s))
        job, exchange = federation.job(method="scorecard"), direct(federation.clients(tmp_path))
        while not job.state.model.columns:
            job.step(exchange)
        chosen.add(job.state.model.target.positive)
    assert chosen == {"left", "right"}


def deployed(federation, **settings):
    chosen = Settings(alignment="plain", rounds=2, **settings)
    return Training(federation.labels, "y", [*federation.tables], "id", chosen, deployed=True)


def trained(federation, folder, options=None, **settings):
    (job := deployed(federation, **settings)).run(
        direct(federation.clients(folder, **options or {}))
    )
    return job.results()


def test_a_deployment_spends_only_on_new_sums_and_stops_at_the_budget(tmp_path):
    federation = lenders(200)
    first = trained(federation, tmp_path)
    left = first.metrics["privacy"]["label_epsilon_left"]
    assert left == pytest.approx(
        privacy.epsilon_of(privacy.cost_of(16) - privacy.cost_of(8)), abs=0.02
    )
    assert f"at ε = {left:g}" in str(first.metrics["notes"])
    assert_same(trained(federation, tmp_path), first)
    directed = {"bank": {"reading": Reading(increasing="debt")}}
    again = trained(federation, tmp_path, directed, k=2, cutoff=0.4)
    assert again.metrics["privacy"]["label_epsilon_left"] == left
    elsewhere = trained(federation, tmp_path, label_secret=tmp_path / "other")
    assert not elsewhere.predictions.equals(first.predictions)
    for size in (199, 189):
        trained(Federation(federation.labels[20 : size - 9], federation.tables), tmp_path)
    tap = Tap(federation.clients(tmp_path))
    with pytest.raises(MIVFLError, match=r"label-budget is 16\. What is left allows one with"):
        deployed(Federation(federation.labels[30:], federation.tables)).run(tap)
    assert not any(isinstance(request, m.SumPads) for request in tap.requests("bank"))


def test_a_run_that_resumes_or_starts_again_spends_no_more(tmp_path):
    federation, secret = lenders(200), tmp_path / "secret"
    job = deployed(federation, label_secret=secret)
    while not job.state.training.losses:
        job.step(direct(federation.clients(tmp_path)))
    Checkpoint(tmp_path, job).store()
    spent = Ledger.load(tmp_path / "secret.ledger").costs
    Checkpoint(tmp_path, resumed := deployed(federation, label_secret=secret)).resume()
    assert resumed.state.step == job.state.step
    resumed.run(direct(federation.clients(tmp_path)))
    assert_same(resumed.results(), trained(federation, tmp_path, label_secret=secret))
    assert np.array_equal(Ledger.load(tmp_path / "secret.ledger").costs, spent)


def test_a_scorecard_does_not_resume_a_stored_run_of_fast(tmp_path):
    names = {lenders(100).job(method=name).fingerprint() for name in ("fast", "scorecard")}
    assert len(names) == 2
