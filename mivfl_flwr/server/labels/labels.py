"""The label holder's table: what kind of target it holds, and how rows are split."""

import copy
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.config.files import FileOptions
from mivfl_flwr.config.reading import Reading
from mivfl_flwr.config.settings import Settings, Task
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.sources import Source, modified
from mivfl_flwr.io.tables.cells import Cells, as_categories, as_numbers, fold, mapped, tidy
from mivfl_flwr.io.tables.columns import ColumnReader
from mivfl_flwr.io.tables.spellings import DAYS
from mivfl_flwr.io.tables.table import Table
from mivfl_flwr.notes import Note, info
from mivfl_flwr.server.labels import splits
from mivfl_flwr.server.labels.extras import Extras
from mivfl_flwr.server.labels.label_noise import (
    LabelNoise,
    NoiseUse,
    warning_of_rare_classes,
    warning_when_off,
)
from mivfl_flwr.server.labels.splits import TRAIN
from mivfl_flwr.server.labels.target import Target, class_names

FEWEST_ROWS = 20
MOST_CLASSES = 1000
MOST_CODES = 12  # whole numbers with more distinct values than this are amounts
YES = frozenset({"yes", "y", "true", "t", "positive", "pos"})
ADVERSE = frozenset({"bad", "default", "defaulted", "fraud", "charged off", "delinquent"})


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
        if settings.asked_link:
            settings = settings.model_copy(update={"task": "regression"})
        table = Table.read(source, reading or Reading(), id_column)
        ids = table.ids(id_column)
        column = ColumnReader(table, target, "Name the label with --target.")
        if table.find(target) in table.key(id_column):
            raise MIVFLError(f"{target!r} cannot be both the ID and the target.")
        table.require_calculated(table.find(target))
        cells, known = _label_cells(column, target in table.reading.categorical, settings.task)
        self._declared = table.find(target) in table.categorical  # as classes, by its type
        self.reading_notes = _notes_on(table, [target, settings.split_column or ""])
        self._loose = table.reading.id_match == "loose"
        exact = replace(table, reading=Reading()).ids(id_column) if self._loose else ids
        self._written_ids = None if id_column is None else list(compress(exact, known))
        self._name, self._settings = target, settings
        self._where = f"Column {target!r} of {table.name}"
        self._task, values = self._interpret(cells[known], table.lines[known])
        self._split_column = None
        if settings.split_column is not None:
            if table.find(settings.split_column, "It is the split-column.") == table.find(target):
                raise MIVFLError(f"{target!r} cannot be both the target and the split-column.")
            self._split_column = splits.SplitColumn(
                replace(table, categorical=frozenset()), ids, known, settings
            )
        if fold(target) in map(
            fold, (settings.weights or "", settings.exposure or "", *settings.protected)
        ):
            raise MIVFLError(
                f"{target!r} is the target, so it cannot be a weight, an exposure or protected."
            )
        self.extras = Extras(table, ids, known, settings)
        if settings.exposure:
            values = values / np.asarray(self.extras.exposures)[known]
        if settings.asked_link == "log" and values.min() < 0:
            raise MIVFLError(f"{self._where} has negative amounts, so set link to identity.")
        self._by_id = dict(zip(np.array(ids, object)[known], values, strict=True))
        self.rows, self.modified = len(ids), modified(source)
        self.unlabelled = int((~known).sum())
        self.noise: LabelNoise | None = None
        self._classes: list[str] = []  # where they are not read off the rows in play
        self.describe(self.ids, self.ids)  # refuse a bad target before any party is asked

    @property
    def ids(self) -> list[str]:
        """The IDs that have a label."""
        return list(self._by_id)

    def of(self, ids: Sequence[str]) -> NDArray[Any]:
        dtype = float if self._task == "regression" else object
        return np.array([self._by_id[id_] for id_ in ids], dtype)

    def dates(self) -> list[tuple[str, float]]:
        """Return each ID's entry in the split column, if there is one."""
        return (
            sorted((i, self._split_column.by_id[i]) for i in self._by_id)
            if self._split_column
            else []
        )

    def for_parties(self) -> tuple[Self, list[Note]]:
        """Return the labels that training may depend on, randomised if asked, and warnings."""
        settings, name = self._settings, fold(self._name)
        if not isinstance(epsilon := settings.label_epsilon, float):
            warnings = warning_when_off(settings.secret_file, name) if epsilon else []
            return self, self.reading_notes + warnings
        if (self._task == "regression") != bool(settings.label_bounds):
            raise MIVFLError(
                f"{self._where} holds classes, so it has no label-bounds."
                if settings.label_bounds
                else "To randomise amounts, set label-bounds to LOW,HIGH. Choose them without "
                "looking at the labels; any outside are clipped."
            )
        noisy, ids, values = copy.copy(self), self.ids, self.of(self.ids)
        if self._task != "regression":
            noisy._classes = sorted(set(values), key=fold)
        domain = [*map(fold, noisy._classes), *map(str, settings.label_bounds)]
        use = NoiseUse(target=name, epsilon=epsilon, domain=domain)
        if self._written_ids is None:
            noise = LabelNoise.by_position(use, settings.secret_file, values)
        else:
            noise = LabelNoise.by_id(use, settings.secret_file, loose=self._loose)
        noisy.noise, people, notes = noise, self._written_ids or ids, noise.notes()
        if self._task == "regression":
            values = noise.on_amounts(people, values)
        else:
            notes += warning_of_rare_classes(Counter(values))
            codes = mapped(noisy._classes.index, values, int)
            values = np.array(noisy._classes, object)[noise.on_classes(people, codes)]
        noisy._by_id = dict(zip(ids, values, strict=True))
        return noisy, self.reading_notes + notes

    def targets(self, target: Target, ids: Sequence[str]) -> NDArray[np.float32]:
        """Return what to train on (n, C), corrected for any noise."""
        targets = target.encode(self.of(ids))
        return self.noise.unbiased(targets) if self.noise and self._classes else targets

    def describe(self, ids: Sequence[str], training_ids: Sequence[str]) -> Target:
        """Describe the target of the rows in play. Its scale comes from training rows."""
        counts = Counter(dict.fromkeys(self._classes, 0))
        counts.update(self.of(ids).tolist())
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
        positive = self._positive(classes) if self._task == "binary" else None
        by_size = self._task == "binary" and positive is None
        if by_size:
            positive = min(reversed(classes), key=counts.__getitem__)
        return Target(
            name=self._name, task=self._task, classes=classes, positive=positive, by_size=by_size
        )

    def notes(self, ids: Sequence[str]) -> list[Note]:
        """Point out classes so small that they are likely to be slips."""
        counts = Counter(() if self._task == "regression" else self.of(ids))
        return [
            info(
                "labels",
                f"Class {name!r} has only {n} row(s). If it means no label, leave those blank.",
            )
            for name, n in counts.items()
            if n < 3
        ]

    def split(self, ids: Sequence[str]) -> NDArray[np.int8]:
        """Assign each row to TRAIN, VALIDATION or TEST."""
        if len(ids) < FEWEST_ROWS:
            raise MIVFLError(
                f"Only {len(ids)} labelled IDs are common to all parties, and training needs "
                f"{FEWEST_ROWS}. Check that the files write their IDs the same way."
            )
        column = self._split_column
        split = column.split(ids) if column else splits.at_random(ids, self._settings)
        if len(set(self.of(list(compress(ids, split == TRAIN))))) < 2:
            raise MIVFLError(
                f"{self._where} has a single value in the training rows of that split."
            )
        return split

    def _interpret(self, cells: Cells, lines: NDArray[Any]) -> tuple[Task, NDArray[Any]]:
        if not len(cells):
            raise MIVFLError(f"{self._where} is empty.")
        numbers = as_numbers(cells)
        finite = np.isfinite(numbers)
        distinct = len(np.unique(numbers[finite]))
        amounts = distinct > MOST_CODES or (distinct > 2 and (numbers[finite] % 1 != 0).any())
        amounts, task = amounts and not self._declared, self._settings.task
        if task == "regression" or (task is None and amounts and finite.mean() > 0.5):
            if not finite.all():
                raise MIVFLError(
                    f"{self._where} holds amounts, but line {lines[~finite][0]} is not a finite "
                    "number. Correct it, or use --task multiclass if these are classes."
                )
            return "regression", numbers
        names = class_names(cells)
        return task or ("binary" if len(set(names)) <= 2 else "multiclass"), names

    def _positive(self, classes: list[str]) -> str | None:
        """Return the class that is named, or that its own name makes positive."""
        if (wanted := self._settings.positive) is not None:
            spelling = class_names(np.array([wanted], object))[0].casefold()
            if matches := [name for name in classes if name.casefold() == spelling]:
                return matches[0]
            raise MIVFLError(f"{self._where} has no class {wanted!r}. It has {classes}.")
        if _all_numbers(classes):
            return classes[1]
        named = (name for words in (YES, ADVERSE) for name in classes if name.casefold() in words)
        return next(named, None)


