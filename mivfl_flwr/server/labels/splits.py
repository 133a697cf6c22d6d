"""Which rows are for training, validation and test: at random, by name or by date."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mivfl_flwr.config.settings import Settings
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.tables.cells import fold, mapped
from mivfl_flwr.io.tables.columns import ColumnReader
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


def at_random(ids: Sequence[str], settings: Settings) -> Split:
    """Hold out about the settings' shares, by a hash of each ID and the seed.

    So the split says nothing of the labels, and a row keeps its side when others come or go.
    """
    draws = _draws(ids, settings.seed, "split")
    test = _lowest(draws, settings.test_share)
    validation = _lowest(
        np.where(test, np.inf, draws), settings.test_share + settings.validation_share
    )
    split = np.select([test, validation], [TEST, VALIDATION], TRAIN).astype(np.int8)
    if (split == TRAIN).sum() < 2:
        raise MIVFLError("The test and validation shares leave too few rows to train on.")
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
        plain = column.parsed(kind) if kind else None
        values = plain.numbers if plain else parts
        if (bad := labelled & ~np.isfinite(values)).any():
            raise MIVFLError(
                f"{self._where} must say train, validation or test for every labelled row, or "
                f"give each a date or number. Line {table.lines[bad][0]} does not."
            )
        self.by_id, self._dated = dict(zip(ids, values, strict=True)), kind is not None
        self._cuts = np.empty(0)
        if settings.split_at and kind and plain:
            given = ColumnReader(
                Table.read(pd.DataFrame({"split-at": settings.split_at})), "split-at"
            )
            self._cuts = given.parsed(kind, plain.notation).numbers
        if (
            len(self._cuts) < len(settings.split_at)
            or not (np.diff([-np.inf, *self._cuts]) > 0).all()
        ):
            raise MIVFLError(
                f"split-at must be rising dates or numbers, as {self._where} must hold."
            )

    def split(self, ids: Sequence[str]) -> Split:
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
            share = self._settings.validation_share / (1 - self._settings.test_share)
            draws = np.where(split == TRAIN, _draws(ids, self._settings.seed, "validation"), np.inf)
            split[_lowest(draws, share)] = VALIDATION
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


def _draws(ids: Sequence[str], seed: int, purpose: str) -> NDArray[np.float64]:
    """Return a number in [0, 1) for each ID."""
    prefix = f"{purpose} {seed} ".encode()
    digests = (hashlib.blake2b(prefix + id_.encode(), digest_size=4).digest() for id_ in ids)
    return np.asarray(np.frombuffer(b"".join(digests), "<u4") / 2**32)


def _lowest(draws: NDArray[np.float64], share: float) -> NDArray[np.bool_]:
    """Mark the draws under a share, and at least one."""
    return np.asarray((draws < share) | (np.arange(len(draws)) == draws.argmin()))


def keeps_validation_apart(settings: Settings) -> bool:
    """Whether the user chose the validation rows, so that no model may learn from them."""
    usual = Settings.model_fields["validation_share"].default
    return settings.split_column is not None or settings.validation_share != usual
