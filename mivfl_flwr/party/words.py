"""What a party tells the server of the words that it nominates. A word is raw data."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr import messages as m
from mivfl_flwr.party.cuts import Vocabulary
from mivfl_flwr.party.keys import SharedKey


def disclose(
    request: m.Nominate,
    reply: m.Scores,
    vocabulary: Vocabulary,
    inputs: NDArray[Any],
    key: SharedKey | None,
    model: str,
) -> None:
    """Add the nominated words, or their tags, in the order of the scores that are not zero."""
    rows, places = np.nonzero(reply.scores)
    words = [vocabulary.words[int(number) - 1] for number in inputs[rows, 2 * places]]
    if request.words:
        reply.words = words
    if request.tags:
        ids = [request.ids[row] for row in rows]
        reply.tags = _tags(key or SharedKey(b""), model, ids, words)


def _tags(key: SharedKey, model: str, ids: Sequence[str], words: Sequence[str]) -> NDArray[Any]:
    """Return numbers that are equal for one word in one row, and unrelated between rows."""
    digests = (key.digest(f"word {model} {w} {i}")[:8] for i, w in zip(ids, words, strict=True))
    return np.frombuffer(b"".join(digests), "<i8")
