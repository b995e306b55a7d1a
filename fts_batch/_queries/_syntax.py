"""Parsing queries: their quotes, and with ``syntax=True`` their operators.

    token = [+ | -] [field:] (word | word* | word~ | "phrase" | (tokens)) [^weight]

What does not parse is plain text, so no query is an error. Groups do not nest. Parsing takes linear time, since no
search for a closing mark is made twice.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import Spans, gather_strings, offsets_of, spans_of, string_buffers
from fts_batch._runtime import Array, kernel, step
from fts_batch._tables import WEIGHTED_TERMS, Texts

# The kinds of items. A fuzzy word's kind also says the most edits that it may take.
TEXT, PHRASE, PREFIX, ONE_EDIT, TWO_EDITS = range(5)

# The columns of `_Items.table`.
_N_COLUMNS = 6
_START, _END, _KIND, _CLAUSE, _SIGN, _FIELD = range(_N_COLUMNS)
_NO_SIGN = 0
_NONE = -1  # No field, or no clause.

_PLUS, _MINUS = b"+-"
_OPEN, _CLOSE = b"()"
_COLON = ord(":")
_QUOTE = ord('"')
_STAR = ord("*")
_TILDE = ord("~")
_CARET = ord("^")
_POINT = ord(".")
_ZERO = ord("0")
_SPACE = ord(" ")  # Any lower byte counts as a space too.
_UPPER_A, _UPPER_Z = b"AZ"
_LOWER_CASE_BIT = 0x20
# In UTF-8, the lowest first byte of a character of two bytes, and of three.
_LEAD_OF_TWO = 0xC2
_LEAD_OF_THREE = 0xE0

_OTHER_QUOTES = "«»「」『』｢｣〝〞\u201c\u201d\u201e\u201f\u2039\u203a\uff02"
_OTHER_SPACES = "\u00a0\u202f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))

# A number beyond either limit is no weight, but plain text.
_LARGEST_WEIGHT = 1e6
_MOST_DIGITS = 15


class QueryPhrases(NamedTuple):
    """Query q's phrases are ``texts[indptr[q]:indptr[q + 1]]``."""

    texts: Texts
    indptr: Array


class Syntax(NamedTuple):
    """Parsed queries. Query q has the items ``indptr[q]:indptr[q + 1]``, and the other arrays have an entry for each.

    An item is a word with its operators, a phrase, or a run of plain words.
    """

    indptr: Array
    texts: pa.LargeStringArray  # Without their operators.
    kinds: Array
    clauses: Array  # Items with the same number are the options of one clause. Negative if the item only scores.
    is_forbidden: Array
    fields: Array  # A place in `field_names`, or -1.
    weights: Array
    field_names: list[str]

    def plain(self) -> pa.LargeStringArray:
        """Each query without its operators and its forbidden items."""
        is_kept = ~self.is_forbidden
        return _joined(pa.LargeListArray.from_arrays(offsets_of(is_kept)[self.indptr], self.texts.filter(is_kept)))

    def phrases(self) -> QueryPhrases:
        """Each query's phrases, other than the forbidden ones."""
        is_kept = (self.kinds == PHRASE) & ~self.is_forbidden
        return QueryPhrases(self.texts.filter(is_kept), offsets_of(is_kept)[self.indptr])

    def is_scored_in_full(self) -> Array:
        """Whether the words that each item leaves in `plain` are scored as they stand, with a weight of 1 or more."""
        return self.is_forbidden | ((self.kinds <= PHRASE) & (self.weights >= 1))


def parse_syntax(queries: Texts, fields: list[str]) -> Syntax:
    """Parse the whole syntax, for ``syntax=True``. `fields` are the names that may stand before a colon."""
    if not isinstance(queries, pa.LargeStringArray):
        raise TypeError(
            "syntax=True reads operators in text, but the queries are lists or weighted terms. Leave it out."
        )
    return _parse(queries, fields)


def parse_quotes(queries: Texts) -> Syntax:
    """Parse only the quotes, for ``phrases="quoted"``. The items of a list are read as one text."""
    return _parse(_joined(queries) if isinstance(queries, pa.LargeListArray) else queries, None)


def texts_to_score(queries: Texts, phrases: str | None) -> Texts:
    """The queries as they are to be scored. With ``phrases="quoted"``, their quotes become spaces."""
    if phrases is None:
        return queries
    require_word_order(queries, "A phrase search")
    if phrases == "quoted" and isinstance(queries, pa.LargeStringArray):
        return parse_quotes(queries).plain()
    return queries


