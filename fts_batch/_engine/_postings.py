"""The weight matrix turned term by term for searching, with the bounds that pruning needs."""

from typing import NamedTuple

import numpy as np

from fts_batch._arrays import Rows, column_sizes, offsets_of
from fts_batch._runtime import Array, fenceposts, in_threads, kernel, thread_count, weighted_chunks

RANKS = (1, 10, 100, 1000, 10000)
_BUCKETS = 256
_CHUNK_ENTRIES = 1 << 19
_DENSE_SHARE = 1 / 16


class Postings(NamedTuple):
    """For each term, the documents that hold it, in order, and its weight in each."""

    indptr: Array
    docs: Array
    weights: Array
    # (n_terms, len(RANKS)). Column 0 is a term's largest weight; the others are at most its weight at that rank.
    ranked: Array
    # The commonest terms also have a row of `dense`, of shape (n_dense, n_docs); for the rest this is -1.
    dense_row: Array
    dense: Array


def invert(weights: Rows, n_terms: int, n_jobs: int | None) -> Postings:
    n_docs, n_entries, dtype = len(weights.indptr) - 1, len(weights.data), weights.data.dtype
    # Each block of documents has its own cursor for every term, so blocks stay larger than the vocabulary.
    size = max(n_entries // thread_count(n_jobs) + 1, _CHUNK_ENTRIES, 4 * n_terms)
    blocks = weighted_chunks(weights.indptr, size, max_rows=n_docs + 1)
    entries = [weights.indices[weights.indptr[block.start] : weights.indptr[block.stop]] for block in blocks]
    sizes = np.array(in_threads(lambda terms: column_sizes(terms, n_terms), entries, n_jobs))
    doc_freq = sizes.sum(axis=0)
    indptr = offsets_of(doc_freq)
    cursors = indptr[:-1] + sizes.cumsum(axis=0) - sizes

    # Dense rows take no more memory than the postings do.
    common = np.flatnonzero(doc_freq >= max(_DENSE_SHARE * n_docs, 1))
    common = common[np.argsort(-doc_freq[common], kind="stable")[: 2 * n_entries // max(n_docs, 1)]]
    dense_row = np.full(n_terms, -1, np.int32)
    dense_row[common] = np.arange(len(common))
    out = Postings(
        indptr,
        np.empty(n_entries, np.uint32),
        np.empty(n_entries, dtype),
        np.zeros((n_terms, len(RANKS)), dtype),
        dense_row,
        np.zeros((len(common), n_docs), dtype),
    )

    def scatter(number: int) -> None:
        block = weights._replace(indptr=fenceposts(weights.indptr, blocks[number]))
        _scatter(block, blocks[number].start, cursors[number], out)

    in_threads(scatter, range(len(blocks)), n_jobs)
    in_threads(
        lambda terms: _summarise(terms.start, terms.stop, np.empty(_BUCKETS, np.int64), out),
        weighted_chunks(indptr, _CHUNK_ENTRIES, max_rows=n_terms + 1),
        n_jobs,
    )
    return out


@kernel
def _scatter(weights: Rows, first_doc: int, scratch_cursors: Array, out: Postings) -> None:
    for row in range(len(weights.indptr) - 1):
        for entry in range(np.uint64(weights.indptr[row]), np.uint64(weights.indptr[row + 1])):
            term = np.uint64(weights.indices[entry])
            at = np.uint64(scratch_cursors[term])
            out.docs[at], out.weights[at] = first_doc + row, weights.data[entry]
            scratch_cursors[term] += 1


@kernel
def _summarise(first_term: int, last_term: int, scratch_histogram: Array, out: Postings) -> None:
    """Fill in the terms' dense rows, and their bounds, which a histogram gives without sorting."""
    for term in range(first_term, last_term):
        start, end = out.indptr[term], out.indptr[term + 1]
        docs, weights = out.docs[start:end], out.weights[start:end]
        if out.dense_row[term] >= 0:
            row = out.dense[out.dense_row[term]]
            for at in range(len(docs)):
                row[docs[at]] = weights[at]
        for weight in weights:
            if weight > out.ranked[term, 0]:
                out.ranked[term, 0] = weight
        largest = out.ranked[term, 0]
        if len(weights) < RANKS[1] or largest < 1e-30:
            continue
        scratch_histogram[:] = 0
        scale = (_BUCKETS - 1) / np.float64(largest)
        # A term this common seldom sets a threshold, and any part of its weights gives a bound that holds.
        for weight in weights[: len(weights) >> 3] if out.dense_row[term] >= 0 else weights:
            scratch_histogram[np.uint64(min(int(weight * scale), _BUCKETS - 1))] += 1
        seen, column = 0, 1
        for bucket in range(_BUCKETS - 1, 0, -1):
            seen += scratch_histogram[bucket]
            while column < len(RANKS) and seen >= RANKS[column]:
                out.ranked[term, column] = largest * (bucket - 0.01) / (_BUCKETS - 1)
                column += 1
