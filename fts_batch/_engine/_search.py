"""Exact top-k search: MaxScore (Turtle and Flood, 1995), a tile of documents at a time.

A query's terms come rarest first. In each tile the leading terms are added into an array that fits the
cache. A SIMD scan picks the documents that the remaining terms could still lift over the threshold, and
only for those are the remaining terms looked up. Where a hit must hold the first term, its list gives the candidates.
"""

from typing import NamedTuple

import numpy as np

from fts_batch._arrays import Hits, Rows, offsets_of
from fts_batch._engine._phrase_scan import new_costs
from fts_batch._engine._postings import RANKS, Postings
from fts_batch._engine._rules import Rules, finish_scores, keep_likely_matches, keep_permitted, spoils_bounds
from fts_batch._engine._selection import (
    Buffer,
    begin_histogram,
    below_kth,
    keep_above,
    new_buffer,
    sort_best_first,
    tally,
)
from fts_batch._engine._tiles import (
    Walk,
    add_leading_terms,
    begin,
    collect,
    look_up,
    new_walk,
    next_doc,
    seek,
    take_postings,
)
from fts_batch._runtime import Array, in_threads, kernel, step, thread_count, weighted_chunks

# A kernel cannot be interrupted, so a chunk is a fraction of a second even if nothing can be pruned.
_QUERIES_PER_CHUNK, _POSTINGS_PER_CHUNK = 128, 1 << 26
# With more than this share of a tile to check for `min_match`, it pays to count first.
_MANY_CANDIDATES = 1 / 32
# Such checks are slow, so tiles start small, and a threshold is known before many are made.
_FIRST_TILE = 1024
# Four roundings of a float32, for each term: bounds are loosened by this, so pruning never changes a result.
_ROUNDING = 2.0**-22


class Goal(NamedTuple):
    is_ranked: bool  # Or else the hits come in index order, and the limits must have room for all.
    below: float  # Only scores over this are wanted.


