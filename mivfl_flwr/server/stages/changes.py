"""Find what a flagged applicant would have to change: one column if that will do, or else two.

Two columns share the work in proportion to what each can gain. Then each in turn is cut back to
what the other leaves, so that neither could be any smaller.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.models.points import POINT
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server.replies import BadReply
from mivfl_flwr.server.stages.notices import flagged
from mivfl_flwr.server.stages.stage import Stage
from mivfl_flwr.server.state import Proposals, State


class Asking(Stage[m.Changes]):
    title = "Looking for changes"
    reply = m.Changes
    evaluates = True

    def check(self, state: State, party: str, reply: m.Changes) -> None:
        asked = self.requests(state)[party]
        assert isinstance(asked, m.GetChanges)
        shape = len(asked.ids), 2 if asked.features is None else 1
        if not (
            reply.features.shape == reply.gains.shape == reply.efforts.shape == shape
            and np.isin(reply.features, range(-1, len(state.model.positions(party)))).all()
            and len(reply.values) == len(reply.texts) == shape[0] * asked.reveal
        ):
            raise BadReply(party, "Its changes do not fit its columns or its rows.")


class ChooseColumns(Asking):
    """Only a party with changeable columns hears which rows are flagged, and by how much."""

    def needed(self, state: State) -> bool:
        return bool(flagged(state).any())

    def enter(self, state: State) -> None:
        rows, cutoff = np.flatnonzero(flagged(state)), state.model.cutoff or 0.5
        over = state.explained.logits[m.ALL][rows, 0] - np.log(cutoff / (1 - cutoff))
        needed = np.floor(over / POINT + 1e-9).astype(np.int64).clip(0) + 1
        state.explained.proposals = Proposals(rows=rows, needed=needed)

    def requests(self, state: State) -> Mapping[str, m.Request]:
        found = _proposals(state)
        asked = {party: self._asked(state, party) for party in state.present}
        return {
            p: m.GetChanges(ids=_ids(state, own), needed=found.needed[own])
            for p, own in asked.items()
        }

    def absorb(self, state: State, replies: Mapping[str, m.Changes]) -> bool:
        found = _proposals(state)
        columns, gains, efforts = np.zeros((3, len(found.rows), len(replies), 2))
        for place, (party, reply) in enumerate(replies.items()):
            at = self._asked(state, party), place
            columns[at] = state.model.positions(party)[0] + reply.features
            gains[at], efforts[at] = reply.gains * (reply.features >= 0), reply.efforts
        columns, gains, efforts = (v.reshape(len(v), -1) for v in (columns, gains, efforts))
        best = np.arange(len(gains))[:, None], np.lexsort([efforts, -gains])[:, :2]
        gains, needed = gains[best].astype(np.int64), found.needed
        gains[:, 1] *= gains[:, 0] < needed
        used = (gains > 0) & (gains.sum(1) >= needed)[:, None]
        found.columns, found.gains = (
            np.where(used, columns[best], -1).astype(np.int64),
            gains * used,
        )
        # For now the second counts for its share, and the first is asked for the rest.
        found.gains[:, 1] = needed * found.gains[:, 1] // gains.sum(1).clip(1)
        return True

    def _asked(self, state: State, party: str) -> NDArray[np.bool_]:
        held = state.explained.held[party][_proposals(state).rows]
        return np.asarray(held & state.alignment.terms[party].changeable)


@dataclass
class CutBack(Asking):
    """Ask for the nearest value of one of each row's columns, given what the other gains."""

    side: int
    reveal: bool

    @property
    def last(self) -> bool:
        return self.reveal and self.side == 0

    def needed(self, state: State) -> bool:
        found = state.explained.proposals
        return found is not None and (self.last or bool((found.columns[:, 1] >= 0).any()))

    def requests(self, state: State) -> Mapping[str, m.Request]:
        found, requests = _proposals(state), {}
        for party in state.present:
            own = self._asked(state, party)
            requests[party] = m.GetChanges(
                ids=_ids(state, own),
                needed=(found.needed - found.gains[:, 1 - self.side])[own],
                features=found.columns[own, self.side] - state.model.positions(party)[0],
                reveal=self.reveal,
                last=self.last,
            )
        return requests

    def absorb(self, state: State, replies: Mapping[str, m.Changes]) -> bool:
        found = _proposals(state)
        for party, reply in replies.items():
            rows = np.flatnonzero(self._asked(state, party))
            found.gains[rows, self.side] = reply.gains[:, 0]
            for row, value, text in zip(rows, reply.values, reply.texts, strict=False):
                found.words[f"{row} {self.side}"] = value, text
        return True

    def _asked(self, state: State, party: str) -> NDArray[np.bool_]:
        columns = _proposals(state).columns
        own = np.isin(columns[:, self.side], state.model.positions(party))
        return np.asarray(own & (self.last | (columns[:, 1] >= 0)))


def stages() -> list[Stage[Any]]:
    return [
        ChooseColumns(),
        CutBack(0, reveal=False),
        CutBack(1, reveal=True),
        CutBack(0, reveal=True),
    ]


def _proposals(state: State) -> Proposals:
    assert state.explained.proposals
    return state.explained.proposals


def _ids(state: State, wanted: NDArray[np.bool_]) -> list[str]:
    return [state.explained.ids[row] for row in _proposals(state).rows[wanted]]
