"""Keeping the best k of a stream of documents whose scores are known only within bounds, and sorting them at last."""

from typing import Any, NamedTuple

import numpy as np

from fts_batch._arrays import Hits, Spans, buffers, gather, offsets_of
from fts_batch._runtime import (
    PACKED,
    Array,
    as_float32,
    bit_length,
    float_bits,
    in_threads,
    kernel,
    pack_above,
    routine,
    step,
    weighted_chunks,
)

# The low bound of a document that may be no hit at all.
UNSURE = -(2**31)
_DIGITS = 256
_FEW, _MANY = 24, 4096
_SORTED_PER_CHUNK = 1 << 17
_ONE = np.uint64(1)


class Shortlists(NamedTuple):
    """Query q's candidates, in index order, are the first ``sizes[q]`` of its room, ``indptr[q]:indptr[q + 1]``.

    Every document before ``positions[q]`` that belongs to the best k is among them, and no other belongs unless it
    scores over ``thresholds[q]``.
    """

    indptr: Array
    docs: Array
    highs: Array  # What each one's score is not above.
    lows: Array  # The `float_bits` of a float32 that it is above.
    sizes: Array
    thresholds: Array
    positions: Array
    next_cuts: Array  # The size at which to `cut` again.


def new_shortlists(rooms: Array, threshold: float, positions: Array, dtype: np.dtype[Any]) -> Shortlists:
    indptr, (sizes, next_cuts) = offsets_of(rooms + PACKED), np.zeros((2, len(rooms)), np.int64)
    candidates = (np.empty(indptr[-1], kind) for kind in (np.int32, dtype, np.int32))
    return Shortlists(indptr, *candidates, sizes, np.full(len(rooms), threshold), positions.copy(), next_cuts)


def shortlisted(lists: Shortlists) -> Hits:
    """Each query's candidates, with no scores yet."""
    indptr, starts = offsets_of(lists.sizes), 4 * lists.indptr[:-1]
    docs = buffers(gather(Spans(lists.docs.view(np.uint8), starts, starts + 4 * lists.sizes)))[0].view(np.int32)
    return Hits(indptr, docs, lists.highs[:0].copy())


@step
def room_of(lists: Shortlists, query: int) -> int:
    return lists.indptr[query + 1] - lists.indptr[query] - PACKED


@step
def low_bits(low: float) -> int:
    return float_bits(np.float32(low)) - 1


@step
def cut(lists: Shortlists, query: int, k: int) -> int:
    """Raise the threshold to about the k-th best low bound, drop what cannot pass it, and return the new size."""
    first = kept = lists.indptr[query]
    end = first + lists.sizes[query]
    kth = _kth_at_least(lists.lows[first:end], k)
    if kth > UNSURE:
        lists.thresholds[query] = max(lists.thresholds[query], as_float32(kth ^ (kth >> 31 & 0x7FFFFFFF)))
    for lane in range(PACKED):
        lists.highs[np.uint64(end + lane)] = -np.inf
    for at in range(first, end, PACKED):
        kept = pack_above(lists.highs, at, lists.thresholds[query], kept, (lists.docs, lists.highs, lists.lows))
    lists.sizes[query] = kept - first
    return kept - first


@routine
def _kth_at_least(values: Array, k: int) -> int:
    """A number that k of `values` reach, and not many more. Counting goes by SIMD, so halving beats a selection."""
    low, high = np.int32(2**31 - 1), np.int32(UNSURE)
    for at in range(np.uint64(len(values))):
        low, high = min(low, values[at]), max(high, values[at])
    reached, missed = np.int64(low) if len(values) >= k else UNSURE, np.int64(high) + 1
    while len(values) >= k and missed - reached > 1 << 12:
        middle, count = np.int32((reached + missed) >> 1), np.int32(0)
        for at in range(np.uint64(len(values))):
            count = np.int32(count + np.int32(values[at] >= middle))
        reached, missed = (np.int64(middle), missed) if count >= k else (reached, np.int64(middle))
    return reached


def best_first(scored: Hits, limits: Array, n_jobs: int | None) -> Hits:
    """Each query's best `limits` documents. Ties keep their order, and a score of minus infinity is no hit."""
    indptr, sizes = offsets_of(np.minimum(limits, np.diff(scored.indptr))), np.empty(len(limits), np.int64)
    out = Hits(indptr, np.empty(indptr[-1], np.uint32), np.empty(indptr[-1], scored.scores.dtype))
    longest = int(np.diff(scored.indptr).max(initial=0))

    def sort(queries: slice) -> None:
        scratch = np.empty((2, longest), np.uint32), np.empty((2, longest), out.scores.dtype), np.empty(_DIGITS, "u4")
        _select(scored, queries.start, *scratch, out, sizes[queries])

    in_threads(sort, weighted_chunks(scored.indptr, _SORTED_PER_CHUNK), n_jobs)
    if sizes.sum() == indptr[-1]:
        return out
    filled = np.repeat(np.tile([True, False], len(sizes)), np.column_stack([sizes, np.diff(indptr) - sizes]).ravel())
    return Hits(offsets_of(sizes), out.docs[filled], out.scores[filled])


@kernel
def _select(
    scored: Hits,
    first_query: int,
    scratch_docs: Array,
    scratch_scores: Array,
    scratch_places: Array,
    out: Hits,
    out_sizes: Array,
) -> None:
    docs, scores = scratch_docs[0], scratch_scores[0]
    for number in range(len(out_sizes)):
        query, size = first_query + number, np.uint64(0)
        for at in range(np.uint64(scored.indptr[query]), np.uint64(scored.indptr[query + 1])):
            docs[size], scores[size] = scored.docs[at], scored.scores[at]
            size += np.uint64(scored.scores[at] > -np.inf)
        if size:
            _sort(docs, scores, np.int64(size), scratch_docs[1], scratch_scores[1], scratch_places)
        first = out.indptr[query]
        out_sizes[number] = min(np.int64(size), out.indptr[query + 1] - first)
        for at in range(np.uint64(out_sizes[number])):
            out.docs[np.uint64(first) + at], out.scores[np.uint64(first) + at] = docs[at], scores[at]


@step
def _sort(docs: Array, scores: Array, size: int, spare_docs: Array, spare_scores: Array, places: Array) -> None:
    """A stable sort. Radix passes over the leading bits in which the scores differ leave little for insertion."""
    best = worst = float_bits(scores[0])
    for at in range(size):
        best, worst = max(best, float_bits(scores[at])), min(worst, float_bits(scores[at]))
    # An even number of passes, so the result ends where it began.
    n_passes = 0 if size <= _FEW else 2 if size <= _MANY else scores.itemsize
    lowest = max(bit_length(best - worst) - 8 * n_passes, 0)
    for shift in range(lowest, lowest + 8 * n_passes, 8):
        for digit in range(_DIGITS):
            places[digit] = 0
        for at in range(size):
            places[np.uint8((best - float_bits(scores[at])) >> shift)] += 1
        total = 0
        for digit in range(_DIGITS):
            places[digit], total = total, total + places[digit]
        for at in range(size):
            digit = np.uint8((best - float_bits(scores[at])) >> shift)
            spare_docs[places[digit]], spare_scores[places[digit]] = docs[at], scores[at]
            places[digit] += 1
        docs, scores, spare_docs, spare_scores = spare_docs, spare_scores, docs, scores
    for at in range(1, size):
        doc, score, place = docs[at], scores[at], np.uint64(at)
        while place > 0 and scores[place - _ONE] < score:
            docs[place], scores[place] = docs[place - _ONE], scores[place - _ONE]
            place -= _ONE
        docs[place], scores[place] = doc, score
