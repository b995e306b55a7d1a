"""Parquet and Feather as Arrow batches."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from fts_batch._tables import laid_out
from fts_batch.io._parquet import read_parquet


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
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, PermissionError | MemoryError):
            raise
        raise ValueError(f"{path} is not a whole {kind} file: {error}") from error


def _completed(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """An empty batch and then the rest, with the evenly spaced index that pandas keeps only in the metadata."""
    indexes = (schema.pandas_metadata or {}).get("index_columns", ())
    ranges, done = [own for own in indexes if isinstance(own, dict) and own["name"]], 0
    for batch in itertools.chain([pa.record_batch([pa.nulls(0, own.type) for own in schema], schema=schema)], batches):
        for place, field in enumerate(schema):
            if (values := laid_out(batch.column(place))).type != field.type:
                batch = batch.set_column(place, field.name, values)
        for own in ranges:
            if own["name"] not in batch.schema.names:
                values = own["start"] + own["step"] * np.arange(done, done + len(batch))
                batch = batch.append_column(own["name"], pa.array(values)).replace_schema_metadata()
        done += len(batch)
        yield batch
