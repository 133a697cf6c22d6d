"""Keep every message of a run, and look into the parties' folders as each could into its own."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from mivfl_flwr.io import folders
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.party.state import PartyState
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.records import Packet
from mivfl_flwr.server.job import Exchange

R = TypeVar("R")


@dataclass
class Recorder:
    """An exchange that keeps each party's requests and replies, step by step."""

    exchange: Exchange
    steps: list[dict[str, tuple[Any, Any]]] = field(default_factory=list)

    def __call__(self, packets: dict[str, Packet]) -> Mapping[str, Packet]:
        answers = self.exchange(packets)
        self.steps.append(
            {
                party: (m.Instruction.unpack(packet).request, m.Answer.unpack(answers[party]).reply)
                for party, packet in packets.items()
            }
        )
        return answers

    def of(self, party: str, kind: type[R]) -> Iterator[tuple[R, Any]]:
        """Yield a party's requests of one kind, each with its reply."""
        return (step[party] for step in self.steps if isinstance(step[party][0], kind))

    def prepare(self, party: str) -> tuple[m.Prepare, m.Prepared]:
        return next(self.of(party, m.Prepare))


def party_model(run: Path, model: str, party: str) -> PartyModel:
    return PartyState(folders.party_folder(run, party), model, party).model()
