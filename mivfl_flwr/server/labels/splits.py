"""Which rows are for training, validation and test: at random, by name or by date."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mivfl_flwr.config.settings import Settings
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.tables.cells import as_numbers, fold, mapped
from mivfl_flwr.io.tables.notation import ColumnReader
from mivfl_flwr.io.tables.table import Table
from mivfl_flwr.seeds import generator

TRAIN, VALIDATION, TEST = 0, 1, 2
SPLIT_NAMES = ("train", "validation", "test")
WORDS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("validation", "valid", "validate", "val", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}

Split = NDArray[np.int8]


def at_random(strata: NDArray[Any], settings: Settings) -> Split:
    """Hold out the settings' shares of the rows, and of each stratum (n,)."""
    ranked, shares = _shuffled(strata, settings), (settings.validation_share, settings.test_share)
    validation, test = (max(1, round(share * len(strata))) for share in shares)
    if len(strata) - validation - test < max(2, strata.max() + 1):
        raise MIVFLError("The test and validation shares leave too few rows to train on.")
    split = np.full(len(strata), TRAIN, np.int8)
    split[ranked[-test - validation :]] = VALIDATION
    split[ranked[-test:]] = TEST
    return split


def sample(split: Split, settings: Settings) -> NDArray[np.bool_]:
    """Mark the rows to learn from: all but the test rows, or at most `most_rows` of those."""
    taught: NDArray[np.bool_] = split != TEST
    share = settings.most_rows / taught.sum()
    for part in (TRAIN, VALIDATION) if share < 1 else ():
        rows = generator(settings.seed, "sample").permutation(np.flatnonzero(split == part))
        taught[rows[max(1, int(share * len(rows))) :]] = False
    return taught


class SplitColumn:
    """The label file's split column, as each labelled row's part or date."""

    def __init__(
        self, table: Table, ids: Sequence[str], labelled: NDArray[Any], settings: Settings
    ) -> None:
        column, self._settings = ColumnReader(table, settings.split_column or ""), settings
        self._where = f"Column {settings.split_column!r} of {table.name}"
        parts = mapped(lambda cell: WORDS.get(fold(cell), np.nan), column.cells, float)
        kind = None if np.isfinite(parts).any() else column.kind()
        plain = column.plain(kind) if kind else None
        values = as_numbers(plain.cells) if plain else parts
        if (bad := labelled & ~np.isfinite(values)).any():
            raise MIVFLError(
                f"{self._where} must say train, validation or test for every labelled row, or "
                f"give each a date or number. Line {table.frame.index[bad][0]} does not."
            )
        self.by_id, self._dated = dict(zip(ids, values, strict=True)), kind is not None
        self._cuts = np.empty(0)
        if settings.split_at and kind and plain:
            given = ColumnReader(
                Table.read(pd.DataFrame({"split-at": settings.split_at})), "split-at"
            )
            self._cuts = as_numbers(given.plain(kind, plain.convention).cells)
        if (
            len(self._cuts) < len(settings.split_at)
            or not (np.diff([-np.inf, *self._cuts]) > 0).all()
        ):
            raise MIVFLError(
                f"split-at must be rising dates or numbers, as {self._where} must hold."
            )

    def split(self, ids: Sequence[str], strata: NDArray[Any]) -> Split:
        """Follow the column. If it leaves no validation rows, draw them from the training rows."""
        values = np.array([self.by_id[id_] for id_ in ids])
        if self._dated:
            values = np.searchsorted(self._boundaries(values), values, side="right")
        split = values.astype(np.int8)
        for part in (TRAIN, TEST):
            if (split == part).sum() < (3 if part == TRAIN else 1):
                raise MIVFLError(
                    f"{self._where} leaves too few {SPLIT_NAMES[part]} rows among those in play."
                )
        if not (split == VALIDATION).any():
            rows = np.flatnonzero(split == TRAIN)
            share = self._settings.validation_share / (1 - self._settings.test_share)
            ranked = _shuffled(np.unique(strata[rows], return_inverse=True)[1], self._settings)
            split[rows[ranked[-max(1, int(share * len(rows))) :]]] = VALIDATION
        return split

    def _boundaries(self, dates: NDArray[Any]) -> list[float]:
        """Return the first dates of validation and test. A date is never cut in two."""
        if len(self._cuts) == 2:
            return [*self._cuts]
        settings = self._settings
        test = self._cuts[0] if len(self._cuts) else _latest(dates, settings.test_share)
        share = settings.validation_share / (1 - settings.test_share)
        return [min(_latest(dates[dates < test], share), test), test]


def _latest(dates: NDArray[Any], share: float) -> float:
    """Return the date, after the first, from which on lie nearest to this share of the rows."""
    distinct, counts = np.unique(dates, return_counts=True)
    if len(distinct) < 2:
        return np.inf
    later = 1 - counts.cumsum()[:-1] / len(dates)
    return float(distinct[1 + np.abs(later - share).argmin()])


def _shuffled(strata: NDArray[Any], settings: Settings) -> NDArray[np.int64]:
    """Order the rows so that any stretch of them holds the same mix of strata."""
    order = generator(settings.seed, "split").permutation(len(strata))
    strata, place = strata[order], np.empty(len(strata))
    for stratum, size in enumerate(np.bincount(strata)):
        place[order[strata == stratum]] = (np.arange(size) + 0.5) / size
        place[order[np.argmax(strata == stratum)]] = 0  # every class is trained on
    return order[np.argsort(place[order], kind="stable")]
