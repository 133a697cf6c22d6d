"""What the stages that train by split back-propagation have in common."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from mivfl_flwr import messages as m
from mivfl_flwr.maths.descent import step_once
from mivfl_flwr.maths.networks import REPRESENTATION
from mivfl_flwr.maths.tensors import weights_of
from mivfl_flwr.seeds import generator

from ..state import State
from .stage import Stage, expect

BATCH = 512
RATE = 5e-3
LONGEST_INTERVAL = 50  # steps between looks at the validation rows


class MiniBatches(Stage[m.Activations]):
    """Each request carries the last batch's gradients along with the next batch."""

    reply = m.Activations

    @abstractmethod
    def rows(self, state: State) -> NDArray[np.int64]:
        """Return the positions of the next batch's rows."""

    @abstractmethod
    def networks(self, state: State) -> list[str]:
        """Name the networks to run on them."""

    def batches(self, state: State) -> Mapping[str, m.Batch]:
        """Return each party's next batch."""
        return dict.fromkeys(state.model.parties, m.Batch(rows=self.rows(state)))

    def requests(self, state: State) -> Mapping[str, m.Request]:
        pending, networks = state.learning.descent.pending, self.networks(state)
        return {
            party: m.Propagate(
                backward=pending.get(party), batch=_own(state, party, batch), networks=networks
            )
            for party, batch in self.batches(state).items()
        }

    def check(self, state: State, party: str, reply: m.Activations) -> None:
        rows = state.learning.among(self.rows(state)).count(party)
        features = len(state.model.positions(party))
        widths = {m.EXPLAINER: features, m.SUPPRESSOR: REPRESENTATION + features}
        for name in self.networks(state):
            width = widths.get(name, state.model.width)
            expect(party, f"the outputs of {name!r}", reply.outputs.get(name), rows, width)
            if name in (m.SELECTED, m.UNSELECTED):
                expect(party, "its slopes", reply.slopes.get(name), rows, width, features)


def batch_size(state: State) -> int:
    return min(BATCH, int(state.learning.training.sum()))


def draw(state: State, stage: str, step: int, *, validate: bool = False) -> NDArray[np.int64]:
    """Return a step's training rows, followed on request by all validation rows."""
    training = state.learning.training
    random = generator(state.model.settings.seed, stage, step)
    rows = random.choice(np.flatnonzero(training), batch_size(state), replace=False)
    return np.concatenate([rows, np.flatnonzero(~training)]) if validate else rows


def is_look(state: State, step: int) -> bool:
    """Whether validation rows ride along in this step: about every two passes, and last."""
    interval = min(LONGEST_INTERVAL, max(5, 2 * int(state.learning.training.sum()) // BATCH))
    return (step + 1) % interval == 0 or step + 1 == state.model.settings.steps


def rate(step: int, steps: int) -> float:
    return RATE * (1 + math.cos(math.pi * step / steps)) / 2


def leaves(
    state: State, rows: NDArray[Any], replies: Mapping[str, m.Activations], name: str
) -> list[Tensor]:
    """Return the parties' outputs of one network, as the start of the server's graph."""
    batch = state.learning.among(rows)
    outputs = state.in_order({p: batch.spread(p, r.outputs[name]) for p, r in replies.items()})
    return [output.requires_grad_() for output in outputs]


def descend(state: State, name: str, module: nn.Module, loss: Tensor, step_size: float) -> None:
    """Take one step with one of the server's own networks."""
    descent = state.learning.descent
    descent.moments[name] = step_once(module, loss, step_size, descent.moments.get(name))
    descent.networks[name] = weights_of(module)


def send_back(
    state: State,
    batches: Mapping[str, m.Batch],
    losses: Mapping[str, tuple[Tensor, Sequence[Tensor]]],
    step_size: float,
) -> None:
    """Queue each network's gradient of its own loss, for the batch's training rows."""
    size = batch_size(state)
    gradients = {
        name: torch.autograd.grad(loss, outputs, retain_graph=True)
        for name, (loss, outputs) in losses.items()
    }
    pending = state.learning.descent.pending = {}
    for place, (party, batch) in enumerate(batches.items()):
        mask = None if batch.mask is None else batch.mask[:size]
        trained = m.Batch(rows=batch.rows[:size], mask=mask, noise=batch.noise)
        held = state.learning.among(trained.rows)
        pending[party] = m.Backward(
            batch=_own(state, party, trained),
            gradients={n: held.at(party, g[place][:size].numpy()) for n, g in gradients.items()},
            rate=step_size,
        )


def _own(state: State, party: str, batch: m.Batch) -> m.Batch:
    """Keep the part of a batch that a party holds."""
    held = state.learning.among(batch.rows)
    return m.Batch(
        rows=state.learning.places(party, batch.rows),
        mask=None if batch.mask is None else held.at(party, batch.mask),
        noise=batch.noise,
    )
