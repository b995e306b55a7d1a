"""JSON Lines and JSON arrays as Arrow batches, through DuckDB, which also spells typed values for the writers."""

import codecs
import contextlib
import glob
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from fts_batch._runtime import memory_quota
from fts_batch.io._names import LONGEST_ROW, Wanted, count_found
from fts_batch.io._sources import compression_of, decoding, utf8_blocks

# Types that DuckDB guesses from the look of a string, a long number or mixed values, and that would not stay as typed.
_GUESSED = re.compile(r"\b(DATE|TIME\w*( WITH TIME ZONE)?|UUID|U?HUGEINT|JSON)(?=$|[,)\[])")
_WEIGHTED_TERMS = re.compile(r'MAP\(.*|STRUCT\((?:(?:"(?:[^"]|"")*+"|\w++) (?:BIGINT|DOUBLE)(?:, |\)$))++')
_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_WHOLE_TOKENS = re.compile(rb'(?:[^"N]++|%b|NaN)*+' % _STRING)
_UP_TO_NAN = re.compile(rb'((?:[^"N]++|%b)*+)NaN' % _STRING)
_ITS_ADVICE = re.compile(r"Possible (?:fixes|Solution)|, and the reader|Try (?:auto|setting|increasing)|\n\s*\n")
_ADVICE = {
    "only in case": "Spell each key the same way in every row.",
    "non-record": "The file must hold one JSON object on each line, or one array of objects.",
    "maximum_object_size": "A row may have 16 MiB. Use Parquet.",
}


def json_batches(path: Path, wanted: Mapping[str, Wanted], encoding: str, size: int) -> Iterator[pa.RecordBatch]:
    """Types come from the whole file. A wanted column is text, lists of text, or integers."""
    import duckdb

    with decoding(path, encoding), _as_json(path, encoding) as (source, is_empty), duckdb_connection() as connection:
        if is_empty:
            yield pa.record_batch({choice.names[0]: pa.array([], pa.string()) for choice in wanted.values()})
            return
        texts = {key: column for key, column in wanted.items() if column.is_text}
        settings = {"records": "true", "hive_partitioning": False, "maximum_object_size": LONGEST_ROW}
        read = partial(connection.read_json, glob.escape(str(source.absolute())), **settings)
        try:
            try:
                guess = read(sample_size=-1, map_inference_threshold=-1)
            except duckdb.NotImplementedException:  # No struct can have both Oak and oak, as weighted terms may.
                guess = read(sample_size=-1, map_inference_threshold=1)
            columns = {
                name: _reading(name, str(kind), count_found([name], texts) > 0)
                for name, kind in zip(guess.columns, guess.types, strict=True)
            }
            rows = read(columns={name: kind for name, (kind, _) in columns.items()})
            for name, (_, value) in columns.items():  # DuckDB 1 makes such a key an empty column "key_1".
                key = re.sub(r"_\d+$", "", name)
                if (
                    key not in columns
                    and key.lower() in map(str.lower, columns)
                    and not rows.aggregate(f"count({value})").fetchall()[0][0]
                ):
                    raise ValueError(
                        f"{path} has keys like {key!r} that differ only in case. {_ADVICE['only in case']}"
                    )
            if floats := {name: value for name, (kind, value) in columns.items() if kind == "DOUBLE"}:
                _refuse_rounding(read(columns=dict.fromkeys(floats, "JSON")), floats, path)
            for batch in rows.select(", ".join(value for _, value in columns.values())).arrow(size):
                yield batch.rename_columns(list(columns))
        except (duckdb.Error, OSError) as error:
            if re.search(r"(?i)invalid (unicode|utf-?8)|not utf-8|utf-(16|32)", str(error)):
                raise UnicodeError from error
            raise ValueError(f"{path} could not be read: {_reason(str(error))}") from error


def _refuse_rounding(rows: Any, cells: dict[str, str], path: Path) -> None:
    """`cells` has the SQL for each column that will be read as floats. In `rows`, those are still as written."""
    is_rounded = "regexp_full_match({0}::VARCHAR, '-?[0-9]+') AND abs({0}::DOUBLE) >= 2 ** 53"
    examples = ", ".join(f"min({cell}::VARCHAR) FILTER ({is_rounded.format(cell)})" for cell in cells.values())
    for name, example in zip(cells, rows.aggregate(examples).fetchall()[0], strict=True):
        if example is not None:
            raise ValueError(
                f"{path} has the integer {example:.40} in {name!r}, which is too long to hold exactly beside that "
                "column's other numbers. Write that column as strings."
            )


