"""Which Flower node is which party. Parties are known by name, never by node ID."""

import time
from collections.abc import Mapping, Sequence
from logging import INFO, WARNING
from typing import Any

from flwr.app import Message
from flwr.common import log
from flwr.serverapp import Grid

from mivfl_flwr.errors import MIVFLError, PartyError
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.protocol import transport
from mivfl_flwr.records import Packet

GATHERING = 5.0  # seconds for nodes that start together to appear together
PAUSE = 2.0  # seconds before a node that could not be reached is called again
POLL = 0.1
# Flower's error codes for an app that cannot run or refuses us. Calling again is no use.
REFUSALS = frozenset({1, 2, 6, 7})


class NodeRegistry:
    """Calls unknown nodes while a party is missing, and leaves the others alone."""

    def __init__(self, parties: Sequence[str], patience: float) -> None:
        self.parties, self.patience = parties, patience
        self.nodes: dict[str, int] = {}
        self.older: set[int] = set()  # parties' nodes whose app has a `client_fn`
        self.suspected: set[int] = set()  # nodes with such an app, which may be anyone's
        self._called: set[int] = set()
        self._unreachable: set[int] = set()
        self._reasons: dict[int, str] = {}  # why a node is none of the parties
        self._since: float | None = None  # when the wait began

    @property
    def missing(self) -> list[str]:
        return [party for party in self.parties if party not in self.nodes]

    def keep(self, parties: Sequence[str]) -> None:
        """Leave alone any party that the job turns out not to need."""
        self.parties = parties
        self.nodes = {party: node for party, node in self.nodes.items() if party in parties}

    def forget(self, party: str) -> None:
        """Look for a party again. It may come back under another node ID."""
        self._called.discard(self.nodes.pop(party))

    def newcomers(self, grid: Grid) -> list[int]:
        """Wait for nodes that are worth calling, and return them."""
        start = time.monotonic()
        if self._since is None:
            self._since = start
            log(INFO, "Waiting up to %g s for %s", self.patience, ", ".join(self.missing))
        while True:
            listed, now = set(grid.get_node_ids()), time.monotonic()
            late = now - self._since > self.patience
            self._called &= listed | set(self.nodes.values())  # a restart may change its name
            if now - start >= PAUSE and not late:
                self._called -= self._unreachable
                self._unreachable.clear()
            fresh = listed - self._called
            if len(fresh) >= len(self.missing) or (fresh and (late or now - start > GATHERING)):
                self._called |= fresh
                self._unreachable -= fresh
                return sorted(fresh)
            if late:
                named = ", ".join(f"party {party!r}" for party in self.missing)
                raise MIVFLError(
                    f"No node answered for {named} within {self.patience:g} s. Check that each "
                    "party's node is running, under that name. "
                    + " ".join(dict.fromkeys(self._reasons.values()))
                )
            time.sleep(POLL)

    def register(self, replies: Mapping[int, Message | None]) -> dict[str, Packet]:
        """Read each called node's reply, and return the answers of those that are parties."""
        answers = {}
        for node, reply in replies.items():
            if reply is None or reply.has_error():
                self._failed(node, reply)
            elif node in self.suspected:
                self.suspected.remove(node)
                if self._party(node, transport.probed(reply.content)):
                    self.older.add(node)
                    self._called.discard(node)
            else:
                packet, scalars = transport.from_content(transport.REPLY, reply.content)
                if party := self._party(node, scalars, packet):
                    if party in self.nodes:
                        raise PartyError(party, "Two nodes claim this name. Stop one of them.")
                    self.nodes[party], answers[party] = node, packet
        if not self.missing:
            self._since = None
        return answers

    def _party(
        self, node: int, scalars: Mapping[str, Any], packet: Packet | None = None
    ) -> str | None:
        """Return the party that a node says it is, if that is one of ours."""
        name, version = scalars.get(m.PARTY_KEY), scalars.get(m.PROTOCOL_KEY)
        if name in self.parties:
            if version != m.PROTOCOL:
                raise PartyError(
                    str(name),
                    f"It speaks version {version!r:.20} of the protocol, and the server "
                    f"version {m.PROTOCOL}. Install the same release of mivfl-flwr on both sides.",
                )
            return str(name)
        if name:
            self._explain(node, f"A node calls itself {name!r:.80}, which is not in `parties`.")
        elif version is None and packet is not None:  # it has our handler, and yet did not sign
            self._unreachable.add(node)
        elif packet and (cause := _cause(packet)):
            self._explain(node, cause)
        return None

    def _failed(self, node: int, reply: Message | None) -> None:
        if reply is None or reply.error.code not in REFUSALS:
            self._unreachable.add(node)
        elif transport.NO_HANDLERS in (reply.error.reason or "") and node not in self.suspected:
            self.suspected.add(node)
            self._called.discard(node)
            return
        self._explain(node, f"A node {trouble_with(reply)}")

    def _explain(self, node: int, reason: str) -> None:
        if self._reasons.get(node) != reason:
            log(WARNING, "%s", reason)
        self._reasons[node] = reason


def trouble_with(reply: Message | None) -> str:
    """Say why a message came to nothing, in words that follow the node or party."""
    if reply is None:
        return "did not answer in time."
    reason = (reply.error.reason or "").strip().split("\n")[-1]
    return f"failed with Flower error {reply.error.code}: {reason:.500}"


def _cause(packet: Packet) -> str | None:
    try:
        reply = m.Answer.unpack(packet).reply
    except ValueError:
        return None
    return reply.cause if isinstance(reply, m.Failure) else None
