"""The server passes the parties' public keys round, and learns none of the keys that they share."""

from collections.abc import Mapping

from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server.replies import BadReply
from mivfl_flwr.server.stages.stage import Stage
from mivfl_flwr.server.state import State


class AgreeOnKeys(Stage[m.WrappedKeys]):
    title = "Agreeing on keys"
    reply = m.WrappedKeys

    def requests(self, state: State) -> Mapping[str, m.Request]:
        request = m.ShareKey(keys=state.alignment.keys, seed=state.model.settings.seed)
        return dict.fromkeys(state.model.parties, request)

    def check(self, state: State, party: str, reply: m.WrappedKeys) -> None:
        parties = state.model.parties
        draws = party == min(parties) and not state.alignment.terms[party].sketch_key
        if reply.wrapped.keys() != (set(parties) - {party} if draws else set()):
            raise BadReply(party, "It sent keys for the wrong parties.")

    def absorb(self, state: State, replies: Mapping[str, m.WrappedKeys]) -> bool:
        state.alignment.wrapped = replies[min(replies)].wrapped
        return True
