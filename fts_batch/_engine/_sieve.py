"""MaxScore (Turtle and Flood, 1995) on the bounds of one block: which documents may score over a bar?

A query's terms come rarest first. Those of which a hit must hold one are added up in an array that fits the cache.
The rest are looked up, one after another, for the documents that they could still lift over the bar.

Bounds are multiplied and added just as weights are for a score, in the same type and order. Rounding never turns
an order round, so a sum of bounds is never below the score.
"""

from typing import Any, NamedTuple

import numpy as np

from fts_batch._arrays import lower_bound, position_of
from fts_batch._engine._postings import ABSENT, LARGEST, LEAST, SIZE, START, STEP, TOP, Lists, is_dense, is_held
from fts_batch._engine._window import Window, clear_outside, list_narrow
from fts_batch._runtime import (
    LANES,
    PACKED,
    Array,
    as_float32,
    lanes_above,
    load_uint64,
    lowest_bit,
    nth_float32,
    pack_above,
    padded_zeros,
    prefetch,
    routine,
    step,
)

# Four roundings of a float32, for each term. The bar is lowered by this share.
ROUNDING = 2.0**-22
# Finding one document in a list by halving costs as much as reading this many of its postings.
_HALVING_COST = 8
# With a posting to add for each of so many documents, a scan finds their sums sooner than the lists do.
_SCAN_SHARE = 8
# Once the remaining terms can give less than this share of the bar, few documents are left to look up.
_SMALL_REST = 0.5
# With more postings than this to add, a tile may be cut short.
_MANY_POSTINGS = 4096
# After so many postings, the processor fetches the rest of a list by itself.
_PREFETCHED = 256
_WORDS = 1 << 10  # Of 64 bits, for a bit for each document of a block.
_ONE = np.uint64(1)


class Tile(NamedTuple):
    """The documents `start` to `stop` of a block that has `width`, and the block's row of the `Lists` table."""

    table: Array
    width: int
    start: int
    stop: int


class Sieve(NamedTuple):
    """A thread's scratch space. `sums` and `marks` are all zeros between uses."""

    docs: Array  # The candidates, numbered within the block,
    highs: Array  # and the sums of their bounds.
    sums: Array  # For each document of the block.
    row: Array  # A bound for each document of the block.
    marks: Array  # A bit for each document of the block, and then one for each 64 of those.
    rest: Array  # The most that the terms from each place on can add.
    worth: Any  # What each byte of the term at hand adds, or None where the postings hold the weights themselves.


def new_sieve(lists: Lists, n_terms: int, dtype: np.dtype[Any]) -> Sieve:
    width = int(np.diff(lists.firsts).max(initial=0)) + LANES
    candidates, marks = (np.empty(width, np.uint32), np.empty(width, dtype)), np.zeros(_WORDS + 16, np.int64)
    rows = padded_zeros(1, width, dtype)[0], np.empty(width, lists.bounds.dtype)
    worth = None if lists.bounds.dtype == dtype else np.empty(LARGEST + 1, dtype)
    return Sieve(*candidates, *rows, marks, np.empty(n_terms + 1), worth)


@step
def sift(
    terms: Array,
    weights: Array,
    required: Array,
    essential: int,
    bar: float,
    lists: Lists,
    tile: Tile,
    soon: int,
    window: Window | None,
    sieve: Sieve,
) -> tuple[int, Tile]:
    """Make the documents whose bounds may pass `bar` the candidates. Returns their number, and the tile.

    A hit holds one of the first `essential` terms, and each that is `required`. If much is to be done at this bar, the
    tile is cut short at `soon`, in the hope of a higher one.
    """
    docs, highs, _, _, _, rest, worth = sieve
    table, bar = tile.table, bar * max(0.0, 1 - (len(terms) + 4) * ROUNDING)
    rest[len(terms)] = 0
    for place in range(len(terms) - 1, -1, -1):
        rest[place] = rest[place + 1] + weights[place] * as_float32(table[terms[place], TOP])
    n_postings, added, is_scanned = 0, 0, False
    for place in range(essential):
        size = table[terms[place], SIZE] * (rest[place] > bar)
        n_postings, added = n_postings + size, place + 1 if size else added
        is_scanned |= is_dense(size, tile.width) or n_postings * _SCAN_SHARE > tile.width
    if n_postings > _MANY_POSTINGS and soon < tile.stop:
        tile = Tile(table, tile.width, tile.start, soon)
    while is_scanned and added < len(terms) and rest[added] > _SMALL_REST * bar and not required[added]:
        added += 1

    # A narrow range has fewer documents than the lists have postings, so then every term is looked up.
    size = -1
    if window is not None and is_scanned:
        size = list_narrow(window, tile.start, tile.stop, docs, highs)
    summed = added if size < 0 else 0
    if size < 0:
        size = _add_up(terms[:added], weights, max(bar - rest[added], 0.0), is_scanned, lists, tile, sieve)
        if window is not None and len(window.bounds):
            clear_outside(window, docs[:size], highs)
            size = _keep(docs, highs, size, 0.0)

    for place in range(summed, len(terms)):
        entry = table[terms[place]]
        if size and (entry[SIZE] or required[place] or place + 1 == added):
            _price(entry[TOP], entry[STEP], weights[place], worth)
            row, first = row_of(lists, tile, terms[place], sieve, size)
            _look_up(row[first:], weights[place], -np.inf if required[place] else 0.0, worth, docs[:size], highs)
            if place + 1 >= added:
                size = _keep(docs, highs, size, max(bar - rest[place + 1], 0.0))
    return size, tile


