"""A party's texts: one column of a table, cut into words."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.config.reading import Reading, option
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.sources import Source
from mivfl_flwr.io.tables import arrays, limits
from mivfl_flwr.io.tables.cells import fold
from mivfl_flwr.io.tables.table import Table
from mivfl_flwr.notes import Note, info
from mivfl_flwr.party.data.base import PartyData
from mivfl_flwr.party.encoders.vocabulary import Vocabulary, words_of
from mivfl_flwr.party.policy import Policy
from mivfl_flwr.protocol.messages import Feature

MOST_WORDS = 20_000
PAIRS = 12  # embeddings of pairs, for each known word
FEWEST_TEXTS = 3  # in which a word must stand to be known


class TextData(PartyData[Vocabulary]):
    kind = "texts"

    def __init__(
        self, source: Source, id_column: str | None, reading: Reading, policy: Policy | None
    ) -> None:
        super().__init__(table := Table.read(source, reading, id_column), id_column, policy)
        self._name = table.find(reading.text or "", f"It is named in {option('text')}.")
        self._where = f"Column {self._name!r} of {table.name}"
        self._others = len(table.columns) - len({self._name, *table.key(id_column)})

    def texts(self, ids: Sequence[str]) -> list[str]:
        rows, places = np.unique(self._locate(ids), return_inverse=True)
        cells, own = arrays.distinct(self._table.column(self._name, rows=rows))
        return list(cells[own[places]])

    def named(self, name: str) -> set[str]:
        return {self._name} if fold(name) == fold(self._name) else set()

    def fit_encoders(
        self,
        ids: Sequence[str],
        target: str,
        split_column: str | None = None,
        exclude: Sequence[str] = (),
    ) -> tuple[Vocabulary, list[Note]]:
        if fold(self._name) == fold(target):
            raise MIVFLError(f"{self._where} has the target's name, so it cannot be the text.")
        if any(map(self.named, exclude)):
            raise MIVFLError(f"{self._where} is excluded, and is all that it has. Leave it out.")
        counts, length = Counter[str](), 0
        for text in self.texts(ids):
            words = words_of(text, self._table.reading.words)
            counts.update(dict.fromkeys(words).keys())
            length = max(length, len(words))
        known = [word for word, n in counts.most_common(MOST_WORDS) if n >= FEWEST_TEXTS]
        if len(known) < 2:
            raise MIVFLError(
                f"{self._where} is empty, or too few of its words recur in the training rows. "
                f"Check {option('text')}."
            )
        note = f"It reads column {self._name!r} as text, and leaves out {self._others} other(s)."
        notes = [info("left-out", note)] if self._others else []
        return Vocabulary(words=known, length=length, pairs=PAIRS * len(known)), notes

    def features(self, encoders: Vocabulary, ids: Sequence[str]) -> list[Feature]:
        """Shared words differ from row to row, so they are found when explaining."""
        names = (f"word {place}" for place in range(1, encoders.length + 1))
        return [Feature(name=name, type="word", read_as="words", filled=1) for name in names]

    def encode(self, encoders: Vocabulary, ids: Sequence[str]) -> NDArray[np.float32]:
        limits.check(self._table.name, "encoded values", 2 * len(ids) * encoders.length)
        return encoders.encode(self.texts(ids))

    def background(
        self, encoders: Vocabulary, ids: Sequence[str]
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """A word's effect is measured against its absence."""
        length = encoders.length
        return np.zeros((1, 2 * length), np.float32), np.ones((1, length), np.float32)

    def notes(self, encoders: Vocabulary, ids: Sequence[str]) -> list[Note]:
        known, most = set(encoders.words), self.reading.words
        texts = (words_of(text, most) for text in self.texts(ids))
        faults = [(known.isdisjoint(w[: encoders.length]), len(w) > encoders.length) for w in texts]
        counts = {
            "with no known word, and so no reasons": sum(blank for blank, _ in faults),
            f"cut to {encoders.length} words, the longest in training": sum(c for _, c in faults),
        }
        return [self._on_cells(self._name, f"text(s) {w}", n) for w, n in counts.items() if n]
