"""CSV and TSV as Arrow batches, with every cell as it was typed.

The header is found first. The rest is cut into blocks of whole rows, and Arrow parses each block. The blocks are cut
here because Arrow's own streaming reader accepts a quote that is never closed, and can lose a line break that lies
across two blocks.
"""

import contextlib
import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fts_batch._storage import AnyPath
from fts_batch.io._files import (
    HEADER_SEARCH_ROWS,
    MAX_ROW_BYTES,
    ReadOptions,
    WantedColumns,
    count_found,
    format_of,
    is_header,
    require_header,
    utf8_blocks,
)

_BLOCK_BYTES = 1 << 23
# The separators to try, in order of preference.
_SEPARATORS = ",\t;|"
_SEPARATORS_WITHOUT_HEADER = "\t,;| "
_LINE = re.compile(rb"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]++")
_QUOTED_CELL = rb'"[^"]*+(?:""[^"]*+)*+"'
_NO_QUOTES_REMEDY = "If quotation marks are plain text in this file, pass --no-quotes."


class Header(NamedTuple):
    """A file's column names and separator. Its rows start after `n_lines` lines, which are `n_bytes` bytes."""

    names: list[str]
    separator: str
    n_lines: int
    n_bytes: int


class _HeaderCandidate(NamedTuple):
    """A row near the top of a file, as one separator splits it. It covers ``lines[start:stop]``."""

    cells: list[str]
    separator: str
    start: int
    stop: int


def csv_batches(path: AnyPath, wanted: WantedColumns, options: ReadOptions) -> Iterator[pa.RecordBatch]:
    """An empty batch that has the columns, and then the rows. Every column is text."""
    with utf8_blocks(path, options.encoding, _BLOCK_BYTES) as blocks:
        first_block = next(blocks)
        header = find_header(first_block, path, wanted, options)
        names = header.names
        require_header(names, wanted, path)
        yield pa.record_batch([pa.array([], pa.string())] * len(names), names)

        quotes = options.quotes is not False
        is_tsv = header.separator == "\t" or _is_named_tsv(path, options)
        may_join_rows = is_tsv and options.quotes is None
        has_space_after_separator = len(names) > 1 and all(name.startswith(" ") for name in names[1:])  # "a, b, c"

        body = itertools.chain([first_block[header.n_bytes :]], blocks)
        for first_line, rows in _blocks_of_whole_rows(body, path, header, quotes):
            for batch in _parse(rows, first_line, path, header, quotes).to_batches():
                if may_join_rows and b'"' in rows:
                    _refuse_joined_rows(path, batch)
                if has_space_after_separator:
                    batch = pa.record_batch([pc.utf8_ltrim(cells, " ") for cells in batch], names)
                yield batch


def find_header(first_block: bytes, path: AnyPath, wanted: WantedColumns, options: ReadOptions) -> Header:
    """The row that names the most of the wanted columns, unless the user has named the columns."""
    raw_lines = [line[0] for line in itertools.islice(_LINE.finditer(first_block), 2 * HEADER_SEARCH_ROWS)]
    # The block may end inside a character, so only the lines up to the header's end must decode. That is checked below.
    lines = [line.decode(errors="replace") for line in raw_lines]
    if lines and "\0" in lines[0]:  # The file is binary, or UTF-16.
        raise UnicodeError

    candidates = _header_candidates(lines, options)
    if options.columns:
        default_separator = "\t" if _is_named_tsv(path, options) else ","
        header = _given_header(list(options.columns), candidates, default_separator)
    elif candidates:
        # Of the rows with equally many wanted columns, the highest wins, and then the split with the most cells.
        header = max(candidates, key=lambda row: (count_found(row.cells, wanted), -row.start, len(row.cells)))
    else:
        raise ValueError(f"{path} is empty, or has no header row that names its columns. See --names.")

    head = b"".join(raw_lines[: header.stop])
    head.decode()
    return Header(names=header.cells, separator=header.separator, n_lines=header.stop, n_bytes=len(head))


def _header_candidates(lines: list[str], options: ReadOptions) -> list[_HeaderCandidate]:
    """Each row that is not blank, split by each separator."""
    separators = _SEPARATORS_WITHOUT_HEADER if options.columns else _SEPARATORS
    quoting: Any = csv.QUOTE_NONE if options.columns and options.quotes is False else csv.QUOTE_MINIMAL
    candidates = []
    for start, line in enumerate(lines[:HEADER_SEARCH_ROWS]):
        if not line.strip():
            continue
        for separator in separators:
            reader = csv.reader(lines[start:], delimiter=separator, quoting=quoting)
            with contextlib.suppress(csv.Error):  # A cell that is too long for the csv module is no column name.
                cells = next(reader)
                candidates.append(_HeaderCandidate(cells, separator, start=start, stop=start + reader.line_num))
    return candidates


