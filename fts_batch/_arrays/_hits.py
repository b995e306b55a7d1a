"""Ranked documents for each query, as flat arrays: sorting, collapsing, counting and deepening them.

The tie rule is the same everywhere: a higher score comes first, and among equal scores the lower document.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fts_batch._arrays._flat import concat_ranges, offsets_of, pair_keys
from fts_batch._arrays._sparse import Rows, row_numbers, take_rows
from fts_batch._runtime import (
    Array,
    bit_length,
    even_chunks,
    float_sort_key,
    kernel,
    parallel_map,
    slice_offsets,
    step,
    weighted_chunks,
)

_RADIX = 256
_MAX_FOR_INSERTION_SORT = 24
_MAX_FOR_TWO_PASSES = 4096
_SORTED_PER_CHUNK = 1 << 17
_DEPTH_GROWTH = 8
_ONE = np.uint64(1)


class Hits(NamedTuple):
    """Ranked documents for each query: those of query i are ``indptr[i]:indptr[i + 1]``."""

    indptr: Array
    docs: Array
    scores: Array

    def part(self, queries: Array) -> "Hits":
        return Hits(*take_rows(Rows(*self), queries))

    def with_rows(self, queries: Array, new: "Hits") -> "Hits":
        """With the hits of some `queries` replaced by the rows of `new`."""
        n_queries = len(self.indptr) - 1
        order = np.arange(n_queries)
        order[queries] = n_queries + np.arange(len(queries))
        return join_hits([self, new]).part(order)

    def where(self, kept: Array) -> "Hits":
        return Hits(offsets_of(kept)[self.indptr], self.docs[kept], self.scores[kept])


def join_hits(parts: list[Hits]) -> Hits:
    """The hits of consecutive batches of queries."""
    if len(parts) == 1:
        return parts[0]
    return Hits(
        indptr=offsets_of(np.concatenate([np.diff(part.indptr) for part in parts])),
        docs=np.concatenate([part.docs for part in parts]),
        scores=np.concatenate([part.scores for part in parts]),
    )


def ranks(indptr: Array) -> Array:
    """1, 2, 3 and so on within each row."""
    steps = np.ones(indptr[-1], np.int64)
    filled_rows = np.flatnonzero(np.diff(indptr))
    steps[indptr[filled_rows[1:]]] -= np.diff(indptr[filled_rows])  # Each row's first step goes back to 1.
    return np.cumsum(steps, out=steps)


def kth_scores(hits: Hits, k: int) -> Array:
    """Each query's k-th score, or minus infinity if it has fewer hits."""
    scores = np.full(len(hits.indptr) - 1, -np.inf)
    full = np.flatnonzero(np.diff(hits.indptr) >= max(k, 1))
    scores[full] = hits.scores[hits.indptr[full] + k - 1]
    return scores


def at_least_score(hits: Hits, min_score: float | None) -> Hits:
    """Compared in the scores' own type, as ``run.score >= min_score`` would be."""
    return hits if min_score is None else hits.where(hits.scores >= min_score)


def collapsed(hits: Hits, groups: Array, max_per_group: int, limits: Array | int) -> Hits:
    """Each query's first `limits` hits, with at most `max_per_group` of a group. `groups` has each hit's, or -1."""
    keys = pair_keys(row_numbers(hits.indptr), groups + 1)
    order = np.argsort(keys, kind="stable")
    is_surplus = np.zeros(len(keys), bool)
    is_surplus[order[max_per_group:]] = keys[order[max_per_group:]] == keys[order[:-max_per_group]]
    hits = hits.where(~is_surplus | (groups < 0))
    query_limits = np.broadcast_to(limits, len(hits.indptr) - 1)
    return hits.where(ranks(hits.indptr) <= np.repeat(query_limits, np.diff(hits.indptr)))


def counts_by_group(queries: Array, docs: Array, groups: Array, counts: Array, n_queries: int) -> Hits:
    """The sum of `counts` for each query and group, as the score of one of the group's documents.

    The largest sum comes first, and among equal sums the lowest group. The group -1 is the last.
    """
    keys = pair_keys(queries, groups.astype(np.uint32))
    order = np.argsort(keys)
    group_starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    sums = np.diff(offsets_of(counts[order])[np.append(group_starts, len(order))])
    examples = order[group_starts]
    best = best_of(queries[examples], np.arange(len(sums)), sums, n_queries, len(sums))
    return best._replace(docs=docs[examples[best.docs]])