def search(
    vectors: Rows,
    postings: Postings,
    rules: Rules | None,
    limits: Array,
    work: Array,
    goal: Goal,
    n_jobs: int | None,
    progress: bool | None,
) -> Hits:
    """Each query's best `limits` documents. `work` is its number of postings."""
    n_queries, dtype, room = len(limits), postings.weights.dtype, offsets_of(limits)
    docs, scores, sizes = np.empty(room[-1], np.uint32), np.empty(room[-1], dtype), np.empty(n_queries, np.int64)
    longest = int(np.diff(vectors.indptr).max(initial=0))

    def search_chunk(queries: slice) -> None:
        walk = new_walk(longest, dtype, new_costs(rules and rules.matching.phrases))
        buffer = new_buffer(4 * int(limits[queries].max(initial=0)) + 2 * len(walk.tile), dtype)
        _search(vectors, postings, rules, queries.start, goal, walk, buffer, Hits(room, docs, scores), sizes[queries])

    most = min(_QUERIES_PER_CHUNK, max(8, n_queries // (4 * thread_count(n_jobs))))
    in_threads(
        search_chunk, weighted_chunks(offsets_of(work), _POSTINGS_PER_CHUNK, most), n_jobs, progress, "Searching"
    )
    if sizes.sum() < room[-1]:
        filled = np.repeat(np.tile([True, False], n_queries), np.column_stack([sizes, limits - sizes]).ravel())
        docs, scores = docs[filled], scores[filled]
    return Hits(offsets_of(sizes), docs, scores)


@kernel
def _search(
    vectors: Rows,
    postings: Postings,
    rules: Rules | None,
    first_query: int,
    goal: Goal,
    scratch_walk: Walk,
    scratch_buffer: Buffer,
    out: Hits,
    out_sizes: Array,
) -> None:
    for number in range(len(out_sizes)):
        query = first_query + number
        start, end = vectors.indptr[query], vectors.indptr[query + 1]
        terms, query_weights = vectors.indices[start:end], vectors.data[start:end]
        first, k = out.indptr[query], out.indptr[query + 1] - out.indptr[query]
        if rules is not None:
            for place in range(end - start):
                scratch_walk.absent[place] = -np.inf if rules.required[start + place] else 0
        size = _prune(terms, query_weights, postings, rules, query, k, goal, scratch_walk, scratch_buffer) if k else 0
        out_sizes[number] = min(size, k)
        for at in range(min(size, k)):
            out.docs[first + at], out.scores[first + at] = scratch_buffer.docs[at], scratch_buffer.scores[at]


@step
def _prune(
    terms: Array,
    query_weights: Array,
    postings: Postings,
    rules: Rules | None,
    query: int,
    k: int,
    goal: Goal,
    walk: Walk,
    buffer: Buffer,
) -> int:
    """Fill `buffer` with documents that include the best k, and return their number.

    The invariant, at the top of the loop: every document before `start` that belongs to the best k is among the
    buffer's first `size`, with its full score, and no document from `start` on belongs unless it scores over
    `threshold`. A document is dropped only when its partial score and all that its remaining terms can add come to
    no more than that, so the result is the exhaustive one.
    """
    n_docs, essential, floor = postings.dense.shape[1], len(terms), 0.0
    slack = max(0.0, 1 - (len(terms) + 4) * _ROUNDING)
    begin(terms, query_weights, postings, walk)
    rank, size, start, width = k, 0, 0, len(walk.tile)
    if rules is not None:
        essential, floor = rules.essential[query], rules.floors[query]
        width = _FIRST_TILE if len(rules.matching.needed) else width
        start, n_docs = rules.ranges[query, 0], min(rules.ranges[query, 1], n_docs)
        for place in range(len(terms)):
            walk.cursors[place] = seek(postings, terms[place], walk.cursors[place], start)
        rank += RANKS[-1] if spoils_bounds(rules) else rules.excluded.indptr[query + 1] - rules.excluded.indptr[query]
    threshold = slack * _reached_by_one_term(terms, query_weights, postings, rank) or -np.inf
    threshold = max(threshold, goal.below)
    histogram = begin_histogram(buffer, floor, walk.rest[0])
    while True:
        bar = max(threshold, 0.0) * slack  # What a sum over terms must pass. An offset only lowers it.
        while essential > 0 and walk.rest[essential - 1] <= bar:
            essential -= 1  # A document that holds none of the first `essential` terms cannot pass.
        start = next_doc(terms[:essential], postings, walk.cursors, start)
        # Before the end, only a flood of ties fills the buffer, and the first k of them win.
        if start >= n_docs or size + len(walk.tile) > len(buffer.docs):
            size = keep_above(buffer, 0, size, below_kth(histogram))
            if goal.is_ranked and size:
                sort_best_first(buffer, 0, size)
            if start >= n_docs:
                return size
            threshold, size = max(threshold, buffer.scores[k - 1]), k
        stop, width = min(start + width, n_docs), min(2 * width, len(walk.tile))

        end = _sum_tile(terms, query_weights, postings, essential, bar, start, stop, walk, buffer, size)
        if rules is not None:
            is_unchecked = len(rules.matching.needed) and not _is_led_by_first_term(terms, postings, walk)
            if is_unchecked and end - size > _MANY_CANDIDATES * (stop - start):
                end = keep_likely_matches(rules.matching, query, postings, start, stop, walk.tile, buffer, size, end)
            finish_scores(rules, query, buffer, size, end)
        end = keep_above(buffer, size, end, threshold)
        if rules is not None and end > size:
            # Words and phrases are slow to check, so the best go first, and k that pass leave no room for others.
            is_slow = len(rules.matching.needed) > 0
            if is_slow:
                sort_best_first(buffer, size, end)
            end = keep_permitted(rules, query, walk.costs, buffer, size, end, size + k if is_slow else end)
            if is_slow and end == size + k:
                threshold = buffer.scores[end - 1]

        histogram = tally(buffer, size, end, histogram, k)
        threshold, size, start = max(threshold, below_kth(histogram)), end, stop


@step
def _sum_tile(
    terms: Array,
    query_weights: Array,
    postings: Postings,
    essential: int,
    bar: float,
    start: int,
    stop: int,
    walk: Walk,
    buffer: Buffer,
    size: int,
) -> int:
    """Append the documents from `start` to `stop` whose sums may pass `bar`. Returns the buffer's new size."""
    if _is_led_by_first_term(terms, postings, walk):
        added = 1
        end = take_postings(terms[0], query_weights[0], postings, bar - walk.rest[1], stop, walk, buffer, size)
    else:
        added = add_leading_terms(terms, query_weights, postings, essential, bar, start, stop, walk)
        end = collect(walk, start, max(bar - walk.rest[added], 0.0), buffer, size)
    for place in range(added, len(terms)):
        if end > size:
            look_up(terms[place], query_weights[place], postings, walk, place, buffer, size, end)
            end = keep_above(buffer, size, end, bar - walk.rest[place + 1])
    return end


@step
def _is_led_by_first_term(terms: Array, postings: Postings, walk: Walk) -> bool:
    """Whether every hit is in the first term's list, so that the search is an intersection."""
    return walk.absent[0] < 0 and postings.dense_row[terms[0]] < 0


@step
def _reached_by_one_term(terms: Array, query_weights: Array, postings: Postings, rank: int) -> float:
    """A score that `rank` documents reach through one term alone, or 0 if none is known."""
    threshold = 0.0
    for column in range(len(RANKS)):
        if RANKS[column] >= rank:
            for place in range(len(terms)):
                threshold = max(threshold, query_weights[place] * postings.ranked[terms[place], column])
            break
    return threshold
