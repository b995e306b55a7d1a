"""Writing a stream of batches in any format, to a file that appears whole or not at all, or to standard output.

Each format's writer is a context manager that gives a function, which is called with one batch after another.
"""

import base64
import contextlib
import functools
import io
import itertools
import json
import os
import re
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fts_batch._arrays import string_buffers
from fts_batch._storage import PathLike, atomic_write, path_of, require_file_path
from fts_batch._tables import convert_nested
from fts_batch.io._arrow import ROWS_PER_GROUP, declared_schema, is_encoded
from fts_batch.io._files import BINARY_FORMATS, compression_of, format_of, is_unnamed_index
from fts_batch.io._json import duckdb_connection
from fts_batch.io._xlsx import EXCEL_EXACT_LIMIT

_ROWS_PER_WRITE = 1 << 18
_SYNC_BYTES = 1 << 24
_SYNC_INTERVAL_SECONDS = 0.1
_XLSX_MAX_ROWS = 1 << 20
_XLSX_MAX_COLUMNS = 1 << 14
_XLSX_MAX_CHARACTERS = 32_767
_TEXT = pa.large_string()

_WriteBatch = Callable[[pa.RecordBatch], Any]
# Gives a DuckDB connection. It is a function because most tables are written without loading DuckDB.
_GetConnection = Callable[[], Any]


def output_format(path: PathLike | None, allow_trec: bool = True) -> str:
    """The format that a path names, or CSV for standard output. Call it early, so that a bad path wastes no work."""
    if path is None:
        return "csv"
    path = path_of(path)
    file_format = format_of(path)
    is_compressed_binary = file_format in BINARY_FORMATS and compression_of(path)
    if file_format is None or is_compressed_binary or path.suffix.lower() == ".xlsm":
        raise ValueError(
            f"{path} must end in .parquet, .feather or .xlsx, or in .csv, .tsv, .jsonl, .json or .trec with an "
            "optional .gz."
        )
    if file_format == "trec" and not allow_trec:
        raise ValueError(f"{path} names a TREC run, which only a search writes. Use .parquet, .csv, .tsv or .jsonl.")
    require_file_path(path)
    return file_format


def write_batches(batches: Iterable[pa.Table | pa.RecordBatch], path: PathLike | None, file_format: str) -> None:
    """Write one or more batches that have one schema. A TREC run's columns are qid, document id, score and rank.

    A batch is written on another thread while the next is made on the caller's, where Ctrl-C can stop the work.
    """
    remaining = iter(batches)
    rows_per_write = ROWS_PER_GROUP if file_format == "parquet" else _ROWS_PER_WRITE
    with _open_sink(path) as sink:
        first = next(remaining)
        with _writer(sink, first.schema, file_format) as write, ThreadPoolExecutor(1) as pool:
            pending = None
            for table in itertools.chain([first], remaining):
                for batch in filter(len, pa.table(table).combine_chunks().to_batches(rows_per_write)):
                    if pending:
                        pending.result()
                    pending = pool.submit(write, batch)
            if pending:
                pending.result()


@contextlib.contextmanager
def _open_sink(path: PathLike | None) -> Iterator[Any]:
    """A binary stream. If writing fails, the error says what became of the output."""
    try:
        if path is not None:
            with (
                atomic_write(path_of(path).resolve()) as file,
                _background_sync(file.fileno()),
                pa.output_stream(file, compression_of(path_of(path))) as sink,
            ):
                yield sink
        elif isinstance(sys.stdout.buffer, io.FileIO):  # Under python -u, a raw write may silently be partial.
            with open(sys.stdout.fileno(), "wb", closefd=False) as buffered:
                yield buffered
        else:
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
    except OSError as error:
        is_about_input = error.filename and not str(error.filename).endswith(".partial")
        if is_about_input or not error.errno or isinstance(error, BrokenPipeError):
            raise
        outcome = f"{path} is left as it was" if path else "the output is cut short"
        raise OSError(error.errno, f"{error.strerror}; {outcome}.") from error


@contextlib.contextmanager
def _background_sync(descriptor: int) -> Iterator[None]:
    """Sync a file while it grows, so that the final sync has little to wait for."""
    is_done = threading.Event()

    def sync_repeatedly() -> None:
        synced_size = 0
        while not is_done.wait(_SYNC_INTERVAL_SECONDS):
            size = os.fstat(descriptor).st_size
            if size > synced_size + _SYNC_BYTES:
                os.fsync(descriptor)
                synced_size = size

    with ThreadPoolExecutor(1) as pool:
        try:
            syncing = pool.submit(sync_repeatedly)
            yield
        finally:
            is_done.set()
    syncing.result()  # The system reports a failed write to only one sync, so this thread's error must be raised.