def require_word_order(queries: Texts, what: str) -> Texts:
    """The queries, after checking that their words have an order. `what` names the feature that needs one."""
    if queries.type == WEIGHTED_TERMS:
        raise ValueError(f"{what} cannot work on weighted terms, which have no order. Pass the queries as text.")
    return queries


def _joined(lists: pa.LargeListArray) -> pa.LargeStringArray:
    return pc.binary_join(lists, pa.scalar(" ", pa.large_string()))


class _Items(NamedTuple):
    """What the kernel writes."""

    indptr: Array  # (n_queries + 1,)
    table: Array  # (room, _N_COLUMNS)
    weights: Array  # (room,)


class _Token(NamedTuple):
    """One word or phrase with its operators. Its text, without them, is the bytes ``start:end``."""

    start: int
    end: int
    kind: int
    sign: int  # _PLUS, _MINUS or _NO_SIGN.
    field: int
    weight: float


class _Group(NamedTuple):
    """The tokens between brackets, which are the bytes ``start:end``, and the operators that they inherit."""

    start: int
    end: int
    after: int  # Where the query goes on, past the closing bracket and any weight.
    clause: int
    sign: int
    field: int
    weight: float


def _parse(queries: pa.LargeStringArray, fields: list[str] | None) -> Syntax:
    """With None for `fields`, quotes are the only operator."""
    data, offsets = string_buffers(queries)
    marked = _with_ascii_marks(data)
    if fields is None:
        names = None
        room = np.count_nonzero(marked == _QUOTE) + len(queries)  # Each quote starts one more item.
    else:
        names = spans_of(pa.array(fields, pa.large_string()))
        room = (offsets[-1] - offsets[0]) // 2 + len(queries)  # An item and its separator take two bytes or more.
    items = _Items(
        indptr=np.zeros(len(offsets), np.int64), table=np.empty((room, _N_COLUMNS), np.int64), weights=np.empty(room)
    )
    _parse_queries(marked, offsets, names, items)

    n_items = items.indptr[-1]
    columns = items.table[:n_items].T.copy()
    return Syntax(
        indptr=items.indptr,
        texts=gather_strings(Spans(data, columns[_START], columns[_END])),
        kinds=columns[_KIND],
        clauses=columns[_CLAUSE],
        is_forbidden=columns[_SIGN] == _MINUS,
        fields=columns[_FIELD],
        weights=items.weights[:n_items].copy(),
        field_names=fields or [],
    )


def _with_ascii_marks(data: Array) -> Array:
    """A copy of UTF-8 bytes in which the parser need look only for ASCII marks. Every byte keeps its offset.

    Each byte of a Unicode space becomes an ASCII space, and the first byte of a Unicode quote becomes an ASCII quote.
    Two zeros are added, so that it is always safe to look ahead.
    """
    marked = np.append(data, np.zeros(2, np.uint8))
    leads = np.flatnonzero(data >= _LEAD_OF_TWO)
    has_third_byte = data[leads] >= _LEAD_OF_THREE
    first, second, third = (marked[leads + offset].astype(np.int64) for offset in range(3))
    characters = first | (second << 8) | ((third * has_third_byte) << 16)

    def is_one_of(marks: str) -> Array:
        return np.isin(characters, [int.from_bytes(mark.encode(), "little") for mark in marks])

    marked[leads[is_one_of(_OTHER_QUOTES)]] = _QUOTE
    is_space = is_one_of(_OTHER_SPACES)
    marked[leads[is_space]] = _SPACE
    marked[leads[is_space] + 1] = _SPACE
    marked[leads[is_space & has_third_byte] + 2] = _SPACE
    return marked


@kernel
def _parse_queries(data: Array, offsets: Array, field_names: Spans | None, out: _Items) -> None:
    """Query q is ``data[offsets[q]:offsets[q + 1]]``. numba compiles only the branch that `field_names` selects."""
    n_items = 0
    for query in range(len(offsets) - 1):
        if field_names is None:
            n_items = _split_at_quotes(data, offsets[query], offsets[query + 1], n_items, out)
        else:
            n_items = _parse_operators(data, offsets[query], offsets[query + 1], field_names, n_items, out)
        out.indptr[query + 1] = n_items


@step
def _split_at_quotes(data: Array, start: int, end: int, n_items: int, out: _Items) -> int:
    """Add one query's texts and phrases in turn, and return the new number of items. Any quote may open a phrase."""
    no_group = _no_group(start, end)
    at = start
    while True:
        opening = _find(data, at, end, _QUOTE)
        _write_item(_bare_token(at, opening, TEXT), _NONE, no_group, n_items, out)
        n_items += 1
        if opening == end:
            return n_items
        phrase_start, closing, at = _quoted_at(data, opening, end)
        if closing == end:  # The quote is unpaired, so what follows is plain text.
            at = phrase_start
        else:
            _write_item(_bare_token(phrase_start, closing, PHRASE), n_items, no_group, n_items, out)
            n_items += 1


