"""Train predictors in bulk rounds, keeping the round with the best validation loss."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mivfl_flwr import messages as m
from mivfl_flwr.maths import bulk, objectives
from mivfl_flwr.maths.selection import gumbel_top_k, top_k_mask
from mivfl_flwr.maths.tensors import repeatable, weights_of
from mivfl_flwr.seeds import derive

from ..state import ByParty, Fit, State
from . import contrasts
from .stage import Stage, expect, expect_outputs

# Local work starts near one pass over the rows, and grows while validation improves.
FEWEST_STEPS, MOST_FIRST_STEPS, MOST_STEPS, GROWTH = 8, 80, 150, 1.25
SLOWEST, FASTEST = 0.006, 0.012  # the first learning rate, from a small table to a large one
COOLING = 0.7  # of the rate, after a round in which the training loss rose
FEWEST_ROUNDS = 10  # an interaction between parties can take this long to show
PATIENCE = 5
MOST_JACOBIAN = 4_000_000  # numbers sent to a party in a round; rows are sampled past it
TEMPERATURE = 0.5
RIVAL = "additive"

Masks = Mapping[str, NDArray[Any] | None]


class BulkRounds(Stage[m.Outputs]):
    """Rounds in which every party trains each predictor in `state.learning.fits`."""

    reply = m.Outputs

    def masks(self, state: State, step: int) -> Mapping[str, Masks]:
        """Return, by predictor and party, the features shown in the reply to `step`."""
        return dict.fromkeys(state.learning.fits, dict.fromkeys(state.model.parties))

    def requests(self, state: State) -> Mapping[str, m.Train]:
        model, rows = state.model, _sample(state)
        shown, showing = self.masks(state, state.step - 1), self.masks(state, state.step)
        feedback = {name: _feedback(state, name, rows, shown[name]) for name in state.learning.fits}
        return {
            party: m.Train(
                task=model.target.task,
                parties=len(model.parties),
                rows=rows,
                targets=state.learning.targets[rows],
                drills={
                    name: m.Drill(feedback=feedback[name].get(party), mask=showing[name][party])
                    for name in state.learning.fits
                },
            )
            for party in model.parties
        }

    def check(self, state: State, party: str, reply: m.Outputs) -> None:
        expect_outputs(state, party, reply.outputs, state.learning.fits, len(state.learning.ids))

    def absorb(self, state: State, replies: Mapping[str, m.Outputs]) -> bool:
        for name in state.learning.fits:
            _advance(state, name, {party: r.outputs[name] for party, r in replies.items()})
        stalled, done = (
            all(state.stale(n) >= PATIENCE for n in state.learning.fits),
            state.round + 1,
        )
        return (stalled and done >= FEWEST_ROUNDS) or done == self.rounds(state)


class TrainOnAllFeatures(BulkRounds):
    """The predictor that makes the decisions.

    On a small table an interaction often fits noise, so an additive rival is trained in
    the same messages, and takes over if its validation loss is lower.
    """

    title = "Training on all columns"

    def enter(self, state: State) -> None:
        rows = state.learning.training.sum()
        steps = np.clip(rows / bulk.BATCH, FEWEST_STEPS, MOST_FIRST_STEPS)
        rate = np.interp(steps, [FEWEST_STEPS, MOST_FIRST_STEPS], [SLOWEST, FASTEST])
        small = rows < bulk.LARGE and state.model.embedding
        for name in (m.ALL, RIVAL) if small else (m.ALL,):
            state.learning.fits[name] = Fit(
                head=state.new_head(), steps=steps, rate=rate, interacts=name == m.ALL, fresh=True
            )
            state.notify(m.Build(network=name))

    def rounds(self, state: State) -> int:
        return state.model.settings.rounds

    def requests(self, state: State) -> Mapping[str, m.Train]:
        requests = super().requests(state)
        for party, request in requests.items():
            drill = request.drills[m.ALL]
            drill.contrasted, drill.nudges = contrasts.orders(state, party)
        return requests

    def check(self, state: State, party: str, reply: m.Outputs) -> None:
        super().check(state, party, reply)
        if count := len(contrasts.orders(state, party)[0]):
            expect(party, "its pulls", reply.pulls.get(m.ALL), count, state.model.target.logits)

    def absorb(self, state: State, replies: Mapping[str, m.Outputs]) -> bool:
        contrasts.update(state, {p: r.pulls[m.ALL] for p, r in replies.items() if m.ALL in r.pulls})
        finished = super().absorb(state, replies)
        if not state.stale(m.ALL):
            contrasts.keep(state)
        if finished and RIVAL in state.learning.fits:
            _settle_rivalry(state)
        return finished


class TrainOnSelections(BulkRounds):
    """The predictors from the k selected features and from the rest (Eq. 8 and 9)."""

    title = "Training on selected columns"

    def enter(self, state: State) -> None:
        """Start from the all-features predictor. Adapting it takes fewer and smaller steps."""
        source = state.learning.fits.pop(m.ALL)
        for name in (m.SELECTED, m.UNSELECTED):
            state.learning.fits[name] = Fit(
                head=state.model.heads[m.ALL],
                steps=max(FEWEST_STEPS, source.steps / 3),
                rate=SLOWEST,
                interacts=source.interacts,
            )
            state.notify(m.Build(network=name, source=m.ALL))

    def rounds(self, state: State) -> int:
        return state.model.settings.masked_rounds

    def masks(self, state: State, step: int) -> Mapping[str, Masks]:
        """Draw a global Gumbel top-k on training rows. Validation rows get the hard top-k."""
        model, scores = state.model, torch.tensor(state.learning.scores)
        with repeatable(derive(model.settings.seed, "masks", step)):
            drawn = gumbel_top_k(scores, model.k, TEMPERATURE)
        training = torch.tensor(state.learning.training)[:, None]
        chosen = model.dealt(torch.where(training, drawn, top_k_mask(scores, model.k)))
        return {
            m.SELECTED: {party: mask.numpy() for party, mask in chosen.items()},
            m.UNSELECTED: {party: ~mask.numpy() for party, mask in chosen.items()},
        }


def _settle_rivalry(state: State) -> None:
    fit, head = state.learning.fits.pop(RIVAL), state.model.heads.pop(RIVAL)
    if min(state.losses[RIVAL]) < min(state.losses[m.ALL]):
        state.learning.fits[m.ALL], state.model.heads[m.ALL] = fit, head
        state.notify(m.Build(network=m.ALL, source=RIVAL))
        state.notify(m.Keep(network=m.ALL))
        for column in state.model.columns:
            column.lift = 0.0  # the rival has no contrasts
    state.notify(m.Drop(network=RIVAL))


def _sample(state: State) -> NDArray[np.int32]:
    """Choose the training rows of this round."""
    model, rows = state.model, np.flatnonzero(state.learning.training).astype(np.int32)
    most = MOST_JACOBIAN // (model.target.logits * max(model.embedding, 1))
    return np.sort(
        rows[torch.randperm(len(rows)).numpy()[: min(most, 2 * MOST_STEPS * bulk.BATCH)]]
    )


def _feedback(state: State, name: str, rows: NDArray[Any], shown: Masks) -> dict[str, m.Feedback]:
    model, fit = state.model, state.learning.fits[name]
    if fit.fresh:  # every logit and the head's interaction start at zero
        outputs: list[Tensor] = [torch.zeros(len(rows), model.target.logits + model.embedding)]
        outputs *= len(model.parties)
    elif fit.outputs:
        outputs = state.in_order(fit.outputs, rows)
    else:
        return {}
    logits, jacobians = bulk.linearise(model.head(fit.head), outputs)
    return {
        party: m.Feedback(
            logits=logits.numpy(),
            weight=weight,
            jacobian=jacobian.numpy(),
            mask=None if (mask := shown[party]) is None else mask[rows],
            steps=int(fit.steps),
            rate=fit.rate,
        )
        for party, weight, jacobian in zip(
            model.parties, fit.head["weights"], jacobians, strict=True
        )
    }


def _advance(state: State, name: str, outputs: ByParty) -> None:
    """Fit the head to new outputs, and keep the predictor if validation improved."""
    model, learning, fit = state.model, state.learning, state.learning.fits[name]
    task, targets, training = model.target.task, learning.targets, learning.training
    head, seen = model.head(fit.head), state.in_order(outputs, training)
    # On a small table, fitting the weights would only add overconfidence.
    if training.sum() >= bulk.LARGE and not contrasts.in_use(state):
        bulk.fit_weights(head, seen, task, torch.tensor(targets[training]))
    if fit.interacts and model.embedding:
        bulk.fit_interaction(head, seen, task, torch.tensor(targets[training]))
    fit.head, fit.outputs, fit.fresh = weights_of(head), outputs, False
    with torch.no_grad():
        logits = head(state.in_order(outputs, ~training))
        fitted = objectives.loss(task, head(seen), torch.tensor(targets[training])).item()
    if fit.loss is not None and fitted > fit.loss:
        fit.rate *= COOLING
    fit.loss = fitted
    if state.improved(name, objectives.loss(task, logits, torch.tensor(targets[~training])).item()):
        model.heads[name], fit.best_outputs = fit.head, outputs
        fit.steps = min(fit.steps * GROWTH, MOST_STEPS)
        state.notify(m.Keep(network=name))
