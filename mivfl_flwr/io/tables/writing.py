"""Write, and read back, CSV files in which no text can run as a spreadsheet formula."""

import os
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from mivfl_flwr.errors import MIVFLError

CHUNK = 500_000  # lines

# What a spreadsheet would run as a formula, after any quotes that already disarm it.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
DISARMED = re.compile(r"'[=+\-@\t\r]")
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write comma-separated UTF-8, with a quote before whatever looks like a formula."""
    safe = frame.rename(columns=_disarm)
    for column in safe.columns:
        if not pd.api.types.is_numeric_dtype(safe[column]):
            safe[column] = _where_formula(safe[column], _disarm)
    safe.to_csv(path, index=False, float_format="%.9g", lineterminator="\r\n", encoding="utf-8")


def read_csv(
    path: Path,
    numbers: Mapping[str, type],
    only: Collection[str] | None = None,
    lines: int | None = None,
    expected: int | None = None,
) -> pd.DataFrame:
    """Read what `write_csv` wrote, as text but for `numbers`. `only` keeps some IDs' lines.

    `lines` reads only the first ones. Otherwise there must be as many as `expected`.
    """
    try:
        parts, count = [], 0
        with path.open("rb") as file:
            file.seek(-1, os.SEEK_END)
            if file.read() != b"\n":
                raise ValueError("its last line is cut")
        with pd.read_csv(path, dtype=str, na_filter=False, nrows=lines, chunksize=CHUNK) as chunks:
            for chunk in chunks:
                frame, count = chunk.rename(columns=rearm), count + len(chunk)
                for name in frame.columns.difference(list(numbers)):
                    frame[name] = _where_formula(frame[name], rearm)
                if only is not None:
                    frame = frame[frame["id"].isin(only)]
                kinds = {name: numbers[name] for name in frame.columns if name in numbers}
                parts.append(frame.replace({name: {"": "nan"} for name in kinds}).astype(kinds))
        if lines is None and expected not in (None, count):
            raise ValueError("it has lost lines")
        return pd.concat(parts, ignore_index=True)
    except (OSError, ValueError, KeyError):
        raise MIVFLError(f"{path} is missing or damaged. Restore it, or run again.") from None


def rearm(text: str) -> str:
    """Remove the quote that `write_csv` added."""
    return text[1:] if text[:1] == "'" and _FORMULA.match(text) else text


def _disarm(text: Any) -> Any:
    if isinstance(text, str) and _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text):
        return "'" + text
    return text


def _where_formula(cells: pd.Series, change: Callable[[Any], Any]) -> pd.Series:
    """Change the few cells that begin like a formula, without a call for each of the rest."""
    risky = cells.astype(str).str.match(_FORMULA.pattern, na=False)
    return cells.mask(risky, cells[risky].map(change)) if risky.any() else cells
