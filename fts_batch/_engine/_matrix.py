"""The engine's face: a weight matrix, and its products with query vectors."""

from functools import cached_property

import numpy as np

from fts_batch._arrays import NO_FILTERS, Filters, Hits, Rows, best_of, offsets_of
from fts_batch._engine._batch import Vectors
from fts_batch._engine._matching import Matching, match_pairs
from fts_batch._engine._pairs import score_pairs
from fts_batch._engine._postings import Postings, invert
from fts_batch._engine._rules import rules_for
from fts_batch._engine._search import search
from fts_batch._runtime import Array


class WeightMatrix:
    """``score(q, d) = sum over terms t of vectors.terms[q, t] * rows[d, t]  +  vectors.scales[q] * doc_offsets[d]``

    `rows` are sorted. No weight or scale is negative and no offset is positive: pruning relies on both.
    A search returns only documents for which the sum over terms is above 0.
    """

    def __init__(
        self, rows: Rows, n_terms: int, doc_offsets: Array | None, n_jobs: int | None, progress: bool | None
    ) -> None:
        self.rows, self._n_terms, self._doc_offsets = rows, n_terms, doc_offsets
        self._n_jobs, self._progress = n_jobs, progress

    @cached_property
    def postings(self) -> Postings:
        return invert(self.rows, self._n_terms, self._n_jobs)

    def score(self, vectors: Vectors, queries: Array, docs: Array) -> Array:
        """The score of each pair: NaN where the document is -1."""
        sums = score_pairs(vectors.terms, self.rows, queries, docs, self._n_jobs, self._progress)
        return self._with_doc_offsets(sums, vectors, queries, docs)

    def most_hits(self, vectors: Vectors, k: int) -> Array:
        """For each query, a number that its hits cannot exceed."""
        indptr, terms = self.postings.indptr, vectors.terms
        sizes = indptr[terms.indices + 1] - indptr[terms.indices]
        return np.minimum(np.diff(offsets_of(sizes)[terms.indptr]), min(k, len(self.rows.indptr) - 1))

    def top(self, vectors: Vectors, k: int, filters: Filters = NO_FILTERS, matching: Matching | None = None) -> Hits:
        """Each query's best `k` documents, with ties in index order."""
        if (pairs := filters.listed_pairs()) is None:
            return self._search(vectors, k, filters, matching, ranked=True)
        # Listed candidates are scored as pairs, so that time follows their number and not the corpus's.
        sums = score_pairs(vectors.terms, self.rows, *pairs, self._n_jobs, self._progress)
        kept = (sums > 0) & match_pairs(matching, self.rows, *pairs)
        queries, docs = (values[kept] for values in pairs)
        return best_of(
            queries, docs, self._with_doc_offsets(sums[kept], vectors, queries, docs), len(vectors.scales), k
        )

    def all_hits(self, vectors: Vectors) -> Hits:
        """Every document that a search could return, in index order."""
        return self._search(vectors, len(self.rows.indptr), NO_FILTERS, None, ranked=False)

    def _search(self, vectors: Vectors, k: int, filters: Filters, matching: Matching | None, ranked: bool) -> Hits:
        rules = rules_for(vectors, self.rows, self._doc_offsets, filters, matching)
        limits = self.most_hits(vectors, k)
        return search(vectors.terms, self.postings, rules, limits, ranked, self._n_jobs, self._progress)

    def _with_doc_offsets(self, sums: Array, vectors: Vectors, queries: Array, docs: Array) -> Array:
        if self._doc_offsets is not None and len(self._doc_offsets):
            sums += vectors.scales[queries] * self._doc_offsets[docs]
        return sums
