"""Read a file of any accepted kind, or a folder of parts as Spark writes it."""

import io
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa

from mivfl_flwr.config.reading import Reading
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.tables import delimited, limits
from mivfl_flwr.io.tables.compression import ZIP, PackedFile, is_hidden
from mivfl_flwr.io.tables.contents import Contents, MeasuredFile

NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
NOT_THE_TABLE = {  # a folder with one of these holds parts that are stale, or lacks some
    "_delta_log": "a Delta table",
    ".hoodie": "a Hudi table",
    "_temporary": "still being written",
}


def read(path: Path, reading: Reading, key: str | None) -> Contents:
    try:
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
        part = measured[path] = _measure(path, name, reading, key)
        limits.check_shape(folder, rows := rows + part.rows, part.columns)
        limits.check(folder, "bytes once decompressed", size := size + part.size)
    parts = {path: part.load() for path, part in measured.items()}
    first = next(iter(parts.values()))
    joined = Contents(first.frame, [*first.format, f"{len(parts)} part(s)"], first.separator)
    frames = []
    for path, contents in parts.items():
        frame = _with_partitions(contents.frame, path.relative_to(folder))
        if list(frame.columns) != list(first.frame.columns):
            frame = _reordered(folder, frame, first.frame.columns)
        frames.append(frame)
        places = {i: [*first.frame.columns].index(n) for i, n in enumerate(contents.frame.columns)}
        joined.typed |= {places[i] for i in contents.typed if i in places}
        joined.categorical |= {places[i] for i in contents.categorical}
        joined.uncalculated.update({places.get(i, i): n for i, n in contents.uncalculated.items()})
        joined.notes += [note for note in contents.notes if note not in joined.notes]
    whole = pd.concat(frames)
    joined.frame = whole.set_axis(pd.RangeIndex(2, len(whole) + 2))
    return joined


def _parts(folder: Path) -> list[Path]:
    for name, state in NOT_THE_TABLE.items():
        if (folder / name).exists():
            raise MIVFLError(f"{folder} is {state}. Export the table as plain Parquet or CSV.")
    parts = [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file() and path.stat().st_size
        if not any(is_hidden(name) and "=" not in name for name in path.relative_to(folder).parts)
    ]
    if not parts:
        raise MIVFLError(f"{folder} is a folder with no table in it.")
    return parts


def _with_partitions(frame: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Add the columns that are written only in folders' names, as in year=2024."""
    for folder in path.parent.parts:
        name, equals, value = map(unquote, folder.partition("="))
        if equals and name not in frame:
            cells = pa.repeat("" if value == NO_PARTITION else value, len(frame))
            frame[name] = pd.arrays.ArrowExtensionArray(cells)
    return frame


def _reordered(folder: Path, frame: pd.DataFrame, names: pd.Index) -> pd.DataFrame:
    if sorted(frame.columns) != sorted(names) or not names.is_unique:
        raise MIVFLError(
            f"The files in {folder} do not all have the same columns, so they are not parts of "
            "one table. Name one file."
        )
    return frame[names]
