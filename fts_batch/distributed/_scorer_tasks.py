"""What a worker does to score or search one partition of pairs or queries.

On a whole index, the worker opens the index and calls the scorer. On shards there are two cases:

- A shard-local scorer needs nothing of the other shards but their statistics. Each shard answers by itself.
- `RM3` and `Hybrid` need results from the whole corpus part of the way through. They run as on one machine, in one
  coordinating task, and each call to one of their shard-local parts is scattered to the shards and gathered.

In both cases `merge_hits` combines the shards' results. Documents are numbered through all the shards in order, so
ties are broken as on a whole index.
"""

import functools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from fts_batch._arrays import Hits, best_of, collapsed, counts_by_group, pair_keys, ranks, row_numbers, split_keys
from fts_batch._engine import Search
from fts_batch._queries import BatchRows, QueryBatch, Request
from fts_batch._runtime import Array, ProcessLock
from fts_batch._storage import AnyPath
from fts_batch._tables import (
    MISSING_REMEDY,
    Ids,
    arrow_series,
    concat_ids,
    group_codes,
    query_rows,
    read_queries,
    unknown_ids_error,
)
from fts_batch.distributed._cluster import LazyObject, ShardObjects
from fts_batch.distributed._portable import PortableScorer, SavedIndex
from fts_batch.distributed._sharded import IndexReference, empty_index
from fts_batch.scoring import RM3, Hybrid, LexicalScorer, Prepared, Proximity, Scorer, count_rows

_OPEN_LOCK = ProcessLock()
# The columns of `ShardHits.columns`, beside the fetched ones.
_ID = "id"
_GROUP = "group"


def is_shard_local(scorer: Scorer) -> bool:
    return isinstance(scorer, LexicalScorer | Proximity)


def works_on_shards(kind: type) -> bool:
    return issubclass(kind, LexicalScorer | Proximity | RM3 | Hybrid)


# On a whole index.


def score_whole_index(
    saved_as: Any, options: dict[str, Any], pairs: pd.DataFrame, portable: PortableScorer
) -> pd.Series:
    return _whole_index_scorer(saved_as, portable).score(pairs, **options)


def search_whole_index(
    saved_as: Any, portable: PortableScorer, queries: pd.DataFrame, request: Request
) -> pd.DataFrame:
    return _whole_index_scorer(saved_as, portable).answer(queries, request)


def _whole_index_scorer(saved_as: tuple[AnyPath, str], portable: PortableScorer) -> Scorer:
    with _OPEN_LOCK:
        return _cached_scorer(*saved_as, portable)


@functools.lru_cache(maxsize=2)
def _cached_scorer(path: AnyPath, fingerprint: str, portable: PortableScorer) -> Scorer:
    return portable.load(SavedIndex(path, fingerprint).open())


# Scoring pairs on shards.


def load_on_shard(reference: IndexReference, portable: PortableScorer, number: int) -> Scorer:
    return portable.load(reference.open().reader.shard(number))


def score_shards(
    reference: IndexReference,
    shard_scorers: ShardObjects,
    portable: PortableScorer,
    missing: str,
    syntax: bool,
    pairs: pd.DataFrame,
) -> pd.Series:
    """Send each pair to the shard that holds its document. The two columns of `pairs` are the query and the id."""
    queries = pairs.iloc[:, 0]
    ids = pairs.iloc[:, 1]
    rows_by_shard = _rows_by_shard(reference, ids)
    scorer = _coordinating_scorer(reference, portable)
    if is_shard_local(scorer):
        results = shard_scorers.scatter_gather(
            partial(_score_shard, syntax), [pairs.iloc[rows] for rows in rows_by_shard]
        )
        scores = np.full(len(pairs), np.nan, scorer.dtype)
        is_unknown = np.ones(len(pairs), bool)
        for rows, (shard_scores, is_in_shard) in zip(rows_by_shard, results, strict=True):
            scores[rows[is_in_shard]] = shard_scores[is_in_shard]
            is_unknown[rows[is_in_shard]] = False
    else:
        coordinator = _Coordinator(reference, shard_scorers, scorer)
        batch = _CoordinatedBatch(coordinator, queries, pairs, qids=None, request=Request(syntax=syntax))
        docs = coordinator.find(ids, rows_by_shard)
        is_unknown = docs < 0
        scores = scorer.prepare(batch).score_matches(docs)
    if missing == "raise" and is_unknown.any():
        raise unknown_ids_error(ids.iloc[is_unknown], MISSING_REMEDY)
    return pd.Series(scores, pairs.index, name="score")


def _rows_by_shard(reference: IndexReference, ids: pd.Series) -> list[Array]:
    """For each shard, the rows of `ids` that it may hold."""
    index = reference.open()
    rows, shards = index.reader.locate(ids)
    shards, rows = split_keys(np.sort(pair_keys(shards, rows)))
    return np.split(rows, np.searchsorted(shards, np.arange(1, index.n_shards)))


