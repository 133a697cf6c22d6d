"""Find and word the adverse reasons of flagged rows, for the methods with networks."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.methods.networks.selection import top_k
from mivfl_flwr.methods.networks.server import joining
from mivfl_flwr.methods.networks.server.stage import NetworkStage
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server.replies import BadReply, expect_scores
from mivfl_flwr.server.stages.notices import flagged, most_reasons, speakers
from mivfl_flwr.server.state import AdverseReasons, State

LEAST_SHARE = 0.1  # of a row's largest adverse effect
LEAST_ADVERSE = 0.1  # in log-odds


def cite(slots: NDArray[np.int64], effects: NDArray[np.float64]) -> AdverseReasons:
    """Keep each row's largest adverse effect, and those of the next (n, k) that matter."""
    cited = effects >= np.maximum(LEAST_ADVERSE, LEAST_SHARE * effects[:, :1])
    cited[:, 0] = effects[:, 0] > 0
    return AdverseReasons(rows=np.nonzero(cited)[0], slots=slots[cited], effects=effects[cited])


class SelectAdverse(NetworkStage[m.Scores]):
    """Take the largest effects toward the positive class, in flagged rows alone."""

    title = "Choosing the adverse reasons"
    reply = m.Scores
    evaluates = True

    def needed(self, state: State) -> bool:
        return bool(flagged(state).any())

    def requests(self, state: State) -> Mapping[str, m.Request]:
        model, explained = state.model, state.explained
        signs = np.float32(-1 if model.target.side(explained.toward) == 0 else 1) * flagged(state)
        return {
            party: m.GetScores(
                ids=explained.ids_at(party),
                sensitivity=explained.sensitivities[party] * explained.at(party, signs)[:, None],
                k=most_reasons(state),
                grouped=model.grouped(party),
                signed=True,
            )
            for party in state.present
        }

    def check(self, state: State, party: str, reply: m.Scores) -> None:
        expect_scores(state.model, party, reply, state.explained.count(party), signed=True)

    def absorb(self, state: State, replies: Mapping[str, m.Scores]) -> bool:
        effects = joining.joined(state, {p: r.scores for p, r in replies.items()})
        slots = top_k(effects, most_reasons(state))
        state.explained.adverse = cite(slots.numpy(), effects.gather(1, slots).numpy())
        return True


class WordNotices(NetworkStage[m.Wording]):
    """Only a party with a table is asked about any reason."""

    title = "Wording the notices"
    reply = m.Wording
    evaluates = True

    def needed(self, state: State) -> bool:
        return any(len(_cited(state, party)) for party in state.alignment.worded)

    def requests(self, state: State) -> Mapping[str, m.Request]:
        explained, requests, named = state.explained, {}, speakers(state)
        for party in state.present:
            own = _cited(state, party)
            rows = explained.places(party, explained.adverse.rows[own])
            cited = np.column_stack([rows, named[own] - state.model.positions(party)[0]])
            requests[party] = m.GetWording(ids=explained.ids_at(party), cited=cited)
        return requests

    def check(self, state: State, party: str, reply: m.Wording) -> None:
        if not len(reply.codes) == len(reply.texts) == len(_cited(state, party)):
            raise BadReply(party, "Its wording does not match the reasons.")

    def most_bytes(self, state: State, party: str) -> int:
        return super().most_bytes(state, party) + 2000 * len(state.explained.adverse.rows)

    def absorb(self, state: State, replies: Mapping[str, m.Wording]) -> bool:
        adverse = state.explained.adverse
        codes, texts = np.full((2, len(adverse.rows)), "", object)
        for party, reply in replies.items():
            own = _cited(state, party)
            codes[own], texts[own] = reply.codes, reply.texts
        adverse.codes, adverse.texts = codes.tolist(), texts.tolist()
        return True


def _cited(state: State, party: str) -> NDArray[np.int64]:
    """Return the places of the reasons that a party is to word."""
    positions = state.model.positions(party) if party in state.alignment.worded else []
    return np.flatnonzero(np.isin(speakers(state), positions))
