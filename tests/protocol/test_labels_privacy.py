"""All that a scorecard's parties receive of the labels is covered by the stated ε."""

import numpy as np
import pytest

from mivfl_flwr import MIVFLError, Reading, Settings
from mivfl_flwr.crypto.keys import Key
from mivfl_flwr.local import direct
from mivfl_flwr.methods.scorecard import privacy, queries
from mivfl_flwr.methods.scorecard.party.planning import queries_of
from mivfl_flwr.methods.scorecard.party.training import noisy_sums
from mivfl_flwr.methods.scorecard.server import amounts, books, noise
from mivfl_flwr.methods.scorecard.server.ledger import Ledger
from mivfl_flwr.party.data.tables import TableData
from mivfl_flwr.party.keyring import PartySecret
from mivfl_flwr.party.state import PartyState
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server.jobs.training import Training
from strategies.checkpoints import Checkpoint
from tests.support import Federation, Tap, assert_same, coin, lenders

CIPHERTEXT = {"blinded", "bands", "public_key", "pads", "padded", "offsets", "receipt", "keys"}


def with_labels(kind):
    if kind == "pairs":
        own = dict(
            zip("ab", (random := np.random.default_rng(0)).normal(size=(2, 4000)), strict=True)
        )
        return Federation.of(coin(random, 3 * own["a"] * own["b"]), bank=own)
    federation = lenders(300)
    y, random = federation.labels["y"] == "default", np.random.default_rng(0)
    labels = {
        "words": federation.labels["y"],
        "classes": np.where(y, "a", random.choice(["b", "c"], 300)),
        "counts": 1.0 * np.random.default_rng(1).poisson(0.5 + y),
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
        self.job = federation.job(method="scorecard", rounds=4, **settings)
        self.job.state.model.id, self.job.state.secret = "0" * 16, "00" * 32
        for party in federation.tables:
            PartySecret(key=party.encode().hex()).save(folder / party / "secret.safetensors")
        self.job.run(tap := Tap(federation.clients(folder)))
        self.plain, self.sums, self.designs, self.openings = [], {}, {}, {}
        training = self.job.state.training
        self.taught = np.array(training.ids)[training.is_train].tolist()
        for party, table in federation.tables.items():
            model = PartyState(folder / party, "0" * 16, party).model()
            inputs = TableData(table, "id").encode(model.encoders, self.taught)
            for first in (True, False):
                asked, at = queries_of(model, inputs, first=first), (party, first)
                rounds = [
                    r
                    for r in tap.requests(party)
                    if isinstance(r, m.ScorecardRound) and r.first == first
                ]
                self.designs[at] = (asked.factors[0] @ asked.factors[1]).toarray()
                self.sums[at] = np.array([noisy_sums(r, model, asked) for r in rounds])
                self.openings[at] = rounds[0]
            self.plain += [
                {name: value for name, value in request if name not in {*CIPHERTEXT, "masking"}}
                for request in tap.requests(party)
            ]

    def assert_same(self, other):
        for ours, theirs in zip(self.plain, other.plain, strict=True):
            np.testing.assert_equal(ours, theirs)
        np.testing.assert_equal(self.sums, other.sums)


@pytest.mark.parametrize("kind", ["words", "classes", "amounts"])
def test_another_label_in_a_held_out_row_changes_nothing_at_any_party(tmp_path, kind):
    federation = with_labels(kind)
    usual = View(federation, tmp_path / "usual", validation_share=0.2)
    training = usual.job.state.training
    for id_ in (training.ids[training.is_train.argmin()], usual.job.state.explained.ids[0]):
        View(changed(federation, id_), tmp_path / id_, validation_share=0.2).assert_same(usual)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("words", {}),
        ("words", {"weights": "w", "label_epsilon": 2}),
        ("classes", {}),
        ("pairs", {"label_epsilon": 4}),
        ("amounts", {"label_bounds": [45, 65]}),
        ("counts", {"label_bounds": [0, 4], "link": "log"}),
    ],
)
def test_another_training_label_is_the_same_to_the_parties_as_a_small_shift_of_the_noise(
    tmp_path, monkeypatch, kind, settings
):
    """That is the Gaussian mechanism's proof, and the shift's length over the noise is its μ."""
    federation, means, real_mean = with_labels(kind), [], books.Books.mean
    for module in (noise, books):
        monkeypatch.setattr(module, "digest", lambda *_: "")  # so all runs draw the same noise

    def mean(self, values, span):
        """Give every run the first one's means, and keep what its own would have been."""
        means[-1].append(real_mean(self, values, span) / self.blur(span))
        return means[0][len(means[-1]) - 1] * self.blur(span)

    def lasting(state, party):
        recorded[party, first := state.stage < 4] = state.scorecard.precisions[party]
        return state.scorecard.noise[party] + shifts.get((party, first), 0)

    def view(tables):
        means.append([])
        return View(tables, tmp_path / str(len(means)), **settings)

    monkeypatch.setattr(books.Books, "mean", mean)
    monkeypatch.setattr(noise, "lasting", lasting)
    shifts, recorded = {}, {}
    usual = view(federation)
    state, precisions = usual.job.state, dict(recorded)
    # The heaviest row, or else the validation row, which is learnt from too, with the lowest label.
    order = [-state.scorecard.targets[:, 0], state.training.is_validation, state.scorecard.weights]
    row = np.lexsort(order)[-1]
    other = changed(federation, usual.taught[row])
    for first in (True, False):  # the second release's sums depend on what the first's showed
        unshifted = view(other)
        for at in ((party, first) for party in federation.tables):
            shifts[at] = usual.sums[at][0] - unshifted.sums[at][0]
            assert np.linalg.matrix_rank(np.c_[shifts[at], usual.designs[at][row]]) == 1
    view(other).assert_same(usual)

    epsilon = usual.job.results().metrics["privacy"]["label_epsilon"]
    assert epsilon == settings.get("label_epsilon", 8)
    spent = sum(((a - b) ** 2).sum() for a, b in zip(means[0], means[-1], strict=True))
    spent += amounts.SIZES * privacy.cost_of(epsilon) * ("label_bounds" in settings)
    for (party, first), shift in shifts.items():
        # The second release's precision includes the first's, for the sums that it revises.
        revision = usual.openings[party, False].revision
        counted = slice(len(revision) if first and revision is not None else 0, None)
        spent += (precisions[party, first][:, None] * shift**2)[counted].sum()
    assert 0.1 < spent / privacy.cost_of(epsilon) <= 1
    assert kind != "pairs" or len(usual.job.state.scorecard.wishes["bank"].sizes) == 3


def test_the_sums_have_the_stated_noise_and_steps_differ_by_noise_of_their_own(tmp_path):
    view = View(with_labels("words"), tmp_path)
    state, lasting, passing = view.job.state, [], []
    residuals = state.training.targets[state.training.is_train] - state.scorecard.mean
    for party, final in state.scorecard.noise.items():
        exact = view.designs[party, True].T @ residuals / queries.UNIT
        errors, stated = view.sums[party, True][0] - exact, view.openings[party, True].noise
        passing += [*(errors + view.openings[party, False].revision - final)]
        lasting += [
            [*errors[:, 0] / stated],
            [*final[:, 0] * state.scorecard.precisions[party] ** 0.5],
        ]
        assert stated.min() > (10 * 3 / privacy.cost_of(8)) ** 0.5  # ten columns share a third
    assert np.std(passing) == pytest.approx(noise.STEP_NOISE, rel=0.3)
    for release in (lasting[::2], lasting[1::2]):
        assert np.concatenate(release).std() == pytest.approx(1, rel=0.3)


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
