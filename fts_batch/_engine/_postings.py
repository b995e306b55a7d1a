"""The inverted index: posting lists in blocks of documents, with a one-byte upper bound in place of each weight.

A list's bounds are evenly spaced in the bits of a float32, from its least weight to its largest. That is nearly a
logarithmic scale, so a bound is within a percent or two of an ordinary weight, and one huge boost does not blur the
rest of the list. For a small corpus, `bounds` and `dense` hold the exact weights, and a search needs no rescoring.

Each array holds all the blocks, end to end, in memory and in a saved folder alike::

    blocks   int64    four numbers for each block, and for the end: its start in the documents, terms, docs and dense
    terms    int32    the block's terms, sorted
    entries  uint32   three numbers for each term: its list's start in docs, or its row in dense; top, the bits of its
                      largest weight as a float32; and its number of documents less one, with step in the upper half
    docs     uint16   each posting's document within the block
    bounds   uint8    a byte that bounds the posting's weight
    dense    uint8    for a term in a sixteenth of the block or more, such a byte for every document

The byte 0 means that the document lacks the term, and 1 that its weight is 0. Any other byte b means that the weight
is at most the float32 with the bits ``top - (255 - b) * step * 256``.
"""

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fts_batch._arrays import ArrayBuilder, Rows, offsets_of, pooled_empty
from fts_batch._engine._sizes import MAX_BLOCK_DOCS, SIZES
from fts_batch._engine._weights import Weights
from fts_batch._runtime import (
    Array,
    as_float32,
    bit_length,
    branchless_select,
    cached_property,
    float_sort_key,
    kernel,
    parallel_imap,
    parallel_map,
    prefetch,
    step,
    thread_count,
    weighted_chunks,
)
from fts_batch._storage import SavedFolder

# The bytes for a document that lacks the term, for a weight of 0, and for a list's least and largest weights.
ABSENT, WEIGHTLESS, LEAST, LARGEST = 0, 1, 2, 255
# The columns of `PostingLists.table`.
START, SIZE, TOP, BITS_PER_STEP, DIRECTORY_ROW = range(5)

_DTYPES = {
    "blocks": np.int64,
    "terms": np.int32,
    "entries": np.uint32,
    "docs": np.uint16,
    "bounds": np.uint8,
    "dense": np.uint8,
}
# The columns of `Postings.blocks`.
_FIRST_DOC, _FIRST_TERM, _FIRST_POSTING, _FIRST_DENSE = range(4)
# While a block is inverted, each of its terms has a slot of four numbers. The first pass fills in these,
_LEAST_BITS, _N_DOCS, _TOP_BITS = map(np.uint64, range(3))
# and for the second pass, these join `_TOP_BITS` or replace the others.
_CURSOR, _IS_LISTED, _STEPS_PER_BIT = map(np.uint64, (0, 1, 3))

_DENSE_SHARE = 16
_STEP_UNIT = 1 << 8
_MIN_ENTRIES_PER_THREAD = 1 << 20
_PREFETCH_DISTANCE = 32
_NEARLY_ONE = 1 - 2.0**-20
_MAGNITUDE_BITS = 0x7FFFFFFF
_INFINITY_BITS = 0x7F800000


class PostingLists(NamedTuple):
    """Some terms' postings in a range of blocks. Block b holds the documents ``first_docs[b]:first_docs[b + 1]``.

    `table` has shape (n_blocks, n_terms, 5). It gives each list's `START` in `docs` and `bounds`, or in `dense`; its
    `SIZE`; the `TOP` and `BITS_PER_STEP` with which a byte b stands for the bits
    ``TOP - (LARGEST - b) * BITS_PER_STEP``; and the `DIRECTORY_ROW`, where the term is or would be in `Postings.terms`.
    """

    first_docs: Array
    table: Array
    docs: Array
    bounds: Array
    dense: Array

    @property
    def widest_block(self) -> int:
        return int(np.diff(self.first_docs).max(initial=0))


