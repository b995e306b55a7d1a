"""How a frame's column of text becomes a checked Arrow array."""

from collections.abc import Hashable, Iterable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import factorize
from fts_batch._runtime import Array, brief, type_name
from fts_batch._tables._arrow import decoded, encoded, is_list, to_arrow, without_views
from fts_batch._tables._errors import ColumnError, ColumnTypeError

# A string per row, or a list of strings per row. Neither has nulls.
Texts: TypeAlias = pa.LargeStringArray | pa.LargeListArray

_TEXT = pa.large_string()
_TEXT_LIST = pa.large_list(_TEXT)


def column(frame: Any, name: Hashable, what: str, parameter: str | None, copy: bool = True) -> pd.Series:
    """One column of the frame that the caller knows as `what`, chosen through `parameter`.

    Without `copy`, string views are left for `Ids.find` and `distinct_texts` to copy a little at a time.
    """
    if not isinstance(frame, pd.DataFrame):
        remedy = " Call .compute() on it." if hasattr(frame, "__dask_graph__") else ""
        raise TypeError(f"{what} must be a pandas, Polars or Arrow table; got {type_name(frame)}.{remedy}")
    if name not in frame.columns:
        raise ValueError(
            f"{what} has no column {name!r}; its columns are {list(frame.columns)!r:.500}. "
            + (f"Rename one, or name it in {parameter}." if parameter else "Rename one.")
            + (" A run has its queries with keep=True." if name == "query" and "rank" in frame.columns else "")
        )
    if isinstance(values := frame[name], pd.DataFrame):
        raise ValueError(f"{what} has {values.shape[1]} columns named {name!r}; rename or drop all but one.")
    return values if not copy and text_chunks(values) is not None else without_views(values)


def require_no_clash(
    added: Iterable[Any], present: Iterable[Any], what: Any, remedy: str = "Rename or drop it."
) -> None:
    """The one guard against a result's column taking the place of a user's."""
    new = set(added)
    if clash := [name for name in present if name in new]:
        raise ValueError(f"{what} has a column {brief(clash[0])} already, and so has the result. {remedy}")


def text_chunks(values: pd.Series) -> pa.ChunkedArray | None:
    """A column of Arrow strings in any layout, if it is one and none is missing."""
    if isinstance(values.array, pd.arrays.ArrowExtensionArray):
        chunks = values.array.__arrow_array__()
        return chunks if chunks.type in (pa.string(), _TEXT, pa.string_view()) and not chunks.null_count else None
    return None


def row_label(values: pd.Series, position: int) -> str:
    """How an error names a row: by its label in the frame's index."""
    return f"row {brief(values.index[position : position + 1].tolist()[0])}"


def arrow_strings(values: pd.Series | pd.Index) -> pa.LargeStringArray:
    """A column known to hold only strings and missing values, with the missing ones empty."""
    array = to_arrow(values, _TEXT) if values.dtype == object else to_arrow(values.astype(_wide(values.dtype)))
    return _filled(array.cast(_TEXT), "")


def is_strings(values: pd.Series | pd.Index) -> bool:
    """Whether every value that is not missing is a string."""
    if isinstance(values.dtype, pd.ArrowDtype):
        return values.dtype.pyarrow_dtype in (pa.string(), _TEXT)
    return pd.api.types.infer_dtype(values, skipna=True) == "string"


def texts_of(values: pd.Series, lists_hold_tokens: bool = True) -> Texts:
    """The column's text, with missing cells empty. A string among lists is one value, or else split into tokens."""
    values = decoded(without_views(values))
    try:
        if isinstance(values.dtype, pd.CategoricalDtype) and values.notna().any():
            used = values.cat.remove_unused_categories()
            if is_strings(used.cat.categories):
                codes = used.cat.codes.to_numpy()
                return _filled(arrow_strings(used.cat.categories).take(pa.array(codes, mask=codes < 0)), "")
        elif is_strings(values):
            return arrow_strings(values)
        elif values.isna().all():
            return pa.repeat(pa.scalar("", _TEXT), len(values))
        elif isinstance(values.dtype, pd.ArrowDtype) and _is_text_list(values.dtype.pyarrow_dtype):
            return _without_nulls(to_arrow(values).cast(_TEXT_LIST))
    except UnicodeError:
        pass  # The cell-by-cell reading below finds the row to name.
    return _cell_by_cell(values, lists_hold_tokens)


