"""Read separated text, in whichever encoding and dialect it has."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from typing import IO, Any

import charset_normalizer
import pyarrow as pa
from pyarrow import compute
from pyarrow import csv as arrow_csv

from mivfl_flwr.config.reading import SEPARATORS, Reading, option
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.tables import layout, limits
from mivfl_flwr.io.tables.compression import CHUNK, PackedFile
from mivfl_flwr.io.tables.contents import MeasuredFile
from mivfl_flwr.io.tables.formulas import DISARMED, rearm
from mivfl_flwr.io.tables.header import Row, has_key
from mivfl_flwr.io.tables.layout import SAMPLE, Line, Sheet
from mivfl_flwr.notes import info

BLOCK = 2**23  # characters that Arrow parses at one time
NARROW, WIDE = ["utf_8", "cp1252"], ["utf_32", "utf_16", "utf_16_le", "utf_16_be"]
MESS = 0.8  # as charset_normalizer scores it: tables reach 0.6, and garbled ones exceed 1


@dataclass(frozen=True)
class TextFile:
    """A file's lines as rows of cells, one by one or many at once."""

    file: PackedFile
    encoding: str
    separator: str = ","
    sample: tuple[str, ...] = ()

    @contextmanager
    def open(self, after: int = 0) -> Iterator[IO[str]]:
        """Open the text past a number of lines."""
        try:
            with self.file.open() as raw, io.TextIOWrapper(raw, self.encoding, newline="") as text:
                for _ in range(after):
                    text.readline()
                yield text
        except (LookupError, UnicodeError):
            raise MIVFLError(
                f"{self.file.name} is not {self.encoding} text. "
                f"Name its encoding with {option('encoding')}."
            ) from None

    def lines(self, after: int = 0) -> Iterator[str]:
        with self.open(after) as text:
            yield text.readline() if after else text.readline().removeprefix("\ufeff")
            yield from text

    def rows(self, after: int) -> Iterator[Line]:
        """pandas would pad a short line and shift the columns of a long one without a word."""
        taken: list[str] = []

        def noted() -> Iterator[str]:
            for line in self.lines(after):
                taken.append(line)
                yield line

        reader = _reader(noted(), self.separator, list(self.sample))
        dialect: dict[str, Any] = {"delimiter": self.separator, "skipinitialspace": True}
        try:
            for row in reader:
                # Text after a closing quote is harmless. A quote left open swallows other rows.
                if len(taken) > 1 or (row and row[-1].endswith(("\n", "\r"))):
                    next(csv.reader(taken, **dialect, strict=True))
                taken.clear()
                if text := "".join(row).strip(layout.BLANK):
                    yield after + reader.line_num, list(map(rearm, row)) if "'" in text else row
        except csv.Error:
            raise MIVFLError(
                f"{self.file.name} is not valid CSV near line {after + reader.line_num}. "
                "Check its quotes and separators, and that no cell is longer than 128 KB."
            ) from None

    def blocks(self, after: int, width: int) -> Iterator[pa.Table]:
        """Yield a row for each line, for as long as Arrow reads them just as `rows` does."""
        with self.open(after) as text:
            while block := text.read(BLOCK) + text.readline():
                if (table := _parsed(block, self.separator, width)) is None:
                    return
                yield table


def measure(file: PackedFile, reading: Reading, key: str | None) -> MeasuredFile:
    count, size, telling = _survey(file)
    encoding = reading.encoding or _encoding(file.name, telling)
    top = list(islice(TextFile(file, encoding).lines(), (reading.skip_rows or 0) + SAMPLE))
    declared = re.fullmatch(r'"?sep=(.)"?\s*', top[0], re.IGNORECASE)  # Excel's first line
    sample = top[reading.skip_rows or 0 :]
    separator = reading.separator or (declared[1] if declared else _separator(sample, key))
    width = _usual_width(_sampled(sample, separator))[0]
    limits.check_shape(file.name, count - 1, width)
    name = {character: name for name, character in SEPARATORS.items()}.get(separator, separator)
    text = TextFile(file, encoding, separator, tuple(sample))
    sheet = Sheet(text.rows(1 if declared else 0), f"{name}-separated {encoding}", text)
    sheet.quoted = all(line.startswith('"') for line in sample if line.strip())
    if encoding == "cp1252" and not reading.encoding:
        remedy = f"If its accents look wrong, name its encoding with {option('encoding')}."
        sheet.notes.append(info("encoding", f"The file was read as cp1252 (Western). {remedy}"))
    return MeasuredFile(
        count - 1, width, size, lambda: layout.arrange(file.name, sheet, reading, key)
    )


def _survey(file: PackedFile) -> tuple[int, int, bytes]:
    """Count the lines and bytes in one pass, and keep the first chunk that is not all ASCII."""
    size = unbroken = feeds = returns = 0
    telling = b""
    for chunk in file.chunks():
        if not size or (telling.isascii() and b"\0" not in telling and not chunk.isascii()):
            telling = chunk
        size, feeds = size + len(chunk), feeds + chunk.count(b"\n")
        returns += chunk.count(b"\r") if b"\r" in chunk else 0
        unbroken = 0 if b"\n" in chunk or b"\r" in chunk else unbroken + len(chunk)
        limits.check(file.name, "bytes in a line", unbroken)
        limits.check(file.name, "rows", max(feeds, returns) - 1)
    if len(telling) == CHUNK:  # it may end inside a character
        telling = telling[: next((n for n in range(CHUNK, 0, -4) if telling[n - 1] < 128), CHUNK)]
    return max(feeds, returns), size, telling


def _encoding(name: str, sample: bytes) -> str:
    released = [*WIDE, *NARROW] if b"\0" in sample else NARROW  # any bytes pass for UTF-16
    found = charset_normalizer.from_bytes(
        sample, cp_isolation=released, threshold=math.inf, preemptive_behaviour=False
    )
    if released == NARROW and any(match.encoding == "utf_8" for match in found):
        return "utf-8"  # which other text is not by chance
    matches = [match for match in found if match.bom or match.chaos < MESS]
    if not matches:
        raise MIVFLError(
            f"{name} is not a table in UTF-8, UTF-16 or cp1252. Name its encoding with "
            f"{option('encoding')}, or save it as CSV, Parquet or xlsx."
        )
    return matches[0].encoding.replace("_", "-")


def _parsed(block: str, separator: str, width: int) -> pa.Table | None:
    """Parse whole lines, unless they hold padding, a line break in a cell, or the like."""
    block += "" if block.endswith(("\n", "\r")) else "\n"
    padded = " " in block and any(f"{before} " in block for before in (separator, "\n", "\r"))
    disarmed = "'" in block and DISARMED.search(block)
    odd_separator = separator in ' "\r\n' or not separator.isascii()
    if padded or disarmed or odd_separator or block[0] in " \ufeff" or "\0" in block:
        return None
    names, data = list(map(str, range(width))), block.encode()
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(use_threads=False, block_size=len(data), column_names=names),
            arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    for column in table.columns:
        if compute.max(compute.binary_length(column)).as_py() > csv.field_size_limit():
            return None
        if '"' in block and any(map(_has_line_break, column.chunks)):
            return None
    return table


def _has_line_break(cells: pa.Array) -> bool:
    text = cells.buffers()[2].to_pybytes()
    return b"\n" in text or b"\r" in text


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