@dataclass(frozen=True)
class Outcomes:
    """Later labels by ID, as a trained model spells them. A blank one is None."""

    labels: dict[str, Any]
    extras: Extras


def outcomes(
    source: Source, name: str, target: Target, options: FileOptions, settings: Settings
) -> Outcomes:
    table = Table.read(source, options.reading, options.id)
    ids, column = table.ids(options.id), ColumnReader(table, name, "Name the label with --target.")
    table.require_calculated(table.find(name))
    cells, known = _label_cells(column, name in table.reading.categorical, target.task)
    if target.task == "regression":
        values, bad = as_numbers(cells), "a finite number"
        usable = np.isfinite(values)
    else:
        spellings = {fold(spelt): spelt for spelt in target.classes}
        values = mapped(lambda cell: spellings.get(cell.casefold()), class_names(cells))
        usable, bad = values.astype(bool), f"one of the model's classes, {target.classes}"
    if (wrong := known & ~usable).any():
        line = table.lines[wrong][0]
        raise MIVFLError(f"Line {line} of {table.name} has a label that is not {bad}.")
    extras = Extras(table, ids, usable, settings, optional=True)
    values = values / extras.exposures if settings.exposure else values
    labels = {id_: v if ok else None for id_, v, ok in zip(ids, values, usable, strict=True)}
    return Outcomes(labels, extras)


