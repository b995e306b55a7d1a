"""MaxScore (Turtle and Flood, 1995) for one query and one tile: which documents may score over a threshold?

A query's terms come rarest first. The essential terms are those of which a document must hold one to pass the
threshold. Their lists are added up term at a time, in accumulators that fit the cache. The other terms are looked up,
one after another, only for the candidates that they could still lift over the threshold.

All of this works on upper bounds. They are multiplied and added just as weights are for a score, in the same type and
order. Rounding is monotonic, so a sum of bounds is never below the score.
"""

from typing import Any, NamedTuple

import numpy as np

from fts_batch._arrays import binary_search, lower_bound
from fts_batch._engine._filters import Filters
from fts_batch._engine._postings import (
    ABSENT,
    BITS_PER_STEP,
    LARGEST,
    LEAST,
    SIZE,
    START,
    TOP,
    PostingLists,
    is_dense,
    is_present,
)
from fts_batch._runtime import (
    COMPRESS_LANES,
    MASK_LANES,
    Array,
    as_float32,
    compress_above,
    load_uint64,
    mask_between,
    mask_greater,
    nth_float32,
    padded_zeros,
    prefetch,
    routine,
    step,
    trailing_zeros,
)

# The relative error of four float32 roundings, which is what one term can add to a sum.
_ROUNDING = 2.0**-22
# A binary search for one document costs as much as reading this many postings.
_BINARY_SEARCH_COST = 8
# With a posting for one document in 8, scanning all accumulators is quicker than reading the lists again.
_SCAN_SHARE = 8
# Once the remaining terms can give less than this share of the threshold, few candidates are left to look up.
_SMALL_REMAINDER = 0.5
# With more essential postings than this, a tile may end early.
_MANY_POSTINGS = 4096
# A range of stored values is narrow if it keeps at most one document in 40.
_NARROW_SHARE = 40
# After this many postings, the processor prefetches the rest of a list by itself.
_PREFETCHED_POSTINGS = 256
# A block's bitmap has this many 64-bit words. A second level then has a bit for each word.
_BITMAP_WORDS = 1 << 10
_SUMMARY_WORDS = _BITMAP_WORDS // 64
_ONE = np.uint64(1)


class Tile(NamedTuple):
    """The part of a block that is searched under one threshold: its documents `start` to `stop`."""

    table: Array  # The block's row of `PostingLists.table`.
    first_doc: int  # The block's first document, from which `start` and `stop` count.
    width: int  # The block's number of documents.
    start: int
    stop: int


class Candidates(NamedTuple):
    """A thread's candidates in one tile, and its scratch space. `accumulators` and `bitmap` are zero between uses."""

    docs: Array  # Numbered within the block.
    upper_bounds: Array  # Of each candidate's score, from the terms so far.
    accumulators: Array  # One for each document of the block.
    dense_row: Array  # One term's bound for each document of the block.
    bitmap: Array
    remainders: Array  # For each query term, the most that it and all later terms can add.
    byte_scores: Any  # What each byte of the current term adds, or None if the postings hold exact weights.


def new_candidates(lists: PostingLists, max_terms: int, dtype: np.dtype[Any]) -> Candidates:
    width = lists.widest_block + MASK_LANES
    return Candidates(
        docs=np.empty(width, np.uint32),
        upper_bounds=np.empty(width, dtype),
        accumulators=padded_zeros(1, width, dtype)[0],
        dense_row=np.empty(width, lists.bounds.dtype),
        bitmap=np.zeros(_BITMAP_WORDS + _SUMMARY_WORDS, np.int64),
        remainders=np.empty(max_terms + 1),
        byte_scores=None if lists.bounds.dtype == dtype else np.empty(LARGEST + 1, dtype),
    )


