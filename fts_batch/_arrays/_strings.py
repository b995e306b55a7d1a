"""Numbering, finding and sorting strings as UTF-8 bytes, without making Python strings.

Words, queries and ids all go through one hash table, which gives each distinct string a code: 0, 1, 2 and so on. The
table uses open addressing with linear probing, and is never more than half full. A slot is two 64-bit words:

===================  =================  ==================================  ==================
string               word 0: the key    upper half of word 1: the tag       lower half
===================  =================  ==================================  ==================
up to 11 bytes       bytes 0 to 7       bytes 8 to 10, and then the size    the code plus one
longer               a hash             `_LONG_TAG`                         the code plus one
none (a free slot)   0                  0                                   0
===================  =================  ==================================  ==================

A string's home slot is the first that is probed for it. A short string lies in its slot whole, so most words are found
with one read of memory.
"""

import sys
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays._flat import Spans, gather_strings, pooled_empty, spans_of, spans_of_views, string_buffers
from fts_batch._runtime import (
    MASK_LANES,
    Array,
    branchless_select,
    cached_property,
    even_chunks,
    kernel,
    load_uint64,
    mask_not_equal,
    parallel_map,
    prefetch,
    routine,
    step,
    trailing_zeros,
)

Strings: TypeAlias = pa.Array | pa.ChunkedArray  # In any of Arrow's layouts, with no nulls.

_FACTORIZE_CHUNK = 1 << 17
_FIND_CHUNK = 1 << 15
_MAX_CAPACITY = 2**31 - 1
# A table of up to this many slots stays in the processor's cache.
_CACHED_SLOTS = 1 << 17

# One binary search costs as much as hashing this many strings, and each call's overhead as much as this many searches.
_HASHES_PER_SEARCH = 40
_SEARCHES_PER_CALL = 2000

# The layout of a slot. These are unsigned, since numba makes a float of an unsigned plus a signed 64-bit integer.
_MAX_INLINE_BYTES = 11
_ONE = np.uint64(1)
_HALF_WORD = np.uint64(32)
_SIZE_SHIFT = np.uint64(24)
_CODE_MASK = np.uint64(0xFFFFFFFF)
_LONG_TAG = np.uint64(0xFF << 56)

# Strings are looked up in batches. A batch's scratch array holds their keys, then their tags, then their home slots.
_BATCH = 32
_TAGS = np.uint64(_BATCH)
_HOME_SLOTS = np.uint64(2 * _BATCH)

_MULTIPLIER_A = np.uint64(0x9E3779B97F4A7C15)
_MULTIPLIER_B = np.uint64(0xC2B2AE3D27D4EB4F)
# Row n is two words that keep the first n of sixteen bytes.
_PREFIX_MASKS = (255 * np.tri(17, 16, -1, np.uint8)).view(np.uint64)


# Numbering strings


def intern(spans: Spans, expected: int = 1 << 13) -> tuple[Array, pa.LargeStringArray]:
    """A code for each string, and the distinct strings in order of first appearance, about `expected` in number."""
    interner = Interner(spans.data, min(len(spans.starts), expected))
    codes = interner.add(spans)
    return codes, interner.strings()


def factorize(strings: Strings, n_jobs: int | None) -> tuple[Array, pa.LargeStringArray]:
    """`intern` on threads. Each chunk is numbered on its own, and then only the chunks' distinct strings are merged."""
    chunks = even_chunks(len(strings), _FACTORIZE_CHUNK)
    interned = parallel_map(lambda rows: intern(_chunk_spans(strings, rows)), chunks, n_jobs)
    local_codes, vocabularies = zip(*interned, strict=True)
    to_global, distinct = merge_vocabularies(list(vocabularies))
    codes = np.empty(len(strings), np.int32)

    def recode(chunk: int) -> None:
        # In its default mode, `take` would write to a temporary buffer first.
        to_global[chunk].take(local_codes[chunk], out=codes[chunks[chunk]], mode="clip")

    parallel_map(recode, range(len(chunks)), n_jobs)
    return codes, distinct


