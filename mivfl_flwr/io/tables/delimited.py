"""Read separated text, gzipped or not, in whichever encoding and dialect it has."""

import codecs
import csv
import gzip
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from mivfl_flwr.config.reading import SEPARATORS, Reading, option
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.tables import limits
from mivfl_flwr.io.tables.layout import SAMPLE, Row, Sheet, has_key
from mivfl_flwr.io.tables.writing import rearm

CHUNK = 2**20
_MARKS = {  # UTF-32's mark begins with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}


def read(path: Path, zipped: bool, reading: Reading, key: str | None) -> Sheet:
    opener: Callable[..., Any] = gzip.open if zipped else open
    if not zipped:
        limits.check(path, "bytes once decompressed", path.stat().st_size)
    with opener(path, "rb") as file:
        count, found = _survey(path, iter(lambda: file.read(CHUNK), b""))
    encoding = reading.encoding or found

    def lines() -> Iterator[str]:
        try:
            with opener(path, "rt", encoding=encoding, newline="") as file:
                yield file.readline().removeprefix("\ufeff")
                yield from file
        except (LookupError, UnicodeError):
            raise MIVFLError(
                f"{path} is not {encoding} text. Name its encoding with {option('encoding')}."
            ) from None

    top = list(islice(lines(), (reading.skip_rows or 0) + SAMPLE))
    declared = re.fullmatch(r'"?sep=(.)"?\s*', top[0], re.IGNORECASE)  # Excel's first line
    sample = top[reading.skip_rows or 0 :]
    separator = reading.separator or (declared[1] if declared else _separator(sample, key))
    limits.check_shape(path, count - 1, _usual_width(_sampled(sample, separator))[0])
    name = {character: name for name, character in SEPARATORS.items()}.get(separator, separator)
    rows = islice(_rows(path, lines(), separator, sample), 1 if declared else 0, None)
    return Sheet(rows, [f"{name}-separated {encoding}"], separator)


def _survey(path: Path, chunks: Iterable[bytes]) -> tuple[int, str]:
    """Count the lines and find the encoding, in one pass that keeps nothing."""
    size = unbroken = feeds = returns = 0
    encoding, decoder = None, codecs.getincrementaldecoder("utf-8")()
    for chunk in chunks:
        encoding = encoding if size else _marked(path, chunk)
        size, feeds, returns = size + len(chunk), feeds + chunk.count(10), returns + chunk.count(13)
        unbroken = 0 if b"\n" in chunk or b"\r" in chunk else unbroken + len(chunk)
        limits.check(path, "bytes once decompressed", size)
        limits.check(path, "bytes in a line", unbroken)
        limits.check(path, "rows", max(feeds, returns) - 1)
        try:
            if encoding is None:
                decoder.decode(chunk)
        except UnicodeDecodeError:
            encoding = "cp1252"
    return max(feeds, returns), encoding or ("cp1252" if decoder.getstate()[0] else "utf-8")


def _marked(path: Path, start: bytes) -> str | None:
    """Tell an encoding by its byte-order mark, or UTF-16 by where its zero bytes stand."""
    if found := next((name for mark, name in _MARKS.items() if start.startswith(mark)), None):
        return found
    even, odd = start[0:400:2].count(0), start[1:400:2].count(0)
    if even + odd > len(start[:400]) / 10:
        if min(even, odd) * 4 >= max(even, odd):
            raise MIVFLError(f"{path} is not a table. Save it as CSV, Parquet or xlsx.")
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _separator(sample: list[str], key: str | None) -> str:
    """Choose the character that sets the ID's name apart and gives the most even rows."""

    def merit(separator: str) -> tuple[bool, bool, int]:
        rows = _sampled(sample, separator)
        width, even = _usual_width(rows)
        named = any(has_key(row, key) and len(row) >= max(2, width - 1) for row in rows)
        # Spaces also follow other separators, and stand inside names.
        padding = separator == " " and any(cell[-1:] in ",;|" for row in rows for cell in row[:-1])
        return width > 1 and named, width > 1 and not padding, even if width > 1 else 0

    best = max(SEPARATORS.values(), key=merit)
    # One column of names, with or without spaces in them, is not a space-separated table.
    alone = any(has_key([line], key) for line in sample[:1]) and "," not in (key or "")
    return best if any(merit(best)) and not alone else ","


def _sampled(sample: list[str], separator: str) -> list[Row]:
    return _leniently(_reader(sample, separator, sample))


def _leniently(reader: Iterable[Row]) -> list[Row]:
    rows: list[Row] = []
    with suppress(csv.Error):
        rows.extend(row for row in reader if "".join(row).strip())
    return rows


def _usual_width(rows: list[Row]) -> tuple[int, int]:
    """Return the commonest number of cells, and how many rows have it."""
    return max(Counter(map(len, rows)).items(), key=lambda pair: pair[::-1], default=(0, 0))


def _reader(lines: Iterable[str], separator: str, sample: list[str]) -> Any:
    """Two spaces may hold an empty cell between them, or only line the columns up."""
    if separator == " ":
        width, even = _usual_width(_leniently(csv.reader(sample, delimiter=" ")))
        lined_up = _leniently(
            csv.reader(map(str.strip, sample), delimiter=" ", skipinitialspace=True)
        )
        if even >= _usual_width(lined_up)[1] and width in map(len, lined_up):
            return csv.reader(lines, delimiter=" ")
        lines = (line.strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _rows(
    path: Path, lines: Iterable[str], separator: str, sample: list[str]
) -> Iterator[tuple[int, Row]]:
    """pandas would pad a short line and shift the columns of a long one without a word."""
    taken: list[str] = []

    def noted() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    reader = _reader(noted(), separator, sample)
    try:
        for row in reader:
            # Text after a closing quote is harmless. A quote left open swallows other rows.
            if len(taken) > 1 or (row and row[-1].endswith(("\n", "\r"))):
                next(csv.reader(taken, delimiter=separator, skipinitialspace=True, strict=True))
            taken.clear()
            if text := "".join(row).strip(" \t\r\n\xa0\x1a"):
                yield reader.line_num, list(map(rearm, row)) if "'" in text else row
    except csv.Error:
        raise MIVFLError(
            f"{path} is not valid CSV near line {reader.line_num}. "
            "Check its quotes and separators, and that no cell is longer than 128 KB."
        ) from None