class Postings(NamedTuple):
    """The arrays that are described above. A block's `terms` and `entries` are its directory."""

    blocks: Array
    terms: Array
    entries: Array
    docs: Array
    bounds: Array
    dense: Array

    @property
    def n_blocks(self) -> int:
        return len(self.blocks) - 1

    @property
    def holds_weights(self) -> bool:
        return bool(self.bounds.dtype != np.uint8)

    def locate(self, blocks: slice, terms: Array) -> PostingLists:
        """The lists of sorted `terms`."""
        starts = self.blocks[blocks.start : blocks.stop + 1]
        table = np.empty((len(starts) - 1, len(terms), 5), np.int64)
        _locate(starts, self.terms, self.entries, terms, table)
        return PostingLists(starts[:, _FIRST_DOC].copy(), table, self.docs, self.bounds, self.dense)


@step
def is_dense(size: Any, n_docs: Any) -> Any:
    """Whether a term with `size` postings in a block of `n_docs` has a dense row in place of a list."""
    return size * _DENSE_SHARE >= n_docs


@step
def is_present(bound: Any) -> Any:
    """Whether the document holds the term. Among exact weights, 0.0 stands for `ABSENT` and -0.0 for `WEIGHTLESS`."""
    return float_sort_key(np.float64(bound)) != 0


@kernel
def _locate(starts: Array, known_terms: Array, entries: Array, terms: Array, out: Array) -> None:
    """Fill a `PostingLists.table`. The binary searches for all terms advance together, so that cache misses overlap."""
    for block in range(len(out)):
        table = out[block]
        first, end = starts[block, _FIRST_TERM], starts[block + 1, _FIRST_TERM]
        n_docs = starts[block + 1, _FIRST_DOC] - starts[block, _FIRST_DOC]
        # During the search, a term's `DIRECTORY_ROW` and `START` hold the low and the high end of its interval.
        for term in range(len(terms)):
            table[term, DIRECTORY_ROW], table[term, START] = first, end
        for _ in range(bit_length(end - first)):
            for term in range(len(terms)):
                low, high = table[term, DIRECTORY_ROW], table[term, START]
                middle = (low + high) >> 1
                is_below = (low < high) & (known_terms[np.uint64(min(middle, end - 1))] < terms[term])
                table[term, DIRECTORY_ROW] = branchless_select(is_below, middle + 1, low)
                table[term, START] = branchless_select(is_below, high, middle)
        for term in range(len(terms)):
            row = table[term, DIRECTORY_ROW]
            prefetch(entries, 3 * table[min(term + 16, len(terms) - 1), DIRECTORY_ROW])
            start = size = top = bits_per_step = np.int64(0)
            if row < end and known_terms[row] == terms[term]:
                top = np.int64(entries[3 * row + 1])
                size = np.int64(entries[3 * row + 2] & 0xFFFF) + 1
                bits_per_step = np.int64(entries[3 * row + 2] >> 16) * _STEP_UNIT
                if is_dense(size, n_docs):
                    start = starts[block, _FIRST_DENSE] + np.int64(entries[3 * row]) * n_docs
                else:
                    start = starts[block, _FIRST_POSTING] + np.int64(entries[3 * row])
            table[term, START] = start
            table[term, SIZE] = size
            table[term, TOP] = top
            table[term, BITS_PER_STEP] = bits_per_step


def invert(
    weights: Weights,
    holds_weights: bool,
    n_jobs: int | None,
    order: Array | None = None,
    new_builder: Callable[[Any], ArrayBuilder] = ArrayBuilder,
) -> Postings:
    """Build postings. With `order`, they cover only those documents, numbered by their positions in it."""
    offsets = weights.entry_offsets
    if order is not None:
        offsets = offsets_of(np.diff(offsets)[order])
    n_terms = weights.shape[1]
    dtypes: dict[str, Any] = _DTYPES | ({"bounds": weights.dtype, "dense": weights.dtype} if holds_weights else {})

    def invert_block(docs: tuple[int, int]) -> Postings:
        first, last = docs
        chunks = [slice(first + chunk.start, first + chunk.stop) for chunk in weights.chunks(offsets[first : last + 1])]
        parts = (weights.rows(chunk if order is None else order[chunk]) for chunk in chunks)
        max_terms = min(n_terms, offsets[last] - offsets[first])
        return _invert_block(parts, dtypes["bounds"], last - first, n_terms, max_terms)

    builders = {name: new_builder(np.dtype(dtype)) for name, dtype in dtypes.items() if name != "blocks"}
    block_sizes = [np.zeros(4, np.int64)]
    for block in parallel_imap(invert_block, pairwise(_block_starts(offsets, n_jobs)), n_jobs):
        block_sizes.append(block.blocks)
        for name, builder in builders.items():
            builder.add(getattr(block, name))
    arrays = parallel_map(lambda builder: builder.finish(), list(builders.values()), n_jobs)
    return Postings(np.cumsum(block_sizes, axis=0), *arrays)