def _writer(sink: Any, schema: pa.Schema, file_format: str) -> contextlib.AbstractContextManager[_WriteBatch]:
    if file_format == "parquet":
        return _parquet_writer(sink, schema)
    if file_format == "feather":
        return _feather_writer(sink, schema)
    names = [name for name in schema.names if not is_unnamed_index(name)]
    if file_format == "xlsx":
        return _xlsx_writer(sink, names)
    return _text_writer(sink, names, file_format)


# Parquet and Feather


@contextlib.contextmanager
def _parquet_writer(sink: Any, schema: pa.Schema) -> Iterator[_WriteBatch]:
    """Statistics of random ids, and dictionaries of scores, cost time and help no reader, so neither is written."""
    if any(map(is_encoded, schema)):  # The Parquet reader has already found which columns repeat.
        dictionary_columns = [field.name for field in schema if pa.types.is_dictionary(field.type)]
        dictionary_limit = 1 << 30
    else:
        dictionary_columns = [field.name for field in schema if not pa.types.is_primitive(field.type)]
        dictionary_limit = None
    with pq.ParquetWriter(
        sink,
        schema,
        use_dictionary=dictionary_columns,
        dictionary_pagesize_limit=dictionary_limit,
        write_statistics=False,
        write_batch_size=1 << 13,
        store_schema=False,
    ) as writer:
        # This is what `store_schema` would write, but with the declared types.
        stored_schema = base64.b64encode(declared_schema(schema).serialize())
        writer.add_key_value_metadata((schema.metadata or {}) | {b"ARROW:schema": stored_schema})
        yield writer.write


