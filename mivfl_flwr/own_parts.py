"""The parts that a user may bring to the methods with networks. Naming them imports no torch."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor, nn

Body = Callable[[int, int], "nn.Module"]
"""(inputs, outputs) -> a module that maps rows (n, inputs) to (n, outputs)."""

HeadNetwork = Callable[[int, int, int], "nn.Module"]
"""(parties, inputs, outputs) -> a module from embeddings (n, parties, inputs) to (n, outputs)."""

MaskSampler = Callable[["Tensor", int], "Tensor"]
"""(scores (n, D), k) -> a mask (n, D) of bool, with k positions marked in each row."""
