"""CSV and TSV as Arrow batches, with every cell as it was typed.

Arrow parses blocks of whole rows. They are cut here because its own streaming reader passes a quote that is never
closed, and can lose a line break that lies across two blocks.
"""

import contextlib
import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fts_batch.io._names import (
    LONGEST_ROW,
    ROWS_ABOVE_HEADER,
    ReadOptions,
    Wanted,
    count_found,
    is_header,
    require_header,
)
from fts_batch.io._sources import format_of, utf8_blocks

_BLOCK_BYTES = 1 << 23
_SEPARATORS = ",\t;|"
_LINE = re.compile(rb"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]++")
_NO_QUOTES = "If quotation marks are plain text in this file, pass --no-quotes."
_QUOTED = rb'"[^"]*+(?:""[^"]*+)*+"'


class Header(NamedTuple):
    """The rows start after `n_lines` lines, or `n_bytes` bytes."""

    names: list[str]
    separator: str
    n_lines: int
    n_bytes: int


def delimited_batches(path: Path, wanted: Mapping[str, Wanted], options: ReadOptions) -> Iterator[pa.RecordBatch]:
    with utf8_blocks(path, options.encoding, _BLOCK_BYTES) as blocks:
        header = find_header(start := next(blocks), path, wanted, options)
        require_header(header.names, wanted, path)
        is_tsv = header.separator == "\t" or (format_of(path) or options.stdin_format) == "tsv"
        may_swallow_rows = is_tsv and options.quotes is None
        options = options._replace(quotes=options.quotes is not False)
        yield pa.record_batch([pa.array([], pa.string())] * len(header.names), header.names)
        is_spaced = len(header.names) > 1 and all(name.startswith(" ") for name in header.names[1:])  # As "a, b, c".
        for line, rows in _whole_rows(itertools.chain([start[header.n_bytes :]], blocks), path, header, options):
            for batch in _parse(rows, line, path, header, options).to_batches():
                if may_swallow_rows and b'"' in rows:
                    _refuse_swallowed_rows(path, batch)
                yield (
                    pa.record_batch([pc.utf8_ltrim(cells, " ") for cells in batch], header.names)
                    if is_spaced
                    else batch
                )


def find_header(start: bytes, path: Path, wanted: Mapping[str, Wanted], options: ReadOptions) -> Header:
    """The row that names the most of the wanted columns, or else the first that fits the given `columns`."""
    # The block may end inside a character, so only the lines up to the header's end must decode.
    raw = [line[0] for line in islice(_LINE.finditer(start), 2 * ROWS_ABOVE_HEADER)]
    lines = [line.decode(errors="replace") for line in raw]
    if lines and "\0" in lines[0]:
        raise UnicodeError
    separators = "\t,;| " if options.columns else _SEPARATORS
    quoting: Any = csv.QUOTE_NONE if options.columns and options.quotes is False else csv.QUOTE_MINIMAL
    readings = []
    for first, separator in itertools.product(range(min(len(lines), ROWS_ABOVE_HEADER)), separators):
        reader = csv.reader(lines[first:], delimiter=separator, quoting=quoting)
        with contextlib.suppress(csv.Error):  # A cell that is too long for the csv module is no name.
            if lines[first].strip():
                readings.append((first, separator, next(reader), first + reader.line_num))
    if options.columns:
        names = list(options.columns)
        fitting = (reading for reading in readings if reading[0] == readings[0][0] and len(reading[2]) == len(names))
        _, separator, cells, end = next(
            fitting, (0, "\t" if (format_of(path) or options.stdin_format) == "tsv" else ",", [], 0)
        )
        end = end if is_header(cells, names) else 0
    elif readings:
        _, separator, names, end = max(
            readings, key=lambda reading: (count_found(reading[2], wanted), -reading[0], len(reading[2]))
        )
    else:
        raise ValueError(f"{path} is empty, or has no header row that names its columns. See --names.")
    return Header(names, separator, end, len(b"".join(raw[:end]).decode().encode()))


def _whole_rows(
    blocks: Iterable[bytes], path: Path, header: Header, options: ReadOptions
) -> Iterator[tuple[int, bytes]]:
    """Blocks that end where a row ends and whose quotes all close, each with the number of its first line."""
    line, rest = header.n_lines + 1, b""
    for block in itertools.chain(blocks, [None]):
        data = rest + (b"\n" if block is None else block)
        whole, end = leading_rows(data, header.separator.encode(), bool(options.quotes))
        if whole:
            yield line, whole
        line, rest = line + _n_lines(whole), data[end:]
        if len(rest) > LONGEST_ROW or (rest and block is None):
            where = f"{path}, line {line} ({rest[:80].decode(errors='replace').strip()!r})"
            if not options.quotes or b'"' not in rest[:LONGEST_ROW]:
                raise ValueError(f"{where} is longer than 16 MiB. Use Parquet.")
            too_long = "" if block is None else ", or the row is longer than 16 MiB"
            raise ValueError(f"{where}: a quote does not close at the end of its cell{too_long}. {_NO_QUOTES}")


