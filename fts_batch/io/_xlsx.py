"""A workbook's sheet as Arrow batches of text, as if it had been saved as CSV; and batches as a workbook."""

import contextlib
import datetime
import functools
import itertools
import json
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fts_batch.io._json import duckdb_connection
from fts_batch.io._lines import as_texts
from fts_batch.io._names import (
    ROWS_ABOVE_HEADER,
    ReadOptions,
    Wanted,
    count_found,
    is_header,
    is_unnamed_index,
    matching_names,
    require_header,
)

_EXACT_NUMBERS = 1e15  # Excel keeps 15 digits.
_MOST_ROWS = 1 << 20
_MOST_COLUMNS = 1 << 14
_LONGEST_TEXT = 32_767
_UNSAVED = "\0a formula in "  # It stands in for such a cell until its sheet is known to be the one that is read.


# The key, in a batch's metadata, of the columns in which digits were typed as text.
TYPED_AS_TEXT = b"fts_batch.typed_as_text"


class _Digits(str):
    """A cell that the workbook holds as text, though it looks like a number."""


def xlsx_batches(path: Path, wanted: Mapping[str, Wanted], options: ReadOptions, size: int) -> Iterator[pa.RecordBatch]:
    import openpyxl

    with path.open("rb") as file:
        with _parsing(path):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        formulas = functools.cache(lambda: openpyxl.load_workbook(file, read_only=True, keep_links=False))
        names, rows = _table_in(book, formulas, path, wanted, options)
        _require_values([names], path)
        require_header(names, wanted, path)
        yield pa.record_batch([pa.array([], pa.string())] * len(names), names)
        while some := list(islice(rows, min(size, 1 << 14))):
            if wide := next((row for row in some if len(row) > len(names)), None):
                raise ValueError(f"{path} has a cell past the last named column, in {wide!r:.80}. Name that column.")
            _require_values(some, path)
            cells = itertools.zip_longest(names, *some)
            columns = [in_column[1:] for in_column in cells]
            codes = [name for name, own in zip(names, columns, strict=True) if _Digits in set(map(type, own))]
            arrays = [pa.array([cell or None for cell in own], pa.string()) for own in columns]
            yield pa.record_batch(arrays, names, metadata={TYPED_AS_TEXT: json.dumps(codes)})


def _require_values(rows: list[list[str]], path: Path) -> None:
    if unsaved := next((cell for row in rows for cell in row if cell.startswith(_UNSAVED)), None):
        raise ValueError(
            f"{path} has {unsaved[1:]} with no saved value. Open and save the workbook in a spreadsheet. If "
            "the cell is text that starts with =, write the table as CSV or Parquet instead."
        )


def _table_in(
    book: Any, formulas: Callable[[], Any], path: Path, wanted: Mapping[str, Wanted], options: ReadOptions
) -> tuple[list[str], Iterator[list[str]]]:
    """The names and the rows of the sheet that was asked for, or else of the one that has the wanted columns."""
    titles = [sheet.title for sheet in book.worksheets if options.sheet or sheet.sheet_state == "visible"]
    tables = {}
    for title in matching_names(titles, options.sheet) if options.sheet else titles:
        rows = _rows(book[title], formulas, path)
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


def _rows(sheet: Any, formulas: Callable[[], Any], path: Path) -> Iterator[list[str]]:
    """Each row, up to its last cell that is filled. A second reading tells a formula with no value from a blank."""
    sheet.reset_dimensions()  # Some programs state too small a size.
    typed = None
    with _parsing(path):
        for number, row in enumerate(sheet.iter_rows()):
            cells = [_text(cell) for cell in row]
            if blanks := [place for place, cell in enumerate(row) if _may_be_formula(cell)]:
                if typed is None:
                    (second := formulas()[sheet.title]).reset_dimensions()
                    typed = enumerate(second.iter_rows())
                as_typed = next(same for other, same in typed if other == number)
                for place in (place for place in blanks if as_typed[place].data_type == "f"):
                    cells[place] = _UNSAVED + row[place].coordinate
            while cells and not cells[-1]:
                cells.pop()
            yield cells


def _may_be_formula(cell: Any) -> bool:
    return cell.value is None and cell.data_type == "n" and hasattr(cell, "coordinate")


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, int | float) and abs(value) >= _EXACT_NUMBERS:
        return f"{value:.14E}"  # Its last digits are lost, so it must not pass for an id.
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return str(int(value)).zfill(len(cell.number_format) if set(cell.number_format) == {"0"} else 0)
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, str) and re.fullmatch(r"-?[\d.]+", value):
        return _Digits(value)
    if isinstance(value, str):  # The format escapes control characters, and openpyxl leaves them so.
        return re.sub("_x(00[01][0-9A-Fa-f]|005[Ff])_", lambda code: chr(int(code[1], 16)), value)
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


@contextlib.contextmanager
def xlsx_writer(sink: Any, schema: pa.Schema) -> Iterator[Callable[[pa.RecordBatch], None]]:
    """Text is written as text, so a spreadsheet runs none of it as a formula."""
    import openpyxl

    names = [name for name in schema.names if not is_unnamed_index(name)]
    batches: list[pa.RecordBatch] = []

    def gather(batch: pa.RecordBatch) -> None:
        """Writing is slow, so it starts only once all the rows are known to fit."""
        batches.append(batch.select(names))
        if 1 + sum(map(len, batches)) > _MOST_ROWS or len(names) > _MOST_COLUMNS:
            raise ValueError(
                f"An xlsx sheet holds {_MOST_ROWS:,} rows and {_MOST_COLUMNS:,} columns, and the result has more. "
                "Write Parquet or CSV."
            )
        for texts in (array for array in batch.columns if array.type in (pa.string(), pa.large_string())):
            for text in texts.filter(pc.greater(pc.utf8_length(texts), _LONGEST_TEXT))[:1]:
                _require_short(text.as_py())

    yield gather
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell_of(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        _require_short(value)
        cell = openpyxl.cell.WriteOnlyCell(
            sheet, re.sub("[\0-\b\v-\x1f]|_(?=x[0-9A-Fa-f]{4})", lambda sign: f"_x{ord(sign[0]):04X}_", value)
        )
        cell.data_type = "s"
        return cell

    with duckdb_connection() as duck, tempfile.TemporaryFile() as whole:
        try:
            sheet.append(list(map(cell_of, names)))
            for batch in batches:
                for row in zip(*(_cell_values(lambda: duck, array) for array in batch.columns), strict=True):
                    sheet.append(list(map(cell_of, row)))
        finally:
            book.save(whole)  # This also removes openpyxl's own temporary file.
        whole.seek(0)
        shutil.copyfileobj(whole, sink)


def _require_short(text: str) -> None:
    if len(text) > _LONGEST_TEXT:
        raise ValueError(f"An xlsx cell holds {_LONGEST_TEXT:,} characters, less than {text!r:.60}. Write Parquet.")


def _cell_values(duck: Any, array: pa.Array) -> list[Any]:
    """What a spreadsheet cannot hold exactly as a number or a flag is written as text."""
    (texts,), kind = as_texts(duck, [array]), array.type
    if kind == pa.bool_():
        return array.to_pylist()
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        return texts.to_pylist()
    return [
        text if text is None or not abs(float(text)) < _EXACT_NUMBERS else float(text) for text in texts.to_pylist()
    ]
