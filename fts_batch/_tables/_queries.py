"""Queries, in any form that users give them, as one column with a cell for each query.

A cell is either a text or weighted terms, such as ``{"oak": 1.5}``. With a query's weighted terms in one cell, they
pass through frames and partitions just as its text would. A document's field may hold either kind of cell too.
A term may be an integer, as a sparse encoder numbers its tokens. It stands for its digits, so 2054 is "2054".
"""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from fts_batch._arrays import Rows, factorize, factorize_rows, offsets_of, row_numbers
from fts_batch._runtime import LARGEST_PARAMETER, Array, short_repr, type_name
from fts_batch._tables._columns import (
    ColumnError,
    ColumnTypeError,
    Texts,
    arrow_series,
    column,
    decoded,
    distinct_texts,
    first_occurrences,
    is_list,
    list_offsets,
    map_as_lists,
    row_label,
    texts_of,
    to_arrow,
    without_views,
)
from fts_batch._tables._ids import Ids, require_plain_iterable
from fts_batch._tables._numbers import factors

Queries: TypeAlias = pd.DataFrame | pd.Series | Iterable[Any] | str

WEIGHTED_TERMS = pa.large_list(pa.struct({"term": pa.large_string(), "weight": pa.float64()}))

_CONVERSION_ERRORS = (pa.ArrowException, TypeError, ValueError, OverflowError)


# From a user's queries to a column of cells. `query` and `qid` are the names of a frame's columns.


def read_queries(queries: Queries, query: str, qid: str) -> tuple[Ids, pd.Series]:
    """The id and the cell of each query."""
    if is_term_frame(queries, query):
        return _read_term_frame(queries, query, qid)
    cells = query_texts(queries, query)
    if isinstance(queries, pd.DataFrame):
        return Ids(column(queries, qid, "queries", "qid=")), cells
    if cells.index.has_duplicates:
        raise ValueError("queries has duplicate ids in its index. Call .reset_index(drop=True) on it.")
    return Ids(cells.index.to_series(name=qid)), cells


def query_cells(queries: Queries, query: str, qid: str) -> pd.Series:
    """The cell of each query, for callers that need no ids."""
    if is_term_frame(queries, query):
        _, cells = _read_term_frame(queries, query, qid)
        return cells
    return query_texts(queries, query)


def query_texts(queries: Queries, query: str) -> pd.Series:
    """The cell of each query, from any form that has a row for each query."""
    if isinstance(queries, pd.DataFrame):
        return column(queries, query, "queries", "query=")
    if isinstance(queries, dict) and any(isinstance(cell, int | float) and pd.notna(cell) for cell in queries.values()):
        raise TypeError("A dict of queries maps ids to text, not numbers. Put one query's weighted terms in a list.")
    if isinstance(queries, pd.Series | dict):
        return without_views(pd.Series(queries, name=query))
    require_plain_iterable(queries, "queries")
    if not isinstance(queries, Iterable) or isinstance(queries, bytes | set | frozenset):
        raise TypeError(f"queries must be a frame, a Series, a list or a string; got {type_name(queries)}.")
    cells = [queries] if isinstance(queries, str) else list(queries)
    return pd.Series(cells, name=query, dtype=object)


def query_rows(queries: Queries, cells: pd.Series, query: str, qid: str) -> pd.DataFrame:
    """The user's own columns, with a row for each of `cells`. A query with a row for each term keeps its first row."""
    if not isinstance(queries, pd.DataFrame):
        return cells.to_frame()
    if not is_term_frame(queries, query):
        return queries
    other_columns = queries.drop(columns=["term", "weight"])
    return other_columns[~queries[qid].duplicated().to_numpy()]


def is_term_frame(queries: Any, query: str) -> bool:
    """Whether `queries` is a frame with a row for each weighted term, and not for each query."""
    names = list(getattr(queries, "columns", ()))
    return query not in names and "term" in names


def _read_term_frame(frame: Any, query: str, qid: str) -> tuple[Ids, pd.Series]:
    """Group the rows of a (qid, term, weight) frame into a cell for each query, in order of first appearance."""
    qids = decoded(column(frame, qid, "queries", "qid="))
    term_column = decoded(column(frame, "term", "queries", None))
    weights = factors(column(frame, "weight", "queries", None), "Column 'weight' of queries")
    terms = texts_of(integers_as_text(term_column))
    if not isinstance(terms, pa.LargeStringArray):
        raise ColumnTypeError(
            "Column 'term' of queries holds lists. Give each term a row of its own, as with .explode()."
        )
    if term_column.hasnans:
        row = row_label(term_column, term_column.isna().argmax())
        raise ColumnError(f"Column 'term' of queries has no term in {row}. Drop it.")

    query_codes, _ = pd.factorize(qids, use_na_sentinel=False)
    order = np.argsort(query_codes, kind="stable")
    cells = weighted_terms(offsets_of(np.bincount(query_codes)), terms.take(order), weights[order])
    return Ids(qids.iloc[first_occurrences(query_codes)]), arrow_series(cells).rename(query)


