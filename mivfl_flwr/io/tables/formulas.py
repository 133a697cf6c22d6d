"""Keep text in a CSV file from running as a spreadsheet's formula."""

import re

# What a spreadsheet would run as a formula, after any quotes that already disarm it.
FORMULA = re.compile(r"'*[=+\-@\t\r]")
DISARMED = re.compile(r"'[=+\-@\t\r]")
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def disarm(text: str) -> str:
    return "'" + text if FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text) else text


def rearm(text: str) -> str:
    """Remove the quote that `disarm` added."""
    return text[1:] if text[:1] == "'" and FORMULA.match(text) else text
