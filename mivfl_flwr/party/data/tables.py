"""A party's own table: its IDs, its features and their sketches."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import compress
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.config.reading import AGGREGATES, COLUMN_LISTS, Reading, option
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.sources import Source
from mivfl_flwr.io.tables import limits
from mivfl_flwr.io.tables.aggregates import Summary, column_reader, summarised
from mivfl_flwr.io.tables.cells import YES_NO, Cells, as_categories, as_numbers, fold, mapped
from mivfl_flwr.io.tables.columns import GARBLED, MOST_CODES, SOUND, Parsed
from mivfl_flwr.io.tables.notation import first_year_of
from mivfl_flwr.io.tables.spellings import Kind
from mivfl_flwr.io.tables.table import Table
from mivfl_flwr.models.bins import Bins
from mivfl_flwr.models.sketches import Sketcher, Sketches
from mivfl_flwr.notes import Note, info
from mivfl_flwr.party.data.base import PartyData
from mivfl_flwr.party.data.values import ROOM, Batch, ColumnValues, ScratchFile
from mivfl_flwr.party.encoders.columns import (
    AllDifferent,
    Binning,
    Categorical,
    Encoder,
    Numeric,
    Unusable,
    count_levels,
    fit_categories,
    fit_numbers,
    input_type,
    with_codes,
)
from mivfl_flwr.party.encoders.profiles import Profile
from mivfl_flwr.party.policy import Policy
from mivfl_flwr.protocol.messages import ColumnDrift, Feature

BACKGROUND_DRAWS = 12
REPEATS = 4  # rows for each value but the commonest, on average, in a column of codes
_KINDS: dict[str, Kind | None] = {"numeric": "numeric", "dates": "date", "categorical": None}

Flaw = tuple[int, str, str]
"""A row's place in a batch, a column, and "unreadable", "unknown" or "out-of-range"."""

logger = logging.getLogger(__name__)


