"""What one cell may mean as a number or as a date, under each convention for writing it."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo, available_timezones

Kind = Literal["numeric", "date"]
Meanings = dict[str, str]
"""A plain number for each convention that fits. A date's number is its days since 1970."""

DAYS = "days"  # the unit of a duration
FIRST_YEAR = 1940  # of the hundred that two digits name, until training has shown better

_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_ASCII = _FULL_WIDTH | {0x2212: ord("-"), 0x2013: ord("-"), 0x2019: ord("'")}
_SYMBOL = r"[$¢£¥\u20a0-\u20c0]"
_CODES = "usd|eur|gbp|chf|jpy|cny|inr|cad|aud|nzd|sek|nok|dkk|pln|czk|huf|brl|mxn|zar|twd|kr|zł"
_UNIT = re.compile(rf"(?:[a-z]{{1,2}}\$|{_SYMBOL}|%|(?<![a-z])(?:{_CODES})(?![a-z]))")
_SIGNS = {"usd": "$", "us$": "$", "eur": "€", "gbp": "£"}
_SIGNED = re.compile(r"\((?P<a>.+)\)|-(?P<b>.+)|(?P<c>.+)-|\+?(?P<plain>.+)")
_DIGITS = {
    mark: re.compile(
        rf"""(?=[{mark}]?\d)
        ( \d*
        | [1-9]\d?\d? ([{other} ']) \d\d\d (?:\2\d\d\d)*    # in groups of three
        | [1-9]\d? (?:[{other}]\d\d)+ [{other}]\d\d\d       # in lakhs and crores
        ) (?:[{mark}](\d*))? (?:e([+-]?\d\d?\d?))?""",
        re.ASCII | re.VERBOSE,
    )
    for mark, other in ((".", ","), (",", "."))
}
_MONTHS = "january february march april may june july august september october november december"
_MONTH = {n[:size]: i for i, n in enumerate(_MONTHS.split(), 1) for size in (3, 4, None)}
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ")
_ORDINAL = re.compile(r"(?<=\d)(st|nd|rd|th)\b")
_TIME = re.compile(
    r"""(?:[t ,]+|(?<=\d{4}):) (\d\d?):(\d\d) (?::(\d\d(?:\.\d+)?))? \ ?([ap]m\b)?
    \ ?(?P<zone> [a-z]{1,5} | [a-z]+(?:/[a-z_-]+)+ )?
    \ ?(?: (?P<hours>[+-]\d\d?) :? (?P<minutes>\d\d)? )?
    (?: \ ?[(\[][a-z/_ -]+[)\]] | \ [a-z]{3,5} )?    # the name of a zone whose offset was given
    (?P<year>\ \d{4})?$""",
    re.VERBOSE,
)
_ZONES = {  # hours east of Greenwich. A time in any other abbreviated zone is read as it stands.
    **{"west": 1, "bst": 1, "cet": 1, "cest": 2, "mez": 1, "mesz": 2, "eet": 2, "eest": 3},
    **{"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7},
    **{"msk": 3, "sast": 2, "hkt": 8, "sgt": 8, "jst": 9, "kst": 9, "aest": 10, "aedt": 11},
}
NO_DATE = re.compile(r"0[-0/.: tz]*")  # such as MySQL's 0000-00-00
_DURATION = re.compile(r"(?:(-?\d{1,9}) days?(?:,? \+?|$))?(?:(\d{1,9}):(\d\d):(\d\d(?:\.\d+)?))?")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Notation(NamedTuple):
    """How a column is written. Training fixes it, and the model stores it."""

    convention: str | None = None  # None if every convention gives the same
    unit: str = ""  # a currency, "%" or "days"
    first_year: int | None = None  # of the hundred that two digits name, once that is known


def number_meanings(cell: str) -> Meanings:
    """Read a folded cell with each decimal mark.

    >>> number_meanings("1.234"), number_meanings("(1 234,5 €)"), number_meanings("7%")["."]
    ({'.': '1.234', ',': '1234'}, {',': '-1234.5'}, '7e-2')
    """
    cell = cell if cell.isascii() else cell.translate(_ASCII)
    if (days := _days(cell)) is not None:
        return dict.fromkeys(_DIGITS, repr(days))
    bare, units = _UNIT.subn("", cell)
    if units == 1 and bare.strip() == "-":  # how accounts write a zero
        bare = "0"
    if units > 1 or not (signed := _SIGNED.fullmatch(bare.strip())):
        return {}
    sign, digits = "" if signed["plain"] else "-", signed[signed.lastgroup or 0].strip()
    if digits in ("inf", "infinity", "∞"):
        return dict.fromkeys(_DIGITS, f"{sign}inf")
    meanings = {}
    for mark, pattern in _DIGITS.items():
        if found := pattern.fullmatch(digits):
            exponent = int(found[4] or 0) - 2 * ("%" in cell)
            meanings[mark] = (
                sign
                + re.sub(r"\D", "", found[1])
                + (f".{found[3]}" if found[3] else "")
                + (f"e{exponent}" if exponent else "")
            )
    return meanings


def unit_of(cell: str) -> str:
    """Return the currency or per cent sign in a folded cell, DAYS, or ""."""
    if _days(cell) is not None:
        return DAYS
    return _SIGNS.get(found[0], found[0]) if (found := _UNIT.search(cell)) else ""


def date_meanings(cell: str, first_year: int = FIRST_YEAR) -> Meanings:
    """Read a folded cell in each order of day, month and year.

    >>> date_meanings("01/02/1970"), date_meanings("jan 2nd, 1970 6:00 pm")["dmy"]
    ({'dmy': '31.0', 'mdy': '1.0'}, '1.75')
    """
    text, time = _WEEKDAY.sub("", cell if cell.isascii() else cell.translate(_ASCII)), timedelta()
    if found := _TIME.search(text):
        text, time = text[: found.start()] + (found["year"] or ""), _time_of(found)
    parts = re.split(r"[-/., ]+|(?<=\d)(?=[a-z])|(?<=[a-z])(?=\d)", _ORDINAL.sub("", text))
    meanings = {}
    for order, (year, month, day) in _arrangements(text, parts).items():
        with suppress(ValueError, OverflowError):
            if len(year) in (2, 4) and len(day) <= 2:
                full = int(year) if len(year) == 4 else first_year + (int(year) - first_year) % 100
                zone = _zone_of(found) if found else UTC
                date = datetime(full, _MONTH.get(month) or int(month), int(day), tzinfo=zone)
                meanings[order] = repr((date + time - _EPOCH) / timedelta(1))
    return meanings


def _days(cell: str) -> float | None:
    """Read a duration as pandas, Python or a spreadsheet writes it.

    >>> _days("3 days"), _days("-1 days +18:00:00"), _days("36:00:00"), _days("3")
    (3.0, -0.25, 1.5, None)
    """
    if not cell or not (found := _DURATION.fullmatch(cell)):
        return None
    days, hours, minutes, seconds = map(float, found.groups("0"))
    return days + (hours * 3600 + minutes * 60 + seconds) / 86400


def _arrangements(text: str, parts: list[str]) -> dict[str, tuple[str, str, str]]:
    """Return the year, month and day under each order."""
    match parts:
        case [a, b, c] if a in _MONTH:
            only = (c, a, b)
        case [a, b, c] if len(a) == 4:
            only = (a, b, c)
        case [a, b, c] if b in _MONTH:
            return {
                "dmy": (c, b, a),
                "mdy": (c, b, a),
                "ymd": (c, b, a) if len(c) == 4 else (a, b, c),
            }
        case [a, b, c] if re.fullmatch(r"\d+([-/]|\. ?)\d+\1\d+", text):
            return {"dmy": (c, b, a), "mdy": (c, a, b), "ymd": (a, b, c)}
        case [a, b] if len(b) == 4 and (a in _MONTH or "/" in text):
            only = (b, a, "1")
        case [a, b] if a in _MONTH and len(b) == 2 and (" " not in text or b > "31"):
            only = (b, a, "1")  # Mar-98, whereas Mar 15 is a day
        case [a, b] if b in _MONTH and (len(a) == 4 or (len(a) == 2 and a > "31")):
            only = (a, b, "1")
        case [a, b] if len(a) == 4 and len(b) == 2 and "-" in text:
            only = (a, b, "1")
        case [a] if len(a) == 8:
            only = (a[:4], a[4:6], a[6:])
        case _:
            return {}
    return dict.fromkeys(("dmy", "mdy", "ymd"), only)


def _time_of(found: re.Match[str]) -> timedelta:
    hour, minute, second, half = found.groups()[:4]
    hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour)
    return timedelta(hours=hours, minutes=int(minute), seconds=float(second or 0))


def _zone_of(found: re.Match[str]) -> tzinfo:
    if hours := found["hours"]:
        minutes = int(hours[0] + (found["minutes"] or "0"))
        return timezone(timedelta(hours=int(hours), minutes=minutes))
    if "/" in (name := found["zone"] or "") and name in _places():
        return ZoneInfo(_places()[name])
    return timezone(timedelta(hours=_ZONES.get(name, 0)))


@cache
def _places() -> dict[str, str]:
    return {name.casefold(): name for name in available_timezones()}
