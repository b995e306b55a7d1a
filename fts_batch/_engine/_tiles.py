"""The steps of a search within one tile: a run of documents whose partial scores fit the cache."""

from typing import Any, NamedTuple

import numpy as np

from fts_batch._arrays import lower_bound
from fts_batch._engine._postings import Postings
from fts_batch._engine._selection import Buffer
from fts_batch._runtime import LANES, Array, float_bits, lanes_above, lowest_bit, padded_zeros, prefetch, step

_TILE = 1 << 14
_BATCH = 16
# Costs, in postings added to a tile: adding one document of a dense row, and looking one up in a list or such a row.
_DENSE_COST, _LOOK_UP_COST, _DENSE_LOOK_UP_COST = 1 / 8, 24, 2
# Once the remaining terms can give less than this share of the threshold, few documents are left to look up.
_SMALL_REST, _SMALL_DENSE_REST = 0.15, 0.5


class Walk(NamedTuple):
    """The state of one query. `rest[i]` is the most that terms i and later can add to a score."""

    tile: Array
    touched: Array  # 1 for each group of `LANES` documents in the tile that something may have been added to.
    cursors: Array  # For each term, a posting that is not past the tile's first document.
    rest: Array
    absent: Array  # What a document gets for lacking each term: 0, or minus infinity if a hit must hold it.
    costs: Array  # For phrases.


def new_walk(n_terms: int, dtype: np.dtype[Any], costs: Array) -> Walk:
    tile, touched = padded_zeros(1, _TILE, dtype)[0], np.zeros(_TILE // LANES, np.float32)
    return Walk(tile, touched, np.empty(n_terms, np.int64), np.empty(n_terms + 1), np.zeros(n_terms, dtype), costs)


@step
def begin(terms: Array, query_weights: Array, postings: Postings, walk: Walk) -> None:
    walk.rest[len(terms)] = 0
    for place in range(len(terms) - 1, -1, -1):
        walk.cursors[place] = postings.indptr[terms[place]]
        walk.rest[place] = walk.rest[place + 1] + query_weights[place] * postings.ranked[terms[place], 0]


@step
def seek(postings: Postings, term: int, cursor: int, doc: int) -> int:
    """The term's first posting from `cursor` on that is not before `doc`, found by galloping."""
    end, reach = postings.indptr[term + 1], 16
    while cursor + reach < end and postings.docs[np.uint64(cursor + reach)] < doc:
        cursor += reach
        reach *= 2
    return lower_bound(postings.docs, cursor, min(cursor + reach, end), doc)


@step
def next_doc(terms: Array, postings: Postings, cursors: Array, start: int) -> int:
    """Where the next tile begins: no document from `start` up to there holds one of `terms`."""
    first = postings.dense.shape[1]
    for place in range(len(terms)):
        if postings.dense_row[terms[place]] >= 0:
            return start
        if cursors[place] < postings.indptr[terms[place] + 1]:
            first = min(first, np.int64(postings.docs[cursors[place]]))
    return first


@step
def add_leading_terms(
    terms: Array,
    query_weights: Array,
    postings: Postings,
    essential: int,
    bar: float,
    start: int,
    stop: int,
    walk: Walk,
) -> int:
    """Add the essential terms to the tile, and more while that costs less than looking them up."""
    tile, share, n_added = walk.tile, (stop - start) / postings.dense.shape[1], 0.0
    for place in range(len(terms)):
        term, weight = terms[place], query_weights[place]
        expected, is_dense = postings.sizes[term] * share, postings.dense_row[term] >= 0
        cost = (stop - start) * _DENSE_COST / _DENSE_LOOK_UP_COST if is_dense else expected / _LOOK_UP_COST
        if place >= essential and (
            walk.rest[place] < (_SMALL_DENSE_REST if is_dense else _SMALL_REST) * bar or cost > n_added
        ):
            return place
        if is_dense:
            row = postings.dense[postings.dense_row[term], start:stop]
            for at in range(len(row)):
                tile[at] += weight * row[at]
            n_added += expected
            _touch_all(walk, stop - start)
        else:
            cursor = walk.cursors[place] if place < essential else seek(postings, term, walk.cursors[place], start)
            walk.cursors[place] = _add_postings(postings, term, weight, cursor, start, stop, walk)
            n_added += walk.cursors[place] - cursor
    return len(terms)


@step
def _add_postings(postings: Postings, term: int, weight: float, cursor: int, start: int, stop: int, walk: Walk) -> int:
    """Add a term's list up to `stop`, and return its new cursor. Most of it goes in batches, with one test each."""
    end, first = postings.indptr[term + 1], cursor
    while cursor + _BATCH <= end and postings.docs[np.uint64(cursor + _BATCH - 1)] < stop:
        prefetch(postings.docs, cursor + 8 * _BATCH)
        prefetch(postings.weights, cursor + 8 * _BATCH)
        for lane in range(_BATCH):
            at = np.uint64(cursor + lane)
            walk.tile[np.uint64(postings.docs[at] - start)] += weight * postings.weights[at]
        cursor += _BATCH
    while cursor < end and postings.docs[np.uint64(cursor)] < stop:
        walk.tile[np.uint64(postings.docs[np.uint64(cursor)] - start)] += weight * postings.weights[np.uint64(cursor)]
        cursor += 1
    if cursor - first > len(walk.touched):
        _touch_all(walk, stop - start)
    else:
        for posting in range(np.uint64(first), np.uint64(cursor)):
            walk.touched[np.uint64(postings.docs[posting] - start) // np.uint64(LANES)] = 1
    return cursor


@step
def _touch_all(walk: Walk, n_docs: int) -> None:
    for group in range((n_docs + LANES - 1) // LANES):
        walk.touched[group] = 1


@step
def collect(walk: Walk, start: int, limit: float, buffer: Buffer, size: int) -> int:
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
    for group in range(len(walk.touched)):
        walk.touched[group] = 0
    return size


@step
def take_postings(
    term: int, weight: float, postings: Postings, limit: float, stop: int, walk: Walk, buffer: Buffer, size: int
) -> int:
    """`collect` for the first term alone, straight from its list, which needs no tile."""
    end = seek(postings, term, walk.cursors[0], stop)
    for at in range(np.uint64(walk.cursors[0]), np.uint64(end)):
        score = weight * postings.weights[at]
        buffer.docs[np.uint64(size)], buffer.scores[np.uint64(size)] = postings.docs[at], score
        size += score > limit
    walk.cursors[0] = end
    return size


@step
def look_up(
    term: int, weight: float, postings: Postings, walk: Walk, place: int, buffer: Buffer, start: int, end: int
) -> None:
    """Add one term to the scores of the buffer's documents from `start` to `end`."""
    docs, scores, row, absent = buffer.docs, buffer.scores, postings.dense_row[term], walk.absent[place]
    if row >= 0:
        for at in range(np.uint64(start), np.uint64(end)):
            own = postings.dense[np.uint64(row), docs[at]]
            scores[at] += weight * own if float_bits(own) else absent
        return
    cursor = walk.cursors[place]
    for at in range(np.uint64(start), np.uint64(end)):
        cursor = seek(postings, term, cursor, docs[at])
        if cursor == postings.indptr[term + 1]:
            scores[at] += absent
        else:
            own = weight * postings.weights[np.uint64(cursor)]
            scores[at] += own if postings.docs[np.uint64(cursor)] == docs[at] else absent
    walk.cursors[place] = cursor
