"""How an image is cut into patches, and a text into words. Each piece is one feature."""

import re
import unicodedata
from itertools import islice, product
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.records import Array, Record

# Chinese and Japanese put no spaces between words, so each of their characters is one.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_MARKS = "".join(c for c in map(chr, range(0x300, 0x1B00)) if unicodedata.category(c)[0] == "M")
_LETTERS = rf"(?:[^\W_{_UNSPACED}]|[{_MARKS}])+"
_TAG = r"</?[a-z][a-z0-9]*(?:\s+[a-z-]+=[^<>]{0,200})?\s*/?>"
_WORD = rf"{_TAG}|([{_UNSPACED}]|{_LETTERS}(?:'{_LETTERS})?)"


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


class Vocabulary(Record):
    """The words that a party knows. A text's features are its first so many positions.

    A position has two inputs: its word's number from 1, or 0 for padding and unknown words,
    and the position at which that word first stands.
    """

    type: Literal["word"] = "word"
    words: list[str]
    length: int

    def widths(self) -> list[int]:
        return [2] * self.length

    def encode(self, texts: list[str]) -> NDArray[np.float32]:
        """Number the words.

        >>> Vocabulary(words=["so", "bad"], length=4).encode(["Bad, very bad!"]).tolist()
        [[2.0, 0.0, 0.0, 1.0, 2.0, 0.0, 0.0, 0.0]]
        """
        numbers = {word: number for number, word in enumerate(self.words, 1)}
        inputs = np.zeros((len(texts), 2 * self.length), np.float32)
        for row, text in zip(inputs, texts, strict=True):
            first: dict[str, int] = {}
            own = [
                value
                for place, word in enumerate(words_of(text, self.length))
                for value in (numbers.get(word, 0), first.setdefault(word, place))
            ]
            row[: len(own)] = own
        return inputs


def words_of(text: str, most: int | None = None) -> list[str]:
    """Return a text's words in lower case, without punctuation or HTML tags.

    >>> words_of("It isn't<br />GOOD: 3/10")
    ['it', "isn't", 'good', '3', '10']
    >>> words_of("pay <limit, debt >50 नमस्ते")
    ['pay', 'limit', 'debt', '50', 'नमस्ते']
    """
    return list(islice(filter(None, re.findall(_WORD, text.lower().replace("\u2019", "'"))), most))