def _given_header(names: list[str], candidates: list[_HeaderCandidate], default_separator: str) -> _HeaderCandidate:
    """The separator is the one that gives the first row a cell per name. That row is skipped if it repeats them."""
    for row in candidates:
        if row.start == candidates[0].start and len(row.cells) == len(names):
            stop = row.stop if is_header(row.cells, names) else 0
            return _HeaderCandidate(names, row.separator, start=0, stop=stop)
    return _HeaderCandidate(names, default_separator, start=0, stop=0)


def _is_named_tsv(path: AnyPath, options: ReadOptions) -> bool:
    return (format_of(path) or options.stdin_format) == "tsv"


# Cutting blocks at the ends of rows


def _blocks_of_whole_rows(
    blocks: Iterable[bytes], path: AnyPath, header: Header, quotes: bool
) -> Iterator[tuple[int, bytes]]:
    """Blocks that end where a row ends and whose quotes all close, each after the number of its first line."""
    line = header.n_lines + 1
    rest = b""
    for block in itertools.chain(blocks, [None]):
        is_last = block is None
        data = rest + (b"\n" if block is None else block)  # The file's last row may lack its line break.
        rows, end = _leading_rows(data, header.separator.encode(), quotes)
        if rows:
            yield line, rows
        line += _count_lines(rows)
        rest = data[end:]

        if len(rest) > MAX_ROW_BYTES or (rest and is_last):
            where = f"{path}, line {line} ({rest[:80].decode(errors='replace').strip()!r})"
            if not quotes or b'"' not in rest[:MAX_ROW_BYTES]:
                raise ValueError(f"{where} is longer than 16 MiB. Use Parquet.")
            other_cause = "" if is_last else ", or the row is longer than 16 MiB"
            raise ValueError(
                f"{where}: a quote does not close at the end of its cell{other_cause}. {_NO_QUOTES_REMEDY}"
            )


def _leading_rows(data: bytes, separator: bytes, quotes: bool) -> tuple[bytes, int]:
    """The whole rows at the start of `data`, ready for Arrow, and the offset of their end. A faulty quote ends them."""
    end = _line_start(data, len(data))
    if not quotes or b'"' not in data:
        return data[:end], end

    # In regular CSV, quotes open and close cells by turns, and each stands at a cell's edge or beside another quote.
    chars = np.frombuffer(data, np.uint8, end)
    quote_offsets = np.flatnonzero(chars == ord('"'))
    is_edge = np.isin(np.arange(256), list(separator + b'"\r\n'))
    before_opening = chars.take(quote_offsets[::2] - 1)  # For the first byte, index -1 finds the final line break.
    after_closing = chars.take(quote_offsets[1::2] + 1)
    if not (is_edge.take(before_opening).all() and is_edge.take(after_closing).all()):
        return _leading_rows_by_regex(data, re.escape(separator))

    # A line break after an odd number of quotes is inside a cell, so step back to the line that opens the cell.
    while (n_quotes := quote_offsets.searchsorted(end)) % 2:
        end = _line_start(data, quote_offsets[n_quotes - 1])
    return data[:end], end


def _leading_rows_by_regex(data: bytes, separator: bytes) -> tuple[bytes, int]:
    """The slower way, for text with a quote inside an unquoted cell (5" pipe), or with spaces around a quoted cell."""
    edge = rb"%b\r\n" % separator
    quoted_cell = rb"(?:(?<![^%b])|(?<=%b ))%b *+(?=[%b])" % (edge, separator, _QUOTED_CELL, edge)
    literal_quote = rb'(?<=[^%b])(?<!%b )"' % (edge, separator)
    rows_without_quotes = rb'[^"]*[\r\n]'
    row_with_quotes = rb'(?:[^"\r\n]*+(?:%b|%b))++[^"\r\n]*+[\r\n]' % (quoted_cell, literal_quote)
    match = re.match(rb"(?:%b|%b)*+" % (rows_without_quotes, row_with_quotes), data)
    rows = match[0] if match else b""
    end = len(rows)

    # Arrow would keep the spaces around a quoted cell as text.
    if separator != re.escape(b" ") and (b' "' in rows or b'" ' in rows):
        padded_cell = rb"(?:(?<![^%b])|(?<=%b) )(%b) *+" % (edge, separator, _QUOTED_CELL)
        rows = re.sub(padded_cell, rb"\1", rows)
    return rows, end