@step
def max_score(
    terms: Array,
    weights: Array,
    is_required: Array,
    max_essential: int,
    threshold: float,
    lists: PostingLists,
    tile: Tile,
    early_stop: int,
    filters: Filters | None,
    query: int,
    candidates: Candidates,
) -> tuple[int, Tile]:
    """Find the tile's documents whose bounds may exceed `threshold`. Returns their number, and the tile searched.

    Every hit holds one of the first `max_essential` terms, and each that `is_required`. If this threshold leaves much
    work, the tile ends at `early_stop`, so that the rest of the block is searched under a higher one.
    """
    docs = candidates.docs
    upper_bounds = candidates.upper_bounds
    remainders = candidates.remainders
    table = tile.table
    threshold = threshold * rounding_margin(len(terms))

    # 1. A term is essential if it and the terms after it can together exceed the threshold.
    remainders[len(terms)] = 0
    for at in range(len(terms) - 1, -1, -1):
        remainders[at] = remainders[at + 1] + weights[at] * as_float32(table[terms[at], TOP])
    n_essential = 0
    n_postings = 0
    is_scanned = False
    for at in range(max_essential):
        list_size = table[terms[at], SIZE] * (remainders[at] > threshold)
        n_postings += list_size
        if list_size:
            n_essential = at + 1
        is_scanned |= is_dense(list_size, tile.width) or n_postings * _SCAN_SHARE > tile.width
    if n_postings > _MANY_POSTINGS and early_stop < tile.stop:
        tile = Tile(table, tile.first_doc, tile.width, tile.start, early_stop)
    # If all the accumulators are scanned anyway, adding more lists is cheaper than looking many candidates up.
    while (
        is_scanned
        and n_essential < len(terms)
        and remainders[n_essential] > _SMALL_REMAINDER * threshold
        and not is_required[n_essential]
    ):
        n_essential += 1

    # 2. The essential lists give the candidates, unless a narrow `between` has fewer documents than they have postings.
    size = -1
    n_added = 0
    if filters is not None and is_scanned:
        size = _list_narrow_range(filters, query, tile, docs, upper_bounds)
    if size < 0:
        n_added = n_essential
        needed = max(threshold - remainders[n_essential], 0.0)
        size = _accumulate(terms[:n_essential], weights, needed, is_scanned, lists, tile, candidates)
        if filters is not None:
            size = _keep_in_ranges(filters, query, tile, docs, upper_bounds, size)

    # 3. Each other term is looked up, and then the candidates that can no longer reach the threshold are dropped.
    for at in range(n_added, len(terms)):
        entry = table[terms[at]]
        if size and (entry[SIZE] or is_required[at] or at + 1 == n_essential):
            _decode_bytes(entry[TOP], entry[BITS_PER_STEP], weights[at], candidates.byte_scores)
            row, row_start = bounds_by_doc(lists, tile, terms[at], candidates, size)
            if_absent = -np.inf if is_required[at] else 0.0
            _look_up(row[row_start:], weights[at], if_absent, candidates.byte_scores, docs[:size], upper_bounds)
            if at + 1 >= n_essential:
                size = _keep_above(docs, upper_bounds, size, max(threshold - remainders[at + 1], 0.0))
    return size, tile


@step
def rounding_margin(n_terms: int) -> float:
    """A factor a little under 1, which covers all the rounding in a sum over `n_terms`."""
    return max(0.0, 1 - (n_terms + 4) * _ROUNDING)


@step
def _accumulate(
    terms: Array,
    weights: Array,
    needed: float,
    is_scanned: bool,
    lists: PostingLists,
    tile: Tile,
    candidates: Candidates,
) -> int:
    """Make the documents whose bounds for these terms sum to more than `needed` the candidates."""
    docs = candidates.docs
    upper_bounds = candidates.upper_bounds
    accumulators = candidates.accumulators
    byte_scores = candidates.byte_scores
    size = 0
    for at in range(len(terms)):
        entry = tile.table[terms[at]]
        start, end = _range_in_tile(lists, tile, terms[at])
        if is_dense(entry[SIZE], tile.width):
            row = lists.dense[start:end]
            _add_elementwise(
                row, entry[TOP], entry[BITS_PER_STEP], weights[at], byte_scores, accumulators[tile.start :]
            )
        elif start < end and (is_scanned or at + 1 < len(terms)):
            _decode_bytes(entry[TOP], entry[BITS_PER_STEP], weights[at], byte_scores)
            _add_list(lists.docs[start:end], lists.bounds[start:end], weights[at], byte_scores, accumulators)
        elif start < end:  # The last list is the longest, so it skips the accumulators and is added to the candidates.
            size = _collect(lists.docs[start:end], accumulators, docs, upper_bounds)
            _add_elementwise(
                lists.bounds[start:end], entry[TOP], entry[BITS_PER_STEP], weights[at], byte_scores, upper_bounds
            )
    if is_scanned:
        return _scan(accumulators, tile.start, tile.stop, needed, docs, upper_bounds)
    for at in range(len(terms) - 1):
        start, end = _range_in_tile(lists, tile, terms[at])
        size += _collect(lists.docs[start:end], accumulators, docs[size:], upper_bounds[size:])
    return _keep_above(docs, upper_bounds, size, needed)


