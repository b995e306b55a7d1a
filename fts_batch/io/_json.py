"""JSON Lines and JSON arrays as Arrow batches, through DuckDB.

DuckDB reads the file twice: once to infer the types from all rows, and once with those types corrected so that every
value stays as it was written.
"""

import codecs
import contextlib
import glob
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from fts_batch._runtime import memory_quota
from fts_batch._storage import AnyPath, Url
from fts_batch.io._files import MAX_ROW_BYTES, WantedColumns, compression_of, count_found, decoding_errors, utf8_blocks

# DuckDB infers these types from the look of a string, a long number or mixed values, which they would then alter.
_LOSSY_TYPES = re.compile(r"\b(DATE|TIME\w*( WITH TIME ZONE)?|UUID|U?HUGEINT|JSON)(?=$|[,)\[])")
# A map, or a struct whose fields are all numbers.
_WEIGHTED_TERMS_TYPE = re.compile(r'MAP\(.*|STRUCT\((?:(?:"(?:[^"]|"")*+"|\w++) (?:BIGINT|DOUBLE)(?:, |\)$))++')

_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_WHOLE_TOKENS = re.compile(rb'(?:[^"N]++|%b|NaN)*+' % _STRING)
_UP_TO_NAN = re.compile(rb'((?:[^"N]++|%b)*+)NaN' % _STRING)

# DuckDB has one exception type for all bad input, so its messages are told apart by their text.
_DUCKDB_ENCODING_ERROR = re.compile(r"(?i)invalid (unicode|utf-?8)|not utf-8|utf-(16|32)")
_DUCKDB_ADVICE = re.compile(r"Possible (?:fixes|Solution)|, and the reader|Try (?:auto|setting|increasing)|\n\s*\n")
_KEY_CASE_REMEDY = "Spell each key the same way in every row."
_REMEDY_BY_DUCKDB_PHRASE = {
    "only in case": _KEY_CASE_REMEDY,
    "non-record": "The file must hold one JSON object on each line, or one array of objects.",
    "maximum_object_size": "A row may have 16 MiB. Use Parquet.",
}


class _JsonColumn(NamedTuple):
    """The SQL type that a column is read as, and the SQL expression that gives its values."""

    sql_type: str
    expression: str


def json_batches(path: AnyPath, wanted: WantedColumns, encoding: str, batch_rows: int) -> Iterator[pa.RecordBatch]:
    """A column that is wanted as text comes as strings, lists of strings, weighted terms or integers."""
    import duckdb

    with (
        decoding_errors(path, encoding),
        _standard_json(path, encoding) as (file, is_empty),
        duckdb_connection() as connection,
    ):
        if is_empty:
            yield pa.record_batch({column.names[0]: pa.array([], pa.string()) for column in wanted.values()})
            return
        read = partial(
            connection.read_json,
            glob.escape(str(file.absolute())),
            records="true",
            hive_partitioning=False,
            maximum_object_size=MAX_ROW_BYTES,
        )
        try:
            columns = _infer_columns(read, wanted)
            rows = read(columns={name: column.sql_type for name, column in columns.items()})
            _refuse_keys_differing_in_case(rows, columns, path)
            _refuse_rounded_integers(read, columns, path)
            expressions = ", ".join(column.expression for column in columns.values())
            for batch in rows.select(expressions).arrow(batch_rows):
                yield batch.rename_columns(list(columns))
        except (duckdb.Error, OSError) as error:
            if _DUCKDB_ENCODING_ERROR.search(str(error)):
                raise UnicodeError from error
            raise ValueError(f"{path} could not be read: {_with_our_remedy(str(error))}") from error


@contextlib.contextmanager
def duckdb_connection() -> Iterator[Any]:
    """A connection that fetches no extension, writes no file, and stays within the process's memory quota."""
    import duckdb

    config: Any = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "temp_directory": "",
        "memory_limit": f"{0.8 * memory_quota():.0f} bytes",
    }
    try:
        with duckdb.connect(config=config) as connection:
            connection.execute("SET enable_progress_bar = false; SET arrow_large_buffer_size = true")
            yield connection
    except RuntimeError as error:
        # DuckDB wraps what a signal handler raises, such as KeyboardInterrupt.
        if error.__cause__ and not isinstance(error.__cause__, Exception):
            raise error.__cause__ from None
        raise


def _with_our_remedy(message: str) -> str:
    """DuckDB's message with our advice in place of its own, which is about options that our users do not have."""
    reason = _DUCKDB_ADVICE.split(message)[0]
    reason = re.sub(r' in file "[^"]*",?', "", reason)
    reason = " ".join(reason.split())[:300].rstrip(".")
    remedies = (remedy for phrase, remedy in _REMEDY_BY_DUCKDB_PHRASE.items() if phrase in message)
    return f"{reason}. {next(remedies, 'Mend that row.')}"


# The columns' types


def _infer_columns(read: Callable[..., Any], wanted: WantedColumns) -> dict[str, _JsonColumn]:
    import duckdb

    try:
        inferred = read(sample_size=-1, map_inference_threshold=-1)
    except duckdb.NotImplementedException:  # Weighted terms may have both Oak and oak, which no struct can hold.
        inferred = read(sample_size=-1, map_inference_threshold=1)
    wanted_as_text = {key: column for key, column in wanted.items() if column.is_text}
    return {
        name: _corrected_column(name, str(sql_type), is_wanted_as_text=count_found([name], wanted_as_text) > 0)
        for name, sql_type in zip(inferred.columns, inferred.types, strict=True)
    }


