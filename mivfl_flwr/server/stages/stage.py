"""What every stage is made of."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from types import UnionType
from typing import ClassVar, Generic, TypeVar

from mivfl_flwr.protocol.messages import Request
from mivfl_flwr.server.state import State

R = TypeVar("R")

MEBIBYTE = 2**20


class Stage(ABC, Generic[R]):
    """One or more exchanges in which every party sends a reply of type R."""

    title: str
    reply: type[R] | UnionType
    evaluates: ClassVar[bool] = False  # whether Flower sees it as evaluation

    def rounds(self, state: State) -> int:
        """Return the most exchanges that the stage can take."""
        return 1

    def most_bytes(self, state: State, party: str) -> int:
        """Return a size that no honest reply exceeds: some arrays (rows, features, outputs)."""
        model, rows = state.model, max(len(state.training.ids), len(state.explained.ids))
        features, judged = len(model.positions(party)), 512 * min(rows, 20_000) * model.width
        return MEBIBYTE + 1024 * features + 16 * rows * (features + 1) * (model.width + 1) + judged

    def seeded(self, state: State, work: str) -> AbstractContextManager[None]:
        """Return a context in which the stage's work can be repeated."""
        return nullcontext()

    def needed(self, state: State) -> bool:
        """Whether the stage has anything to do, once those before it have finished."""
        return True

    def enter(self, state: State) -> None:
        """Set the state up, once the stage before has finished."""

    @abstractmethod
    def requests(self, state: State) -> Mapping[str, Request]:
        """Return each party's request, and leave the state as it is."""

    @abstractmethod
    def check(self, state: State, party: str, reply: R) -> None:
        """Raise `BadReply` if a reply does not fit its request."""

    @abstractmethod
    def absorb(self, state: State, replies: Mapping[str, R]) -> bool:
        """Update the state from checked replies, and say whether the stage is finished."""
