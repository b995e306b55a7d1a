"""Delimited text and JSON Lines as Arrow batches, through DuckDB, with every cell as it was typed."""

import contextlib
import csv
import glob
import io
import re
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from fts_batch.io._formats import compression_of, connect

_SEPARATORS = ",\t;|"
_LINES_ABOVE_HEADER = 50
_LONGEST_ROW = 1 << 24
_MOST_REJECTS = 1_000_000
# Types that DuckDB guesses from the look of a string or a long number, and that would not write back as typed.
_GUESSED = re.compile(r"\b(DATE|TIME\w*( WITH TIME ZONE)?|UUID|U?HUGEINT)(?=$|[,)\[])")

_ADVICE = {
    "quote": "If quotation marks are plain text in this file, pass --no-quotes.",
    "invalid state": "The file may mix kinds of line ending; save it again with one.",
    "only in case": "Spell each key the same way in every row.",
    "non-record": "The file must hold one JSON object on each line.",
}


class TextOptions(NamedTuple):
    encoding: str = "utf-8"
    quotes: bool = True


def open_text(path: Path, encoding: str) -> io.TextIOWrapper:
    stream = pa.input_stream(str(path), compression_of(path))
    return io.TextIOWrapper(stream, "utf-8-sig" if encoding == "utf-8" else encoding, newline="")


@contextlib.contextmanager
def decoding(path: Path, encoding: str) -> Iterator[None]:
    """Say which file could not be decoded, and what to do."""
    try:
        yield
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding} text. Give its encoding with --encoding (encoding= in Python), "
            "such as cp1252 or utf-16."
        ) from error
    except OSError as error:
        if error.errno or not compression_of(path):
            raise
        raise ValueError(f"{path} is cut short or damaged ({error}). Copy or compress it again.") from error
    except LookupError as error:
        if type(error) is not LookupError:
            raise
        raise ValueError(f"The encoding {encoding!r} is unknown. Try utf-8, cp1252, latin-1 or utf-16.") from None


def find_header(
    path: Path, options: TextOptions, count_known: Callable[[list[str]], int]
) -> tuple[int, str, list[str]]:
    """The line that names the most of the wanted columns: its number from 0, its separator and its cells."""
    with decoding(path, options.encoding), open_text(path, options.encoding) as file:
        lines = list(islice(iter(lambda: file.readline(1 << 16), ""), _LINES_ABOVE_HEADER))
        if lines and "\0" in lines[0]:
            raise UnicodeError
    readings = [
        (number, separator, next(csv.reader([line], delimiter=separator)))
        for number, line in enumerate(lines)
        for separator in _SEPARATORS
        if line.strip()
    ]
    if not readings:
        raise ValueError(f"{path} is empty. It needs a header row that names its columns.")
    return max(readings, key=lambda reading: (count_known(reading[2]), -reading[0], len(reading[2])))


def delimited_batches(
    path: Path, options: TextOptions, header: tuple[int, str, list[str]], size: int
) -> Iterator[pa.RecordBatch]:
    """Nothing is left to DuckDB's sniffer, which may pass over rows as titles or comments."""
    number, separator, names = header
    quote = '"' if options.quotes else ""
    with _utf8(path, options.encoding, titles=number) as (connection, source):
        rows = connection.read_csv(
            source,
            auto_detect=False,
            header=True,
            skiprows=number,
            columns={f"c{place}": "VARCHAR" for place in range(len(names))},
            sep=separator,
            quotechar=quote,
            escapechar=quote,
            comment="",
            hive_partitioning=False,
            max_line_size=_LONGEST_ROW,
            store_rejects=True,  # A row of white space is no error, so rejected rows are judged below.
            rejects_limit=_MOST_REJECTS,
        )
        is_spaced = len(names) > 1 and all(name.startswith(" ") for name in names[1:])  # As in "a, b, c".
        for batch in _batches(rows, size):
            if separator == "\t":
                _warn_of_swallowed_rows(path, batch)
            yield pa.record_batch([pc.utf8_ltrim(own, " ") if is_spaced else own for own in batch.columns], names)
        rejects = connection.sql("SELECT line, csv_line, error_type, error_message FROM reject_errors ORDER BY line")
        for count, (line, text, kind, message) in enumerate(rejects.fetchall(), 1):
            if kind == "INVALID ENCODING":
                raise UnicodeError
            if text.replace(separator, "").strip() or kind == "UNQUOTED VALUE" or count == _MOST_REJECTS:
                raise ValueError(f"{path}, line {line} ({text.strip()!r:.80}): {_reason(message)}")


