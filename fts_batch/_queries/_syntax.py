"""Reading the operators of queries. What does not parse is plain text, so nothing is an error.

    token = [+ | -] [field:] (word | word* | word~ | "phrase" | (tokens)) [^weight]

Groups do not nest. Time is linear, since no search for a closing mark is made twice.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import Spans, buffers, gather, offsets_of, spans_of
from fts_batch._runtime import Array, kernel, step
from fts_batch._tables import Texts

# The kinds of items. A fuzzy word's kind also says the most edits that it may take.
TEXT, PHRASE, PREFIX, ONE_EDIT, TWO_EDITS = range(5)
_START, _END, _KIND, _CLAUSE, _SIGN, _FIELD = range(6)
_PLUS, _MINUS, _COLON, _QUOTE, _OPEN, _CLOSE, _STAR, _TILDE, _CARET, _POINT, _SPACE, _ZERO = b'+-:"()*~^. 0'
QUOTES = "«»「」『』｢｣〝〞" + "".join(map(chr, (0x201C, 0x201D, 0x201E, 0x201F, 0x2039, 0x203A, 0xFF02)))
_SPACES = "\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}" + "".join(map(chr, range(0x2000, 0x200B)))
_LARGEST_WEIGHT, _MOST_DIGITS = 1e6, 15


class Syntax(NamedTuple):
    """Query q has the items ``indptr[q]:indptr[q + 1]``. Plain words that stand together are one item."""

    indptr: Array
    texts: pa.LargeStringArray  # Without their operators.
    kinds: Array
    clauses: Array  # A hit must meet, or must not meet, one of the items that share a number. Others' is negative.
    is_forbidden: Array
    fields: Array  # A place in `names`, or -1.
    weights: Array
    names: list[str]

    def count_in_full(self) -> Array:
        """Whether each item's words, as they stand in `plain`, have at least their usual weight."""
        return self.is_forbidden | ((self.kinds <= PHRASE) & (self.weights >= 1))

    def plain(self) -> pa.LargeStringArray:
        """Each query without its operators and what it forbids."""
        lists = pa.LargeListArray.from_arrays(
            offsets_of(~self.is_forbidden)[self.indptr], self.texts.filter(~self.is_forbidden)
        )
        return pc.binary_join(lists, pa.scalar(" ", pa.large_string()))


class _Items(NamedTuple):
    table: Array
    weights: Array
    indptr: Array


def parsed(queries: Texts, fields: list[str]) -> Syntax:
    if not isinstance(queries, pa.LargeStringArray):
        raise TypeError(
            "syntax=True reads operators in text, but the queries are lists or weighted terms. Leave it out."
        )
    data, offsets = buffers(queries)
    room = (offsets[-1] - offsets[0]) // 2 + len(queries)
    out = _Items(np.empty((room, 6), np.int64), np.empty(room), np.zeros(len(offsets), np.int64))
    _parse(_in_ascii(data), offsets, spans_of(pa.array(fields, pa.large_string())), out)
    starts, ends, kinds, clauses, signs, numbers = out.table[: out.indptr[-1]].T.copy()
    texts, weights = gather(Spans(data, starts, ends)), out.weights[: len(starts)].copy()
    return Syntax(out.indptr, texts, kinds, clauses, signs == _MINUS, numbers, weights, fields)


def _in_ascii(data: Array) -> Array:
    """A copy of the same length. Every byte of a space is an ASCII space, and the first of a quote an ASCII quote."""
    copy, leads = np.append(data, np.zeros(2, np.uint8)), np.flatnonzero(data >= 0xC2)
    is_long = copy[leads] >= 0xE0
    codes = (
        sum(copy[leads + at].astype(np.int64) << 8 * at for at in (0, 1))
        | copy[leads + 2].astype(np.int64) * is_long << 16
    )
    is_quote, is_space = (
        np.isin(codes, [int.from_bytes(mark.encode(), "little") for mark in marks]) for marks in (QUOTES, _SPACES)
    )
    copy[leads[is_quote]] = _QUOTE
    copy[leads[is_space]] = copy[leads[is_space] + 1] = copy[leads[is_space & is_long] + 2] = _SPACE
    return copy


