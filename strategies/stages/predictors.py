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

from ..cohort import ByParty, Cohort
from ..state import Fit, State
from . import absence, contrasts, judging
from .stage import Stage, expect, expect_outputs

# Local work starts near one pass over the rows, and grows while validation improves.
FEWEST_STEPS, MOST_FIRST_STEPS, MOST_STEPS, GROWTH = 8, 80, 150, 1.25
SLOWEST, FASTEST = 0.006, 0.012  # the first learning rate, from a small table to a large one
COOLING = 0.7  # of the rate, after a round in which the training loss rose
FEWEST_ROUNDS = 10  # an interaction between parties can take this long to show
PATIENCE = 5  # rounds without improvement, or a quarter of those allowed if that is more
MOST_JACOBIAN = 4_000_000  # numbers sent to a party in a round; rows are sampled past it
MANY_PARTIES = 10
TEMPERATURE = 0.5
RIVAL = "additive"
JUDGE_ROUNDS = 16  # where it has no other predictor's rounds to ride in

Masks = Mapping[str, NDArray[Any] | None]


class BulkRounds(Stage[m.Outputs]):
    """Rounds in which every party trains each predictor in `state.learning.fits`."""

    reply = m.Outputs

    def slots(self, state: State, step: int) -> dict[str, Tensor]:
        """Return, for each masked predictor, the slots (n, S) shown in the reply to `step`."""
        return {m.JUDGE: judging.random_masks(state, step)} if judging.sits(state) else {}

    def hearing(self, state: State) -> judging.Hearing | None:
        """Return this round's questions to the judge. They need the explainers' scores."""
        left = self.rounds(state) - state.round
        if not (judging.sits(state) and state.learning.scores.size):
            return None
        asking = left <= state.model.settings.masked_rounds
        return judging.on_validation_rows(state, last=left == 1) if asking else None

    def requests(self, state: State) -> Mapping[str, m.Train]:
        model, learning, rows = state.model, state.learning, _sample(state)
        shown, showing = self._masks(state, state.step - 1), self._masks(state, state.step)
        seen, hearing = absence.thinned(state).among(rows), self.hearing(state)
        feedback = {name: _feedback(state, name, rows, seen, shown[name]) for name in learning.fits}
        return {
            party: m.Train(
                task=model.target.task,
                parties=len(model.parties),
                rows=learning.places(party, seen.at(party, rows)),
                targets=learning.targets[seen.at(party, rows)],
                drills={
                    name: m.Drill(
                        feedback=feedback[name].get(party),
                        mask=None if (own := masks[party]) is None else learning.at(party, own),
                    )
                    for name, masks in showing.items()
                },
                probe=hearing.probe(party) if hearing else None,
            )
            for party in model.parties
        }

    def check(self, state: State, party: str, reply: m.Outputs) -> None:
        learning = state.learning
        expect_outputs(state, party, reply.outputs, learning.fits, learning.count(party))
        if hearing := self.hearing(state):
            hearing.check(party, reply.probed)

    def absorb(self, state: State, replies: Mapping[str, m.Outputs]) -> bool:
        learning = state.learning
        for name in _judge_last(state):
            _advance(
                state, name, {p: learning.spread(p, r.outputs[name]) for p, r in replies.items()}
            )
        if hearing := self.hearing(state):
            judging.learn(state, hearing, {party: r.probed for party, r in replies.items()})
        return state.round + 1 == self.rounds(state)

    def _masks(self, state: State, step: int) -> dict[str, Masks]:
        slots, model = self.slots(state, step), state.model
        return {
            name: {party: mask.numpy() for party, mask in model.dealt(slots[name]).items()}
            if name in slots
            else dict.fromkeys(model.parties)
            for name in _judge_last(state)
        }


