"""Term proximity: how near to each other a query's words stand in a field.

A phrase filters documents, but these counts feed scores and features. They are the sequential dependence model's: for
each two neighbouring words of the query, how often they stand as they do there, and how often within a window.

Units and keys are as in `_phrases.py`.
"""

from typing import NamedTuple

import numpy as np

from fts_batch._arrays import Rows
from fts_batch._runtime import Array, branchless_select, prefetch, step
from fts_batch.index import IRREGULAR, ForwardIndex
from fts_batch.text import BREAK, PhraseUnits

_FAR = 1 << 40  # Further than any two positions are apart.
_LONGEST_GAP = 63  # A slot's history has 64 bits.
_N_BUCKETS = 1 << 10
# The columns of `ProximityCounts.entries`.
_KEY, _SLOT, _NEXT_ENTRY = range(3)
# How many pairs ahead a row's offset and its words are prefetched.
_OFFSET_LOOK_AHEAD = 8
_WORDS_LOOK_AHEAD = 4
_WORDS_PER_CACHE_LINE = 16


class Slots(NamedTuple):
    """A slot is a word or piece of a query, other than a stop word. Query q has the slots ``indptr[q]:indptr[q + 1]``.

    They are in the query's order, and each makes a bigram with the one before it.
    """

    indptr: Array
    keys: Rows  # Slots x the keys that match them, with no data.
    gaps: Array  # How many positions each slot stands after the one before. A stop word between them makes it 2.
    masks: Array  # For each query, the `key_masks` of all its keys.


class ProximityCounts(NamedTuple):
    """The results of `measure_proximity` for one query, and its scratch space."""

    # For each slot, the counts of the bigram that it ends.
    ordered: Array
    unordered: Array
    # For each slot, where it has matched.
    last: Array  # The latest position.
    history: Array  # Bit i is set if it matched i positions before `last`.
    # The slots that the current unit matches, as a list and as a flag for each slot.
    matched: Array
    is_matched: Array
    # A chained hash table from the query's keys to its slots, so that a word costs no more in a long query.
    buckets: Array  # The first entry of each chain. Entries count from 1, and 0 ends a chain.
    entries: Array  # (n_entries + 1, 3)


def new_proximity_counts(slots: Slots) -> ProximityCounts:
    """With room for any one of the queries."""
    most_slots = np.diff(slots.indptr).max(initial=0)
    most_keys = np.diff(slots.keys.indptr[slots.indptr]).max(initial=0)
    ordered, unordered, last, history, matched, is_matched = np.zeros((6, most_slots), np.int64)
    return ProximityCounts(
        ordered=ordered,
        unordered=unordered,
        last=last,
        history=history,
        matched=matched,
        is_matched=is_matched,
        buckets=np.zeros(_N_BUCKETS, np.int32),
        entries=np.empty((most_keys + 1, 3), np.int64),
    )


@step
def measure_proximity(
    slots: Slots, query: int, text: ForwardIndex, row: int, window: int, out: ProximityCounts
) -> tuple[int, int, bool]:
    """Count the query's bigrams into `out`, in one pass over a row. One mask test skips most of the words.

    Returns the length of the shortest window that matches the most slots, and the position of the first match. With no
    match, they are 0 and the row's length. A compound takes one position if the query has it whole, and otherwise one
    for each piece. The third result is false only if some slot is surely not matched, however compounds are read.
    """
    first_slot = slots.indptr[query]
    n_slots = slots.indptr[query + 1] - first_slot
    query_mask = slots.masks[query]
    for slot in range(n_slots):
        out.last[slot] = -_FAR
        out.ordered[slot] = 0
        out.unordered[slot] = 0
    n_entries = _fill_hash_table(slots, first_slot, n_slots, out)

    position = 0
    most_covered = 0
    shortest = 0
    first_match = _FAR
    has_unread_pieces = False
    for at in range(np.uint64(text.indptr[row]), np.uint64(text.indptr[row + 1])):
        word = text.codes[at]
        # Most words match nothing and take one position, which one read of the masks shows.
        if text.masks[word] & (query_mask | IRREGULAR) == 0:
            position += 1
            continue
        if word == BREAK:  # Words in different items of a list are not near each other.
            for slot in range(n_slots):
                out.last[slot] = -_FAR
            continue
        whole = text.units.indptr[np.uint64(word)]
        pieces_end = text.units.indptr[np.uint64(word + 1)]
        if text.masks[np.uint64(word)] & query_mask == 0:
            position += max(pieces_end - whole - 1, 1)
            continue

        # Try the whole word. Only if that matches no slot, try its pieces.
        unit = whole
        while unit < pieces_end:
            n_matched = _match_slots(text.units, unit, out)
            is_match = n_matched > 0
            if is_match:
                _count_bigrams(slots.gaps[first_slot : first_slot + n_slots], n_matched, position, window, out)
                _record_matches(n_matched, position, out)
                n_covered, start = _covering_window(out.last[:n_slots], position)
                if n_covered > most_covered or (n_covered == most_covered and position - start < shortest):
                    most_covered = n_covered
                    shortest = position - start + 1
                first_match = min(first_match, position)
                has_unread_pieces |= unit == whole and pieces_end > whole + 1
            takes_position = is_match or unit > whole or pieces_end == whole + 1
            position += takes_position
            unit = pieces_end if is_match and unit == whole else unit + 1

    for entry in range(1, n_entries + 1):
        out.buckets[_bucket_of(out.entries[entry, _KEY])] = 0
    return shortest, min(first_match, position), most_covered == n_slots or has_unread_pieces