def distinct_texts(values: pd.Series, n_jobs: int | None) -> tuple[Array, Texts]:
    """A code for each row, and the texts that the codes stand for, so that repeats are analysed once."""
    if (parts := encoded(values)) is not None and is_strings(parts[1]):
        codes, n_values = parts[0].astype(np.intp), len(parts[1])
        is_used, recoded = np.zeros(n_values + 1, bool), np.zeros(n_values + 1, np.int32)  # The last is for code -1.
        is_used[codes] = True
        used = np.flatnonzero(is_used)
        given = parts[1].array.take(np.where(used < n_values, used, -1), allow_fill=True)
        recoded[used], texts = factorize(texts_of(pd.Series(given, name=values.name)), n_jobs)  # Missing equals "".
        return recoded[codes], texts
    texts = texts_of(values)
    if texts.type == _TEXT:
        return factorize(texts, n_jobs)
    # No UTF-8 text holds the byte 0xff, so joining on it keeps different lists apart.
    joined = pc.binary_join(texts.cast(pa.large_list(pa.large_binary())), pa.scalar(b"\xff", pa.large_binary()))
    codes, _ = factorize(joined, n_jobs)
    return codes, texts.take(first_rows(codes))


def first_rows(codes: Array) -> Array:
    """Where each code first stands, given codes that are numbered in order of appearance."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))


def _wide(dtype: Any) -> Any:
    """Chunks with 32-bit offsets cannot be joined past 2 GB, so they are widened first."""
    return pd.ArrowDtype(_TEXT) if isinstance(dtype, pd.ArrowDtype) else dtype


def _filled(array: pa.Array, empty: Any) -> pa.Array:
    return array.fill_null(pa.scalar(empty, array.type)) if array.null_count else array


def _is_text_list(kind: pa.DataType) -> bool:
    return is_list(kind) and kind.value_type in (pa.string(), _TEXT)


def _without_nulls(lists: pa.LargeListArray) -> pa.LargeListArray:
    lists = _filled(lists, [])
    return pa.LargeListArray.from_arrays(lists.offsets, _filled(lists.values, ""))


def _cell_by_cell(values: pd.Series, splits: bool) -> Texts:
    """Read a column of Python objects: lists of strings, perhaps mixed with strings, or something wrong."""
    cells = []
    for position, cell in enumerate(values.tolist()):
        if splits and isinstance(cell, str):
            cell = cell.split()
        items = cell if isinstance(cell, list | tuple | set | frozenset | np.ndarray) else [cell]
        try:
            "".join(items).encode()
        except (TypeError, UnicodeError):
            items = [item for item in items if _is_text(item, values, position)]
        cells.append(items)
    return pa.array(cells, _TEXT_LIST)


def _is_text(item: Any, values: pd.Series, position: int) -> bool:
    """True for text and False for a missing value. Anything else is an error."""
    if pd.api.types.is_scalar(item) and pd.isna(item):
        return False
    if isinstance(item, str) and item == item.encode(errors="replace").decode():
        return True
    where = f"Column {values.name!r}, {row_label(values, position)}"
    if isinstance(item, str):
        raise ColumnError(f"{where}: {brief(item)} is not valid Unicode. Read the text in its right encoding.")
    remedy = '.str.decode("utf-8")' if isinstance(item, bytes) else '.astype("string")'
    raise ColumnTypeError(
        f"{where}: {brief(item)} is {type(item).__name__}, not text. "
        f"Cells must be strings or lists of strings; convert the column with {remedy}."
    )
