"""Queries going into a search, the filters on it, and the run that comes out."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from fts_batch._checks import one_of, require_memory, type_name
from fts_batch._columns import column
from fts_batch._ids import Ids
from fts_batch._jit import Array
from fts_batch._spans import offsets_of
from fts_batch._sparse import row_numbers
from fts_batch._threads import fenceposts

Queries: TypeAlias = pd.DataFrame | pd.Series | Iterable[Any] | str
Selection: TypeAlias = pd.DataFrame | Iterable[Any] | None

MISSING_REMEDY = 'Drop those rows, or score with missing="nan".'


class DocLists(NamedTuple):
    """Sorted documents for each query: those of query i are ``docs[indptr[i]:indptr[i + 1]]``."""

    indptr: Array
    docs: Array


class Filters(NamedTuple):
    """What a search may return: `allowed` is a mask over the documents, or empty if all are."""

    allowed: Array
    excluded: DocLists
    included: DocLists | None


class Hits(NamedTuple):
    """Ranked documents for each query: those of query i are ``indptr[i]:indptr[i + 1]``."""

    indptr: Array
    docs: Array
    scores: Array


def query_texts(queries: Queries, query: str) -> pd.Series:
    """The text of each query, from any form that `queries` may take."""
    if isinstance(queries, pd.DataFrame):
        return column(queries, query, "queries", "query=")
    if isinstance(queries, pd.Series | dict):
        return pd.Series(queries, name=query)
    _refuse_lazy(queries, "queries")
    if not isinstance(queries, Iterable) or isinstance(queries, bytes | set | frozenset):
        raise TypeError(f"queries must be a frame, a Series, a list or a string; got {type(queries).__name__}.")
    return pd.Series([queries] if isinstance(queries, str) else list(queries), name=query, dtype=object)


def read_queries(queries: Queries, query: str, qid: str) -> tuple[Ids, pd.Series]:
    """The ids and the texts of `queries`."""
    texts = query_texts(queries, query)
    if isinstance(queries, pd.DataFrame):
        return Ids(column(queries, qid, "queries", "qid=")), texts
    if texts.index.has_duplicates:
        raise ValueError("queries has duplicate ids in its index. Call .reset_index(drop=True) on it.")
    return Ids(texts.index.to_series(name=qid)), texts


def pair_docs(pairs: pd.DataFrame, ids: Ids, doc: str | None, missing: str, n_jobs: int | None) -> Array:
    """The row of each pair's document. Under ``missing="nan"``, an unknown one gets -1."""
    values = column(pairs, ids.labels.name if doc is None else doc, "pairs", "doc=")
    if one_of("missing", missing, ("raise", "nan")) == "nan":
        return ids.find(values, n_jobs)
    return ids.require(values, MISSING_REMEDY, n_jobs=n_jobs)


def no_filters(n_queries: int) -> Filters:
    return Filters(np.empty(0, bool), DocLists(np.zeros(n_queries + 1, np.int64), np.empty(0, np.int64)), None)


def read_filters(include: Selection, exclude: Selection, qids: Ids, ids: Ids, doc: str | None = None) -> Filters:
    """Resolve `include` and `exclude`. Ids that the index lacks are passed over: they could not be found."""
    allowed, excluded, included = no_filters(len(qids))
    if isinstance(include, pd.DataFrame):
        included = _doc_lists(include, "include", qids, ids, doc)
    elif include is not None:
        allowed = _mask(include, "include", ids)
    if isinstance(exclude, pd.DataFrame):
        excluded = _doc_lists(exclude, "exclude", qids, ids, doc)
    elif exclude is not None:
        kept = ~_mask(exclude, "exclude", ids)
        allowed = allowed & kept if len(allowed) else kept
    return Filters(allowed, excluded, included)


def included_pairs(filters: Filters, n_docs: int) -> tuple[Array, Array]:
    """The query and document of each pair that an `include` frame names and nothing excludes."""
    assert filters.included is not None
    queries, docs = row_numbers(filters.included.indptr), filters.included.docs
    banned = row_numbers(filters.excluded.indptr) * n_docs + filters.excluded.docs
    kept = ~np.isin(queries * n_docs + docs, banned, assume_unique=True)
    if len(filters.allowed):
        kept &= filters.allowed[docs]
    return queries[kept], docs[kept]


