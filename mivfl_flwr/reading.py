"""How to read one file, wherever that is not plain from the file itself."""

import json
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, field_validator

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.settings import Choices

DateOrder = Literal["dmy", "mdy", "ymd"]
Decimal = Literal[".", ","]

SEPARATORS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": " "}
COLUMN_LISTS = ("numeric", "categorical", "dates", "drop")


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
    numeric: tuple[str, ...] = Field((), description="Columns to read as numbers.")
    categorical: tuple[str, ...] = Field((), description="Columns to read as categories.")
    dates: tuple[str, ...] = Field((), description="Columns to read as dates.")
    drop: tuple[str, ...] = Field((), description="Columns to leave out.")

    @field_validator("separator", mode="before")
    @classmethod
    def _spelt_out(cls, value: Any) -> Any:
        return {**SEPARATORS, "\\t": "\t"}.get(value, value)

    @field_validator("missing", *COLUMN_LISTS, mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        return as_list(value)

    @classmethod
    def among(cls, config: Mapping[str, Any]) -> Self:
        """Take the options out of a Flower config, and ignore its other keys."""
        given = {key.replace("-", "_"): value for key, value in config.items() if value != ""}
        return cls(**{key: value for key, value in given.items() if key in cls.model_fields})


def as_list(value: Any) -> Any:
    """Read a comma-separated list, or a JSON one for items that hold commas."""
    if not isinstance(value, str | int | float):
        return value
    text = str(value)
    if not text.startswith('["'):
        return [item.strip() for item in text.split(",")]
    try:
        return json.loads(text)
    except ValueError:
        raise MIVFLError(f"{text!r} begins as a JSON list, but is not one.") from None


def option(name: str) -> str:
    """Name an option for a message, which may be read on a command line or in a node's log."""
    return f"--{name} (`{name}` in a Flower config)"