# From a column of cells to Arrow


def is_weighted(cells: pd.Series) -> bool:
    """Whether the cells are weighted terms: dicts or lists of pairs, in Python or in Arrow.

    In a column of objects, the first string, dict or list that has items decides.
    """
    if isinstance(cells.dtype, pd.ArrowDtype):
        arrow_type = cells.dtype.pyarrow_dtype
        is_list_of_pairs = is_list(arrow_type) and pa.types.is_struct(arrow_type.value_type)
        return is_list_of_pairs or pa.types.is_struct(arrow_type) or pa.types.is_map(arrow_type)
    if cells.dtype != object:
        return False
    for cell in cells.to_numpy():
        if isinstance(cell, str | Mapping):
            return isinstance(cell, Mapping)
        if isinstance(cell, list | tuple | np.ndarray) and len(cell):
            return isinstance(cell[0], tuple | Mapping)
    return False


def cell_array(cells: pd.Series, lists_hold_tokens: bool = True) -> Texts:
    """The cells as a checked Arrow array, of texts or of `WEIGHTED_TERMS`. A missing cell is empty."""
    if not is_weighted(cells):
        return texts_of(cells, lists_hold_tokens)
    if cells.dtype == pd.ArrowDtype(WEIGHTED_TERMS) and not cells.hasnans:
        lists = to_arrow(cells)
    else:
        lists = _convert_weighted(cells)
    _require_valid_terms(lists, cells)
    return lists


def weighted_terms(indptr: Array, terms: pa.LargeStringArray, weights: Array) -> pa.LargeListArray:
    """An array of `WEIGHTED_TERMS`, whose cell i has ``indptr[i]:indptr[i + 1]`` of `terms` and `weights`."""
    entries = pa.StructArray.from_arrays([terms, pa.array(weights, pa.float64())], ["term", "weight"])
    return pa.LargeListArray.from_arrays(pa.array(indptr, pa.int64()), entries)


def integers_as_text(terms: pd.Series) -> pd.Series:
    """A column of integer terms as their digits. Any other column is returned as it is."""
    values = terms.cat.categories if isinstance(terms.dtype, pd.CategoricalDtype) else terms
    if pd.api.types.infer_dtype(values) != "integer":
        return terms
    return arrow_series(to_arrow(terms.astype("string"), pa.large_string()), like=terms)


def _convert_weighted(cells: pd.Series) -> pa.LargeListArray:
    try:
        if cells.dtype == object:
            return _weighted_from_objects(cells.tolist())
        return _weighted_from_arrow(to_arrow(without_views(cells)))
    except _CONVERSION_ERRORS as error:
        row = _first_unconvertible_row(cells) if cells.dtype == object else 0
        raise ColumnTypeError(
            f"Column {cells.name!r}, {row_label(cells, row)}: {short_repr(cells.iloc[row])} is not weighted terms, "
            'as the column\'s other cells are. Each must map terms to numbers, as in {"oak": 1.5} or {2054: 1.5}, '
            "and the terms must be all text or all integers."
        ) from error


def _weighted_from_objects(cells: list[Any]) -> pa.LargeListArray:
    def as_map(cell: Any) -> Any:
        # When pandas reads back dicts that it wrote to Parquet, each has None for the terms of all the others.
        if isinstance(cell, Mapping) and None in cell.values():
            return {term: weight for term, weight in cell.items() if weight is not None}
        return list(cell) if isinstance(cell, tuple | np.ndarray) else cell

    maps = list(map(as_map, cells))
    try:
        return _weighted_from_arrow(pa.array(maps, pa.map_(pa.large_string(), pa.float64()), from_pandas=True))
    except pa.ArrowTypeError:
        return _weighted_from_integers(maps)


def _weighted_from_integers(maps: list[Any]) -> pa.LargeListArray:
    """Dicts or lists of pairs whose terms are integers. Arrow would round a float, so the terms are checked first."""
    filled = (cell for cell in maps if isinstance(cell, Mapping | list))
    terms = list(chain.from_iterable(map(dict, filled)))
    if pd.api.types.infer_dtype(terms, skipna=False) != "integer":
        raise TypeError("The terms are neither all text nor all integers.")
    term_type = pa.uint64() if max(terms) >= 2**63 else pa.int64()
    return _weighted_from_arrow(pa.array(maps, pa.map_(term_type, pa.float64()), from_pandas=True))


