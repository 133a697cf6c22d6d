"""The default networks.

A party's row is P inputs. `groups` (P,) gives the feature that each input belongs to,
and a feature's inputs are masked as one. Zero means "nothing known" for every input.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.functional import silu

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.maths.tensors import spread

WIDTH = 64
HEAD_WIDTH = 32
HEAD_RANK = 16
REPRESENTATION = 8

Body = Callable[[int, int], nn.Module]
"""(inputs, outputs) -> a user's module that maps rows (n, inputs) to (n, outputs)."""

Swaps = Callable[[Tensor, Tensor, Tensor], Tensor]
"""(rows (m,), places (p,), values (B, p)) -> each row's verdict with each set of values: (m, B)."""


class TablePredictor(nn.Module):
    """A party's predictor: an MLP beside a linear path. Its logits start at zero.

    It maps masked inputs (n, P) and the mask (n, d) to outputs (n, C + E).
    """

    def __init__(self, groups: Tensor, logits: int, embedding: int) -> None:
        super().__init__()
        self.groups = groups
        self.first = nn.Linear(len(groups), WIDTH)
        self.hidden = nn.Linear(WIDTH, WIDTH)
        self.last = nn.Linear(WIDTH, logits + embedding)
        self.direct = nn.Linear(len(groups), logits + embedding, bias=False)
        self.absent = nn.Linear(int(groups.max()) + 1, WIDTH, bias=False)
        # Weights that the server sets, for the difference between two close columns.
        self.contrast = nn.Buffer(torch.zeros(len(groups), logits + embedding))
        for weight in (
            self.last.weight[:logits],
            self.last.bias,
            self.direct.weight[:logits],
            self.absent.weight,
        ):
            nn.init.zeros_(weight)

    def forward(self, inputs: Tensor, mask: Tensor) -> Tensor:
        hidden = silu(self.first(inputs) + self.absent(1 - mask))
        return torch.addmm(
            self.last(silu(self.hidden(hidden))), inputs, self.direct.weight.T + self.contrast
        )

    def swapped(self, inputs: Tensor, mask: Tensor, slopes: Tensor) -> "Swaps":
        """Return a quick way to `slopes` · outputs with one feature's inputs replaced.

        The first layer and the linear path are linear, so only a feature's own part of them
        is worked out again.
        """
        first = self.first(inputs) + self.absent(1 - mask)
        direct, last = self.direct.weight.T + self.contrast, slopes @ self.last.weight
        linear = (torch.addmm(self.last.bias, inputs, direct) * slopes).sum(1, keepdim=True)

        def verdicts(rows: Tensor, places: Tensor, values: Tensor) -> Tensor:
            own, weight = inputs[rows[:, None], places], self.first.weight[:, places].T
            hidden = torch.addmm(first[rows], own, weight, alpha=-1)[:, None] + values @ weight
            hidden = silu(self.hidden(silu(hidden, inplace=True)), inplace=True)
            pulls = slopes[rows] @ direct[places].T
            moved = pulls @ values.T - (pulls * own).sum(1, keepdim=True)
            return linear[rows] + moved + hidden.bmm(last[rows, :, None])[..., 0]

        return verdicts

    def reliance(self) -> Tensor:
        """Return the norm of the weights that read each feature: (d,)."""
        squares = self.first.weight.square().sum(0) + self.direct.weight.square().sum(0)
        totals = squares.new_full((self.absent.in_features,), 1e-8)
        return totals.index_add(0, self.groups, squares).sqrt()


class OwnPredictor(nn.Module):
    """A party's predictor on the user's module, with the same paths as the default one."""

    def __init__(self, groups: Tensor, logits: int, embedding: int, body: Body) -> None:
        super().__init__()
        self.body = body(len(groups), WIDTH)
        self.last = nn.Linear(WIDTH + len(groups), logits + embedding)
        self.absent = nn.Linear(int(groups.max()) + 1, WIDTH, bias=False)
        self.contrast = nn.Buffer(torch.zeros(len(groups), logits + embedding))
        for weight in (self.last.weight[:logits], self.last.bias, self.absent.weight):
            nn.init.zeros_(weight)

    def forward(self, inputs: Tensor, mask: Tensor) -> Tensor:
        hidden = through(self.body, inputs)
        joined = torch.cat([silu(hidden + self.absent(1 - mask)), inputs], 1)
        return torch.addmm(self.last(joined), inputs, self.contrast)


def through(body: nn.Module, inputs: Tensor) -> Tensor:
    """Run a module that may be the user's: (n, ...) -> (n, WIDTH)."""
    hidden: Tensor = body(inputs) if len(inputs) else inputs.new_zeros(0, WIDTH)
    if (found := getattr(hidden, "shape", None)) != (len(inputs), WIDTH):
        raise MIVFLError(
            f"network(inputs, outputs) must build a module that returns (rows, outputs), here "
            f"{(len(inputs), WIDTH)}, but it returned {tuple(found) if found else type(hidden)}."
        )
    return hidden


class Explainer(nn.Module):
    """A party's sub-explainer: inputs (n, P) and context (n, c) -> log scores (n, d)."""

    def __init__(self, groups: Tensor, context: int) -> None:
        super().__init__()
        features = int(groups.max()) + 1
        self.centre = nn.Buffer(torch.zeros(context))
        self.scale = nn.Buffer(torch.ones(context))
        self.offset = nn.Buffer(torch.zeros(features))
        self.layers = nn.Sequential(
            nn.Linear(len(groups) + context, 2 * WIDTH),
            nn.SiLU(),
            nn.Linear(2 * WIDTH, WIDTH),
            nn.SiLU(),
            nn.Linear(WIDTH, features),
        )

    def forward(self, inputs: Tensor, context: Tensor) -> Tensor:
        joined = torch.cat([inputs, (context - self.centre) / self.scale], 1)
        # The soft bound keeps scores finite on rows far from the training data.
        return self.offset + 10 * torch.tanh(self.layers(joined) / 10)


class Suppressor(nn.Module):
    """A party's weight network f_w, and the representation module f_r behind it (Fig. 2)."""

    def __init__(self, groups: Tensor) -> None:
        super().__init__()
        self.groups = groups
        self.gate = _mlp(len(groups), int(groups.max()) + 1)
        self.represent = _mlp(len(groups), REPRESENTATION)

    def forward(self, inputs: Tensor, noise: Tensor) -> Tensor:
        """Return f_r(x ⊙ (1 - a)) followed by the open weights 1 - a: (n, R + d).

        The noise (n, P) drowns a nearly closed input, which f_r could otherwise amplify.
        """
        opened = self.gate(inputs).sigmoid()
        return torch.cat([self.represent(inputs * opened[:, self.groups] + noise), opened], 1)


def discriminator(parties: int) -> nn.Module:
    """Return the server's f_d, which tells whose a representation is: (n, R) -> (n, M)."""
    return _mlp(REPRESENTATION, parties)


def _mlp(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, WIDTH), nn.SiLU(), nn.Linear(WIDTH, outputs))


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
