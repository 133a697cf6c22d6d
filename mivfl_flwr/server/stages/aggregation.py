"""Vertical aggregation: train the predictor that joins all parties' columns, and decides."""

from collections.abc import Mapping

from mivfl_flwr.models.head import LARGE
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server import contrasts
from mivfl_flwr.server.replies import expect
from mivfl_flwr.server.stages.rounds import LocalRounds
from mivfl_flwr.server.state import State

FEWEST_ROUNDS = 10  # an interaction between parties can take this long to show
PATIENCE = 5  # rounds without improvement, or a quarter of those allowed if that is more
ADDITIVE = "additive"


class VerticalAggregation(LocalRounds):
    """On a small table an interaction often fits noise, so an additive predictor is trained in
    the same messages, and takes over if its validation loss is lower.
    """

    title = "Training on all columns"

    def enter(self, state: State) -> None:
        self.begin(state, m.ALL)
        if state.training.is_train.sum() < LARGE and state.model.embedding:
            self.begin(state, ADDITIVE, interacts=False)
        if state.judge:
            self.begin(state, m.JUDGE)

    def rounds(self, state: State) -> int:
        return state.model.settings.rounds

    def requests(self, state: State) -> Mapping[str, m.Train]:
        requests = super().requests(state)
        for party, request in requests.items():
            part = request.predictors[m.ALL]
            part.contrasted, part.contrast_updates = contrasts.updates(
                state.model, state.training, party
            )
        return requests

    def check(self, state: State, party: str, reply: m.Outputs) -> None:
        super().check(state, party, reply)
        if count := len(contrasts.updates(state.model, state.training, party)[0]):
            gradients = reply.contrast_gradients.get(m.ALL)
            expect(party, "its gradients", gradients, count, state.model.target.logits)

    def absorb(self, state: State, replies: Mapping[str, m.Outputs]) -> bool:
        model, training = state.model, state.training
        sent = {party: reply.contrast_gradients for party, reply in replies.items()}
        contrasts.advance(model, training, {p: g[m.ALL] for p, g in sent.items() if m.ALL in g})
        finished = super().absorb(state, replies)
        patience = max(PATIENCE, self.rounds(state) // 4)
        stalled = all(training.stale(n) >= patience for n in training.fits if n != m.JUDGE)
        finished |= stalled and state.round + 1 >= FEWEST_ROUNDS
        if not training.stale(m.ALL):
            contrasts.keep(model, training)
        if finished and ADDITIVE in training.fits:
            self._keep_the_better(state)
        return finished

    def _keep_the_better(self, state: State) -> None:
        model, training = state.model, state.training
        fit, head = training.fits.pop(ADDITIVE), model.heads.pop(ADDITIVE)
        if min(training.losses[ADDITIVE]) < min(training.losses[m.ALL]):
            training.fits[m.ALL], model.heads[m.ALL] = fit, head
            state.notify(m.Build(network=m.ALL, source=ADDITIVE))
            state.notify(m.Keep(network=m.ALL))
            for column in model.columns:
                column.lift = 0.0  # it has no contrasts
        state.notify(m.Drop(network=ADDITIVE))
