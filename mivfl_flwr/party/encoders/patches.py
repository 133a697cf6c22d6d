"""How an image is cut into patches, each of which is one feature."""

from itertools import product
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.records import Array, Record


class Patches(Record):
    """A grid over images. Inputs are pixels less the mean image, patch after patch."""

    type: Literal["patch"] = "patch"
    size: tuple[int, int]  # of a patch; those at the far edges may be smaller
    centre: Array  # (H, W, C)
    scale: float

    def boxes(self) -> dict[str, tuple[slice, slice]]:
        """Return each patch's rows and columns of pixels, by its name."""
        down, across = (
            enumerate((slice(i, min(i + step, side)) for i in range(0, side, step)), 1)
            for side, step in zip(self.centre.shape, self.size, strict=False)
        )
        return {f"patch r{r} c{c}": (ys, xs) for (r, ys), (c, xs) in product(down, across)}

    def pixels(self) -> list[NDArray[np.int64]]:
        """Return each patch's places in a flattened image."""
        places = np.arange(self.centre.size).reshape(self.centre.shape)
        return [places[box].ravel() for box in self.boxes().values()]

    def widths(self) -> list[int]:
        return [len(own) for own in self.pixels()]

    def encode(self, images: NDArray[Any]) -> NDArray[np.float32]:
        centred = (images.astype(np.float32) - self.centre) / np.float32(self.scale)
        return np.asarray(centred.reshape(-1, self.centre.size)[:, np.concatenate(self.pixels())])
