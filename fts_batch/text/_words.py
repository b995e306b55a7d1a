"""Finding the words of a text, as written."""

from typing import Any

import numpy as np
import pyarrow as pa

from fts_batch._arrays import Spans, buffers, offsets_of, pooled
from fts_batch._runtime import LANES, Array, kernel, lanes_between, lowest_bit, step
from fts_batch._tables import Texts
from fts_batch.text._characters import (
    APOSTROPHE,
    IDEOGRAPH,
    LOWER,
    MARK,
    SIGN,
    UNSPACED,
    read_character,
    read_letter,
    token_kinds,
    word_kinds,
)
from fts_batch.text._options import LONGEST_WORD, Options

_IS_PLAIN = np.array([chr(point).isalnum() for point in range(0x80)])
_ONE, _ALL = np.uint64(1), np.uint64(2**64 - 1)
_QUOTE, _SMALL = ord("'"), 0x20
_D, _E, _L, _M, _N, _R, _T, _V = b"delmnrtv"


def find_words(texts: Texts, analyzer: Options) -> tuple[Spans, Array]:
    """Every word of `texts`, which `plain_text` gave, in order, and the offsets of each row's words among them."""
    if is_list := isinstance(texts, pa.LargeListArray):
        rows = texts.offsets.to_numpy()
        rows, texts = rows - rows[0], texts.flatten()
    texts.validate(full=True)  # The kernel trusts its UTF-8.
    data, offsets = buffers(texts)
    if is_list and analyzer.pretokenized:
        filled = offsets[1:] > offsets[:-1]
        return Spans(data, offsets[:-1][filled], offsets[1:][filled]), offsets_of(filled)[rows]
    kinds = token_kinds() if analyzer.pretokenized else word_kinds(analyzer, data[offsets[0] : offsets[-1]])
    longest = len(data) if analyzer.pretokenized else LONGEST_WORD
    # A word and its separator take two bytes or more, and so does a bigram's first character.
    room = (offsets[-1] - offsets[0] + len(texts)) // 2 + 1
    starts, ends, indptr = pooled(room, np.int64), pooled(room, np.int64), np.zeros(len(offsets), np.int64)
    runs = pooled(2 * (np.diff(offsets).max(initial=0) // 2 + 1), np.int64).reshape(-1, 2)
    others = np.flatnonzero(np.diff((kinds[:0x80] > APOSTROPHE) & ~_IS_PLAIN, prepend=0, append=0)).astype(np.uint8)
    padded = data if len(data) >= LANES else np.append(data, np.zeros(LANES, np.uint8))
    count = _scan(padded, offsets, kinds, longest, others, runs, starts, ends, indptr)
    return Spans(data, starts[:count], ends[:count]), indptr[rows] if is_list else indptr


@kernel
def _scan(
    data: Array,
    offsets: Array,
    kinds: Array,
    longest: int,
    others: Array,
    scratch_runs: Array,
    out_starts: Array,
    out_ends: Array,
    out_indptr: Array,
) -> int:
    """Note where each row's words start and end. Returns how many there are.

    SIMD masks cut the row into runs at ASCII separators. A run of ASCII letters and digits is a word as it stands.
    Only a row that has other runs is gone over again, and only those runs are read by character.
    """
    count = 0
    for row in range(len(offsets) - 1):
        first = count
        count, is_plain = _add_runs(data, offsets[row], offsets[row + 1], kinds, others, count, out_starts, out_ends)
        if not is_plain:
            n_runs, count = count - first, first
            for run in range(n_runs):
                scratch_runs[run, 0], scratch_runs[run, 1] = out_starts[first + run], out_ends[first + run]
            for run in range(np.uint64(n_runs)):
                start, end = scratch_runs[run, 0], scratch_runs[run, 1]
                is_word = min(kinds[data[np.uint64(start)]], kinds[data[np.uint64(end - 1)]]) >= LOWER
                if is_word and end - start <= longest and _is_ascii(data, start, end):
                    out_starts[np.uint64(count)], out_ends[np.uint64(count)] = start, end
                    count += 1
                else:
                    count = _add_words(data, start, end, kinds, longest, count, out_starts, out_ends)
        out_indptr[row + 1] = count
    return count


@step
def _add_runs(
    data: Array, start: int, end: int, kinds: Array, others: Array, count: int, out_starts: Array, out_ends: Array
) -> tuple[int, bool]:
    """Add one row's runs, and tell whether all are short and plain. `others` bounds the other ASCII that may join."""
    n_ends, carry, odd = count, np.uint64(0), np.uint64(0)
    for block in range(start, end + 1, LANES):
        at = min(block, len(data) - LANES)
        plain = lanes_between(data, at, 0x30, 0x39) | lanes_between(data, at, 0x41, 0x5A)
        plain |= lanes_between(data, at, 0x61, 0x7A)
        other = lanes_between(data, at, 0x80, 0xFF)
        for bound in range(0, len(others), 2):
            other |= lanes_between(data, at, others[bound], others[bound + 1] - 1)
        in_row = _ALL if end - block >= LANES else (_ONE << np.uint64(end - block)) - _ONE
        shift = np.uint64((block - at) & (LANES - 1))
        inside = (plain | other) >> shift & in_row
        quotes = lanes_between(data, at, _QUOTE, _QUOTE) >> shift & in_row
        while quotes and kinds[_QUOTE] == APOSTROPHE:
            lane = lowest_bit(np.int64(quotes))
            quote, quotes = block + lane, quotes & (quotes - _ONE)
            if quote > start and (data[quote - 1] >= 0x80 or kinds[data[quote - 1]] >= LOWER):
                inside |= np.uint64(_is_contraction(data, quote, quote + 1, end, kinds)) << np.uint64(lane)
        odd |= (other >> shift & in_row) | np.uint64(inside == _ALL)
        after_inside, carry = inside << _ONE | carry, inside >> np.uint64(LANES - 1)
        count = _add_places(inside & ~after_inside, block, count, out_starts)
        n_ends = _add_places(~inside & after_inside, block, n_ends, out_ends)
    return count, odd == 0


@step
def _is_contraction(data: Array, apostrophe: int, at: int, end: int, kinds: Array) -> bool:
    """Whether the apostrophe, which follows a letter and ends at `at`, is that of n't, 'd, 'm, 'll, 're or 've."""
    first = data[at] | _SMALL if at < end else 0
    second = data[at + 1] | _SMALL if at + 1 < end else 0
    is_short = (first == _D) | (first == _M) | (first == _T) & (data[apostrophe - 1] | _SMALL == _N)
    is_long = (first == _L) & (second == _L) | ((first == _R) | (first == _V)) & (second == _E)
    after = at + 1 + is_long
    return (is_short | is_long) and (after == end or read_character(data, after, kinds)[0] < MARK)


@step
def _add_places(mask: Any, first: int, count: int, out: Array) -> int:
    while mask:
        out[np.uint64(count)] = first + lowest_bit(np.int64(mask))
        mask, count = mask & (mask - _ONE), count + 1
    return count


@step
def _is_ascii(data: Array, start: int, end: int) -> bool:
    if end - start < LANES <= len(data) - start:
        return lanes_between(data, start, 0x80, 0xFF) << np.uint64(LANES - (end - start)) == 0
    return _characters_in(data, start, end) == end - start


@step
def _add_words(
    data: Array, at: int, end: int, kinds: Array, longest: int, count: int, out_starts: Array, out_ends: Array
) -> int:
    start = at
    while at < end:
        letter = at
        kind, at = read_character(data, at, kinds)
        if kind >= LOWER:
            word_end, at = _finish_word(data, at, end, kinds)
            out_starts[np.uint64(count)], out_ends[np.uint64(count)] = start, word_end
            count += word_end - start <= longest or _characters_in(data, start, word_end) <= longest
        elif IDEOGRAPH <= kind <= UNSPACED:
            count, at = _add_bigrams(data, letter, end, kinds, count, out_starts, out_ends)
        if kind != SIGN:
            start = at
    return count


@step
def _finish_word(data: Array, at: int, end: int, kinds: Array) -> tuple[int, int]:
    """Where the word ends without its trailing underscores and connectors, and where it ends with them."""
    word_end = at
    while at < end:
        kind, after = read_character(data, at, kinds)
        if kind <= UNSPACED and not (
            kind == APOSTROPHE and at == word_end and _is_contraction(data, at, after, end, kinds)
        ):
            break
        if kind >= MARK or (kind == SIGN and at == word_end):
            word_end = after
        at = after
    return word_end, at


@step
def _characters_in(data: Array, start: int, end: int) -> int:
    count = 0
    for at in range(start, end):
        count += (data[at] & 0xC0) != 0x80
    return count


@step
def _add_bigrams(
    data: Array, start: int, end: int, kinds: Array, count: int, out_starts: Array, out_ends: Array
) -> tuple[int, int]:
    """Add the overlapping pairs of a run in a script without spaces, or a letter that stands alone."""
    first = count
    script, middle = read_letter(data, start, end, kinds)
    while True:
        kind, after = read_letter(data, middle, end, kinds)
        if kind != script:
            break
        out_starts[count], out_ends[count] = start, after
        start, middle, count = middle, after, count + 1
    if count == first:
        out_starts[count], out_ends[count] = start, middle
        count += 1
    return count, middle