def _notes_on(table: Table, columns: Sequence[str]) -> list[Note]:
    """Return the label file's notes on its rows, and on the columns that are used."""
    return [
        note.model_copy(update={"text": f"In the label file: {note.text}", "column": None})
        for note in table.notes
        if note.column is None or fold(note.column) in map(fold, columns)
    ]


def _label_cells(
    column: ColumnReader, verbatim: bool, task: Task | None
) -> tuple[Cells, NDArray[np.bool_]]:
    """Return the labels with numbers written plainly, and which rows have one."""
    cells = column.cells
    if verbatim:
        return cells, mapped(tidy, cells) != ""
    if column.kind() == "numeric" or task == "regression":
        plain = column.plain_cells()
        values, words = (set(as_categories(some)) - {""} for some in (plain, cells))
        # Beside a few numbers with no zero among them, "none" is a class and not a gap.
        graded = words & {"none", "nil"} and "0" not in values and len(values) <= MOST_CODES
        # A few terms, such as "30 days", are classes too.
        terms = len(values) <= MOST_CODES and column.parsed("numeric").notation.unit == DAYS
        if task == "regression" or (len(values) > 1 and not graded and not terms):
            cells = plain
    return cells, as_categories(cells) != ""


def _all_numbers(names: Iterable[str]) -> bool:
    return not np.isnan(as_numbers(np.array(list(names), object))).any()
