"""Splitting words at underscores and CamelCase boundaries."""

from typing import NamedTuple

import numpy as np

from fts_batch._arrays import Spans
from fts_batch._runtime import LANES, Array, kernel, lanes_between, step
from fts_batch.text._characters import (
    CONNECTOR,
    DIGIT,
    LOWER,
    SIGN,
    UNDERSCORE,
    UPPER,
    is_sign,
    piece_kinds,
    read_letter,
)
from fts_batch.text._options import Options

# A token is the whole word, one of the smallest pieces that together make it up, or a part that does neither.
WHOLE, PART, PIECE = range(3)

_PLURAL = ord("s")


class _Tokens(NamedTuple):
    starts: Array
    ends: Array
    roles: Array


def split_compounds(words: Spans, analyzer: Options) -> tuple[Spans, Array, Array]:
    """Each word followed by its parts and pieces; the role of each; and the offsets of each word's tokens."""
    room = len(words.starts) + 2 * int((words.ends - words.starts).sum())
    tokens = _Tokens(np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room, np.uint8))
    indptr = np.zeros(len(words.starts) + 1, np.int64)
    inner_sign = None  # Then the code for signs is not compiled.
    if any(map(is_sign, analyzer.connectors)):
        inner_sign = UNDERSCORE if analyzer.split_connectors else CONNECTOR
    count = _split(words, piece_kinds(analyzer, words.data), inner_sign, tokens, indptr)
    return Spans(words.data, tokens.starts[:count], tokens.ends[:count]), tokens.roles[:count], indptr


@kernel
def _split(words: Spans, kinds: Array, inner_sign: int | None, out: _Tokens, out_indptr: Array) -> int:
    count = 0
    for word in range(len(words.starts)):
        at, end = words.starts[word], words.ends[word]
        count = _add(out, count, at, end, WHOLE)
        at = end if _is_lower(words.data, at, end) else at
        while at < end:
            start, stop, at = _next_run(words.data, at, end, kinds, inner_sign, UNDERSCORE)
            is_part = start < stop and stop - start < end - words.starts[word]
            if is_part:
                count = _add(out, count, start, stop, PIECE)
            before = count
            while start < stop:
                stretch, stretch_end, start = _next_run(words.data, start, stop, kinds, inner_sign, CONNECTOR)
                count = _add_camel_pieces(words.data, stretch, stretch_end, kinds, out, count)
            if is_part and count > before:
                out.roles[before - 1] = PART
        out_indptr[word + 1] = count
    return count


@step
def _is_lower(data: Array, start: int, end: int) -> bool:
    """A quick test that passes most words, which have only small ASCII letters after the first."""
    if not end - start < LANES <= len(data) - start:
        return False
    return ~lanes_between(data, start, 0x61, 0x7A) >> np.uint64(1) & np.uint64((1 << end - start - 1) - 1) == 0


@step
def _add(out: _Tokens, count: int, start: int, end: int, role: int) -> int:
    out.starts[count], out.ends[count], out.roles[count] = start, end, role
    return count + 1


@step
def _next_run(
    data: Array, at: int, end: int, kinds: Array, inner_sign: int | None, divider: int
) -> tuple[int, int, int]:
    """The text up to the next `divider`, without connectors at its ends, and where to go on from.

    Signs between letters are of the kind `inner_sign`. Others are part of the text.
    """
    start = stop = at
    while at < end:
        kind, at = read_letter(data, at, end, kinds)
        if inner_sign is not None and kind == SIGN:
            following, after = read_letter(data, at, end, kinds)
            while following == SIGN:
                at = after
                following, after = read_letter(data, at, end, kinds)
            kind = inner_sign if start < stop and following >= LOWER else SIGN
        if kind == divider:
            break
        if kind != CONNECTOR:
            stop = at
        elif start == stop:
            start = stop = at
    return start, stop, at


@step
def _add_camel_pieces(data: Array, start: int, end: int, kinds: Array, out: _Tokens, count: int) -> int:
    """Add the pieces of a stretch, if it has a boundary."""
    piece = start
    previous, at = read_letter(data, start, end, kinds)
    while at < end:
        kind, after = read_letter(data, at, end, kinds)
        if kind == UPPER and (
            previous in (LOWER, DIGIT) or (previous == UPPER and _goes_on_as_word(data, after, end, kinds))
        ):
            count = _add(out, count, piece, at, PIECE)
            piece = at
        previous, at = kind, after
    return _add(out, count, piece, end, PIECE) if piece > start else count


@step
def _goes_on_as_word(data: Array, at: int, end: int, kinds: Array) -> bool:
    """Whether lower-case letters follow, other than the lone "s" of a plural such as ``ARNs``."""
    kind, after = read_letter(data, at, end, kinds)
    if kind != LOWER:
        return False
    return data[at] != _PLURAL or after > at + 1 or read_letter(data, after, end, kinds)[0] == LOWER