def _weighted_from_arrow(array: pa.Array) -> pa.LargeListArray:
    """Convert maps, or what libraries without maps give in their place: lists of pairs, or structs."""
    if pa.types.is_struct(array.type):
        return _weighted_from_struct(array)
    if pa.types.is_map(array.type):
        array = map_as_lists(array)
    terms, weights = array.flatten().flatten()
    return weighted_terms(list_offsets(array), terms.cast(pa.large_string()), np.asarray(weights.cast(pa.float64())))


def _weighted_from_struct(array: pa.StructArray) -> pa.LargeListArray:
    """The struct has a field for every term of the column, which is null in the rows that lack the term."""
    fields = array.flatten()
    rows_by_term = [np.flatnonzero(field.is_valid()) for field in fields]
    weights_by_term = [field.drop_null().cast(pa.float64()) for field in fields]
    rows = np.concatenate([np.empty(0, int), *rows_by_term])
    weights = np.concatenate([np.empty(0), *weights_by_term])
    term_codes = np.repeat(np.arange(len(fields)), [len(term_rows) for term_rows in rows_by_term])
    vocabulary = pa.array([field.name for field in array.type], pa.large_string())

    order = np.argsort(rows, kind="stable")
    indptr = offsets_of(np.bincount(rows, minlength=len(array)))
    return weighted_terms(indptr, vocabulary.take(term_codes[order]), weights[order])


def _first_unconvertible_row(cells: pd.Series) -> int:
    """Arrow's error does not say which object it could not convert, so the row is found by bisection."""
    start = 0
    stop = len(cells)
    while stop - start > 1:
        middle = (start + stop) // 2
        try:
            _weighted_from_objects(cells.iloc[:middle].tolist())
        except _CONVERSION_ERRORS:
            stop = middle
        else:
            start = middle
    return start


def _require_valid_terms(lists: pa.LargeListArray, cells: pd.Series) -> None:
    """Refuse a missing term, or a weight that is out of range. `cells` gives the error its column and row."""
    terms, weights = lists.flatten().flatten()
    weights = np.asarray(weights)
    is_valid = (weights >= 0) & (weights <= LARGEST_PARAMETER) & np.asarray(terms.is_valid())
    if not is_valid.all():
        entry = int(is_valid.argmin())
        row = int(row_numbers(lists.offsets.to_numpy())[entry])
        raise ColumnError(
            f"Column {cells.name!r}, {row_label(cells, row)}: "
            f"the term {short_repr(terms[entry].as_py())} has the weight {weights[entry]}. "
            f"Terms must be text, with weights from 0 to {LARGEST_PARAMETER:g}: drop or clip the others."
        )


# Distinct cells, so that each is analysed once


def distinct_cells(cells: pd.Series, n_jobs: int | None) -> tuple[Array, Texts]:
    """A code for each row, and the distinct cells that the codes stand for.

    Equal Python dicts share a code only if they are the same object, as they are after a merge.
    """
    if not is_weighted(cells):
        return distinct_texts(cells, n_jobs)
    if cells.dtype == object:
        identities = np.fromiter(map(id, cells.to_numpy()), np.int64, len(cells))
        codes, _ = pd.factorize(identities)
        return codes, cell_array(cells.iloc[first_occurrences(codes)])
    lists = cell_array(cells)
    terms, weights = lists.flatten().flatten()
    term_codes, _ = factorize(terms, n_jobs)
    matrix = Rows(indptr=offsets_of(np.diff(lists.offsets)), indices=term_codes, data=weights.to_numpy())
    codes = factorize_rows(matrix).astype(np.int64)
    return codes, lists.take(first_occurrences(codes))


def distinct_documents(frame: pd.DataFrame, fields: list[str], n_jobs: int | None) -> tuple[Array, pd.DataFrame]:
    """A code for each row's combination of cells in `fields`, and a frame with a row for each code."""
    columns = {field: column(frame, field, "frame", "fields") for field in fields}
    codes = np.zeros(len(frame), np.int64)
    for cells in columns.values():
        field_codes, distinct = distinct_cells(cells, n_jobs)
        codes, _ = pd.factorize(codes * len(distinct) + field_codes)
    documents = pd.DataFrame(columns).iloc[first_occurrences(codes)]
    return codes, documents.reset_index(drop=True).rename_axis("document")
