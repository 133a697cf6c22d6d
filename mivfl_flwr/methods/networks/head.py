"""Vertical aggregation: the server's head, which joins the parties' outputs, and its fitting."""

from collections.abc import Sequence
from functools import partial, reduce

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.functional import silu

from mivfl_flwr.config.settings import Task
from mivfl_flwr.methods.networks import objectives
from mivfl_flwr.methods.networks.descent import minimise
from mivfl_flwr.methods.networks.tensors import spread

HEAD_WIDTH, HEAD_RANK = 32, 16
STAND_IN_RATE, STAND_IN_DECAY = 0.02, 0.5
HEAD_STEPS = 20
HEAD_RATE, HEAD_DECAY = 0.02, 1.0


class Head(nn.Module):
    """The server's aggregation: z = bias + Σ w_m b_m, and in a subclass an interaction.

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

    def forward(self, outputs: Sequence[Tensor]) -> Tensor:
        """Join each party's outputs (n, C + E) into logits (n, C)."""
        logits = self.bias + torch.stack([h[:, : self.logits] for h in outputs], 2) @ self.weights
        return logits + self._standing_in(outputs) if self.absence else logits

    @torch.no_grad()
    def standardise(self, outputs: Sequence[Tensor]) -> None:
        """Read embeddings on the scale that they have now."""
        embeddings = self._embeddings(outputs)
        self.centre.copy_(embeddings.mean(0))
        self.scale.copy_(spread(embeddings))

    @torch.no_grad()
    def shrink(self, share: float) -> None:
        """Keep only a share of all that is not a plain sum."""
        if self.absence:
            self.stand_ins.mul_(share)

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


class InteractingHead(Head):
    """A head that adds an interaction of the embeddings, which starts at zero."""

    def __init__(
        self, parties: int, logits: int, embedding: int, absence: bool, units: int
    ) -> None:
        super().__init__(parties, logits, embedding, absence)
        self.gather = nn.Linear(units, logits)
        self.shrink(0)

    def forward(self, outputs: Sequence[Tensor]) -> Tensor:
        interaction: Tensor = self.gather(self.units(self._standardised(outputs)))
        return super().forward(outputs) + interaction

    def units(self, embeddings: Tensor) -> Tensor:
        """(n, M·E) -> (n, units)."""
        raise NotImplementedError

    @torch.no_grad()
    def shrink(self, share: float) -> None:
        super().shrink(share)
        self.gather.weight.mul_(share)
        self.gather.bias.mul_(share)


class ProductHead(InteractingHead):
    """Its units are products Π(1 + u_m) with one factor from each party, less their sums.

    So it holds interactions between any number of parties, and yet is linear in each party's
    outputs. A party's Jacobian is then exact for a move of any size, and so are its effects.
    """

    def __init__(self, parties: int, logits: int, embedding: int, absence: bool = False) -> None:
        super().__init__(parties, logits, embedding, absence, HEAD_RANK)
        deviation = 0.5 / (parties * embedding) ** 0.5
        self.factors = nn.Parameter(deviation * torch.randn(parties, embedding, HEAD_RANK))

    def units(self, embeddings: Tensor) -> Tensor:
        factors = embeddings.unflatten(1, self.factors.shape[:2]).transpose(0, 1) @ self.factors
        product: Tensor = reduce(torch.mul, (1 + factors).unbind())
        return product.sub(1 + factors.sum(0))


class NetworkHead(InteractingHead):
    """An MLP with a bounded bilinear term, for the paper method and models of format 1."""

    def __init__(self, parties: int, logits: int, embedding: int, absence: bool = False) -> None:
        super().__init__(parties, logits, embedding, absence, HEAD_WIDTH + HEAD_RANK)
        self.spread_out = nn.Linear(parties * embedding, HEAD_WIDTH + 2 * HEAD_RANK)

    def units(self, embeddings: Tensor) -> Tensor:
        plain, left, right = self.spread_out(embeddings).split(
            [HEAD_WIDTH, HEAD_RANK, HEAD_RANK], 1
        )
        return torch.cat([silu(plain), left.tanh() * right.tanh()], 1)


def _absent(outputs: Sequence[Tensor]) -> Tensor:
    return torch.stack([~h.any(1) for h in outputs], 1).to(outputs[0].dtype)


def fit(
    head: Head, task: Task, outputs: Sequence[Tensor], targets: Tensor, weights: Tensor | None
) -> None:
    """Fit a head to each party's outputs (n, C + E), for targets (n, C) with weights (n,)."""

    def loss(batch: Tensor) -> Tensor:
        logits = head([h.index_select(0, batch) for h in outputs])
        own = None if weights is None else weights[batch]
        return objectives.mean_loss(task, logits, targets[batch], own)

    descend = partial(minimise, head, loss, rows=len(targets), batch=2048, steps=HEAD_STEPS)
    if isinstance(head, InteractingHead):
        for name, parameter in head.named_parameters():
            parameter.requires_grad_(name not in ("weights", "stand_ins"))
        descend(rate=HEAD_RATE, decay=HEAD_DECAY)
    if head.absence:  # fit how the parties that are present make up for one that is not
        head.requires_grad_(False).stand_ins.requires_grad_()
        descend(rate=STAND_IN_RATE, decay=STAND_IN_DECAY)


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
