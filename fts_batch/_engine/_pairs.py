"""Scoring given (query, document) pairs.

The pairs are sorted by document, so that the corpus is read once and in order. Each query term is looked up in its
document's row of each field, and only those entries are weighed. If all the weights are kept in memory, they are read.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from fts_batch._arrays import Rows, binary_search, offsets_of
from fts_batch._engine._sizes import SIZES
from fts_batch._engine._weights import Vectors, Weights
from fts_batch._runtime import (
    EQUAL_LANES,
    SHORT_SEARCH_LIMIT,
    Array,
    even_chunks,
    kernel,
    prefetch,
    routine,
    search_short,
    step,
    thread_count,
    thread_pool,
    weighted_chunks,
    with_progress,
)

# The columns of a table of sorted pairs. `POSITION` is where the pair stood before the sort.
QUERY, DOC, POSITION = range(3)
_N_BUCKETS = 1 << 8
_PREFETCH_DISTANCE = 8
# numba tests a signed index for being negative, so hot loops index with unsigned numbers.
_ONE = np.uint64(1)


def score_pairs(
    vectors: Vectors,
    weights: Weights,
    kept_rows: Rows | None,
    queries: Array,
    docs: Array,
    n_jobs: int | None,
    progress: bool | None,
) -> Array:
    """The dot product of each pair's rows of `vectors` and `weights`: NaN where the document is -1."""
    if not len(docs) or not weights.n_entries:
        return np.where(docs < 0, np.nan, 0).astype(weights.dtype)
    n_docs, n_terms = weights.shape
    terms = Rows(
        indptr=vectors.terms.indptr.astype(np.int64, copy=False),
        indices=vectors.terms.indices.astype(np.int32, copy=False),
        data=vectors.terms.data,
    )
    groups = vectors.term_groups
    query_lengths = np.diff(terms.indptr)

    def from_kept_rows(rows: Rows, pairs: Array, out: Array) -> None:
        _dot_with_rows(terms, rows, pairs, np.zeros(n_terms, weights.dtype), out)

    def from_counts(term_statistic: Array, all_pairs: Array, out: Array) -> None:
        lookups = offsets_of(query_lengths.take(all_pairs[:, QUERY]))
        for chunk in weighted_chunks(lookups, 2 * SIZES.chunk_lookups):
            pairs = all_pairs[chunk]
            pair_docs = pairs[:, DOC].astype(np.int64)
            indptr = lookups[chunk.start : chunk.stop + 1] - lookups[chunk.start]
            tf = _term_frequencies(terms, weights, pairs[:, QUERY].copy(), pair_docs, indptr)
            if groups is not None:
                _sum_term_groups(groups.continues_group, tf)
            doc_weights = tf._replace(data=weights.weigh(tf, term_statistic, pair_docs))
            _sum_products(terms.data, doc_weights, pairs, out)

    if kept_rows is not None:
        score_chunk = partial(from_kept_rows, kept_rows)
        chunk_pairs = SIZES.chunk_lookups // 2
    else:
        score_chunk = partial(
            from_counts, weights.term_statistic(terms.indices) if groups is None else groups.statistics
        )
        sampled_queries = queries[:: len(queries) // 1000 + 1]
        chunk_pairs = int(SIZES.chunk_lookups / (query_lengths[sampled_queries].mean() + 1)) + 1
    scores = np.empty(len(docs), weights.dtype)
    is_rough = kept_rows is None
    score_by_document(score_chunk, queries, docs, n_docs, chunk_pairs, is_rough, scores, n_jobs, progress)
    return scores


def _term_frequencies(terms: Rows, weights: Weights, queries: Array, docs: Array, indptr: Array) -> Rows:
    """A row for each pair, with the tf of each of its query's terms. The columns are the entries of `terms`."""
    tf = Rows(indptr, np.empty(indptr[-1], np.int32), np.empty(indptr[-1]))
    for field, (counts, scales) in enumerate(weights.fields(docs)):
        _add_field(terms, counts, scales, queries, docs, field == 0, tf)
    return tf


@kernel
def _add_field(
    terms: Rows, counts: Rows, scales: Array, queries: Array, docs: Array, is_first: bool, out: Rows
) -> None:
    """Look each pair's query terms up in its row of `counts`, and add their scaled counts to `out`.

    A short row is searched with two SIMD comparisons and no branch, and a long one by binary search.
    """
    indptr, doc_terms, doc_counts = counts
    at = np.uint64(0)
    for pair in range(len(docs)):
        prefetch_rows(counts, docs, pair)
        query = np.uint64(queries[pair])
        doc = np.uint64(docs[pair])
        start, end = indptr[doc], indptr[doc + _ONE]
        scale = scales[pair] if start < end else 0.0  # An empty field's scale may be infinite.
        has_room_for_simd_load = end + 15 <= len(doc_terms)  # A load of 16 terms may start at the row's last.
        is_short = 0 < end - start <= SHORT_SEARCH_LIMIT and has_room_for_simd_load
        for entry in range(np.uint64(terms.indptr[query]), np.uint64(terms.indptr[query + _ONE])):
            term = terms.indices[entry]
            found = search_short(doc_terms, start, end, term) if is_short else _find(doc_terms, start, end, term)
            tf = scale * (doc_counts[np.uint64(max(found, 0))] * (found >= 0))
            total = tf if is_first else out.data[at] + tf
            out.indices[at] = entry
            out.data[at] = total
            at += _ONE


@routine
def _find(values: Array, start: int, end: int, wanted: int) -> int:
    """The binary search as a call, which keeps it out of the hot loop's registers."""
    return binary_search(values, start, end, wanted)


@step
def prefetch_rows(matrix: Rows, docs: Array, pair: int) -> None:
    """Start loading the rows of the pairs to come: first their offsets, and a few pairs later their entries."""
    if pair + 2 * _PREFETCH_DISTANCE < len(docs):
        prefetch(matrix.indptr, docs[pair + 2 * _PREFETCH_DISTANCE])
        doc = max(docs[pair + _PREFETCH_DISTANCE], 0)
        start = np.int64(matrix.indptr[np.uint64(doc)])
        end = np.int64(matrix.indptr[np.uint64(doc + 1)])
        prefetch(matrix.indices, start)
        prefetch(matrix.indices, start + 16)
        prefetch(matrix.indices, start + EQUAL_LANES - 1)
        prefetch(matrix.indices, min(end - 1, start + 3 * 16))
        prefetch(matrix.indices, end - 1)
        prefetch(matrix.data, start)
        prefetch(matrix.data, end - 1)


@kernel
def _sum_term_groups(continues_group: Array, out: Rows) -> None:
    """Give the first term of each group the group's whole tf, and the others 0."""
    total = 0.0
    for at in range(len(out.data) - 1, -1, -1):
        total += out.data[np.uint64(at)]
        is_first = not continues_group[np.uint64(out.indices[np.uint64(at)])]
        out.data[np.uint64(at)] = total * is_first
        total *= not is_first


@kernel
def _sum_products(query_weights: Array, doc_weights: Rows, pairs: Array, out: Array) -> None:
    """Write each pair's score to its position. `doc_weights` has a row for each pair."""
    for pair in range(len(pairs)):
        prefetch(out, pairs[min(pair + 2 * _PREFETCH_DISTANCE, len(pairs) - 1), POSITION])
        score = out.dtype.type(0)
        for at in range(np.uint64(doc_weights.indptr[pair]), np.uint64(doc_weights.indptr[pair + 1])):
            score += query_weights[np.uint64(doc_weights.indices[at])] * doc_weights.data[at]
        out[np.uint64(pairs[pair, POSITION])] = score


@kernel
def _dot_with_rows(terms: Rows, weights: Rows, pairs: Array, scratch_row: Array, out: Array) -> None:
    """Scatter each document's weights into a dense row, once for all its pairs, so that a lookup is one read."""
    start = end = np.uint64(0)
    for pair in range(len(pairs)):
        query = np.uint64(pairs[pair, QUERY])
        doc = np.uint64(pairs[pair, DOC])
        prefetch(out, pairs[min(pair + 2 * _PREFETCH_DISTANCE, len(pairs) - 1), POSITION])
        if pair == 0 or pairs[pair - 1, DOC] != pairs[pair, DOC]:
            _scatter(weights.indices[start:end], weights.data[start:end], True, scratch_row)
            start, end = np.uint64(weights.indptr[doc]), np.uint64(weights.indptr[doc + _ONE])
            _scatter(weights.indices[start:end], weights.data[start:end], False, scratch_row)
        score = out.dtype.type(0)
        for entry in range(np.uint64(terms.indptr[query]), np.uint64(terms.indptr[query + _ONE])):
            score += terms.data[entry] * scratch_row[np.uint64(terms.indices[entry])]
        out[np.uint64(pairs[pair, POSITION])] = score


@step
def _scatter(terms: Array, weights: Array, is_erasing: bool, row: Array) -> None:
    """Unrolled by four, so that loads need not wait for earlier stores. The last four may overlap those before."""
    for first in range(0, len(terms) if len(terms) >= 4 else 0, 4):
        at = np.uint64(min(first, len(terms) - 4))
        four = terms[at], terms[at + _ONE], terms[at + np.uint64(2)], terms[at + np.uint64(3)]
        for lane in range(4):
            row[np.uint64(four[lane])] = 0 if is_erasing else weights[at + np.uint64(lane)]
    if len(terms) < 4:
        for entry in range(len(terms)):
            row[np.uint64(terms[entry])] = 0 if is_erasing else weights[entry]


def score_by_document(
    score_chunk: Callable[[Array, Array], None],
    queries: Array,
    docs: Array,
    n_docs: int,
    chunk_pairs: int,
    is_rough: bool,
    out: Array,
    n_jobs: int | None,
    progress: bool | None,
) -> None:
    """Sort the pairs by document, and call ``score_chunk(pairs, out)`` on threads for about `chunk_pairs` at a time.

    The sort is a radix sort in two passes. The first partitions the pairs into buckets of neighbouring documents, and
    the second sorts a few buckets in the cache. If `is_rough`, it ignores low bits where the pairs are sparse.
    """
    shift = (n_docs // _N_BUCKETS).bit_length()  # A document's bucket is ``doc >> shift``.

    def sort_and_score(partitioned: Array, ends: Array, scores: Array, buckets: slice) -> None:
        pairs = partitioned[ends[buckets.start] : ends[buckets.stop]]
        n_spanned = (buckets.stop - buckets.start) << shift
        ignored_bits = (n_spanned // len(pairs)).bit_length() if is_rough else 0
        cursors = np.zeros((n_spanned >> ignored_bits) + 2, np.uint32)
        in_order = np.empty_like(pairs)
        _counting_sort(pairs, buckets.start << shift, ignored_bits, cursors, in_order)
        score_chunk(in_order, scores)

    parts = even_chunks(len(docs), SIZES.sorted_pairs)
    with thread_pool(n_jobs, 4 * len(docs) // chunk_pairs) as run:
        for part in with_progress(parts, len(parts), progress, "Scoring pairs"):
            partitioned, ends = _partition(queries[part], docs[part], n_docs, shift, n_jobs, run)
            unknown = partitioned[: ends[0], POSITION]
            out[part][unknown] = np.nan
            pairs_per_thread = len(partitioned) // thread_count(n_jobs) + chunk_pairs // 8
            chunks = weighted_chunks(ends, min(chunk_pairs, pairs_per_thread))
            filled = [buckets for buckets in chunks if ends[buckets.start] < ends[buckets.stop]]
            list(run(partial(sort_and_score, partitioned, ends, out[part]), filled))


def _partition(
    queries: Array, docs: Array, n_docs: int, shift: int, n_jobs: int | None, run: Callable[..., Iterator[Any]]
) -> tuple[Array, Array]:
    """The table of pairs in buckets, and where each bucket ends. An extra first bucket is for the document -1."""
    pairs_per_thread = max(-(-len(docs) // thread_count(n_jobs)), SIZES.min_sorted_pairs_per_thread)
    shares = even_chunks(len(docs), pairs_per_thread)
    cursors = np.zeros((len(shares), (n_docs >> shift) + 2), np.int64)
    partitioned = np.empty((len(docs), 3), np.int32)

    def count(share: slice, bucket_sizes: Array) -> tuple[Array, Array]:
        columns = np.ascontiguousarray(queries[share], np.int32), np.ascontiguousarray(docs[share], np.int32)
        _put_in_buckets(*columns, 0, shift, bucket_sizes, partitioned[:0])
        return columns

    def distribute(share: slice, columns: tuple[Array, Array], bucket_starts: Array) -> None:
        _put_in_buckets(*columns, share.start, shift, bucket_starts, partitioned)

    columns = list(run(count, shares, cursors))
    # Within a bucket, each thread's pairs follow those of the thread before.
    starts = offsets_of(cursors.T.ravel())[:-1]
    cursors[:] = starts.reshape(-1, len(shares)).T
    list(run(distribute, shares, columns, cursors))
    return partitioned, cursors[-1]


@kernel
def _put_in_buckets(queries: Array, docs: Array, first: int, shift: int, scratch_cursors: Array, out: Array) -> None:
    """Write each pair at its bucket's cursor, and advance that. With an empty `out`, this counts the buckets' sizes."""
    for pair in range(len(docs)):
        query, doc = queries[pair], docs[pair]
        bucket = np.uint64((doc >> shift) + 1)
        at = np.uint64(scratch_cursors[bucket])
        scratch_cursors[bucket] = at + _ONE
        if len(out):
            out[at, QUERY] = query
            out[at, DOC] = doc
            out[at, POSITION] = first + pair


@kernel
def _counting_sort(pairs: Array, first_doc: int, ignored_bits: int, scratch_cursors: Array, out: Array) -> None:
    for pair in range(len(pairs)):
        scratch_cursors[np.uint64(((pairs[pair, DOC] - first_doc) >> ignored_bits) + 1)] += 1
    total = np.uint32(0)
    for key in range(len(scratch_cursors)):
        total = np.uint32(total + scratch_cursors[key])
        scratch_cursors[key] = total
    for pair in range(len(pairs)):
        query, doc, position = pairs[pair, QUERY], pairs[pair, DOC], pairs[pair, POSITION]
        bucket = np.uint64((doc - first_doc) >> ignored_bits)
        at = scratch_cursors[bucket]
        scratch_cursors[bucket] = at + np.uint32(1)
        out[at, QUERY], out[at, DOC], out[at, POSITION] = query, doc, position
