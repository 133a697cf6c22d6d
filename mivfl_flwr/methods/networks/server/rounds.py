"""Rounds of local steps. Each predictor keeps its round with the best validation loss."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mivfl_flwr.methods.networks import head as heads
from mivfl_flwr.methods.networks.local_steps import BATCH
from mivfl_flwr.methods.networks.server import joining, judge
from mivfl_flwr.methods.networks.server.stage import NetworkStage
from mivfl_flwr.methods.networks.tensors import weights_of
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.records import Weights
from mivfl_flwr.server import absence
from mivfl_flwr.server.model import ServerModel
from mivfl_flwr.server.replies import expect_outputs
from mivfl_flwr.server.rows import ByParty, HeldRows
from mivfl_flwr.server.state import Fit, State, TrainingSet

# Local work starts near one pass over the rows, and grows while validation improves.
FEWEST_STEPS, MOST_FIRST_STEPS, MOST_STEPS, GROWTH = 16, 24, 60, 1.15
RATE = 0.01
COOLING = 0.7  # of the rate, after a round in which the training loss rose
SEARCH_ROUNDS = 3  # the last ones, in which the judge looks for the best fixed list
MOST_JACOBIAN = 4_000_000  # numbers sent to a party in a round; rows are sampled past it

Masks = Mapping[str, NDArray[Any] | None]


class LocalRounds(NetworkStage[m.Outputs]):
    """Rounds in which every party trains each predictor in `state.training.fits`."""

    reply = m.Outputs

    def adapt(self, state: State, name: str) -> None:
        """Start a predictor from the all-features one. Adapting it takes few and small steps."""
        steps = max(FEWEST_STEPS, first_steps(state.training) * 0.75)
        state.training.fits[name] = Fit(head=state.model.heads[m.ALL], steps=steps, rate=RATE / 2)
        state.notify(m.Build(network=name, source=m.ALL))

    def slots(self, state: State, step: int) -> dict[str, Tensor]:
        """Return, for each masked predictor, the slots (n, S) shown in the reply to `step`."""
        if m.JUDGE not in state.training.fits:
            return {}
        return {m.JUDGE: judge.random_masks(state.model, state.training.is_train, step)}

    def requests(self, state: State) -> Mapping[str, m.Train]:
        return self.requests_on(state, sample(state.model, state.training))

    def requests_on(self, state: State, rows: NDArray[np.int32]) -> dict[str, m.Train]:
        model, training = state.model, state.training
        shown, showing = self._masks(state, state.step - 1), self._masks(state, state.step)
        seen, query = absence.thinned(model, training, state.step).among(rows), self._query(state)
        feedback = {
            n: _feedback(model, fit, rows, seen, shown[n]) for n, fit in training.fits.items()
        }
        return {
            party: m.Train(
                task=model.target.task,
                parties=len(model.parties),
                rows=training.places(party, seen.at(party, rows)),
                targets=training.targets[seen.at(party, rows)],
                weights=training.weights_at(seen.at(party, rows)),
                predictors={
                    name: m.PredictorRound(
                        feedback=feedback[name].get(party),
                        mask=None if (own := masks[party]) is None else training.at(party, own),
                    )
                    for name, masks in showing.items()
                },
                judge=query.request(party) if query else None,
            )
            for party in model.parties
        }

    def check(self, state: State, party: str, reply: m.Outputs) -> None:
        training = state.training
        expect_outputs(state.model, party, reply.outputs, training.fits, training.count(party))
        if query := self._query(state):
            query.check(party, reply.judged)

    def absorb(self, state: State, replies: Mapping[str, m.Outputs]) -> bool:
        training, seen = state.training, absence.thinned(state.model, state.training, state.step)
        for name in _judge_last(training):
            outputs = {p: training.spread(p, reply.outputs[name]) for p, reply in replies.items()}
            self.validate(state, name, _aggregate(state.model, training, name, outputs, seen))
        if state.judge and (query := self._query(state)):
            judge.search(state.judge, training, query, {p: r.judged for p, r in replies.items()})
        return state.round + 1 == self.rounds(state)

    def validate(self, state: State, name: str, logits: Tensor) -> None:
        """Keep a predictor if its logits (n, C) have the best validation loss so far."""
        training, fit = state.training, state.training.fits[name]
        if training.improved(name, validation_loss(state.model, training, logits)):
            keep(state, name, fit.head, fit.outputs)

    def _query(self, state: State) -> judge.JudgeQuery | None:
        """Return this round's questions to the judge. They need the explainers' scores."""
        model, training, left = state.model, state.training, self.rounds(state) - state.round
        if not (state.judge and training.scores.size and left <= SEARCH_ROUNDS):
            return None
        return judge.on_validation_rows(model, training, state.judge.fixed, last=left == 1)

    def _masks(self, state: State, step: int) -> dict[str, Masks]:
        slots, model = self.slots(state, step), state.model
        return {
            name: {
                party: mask.numpy() for party, mask in joining.by_party(model, slots[name]).items()
            }
            if name in slots
            else dict.fromkeys(model.parties)
            for name in _judge_last(state.training)
        }


def first_steps(training: TrainingSet) -> float:
    return float(np.clip(training.is_train.sum() / BATCH, FEWEST_STEPS, MOST_FIRST_STEPS))


def validation_loss(model: ServerModel, training: TrainingSet, logits: Tensor) -> float:
    rows = ~training.is_train
    return joining.loss(training, model.target.task, rows, logits[rows]).item()


def keep(state: State, name: str, head: Weights, outputs: ByParty, share: float = 1.0) -> None:
    """Make a predictor's latest round its best, and give the next one more steps."""
    fit = state.training.fits[name]
    state.model.heads[name], fit.best_outputs = head, outputs
    fit.steps = min(fit.steps * GROWTH, MOST_STEPS)
    state.notify(m.Keep(network=name, share=share))


