"""What a run tells its user besides its results."""

import logging
import re
from typing import Literal, Self

from mivfl_flwr.records import Record

BROKEN = "broken"  # the kind of a note on a column that is unfit for decisions
CHANGES = (BROKEN, "drift")  # the kinds of notes on how data differs from training


class Note(Record):
    """A remark or a warning. A party's notes reach the server, so they quote no cell and no ID.

    >>> print(Note(level="warning", kind="drift", text="its scale has changed.", party="bank"))
    Party 'bank': Warning: its scale has changed.
    """

    level: Literal["info", "warning"] = "info"
    kind: str
    text: str
    party: str | None = None
    column: str | None = None

    def __str__(self) -> str:
        party = "" if self.party is None else f"Party {self.party!r}: "
        return party + ("Warning: " if self.level == "warning" else "") + self.text

    @property
    def log_level(self) -> int:
        return logging.WARNING if self.level == "warning" else logging.INFO

    @classmethod
    def parse(cls, line: str) -> Self:
        """Read a note as format version 1 stored it, which is as text."""
        ((party, warns, text),) = re.findall(r"(?s)^(?:Party '(.+?)': )?(Warning: )?(.*)", line)
        level: Literal["info", "warning"] = "warning" if warns else "info"
        return cls(level=level, kind="other", text=text, party=party or None)


def info(kind: str, text: str, *, party: str | None = None, column: str | None = None) -> Note:
    return Note(kind=kind, text=text, party=party, column=column)


def warning(kind: str, text: str, *, party: str | None = None, column: str | None = None) -> Note:
    return Note(level="warning", kind=kind, text=text, party=party, column=column)


def label_leak(column: str) -> Note:
    text = (
        f"column {column!r} nearly gives the label away by itself. If it is known only after "
        "the outcome, leave it out with --drop."
    )
    return warning("label-leak", text, column=column)
