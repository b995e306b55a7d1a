"""The weight matrix turned term by term for searching, with the bounds that pruning needs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fts_batch._arrays import Rows, column_sizes, offsets_of
from fts_batch._runtime import (
    Array,
    fenceposts,
    float_bits,
    from_bits,
    in_threads,
    kernel,
    thread_count,
    weighted_chunks,
)

RANKS = (1, 10, 100, 1000, 10000)
_BUCKETS = 256
_CHUNK_ENTRIES = 1 << 18
_DENSE_SHARE = 1 / 16
_SAMPLE = 1 << 15


class Weights(NamedTuple):
    """A documents x terms matrix with sorted rows, whose values are made a run of documents at a time."""

    indptr: Array
    indices: Array
    values_of: Callable[[slice], Array]

    def chunks(self, docs: slice) -> list[slice]:
        own = weighted_chunks(fenceposts(self.indptr, docs), _CHUNK_ENTRIES)
        return [slice(docs.start + chunk.start, docs.start + chunk.stop) for chunk in own]


class Postings(NamedTuple):
    """For each term, the documents that hold it, in order, and its weight in each.

    The commonest terms have a row of `dense`, of shape (n_dense, n_docs), in place of such a list. There 0.0 means
    that the document lacks the term, and -0.0 that it holds it with no weight.
    """

    indptr: Array
    docs: Array
    weights: Array
    dense_row: Array  # -1 for the other terms.
    dense: Array
    sizes: Array  # Each term's number of documents.
    # (n_terms, len(RANKS)). Column 0 is a term's largest weight; the others are at most its weight at that rank.
    ranked: Array


def invert(weights: Weights, n_terms: int, dtype: np.dtype[Any], n_jobs: int | None) -> Postings:
    n_docs, n_entries = len(weights.indptr) - 1, len(weights.indices)
    # Each block of documents has its own cursor for every term, so blocks stay larger than the vocabulary.
    size = max(n_entries // thread_count(n_jobs) + 1, _CHUNK_ENTRIES, 4 * n_terms)
    blocks = weighted_chunks(weights.indptr, size, max_rows=n_docs + 1)
    entries = [weights.indices[weights.indptr[block.start] : weights.indptr[block.stop]] for block in blocks]
    block_sizes = in_threads(lambda terms: column_sizes(terms, n_terms), entries, n_jobs)
    sizes = sum(block_sizes[1:], block_sizes[0])

    # Dense rows take no more memory than lists of all the terms would.
    common = np.flatnonzero(sizes >= max(_DENSE_SHARE * n_docs, 1))
    common = common[np.argsort(-sizes[common], kind="stable")[: 2 * n_entries // max(n_docs, 1)]]
    dense_row = np.full(n_terms, -1, np.int32)
    dense_row[common] = np.arange(len(common))
    indptr = offsets_of(sizes * (dense_row < 0))
    lists = np.empty(indptr[-1], np.uint32), np.empty(indptr[-1], dtype)
    dense, ranked = np.zeros((len(common), n_docs), dtype), np.zeros((n_terms, len(RANKS)), dtype)
    out = Postings(indptr, *lists, dense_row, dense, sizes, ranked)

    def scatter(number: int) -> None:
        cursors = indptr[:-1] + sum(block_sizes[:number])
        cursors[common] = ~np.arange(len(common))
        for docs in weights.chunks(blocks[number]):
            own = fenceposts(weights.indptr, docs)
            _scatter(
                Rows(own - own[0], weights.indices[own[0] : own[-1]], weights.values_of(docs)), docs.start, cursors, out
            )

    def summarise(terms: slice) -> None:
        _summarise(terms.start, terms.stop, np.empty(_BUCKETS, np.int64), out)

    in_threads(scatter, range(len(blocks)), n_jobs)
    in_threads(summarise, weighted_chunks(offsets_of(sizes), _CHUNK_ENTRIES, max_rows=n_terms + 1), n_jobs)
    return out


@kernel
def _scatter(rows: Rows, first_doc: int, scratch_cursors: Array, out: Postings) -> None:
    """A dense term's cursor is the complement of its row."""
    for row in range(len(rows.indptr) - 1):
        for entry in range(np.uint64(rows.indptr[row]), np.uint64(rows.indptr[row + 1])):
            term, weight = np.uint64(rows.indices[entry]), rows.data[entry]
            at = scratch_cursors[term]
            if at < 0:
                out.dense[np.uint64(~at), np.uint64(first_doc + row)] = weight if weight else -weight
            else:
                out.docs[np.uint64(at)], out.weights[np.uint64(at)] = first_doc + row, weight
                scratch_cursors[term] = at + 1


@kernel
def _summarise(first_term: int, last_term: int, scratch_histogram: Array, out: Postings) -> None:
    """Fill in the terms' bounds, which a histogram gives without sorting."""
    for term in range(first_term, last_term):
        row = out.dense_row[term]
        weights = out.weights[out.indptr[term] : out.indptr[term + 1]] if row < 0 else out.dense[row]
        largest = 0
        for at in range(len(weights)):
            largest = max(largest, float_bits(weights[at]))
        out.ranked[term, 0] = from_bits(largest, out.ranked)
        if len(weights) < RANKS[1] or out.ranked[term, 0] < 1e-30:
            continue
        width = np.float64(out.ranked[term, 0]) / (_BUCKETS - 1)
        scale, seen, column = 1 / width, 0, 1
        for bucket in range(_BUCKETS):
            scratch_histogram[bucket] = 0
        # A dense term seldom sets a threshold, and any part of its weights gives a bound that holds.
        for at in range(len(weights) if row < 0 else min(len(weights), _SAMPLE)):
            scratch_histogram[np.uint64(min(int(weights[at] * scale), _BUCKETS - 1))] += 1
        for bucket in range(_BUCKETS - 1, 0, -1):
            seen += scratch_histogram[bucket]
            while column < len(RANKS) and seen >= RANKS[column]:
                out.ranked[term, column] = width * (bucket - 0.01)
                column += 1