def _score_shard(syntax: bool, shard_scorer: LazyObject, pairs: pd.DataFrame) -> tuple[Array, Array]:
    """The scores of the pairs, and a mask of the pairs whose documents the shard holds."""
    scorer = shard_scorer.get()
    query, doc = pairs.columns
    scores = scorer.score(pairs, query=query, doc=doc, missing="nan", syntax=syntax).to_numpy()
    if syntax:  # NaN may then also mean that the query's operators rule the document out.
        return scores, scorer.ids.find(pairs[doc]) >= 0
    return scores, ~np.isnan(scores)


# Searching shards.


class ShardHits(NamedTuple):
    """The hits of one shard or of several, with the documents numbered through the whole corpus.

    `columns` has a row for each hit: its id, the fetched columns, and any value by which hits are grouped. It is None
    for the results that a scorer gets from its own parts.
    """

    hits: Hits
    columns: pd.DataFrame | None = None


def search_shard(shard_scorer: LazyObject, first_doc: int, queries: pd.DataFrame, request: Request) -> ShardHits:
    """One shard's answer, from a shard-local scorer."""
    scorer = shard_scorer.get()
    batch = _batch_on(scorer, queries, request)
    hits = scorer.prepare(batch).results(request.resolve(batch, scorer.index.reader), request)
    columns = _hit_columns(request.fetch, request.grouped_by, scorer, hits.docs)
    return ShardHits(_renumbered(hits, first_doc), columns)


def search_coordinated(
    reference: IndexReference,
    shard_scorers: ShardObjects,
    portable: PortableScorer,
    queries: pd.DataFrame,
    request: Request,
) -> ShardHits:
    """The answer of all the shards, from a scorer that must call on them more than once."""
    scorer = _coordinating_scorer(reference, portable)
    coordinator = _Coordinator(reference, shard_scorers, scorer)
    qids, cells = read_queries(queries, request.query, request.qid)
    batch = _CoordinatedBatch(coordinator, cells, queries, qids, request)
    # This index has no documents, so its filters only show that there are some. Each shard resolves its own.
    search = request.resolve(_batch_on(scorer, queries, request), scorer.index.reader)
    hits = scorer.prepare(batch).results(search, request)
    parts, order = coordinator.map_documents(partial(_hit_columns, request.fetch, request.grouped_by), hits.docs)
    return ShardHits(hits, _concat_columns(parts).iloc[order].reset_index(drop=True))


def merge_hits(parts: list[ShardHits], request: Request) -> ShardHits:
    """Combine the results of consecutive shards. The result can be merged again, so this serves as a tree reduction."""
    parts = [part for part in parts if len(part.hits.docs)] or parts[:1]
    n_queries = len(parts[0].hits.indptr) - 1
    queries = np.concatenate([row_numbers(part.hits.indptr) for part in parts])
    docs = np.concatenate([part.hits.docs for part in parts])
    scores = np.concatenate([part.hits.scores for part in parts])
    frames = [part.columns for part in parts if part.columns is not None]
    columns = _concat_columns(frames) if frames else None

    # Rows are ranked in place of documents, so that the columns can follow. A query's tied rows are in document order.
    rows = np.arange(len(docs))
    if request.is_count:
        best = counts_by_group(queries, rows, _group_codes(columns, request), scores, n_queries)
    elif request.collapse:
        _, most_per_group = request.collapse
        ranked = best_of(queries, rows, scores, n_queries, len(rows))
        best = collapsed(ranked, _group_codes(columns, request)[ranked.docs], most_per_group, request.k)
    else:
        best = best_of(queries, rows, scores, n_queries, request.k)

    if columns is not None:
        columns = columns.iloc[best.docs].reset_index(drop=True)
    return ShardHits(best._replace(docs=docs[best.docs]), columns)


def result_frame(merged: ShardHits, queries: pd.DataFrame, request: Request, names: list[Any]) -> pd.DataFrame:
    """The table that `search` or `count` returns. The last of its column `names` are those kept from `queries`."""
    hits, columns = merged
    assert columns is not None
    if request.is_count:
        by_row = hits._replace(docs=np.arange(len(columns)))
        hits = count_rows(by_row, _group_codes(columns, request), request)
        facets = [] if request.by is None else [columns[_GROUP].iloc[hits.docs].reset_index(drop=True)]
        values: list[Any] = [*facets, hits.scores]
    else:
        fetched = [columns[name] for name in columns if name not in (_ID, _GROUP)]
        values = [columns[_ID], hits.scores, ranks(hits.indptr), *fetched]

    qids, cells = read_queries(queries, request.query, request.qid)
    query_of_row = row_numbers(hits.indptr)
    values.insert(0, qids.take(query_of_row))
    kept = query_rows(queries, cells, request.query, request.qid).iloc[query_of_row].reset_index(drop=True)
    values += [kept[name] for name in names[len(values) :]]
    return pd.DataFrame(dict(zip(names, values, strict=True)))


