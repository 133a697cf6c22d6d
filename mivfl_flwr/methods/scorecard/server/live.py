"""A scorecard's live scoring, in which the look-up and the sum are one exchange."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from mivfl_flwr.methods.scorecard.server.explaining import SumPoints
from mivfl_flwr.methods.scorecard.server.summing import Summing
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server.replies import BadReply
from mivfl_flwr.server.state import AlignedRows, State


@dataclass
class LookUpAndSum(SumPoints):
    """A scorecard's one exchange: each party scores whichever of the IDs it holds."""

    then: Callable[[State], None] = lambda _: None

    def summing(self, state: State) -> Summing:
        return replace(super().summing(state), partial=False)  # all are asked about the same IDs

    def check(self, state: State, party: str, reply: m.Points) -> None:
        held = reply.held
        if held is None or held.dtype != bool or held.shape != (len(state.explained.ids),):
            raise BadReply(party, "It does not say which of the IDs it holds.")
        super().check(state, party, reply)

    def absorb(self, state: State, replies: Mapping[str, m.Points]) -> bool:
        held = {party: np.asarray(reply.held) for party, reply in replies.items()}
        used = reduce(np.logical_or if state.model.for_absence else np.logical_and, held.values())
        terms = {party: reply.terms for party, reply in replies.items()}
        state.alignment = AlignedRows(ids=state.explained.ids, held=held, used=used, terms=terms)
        self.then(state)
        for party, reply in replies.items() if not used.all() else ():
            reply.masked, kept = reply.masked[used], used[held[party]]
            for reasons in filter(None, (reply.reasons, reply.adverse)):
                reasons.slots, reasons.points = reasons.slots[kept], reasons.points[kept]
                reasons.wordings = None if reasons.wordings is None else reasons.wordings[kept]
        return super().absorb(state, replies)
