"""How to read one file, wherever that is not plain from the file itself."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator

from mivfl_flwr.config.settings import Choices, as_list
from mivfl_flwr.errors import MIVFLError

DateOrder = Literal["dmy", "mdy", "ymd"]
Decimal = Literal[".", ","]
Aggregate = Literal["count", "sum", "mean", "min", "max", "latest"]

SEPARATORS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": " "}
COLUMN_LISTS = ("numeric", "categorical", "dates", "drop")  # a column is in one at most
DIRECTIONS = ("increasing", "decreasing")
NAMED_LISTS = ("group", "special", "breaks")  # each entry is "NAME: ITEM, ITEM"
AGGREGATES = {  # and the name of the column that each makes
    "count": "number of rows",
    "sum": "sum of {}",
    "mean": "mean of {}",
    "min": "minimum of {}",
    "max": "maximum of {}",
    "latest": "latest {}",
}


class Reading(Choices):
    """Options for one file. In flags and configs, hyphens take the place of underscores.

    >>> Reading(separator="tab", drop="name, phone").drop
    ('name', 'phone')
    """

    separator: str | None = Field(
        None, min_length=1, max_length=1, description="comma, semicolon, tab, space or a character."
    )
    encoding: str | None = Field(None, description="Such as utf-8 or cp1250.")
    sheet: str | None = Field(None, description="The sheet of a workbook.")
    table: str | None = Field(None, description="The table or view of a database URL.")
    skip_rows: int | None = Field(None, ge=0, description="Lines above the header.")
    skip_footer: int = Field(0, ge=0, description="Rows below the data.")
    header_rows: int | None = Field(
        None, ge=0, le=2, description="0, 1 or 2. With 0, columns are `column 1`, `column 2`, ..."
    )
    decimal: Decimal | None = Field(None, description="The decimal mark: `.` or `,`.")
    date_order: DateOrder | None = Field(None, description="dmy, mdy or ymd.")
    missing: tuple[str, ...] = Field((), description="More spellings of a missing cell, as -999.")
    id_match: Literal["exact", "loose"] = Field(
        "exact", description="`loose` ignores case, punctuation and leading zeros in IDs."
    )
    aggregate: tuple[Aggregate, ...] = Field(
        (), description="With several rows for an ID: some of count, sum, mean, min, max, latest."
    )
    time: str | None = Field(None, description="The date column of such rows, for `as-of`.")
    numeric: tuple[str, ...] = Field((), description="Columns to read as numbers.")
    categorical: tuple[str, ...] = Field((), description="Columns to read as categories.")
    dates: tuple[str, ...] = Field((), description="Columns to read as dates.")
    drop: tuple[str, ...] = Field((), description="Columns to leave out.")
    group: tuple[str, ...] = Field(
        (), description="`REASON: COLUMN, COLUMN` gives several columns one reason and one slot."
    )
    special: tuple[str, ...] = Field(
        (), description="`COLUMN: VALUE, VALUE` names codes that are no amounts, such as -9."
    )
    breaks: tuple[str, ...] = Field(
        (), description="`COLUMN: VALUE, VALUE` gives flat bands, one from each value up."
    )
    changeable: tuple[str, ...] = Field(
        (), description="Columns that an applicant can change, for `what-if`."
    )
    increasing: tuple[str, ...] = Field((), description="Columns that only raise the prediction.")
    decreasing: tuple[str, ...] = Field((), description="Columns that only lower the prediction.")
    reasons: Path | None = Field(None, description="A table with the wording of each reason.")
    text: str | None = Field(None, description="The column to cut into words, in place of all.")
    words: int = Field(200, ge=1, le=2000, description="How many of a text's first words count.")
    patch: int | None = Field(
        None, ge=1, description="The side of an image's patches. Default: a grid of 4 by 4."
    )

    @field_validator("separator", mode="before")
    @classmethod
    def _spelt_out(cls, value: Any) -> Any:
        return {**SEPARATORS, "\\t": "\t"}.get(value, value)

    @field_validator(
        "missing", "aggregate", "changeable", *COLUMN_LISTS, *DIRECTIONS, mode="before"
    )
    @classmethod
    def _listed(cls, value: Any) -> Any:
        return as_list(value)

    @field_validator(*NAMED_LISTS, mode="before")
    @classmethod
    def _entries_listed(cls, value: Any) -> Any:
        plain = isinstance(value, str) and not value.startswith('["')
        return value.split(";") if plain else as_list(value)

    def model_post_init(self, context: Any) -> None:
        self.grouped()
        self.values_in("special")
        self.values_in("breaks")

    def names_for(self, name: str) -> list[str]:
        """Return the columns that a name may stand for: itself, and each aggregate of it.

        >>> Reading(aggregate="count, sum").names_for("debt")
        ['debt', 'sum of debt']
        """
        return [name, *(AGGREGATES[how].format(name) for how in self.aggregate if how != "count")]

    def grouped(self) -> list[tuple[str, str]]:
        """Return each grouped column with its reason.

        >>> Reading(group="bills: May, June; age: born").grouped()
        [('May', 'bills'), ('June', 'bills'), ('born', 'age')]
        """
        groups = _named_lists(self.group, "Write a group as 'REASON: COLUMN, COLUMN'.")
        return [(column, reason) for reason, columns in groups.items() for column in columns]

    def values_in(self, name: Literal["special", "breaks"]) -> dict[str, list[str]]:
        """Return the values that an option lists for each column.

        >>> Reading(special="age: -9, -8; debt: 999").values_in("special")
        {'age': ['-9', '-8'], 'debt': ['999']}
        """
        return _named_lists(getattr(self, name), f"Write {name} values as 'COLUMN: VALUE, VALUE'.")

    @classmethod
    def among(cls, config: Mapping[str, Any]) -> Self:
        """Take the options out of a Flower config, and ignore its other keys."""
        given = {key.replace("-", "_"): value for key, value in config.items() if value != ""}
        return cls(**{key: value for key, value in given.items() if key in cls.model_fields})


def _named_lists(entries: tuple[str, ...], form: str) -> dict[str, list[str]]:
    lists: dict[str, list[str]] = {}
    for entry in entries:
        name, _, items = map(str.strip, entry.partition(":"))
        if not name or not items:
            raise MIVFLError(form)
        lists.setdefault(name, []).extend(map(str, as_list(items)))
    return lists


def option(name: str) -> str:
    """Name an option for a message, which may be read on a command line or in a node's log."""
    return f"--{name} (`{name}` in a Flower config)"
