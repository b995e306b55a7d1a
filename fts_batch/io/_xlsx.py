"""A workbook's sheet as Arrow batches of text, as if it had been saved as CSV."""

import contextlib
import datetime
import functools
import itertools
import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from fts_batch._storage import STORE_ERRORS, AnyPath
from fts_batch.io._files import (
    HEADER_SEARCH_ROWS,
    ReadOptions,
    WantedColumns,
    count_found,
    is_header,
    matching_names,
    require_header,
)

# Excel keeps 15 digits, so it holds an integer exactly only below this size.
EXCEL_EXACT_LIMIT = 1e15
# Under this key, a batch's metadata lists the columns in which digits were typed as text.
TEXT_COLUMNS_KEY = b"fts_batch.typed_as_text"
_MAX_BATCH_ROWS = 1 << 14


class _DigitsAsText(str):
    """A cell that the workbook holds as text, though it looks like a number."""


class _UnsavedFormula(str):
    """The address of a formula whose value was not saved. That is an error only in the sheet that is chosen."""


class _SheetTable(NamedTuple):
    names: list[str]
    rows: Iterator[list[str]]


def xlsx_batches(
    path: AnyPath, wanted: WantedColumns, options: ReadOptions, batch_rows: int
) -> Iterator[pa.RecordBatch]:
    """An empty batch that has the columns, and then the rows."""
    import openpyxl

    with path.open("rb") as file:
        open_book = functools.partial(openpyxl.load_workbook, file, read_only=True, keep_links=False)
        with _format_errors(path):
            book = open_book(data_only=True)
        book_of_formulas = functools.cache(open_book)
        names, rows = _choose_table(book, book_of_formulas, path, wanted, options)
        _refuse_unsaved_formulas([names], path)
        require_header(names, wanted, path)
        yield pa.record_batch([pa.array([], pa.string())] * len(names), names)
        while some_rows := list(itertools.islice(rows, min(batch_rows, _MAX_BATCH_ROWS))):
            yield _record_batch(names, some_rows, path)


def _record_batch(names: list[str], rows: list[list[str]], path: AnyPath) -> pa.RecordBatch:
    for row in rows:
        if len(row) > len(names):
            raise ValueError(f"{path} has a cell past the last named column, in {row!r:.80}. Name that column.")
    _refuse_unsaved_formulas(rows, path)

    arrays = []
    text_columns = []
    for name, *cells in itertools.zip_longest(names, *rows):
        arrays.append(pa.array([cell or None for cell in cells], pa.string()))
        if _DigitsAsText in set(map(type, cells)):
            text_columns.append(name)
    return pa.record_batch(arrays, names, metadata={TEXT_COLUMNS_KEY: json.dumps(text_columns)})


def _refuse_unsaved_formulas(rows: list[list[str]], path: AnyPath) -> None:
    for cell in itertools.chain.from_iterable(rows):
        if isinstance(cell, _UnsavedFormula):
            raise ValueError(
                f"{path} has a formula in {cell} with no saved value. Open and save the workbook in a spreadsheet. If "
                "the cell is text that starts with =, write the table as CSV or Parquet instead."
            )


def _choose_table(
    book: Any, book_of_formulas: Callable[[], Any], path: AnyPath, wanted: WantedColumns, options: ReadOptions
) -> _SheetTable:
    """The table in the sheet that the user named, or else in the visible sheet with the most of the wanted columns."""
    titles = [sheet.title for sheet in book.worksheets if options.sheet or sheet.sheet_state == "visible"]
    candidates = matching_names(titles, options.sheet) if options.sheet else titles
    tables = {}
    for title in candidates:
        table = _find_table(_sheet_rows(book[title], book_of_formulas, path), wanted, options)
        if table is not None:
            tables[title] = table
    if not tables:
        problem = f"no rows in a sheet {options.sheet!r}" if options.sheet else "only empty sheets"
        raise ValueError(f"{path} has {problem}; its sheets are {titles!r:.300}.")

    n_found = {title: count_found(table.names, wanted) for title, table in tables.items()}
    most_found = max(n_found.values())
    best = [title for title in tables if n_found[title] == most_found]
    if len(best) > 1 and most_found:
        raise ValueError(f"{path} has such a table in each of the sheets {best!r:.300}. Choose one with --sheet.")
    return tables[best[0]]


def _find_table(rows: Iterator[list[str]], wanted: WantedColumns, options: ReadOptions) -> _SheetTable | None:
    """A sheet's header and the rows below it, or None if the sheet starts with nothing but empty rows."""
    top_rows = list(itertools.islice(rows, HEADER_SEARCH_ROWS))
    if not any(top_rows):
        return None
    if options.columns:
        names = list(options.columns)
        first_data_row = 1 if is_header(top_rows[0], names) else 0
    else:
        header = max(filter(None, top_rows), key=lambda row: count_found(row, wanted))
        header_row = top_rows.index(header)
        n_columns = max(map(len, top_rows[header_row:]))
        names = header + [""] * (n_columns - len(header))
        first_data_row = header_row + 1
    return _SheetTable(names, itertools.chain(top_rows[first_data_row:], rows))


def _sheet_rows(sheet: Any, book_of_formulas: Callable[[], Any], path: AnyPath) -> Iterator[list[str]]:
    """Each row as text, up to its last cell that is filled.

    Among saved values, a formula that has none looks like a blank cell. Only if there is such a cell is the sheet read
    a second time, with its formulas, to tell the two apart.
    """
    sheet.reset_dimensions()  # Some programs state too small a size.
    formula_rows = None
    with _format_errors(path):
        for number, row in enumerate(sheet.iter_rows()):
            cells = [_cell_text(cell) for cell in row]
            blanks = [position for position, cell in enumerate(row) if _may_be_formula(cell)]
            if blanks:
                if formula_rows is None:
                    formula_sheet = book_of_formulas()[sheet.title]
                    formula_sheet.reset_dimensions()
                    formula_rows = enumerate(formula_sheet.iter_rows())
                formula_row = next(other for other_number, other in formula_rows if other_number == number)
                for position in blanks:
                    if formula_row[position].data_type == "f":
                        cells[position] = _UnsavedFormula(row[position].coordinate)
            while cells and not cells[-1]:
                cells.pop()
            yield cells


def _may_be_formula(cell: Any) -> bool:
    """A cell that the file does not mention at all has no coordinate."""
    return cell.value is None and cell.data_type == "n" and hasattr(cell, "coordinate")


def _cell_text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        if re.fullmatch(r"-?[\d.]+", value):
            return _DigitsAsText(value)
        # The format escapes control characters, and openpyxl leaves them escaped.
        return re.sub("_x(00[01][0-9A-Fa-f]|005[Ff])_", lambda escape: chr(int(escape[1], 16)), value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and abs(value) >= EXCEL_EXACT_LIMIT:
        return f"{value:.14E}"  # The last digits are lost, so the number must not pass for an id.
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        is_zero_padded = set(cell.number_format) == {"0"}  # The format 00000 shows 501 as 00501.
        return str(int(value)).zfill(len(cell.number_format) if is_zero_padded else 0)
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value)


@contextlib.contextmanager
def _format_errors(path: AnyPath) -> Iterator[None]:
    try:
        yield
    except (*STORE_ERRORS, MemoryError):
        raise
    except Exception as error:  # openpyxl lets through whatever its zip and XML readers raise.
        if isinstance(error.__context__, STORE_ERRORS):  # zipfile takes a failed read for a file that is no zip.
            raise error.__context__ from None
        raise ValueError(
            f"{path} is not a whole xlsx file ({error!s:.200}). Save it again, with no password."
        ) from error
