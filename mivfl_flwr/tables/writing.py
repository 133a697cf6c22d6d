"""Write CSV files in which no text can run as a spreadsheet formula."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

# What a spreadsheet would run as a formula, after any quotes that already disarm it.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write comma-separated UTF-8, with a quote before whatever looks like a formula."""
    safe = frame.rename(columns=_disarm)
    for column in safe.columns:
        if not pd.api.types.is_numeric_dtype(safe[column]):
            safe[column] = safe[column].map(_disarm)
    safe.to_csv(path, index=False, float_format="%.9g", lineterminator="\r\n", encoding="utf-8")


def rearm(text: str) -> str:
    """Remove the quote that `write_csv` added."""
    return text[1:] if text[:1] == "'" and _FORMULA.match(text) else text


def _disarm(text: Any) -> Any:
    if isinstance(text, str) and _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text):
        return "'" + text
    return text