def _batch_on(scorer: Scorer, queries: pd.DataFrame, request: Request) -> QueryBatch:
    return request.batch(queries, scorer.index.reader, scorer.n_jobs)


def _renumbered(hits: Hits, first_doc: int) -> Hits:
    """From a shard's own document numbers to the corpus's."""
    return hits._replace(docs=hits.docs.astype(np.int64) + first_doc)


def _hit_columns(fetch: Any, grouped_by: str | None, scorer: Scorer, docs: Array) -> pd.DataFrame:
    """`ShardHits.columns` for some of a shard's documents. Fetched columns are numbered, so no name can clash."""
    stored = scorer.index.reader.stored
    columns = {_ID: scorer.ids.take(docs)}
    for number, name in enumerate(stored.resolve_names(fetch, "fetch")):
        columns[f"fetched-{number}"] = stored.column(name, docs)
    if grouped_by is not None:
        columns[_GROUP] = stored.facets(grouped_by, docs)
    return pd.DataFrame(columns)


def _concat_columns(frames: list[pd.DataFrame]) -> pd.DataFrame:
    columns = _concat(frames)
    columns[_ID] = concat_ids([frame[_ID] for frame in frames]).array
    return columns


def _concat(parts: list[Any]) -> Any:
    """Frames or Series end to end. Empty ones are left out, since their types could change the result's."""
    return pd.concat([part for part in parts if len(part)] or parts[:1], ignore_index=True)


def _group_codes(columns: pd.DataFrame | None, request: Request) -> Array:
    assert columns is not None
    return np.zeros(len(columns), np.int32) if request.grouped_by is None else group_codes(columns[_GROUP])


# Coordinating the shards, for a scorer that is not shard-local.


@functools.lru_cache(maxsize=2)
def _coordinating_scorer(reference: IndexReference, portable: PortableScorer) -> Scorer:
    """The scorer on an index that has the corpus's statistics, but no documents."""
    return portable.load(empty_index(reference.open()))


class _Coordinator:
    """Calls functions on the shards, each of which holds its own copy of `scorer`."""

    def __init__(self, reference: IndexReference, shard_scorers: ShardObjects, scorer: Scorer) -> None:
        index = reference.open()
        self._shard_scorers = shard_scorers
        self.first_docs = index.reader.doc_offsets[:-1]
        self.reader = scorer.index.reader  # It has the corpus's fields and stored columns, but no documents.
        self.local_parts = _shard_local_parts(scorer)

    def map_shards(self, function: Callable[..., Any], arguments: list[list[Any]]) -> list[Any]:
        """``function(shard_scorer, *arguments[shard])`` for each shard."""
        # Dask looks inside the lists that it is given, but sends a partial as one opaque object.
        calls = [partial(_call_on_shard, function, of_shard) for of_shard in arguments]
        return self._shard_scorers.scatter_gather(_apply, calls)

    def map_documents(self, function: Callable[..., Any], docs: Array, *columns: Array) -> tuple[list[Any], Array]:
        """``function(shard_scorer, *columns, docs)`` for each shard, on just the rows of that shard's documents.

        Also gives the order that takes the concatenated results back to the order of `docs`.
        """
        order = np.argsort(docs, kind="stable")
        rows_by_shard = np.split(order, np.searchsorted(docs[order], self.first_docs[1:]))
        arguments = [
            [*(values[rows] for values in columns), docs[rows] - first_doc]
            for rows, first_doc in zip(rows_by_shard, self.first_docs, strict=True)
        ]
        return self.map_shards(function, arguments), np.argsort(order)

    def find(self, ids: pd.Series, rows_by_shard: list[Array]) -> Array:
        """The document number of each id, or -1."""
        results = self.map_shards(_find_ids, [[ids.iloc[rows]] for rows in rows_by_shard])
        docs = np.full(len(ids), -1)
        for rows, shard_docs, first_doc in zip(rows_by_shard, results, self.first_docs, strict=True):
            is_found = shard_docs >= 0
            docs[rows[is_found]] = first_doc + shard_docs[is_found]
        return docs


