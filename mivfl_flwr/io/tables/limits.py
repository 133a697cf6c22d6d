"""How large a table may be. Each limit is checked before the memory for it is spent."""

from mivfl_flwr.errors import MIVFLError

LIMITS = {
    "rows": 10_000_000,
    "columns": 10_000,
    "cells": 400_000_000,
    "bytes once decompressed": 2**32,
    "bytes in a line": 2**24,
    "patches": 1024,
    "categories": 100_000,
    "encoded values": 2_000_000_000,
}


def check(subject: object, what: str, count: int, remedy: str = "") -> None:
    """Refuse a count that is past its limit."""
    if count > LIMITS[what]:
        raise MIVFLError(
            f"{subject} has more than {LIMITS[what]:,} {what}, which is the limit. {remedy}".strip()
        )


def check_shape(subject: object, rows: int, columns: int) -> None:
    for what, count in (("rows", rows), ("columns", columns), ("cells", rows * columns)):
        check(subject, what, count)