def _corrected_column(name: str, inferred_type: str, is_wanted_as_text: bool) -> _JsonColumn:
    cell = '"' + name.replace('"', '""') + '"'
    if is_wanted_as_text:
        if inferred_type == "JSON":  # Some rows have text, and others may have lists of text.
            joined = f"array_to_string({cell} ->> '$[*]', ' ')"
            return _JsonColumn("JSON", f"if(json_type({cell}) = 'ARRAY', {joined}, {cell} ->> '$')")
        if _WEIGHTED_TERMS_TYPE.fullmatch(inferred_type):  # A struct would have a field for every term, in every row.
            return _JsonColumn("MAP(VARCHAR, DOUBLE)", cell)
        if inferred_type != "BIGINT" and not inferred_type.startswith("STRUCT"):
            return _JsonColumn("VARCHAR[]" if inferred_type.endswith("[]") else "VARCHAR", cell)
    return _JsonColumn(_LOSSY_TYPES.sub("VARCHAR", inferred_type), cell)


def _refuse_keys_differing_in_case(rows: Any, columns: dict[str, _JsonColumn], path: AnyPath) -> None:
    """Given both "Key" and "key", DuckDB 1 raises no error, but makes the second an empty column "key_1"."""
    lowered_names = {name.lower() for name in columns}
    for name, column in columns.items():
        key = re.sub(r"_\d+$", "", name)
        if key not in columns and key.lower() in lowered_names:
            [(n_values,)] = rows.aggregate(f"count({column.expression})").fetchall()
            if not n_values:
                raise ValueError(f"{path} has keys like {key!r} that differ only in case. {_KEY_CASE_REMEDY}")


def _refuse_rounded_integers(read: Callable[..., Any], columns: dict[str, _JsonColumn], path: AnyPath) -> None:
    """A column that has any fraction is read as floats, which cannot hold every integer from 2**53 up."""
    floats = {name: column.expression for name, column in columns.items() if column.sql_type == "DOUBLE"}
    if not floats:
        return
    source_offsets = read(columns=dict.fromkeys(floats, "JSON"))
    is_rounded = "regexp_full_match({0}::VARCHAR, '-?[0-9]+') AND abs({0}::DOUBLE) >= 2 ** 53"
    aggregates = ", ".join(f"min({cell}::VARCHAR) FILTER ({is_rounded.format(cell)})" for cell in floats.values())
    [examples] = source_offsets.aggregate(aggregates).fetchall()
    for name, example in zip(floats, examples, strict=True):
        if example is not None:
            raise ValueError(
                f"{path} has the integer {example:.40} in {name!r}, which is too long to hold exactly beside that "
                "column's other numbers. Write that column as strings."
            )


# Preparing a file for DuckDB


@contextlib.contextmanager
def _standard_json(path: AnyPath, encoding: str) -> Iterator[tuple[AnyPath, bool]]:
    """A file of standard JSON in UTF-8 that DuckDB can read twice, and whether it has no rows."""
    with tempfile.TemporaryDirectory() as folder:
        file: Any = path
        if not _duckdb_can_open(path, encoding):
            file = Path(folder, "utf-8")
            with utf8_blocks(path, encoding) as blocks:
                _write_blocks(blocks, file)

        # DuckDB does not notice that a compressed stream or an array is cut short, so the file is read through here.
        head = tail = b""
        has_nan = False
        with utf8_blocks(file, "utf-8") as blocks:
            for block in blocks:
                has_nan = has_nan or b"NaN" in block or b"NaN" in tail[-2:] + block[:2]
                head = head or block.lstrip()
                tail = block.rstrip() or tail
        if head.startswith(b"[") and not tail.endswith(b"]"):
            raise ValueError(f"{path} could not be read: its array does not end with ']', so it may be cut short.")

        if has_nan:
            with utf8_blocks(file, "utf-8") as blocks:
                file = Path(folder, "nulls")
                _write_blocks(_nan_to_null(blocks), file)
        is_empty = not head or bool(re.fullmatch(rb"\[\s*\]\s*", head))
        yield file, is_empty


def _duckdb_can_open(path: AnyPath, encoding: str) -> bool:
    if isinstance(path, Url) or not path.is_file() or codecs.lookup(encoding).name != "utf-8":
        return False
    compression = compression_of(path)
    with pa.input_stream(str(path), compression) as file:
        has_byte_order_mark = file.read(3) == codecs.BOM_UTF8
    return not has_byte_order_mark and path.suffix.islower() and compression in (None, "gzip")


def _write_blocks(blocks: Iterable[bytes], path: Path) -> None:
    with path.open("wb") as file:
        file.writelines(blocks)


def _nan_to_null(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Python writes a missing cell as NaN. DuckDB would read that as the text "NaN", or make floats of its column."""
    rest = b""
    for block in blocks:
        data = rest + block
        whole_tokens = _WHOLE_TOKENS.match(data)
        end = whole_tokens.end() if whole_tokens else 0
        # A sentinel NaN at the end makes every search succeed, so that none starts again inside a string.
        yield _UP_TO_NAN.sub(rb"\1null", data[:end] + b"NaN")[: -len(b"null")]
        rest = data[end:]
        if len(rest) > MAX_ROW_BYTES:  # The row is malformed or too long, and DuckDB will say which.
            break
    yield rest
    yield from blocks
