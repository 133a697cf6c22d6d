"""Read a file of any accepted kind, or a folder of parts as Spark writes it."""

import io
from collections import Counter
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from mivfl_flwr.config.reading import Reading
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.sources import unchanged, version_of
from mivfl_flwr.io.tables import delimited, limits
from mivfl_flwr.io.tables.compression import ZIP, PackedFile, is_hidden
from mivfl_flwr.io.tables.contents import Contents, MeasuredFile, Rows, stacked, under_header

NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
NOT_THE_TABLE = {  # a folder with one of these holds parts that are stale, or lacks some
    "_delta_log": "a Delta table",
    ".hoodie": "a Hudi table",
    "_temporary": "still being written",
}


def read(path: Path, reading: Reading, key: str | None) -> Contents:
    try:
        with unchanged(str(path), path, version_of(path)):
            if path.is_dir():
                return _folder(path, reading, key)
            return _measure(path, str(path), reading, key).load()
    except FileNotFoundError:
        raise MIVFLError(f"{path.absolute()} does not exist. Check the path.") from None
    except OSError as error:
        raise MIVFLError(f"{path} cannot be read: {error.strerror}.") from None


def _measure(path: Path, name: str, reading: Reading, key: str | None) -> MeasuredFile:
    """Tell a file's kind by its first bytes, since its name may say anything."""
    file = PackedFile(path, name)
    start = file.start()
    if start.startswith(b"PAR1"):
        from mivfl_flwr.io.tables import parquet

        return parquet.measure(name, pa.py_buffer(file.whole()) if file.packing else path)
    if start.startswith(ZIP):
        from mivfl_flwr.io.tables import workbook

        content = io.BytesIO(file.whole()) if file.packing else path
        return workbook.measure(name, content, reading, key)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise MIVFLError(f"{name} is an old or encrypted workbook. Save it as xlsx or CSV.")
    return delimited.measure(file, reading, key)


def _folder(folder: Path, reading: Reading, key: str | None) -> Contents:
    """Join the parts, once sure that together they are within the limits."""
    measured, rows, size = {}, 0, 0
    for number, path in enumerate(_parts(folder), 1):
        name = f"Part {number} of {folder}"  # its path may hold a partition's cells
        file = measured[path] = _measure(path, name, reading, key)
        limits.check_shape(folder, rows := rows + file.rows, file.columns)
        limits.check(folder, "bytes once decompressed", size := size + file.size)
    parts = [_with_partitions(p.load(), path.relative_to(folder)) for path, p in measured.items()]
    names, sizes = parts[0].names, [len(part.lines) for part in parts]
    described = [*parts[0].format, f"{len(parts)} part(s)"]
    whole = Contents(names, [], under_header(sum(sizes)), described, parts[0].separator)
    pieces = []
    for part in parts:
        order = _order(folder, part.names, names)
        pieces.append([part.columns[i] for i in order])
        whole.pointed |= {place for place, i in enumerate(order) if i in part.pointed}
        whole.categorical |= {place for place, i in enumerate(order) if i in part.categorical}
        whole.uncalculated += Counter({p: part.uncalculated[i] for p, i in enumerate(order)})
        whole.notes += [note for note in part.notes if note not in whole.notes]
    whole.columns = [stacked(column, sizes) for column in zip(*pieces, strict=True)]
    return whole


def _parts(folder: Path) -> list[Path]:
    from pyarrow import dataset

    for name, state in NOT_THE_TABLE.items():
        if (folder / name).exists():
            raise MIVFLError(f"{folder} is {state}. Export the table as plain Parquet or CSV.")
    # Given a schema, Arrow opens no file, so the parts may be of any kind.
    found = dataset.dataset(folder.absolute(), pa.schema([]), ignore_prefixes=["."]).files
    parts = [
        path
        for path in sorted(folder / Path(file).relative_to(folder.absolute()) for file in found)
        if path.stat().st_size
        if not any(is_hidden(name) and "=" not in name for name in path.relative_to(folder).parts)
    ]
    if not parts:
        raise MIVFLError(f"{folder} is a folder with no table in it.")
    return parts


def _with_partitions(part: Contents, path: Path) -> Contents:
    """Add the columns that are written only in folders' names, as in year=2024."""
    for folder in path.parent.parts:
        name, equals, value = map(unquote, folder.partition("="))
        if equals and name not in part.names:
            part.names.append(name)
            part.columns.append(partial(_repeated, value, len(part.lines)))
    return part


def _repeated(value: str, count: int, rows: Rows | None) -> pa.ChunkedArray:
    cell = "" if value == NO_PARTITION else value
    return pa.chunked_array([pa.repeat(cell, count if rows is None else len(rows))])


def _order(folder: Path, own: list[str], names: list[str]) -> list[int]:
    """Return where a part has each of the table's columns."""
    if own == names:
        return list(range(len(names)))
    if sorted(own) != sorted(names) or len(set(names)) < len(names):
        raise MIVFLError(
            f"The files in {folder} do not all have the same columns, so they are not parts of "
            "one table. Name one file."
        )
    return list(map(own.index, names))
