"""Keeping the best k of a stream of documents whose scores are known only within bounds, and sorting them at last."""

from typing import Any, NamedTuple

import numpy as np

from fts_batch._arrays import Hits, offsets_of, stretches
from fts_batch._runtime import (
    PACKED,
    Array,
    as_float32,
    bit_length,
    fenceposts,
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
    """Query q's candidates are the first ``sizes[q]`` of its room, ``indptr[q]:indptr[q + 1]``.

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
    docs, highs, lows = (np.empty(indptr[-1], kind) for kind in (np.int32, dtype, np.int32))
    return Shortlists(indptr, docs, highs, lows, sizes, np.full(len(rooms), threshold), positions.copy(), next_cuts)


@step
def room_of(lists: Shortlists, query: int) -> int:
    return lists.indptr[query + 1] - lists.indptr[query] - PACKED


@step
def low_bits(low: float) -> int:
    """Two steps down, since one step from 0.0 gives -0.0, which is no less."""
    return float_bits(np.float32(low)) - 2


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
def _kth_at_least(values: Array, k: int) -> Any:
    """A number that k of `values` reach, and not many more. Counting goes by SIMD, so halving beats a selection."""
    low, high = np.int32(2**31 - 1), np.int32(UNSURE)
    for at in range(np.uint64(len(values))):
        low, high = min(low, values[at]), max(high, values[at])
    reached, missed = np.int64(low) if len(values) >= k else UNSURE, np.int64(high) + 1
    while len(values) >= k and missed - reached > 1 << 14:
        middle, count = np.int32((reached + missed) >> 1), np.int32(0)
        for at in range(np.uint64(len(values))):
            count = np.int32(count + np.int32(values[at] >= middle))
        reached, missed = (np.int64(middle), missed) if count >= k else (reached, np.int64(middle))
    return reached


def best_first(starts: Array, sizes: Array, docs: Array, scores: Array, limits: Array, n_jobs: int | None) -> Hits:
    """The best `limits` of each stretch of `docs`, with ties in index order. A score of minus infinity is no hit."""
    indptr, n_hits = offsets_of(np.minimum(limits, sizes)), np.empty(len(limits), np.int64)
    out = Hits(indptr, np.empty(indptr[-1], np.int32), np.empty(indptr[-1], scores.dtype))
    longest = sizes.max(initial=0)

    def sort(queries: slice) -> None:
        scratch = np.empty((2, longest), np.int32), np.empty((2, longest), scores.dtype), np.empty(_DIGITS, np.uint32)
        part = out._replace(indptr=fenceposts(indptr, queries))
        _select(starts[queries], sizes[queries], docs, scores, *scratch, part, n_hits[queries])

    in_threads(sort, weighted_chunks(offsets_of(sizes), _SORTED_PER_CHUNK), n_jobs)
    if n_hits.sum() == indptr[-1]:
        return out
    return Hits(offsets_of(n_hits), *(stretches(values, indptr[:-1], n_hits) for values in out[1:]))


@kernel
def _select(
    starts: Array,
    sizes: Array,
    all_docs: Array,
    all_scores: Array,
    scratch_docs: Array,
    scratch_scores: Array,
    scratch_places: Array,
    out: Hits,
    out_sizes: Array,
) -> None:
    docs, scores = scratch_docs[0], scratch_scores[0]
    for query in range(len(sizes)):
        size = np.uint64(0)
        for at in range(np.uint64(starts[query]), np.uint64(starts[query] + sizes[query])):
            if all_scores[at] > -np.inf:
                docs[size], scores[size], size = all_docs[at], all_scores[at], size + _ONE
        if size:
            _sort(docs, scores, np.int64(size), scratch_docs[1], scratch_scores[1], scratch_places)
        first = np.uint64(out.indptr[query])
        out_sizes[query] = min(np.int64(size), out.indptr[query + 1] - out.indptr[query])
        for at in range(np.uint64(out_sizes[query])):
            out.docs[first + at], out.scores[first + at] = docs[at], scores[at]


@step
def _sort(docs: Array, scores: Array, size: Any, spare_docs: Array, spare_scores: Array, places: Array) -> None:
    """Radix passes over the leading bits in which the scores differ leave little for an insertion sort to do."""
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
            key = np.uint8((best - float_bits(scores[at])) >> shift)
            spare_docs[places[key]], spare_scores[places[key]] = docs[at], scores[at]
            places[key] += 1
        docs, scores, spare_docs, spare_scores = spare_docs, spare_scores, docs, scores
    for at in range(1, size):
        doc, score, place = docs[at], scores[at], np.uint64(at)
        while place > 0 and _is_worse(docs[place - _ONE], scores[place - _ONE], doc, score):
            docs[place], scores[place] = docs[place - _ONE], scores[place - _ONE]
            place -= _ONE
        docs[place], scores[place] = doc, score


@step
def _is_worse(doc: int, score: float, other_doc: int, other_score: float) -> bool:
    return (score < other_score) | (score == other_score) & (doc > other_doc)