@step
def _parse_operators(data: Array, start: int, end: int, field_names: Spans, n_items: int, out: _Items) -> int:
    """Add one query's items, and return the new number of items. A clause is named by the item that starts it."""
    no_group = _no_group(start, end)
    group = no_group
    next_close = -1  # Remembered, so that many opening brackets do not each search the rest of the query.
    follows_plain_word = False
    at = start
    while at < end:
        if at == group.end:
            at = group.after
            group = no_group
            continue
        if data[at] <= _SPACE:
            at += 1
            continue
        is_in_group = group.end < end

        # Operators count only at the start of a token, and not straight after a phrase or a group.
        takes_operators = at == group.start or data[at - 1] <= _SPACE or _is_unicode_quote(data, at)
        sign = _NO_SIGN
        field = _NONE
        operand = at
        if takes_operators:
            sign, operand = _sign_at(data, at, group.end)
            field, operand = _field_at(data, operand, group.end, field_names)

        # Brackets make a group only if they are closed and have an operator.
        if takes_operators and data[operand] == _OPEN and not is_in_group:
            if next_close <= operand:
                next_close = _find(data, operand, end, _CLOSE)
            weight, after = _weight_at(data, next_close + 1, end)
            has_sign_or_field = operand > at
            has_weight = after > next_close + 1
            if next_close < end and (has_sign_or_field or has_weight):
                group = _Group(
                    start=operand + 1,
                    end=next_close,
                    after=after,
                    clause=n_items if has_sign_or_field else _NONE,
                    sign=sign,
                    field=field,
                    weight=weight,
                )
                at = group.start
                follows_plain_word = False
                continue

        token, at = _token_at(data, at, operand, group.end, takes_operators, sign, field)
        clause = _clause_of(token, group, n_items)
        is_plain_word = clause == _NONE and token.kind == TEXT and token.weight == 1 and not is_in_group
        if is_plain_word and follows_plain_word:
            out.table[n_items - 1, _END] = token.end
        else:
            _write_item(token, clause, group, n_items, out)
            n_items += 1
        follows_plain_word = is_plain_word
    return n_items


@step
def _no_group(start: int, end: int) -> _Group:
    """The whole query, as a group that has no operators."""
    return _Group(start=start, end=end, after=end, clause=_NONE, sign=_NO_SIGN, field=_NONE, weight=1.0)


@step
def _bare_token(start: int, end: int, kind: int) -> _Token:
    return _Token(start=start, end=end, kind=kind, sign=_NO_SIGN, field=_NONE, weight=1.0)


@step
def _token_at(
    data: Array, at: int, operand: int, end: int, takes_operators: bool, sign: int, field: int
) -> tuple[_Token, int]:
    """The token that starts at `at`, and where it stops. Its `sign` and `field` are the bytes ``at:operand``."""
    stop = _token_end(data, at, end)
    if stop <= operand:  # The field's name has a space, or the operand starts with a Unicode quote.
        stop = _token_end(data, operand, end)
    if takes_operators and data[operand] == _QUOTE:
        phrase_start, closing, after = _quoted_at(data, operand, end)
        if closing < end:
            weight, stop = _weight_at(data, after, end)
            return _Token(start=phrase_start, end=closing, kind=PHRASE, sign=sign, field=field, weight=weight), stop
    elif takes_operators and data[operand] != _OPEN:
        word_end, kind, weight = _word_at(data, operand, stop)
        return _Token(start=operand, end=word_end, kind=kind, sign=sign, field=field, weight=weight), stop
    # A quote or a bracket that opens nothing is plain text, along with any sign and field before it.
    return _bare_token(at, stop, TEXT), stop


@step
def _clause_of(token: _Token, group: _Group, item: int) -> int:
    """A sign takes a token out of its group's clause, but a field or quotes do not."""
    if group.clause != _NONE and token.sign == _NO_SIGN:
        return group.clause
    if token.sign != _NO_SIGN or token.field != _NONE or token.kind == PHRASE:
        return item
    return _NONE


@step
def _write_item(token: _Token, clause: int, group: _Group, item: int, out: _Items) -> None:
    has_own_sign = token.sign != _NO_SIGN
    out.table[item, _START] = token.start
    out.table[item, _END] = token.end
    out.table[item, _KIND] = token.kind
    # The same item starts both clauses of "+(-oak elm)", so a clause from a token's own sign gets an odd number.
    out.table[item, _CLAUSE] = 2 * clause + has_own_sign
    out.table[item, _SIGN] = token.sign if has_own_sign else group.sign
    out.table[item, _FIELD] = token.field if token.field != _NONE else group.field
    out.weights[item] = token.weight * group.weight


