"""The label holder's table: what kind of target it holds, and how rows are split."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.reading import Reading
from mivfl_flwr.records import Record
from mivfl_flwr.seeds import generator
from mivfl_flwr.settings import Settings, Task
from mivfl_flwr.sources import Source, modified
from mivfl_flwr.tables.cells import Cells, as_categories, as_numbers, mapped, tidy
from mivfl_flwr.tables.notation import Column
from mivfl_flwr.tables.table import Table

TRAIN, VALIDATION, TEST = 0, 1, 2
SPLIT_NAMES = ("train", "validation", "test")

FEWEST_ROWS = 20
MOST_CLASSES = 1000
MOST_CODES = 12  # whole numbers with more distinct values than this are amounts
YES = frozenset({"yes", "y", "true", "t", "positive", "pos"})


class Target(Record):
    """What is predicted, and how it maps to logits. It holds no row's label."""

    name: str
    task: Task
    classes: list[str] = []
    positive: str | None = None
    mean: float = 0.0
    deviation: float = 1.0

    @property
    def logits(self) -> int:
        return len(self.classes) if self.task == "multiclass" else 1

    def encode(self, labels: NDArray[Any]) -> NDArray[np.float32]:
        """Turn labels (n,) into targets (n, C)."""
        if self.task == "regression":
            return np.asarray((labels[:, None] - self.mean) / self.deviation, np.float32)
        hot = [self.positive] if self.task == "binary" else self.classes
        return np.asarray(labels[:, None] == np.array(hot, object), np.float32)