class _CoordinatedBatch(QueryBatch):
    """A batch whose shard-local scorers run on the shards. Without `qids`, its queries are those of pairs."""

    def __init__(
        self, coordinator: _Coordinator, cells: pd.Series, table: pd.DataFrame, qids: Ids | None, request: Request
    ) -> None:
        super().__init__(cells, table, 1, qids, conditions=request.word_conditions(coordinator.reader))
        self._coordinator = coordinator
        self._request = request
        if qids is None:  # Pairs repeat their queries, so only the distinct ones are sent to the shards.
            self._queries = pd.DataFrame({"qid": np.arange(len(self.raw_texts)), "query": arrow_series(self.raw_texts)})
        else:
            self._queries = table

    def groups_of(self, docs: Array) -> Array:
        if self._request.grouped_by is None:
            return super().groups_of(docs)
        parts, order = self._coordinator.map_documents(partial(_stored_column, self._request.grouped_by), docs)
        return group_codes(_concat(parts))[order]

    def prepared(self, scorer: Any) -> Any:
        if not is_shard_local(scorer):
            return super().prepared(scorer)
        remote = _RemotePrepared(self._coordinator.local_parts.index(scorer), self._queries, self._request)
        return _PreparedOnShards(scorer, self, self._coordinator, remote)


class _RemotePrepared(NamedTuple):
    """What a shard needs in order to prepare one shard-local part of its scorer for the queries."""

    part_number: int
    queries: pd.DataFrame
    request: Request
    expansion: pa.LargeListArray | None = None

    def call(self, method: str, scorer: Scorer, *arguments: Any) -> Any:
        """On a shard, call a method of the part's `Prepared`."""
        return getattr(self._prepare(scorer), method)(*arguments)

    def top(self, scorer: Scorer, search: Search) -> Hits:
        """On a shard, run the coordinator's search. If that is filtered, the shard's own filters take its place."""
        prepared = self._prepare(scorer)
        if search.is_filtered:
            own = self.request.resolve(prepared.batch, scorer.index.reader)
            search = own._replace(
                rows=search.rows, k=search.k, min_score=search.min_score, checks_words=search.checks_words
            )
        return prepared.top(search)

    def _prepare(self, scorer: Scorer) -> Prepared[Any]:
        part = _shard_local_parts(scorer)[self.part_number]
        prepared = _batch_on(scorer, self.queries, self.request).prepared(part)
        return prepared if self.expansion is None else prepared.expanded(self.expansion)


class _PreparedOnShards(Prepared[Any]):
    """Stands in for the `Prepared` of a shard-local scorer. Each method is scattered to the shards and gathered."""

    finds_true_top = True

    def __init__(self, scorer: Scorer, batch: QueryBatch, coordinator: _Coordinator, remote: _RemotePrepared) -> None:
        super().__init__(scorer, batch)
        self._coordinator = coordinator
        self._remote = remote

    def top(self, search: Search) -> Hits:
        search = self.batch.by_text(search)
        first_docs = self._coordinator.first_docs
        results = self._coordinator.map_shards(self._remote.top, [[search] for _ in first_docs])
        parts = [ShardHits(_renumbered(hits, first_doc)) for hits, first_doc in zip(results, first_docs, strict=True)]
        return merge_hits(parts, Request(k=search.k)).hits

    def score(self, rows: BatchRows, docs: Array) -> Array:
        return self._for_pairs("score", rows, docs)

    def verdicts(self, rows: BatchRows, docs: Array) -> Array:
        return self._for_pairs("verdicts", rows, docs)

    def counts_of(self, docs: Array) -> sparse.csr_array:
        parts, order = self._coordinator.map_documents(partial(self._remote.call, "counts_of"), docs)
        return sparse.vstack(parts, "csr")[order]

    def expanded(self, expansion: pa.LargeListArray) -> "_PreparedOnShards":
        return _PreparedOnShards(self.scorer, self.batch, self._coordinator, self._remote._replace(expansion=expansion))

    def score_texts(self) -> Array:
        raise TypeError("Text that is not indexed needs no shard. Score it on one machine.")

    def _for_pairs(self, method: str, rows: BatchRows, docs: Array) -> Array:
        parts, order = self._coordinator.map_documents(partial(self._remote.call, method), docs, self.batch.codes[rows])
        return np.concatenate(parts)[order]


def _shard_local_parts(scorer: Any) -> list[Scorer]:
    """The shard-local scorers inside a `Hybrid` or an `RM3`, in an order that is the same for every copy of it."""
    if is_shard_local(scorer):
        return [scorer]
    parts = scorer.scorers if isinstance(scorer, Hybrid) else [scorer.bm25]
    return [local for part in parts for local in _shard_local_parts(part)]


def _apply(shard_scorer: LazyObject, call: Callable[[Scorer], Any]) -> Any:
    return call(shard_scorer.get())


def _call_on_shard(function: Callable[..., Any], arguments: list[Any], scorer: Scorer) -> Any:
    return function(scorer, *arguments)


def _find_ids(scorer: Scorer, ids: pd.Series) -> Array:
    return scorer.ids.find(ids)


def _stored_column(name: str, scorer: Scorer, docs: Array) -> pd.Series:
    return scorer.index.reader.stored.column(name, docs)
