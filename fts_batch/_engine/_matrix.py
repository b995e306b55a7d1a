"""The weight matrix, in the forms that each job reads best: rows for pairs, and postings for a search."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fts_batch._arrays import ArrayBuilder, Groups, Rows, csr, offsets_of, rows_of, stack_rows
from fts_batch._engine._pairs import score_kept_rows, score_pairs
from fts_batch._engine._postings import Postings, SavedPostings, invert
from fts_batch._engine._sizes import SIZES
from fts_batch._engine._weights import Vectors, Weights
from fts_batch._runtime import Array, ProcessLock, cached_property, kernel, parallel_map, step, weighted_chunks
from fts_batch._storage import SavedFolder

# Computing all the weights pays once a call looks up one term for every two entries of the matrix.
_ENTRIES_PER_LOOKUP = 2
# So few weights take milliseconds to compute, and a first job is then spared compiling the kernel that reads counts.
_FEW_ENTRIES = 1 << 20
_SCORES_PER_CHUNK = 1 << 20


class Offsets(NamedTuple):
    """What a document's score has beside its sum over terms. An empty array does not apply."""

    amounts: Array  # To add, times the query's scale.
    negative_factors: Array  # In float64, by which a score is then multiplied if it is negative.


@step
def with_offset(offsets: Offsets, doc: int, scale: float, total: Any) -> Any:
    """A document's score, from its sum over terms. A higher sum never gives a lower score."""
    total += scale * offsets.amounts[doc]
    if len(offsets.negative_factors) and total < 0:
        return offsets.amounts.dtype.type(total * offsets.negative_factors[doc])
    return total