@kernel
def _parse(data: Array, offsets: Array, names: Spans, out: _Items) -> None:
    count = 0
    for row in range(len(offsets) - 1):
        at, end, closing, is_plain = offsets[row], offsets[row + 1], -1, False
        # While a group is open: where its tokens start and end, where the text goes on, and what it gives them.
        opening, limit, after, group, group_sign, group_field, group_weight = at, end, -1, -1, 0, -1, 1.0
        while at < end:
            if at == limit:
                at, limit, after, group, group_sign, group_field, group_weight = after, end, -1, -1, 0, -1, 1.0
                continue
            if data[at] <= _SPACE:
                at += 1
                continue
            token, stop, sign, field, kind = at, _token_end(data, at, limit), 0, -1, TEXT
            is_fresh = at == opening or data[at - 1] <= _SPACE or _is_wide_quote(data, at)
            if (
                is_fresh
                and _is_sign(data[at])
                and at + 1 < limit
                and data[at + 1] > _SPACE
                and not _is_sign(data[at + 1])
            ):
                sign, at = data[at], at + 1
            if is_fresh:
                field, at = _field_at(data, at, limit, names)
                stop = stop if at < stop else _token_end(data, at, limit)
            if is_fresh and data[at] == _OPEN and after < 0:
                closing = closing if closing > at else _find(data, at, end, _CLOSE)
                weight, behind = _weight_at(data, closing + 1, end)
                if closing < end and (at > token or behind > closing + 1):
                    opening, limit, after, group = at + 1, closing, behind, count if at > token else -1
                    at, group_sign, group_field, group_weight, is_plain = at + 1, sign, field, weight, False
                    continue

            start, last, weight = token, stop, 1.0
            mark = _find(data, at + 1, limit, _QUOTE) if is_fresh and data[at] == _QUOTE else limit
            if mark < limit:
                start, last, kind = _past(data, at, limit), mark, PHRASE
                weight, stop = _weight_at(data, _past(data, mark, limit), limit)
            elif is_fresh and data[at] != _QUOTE and data[at] != _OPEN:
                start, (last, kind, weight) = at, _word_at(data, at, stop)
            else:
                sign, field = 0, -1

            # An item's own operator takes it out of its group's clause. A field in a signed group does not.
            clause = group if group >= 0 and not sign else count if sign or field >= 0 or kind == PHRASE else -1
            was_plain, is_plain = is_plain, clause < 0 and kind == TEXT and weight == 1 and after < 0
            if was_plain and is_plain:
                out.table[count - 1, _END] = last
            else:
                item, out.weights[count], count = out.table[count], weight * group_weight, count + 1
                item[_START], item[_END], item[_KIND], item[_CLAUSE] = start, last, kind, 2 * clause + (sign > 0)
                item[_SIGN], item[_FIELD] = sign or group_sign, field if field >= 0 else group_field
            at = stop
        out.indptr[row + 1] = count


@step
def _is_sign(byte: int) -> bool:
    return (byte == _PLUS) | (byte == _MINUS)


@step
def _is_wide_quote(data: Array, at: int) -> bool:
    """Those of scripts without spaces may open a phrase in the middle of a token."""
    return data[at] == _QUOTE and data[at + 1] >> 6 == 2


@step
def _past(data: Array, at: int, end: int) -> int:
    at += 1
    while at < end and data[at] >> 6 == 2:
        at += 1
    return at


@step
def _find(data: Array, at: int, end: int, byte: int) -> int:
    while at < end and data[at] != byte:
        at += 1
    return at


@step
def _token_end(data: Array, at: int, end: int) -> int:
    at += 1
    while at < end and data[at] > _SPACE and not _is_wide_quote(data, at):
        at += 1
    return at


@step
def _field_at(data: Array, at: int, end: int, names: Spans) -> tuple[int, int]:
    """The field whose name and a colon stand at `at`, best in that letter case, and where what it applies to starts."""
    found, after = -1, at
    for field in range(len(names.starts)):
        name, is_same = names.data[names.starts[field] : names.ends[field]], True
        colon = at + len(name)
        is_alike = colon + 1 < end and data[colon] == _COLON and data[colon + 1] > _SPACE
        for place in range(len(name) if is_alike else 0):
            is_same &= data[at + place] == name[place]
            is_alike &= _lower(data[at + place]) == _lower(name[place])
        if is_alike and (is_same or found < 0):
            found, after = field, colon + 1
    return found, after


@step
def _lower(byte: int) -> int:
    return byte | 0x20 * (0x41 <= byte <= 0x5A)


@step
def _word_at(data: Array, start: int, stop: int) -> tuple[int, int, float]:
    """Where the word ends without its operators, its kind and its weight."""
    caret = _find(data, start + 1, stop, _CARET)
    weight, after = _weight_at(data, caret, stop)
    end = caret if after == stop else stop
    if end - start > 1 and data[end - 1] == _STAR:
        return end - 1, PREFIX, weight
    if end - start > 1 and data[end - 1] == _TILDE:
        return end - 1, TWO_EDITS, weight
    if end - start > 2 and data[end - 2] == _TILDE and 1 <= data[end - 1] - _ZERO <= 2:
        return end - 2, ONE_EDIT + (data[end - 1] - _ZERO == 2), weight
    return end, TEXT, weight


@step
def _weight_at(data: Array, start: int, end: int) -> tuple[float, int]:
    """The number after a caret at `start` and where it ends, if it ends the token. Otherwise 1 and `start`."""
    at, digits, n_digits, scale = start + 1, 0.0, 0, 0.0
    while at < end and n_digits < _MOST_DIGITS and (0 <= data[at] - _ZERO <= 9 or (data[at] == _POINT and scale == 0)):
        if data[at] == _POINT:
            scale = 1.0
        else:
            digits, n_digits, scale = 10 * digits + (data[at] - _ZERO), n_digits + 1, 10 * scale
        at += 1
    weight = digits / max(scale, 1.0)
    is_weight = (
        n_digits > 0 and data[start] == _CARET and (at == end or data[at] <= _SPACE) and weight <= _LARGEST_WEIGHT
    )
    return (weight, at) if is_weight else (1.0, start)
