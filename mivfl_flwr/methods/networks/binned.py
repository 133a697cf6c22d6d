"""The fast method's networks for a table. A row's inputs (n, d) are its cells' positions."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from mivfl_flwr.methods.networks.layers import WIDTH, Explainer, Swaps
from mivfl_flwr.models.bins import RAMPS, UNKNOWN, Bins

HIDDEN, GATES = 32, 8  # units of the second layer: ReLUs, and gated ones
MOST_TERMS = 3  # of a column, one for each logit, that the network reads
SMALL_TERM = 0.1  # the deviation below which a term is not magnified


class BinnedPredictor(nn.Module):
    """An additive logit, which Newton steps fit, and a network for what that leaves.

    The network reads each column's ramps and its additive term. The terms give it the columns'
    shapes for free, which are what most interactions multiply.
    """

    def __init__(
        self, columns: Sequence[Bins], amounts: NDArray[Any], logits: int, embedding: int
    ) -> None:
        """`amounts` (points,) are the columns' standardised values, for the contrasts."""
        super().__init__()
        self.columns, self.amounts, self.logits = columns, amounts, logits
        self.depth = RAMPS + 2 + min(logits, MOST_TERMS)
        inputs = len(columns) * self.depth
        self.additive = nn.Buffer(torch.zeros(len(amounts), logits))
        self.contrast = nn.Buffer(torch.zeros(len(columns), logits + embedding))
        self.first = nn.Linear(inputs, WIDTH)
        self.absent = nn.Linear(len(columns), WIDTH, bias=False)
        self.hidden = nn.Linear(WIDTH, HIDDEN)
        self.last = nn.Linear(HIDDEN + GATES, logits + embedding)
        self.direct = nn.Linear(inputs, logits + embedding, bias=False)
        nn.init.zeros_(self.absent.weight)
        nn.init.zeros_(self.last.weight[:, HIDDEN:])
        self.shrink(0)

    def forward(self, inputs: Tensor, mask: Tensor) -> Tensor:
        read, additive = self.split(inputs, mask)
        return additive + self.network(read, mask)

    def split(self, inputs: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return what the network reads, and the outputs (n, C + E) that it adds to."""
        read, terms = self._read(inputs, mask)
        return read.flatten(1), nn.functional.pad(
            terms.sum(1), (0, self.last.out_features - self.logits)
        )

    def network(self, read: Tensor, mask: Tensor) -> Tensor:
        return self._from_first(self._first(read, mask)).addmm(self.direct.weight, read.T).T

    def additive_logits(self, inputs: Tensor, mask: Tensor) -> Tensor:
        """Return the logits without the network: (n, C)."""
        return self._read(inputs, mask)[1].sum(1)

    def standardised(self, inputs: Tensor) -> Tensor:
        """Return the numeric columns' standardised values: (n, d)."""
        return self._look_up(inputs, self._starts)[..., -1]

    def summary(self, inputs: Tensor, mask: Tensor) -> Tensor:
        """Return each cell's first input, and then the log of its additive gain: (n, 2d)."""
        read, terms = self._read(inputs, mask)
        squares, variances = terms.square().mean(2), self._variances.mean(1)
        gains = (squares + variances + 1e-4) / (2 * variances + 1e-4)
        return torch.cat([read[..., 0], gains.log() / 2], 1)

    @torch.no_grad()
    def shrink(self, share: float) -> None:
        """Keep only a share of the network's logits."""
        for weight in (self.last.weight, self.last.bias, self.direct.weight):
            weight[: self.logits] *= share

    def reliance(self) -> Tensor:
        """Return the cost of the weights that read each column: (d,).

        It is concave in their norm, so it drops noise and hardly shrinks a column that matters.
        """
        squares = self.first.weight.square().sum(0) + self.direct.weight.square().sum(0)
        return 2 * ((squares.view(-1, self.depth).sum(1) + 1e-8).sqrt() + 0.05).sqrt()

    def swapped(self, inputs: Tensor, mask: Tensor) -> Swaps:
        """Work out again only a column's own part of the first layer and of the linear paths."""
        read, terms = self._read(inputs, mask)
        first = self._first(read.flatten(1), mask)
        first, deep = first.T.contiguous(), self._from_first(first).T.contiguous()
        into_first = self.first.weight.T.unflatten(0, (-1, self.depth))
        into_outputs = self.direct.weight.T.unflatten(0, (-1, self.depth))

        def drops(rows: Tensor, places: Tensor, values: Tensor, weights: Tensor) -> Tensor:
            column = int(places)
            typical = self._look_up(values, self._starts[places])[:, 0]
            own, others = read[rows, column], typical[:, : self.depth]
            without = torch.addmm(first[rows], own, into_first[column], alpha=-1).T.contiguous()
            redrawn = without[:, None] + (into_first[column].T @ others.T)[..., None]
            outputs = self._from_first(redrawn.flatten(1)).unflatten(1, redrawn.shape[1:])
            here, there = deep[rows] + own @ into_outputs[column], others @ into_outputs[column]
            # The mean term is zero by design, which a few typical values only come close to.
            their_terms = self._terms(typical, self.contrast[column])
            here[:, : self.logits] += terms[rows, column]
            there[:, : self.logits] += their_terms - weights @ their_terms
            return torch.sub(here.T[:, None], outputs.add_(there.T[..., None])).permute(2, 1, 0)

        return drops

    def _first(self, read: Tensor, mask: Tensor) -> Tensor:
        """Return the first layer before its ReLU: (WIDTH, n)."""
        first = _layer(self.first, read.T)
        return first if mask.all() else first.addmm(self.absent.weight, 1 - mask.T)

    def _from_first(self, first: Tensor) -> Tensor:
        """Return the outputs (C + E, n).

        Gates let one of a party's columns switch another off, which ReLUs alone learn poorly.
        """
        amounts, gates = first[: 2 * GATES].chunk(2)
        hidden = _layer(self.hidden, first.relu()).relu_()
        return _layer(self.last, torch.cat([hidden, amounts * nn.functional.hardtanh(gates)]))

    def _read(self, inputs: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return what the network reads (n, d, depth), and the additive terms (n, d, C)."""
        found = self._look_up(inputs.masked_fill(mask == 0, UNKNOWN), self._starts)
        return found[..., : self.depth], self._terms(found, self.contrast)

    def _terms(self, found: Tensor, contrast: Tensor) -> Tensor:
        return found[..., self.depth : -1].addcmul(found[..., -1:], contrast[..., : self.logits])

    def _look_up(self, positions: Tensor, starts: Tensor) -> Tensor:
        lower, (values, slopes) = positions.floor(), self._table
        points = lower.long() + starts
        found = nn.functional.embedding(points, values)
        return found.addcmul_(
            nn.functional.embedding(points, slopes), (positions - lower)[..., None]
        )

    @cached_property
    def _starts(self) -> Tensor:
        """Each column's first line in the table, where a line of zeros for UNKNOWN precedes it."""
        return torch.tensor([0, *(bins.points + 1 for bins in self.columns)]).cumsum(0)[:-1] + 1

    @cached_property
    def _owners(self) -> Tensor:
        return torch.repeat_interleave(torch.tensor([bins.points for bins in self.columns]))

    @cached_property
    def _variances(self) -> Tensor:
        """Of each column's term: (d, C)."""
        shares = self.additive.new_tensor(np.concatenate([bins.shares for bins in self.columns]))
        totals = self.additive.new_zeros(len(self.columns), self.logits)
        return totals.index_add(0, self._owners, shares[:, None] * self.additive.square())

    @cached_property
    def _table(self) -> tuple[Tensor, Tensor]:
        """At each point, the network's inputs, the terms and the amount; and their slopes."""
        scaled = self.additive / (self._variances.sqrt() + SMALL_TERM)[self._owners]
        fixed = self.additive.new_tensor(np.vstack([bins.inputs for bins in self.columns]))
        amounts = self.additive.new_tensor(self.amounts)[:, None]
        lines = torch.cat([fixed, scaled[:, :MOST_TERMS], self.additive, amounts], 1)
        values = lines.new_zeros(len(lines) + len(self.columns), lines.shape[1])
        values[torch.arange(len(lines)) + self._owners + 1] = lines
        return values, values.diff(dim=0, append=values[-1:])


def _layer(layer: nn.Linear, units: Tensor) -> Tensor:
    """Apply a layer to (units, n). With the rows last, small products are up to twice as quick."""
    return torch.addmm(layer.bias[:, None], layer.weight, units)


class BinnedExplainer(Explainer):
    """It reads a `BinnedPredictor.summary`, so the additive gains need not be learnt."""

    def __init__(self, groups: Tensor, context: int) -> None:
        super().__init__(groups.repeat(2), context)
        self.trust = nn.Parameter(torch.full((len(groups),), 0.5))

    def forward(self, inputs: Tensor, context: Tensor) -> Tensor:
        return super().forward(inputs, context) + self.trust * inputs[:, len(self.trust) :]
