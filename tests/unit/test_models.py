import numpy as np
import pytest
import torch
from torch import nn

from mivfl_flwr.methods.networks import gains
from mivfl_flwr.methods.networks import head as heads
from mivfl_flwr.methods.networks.binned import GATES, HIDDEN, BinnedPredictor
from mivfl_flwr.methods.networks.descent import AdamW
from mivfl_flwr.methods.networks.language import WordPairs
from mivfl_flwr.methods.networks.rows import Rows
from mivfl_flwr.methods.networks.selection import gumbel_top_k
from mivfl_flwr.methods.networks.tensors import repeatable
from mivfl_flwr.models.bins import Bins


@pytest.fixture(autouse=True)
def seeded():
    with repeatable(0):
        yield


def test_gumbel_top_k_samples_without_replacement_in_proportion_to_the_scores():
    scores = torch.tensor([6.0, 3.0, 1.0, 0.0]).repeat(20_000, 1)
    assert gumbel_top_k(scores, 1).float().mean(0) == pytest.approx([0.6, 0.3, 0.1, 0], abs=0.01)
    pairs = gumbel_top_k(scores, 2)
    assert (pairs.sum(1) == 2).all()
    assert pairs[:, 2].float().mean() == pytest.approx(0.1 + 0.6 / 4 + 0.3 / 7, abs=0.01)


def test_the_jacobian_predicts_a_small_move_of_one_embedding():
    head, outputs = heads.NetworkHead(2, 3, 4).double(), list(torch.randn(2, 5, 7).double())
    nn.init.normal_(head.gather.weight)
    logits, jacobians = heads.linearise(head, outputs)
    move = 1e-6 * torch.randn(5, 4).double()
    outputs[1][:, 3:] += move
    expected = torch.einsum("nce,ne->nc", jacobians[1], move)
    torch.testing.assert_close(head(outputs) - logits, expected, rtol=1e-3, atol=1e-11)


def test_gains_and_effects_match_a_linear_model_worked_by_hand():
    def predictor(inputs, mask):
        return inputs @ torch.tensor([[2.0], [1.0], [-3.0]])

    rows = Rows(torch.tensor([[1.0, 1.0, 0.0]]), torch.ones(1, 2), torch.tensor([0, 1, 1]))
    background = gains.Background(
        torch.tensor([[0.0, 1.0, 0.0], [4.0, 0.0, 1.0]]), torch.tensor([[0.5, 0.75], [0.5, 0.25]])
    )
    found, effects = gains.gains_and_effects(
        predictor, rows, gains.Verdicts(torch.tensor([[0.5]])), background, rows.mask > 0
    )
    # The first feature changes the verdict by 1 or -3, the second by 0 or 2.
    assert effects[0].tolist() == pytest.approx([-1, 0.5])
    assert found[0].tolist() == pytest.approx([np.sqrt(5), 1])


def binned_predictor(columns):
    bins = Bins.of_numbers(np.linspace(-1, 1, 500), [], 8)
    return BinnedPredictor([bins] * columns, np.zeros(bins.points * columns), 1, 2).double()


def test_a_binned_predictors_quick_effects_are_those_of_scoring_each_row_again():
    with repeatable(0):
        predictor = binned_predictor(3)
        for weight in predictor.parameters():
            nn.init.normal_(weight, std=0.3)
        inputs, typical, slopes = (5 * torch.rand(n, 3).double() for n in (7, 4, 7))
    rows = Rows(inputs, torch.ones_like(inputs), torch.arange(3))
    given = gains.Verdicts(slopes), gains.Background(typical, torch.ones_like(typical) / 4)
    quick, plain = (
        gains.gains_and_effects(own, rows, *given, rows.mask > 0)
        for own in (predictor, predictor.forward)
    )
    assert quick[1].abs().min() > 0
    torch.testing.assert_close(quick, plain)


@torch.no_grad()
def test_one_gate_lets_a_column_switch_another_off_and_turn_it_round():
    predictor = binned_predictor(2)
    read = torch.zeros(3, 2 * predictor.depth).double()
    read[:, 0], read[:, predictor.depth] = 0.7, torch.tensor([5.0, 0.0, -5.0])
    for weight in predictor.parameters():
        weight.zero_()
    predictor.first.weight[0, 0] = predictor.first.weight[GATES, predictor.depth] = 1
    predictor.last.weight[0, HIDDEN] = 1
    logits = predictor.network(read, torch.ones(3, 2))[:, 0]
    assert logits.tolist() == pytest.approx([0.7, 0, -0.7])


def test_a_pair_of_words_counts_in_its_order_and_only_while_both_are_shown():
    numbers = torch.tensor([[4, 9, 0], [0, 4, 9], [9, 4, 0], [4, 9, 0], [4, 0, 9]])
    shown = (numbers > 0).float()
    shown[3, 1] = 0
    with repeatable(0):
        pair, moved, turned, hidden, apart = WordPairs(1000)(numbers, shown).tolist()
    assert pair == moved != turned
    assert hidden == apart == [0, 0] != pair


def test_our_adamw_takes_the_steps_of_torchs():
    ours, theirs = (torch.tensor([1.0, -2.0], requires_grad=True) for _ in range(2))
    optimiser, reference = AdamW([ours], 0.1), torch.optim.AdamW([theirs], 0.05, weight_decay=0.1)
    for _ in range(5):
        optimiser.step((ours**4).sum(), 0.05)
        reference.zero_grad()
        (theirs**4).sum().backward()
        reference.step()
    torch.testing.assert_close(ours, theirs)


def test_the_product_head_is_linear_in_each_partys_outputs_however_far_they_move():
    head, outputs = heads.ProductHead(3, 2, 4).double(), list(torch.randn(3, 5, 6).double())
    nn.init.normal_(head.gather.weight)
    logits, jacobians = heads.linearise(head, outputs)
    move = 10 * torch.randn(5, 4).double()
    outputs[1][:, 2:] += move
    torch.testing.assert_close(
        head(outputs) - logits, torch.einsum("nce,ne->nc", jacobians[1], move)
    )


def test_an_effect_allows_for_another_class_taking_over():
    logits, jacobian = torch.tensor([[4.0, 0.0, -9.0]]), torch.ones(1, 3, 1)
    slope = torch.tensor([[1.0, -1.0, 0.0]])
    verdicts = gains.Verdicts(slope, logits, jacobian, torch.tensor([0]))
    drops = torch.tensor([[[0.0, 2.0, -15.0]]])  # without the value, the third class would win
    assert gains.Verdicts(slope).drop(torch.tensor([0]), drops).item() == -2
    assert verdicts.drop(torch.tensor([0]), drops).item() == pytest.approx(6, abs=0.01)
