"""The parts that a user may bring to the methods with networks. Naming them imports no torch."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from mivfl_flwr.notes import Note, info

if TYPE_CHECKING:
    from torch import Tensor, nn

Body = Callable[[int, int], "nn.Module"]
"""(inputs, outputs) -> a module that maps rows (n, inputs) to (n, outputs)."""

HeadNetwork = Callable[[int, int, int], "nn.Module"]
"""(parties, inputs, outputs) -> a module from embeddings (n, parties, inputs) to (n, outputs)."""

MaskSampler = Callable[["Tensor", int], "Tensor"]
"""(scores (n, D), k) -> a mask (n, D) of bool, with k positions marked in each row."""


def notes_on_own_parts(*, has_head: bool, has_sampler: bool = False) -> list[Note]:
    """Put on record what the settings do not show."""
    head = (
        "The head is the user's own (`head_network`). Effects follow its slope at each row, so "
        "they are approximate unless it is linear in each party's embedding."
    )
    masks = "The predictors from selected columns were trained with the user's `mask_sampler`."
    return [info("own", text) for text, given in ((head, has_head), (masks, has_sampler)) if given]
