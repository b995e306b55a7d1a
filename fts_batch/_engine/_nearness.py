"""How near to each other a query's words stand in a field."""

from typing import NamedTuple

import numpy as np

from fts_batch._arrays import Rows
from fts_batch._runtime import Array, prefetch, step
from fts_batch.index import Sequences
from fts_batch.text import BREAK, Units

_FAR = 1 << 40
_LONGEST_GAP = 63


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
    last: Array  # Where it last stood.
    history: Array  # Bit i is set if it stood i places before `last`.
    ordered: Array
    unordered: Array


def new_nearness(slots: Slots) -> Nearness:
    return Nearness(*np.empty((len(Nearness._fields), np.diff(slots.indptr).max(initial=0)), np.int64))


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
            is_match = _mark(slots, first, n_slots, text.units, span, out)
            if is_match:
                n_held, start = _count_pairs(slots, first, n_slots, place, window, out)
                if n_held > most_held or (n_held == most_held and place - start < shortest):
                    most_held, shortest = n_held, place - start + 1
                first_match = min(first_match, place)
            place += is_match or span > whole or end == whole + 1
            span = end if is_match and span == whole else span + 1
    return shortest, min(first_match, place)


@step
def _mark(slots: Slots, first: int, n_slots: int, units: Units, span: int, out: Nearness) -> bool:
    """Note which slots the span fills."""
    is_match = False
    for slot in range(n_slots):
        is_here = False
        for key in range(slots.keys.indptr[first + slot], slots.keys.indptr[first + slot + 1]):
            for entry in range(units.key_indptr[span], units.key_indptr[span + 1]):
                is_here |= slots.keys.indices[key] == units.keys[entry]
        out.is_here[slot] = is_here
        is_match |= is_here
    return is_match


@step
def _count_pairs(slots: Slots, first: int, n_slots: int, place: int, window: int, out: Nearness) -> tuple[int, int]:
    """Count the pairs that end at `place`. Returns how many slots this value has filled, and since where."""
    for slot in range(1, n_slots):
        gap, since = slots.gaps[first + slot], place - out.last[slot - 1]
        if out.is_here[slot] and since <= gap <= _LONGEST_GAP:
            out.ordered[slot] += out.history[slot - 1] >> (gap - since) & 1
        if out.is_here[slot]:
            out.unordered[slot] += since < window
        elif out.is_here[slot - 1]:
            out.unordered[slot] += place - out.last[slot] < window
    n_held, start = 0, place
    for slot in range(n_slots):
        if out.is_here[slot]:
            since = place - out.last[slot]
            out.history[slot], out.last[slot] = (out.history[slot] << since if since <= _LONGEST_GAP else 0) | 1, place
        if out.last[slot] >= 0:
            n_held, start = n_held + 1, min(start, out.last[slot])
    return n_held, start


@step
def prefetch_sequence(text: Sequences, first_row: int, docs: Array, pair: int) -> None:
    """Start loading the rows of the pairs to come: first their offsets, and a few pairs later their codes."""
    if pair + 8 < len(docs):
        prefetch(text.indptr, first_row + docs[pair + 8])
        start = text.indptr[first_row + max(docs[pair + 4], 0)]
        prefetch(text.codes, start)
        prefetch(text.codes, start + 16)
