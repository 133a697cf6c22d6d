"""What the stages that train by split back-propagation have in common."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from mivfl_flwr.methods.networks.descent import step_once
from mivfl_flwr.methods.networks.layers import REPRESENTATION
from mivfl_flwr.methods.networks.server.stage import NetworkStage
from mivfl_flwr.methods.networks.tensors import weights_of
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.seeds import generator
from mivfl_flwr.server.replies import expect
from mivfl_flwr.server.rows import HeldRows
from mivfl_flwr.server.state import Descent, State, TrainingSet

BATCH = 512
RATE = 5e-3
LONGEST_INTERVAL = 50  # steps between validations


class MiniBatches(NetworkStage[m.Activations]):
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
        pending, networks = state.training.descent.pending, self.networks(state)
        return {
            party: m.Propagate(
                backward=pending.get(party),
                batch=_own(state.training, party, batch),
                networks=networks,
            )
            for party, batch in self.batches(state).items()
        }

    def check(self, state: State, party: str, reply: m.Activations) -> None:
        rows = state.training.among(self.rows(state)).count(party)
        features = len(state.model.positions(party))
        widths = {m.EXPLAINER: features, m.SUPPRESSOR: REPRESENTATION + features}
        for name in self.networks(state):
            width = widths.get(name, state.model.width)
            expect(party, f"the outputs of {name!r}", reply.outputs.get(name), rows, width)
            if name in (m.SELECTED, m.UNSELECTED):
                expect(party, "its slopes", reply.slopes.get(name), rows, width, features)


def batch_size(training: TrainingSet) -> int:
    return min(BATCH, int(training.is_train.sum()))


def draw(state: State, stage: str, step: int, *, validate: bool = False) -> NDArray[np.int64]:
    """Return a step's training rows.

    With `validate`, all validation rows follow them about every two passes, and in the last step.
    """
    training, settings = state.training, state.model.settings
    random, taught = generator(settings.seed, stage, step), np.flatnonzero(training.is_train)
    rows = random.choice(taught, batch_size(training), replace=False)
    interval = min(LONGEST_INTERVAL, max(5, 2 * len(taught) // BATCH))
    if validate and ((step + 1) % interval == 0 or step + 1 == settings.steps):
        return np.concatenate([rows, np.flatnonzero(~training.is_train)])
    return rows


def rate(step: int, steps: int) -> float:
    return RATE * (1 + math.cos(math.pi * step / steps)) / 2


def leaves(batch: HeldRows, replies: Mapping[str, m.Activations], name: str) -> list[Tensor]:
    """Return the parties' outputs of one network, as the start of the server's graph."""
    outputs = (batch.spread(party, reply.outputs[name]) for party, reply in replies.items())
    return [torch.tensor(output, requires_grad=True) for output in outputs]


def descend(descent: Descent, name: str, module: nn.Module, loss: Tensor, step_size: float) -> None:
    """Take one step with one of the server's own networks."""
    descent.moments[name] = step_once(module, loss, step_size, descent.moments.get(name))
    descent.networks[name] = weights_of(module)


def send_back(
    training: TrainingSet,
    batches: Mapping[str, m.Batch],
    losses: Mapping[str, tuple[Tensor, Sequence[Tensor]]],
    step_size: float,
) -> None:
    """Queue each network's gradient of its own loss, for the batch's training rows."""
    size = batch_size(training)
    gradients = {
        name: torch.autograd.grad(loss, outputs, retain_graph=True)
        for name, (loss, outputs) in losses.items()
    }
    pending = training.descent.pending = {}
    for place, (party, batch) in enumerate(batches.items()):
        mask = None if batch.mask is None else batch.mask[:size]
        trained = m.Batch(rows=batch.rows[:size], mask=mask, noise=batch.noise)
        held = training.among(trained.rows)
        pending[party] = m.Backward(
            batch=_own(training, party, trained),
            gradients={n: held.at(party, g[place][:size].numpy()) for n, g in gradients.items()},
            rate=step_size,
        )


def _own(training: TrainingSet, party: str, batch: m.Batch) -> m.Batch:
    """Keep the part of a batch that a party holds."""
    held = training.among(batch.rows)
    return m.Batch(
        rows=training.places(party, batch.rows),
        mask=None if batch.mask is None else held.at(party, batch.mask),
        noise=batch.noise,
    )
