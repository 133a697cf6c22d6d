"""A party's own table: its IDs, its features and their sketches."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.maths.sketches import Sketcher
from mivfl_flwr.messages import Feature
from mivfl_flwr.party.encoding import Encoder, Numeric, Unusable, fit_categories, fit_numbers
from mivfl_flwr.party.policy import Policy
from mivfl_flwr.reading import COLUMN_LISTS, Reading, option
from mivfl_flwr.settings import DEFAULT_ID
from mivfl_flwr.sources import Source
from mivfl_flwr.tables import limits
from mivfl_flwr.tables.cells import Cells, as_categories, as_numbers, fold, is_stray
from mivfl_flwr.tables.ids import canonical
from mivfl_flwr.tables.notation import MOST_CODES, Column, Kind, Plain
from mivfl_flwr.tables.table import Table, read_ids

BACKGROUND_DRAWS = 12
REPEATS = 4  # rows for each value but the commonest, on average, in a column of codes
DENSE = 0.8  # the share of their range that row numbers fill
_DIGIT = re.compile(r"\d")
_SERIAL = re.compile(r"(^|[\W_])(id|no|nr|number|index|key|row)\.?$|^#$|^unnamed|^__index_level")
_KINDS: dict[str, Kind | None] = {"numeric": "numeric", "dates": "date", "categorical": None}


class Dataset:
    """The rows that a party holds, found by ID."""

    def __init__(
        self,
        source: Source,
        id_column: str | None,
        reading: Reading | None = None,
        policy: Policy | None = None,
    ) -> None:
        self._table = Table.read(source, reading or Reading(), id_column)
        self._key, self._policy = self._table.key(id_column), policy or Policy()
        ids, absent = self._table.ids(id_column), self._opted_out(id_column or DEFAULT_ID)
        self._positions = {id_: row for row, id_ in enumerate(ids) if id_ not in absent}
        self._columns: dict[str, Column] = {}
        self.format, self.opted_out = self._table.format, len(ids) - len(self._positions)

    def ids(self) -> list[str]:
        """Return the IDs sorted, because a file's order can give a column away."""
        return sorted(self._positions)

    def named(self, name: str) -> set[str]:
        """Return the columns that the server means by a name: one, or a whole group."""
        return {
            column
            for column in self._allowed
            if fold(name) in (fold(self._policy.alias(column)), fold(self._reasons.get(column, "")))
        }

    def fit_encoders(
        self,
        ids: Sequence[str],
        target: str,
        split_column: str | None = None,
        exclude: Sequence[str] = (),
    ) -> tuple[list[Encoder], list[str]]:
        """Fit an encoder to each usable column on these rows, and say what was left out."""
        rows, choices, encoders, notes = self._locate(ids), self._choices(), [], []
        excluded = set().union(*map(self.named, filter(None, exclude)))
        for name in self._allowed:
            if name in self._key or choices.get(name) == "drop":
                continue
            try:
                # Without a header, a name is a position, which says little about another file.
                headless = self._table.reading.header_rows == 0 and name in choices
                if fold(name) == fold(target) and not headless:
                    raise Unusable("has the target's name")
                if fold(name) == fold(split_column or ""):
                    raise Unusable("has the name of the column that splits the rows")
                if name in excluded:
                    raise Unusable("is excluded by the coordinator")
                encoders.append(self._fit(name, rows, choices.get(name)))
            except Unusable as reason:
                notes.append(f"Column {name!r} was left out because it {reason}.")
        if not encoders:
            raise MIVFLError(
                " ".join([f"{self._table.name} has no column that can be a feature.", *notes[:3]])
            )
        return encoders, notes

    def values(self, encoder: Encoder, ids: Sequence[str]) -> NDArray[np.float64]:
        """Return a column in these rows, as its encoder reads it."""
        return encoder.values(self._cells(encoder, self._locate(ids)))

    def encode(self, encoders: Sequence[Encoder], ids: Sequence[str]) -> NDArray[np.float32]:
        """Return the inputs (n, P) of these rows."""
        rows, width = self._locate(ids), sum(len(encoder.centre) for encoder in encoders)
        limits.check(self._table.name, "encoded values", len(rows) * width)
        blocks = [e.encode(e.values(self._cells(e, rows))) for e in encoders]
        return np.hstack(blocks, dtype=np.float32)

    def remarks(self, encoders: Sequence[Encoder], ids: Sequence[str]) -> list[str]:
        """Say which columns hold cells, in these rows, that their encoders cannot read."""
        rows, notes = self._locate(ids), []
        for encoder in encoders:
            cells = self._cells(encoder, rows)
            values = encoder.values(cells)
            if not (unread := is_stray(cells, values)).any():
                continue
            where = f"Column {encoder.name!r} has {unread.sum()} cell(s)"
            if not isinstance(encoder, Numeric):
                notes.append(f"{where} in rare or new categories, treated as unknown.")
                continue
            lines = self._table.frame.index[rows[unread]]
            if garbled := list(compress(lines, map(_DIGIT.search, cells[unread]))):
                raise MIVFLError(
                    f"Column {encoder.name!r} is read as {encoder.describe()}, but line "
                    f"{min(garbled)} of {self._table.name} holds digits that are not one. "
                    f"Correct it, or set {option('missing')} or --categorical."
                )
            notes.append(
                f"{where} of text, treated as missing; the first is on line {lines.min()}."
            )
        return notes

    def background(
        self, encoders: Sequence[Encoder], ids: Sequence[str]
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return typical inputs (B, P) and their weights (B, d).

        A column with few values keeps them all, by frequency. Others keep quantiles.
        """
        rows, blocks, weights = self._locate(ids), [], []
        for encoder in encoders:
            values = encoder.values(self._cells(encoder, rows))
            typical, counts = np.unique(values, return_counts=True)
            if len(typical) > BACKGROUND_DRAWS:
                places = (np.arange(BACKGROUND_DRAWS) + 0.5) / BACKGROUND_DRAWS * len(values)
                typical, counts = np.unique(np.sort(values)[places.astype(int)], return_counts=True)
            blocks.append(encoder.encode(np.resize(typical, BACKGROUND_DRAWS)))
            weights.append(np.pad(counts / counts.sum(), (0, BACKGROUND_DRAWS - len(counts))))
        return np.hstack(blocks, dtype=np.float32), np.stack(weights, 1, dtype=np.float32)

    def describe(self, encoder: Encoder, ids: Sequence[str], sketcher: Sketcher | None) -> Feature:
        """Name a feature for the server, with whichever sketches suit its values."""
        rows = self._locate(ids)
        cells, numeric = self._cells(encoder, rows), isinstance(encoder, Numeric)
        values = as_numbers(cells) if numeric else _category_numbers(cells)
        if len(np.unique(values[~np.isnan(values)])) == 1:  # a tick or a blank, which then means no
            values = np.isnan(values).astype(float)
        filled = ~np.isnan(values)
        feature = Feature(
            name=self._policy.alias(encoder.name),
            type=encoder.type,
            read_as=encoder.describe(),
            group=self._reasons.get(encoder.name),
            filled=filled.mean(),
        )
        if sketcher is None or not filled.any() or np.nanmin(values) == np.nanmax(values):
            return feature
        codes = np.where(filled, np.unique(values, return_inverse=True)[1], -1)
        sizes = np.sort(np.bincount(codes[filled]))
        if numeric or len(sizes) == 2:
            feature.order = sketcher.order(values)
        if numeric and len(sizes) > 2:
            feature.amounts = sketcher.amounts(encoder.encode(values)[:, 0])
        # All columns whose values seldom repeat group the rows alike: one to a group.
        if (
            2 < len(sizes) <= (MOST_CODES if numeric else len(rows))
            and sizes[:-1].mean() >= REPEATS
        ):
            feature.grouping = sketcher.grouping(codes)
        return feature

    def _locate(self, ids: Sequence[str]) -> NDArray[np.int64]:
        with suppress(KeyError):
            return np.array([self._positions[id_] for id_ in ids], np.int64)
        raise MIVFLError(
            f"It was asked for rows that {self._table.name} lacks, or that have opted out. If "
            "that changed during the run, start it again."
        )

    def _opted_out(self, id_column: str) -> set[str]:
        listed, reading = self._policy.opted_out, self._table.reading
        if not isinstance(listed, Path):
            return {canonical(id_, loose=reading.id_match == "loose") for id_ in listed}
        if listed.is_file() and not listed.stat().st_size:
            return set()
        return set(read_ids(listed, id_column, reading))

    @cached_property
    def _reasons(self) -> dict[str, str]:
        """Map each grouped column to its worded reason."""
        reasons: dict[str, str] = {}
        for name, reason in self._table.reading.reasons():
            name = self._table.find(name, f"It is named in {option('group')}.")
            if reasons.setdefault(name, reason) != reason:
                raise MIVFLError(f"Column {name!r} is in two groups. It can be in one.")
        others = {self._policy.alias(name) for name in self._allowed if name not in reasons}
        if clashes := others & set(reasons.values()):
            raise MIVFLError(f"Group {min(clashes)!r} has the name of another column. Reword it.")
        return reasons

    @cached_property
    def _allowed(self) -> list[str]:
        """Return the columns that the policy allows. Its errors name none, as it may hide them."""
        policy, table = self._policy, self._table
        for line, names in (("columns", policy.columns or ()), ("aliases", policy.aliases)):
            for place, name in enumerate(names, 1):
                if not table.has(name):
                    raise MIVFLError(f"Entry {place} of its policy's `{line}` is not a column.")
        allowed = list(filter(policy.allows, table.columns))
        if len(set(map(policy.alias, allowed))) < len(allowed):
            raise MIVFLError("Its policy's `aliases` give two columns the same name.")
        return allowed

    def _choices(self) -> dict[str, str]:
        """Return the option that names each column. A name that is not there is an error."""
        choices: dict[str, str] = {}
        for choice in COLUMN_LISTS:
            for name in getattr(self._table.reading, choice):
                name = self._table.find(name, f"It is named in {option(choice)}.")
                if choices.setdefault(name, choice) != choice:
                    raise MIVFLError(f"Column {name!r} is in both {choices[name]} and {choice}.")
        return choices

    def _fit(self, name: str, rows: NDArray[np.int64], choice: str | None) -> Encoder:
        """Decide a column's type from its training cells, unless the user has."""
        column = self._column(name)
        kind = _KINDS[choice] if choice else column.kind(rows)
        if kind is None:
            return fit_categories(name, column.cells[rows], insist=choice is not None)
        plain = column.plain(kind)
        numbers = as_numbers(plain.cells)
        if not choice and kind == "numeric" and _is_serial(name, numbers):
            raise Unusable(f"only numbers the rows. To keep it, name it in {option('numeric')}")
        encoder = fit_numbers(name, numbers[rows])
        encoder.dates, encoder.convention, encoder.unit = (
            kind == "date",
            plain.convention,
            plain.unit,
        )
        return encoder

    def _column(self, name: str) -> Column:
        if name not in self._columns:
            self._columns[name] = Column(self._table, name, "The model was trained with it.")
        return self._columns[name]

    def _cells(self, encoder: Encoder, rows: NDArray[np.int64]) -> Cells:
        column = self._column(encoder.name)
        cells = column.cells
        if isinstance(encoder, Numeric):
            plain = column.plain("date" if encoder.dates else "numeric", encoder.convention)
            if _changes_unit(encoder, plain):
                raise MIVFLError(
                    f"Column {encoder.name!r} of {self._table.name} has another currency or unit "
                    "than it had in training. Write it as it was then."
                )
            cells = plain.cells
        return cells[rows]


def _changes_unit(encoder: Numeric, plain: Plain) -> bool:
    """A sign may come or go, but 12% must not meet 12."""
    if encoder.unit == plain.unit or (encoder.unit and plain.unit):
        return encoder.unit != plain.unit
    if encoder.unit == "%":
        return bool((as_numbers(plain.cells) > max(1, encoder.high)).any())
    return plain.unit == "%" and abs(encoder.mean) > 1


def _is_serial(name: str, numbers: NDArray[np.float64]) -> bool:
    """Whether whole numbers never repeat, and either fill their range or are named like an ID."""
    if not np.isfinite(numbers).all() or (numbers % 1).any() or len(set(numbers)) < len(numbers):
        return False
    dense = len(numbers) >= DENSE * (np.ptp(numbers) + 1)
    return len(numbers) > 10 and bool(
        dense or _SERIAL.search(fold(re.sub("(?<=[a-z])(?=[A-Z])", " ", name)))
    )


def _category_numbers(cells: Cells) -> NDArray[np.float64]:
    categories = as_categories(cells)
    return np.where(categories == "", np.nan, np.unique(categories, return_inverse=True)[1])