def _block_starts(entry_offsets: Array, n_jobs: int | None) -> list[int]:
    """Cut the documents into blocks of about one size. A large corpus gets the same number for each thread."""
    n_docs = len(entry_offsets) - 1
    n_threads = max(min(thread_count(n_jobs), int(entry_offsets[-1]) // _MIN_ENTRIES_PER_THREAD), 1)
    n_blocks = max(-(-n_docs // (SIZES.block_docs * n_threads)), 1) * n_threads
    starts = [0]
    for first, last in pairwise(np.arange(n_blocks + 1) * n_docs // n_blocks):
        # A block of long documents is cut again.
        n_entries = int(entry_offsets[last] - entry_offsets[first])
        n_parts = n_entries // SIZES.block_entries + 1
        parts = weighted_chunks(entry_offsets[first : last + 1], n_entries // n_parts + 1, SIZES.block_docs)
        starts += [int(first) + part.stop for part in parts if part.stop]
    return starts


def _invert_block(parts: Iterable[Rows], bound_dtype: Any, n_docs: int, n_terms: int, max_terms: int) -> Postings:
    """One block's postings, by a counting sort of its rows. Its `blocks` is the block's four sizes."""
    # The first pass measures each term's list. Slots are given out on first sight, so common terms share cache lines.
    slot_of_term = np.zeros(n_terms, np.uint32)
    slots = np.empty((max_terms + 1, 4), np.uint32)
    n_slots = 0
    chunks = []
    for rows in parts:
        entry_slots = pooled_empty(len(rows.indices), np.uint32)
        bits = _rounded_up(rows.data).view(np.uint32)
        n_slots = _measure_lists(rows.indices, bits, n_slots, slot_of_term, slots.ravel(), entry_slots)
        chunks.append((Rows(rows.indptr, entry_slots, bits), None if bound_dtype == np.uint8 else rows.data))

    # The directory follows from those figures.
    terms = np.flatnonzero(slot_of_term != 0).astype(np.int32)
    term_slots = slot_of_term[terms] >> 2
    least, sizes, tops, _ = slots.take(term_slots, axis=0).T
    spreads = (tops - np.minimum(least, tops)).astype(np.int64)
    steps = -(-spreads // ((LARGEST - LEAST) * _STEP_UNIT))
    dense = is_dense(sizes, n_docs)
    dense_rows = dense.cumsum() - 1
    list_starts = offsets_of(sizes * ~dense)
    entries = np.column_stack([np.where(dense, dense_rows, list_starts[:-1]), tops, (sizes - 1) | steps << 16])
    n_listed = int(list_starts[-1])
    n_dense = np.count_nonzero(dense) * n_docs

    # The second pass writes the postings. The dense rows follow the lists in one array, so one store serves both.
    slots[term_slots, _CURSOR] = np.where(dense, n_listed + dense_rows * n_docs, list_starts[:-1])
    slots[term_slots, _IS_LISTED] = ~dense
    steps_per_bit = np.float32(_NEARLY_ONE) / np.maximum(steps * _STEP_UNIT, 1).astype(np.float32)
    slots[term_slots, _STEPS_PER_BIT] = steps_per_bit.view(np.uint32)
    docs = np.empty(n_listed + 1, np.uint16)  # The dense rows' documents all go to the spare last place.
    bounds = np.zeros(n_listed + n_dense, bound_dtype)
    first_doc = 0
    for chunk, exact_weights in chunks:
        _write_postings(
            chunk, exact_weights, first_doc, slots.ravel(), pooled_empty(len(chunk.data), np.uint64), docs, bounds
        )
        first_doc += len(chunk.indptr) - 1
    return Postings(
        blocks=np.array([n_docs, len(terms), n_listed, n_dense]),
        terms=terms,
        entries=entries.astype(np.uint32).ravel(),
        docs=docs[:-1],
        bounds=bounds[:n_listed],
        dense=bounds[n_listed:],
    )


def _rounded_up(weights: Array) -> Array:
    """The least float32 that is not below each weight."""
    if weights.dtype == np.float32:
        return weights
    nearest = weights.astype(np.float32)
    return (nearest.view(np.int32) + (nearest < weights)).view(np.float32)


@kernel
def _measure_lists(
    terms: Array,
    weight_bits: Array,
    n_slots: int,
    scratch_slot_of_term: Array,
    out_slots: Array,
    out_entry_slots: Array,
) -> int:
    """Find each entry's slot, and add the entry to the slot's figures. Returns the new number of slots.

    A slot is known by its offset in `out_slots`, and the offset 0 means that a term has none yet.
    """
    last = len(terms) - 1
    for at in range(len(terms)):
        prefetch(scratch_slot_of_term, terms[np.uint64(min(at + _PREFETCH_DISTANCE, last))])
        slot = scratch_slot_of_term[np.uint64(terms[at])]
        if slot == 0:
            n_slots += 1
            slot = np.uint32(4 * n_slots)
            scratch_slot_of_term[np.uint64(terms[at])] = slot
            out_slots[slot + _LEAST_BITS] = 0xFFFFFFFF
            out_slots[slot + _N_DOCS] = 0
            out_slots[slot + _TOP_BITS] = 0
        out_entry_slots[at] = slot
    for at in range(len(terms)):
        prefetch(out_slots, out_entry_slots[np.uint64(min(at + _PREFETCH_DISTANCE, last))])
        slot = out_entry_slots[at]
        bits = np.uint32(weight_bits[at] & _MAGNITUDE_BITS)
        # Subtracting 1 wraps a weight of 0 around, so that it never counts as the least.
        out_slots[slot + _LEAST_BITS] = min(out_slots[slot + _LEAST_BITS], np.uint32(bits - 1))
        out_slots[slot + _N_DOCS] += 1
        out_slots[slot + _TOP_BITS] = max(out_slots[slot + _TOP_BITS], bits)
    return n_slots


@kernel
def _write_postings(
    rows: Rows,
    exact_weights: Array | None,
    first_doc: int,
    scratch_slots: Array,
    scratch_postings: Array,
    out_docs: Array,
    out_bounds: Array,
) -> None:
    """Write each entry's document, and its byte or its exact weight. `rows` has slots as columns, and weights' bits.

    The first loop packs each posting's place, document and byte into 64 bits. The second writes them, and since it
    knows all the places ahead, its cache misses overlap.
    """
    slots = scratch_slots
    last = len(scratch_postings) - 1
    for row in range(len(rows.indptr) - 1):
        doc = np.uint64(first_doc + row)
        for entry in range(np.uint64(rows.indptr[row]), np.uint64(rows.indptr[row + 1])):
            prefetch(slots, rows.indices[min(entry + np.uint64(_PREFETCH_DISTANCE), np.uint64(last))])
            slot = rows.indices[entry]
            bits = np.int64(rows.data[entry] & _MAGNITUDE_BITS)
            cursor = np.uint64(slots[slot + _CURSOR])
            is_listed = np.uint64(slots[slot + _IS_LISTED])
            below_top = np.float32(np.int64(slots[slot + _TOP_BITS]) - bits) if exact_weights is None else np.float32(0)
            n_steps = np.int64(below_top * as_float32(slots[slot + _STEPS_PER_BIT]))
            byte = np.uint64(LARGEST - n_steps if bits else WEIGHTLESS)
            # A list's cursor advances. A dense row's stays at the row's start, and the document is added to it.
            slots[slot + _CURSOR] = cursor + is_listed
            place = cursor + (doc & (is_listed - np.uint64(1)))
            scratch_postings[entry] = place << np.uint64(32) | doc << np.uint64(8) | byte
    for entry in range(len(scratch_postings)):
        coming = np.int64(scratch_postings[np.uint64(min(entry + _PREFETCH_DISTANCE, last))] >> np.uint64(32))
        prefetch(out_bounds, coming)
        prefetch(out_docs, min(coming, len(out_docs) - 1))
        posting = scratch_postings[entry]
        at = posting >> np.uint64(32)
        out_docs[min(at, np.uint64(len(out_docs) - 1))] = np.uint16(posting >> np.uint64(8))
        if exact_weights is None:
            out_bounds[at] = np.uint8(posting)
        else:
            out_bounds[at] = exact_weights[entry] or -abs(exact_weights[entry])  # A weight of 0 is written as -0.0.


class SavedPostings:
    """Memory-mapped postings. A list is verified when a query first needs it, so a search reads only what it uses."""

    holds_weights = False

    def __init__(self, saved: SavedFolder, n_docs: int) -> None:
        self._saved = saved
        self._n_docs = n_docs
        self._is_verified = np.zeros(len(saved.files["terms"]) + 1, bool)

    @property
    def n_blocks(self) -> int:
        return self._mapped.n_blocks

    def locate(self, blocks: slice, terms: Array) -> PostingLists:
        lists = self._mapped.locate(blocks, terms)
        rows = lists.table[:, :, DIRECTORY_ROW]
        # The binary search read unverified data. But the terms were saved in order, so its result is right if the two
        # terms around that result are intact.
        before = np.maximum(rows.ravel() - 1, 0)
        after = np.minimum(rows.ravel() + 1, len(self._mapped.terms))
        self._saved.files["terms"].check(before, after)
        is_new = (lists.table[:, :, SIZE] > 0) & ~self._is_verified[rows]
        if is_new.any():
            block_widths = np.diff(lists.first_docs)[np.nonzero(is_new)[0]]
            self._verify_lists(lists.table[is_new], block_widths)
        return lists

    def checked_arrays(self) -> dict[str, Array]:
        return {name: self._saved.numbers(name) for name in _DTYPES}

    @cached_property
    def _mapped(self) -> Postings:
        saved = self._saved
        arrays = {name: saved.numbers(name) if name == "blocks" else saved.files[name].unchecked() for name in _DTYPES}
        saved.require(all(arrays[name].dtype == dtype for name, dtype in _DTYPES.items()), "blocks")
        saved.require(len(arrays["blocks"]) >= 4 and len(arrays["blocks"]) % 4 == 0, "blocks")
        postings = Postings(**arrays | {"blocks": arrays["blocks"].reshape(-1, 4)})
        totals = [self._n_docs, len(postings.terms), len(postings.docs), len(postings.dense)]
        sizes = np.diff(postings.blocks, axis=0)
        widths = sizes[:, _FIRST_DOC]
        saved.require(
            postings.blocks[[0, -1]].tolist() == [[0, 0, 0, 0], totals]
            and len(postings.entries) == 3 * len(postings.terms)
            and len(postings.bounds) == len(postings.docs)
            and (sizes >= 0).all()
            and ((widths > 0) & (widths <= MAX_BLOCK_DOCS)).all(),
            "blocks",
        )
        return postings

    def _verify_lists(self, table: Array, block_widths: Array) -> None:
        """`table` has a row of a `PostingLists.table` for each list."""
        files = self._saved.files
        postings = self._mapped
        rows = table[:, DIRECTORY_ROW]
        files["entries"].check(3 * rows, 3 * rows + 3)

        starts = table[:, START]
        sizes = table[:, SIZE]
        dense = is_dense(sizes, block_widths)
        ends = starts + np.where(dense, block_widths, sizes)
        is_inside = ends <= np.where(dense, len(postings.dense), len(postings.docs))
        is_sound = is_inside & (table[:, TOP] < _INFINITY_BITS) & (sizes <= block_widths)
        self._saved.require(is_sound.all(), "entries")

        files["dense"].check(starts[dense], ends[dense])
        for name in ("docs", "bounds"):
            files[name].check(starts[~dense], ends[~dense])
        self._saved.require(_are_sorted(postings.docs, starts[~dense], ends[~dense], block_widths[~dense]), "docs")
        self._is_verified[rows] = True


@kernel
def _are_sorted(docs: Array, starts: Array, ends: Array, block_widths: Array) -> bool:
    """Whether each list ascends within its block. Kernels trust that, and a checksum shows only that data is intact."""
    is_sound = True
    for number in range(len(starts)):
        is_sound &= docs[ends[number] - 1] < block_widths[number]
        for at in range(np.uint64(starts[number] + 1), np.uint64(ends[number])):
            is_sound &= docs[at - np.uint64(1)] < docs[at]
    return is_sound