def json_batches(
    path: Path, options: TextOptions, is_key: Callable[[str], bool], size: int
) -> Iterator[pa.RecordBatch]:
    """Types come from the whole file. A key column is text, lists of text, or integers."""
    with _utf8(path, options.encoding, strip_bom=True) as (connection, source):
        settings = {"records": "true", "hive_partitioning": False, "maximum_object_size": _LONGEST_ROW}
        guess = connection.read_json(source, sample_size=-1, map_inference_threshold=-1, **settings)
        types = {
            name: _GUESSED.sub("VARCHAR", str(kind)) for name, kind in zip(guess.columns, guess.types, strict=True)
        }
        for name in filter(is_key, types):
            if types[name] != "BIGINT" and not types[name].startswith("STRUCT"):
                types[name] = "VARCHAR[]" if types[name].endswith("[]") else "VARCHAR"
        yield from _batches(connection.read_json(source, columns=types, **settings), size)


def blank_rows(batch: pa.RecordBatch) -> pa.BooleanArray:
    """Rows with nothing but missing cells and white space."""
    blank = pa.repeat(True, len(batch))
    for cells in batch.columns:
        empty = cells.is_null()
        if cells.type in (pa.string(), pa.large_string()):
            empty = pc.or_kleene(empty, pc.or_(pc.equal(cells, ""), pc.utf8_is_space(cells)))
        if not (blank := pc.and_(blank, empty)).true_count:
            break
    return blank


def _warn_of_swallowed_rows(path: Path, batch: pa.RecordBatch) -> None:
    """In a TSV file that was written without quoting, two stray quotation marks make one cell of the rows between."""
    for cells in batch.columns:
        if len(suspects := cells.filter(pc.match_substring_regex(cells, r"\n[^\t\n]+\t"))):
            warnings.warn(
                f"{path} has a quoted cell that looks like several rows: {suspects[0].as_py()!r:.80}. "
                "If quotation marks are plain text in this file, pass --no-quotes.",
                stacklevel=1,
            )


def _batches(rows: Any, size: int) -> Iterator[pa.RecordBatch]:
    """At least one batch, so that a file without rows still has columns."""
    reader = rows.arrow(size)
    yield next(reader, pa.RecordBatch.from_pylist([], reader.schema))
    yield from reader


def _has_bom(path: Path) -> bool:
    with pa.input_stream(str(path), compression_of(path)) as file:
        return file.read(3) == "\N{ZERO WIDTH NO-BREAK SPACE}".encode()


@contextlib.contextmanager
def _utf8(path: Path, encoding: str, strip_bom: bool = False, titles: int = 0) -> Iterator[tuple[Any, str]]:
    """A connection and a UTF-8 file for it to read. DuckDB's errors become one line that names `path`.

    The first `titles` lines are blanked, since a quotation mark in one would swallow rows.
    """
    import duckdb

    with connect() as connection, tempfile.TemporaryDirectory() as scratch, decoding(path, encoding):
        source = path
        if encoding != "utf-8" or titles or path.suffix != path.suffix.lower() or (strip_bom and _has_bom(path)):
            source = Path(scratch, "decoded")
            with open_text(path, encoding) as text, source.open("w", encoding="utf-8", newline="") as copy:
                copy.writelines(line[len(line.rstrip("\r\n")) :] for line in islice(text, titles))
                shutil.copyfileobj(text, copy)
        elif compression_of(path):  # Arrow checks the stream's end and its checksum, and DuckDB does not.
            with pa.input_stream(str(path), compression_of(path)) as stream:
                while stream.read(1 << 20):
                    pass
        try:
            yield connection, glob.escape(str(source.absolute()))
        except (duckdb.Error, OSError) as error:
            if re.search(r"(?i)invalid (unicode|utf-?8)|not utf-8", str(error)):
                raise UnicodeError from error
            raise ValueError(f"{path} could not be read: {_reason(str(error))}") from error


def _reason(message: str) -> str:
    """DuckDB's message without its advice, which is about options that our users do not have."""
    reason = re.split(
        r"Possible (?:fixes|Solution)|Try (?:auto|setting)|This can happen|, and the reader|\n\s*\n\s*file =", message
    )[0]
    reason = "; ".join(line.strip()[:200] for line in reason.splitlines() if line.strip()).rstrip(".")
    advice = next((advice for sign, advice in _ADVICE.items() if sign in reason), "Mend that row.")
    return f"{reason}. {advice}"