def merge_vocabularies(parts: list[pa.LargeStringArray]) -> tuple[list[Array], pa.LargeStringArray]:
    """Merge vocabularies that each have no duplicates. Returns each one's codes in the union, and the union."""
    sizes = [len(part) for part in parts]
    if len(parts) == 1:
        return [np.arange(sizes[0], dtype=np.int32)], parts[0]
    codes, union = intern(spans_of(pa.concat_arrays(parts)), expected=2 * max(sizes))
    return np.split(codes, np.cumsum(sizes[:-1], dtype=np.int64)), union


class _HashTable(NamedTuple):
    slots: Array  # Two words for each slot. A slot is known by the index of its first word.
    bounds: Array  # Two numbers for each code: the start and the end of its string in the interner's buffer.


class Interner:
    """Numbers strings that lie in the buffer `data`, in order of first appearance.

    `size` is the number of distinct strings so far. The table grows if that passes `expected`.
    """

    def __init__(self, data: Array, expected: int) -> None:
        self._data = data
        self._table = _empty_table(expected + _BATCH)
        self.size = 0

    def add(self, spans: Spans) -> Array:
        """The code of each string, with new codes for new strings. The spans must lie in this interner's buffer."""
        codes = pooled_empty(len(spans.starts), np.int32)
        n_done = self._look_up(spans, codes, start=0, inserts=True)
        while n_done < len(codes):
            self._grow()
            n_done = self._look_up(spans, codes, start=n_done, inserts=True)
        return codes

    def find(self, strings: Strings, n_jobs: int | None = 1) -> Array:
        """The code of each string, or -1 if it was never added."""
        codes = np.empty(len(strings), np.int64)

        def find_chunk(rows: slice) -> None:
            chunk_codes = np.empty(rows.stop - rows.start, np.int32)
            self._look_up(_chunk_spans(strings, rows), chunk_codes, start=0, inserts=False)
            codes[rows] = chunk_codes

        parallel_map(find_chunk, even_chunks(len(strings), _FIND_CHUNK), n_jobs)
        return codes

    def strings(self) -> pa.LargeStringArray:
        """The distinct strings, in the order of their codes."""
        return gather_strings(self._distinct_spans())

    def _distinct_spans(self) -> Spans:
        bounds = self._table.bounds[: 2 * self.size].reshape(-1, 2)
        starts, ends = np.ascontiguousarray(bounds.T)
        return Spans(self._data, starts, ends)

    def _grow(self) -> None:
        distinct = self._distinct_spans()
        capacity = min(4 * self.size, _MAX_CAPACITY)
        self._table = _empty_table(max(capacity, self.size + 2 * _BATCH))
        self.size = 0
        # Adding them in order keeps their codes, and gives the home slots to early words, which are the common ones.
        self.add(distinct)

    def _look_up(self, spans: Spans, out: Array, start: int, inserts: bool) -> int:
        """Write the codes of the strings from `start` on to `out`. Returns where it stopped, early if out of room."""
        scratch = np.empty(3 * _BATCH, np.uint64)
        stop, self.size = _look_up_batches(spans, start, inserts, self._data, self.size, scratch, self._table, out)
        return stop


def _empty_table(capacity: int) -> _HashTable:
    """A table for `capacity` strings, which has twice as many slots."""
    if capacity > _MAX_CAPACITY:
        raise ValueError("There are too many ids or terms: the limit is about 2^31. Split the corpus into shards.")
    n_slots = 2 * capacity
    return _HashTable(slots=np.zeros(2 * n_slots, np.uint64), bounds=np.empty(2 * capacity, np.int64))


def _chunk_spans(strings: Strings, rows: slice) -> Spans:
    """The spans of some rows. A layout that must be converted is converted here, on the thread that will read it."""
    chosen = strings[rows]
    parts = chosen.chunks if isinstance(chosen, pa.ChunkedArray) else [chosen]
    if len(parts) == 1 and chosen.type == pa.string_view():
        spans = spans_of_views(parts[0])
        if spans is not None:
            return spans
    parts = [part if part.type == pa.large_binary() else part.cast(pa.large_string()) for part in parts]
    if len(parts) == 1:
        return spans_of(parts[0])
    return spans_of(pa.concat_arrays([pa.array([], pa.large_string()), *parts]))


# Finding and sorting strings


class StringTable(Interner):
    """A hash table over a fixed array. If the array `is_unique`, `find` gives each string's index in it."""

    def __init__(self, strings: pa.LargeStringArray) -> None:
        spans = spans_of(strings)
        super().__init__(spans.data, expected=len(strings))
        self.add(spans)
        self.is_unique = self.size == len(strings)


