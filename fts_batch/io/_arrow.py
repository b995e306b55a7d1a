"""Parquet and Feather as Arrow batches.

Parquet holds text that repeats as a dictionary and codes. On request such a column stays encoded from the reader to
the writer, which saves decoding it and encoding it again. Its field then records the type that the file declared.
"""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fts_batch._storage import STORE_ERRORS, AnyPath, Url
from fts_batch._tables import array_without_views

ROWS_PER_GROUP = 1 << 20
_BATCH_BYTES = 1 << 25
_PARQUET_BUFFER_BYTES = 1 << 20
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())
# A plain Parquet page spends this many bytes on the length of each text. A dictionary's codes take fewer.
_LENGTH_PREFIX_BYTES = 4
_DECLARED_TYPE_KEY = b"fts_batch.declared_type"


def parquet_batches(path: AnyPath, batch_rows: int, keep_encoded: bool) -> Iterator[pa.RecordBatch]:
    """An empty batch that has the columns, and then the rows."""
    with _format_errors(path, "Parquet"):
        _register_pandas_types()
        with _parquet_file(path) as file:
            schema = file.schema_arrow
            metadata = file.metadata
        encoded = _columns_to_keep_encoded(path, schema, metadata) if keep_encoded else []
        fields = [_encoded_field(field) if field.name in encoded else field for field in schema]
        schema = pa.schema(fields, schema.metadata)

        batches = _read_row_groups(path, metadata, encoded, _fitting_batch_rows(metadata, batch_rows, bool(encoded)))
        if encoded:
            batches = (pa.record_batch(batch.columns, schema=schema) for batch in batches)
        yield from _normalized(schema, batches)


def feather_batches(path: AnyPath) -> Iterator[pa.RecordBatch]:
    """An empty batch that has the columns, and then the rows."""
    with _format_errors(path, "Feather"), _open(path) as source:
        _register_pandas_types()
        file = pa.ipc.open_file(source)
        batches = (_validated(file.get_batch(number)) for number in range(file.num_record_batches))
        yield from _normalized(file.schema, batches)


def _open(path: AnyPath) -> Any:
    return path.open("rb", buffering=0) if isinstance(path, Url) else pa.OSFile(str(path))


@contextlib.contextmanager
def _parquet_file(path: AnyPath, **options: Any) -> Iterator[pq.ParquetFile]:
    """From a store, each column of a row group is read in one request.

    Spark's INT96 times run to the year 9999, and nanoseconds only to 2262, so they are read as microseconds.
    """
    buffer_size = 0 if isinstance(path, Url) else _PARQUET_BUFFER_BYTES
    with _open(path) as source:
        yield pq.ParquetFile(
            source, pre_buffer=False, buffer_size=buffer_size, coerce_int96_timestamp_unit="us", **options
        )


