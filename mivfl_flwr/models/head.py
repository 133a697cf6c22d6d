"""Vertical aggregation: the server's head, which joins the parties' outputs, and its fitting."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.functional import silu

from mivfl_flwr.config.settings import Task
from mivfl_flwr.models import objectives
from mivfl_flwr.models.descent import minimise
from mivfl_flwr.models.tensors import spread

HEAD_WIDTH, HEAD_RANK = 32, 16
WEIGHT_RATE = 0.05
LEAST_WEIGHT = 0.1  # a party with no weight would get no gradient, and never recover
STAND_IN_RATE, STAND_IN_DECAY = 0.02, 0.5
HEAD_STEPS = 20
HEAD_RATE = 0.01
# The interaction's weight decay is this over the number of rows, within limits. With less,
# it fits noise and takes over what a sum could do. With much more, it never leaves zero.
HEAD_DECAY, HEAD_DECAY_LIMITS = 10_000.0, (2.5, 7.0)
# A large table may show that one party switches another's columns. That takes a sharp head.
ENTANGLED, SHARP_DECAY = 0.15, 0.5
LARGE = 10_000  # training rows


class Head(nn.Module):
    """The server's aggregation: z = bias + Σ w_m b_m + interaction of embeddings.

    The interaction starts at zero. Its bilinear term finds a product of two parties'
    columns, which an MLP alone can miss. Its factors are bounded: otherwise it invents
    interactions on rows whose outcome is certain, and they show up as false reasons.
    With no embeddings the model is additive.

    A party that lacks a row has outputs of zero. A head that is built for `absence` then
    adds that party's stand-in: new weights for the others' logits, and a term that is
    linear in their embeddings.
    """

    def __init__(self, parties: int, logits: int, embedding: int, absence: bool = False) -> None:
        super().__init__()
        self.logits, self.absence = logits, absence
        if absence:
            inputs = parties + (parties * embedding + 1) * logits
            self.stand_ins = nn.Parameter(torch.zeros(parties, inputs))
        self.weights = nn.Parameter(torch.ones(parties))
        self.bias = nn.Buffer(torch.zeros(logits))
        self.centre = nn.Buffer(torch.zeros(parties * embedding))
        self.scale = nn.Buffer(torch.ones(parties * embedding))
        self.additive = embedding == 0
        if not self.additive:
            self.spread_out = nn.Linear(parties * embedding, HEAD_WIDTH + 2 * HEAD_RANK)
            self.gather = nn.Linear(HEAD_WIDTH + HEAD_RANK, logits)
            nn.init.zeros_(self.gather.weight)
            nn.init.zeros_(self.gather.bias)

    @torch.no_grad()
    def standardise(self, outputs: Sequence[Tensor]) -> None:
        """Read embeddings on the scale that they have now, without changing the function."""
        embeddings = self._embeddings(outputs)
        centre, scale = embeddings.mean(0), spread(embeddings)
        if self.gather.weight.any():
            scale = scale.maximum(self.scale)  # a fading embedding is not worth magnifying
            self.spread_out.bias.addmv_(self.spread_out.weight, (centre - self.centre) / self.scale)
            self.spread_out.weight.mul_(scale / self.scale)
        self.centre.copy_(centre)
        self.scale.copy_(scale)

    def forward(self, outputs: Sequence[Tensor]) -> Tensor:
        """Join each party's outputs (n, C + E) into logits (n, C)."""
        logits = self.bias + torch.stack([h[:, : self.logits] for h in outputs], 2) @ self.weights
        if self.absence:
            logits = logits + self._standing_in(outputs)
        if self.additive:
            return logits
        units = self.spread_out(self._standardised(outputs))
        plain, left, right = units.split([HEAD_WIDTH, HEAD_RANK, HEAD_RANK], 1)
        interaction: Tensor = self.gather(torch.cat([silu(plain), left.tanh() * right.tanh()], 1))
        return logits + interaction

    def weights_by_row(self, outputs: Sequence[Tensor]) -> Tensor:
        """Return each party's w_m: (n, M), or (1, M) if it is the same in every row."""
        if not self.absence:
            return self.weights[None]
        return self.weights + _absent(outputs) @ self.stand_ins[:, : len(outputs)]

    def _standing_in(self, outputs: Sequence[Tensor]) -> Tensor:
        own = torch.stack([h[:, : self.logits] for h in outputs], 2)
        terms = _absent(outputs) @ self.stand_ins
        weights, linear = terms[:, None, : len(outputs)], terms[:, len(outputs) :]
        inputs = functional.pad(self._standardised(outputs), (0, 1), value=1.0)[:, None]
        linear = linear.view(len(terms), self.logits, inputs.shape[2])
        return (own * weights).sum(2) + (linear * inputs).sum(2)

    def _standardised(self, outputs: Sequence[Tensor]) -> Tensor:
        return (self._embeddings(outputs) - self.centre) / self.scale

    def _embeddings(self, outputs: Sequence[Tensor]) -> Tensor:
        return torch.cat([h[:, self.logits :] for h in outputs], 1)


