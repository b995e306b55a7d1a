"""Scoring given (query, document) pairs."""

import numpy as np

from fts_batch._arrays import Rows, pooled, position_of
from fts_batch._runtime import WINDOW, Array, choose, even_chunks, in_threads, kernel, prefetch, step, thread_count

_PAIRS_PER_CHUNK, _MOST_SORTED = 1 << 15, 1 << 20
# Sorting a chunk by document pays from the first of these on, and gains no more past the second.
_PAIRS_A_DOCUMENT, _AMPLE_PAIRS_A_DOCUMENT = 2, 40
_LOOK_AHEAD = 8
_MOST_PREFETCHED = 128


def score_pairs(
    vectors: Rows, weights: Rows, queries: Array, docs: Array, n_jobs: int | None, progress: bool | None = False
) -> Array:
    """The dot product of each pair's rows of `vectors` and `weights`: NaN where the document is -1."""
    queries, docs = queries.astype(np.int32, copy=False), docs.astype(np.int64, copy=False)
    scores, n_docs = np.zeros(len(docs), weights.data.dtype), len(weights.indptr) - 1

    def one_by_one(pairs: slice) -> None:
        _score(vectors, weights, queries[pairs], docs[pairs], scores[pairs])

    def by_document(pairs: slice) -> None:
        row = np.zeros(int(vectors.indices.max(initial=0)) + 2, scores.dtype)
        sorted_pairs = pooled(2 * (pairs.stop - pairs.start), np.uint32).reshape(-1, 2)
        scratch = np.zeros(n_docs + 2, np.uint32), sorted_pairs, row
        _score_by_document(vectors, weights, queries[pairs], docs[pairs], *scratch, scores[pairs])

    size = min(-(-len(docs) // thread_count(n_jobs)), _MOST_SORTED)
    if size >= max(_PAIRS_A_DOCUMENT * n_docs, _PAIRS_PER_CHUNK):
        size = min(size, max(_AMPLE_PAIRS_A_DOCUMENT * n_docs, _PAIRS_PER_CHUNK))
        in_threads(by_document, even_chunks(len(docs), size), n_jobs, progress, "Scoring pairs")
    else:
        in_threads(one_by_one, even_chunks(len(docs), _PAIRS_PER_CHUNK), n_jobs, progress, "Scoring pairs")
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


@kernel
def _score_by_document(
    vectors: Rows,
    weights: Rows,
    queries: Array,
    docs: Array,
    scratch_ends: Array,
    scratch_pairs: Array,
    scratch_row: Array,
    out: Array,
) -> None:
    """Sort the pairs by document, and spread each row out over all terms, so that finding a term is one read.

    The last entry of `scratch_row` takes the terms that are past every query's.
    """
    for doc in docs:
        scratch_ends[np.uint64(doc + 2)] += 1
    for place in range(1, len(scratch_ends)):
        scratch_ends[place] += scratch_ends[place - 1]
    for pair in range(len(docs)):
        at = scratch_ends[np.uint64(docs[pair] + 1)]
        scratch_pairs[at, 0], scratch_pairs[at, 1] = pair, queries[pair]
        scratch_ends[np.uint64(docs[pair] + 1)] += 1
    for at in range(scratch_ends[0]):
        out[scratch_pairs[at, 0]] = np.nan
    for doc in range(len(scratch_ends) - 2):
        if scratch_ends[doc] == scratch_ends[doc + 1]:
            continue
        start, end, last = np.uint64(weights.indptr[doc]), np.uint64(weights.indptr[doc + 1]), len(scratch_row) - 1
        for entry in range(start, end):
            scratch_row[np.uint64(min(weights.indices[entry], last))] = weights.data[entry]
        for at in range(np.uint64(scratch_ends[doc]), np.uint64(scratch_ends[doc + 1])):
            query, score = scratch_pairs[at, 1], out.dtype.type(0)
            for entry in range(np.uint64(vectors.indptr[query]), np.uint64(vectors.indptr[query + 1])):
                score += vectors.data[entry] * scratch_row[np.uint64(vectors.indices[entry])]
            out[scratch_pairs[at, 0]] = score
        for entry in range(start, end):
            scratch_row[np.uint64(min(weights.indices[entry], last))] = 0
