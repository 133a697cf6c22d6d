"""A head whose interaction is the user's own module."""

import math

import numpy as np
import torch
from torch import Tensor

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.methods.networks.head import InteractingHead
from mivfl_flwr.methods.networks.tensors import own_copy, repeatable
from mivfl_flwr.own_parts import HeadNetwork

UNITS = 16
PROBED_ROWS = 3


class OwnHead(InteractingHead):
    """The parties' logits are summed as ever, and the module's outputs are the units."""

    def __init__(
        self, parties: int, logits: int, embedding: int, absence: bool, network: HeadNetwork
    ) -> None:
        super().__init__(parties, logits, embedding, absence, UNITS)
        self.body = own_copy(network(parties, embedding, UNITS))

    def units(self, embeddings: Tensor) -> Tensor:
        if not len(embeddings):
            return embeddings.new_zeros(0, UNITS)
        return torch.as_tensor(self.body(embeddings.unflatten(1, (len(self.weights), -1))))


def probe(network: HeadNetwork, parties: int, embedding: int) -> list[float]:
    """Try the module on fixed rows with fixed weights, and return its outputs.

    They tell it from another module, even one whose weights have the same shapes.
    """
    try:
        with repeatable(0), torch.no_grad():
            body = own_copy(network(parties, embedding, UNITS)).eval()
            for place, weight in enumerate(body.parameters()):
                weight.copy_(_ripples(weight.shape, place) / 2)
            for buffer in body.buffers():
                if buffer.is_floating_point():
                    buffer.fill_(1)
            rows = _ripples((PROBED_ROWS, parties, embedding), -1)
            body(rows.float())
            outputs, alone = body.double()(rows).numpy(), body(rows[:1]).numpy()
    except MIVFLError:
        raise
    except Exception as error:
        raise MIVFLError(
            f"`head_network` fails on rows of shape {(PROBED_ROWS, parties, embedding)}, in single "
            f"or double precision. {type(error).__name__}: {error!s:.300}"
        ) from None
    if outputs.shape != (PROBED_ROWS, UNITS) or not np.isfinite(outputs).all():
        raise MIVFLError(
            "head_network(parties, inputs, outputs) must build a module that returns finite (rows, "
            f"outputs), here {(PROBED_ROWS, UNITS)}, but it returned {outputs.shape}."
        )
    if not np.allclose(alone, outputs[:1]):
        raise MIVFLError(
            "What `head_network` returns for a row depends on other rows, or on chance. Rows come "
            "first, so an attention layer needs batch_first=True."
        )
    return [*outputs.ravel().tolist()]


def _ripples(shape: tuple[int, ...], phase: int) -> Tensor:
    """Return irregular numbers in [-1, 1] that no library's random generator decides."""
    return (torch.arange(1, math.prod(shape) + 1).double().square() + phase).sin().view(shape)