def _reading(name: str, guessed: str, is_wanted: bool) -> tuple[str, str]:
    """The type to read a column as, and the SQL for its values."""
    cell = '"' + name.replace('"', '""') + '"'
    if is_wanted and guessed == "JSON":  # Text in some rows, and perhaps lists of text in others.
        return "JSON", f"if(json_type({cell}) = 'ARRAY', array_to_string({cell} ->> '$[*]', ' '), {cell} ->> '$')"
    if is_wanted and _WEIGHTED_TERMS.fullmatch(guessed):  # A struct would have a field for every term, in every row.
        return "MAP(VARCHAR, DOUBLE)", cell
    if is_wanted and guessed != "BIGINT" and not guessed.startswith("STRUCT"):
        return "VARCHAR[]" if guessed.endswith("[]") else "VARCHAR", cell
    return _GUESSED.sub("VARCHAR", guessed), cell


@contextlib.contextmanager
def _as_json(path: Path, encoding: str) -> Iterator[tuple[Path, bool]]:
    """A file of standard JSON in UTF-8 that DuckDB can read twice, and whether it has no rows."""
    with tempfile.TemporaryDirectory() as folder:
        is_utf8 = path.is_file() and codecs.lookup(encoding).name == "utf-8" and not _has_bom(path)
        source = path
        if not (is_utf8 and path.suffix.islower() and compression_of(path) in (None, "gzip")):
            with utf8_blocks(path, encoding) as blocks:
                source = _written(blocks, Path(folder, "utf-8"))
        # DuckDB notices neither a compressed stream nor an array that is cut short, so the file is read through.
        first, last, has_nan = b"", b"", False
        with utf8_blocks(source, "utf-8") as blocks:
            for block in blocks:
                has_nan = has_nan or b"NaN" in block or b"NaN" in last[-2:] + block[:2]
                first = first or block.lstrip()
                last = block.rstrip() or last
        if first.startswith(b"[") and not last.endswith(b"]"):
            raise ValueError(f"{path} could not be read: its array does not end with ']', so it may be cut short.")
        if has_nan:
            with utf8_blocks(source, "utf-8") as blocks:
                source = _written(_with_nulls(blocks), Path(folder, "nulls"))
        yield source, not first or bool(re.fullmatch(rb"\[\s*\]\s*", first))


def _written(blocks: Iterable[bytes], path: Path) -> Path:
    with path.open("wb") as file:
        file.writelines(blocks)
    return path


def _with_nulls(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Python writes a missing cell as NaN. DuckDB would make that the text "NaN", or make floats of its column."""
    rest = b""
    for block in blocks:
        data = rest + block
        whole = _WHOLE_TOKENS.match(data)
        end = whole.end() if whole else 0
        # With one more NaN at the end, every match starts outside a string.
        yield _UP_TO_NAN.sub(rb"\1null", data[:end] + b"NaN")[:-4]
        rest = data[end:]
        if len(rest) > LONGEST_ROW:  # It is malformed or too long, and DuckDB will say which.
            break
    yield rest
    yield from blocks


def _has_bom(path: Path) -> bool:
    with pa.input_stream(str(path), compression_of(path)) as file:
        return file.read(3) == codecs.BOM_UTF8


def _reason(message: str) -> str:
    """DuckDB's message without its advice, which is about options that our users do not have."""
    reason = _ITS_ADVICE.split(message)[0]
    reason = " ".join(re.sub(r' in file "[^"]*",?', "", reason).split())[:300].rstrip(".")
    return f"{reason}. {next((advice for sign, advice in _ADVICE.items() if sign in message), 'Mend that row.')}"


@contextlib.contextmanager
def duckdb_connection() -> Iterator[Any]:
    import duckdb

    settings: Any = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "temp_directory": ""}
    settings["memory_limit"] = f"{0.8 * memory_quota():.0f} bytes"
    try:
        with duckdb.connect(config=settings) as connection:
            connection.execute("SET enable_progress_bar = false; SET arrow_large_buffer_size = true")
            yield connection
    except RuntimeError as error:
        if error.__cause__ and not isinstance(error.__cause__, Exception):  # It wraps what a signal handler raises.
            raise error.__cause__ from None
        raise
