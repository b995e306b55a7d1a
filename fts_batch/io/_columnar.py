"""Parquet and Feather as Arrow batches. Text that repeats may be held as a dictionary on its way through."""

import base64
import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fts_batch._tables import laid_out

_DECLARED = b"fts_batch.declared_type"
ROWS_PER_GROUP = 1 << 20
_BATCH_BYTES = 1 << 25
# Spark's INT96 times run to the year 9999, and nanoseconds only to 2262.
_READING = {"pre_buffer": False, "buffer_size": 1 << 20, "coerce_int96_timestamp_unit": "us"}
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())
_LENGTH_BYTES = 4  # A plain page has these before each text. A dictionary's codes take fewer.


def parquet_batches(path: Path, size: int, keep_encoded: bool) -> Iterator[pa.RecordBatch]:
    with _opening(path, "Parquet"):
        yield from _completed(*read_parquet(path, size, keep_encoded))


def feather_batches(path: Path) -> Iterator[pa.RecordBatch]:
    with _opening(path, "Feather"), pa.OSFile(str(path)) as source:
        file = pa.ipc.open_file(source)
        yield from _completed(file.schema, (_checked(file.get_batch(n)) for n in range(file.num_record_batches)))


def _checked(batch: pa.RecordBatch) -> pa.RecordBatch:
    """The format stores offsets as they are used, so damaged ones would point anywhere."""
    batch.validate(full=True)
    return batch


@contextlib.contextmanager
def _opening(path: Path, kind: str) -> Iterator[None]:
    pa.array(pd.PeriodIndex([], freq="D"))  # pandas tells Arrow of its types only once one is used.
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, PermissionError | MemoryError):
            raise
        if "not implemented" in str(error).lower():
            raise ValueError(f"{path} has a type that Arrow lacks ({error}). Write that column as text.") from error
        raise ValueError(f"{path} is not a whole {kind} file: {error}") from error