class SortedStrings:
    """Finds strings in a sorted vocabulary.

    It uses binary search until the searches have cost as much as a hash table would, and then builds the table. So a
    few queries never pay for hashing all the terms.
    """

    def __init__(self, strings: pa.LargeStringArray) -> None:
        self._strings = strings
        self._searches_left = len(strings) // _HASHES_PER_SEARCH

    def find(self, wanted: pa.LargeStringArray) -> Array:
        """The index of each string, or -1."""
        self._searches_left -= len(wanted) + _SEARCHES_PER_CALL
        if self._searches_left < 0:
            return self._table.find(wanted)
        return self._search(wanted)

    def _search(self, wanted: pa.LargeStringArray) -> Array:
        indices = np.minimum(lower_bounds(self._strings, wanted), len(self._strings) - 1)
        return np.where(pc.equal(self._strings.take(indices), wanted), indices, -1)

    @cached_property
    def _table(self) -> StringTable:
        return StringTable(self._strings)


def lower_bounds(strings: pa.LargeStringArray, wanted: pa.LargeStringArray) -> Array:
    """How many of the sorted `strings` come before each of `wanted`, by one binary search for all of them at once."""
    bounds = np.zeros(len(wanted), np.int64)
    size = len(strings) + 1
    while size > 1:
        half = size // 2
        bounds += half * pc.less(strings.take(bounds + half - 1), wanted).to_numpy(zero_copy_only=False)
        size -= half
    return bounds


def prefix_ranges(strings: pa.LargeStringArray, prefixes: pa.LargeStringArray) -> tuple[Array, Array]:
    """Where the sorted `strings` that start with each prefix begin, and where they end."""
    last_character = pa.scalar(chr(sys.maxunicode), prefixes.type)
    after_prefixes = pc.binary_join_element_wise(prefixes, last_character, pa.scalar("", prefixes.type))
    starts, ends = np.split(lower_bounds(strings, pa.concat_arrays([prefixes, after_prefixes])), 2)
    return starts, ends


def argsort_strings(strings: pa.LargeStringArray) -> Array:
    """The indices that sort distinct strings by code point.

    Their first eight bytes are sorted as integers, which is fast. Only the strings that tie are compared in full.
    """
    spans = spans_of(strings)
    data_with_margin = np.append(spans.data, np.zeros(8, np.uint8))
    prefixes, _ = string_buffers(gather_strings(Spans(data_with_margin, spans.starts, spans.starts + 8)))
    prefix_sizes = np.minimum(spans.ends - spans.starts, 8)
    bits_past_end = (8 * (8 - prefix_sizes)).astype(np.uint64)
    keys = prefixes.view(">u8").astype(np.uint64) >> bits_past_end << bits_past_end
    order = np.argsort(keys)

    equals_next = np.diff(keys[order]) == 0
    is_tied = np.zeros(len(order), bool)
    is_tied[:-1] = equals_next
    is_tied[1:] |= equals_next
    tied = order[is_tied]
    order[is_tied] = tied[pc.sort_indices(gather_strings(spans, tied)).to_numpy()]
    return order


# The hash table's kernel


@kernel
def _look_up_batches(
    spans: Spans,
    start: int,
    inserts: bool,
    table_data: Array,
    size: int,
    scratch_batch: Array,
    out_table: _HashTable,
    out_codes: Array,
) -> tuple[int, int]:
    """Write the codes of n `spans` to n `out_codes`, from row `start` on. A new string gets -1, unless it `inserts`.

    The table holds `size` strings, whose bytes are in `table_data`. `scratch_batch` has ``3 * _BATCH`` words. It stops
    early if the table may have no room for another batch, and returns the row that it reached and the new size.

    A look-up misses the cache for the slot and, if the string is long, for its bounds and its bytes. A whole batch
    takes each of those steps together, so that the misses overlap.
    """
    slots, bounds = out_table
    data, starts, ends = spans
    while start < len(out_codes) and not (inserts and 2 * (size + _BATCH) > len(bounds)):
        stop = min(start + _BATCH, len(out_codes))
        batch_size = stop - start
        n_long = _hash_batch(data, starts[start:stop], ends[start:], slots, scratch_batch)
        if 4 * n_long > batch_size and len(slots) > 2 * _CACHED_SLOTS:
            _prefetch_long_strings(scratch_batch, batch_size, table_data, out_table)

        # A bit for each string of the batch that still needs a probe.
        if n_long < batch_size:
            pending = _find_in_home_slots(scratch_batch, slots, out_codes[start:stop])
        else:
            pending = (1 << batch_size) - 1

        while pending:
            at = np.uint64(trailing_zeros(pending))
            pending &= pending - 1
            row = np.uint64(start) + at
            key = scratch_batch[at]
            tag = scratch_batch[at + _TAGS]
            slot, code = _probe(out_table, table_data, key, tag, scratch_batch[at + _HOME_SLOTS], spans, row)
            if code < 0 and inserts:
                slots[slot] = key
                slots[slot + _ONE] = tag | np.uint64(size + 1)
                bounds[2 * size] = starts[row]
                bounds[2 * size + 1] = ends[row]
                code = size
                size += 1
            out_codes[row] = code
        start = stop
    return start, size