def _judge_last(training: TrainingSet) -> list[str]:
    """The others draw their random numbers first, so they are the same with or without it."""
    return sorted(training.fits, key=lambda name: name == m.JUDGE)


def sample(model: ServerModel, training: TrainingSet) -> NDArray[np.int32]:
    """Choose the training rows of this round."""
    rows = np.flatnonzero(training.is_train).astype(np.int32)
    most = MOST_JACOBIAN // (model.target.logits * max(model.embedding, 1))
    return np.sort(rows[torch.randperm(len(rows)).numpy()[:most]])


def _feedback(
    model: ServerModel, fit: Fit, rows: NDArray[Any], seen: HeldRows, shown: Masks
) -> dict[str, m.Feedback]:
    if fit.fresh:  # every logit and the head's interaction start at zero
        outputs = [torch.zeros(len(rows), model.width)] * len(model.parties)
    elif fit.outputs:
        outputs = joining.thin(joining.in_order(model, fit.outputs, rows), seen)
    else:
        return {}
    head = joining.head(model, fit.head)
    logits, jacobians = heads.linearise(head, outputs)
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


def _aggregate(
    model: ServerModel, training: TrainingSet, name: str, outputs: ByParty, seen: HeldRows
) -> Tensor:
    """Fit a predictor's head to new outputs, and return its logits (n, C)."""
    fit, task, rows = training.fits[name], model.target.task, training.is_train
    head = joining.head(model, fit.head)
    thinned = joining.thin(joining.in_order(model, outputs), seen)
    taught = [h[rows] for h in thinned]
    weights = None if training.weights is None else torch.tensor(training.weights[rows])
    if fit.fresh:
        head.standardise(taught)
    heads.fit(head, task, taught, torch.tensor(training.targets[rows]), weights)
    with torch.no_grad():
        logits: Tensor = head(thinned)
        shift = training.intercept(task, logits.numpy())
        head.bias.add_(torch.tensor(shift))
        logits += torch.tensor(shift)
    fitted = joining.loss(training, task, rows, logits[rows]).item()
    if fit.loss is not None and fitted > fit.loss:
        fit.rate *= COOLING
    fit.head, fit.outputs, fit.fresh, fit.loss = weights_of(head), outputs, False, fitted
    return logits