def _completed(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """An empty batch and then the rest, with the evenly spaced index that pandas keeps only in the metadata."""
    indexes = (schema.pandas_metadata or {}).get("index_columns", ())
    ranges, done = [index for index in indexes if isinstance(index, dict) and index["name"]], 0
    for batch in itertools.chain(
        [pa.record_batch([pa.nulls(0, field.type) for field in schema], schema=schema)], batches
    ):
        for place, field in enumerate(schema):
            if (values := laid_out(batch.column(place))).type != field.type:
                batch = batch.set_column(place, field.name, values)
        for numbering in ranges:
            if numbering["name"] not in batch.schema.names:
                values = numbering["start"] + numbering["step"] * np.arange(done, done + len(batch))
                batch = batch.append_column(numbering["name"], pa.array(values)).replace_schema_metadata()
        done += len(batch)
        yield batch


def encoded_field(field: pa.Field) -> pa.Field:
    """A text column's field as a dictionary that remembers its type."""
    declared = b"string" if field.type == pa.string() else b"large_string"
    metadata = (field.metadata or {}) | {_DECLARED: declared}
    return field.with_type(pa.dictionary(pa.int32(), pa.string())).with_metadata(metadata)


def is_encoded(field: pa.Field) -> bool:
    return _DECLARED in (field.metadata or {})


def declared_schema(schema: pa.Schema) -> pa.Schema:
    """The types that a reader of the output must see."""
    return pa.schema([_declared(field) if is_encoded(field) else field for field in schema], schema.metadata)


def _declared(field: pa.Field) -> pa.Field:
    metadata = field.metadata
    return pa.field(field.name, metadata.pop(_DECLARED).decode(), field.nullable, metadata or None)


def read_parquet(path: Path, size: int, keep_encoded: bool) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    with pq.ParquetFile(path, **_READING) as file:
        schema, metadata = file.schema_arrow, file.metadata
    texts = [field.name for field in schema if keep_encoded and field.type in _TEXT_TYPES]
    names = [name for name in texts if schema.names.count(name) == 1 and _repeats(path, metadata, name)]
    schema = pa.schema([encoded_field(field) if field.name in names else field for field in schema], schema.metadata)

    size = _batch_size(metadata, size, bool(names))

    def batches() -> Iterator[pa.RecordBatch]:
        with pq.ParquetFile(path, metadata=metadata, read_dictionary=names, **_READING) as file:
            for groups, n_rows in _runs(metadata, size):
                if n_rows > size:
                    parts = file.iter_batches(size, groups, use_threads=False)
                else:  # One dictionary for several small groups, so that each value is resolved less often.
                    parts = file.read_row_groups(groups, use_threads=False).combine_chunks().to_batches()
                yield from (pa.record_batch(part.columns, schema=schema) if names else part for part in parts)

    return schema, batches()


def _batch_size(metadata: pq.FileMetaData, size: int, keeps_codes: bool) -> int:
    """Wide rows go in shorter batches. Narrow encoded ones go in longer, as each resolves its dictionary."""
    n_bytes = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
    fitting = max(_BATCH_BYTES * metadata.num_rows // max(n_bytes, 1), 1)
    while keeps_codes and size < ROWS_PER_GROUP and 2 * size <= fitting:
        size *= 2
    return min(size, 2 * fitting)


def _repeats(path: Path, metadata: pq.FileMetaData, name: str) -> bool:
    """Whether a column's pages are codes into a short dictionary. Writers turn to plain pages when theirs is full."""
    places = [place for place in range(metadata.num_columns) if metadata.schema.column(place).path == name]
    if len(places) != 1 or not metadata.num_rows:
        return False
    chunks = (metadata.row_group(group).column(places[0]) for group in range(metadata.num_row_groups))
    group, chunk = max(enumerate(chunks), key=lambda numbered: numbered[1].total_uncompressed_size)
    if not (chunk.has_dictionary_page and chunk.num_values):
        return False
    with pq.ParquetFile(path, metadata=metadata, read_dictionary=[name], **_READING) as file:
        values = next(file.iter_batches(1, [group], [name], use_threads=False)).column(0).dictionary
    page_bytes = chunk.total_uncompressed_size - values.nbytes
    return page_bytes < _LENGTH_BYTES * chunk.num_values and 2 * len(values) <= chunk.num_values


def _runs(metadata: pq.FileMetaData, size: int) -> Iterator[tuple[list[int], int]]:
    """Row groups that have at most `size` rows together, or one that has more, and their number of rows."""
    groups, n_rows = list[int](), 0
    for group in range(metadata.num_row_groups):
        in_group = metadata.row_group(group).num_rows
        if groups and n_rows + in_group > size:
            yield groups, n_rows
            groups, n_rows = [], 0
        groups.append(group)
        n_rows += in_group
    if groups:
        yield groups, n_rows


@contextlib.contextmanager
def parquet_writer(sink: Any, schema: pa.Schema) -> Iterator[Callable[[pa.RecordBatch], Any]]:
    """Statistics of random ids, and dictionaries of scores, cost time and help no reader."""
    coded = [field.name for field in schema if not pa.types.is_primitive(field.type)]
    if is_known := any(map(is_encoded, schema)):  # The reader has found which columns repeat.
        coded = [field.name for field in schema if pa.types.is_dictionary(field.type)]
    with pq.ParquetWriter(
        sink,
        schema,
        use_dictionary=coded,
        dictionary_pagesize_limit=1 << 30 if is_known else None,
        write_statistics=False,
        write_batch_size=1 << 13,
        store_schema=False,
    ) as writer:
        # What `store_schema` would write, but with the declared types.
        stored = base64.b64encode(declared_schema(schema).serialize())
        writer.add_key_value_metadata((schema.metadata or {}) | {b"ARROW:schema": stored})
        yield writer.write
