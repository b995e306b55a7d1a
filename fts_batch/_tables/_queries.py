"""Queries in any form as one Series, whose cells are texts or weighted terms."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from fts_batch._arrays import offsets_of
from fts_batch._runtime import type_name
from fts_batch._tables._arrow import arrow_series, decoded, without_views
from fts_batch._tables._cells import weighted_terms
from fts_batch._tables._columns import column, first_rows, row_label, texts_of
from fts_batch._tables._errors import ColumnError, ColumnTypeError
from fts_batch._tables._ids import Ids, refuse_lazy
from fts_batch._tables._numbers import factors

Queries: TypeAlias = pd.DataFrame | pd.Series | Iterable[Any] | str


def query_texts(queries: Queries, query: str) -> pd.Series:
    """The cell of each query, from any form that has a row for each."""
    if isinstance(queries, pd.DataFrame):
        return column(queries, query, "queries", "query=")
    if isinstance(queries, dict) and any(isinstance(cell, int | float) and pd.notna(cell) for cell in queries.values()):
        raise TypeError("A dict of queries maps ids to text, not numbers. Put one query's weighted terms in a list.")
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


def _read_terms(frame: Any, query: str, qid: str) -> tuple[Ids, pd.Series]:
    labels, given = decoded(column(frame, qid, "queries", "qid=")), decoded(column(frame, "term", "queries", None))
    weights = factors(column(frame, "weight", "queries", None), "Column 'weight' of queries")
    if not isinstance(terms := texts_of(given), pa.LargeStringArray):
        raise ColumnTypeError(
            "Column 'term' of queries holds lists. Give each term a row of its own, as with .explode()."
        )
    if given.hasnans:
        raise ColumnError(
            f"Column 'term' of queries has no term in {row_label(given, given.isna().argmax())}. Drop it."
        )
    owners, _ = pd.factorize(labels, use_na_sentinel=False)
    order = np.argsort(owners, kind="stable")
    cells = weighted_terms(offsets_of(np.bincount(owners)), terms.take(order), weights[order])
    return Ids(labels.iloc[first_rows(owners)]), arrow_series(cells).rename(query)
