"""How near to each other a query's words stand in a field."""

from typing import NamedTuple

import numpy as np

from fts_batch._arrays import Rows
from fts_batch._runtime import Array, choose, prefetch, step
from fts_batch.index import Sequences
from fts_batch.text import BREAK, Units

_FAR = 1 << 40
_LONGEST_GAP = 63
_BUCKETS = 1 << 10


class Slots(NamedTuple):
    """Query q's words and pieces, without stop words, are the slots ``indptr[q]:indptr[q + 1]``, in order.

    Each slot makes a pair with the one before it.
    """

    indptr: Array
    keys: Rows  # Slots x keys, with no data.
    gaps: Array  # How many places each slot stands after the one before.
    masks: Array  # Of each query's keys.


class Nearness(NamedTuple):
    """Scratch space with an entry for each of one query's slots, and the counts of its pair."""

    is_here: Array
    here: Array  # The slots that the span at hand fills.
    last: Array  # Where it last stood.
    history: Array  # Bit i is set if it stood i places before `last`.
    ordered: Array
    unordered: Array
    # A hash table of the query's keys, so that a word costs no more in a long query. Entries count from 1.
    heads: Array
    entries: Array  # Each one's key, its slot, and the next entry in its bucket.


def new_nearness(slots: Slots) -> Nearness:
    by_slot = np.zeros((6, np.diff(slots.indptr).max(initial=0)), np.int64)
    entries = np.empty((np.diff(slots.keys.indptr[slots.indptr]).max(initial=0) + 1, 3), np.int64)
    return Nearness(*by_slot, np.zeros(_BUCKETS, np.int32), entries)  # type: ignore[call-arg]


@step
def measure_nearness(
    slots: Slots, query: int, text: Sequences, row: int, window: int, out: Nearness
) -> tuple[int, int]:
    """Count the query's pairs in one pass over the row. Returns the shortest span, and the first match's place.

    A compound takes one place if the query has it whole, and otherwise one for each piece. With no match, the span is
    0 and the place is the row's length.
    """
    first, n_slots, mask = slots.indptr[query], slots.indptr[query + 1] - slots.indptr[query], slots.masks[query]
    for slot in range(n_slots):
        out.last[slot], out.ordered[slot], out.unordered[slot] = -_FAR, 0, 0
    n_entries = _enter_keys(slots, first, n_slots, out)
    place = most_held = shortest = 0
    first_match = _FAR
    for at in range(np.uint64(text.indptr[row]), np.uint64(text.indptr[row + 1])):
        word = text.codes[at]
        if word == BREAK:
            for slot in range(n_slots):
                out.last[slot] = -_FAR
            continue
        span, end = text.units.indptr[np.uint64(word)], text.units.indptr[np.uint64(word + 1)]
        if text.masks[np.uint64(word)] & mask == 0:
            place += max(end - span - 1, 1)
            continue
        whole = span
        while span < end:
            n_here = _mark(text.units, span, out)
            is_match = n_here > 0
            if is_match:
                _count_pairs(slots.gaps[first : first + n_slots], n_here, place, window, out)
                n_held, start = _held(out.last[:n_slots], place)
                if n_held > most_held or (n_held == most_held and place - start < shortest):
                    most_held, shortest = n_held, place - start + 1
                first_match = min(first_match, place)
            place += is_match or span > whole or end == whole + 1
            span = end if is_match and span == whole else span + 1
    for entry in range(1, n_entries + 1):
        out.heads[np.uint64(out.entries[entry, 0] & _BUCKETS - 1)] = 0
    return shortest, min(first_match, place)


@step
def _enter_keys(slots: Slots, first: int, n_slots: int, out: Nearness) -> int:
    size = 0
    for slot in range(n_slots):
        for key in slots.keys.indices[slots.keys.indptr[first + slot] : slots.keys.indptr[first + slot + 1]]:
            size, bucket = size + 1, np.uint64(key & _BUCKETS - 1)
            out.entries[size, 0], out.entries[size, 1], out.entries[size, 2] = key, slot, out.heads[bucket]
            out.heads[bucket] = size
    return size


@step
def _mark(units: Units, span: int, out: Nearness) -> int:
    """Note which slots the span fills, and return their number."""
    n_here = 0
    for key in units.keys[units.key_indptr[np.uint64(span)] : units.key_indptr[np.uint64(span + 1)]]:
        entry = np.uint64(out.heads[np.uint64(key & _BUCKETS - 1)])
        while entry:
            slot = np.uint64(out.entries[entry, 1])
            if out.entries[entry, 0] == key and not out.is_here[slot]:
                out.is_here[slot], out.here[np.uint64(n_here)], n_here = 1, slot, n_here + 1
            entry = np.uint64(out.entries[entry, 2])
    return n_here


@step
def _count_pairs(gaps: Array, n_here: int, place: int, window: int, out: Nearness) -> None:
    """Count the pairs that end at `place`."""
    for slot in out.here[:n_here]:
        at, before, after = np.uint64(slot), np.uint64(slot - 1), np.uint64(slot + 1)
        if slot > 0:
            since = place - out.last[before]
            if since <= gaps[at] <= _LONGEST_GAP:
                out.ordered[at] += out.history[before] >> (gaps[at] - since) & 1
            out.unordered[at] += since < window
        if slot + 1 < len(gaps) and not out.is_here[after]:
            out.unordered[after] += place - out.last[after] < window
    for slot in out.here[:n_here]:
        at = np.uint64(slot)
        since = place - out.last[at]
        out.history[at] = choose(since <= _LONGEST_GAP, out.history[at] << (since & 63), 0) | 1
        out.last[at], out.is_here[at] = place, 0


@step
def _held(last: Array, place: int) -> tuple[int, int]:
    """How many slots this value has filled, and since where."""
    n_held, start = 0, place
    for slot in range(len(last)):
        if last[slot] >= 0:
            n_held, start = n_held + 1, min(start, last[slot])
    return n_held, start


@step
def prefetch_sequence(text: Sequences, first_row: int, docs: Array, pair: int) -> None:
    """Start loading the rows of the pairs to come: first their offsets, and a few pairs later their codes."""
    if pair + 8 < len(docs):
        prefetch(text.indptr, first_row + docs[pair + 8])
        start = text.indptr[first_row + max(docs[pair + 4], 0)]
        prefetch(text.codes, start)
        prefetch(text.codes, start + 16)
