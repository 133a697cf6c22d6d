"""How far each feature moves a prediction, and an explainer that learns to say so.

Gains are in the same units at every party, so normalising them over all parties gives
the paper's Eq. 2, p(x_m,i) = p(x_m,i | x_m) p(x_m), with no further exchange.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from mivfl_flwr.methods.networks.binned import BinnedPredictor
from mivfl_flwr.methods.networks.descent import minimise
from mivfl_flwr.methods.networks.layers import Explainer, Swaps, TablePredictor
from mivfl_flwr.methods.networks.objectives import log_odds
from mivfl_flwr.methods.networks.rows import CHUNK, Rows
from mivfl_flwr.methods.networks.tensors import spread

FEWEST_ROWS = 2048
MOST_PAIRS = 40_000  # (row, feature) pairs whose gain is measured
MOST_FEATURES = 32  # of them in one row
BLOCK = 8192  # rows
SWAPS = 3072  # redrawn rows at a time: fewer cost more calls, and more leave the cache


@dataclass(frozen=True)
class Background:
    """B typical values of each feature, which stand for "drawn from another row"."""

    inputs: Tensor  # (B, P)
    weights: Tensor  # (B, d): each feature's weights sum to one


@dataclass(frozen=True)
class Verdicts:
    """How each row's verdict depends on one party's outputs.

    With several classes the verdict is a class's log-odds, which is far from linear: another
    class may take over. So it is worked out from the joint logits, if those are given.
    """

    sensitivity: Tensor  # (n, C + E): its gradient
    logits: Tensor | None = None  # (n, C)
    jacobian: Tensor | None = None  # (n, C, 1 + E): by the party's own logit, and its embedding
    classes: Tensor | None = None  # (n,)

    def drop(self, rows: Tensor, drops: Tensor) -> Tensor:
        """Return how far some rows' verdicts drop (m, B) with their outputs (m, B, C + E)."""
        if self.logits is None or self.jacobian is None or self.classes is None:
            return drops.bmm(self.sensitivity[rows, :, None])[..., 0]
        logits, jacobian = self.logits[rows, None], self.jacobian[rows].mT
        width = logits.shape[2]
        moved = drops[..., :width] * jacobian[:, :1] + drops[..., width:].bmm(jacobian[:, 1:])
        classes = self.classes[rows, None]
        return log_odds(logits, classes) - log_odds(logits - moved, classes)


@torch.no_grad()
def gains_and_effects(
    predictor: nn.Module, rows: Rows, verdicts: Verdicts, background: Background, wanted: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the root mean square and the mean of v(x) - v(x with feature i redrawn).

    Both results are (n, d), and zero outside the boolean `wanted` (n, d).
    """
    squares, effects = torch.zeros_like(rows.mask), torch.zeros_like(rows.mask)
    wanted, features = wanted & (rows.mask > 0), range(rows.mask.shape[1])
    places = [(rows.groups == feature).nonzero()[:, 0] for feature in features]
    draws = [background.weights[:, feature].nonzero()[:, 0] for feature in features]
    for start in range(0, len(rows), BLOCK):
        swaps = _swaps(predictor, rows[start : start + BLOCK])
        for feature in wanted[start : start + BLOCK].any(0).nonzero()[:, 0].tolist():
            values = background.inputs[draws[feature][:, None], places[feature]]
            weights = background.weights[draws[feature], feature]
            chosen = wanted[start : start + BLOCK, feature].nonzero()[:, 0]
            for chunk in chosen.split(SWAPS // len(weights)):
                change = verdicts.drop(
                    start + chunk, swaps(chunk, places[feature], values, weights)
                )
                squares[start + chunk, feature] = change.square() @ weights
                effects[start + chunk, feature] = change @ weights
    return squares.sqrt(), effects


def _swaps(predictor: nn.Module, rows: Rows) -> Swaps:
    if isinstance(predictor, TablePredictor | BinnedPredictor):
        return predictor.swapped(rows.visible(), rows.mask)
    outputs = rows.outputs(predictor)

    def drops(chunk: Tensor, places: Tensor, values: Tensor, weights: Tensor) -> Tensor:
        redrawn = rows[chunk.repeat_interleave(len(values))]
        redrawn.inputs[:, places] = values.repeat(len(chunk), 1)
        return outputs[chunk, None] - redrawn.outputs(predictor).view(len(chunk), len(values), -1)

    return drops


def first_order(predictor: nn.Module, rows: Rows, sensitivity: Tensor) -> Tensor:
    """Return the size of each feature's effect, from the slope by its mask: (n, d).

    One backward pass scores all of a text's words, where an explainer would have to learn each.
    """
    slopes = [rows.mask[:0]]
    for start in range(0, len(rows), CHUNK):
        own = rows[start : start + CHUNK]
        mask = own.mask.clone().requires_grad_()
        verdicts = predictor(own.visible(), mask) * sensitivity[start : start + CHUNK]
        slopes += torch.autograd.grad(verdicts.sum(), mask)
    return torch.cat(slopes).abs() * rows.mask


def explainer_inputs(predictor: nn.Module, rows: Rows) -> Tensor:
    if isinstance(predictor, BinnedPredictor):
        return rows.outputs(predictor.summary)
    return rows.visible()


def fit_explainer(
    explainer: Explainer,
    predictor: nn.Module,
    rows: Rows,
    sensitivity: Tensor,
    background: Background,
    steps: int,
) -> None:
    """Fit an explainer to the predictor's gains, by a Poisson loss on its log scores.

    The sensitivity is an input too: it tells the explainer when another party's column
    has switched this party's off.
    """
    rows, sensitivity = _examples(rows, sensitivity)
    draw = torch.rand_like(rows.mask)
    measured = (draw.argsort(1) < MOST_FEATURES) & (rows.mask > 0)
    gains, _ = gains_and_effects(predictor, rows, Verdicts(sensitivity), background, measured)
    means = gains.sum(0) / measured.sum(0).clamp_min(1) + 1e-9
    # Weak features get some of the effort: their order decides the end of every list.
    weights = measured / (means * means.mean()).sqrt()

    explainer.centre.copy_(sensitivity.mean(0))
    explainer.scale.copy_(spread(sensitivity))
    explainer.offset.copy_(means.log())
    inputs = explainer_inputs(predictor, rows)

    def loss(batch: Tensor) -> Tensor:
        log_scores: Tensor = explainer(inputs[batch], sensitivity[batch])
        return (weights[batch] * (log_scores.exp() - gains[batch] * log_scores)).mean()

    minimise(explainer, loss, rows=len(rows), batch=128, steps=steps, rate=0.01)


def _examples(rows: Rows, sensitivity: Tensor) -> tuple[Rows, Tensor]:
    """Thin a large table, or fill out a small one with blends of its rows."""
    if len(rows) >= FEWEST_ROWS:
        kept = torch.randperm(len(rows))[: MOST_PAIRS // min(rows.mask.shape[1], MOST_FEATURES)]
        return rows[kept], sensitivity[kept]
    positions = torch.arange(FEWEST_ROWS) % len(rows)
    copies, donors = rows[positions], rows[torch.randint(len(rows), (FEWEST_ROWS,))]
    swapped = torch.rand_like(copies.mask) < 0.3
    swapped[: len(rows)] = False
    blended = torch.where(swapped[:, rows.groups], donors.inputs, copies.inputs)
    return replace(copies, inputs=blended), sensitivity[positions]
