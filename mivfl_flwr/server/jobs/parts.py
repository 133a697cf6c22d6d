"""A batch of rows to explain, cut into parts if it is long, and what is kept of those."""

import math
from itertools import pairwise

import numpy as np

from mivfl_flwr.io.results import Results
from mivfl_flwr.notes import CHANGES
from mivfl_flwr.progress import Progress
from mivfl_flwr.protocol.messages import ColumnDrift
from mivfl_flwr.server.evaluation.drift import Counts
from mivfl_flwr.server.state import ExplainedRows, State

EVERY = slice(None)
IN_A_PART = " That is in one part of a long batch, and the others may have more."


class Parts:
    """Each part is a stretch of the aligned rows, so that the parts' lines can follow each other.

    A stretch of a sorted file could look broken where the whole is sound. So a sample from all
    over a long batch goes first, only to have its columns checked.
    """

    def __init__(self, state: State, size: float) -> None:
        used, self.waiting = state.alignment.used, [EVERY]
        if (count := math.ceil(np.count_nonzero(used) / size)) > 1:
            starts = [own[0] for own in np.array_split(np.flatnonzero(used), count)]
            self.waiting += [slice(*ends) for ends in pairwise([0, *starts[1:], len(used)])]
        self.present, self._step, self._total = EVERY, max(1, count), len(self.waiting)
        self._noted = len(state.notes)
        self.drift: dict[str, list[ColumnDrift]] = {}
        self.lines: list[Results] = []  # unless they are written at once
        self.kept: list[ExplainedRows] = []
        self._counts: list[Counts] = []

    @property
    def counts(self) -> Counts:
        return sum(self._counts[1:], self._counts[0])

    def overall(self, progress: Progress) -> Progress:
        """Turn a stage's progress in the present part into its progress in the whole batch."""
        earlier = (self._total - len(self.waiting) - 1) * progress.total
        return Progress(progress.stage, earlier + progress.done, self._total * progress.total)

    def begin(self, state: State) -> None:
        """Make the next part, or first the sample, the rows to explain."""
        self.present, aligned = self.waiting.pop(0), state.alignment
        rows = (self.present.start or 0) + np.flatnonzero(aligned.used[self.present])
        rows = rows if (is_part := self.present != EVERY) else rows[:: self._step]
        state.explained = ExplainedRows(
            ids=aligned.ids_of(rows),
            held=aligned.among(rows).held,
            toward=state.explained.toward,
            away=state.away,
            is_part=is_part,
        )

    def finish(self, state: State, *, keep: bool) -> None:
        """Count the part. Only one that is to be scored against labels need be kept whole."""
        explained, reference = state.explained, state.model.reference
        if not explained.is_part:
            self.drift = explained.drift
            if self.waiting:
                return
        self._counts.append(Counts.of(state.model, explained, reference.edges if reference else []))
        explained.sensitivities, explained.joint = {}, {}
        self.kept += [explained] * keep
        if explained.is_part and not self.waiting:
            self._note_once(state)

    def _note_once(self, state: State) -> None:
        """Keep the first of the notes that each part has made with a count of its own."""
        notes = state.notes[self._noted :]
        first = {(note.kind, note.party, note.column): note for note in reversed(notes)}
        state.notes[self._noted :] = reversed(first.values())
        for note in first.values():
            note.text += IN_A_PART if note.kind not in CHANGES else ""
