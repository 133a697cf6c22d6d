"""Get one good answer to each step from every party, over nodes that may fail."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from logging import WARNING

from flwr.app import Message, MessageType
from flwr.common import log
from flwr.serverapp import Grid

from mivfl_flwr.config.settings import DEFAULT_WAIT
from mivfl_flwr.errors import PartyError
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.protocol import transport
from mivfl_flwr.protocol.messages import Answer
from mivfl_flwr.records import Packet
from mivfl_flwr.server.jobs.job import Job
from mivfl_flwr.server.replies import BadReply

from .nodes import POLL, NodeRegistry, trouble_with

ATTEMPTS = 4  # at one step, for one party
STRAGGLERS = 15.0  # seconds to wait for other nodes once every party has answered a call
SLOWEST_POLL = 3.0  # seconds between looks for a reply that is long in coming


class StepSender:
    """Sends a step again to any party whose answer is lost or unusable.

    Before that it calls the roll, because the party's node may have gone or changed. So a
    step, which may hold labels, only ever goes to a node that has given a party's name.
    """

    def __init__(self, job: Job, patience: float) -> None:
        self._job = job
        self.registry = NodeRegistry(job.state.present, patience)
        self._instructions: dict[str, Packet] = {}
        self._answers: dict[str, Answer] = {}
        self._failures: Counter[str] = Counter()
        self._sent: list[Message] = []

    @property
    def waiting(self) -> bool:
        """Whether messages have been made whose replies have not been delivered."""
        return bool(self._sent)

    def messages(
        self, grid: Grid, category: str, group: str, instructions: Callable[[], dict[str, Packet]]
    ) -> list[Message]:
        """Return the next messages: a call to unknown nodes, or the step itself.

        `instructions` is called once for a step, however often that is sent.
        """
        registry, job = self.registry, self._job
        registry.keep(job.state.present)
        self._instructions = self._instructions or instructions()
        listed = set(grid.get_node_ids())
        for party in [party for party, node in registry.nodes.items() if node not in listed]:
            registry.forget(party)
        if registry.missing:  # the first step is the same for all, and is itself a call
            call = job.roll_call() if job.state.step else self._instructions[registry.missing[0]]
            packets = dict.fromkeys(registry.newcomers(grid), call)
        else:
            waiting = (party for party in registry.parties if party not in self._answers)
            packets = {registry.nodes[party]: self._instructions[party] for party in waiting}
        self._sent = [self._message(*pair, category, group) for pair in packets.items()]
        return self._sent

    def replace(self, messages: list[Message]) -> bool:
        """Await replies to these messages instead, if they go to the same nodes."""
        ours, theirs = (
            sorted(message.metadata.dst_node_id for message in batch)
            for batch in (self._sent, messages)
        )
        if same := bool(ours) and ours == theirs:
            self._sent = messages
        return same

    def send(self, grid: Grid, messages: list[Message], timeout: float) -> list[Message]:
        """Send and receive. A call does not wait long for nodes that are no party's.

        Flower's own `send_and_receive` looks for replies only every 3 s.
        """
        missing = set(self.registry.missing)
        if missing:  # however short the patience, a node may be slow to start or to read its file
            timeout = min(timeout, max(self.registry.patience, DEFAULT_WAIT))
        calling = bool(missing)
        pending, replies = set(filter(None, grid.push_messages(messages))), []
        deadline = (start := time.monotonic()) + timeout
        while True:
            for reply in grid.pull_messages(pending):
                replies.append(reply)
                pending.discard(reply.metadata.reply_to_message_id)
                if missing and reply.has_content():
                    _, scalars = transport.from_content(transport.REPLY, reply.content)
                    missing.discard(str(scalars.get(m.PARTY_KEY)))
            now = time.monotonic()
            if calling and not missing:
                deadline = min(deadline, now + STRAGGLERS)
            if not pending or now >= deadline:
                return replies
            time.sleep(min(POLL + (now - start) / 20, SLOWEST_POLL))

    def deliver(self, replies: Iterable[Message]) -> Mapping[str, Answer] | None:
        """Take in replies, and return all parties' answers once the step is complete."""
        sent, self._sent = self._sent, []
        if not sent:
            return None
        # Flower's own error replies come from the SuperLink, so match by message ID.
        by_id = {reply.metadata.reply_to_message_id: reply for reply in replies}
        by_node = {s.metadata.dst_node_id: by_id.get(s.metadata.message_id) for s in sent}
        if self.registry.missing:
            for party, packet in self.registry.register(by_node).items():
                if not self._job.state.step:
                    self._take(party, packet)
        else:
            for party, node in list(self.registry.nodes.items()):
                if node in by_node:
                    self._open(party, by_node[node])
        if len(self._answers) < len(self.registry.parties):
            self._job.state.round_trips += 1
            return None
        answers, self._answers, self._instructions = self._answers, {}, {}
        self._failures.clear()
        return answers

    def _message(self, node: int, packet: Packet, category: str, group: str) -> Message:
        if node in self.registry.suspected:
            return Message(transport.probe(), node, transport.PROBE, group_id=group)
        kind = (
            MessageType.TRAIN if node in self.registry.older else f"{category}.{transport.ACTION}"
        )
        content = transport.to_content(transport.REQUEST, packet, m.CONFIG)
        return Message(content, node, kind, group_id=group)

    def _open(self, party: str, reply: Message | None) -> None:
        if reply is None or reply.has_error():
            self._retry(PartyError(party, f"Its node {trouble_with(reply)}"))
        else:
            self._take(party, transport.from_content(transport.REPLY, reply.content)[0])

    def _take(self, party: str, packet: Packet) -> None:
        try:
            self._answers[party] = self._job.read(party, packet)
        except BadReply as error:
            self._retry(error)

    def _retry(self, error: PartyError) -> None:
        self._failures[error.party] += 1
        if self._failures[error.party] == ATTEMPTS:
            raise PartyError(error.party, f"{error.cause} The step was tried {ATTEMPTS} times.")
        log(WARNING, "%s The step will be sent again.", error)
        self.registry.forget(error.party)
