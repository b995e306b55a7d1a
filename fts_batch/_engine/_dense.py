"""The same two products for dense vectors, whose rows are `padded`.

BLAS's sums depend on the batch, so it only picks a search's candidates. Every score comes from `dot`.
"""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np

from fts_batch._arrays import Filters, Hits, is_worse, join_hits, offsets_of
from fts_batch._engine._dense_pairs import dense_pairs
from fts_batch._runtime import (
    LANES,
    Array,
    Lanes,
    cached_property,
    dot,
    even_chunks,
    import_late,
    kernel,
    lanes_above,
    lanes_for,
    lowest_bit,
    step,
    thread_count,
    tracked,
)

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
        return dense_pairs(vectors, self.rows, queries, docs, self._n_jobs, self._progress)

    def top(self, vectors: Array, k: int, filters: Filters, match: Callable[[Array, Array], Array] | None) -> Hits:
        """Each query's best `k` documents, with ties in index order. `match` masks the pairs that may be hits."""

        def score(queries: Array, docs: Array) -> tuple[Array, Array]:
            scores = self.score(vectors, queries, docs)
            return scores, (scores > self._floor) & (match is None or match(queries, docs))

        if filters.lists_few(_FEW):
            return filters.best_listed(score, len(vectors), k)
        k, is_filtered = max(min(k, len(self.rows)), 1), any(rule is not None for rule in filters)

        def search(chunk: slice) -> Hits:
            mask = filters.mask(chunk, len(self.rows)) if is_filtered else None
            return self._best(vectors[chunk], k, mask, match and (lambda rows, docs: match(rows + chunk.start, docs)))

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
    threadpool_limits = import_late("threadpoolctl").threadpool_limits

    return nullcontext() if n_jobs is None else threadpool_limits(thread_count(n_jobs), "blas")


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
            child += is_worse(docs[child + 1], scores[child + 1], docs[child], scores[child])
        if not is_worse(docs[child], scores[child], doc, score):
            break
        scores[at], docs[at] = scores[child], docs[child]
        at = child
    scores[at], docs[at] = score, doc
