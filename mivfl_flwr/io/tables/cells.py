"""What text cells mean once they are written plainly: numbers, categories, missing values."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Cells = NDArray[np.object_]

MISSING = frozenset(
    {"", "?", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "nat", "null", "(null)", "\\n"}
    | {"(blank)", "#value!", "#div/0!", "#ref!", "#num!", "#name?", "#null!"}
)
# These can name a category, so they mean "missing" only among numbers or dates.
NO_AMOUNT = frozenset(
    {"-", "--", "\u2013", "\u2014", ".", "none", "nil", "missing", "unknown"}
    | {f".{letter}" for letter in "abcdefghijklmnopqrstuvwxyz_"}  # of Stata and SAS
)
YES_NO = {
    **dict.fromkeys(("1", "yes", "y", "true", "t", "ja", "oui", "sí", "si", "wahr", "vrai"), 1),
    **dict.fromkeys(("0", "no", "n", "false", "f", "nein", "non", "falsch", "faux"), 0),
    **{"\x01": 1, "b'1'": 1, "b'0'": 0, r"b'\x01'": 1, r"b'\x00'": 0},  # MySQL's BIT(1), exported
}
HUGE = 1e100  # beyond this a number stands for infinity, and its square would overflow

# Marks that turn text round as it is shown, so that one name can pass for another.
BIDI = "[\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]"

_WHOLE = re.compile(r"([+-]?\d+)[.,](?:0{1,2}|0{4,})")  # 1.000 may be a thousand


def tidy(text: str) -> str:
    """Remove stray spaces and invisible marks, and spell accents one way."""
    return _spaced(without_bidi(text))


def without_bidi(text: str) -> str:
    return text if text.isascii() else re.sub(BIDI, "", text)


def _spaced(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFC", re.sub("[\u200b\u200e\u200f\ufeff]", "", text))
    return " ".join(text.replace("\0", " ").split())  # fixed-width exports pad with NUL


def fold(text: str) -> str:
    """Return the form in which two spellings of a name are the same."""
    return tidy(text).casefold()


def whole(text: str) -> str:
    """Write 7.0 as 7, as a program that took it for a number has not."""
    return found[1] if text[-1:] == "0" and (found := _WHOLE.fullmatch(text)) else text


def mapped(function: Callable[[str], Any], cells: Cells, dtype: Any = object) -> NDArray[Any]:
    """Apply a function to each cell, once for each distinct one."""
    results = {cell: function(cell) for cell in set(cells)}
    return np.fromiter((results[cell] for cell in cells), dtype, len(cells))


def as_numbers(cells: Cells) -> NDArray[np.float64]:
    """Parse cells as numbers, with NaN for anything else.

    >>> as_numbers(np.array(["1.5", " 2e3", "", "abc", "1_2"], object)).tolist()
    [1.5, 2000.0, nan, nan, nan]
    """
    return bounded(mapped(_number, cells, np.float64))


def bounded(numbers: NDArray[Any]) -> NDArray[Any]:
    """Take a huge number for infinity."""
    huge = abs(numbers) > np.float64(HUGE)
    return np.where(huge, np.copysign(np.inf, numbers), numbers) if huge.any() else numbers


def as_categories(cells: Cells) -> Cells:
    """Fold case and stray spaces, and turn every spelling of a missing value into "".

    >>> as_categories(np.array([" Yes", "YES", "N/A", "2.0"], object)).tolist()
    ['yes', 'yes', '', '2']
    """
    return mapped(_category, cells)


def _category(cell: str) -> str:
    name = _spaced(cell).casefold()  # as saved models spell their categories
    return "" if name in MISSING else whole(name)


def _number(cell: str) -> float:
    try:
        return np.nan if "_" in cell else float(cell)  # Python reads the code 1_2 as twelve
    except ValueError:
        return np.nan