def permitted(filters: Filters, queries: slice, n_docs: int) -> Array:
    """The filters on some of the queries, as a mask of shape (n_queries, n_docs)."""
    mask = np.full((queries.stop - queries.start, n_docs), filters.included is None)
    for lists, value in ((filters.included, True), (filters.excluded, False)):
        if lists is not None:
            indptr = fenceposts(lists.indptr, queries)
            mask[row_numbers(indptr), lists.docs[indptr[0] : indptr[-1]]] = value
    return mask & filters.allowed if len(filters.allowed) else mask


def join_hits(parts: list[Hits]) -> Hits:
    """The hits of consecutive batches of queries."""
    sizes, docs, scores = zip(*((np.diff(part.indptr), part.docs, part.scores) for part in parts), strict=True)
    return Hits(offsets_of(np.concatenate(sizes)), np.concatenate(docs), np.concatenate(scores))


def best_of(queries: Array, docs: Array, scores: Array, n_queries: int, k: int) -> Hits:
    """Each query's best `k` of scored pairs: by score, and then by document."""
    order = np.lexsort((docs, -scores, queries))
    sizes = np.bincount(queries, minlength=n_queries)
    k = min(k, len(order))
    order = order[ranks(offsets_of(sizes)) <= k]
    return Hits(offsets_of(np.minimum(sizes, k)), docs[order], scores[order])


def ranks(indptr: Array) -> Array:
    """1, 2, 3 and so on within each row."""
    result = np.arange(1, indptr[-1] + 1)
    result -= np.repeat(indptr[:-1], np.diff(indptr))
    return result


def require_room_for_run(n_rows: int, qids: Ids, ids: Ids) -> None:
    require_memory(
        n_rows * (40 + qids.bytes_each + ids.bytes_each),
        f"A run of up to {n_rows:,} rows",
        "Lower k, or search the queries in chunks.",
    )


def run_frame(hits: Hits, qids: Ids, ids: Ids, n_jobs: int | None = 1) -> pd.DataFrame:
    """The frame that users get: query id, document id, score and rank."""
    names = [qids.labels.name, ids.labels.name, "score", "rank"]
    if len(set(names)) < len(names):
        raise ValueError(f"A run would have the columns {names}. Give the id column or the qid another name.")
    owners = pd.Series(qids.labels.repeat(np.diff(hits.indptr)), dtype=qids.labels.dtype, copy=False)
    values = [owners, ids.take(hits.docs, n_jobs), hits.scores, ranks(hits.indptr)]
    return pd.DataFrame(dict(zip(names, values, strict=True)), copy=False)


def id_series(values: Any, name: str) -> pd.Series:
    """A collection of ids as a Series."""
    if isinstance(values, str | bytes | pd.DataFrame | Mapping) or not isinstance(values, Iterable):
        also = ", or a frame of (qid, id) rows" if name in ("include", "exclude") else ""
        raise TypeError(f"{name} must be a collection of ids, such as a list{also}; got {type_name(values)}.")
    _refuse_lazy(values, name)
    ids = pd.Series(values if hasattr(values, "dtype") else list(values), name=name)
    if pd.api.types.is_bool_dtype(ids):
        raise TypeError(f"{name} takes ids, not a mask. Pass index.ids[mask].")
    return ids


def _refuse_lazy(values: Any, name: str) -> None:
    """Iterating over another library's frame or a Dask object would lose its index, or give its column names."""
    if hasattr(values, "__dask_graph__") or hasattr(values, "columns"):
        raise TypeError(f"{name} cannot be a {type_name(values)}. Pass a pandas object or a list, as from .compute().")


def _mask(values: Any, name: str, ids: Ids) -> Array:
    rows = ids.find(id_series(values, name))
    mask = np.zeros(len(ids), bool)
    mask[rows[rows >= 0]] = True
    return mask


def _doc_lists(frame: pd.DataFrame, name: str, qids: Ids, ids: Ids, doc: str | None) -> DocLists:
    queries = qids.find(column(frame, qids.labels.name, name, "qid="))
    docs = ids.find(column(frame, ids.labels.name if doc is None else doc, name, "doc="))
    known = (queries >= 0) & (docs >= 0)
    queries, docs = np.divmod(np.unique(queries[known] * len(ids) + docs[known]), max(len(ids), 1))
    return DocLists(offsets_of(np.bincount(queries, minlength=len(qids))), docs)