@routine
def _decode_bytes(top: int, bits_per_step: int, weight: float, byte_scores: Array | None) -> None:
    """Fill the table of what each byte of one list adds to a score."""
    if byte_scores is not None:
        for byte in range(np.int32(LARGEST + 1)):
            byte_scores[byte] = weight * nth_float32(top - LARGEST * bits_per_step, bits_per_step, byte, LEAST)


@step
def _score_of(bound: Any, weight: float, byte_scores: Array | None) -> Any:
    return weight * bound if byte_scores is None else byte_scores[bound]


@routine
def _add_elementwise(
    bounds: Array, top: int, bits_per_step: int, weight: float, byte_scores: Array | None, sums: Array
) -> None:
    """Add ``bounds[i]`` to ``sums[i]``. With SIMD, decoding each byte is quicker than reading the table."""
    for at in range(np.uint64(len(bounds))):
        if byte_scores is None:
            sums[at] += weight * bounds[at]
        else:
            sums[at] += weight * nth_float32(top - LARGEST * bits_per_step, bits_per_step, bounds[at], LEAST)


@step
def _doc_in(four_docs: Any, lane: int) -> Any:
    """Lists are read four documents to a load, so that loads need not wait for earlier stores to unknown addresses."""
    return four_docs >> np.uint64(16 * lane) & np.uint64(0xFFFF)


@routine
def _add_list(list_docs: Array, bounds: Array, weight: float, byte_scores: Array | None, accumulators: Array) -> None:
    for at in range(0, len(list_docs) - 3, 4):
        four_docs = load_uint64(list_docs, at)
        for lane in range(4):
            accumulators[_doc_in(four_docs, lane)] += _score_of(bounds[np.uint64(at + lane)], weight, byte_scores)
    for at in range(len(list_docs) & -4, len(list_docs)):
        accumulators[list_docs[at]] += _score_of(bounds[at], weight, byte_scores)


@routine
def _collect(list_docs: Array, accumulators: Array, docs: Array, upper_bounds: Array) -> int:
    """Make a list's documents candidates. An accumulator is cleared as it is read, so that none counts twice."""
    for at in range(np.uint64(len(list_docs))):
        docs[at] = list_docs[at]
    for at in range(0, len(list_docs) - 3, 4):
        four_docs = load_uint64(list_docs, at)
        for lane in range(4):
            doc = _doc_in(four_docs, lane)
            upper_bounds[np.uint64(at + lane)] = accumulators[doc]
            accumulators[doc] = 0
    for at in range(len(list_docs) & -4, len(list_docs)):
        upper_bounds[at] = accumulators[list_docs[at]]
        accumulators[list_docs[at]] = 0
    return len(list_docs)


@routine
def _scan(accumulators: Array, start: int, stop: int, needed: float, docs: Array, upper_bounds: Array) -> Any:
    """Make every document whose accumulator is over `needed` a candidate, and clear them all, with SIMD."""
    size = np.uint64(0)
    for first in range(start, stop, MASK_LANES):
        mask = mask_greater(accumulators, first, needed)
        while mask:
            doc = np.uint64(first + trailing_zeros(mask))
            docs[size], upper_bounds[size] = doc, accumulators[doc]
            size += _ONE
            mask &= mask - 1
        for lane in range(MASK_LANES):
            accumulators[np.uint64(first + lane)] = 0
    return np.int64(size)


