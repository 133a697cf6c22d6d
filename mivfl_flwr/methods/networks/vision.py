"""The predictor for images."""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from mivfl_flwr.methods.networks.layers import WIDTH, through
from mivfl_flwr.methods.networks.tensors import own_copy
from mivfl_flwr.own_parts import Body

SMALLEST_SIDE = 8  # of the last map of features


class ImagePredictor(nn.Module):
    """Maps masked inputs (n, P), patch after patch, and the mask (n, d) to outputs (n, C + E).

    `pixels` (P,) gives each input's place in an image of `shape` (H, W, channels).
    """

    def __init__(
        self,
        groups: Tensor,
        pixels: Tensor,
        shape: tuple[int, ...],
        logits: int,
        embedding: int,
        body: Body | None,
    ) -> None:
        super().__init__()
        self.shape, self.order = shape, pixels.argsort()
        self.body = own_copy(body(shape[2], WIDTH)) if body else _convolutions(*shape)
        self.absent = nn.Linear(int(groups.max()) + 1, WIDTH, bias=False)
        self.last = nn.Linear(WIDTH, logits + embedding)
        for weight in (self.last.weight[:logits], self.last.bias, self.absent.weight):
            nn.init.zeros_(weight)

    def forward(self, inputs: Tensor, mask: Tensor) -> Tensor:
        images = inputs.index_select(1, self.order).view(-1, *self.shape).permute(0, 3, 1, 2)
        hidden = through(self.body, images.contiguous()) + self.absent(1 - mask)
        return torch.as_tensor(self.last(silu(hidden)))


def _convolutions(height: int, width: int, channels: int) -> nn.Module:
    """Halve the image until it is small, then read it whole."""
    layers: list[nn.Module] = [nn.Conv2d(channels, depth := 16, 5, 2, 2), nn.ReLU()]
    while max(height := (height + 1) // 2, width := (width + 1) // 2) > SMALLEST_SIDE:
        layers += [nn.Conv2d(depth, depth := 32, 3, 2, 1), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(depth * height * width, WIDTH))
