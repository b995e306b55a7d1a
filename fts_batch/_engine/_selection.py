"""Keeping the best k of a stream of documents whose scores are known only within bounds."""

from typing import Any, NamedTuple

import numpy as np

from fts_batch._arrays import offsets_of
from fts_batch._engine._rules import Rules
from fts_batch._runtime import (
    PACKED,
    Array,
    as_float32,
    float_bits,
    pack_above,
    routine,
    step,
)

# The low bound of a document that may be no hit at all.
UNSURE = -(2**31)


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
    crowds: Array  # For collapsing, of shape (n_queries, 2): a group that is full, and the low bound to beat in it.


def new_shortlists(rooms: Array, threshold: float, positions: Array, dtype: np.dtype[Any]) -> Shortlists:
    indptr, (sizes, next_cuts) = offsets_of(rooms + PACKED), np.zeros((2, len(rooms)), np.int64)
    docs, highs, lows = (np.empty(indptr[-1], kind) for kind in (np.int32, dtype, np.int32))
    crowds = np.full((len(rooms), 2), UNSURE, np.int32)
    return Shortlists(
        indptr, docs, highs, lows, sizes, np.full(len(rooms), threshold), positions.copy(), next_cuts, crowds
    )


@step
def room_of(lists: Shortlists, query: int) -> int:
    return lists.indptr[query + 1] - lists.indptr[query] - PACKED


@step
def low_bits(low: float) -> int:
    """Two steps down, since one step from 0.0 gives -0.0, which is no less."""
    return float_bits(np.float32(low)) - 2


@step
def _low_of(bits: Any) -> float:
    return as_float32(bits ^ (bits >> 31 & 0x7FFFFFFF))


@step
def is_crowded_out(lists: Shortlists, query: int, rules: Rules, doc: int, high: float) -> bool:
    """Where one group holds most of the best documents, this spares them the shortlist."""
    is_of_crowd = len(rules.groups) > 0 and rules.groups[np.uint64(doc)] == lists.crowds[query, 0]
    return is_of_crowd and high <= _low_of(np.int64(lists.crowds[query, 1]))


@step
def cut(lists: Shortlists, query: int, k: int, rules: Rules | None, taken: Array) -> int:
    """Raise the threshold to about the k-th best low bound, drop what cannot pass it, and return the new size."""
    first = kept = lists.indptr[query]
    end = first + lists.sizes[query]
    if rules is not None and len(rules.groups):
        docs, highs, lows = lists.docs[first:end], lists.highs[first:end], lists.lows[first:end]
        kth = _kth_by_group(docs, highs, lows, k, rules.groups, rules.most, taken, lists.crowds[query])
    else:
        kth = _kth_at_least(lists.lows[first:end], k)
    if kth > UNSURE:
        lists.thresholds[query] = max(lists.thresholds[query], _low_of(kth))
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


def new_taken(rules: Rules | None) -> Array:
    """Scratch space for `cut`, all zeros between uses: how many of each group count, and the low bound of the last."""
    return np.zeros((0 if rules is None else rules.n_groups, 2), np.int32)


@routine
def _kth_by_group(
    docs: Array, highs: Array, lows: Array, k: int, groups: Array, most: int, taken: Array, crowd: Array
) -> Any:
    """The k-th best low bound if only `most` of a group count. One that as many of its group surely beat is dropped."""
    _sort_by_lows(docs, highs, lows)
    kth, n_counted = np.int64(UNSURE), 0
    for at in range(np.uint64(len(docs))):
        group = groups[np.uint64(docs[at])]
        if group >= 0 and taken[group, 0] == most:
            if highs[at] <= _low_of(np.int64(taken[group, 1])):
                highs[at], crowd[0], crowd[1] = -np.inf, group, taken[group, 1]
        elif lows[at] > UNSURE:
            n_counted += 1
            kth = np.int64(lows[at]) if n_counted == k else kth
            if group >= 0:
                taken[group, 0], taken[group, 1] = taken[group, 0] + 1, lows[at]
    for doc in docs:
        if groups[np.uint64(doc)] >= 0:
            taken[groups[np.uint64(doc)], 0] = 0
    return kth


@step
def _sort_by_lows(docs: Array, highs: Array, lows: Array) -> None:
    """Shell's sort, best first. Most of the list is in order from the last cut."""
    gap = 1
    while gap < len(docs) // 9:
        gap = 3 * gap + 1
    while gap:
        for at in range(gap, len(docs)):
            doc, high, low, place = docs[np.uint64(at)], highs[np.uint64(at)], lows[np.uint64(at)], at
            while place >= gap and lows[np.uint64(place - gap)] < low:
                here, before, place = np.uint64(place), np.uint64(place - gap), place - gap
                docs[here], highs[here], lows[here] = docs[before], highs[before], lows[before]
            docs[np.uint64(place)], highs[np.uint64(place)], lows[np.uint64(place)] = doc, high, low
        gap //= 3
