"""The steps of a search within one tile: a run of documents whose partial scores fit the cache."""

from typing import Any, NamedTuple

import numpy as np

from fts_batch._arrays import lower_bound
from fts_batch._engine._postings import Postings
from fts_batch._engine._selection import Buffer
from fts_batch._runtime import LANES, Array, lanes_above, lowest_bit, step

_TILE = 1 << 14
# Costs, in postings added to a tile: adding one document of a dense row, and looking one up in a sparse or dense row.
_DENSE_COST, _LOOK_UP_COST = 1 / 16, (16, 2)
# Once the remaining terms can give less than this share of the threshold, few documents are left to look up.
_SMALL_REST = (0.15, 0.5)


class Walk(NamedTuple):
    """The state of one query. `rest[i]` is the most that terms i and later can add to a score."""

    tile: Array
    touched: Array  # 1 for each group of `LANES` documents in the tile that something was added to.
    cursors: Array  # For each term, a posting that is not past the tile's first document.
    rest: Array


def new_walk(n_terms: int, dtype: np.dtype[Any]) -> Walk:
    tile, touched = np.zeros(_TILE, dtype), np.zeros(_TILE // LANES, np.float32)
    return Walk(tile, touched, np.empty(n_terms, np.int64), np.empty(n_terms + 1))


@step
def begin(terms: Array, query_weights: Array, postings: Postings, walk: Walk) -> None:
    walk.rest[len(terms)] = 0
    for place in range(len(terms) - 1, -1, -1):
        walk.cursors[place] = postings.indptr[terms[place]]
        walk.rest[place] = walk.rest[place + 1] + query_weights[place] * postings.ranked[terms[place], 0]


@step
def _seek(postings: Postings, term: int, cursor: int, doc: int) -> int:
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
    tile, n_docs, n_added = walk.tile, postings.dense.shape[1], 0.0
    for place in range(len(terms)):
        term, weight, end = terms[place], query_weights[place], postings.indptr[terms[place] + 1]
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
                tile[at] += weight * row[at]
            walk.touched[:] = 1
            n_added += expected
        else:
            cursor = walk.cursors[place]
            if place >= essential:
                cursor = _seek(postings, term, cursor, start)
            first = cursor
            while cursor < end and postings.docs[np.uint64(cursor)] < stop:
                offset = np.uint64(postings.docs[np.uint64(cursor)] - start)
                tile[offset] += weight * postings.weights[np.uint64(cursor)]
                walk.touched[offset // np.uint64(LANES)] = 1
                cursor += 1
            walk.cursors[place] = cursor
            n_added += cursor - first
    return len(terms)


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
    walk.touched[:] = 0
    return size


@step
def look_up(
    term: int,
    weight: float,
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
            scores[at] += weight * row[docs[at]]
        return
    cursor = cursors[place]
    for at in range(len(docs)):
        cursor = _seek(postings, term, cursor, docs[at])
        if cursor == postings.indptr[term + 1]:
            break
        found = postings.docs[np.uint64(cursor)] == docs[at]
        scores[at] += weight * postings.weights[np.uint64(cursor)] * np.float32(found)
    cursors[place] = cursor
