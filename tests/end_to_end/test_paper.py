"""MI-VFL as published."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from mivfl_flwr.local import direct
from mivfl_flwr.methods.networks import descent, game, selection
from mivfl_flwr.methods.networks.head import Head
from mivfl_flwr.methods.networks.layers import Explainer
from mivfl_flwr.methods.networks.party.builder import NetworkBuilder
from mivfl_flwr.methods.networks.rows import Rows
from mivfl_flwr.methods.networks.server import joining
from mivfl_flwr.methods.networks.tensors import repeatable
from mivfl_flwr.methods.paper.server.game import SAMPLERS, TEMPERATURE, PlayGame
from mivfl_flwr.party.state import PartyState
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.seeds import derive
from tests.support import Federation, coin, lenders, noise


def one_graph(job, folder):
    """Compute the next step of the game on pooled tensors, as if there were no parties.

    Returns the gradients of the two heads, then of each party's three networks.
    """
    state, model = job.state, job.state.model
    rows, networks, data = job.stage.rows(state), [], []
    for party in model.parties:
        stored = PartyState(folder / party, model.id, party)
        snapshot, prepared = stored.before(state.step), stored.rows()
        builder = NetworkBuilder(snapshot.best)
        names = (m.SELECTED, m.UNSELECTED, m.EXPLAINER)
        networks.append({name: builder.network(name, snapshot.latest[name]) for name in names})
        data.append(builder.rows(prepared.inputs[rows]))

    local = [
        own[m.EXPLAINER](x.visible(), x.inputs[:, :0]).masked_fill(x.mask == 0, -1e9).softmax(1)
        for own, x in zip(networks, data, strict=True)
    ]
    shares = torch.tensor(state.training.shares[rows])
    importance = torch.cat([p * shares[:, [i]] for i, p in enumerate(local)], 1)
    with repeatable(derive(model.settings.seed, "gumbel", state.round // 2)):
        mask = SAMPLERS[model.settings.sampler](
            joining.by_slot(model, importance).log(), model.k, TEMPERATURE
        )

    heads, losses = {}, {}
    measure = cross_entropy if model.target.logits > 1 else binary_cross_entropy_with_logits
    for name, shown in [(m.SELECTED, mask), (m.UNSELECTED, 1 - mask)]:
        outputs = [
            own[name](x.inputs * (x.mask * r)[:, x.groups], x.mask * r)
            for own, x, r in zip(
                networks, data, joining.by_party(model, shown).values(), strict=True
            )
        ]
        heads[name] = joining.head(model, state.training.descent.networks[name])
        losses[name] = measure(heads[name](outputs), torch.tensor(state.training.targets[rows]))
    gap = losses[m.SELECTED] - losses[m.UNSELECTED]
    losses[m.EXPLAINER] = losses[m.SELECTED] + 0.7 * (gap.relu() if model.settings.hinge else gap)
    return [
        gradient_of(losses[name], module)
        for group in (heads, *networks)
        for name, module in group.items()
    ]


def gradient_of(loss, module):
    parts = torch.autograd.grad(loss, [*module.parameters()], retain_graph=True)
    return torch.cat([part.ravel() for part in parts])


@pytest.mark.parametrize(
    ("classes", "settings"),
    [
        (2, {}),
        (2, {"sampler": "maximum", "contributions": "per-row", "hinge": True, "warm_start": False}),
        (3, {"head": "interaction"}),
    ],
)
def test_a_federated_step_has_the_gradients_of_one_graph(tmp_path, monkeypatch, classes, settings):
    federation = lenders()
    if classes == 3:
        federation.labels.loc[::3, "y"] = "late"
    job = federation.job(method="paper", k=3, steps=12, adversary_weight=0.7, **settings)
    exchange = direct(federation.clients(tmp_path))
    while not (isinstance(job.stage, PlayGame) and job.state.round == 5):
        job.step(exchange)
    expected, applied = one_graph(job, tmp_path), []

    def recording(module, loss, *rest):
        applied.append(gradient_of(loss, module))
        return descent.step_once(module, loss, *rest)

    monkeypatch.setattr("mivfl_flwr.methods.networks.party.backpropagation.step_once", recording)
    monkeypatch.setattr("mivfl_flwr.methods.networks.server.minibatches.step_once", recording)
    for _ in range(2):
        job.step(exchange)

    assert len(applied) == 2 + 3 * 3
    for found, wanted in zip(applied, expected, strict=True):
        assert wanted.norm() > 0
        assert (found - wanted).norm() < 1e-3 * wanted.norm()


def test_the_game_finds_planted_columns_and_its_model_explains_again(tmp_path):
    federation = lenders(1500)
    job = federation.train(tmp_path, method="paper", k=3, steps=150, judge=False)
    results = job.results()
    assert results.explanations["feature"].isin(["debt", "plan", "score"]).mean() > 0.9
    assert results.metrics["test"]["selected"]["auroc"] > 0.9
    assert results.metrics["round_trips"] <= 3 * 150 + 6
    again = federation.explain(tmp_path, job.state.model, results.predictions["id"][::-2])
    expected = results.explanations[results.explanations["id"].isin(again.predictions["id"])]
    pd.testing.assert_frame_equal(again.explanations, expected.reset_index(drop=True))


@pytest.mark.parametrize("method", ["fast", "paper"])
def test_either_suppression_stops_a_shared_column_being_named_twice(tmp_path, method):
    random = np.random.default_rng(0)
    a, b, shared = (
        noise(random, 1500, "a", 3),
        noise(random, 1500, "b", 3),
        random.normal(size=1500),
    )
    y = coin(random, 4 * shared + a["a0"])
    federation = Federation.of(y, a={**a, "shared": shared}, b={**b, "shared": shared})
    twice, listed = {}, {}
    for suppression in ("none", "sketches", "adversarial"):
        settings = {"method": method, "suppression": suppression, "k": 2}
        settings |= {"steps": 150 if suppression == "adversarial" else 50}
        settings |= {"judge": False, "rounds": 10, "masked_rounds": 1}
        results = federation.train(tmp_path, **settings).results()
        named = results.explanations.query("feature == 'shared'").groupby("id").size()
        assert len(named) > 0.95 * len(results.predictions)
        twice[suppression], listed[suppression] = (named > 1).mean(), results.overlaps
    assert twice["none"] > 0.5
    assert twice["sketches"] == 0
    assert twice["adversarial"] < 0.05
    assert listed["none"].empty
    for suppression in ("sketches", "adversarial"):
        assert list(listed[suppression]["feature"]) == ["shared", "shared"]
        assert listed[suppression]["kept"].sum() == 1


def test_marginal_contributions_follow_definition_1():
    helpful, idle, harmful = torch.tensor([[[2.0], [-2.0]], [[0.0], [0.0]], [[-1.0], [1.0]]])
    targets = torch.tensor([[1.0], [-1.0]])  # met exactly by the sum of the three
    found = game.marginal_contributions(
        Head(3, 1, 0), [helpful, idle, harmful], "regression", targets
    )
    assert found.tolist() == [[2.0, 0.0, 0.5]] * 2
    assert game.shares(torch.tensor([3.0, -1.0, 1.0])) == pytest.approx([0.75, 0, 0.25], abs=1e-3)


def test_the_published_sampler_opens_fewer_than_k_features():
    log_scores = torch.tensor([0.7, 0.1, 0.1, 0.05, 0.05]).log().repeat(2000, 1)
    with repeatable(0):
        repaired = selection.relaxed_by_threshold(log_scores, 3, 0.01)
        published = selection.relaxed_by_maximum(log_scores, 3, 0.01)
    assert ((repaired > 0.5).sum(1) == 3).all()
    distinct = (1 - (1 - log_scores[0].exp()) ** 3).sum()
    assert published.sum(1).mean().item() == pytest.approx(distinct.item(), abs=0.06)


def test_no_explainer_can_make_up_for_a_suppressed_column():
    explainer = Explainer(torch.arange(2), 0)
    explainer.layers[-1].bias.data = torch.tensor([1e6, -1e6])  # all that it can do for the first
    rows = Rows(torch.zeros(1, 2), torch.ones(1, 2), torch.arange(2))
    weights = game.log_suppression(torch.tensor([[5.0, -5.0]]))
    first, second = (game.local_importance(explainer, rows) + weights)[0]
    assert first < second + np.log(game.SMALLEST_SHARE)
