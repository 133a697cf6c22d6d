"""Reasons laid over the images and texts that they come from, by someone who holds those."""

import base64
import io
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Reasons = Mapping[str, float]
"""One party's reasons for one row: the effect of each, or NaN, by its name."""


@dataclass(frozen=True)
class ImageOverlay:
    pixels: NDArray[Any]  # (H, W, 3), from 0 to 1
    patches: list[tuple[slice, slice, float]]  # rows, columns and effect

    @classmethod
    def of(
        cls, image: NDArray[Any], boxes: Mapping[str, tuple[slice, slice]], reasons: Reasons
    ) -> "ImageOverlay":
        values = (image[..., :3] if image.shape[2] >= 3 else image[..., [0, 0, 0]]).astype(float)
        pixels = (values - values.min()) / (np.ptp(values) or 1)
        return cls(pixels, [(*boxes[name], reasons[name]) for name in boxes if name in reasons])

    def png(self) -> str:
        from matplotlib.image import imsave  # slow to import

        imsave(file := io.BytesIO(), self.pixels, format="png")
        return base64.b64encode(file.getvalue()).decode()


@dataclass(frozen=True)
class TextOverlay:
    words: list[tuple[str, float | None]]  # each with its effect, if it is a reason

    @classmethod
    def of(cls, words: list[str], reasons: Reasons) -> "TextOverlay":
        """A reason is a word, or the position at which it first stands."""
        placed = {w: reasons[n] for i, w in enumerate(words, 1) if (n := f"word {i}") in reasons}
        return cls([(word, placed.get(word, reasons.get(word))) for word in words])


Overlays = dict[str, dict[str, ImageOverlay | TextOverlay]]
"""By ID, and then by party."""
