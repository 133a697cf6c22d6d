"""A party's share of a scorecard as one SELECT, which SQLite and PostgreSQL both run."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.io.tables.cells import MISSING, YES_NO
from mivfl_flwr.models.bins import UNKNOWN
from mivfl_flwr.party.encoders.columns import Categorical, Encoder, Numeric
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.protocol.messages import ALL

HEADER = """-- This party's points in model {model}. Numbers must be in numeric columns,
-- dates must read YYYY-MM-DD, and a missing number or date must be NULL.
"""


def scorecard_sql(model: PartyModel) -> str:
    """The inner query reads each column as training did, and the outer one adds up the points."""
    used = [i for i in range(len(model.columns)) if i not in model.muted]
    keys = [_name(key.strip()) for key in model.id_column.split(",")]
    cells = [*keys, *(f"{_cell(model.columns[i])} AS c{i}" for i in used)]
    totals = []
    for number, table in enumerate(model.networks[ALL]["points"].T):
        points = model.by_term(table)
        terms = [_looked_up(model, i, points[i], slopes=True) for i in used]
        for pair, grid in zip(model.pairs, points[len(model.columns) :], strict=True):
            down, across = (
                _looked_up(model, *side, "NULL")
                for side in zip(pair.columns, pair.bands, strict=True)
            )
            cell = f"({down}) * {pair.bands[1].max() + 1} + ({across})"
            listed = " ".join(f"WHEN {at} THEN {own}" for at, own in enumerate(grid))
            terms.append(f"CASE {cell}\n    {listed} ELSE 0 END")
        name = "points" if model.logits == 1 else f"points_{number}"
        totals.append("CAST(" + "\n  + ".join(terms or ["0"]) + f" AS INTEGER) AS {name}")
    outer, inner = (
        ([f"{keys[0]} AS id"] if len(keys) == 1 else keys) + totals,
        ",\n    ".join(cells),
    )
    body = (
        "SELECT\n  "
        + ",\n  ".join(outer)
        + f"\nFROM (\n  SELECT\n    {inner}\n  FROM applicants\n) AS cells;\n"
    )
    return HEADER.format(model=model.model) + body


def _cell(encoder: Encoder) -> str:
    """Read a column as a number. A category becomes the number of its point."""
    text = f"TRIM(CAST({_name(encoder.name)} AS TEXT))"
    if isinstance(encoder, Categorical):
        return _category(encoder, f"COALESCE({text}, '')")
    if encoder.dates:
        return _days(text)
    if not encoder.takes_answers:
        return f"CAST({_name(encoder.name)} AS DOUBLE PRECISION)"
    yes, no, blank = encoder.as_trained(np.array([1.0, 0.0, np.nan]))
    words = (
        [w for w, meant in YES_NO.items() if meant == a and w.isalnum()] + [f"{a}.0"]
        for a in (1, 0)
    )
    lines = (
        f"WHEN LOWER({text}) IN {_listed(own)} THEN {_number(to)}"
        for own, to in zip(words, (yes, no), strict=True)
    )
    return f"CASE {' '.join(lines)} ELSE {_number(blank)} END"


def _category(encoder: Categorical, text: str) -> str:
    """SQLite lowers only A to Z, so other spellings that training saw are listed as they were."""
    whole = (f"{level}.0" for level in encoder.levels if level.lstrip("-").isdecimal())
    spelt = [spelling.strip() for spelling in encoder.spellings]
    words = sorted({*encoder.levels, *spelt, *whole, *MISSING, *filter(str.isalnum, YES_NO)})
    points, lines = encoder.encode(encoder.values(np.array(words, object)))[:, 0], []
    other = encoder.encode(np.array([np.nan])).item()
    for point in np.unique(points[points != other]):
        own = _listed([word for word, at in zip(words, points, strict=True) if at == point])
        exact = f" OR {text} IN {own}" if own != own.lower() or not own.isascii() else ""
        lines.append(f"\n      WHEN LOWER({text}) IN {own}{exact} THEN {point:.0f}")
    return f"CASE{''.join(lines)}\n      ELSE {other:.0f} END" if lines else f"{other:.0f}"


def _days(text: str) -> str:
    """Count days since 1970 in whole numbers, since the two databases share no date function."""
    year, month, day, hour, minute, second = (
        f"CAST(NULLIF(SUBSTR({text}, {start}, {width}), '') AS INTEGER)"
        for start, width in ((1, 4), (6, 2), (9, 2), (12, 2), (15, 2), (18, 2))
    )
    year = f"({year} - (14 - {month}) / 12)"  # from March on, so that a leap day comes last
    days = f"{year} * 1461 / 4 - {year} / 100 + {year} / 400 + (({month} + 9) % 12 * 153 + 2) / 5"
    seconds = f"COALESCE({hour} * 3600 + {minute} * 60 + COALESCE({second}, 0), 0)"
    return f"{days} + {day} - 719469 + {seconds} / 86400.0"


def _looked_up(
    model: PartyModel,
    place: int,
    by_point: NDArray[Any],
    unknown: str = "0",
    *,
    slopes: bool = False,
) -> str:
    """Give each point of a column its number. With `slopes`, interpolate between knots."""
    bins, cell = model.bins[place], f"c{place}"
    if not isinstance(model.columns[place], Numeric):
        listed = " ".join(f"WHEN {at} THEN {own}" for at, own in enumerate(by_point))
        return f"CASE {cell} {listed} ELSE {unknown} END"
    knots, missing = [*map(_number, bins.knots)], bins.positions(np.array([np.nan]))[0]
    lines = [f"{cell} IS NULL THEN {unknown if missing == UNKNOWN else by_point[-1]}"]
    codes = zip(bins.codes, by_point[len(knots) :], strict=False)
    lines += [f"{cell} = {_number(code)} THEN {own}" for code, own in codes]
    lines += [f"{cell} < {knot} THEN {by_point[0]}" for knot in knots[:1]]
    for low, high, below, above in zip(knots, knots[1:], by_point, by_point[1:], strict=False):
        rise = f"({cell} - ({low})) / ({high} - ({low})) * ({above - below})"
        sloped = slopes and not bins.flat and above != below  # the last digits round halves up
        lines.append(
            f"{cell} < {high} THEN "
            + (f"ROUND({below} + {rise} + 0.0001)" if sloped else f"{below}")
        )
    last = by_point[len(knots) - 1] if knots else unknown
    return "CASE" + "".join(f"\n    WHEN {line}" for line in lines) + f"\n    ELSE {last} END"


def _number(value: float) -> str:
    return "NULL" if np.isnan(value) else repr(float(value))


def _name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _listed(words: Sequence[str]) -> str:
    return "(" + ", ".join("'" + word.replace("'", "''") + "'" for word in words) + ")"
