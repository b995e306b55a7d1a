"""`RM3` and `Hybrid` on shards. They run as on one machine, in one task, over parts that ask every shard.

Documents are numbered through all the shards, in order, so ties fall as they do on a whole index.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from fts_batch._arrays import Hits, best_of, offsets_of, row_numbers
from fts_batch._engine import Search
from fts_batch._queries import BatchRows, QueryBatch, Request
from fts_batch._runtime import Array
from fts_batch._tables import Ids, arrow_series, group_codes
from fts_batch.distributed._cluster import Resident, Residents
from fts_batch.distributed._sharded import ShardedIndex
from fts_batch.scoring import RM3, Hybrid, LexicalScorer, Prepared, Proximity, Scorer


def is_local(scorer: Scorer) -> bool:
    """Whether a shard can score its documents with no word from the others."""
    return isinstance(scorer, LexicalScorer | Proximity)


def works_on_shards(kind: type) -> bool:
    return issubclass(kind, LexicalScorer | Proximity | RM3 | Hybrid)


class Spread:
    """The shards, each of which holds a copy of `scorer`. That one is on an index with only their statistics."""

    def __init__(self, index: ShardedIndex, residents: Residents, scorer: Scorer) -> None:
        self.starts = offsets_of(np.array([shard.n_docs for shard in index.reader.shards]))
        self._residents, self.parts, self.fields = residents, _local_parts(scorer), index.fields

    def visit(self, calls: list[Callable[[Scorer], Any]]) -> list[Any]:
        return self._residents.visit(_call, calls)

    def find(self, ids: pd.Series, groups: list[Array]) -> Array:
        """The number of each id, or -1. `groups` are the places of those that each shard may hold."""
        docs, found = np.full(len(ids), -1), self.visit([partial(_find, ids.iloc[group]) for group in groups])
        for group, rows, start in zip(groups, found, self.starts, strict=False):
            docs[group[rows >= 0]] = start + rows[rows >= 0]
        return docs

    def by_document(self, function: Callable[..., Any], docs: Array, *columns: Array) -> tuple[list[Any], Array]:
        """Each shard's ``function(scorer, *columns, docs)`` for its documents, and the order to take their rows in."""
        order = np.argsort(docs, kind="stable")
        groups = np.split(order, np.searchsorted(docs[order], self.starts[1:-1]))
        calls: list[Callable[[Scorer], Any]] = [
            partial(_with_arguments, function, [*(values[group] for values in columns), docs[group] - start])
            for group, start in zip(groups, self.starts, strict=False)
        ]
        return self.visit(calls), np.argsort(order)


class SpreadBatch(QueryBatch):
    """With no `qids`, the queries are those of pairs."""

    def __init__(
        self, spread: Spread, cells: pd.Series, table: pd.DataFrame, qids: Ids | None, request: Request
    ) -> None:
        super().__init__(cells, table, 1, qids, **request.word_conditions(spread.fields))
        self._spread, self._request = spread, request
        distinct = {"qid": np.arange(len(self.typed)), "query": arrow_series(self.typed)}
        self._queries = pd.DataFrame(distinct) if qids is None else table

    def groups_of(self, docs: Array) -> Array:
        if self._request.grouped_by is None:
            return super().groups_of(docs)
        parts, order = self._spread.by_document(partial(_stored, self._request.grouped_by), docs)
        return group_codes(pd.concat([part for part in parts if len(part)] or parts[:1]))[order]

    def prepared(self, scorer: Any) -> Any:
        if not is_local(scorer):
            return super().prepared(scorer)
        return _OnShards(
            scorer, self, self._spread, _Part(self._spread.parts.index(scorer), self._queries, self._request)
        )


class _Part(NamedTuple):
    """What a shard needs to prepare one of its scorer's local parts for the batch's texts."""

    number: int
    queries: pd.DataFrame
    request: Request
    expansion: pa.LargeListArray | None = None

    def call(self, method: str, scorer: Scorer, *arguments: Any) -> Any:
        batch = self.request.batch(self.queries, scorer.index.reader, scorer.n_jobs)
        prepared = batch.prepared(_local_parts(scorer)[self.number])
        if method == "top" and arguments[0].is_filtered:
            asked = arguments[0]
            arguments = (
                self.request.resolve(batch, scorer.index.reader)._replace(
                    rows=asked.rows, k=asked.k, min_score=asked.min_score
                ),
            )
        return getattr(prepared if self.expansion is None else prepared.expanded(self.expansion), method)(*arguments)


class _OnShards(Prepared[Any]):
    finds_true_top = True

    def __init__(self, scorer: Scorer, batch: QueryBatch, spread: Spread, part: _Part) -> None:
        super().__init__(scorer, batch)
        self._spread, self._part = spread, part

    def score(self, rows: BatchRows, docs: Array) -> Array:
        parts, order = self._spread.by_document(partial(self._part.call, "score"), docs, self.batch.codes[rows])
        return np.concatenate(parts)[order]

    def top(self, search: Search) -> Hits:
        search, starts = search._replace(rows=self.batch.codes[search.rows]), self._spread.starts[:-1]
        parts = self._spread.visit(
            [partial(_with_arguments, partial(self._part.call, "top"), [search]) for _ in starts]
        )
        found = [
            (row_numbers(hits.indptr), hits.docs + start, hits.scores)
            for hits, start in zip(parts, starts, strict=True)
        ]
        queries, docs, scores = map(np.concatenate, zip(*found, strict=True))
        return best_of(queries, docs, scores, len(search.rows), search.k)

    def verdicts(self, rows: BatchRows, docs: Array) -> Array:
        parts, order = self._spread.by_document(partial(self._part.call, "verdicts"), docs, self.batch.codes[rows])
        return np.concatenate(parts)[order]

    def score_texts(self) -> Array:
        raise TypeError("Text that is not indexed needs no shard. Score it on one machine.")

    def expanded(self, expansion: pa.LargeListArray) -> "_OnShards":
        return _OnShards(self.scorer, self.batch, self._spread, self._part._replace(expansion=expansion))

    def counts_of(self, docs: Array) -> sparse.csr_array:
        parts, order = self._spread.by_document(partial(self._part.call, "counts_of"), docs)
        return sparse.vstack(parts, "csr")[order]


def _local_parts(scorer: Any) -> list[Scorer]:
    if is_local(scorer):
        return [scorer]
    return [local for part in getattr(scorer, "scorers", None) or [scorer.bm25] for local in _local_parts(part)]


def _call(resident: Resident, call: Callable[[Scorer], Any]) -> Any:
    return call(resident.get())


def _with_arguments(function: Callable[..., Any], arguments: list[Any], scorer: Scorer) -> Any:
    return function(scorer, *arguments)


def _find(ids: pd.Series, scorer: Scorer) -> Array:
    return scorer.ids.find(ids)


def _stored(name: str, scorer: Scorer, docs: Array) -> pd.Series:
    return scorer.index.reader.stored.column(name, docs)
