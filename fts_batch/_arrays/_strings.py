"""A hash table over UTF-8 bytes, which numbers words, queries and ids without making Python strings.

A slot is two numbers. They hold a short string whole, with its size, or else a long one's hash; and in the lower
half of the second, its code plus one. So most words are found in one read. Collisions go to the next slot, and the
table is never more than half full.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays._hashing import head, quick_hash, same_bytes
from fts_batch._arrays._spans import Spans, buffers, gather, pooled, spans_of, spans_of_views
from fts_batch._runtime import Array, choose, even_chunks, in_threads, kernel, lowest_bit, prefetch, routine, step

Strings: TypeAlias = pa.Array | pa.ChunkedArray  # In any layout, with none missing.

_CHUNK = 1 << 17
_BATCH = 32
_LONGEST_INLINE = 11
_IS_LONG = np.uint64(0xFF << 56)
_HALF, _CODE = np.uint64(32), np.uint64(0xFFFFFFFF)
_ONE, _TAGS, _SLOTS = np.uint64(1), np.uint64(_BATCH), np.uint64(2 * _BATCH)  # Where a batch's keys have those.
_SPREADER = np.uint64(0x9E3779B97F4A7C15)


class _Table(NamedTuple):
    """`slots` has two numbers for each slot, and `places` two for each code: its start and end in the buffer."""

    slots: Array
    places: Array


class Interner:
    """Numbers strings that lie in the buffer `data`, in order of first appearance."""

    def __init__(self, data: Array, expected: int) -> None:
        self._data, self.size = data, 0
        self._table = _empty_table(expected + _BATCH)

    def add(self, spans: Spans) -> Array:
        """The code of each string."""
        codes, done = pooled(len(spans.starts), np.int32), 0
        while (done := self._resolve(spans, done, True, codes)) < len(codes):
            known, self._table, self.size = (
                self._known(),
                _empty_table(max(min(4 * self.size, 2**31 - 1), self.size + 2 * _BATCH)),
                0,
            )
            self.add(known)  # In their order, so that early and common words keep the first pick of slots.
        return codes

    def strings(self) -> pa.LargeStringArray:
        return gather(self._known())

    def find(self, strings: Strings, n_jobs: int | None = 1) -> Array:
        """The code of each string, or -1."""
        found = np.empty(len(strings), np.int64)

        def find(rows: slice) -> None:
            self._resolve(_spans_in(strings, rows), 0, False, codes := np.empty(rows.stop - rows.start, np.int32))
            found[rows] = codes

        in_threads(find, even_chunks(len(strings), _CHUNK // 4), n_jobs)
        return found

    def _known(self) -> Spans:
        return Spans(self._data, *np.ascontiguousarray(self._table.places[: 2 * self.size].reshape(-1, 2).T))

    def _resolve(self, spans: Spans, done: int, adds: bool, out: Array) -> int:
        keys = np.empty(3 * _BATCH, np.uint64)
        done, self.size = _resolve(spans, done, adds, self._data, self.size, keys, self._table, out)
        return done


class StringTable(Interner):
    """Finds where strings stand in a fixed array, which must be `is_unique`."""

    def __init__(self, strings: pa.LargeStringArray) -> None:
        super().__init__((spans := spans_of(strings)).data, len(strings))
        self.add(spans)
        self.is_unique = self.size == len(strings)


def intern(spans: Spans, expected: int = 1 << 13) -> tuple[Array, pa.LargeStringArray]:
    """A code for each string, and the distinct strings in order of first appearance."""
    interner = Interner(spans.data, min(len(spans.starts), expected))
    return interner.add(spans), interner.strings()


def unify(parts: list[pa.LargeStringArray]) -> tuple[list[Array], pa.LargeStringArray]:
    """One vocabulary for several that each have no repeats, and each part's codes in it."""
    if len(parts) == 1:
        return [np.arange(len(parts[0]), dtype=np.int32)], parts[0]
    codes, distinct = intern(spans_of(pa.concat_arrays(parts)), 2 * max(map(len, parts)))
    return np.split(codes, np.cumsum([len(part) for part in parts[:-1]], dtype=np.int64)), distinct


def factorize(strings: Strings, n_jobs: int | None) -> tuple[Array, pa.LargeStringArray]:
    """`intern` on threads: each chunk is numbered alone, and then only the distinct strings meet."""
    chunks, codes = even_chunks(len(strings), _CHUNK), np.empty(len(strings), np.int32)
    parts = in_threads(lambda rows: intern(_spans_in(strings, rows)), chunks, n_jobs)
    renumberings, distinct = unify([part for _, part in parts])
    in_threads(lambda n: renumber(parts[n][0], renumberings[n], codes[chunks[n]]), range(len(chunks)), n_jobs)
    return codes, distinct


def renumber(codes: Array, new_codes: Array, out: Array) -> None:
    """``out[:] = new_codes[codes]``, where `out` may be `codes`."""
    new_codes.take(codes, out=out, mode="clip")


def sort_order(strings: pa.LargeStringArray) -> Array:
    """The order of distinct strings by code point. Their first eight bytes, as numbers, settle most of it."""
    data, starts, ends = spans_of(strings)
    heads, _ = buffers(gather(Spans(np.append(data, np.zeros(8, np.uint8)), starts, starts + 8)))
    past_end = (8 * (8 - np.minimum(ends - starts, 8))).astype(np.uint64)
    keys = heads.view(">u8").astype(np.uint64) >> past_end << past_end
    order = np.argsort(keys)
    ties = np.diff(keys[order]) == 0
    tied = np.flatnonzero(np.append(ties, False) | np.append(False, ties)) if len(order) else order
    order[tied] = order[tied][pc.sort_indices(gather(Spans(data, starts, ends), order[tied])).to_numpy()]
    return order