@routine
def _look_up(
    row: Array, weight: float, if_absent: float, byte_scores: Array | None, docs: Array, upper_bounds: Array
) -> None:
    """Add one term to each candidate, from its bounds by document. A candidate that lacks it gets `if_absent`."""
    if byte_scores is not None:
        byte_scores[ABSENT] = if_absent
    for at in range(np.uint64(len(docs))):
        bound = row[docs[at]]
        upper_bounds[at] += _score_of(bound, weight, byte_scores)
        if byte_scores is None and if_absent < 0 and not is_present(bound):
            upper_bounds[at] = if_absent


@routine
def _keep_above(docs: Array, upper_bounds: Array, size: int, needed: float) -> int:
    """Compact the candidates to those whose bounds are over `needed`, with SIMD and no branch."""
    for lane in range(COMPRESS_LANES):
        upper_bounds[np.uint64(size + lane)] = 0
    n_kept = 0
    for at in range(0, size, COMPRESS_LANES):
        n_kept = compress_above(upper_bounds, at, needed, n_kept, (docs, upper_bounds))
    return n_kept


@step
def bounds_by_doc(lists: PostingLists, tile: Tile, term: int, candidates: Candidates, size: int) -> tuple[Array, int]:
    """An array and a start, such that ``array[start + doc]`` is the term's bound for each candidate."""
    if is_dense(tile.table[term, SIZE], tile.width):
        return lists.dense, tile.table[term, START]
    start, end = _range_in_tile(lists, tile, term)
    _fill_dense_row(lists.docs[start:], lists.bounds[start:end], candidates.docs[:size], candidates.dense_row)
    return candidates.dense_row, 0


@routine
def _fill_dense_row(list_docs: Array, bounds: Array, docs: Array, row: Array) -> None:
    """Set `row` for each of `docs`: by binary search if they are few, and otherwise by scattering the whole list."""
    if len(docs) * _BINARY_SEARCH_COST < len(bounds):
        for doc in docs:
            at = binary_search(list_docs, 0, len(bounds), doc)
            row[doc] = bounds[np.uint64(at)] if at >= 0 else ABSENT
    else:
        for doc in docs:
            row[doc] = ABSENT
        for at in range(0, len(bounds) - 3, 4):
            four_docs = load_uint64(list_docs, at)
            for lane in range(4):
                row[_doc_in(four_docs, lane)] = bounds[np.uint64(at + lane)]
        for at in range(len(bounds) & -4, len(bounds)):
            row[list_docs[at]] = bounds[at]


@step
def _range_in_tile(lists: PostingLists, tile: Tile, term: int) -> tuple[int, int]:
    """The start and the end of the tile's part of a term's list or dense row."""
    start = tile.table[term, START]
    end = start + tile.table[term, SIZE]
    if is_dense(end - start, tile.width):
        return start + tile.start, start + tile.stop
    if tile.start > 0:
        start = _gallop(lists.docs, start, end, tile.start)
    if tile.stop < tile.width:
        end = _gallop(lists.docs, start, end, tile.stop)
    return start, end


@routine
def _gallop(docs: Array, start: int, end: int, doc: int) -> int:
    """The first posting that is not before `doc`, by exponential search: short tiles lie near a block's start."""
    stride = 16
    while start + stride < end and docs[np.uint64(start + stride)] < doc:
        start += stride
        stride *= 2
    return lower_bound(docs, start, min(start + stride, end), doc)


@step
def prefetch_list(lists: PostingLists, entry: Array, block_width: int) -> None:
    size = 0 if is_dense(entry[SIZE], block_width) else min(entry[SIZE] + 31, _PREFETCHED_POSTINGS)
    for at in range(entry[START], entry[START] + size, 64):
        prefetch(lists.docs, at)
        prefetch(lists.docs, at + 32)
        prefetch(lists.bounds, at)


