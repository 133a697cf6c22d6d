"""Read Parquet files, which can be thousands of times smaller than their cells."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import compute, parquet

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.sources import unchanged, version_of
from mivfl_flwr.io.tables import arrays, limits
from mivfl_flwr.io.tables.contents import (
    Contents,
    MeasuredFile,
    Rows,
    held,
    refusing_damage,
    stacked,
    under_header,
)

KIND = "Parquet file"
BATCH = 2**16  # rows
BATCH_BYTES = 2**27  # that a batch of text may swell to while it is measured


def measure(name: str, file: Path | pa.Buffer) -> MeasuredFile:
    version = version_of(file)
    with refusing_damage(name, KIND):
        about = parquet.read_metadata(file)
        groups = [about.row_group(i) for i in range(about.num_row_groups)]
        rows = max(about.num_rows, sum(group.num_rows for group in groups))
        limits.check_shape(name, rows, about.num_columns)
        stored = sum(group.total_byte_size for group in groups)
        limits.check(name, "bytes once decompressed", stored)
        schema = about.schema.to_arrow_schema()
        if nested := next((field.name for field in schema if pa.types.is_nested(field.type)), None):
            raise MIVFLError(f"Column {nested!r} of {name} holds lists or records. Flatten it.")
        text = 0
        for size in _text_sizes(file, about):
            limits.check(name, "bytes once decompressed", text := text + size)
        contents = _contents(name, file, about, version)
    return MeasuredFile(rows, about.num_columns, max(stored, text), lambda: contents)


def _text_sizes(file: Path | pa.Buffer, about: Any) -> Iterator[int]:
    """Measure text piece by piece. The file's own figures count a repeated value once."""
    with (
        parquet.ParquetFile(file, metadata=about) as plain,
        parquet.ParquetFile(file, metadata=about, read_dictionary=about.schema.names) as coded,
    ):
        for position, column in enumerate(about.schema):
            if column.physical_type == "FIXED_LEN_BYTE_ARRAY":
                yield column.length * about.num_rows
            for group in range(about.num_row_groups if column.physical_type == "BYTE_ARRAY" else 0):
                chunk = about.row_group(group).column(position)
                reader, rows = coded, BATCH
                if any(encoding.startswith("DELTA") for encoding in chunk.encodings):
                    # These have no dictionary, and any value may be as long as the whole chunk.
                    reader, rows = plain, max(16, BATCH_BYTES // chunk.total_uncompressed_size)
                for batch in reader.iter_batches(min(rows, BATCH), [group], [column.name], False):
                    yield _bytes_in(batch.column(0))


def _bytes_in(values: pa.Array) -> int:
    if not pa.types.is_dictionary(values.type):
        return int(values.nbytes)
    lengths = compute.binary_length(values.dictionary).take(values.indices)
    return int(compute.sum(lengths, min_count=0).as_py())


def _contents(name: str, file: Path | pa.Buffer, about: Any, version: object) -> Contents:
    """Read no cell yet: a column is fetched when asked for, from the row groups that matter."""

    def read(field: str, group: int, rows: Rows | None) -> pa.ChunkedArray:
        # Spark's INT96 dates overflow as nanoseconds, the default, from the year 2262.
        with (
            unchanged(name, file, version),
            refusing_damage(name, KIND),
            parquet.ParquetFile(file, metadata=about, coerce_int96_timestamp_unit="us") as reader,
        ):
            cells = reader.read_row_group(group, [field], use_threads=False).column(0)
            cells.validate(full=True)
            return held([*map(arrays.decoded, cells.chunks)])(rows)

    schema, groups = about.schema.to_arrow_schema(), range(about.num_row_groups)
    sizes, saved = [about.row_group(i).num_rows for i in groups], schema.pandas_metadata or {}
    columns = [stacked([partial(read, field, i) for i in groups], sizes) for field in schema.names]
    contents = Contents(schema.names, columns, under_header(sum(sizes)), ["Parquet"])
    declared = {
        c.get("field_name") for c in saved.get("columns", ()) if c["pandas_type"] == "categorical"
    }
    contents.categorical = {
        position
        for position, field in enumerate(schema)
        if field.name in declared or pa.types.is_dictionary(field.type)
    }
    for index in saved.get("index_columns", ()):
        _restore_range(contents, index)
    return contents


def _restore_range(contents: Contents, index: str | dict[str, Any]) -> None:
    """pandas saves an evenly spaced index as its bounds alone, though it may be the ID."""
    if isinstance(index, dict) and index["name"] not in (None, *contents.names):
        numbers = range(index["start"], index["stop"], index["step"])
        if len(numbers) == len(contents.lines):
            contents.names.append(str(index["name"]))
            contents.columns.append(held([pa.array(numbers, pa.int64())]))
