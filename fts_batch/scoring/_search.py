"""Exact top-k search: MaxScore (Turtle and Flood, 1995), a tile of documents at a time.

A query's terms come rarest first. In each tile the leading terms are added into an array that fits the
cache. A SIMD scan picks the documents that the remaining terms could still lift over the threshold, and
only for those are the remaining terms looked up.
"""

from typing import NamedTuple

import numpy as np

from fts_batch._intrinsics import LANES, lanes_above, lowest_bit
from fts_batch._jit import Array, kernel, step
from fts_batch._runs import DocLists, Filters, Hits
from fts_batch._spans import offsets_of
from fts_batch._sparse import Rows, lower_bound, position_of
from fts_batch._threads import even_chunks, in_threads, thread_count
from fts_batch.scoring._matching import Matching, matches
from fts_batch.scoring._postings import RANKS, Postings
from fts_batch.scoring._selection import (
    Buffer,
    bucket_floor,
    keep_above,
    new_buffer,
    sort_best_first,
    tally,
)

_TILE = 1 << 14
_QUERIES_PER_CHUNK = 128
# Costs, in postings added to a tile: adding one document of a dense row, and looking one up in a sparse or dense row.
_DENSE_COST, _LOOK_UP_COST = 1 / 16, (16, 2)
# Once the remaining terms can give less than this share of the threshold, few documents are left to look up.
_SMALL_REST = (0.15, 0.5)
# Four roundings of a float32, for each term: bounds are loosened by this, so pruning never changes a result.
_ROUNDING = 2.0**-22


class _Rules(NamedTuple):
    """Which documents may be returned."""

    allowed: Array
    excluded: DocLists
    matching: Matching
    weights: Rows


class _Walk(NamedTuple):
    """The state of one query. `rest[i]` is the most that terms i and later can add to a score."""

    tile: Array
    touched: Array  # 1 for each group of `LANES` documents in the tile that something was added to.
    cursors: Array
    rest: Array


def most_hits(vectors: Rows, postings: Postings, k: int) -> Array:
    """For each query, a number that its hits cannot exceed."""
    sizes = postings.indptr[vectors.indices + 1] - postings.indptr[vectors.indices]
    return np.minimum(np.diff(offsets_of(sizes)[vectors.indptr]), min(k, postings.dense.shape[1]))