def deepened(
    attempt: Callable[[Array, int], tuple[Hits, Array]],
    n_queries: int,
    k: int,
    depth: int,
    min_score: float | None,
    hits_at_once: int,
    growth: int = _DEPTH_GROWTH,
) -> Hits:
    """An exact top k by iterative deepening, for scores that another search can only bound.

    ``attempt(queries, depth)`` gives the best `k` among those queries' first `depth` candidates, and an upper bound on
    the score of any other document. A query is tried again, `growth` times as deep, until that bound is under its k-th
    score.
    """
    lowest = -np.inf if min_score is None else min_score
    waiting = np.arange(n_queries)
    found: list[tuple[Array, Array, Array]] = []
    while len(waiting) or not found:
        unfinished = []
        for chunk in even_chunks(len(waiting), max(hits_at_once // depth, 1)):
            queries = waiting[chunk]
            best, unseen_bounds = attempt(queries, depth)
            rounded_up = unseen_bounds * (1 + np.sign(unseen_bounds) * 1e-6)
            goes_deeper = (unseen_bounds > -np.inf) & (rounded_up >= np.maximum(kth_scores(best, k), lowest))
            owners = row_numbers(best.indptr)
            is_final = ~goes_deeper[owners]
            found.append((queries[owners[is_final]], best.docs[is_final], best.scores[is_final]))
            unfinished.append(queries[goes_deeper])
        waiting = np.concatenate(unfinished)
        depth *= growth
    queries, docs, scores = map(np.concatenate, zip(*found, strict=True))
    return best_of(queries, docs, scores, n_queries, k)


def best_of(queries: Array, docs: Array, scores: Array, n_queries: int, k: int, n_jobs: int | None = 1) -> Hits:
    """Each query's best `k` of scored pairs in any order. NaN comes last."""
    keys = pair_keys(queries, docs)
    if (keys[1:] < keys[:-1]).any():
        order = np.argsort(keys)
        docs, scores = docs[order], scores[order]
    sizes = np.bincount(queries, minlength=n_queries)
    floats = scores if scores.dtype == np.float32 else scores.astype(np.float64, copy=False)
    finite = np.fmax(floats, np.finfo(floats.dtype).min)
    positions = np.arange(len(docs), dtype=np.int32)
    best = best_first(offsets_of(sizes)[:-1], sizes, positions, finite, np.minimum(sizes, min(k, len(docs))), n_jobs)
    return Hits(best.indptr, docs[best.docs], scores[best.docs])


def best_first(starts: Array, sizes: Array, docs: Array, scores: Array, limits: Array, n_jobs: int | None) -> Hits:
    """The best `limits` of each query's range of `docs` and `scores`. A score of minus infinity is no hit."""
    indptr = offsets_of(np.minimum(limits, sizes))
    out = Hits(indptr, np.empty(indptr[-1], np.int32), np.empty(indptr[-1], scores.dtype))
    n_hits = np.empty(len(limits), np.int64)
    longest = sizes.max(initial=0)

    def sort(queries: slice) -> None:
        scratch = np.empty((2, longest), np.int32), np.empty((2, longest), scores.dtype), np.empty(_RADIX, np.uint32)
        part = out._replace(indptr=slice_offsets(indptr, queries))
        _select(starts[queries], sizes[queries], docs, scores, *scratch, part, n_hits[queries])

    parallel_map(sort, weighted_chunks(offsets_of(sizes), _SORTED_PER_CHUNK), n_jobs)
    if n_hits.sum() == indptr[-1]:
        return out
    return Hits(
        offsets_of(n_hits), concat_ranges(out.docs, indptr[:-1], n_hits), concat_ranges(out.scores, indptr[:-1], n_hits)
    )


@kernel
def _select(
    starts: Array,
    sizes: Array,
    all_docs: Array,
    all_scores: Array,
    scratch_docs: Array,
    scratch_scores: Array,
    scratch_cursors: Array,
    out: Hits,
    out_sizes: Array,
) -> None:
    """For each query: copy its hits to the scratch arrays, which have two rows, sort them, and write the best."""
    docs, scores = scratch_docs[0], scratch_scores[0]
    for query in range(len(sizes)):
        size = np.uint64(0)
        for at in range(np.uint64(starts[query]), np.uint64(starts[query] + sizes[query])):
            if all_scores[at] > -np.inf:
                docs[size], scores[size] = all_docs[at], all_scores[at]
                size += _ONE
        if size:
            _sort(docs, scores, np.int64(size), scratch_docs[1], scratch_scores[1], scratch_cursors)
        first = np.uint64(out.indptr[query])
        out_sizes[query] = min(np.int64(size), out.indptr[query + 1] - out.indptr[query])
        for at in range(np.uint64(out_sizes[query])):
            out.docs[first + at], out.scores[first + at] = docs[at], scores[at]


@step
def _sort(docs: Array, scores: Array, size: Any, spare_docs: Array, spare_scores: Array, cursors: Array) -> None:
    """A radix sort on the leading bits in which the scores differ, and then an insertion sort for what is left."""
    best = worst = float_sort_key(scores[0])
    for at in range(size):
        best = max(best, float_sort_key(scores[at]))
        worst = min(worst, float_sort_key(scores[at]))
    # The number of passes is even, so that the result ends in the arrays where it began.
    n_passes = 0
    if size > _MAX_FOR_INSERTION_SORT:
        n_passes = 2 if size <= _MAX_FOR_TWO_PASSES else scores.itemsize
    lowest_shift = max(bit_length(best - worst) - 8 * n_passes, 0)
    for shift in range(lowest_shift, lowest_shift + 8 * n_passes, 8):
        for digit in range(_RADIX):
            cursors[digit] = 0
        for at in range(size):
            cursors[np.uint8((best - float_sort_key(scores[at])) >> shift)] += 1
        total = 0
        for digit in range(_RADIX):
            count = cursors[digit]
            cursors[digit] = total
            total += count
        for at in range(size):
            key = np.uint8((best - float_sort_key(scores[at])) >> shift)
            spare_docs[cursors[key]], spare_scores[cursors[key]] = docs[at], scores[at]
            cursors[key] += 1
        docs, spare_docs = spare_docs, docs
        scores, spare_scores = spare_scores, scores
    for at in range(1, size):
        doc, score = docs[at], scores[at]
        place = np.uint64(at)
        while place > 0 and is_worse(docs[place - _ONE], scores[place - _ONE], doc, score):
            docs[place], scores[place] = docs[place - _ONE], scores[place - _ONE]
            place -= _ONE
        docs[place], scores[place] = doc, score


@step
def is_worse(doc: int, score: float, other_doc: int, other_score: float) -> bool:
    return (score < other_score) | (score == other_score) & (doc > other_doc)
