"""The same two products for dense vectors, whose rows are `padded`.

BLAS's sums depend on the batch, so it only picks a search's candidates. Every score comes from `dot`.
"""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import numpy as np

from fts_batch._arrays import Filters, Hits, Rows, join_hits, offsets_of
from fts_batch._engine._matching import Matching, match_pairs
from fts_batch._runtime import (
    LANES,
    Array,
    Lanes,
    dot,
    even_chunks,
    in_threads,
    kernel,
    lanes_above,
    lanes_for,
    lowest_bit,
    step,
    thread_count,
    tracked,
)

_PAIRS_PER_CHUNK = 1 << 14
_MOST_SORTED = 1 << 20
_BUCKET_BITS = 4
_QUERIES_PER_CHUNK = 512
_PRODUCTS_PER_BLOCK = 1 << 20
_BYTES_PER_CHUNK = 1 << 26
_FEW = 1 / 32


class DenseMatrix:
    """``score(q, d) = vectors[q] . rows[d]``. A search returns only documents that score above `floor`."""

    def __init__(self, rows: Array, n_jobs: int | None, progress: bool | None, floor: float = 0) -> None:
        self.rows, self._n_jobs, self._progress, self._floor = rows, n_jobs, progress, floor

    def score(self, vectors: Array, queries: Array, docs: Array) -> Array:
        """The score of each pair: NaN where the document is -1."""
        scores, lanes = np.empty(len(docs), self.rows.dtype), lanes_for(vectors)

        def one_by_one(pairs: slice) -> None:
            _pair_dots(vectors, self.rows, queries[pairs].astype(np.int64), docs[pairs], lanes, scores[pairs])

        def by_document(pairs: slice) -> None:
            ends = np.zeros((len(self.rows) >> _BUCKET_BITS) + 2, np.int64)
            scratch = ends, np.empty((pairs.stop - pairs.start, 3), np.uint32)
            own = queries[pairs].astype(np.int32, copy=False)
            _dots_by_document(vectors, self.rows, own, docs[pairs], lanes, *scratch, scores[pairs])

        # Sorting pays where documents come again, unless the queries are then what misses the cache.
        size = min(-(-len(docs) // thread_count(self._n_jobs)), _MOST_SORTED)
        is_sorted = size >= max(len(self.rows), _PAIRS_PER_CHUNK) and len(vectors) <= len(self.rows)
        work, size = (by_document, size) if is_sorted else (one_by_one, _PAIRS_PER_CHUNK)
        in_threads(work, even_chunks(len(docs), size), self._n_jobs, self._progress, "Scoring pairs")
        return scores

    def top(self, vectors: Array, k: int, filters: Filters, matching: Matching | None, terms: Rows | None) -> Hits:
        """Each query's best `k` documents, with ties in index order. `matching` looks for words in `terms`."""

        def score(queries: Array, docs: Array) -> tuple[Array, Array]:
            scores = self.score(vectors, queries, docs)
            return scores, (scores > self._floor) & match(queries, docs)

        def match(queries: Array, docs: Array) -> Array:
            return np.ones(len(docs), bool) if terms is None else match_pairs(matching, terms, queries, docs)

        if filters.lists_few(_FEW):
            return filters.best_listed(score, len(vectors), k)
        k, is_filtered = max(min(k, len(self.rows)), 1), any(own is not None for own in filters)

        def search(chunk: slice) -> Hits:
            mask = filters.mask(chunk, len(self.rows)) if is_filtered else None
            return self._best(
                vectors[chunk], k, mask, matching and (lambda rows, docs: match(rows + chunk.start, docs))
            )

        bytes_each = 32 * k + is_filtered * len(self.rows)
        chunks = even_chunks(len(vectors), min(_QUERIES_PER_CHUNK, _BYTES_PER_CHUNK // bytes_each + 1))
        with _blas_threads(self._n_jobs):
            return join_hits([search(chunk) for chunk in tracked(chunks, len(chunks), self._progress, "Searching")])

    def _best(self, vectors: Array, k: int, mask: Array | None, match: Callable[[Array, Array], Array] | None) -> Hits:
        """One pass over blocks of documents, with a heap for each query."""
        dtype, shape = self.rows.dtype, (len(vectors), k)
        scores, docs = np.full(shape, self._floor, dtype), np.full(shape, -1)
        # In any order, a sum of n products errs by at most n eps / 2 times the product of the norms.
        slack = (vectors.shape[1] + 2) * np.finfo(dtype).eps * self._longest * np.linalg.norm(vectors, axis=1)
        width = _PRODUCTS_PER_BLOCK // max(len(vectors), 1)
        flat = np.zeros(len(vectors) * min(width, len(self.rows)) + LANES, dtype)
        for block in even_chunks(len(self.rows), width):
            rows = self.rows[block]
            products = flat[: len(vectors) * len(rows)].reshape(len(vectors), len(rows))
            np.matmul(vectors, rows.T, out=products)
            if mask is not None:
                np.copyto(products, -np.inf, where=~mask[:, block])
            if match is not None:
                queries, places = np.nonzero(products > (scores[:, 0] - slack)[:, None])
                fails = ~match(queries, places + block.start)
                products[queries[fails], places[fails]] = -np.inf
            _keep_best(vectors, rows, block.start, flat, slack, lanes_for(vectors), scores, docs)
        _sort_heaps(scores, docs)
        found = docs >= 0
        return Hits(offsets_of(found.sum(axis=1)), docs[found], scores[found])

    @cached_property
    def _longest(self) -> Any:
        return np.sqrt(np.einsum("ij,ij->i", self.rows, self.rows).max(initial=0))


def _blas_threads(n_jobs: int | None) -> Any:
    from threadpoolctl import threadpool_limits

    return nullcontext() if n_jobs is None else threadpool_limits(thread_count(n_jobs), "blas")


@kernel
def _pair_dots(vectors: Array, doc_vectors: Array, queries: Array, docs: Array, lanes: Lanes, out: Array) -> None:
    for pair in range(len(out)):
        out[pair] = dot(vectors, queries[pair], doc_vectors, docs[pair], lanes) if docs[pair] >= 0 else np.nan


@kernel
def _dots_by_document(
    vectors: Array,
    rows: Array,
    queries: Array,
    docs: Array,
    lanes: Lanes,
    scratch_ends: Array,
    scratch_pairs: Array,
    out: Array,
) -> None:
    """A counting sort into buckets of neighbouring documents, so that each row comes from memory once, in order."""
    for doc in docs:
        scratch_ends[(doc >> _BUCKET_BITS) + 1] += doc >= 0
    for bucket in range(1, len(scratch_ends)):
        scratch_ends[bucket] += scratch_ends[bucket - 1]
    for pair in range(len(docs)):
        out[pair] = np.nan
        if docs[pair] >= 0:
            at = scratch_ends[docs[pair] >> _BUCKET_BITS]
            scratch_ends[docs[pair] >> _BUCKET_BITS] += 1
            scratch_pairs[at, 0], scratch_pairs[at, 1], scratch_pairs[at, 2] = pair, queries[pair], docs[pair]
    for at in range(scratch_ends[-1]):
        out[scratch_pairs[at, 0]] = dot(vectors, scratch_pairs[at, 1], rows, scratch_pairs[at, 2], lanes)


@kernel
def _keep_best(
    vectors: Array,
    rows: Array,
    first: int,
    products: Array,
    slack: Array,
    lanes: Lanes,
    out_scores: Array,
    out_docs: Array,
) -> None:
    """Score the `rows` whose rough product could beat the root of a query's heap, and keep those that do.

    `products` is (n_queries, n_rows), flat, and then `LANES` spare numbers. The heaps are (n_queries, k).
    """
    for query in range(len(vectors)):
        scores, docs = out_scores[query], out_docs[query]
        for start in range(0, len(rows), LANES):
            above = lanes_above(products, query * len(rows) + start, scores[0] - slack[query])
            while above and start + lowest_bit(above) < len(rows):
                row = start + lowest_bit(above)
                above &= above - 1
                score = dot(vectors, query, rows, row, lanes)
                if score > scores[0]:
                    _replace_root(scores, docs, len(scores), score, first + row)


@kernel
def _sort_heaps(out_scores: Array, out_docs: Array) -> None:
    """Each row's best first."""
    for query in range(len(out_scores)):
        scores, docs = out_scores[query], out_docs[query]
        for last in range(len(scores) - 1, 0, -1):
            score, doc = scores[last], docs[last]
            scores[last], docs[last] = scores[0], docs[0]
            _replace_root(scores, docs, last, score, doc)


@step
def _replace_root(scores: Array, docs: Array, size: int, score: Any, doc: int) -> None:
    """The root is the worst: the lowest score, and of those the last document."""
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size:
            child += _is_worse(scores[child + 1], docs[child + 1], scores[child], docs[child])
        if not _is_worse(scores[child], docs[child], score, doc):
            break
        scores[at], docs[at] = scores[child], docs[child]
        at = child
    scores[at], docs[at] = score, doc


@step
def _is_worse(score: Any, doc: int, other_score: Any, other_doc: int) -> bool:
    return (score < other_score) | ((score == other_score) & (doc > other_doc))
