"""IDs are text. Two spellings of one meet only where no two IDs could be confused."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import islice

from mivfl_flwr.config.reading import option
from mivfl_flwr.io.tables.cells import tidy, whole

BLANK = frozenset({"", "nan", "null", "none", "n/a", "#n/a", "<na>"})
SAMPLE = 5000  # IDs that show how the rest are written
MOST_RESPELT = 2_000_000  # unmatched IDs, beyond which only their shapes are compared
POOR_MATCH = 0.5  # of the smaller of two tables
SPREADSHEET_DIGITS = 15
ROUNDED = r"^\s*\d(?:[.,]\d+)?[eE]\+\d\d+\s*$"  # what a spreadsheet makes of a long number

_SLIPS: dict[str, Callable[[str], str]] = {
    "letter case": str.casefold,
    "punctuation": lambda id_: re.sub(r"[^\w|]|_", "", id_),
    "leading zeros": lambda id_: re.sub(r"(?<![^|])0+(?=[^|])", "", id_),
}


def canonical(cell: str, *, loose: bool = False) -> str:
    """Return the ID in a cell, or "" if there is none.

    >>> [canonical(cell) for cell in (" 7.0", '="007"', "NaN")], canonical("0-A", loose=True)
    (['7', '007', ''], 'a')
    """
    id_ = tidy(cell)
    id_ = whole(id_[2:-1] if id_.startswith('="') and id_.endswith('"') else id_)
    if id_.casefold() in BLANK:
        return ""
    return loosened(id_) if loose else id_


def is_rounded(cell: str) -> bool:
    return bool(re.match(ROUNDED, cell))


def joined(parts: Sequence[str]) -> str:
    """Make one ID of a key's parts, or "" if any is blank."""
    if len(parts) == 1 or not all(parts):
        return parts[0] if all(parts) else ""
    return "|".join(part.replace("\\", "\\\\").replace("|", "\\|") for part in parts)


def parts_of(id_: str) -> list[str]:
    r"""Undo `joined`, for a key of several columns.

    >>> parts_of(joined(["a|b", "7"]))
    ['a|b', '7']
    """
    return [re.sub(r"\\(.)", r"\1", part) for part in re.findall(r"(?:\\.|[^|\\])+", id_)]


def meant_by(listed: set[str], held: Collection[str]) -> set[str]:
    """Return the held IDs that a list may mean, though a person or a spreadsheet has respelt it.

    >>> sorted(meant_by({"7", "ab-1", "08"}, ["007", "AB1", "08", "8", "9"]))
    ['007', '08', 'AB1']
    """
    if not listed:
        return set()
    unmatched = set(map(loosened, listed.difference(held)))
    return {
        id_
        for id_ in held
        if id_ in listed
        or (id_.isdecimal() and _as_number(id_) in listed)
        or (unmatched and loosened(id_) in unmatched)
    }


def _as_number(digits: str) -> str:
    """Return what a spreadsheet keeps of an ID that it takes for a number."""
    digits = digits.lstrip("0") or "0"
    return digits[:SPREADSHEET_DIGITS].ljust(len(digits), "0")


def diagnose(
    wanted: Collection[str], lacked: Collection[str], spare: Collection[str]
) -> str | None:
    """Say why a party lacks some wanted IDs, given those that it has to spare. No ID is quoted."""
    if not lacked or not spare:
        return None
    matched, slips = (
        len(wanted) - len(lacked),
        _SLIPS | {"case, punctuation and leading zeros": loosened},
    )
    for slip, change in slips.items() if len(lacked) + len(spare) <= MOST_RESPELT else ():
        if gain := len(set(map(change, lacked)) & set(map(change, spare))):
            return (
                f"It holds {matched:,} of the {len(wanted):,} IDs in play. Another {gain:,} differ "
                f"only in {slip}. If they are the same people, set {option('id-match')} to loose "
                "for every file."
            )
    return diagnose_blindly(wanted, matched, matched + len(spare), commonest_shape(spare))


def diagnose_blindly(wanted: Collection[str], matched: int, held: int, theirs: str) -> str | None:
    """Say why a match is poor, knowing only how many IDs a party holds and their shape."""
    if matched >= POOR_MATCH * min(len(wanted), held):
        return None
    found = f"It holds {matched:,} of the {len(wanted):,} IDs in play."
    ours = commonest_shape(wanted)
    if ours == theirs:
        return (
            f"{found} The others are written alike, so the files may cover different people, "
            "unless they differ in letter case."
        )
    return (
        f"{found} Its others are written like {theirs}, and the rest like {ours} (9 is a digit, "
        f"A a letter). Check that {option('id')} names the same kind of ID in both files, or "
        f"set {option('id-match')} to loose for every file."
    )


def loosened(id_: str) -> str:
    """Return an ID without its case, punctuation and leading zeros."""
    for change in _SLIPS.values():
        id_ = change(id_)
    return id_


def shape(id_: str) -> str:
    """Return an ID's pattern, with 9 for a digit and A for a letter."""
    return re.sub(r"\d", "9", re.sub(r"[^\W\d_]", "A", id_[:40]))


def commonest_shape(ids: Iterable[str]) -> str:
    shapes = Counter(map(shape, islice(ids, SAMPLE)))
    return max(shapes, key=shapes.__getitem__, default="")
