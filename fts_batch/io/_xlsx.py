"""A workbook's sheet as Arrow batches of text, as if it had been saved as CSV."""

import contextlib
import datetime
import itertools
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from fts_batch.io._names import (
    ROWS_ABOVE_HEADER,
    ReadOptions,
    Wanted,
    count_found,
    is_header,
    matching_names,
    require_header,
)

_EXACT_NUMBERS = 1e15  # Excel keeps 15 digits.


def xlsx_batches(path: Path, wanted: Mapping[str, Wanted], options: ReadOptions, size: int) -> Iterator[pa.RecordBatch]:
    import openpyxl

    with path.open("rb") as file:
        with _parsing(path):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        names, rows = _table_in(book, path, wanted, options)
        require_header(names, wanted, path)
        yield pa.record_batch([pa.array([], pa.string())] * len(names), names)
        while some := list(islice(rows, min(size, 1 << 14))):
            if wide := next((row for row in some if len(row) > len(names)), None):
                raise ValueError(f"{path} has a cell past the last named column, in {wide!r:.80}. Name that column.")
            cells = itertools.zip_longest(names, *some)
            yield pa.record_batch(
                [pa.array([cell or None for cell in in_column[1:]], pa.string()) for in_column in cells], names
            )


def _table_in(
    book: Any, path: Path, wanted: Mapping[str, Wanted], options: ReadOptions
) -> tuple[list[str], Iterator[list[str]]]:
    """The names and the rows of the sheet that was asked for, or else of the one that has the wanted columns."""
    titles = [sheet.title for sheet in book.worksheets if options.sheet or sheet.sheet_state == "visible"]
    tables = {}
    for title in matching_names(titles, options.sheet) if options.sheet else titles:
        rows = _rows(book[title], path)
        if any(top := list(islice(rows, ROWS_ABOVE_HEADER))):
            if options.columns:
                names, first = list(options.columns), int(is_header(top[0], options.columns))
            else:
                names = max(filter(None, top), key=lambda row: count_found(row, wanted))
                first = top.index(names) + 1
                names = names + [""] * (max(map(len, top[first - 1 :])) - len(names))
            tables[title] = names, itertools.chain(top[first:], rows)
    if not tables:
        lacking = f"no rows in a sheet {options.sheet!r}" if options.sheet else "only empty sheets"
        raise ValueError(f"{path} has {lacking}; its sheets are {titles!r:.300}.")
    found = {title: count_found(names, wanted) for title, (names, _) in tables.items()}
    best = [title for title in found if found[title] == max(found.values())]
    if len(best) > 1 and found[best[0]]:
        raise ValueError(f"{path} has such a table in each of the sheets {best!r:.300}. Choose one with --sheet.")
    return tables[best[0]]


def _rows(sheet: Any, path: Path) -> Iterator[list[str]]:
    """Each row, up to its last cell that is filled."""
    sheet.reset_dimensions()  # Some programs state too small a size.
    with _parsing(path):
        for row in sheet.iter_rows():
            cells = [_text(cell) for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            yield cells


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, float) and abs(value) >= _EXACT_NUMBERS:
        return f"{value:.14E}"  # Its last digits are lost, so it must not pass for an id.
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return str(int(value)).zfill(len(cell.number_format) if set(cell.number_format) == {"0"} else 0)
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, str):  # The format escapes control characters, and openpyxl leaves them so.
        return re.sub("_x(00[01][0-9A-F])_", lambda code: chr(int(code[1], 16)), value)
    return "" if value is None else str(value)


@contextlib.contextmanager
def _parsing(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # openpyxl lets through whatever its zip and XML readers raise.
        raise ValueError(
            f"{path} is not a whole xlsx file ({error!s:.200}). Save it again, with no password."
        ) from error
