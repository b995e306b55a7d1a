"""Writing a stream of batches to a file or to standard output."""

import contextlib
import functools
import io
import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow as pa

from fts_batch._storage import PathLike, local_path, replacing
from fts_batch._tables import converted_inside
from fts_batch.io._columnar import ROWS_PER_GROUP, declared_schema, parquet_writer
from fts_batch.io._json import duckdb_connection
from fts_batch.io._lines import delimited_lines, json_lines, trec_lines
from fts_batch.io._names import is_unnamed_index
from fts_batch.io._sources import compression_of, format_of
from fts_batch.io._xlsx import xlsx_writer

_ROWS_PER_WRITE = 1 << 18
_Write = Callable[[pa.RecordBatch], Any]
_BINARY = ("parquet", "feather", "xlsx")
_SYNC_BYTES = 1 << 24


def output_format(path: PathLike | None, is_run: bool = True) -> str:
    """The format for a path, which is checked now so that no work is lost to it."""
    if path is None:
        return "csv"
    path = local_path(path)
    if (
        (kind := format_of(path)) is None
        or path.suffix.lower() == ".xlsm"
        or (kind in _BINARY and compression_of(path))
    ):
        raise ValueError(
            f"{path} must end in .parquet, .feather or .xlsx, or in .csv, .tsv, .jsonl, .json or .trec with an "
            "optional .gz."
        )
    if kind == "trec" and not is_run:
        raise ValueError(f"{path} names a TREC run, which only a search writes. Use .parquet, .csv, .tsv or .jsonl.")
    if not path.parent.is_dir() or path.is_dir():
        raise FileNotFoundError(f"{path} cannot be written: it must be a file in a folder that exists.")
    return kind


def write_batches(batches: Iterable[pa.Table | pa.RecordBatch], path: PathLike | None, kind: str) -> None:
    """Write one or more batches with one schema. For a TREC run, its columns are qid, id, score and rank.

    Each is written on a thread while the next is made on the caller's, where Ctrl-C can stop the work.
    """
    remaining, size = iter(batches), ROWS_PER_GROUP if kind == "parquet" else _ROWS_PER_WRITE
    with contextlib.ExitStack() as stack:
        sink = stack.enter_context(_sink(path))
        first = next(remaining)
        write = stack.enter_context(_writer(sink, first.schema, kind))
        pool, pending = stack.enter_context(ThreadPoolExecutor(1)), None
        for table in itertools.chain([first], remaining):
            for batch in filter(len, pa.table(table).combine_chunks().to_batches(size)):
                if pending:
                    pending.result()
                pending = pool.submit(write, batch)
        if pending:
            pending.result()


@contextlib.contextmanager
def _sink(path: PathLike | None) -> Iterator[Any]:
    try:
        if path is None and isinstance(sys.stdout.buffer, io.FileIO):  # Under -u, a write may silently be partial.
            with open(sys.stdout.fileno(), "wb", closefd=False) as buffered:
                yield buffered
        elif path is None:
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
        else:
            target = local_path(path).resolve()
            with (
                replacing(target) as file,
                syncing(file.fileno()),
                pa.output_stream(file, compression_of(Path(path))) as sink,
            ):
                yield sink
    except OSError as error:
        is_about_input = error.filename and not str(error.filename).endswith(".partial")
        if is_about_input or not error.errno or isinstance(error, BrokenPipeError):
            raise
        outcome = f"{path} is left as it was" if path else "the output is cut short"
        raise OSError(error.errno, f"{error.strerror}; {outcome}.") from error


def _writer(sink: Any, schema: pa.Schema, kind: str) -> contextlib.AbstractContextManager[_Write]:
    writers = {"parquet": parquet_writer, "feather": _feather_writer, "xlsx": xlsx_writer}
    return writers[kind](sink, schema) if kind in writers else _text_writer(sink, schema, kind)


@contextlib.contextmanager
def _feather_writer(sink: Any, schema: pa.Schema) -> Iterator[_Write]:
    """The format allows one dictionary for a whole column, and batches each have their own."""
    declared = declared_schema(schema)
    plain = pa.schema([field.with_type(_plain(pa.nulls(0, field.type)).type) for field in declared], schema.metadata)
    with pa.ipc.new_file(sink, plain, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
        yield lambda batch: writer.write(pa.record_batch(list(map(_plain, batch.columns)), plain.names).cast(plain))


def _plain(values: pa.Array) -> pa.Array:
    return converted_inside(values, pa.types.is_dictionary, lambda encoded: encoded.dictionary_decode())


@contextlib.contextmanager
def _text_writer(sink: Any, schema: pa.Schema, kind: str) -> Iterator[_Write]:
    names, separator = [name for name in schema.names if not is_unnamed_index(name)], "\t" if kind == "tsv" else ","
    with contextlib.ExitStack() as stack:
        duck = functools.cache(lambda: stack.enter_context(duckdb_connection()))
        if kind in ("csv", "tsv"):
            sink.write(delimited_lines(duck, [pa.array([name]) for name in names], separator))
            yield lambda batch: sink.write(delimited_lines(duck, batch.select(names).columns, separator))
        elif kind == "jsonl":
            yield lambda batch: sink.write(json_lines(duck, batch.select(names), "", "\n"))
        elif kind == "json":
            skipped = itertools.chain([1], itertools.repeat(0))  # No comma stands before the first row.
            sink.write(b"[")
            yield lambda batch: sink.write(json_lines(duck, batch.select(names), ",\n", "")[next(skipped) :])
            sink.write(b"\n]\n")
        else:
            yield lambda batch: sink.write(trec_lines(duck, batch))


@contextlib.contextmanager
def syncing(descriptor: int) -> Iterator[None]:
    """The disk works while we do, so that the last sync has little to wait for."""
    done = threading.Event()

    def follow() -> None:
        synced = 0
        while not done.wait(0.1):
            if (size := os.fstat(descriptor).st_size) > synced + _SYNC_BYTES:
                os.fsync(descriptor)
                synced = size

    with ThreadPoolExecutor(1) as pool:
        try:
            following = pool.submit(follow)
            yield
        finally:
            done.set()
    following.result()  # The system reports a failed write to only one sync.
