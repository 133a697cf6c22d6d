"""The state machine that takes stages through their exchanges with the parties."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from numpy.typing import NDArray

from mivfl_flwr.errors import MIVFLError, PartyError
from mivfl_flwr.io.results import Results
from mivfl_flwr.notes import Note
from mivfl_flwr.progress import OnProgress, Progress
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.records import Packet
from mivfl_flwr.server.labels.dates import Dates
from mivfl_flwr.server.output.writer import Writer
from mivfl_flwr.server.replies import BadReply
from mivfl_flwr.server.stages.stage import Stage
from mivfl_flwr.server.state import State

Exchange = Callable[[dict[str, Packet]], Mapping[str, Packet]]
"""The one seam to the parties: send each its packet, and get each one's answer."""

Rewrite = Callable[[str, m.Request], m.Request]
"""A user's change to what a party, given by name, is asked."""


class Job(ABC):
    """Stages, and the state that they share. Stages keep nothing themselves."""

    contents: ClassVar[str]  # a pattern for the entries that `write` makes
    live: ClassVar[bool] = False  # whether each party has an address of its own

    def __init__(self, state: State, stages: Sequence[Stage[Any]], dates: Dates) -> None:
        self.state = state
        self.stages = stages
        self._dates = dates
        self._clock = time.monotonic()
        self._results: Results | None = None
        self._writer: Writer | None = None
        self._logged: list[Note] = []

    @property
    def done(self) -> bool:
        return self.state.stage == len(self.stages)

    @property
    def stage(self) -> Stage[Any]:
        return self.stages[self.state.stage]

    def run(self, exchange: Exchange, report: OnProgress | None = None) -> None:
        """Exchange with the parties until every stage is finished."""
        while not self.done:
            progress = self.step(exchange)
            if report:
                report(progress)

    def step(self, exchange: Exchange) -> Progress:
        """Make one exchange."""
        packets = exchange(self.instructions())
        return self.absorb({p: self.read(p, packets.get(p)) for p in self.state.present})

    def new_notes(self) -> list[Note]:
        """Return the notes since the last call, for a log."""
        notes = [note for note in self.state.notes if note not in self._logged]
        self._logged += notes
        return notes

    def instructions(self) -> dict[str, Packet]:
        """Return what to send next. Asking again gives the same packets."""
        state = self.state
        with self.stage.seeded(state, "requests"):
            requests = self.stage.requests(state)
        ticket = state.token("ticket")
        packets = {
            party: m.Instruction(
                model=state.model.id,
                step=state.step,
                party=party if state.step or self.live else None,
                dataset=state.dataset,
                ticket=ticket,
                notices=state.notices.get(party, []),
                request=request,
                as_of=self._dates_for(party, request),
            ).pack()
            for party, request in requests.items()
        }
        state.bytes += _size(packets)
        return packets

    def _dates_for(self, party: str, request: m.Request) -> NDArray[Any] | None:
        """Dates go with the IDs that a request names, and only to a party that needs them."""
        ids = getattr(request, "ids", ())
        return self._dates.of(ids) if ids and party in self.state.model.dated else None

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
        state.bytes += size
        return answer

    def absorb(self, answers: Mapping[str, m.Answer]) -> Progress:
        """Take in what `read` returned for every party, and move on."""
        state, stage = self.state, self.stage
        replies = {party: answers[party].reply for party in state.present}
        state.modified = {party: answers[party].modified for party in replies}
        state.options = {party: answer.options for party, answer in answers.items()}
        state.notices = {}
        for party, reply in replies.items():
            state.notes += [
                n.model_copy(update={"party": party}) for n in getattr(reply, "notes", ())
            ]
        with self.stage.seeded(state, "absorb"):
            finished = stage.absorb(state, replies)
        state.step, state.round = state.step + 1, state.round + 1
        state.round_trips += 1
        state.seconds += time.monotonic() - self._clock
        self._clock = time.monotonic()
        total = state.round if finished else stage.rounds(state)
        progress = Progress(stage.title, state.round, total)
        if finished:
            state.stage, state.round = state.stage + 1, 0
            while not self.done and not self.stage.needed(state):
                state.stage += 1
        if finished and not self.done:
            with self.stage.seeded(state, "enter"):
                self.stage.enter(state)
        return progress

    def results(self) -> Results:
        """Return the outcome of the finished job."""
        self._results = self._results or self.conclude()
        return self._results

    @abstractmethod
    def conclude(self) -> Results:
        """Work the outcome out."""

    def stream_to(self, folder: Path) -> None:
        """Before the job runs: write each finished part of a long batch there, and forget it.

        `results` then has the lines of the last part alone, and `write` completes the folder.
        """
        self._writer = Writer(folder)

    def write(self, folder: Path) -> None:
        """Write the outcome of the finished job."""
        (self._writer or Writer(folder)).finish(self.results())


def rewritten(packets: dict[str, Packet], rewrite: Rewrite, name: str) -> dict[str, Packet]:
    """Pass a copy of each request through `rewrite`, but for the first, whose party is unknown."""
    changed = {}
    for party, packet in packets.items():
        instruction = m.Instruction.unpack([array.copy() for array in packet])
        request = rewrite(party, instruction.request) if instruction.step else instruction.request
        if type(request) is not type(instruction.request):
            raise MIVFLError(f"{name} must return a request of the kind that it got.")
        changed[party] = instruction.model_copy(update={"request": request}).pack()
    return changed


def _size(packets: Mapping[str, Packet]) -> int:
    return sum(array.nbytes for packet in packets.values() for array in packet)
