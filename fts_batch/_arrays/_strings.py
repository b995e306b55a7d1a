"""A hash table over UTF-8 bytes, which numbers words, queries and ids without making Python strings.

A slot holds a string's 32-bit hash in its upper half and the string's position plus one in its lower half.
Collisions go to the next slot, and the table is never more than half full.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from fts_batch._arrays._spans import Spans, gather, spans_of
from fts_batch._runtime import Array, choose, even_chunks, in_threads, kernel, load_uint64, prefetch, step

_CHUNK = 1 << 17
_PREFETCH_BATCH = 32
_LOWER_HALF = 0xFFFFFFFF
_MIXER, _OTHER_MIXER = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xC2B2AE3D27D4EB4F)
# Row n keeps the first n of sixteen bytes.
_MASKS = (255 * np.tri(17, 16, -1, np.uint8)).view(np.uint64)
_RECENT = 1 << 12


def intern(spans: Spans) -> tuple[Array, pa.LargeStringArray]:
    """A code for each string, and the distinct strings in order of first appearance."""
    codes, firsts, _ = _build(spans, min(len(spans.starts), 1 << 14))
    return codes, gather(spans, firsts)


def unify(parts: list[pa.LargeStringArray]) -> tuple[list[Array], pa.LargeStringArray]:
    """One vocabulary for several, and each part's codes in it."""
    codes, distinct = intern(spans_of(pa.concat_arrays(parts)))
    return np.split(codes, np.cumsum([len(part) for part in parts[:-1]], dtype=np.int64)), distinct


def factorize(strings: pa.LargeStringArray, n_jobs: int | None) -> tuple[Array, pa.LargeStringArray]:
    """`intern` on threads: each chunk is numbered alone, and then only the distinct strings meet."""
    chunks = even_chunks(len(strings), _CHUNK)
    parts = in_threads(lambda rows: intern(spans_of(strings[rows])), chunks, n_jobs)
    renumberings, distinct = unify([part for _, part in parts])
    codes = np.empty(len(strings), np.int32)
    for rows, (local, _), renumbering in zip(chunks, parts, renumberings, strict=True):
        renumber(local, renumbering, codes[rows])
    return codes, distinct


def hash_strings(strings: pa.LargeStringArray) -> Array:
    hashes = np.empty(len(strings), np.int64)
    _hash_all(spans_of(strings), hashes)
    return hashes


class StringTable:
    """Finds where strings stand in a fixed array."""

    def __init__(self, strings: pa.LargeStringArray) -> None:
        self._known = spans_of(strings)
        _, firsts, self._slots = _build(self._known, len(strings))
        self.is_unique = len(firsts) == len(strings)

    def find(self, strings: pa.LargeStringArray, n_jobs: int | None = 1) -> Array:
        """The position of each string, or -1."""
        found = np.empty(len(strings), np.int64)
        in_threads(
            lambda rows: _look_up(self._slots, self._known, spans_of(strings[rows]), found[rows]),
            even_chunks(len(strings), _CHUNK),
            n_jobs,
        )
        return found


def _build(spans: Spans, expected: int) -> tuple[Array, Array, Array]:
    if (count := len(spans.starts)) >= 2**31:
        raise ValueError(f"{count:,} ids or terms are past the limit of 2^31 - 1. Split the corpus into shards.")
    codes, firsts = np.empty(count, np.int32), np.empty(count, np.int64)
    slots = np.zeros(2 << expected.bit_length(), np.int64)
    recent = np.zeros((min(_RECENT, len(slots)), 4), np.uint64)
    done, n_distinct = _insert(spans, 0, 0, recent, slots, codes, firsts)
    while done < count:
        full, slots = slots, np.zeros(4 * len(slots), np.int64)
        _rehash(full, slots)
        done, n_distinct = _insert(spans, done, n_distinct, recent, slots, codes, firsts)
    return codes, firsts[:n_distinct], slots


@step
def _head(data: Array, start: int, end: int) -> tuple[Any, Any]:
    """The first sixteen bytes as two numbers, with zeros in place of those from `end` on."""
    size = min(end - start, 16)
    if start + 16 <= len(data):
        return load_uint64(data, start) & _MASKS[size, 0], load_uint64(data, start + 8) & _MASKS[size, 1]
    low = high = np.uint64(0)
    for byte in range(size):
        value = np.uint64(data[start + byte]) << np.uint64(8 * (byte & 7))
        low, high = (low | value, high) if byte < 8 else (low, high | value)
    return low, high


@step
def _mix(state: Any, low: Any, high: Any) -> Any:
    state = (state ^ low) * _MIXER + (high ^ (high >> np.uint64(29))) * _OTHER_MIXER
    return state ^ (state >> np.uint64(32))


@step
def _wide_hash(data: Array, start: int, end: int) -> Any:
    """Sixteen bytes at a time; the last step overlaps the one before. Sharded indexes store these hashes."""
    low, high = _head(data, start, end)
    state = _mix(np.uint64(end - start) * _OTHER_MIXER, low, high)
    while start + 16 < end:
        start = min(start + 16, end - 16)
        state = _mix(state, load_uint64(data, start), load_uint64(data, start + 8))
    return state * _MIXER