def search(
    vectors: Rows,
    weights: Rows,
    postings: Postings,
    limits: Array,
    filters: Filters,
    matching: Matching,
    *,
    ranked: bool,
    n_jobs: int | None,
    progress: bool | None,
) -> Hits:
    """Each query's best `limits` documents: best first if `ranked`, or else all its matches in index order."""
    n_queries, dtype = len(limits), weights.data.dtype
    rules = _Rules(filters.allowed, filters.excluded, matching, weights)
    room = offsets_of(limits)
    out = Hits(room, np.empty(room[-1], np.uint32), np.empty(room[-1], dtype))
    sizes = np.empty(n_queries, np.int64)
    longest = int(np.diff(vectors.indptr).max(initial=0))

    def search_chunk(queries: slice) -> None:
        walk = _Walk(
            np.zeros(_TILE, dtype),
            np.zeros(_TILE // LANES, np.float32),
            np.empty(longest, np.int64),
            np.empty(longest + 1),
        )
        buffer = new_buffer(4 * int(limits[queries].max(initial=0)) + 2 * _TILE, dtype)
        _search(vectors, postings, rules, queries.start, ranked, walk, buffer, out, sizes[queries])

    size = min(_QUERIES_PER_CHUNK, max(8, n_queries // (4 * thread_count(n_jobs))))
    in_threads(search_chunk, even_chunks(n_queries, size), n_jobs, progress, "Searching")
    size = _close_gaps(sizes, out)
    return Hits(offsets_of(sizes), out.docs[:size], out.scores[:size])


@kernel
def _search(
    vectors: Rows,
    postings: Postings,
    rules: _Rules,
    first_query: int,
    ranked: bool,
    scratch_walk: _Walk,
    scratch_buffer: Buffer,
    out: Hits,
    out_sizes: Array,
) -> None:
    for number in range(len(out_sizes)):
        query = first_query + number
        start, end = vectors.indptr[query], vectors.indptr[query + 1]
        terms, boosts = vectors.indices[start:end], vectors.data[start:end]
        first, k = out.indptr[query], out.indptr[query + 1] - out.indptr[query]
        size = _walk(terms, boosts, postings, rules, query, k, scratch_walk, scratch_buffer) if k else 0
        if ranked:
            sort_best_first(scratch_buffer, size)
        out_sizes[number] = min(size, k)
        for at in range(min(size, k)):
            out.docs[first + at], out.scores[first + at] = scratch_buffer.docs[at], scratch_buffer.scores[at]


@step
def _walk(
    terms: Array,
    boosts: Array,
    postings: Postings,
    rules: _Rules,
    query: int,
    k: int,
    walk: _Walk,
    buffer: Buffer,
) -> int:
    """Fill `buffer` with documents that include the best k, and return their number."""
    n_terms, n_docs, rest = len(terms), postings.dense.shape[1], walk.rest
    slack = max(0.0, 1 - (n_terms + 4) * _ROUNDING)
    rest[n_terms] = 0
    for place in range(n_terms - 1, -1, -1):
        walk.cursors[place] = postings.indptr[terms[place]]
        rest[place] = rest[place + 1] + boosts[place] * postings.ranked[terms[place], 0]
    threshold = slack * _first_threshold(terms, boosts, postings, rules, query, k)
    essential = rules.matching.essential[query] if len(rules.matching.needed) else n_terms
    buffer.histogram[:] = 0
    size = bucket = above = start = 0
    while True:
        # A document with none of the essential terms cannot pass the threshold.
        bar = threshold * slack
        while essential > 0 and rest[essential - 1] <= bar:
            essential -= 1
        start = _next_doc(terms[:essential], postings, walk.cursors, start)
        if start >= n_docs:
            return keep_above(buffer, 0, size, bucket_floor(bucket, rest[0]))
        stop = min(start + len(walk.tile), n_docs)

        added = _add_leading_terms(terms, boosts, postings, essential, bar, start, stop, walk)
        end = _collect(walk, start, max(bar - rest[added], 0.0), buffer, size)
        for place in range(added, n_terms):
            if end > size:
                _look_up(terms[place], boosts[place], postings, walk.cursors, place, buffer, size, end)
                end = keep_above(buffer, size, end, bar - rest[place + 1])
        end = _keep_permitted(rules, query, buffer, size, keep_above(buffer, size, end, threshold))

        bucket, above = tally(buffer, size, end, rest[0], bucket, above, k)
        threshold, size, start = max(threshold, bucket_floor(bucket, rest[0])), end, stop
        if size + len(walk.tile) > len(buffer.docs):
            sort_best_first(buffer, size)
            threshold, size = max(threshold, buffer.scores[k - 1]), k


@step
def _first_threshold(terms: Array, boosts: Array, postings: Postings, rules: _Rules, query: int, k: int) -> float:
    """A score that k permitted documents reach through one term alone."""
    threshold = 0.0
    if len(rules.allowed) == 0 and len(rules.matching.needed) == 0:
        rank = k + rules.excluded.indptr[query + 1] - rules.excluded.indptr[query]
        for column in range(len(RANKS)):
            if RANKS[column] >= rank:
                for place in range(len(terms)):
                    threshold = max(threshold, boosts[place] * postings.ranked[terms[place], column])
                break
    return threshold


@step
def _seek(postings: Postings, term: int, cursor: int, doc: int) -> int:
    """The term's first posting from `cursor` on that is not before `doc`, found by galloping."""
    end, reach = postings.indptr[term + 1], 16
    while cursor + reach < end and postings.docs[np.uint64(cursor + reach)] < doc:
        cursor += reach
        reach *= 2
    return lower_bound(postings.docs, cursor, min(cursor + reach, end), doc)


@step
def _next_doc(terms: Array, postings: Postings, cursors: Array, start: int) -> int:
    """Where the next tile begins: no document from `start` up to there holds one of `terms`."""
    first = postings.dense.shape[1]
    for place in range(len(terms)):
        if postings.dense_row[terms[place]] >= 0:
            return start
        if cursors[place] < postings.indptr[terms[place] + 1]:
            first = min(first, np.int64(postings.docs[cursors[place]]))
    return first


@step
def _add_leading_terms(
    terms: Array,
    boosts: Array,
    postings: Postings,
    essential: int,
    bar: float,
    start: int,
    stop: int,
    walk: _Walk,
) -> int:
    """Add the essential terms to the tile, and more while that costs less than looking them up."""
    tile, n_docs, n_added = walk.tile, postings.dense.shape[1], 0.0
    for place in range(len(terms)):
        term, boost, end = terms[place], boosts[place], postings.indptr[terms[place] + 1]
        expected = (end - postings.indptr[term]) * (stop - start) / n_docs
        is_dense = int(postings.dense_row[term] >= 0)
        cost = (stop - start) * _DENSE_COST if is_dense else expected
        if place >= essential and (
            walk.rest[place] < _SMALL_REST[is_dense] * bar or cost > _LOOK_UP_COST[is_dense] * n_added
        ):
            return place
        if is_dense:
            row = postings.dense[postings.dense_row[term], start:stop]
            for at in range(len(row)):
                tile[at] += boost * row[at]
            walk.touched[:] = 1
            n_added += expected
        else:
            cursor = walk.cursors[place]
            if place >= essential:
                cursor = _seek(postings, term, cursor, start)
            first = cursor
            while cursor < end and postings.docs[np.uint64(cursor)] < stop:
                offset = np.uint64(postings.docs[np.uint64(cursor)] - start)
                tile[offset] += boost * postings.weights[np.uint64(cursor)]
                walk.touched[offset // np.uint64(LANES)] = 1
                cursor += 1
            walk.cursors[place] = cursor
            n_added += cursor - first
    return len(terms)


@step
def _collect(walk: _Walk, start: int, limit: float, buffer: Buffer, size: int) -> int:
    """Append the tile's documents that score over `limit`, and clear it. Returns the buffer's new size."""
    for first_group in range(0, len(walk.touched), LANES):
        groups = lanes_above(walk.touched, first_group, 0)
        while groups:
            first = (first_group + lowest_bit(groups)) * LANES
            hits = lanes_above(walk.tile, first, limit)
            while hits:
                at = first + lowest_bit(hits)
                buffer.docs[np.uint64(size)], buffer.scores[np.uint64(size)] = start + at, walk.tile[np.uint64(at)]
                size += 1
                hits &= hits - 1
            for lane in range(LANES):
                walk.tile[np.uint64(first + lane)] = 0
            groups &= groups - 1
    walk.touched[:] = 0
    return size


@step
def _look_up(
    term: int,
    boost: float,
    postings: Postings,
    cursors: Array,
    place: int,
    buffer: Buffer,
    start: int,
    end: int,
) -> None:
    """Add one term to the scores of the buffer's documents from `start` to `end`."""
    docs, scores = buffer.docs[start:end], buffer.scores[start:end]
    if postings.dense_row[term] >= 0:
        row = postings.dense[postings.dense_row[term]]
        for at in range(len(docs)):
            scores[at] += boost * row[docs[at]]
        return
    cursor = cursors[place]
    for at in range(len(docs)):
        cursor = _seek(postings, term, cursor, docs[at])
        if cursor == postings.indptr[term + 1]:
            break
        found = postings.docs[np.uint64(cursor)] == docs[at]
        scores[at] += boost * postings.weights[np.uint64(cursor)] * np.float32(found)
    cursors[place] = cursor


@step
def _keep_permitted(rules: _Rules, query: int, buffer: Buffer, start: int, end: int) -> int:
    """Drop the documents from `start` on that a filter or `min_match` rules out. Returns the new end."""
    first, last = rules.excluded.indptr[query], rules.excluded.indptr[query + 1]
    if first == last and len(rules.allowed) == 0 and len(rules.matching.needed) == 0:
        return end
    for at in range(start, end):
        doc = buffer.docs[at]
        buffer.docs[start], buffer.scores[start] = doc, buffer.scores[at]
        start += (
            (len(rules.allowed) == 0 or rules.allowed[doc])
            and position_of(rules.excluded.docs, first, last, doc) < 0
            and matches(rules.matching, query, rules.weights, doc)
        )
    return start


@kernel
def _close_gaps(sizes: Array, out: Hits) -> int:
    """Move each query's hits up against those before them. Returns their total."""
    size = 0
    for query in range(len(sizes)):
        first = out.indptr[query]
        if first > size:
            for at in range(sizes[query]):
                out.docs[size + at], out.scores[size + at] = out.docs[first + at], out.scores[first + at]
        size += sizes[query]
    return size
