"""The weight matrix turned term by term, a block of documents at a time, with a byte in place of each weight.

The byte stands for an upper bound. A list's bounds are evenly spaced in the bits of a float32, from its least weight
to its largest. That is nearly a logarithmic scale, so a bound is within a percent or two of an ordinary weight, and
one huge boost does not blur the rest of the list.

Where memory is no object, `bounds` and `dense` may hold the weights themselves. A sum of those needs no second look.
"""

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fts_batch._arrays import ArrayBuilder, Rows, offsets_of, pooled
from fts_batch._engine._weights import Weights
from fts_batch._runtime import (
    Array,
    as_float32,
    bit_length,
    choose,
    float_bits,
    in_order,
    in_threads,
    kernel,
    prefetch,
    step,
    thread_count,
    weighted_chunks,
)

# Documents are numbered within their block, in 16 bits. Long ones make smaller blocks, which bounds a build's memory.
BLOCK_DOCS, _BLOCK_ENTRIES = 1 << 16, 1 << 22
_WORTH_A_THREAD = 1 << 20
# A term in this share of a block's documents has a byte for each of them, and no list.
_DENSE_SHARE = 16
# The bytes: a document lacks the term, holds it with no weight, or has its list's largest weight.
ABSENT, WEIGHTLESS, LEAST, LARGEST = 0, 1, 2, 255
_STEP_UNIT = 1 << 8
_LOOK_AHEAD = 32
_NEARLY_ONE = 1 - 2.0**-20
_ONE, _TWO, _THREE = map(np.uint64, (1, 2, 3))
START, SIZE, TOP, STEP, PLACE = range(5)


class Postings(NamedTuple):
    """Each array is that of all the blocks, end to end. A block has its own directory, in `terms` and `entries`."""

    blocks: Array  # (n_blocks + 1, 4): where each starts, in the documents, `terms`, `docs` and `dense`.
    terms: Array  # Sorted within a block.
    # Three numbers for each of `terms`: where its list starts in the block, or which of the block's dense rows is its
    # own; the bits of its largest weight; and in two halves, its number of documents less one, and its step.
    entries: Array
    docs: Array
    bounds: Array  # The byte of each of `docs`.
    dense: Array


TYPES = Postings(*map(np.dtype, (np.int64, np.int32, np.uint32, np.uint16, np.uint8, np.uint8)))  # type: ignore[arg-type]


class Lists(NamedTuple):
    """Some terms' postings in a run of blocks, which hold the documents ``firsts[b]:firsts[b + 1]``.

    `table` has shape (n_blocks, n_terms, 5). It gives each list's `START` in `docs` and `bounds`, or in `dense`; its
    `SIZE`; the `TOP` and `STEP` with which a byte b stands for the bits ``TOP - (LARGEST - b) * STEP``; and the `PLACE`
    in the directory where it is, or would be.
    """

    firsts: Array
    table: Array
    docs: Array
    bounds: Array
    dense: Array


@step
def is_dense(size: Any, n_docs: Any) -> Any:
    return size * _DENSE_SHARE >= n_docs


@step
def is_held(bound: Any) -> Any:
    """Where postings hold weights, 0.0 is `ABSENT` and -0.0 is `WEIGHTLESS`."""
    return float_bits(np.float64(bound)) != 0


def invert(
    weights: Weights,
    is_exact: bool,
    n_jobs: int | None,
    order: Array | None = None,
    new_builder: Callable[[Any], ArrayBuilder] = ArrayBuilder,
) -> Postings:
    """With `order`, only those documents, numbered by their places in it. `new_builder` allocates the arrays."""
    entries = weights.entries if order is None else offsets_of(np.diff(weights.entries)[order])
    firsts, n_terms, exact = _block_starts(entries, n_jobs), weights.shape[1], weights.dtype if is_exact else None

    def one_block(docs: tuple[int, int]) -> Postings:
        first, last = docs
        chunks = [slice(first + chunk.start, first + chunk.stop) for chunk in weights.chunks(entries[first : last + 1])]
        parts = (weights.rows(chunk if order is None else order[chunk]) for chunk in chunks)
        return _invert_block(parts, exact, last - first, n_terms, min(n_terms, entries[last] - entries[first]))

    piles = [new_builder(weights.dtype if is_exact and kind == np.uint8 else kind) for kind in TYPES[1:]]
    sizes = [np.zeros(4, np.int64)]
    for block in in_order(one_block, pairwise(firsts), n_jobs):
        sizes.append(block.blocks)
        for array, values in zip(piles, block[1:], strict=True):
            array.add(values)
    return Postings(np.cumsum(sizes, axis=0), *in_threads(lambda array: array.whole(), piles, n_jobs))


