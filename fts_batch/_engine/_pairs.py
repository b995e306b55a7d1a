"""Scoring given (query, document) pairs.

The pairs are sorted by document, so that the corpus is read once and in order. Only the entries that their queries
meet are weighed, unless the caller has all the weights at hand.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fts_batch._arrays import Rows, offsets_of, position_of
from fts_batch._engine._weights import Weights
from fts_batch._runtime import (
    SHORT,
    WINDOW,
    Array,
    even_chunks,
    kernel,
    place_in_short,
    prefetch,
    routine,
    step,
    thread_count,
    thread_pool,
    tracked,
    weighted_chunks,
)

# Pairs are first dealt into so many buckets of neighbouring documents, each of which is then sorted in the cache.
_BUCKETS, _MOST_DEALT, _DEALT_PER_THREAD = 1 << 8, 1 << 23, 1 << 16
# So many terms are looked for at a time, or with the weights at hand, half as many pairs are scored.
_CHUNK = 1 << 17
_LOOK_AHEAD = 8
_QUERY, _DOC, _PLACE = range(3)
_ONE = np.uint64(1)


def score_pairs(
    vectors: Rows,
    term_groups: Rows | None,
    weights: Weights,
    rows: Rows | None,
    queries: Array,
    docs: Array,
    n_jobs: int | None,
    progress: bool | None,
) -> Array:
    """The dot product of each pair's rows of `vectors` and `weights`: NaN where the document is -1."""
    scores, sizes = np.empty(len(docs), weights.dtype), np.diff(vectors.indptr)
    if not len(docs) or not weights.n_entries:
        return np.where(docs < 0, np.nan, 0).astype(weights.dtype)
    indptr, terms = vectors.indptr.astype(np.int64, copy=False), vectors.indices.astype(np.int32, copy=False)
    vectors = Rows(indptr, terms, vectors.data)
    term_statistic = (
        term_groups.data if term_groups is not None else weights.term_statistic(terms) if rows is None else None
    )
    mean_size = sizes[queries[:: len(queries) // 1000 + 1]].mean()
    size = _CHUNK // 2 if rows is not None else int(_CHUNK / (mean_size + 1)) + 1
    shift = (weights.shape[0] // _BUCKETS).bit_length()

    def meet(pairs: Array, indptr: Array, out: Array) -> None:
        assert term_statistic is not None
        met_queries, met_docs, size = pairs[:, _QUERY].copy(), pairs[:, _DOC].astype(np.int64), indptr[-1] - indptr[0]
        tf = Rows(indptr - indptr[0], np.empty(size, np.int32), np.empty(size))
        for number, (counts, scales) in enumerate(weights.fields(met_docs)):
            _meet(vectors, counts, scales, met_queries, met_docs, number == 0, tf)
        if term_groups is not None:
            _pool(term_groups.indices, tf)
        _add_up(vectors.data, tf._replace(data=weights.weigh(tf, term_statistic, met_docs)), pairs, out)

    def score(dealt: Array, ends: Array, out: Array, buckets: slice) -> None:
        pairs = _by_document(dealt[ends[buckets.start] : ends[buckets.stop]], buckets, shift, rows is not None)
        if rows is not None:
            _spread(vectors, rows, pairs, np.zeros(weights.shape[1], scores.dtype), out)
            return
        indptr = offsets_of(sizes.take(pairs[:, _QUERY]))
        for some in weighted_chunks(indptr, 2 * _CHUNK):
            meet(pairs[some], indptr[some.start : some.stop + 1], out)

    with thread_pool(n_jobs, 4 * len(docs) // size) as run:
        for part in tracked(parts := even_chunks(len(docs), _MOST_DEALT), len(parts), progress, "Scoring pairs"):
            dealt, ends = _in_buckets(queries[part], docs[part], weights.shape[0], shift, n_jobs, run)
            scores[part][dealt[: ends[0], _PLACE]] = np.nan
            chunks = weighted_chunks(ends, min(size, len(dealt) // thread_count(n_jobs) + size // 8))
            jobs = [buckets for buckets in chunks if ends[buckets.start] < ends[buckets.stop]]
            list(run(partial(score, dealt, ends, scores[part]), jobs))
    return scores


def _in_buckets(
    queries: Array, docs: Array, n_docs: int, shift: int, n_jobs: int | None, run: Callable[..., Any]
) -> tuple[Array, Array]:
    """A row of query, document and place for each pair, and where the buckets end. The first is for document -1."""
    shares = even_chunks(len(docs), max(-(-len(docs) // thread_count(n_jobs)), _DEALT_PER_THREAD))
    cursors, dealt = np.zeros((len(shares), (n_docs >> shift) + 2), np.int64), np.empty((len(docs), 3), np.int32)

    def count(share: slice, counts: Array) -> tuple[Array, Array]:
        columns = np.ascontiguousarray(queries[share], np.int32), np.ascontiguousarray(docs[share], np.int32)
        _deal(*columns, 0, shift, counts, dealt[:0])
        return columns

    def deal(share: slice, columns: tuple[Array, Array], places: Array) -> None:
        _deal(*columns, share.start, shift, places, dealt)

    columns = list(run(count, shares, cursors))
    cursors[:] = offsets_of(cursors.T.ravel())[:-1].reshape(-1, len(shares)).T
    list(run(deal, shares, columns, cursors))
    return dealt, cursors[-1]


def _by_document(pairs: Array, buckets: slice, shift: int, is_exact: bool) -> Array:
    """Where pairs are scarce, it is enough to sort them roughly."""
    span, out = (buckets.stop - buckets.start) << shift, np.empty_like(pairs)
    coarseness = 0 if is_exact else (span // len(pairs)).bit_length()
    _sort(pairs, buckets.start << shift, coarseness, np.zeros((span >> coarseness) + 2, np.uint32), out)
    return out


@kernel
def _deal(queries: Array, docs: Array, first: int, shift: int, scratch_cursors: Array, out: Array) -> None:
    """With no room in `out`, this only counts."""
    for pair in range(len(docs)):
        query, doc = queries[pair], docs[pair]
        at = np.uint64(scratch_cursors[np.uint64((doc >> shift) + 1)])
        scratch_cursors[np.uint64((doc >> shift) + 1)] = at + _ONE
        if len(out):
            out[at, _QUERY], out[at, _DOC], out[at, _PLACE] = query, doc, first + pair


@kernel
def _sort(pairs: Array, first: int, shift: int, scratch_ends: Array, out: Array) -> None:
    for pair in range(len(pairs)):
        scratch_ends[np.uint64(((pairs[pair, _DOC] - first) >> shift) + 1)] += 1
    total = np.uint32(0)
    for key in range(len(scratch_ends)):
        scratch_ends[key] = total = np.uint32(total + scratch_ends[key])
    for pair in range(len(pairs)):
        query, doc, place = pairs[pair, _QUERY], pairs[pair, _DOC], pairs[pair, _PLACE]
        at = scratch_ends[np.uint64((doc - first) >> shift)]
        scratch_ends[np.uint64((doc - first) >> shift)] = at + np.uint32(1)
        out[at, _QUERY], out[at, _DOC], out[at, _PLACE] = query, doc, place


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
        prefetch(matrix.indices, min(end - 1, start + 3 * 16))
        prefetch(matrix.indices, end - 1)
        prefetch(matrix.data, start)
        prefetch(matrix.data, end - 1)


@kernel
def _meet(vectors: Rows, counts: Rows, scales: Array, queries: Array, docs: Array, is_first: bool, out: Rows) -> None:
    """Add one field to `out`, which has the tf of each pair's terms, and numbers those as entries of `vectors`."""
    at, (indptr, terms, data) = np.uint64(0), counts
    for pair in range(len(docs)):
        prefetch_rows(counts, docs, pair)
        query, doc = np.uint64(queries[pair]), np.uint64(docs[pair])
        start, end = indptr[doc], indptr[doc + _ONE]
        scale, is_short = scales[pair] if start < end else 0.0, 0 < end - start <= SHORT and end + 15 <= len(terms)
        for entry in range(np.uint64(vectors.indptr[query]), np.uint64(vectors.indptr[query + _ONE])):
            term = vectors.indices[entry]
            found = place_in_short(terms, start, end, term) if is_short else _find(terms, start, end, term)
            tf = scale * (data[np.uint64(max(found, 0))] * (found >= 0))
            out.indices[at], out.data[at], at = entry, tf if is_first else out.data[at] + tf, at + _ONE


@routine
def _find(values: Array, start: int, end: int, wanted: int) -> int:
    return position_of(values, start, end, wanted)


@kernel
def _pool(follows: Array, out: Rows) -> None:
    """Move the tf of each run of terms that count as one to its first."""
    total = 0.0
    for at in range(len(out.data) - 1, -1, -1):
        total, is_first = total + out.data[np.uint64(at)], not follows[np.uint64(out.indices[np.uint64(at)])]
        out.data[np.uint64(at)], total = total * is_first, total * (not is_first)


@kernel
def _add_up(query_weights: Array, met: Rows, pairs: Array, out: Array) -> None:
    for pair in range(len(pairs)):
        prefetch(out, pairs[min(pair + 2 * _LOOK_AHEAD, len(pairs) - 1), _PLACE])
        score = out.dtype.type(0)
        for at in range(np.uint64(met.indptr[pair]), np.uint64(met.indptr[pair + 1])):
            score += query_weights[np.uint64(met.indices[at])] * met.data[at]
        out[np.uint64(pairs[pair, _PLACE])] = score


@kernel
def _spread(vectors: Rows, weights: Rows, pairs: Array, scratch_row: Array, out: Array) -> None:
    """Spread each document's row out over all terms, so that finding a term is one read."""
    start = end = np.uint64(0)
    for pair in range(len(pairs)):
        query, doc, score = np.uint64(pairs[pair, _QUERY]), np.uint64(pairs[pair, _DOC]), out.dtype.type(0)
        prefetch(out, pairs[min(pair + 2 * _LOOK_AHEAD, len(pairs) - 1), _PLACE])
        if pair == 0 or pairs[pair - 1, _DOC] != pairs[pair, _DOC]:
            _lay_out(weights.indices[start:end], weights.data[start:end], 0, scratch_row)
            start, end = np.uint64(weights.indptr[doc]), np.uint64(weights.indptr[doc + _ONE])
            _lay_out(weights.indices[start:end], weights.data[start:end], 1, scratch_row)
        for entry in range(np.uint64(vectors.indptr[query]), np.uint64(vectors.indptr[query + _ONE])):
            score += vectors.data[entry] * scratch_row[np.uint64(vectors.indices[entry])]
        out[np.uint64(pairs[pair, _PLACE])] = score


@step
def _lay_out(terms: Array, weights: Array, is_kept: int, row: Array) -> None:
    """Four at a time, for the reason that lists are read so. The last four may overlap those before."""
    for first in range(0, len(terms) if len(terms) >= 4 else 0, 4):
        at = np.uint64(min(first, len(terms) - 4))
        four = terms[at], terms[at + _ONE], terms[at + np.uint64(2)], terms[at + np.uint64(3)]
        for lane in range(4):
            row[np.uint64(four[lane])] = weights[at + np.uint64(lane)] if is_kept else 0
    for entry in range(len(terms) if len(terms) < 4 else 0):
        row[np.uint64(terms[entry])] = weights[entry] if is_kept else 0