def _n_lines(data: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n"))) or data.count(b"\r")


def _parse(rows: bytes, line: int, path: Path, header: Header, options: ReadOptions) -> pa.Table:
    """A row may be blank, or have spare separators at its end. Any other that does not fit the header is an error."""
    width, separator = len(header.names), header.separator
    mended, misfits = {}, []

    def judge(row: Any) -> str:
        spare = row.actual_columns - width
        if spare > 0 and row.text.endswith(separator * spare):
            mended[row.number - 1] = row.text[:-spare] or " "
        elif not row.text.replace(separator, "").strip():
            mended[row.number - 1] = separator * (width - 1)
        else:
            misfits.append(row)
            return "error"
        return "skip"

    if not rows.isascii():
        rows.decode()  # Checked first, since Arrow cannot hand `judge` a row that is not text.
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(b"\n" + rows),  # Or Arrow would strip a U+FEFF from the first cell.
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(rows) + 2, column_names=header.names),
            pyarrow.csv.ParseOptions(delimiter=separator, quote_char=options.quotes and '"', invalid_row_handler=judge),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(header.names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid as error:
        if not misfits:
            raise ValueError(f"{path} could not be read after line {line}: {error}") from error
        row = misfits[0]
        place = re.search(rb"(?<![^\r\n])%b[\r\n]" % re.escape(row.text.encode()), rows)
        raise ValueError(
            f"{path}, line {line + _n_lines(rows[: place.start() if place else 0])} ({row.text!r:.80}) has "
            f"{row.actual_columns} cells for {width} columns. Mend it, and quote any cell with {separator!r}."
        ) from None
    if not mended:
        return table
    table = pa.concat_tables([table, _parse("\n".join([*mended.values(), ""]).encode(), line, path, header, options)])
    return table.take(np.argsort(np.r_[np.delete(np.arange(len(table)), list(mended)), list(mended)]))


def _refuse_swallowed_rows(path: Path, batch: pa.RecordBatch) -> None:
    """In a TSV file that was written without quoting, two stray quotation marks make one cell of the rows between.

    Such a cell has a row's worth of tabs for each of its line breaks, and its first line has the rest of its own row.
    """
    for place, cells in enumerate(batch.columns, 1):
        cells = cells.filter(pc.match_substring_regex(cells, r"[\r\n]"))
        n_breaks = np.asarray(pc.count_substring_regex(cells, r"[\r\n]+"))
        n_tabs = np.asarray(pc.count_substring(cells, "\t"))
        first_lines = pc.replace_substring_regex(cells, r"(?s)[\r\n].*", "")
        fits = np.asarray(pc.count_substring(first_lines, "\t")) == batch.num_columns - place
        if len(suspects := cells.filter(fits & (n_tabs == n_breaks * (batch.num_columns - 1)))):
            raise ValueError(
                f"{path} has a quoted cell that could be several rows: {suspects[0].as_py()!r:.80}. "
                f"{_NO_QUOTES} If it is one cell, pass --quotes."
            )


def leading_rows(data: bytes, separator: bytes, quotes: bool) -> tuple[bytes, int]:
    """The whole rows that `data` starts with, fit for Arrow, and where they end. A faulty quote ends them."""
    end = _line_start(data, len(data))
    if not quotes or b'"' not in data:
        return data[:end], end
    chars = np.frombuffer(data, np.uint8, end)
    marks = np.flatnonzero(chars == ord('"'))
    is_edge = np.isin(np.arange(256), list(separator + b'"\r\n'))
    # Before the first byte, index -1 finds a line break.
    if not (is_edge.take(chars.take(marks[::2] - 1)).all() and is_edge.take(chars.take(marks[1::2] + 1)).all()):
        return _by_grammar(data, re.escape(separator))
    # Quotes open and close cells by turns, so a line break after an odd number of them is inside a cell.
    while (before := marks.searchsorted(end)) % 2:
        end = _line_start(data, marks[before - 1])
    return data[:end], end


def _line_start(data: bytes, place: int) -> int:
    feed = data.rfind(b"\n", 0, place) + 1
    return max(feed, data.rfind(b"\r", feed, place) + 1)


def _by_grammar(data: bytes, separator: bytes) -> tuple[bytes, int]:
    """The slower way, for text with a quote inside a bare cell (5" pipe), or with spaces around a quoted one."""
    edge = rb"%b\r\n" % separator
    quoted = rb"(?:(?<![^%b])|(?<=%b ))%b *+(?=[%b])" % (edge, separator, _QUOTED, edge)
    bare = rb'(?<=[^%b])(?<!%b )"' % (edge, separator)
    # Either many rows with no quote, or one row with some.
    rows = re.match(rb'(?:[^"]*[\r\n]|(?:[^"\r\n]*+(?:%b|%b))++[^"\r\n]*+[\r\n])*+' % (quoted, bare), data)
    whole = rows[0] if rows else b""
    if separator != re.escape(b" ") and (b' "' in whole or b'" ' in whole):  # Arrow would keep those as text.
        return re.sub(rb"(?:(?<![^%b])|(?<=%b) )(%b) *+" % (edge, separator, _QUOTED), rb"\1", whole), len(whole)
    return whole, len(whole)
