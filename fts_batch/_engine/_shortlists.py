"""Keeping the best k of a stream of documents whose scores are known only within bounds.

This takes the place of a search's heap. Documents are appended to a query's shortlist. From time to time `prune` raises
the threshold to the k-th best lower bound, and drops the documents whose upper bounds do not exceed it.
"""

from typing import Any, NamedTuple

import numpy as np

from fts_batch._arrays import Collapse, offsets_of
from fts_batch._engine._filters import Filters
from fts_batch._runtime import COMPRESS_LANES, Array, as_float32, compress_above, float_sort_key, routine, step

# The lower bound of a document that may be no hit at all.
UNSURE = -(2**31)
# The k-th best lower bound is found to within this many float32 steps, which is about 0.2%.
_KTH_TOLERANCE = 1 << 14
# The columns of `Shortlists.full_groups`, and those of `new_group_counts`.
_GROUP, _BOUND = range(2)
_COUNT = 0


class Shortlists(NamedTuple):
    """Query q's shortlist is the first ``sizes[q]`` of its slots, which are ``indptr[q]:indptr[q + 1]``.

    Every document before ``cursors[q]`` that belongs to the best k is on it, and no other document belongs there unless
    it scores over ``thresholds[q]``. A query that ran out of slots has the complement of its cursor, which is negative.
    """

    indptr: Array
    docs: Array
    upper_bounds: Array
    lower_bounds: Array  # From `encode_lower_bound`, so that they compare as integers.
    sizes: Array
    thresholds: Array
    cursors: Array
    prune_at: Array  # The size at which a shortlist is next pruned.
    full_groups: Array  # For collapsing, of shape (n_queries, 2): a full group, and the lower bound to beat in it.


def new_shortlists(capacities: Array, thresholds: Array, cursors: Array, dtype: np.dtype[Any]) -> Shortlists:
    n_queries = len(capacities)
    indptr = offsets_of(capacities + COMPRESS_LANES)  # SIMD compaction writes a little past a shortlist's end.
    return Shortlists(
        indptr=indptr,
        docs=np.empty(indptr[-1], np.int32),
        upper_bounds=np.empty(indptr[-1], dtype),
        lower_bounds=np.empty(indptr[-1], np.int32),
        sizes=np.zeros(n_queries, np.int64),
        thresholds=thresholds,
        cursors=cursors.copy(),
        prune_at=np.zeros(n_queries, np.int64),
        full_groups=np.full((n_queries, 2), UNSURE, np.int32),
    )


def new_group_counts(collapse: Collapse | None) -> Array:
    """Scratch space for `prune`: how many documents of each group count, and the lower bound of the last one."""
    return np.zeros((0 if collapse is None else len(collapse.groups.bounds), 2), np.int32)


@step
def capacity_of(shortlists: Shortlists, query: int) -> int:
    return shortlists.indptr[query + 1] - shortlists.indptr[query] - COMPRESS_LANES


@step
def encode_lower_bound(bound: float) -> int:
    """The `float_sort_key` of a float32 that is strictly lower. It takes two steps, since one from 0.0 gives -0.0."""
    return float_sort_key(np.float32(bound)) - 2


@step
def _decode_lower_bound(bits: Any) -> float:
    return as_float32(bits ^ (bits >> 31 & 0x7FFFFFFF))


@step
def is_collapsed_away(shortlists: Shortlists, query: int, filters: Filters, doc: int, upper_bound: float) -> bool:
    """Whether the document cannot enter a group that is known to be full. One group may hold most good documents."""
    groups = filters.collapse_groups
    is_in_full_group = len(groups) > 0 and groups[np.uint64(doc)] == shortlists.full_groups[query, _GROUP]
    return is_in_full_group and upper_bound <= _decode_lower_bound(np.int64(shortlists.full_groups[query, _BOUND]))