class TrainOnAllFeatures(BulkRounds):
    """The predictor that makes the decisions.

    On a small table an interaction often fits noise, so an additive rival is trained in
    the same messages, and takes over if its validation loss is lower.
    """

    title = "Training on all columns"

    def enter(self, state: State) -> None:
        small = state.learning.training.sum() < bulk.LARGE and state.model.embedding
        for name in (m.ALL, RIVAL) if small else (m.ALL,):
            _begin(state, name)
        if judging.sits(state):
            _begin(state, m.JUDGE)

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
        patience = max(PATIENCE, self.rounds(state) // 4)
        stalled = all(state.stale(n) >= patience for n in state.learning.fits if n != m.JUDGE)
        finished |= stalled and state.round + 1 >= FEWEST_ROUNDS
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

    def slots(self, state: State, step: int) -> dict[str, Tensor]:
        """Draw a global Gumbel top-k on training rows. Validation rows get the hard top-k."""
        model, scores = state.model, torch.tensor(state.learning.scores)
        with repeatable(derive(model.settings.seed, "masks", step)):
            drawn = gumbel_top_k(scores, model.k, TEMPERATURE)
        training = torch.tensor(state.learning.training)[:, None]
        chosen = torch.where(training, drawn, top_k_mask(scores, model.k))
        return {m.SELECTED: chosen, m.UNSELECTED: ~chosen, **super().slots(state, step)}


class TrainJudge(BulkRounds):
    """The paper method has no bulk rounds, so the judge gets its own."""

    title = "Training the judge"

    def enter(self, state: State) -> None:
        _begin(state, m.JUDGE)

    def needed(self, state: State) -> bool:
        return judging.sits(state)

    def rounds(self, state: State) -> int:
        settings = state.model.settings
        return min(JUDGE_ROUNDS, settings.rounds + settings.masked_rounds, settings.steps)


def _begin(state: State, name: str) -> None:
    steps = np.clip(state.learning.training.sum() / bulk.BATCH, FEWEST_STEPS, MOST_FIRST_STEPS)
    rate = np.interp(steps, [FEWEST_STEPS, MOST_FIRST_STEPS], [SLOWEST, FASTEST])
    state.learning.fits[name] = Fit(
        head=state.new_head(), steps=steps, rate=rate, interacts=name != RIVAL, fresh=True
    )
    state.notify(m.Build(network=name))


def _judge_last(state: State) -> list[str]:
    """The others draw their random numbers first, so they are the same with or without it."""
    return sorted(state.learning.fits, key=lambda name: name == m.JUDGE)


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


def _feedback(
    state: State, name: str, rows: NDArray[Any], seen: Cohort, shown: Masks
) -> dict[str, m.Feedback]:
    model, fit = state.model, state.learning.fits[name]
    if fit.fresh:  # every logit and the head's interaction start at zero
        outputs = [torch.zeros(len(rows), model.width)] * len(model.parties)
    elif fit.outputs:
        outputs = absence.thin(state, state.in_order(fit.outputs, rows), rows)
    else:
        return {}
    head = model.head(fit.head)
    logits, jacobians = bulk.linearise(head, outputs)
    weights = head.weights_by_row(outputs).numpy(force=True)
    return {
        party: m.Feedback(
            logits=seen.at(party, logits.numpy()),
            weight=seen.at(party, weights[:, [place]])
            if model.for_absence
            else weights[:, [place]],
            jacobian=seen.at(party, jacobians[place].numpy()),
            mask=None if (mask := shown[party]) is None else seen.at(party, mask[rows]),
            steps=int(fit.steps),
            rate=fit.rate,
        )
        for place, party in enumerate(model.parties)
    }


def _advance(state: State, name: str, outputs: ByParty) -> None:
    """Fit the head to new outputs, and keep the predictor if validation improved."""
    model, learning, fit = state.model, state.learning, state.learning.fits[name]
    task, targets, training = model.target.task, learning.targets, learning.training
    head = model.head(fit.head)
    seen, held_out = (
        absence.thin(state, state.in_order(outputs, r), r) for r in (training, ~training)
    )
    # On a small table, fitting the weights would only add overconfidence, unless there are so
    # many parties that their damped moves take too long to add up.
    wanted = training.sum() >= bulk.LARGE or len(model.parties) > MANY_PARTIES
    if wanted and not contrasts.in_use(state):
        bulk.fit_weights(head, seen, task, torch.tensor(targets[training]))
    if fit.interacts and model.embedding:
        bulk.fit_interaction(head, seen, task, torch.tensor(targets[training]))
    if model.for_absence:
        bulk.fit_stand_ins(head, seen, task, torch.tensor(targets[training]))
    fit.head, fit.outputs, fit.fresh = weights_of(head), outputs, False
    with torch.no_grad():
        logits = head(held_out)
        fitted = objectives.loss(task, head(seen), torch.tensor(targets[training])).item()
    if fit.loss is not None and fitted > fit.loss:
        fit.rate *= COOLING
    fit.loss = fitted
    if state.improved(name, objectives.loss(task, logits, torch.tensor(targets[~training])).item()):
        model.heads[name], fit.best_outputs = fit.head, outputs
        fit.steps = min(fit.steps * GROWTH, MOST_STEPS)
        state.notify(m.Keep(network=name))