@routine
def _hash_batch(data: Array, starts: Array, ends: Array, slots: Array, batch: Array) -> int:
    """Write each string's key, tag and home slot to `batch`, and prefetch that slot. Returns how many are long."""
    n_slots = np.uint64(len(slots) >> 1)
    n_long = 0
    for at in range(np.uint64(len(starts))):
        key, tag = _key_and_tag(data, starts[at], ends[at])
        hash32 = (key ^ (key >> _HALF_WORD) ^ tag) * _MULTIPLIER_A >> _HALF_WORD
        # A multiplication and a shift scale the hash to the number of slots, without a division.
        slot = (hash32 * n_slots >> _HALF_WORD) << _ONE
        batch[at] = key
        batch[at + _TAGS] = tag
        batch[at + _HOME_SLOTS] = slot
        prefetch(slots, slot)
        n_long += tag == _LONG_TAG
    return n_long


@step
def _key_and_tag(data: Array, start: int, end: int) -> tuple[Any, Any]:
    """The two words of a string's slot, with zeros in place of its code."""
    if end - start > _MAX_INLINE_BYTES:
        return _table_hash(data, start, end), _LONG_TAG
    low, high = _load_prefix(data, start, end)
    return low, (high | np.uint64(end - start) << _SIZE_SHIFT) << _HALF_WORD


@step
def _prefetch_long_strings(batch: Array, batch_size: int, table_data: Array, table: _HashTable) -> None:
    """Prefetch what comparing long strings will read: their bounds in the first pass, and their bytes in the second."""
    for stage in range(2):
        for at in range(np.uint64(batch_size)):
            # A string that is not in its home slot is most likely in the next.
            slot = np.int64(batch[at + _HOME_SLOTS])
            next_slot = min(slot + 2, len(table.slots) - 2)
            slot = branchless_select(table.slots[slot] == batch[at], slot, next_slot)
            code = np.int64(table.slots[slot + 1] & _CODE_MASK) - 1
            if stage == 0:
                prefetch(table.bounds, 2 * code)
            elif code >= 0:
                prefetch(table_data, table.bounds[2 * code])
                prefetch(table_data, table.bounds[2 * code + 1] - 1)


@routine
def _find_in_home_slots(batch: Array, slots: Array, codes: Array) -> Any:
    """Write the codes of the short strings in their home slots, without a branch. Returns a mask of the rest."""
    pending = np.int64(0)
    for at in range(np.uint64(len(codes))):
        slot = batch[at + _HOME_SLOTS]
        tag = batch[at + _TAGS]
        difference = _slot_difference(slots, slot, batch[at], tag)
        codes[at] = (slots[slot + _ONE] & _CODE_MASK) - _ONE
        # The empty string looks like a free slot. Its tag of 0 wraps around, so one comparison finds both cases.
        is_long_or_empty = tag - _ONE >= _LONG_TAG - _ONE
        pending |= np.int64((difference != 0) | is_long_or_empty) << np.int64(at)
    return pending