def _absent(outputs: Sequence[Tensor]) -> Tensor:
    return torch.stack([~h.any(1) for h in outputs], 1).to(outputs[0].dtype)


def fit_weights(head: Head, outputs: Sequence[Tensor], task: Task, targets: Tensor) -> None:
    """Fit the aggregation weights w_m to the parties' outputs, each (n, C + E).

    Damped moves leave the logits too small for many rounds. Left to the interaction, the
    correction comes with distortions that show up as false reasons.
    """
    head.requires_grad_(False).weights.requires_grad_()
    _fit(head, outputs, task, targets, WEIGHT_RATE, 0.0)
    head.weights.detach().clamp_(min=LEAST_WEIGHT)


def fit_interaction(head: Head, outputs: Sequence[Tensor], task: Task, targets: Tensor) -> None:
    """Fit the head's interaction to the parties' outputs, each (n, C + E)."""
    head.standardise(outputs)
    for name, parameter in head.named_parameters():
        parameter.requires_grad_(name not in ("weights", "stand_ins"))
    decay = np.clip(HEAD_DECAY / len(targets), *HEAD_DECAY_LIMITS)
    if len(targets) >= LARGE and entanglement(head, [h[:LARGE] for h in outputs]) > ENTANGLED:
        decay = SHARP_DECAY
    _fit(head, outputs, task, targets, HEAD_RATE, float(decay))


def fit_stand_ins(head: Head, outputs: Sequence[Tensor], task: Task, targets: Tensor) -> None:
    """Fit how the parties that are present make up for one that is not."""
    head.requires_grad_(False).stand_ins.requires_grad_()
    _fit(head, outputs, task, targets, STAND_IN_RATE, STAND_IN_DECAY)


@torch.no_grad()
def entanglement(head: Callable[[Sequence[Tensor]], Tensor], outputs: Sequence[Tensor]) -> float:
    """Return the largest share of the logits' variance that one party has only with others.

    Swap a party's outputs between two rows. If it merely adds to the rest, the sum of
    the two rows' logits stays the same.

    >>> a, b = torch.randn(2, 10_000, 1, generator=torch.Generator().manual_seed(0))
    >>> [round(entanglement(join, [a, b]), 1) for join in (sum, lambda h: h[0] * h[1])]
    [0.0, 1.0]
    """
    logits, half = head(outputs), len(outputs[0]) // 2
    shares = []
    for party in range(len(outputs)):
        swapped = [h.roll(half, 0) if other == party else h for other, h in enumerate(outputs)]
        change = head(swapped) - logits
        shares.append((change + change.roll(half, 0)).var() / 4)
    return float(max(shares) / logits.var(0).mean().clamp_min(1e-12))


def _fit(
    head: Head, outputs: Sequence[Tensor], task: Task, targets: Tensor, rate: float, decay: float
) -> None:
    def loss(batch: Tensor) -> Tensor:
        return objectives.loss(task, head([h[batch] for h in outputs]), targets[batch])

    minimise(head, loss, rows=len(targets), batch=2048, steps=HEAD_STEPS, rate=rate, decay=decay)


def linearise(head: Head, outputs: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """Return the logits (n, C) and their Jacobian by each party's embedding (n, C, E)."""
    leaves = [h.detach().requires_grad_() for h in outputs]
    logits = head(leaves)
    by_logit = [torch.autograd.grad(z.sum(), leaves, retain_graph=True) for z in logits.unbind(1)]
    return logits.detach(), [
        torch.stack([gradient[:, head.logits :] for gradient in party], 1)
        for party in zip(*by_logit, strict=True)
    ]


def sensitivities(head: Head, outputs: Sequence[Tensor], toward: int | None = None) -> list[Tensor]:
    """Return the gradient of each row's verdict by each party's outputs: (n, C + E)."""
    leaves = [h.detach().requires_grad_() for h in outputs]
    return list(torch.autograd.grad(objectives.verdict(head(leaves), toward).sum(), leaves))
