"""The engine's face: a weight matrix, and its products with query vectors."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from fts_batch._arrays import (
    NO_FILTERS,
    ArrayBuilder,
    Collapse,
    Filters,
    Groups,
    Hits,
    Rows,
    Within,
    csr,
    offsets_of,
    rows_of,
)
from fts_batch._engine._clauses import HELD, Clauses, match_pairs
from fts_batch._engine._counting import count
from fts_batch._engine._exhaustive import all_scores
from fts_batch._engine._pairs import score_pairs
from fts_batch._engine._postings import Lists, Postings, invert, locate
from fts_batch._engine._search import Corpus, Wanted, search
from fts_batch._engine._weights import Vectors, Weights
from fts_batch._runtime import Array, ProcessLock, cached_property

# With no more than this share of the documents allowed, scoring them all as pairs beats a search.
FEW_ALLOWED = 1 / 128
# Weights are kept in memory where that is faster. Up to this many counts, postings hold them in place of bounds.
_SMALL = 1 << 23
# Up to this many, they are kept once a call has a term to look for in each `_ENTRIES_PER_TERM` counts.
_MOST_KEPT, _ENTRIES_PER_TERM = 1 << 25, 2
# `all_hits` turns the weights themselves term by term, once its terms have a posting for each so many counts.
_ENTRIES_PER_POSTING = 16


Locate: TypeAlias = Callable[[Postings, slice, Array], Lists]


class WeightMatrix:
    """``score(q, d) = sum over terms t of vectors.terms[q, t] * weights[d, t]  +  vectors.scales[q] * offsets[d]``

    No weight or scale is negative and no offset is positive: pruning relies on both. A search returns only
    documents for which the sum over terms is above 0. Its postings are made when they are first needed.
    """

    def __init__(self, weights: Weights, offsets: Array | None, n_jobs: int | None, progress: bool | None) -> None:
        self.weights, self.shape, self.dtype = weights, weights.shape, weights.dtype
        self._offsets, self._n_jobs, self._progress = offsets, n_jobs, progress
        self._made: dict[bool, Postings] = {}
        self._grouped: tuple[Groups, Postings] | None = None
        self._making = ProcessLock()

    def to_save(self, new_builder: Callable[[Any], ArrayBuilder]) -> dict[str, Array]:
        """Postings of bounds. If there are none yet, they are made in piles, and not kept."""
        postings = self._made.get(False) or invert(self.weights, False, self._n_jobs, new_builder=new_builder)
        return {name: values.ravel() for name, values in postings._asdict().items()}

    def score(self, vectors: Vectors, queries: Array, docs: Array) -> Array:
        """The score of each pair: NaN where the document is -1."""
        return self._with_offsets(self._sums(vectors, queries, docs, self._progress), vectors, queries, docs)

    def most_hits(self, vectors: Vectors, k: int, filters: Filters = NO_FILTERS) -> Array:
        """For each query, a number that its hits cannot exceed."""
        most = np.full(len(vectors.scales), min(k, self.shape[0]))
        if filters.included is not None:
            return np.minimum(most, np.diff(filters.included.indptr))
        if filters.lists_few(FEW_ALLOWED):
            return np.minimum(most, int(FEW_ALLOWED * self.shape[0]))
        if filters.within is not None:
            most = np.minimum(most, np.diff(filters.within.ranges())[:, 0])
        return np.minimum(most, np.diff(offsets_of(self.weights.doc_freq[vectors.terms.indices])[vectors.terms.indptr]))

    def top(
        self,
        vectors: Vectors,
        k: int,
        filters: Filters = NO_FILTERS,
        matching: Clauses | None = None,
        min_score: float | None = None,
    ) -> Hits:
        """Each query's best `k` documents, with ties in index order. Those under `min_score` may be left out."""
        if not filters.lists_few(FEW_ALLOWED):
            return search(*self._job(vectors, k, filters, matching, min_score))

        def score(queries: Array, docs: Array) -> tuple[Array, Array]:
            scores, kept = self._candidates(vectors, queries, docs)
            if matching is not None and kept.any():
                kept[kept] = match_pairs(matching, self.weights.pattern, queries[kept], docs[kept]) == HELD
            return scores, kept

        return filters.best_listed(score, len(vectors.scales), k)

    def top_beating(self, vectors: Vectors, k: int, within: Within | None, min_score: float, to_beat: Array) -> Hits:
        """`top`, among the documents that score over their own entry of `to_beat`."""
        corpus, wanted = self._job(vectors, k, Filters(within=within), None, min_score)
        return search(corpus, wanted._replace(to_beat=to_beat))

    def top_collapsed(
        self,
        vectors: Vectors,
        k: int,
        filters: Filters,
        matching: Clauses | None,
        min_score: float | None,
        collapse: Collapse,
    ) -> Hits:
        """`top` with only the best few of each group. No documents may be listed."""
        corpus, wanted = self._job(vectors, k, filters, matching, min_score)
        return search(corpus, wanted._replace(collapse=collapse))

    def count(self, vectors: Vectors, filters: Filters, matching: Clauses | None, groups: Array | None) -> Hits:
        """The number of hits in each group, as the score of one of its documents. No documents may be listed."""
        corpus, wanted = self._job(vectors, 1, filters, matching, None)
        return count(corpus, wanted._replace(limits=self.most_hits(vectors, self.shape[0], filters)), groups)

    def all_hits(self, vectors: Vectors) -> Rows:
        """Every document that a search could return, in index order."""
        work = self.weights.doc_freq[vectors.terms.indices]
        if "_columns" not in vars(self) and work.sum() * _ENTRIES_PER_POSTING <= self.weights.n_entries:
            return rows_of(csr(Rows(*self.top(vectors, self.shape[0])), self.shape[0]).sorted_indices())
        limits = self.most_hits(vectors, self.shape[0])
        return all_scores(vectors, self._columns, self._offsets, self.shape[0], limits, self._n_jobs, self._progress)

    @cached_property
    def _rows(self) -> Rows:
        return self.weights.all_rows(self._n_jobs)

    @cached_property
    def _columns(self) -> Rows:
        return rows_of(csr(self.weights.all_rows(self._n_jobs), self.shape[1]).tocsc())

    def _keeps_weights(self, terms: Rows, n_pairs: int) -> bool:
        n_terms = n_pairs * len(terms.indices) / max(len(terms.indptr) - 1, 1)
        return 0 < self.weights.n_entries <= min(n_terms * _ENTRIES_PER_TERM, _MOST_KEPT)

    def _sums(self, vectors: Vectors, queries: Array, docs: Array, progress: bool | None) -> Array:
        rows = self._rows if vectors.term_groups is None and self._keeps_weights(vectors.terms, len(docs)) else None
        return score_pairs(
            vectors.terms, vectors.term_groups, self.weights, rows, queries, docs, self._n_jobs, progress
        )

    def _candidates(self, vectors: Vectors, queries: Array, docs: Array) -> tuple[Array, Array]:
        sums = self._sums(vectors, queries, docs, False)
        kept = sums > 0
        return self._with_offsets(sums, vectors, queries, docs), kept

    def _postings(self, is_exact: bool) -> tuple[Postings, Locate]:
        with self._making:
            if is_exact not in self._made:
                self._made[is_exact] = invert(self.weights, is_exact, self._n_jobs)
        return self._made[is_exact], locate

    def _grouped_postings(self, groups: Groups, is_exact: bool) -> tuple[Postings, Locate]:
        """For `within`, documents are numbered by group, so that a query reads only its stretch of each list."""
        if (grouped := self._grouped) is None or grouped[0] is not groups:
            self._grouped = grouped = groups, invert(self.weights, is_exact, self._n_jobs, groups.order)
        return grouped[1], locate

    def _job(
        self, vectors: Vectors, k: int, filters: Filters, matching: Clauses | None, min_score: float | None
    ) -> tuple[Corpus, Wanted]:
        if matching is not None and matching.reads_rows:
            matching = matching.with_rows(self.weights.pattern)
        limits, lowest = self.most_hits(vectors, k, filters), self.dtype.type(-np.inf)
        below = lowest if min_score is None else np.nextafter(self.dtype.type(min_score), lowest)
        ranges = np.tile([0, self.shape[0]], (len(limits), 1)) if filters.within is None else filters.within.ranges()
        figures = self.weights.doc_freq, self._offsets, self._candidates, self._n_jobs, self._progress
        wanted = Wanted(vectors, limits, ranges, float(below), filters, matching)
        is_exact = self.weights.n_entries <= _SMALL or self._keeps_weights(vectors.terms, int(limits.sum()))
        if filters.within is None:
            postings, find = self._postings(is_exact)
        else:
            postings, find = self._grouped_postings(filters.within.groups, is_exact)
        holds_weights = postings.bounds.dtype == self.dtype
        return Corpus(partial(find, postings), len(postings.blocks) - 1, holds_weights, *figures), wanted

    def _with_offsets(self, sums: Array, vectors: Vectors, queries: Array, docs: Array) -> Array:
        if self._offsets is not None and len(self._offsets):
            sums += vectors.scales[queries] * self._offsets[docs]
        return sums