@step
def _sign_at(data: Array, at: int, end: int) -> tuple[int, int]:
    """The sign at `at`, and where its operand starts. It is no sign if a space or another sign follows."""
    if _is_sign(data[at]) and at + 1 < end and data[at + 1] > _SPACE and not _is_sign(data[at + 1]):
        return int(data[at]), at + 1
    return _NO_SIGN, at


@step
def _field_at(data: Array, at: int, end: int, names: Spans) -> tuple[int, int]:
    """The field whose name and a colon stand at `at`, and where its operand starts.

    Letter case matters only to choose between names that differ in nothing else.
    """
    found = _NONE
    operand = at
    for field in range(len(names.starts)):
        name = names.data[names.starts[field] : names.ends[field]]
        colon = at + len(name)
        if not (colon + 1 < end and data[colon] == _COLON and data[colon + 1] > _SPACE):
            continue
        is_equal = True
        is_equal_ignoring_case = True
        for offset in range(len(name)):
            is_equal &= data[at + offset] == name[offset]
            is_equal_ignoring_case &= _lower_case(data[at + offset]) == _lower_case(name[offset])
        if is_equal or (is_equal_ignoring_case and found == _NONE):
            found = field
            operand = colon + 1
    return found, operand


@step
def _quoted_at(data: Array, opening: int, end: int) -> tuple[int, int, int]:
    """Where the quoted text starts, where its closing quote stands (`end` if it has none), and where that ends."""
    closing = _find(data, opening + 1, end, _QUOTE)
    return _character_end(data, opening, end), closing, _character_end(data, closing, end)


@step
def _word_at(data: Array, start: int, stop: int) -> tuple[int, int, float]:
    """Where the word in ``data[start:stop]`` ends without its operators, its kind and its weight."""
    caret = _find(data, start + 1, stop, _CARET)
    weight, weight_end = _weight_at(data, caret, stop)
    end = caret if weight_end == stop else stop
    size = end - start
    if size > 1 and data[end - 1] == _STAR:
        return end - 1, PREFIX, weight
    if size > 1 and data[end - 1] == _TILDE:
        return end - 1, TWO_EDITS, weight
    if size > 2 and data[end - 2] == _TILDE:
        n_edits = data[end - 1] - _ZERO
        if n_edits == 1:
            return end - 2, ONE_EDIT, weight
        if n_edits == 2:
            return end - 2, TWO_EDITS, weight
    return end, TEXT, weight


@step
def _weight_at(data: Array, start: int, end: int) -> tuple[float, int]:
    """The number after a caret at `start` and where it ends, if it ends the token. Otherwise 1 and `start`."""
    digits = 0.0
    n_digits = 0
    divisor = 1.0
    has_point = False
    at = start + 1
    while at < end and n_digits < _MOST_DIGITS:
        digit = data[at] - _ZERO
        if 0 <= digit <= 9:
            digits = 10 * digits + digit
            n_digits += 1
            if has_point:
                divisor *= 10
        elif data[at] == _POINT and not has_point:
            has_point = True
        else:
            break
        at += 1
    if n_digits == 0 or data[start] != _CARET:
        return 1.0, start
    weight = digits / divisor
    ends_token = at == end or data[at] <= _SPACE
    return (weight, at) if ends_token and weight <= _LARGEST_WEIGHT else (1.0, start)


@step
def _token_end(data: Array, at: int, end: int) -> int:
    at += 1
    while at < end and data[at] > _SPACE and not _is_unicode_quote(data, at):
        at += 1
    return at


@step
def _character_end(data: Array, at: int, end: int) -> int:
    at += 1
    while at < end and _is_continuation(data[at]):
        at += 1
    return at


@step
def _find(data: Array, at: int, end: int, byte: int) -> int:
    """The first offset from `at` on that has the byte, or else `end`."""
    while at < end and data[at] != byte:
        at += 1
    return at


@step
def _is_unicode_quote(data: Array, at: int) -> bool:
    """Such a quote starts a token even with no space before it, since some scripts are written without spaces."""
    return data[at] == _QUOTE and _is_continuation(data[at + 1])


@step
def _is_continuation(byte: int) -> bool:
    """Whether a byte of UTF-8 lies inside a character, and does not start one."""
    return byte >> 6 == 0b10


@step
def _is_sign(byte: int) -> bool:
    return (byte == _PLUS) | (byte == _MINUS)


@step
def _lower_case(byte: int) -> int:
    return byte | _LOWER_CASE_BIT * (_UPPER_A <= byte <= _UPPER_Z)
