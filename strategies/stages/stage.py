"""What every stage is made of."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.errors import PartyError
from mivfl_flwr.messages import Request, Scores

from ..state import State

R = TypeVar("R")

MEBIBYTE = 2**20


class BadReply(PartyError):
    """A reply does not fit its request. Sending the step again may bring a better one."""


class Stage(ABC, Generic[R]):
    """One or more exchanges in which every party sends a reply of type R."""

    title: str
    reply: type[R]
    evaluates: ClassVar[bool] = False  # whether Flower sees it as evaluation

    def rounds(self, state: State) -> int:
        """Return the most exchanges that the stage can take."""
        return 1

    def most_bytes(self, state: State, party: str) -> int:
        """Return a size that no honest reply exceeds: some arrays (rows, features, outputs)."""
        model, rows = state.model, max(len(state.learning.ids), len(state.findings.ids))
        features, probes = len(model.positions(party)), 512 * min(rows, 20_000) * model.width
        return MEBIBYTE + 1024 * features + 16 * rows * (features + 1) * (model.width + 1) + probes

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


def expect(party: str, what: str, array: NDArray[Any] | None, *shape: int) -> None:
    """Require an array of single-precision numbers in the given shape."""
    if array is None or array.shape != shape or array.dtype != np.float32:
        found = "nothing" if array is None else f"{array.dtype} {array.shape}"
        raise BadReply(party, f"It sent {found} for {what}, instead of float32 {shape}.")


def expect_outputs(
    state: State, party: str, outputs: Mapping[str, NDArray[Any]], names: Iterable[str], rows: int
) -> None:
    """Require outputs (rows, C + E) from each named predictor."""
    for name in names:
        expect(party, f"the outputs of {name!r}", outputs.get(name), rows, state.model.width)


def expect_scores(
    state: State, party: str, reply: Scores, rows: int, *, signed: bool = False
) -> None:
    """Require a score, not below zero unless `signed`, for each row and feature."""
    expect(party, "its scores", reply.scores, rows, len(state.model.positions(party)))
    expect(party, "its total scores", reply.totals, rows)
    if not signed and ((reply.scores < 0).any() or (reply.totals < 0).any()):
        raise BadReply(party, "It sent negative scores.")