@step
def _bucket_of(key: int) -> np.uint64:
    return np.uint64(key & (_N_BUCKETS - 1))


@step
def _fill_hash_table(slots: Slots, first_slot: int, n_slots: int, out: ProximityCounts) -> int:
    """Enter the keys of one query's slots, and return the number of entries."""
    keys = slots.keys
    entry = 0
    for slot in range(n_slots):
        for key in keys.indices[keys.indptr[first_slot + slot] : keys.indptr[first_slot + slot + 1]]:
            entry += 1
            bucket = _bucket_of(key)
            out.entries[entry, _KEY] = key
            out.entries[entry, _SLOT] = slot
            out.entries[entry, _NEXT_ENTRY] = out.buckets[bucket]
            out.buckets[bucket] = entry
    return entry


@step
def _match_slots(units: PhraseUnits, unit: int, out: ProximityCounts) -> int:
    """List in `out.matched` the slots that share a key with the unit, and return their number."""
    n_matched = 0
    for key in units.keys[units.key_indptr[np.uint64(unit)] : units.key_indptr[np.uint64(unit + 1)]]:
        entry = np.uint64(out.buckets[_bucket_of(key)])
        while entry:
            slot = np.uint64(out.entries[entry, _SLOT])
            if out.entries[entry, _KEY] == key and not out.is_matched[slot]:
                out.is_matched[slot] = 1
                out.matched[np.uint64(n_matched)] = slot
                n_matched += 1
            entry = np.uint64(out.entries[entry, _NEXT_ENTRY])
    return n_matched


@step
def _count_bigrams(gaps: Array, n_matched: int, position: int, window: int, out: ProximityCounts) -> None:
    """Count the bigrams that the slots matched at `position` complete, with the slot before or with the slot after."""
    for number in out.matched[:n_matched]:
        slot = np.uint64(number)
        previous = np.uint64(number - 1)
        following = np.uint64(number + 1)
        if number > 0:
            distance = position - out.last[previous]
            if distance <= gaps[slot] <= _LONGEST_GAP:
                # Did the previous slot match exactly as far back as it stands in the query?
                out.ordered[slot] += (out.history[previous] >> (gaps[slot] - distance)) & 1
            out.unordered[slot] += distance < window
        # If the following slot is matched here too, it counts this bigram itself.
        if number + 1 < len(gaps) and not out.is_matched[following]:
            out.unordered[following] += position - out.last[following] < window


@step
def _record_matches(n_matched: int, position: int, out: ProximityCounts) -> None:
    """Add `position` to the history of each matched slot, and clear its flag for the next unit."""
    for number in out.matched[:n_matched]:
        slot = np.uint64(number)
        distance = position - out.last[slot]
        earlier = branchless_select(distance <= _LONGEST_GAP, out.history[slot] << (distance & 63), 0)
        out.history[slot] = earlier | 1
        out.last[slot] = position
        out.is_matched[slot] = 0


@step
def _covering_window(last: Array, position: int) -> tuple[int, int]:
    """How many slots have matched since the last `BREAK`, and where the shortest window with all of them starts."""
    n_covered = 0
    start = position
    for slot in range(len(last)):
        if last[slot] >= 0:
            n_covered += 1
            start = min(start, last[slot])
    return n_covered, start


@step
def prefetch_sequence(text: ForwardIndex, first_row: int, docs: Array, pair: int) -> None:
    """Start loading the rows of the pairs to come: first their offsets, and a few pairs later their words."""
    if pair + _OFFSET_LOOK_AHEAD < len(docs):
        prefetch(text.indptr, first_row + docs[pair + _OFFSET_LOOK_AHEAD])
        start = text.indptr[first_row + max(docs[pair + _WORDS_LOOK_AHEAD], 0)]
        prefetch(text.codes, start)
        prefetch(text.codes, start + _WORDS_PER_CACHE_LINE)
