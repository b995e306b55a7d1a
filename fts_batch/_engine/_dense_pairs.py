"""Scoring given pairs of dense vectors, whose speed is that of bringing the documents' rows from memory."""

import numpy as np

from fts_batch._runtime import Array, Lanes, dot, even_chunks, in_threads, kernel, lanes_for

_PAIRS_PER_CHUNK = 1 << 15
_MOST_SORTED = 1 << 20
_MOST_BUCKETS = 1 << 13


def dense_pairs(
    vectors: Array, rows: Array, queries: Array, docs: Array, n_jobs: int | None, progress: bool | None
) -> Array:
    """The dot product of each pair's rows of `vectors` and `rows`: NaN where the document is -1.

    The pairs are sorted by the larger side, so that each of its rows comes from memory once, and in order.
    """
    scores, lanes = np.full(len(docs), np.nan, rows.dtype), lanes_for(vectors)
    queries, docs = queries.astype(np.int32, copy=False), docs.astype(np.int64, copy=False)
    by_query, larger = len(vectors) > len(rows), max(len(vectors), len(rows))
    # Where rows seldom come again, one bucket keeps the pairs' own order, which may be by query.
    n_buckets = _MOST_BUCKETS if min(len(docs), _MOST_SORTED) >= larger else 1
    shift = (larger // n_buckets).bit_length()

    def score(batch: slice) -> None:
        ends, pairs = np.zeros(n_buckets + 1, np.int64), np.empty((batch.stop - batch.start, 3), np.uint32)
        _sort_pairs(queries[batch], docs[batch], by_query, shift, ends, pairs)
        chunks = even_chunks(int(ends[-1]), _PAIRS_PER_CHUNK)
        in_threads(lambda chunk: _dots(vectors, rows, pairs[chunk], lanes, scores[batch]), chunks, n_jobs)

    in_threads(score, even_chunks(len(docs), _MOST_SORTED), 1, progress, "Scoring pairs")
    return scores


@kernel
def _sort_pairs(queries: Array, docs: Array, by_query: bool, shift: int, out_ends: Array, out: Array) -> None:
    """A counting sort into buckets of neighbouring rows. `out` gets each known pair's place, query and document."""
    for pair in range(len(docs)):
        if docs[pair] >= 0:
            out_ends[np.uint64(((queries[pair] if by_query else docs[pair]) >> shift) + 1)] += 1
    for bucket in range(1, len(out_ends)):
        out_ends[bucket] += out_ends[bucket - 1]
    for pair in range(len(docs)):
        if docs[pair] >= 0:
            target = np.uint64((queries[pair] if by_query else docs[pair]) >> shift)
            at = np.uint64(out_ends[target])
            out[at, 0], out[at, 1], out[at, 2] = pair, queries[pair], docs[pair]
            out_ends[target] += 1


@kernel
def _dots(vectors: Array, rows: Array, pairs: Array, lanes: Lanes, out: Array) -> None:
    for at in range(len(pairs)):
        out[pairs[at, 0]] = dot(vectors, pairs[at, 1], rows, pairs[at, 2], lanes)