class TableData(PartyData[list[Encoder]]):
    """A table, with an encoder for each column that is a feature."""

    kind = "a table"

    def __init__(
        self,
        source: Source | Table,
        id_column: str | None,
        reading: Reading | None = None,
        policy: Policy | None = None,
        room: float = ROOM,
    ) -> None:
        table = Table.read(source, reading or Reading(), id_column)
        super().__init__(summarised(table, id_column), id_column, policy)
        self._id, self._key = id_column, self._table.key(id_column)
        self._columns = ColumnValues(self._table, room)
        self._last: tuple[list[str], Batch] | None = None

    def before(self, dates: Mapping[str, int] | None) -> "TableData":
        if dates is None or not (self.reading.time and isinstance(self._table, Summary)):
            super().before(dates)
            return self
        summary = self._table.among(self._locate([*dates]), np.array([*dates.values()]))
        return TableData(summary, self._id, None, self._policy.model_copy(update={"opted_out": ()}))

    def expect_parts(self) -> None:
        if self._table.is_file and not self._columns.scratch:
            self._columns.scratch = ScratchFile()

    def columns(self) -> list[str]:
        return self._allowed

    def has(self, column: str) -> bool:
        return self._table.has(column)

    def named(self, name: str) -> set[str]:
        """Return the columns that the server means by a name: one, or a whole group."""
        names = set(self.reading.names_for(fold(name)))
        return {
            column
            for column in self._allowed
            if names & {fold(self._policy.alias(column)), fold(self.groups.get(column, ""))}
        }

    def fit_encoders(
        self,
        ids: Sequence[str],
        target: str,
        split_column: str | None = None,
        exclude: Sequence[str] = (),
    ) -> tuple[list[Encoder], list[Note]]:
        """Fit an encoder to each usable column on these rows, and say what was left out."""
        rows, choices, encoders, notes = self._locate(ids), self._choices(), [], []
        excluded = set().union(*map(self.named, filter(None, exclude)))
        for name in self._allowed:
            if name in self._key or choices.get(name) == "drop":
                continue
            try:
                # Without a header, a name is a position, which says little about another file.
                headless = self._table.reading.header_rows == 0 and name in choices
                if fold(name) in self.reading.names_for(fold(target)) and not headless:
                    raise Unusable("has the target's name")
                if fold(name) in self.reading.names_for(fold(split_column or "")):
                    raise Unusable("has the name of the column that splits the rows")
                if name in excluded:
                    raise Unusable("is excluded by the coordinator")
                encoders.append(self._fit(name, rows, choices.get(name)))
            except Unusable as reason:
                text = f"Column {name!r} was left out because it {reason}."
                notes.append(info("left-out", text, column=name))
        if not encoders:
            why = " ".join(map(str, notes[:3]))
            raise MIVFLError(f"{self._table.name} has no column that can be a feature. {why}")
        return encoders, notes

    def binned(
        self, encoders: list[Encoder], ids: Sequence[str], binning: Binning
    ) -> list[Encoder]:
        batch, directed = self._batch(ids), self.directions()
        most, breaks = self._most_points(encoders, batch, binning), self._numbers_in("breaks")
        for place, encoder in enumerate(encoders):
            if encoder.name in directed and (flag := self._as_flag(encoder, batch)):
                encoder = encoders[place] = flag
            if isinstance(encoder, Numeric):
                encoder.bins = Bins.of_numbers(
                    values := self._values(encoder, batch),
                    encoder.special,
                    min(binning.most_knots, most or binning.most_knots),
                    guess=encoder.name not in directed,  # piles and rare values keep their order
                    breaks=breaks.get(encoder.name, ()),
                )
                encoder.bins.direction = directed.get(encoder.name, 0)
                encoder.profile = Profile.of(values, encoder.unseen(values))
                continue
            if encoder.name in {*directed, *breaks}:
                lacked = "direction" if encoder.name in directed else "breaks"
                raise MIVFLError(
                    f"Column {encoder.name!r} holds categories, which have no {lacked}."
                )
            cells = self._cells(encoder.name, batch)
            levels = Categorical.fit(encoder.name, count_levels(cells), most, binning.fewest_rows)
            levels.bins = Bins.of_categories(levels.values(cells), len(levels.levels))
            spelt = [
                cell
                for cell in set(cells)
                if not cell.isascii() or cell.strip().lower() != fold(cell)
            ]
            known = ~np.isnan(levels.values(np.array(spelt, object)))
            levels.spellings = sorted(compress(spelt, known))
            encoders[place] = _profiled(levels, cells)
        return encoders

    def _most_points(self, encoders: list[Encoder], batch: Batch, binning: Binning) -> int | None:
        """Return the cap on a column's points. What a flag does not need goes to the others."""
        if binning.most_points is None:
            return None
        needs = [
            (2 if encoder.takes_answers else binning.most_knots)
            if isinstance(encoder, Numeric)
            else len(count_levels(self._cells(encoder.name, batch)))
            for encoder in encoders
        ]
        left = binning.most_points
        for rest, need in zip(range(len(needs), 0, -1), sorted(needs), strict=True):
            most = left // rest
            left -= min(need, most)
        return max(2, most)

    def directions(self) -> dict[str, int]:
        """Return 1 or -1 for each column in which the prediction may only rise, or only fall."""
        return {
            column: sign
            for choice, sign in (("increasing", 1), ("decreasing", -1))
            for name in getattr(self.reading, choice)
            for column in self._meant(name, choice)
        }

    def drift(self, encoders: Sequence[Encoder], ids: Sequence[str]) -> list[ColumnDrift]:
        """Sum up how each column differs, in these rows, from training."""
        batch, found = self._batch(ids), []
        for encoder in encoders:
            parsed, profile = self._columns.read(encoder, batch), encoder.profile
            unseen = parsed.faults != SOUND
            if isinstance(encoder, Numeric):
                unseen = encoder.unseen(parsed.numbers)
            found.append(
                ColumnDrift(
                    name=self._policy.alias(encoder.name),
                    missing=_is_missing(encoder, parsed).mean(),
                    unseen=max(0, unseen.mean() - (profile.unseen if profile else 0)),
                    stability=profile.stability(parsed.numbers) if profile else None,
                )
            )
        return found

    def flaws(self, encoders: Sequence[Encoder], ids: Sequence[str]) -> list[Flaw]:
        """List the cells that could not be used as they are, under the server's names."""
        return [
            (row, self._policy.alias(encoder.name), kind)
            for encoder in encoders
            for kind, marked in self._marks(encoder, self._batch(ids)).items()
            for row in marked.nonzero()[0].tolist()
        ]

    def _marks(self, encoder: Encoder, batch: Batch) -> dict[str, NDArray[Any]]:
        parsed = self._columns.read(encoder, batch)
        if isinstance(encoder, Numeric):
            return {"unreadable": parsed.faults, "out-of-range": encoder.unseen(parsed.numbers)}
        return {"unknown": parsed.faults}

    def exclusions(self, names: Sequence[str], ids: Sequence[str]) -> list[Encoder]:
        """A column that the party itself drops is not among them."""
        rows, choices, encoders = self._locate(ids), self._choices(), []
        for name in sorted(set().union(*map(self.named, filter(None, names))) - set(self._key)):
            with suppress(Unusable, MIVFLError):  # a column may be excluded for being unreadable
                if choices.get(name) != "drop":
                    encoders.append(self._fit(name, rows, choices.get(name)))
        return encoders

    def values(self, encoder: Encoder, ids: Sequence[str]) -> NDArray[np.float64]:
        """Return a column in these rows, as its encoder reads it."""
        return self._values(encoder, self._batch(ids))

    def encode(self, encoders: Sequence[Encoder], ids: Sequence[str]) -> NDArray[Any]:
        """Return the inputs (n, P) of these rows."""
        return self._encode(encoders, self._batch(ids))

    def _encode(self, encoders: Sequence[Encoder], batch: Batch) -> NDArray[Any]:
        rows, width = len(batch.rows), sum(encoder.width for encoder in encoders)
        limits.check(self._table.name, "encoded values", rows * width)
        inputs, start = np.empty((rows, width), input_type(encoders)), 0
        for encoder in encoders:
            block = inputs[:, start : (start := start + encoder.width)]
            block[:] = encoder.encode(self._values(encoder, batch))
        return inputs

    def notes(self, encoders: Sequence[Encoder], ids: Sequence[str]) -> list[Note]:
        """Say which columns hold cells, in these rows, that their encoders cannot read."""
        batch, notes = self._batch(ids), []
        for encoder in encoders:
            faults = self._columns.read(encoder, batch).faults
            if not (count := int(np.count_nonzero(faults))):
                continue
            lines = self._table.lines[batch.rows]
            if GARBLED in faults:
                raise self._garbled(encoder, lines[faults == GARBLED].min())
            if isinstance(encoder, Numeric):
                what = "cell(s) of text, treated as missing"
                first = f"; the first is on line {lines[faults != SOUND].min()}"
                notes.append(self._on_cells(encoder.name, what, count, first))
            elif self._policy.drift:  # as nearly every batch has some
                what = "cell(s) in rare or new categories, treated as unknown"
                notes.append(self._on_cells(encoder.name, what, count))
        return notes

    def background(
        self, encoders: Sequence[Encoder], ids: Sequence[str]
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return typical inputs (B, P) and their weights (B, d).

        A column with few values keeps them all, by frequency. Others keep quantiles.
        """
        batch, blocks, weights = self._batch(ids), [], []
        for encoder in encoders:
            values = self._values(encoder, batch)
            typical, counts = np.unique(values, return_counts=True)
            if len(typical) > BACKGROUND_DRAWS:
                places = (np.arange(BACKGROUND_DRAWS) + 0.5) / BACKGROUND_DRAWS * len(values)
                typical, counts = np.unique(np.sort(values)[places.astype(int)], return_counts=True)
            blocks.append(encoder.encode(np.resize(typical, BACKGROUND_DRAWS)))
            weights.append(np.pad(counts / counts.sum(), (0, BACKGROUND_DRAWS - len(counts))))
        return np.hstack(blocks, dtype=np.float32), np.stack(weights, 1, dtype=np.float32)

    def features(self, encoders: Sequence[Encoder], ids: Sequence[str]) -> list[Feature]:
        batch, directed = self._batch(ids), self.directions()
        shares = (1 - np.isnan(self._comparable(encoder, batch)).mean() for encoder in encoders)
        return [
            Feature(
                name=self._policy.alias(encoder.name),
                type=encoder.type,
                read_as=encoder.describe(),
                group=self.groups.get(encoder.name),
                directed=encoder.name in directed,
                filled=self._policy.share(filled),
            )
            for encoder, filled in zip(encoders, shares, strict=True)
        ]

    def sketches(
        self, encoders: Sequence[Encoder], ids: Sequence[str], sketcher: Sketcher
    ) -> list[Sketches]:
        batch = self._batch(ids)
        return [
            _sketch(encoder, self._comparable(encoder, batch), sketcher) for encoder in encoders
        ]

    def _comparable(self, encoder: Encoder, batch: Batch) -> NDArray[np.float64]:
        """Return a column as numbers, with each rare category apart."""
        if isinstance(encoder, Numeric):
            values = self._values(encoder, batch)
        else:
            values = _category_numbers(self._cells(encoder.name, batch))
        known = values[~np.isnan(values)]
        is_tick = len(known) and known.min() == known.max()  # so a blank means no
        return np.isnan(values).astype(float) if is_tick else values

    @cached_property
    def groups(self) -> dict[str, str]:
        """Map each grouped column to its worded reason."""
        reasons: dict[str, str] = {}
        for name, reason in self._table.reading.grouped():
            for column in self._meant(name, "group"):
                if reasons.setdefault(column, reason) != reason:
                    raise MIVFLError(f"Column {column!r} is in two groups. It can be in one.")
        others = {self._policy.alias(name) for name in self._allowed if name not in reasons}
        if clashes := others & set(reasons.values()):
            raise MIVFLError(f"Group {min(clashes)!r} has the name of another column. Reword it.")
        return reasons

    def _numbers_in(self, choice: Literal["special", "breaks"]) -> dict[str, list[float]]:
        """Return the numbers that an option lists for each column."""
        found: dict[str, list[float]] = {}
        for name, listed in self.reading.values_in(choice).items():
            if not np.isfinite(numbers := as_numbers(np.array(listed, object))).all():
                hint = f" For words in {name!r}, set --missing." if choice == "special" else ""
                raise MIVFLError(f"{option(choice)} takes numbers.{hint}")
            own, *aggregates = self._meant(name, choice)
            if choice == "special" and aggregates:  # the other aggregates pass over a code
                aggregates = [AGGREGATES["latest"].format(own)]
            found |= {column: [*numbers] for column in (own, *aggregates)}
        return found

    @cached_property
    def _allowed(self) -> list[str]:
        """Return the columns that the policy allows. Its errors name none, as it may hide them."""
        policy, table = self._policy, self._table
        for line, names in (("columns", policy.columns or ()), ("aliases", policy.aliases)):
            for place, name in enumerate(names, 1):
                if not table.has(name):
                    raise MIVFLError(f"Entry {place} of its policy's `{line}` is not a column.")
        allowed = [column for column in table.columns if policy.allows(column, self.reading)]
        if len(set(map(policy.alias, allowed))) < len(allowed):
            raise MIVFLError("Its policy's `aliases` give two columns the same name.")
        return allowed

    def _choices(self) -> dict[str, str]:
        """Return the option that names each column. A name that is not there is an error."""
        choices: dict[str, str] = {}
        for choice in COLUMN_LISTS:
            for name in getattr(self._table.reading, choice):
                name, *aggregates = self._meant(name, choice)
                if choices.setdefault(name, choice) != choice:
                    raise MIVFLError(f"Column {name!r} is in both {choices[name]} and {choice}.")
                choices |= dict.fromkeys(aggregates if choice == "drop" else (), choice)
        return choices

    def _meant(self, name: str, choice: str) -> list[str]:
        """Return the column that an option names, and then any aggregates of it."""
        name = self._table.find(name, f"It is named in {option(choice)}.")
        return list(filter(self._table.has, self.reading.names_for(name)))

    def _fit(self, name: str, rows: NDArray[np.int64], choice: str | None) -> Encoder:
        """Decide a column's type from its training cells, unless the user has."""
        column = column_reader(self._table, name)
        if (kind := _KINDS[choice] if choice else column.kind(rows)) is None:
            cells = column.cells[rows]
            try:
                return _profiled(fit_categories(name, cells, insist=choice is not None), cells)
            except AllDifferent:
                if (kind := column.kind(rows, mostly=True)) is None:
                    raise
        parsed, special = column.parsed(kind), self._numbers_in("special").get(name, ())
        if not choice and kind == "numeric" and column.is_serial(parsed.numbers):
            raise Unusable(f"only numbers the rows. To keep it, name it in {option('numeric')}")
        encoder = fit_numbers(name, numbers := with_codes(parsed.numbers[rows], special), special)
        encoder.convention, encoder.unit = parsed.notation.convention, parsed.notation.unit
        if kind == "date":
            encoder.dates, encoder.first_year = True, first_year_of(numbers)
        if not column.is_typed(kind) and not encoder.takes_answers:
            self._columns.keep(encoder, parsed)
        return encoder

    def _as_flag(self, encoder: Encoder, batch: Batch) -> Numeric | None:
        """Read a yes/no column as 0 and 1, which have an order. Beside yes alone, blank is no."""
        if isinstance(encoder, Numeric) and not encoder.is_tick:
            return None
        cells = as_categories(self._cells(encoder.name, batch))
        if not set(cells) <= {"", *YES_NO}:
            return None
        answers = mapped(lambda cell: YES_NO.get(cell, np.nan), cells, float)
        ticks = 0 not in answers
        flag = fit_numbers(encoder.name, np.nan_to_num(answers) if ticks else answers)
        flag.blank_is_no = ticks
        return flag

    def _garbled(self, encoder: Encoder, line: int) -> MIVFLError:
        """The line goes to the server only if counts may, as it says whose cell it is."""
        if not self._policy.drift:
            logger.error("Column %r cannot be read on line %d.", encoder.name, line)
        place = f"line {line}" if self._policy.drift else "a line, which the party's log names,"
        return MIVFLError(
            f"Column {encoder.name!r} is read as {encoder.describe()}, but {place} of "
            f"{self._table.name} holds digits that are not one. Correct it, or set "
            f"{option('missing')}, --categorical or --drop."
        )

    def _batch(self, ids: Sequence[str]) -> Batch:
        """Find the rows once for all the calls of a step."""
        if (last := self._last) is None or last[0] != ids:
            last = self._last = list(ids), Batch(self._locate(ids))
        return last[1]

    def _cells(self, name: str, batch: Batch) -> Cells:
        return column_reader(self._table, name, rows=batch.rising[0]).cells[batch.rising[1]]

    def _values(self, encoder: Encoder, batch: Batch) -> NDArray[np.float64]:
        return self._columns.read(encoder, batch).numbers


def _sketch(encoder: Encoder, values: NDArray[np.float64], sketcher: Sketcher) -> Sketches:
    """Make whichever sketches suit a column's values."""
    filled, numeric = ~np.isnan(values), isinstance(encoder, Numeric)
    codes = np.where(filled, np.unique(values, return_inverse=True)[1], -1)
    sizes = np.sort(np.bincount(codes[filled]))
    found: Sketches = {}
    if len(sizes) == 2 or (numeric and len(sizes) > 2):
        found["order"] = sketcher.order(values)
    if numeric and len(sizes) > 2 and sketcher.contrasts:
        found["amounts"] = sketcher.amounts(encoder.plain(values)[:, 0])
        found["direction"] = found["order"]
    # All columns whose values seldom repeat group the rows alike: one to a group.
    if 2 < len(sizes) <= (MOST_CODES if numeric else len(values)) and sizes[:-1].mean() >= REPEATS:
        found["grouping"] = sketcher.grouping(codes)
    return found


def _profiled(encoder: Categorical, cells: Cells) -> Categorical:
    values = encoder.values(cells)
    encoder.profile = Profile.of(values, np.isnan(values) & (as_categories(cells) != ""))
    return encoder


def _is_missing(encoder: Encoder, parsed: Parsed) -> NDArray[np.bool_]:
    if isinstance(encoder, Numeric):
        return np.asarray(np.isnan(parsed.numbers))
    blank = encoder.levels.index("") if "" in encoder.levels else -1
    return np.asarray(
        np.isnan(parsed.numbers) & (parsed.faults == SOUND) | (parsed.numbers == blank)
    )


def _category_numbers(cells: Cells) -> NDArray[np.float64]:
    categories = as_categories(cells)
    return np.where(categories == "", np.nan, np.unique(categories, return_inverse=True)[1])