@step
def _n_ranges(filters: Filters) -> int:
    """The columns of `between` that can be read by block. None can if the postings are ordered by group."""
    return 0 if len(filters.docs_by_group) else filters.rank_ranges.shape[1]


@step
def _list_narrow_range(filters: Filters, query: int, tile: Tile, docs: Array, upper_bounds: Array) -> int:
    """Make the documents of a narrow range the candidates. Returns their number, or -1 if no range is narrow."""
    size = -1
    for column in range(_n_ranges(filters)):
        if size < 0:
            ranks = filters.value_ranks[column][tile.first_doc :]
            size = _list_in_range(ranks, filters.rank_ranges[query, column], tile.start, tile.stop, docs, upper_bounds)
    return size


@routine
def _list_in_range(ranks: Array, rank_range: Array, start: int, stop: int, docs: Array, upper_bounds: Array) -> int:
    """Compare `MASK_LANES` ranks at a time, and give up with -1 as soon as the range proves wide."""
    low, high = rank_range[0], rank_range[1] - 1
    tail = stop - (stop - start) % MASK_LANES
    size = 0
    for first in range(start, tail if low <= high else start, MASK_LANES):
        mask = np.int64(mask_between(ranks, first, low, high))
        for _ in range(2):  # Two steps without a branch nearly always empty the mask, so the next loop is predictable.
            docs[np.uint64(size)] = first + trailing_zeros(mask)
            size += mask != 0
            mask &= mask - 1
        while mask:
            docs[np.uint64(size)] = first + trailing_zeros(mask)
            size += 1
            mask &= mask - 1
        if (size - MASK_LANES) * _NARROW_SHARE > first - start:
            return -1
    for doc in range(tail, stop):
        docs[size] = doc
        size += (low <= ranks[doc]) & (ranks[doc] <= high)
    for at in range(np.uint64(size)):
        upper_bounds[at] = 0
    return size


@step
def _keep_in_ranges(filters: Filters, query: int, tile: Tile, docs: Array, upper_bounds: Array, size: int) -> int:
    """Drop the candidates outside the query's ranges, before any term is looked up for them."""
    for column in range(_n_ranges(filters)):
        ranks = filters.value_ranks[column][tile.first_doc :]
        _zero_outside_range(ranks, filters.rank_ranges[query, column], docs[:size], upper_bounds)
    return _keep_above(docs, upper_bounds, size, 0.0) if _n_ranges(filters) else size


@routine
def _zero_outside_range(ranks: Array, rank_range: Array, docs: Array, upper_bounds: Array) -> None:
    low = rank_range[0]
    width = np.uint32(max(rank_range[1] - low, 0))
    for at in range(np.uint64(len(docs))):
        upper_bounds[at] *= np.uint32(ranks[docs[at]] - low) < width


@routine
def sort_candidates(docs: Array, upper_bounds: Array, accumulators: Array, bitmap: Array) -> None:
    """Sort by document, by setting each candidate's bit in a two-level bitmap and reading the bits back in order."""
    is_sorted = True
    for place in range(1, len(docs)):
        is_sorted &= docs[place - 1] < docs[place]
    if is_sorted:
        return
    for place in range(len(docs)):
        doc = np.int64(docs[place])
        accumulators[np.uint64(doc)] = upper_bounds[place]
        bitmap[np.uint64(doc >> 6)] |= 1 << (doc & 63)
        bitmap[np.uint64(_BITMAP_WORDS + (doc >> 12))] |= 1 << (doc >> 6 & 63)
    at = np.uint64(0)
    for summary in range(_SUMMARY_WORDS):
        filled_words = bitmap[_BITMAP_WORDS + summary]
        bitmap[_BITMAP_WORDS + summary] = 0
        while filled_words:
            word = 64 * summary + trailing_zeros(filled_words)
            filled_words &= filled_words - 1
            bits = bitmap[np.uint64(word)]
            bitmap[np.uint64(word)] = 0
            while bits:
                doc = 64 * word + trailing_zeros(bits)
                bits &= bits - 1
                docs[at], upper_bounds[at] = doc, accumulators[np.uint64(doc)]
                accumulators[np.uint64(doc)] = 0
                at += _ONE
