"""The default networks.

A party's row is P inputs. `groups` (P,) gives the feature that each input belongs to,
and a feature's inputs are masked as one. Zero means "nothing known" for every input.
"""

from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.methods.networks.tensors import own_copy
from mivfl_flwr.own_parts import Body

WIDTH = 64
REPRESENTATION = 8


Swaps = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
"""How far outputs drop (m, B, C + E) in some rows (m,) when a feature's inputs (p,) take each
of its typical values (B, p), which have weights (B,)."""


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

    def swapped(self, inputs: Tensor, mask: Tensor) -> Swaps:
        """Work out again only a feature's own part of the first layer and of the linear path."""
        first = self.first(inputs) + self.absent(1 - mask)
        direct = self.direct.weight.T + self.contrast
        deep = self.last(silu(self.hidden(silu(first))))

        def drops(rows: Tensor, places: Tensor, values: Tensor, weights: Tensor) -> Tensor:
            own, weight = inputs[rows[:, None], places], self.first.weight[:, places].T
            hidden = torch.addmm(first[rows], own, weight, alpha=-1)[:, None] + values @ weight
            redrawn: Tensor = self.last(silu(self.hidden(silu(hidden, inplace=True)), inplace=True))
            here: Tensor = deep[rows] + own @ direct[places]
            return here[:, None] - redrawn - values @ direct[places]

        return drops

    def reliance(self) -> Tensor:
        """Return the norm of the weights that read each feature: (d,)."""
        squares = self.first.weight.square().sum(0) + self.direct.weight.square().sum(0)
        totals = squares.new_full((self.absent.in_features,), 1e-8)
        return totals.index_add(0, self.groups, squares).sqrt()


class OwnPredictor(nn.Module):
    """A party's predictor on the user's module, with the same paths as the default one."""

    def __init__(self, groups: Tensor, logits: int, embedding: int, body: Body) -> None:
        super().__init__()
        self.body = own_copy(body(len(groups), WIDTH))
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
    # cuDNN can differentiate a recurrent layer only in training mode. torch's own kernels always.
    without_cudnn = torch.is_grad_enabled() and any(
        isinstance(part, nn.RNNBase) and not part.training for part in body.modules()
    )
    with torch.backends.cudnn.flags(enabled=False) if without_cudnn else nullcontext():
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