class WeightMatrix:
    """``score(q, d) = sum over terms t of vectors.terms[q, t] * weights[d, t]  +  vectors.scales[q] * offsets[d]``

    No weight or scale is negative and no offset is positive: pruning relies on both. A document is a hit only if the
    sum over terms is above 0. Each form of the matrix is made when it is first needed, unless postings were `saved`.
    """

    def __init__(
        self,
        weights: Weights,
        offsets: Offsets | None,
        n_jobs: int | None,
        progress: bool | None,
        saved: SavedFolder | None = None,
    ) -> None:
        self.weights = weights
        self.shape = weights.shape
        self.dtype = weights.dtype
        self.offsets = offsets or Offsets(np.empty(0, self.dtype), np.empty(0))
        self.n_jobs = n_jobs
        self.progress = progress
        self._saved = None if saved is None else SavedPostings(saved, self.shape[0])
        self._postings: dict[bool, Postings] = {}  # By whether they hold exact weights.
        self._grouped_postings: tuple[Groups, Postings] | None = None
        self._inverting = ProcessLock()

    def score(self, vectors: Vectors, queries: Array, docs: Array) -> Array:
        """The score of each pair: NaN where the document is -1."""
        sums = self._sums_over_terms(vectors, queries, docs, self.progress)
        return self._add_offsets(sums, vectors, queries, docs)

    def score_candidates(
        self, vectors: Vectors, queries: Array, docs: Array, to_beat: Array | None, needs_no_term: bool = False
    ) -> tuple[Array, Array]:
        """The score of each pair, and a mask of the hits. With `to_beat`, a hit must exceed its document's entry.

        With `needs_no_term`, a pair is a hit even if its sum over terms is 0.
        """
        sums = self._sums_over_terms(vectors, queries, docs, progress=False)
        is_hit = (sums > 0) | needs_no_term
        scores = self._add_offsets(sums, vectors, queries, docs)
        if to_beat is not None:
            is_hit &= scores > to_beat[docs]
        return scores, is_hit

    def score_all(self, vectors: Vectors, max_hits: Array) -> Rows:
        """Every hit of every query, term at a time and with no pruning. `max_hits` bounds each query's number."""
        n_docs = self.shape[0]
        columns = self._columns

        def score(queries: slice) -> Rows:
            capacity = max_hits[queries].sum() + 1
            out = Rows(
                indptr=np.zeros(queries.stop - queries.start + 1, np.int64),
                indices=np.empty(capacity, np.int32),
                data=np.empty(capacity, self.dtype),
            )
            _multiply(vectors, queries.start, columns, self.offsets, np.zeros(n_docs, self.dtype), out)
            size = out.indptr[-1]
            return Rows(out.indptr, out.indices[:size], out.data[:size])

        chunks = weighted_chunks(offsets_of(max_hits + n_docs // 8), _SCORES_PER_CHUNK)
        parts = parallel_map(score, chunks, self.n_jobs, self.progress, "Scoring")
        return rows_of(stack_rows(parts, n_docs, self.n_jobs))

    @property
    def is_transposed(self) -> bool:
        """Whether `score_all` has already made its copy of the matrix, with a row for each term."""
        return "_columns" in vars(self)

    def postings(self, vectors: Vectors, n_hits: int, groups: Groups | None) -> Postings | SavedPostings:
        """The postings for a search of about `n_hits` hits in all.

        With `groups`, they number the documents group by group, so that a query reads only its group's range of a list.
        """
        is_small = self.weights.n_entries <= SIZES.max_entries_for_exact_postings
        holds_weights = is_small or self._pays_to_keep_weights(vectors.terms, n_hits)
        if groups is not None:
            grouped = self._grouped_postings
            if grouped is None or grouped[0] is not groups:
                grouped = groups, invert(self.weights, holds_weights, self.n_jobs, groups.order)
                self._grouped_postings = grouped
            return grouped[1]
        if self._saved is not None:
            return self._saved
        with self._inverting:
            if holds_weights not in self._postings:
                self._postings[holds_weights] = invert(self.weights, holds_weights, self.n_jobs)
        return self._postings[holds_weights]

    def postings_to_save(self, new_builder: Callable[[Any], ArrayBuilder]) -> dict[str, Array]:
        """Postings of bounds. If there are none yet, they are written straight to the builders, and not kept."""
        if self._saved is not None:
            return self._saved.checked_arrays()
        postings = self._postings.get(False) or invert(self.weights, False, self.n_jobs, new_builder=new_builder)
        return {name: values.ravel() for name, values in postings._asdict().items()}

    @cached_property
    def _rows(self) -> Rows:
        return self.weights.all_rows(self.n_jobs)

    @cached_property
    def _columns(self) -> Rows:
        rows = csr(self.weights.all_rows(self.n_jobs), self.shape[1])
        return rows_of(rows.tocsc())

    def _pays_to_keep_weights(self, terms: Rows, n_pairs: int) -> bool:
        terms_per_query = len(terms.indices) / max(len(terms.indptr) - 1, 1)
        repaid_entries = max(n_pairs * terms_per_query * _ENTRIES_PER_LOOKUP, _FEW_ENTRIES)
        return 0 < self.weights.n_entries <= min(repaid_entries, SIZES.max_entries_for_kept_weights)

    def _sums_over_terms(self, vectors: Vectors, queries: Array, docs: Array, progress: bool | None) -> Array:
        if vectors.term_groups is None and self._pays_to_keep_weights(vectors.terms, len(docs)):
            return score_kept_rows(vectors.terms, self._rows, self.shape[1], queries, docs, self.n_jobs, progress)
        return score_pairs(vectors, self.weights, queries, docs, self.n_jobs, progress)

    def _add_offsets(self, sums: Array, vectors: Vectors, queries: Array, docs: Array) -> Array:
        amounts, negative_factors = self.offsets
        if len(amounts):
            sums += vectors.scales[queries] * amounts[docs]
        if len(negative_factors):
            sums *= np.where(sums < 0, negative_factors[docs], 1)
        return sums


@kernel
def _multiply(vectors: Vectors, first: int, columns: Rows, offsets: Offsets, scratch_sums: Array, out: Rows) -> None:
    """Fill `out` for the queries from `first` on. `scratch_sums` has a zero for each document, before and after."""
    terms = vectors.terms
    size = np.uint64(0)
    for query in range(first, first + len(out.indptr) - 1):
        for entry in range(terms.indptr[query], terms.indptr[query + 1]):
            term = terms.indices[entry]
            weight = terms.data[entry]
            for at in range(np.uint64(columns.indptr[term]), np.uint64(columns.indptr[term + 1])):
                scratch_sums[np.uint64(columns.indices[at])] += weight * columns.data[at]
        for doc in range(len(scratch_sums)):
            if scratch_sums[doc] > 0 and size < len(out.data):
                out.indices[size] = doc
                out.data[size] = scratch_sums[doc]
                scratch_sums[doc] = 0
                if len(offsets.amounts):
                    out.data[size] = with_offset(offsets, doc, vectors.scales[query], out.data[size])
                size += np.uint64(1)
        out.indptr[query - first + 1] = size
