"""The engine for dense vectors, whose rows are `padded`: scores of given pairs, and an exact top k.

BLAS's sums depend on the batch, so it only picks a search's candidates. Every score comes from `dot`.
"""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeAlias

import numpy as np

from fts_batch._arrays import Hits, is_worse, join_hits, offsets_of, row_entries, row_numbers
from fts_batch._engine._filters import Filters, Search, permits, permitted_pairs
from fts_batch._engine._pairs import DOC, POSITION, QUERY, score_by_document
from fts_batch._engine._sizes import SIZES
from fts_batch._runtime import (
    MASK_LANES,
    Array,
    VectorSize,
    cached_property,
    dot,
    even_chunks,
    kernel,
    lazy_import,
    mask_greater,
    parallel_map,
    step,
    thread_count,
    trailing_zeros,
    vector_size_for,
    weighted_chunks,
    with_progress,
)

# From the positions of some queries in a search, and a document for each, to a mask of the pairs that may be hits.
PairTest: TypeAlias = Callable[[Array, Array], Array]

_HEAP_BYTES_PER_CHUNK = 1 << 26
# With no more than this share of the documents allowed, scoring them as pairs beats multiplying all of them.
_FEW_ALLOWED = 1 / 32


class DenseMatrix:
    """``score(q, d) = vectors[q] . rows[d]``. A search returns only documents that score above `floor`.

    With `offsets`, document d scores as the best of its one or more rows, from ``offsets[d]`` to ``offsets[d + 1]``.
    """

    def __init__(
        self, rows: Array, n_jobs: int | None, progress: bool | None, floor: float = 0, offsets: Array | None = None
    ) -> None:
        self.rows = rows
        self.offsets = np.arange(len(rows) + 1) if offsets is None else offsets
        self._n_docs = len(self.offsets) - 1
        self._n_jobs = n_jobs
        self._progress = progress
        self._floor = floor

    def score(self, vectors: Array, queries: Array, docs: Array) -> Array:
        """The score of each pair: NaN where the document is -1."""
        if len(self.rows) == self._n_docs:
            return self._score_rows(vectors, queries, docs)
        scores = np.full(len(docs), np.nan, self.rows.dtype)
        known = np.flatnonzero(docs >= 0)
        bounds = offsets_of(self.offsets[docs[known] + 1] - self.offsets[docs[known]])
        for chunk in weighted_chunks(bounds, SIZES.sorted_pairs, max_rows=SIZES.sorted_pairs):
            pairs = known[chunk]
            pair_of_row, rows = row_entries(self.offsets, docs[pairs])
            row_scores = self._score_rows(vectors, queries[pairs][pair_of_row], rows.astype(docs.dtype))
            scores[pairs] = np.maximum.reduceat(row_scores, bounds[chunk] - bounds[chunk.start])
        return scores

    def _score_rows(self, vectors: Array, queries: Array, docs: Array) -> Array:
        """As `score`, but each row is a document.

        The time goes into loading rows from memory. So the pairs are sorted by the larger of the two matrices, each of
        whose rows is then loaded once. If rows seldom recur, the pairs keep their own order, which may be by query.
        """
        left, right = vectors, self.rows
        if len(left) > len(right):  # A dot product is symmetric, so queries and documents change roles.
            left, right = right, left
            queries, docs = docs, np.where(docs < 0, -1, queries)
        scores = np.full(len(docs), np.nan, self.rows.dtype)
        lanes = vector_size_for(vectors)
        chunk_pairs = SIZES.dense_chunk_pairs

        def score_chunk(pairs: Array, out: Array) -> None:
            _dot_pairs(left, right, pairs, lanes, out)

        def score_unsorted(chunk: slice) -> None:
            known = np.flatnonzero(docs[chunk] >= 0)
            pairs = np.column_stack([queries[chunk][known], docs[chunk][known], known])
            score_chunk(pairs.astype(np.int32), scores[chunk])

        if min(len(docs), SIZES.sorted_pairs) > len(right):
            score_by_document(
                score_chunk, queries, docs, len(right), chunk_pairs, True, scores, self._n_jobs, self._progress
            )
        else:
            chunks = even_chunks(len(docs), chunk_pairs)
            parallel_map(score_unsorted, chunks, self._n_jobs, self._progress, "Scoring pairs")
        return scores

    def top(self, vectors: Array, search: Search, holds_words: PairTest | None = None) -> Hits:
        """Each query's best documents, with ties in index order. `vectors` has a row for each of the search's."""

        def score(queries: Array, docs: Array) -> tuple[Array, Array]:
            scores = self.score(vectors, queries, docs)
            return scores, (scores > self._floor) & (holds_words is None or holds_words(queries, docs))

        if search.has_few_candidates(_FEW_ALLOWED):
            return search.best_candidates(score)
        k = max(min(search.k, self._n_docs), 1)

        def top_of_chunk(chunk: slice) -> Hits:
            test = holds_words and (lambda queries, docs: holds_words(queries + chunk.start, docs))
            return self._scan(vectors[chunk], k, search.part(chunk).filters(), test)

        chunks = even_chunks(len(vectors), min(SIZES.dense_chunk_queries, _HEAP_BYTES_PER_CHUNK // (32 * k) + 1))
        with _blas_threads(self._n_jobs):
            return join_hits(
                [top_of_chunk(each) for each in with_progress(chunks, len(chunks), self._progress, "Searching")]
            )

    def _scan(self, vectors: Array, k: int, filters: Filters | None, holds_words: PairTest | None) -> Hits:
        """One pass over blocks of rows, with a heap for each query."""
        dtype = self.rows.dtype
        n_queries = len(vectors)
        heap_scores = np.full((n_queries, k), self._floor, dtype)
        heap_docs = np.full((n_queries, k), -1)
        last_docs = np.full(n_queries, -1)
        # In any order, a sum of n products errs by at most n eps / 2 times the product of the norms.
        errors = (vectors.shape[1] + 2) * np.finfo(dtype).eps * self._largest_norm * np.linalg.norm(vectors, axis=1)
        block_rows = SIZES.dense_block_products // max(n_queries, 1)
        buffer = np.zeros(n_queries * min(block_rows, len(self.rows)) + MASK_LANES, dtype)
        for block in even_chunks(len(self.rows), block_rows):
            rows = self.rows[block]
            block_docs = self._doc_of_row[block]
            products = buffer[: n_queries * len(rows)].reshape(n_queries, len(rows))
            np.matmul(vectors, rows.T, out=products)
            if holds_words is not None:
                queries, columns = np.nonzero(products > (heap_scores[:, 0] - errors)[:, None])
                docs = block_docs[columns]
                passes = permitted_pairs(filters, queries, docs)
                passes[passes] = holds_words(queries[passes], docs[passes])
                products[queries[~passes], columns[~passes]] = -np.inf
            lanes = vector_size_for(vectors)
            _push_block(
                vectors,
                self.rows,
                self.offsets,
                block_docs,
                buffer,
                errors,
                filters,
                lanes,
                last_docs,
                heap_scores,
                heap_docs,
            )
        _sort_heaps(heap_scores, heap_docs)
        is_hit = heap_docs >= 0
        return Hits(offsets_of(is_hit.sum(axis=1)), heap_docs[is_hit], heap_scores[is_hit])

    @cached_property
    def _doc_of_row(self) -> Array:
        return row_numbers(self.offsets)

    @cached_property
    def _largest_norm(self) -> Any:
        return np.sqrt(np.einsum("ij,ij->i", self.rows, self.rows).max(initial=0))


def _blas_threads(n_jobs: int | None) -> Any:
    if n_jobs is None:
        return nullcontext()
    return lazy_import("threadpoolctl").threadpool_limits(thread_count(n_jobs), "blas")


@kernel
def _dot_pairs(vectors: Array, rows: Array, pairs: Array, lanes: VectorSize, out: Array) -> None:
    for pair in range(len(pairs)):
        out[pairs[pair, POSITION]] = dot(vectors, pairs[pair, QUERY], rows, pairs[pair, DOC], lanes)


@kernel
def _push_block(
    vectors: Array,
    rows: Array,
    offsets: Array,
    block_docs: Array,
    products: Array,
    errors: Array,
    filters: Filters | None,
    lanes: VectorSize,
    out_last_docs: Array,
    out_scores: Array,
    out_docs: Array,
) -> None:
    """Score the documents that have a row whose BLAS product could beat the root of a query's heap. Push those that do.

    `block_docs` has the document of each of a block's rows. `products` is (n_queries, n_block_rows), flat, and then
    `MASK_LANES` spare numbers. The heaps are (n_queries, k). A document's rows are consecutive but may span blocks, so
    `out_last_docs` keeps the last one that each query has met, and none is pushed twice.
    """
    n_rows = len(block_docs)
    for query in range(len(vectors)):
        scores, docs = out_scores[query], out_docs[query]
        for start in range(0, n_rows, MASK_LANES):
            mask = mask_greater(products, query * n_rows + start, scores[0] - errors[query])
            while mask and start + trailing_zeros(mask) < n_rows:
                doc = block_docs[start + trailing_zeros(mask)]
                mask &= mask - 1
                if doc == out_last_docs[query]:
                    continue
                out_last_docs[query] = doc
                if filters is not None and not permits(filters, query, doc):
                    continue
                score = dot(vectors, query, rows, offsets[doc], lanes)
                for row in range(offsets[doc] + 1, offsets[doc + 1]):
                    score = max(score, dot(vectors, query, rows, row, lanes))
                if score > scores[0]:
                    _replace_root(scores, docs, len(scores), score, doc)


@kernel
def _sort_heaps(out_scores: Array, out_docs: Array) -> None:
    """Heapsort each row, best first."""
    for query in range(len(out_scores)):
        scores, docs = out_scores[query], out_docs[query]
        for last in range(len(scores) - 1, 0, -1):
            score, doc = scores[last], docs[last]
            scores[last], docs[last] = scores[0], docs[0]
            _replace_root(scores, docs, last, score, doc)


@step
def _replace_root(scores: Array, docs: Array, size: int, score: Any, doc: int) -> None:
    """Sift a new root down. The root is the worst hit: the lowest score, and among equal ones the last document."""
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size:
            child += is_worse(docs[child + 1], scores[child + 1], docs[child], scores[child])
        if not is_worse(docs[child], scores[child], doc, score):
            break
        scores[at], docs[at] = scores[child], docs[child]
        at = child
    scores[at], docs[at] = score, doc