def _validated(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Arrow uses a Feather file's offsets as they are stored, so damaged ones could point anywhere in memory."""
    batch.validate(full=True)
    return batch


def _register_pandas_types() -> None:
    """pandas registers its extension types with Arrow only when one of them is first converted."""
    pa.array(pd.PeriodIndex([], freq="D"))


@contextlib.contextmanager
def _format_errors(path: AnyPath, format_name: str) -> Iterator[None]:
    try:
        yield
    except (*STORE_ERRORS, MemoryError):
        raise
    except (pa.ArrowException, OSError) as error:
        if "not implemented" in str(error).lower():  # Arrow raises this under several types.
            raise ValueError(f"{path} has a type that Arrow lacks ({error}). Write that column as text.") from error
        raise ValueError(f"{path} is not a whole {format_name} file: {error}") from error


def _normalized(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """An empty batch and then the given ones, in the usual layouts.

    pandas saves a RangeIndex only in the metadata. If it has a name, it is made a column here.
    """
    indexes = (schema.pandas_metadata or {}).get("index_columns", ())
    range_indexes = [index for index in indexes if isinstance(index, dict) and index["name"]]
    empty = pa.record_batch([pa.nulls(0, field.type) for field in schema], schema=schema)
    n_rows_before = 0
    for batch in itertools.chain([empty], batches):
        for position, field in enumerate(schema):
            values = array_without_views(batch.column(position))
            if values.type != field.type:
                batch = batch.set_column(position, field.name, values)
        for index in range_indexes:
            if index["name"] not in batch.schema.names:
                labels = index["start"] + index["step"] * np.arange(n_rows_before, n_rows_before + len(batch))
                batch = batch.append_column(index["name"], pa.array(labels)).replace_schema_metadata()
        n_rows_before += len(batch)
        yield batch


# Parquet's row groups


def _read_row_groups(
    path: AnyPath, metadata: pq.FileMetaData, encoded: list[str], batch_rows: int
) -> Iterator[pa.RecordBatch]:
    with _parquet_file(path, metadata=metadata, read_dictionary=encoded) as file:
        for groups, n_rows in _consecutive_groups(metadata, batch_rows):
            if n_rows > batch_rows:
                yield from file.iter_batches(batch_rows, groups, use_threads=False)
            else:  # Small groups get one dictionary together, so that each distinct value is processed less often.
                yield from file.read_row_groups(groups, use_threads=False).combine_chunks().to_batches()


def _consecutive_groups(metadata: pq.FileMetaData, max_rows: int) -> Iterator[tuple[list[int], int]]:
    """Row groups that have at most `max_rows` together, or a single one that has more; and their number of rows."""
    groups: list[int] = []
    n_rows = 0
    for group in range(metadata.num_row_groups):
        group_rows = metadata.row_group(group).num_rows
        if groups and n_rows + group_rows > max_rows:
            yield groups, n_rows
            groups = []
            n_rows = 0
        groups.append(group)
        n_rows += group_rows
    if groups:
        yield groups, n_rows


def _fitting_batch_rows(metadata: pq.FileMetaData, batch_rows: int, has_encoded: bool) -> int:
    """Wide rows go in shorter batches. Narrow encoded rows go in longer ones, as each batch has a dictionary."""
    n_bytes = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
    rows_in_budget = max(_BATCH_BYTES * metadata.num_rows // max(n_bytes, 1), 1)
    while has_encoded and batch_rows < ROWS_PER_GROUP and 2 * batch_rows <= rows_in_budget:
        batch_rows *= 2
    return min(batch_rows, 2 * rows_in_budget)


# Text that stays dictionary-encoded


def is_encoded(field: pa.Field) -> bool:
    """Whether this is a text column that the Parquet reader has kept encoded."""
    return _DECLARED_TYPE_KEY in (field.metadata or {})


def declared_schema(schema: pa.Schema) -> pa.Schema:
    """The schema that a reader of the output must see: each encoded column has the type that its file declared."""
    return pa.schema([_declared_field(field) if is_encoded(field) else field for field in schema], schema.metadata)


def _declared_field(field: pa.Field) -> pa.Field:
    metadata = field.metadata
    declared_type = metadata.pop(_DECLARED_TYPE_KEY).decode()
    return pa.field(field.name, declared_type, field.nullable, metadata or None)


def _encoded_field(field: pa.Field) -> pa.Field:
    declared_type = b"string" if field.type == pa.string() else b"large_string"
    metadata = (field.metadata or {}) | {_DECLARED_TYPE_KEY: declared_type}
    return field.with_type(pa.dictionary(pa.int32(), pa.string())).with_metadata(metadata)


def _columns_to_keep_encoded(path: AnyPath, schema: pa.Schema, metadata: pq.FileMetaData) -> list[str]:
    texts = [field.name for field in schema if field.type in _TEXT_TYPES]
    return [name for name in texts if schema.names.count(name) == 1 and _has_short_dictionary(path, metadata, name)]


def _has_short_dictionary(path: AnyPath, metadata: pq.FileMetaData, name: str) -> bool:
    """Whether a column's largest chunk holds only codes, into a dictionary that is at most half as long as the chunk.

    A dictionary page alone does not show that, since writers fall back to plain pages when the dictionary is full.
    """
    positions = [position for position in range(metadata.num_columns) if metadata.schema.column(position).path == name]
    if len(positions) != 1 or not metadata.num_rows:
        return False
    chunks = [metadata.row_group(group).column(positions[0]) for group in range(metadata.num_row_groups)]
    group = max(range(len(chunks)), key=lambda group: chunks[group].total_uncompressed_size)
    chunk = chunks[group]
    if not (chunk.has_dictionary_page and chunk.num_values):
        return False

    with _parquet_file(path, metadata=metadata, read_dictionary=[name]) as file:
        first_row = next(file.iter_batches(1, [group], [name], use_threads=False))
    dictionary = first_row.column(0).dictionary
    data_page_bytes = chunk.total_uncompressed_size - dictionary.nbytes
    holds_only_codes = data_page_bytes < _LENGTH_PREFIX_BYTES * chunk.num_values
    return holds_only_codes and 2 * len(dictionary) <= chunk.num_values