@step
def _add_up(
    terms: Array, weights: Array, limit: float, is_scanned: bool, lists: Lists, tile: Tile, sieve: Sieve
) -> int:
    """Make the documents whose bounds for these terms add up to more than `limit` the candidates."""
    docs, highs, sums, _, _, _, worth = sieve
    size = 0
    for place in range(len(terms)):
        entry = tile.table[terms[place]]
        start, end = range_of(lists, tile, terms[place])
        if is_dense(entry[SIZE], tile.width):
            _add_run(lists.dense[start:end], entry[TOP], entry[STEP], weights[place], worth, sums[tile.start :])
        elif start < end and (is_scanned or place + 1 < len(terms)):
            _price(entry[TOP], entry[STEP], weights[place], worth)
            _add_list(lists.docs[start:end], lists.bounds[start:end], weights[place], worth, sums)
        elif start < end:  # The last list is the longest, and is added to the candidates themselves.
            size = _collect(lists.docs[start:end], sums, docs, highs)
            _add_run(lists.bounds[start:end], entry[TOP], entry[STEP], weights[place], worth, highs)
    for place in range(0 if is_scanned else len(terms) - 1):
        start, end = range_of(lists, tile, terms[place])
        size += _collect(lists.docs[start:end], sums, docs[size:], highs[size:])
    return _scan(sums, tile.start, tile.stop, limit, docs, highs) if is_scanned else _keep(docs, highs, size, limit)


@step
def prefetch_list(lists: Lists, entry: Array, width: int) -> None:
    size = 0 if is_dense(entry[SIZE], width) else min(entry[SIZE] + 31, _PREFETCHED)
    for at in range(entry[START], entry[START] + size, 64):
        prefetch(lists.docs, at)
        prefetch(lists.docs, at + 32)
        prefetch(lists.bounds, at)


@step
def row_of(lists: Lists, tile: Tile, term: int, sieve: Sieve, size: int) -> tuple[Array, int]:
    """An array with the term's byte for each candidate, and the place there of the block's first document."""
    if is_dense(tile.table[term, SIZE], tile.width):
        return lists.dense, tile.table[term, START]
    start, end = range_of(lists, tile, term)
    _fill_row(lists.docs[start:], lists.bounds[start:end], sieve.docs[:size], sieve.row)
    return sieve.row, 0


@step
def range_of(lists: Lists, tile: Tile, term: int) -> tuple[int, int]:
    """Where the tile's part of a term's list or dense row lies."""
    start, end = tile.table[term, START], tile.table[term, START] + tile.table[term, SIZE]
    if is_dense(end - start, tile.width):
        return start + tile.start, start + tile.stop
    if tile.start > 0:
        start = _first_from(lists.docs, start, end, tile.start)
    if tile.stop < tile.width:
        end = _first_from(lists.docs, start, end, tile.stop)
    return start, end


@routine
def _first_from(docs: Array, start: int, end: int, doc: int) -> int:
    """By galloping, since tiles that are not whole are mostly at the start of a block."""
    reach = 16
    while start + reach < end and docs[np.uint64(start + reach)] < doc:
        start, reach = start + reach, 2 * reach
    return lower_bound(docs, start, min(start + reach, end), doc)


@routine
def _fill_row(listed: Array, bounds: Array, docs: Array, row: Array) -> None:
    if len(docs) * _HALVING_COST < len(bounds):
        for doc in docs:
            at = position_of(listed, 0, len(bounds), doc)
            row[doc] = bounds[np.uint64(at)] if at >= 0 else ABSENT
    else:
        for doc in docs:
            row[doc] = ABSENT
        for at in range(0, len(bounds) - 3, 4):
            four = load_uint64(listed, at)
            for lane in range(4):
                row[_doc_in(four, lane)] = bounds[np.uint64(at + lane)]
        for at in range(len(bounds) & -4, len(bounds)):
            row[listed[at]] = bounds[at]