class Labels:
    """Labels by ID: class names, or numbers for regression."""

    def __init__(
        self,
        source: Source,
        target: str,
        id_column: str | None,
        settings: Settings,
        reading: Reading | None = None,
    ) -> None:
        target = str(target)
        table = Table.read(source, reading or Reading(), id_column)
        ids, column = table.ids(id_column), Column(table, target, "Name the label with --target.")
        if table.find(target) in table.key(id_column):
            raise MIVFLError(f"{target!r} cannot be both the ID and the target.")
        cells, known = _label_cells(column, target in table.reading.categorical, settings.task)
        self._name, self._settings = target, settings
        self._where = f"Column {target!r} of {table.name}"
        self._task, values = self._interpret(cells[known], table.frame.index[known].to_numpy())
        self._by_id = dict(zip(np.array(ids, object)[known], values, strict=True))
        self.rows, self.modified = len(ids), modified(source)
        self.unlabelled = int((~known).sum())
        self.describe(self.ids, self.ids)  # refuse a bad target before any party is asked

    @property
    def ids(self) -> list[str]:
        """The IDs that have a label."""
        return list(self._by_id)

    def of(self, ids: Sequence[str]) -> NDArray[Any]:
        dtype = float if self._task == "regression" else object
        return np.array([self._by_id[id_] for id_ in ids], dtype)

    def describe(self, ids: Sequence[str], training_ids: Sequence[str]) -> Target:
        """Describe the target of the rows in play. Its scale comes from training rows."""
        counts = Counter(self.of(ids))
        if len(counts) < 2:
            raise MIVFLError(
                f"{self._where} has a single class in the {len(ids)} labelled rows in play. "
                "Training needs at least two different labels."
            )
        if self._settings.positive is not None and (len(counts) > 2 or self._task != "binary"):
            raise MIVFLError(f"{self._where} is not binary, so it has no positive class.")
        if self._task == "regression":
            known = self.of(training_ids)
            return Target(
                name=self._name, task=self._task, mean=known.mean(), deviation=known.std() or 1.0
            )
        if len(counts) > min(MOST_CLASSES, max(2, len(ids) / 3)):
            raise MIVFLError(
                f"{self._where} has {len(counts)} classes in {len(ids)} rows, too many to learn. "
                f"The limit is {MOST_CLASSES:,}, with three rows for each. "
                "Check --target, or use --task regression if it holds amounts."
            )
        if self._task == "binary" and len(counts) > 2:
            raise MIVFLError(f"{self._where} has {len(counts)} classes, so it is not binary.")
        classes = sorted(counts, key=float if _all_numbers(counts) else str)
        positive = self._positive(classes, counts) if self._task == "binary" else None
        return Target(name=self._name, task=self._task, classes=classes, positive=positive)

    def remarks(self, ids: Sequence[str]) -> list[str]:
        """Point out classes so small that they are likely to be slips."""
        counts = Counter(() if self._task == "regression" else self.of(ids))
        return [
            f"Class {name!r} has only {count} row(s). If it means no label, leave those blank."
            for name, count in counts.items()
            if count < 3
        ]

    def split(self, ids: Sequence[str]) -> NDArray[np.int8]:
        """Assign each row to TRAIN, VALIDATION or TEST, keeping the classes' shares."""
        if len(ids) < FEWEST_ROWS:
            raise MIVFLError(
                f"Only {len(ids)} labelled IDs are common to all parties, and training needs "
                f"{FEWEST_ROWS}. Check that the files write their IDs the same way."
            )
        order = generator(self._settings.seed, "split").permutation(len(ids))
        labels = np.zeros(len(ids)) if self._task == "regression" else self.of(ids)
        strata = np.unique(labels, return_inverse=True)[1][order]
        # Each class is spread evenly over (0, 1), so any stretch of it holds the same mix.
        place = np.empty(len(ids))
        for stratum, size in enumerate(np.bincount(strata)):
            place[order[strata == stratum]] = (np.arange(size) + 0.5) / size
            place[order[np.argmax(strata == stratum)]] = 0  # every class is trained on
        ranked = order[np.argsort(place[order], kind="stable")]
        shares = (self._settings.validation_share, self._settings.test_share)
        validation, test = (max(1, round(share * len(ids))) for share in shares)
        if len(ids) - validation - test < max(2, strata.max() + 1):
            raise MIVFLError("The test and validation shares leave too few rows to train on.")
        split = np.full(len(ids), TRAIN, np.int8)
        split[ranked[-test - validation :]] = VALIDATION
        split[ranked[-test:]] = TEST
        return split

    def _interpret(self, cells: Cells, lines: NDArray[np.int64]) -> tuple[Task, NDArray[Any]]:
        if not len(cells):
            raise MIVFLError(f"{self._where} is empty.")
        numbers = as_numbers(cells)
        finite = np.isfinite(numbers)
        distinct = len(np.unique(numbers[finite]))
        amounts = distinct > MOST_CODES or (distinct > 2 and (numbers[finite] % 1 != 0).any())
        task = self._settings.task
        if task == "regression" or (task is None and amounts and finite.mean() > 0.5):
            if not finite.all():
                raise MIVFLError(
                    f"{self._where} holds amounts, but line {lines[~finite][0]} is not a finite "
                    "number. Correct it, or use --task multiclass if these are classes."
                )
            return "regression", numbers
        names = _class_names(cells)
        return task or ("binary" if len(set(names)) <= 2 else "multiclass"), names

    def _positive(self, classes: list[str], counts: Counter[str]) -> str:
        if (wanted := self._settings.positive) is not None:
            spelling = _class_names(np.array([wanted], object))[0].casefold()
            if matches := [name for name in classes if name.casefold() == spelling]:
                return matches[0]
            raise MIVFLError(f"{self._where} has no class {wanted!r}. It has {classes}.")
        if _all_numbers(counts):
            return classes[1]
        return min(reversed(classes), key=lambda name: (name.casefold() not in YES, counts[name]))


def _label_cells(
    column: Column, verbatim: bool, task: Task | None
) -> tuple[Cells, NDArray[np.bool_]]:
    """Return the labels with numbers written plainly, and which rows have one."""
    cells = column.cells
    if verbatim:
        return cells, mapped(tidy, cells) != ""
    if column.kind() == "numeric" or task == "regression":
        plain = column.plain("numeric").cells
        values, words = (set(as_categories(some)) - {""} for some in (plain, cells))
        # Beside a few numbers with no zero among them, "none" is a class and not a gap.
        graded = words & {"none", "nil"} and "0" not in values and len(values) <= MOST_CODES
        if task == "regression" or (len(values) > 1 and not graded):
            cells = plain
    return cells, as_categories(cells) != ""


def _class_names(cells: Cells) -> Cells:
    """Give each class one spelling: 1.0 is 1, and "YES " is the commonest form of yes."""
    counts = Counter(cells)
    neat = {cell: re.sub(r"^([+-]?\d+)\.0*$", r"\1", tidy(cell)) for cell in counts}
    by_rarity = sorted(counts, key=lambda cell: (counts[cell], cell))
    spelling = {neat[cell].casefold(): neat[cell] for cell in by_rarity}
    return np.array([spelling[neat[cell].casefold()] for cell in cells], object)


def _all_numbers(names: Counter[str]) -> bool:
    return not np.isnan(as_numbers(np.array(list(names), object))).any()
