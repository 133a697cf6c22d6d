"""The state machine that takes stages through their exchanges with the parties."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from mivfl_flwr import messages as m
from mivfl_flwr.errors import PartyError
from mivfl_flwr.maths.tensors import repeatable
from mivfl_flwr.records import Packet
from mivfl_flwr.results import Results
from mivfl_flwr.seeds import derive

from .stages.stage import BadReply, Stage
from .state import State

Exchange = Callable[[dict[str, Packet]], Mapping[str, Packet]]
"""The one seam to the parties: send each its packet, and get each one's answer."""


@dataclass(frozen=True)
class Progress:
    """How far a stage has come. It survives the trip through Flower's log as text."""

    stage: str
    done: int
    total: int

    def __str__(self) -> str:
        return f"{self.stage} [{self.done}/{self.total}]"

    @classmethod
    def parse(cls, line: str) -> Self | None:
        found = re.search(r"([A-Z][a-z-]+(?: [a-z-]+)*) \[(\d+)/(\d+)\]\s*$", line)
        return cls(found[1], int(found[2]), int(found[3])) if found else None


class Job(ABC):
    """Stages, and the state that they share. Stages keep nothing themselves."""

    contents: ClassVar[str]  # a pattern for the entries that `write` makes

    def __init__(self, state: State, stages: Sequence[Stage[Any]]) -> None:
        self.state = state
        self.stages = stages
        self._clock = time.monotonic()
        self._results: Results | None = None

    @property
    def done(self) -> bool:
        return self.state.stage == len(self.stages)

    @property
    def stage(self) -> Stage[Any]:
        return self.stages[self.state.stage]

    def run(self, exchange: Exchange, report: Callable[[Progress], None] | None = None) -> None:
        """Exchange with the parties until every stage is finished."""
        while not self.done:
            progress = self.absorb(exchange(self.instructions()))
            if report:
                report(progress)

    def instructions(self) -> dict[str, Packet]:
        """Return what to send next. Asking again gives the same packets."""
        state = self.state
        with repeatable(derive(state.model.settings.seed, "requests", state.step)):
            requests = self.stage.requests(state)
        packets = {
            party: m.Instruction(
                model=state.model.id,
                step=state.step,
                party=party if state.step else None,
                dataset=state.dataset,
                notices=state.notices.get(party, []),
                request=request,
            ).pack()
            for party, request in requests.items()
        }
        state.bytes += _size(packets)
        return packets

    def roll_call(self) -> Packet:
        """Return a question that any node may see, and that changes nothing at a party."""
        model = self.state.model
        request = m.RollCall(parties=self.state.present)
        return m.Instruction(model=model.id, step=self.state.step, request=request).pack()

    def read(self, party: str, packet: Packet | None) -> m.Answer:
        """Return a party's answer, if it is a usable one to the present step."""
        state, stage = self.state, self.stage
        if packet is None:
            raise BadReply(party, "It did not answer.")
        if (size := _size({party: packet})) > stage.most_bytes(state, party):
            raise BadReply(party, f"It sent {size:,} bytes, far more than the step calls for.")
        try:
            answer = m.Answer.unpack(packet)
        except ValueError as error:
            raise BadReply(party, f"It sent a malformed reply ({error!s:.500}).") from None
        if isinstance(answer.reply, m.Failure):
            raise PartyError(party, f"{answer.reply.cause:.2000}")
        asked = (party, state.step)
        if (answer.party, answer.step) != asked or not isinstance(answer.reply, stage.reply):
            raise BadReply(party, f"Its reply does not answer step {state.step}.")
        source = (answer.modified, answer.options)
        if state.step and source != (state.modified[party], state.options[party]):
            raise PartyError(
                party,
                "Its file has changed since this job began, or its options for it have. Run "
                "again, with resume=false if you are training on a deployment.",
            )
        stage.check(state, party, answer.reply)
        return answer

    def absorb(self, packets: Mapping[str, Packet]) -> Progress:
        """Take in one answer from every party, and move on."""
        state, stage = self.state, self.stage
        answers = {party: self.read(party, packets.get(party)) for party in state.present}
        replies = {party: answer.reply for party, answer in answers.items()}
        state.modified = {party: answer.modified for party, answer in answers.items()}
        state.options = {party: answer.options for party, answer in answers.items()}
        state.notices = {}
        for party, reply in replies.items():
            state.note(party, getattr(reply, "notes", []))
        with repeatable(derive(state.model.settings.seed, "absorb", state.step)):
            finished = stage.absorb(state, replies)
        state.step, state.round = state.step + 1, state.round + 1
        state.round_trips += 1
        state.bytes += _size(packets)
        state.seconds += time.monotonic() - self._clock
        self._clock = time.monotonic()
        total = state.round if finished else stage.rounds(state)
        progress = Progress(stage.title, state.round, total)
        if finished:
            state.stage, state.round = state.stage + 1, 0
            while not self.done and not self.stage.needed(state):
                state.stage += 1
        if finished and not self.done:
            with repeatable(derive(state.model.settings.seed, "enter", state.step)):
                self.stage.enter(state)
        return progress

    def results(self) -> Results:
        """Return the outcome of the finished job."""
        self._results = self._results or self.conclude()
        return self._results

    @abstractmethod
    def conclude(self) -> Results:
        """Work the outcome out."""

    def write(self, folder: Path) -> None:
        """Write the outcome of the finished job."""
        self.results().write(folder)


def _size(packets: Mapping[str, Packet]) -> int:
    return sum(array.nbytes for packet in packets.values() for array in packet)
