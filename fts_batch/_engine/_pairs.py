"""Scoring given (query, document) pairs.

The pairs are sorted by document, so that the corpus is read once and in order. One kernel then looks each pair's terms
up in its document's fields, weighs them by the model's formula, and sums them.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fts_batch._arrays import Rows, offsets_of
from fts_batch._engine._fields import (
    FieldTable,
    TermGroups,
    add_counts,
    add_group_counts,
    length_norm,
    length_of,
    prefetch_field,
)
from fts_batch._engine._sizes import SIZES
from fts_batch._engine._weights import Vectors, Weights
from fts_batch._runtime import (
    Array,
    even_chunks,
    kernel,
    prefetch,
    step,
    thread_count,
    thread_pool,
    weighted_chunks,
    with_progress,
    zero_unless,
)

# The columns of a table of sorted pairs. `POSITION` is where the pair stood before the sort.
QUERY, DOC, POSITION = range(3)
_N_BUCKETS = 1 << 8
# How many pairs ahead a document's row is prefetched.
PREFETCH_DISTANCE = 8
# numba tests a signed index for being negative, so hot loops index with unsigned numbers.
_ONE = np.uint64(1)


def score_pairs(
    vectors: Vectors,
    weights: Weights,
    queries: Array,
    docs: Array,
    n_jobs: int | None,
    progress: bool | None,
) -> Array:
    """The dot product of each pair's rows of `vectors` and `weights`: NaN where the document is -1."""
    if not len(docs) or not weights.n_entries:
        return np.where(docs < 0, np.nan, 0).astype(weights.dtype)
    terms = vectors.terms.indices.astype(np.int32, copy=False)
    groups = vectors.term_groups
    query_arrays = _Queries(
        indptr=vectors.terms.indptr.astype(np.int64, copy=False),
        terms=terms,
        weights=vectors.terms.data,
        term_statistics=weights.term_statistic(terms) if groups is None else groups.statistics,
    )
    query_lengths = np.diff(query_arrays.indptr)
    max_terms = query_lengths.max()
    norms = np.empty(0) if weights.norms is None else weights.norms
    boosts = np.empty(0) if weights.boosts is None else weights.boosts
    score_sorted = _scoring_kernel(weights.formula.term_weight)

    def from_counts(pairs: Array, out: Array) -> None:
        fields = FieldTable(weights.fields(pairs[:, DOC]))
        tf = np.zeros(max_terms)
        score_sorted(query_arrays, groups, fields.records, weights.formula.constants, norms, boosts, pairs, tf, out)

    sampled_queries = queries[:: len(queries) // 1000 + 1]
    chunk_pairs = int(SIZES.chunk_lookups / (query_lengths[sampled_queries].mean() + 1)) + 1
    scores = np.empty(len(docs), weights.dtype)
    score_by_document(from_counts, queries, docs, weights.shape[0], chunk_pairs, True, scores, n_jobs, progress)
    return scores


def score_kept_rows(
    terms: Rows, rows: Rows, n_terms: int, queries: Array, docs: Array, n_jobs: int | None, progress: bool | None
) -> Array:
    """`score_pairs` for a small corpus, all of whose weights are in `rows`."""
    terms = Rows(terms.indptr.astype(np.int64, copy=False), terms.indices.astype(np.int32, copy=False), terms.data)

    def from_rows(pairs: Array, out: Array) -> None:
        _dot_with_rows(terms, rows, pairs, np.zeros(n_terms, rows.data.dtype), out)

    scores = np.empty(len(docs), rows.data.dtype)
    n_docs = len(rows.indptr) - 1
    score_by_document(from_rows, queries, docs, n_docs, SIZES.chunk_lookups // 2, False, scores, n_jobs, progress)
    return scores


class _Queries(NamedTuple):
    """`Vectors` as the kernel takes them. All but `indptr` have an item for each entry."""

    indptr: Array
    terms: Array
    weights: Array
    term_statistics: Array


@functools.cache
def _scoring_kernel(term_weight: Any) -> Any:
    """The kernel for one model, whose `Formula.term_weight` it inlines."""

    @kernel
    def score_sorted(
        queries: _Queries,
        groups: TermGroups | None,
        fields: Array,
        constants: Any,
        norms: Array,
        boosts: Array,
        pairs: Array,
        scratch_tf: Array,
        out: Array,
    ) -> None:
        """Write each pair's score to its position. `norms` and `boosts` have an item for each document, or none.

        `scratch_tf` has a zero for each term of the longest query, before and after.
        """
        last = len(pairs) - 1
        for pair in range(len(pairs)):
            later = np.uint64(min(pair + 2 * PREFETCH_DISTANCE, last))
            soon = np.uint64(min(pair + PREFETCH_DISTANCE, last))
            prefetch(out, pairs[later, POSITION])
            query = np.uint64(pairs[pair, QUERY])
            doc = pairs[pair, DOC]
            first, end = np.uint64(queries.indptr[query]), np.uint64(queries.indptr[query + _ONE])
            terms = queries.terms[first:end]

            for number in range(len(fields)):
                field = fields[number]
                prefetch_field(field, pairs[later, DOC], pairs[soon, DOC])
                scale = field.weight / length_norm(length_of(field, doc), field.average_length, field.b)
                add_counts(field, doc, terms, scale, scratch_tf)
                add_group_counts(groups, np.int64(first), np.int64(end), field, doc, scale, scratch_tf)

            score = out.dtype.type(0)
            for entry in range(first, end):
                tf = scratch_tf[entry - first]
                scratch_tf[entry - first] = 0
                weight = zero_unless(tf > 0, term_weight(tf, queries.term_statistics[entry], constants))
                if len(norms):
                    weight /= norms[np.uint64(doc)]
                rounded = out.dtype.type(weight)
                if len(boosts):
                    rounded = out.dtype.type(rounded * boosts[np.uint64(doc)])
                score += queries.weights[entry] * rounded
            out[np.uint64(pairs[pair, POSITION])] = score

    return score_sorted


@kernel
def _dot_with_rows(terms: Rows, weights: Rows, pairs: Array, scratch_row: Array, out: Array) -> None:
    """Scatter each document's weights into a dense row, once for all its pairs, so that a lookup is one read."""
    start = end = np.uint64(0)
    for pair in range(len(pairs)):
        query = np.uint64(pairs[pair, QUERY])
        doc = np.uint64(pairs[pair, DOC])
        prefetch(out, pairs[min(pair + 2 * PREFETCH_DISTANCE, len(pairs) - 1), POSITION])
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
            list(run(functools.partial(sort_and_score, partitioned, ends, out[part]), filled))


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
