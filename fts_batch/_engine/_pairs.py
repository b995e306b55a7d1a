"""Scoring given (query, document) pairs."""

import numpy as np

from fts_batch._arrays import Rows, position_of
from fts_batch._runtime import WINDOW, Array, choose, even_chunks, in_threads, kernel, prefetch, step

PAIRS_PER_CHUNK = 1 << 15
_LOOK_AHEAD = 8
_MOST_PREFETCHED = 128


def score_pairs(
    vectors: Rows,
    weights: Rows,
    queries: Array,
    docs: Array,
    n_jobs: int | None,
    progress: bool | None = False,
) -> Array:
    """The dot product of each pair's rows of `vectors` and `weights`: NaN where the document is -1."""
    queries, docs = queries.astype(np.int32, copy=False), docs.astype(np.int64, copy=False)
    scores = np.zeros(len(docs), weights.data.dtype)
    in_threads(
        lambda pairs: _score(vectors, weights, queries[pairs], docs[pairs], scores[pairs]),
        even_chunks(len(docs), PAIRS_PER_CHUNK),
        n_jobs,
        progress,
        "Scoring pairs",
    )
    return scores


@step
def prefetch_rows(matrix: Rows, docs: Array, pair: int) -> None:
    """Start loading the rows of the pairs to come: first their offsets, and a few pairs later their entries."""
    if pair + 2 * _LOOK_AHEAD < len(docs):
        prefetch(matrix.indptr, docs[pair + 2 * _LOOK_AHEAD])
        doc = max(docs[pair + _LOOK_AHEAD], 0)
        start, end = np.int64(matrix.indptr[np.uint64(doc)]), np.int64(matrix.indptr[np.uint64(doc + 1)])
        prefetch(matrix.indices, start)
        prefetch(matrix.indices, start + 16)
        prefetch(matrix.indices, start + WINDOW - 1)
        prefetch(matrix.data, start)
        prefetch(matrix.data, end - 1)
        if end - start > WINDOW:
            for entry in range(start + 16, min(end, start + _MOST_PREFETCHED), 16):
                prefetch(matrix.indices, entry + WINDOW - 1)
                prefetch(matrix.data, entry)


@kernel
def _score(vectors: Rows, weights: Rows, queries: Array, docs: Array, out: Array) -> None:
    """Look each query term up in the document's sorted row.

    No pair depends on another, so their order does not matter and nothing is the size of the corpus. The
    searches have no branches to mispredict, and the rows are in the cache by the time they are needed.
    """
    for pair in range(len(out)):
        prefetch_rows(weights, docs, pair)
        query, doc, score = queries[pair], docs[pair], out[pair]
        if doc < 0:
            out[pair] = np.nan
        elif weights.indptr[doc] < weights.indptr[doc + 1]:
            start, end = weights.indptr[doc], weights.indptr[doc + 1]
            for entry in range(np.uint64(vectors.indptr[query]), np.uint64(vectors.indptr[query + 1])):
                at = position_of(weights.indices, start, end, vectors.indices[entry])
                weight = weights.data[np.uint64(choose(at >= 0, at, start))]
                score += vectors.data[entry] * weight * np.float32(at >= 0)
            out[pair] = score