@contextlib.contextmanager
def _feather_writer(sink: Any, schema: pa.Schema) -> Iterator[_WriteBatch]:
    """Dictionaries are decoded, since the format allows one for a whole column, and each batch has its own."""
    fields = [field.with_type(_decoded(pa.nulls(0, field.type)).type) for field in declared_schema(schema)]
    decoded_schema = pa.schema(fields, schema.metadata)
    with pa.ipc.new_file(sink, decoded_schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:

        def write(batch: pa.RecordBatch) -> None:
            columns = [_decoded(array) for array in batch.columns]
            writer.write(pa.record_batch(columns, decoded_schema.names).cast(decoded_schema))

        yield write


def _decoded(values: pa.Array) -> pa.Array:
    return convert_nested(values, pa.types.is_dictionary, lambda encoded: encoded.dictionary_decode())


# Workbooks


@contextlib.contextmanager
def _xlsx_writer(sink: Any, names: list[str]) -> Iterator[_WriteBatch]:
    """Writing a workbook is slow, so the batches are only gathered until all of them are known to fit."""
    import openpyxl

    batches: list[pa.RecordBatch] = []

    def gather(batch: pa.RecordBatch) -> None:
        batches.append(batch.select(names))
        n_rows = 1 + sum(map(len, batches))
        if n_rows > _XLSX_MAX_ROWS or len(names) > _XLSX_MAX_COLUMNS:
            raise ValueError(
                f"An xlsx sheet holds {_XLSX_MAX_ROWS:,} rows and {_XLSX_MAX_COLUMNS:,} columns, and the result has "
                "more. Write Parquet or CSV."
            )
        for array in batch.columns:
            if array.type in (pa.string(), _TEXT):
                too_long = array.filter(pc.greater(pc.utf8_length(array), _XLSX_MAX_CHARACTERS))
                if len(too_long):
                    raise _too_long_for_a_cell(too_long[0].as_py())

    yield gather

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()

    def to_cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if len(value) > _XLSX_MAX_CHARACTERS:
            raise _too_long_for_a_cell(value)
        # The format escapes control characters, and any underscore that could be taken for the start of an escape.
        escaped = re.sub("[\0-\b\v-\x1f]|_(?=x[0-9A-Fa-f]{4})", lambda match: f"_x{ord(match[0]):04X}_", value)
        cell = openpyxl.cell.WriteOnlyCell(sheet, escaped)
        cell.data_type = "s"  # A spreadsheet must not run text as a formula.
        return cell

    with duckdb_connection() as connection, tempfile.TemporaryFile() as file:
        try:
            sheet.append(list(map(to_cell, names)))
            for batch in batches:
                columns = [_xlsx_values(lambda: connection, array) for array in batch.columns]
                for row in zip(*columns, strict=True):
                    sheet.append(list(map(to_cell, row)))
        finally:
            book.save(file)  # This also removes openpyxl's own temporary file.
        file.seek(0)
        shutil.copyfileobj(file, sink)


def _too_long_for_a_cell(text: str) -> ValueError:
    return ValueError(f"An xlsx cell holds {_XLSX_MAX_CHARACTERS:,} characters, less than {text!r:.60}. Write Parquet.")


def _xlsx_values(connect: _GetConnection, array: pa.Array) -> list[Any]:
    """Whatever a spreadsheet cannot hold exactly as a number or a Boolean is written as text."""
    if array.type == pa.bool_():
        return array.to_pylist()
    texts = _format_columns(connect, [array])[0].to_pylist()
    if not (pa.types.is_integer(array.type) or pa.types.is_floating(array.type)):
        return texts
    return [float(text) if text is not None and abs(float(text)) < EXCEL_EXACT_LIMIT else text for text in texts]


# CSV, TSV, JSON and TREC runs


@contextlib.contextmanager
def _text_writer(sink: Any, names: list[str], file_format: str) -> Iterator[_WriteBatch]:
    with contextlib.ExitStack() as stack:
        connect = functools.cache(lambda: stack.enter_context(duckdb_connection()))
        if file_format in ("csv", "tsv"):
            separator = "\t" if file_format == "tsv" else ","
            sink.write(_csv_lines(connect, [pa.array([name]) for name in names], separator))
            yield lambda batch: sink.write(_csv_lines(connect, batch.select(names).columns, separator))
        elif file_format == "jsonl":
            yield lambda batch: sink.write(_json_objects(connect, batch.select(names), prefix="", suffix="\n"))
        elif file_format == "json":
            is_first_batch = True

            def write_elements(batch: pa.RecordBatch) -> None:
                nonlocal is_first_batch
                elements = _json_objects(connect, batch.select(names), prefix=",\n", suffix="")
                sink.write(elements[1:] if is_first_batch else elements)  # No comma stands before the first row.
                is_first_batch = False

            sink.write(b"[")
            yield write_elements
            sink.write(b"\n]\n")
        else:
            yield lambda batch: sink.write(_trec_lines(connect, batch))


def _csv_lines(connect: _GetConnection, columns: list[pa.Array], separator: str) -> pa.Buffer:
    """A cell is quoted only if a reader could take it for several cells, for a comment, or for a missing value."""
    special_characters = f'{separator}"#\r\n'
    cells = [
        texts if pa.types.is_primitive(array.type) else _quoted_if_needed(texts, special_characters)
        for array, texts in zip(columns, _format_columns(connect, columns), strict=True)
    ]
    cells[-1] = _join_rows([cells[-1], "\n"])
    return _as_buffer(_join_rows(cells, separator))


def _quoted_if_needed(texts: pa.Array, special_characters: str) -> pa.Array:
    # Most columns have no special character, and one search of all their bytes is many times quicker than one per cell.
    data, offsets = string_buffers(texts)
    content = data[offsets[0] : offsets[-1]].tobytes()
    if any(byte in content for byte in special_characters.encode()):
        needs_quotes = pc.match_substring_regex(texts, f"[{special_characters}]|^$")
    else:
        needs_quotes = pc.equal(texts, "")
    if not needs_quotes.true_count:
        return texts
    quoted = _join_rows(['"', pc.replace_substring(texts, '"', '""'), '"'])
    return pc.if_else(needs_quotes, quoted, texts)


def _json_objects(connect: _GetConnection, batch: pa.RecordBatch, prefix: str, suffix: str) -> pa.Buffer:
    """An object for each row. The keys are added here, since DuckDB would rename two that differ only in case."""
    columns = [convert_nested(array, pa.types.is_floating, _finite_or_null) for array in batch.columns]
    values = _format_with_duckdb(connect, columns, "coalesce(to_json({})::VARCHAR, 'null')")
    parts: list[Any] = []
    for name, texts in zip(batch.schema.names, values, strict=True):
        opening = "," if parts else prefix + "{"
        parts += [f"{opening}{json.dumps(name, ensure_ascii=False)}:", texts]
    return _as_buffer(_join_rows([*parts, "}" + suffix]))


def _finite_or_null(floats: pa.Array) -> pa.Array:
    """JSON has no NaN and no infinity."""
    floats = _without_float16(floats)
    return pc.if_else(pc.is_finite(floats), floats, None)


def _trec_lines(connect: _GetConnection, run: pa.RecordBatch) -> pa.Buffer:
    qids, docs, ranks, scores = _format_columns(connect, [run.column(0), run.column(1), run["rank"], run["score"]])
    for ids in (qids, docs):
        invalid = ids.filter(pc.match_substring_regex(ids, r"[\s\p{Z}]|^$"))
        if len(invalid):
            raise ValueError(
                f"A TREC run cannot hold the id {invalid[0].as_py()!r}. Write Parquet, CSV or TSV instead."
            )
    return _as_buffer(_join_rows([qids, " Q0 ", docs, " ", ranks, " ", scores, " fts_batch\n"]))


def _join_rows(parts: list[Any], separator: str = "") -> pa.Array:
    """Each row's parts as one text. A part is an array or a constant string, and a missing value counts as empty."""
    texts = [pa.scalar(part, _TEXT) if isinstance(part, str) else part for part in parts]
    return pc.binary_join_element_wise(*texts, pa.scalar(separator, _TEXT), null_handling="replace")


def _as_buffer(lines: pa.Array) -> pa.Buffer:
    """The texts of a newly made array end to end, which is how Arrow holds them already."""
    _, _, data = lines.buffers()
    return data[: pc.sum(pc.binary_length(lines)).as_py()]


# Values as text


def _format_columns(connect: _GetConnection, columns: list[pa.Array]) -> list[pa.Array]:
    """Arrow formats text and numbers. DuckDB formats the rest, since Arrow has no text for lists and its own
    style for dates.
    """
    formatted = [_format_text_or_numbers(connect, array) for array in columns]
    remaining = [position for position, texts in enumerate(formatted) if texts is None]
    by_duckdb = _format_with_duckdb(connect, [columns[position] for position in remaining], "{}::VARCHAR")
    for position, texts in zip(remaining, by_duckdb, strict=True):
        formatted[position] = texts
    return formatted


def _format_text_or_numbers(connect: _GetConnection, values: pa.Array) -> pa.Array | None:
    """None for a column of any other type."""
    arrow_type = values.type
    if pa.types.is_dictionary(arrow_type) and arrow_type.value_type in (pa.string(), _TEXT):
        return values.dictionary.cast(_TEXT).take(values.indices)
    if pa.types.is_integer(arrow_type) or arrow_type in (pa.string(), _TEXT):
        return values.cast(_TEXT)
    if arrow_type in (pa.float32(), pa.float64()):
        return _format_floats(connect, values)
    return None


def _format_floats(connect: _GetConnection, values: pa.Array) -> pa.Array:
    """Floats as Python spells them. Arrow writes 1.0 as 1, and has its own rules for exponents."""
    magnitudes = np.abs(values.fill_null(0).to_numpy())
    is_whole = magnitudes == np.floor(magnitudes)
    endings = pa.array(["", ".0"], _TEXT).take(is_whole.view(np.int8))
    texts = pc.binary_join_element_wise(values.cast(_TEXT), endings, pa.scalar("", _TEXT))

    has_no_exponent = (magnitudes == 0) | ((magnitudes > 1e-4) & (magnitudes < 1e9))
    needs_duckdb = pa.array(~has_no_exponent)
    if not needs_duckdb.true_count:
        return texts
    [replacements] = _format_with_duckdb(connect, [values.filter(needs_duckdb)], "{}::VARCHAR")
    return pc.replace_with_mask(texts, needs_duckdb, replacements.cast(_TEXT))


def _format_with_duckdb(connect: _GetConnection, columns: list[pa.Array], expression: str) -> list[pa.Array]:
    """The SQL `expression` of each column, whose name takes the place of ``{}``."""
    if not columns:
        return []
    import duckdb

    names = [f"c{position}" for position in range(len(columns))]
    columns = [convert_nested(_without_float16(array), _is_pandas_type, _format_with_pandas) for array in columns]
    try:
        rows = connect().from_arrow(pa.table(columns, names)).select(", ".join(map(expression.format, names)))
        return [array.combine_chunks() for array in pa.table(rows).columns]
    except duckdb.Error as error:
        raise ValueError(f"A column cannot be written as text ({error!s:.200}). Write Parquet instead.") from error


def _without_float16(values: pa.Array) -> pa.Array:
    return values.cast(pa.float32()) if values.type == pa.float16() else values


def _is_pandas_type(arrow_type: pa.DataType) -> bool:
    return getattr(arrow_type, "extension_name", "").startswith("pandas.")


def _format_with_pandas(values: pa.Array) -> pa.Array:
    """For a period or an interval, DuckDB would give the numbers that it is stored as."""
    return pa.array(pa.chunked_array([values]).to_pandas().astype("string"), _TEXT)
