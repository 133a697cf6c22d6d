"""How a text is cut into words, each of which is one feature."""

import re
import unicodedata
from itertools import islice
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.records import Record

# Chinese and Japanese put no spaces between words, so each of their characters is one.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_MARKS = "".join(c for c in map(chr, range(0x300, 0x1B00)) if unicodedata.category(c)[0] == "M")
_LETTERS = rf"(?:[^\W_{_UNSPACED}]|[{_MARKS}])+"
_TAG = r"</?[a-z][a-z0-9]*(?:\s+[a-z-]+=[^<>]{0,200})?\s*/?>"
_WORD = rf"{_TAG}|([{_UNSPACED}]|{_LETTERS}(?:'{_LETTERS})?)"


class Vocabulary(Record):
    """The words that a party knows. A text's features are its first so many positions.

    A position has two inputs: its word's number from 1, or 0 for padding and unknown words,
    and the position at which that word first stands.
    """

    type: Literal["word"] = "word"
    words: list[str]
    length: int
    pairs: int = 0  # embeddings for two words in a row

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