def locate(postings: Postings, blocks: slice, terms: Array) -> Lists:
    """The lists of sorted `terms`."""
    starts = postings.blocks[blocks.start : blocks.stop + 1]
    table = np.empty((len(starts) - 1, len(terms), 5), np.int64)
    _locate(starts, postings.terms, postings.entries, terms, table)
    return Lists(starts[:, 0].copy(), table, postings.docs, postings.bounds, postings.dense)


def _block_starts(entries: Array, n_jobs: int | None) -> list[int]:
    """Blocks of about one size, and where it pays, as many for each thread."""
    n_docs, n_entries = len(entries) - 1, int(entries[-1])
    n_threads = max(min(thread_count(n_jobs), n_entries // _WORTH_A_THREAD), 1)
    n_blocks = max(-(-n_docs // (BLOCK_DOCS * n_threads)), 1) * n_threads
    starts = [0]
    for first, last in pairwise(np.arange(n_blocks + 1) * n_docs // n_blocks):
        n_held = int(entries[last] - entries[first])
        parts = weighted_chunks(entries[first : last + 1], n_held // (n_held // _BLOCK_ENTRIES + 1) + 1, BLOCK_DOCS)
        starts += [int(first) + part.stop for part in parts if part.stop]
    return starts


def _invert_block(
    parts: Iterable[Rows], exact: np.dtype[Any] | None, n_docs: int, n_terms: int, most_terms: int
) -> Postings:
    """Its `blocks` holds only its own sizes. Terms get slots as they first come, so the common ones lie together."""
    slot_of, slots = np.zeros(n_terms, np.uint32), np.empty(4 * most_terms + 4, np.uint32)
    n_slots, chunks = 0, []
    for rows in parts:
        held, bits = pooled(len(rows.indices), np.uint32), _rounded_up(rows.data).view(np.uint32)
        n_slots = _measure(rows.indices, bits, n_slots, slot_of, slots, held)
        chunks.append((Rows(rows.indptr, held, bits), None if exact is None else rows.data))

    terms = np.flatnonzero(slot_of != 0).astype(np.int32)
    by_slot, in_order_of_terms = slots.reshape(-1, 4), slot_of[terms] >> 2
    least, sizes, tops, _ = by_slot.take(in_order_of_terms, axis=0).T
    steps = -(-(tops - np.minimum(least, tops)).astype(np.int64) // ((LARGEST - LEAST) * _STEP_UNIT))
    dense = is_dense(sizes, n_docs)
    listed, rows = offsets_of(sizes * ~dense), dense.cumsum() - 1
    entries = np.column_stack([np.where(dense, rows, listed[:-1]), tops, (sizes - 1) | steps << 16]).astype(np.uint32)
    n_listed, n_dense = int(listed[-1]), np.count_nonzero(dense) * n_docs
    # The dense rows follow the lists' bytes, so that one kind of write serves both.
    by_slot[in_order_of_terms, START] = np.where(dense, n_listed + rows * n_docs, listed[:-1])
    by_slot[in_order_of_terms, SIZE] = ~dense
    steps_per_bit = np.float32(_NEARLY_ONE) / np.maximum(steps * _STEP_UNIT, 1).astype(np.float32)
    by_slot[in_order_of_terms, STEP] = steps_per_bit.view(np.uint32)
    docs, first = np.empty(n_listed + 1, np.uint16), 0
    marks = np.zeros(n_listed + n_dense, np.uint8 if exact is None else exact)
    for chunk, values in chunks:
        _scatter(chunk, values, first, slots, pooled(len(chunk.data), np.uint64), docs, marks)
        first += len(chunk.indptr) - 1
    sizes = np.array([n_docs, len(terms), n_listed, n_dense])
    return Postings(sizes, terms, entries.ravel(), docs[:-1], marks[:n_listed], marks[n_listed:])


def _rounded_up(weights: Array) -> Array:
    if weights.dtype == np.float32:
        return weights
    narrow = weights.astype(np.float32)
    return (narrow.view(np.int32) + (narrow < weights)).view(np.float32)


@kernel
def _measure(terms: Array, weights: Array, n_slots: int, scratch_slot_of: Array, out: Array, out_held: Array) -> int:
    """Note each entry's slot, which is four numbers of `out`: the least bits above 0, the size and the largest bits."""
    for at in range(len(terms)):
        prefetch(scratch_slot_of, terms[np.uint64(min(at + _LOOK_AHEAD, len(terms) - 1))])
        slot = scratch_slot_of[np.uint64(terms[at])]
        if slot == 0:
            n_slots += 1
            scratch_slot_of[np.uint64(terms[at])] = slot = np.uint32(4 * n_slots)
            out[slot], out[slot + _ONE], out[slot + _TWO] = 0xFFFFFFFF, 0, 0
        out_held[at] = slot
    for at in range(len(terms)):
        prefetch(out, out_held[np.uint64(min(at + _LOOK_AHEAD, len(terms) - 1))])
        slot, bits = out_held[at], np.uint32(weights[at] & 0x7FFFFFFF)
        least, size, top = out[slot], out[slot + _ONE], out[slot + _TWO]
        out[slot], out[slot + _ONE], out[slot + _TWO] = min(least, np.uint32(bits - 1)), size + 1, max(top, bits)
    return n_slots


@kernel
def _scatter(
    rows: Rows,
    values: Array | None,
    first: int,
    scratch_slots: Array,
    scratch_places: Array,
    out_docs: Array,
    out: Array,
) -> None:
    """Write each entry's byte, rounded up, or its value.

    A slot now has its list's next place, whether it is a list, its largest bits, and its steps for each bit. All the
    places are worked out before any is written, so that the writes' cache misses overlap.
    """
    slots, last = scratch_slots, len(scratch_places) - 1
    for row in range(len(rows.indptr) - 1):
        doc = np.uint64(first + row)
        for entry in range(np.uint64(rows.indptr[row]), np.uint64(rows.indptr[row + 1])):
            prefetch(slots, rows.indices[min(entry + np.uint64(_LOOK_AHEAD), np.uint64(last))])
            slot, bits = rows.indices[entry], np.int64(rows.data[entry] & 0x7FFFFFFF)
            at, is_listed = np.uint64(slots[slot]), np.uint64(slots[slot + _ONE])
            below = np.float32(np.int64(slots[slot + _TWO]) - bits) if values is None else np.float32(0)
            steps = np.int64(below * as_float32(slots[slot + _THREE]))
            slots[slot] = at + is_listed
            byte = np.uint64(LARGEST - steps if bits else WEIGHTLESS)
            scratch_places[entry] = (at + (doc & (is_listed - _ONE))) << np.uint64(32) | doc << np.uint64(8) | byte
    for entry in range(len(scratch_places)):
        soon = np.int64(scratch_places[np.uint64(min(entry + _LOOK_AHEAD, last))] >> np.uint64(32))
        prefetch(out, soon)
        prefetch(out_docs, min(soon, len(out_docs) - 1))
        at, place = scratch_places[entry] >> np.uint64(32), scratch_places[entry]
        out_docs[min(at, np.uint64(len(out_docs) - 1))] = np.uint16(place >> np.uint64(8))
        out[at] = np.uint8(place) if values is None else values[entry] or -abs(values[entry])


@kernel
def _locate(starts: Array, known: Array, entries: Array, terms: Array, out: Array) -> None:
    """All the terms are sought by halving, in step, so that their cache misses overlap.

    A place is fixed by its two neighbours alone, which is what lets a saved directory be searched unchecked.
    """
    for block in range(len(out)):
        table, end, n_docs = out[block], starts[block + 1, 1], starts[block + 1, 0] - starts[block, 0]
        for number in range(len(terms)):
            table[number, PLACE], table[number, START] = starts[block, 1], end
        for _ in range(bit_length(end - starts[block, 1])):
            for number in range(len(terms)):
                low, high = table[number, PLACE], table[number, START]
                middle = (low + high) >> 1
                is_below = (low < high) & (known[np.uint64(min(middle, end - 1))] < terms[number])
                table[number, PLACE] = choose(is_below, middle + 1, low)
                table[number, START] = choose(is_below, high, middle)
        for number in range(len(terms)):
            at = table[number, PLACE]
            prefetch(entries, 3 * table[min(number + 16, len(terms) - 1), PLACE])
            start = size = top = gap = np.int64(0)
            if at < end and known[at] == terms[number]:
                start, top, halves = np.int64(entries[3 * at]), np.int64(entries[3 * at + 1]), entries[3 * at + 2]
                size, gap = np.int64(halves & 0xFFFF) + 1, np.int64(halves >> 16) * _STEP_UNIT
                start = starts[block, 3] + start * n_docs if is_dense(size, n_docs) else starts[block, 2] + start
            table[number, START], table[number, SIZE], table[number, TOP], table[number, STEP] = start, size, top, gap