def _spans_in(strings: Strings, rows: slice) -> Spans:
    """Another layout is copied here, on a thread and just before it is read."""
    chosen = strings[rows]
    parts = chosen.chunks if isinstance(chosen, pa.ChunkedArray) else [chosen]
    if len(parts) == 1 and chosen.type == pa.string_view() and (spans := spans_of_views(parts[0])):
        return spans
    parts = [part if part.type == pa.large_binary() else part.cast(pa.large_string()) for part in parts]
    return spans_of(parts[0] if len(parts) == 1 else pa.concat_arrays([pa.array([], pa.large_string()), *parts]))


def _empty_table(room: int) -> _Table:
    if room >= 2**31:
        raise ValueError("There are too many ids or terms: the limit is about 2^31. Split the corpus into shards.")
    return _Table(np.zeros(4 * room, np.uint64), np.empty(2 * room, np.int64))


@kernel
def _resolve(
    spans: Spans, done: int, adds: bool, known: Array, size: int, scratch_keys: Array, out: _Table, out_codes: Array
) -> tuple[int, int]:
    """Give the strings from `done` on their codes, until the table is full. Returns `done` and `size`, updated.

    A look-up misses the cache for the slot and, if the string is long, for its place and its bytes. So a batch
    takes each of those steps together.
    """
    (slots, places), (data, starts, ends) = out, spans
    while done < len(out_codes) and not (adds and 2 * (size + _BATCH) > len(places)):
        stop = min(done + _BATCH, len(out_codes))
        n_long = _make_keys(data, starts[done:stop], ends[done:], slots, scratch_keys)
        if 4 * n_long > stop - done and len(slots) > 2 * _CHUNK:
            _prefetch_long(scratch_keys, stop - done, known, out)
        waiting = _find_at_once(scratch_keys, slots, out_codes[done:stop]) if n_long < stop - done else ~(-1 << n_long)
        while waiting:
            at, waiting = np.uint64(lowest_bit(waiting)), waiting & (waiting - 1)
            row, key, tag = np.uint64(done) + at, scratch_keys[at], scratch_keys[at + _TAGS]
            slot, code = _probe(out, known, key, tag, scratch_keys[at + _SLOTS], spans, row)
            if code < 0 and adds:
                slots[slot], slots[slot + _ONE] = key, tag | np.uint64(size + 1)
                places[2 * size], places[2 * size + 1] = starts[row], ends[row]
                code, size = size, size + 1
            out_codes[row] = code
        done = stop
    return done, size


@routine
def _make_keys(data: Array, starts: Array, ends: Array, slots: Array, keys: Array) -> int:
    """Note each string's key, tag and first slot, and start loading that. Returns how many of them are long."""
    n_long = 0
    for at in range(np.uint64(len(starts))):
        key, tag = _key(data, starts[at], ends[at])
        slot = ((key ^ (key >> _HALF) ^ tag) * _SPREADER >> _HALF) * np.uint64(len(slots) >> 1) >> _HALF << _ONE
        keys[at], keys[at + _TAGS], keys[at + _SLOTS] = key, tag, slot
        prefetch(slots, slot)
        n_long += tag == _IS_LONG
    return n_long


@routine
def _find_at_once(keys: Array, slots: Array, codes: Array) -> Any:
    """Give the short strings that are in their first slots their codes. Returns a mask of the others."""
    waiting = np.int64(0)
    for at in range(np.uint64(len(codes))):
        slot, tag = keys[at + _SLOTS], keys[at + _TAGS]
        differs = (slots[slot] ^ keys[at]) | (slots[slot + _ONE] ^ tag) >> _HALF
        codes[at] = (slots[slot + _ONE] & _CODE) - _ONE
        waiting |= np.int64((differs != 0) | (tag - _ONE >= _IS_LONG - _ONE)) << np.int64(at)
    return waiting


@step
def _key(data: Array, start: int, end: int) -> tuple[Any, Any]:
    """A slot's first number, and the upper half of its second."""
    if end - start > _LONGEST_INLINE:
        return quick_hash(data, start, end), _IS_LONG
    low, high = head(data, start, end)
    return low, (high | np.uint64(end - start) << np.uint64(24)) << _HALF


@step
def _prefetch_long(keys: Array, count: int, known: Array, table: _Table) -> None:
    for stage in range(2):
        for at in range(np.uint64(count)):
            slot = np.int64(keys[at + _SLOTS])
            slot = choose(table.slots[slot] == keys[at], slot, min(slot + 2, len(table.slots) - 2))
            code = np.int64(table.slots[slot + 1] & _CODE) - 1
            if stage == 0:
                prefetch(table.places, 2 * code)
            elif code >= 0:
                prefetch(known, table.places[2 * code])
                prefetch(known, table.places[2 * code + 1] - 1)


@step
def _probe(table: _Table, known: Array, key: Any, tag: Any, slot: Any, spans: Spans, row: Any) -> tuple[Any, Any]:
    """The string's slot and code, or else the free slot where it belongs and -1."""
    while table.slots[slot + _ONE] != 0:
        code = (table.slots[slot + _ONE] & _CODE) - _ONE
        if (table.slots[slot] ^ key) | (table.slots[slot + _ONE] ^ tag) >> _HALF == 0:
            if tag != _IS_LONG:
                return slot, np.int64(code)
            at, size = table.places[code + code], spans.ends[row] - spans.starts[row]
            if table.places[code + code + _ONE] - at == size and same_bytes(
                known, at, spans.data, spans.starts[row], size
            ):
                return slot, np.int64(code)
        slot = slot + np.uint64(2) if np.int64(slot) + 2 < len(table.slots) else np.uint64(0)
    return slot, -1