@step
def _probe(
    table: _HashTable, table_data: Array, key: Any, tag: Any, slot: Any, spans: Spans, row: Any
) -> tuple[Any, Any]:
    """Search from `slot` on for the string at `row`. Returns its slot and its code, or else a free slot and -1."""
    while table.slots[slot + _ONE] != 0:
        code = (table.slots[slot + _ONE] & _CODE_MASK) - _ONE
        if _slot_difference(table.slots, slot, key, tag) == 0:
            if tag != _LONG_TAG:
                return slot, np.int64(code)
            size = spans.ends[row] - spans.starts[row]
            known_start = table.bounds[code + code]
            known_size = table.bounds[code + code + _ONE] - known_start
            if known_size == size and _same_bytes(table_data, known_start, spans.data, spans.starts[row], size):
                return slot, np.int64(code)
        slot = slot + np.uint64(2) if np.int64(slot) + 2 < len(table.slots) else np.uint64(0)
    return slot, -1


@step
def _slot_difference(slots: Array, slot: Any, key: Any, tag: Any) -> Any:
    """Zero if the slot has this key and this tag, whatever its code."""
    return (slots[slot] ^ key) | ((slots[slot + _ONE] ^ tag) >> _HALF_WORD)


@step
def _same_bytes(left: Array, left_start: int, right: Array, right_start: int, size: int) -> bool:
    """Compare two strings of one `size`, which must be eight bytes or more."""
    if size < MASK_LANES and left_start + MASK_LANES <= len(left) and right_start + MASK_LANES <= len(right):
        # The shift drops the lanes past the strings' ends.
        return mask_not_equal(left, left_start, right, right_start) << (MASK_LANES - size) == 0
    difference = load_uint64(left, left_start + size - 8) ^ load_uint64(right, right_start + size - 8)
    for offset in range(0, size - 8, 8):
        difference |= load_uint64(left, left_start + offset) ^ load_uint64(right, right_start + offset)
    return difference == 0


# Hash functions, which read sixteen bytes at a time


def hash_strings(strings: pa.LargeStringArray) -> Array:
    """A 64-bit hash of each string. Sharded indexes save these, so they must be the same in every release."""
    hashes = np.empty(len(strings), np.int64)
    _hash_all(spans_of(strings), hashes)
    return hashes


@kernel
def _hash_all(spans: Spans, out: Array) -> None:
    for row in range(len(out)):
        out[row] = _stable_hash(spans.data, spans.starts[row], spans.ends[row])


@step
def _stable_hash(data: Array, start: int, end: int) -> Any:
    """The hash that `hash_strings` gives. Its last block overlaps the one before, so that it ends with the string."""
    low, high = _load_prefix(data, start, end)
    state = _mix(np.uint64(end - start) * _MULTIPLIER_B, low, high)
    while start + 16 < end:
        start = min(start + 16, end - 16)
        state = _mix(state, load_uint64(data, start), load_uint64(data, start + 8))
    return state * _MULTIPLIER_A


@step
def _table_hash(data: Array, start: int, end: int) -> Any:
    """The hash of a long string in the table, which is never saved.

    Every string of 17 to 48 bytes is read as three blocks, which may overlap, so no branch depends on its exact size.
    """
    if not 16 < end - start <= 48:
        return _stable_hash(data, start, end)
    state = np.uint64(end - start) * _MULTIPLIER_B
    for at in (start, min(start + 16, end - 16), end - 16):
        state = _mix(state, load_uint64(data, at), load_uint64(data, at + 8))
    return state * _MULTIPLIER_A


@step
def _mix(state: Any, low: Any, high: Any) -> Any:
    """Fold the two words of a block into a hash's state."""
    state = (state ^ low) * _MULTIPLIER_A + (high ^ (high >> np.uint64(29))) * _MULTIPLIER_B
    return state ^ (state >> _HALF_WORD)


@step
def _load_prefix(data: Array, start: int, end: int) -> tuple[Any, Any]:
    """A string's first sixteen bytes as two words, with zeros in place of the bytes from `end` on."""
    size = min(end - start, 16)
    if start + 16 <= len(data):
        low = load_uint64(data, start) & _PREFIX_MASKS[size, 0]
        high = load_uint64(data, start + 8) & _PREFIX_MASKS[size, 1]
        return low, high
    # Whole words would reach past the end of the buffer.
    low = np.uint64(0)
    high = np.uint64(0)
    for byte in range(size):
        value = np.uint64(data[start + byte]) << np.uint64(8 * (byte & 7))
        if byte < 8:
            low |= value
        else:
            high |= value
    return low, high
