"""Find what a flagged applicant would have to change: one column if that will do, or else two.

Both exchanges go to every party whatever the outcome, so that their number says nothing. No party
is told what another can gain, which would give that one's cell away.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.models.points import POINT
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server.replies import BadReply
from mivfl_flwr.server.stages.notices import flagged
from mivfl_flwr.server.stages.stage import MEBIBYTE, Stage
from mivfl_flwr.server.state import Proposals, State


class GetOffers(Stage[m.Offers]):
    """Only a party with changeable columns hears which rows are flagged, and by how much."""

    title = "Looking for changes"
    reply = m.Offers
    evaluates = True

    def enter(self, state: State) -> None:
        rows, cutoff = np.flatnonzero(flagged(state)), state.model.cutoff or 0.5
        over = state.explained.logits[m.ALL][rows, 0] - np.log(cutoff / (1 - cutoff))
        needed = np.floor(over / POINT + 1e-9).astype(np.int64).clip(0) + 1
        terms, held = state.alignment.terms, state.explained.held
        asked = {party: held[party][rows] & terms[party].changeable for party in state.present}
        state.explained.proposals = Proposals(rows=rows, needed=needed, asked=asked)

    def requests(self, state: State) -> Mapping[str, m.Request]:
        return {party: _request(state, party) for party in state.present}

    def check(self, state: State, party: str, reply: m.Offers) -> None:
        shape = (state.explained.proposals.asked[party].sum(),)
        if not reply.columns.shape == reply.efforts.shape == reply.reaches.shape == shape:
            raise BadReply(party, "Its offers do not fit the rows.")

    def absorb(self, state: State, replies: Mapping[str, m.Offers]) -> bool:
        """Choose the party that needs the least. Where none can do it alone, two may share."""
        found = state.explained.proposals
        columns, efforts, reaches = np.zeros((3, len(found.rows), len(replies)))
        for place, (party, reply) in enumerate(replies.items()):
            at = found.asked[party], place
            columns[at], efforts[at], reaches[at] = reply.columns, reply.efforts, reply.reaches
        best = np.lexsort([efforts, columns, columns == 0])[:, 0]
        found.shared = columns.max(1) == 0
        for place, party in enumerate(replies):
            others = np.delete(reaches, place, 1).max(1, initial=0)
            helps = (np.minimum(reaches[:, place], others) > 0) & (reaches[:, place] + others >= 1)
            found.asked[party] = np.where(found.shared, helps, best == place)
        return True


class GetValues(Stage[m.Changes]):
    title = GetOffers.title
    reply = m.Changes
    evaluates = True

    def most_bytes(self, state: State, party: str) -> int:
        return MEBIBYTE + 1024 * int(state.explained.proposals.needed.sum())

    def requests(self, state: State) -> Mapping[str, m.Request]:
        found = state.explained.proposals
        return {p: _request(state, p, found.shared[found.asked[p]]) for p in state.present}

    def check(self, state: State, party: str, reply: m.Changes) -> None:
        rows, features = (
            state.explained.proposals.asked[party].sum(),
            len(state.model.positions(party)),
        )
        if any(change.row >= rows or change.feature >= features for change in reply.changes):
            raise BadReply(party, "Its changes do not fit its columns or its rows.")

    def absorb(self, state: State, replies: Mapping[str, m.Changes]) -> bool:
        found = state.explained.proposals
        offered: list[dict[str, list[m.Change]]] = [{} for _ in found.rows]
        for party, reply in replies.items():
            rows, first = np.flatnonzero(found.asked[party]), state.model.positions(party)[0]
            for change in reply.changes:
                change.feature += first
                offered[rows[change.row]].setdefault(party, []).append(change)
        for by_party, needed, shared in zip(offered, found.needed, found.shared, strict=True):
            own = [*by_party.values()]
            chosen = _shared(own, needed) if shared else [c for changes in own for c in changes]
            found.changes.append(chosen if sum(c.gain for c in chosen) >= needed else [])
        return True


def _shared(ladders: list[list[m.Change]], needed: int) -> list[m.Change]:
    """The two that can gain most share the work, each cut back to what the other leaves."""
    if len(ladders) < 2:
        return []

    def least(ladder: list[m.Change], gain: float) -> m.Change:
        return next((change for change in ladder if change.gain >= gain), ladder[-1])

    rising = (sorted(ladder, key=lambda change: change.gain) for ladder in ladders)
    *_, weak, strong = sorted(rising, key=lambda ladder: ladder[-1].gain)
    share = needed * strong[-1].gain / (strong[-1].gain + weak[-1].gain)
    second = least(weak, needed - least(strong, share).gain)
    return [least(strong, needed - second.gain), second]


def _request(state: State, party: str, shared: NDArray[Any] | None = None) -> m.GetChanges:
    found = state.explained.proposals
    ids = [state.explained.ids[row] for row in found.rows[found.asked[party]]]
    return m.GetChanges(ids=ids, needed=found.needed[found.asked[party]], shared=shared)