@step
def prune(shortlists: Shortlists, query: int, k: int, filters: Filters | None, group_counts: Array) -> int:
    """Raise the threshold to about the k-th best lower bound, drop what cannot exceed it, and return the new size."""
    docs = shortlists.docs
    upper_bounds = shortlists.upper_bounds
    lower_bounds = shortlists.lower_bounds
    start = shortlists.indptr[query]
    end = start + shortlists.sizes[query]
    if filters is not None and len(filters.collapse_groups):
        kth = _kth_collapsed(
            docs[start:end],
            upper_bounds[start:end],
            lower_bounds[start:end],
            k,
            filters.collapse_groups,
            filters.max_per_group,
            group_counts,
            shortlists.full_groups[query],
        )
    else:
        kth = _kth_largest(lower_bounds[start:end], k)
    if kth > UNSURE:
        shortlists.thresholds[query] = max(shortlists.thresholds[query], _decode_lower_bound(kth))

    for lane in range(COMPRESS_LANES):
        upper_bounds[np.uint64(end + lane)] = -np.inf
    new_end = start
    for at in range(start, end, COMPRESS_LANES):
        new_end = compress_above(
            upper_bounds, at, shortlists.thresholds[query], new_end, (docs, upper_bounds, lower_bounds)
        )
    shortlists.sizes[query] = new_end - start
    return new_end - start


@routine
def _kth_largest(values: Array, k: int) -> Any:
    """A number that k of `values` reach, and not many more. Counting runs on SIMD, so bisection beats quickselect."""
    if len(values) < k:
        return np.int64(UNSURE)
    least = np.int32(2**31 - 1)
    largest = np.int32(UNSURE)
    for at in range(np.uint64(len(values))):
        least = min(least, values[at])
        largest = max(largest, values[at])
    low, high = np.int64(least), np.int64(largest) + 1
    while high - low > _KTH_TOLERANCE:
        middle = np.int32((low + high) >> 1)
        count = np.int32(0)
        for at in range(np.uint64(len(values))):
            count = np.int32(count + np.int32(values[at] >= middle))
        if count >= k:
            low = np.int64(middle)
        else:
            high = np.int64(middle)
    return low


@routine
def _kth_collapsed(
    docs: Array,
    upper_bounds: Array,
    lower_bounds: Array,
    k: int,
    groups: Array,
    max_per_group: int,
    group_counts: Array,
    full_group: Array,
) -> Any:
    """The k-th best lower bound, where only `max_per_group` documents of a group count.

    A document that its full group surely beats gets an upper bound of minus infinity, so that `prune` drops it.
    """
    _sort_by_lower_bound(docs, upper_bounds, lower_bounds)
    kth = np.int64(UNSURE)
    n_counted = 0
    for at in range(np.uint64(len(docs))):
        group = groups[np.uint64(docs[at])]
        if group >= 0 and group_counts[group, _COUNT] == max_per_group:
            if upper_bounds[at] <= _decode_lower_bound(np.int64(group_counts[group, _BOUND])):
                upper_bounds[at] = -np.inf
                full_group[_GROUP] = group
                full_group[_BOUND] = group_counts[group, _BOUND]
        elif lower_bounds[at] > UNSURE:
            n_counted += 1
            if n_counted == k:
                kth = np.int64(lower_bounds[at])
            if group >= 0:
                group_counts[group, _COUNT] += 1
                group_counts[group, _BOUND] = lower_bounds[at]
    for doc in docs:
        if groups[np.uint64(doc)] >= 0:
            group_counts[groups[np.uint64(doc)], _COUNT] = 0
    return kth


@step
def _sort_by_lower_bound(docs: Array, upper_bounds: Array, lower_bounds: Array) -> None:
    """Shellsort, best first. It suits a list that is still mostly in order from the last pruning."""
    gap = 1
    while gap < len(docs) // 9:
        gap = 3 * gap + 1
    while gap:
        for at in range(gap, len(docs)):
            here = np.uint64(at)
            doc, upper, lower = docs[here], upper_bounds[here], lower_bounds[here]
            while here >= gap and lower_bounds[here - np.uint64(gap)] < lower:
                before = here - np.uint64(gap)
                docs[here] = docs[before]
                upper_bounds[here] = upper_bounds[before]
                lower_bounds[here] = lower_bounds[before]
                here = before
            docs[here], upper_bounds[here], lower_bounds[here] = doc, upper, lower
        gap //= 3
