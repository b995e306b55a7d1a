"""Finding the words of a text, as written."""

import numpy as np
import pyarrow as pa

from fts_batch._arrays import Spans, buffers, offsets_of
from fts_batch._runtime import Array, kernel, step
from fts_batch._tables import Texts
from fts_batch.text._characters import (
    IDEOGRAPH,
    LOWER,
    MARK,
    SEPARATOR,
    read_character,
    read_letter,
    token_kinds,
    word_kinds,
)
from fts_batch.text._options import Options

_LONGEST_WORD = 255


def find_words(texts: Texts, analyzer: Options) -> tuple[Spans, Array]:
    """Every word of `texts` in order, and the offsets of each row's words among them."""
    if is_list := isinstance(texts, pa.LargeListArray):
        rows = texts.offsets.to_numpy()
        rows, texts = rows - rows[0], texts.flatten()
    texts.validate(full=True)  # The kernel trusts its UTF-8.
    data, offsets = buffers(texts)
    if is_list and analyzer.pretokenized:
        filled = offsets[1:] > offsets[:-1]
        return Spans(data, offsets[:-1][filled], offsets[1:][filled]), offsets_of(filled)[rows]
    kinds = token_kinds() if analyzer.pretokenized else word_kinds(analyzer.connectors, data[offsets[0] : offsets[-1]])
    longest = len(data) if analyzer.pretokenized else _LONGEST_WORD
    # A word and its separator take two bytes or more, and so does a bigram's first character.
    room = (offsets[-1] - offsets[0] + len(texts)) // 2 + 1
    starts, ends, indptr = (
        np.empty(room, np.int64),
        np.empty(room, np.int64),
        np.zeros(len(offsets), np.int64),
    )
    in_run = np.append(kinds[:0x80] != SEPARATOR, [True] * 0x80).view(np.uint8)
    edges = np.empty(np.diff(offsets).max(initial=0) + 1, np.uint32)
    count = _scan(data, offsets, kinds, longest, in_run, edges, starts, ends, indptr)
    return Spans(data, starts[:count], ends[:count]), indptr[rows] if is_list else indptr


@kernel
def _scan(
    data: Array,
    offsets: Array,
    kinds: Array,
    longest: int,
    in_run: Array,
    scratch_edges: Array,
    out_starts: Array,
    out_ends: Array,
    out_indptr: Array,
) -> int:
    """Note where each row's words start and end. Returns how many there are.

    A pass without branches cuts the row at ASCII separators. Nearly every run between them is one word as it
    stands; only the others are read by character.
    """
    count = 0
    for row in range(len(offsets) - 1):
        first, text = offsets[row], data[offsets[row] : offsets[row + 1]]
        n_edges, seen = _find_edges(text, in_run, scratch_edges)
        for edge in range(np.uint64(n_edges >> 1)):
            start, end = first + scratch_edges[edge + edge], first + scratch_edges[edge + edge + np.uint64(1)]
            is_word = min(kinds[data[np.uint64(start)]], kinds[data[np.uint64(end - 1)]]) >= LOWER
            if is_word and end - start <= longest and (seen < 0x80 or _is_ascii(data[start:end])):
                out_starts[np.uint64(count)], out_ends[np.uint64(count)] = start, end
                count += 1
            else:
                count = _add_words(data, start, end, kinds, longest, count, out_starts, out_ends)
        out_indptr[row + 1] = count
    return count


@step
def _find_edges(text: Array, in_run: Array, out: Array) -> tuple[int, int]:
    """Where runs start and end, in turn. Returns the number of edges, and all the bytes or-ed together."""
    n_edges = inside = seen = 0
    for at in range(len(text)):
        out[np.uint64(n_edges)] = at
        n_edges += in_run[text[at]] ^ inside
        inside, seen = in_run[text[at]] & 1, seen | text[at]
    out[n_edges] = len(text)
    return n_edges + inside, seen


@step
def _is_ascii(text: Array) -> bool:
    at = 0
    while at < len(text) and text[np.uint64(at)] < 0x80:
        at += 1
    return at == len(text)


@step
def _add_words(
    data: Array, at: int, end: int, kinds: Array, longest: int, count: int, out_starts: Array, out_ends: Array
) -> int:
    while at < end:
        start = at
        kind, at = read_character(data, at, kinds)
        if kind >= LOWER:
            word_end, at = _finish_word(data, at, end, kinds)
            out_starts[np.uint64(count)], out_ends[np.uint64(count)] = start, word_end
            count += word_end - start <= longest or _characters_in(data, start, word_end) <= longest
        elif kind == IDEOGRAPH:
            count, at = _add_bigrams(data, start, end, kinds, count, out_starts, out_ends)
    return count


@step
def _finish_word(data: Array, at: int, end: int, kinds: Array) -> tuple[int, int]:
    """Where the word ends without its trailing underscores and connectors, and where it ends with them."""
    word_end = at
    while at < end:
        kind, after = read_character(data, at, kinds)
        if kind <= IDEOGRAPH:
            break
        at = after
        if kind >= MARK:
            word_end = at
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
    """Add the overlapping pairs of a run of ideographs, or the ideograph itself if it stands alone."""
    first = count
    middle = read_letter(data, start, end, kinds)[1]
    while True:
        kind, after = read_letter(data, middle, end, kinds)
        if kind != IDEOGRAPH:
            break
        out_starts[count], out_ends[count] = start, after
        start, middle, count = middle, after, count + 1
    if count == first:
        out_starts[count], out_ends[count] = start, middle
        count += 1
    return count, middle