@routine
def _price(top: int, gap: int, weight: float, worth: Array | None) -> None:
    if worth is not None:
        for byte in range(np.int32(LARGEST + 1)):
            worth[byte] = weight * nth_float32(top - LARGEST * gap, gap, byte, LEAST)


@step
def _worth_of(bound: Any, weight: float, worth: Array | None) -> Any:
    return weight * bound if worth is None else worth[bound]


@routine
def _add_run(bounds: Array, top: int, gap: int, weight: float, worth: Array | None, sums: Array) -> None:
    """With SIMD, working a bound out is quicker than looking it up."""
    for at in range(np.uint64(len(bounds))):
        sums[at] += weight * (bounds[at] if worth is None else nth_float32(top - LARGEST * gap, gap, bounds[at], LEAST))


@step
def _doc_in(four: Any, lane: int) -> Any:
    """Some processors let no load pass a store whose address is unknown. So a list is read four documents at a time."""
    return four >> np.uint64(16 * lane) & np.uint64(0xFFFF)


@routine
def _add_list(listed: Array, bounds: Array, weight: float, worth: Array | None, sums: Array) -> None:
    for at in range(0, len(listed) - 3, 4):
        four = load_uint64(listed, at)
        for lane in range(4):
            sums[_doc_in(four, lane)] += _worth_of(bounds[np.uint64(at + lane)], weight, worth)
    for at in range(len(listed) & -4, len(listed)):
        sums[listed[at]] += _worth_of(bounds[at], weight, worth)


@routine
def _collect(listed: Array, sums: Array, docs: Array, highs: Array) -> int:
    """Take a list's documents with their sums. A sum is cleared as it is read, so none counts twice."""
    for at in range(np.uint64(len(listed))):
        docs[at] = listed[at]
    for at in range(0, len(listed) - 3, 4):
        four = load_uint64(listed, at)
        for lane in range(4):
            highs[np.uint64(at + lane)], sums[_doc_in(four, lane)] = sums[_doc_in(four, lane)], 0
    for at in range(len(listed) & -4, len(listed)):
        highs[at], sums[listed[at]] = sums[listed[at]], 0
    return len(listed)


@routine
def _scan(sums: Array, start: int, stop: int, limit: float, docs: Array, highs: Array) -> Any:
    """`_collect` and `_keep` for all the documents, with SIMD."""
    size = np.uint64(0)
    for first in range(start, stop, LANES):
        hits = lanes_above(sums, first, limit)
        while hits:
            doc = np.uint64(first + lowest_bit(hits))
            docs[size], highs[size] = doc, sums[doc]
            size, hits = size + _ONE, hits & (hits - 1)
        for lane in range(LANES):
            sums[np.uint64(first + lane)] = 0
    return np.int64(size)


@routine
def _look_up(row: Array, weight: float, absent: float, worth: Array | None, docs: Array, highs: Array) -> None:
    if worth is not None:
        worth[ABSENT] = absent
    for at in range(np.uint64(len(docs))):
        bound = row[docs[at]]
        highs[at] += _worth_of(bound, weight, worth)
        if worth is None and absent < 0 and not is_held(bound):
            highs[at] = absent


@routine
def _keep(docs: Array, highs: Array, size: int, limit: float) -> int:
    kept = 0
    for lane in range(PACKED):
        highs[np.uint64(size + lane)] = 0
    for at in range(0, size, PACKED):
        kept = pack_above(highs, at, limit, kept, (docs, highs))
    return kept


@routine
def put_in_order(docs: Array, highs: Array, sums: Array, marks: Array) -> None:
    """Sort the candidates by marking each in a bitmap, which has a second level to find its words by."""
    is_in_order = True
    for place in range(1, len(docs)):
        is_in_order &= docs[place - 1] < docs[place]
    for place in range(0 if is_in_order else len(docs)):
        doc = np.int64(docs[place])
        sums[np.uint64(doc)] = highs[place]
        marks[np.uint64(doc >> 6)] |= 1 << (doc & 63)
        marks[np.uint64(_WORDS + (doc >> 12))] |= 1 << (doc >> 6 & 63)
    at = np.uint64(0)
    for group in range(16):
        words, marks[_WORDS + group] = marks[_WORDS + group], 0
        while words:
            word, words = 64 * group + lowest_bit(words), words & (words - 1)
            bits, marks[np.uint64(word)] = marks[np.uint64(word)], 0
            while bits:
                doc, bits = 64 * word + lowest_bit(bits), bits & (bits - 1)
                docs[at], highs[at], sums[np.uint64(doc)] = doc, sums[np.uint64(doc)], 0
                at += _ONE
