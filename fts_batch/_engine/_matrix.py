"""The engine's face: a weight matrix, and its products with query vectors."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from fts_batch._arrays import NO_FILTERS, Filters, Groups, Hits, Rows, Within, csr, offsets_of, rows_of
from fts_batch._engine._batch import Vectors
from fts_batch._engine._matching import Matching, match_pairs
from fts_batch._engine._pairs import score_pairs
from fts_batch._engine._postings import Postings, Weights, invert
from fts_batch._engine._rules import rules_for
from fts_batch._engine._search import Goal, search
from fts_batch._runtime import Array, in_threads

# With no more than this share of the documents allowed, scoring them all as pairs beats a search.
FEW_ALLOWED = 1 / 128


class WeightMatrix:
    """``score(q, d) = sum over terms t of vectors.terms[q, t] * rows[d, t]  +  vectors.scales[q] * offsets[d]``

    No weight or scale is negative and no offset is positive: pruning relies on both. A search returns only
    documents for which the sum over terms is above 0. Pairs need `rows` and searches `postings`, so each is made
    when it is first used.
    """

    def __init__(
        self,
        weights: Callable[[], Weights],
        offsets: Array | None,
        shape: tuple[int, int],
        dtype: np.dtype[Any],
        n_jobs: int | None,
        progress: bool | None,
    ) -> None:
        self._weights, self._offsets, self.shape, self.dtype = weights, offsets, shape, dtype
        self._n_jobs, self._progress = n_jobs, progress
        self._grouped: tuple[Groups, Postings] | None = None

    @cached_property
    def rows(self) -> Rows:
        weights = self._weights()
        data = np.empty(len(weights.indices), self.dtype)

        def fill(docs: slice) -> None:
            data[weights.indptr[docs.start] : weights.indptr[docs.stop]] = weights.values_of(docs)

        in_threads(fill, weights.chunks(slice(0, self.shape[0])), self._n_jobs)
        return Rows(weights.indptr, weights.indices, data)

    @cached_property
    def postings(self) -> Postings:
        return invert(self._weights(), self.shape[1], self.dtype, self._n_jobs)

    def score(self, vectors: Vectors, queries: Array, docs: Array) -> Array:
        """The score of each pair: NaN where the document is -1."""
        sums = score_pairs(vectors.terms, self.rows, queries, docs, self._n_jobs, self._progress)
        return self._with_offsets(sums, vectors, queries, docs)

    def most_hits(self, vectors: Vectors, k: int, filters: Filters = NO_FILTERS) -> Array:
        """For each query, a number that its hits cannot exceed."""
        most = np.full(len(vectors.scales), min(k, self.shape[0]))
        if filters.included is not None:
            return np.minimum(most, np.diff(filters.included.indptr))
        if filters.lists_few(FEW_ALLOWED):
            return np.minimum(most, int(FEW_ALLOWED * self.shape[0]))
        if filters.within is not None:
            most = np.minimum(most, np.diff(filters.within.ranges())[:, 0])
        return np.minimum(most, _work(vectors, self._postings_for(filters, np.empty(0, np.int64))))

    def top(
        self,
        vectors: Vectors,
        k: int,
        filters: Filters = NO_FILTERS,
        matching: Matching | None = None,
        min_score: float | None = None,
    ) -> Hits:
        """Each query's best `k` documents, with ties in index order. Those under `min_score` may be left out."""
        if not filters.lists_few(FEW_ALLOWED):
            return self._search(vectors, k, filters, matching, self._goal(min_score))

        def score(queries: Array, docs: Array) -> tuple[Array, Array]:
            sums = score_pairs(vectors.terms, self.rows, queries, docs, self._n_jobs, self._progress)
            kept = sums > 0
            kept[kept] = match_pairs(matching, self.rows, queries[kept], docs[kept])
            return self._with_offsets(sums, vectors, queries, docs), kept

        return filters.best_listed(score, len(vectors.scales), k)

    def top_beating(self, vectors: Vectors, k: int, within: Within | None, min_score: float, to_beat: Array) -> Hits:
        """`top`, among the documents that score over their own entry of `to_beat`."""
        return self._search(vectors, k, Filters(within=within), None, self._goal(min_score), to_beat)

    def all_hits(self, vectors: Vectors) -> Hits:
        """Every document that a search could return, in index order."""
        return self._search(vectors, self.shape[0], NO_FILTERS, None, Goal(False, -np.inf))

    def _goal(self, min_score: float | None) -> Goal:
        lowest = self.dtype.type(-np.inf)
        return Goal(True, float(lowest if min_score is None else np.nextafter(self.dtype.type(min_score), lowest)))

    def _postings_of(self, terms: Array) -> Postings:
        """Postings that are ready for these terms."""
        return self.postings

    def _postings_for(self, filters: Filters, terms: Array) -> Postings:
        """For `within`, documents are numbered by group, so that a query reads only its stretch of each list."""
        if filters.within is None:
            return self._postings_of(terms)
        groups, grouped = filters.within.groups, self._grouped
        if grouped is None or grouped[0] is not groups:
            indptr, indices, data = rows_of(csr(self.rows, self.shape[1])[groups.order])
            weights = Weights(indptr, indices, lambda docs: data[indptr[docs.start] : indptr[docs.stop]])
            self._grouped = grouped = groups, invert(weights, self.shape[1], self.dtype, self._n_jobs)
        return grouped[1]

    def _search(
        self,
        vectors: Vectors,
        k: int,
        filters: Filters,
        matching: Matching | None,
        goal: Goal,
        to_beat: Array | None = None,
    ) -> Hits:
        terms = vectors.terms.indices
        if matching is not None:
            terms = np.append(terms, matching.words.lexicon.terms[matching.words.lexicon.terms >= 0])
        postings, limits = self._postings_for(filters, terms), self.most_hits(vectors, k, filters)
        rules = rules_for(vectors, self._offsets, filters, matching, None if matching is None else self.rows, to_beat)
        work = _work(vectors, postings)
        return search(vectors.terms, postings, rules, limits, work, goal, self._n_jobs, self._progress)

    def _with_offsets(self, sums: Array, vectors: Vectors, queries: Array, docs: Array) -> Array:
        if self._offsets is not None and len(self._offsets):
            sums += vectors.scales[queries] * self._offsets[docs]
        return sums


def _work(vectors: Vectors, postings: Postings) -> Array:
    """How many postings each query's terms have."""
    return np.diff(offsets_of(postings.sizes[vectors.terms.indices])[vectors.terms.indptr])
