"""Check that a party's reply has the shapes that its request calls for."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.errors import PartyError
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.protocol.messages import Scores
from mivfl_flwr.server.model import ServerModel


class BadReply(PartyError):
    """A reply does not fit its request. Sending the step again may bring a better one."""


def expect(party: str, what: str, array: NDArray[Any] | None, *shape: int) -> None:
    """Require an array of single-precision numbers in the given shape."""
    if array is None or array.shape != shape or array.dtype != np.float32:
        found = "nothing" if array is None else f"{array.dtype} {array.shape}"
        raise BadReply(party, f"It sent {found} for {what}, instead of float32 {shape}.")


def expect_outputs(
    model: ServerModel,
    party: str,
    outputs: Mapping[str, NDArray[Any]],
    names: Iterable[str],
    rows: int,
) -> None:
    """Require outputs (rows, C + E) from each named predictor."""
    for name in names:
        expect(party, f"the outputs of {name!r}", outputs.get(name), rows, model.width)


def expect_scores(
    model: ServerModel, party: str, reply: Scores, rows: int, *, signed: bool = False
) -> None:
    """Require a score, not below zero unless `signed`, for each row and feature."""
    expect(party, "its scores", reply.scores, rows, len(model.positions(party)))
    expect(party, "its total scores", reply.totals, rows)
    if reply.sizes is not None:
        expect(party, "the sizes of its effects", reply.sizes, *reply.scores.shape)
    if not signed and ((reply.scores < 0).any() or (reply.totals < 0).any()):
        raise BadReply(party, "It sent negative scores.")


def expect_masked(party: str, array: NDArray[Any], *shape: int) -> None:
    if array.shape != shape or array.dtype != np.uint64:
        raise BadReply(party, f"It sent {array.dtype} {array.shape}, instead of uint64 {shape}.")


def expect_wish(party: str, wish: m.Wish | None, columns: int) -> None:
    if not (wish and columns <= len(wish.sizes) == len(wish.needs)):
        raise BadReply(party, "The sums that it asks for do not fit its columns.")