def _line_start(data: bytes, offset: int) -> int:
    """The offset at which the line that holds `offset` starts."""
    after_line_feed = data.rfind(b"\n", 0, offset) + 1
    after_carriage_return = data.rfind(b"\r", after_line_feed, offset) + 1
    return max(after_line_feed, after_carriage_return)


def _count_lines(data: bytes) -> int:
    n_line_feeds = int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))
    return n_line_feeds or data.count(b"\r")


# Parsing a block


def _parse(rows: bytes, first_line: int, path: AnyPath, header: Header, quotes: bool) -> pa.Table:
    """A row may be blank, or have extra separators at its end. Any other that does not fit the header is an error."""
    n_columns = len(header.names)
    separator = header.separator
    repaired: dict[int, str] = {}  # The text of each repaired row, by its position in the block.
    invalid = []

    def handle_invalid_row(row: Any) -> str:
        n_extra = row.actual_columns - n_columns
        if n_extra > 0 and row.text.endswith(separator * n_extra):
            repaired[row.number - 1] = row.text[:-n_extra] or " "  # Arrow would skip an empty line.
        elif not row.text.replace(separator, "").strip():
            repaired[row.number - 1] = separator * (n_columns - 1)
        else:
            invalid.append(row)
            return "error"
        return "skip"

    if not rows.isascii():
        rows.decode()  # UTF-8 is checked first, since Arrow cannot pass the handler a row that is not text.
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(b"\n" + rows),  # Without the line break, Arrow would strip a U+FEFF from the first cell.
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(rows) + 2, column_names=header.names),
            pyarrow.csv.ParseOptions(
                delimiter=separator, quote_char='"' if quotes else False, invalid_row_handler=handle_invalid_row
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(header.names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid as error:
        if not invalid:
            raise ValueError(f"{path} could not be read after line {first_line}: {error}") from error
        row = invalid[0]
        line = first_line + _lines_before(row.text, rows)
        raise ValueError(
            f"{path}, line {line} ({row.text!r:.80}) has {row.actual_columns} cells for {n_columns} columns. "
            f"Mend it, and quote any cell with {separator!r}."
        ) from None
    if not repaired:
        return table

    # Arrow skipped the repaired rows, so they are parsed on their own and put back in their places.
    repaired_rows = "".join(f"{text}\n" for text in repaired.values()).encode()
    table = pa.concat_tables([table, _parse(repaired_rows, first_line, path, header, quotes)])
    repaired_positions = list(repaired)
    other_positions = np.delete(np.arange(len(table)), repaired_positions)
    return table.take(np.argsort(np.concatenate([other_positions, repaired_positions])))


def _lines_before(row: str, rows: bytes) -> int:
    """Arrow numbers rows, and a row may have several lines, so the row is looked up by its text."""
    match = re.search(rb"(?<![^\r\n])%b[\r\n]" % re.escape(row.encode()), rows)
    return _count_lines(rows[: match.start()]) if match else 0


def _refuse_joined_rows(path: AnyPath, batch: pa.RecordBatch) -> None:
    """In a TSV file that was written without quoting, two stray quotation marks make one cell of the rows between.

    Such a cell has a row's worth of tabs for each of its line breaks, and its first line has the rest of its own row.
    """
    tabs_per_row = batch.num_columns - 1
    for position, cells in enumerate(batch.columns):
        multiline = cells.filter(pc.match_substring_regex(cells, r"[\r\n]"))
        n_breaks = np.asarray(pc.count_substring_regex(multiline, r"[\r\n]+"))
        n_tabs = np.asarray(pc.count_substring(multiline, "\t"))
        first_lines = pc.replace_substring_regex(multiline, r"(?s)[\r\n].*", "")
        completes_its_row = np.asarray(pc.count_substring(first_lines, "\t")) == tabs_per_row - position
        suspects = multiline.filter(completes_its_row & (n_tabs == n_breaks * tabs_per_row))
        if len(suspects):
            raise ValueError(
                f"{path} has a quoted cell that could be several rows: {suspects[0].as_py()!r:.80}. "
                f"{_NO_QUOTES_REMEDY} If it is one cell, pass --quotes."
            )
