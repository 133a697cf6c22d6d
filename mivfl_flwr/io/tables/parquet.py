"""Read Parquet files, which can be thousands of times smaller than their cells."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import compute, parquet

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.tables import frames, limits
from mivfl_flwr.io.tables.contents import Contents, MeasuredFile, refusing_damage

KIND = "Parquet file"
BATCH = 2**16  # rows
BATCH_BYTES = 2**27  # that a batch of text may swell to while it is measured


def measure(name: str, file: Path | pa.Buffer) -> MeasuredFile:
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
    return MeasuredFile(rows, about.num_columns, max(stored, text), partial(_load, name, file))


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


def _load(name: str, file: Path | pa.Buffer) -> Contents:
    # Spark's INT96 dates overflow as nanoseconds, the default, from the year 2262.
    with (
        refusing_damage(name, KIND),
        parquet.ParquetFile(file, coerce_int96_timestamp_unit="us") as reader,
    ):
        schema = reader.schema_arrow
        saved = schema.pandas_metadata or {}
        batches = map(_as_frame, reader.iter_batches(BATCH, use_threads=False))
        contents = frames.as_text(name, "Parquet", schema.names, batches)
        columns = saved.get("columns", ())
        declared = {c.get("field_name") for c in columns if c["pandas_type"] == "categorical"}
        contents.categorical = {
            position
            for position, field in enumerate(schema)
            if field.name in declared or pa.types.is_dictionary(field.type)
        }
        for index in saved.get("index_columns", ()):
            _restore_range(contents.frame, index)
    return contents


def _as_frame(batch: pa.RecordBatch) -> pd.DataFrame:
    """Keep Arrow's types, in which whole numbers beside a null stay whole."""
    decoded = (c.dictionary_decode() if pa.types.is_dictionary(c.type) else c for c in batch)
    return pd.DataFrame(dict(enumerate(map(_as_series, decoded))))


def _as_series(values: pa.Array) -> pd.Series:
    if str(getattr(values.type, "extension_name", "")).startswith("pandas."):  # such as periods
        return pd.Series(values.to_pandas())
    text = pa.types.is_string(values.type) or pa.types.is_large_string(values.type)
    dtype = pd.StringDtype("pyarrow") if text else pd.ArrowDtype(values.type)
    return pd.Series(values, dtype=dtype)


def _restore_range(frame: pd.DataFrame, index: str | dict[str, Any]) -> None:
    """pandas saves an evenly spaced index as its bounds alone, though it may be the ID."""
    if isinstance(index, dict) and index["name"] is not None and str(index["name"]) not in frame:
        numbers = range(index["start"], index["stop"], index["step"])
        if len(numbers) == len(frame):
            text = pa.array(numbers, pa.int64()).cast(pa.string())
            frame[str(index["name"])] = pd.arrays.ArrowExtensionArray(text)