@step
def _hash(data: Array, start: int, end: int) -> Any:
    return np.int64(_wide_hash(data, start, end) >> np.uint64(32))


@kernel
def _hash_all(spans: Spans, out: Array) -> None:
    for row in range(len(out)):
        out[row] = _wide_hash(spans.data, spans.starts[row], spans.ends[row])


@step
def _equal(known: Spans, position: int, data: Array, start: int, end: int) -> bool:
    at, stop = known.starts[np.uint64(position)], known.ends[np.uint64(position)]
    if stop - at != end - start:
        return False
    (low, high), (own_low, own_high) = _head(data, start, end), _head(known.data, at, stop)
    difference, shift = (low ^ own_low) | (high ^ own_high), at - start
    while start + 16 < end:
        start = min(start + 16, end - 16)
        difference |= load_uint64(data, start) ^ load_uint64(known.data, start + shift)
        difference |= load_uint64(data, start + 8) ^ load_uint64(known.data, start + shift + 8)
    return difference == 0


@step
def _probe(slots: Array, known: Spans, hashed: int, data: Array, start: int, end: int) -> tuple[int, int]:
    """The string's slot and position, or else the free slot where it belongs and -1."""
    slot = hashed & (len(slots) - 1)
    while True:
        entry = slots[np.uint64(slot)]
        position = (entry & _LOWER_HALF) - 1
        if entry == 0 or ((entry >> 32) & _LOWER_HALF == hashed and _equal(known, position, data, start, end)):
            return slot, position
        slot = (slot + 1) & (len(slots) - 1)


@kernel
def _insert(
    spans: Spans,
    done: int,
    n_distinct: int,
    scratch_recent: Array,
    out_slots: Array,
    out_codes: Array,
    out_firsts: Array,
) -> tuple[int, int]:
    """Number the strings from `done` on, until the table is half full. Returns both counts, updated.

    `scratch_recent` holds short strings whole, with their sizes and codes. Most words are found there in one read.
    """
    while done < len(spans.starts) and 2 * n_distinct < len(out_slots):
        at = np.uint64(done)
        start, end, done = spans.starts[at], spans.ends[at], done + 1
        (low, high), size = _head(spans.data, start, end), np.uint64(end - start + 1)
        recent = scratch_recent[
            ((low + high * _OTHER_MIXER) * _MIXER >> np.uint64(48)) & np.uint64(len(scratch_recent) - 1)
        ]
        if (recent[0] ^ low) | (recent[1] ^ high) | (recent[2] ^ size) == 0:
            out_codes[at] = recent[3]
            continue
        hashed = _hash(spans.data, start, end)
        slot, first = _probe(out_slots, spans, hashed, spans.data, start, end)
        if first >= 0:
            out_codes[at] = out_codes[np.uint64(first)]
        else:
            out_slots[slot], out_codes[at], out_firsts[n_distinct] = (hashed << 32) | done, n_distinct, at
            n_distinct += 1
        if end - start <= 16:
            recent[0], recent[1], recent[2], recent[3] = low, high, size, out_codes[at]
    return done, n_distinct


@kernel
def _rehash(slots: Array, out: Array) -> None:
    for entry in slots:
        if entry != 0:
            slot = (entry >> 32) & (len(out) - 1)
            while out[slot] != 0:
                slot = (slot + 1) & (len(out) - 1)
            out[slot] = entry


@step
def _likely(slots: Array, hashed: int) -> int:
    """The position in the string's first slot or, if that is another's, in the next."""
    first, second = slots[np.uint64(hashed & (len(slots) - 1))], slots[np.uint64((hashed + 1) & (len(slots) - 1))]
    return (choose((first >> 32) & _LOWER_HALF == hashed, first, second) & _LOWER_HALF) - 1


@kernel
def _look_up(slots: Array, known: Spans, wanted: Spans, out: Array) -> None:
    """A look-up misses the cache for the slot, the offsets and the bytes, so a batch takes each step together."""
    for first in range(0, len(out), _PREFETCH_BATCH):
        last = min(first + _PREFETCH_BATCH, len(out))
        for row in range(np.uint64(first), np.uint64(last)):
            out[row] = _hash(wanted.data, wanted.starts[row], wanted.ends[row])
            prefetch(slots, out[row] & (len(slots) - 1))
        for row in range(np.uint64(first), np.uint64(last)):
            likely = _likely(slots, out[row])
            prefetch(known.starts, likely)
            prefetch(known.ends, likely)
        for row in range(np.uint64(first), np.uint64(last)):
            likely = _likely(slots, out[row])
            if likely >= 0:
                prefetch(known.data, known.starts[likely])
                prefetch(known.data, known.ends[likely] - 1)
        for row in range(np.uint64(first), np.uint64(last)):
            out[row] = _probe(slots, known, out[row], wanted.data, wanted.starts[row], wanted.ends[row])[1]


@kernel
def renumber(codes: Array, new_codes: Array, out: Array) -> None:
    """``out[:] = new_codes[codes]``, without NumPy's 64-bit copy of `codes`."""
    for at in range(len(codes)):
        out[at] = new_codes[np.uint64(codes[at])]
