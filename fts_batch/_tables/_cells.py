"""A column whose cells are either texts or weighted terms, and finding the distinct ones."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import Rows, factorize, offsets_of, row_codes, row_numbers
from fts_batch._runtime import LARGEST_PARAMETER, Array, brief
from fts_batch._tables._arrow import is_list, to_arrow, without_views
from fts_batch._tables._columns import Texts, column, distinct_texts, first_rows, row_label, texts_of
from fts_batch._tables._errors import ColumnError, ColumnTypeError

# With a query's weighted terms in one cell, they pass through frames and partitions just as its text would.
WEIGHTED_TERMS = pa.large_list(pa.struct({"term": pa.large_string(), "weight": pa.float64()}))


def weighted_terms(indptr: Array, terms: pa.LargeStringArray, weights: Array) -> pa.LargeListArray:
    entries = pa.StructArray.from_arrays([terms, pa.array(weights, pa.float64())], ["term", "weight"])
    return pa.LargeListArray.from_arrays(pa.array(indptr, pa.int64()), entries)


def is_weighted(cells: pd.Series) -> bool:
    """Whether they are dicts or lists of pairs, in Python or in Arrow. Among objects, the first with content tells."""
    if isinstance(cells.dtype, pd.ArrowDtype):
        kind = cells.dtype.pyarrow_dtype
        return (
            pa.types.is_struct(kind) or pa.types.is_map(kind) or (is_list(kind) and pa.types.is_struct(kind.value_type))
        )
    for cell in cells.to_numpy() if cells.dtype == object else ():
        if isinstance(cell, str | Mapping):
            return isinstance(cell, Mapping)
        if isinstance(cell, list | tuple | np.ndarray) and len(cell):
            return isinstance(cell[0], tuple | Mapping)
    return False


def cell_array(cells: pd.Series, lists_hold_tokens: bool = True) -> Texts:
    """The cells in Arrow: texts, or `WEIGHTED_TERMS`. A missing cell is empty."""
    if not is_weighted(cells):
        return texts_of(cells, lists_hold_tokens)
    if cells.dtype == pd.ArrowDtype(WEIGHTED_TERMS) and not cells.hasnans:
        return _checked(to_arrow(cells), cells)
    try:
        lists = _from_objects(cells.tolist()) if cells.dtype == object else _from_arrow(to_arrow(without_views(cells)))
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise _not_weighted(cells) from error
    return _checked(lists, cells)


def distinct_cells(cells: pd.Series, n_jobs: int | None) -> tuple[Array, Texts]:
    """`distinct_texts` for cells of either kind. Equal dicts are one only if they are one object, as after a merge."""
    if not is_weighted(cells):
        return distinct_texts(cells, n_jobs)
    if cells.dtype == object:
        codes, _ = pd.factorize(np.fromiter(map(id, cells.to_numpy()), np.int64, len(cells)))
        return codes, cell_array(cells.iloc[first_rows(codes)])
    lists = cell_array(cells)
    terms, weights = lists.flatten().flatten()
    rows = Rows(offsets_of(np.diff(lists.offsets)), factorize(terms, n_jobs)[0], weights.to_numpy())
    codes = row_codes(rows).astype(np.int64)
    return codes, lists.take(first_rows(codes))


def distinct_documents(frame: pd.DataFrame, fields: list[str], n_jobs: int | None) -> tuple[Array, pd.DataFrame]:
    """A code for each row's combination of cells in `fields`, and a frame with a row for each code."""
    columns = {field: column(frame, field, "frame", "fields") for field in fields}
    combined = np.zeros(len(frame), np.int64)
    for cells in columns.values():
        codes, distinct = distinct_cells(cells, n_jobs)
        combined, _ = pd.factorize(combined * len(distinct) + codes)
    return combined, pd.DataFrame(columns).iloc[first_rows(combined)].reset_index(drop=True).rename_axis("document")


def _from_objects(cells: list[Any]) -> pa.LargeListArray:
    def entries(cell: Any) -> Any:
        if isinstance(cell, Mapping) and None in cell.values():  # As pandas reads the dicts that it wrote to Parquet.
            return {term: weight for term, weight in cell.items() if weight is not None}
        return list(cell) if isinstance(cell, tuple | np.ndarray) else cell

    return _from_arrow(pa.array(map(entries, cells), pa.map_(pa.large_string(), pa.float64()), from_pandas=True))


def _from_arrow(array: pa.Array) -> pa.LargeListArray:
    """Libraries that have no maps give lists of pairs, or a struct with a field for every term of the column."""
    if pa.types.is_struct(array.type):
        held = [(np.flatnonzero(field.is_valid()), field.drop_null().cast(pa.float64())) for field in array.flatten()]
        rows, weights = (np.concatenate([np.empty(0, int), *(part[side] for part in held)]) for side in (0, 1))
        names = np.repeat(np.arange(len(held)), [len(part[0]) for part in held])
        terms, order = (
            pa.array([field.name for field in array.type], pa.large_string()),
            np.argsort(rows, kind="stable"),
        )
        return weighted_terms(
            offsets_of(np.bincount(rows, minlength=len(array))), terms.take(names[order]), weights[order]
        )
    if pa.types.is_map(array.type):
        array = array.cast(pa.list_(array.type.field(0).type))
    terms, weights = array.flatten().flatten()
    indptr = offsets_of(pc.list_value_length(array).fill_null(0).to_numpy())
    return weighted_terms(indptr, terms.cast(pa.large_string()), np.asarray(weights.cast(pa.float64())))


def _checked(lists: pa.LargeListArray, cells: pd.Series) -> pa.LargeListArray:
    terms, weights = lists.flatten().flatten()
    values = np.asarray(weights)
    if not (is_valid := (values >= 0) & (values <= LARGEST_PARAMETER) & np.asarray(terms.is_valid())).all():
        at = int(is_valid.argmin())
        row = row_label(cells, int(row_numbers(lists.offsets.to_numpy())[at]))
        raise ColumnError(
            f"Column {cells.name!r}, {row}: the term {brief(terms[at].as_py())} has the weight {values[at]}. "
            f"Terms must be text, with weights from 0 to {LARGEST_PARAMETER:g}: drop or clip the others."
        )
    return lists


def _not_weighted(cells: pd.Series) -> TypeError:
    """The first bad cell is found by halving."""
    start, stop = 0, len(cells) if cells.dtype == object else 1
    while stop - start > 1:
        try:
            _from_objects(cells.iloc[start : (middle := (start + stop) // 2)].tolist())
            start = middle
        except (pa.ArrowException, TypeError, ValueError, OverflowError):
            stop = middle
    return ColumnTypeError(
        f"Column {cells.name!r}, {row_label(cells, start)}: {brief(cells.iloc[start])} is not weighted terms, as the "
        'column\'s other cells are. Each must map text to numbers, as in {"oak": 1.5}.'
    )
