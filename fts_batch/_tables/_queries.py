"""Queries in any form as one Series, whose cells are texts or weighted terms."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from fts_batch._arrays import offsets_of
from fts_batch._runtime import Array, type_name
from fts_batch._tables._arrow import arrow_series, decoded, to_arrow, without_views
from fts_batch._tables._columns import Texts, column, distinct_rows, distinct_texts, first_rows, row_label, texts_of
from fts_batch._tables._ids import Ids, refuse_lazy
from fts_batch._tables._numbers import factors

Queries: TypeAlias = pd.DataFrame | pd.Series | Iterable[Any] | str

# With a query's weighted terms in one cell, they pass through frames and partitions just as its text would.
WEIGHTED_TERMS = pa.large_list(pa.struct({"term": pa.large_string(), "weight": pa.float64()}))


def query_texts(queries: Queries, query: str) -> pd.Series:
    """The cell of each query, from any form that has a row for each."""
    if isinstance(queries, pd.DataFrame):
        return column(queries, query, "queries", "query=")
    if isinstance(queries, pd.Series | dict):
        return without_views(pd.Series(queries, name=query))
    refuse_lazy(queries, "queries")
    if not isinstance(queries, Iterable) or isinstance(queries, bytes | set | frozenset):
        raise TypeError(f"queries must be a frame, a Series, a list or a string; got {type_name(queries)}.")
    return pd.Series([queries] if isinstance(queries, str) else list(queries), name=query, dtype=object)


def read_queries(queries: Queries, query: str, qid: str) -> tuple[Ids, pd.Series]:
    """The ids and the cells of `queries`."""
    if lists_terms(queries, query):
        return _read_terms(queries, query, qid)
    texts = query_texts(queries, query)
    if isinstance(queries, pd.DataFrame):
        return Ids(column(queries, qid, "queries", "qid=")), texts
    if texts.index.has_duplicates:
        raise ValueError("queries has duplicate ids in its index. Call .reset_index(drop=True) on it.")
    return Ids(texts.index.to_series(name=qid)), texts


def query_cells(queries: Queries, query: str, qid: str) -> pd.Series:
    """The cells alone, for callers that need no ids."""
    return _read_terms(queries, query, qid)[1] if lists_terms(queries, query) else query_texts(queries, query)


def query_rows(queries: Queries, cells: pd.Series, query: str, qid: str) -> pd.DataFrame:
    """The user's own columns, with a row for each of `cells`. Of a query's weighted terms, that is the first's."""
    if not isinstance(queries, pd.DataFrame):
        return cells.to_frame()
    return (
        queries.drop(columns=["term", "weight"])[~queries[qid].duplicated().to_numpy()]
        if lists_terms(queries, query)
        else queries
    )


def lists_terms(queries: Any, query: str) -> bool:
    """Whether `queries` is a frame with a row for each weighted term, and not for each query."""
    names = list(getattr(queries, "columns", ()))
    return query not in names and "term" in names


def is_weighted(cells: pd.Series) -> bool:
    return bool(cells.dtype == pd.ArrowDtype(WEIGHTED_TERMS))


def query_array(cells: pd.Series) -> Texts:
    """The cells in Arrow: texts, or `WEIGHTED_TERMS`."""
    return to_arrow(cells) if is_weighted(cells) else texts_of(cells)


def distinct_queries(cells: pd.Series, n_jobs: int | None) -> tuple[Array, Texts]:
    """`distinct_texts` for cells of either kind."""
    if not is_weighted(cells):
        return distinct_texts(cells, n_jobs)
    lists = to_arrow(cells)
    parts = (
        pa.LargeListArray.from_arrays(lists.offsets, own.cast(pa.large_string())) for own in lists.values.flatten()
    )
    codes, firsts = distinct_rows([arrow_series(part) for part in parts], n_jobs)
    return codes, lists.take(firsts)


def weighted_terms(indptr: Array, terms: pa.LargeStringArray, weights: Array) -> pa.LargeListArray:
    entries = pa.StructArray.from_arrays([terms, pa.array(weights, pa.float64())], ["term", "weight"])
    return pa.LargeListArray.from_arrays(pa.array(indptr, pa.int64()), entries)


def _read_terms(frame: Any, query: str, qid: str) -> tuple[Ids, pd.Series]:
    labels, given = decoded(column(frame, qid, "queries", "qid=")), decoded(column(frame, "term", "queries", None))
    weights = factors(column(frame, "weight", "queries", None), "Column 'weight' of queries")
    if not isinstance(terms := texts_of(given), pa.LargeStringArray):
        raise TypeError("Column 'term' of queries holds lists. Give each term a row of its own, as with .explode().")
    if given.hasnans:
        raise ValueError(f"Column 'term' of queries has no term in {row_label(given, given.isna().argmax())}. Drop it.")
    owners, _ = pd.factorize(labels, use_na_sentinel=False)
    order = np.argsort(owners, kind="stable")
    cells = weighted_terms(offsets_of(np.bincount(owners)), terms.take(order), weights[order])
    return Ids(labels.iloc[first_rows(owners)]), arrow_series(cells).rename(query)
