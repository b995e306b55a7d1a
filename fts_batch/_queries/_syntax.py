"""Parsing queries: their quotes, and with ``syntax=True`` their operators.

    sequence = {chain}
    chain    = operand {(AND | OR | NOT) operand}
    operand  = [NOT] [+ | -] [field:] (word | word* | word~ | "phrase"[~slop | *] | (sequence)) [^weight]

What does not parse is plain text, so no query is an error. Parsing takes linear time, since no search for a closing
mark is made twice. `_clauses.py` says what the result means.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import Spans, gather_strings, offsets_of, spans_of, string_buffers
from fts_batch._runtime import Array, kernel, routine, step
from fts_batch._tables import WEIGHTED_TERMS, Texts
from fts_batch.index import IndexReader

# The kinds of items. The last word of a `PREFIX` is one, and a fuzzy word's kind says the most edits that it may take.
BRACKETS, TEXT, PREFIX, ONE_EDIT, TWO_EDITS = range(5)
# The kinds of tokens that become no item. The last three also say how an item is joined to the one before it.
_SKIPPED, _CLOSING, AND, OR, NOT = range(5, 10)
# As an item's slop: it has no quotes, or it has quotes and no slop of its own.
UNQUOTED, DEFAULT_SLOP = -2, -1
PLUS, MINUS = b"+-"

# The columns of `_Items.table`.
_N_COLUMNS = 8
_START, _END, _KIND, _SLOP, _SIGN, _FIELD, _PARENT, _JOINT = range(_N_COLUMNS)
_NONE = -1  # No sign, field, parent or joint.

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
_AND_BYTES, _OR_BYTES, _NOT_BYTES = (int.from_bytes(word) for word in (b"AND", b"OR", b"NOT"))
# In UTF-8, the lowest first byte of a character of two bytes, and of three.
_LEAD_OF_TWO = 0xC2
_LEAD_OF_THREE = 0xE0

_OTHER_QUOTES = "«»「」『』｢｣〝〞\u201c\u201d\u201e\u201f\u2039\u203a\uff02"
_OTHER_SPACES = "\u00a0\u202f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))

# Deeper brackets are plain text.
_MAX_DEPTH = 8
# A weight other than 0 is brought into this range, so that no score overflows or vanishes.
_LEAST_WEIGHT = 1e-9
_LARGEST_NUMBER = 1e12


class Syntax(NamedTuple):
    """Parsed queries. Query q has the items ``indptr[q]:indptr[q + 1]``, and the other arrays have an entry for each.

    An item is a word with its operators, a phrase, a run of plain words, or a pair of brackets, whose items follow it.
    """

    indptr: Array
    texts: pa.LargeStringArray  # Without their operators.
    kinds: Array
    slops: Array
    signs: Array  # `PLUS`, `MINUS` or -1. An item after NOT has `MINUS`.
    joints: Array  # `AND`, `OR`, `NOT` or -1.
    parents: Array  # The innermost brackets around the item, or -1.
    names_field: Array  # Whether the item has a field of its own.
    # These take the brackets around the item into account.
    fields: Array  # A place in `field_names`, or -1.
    weights: Array
    is_forbidden: Array
    levels: list[Array]  # The items at each depth.
    field_names: list[str]  # The indexed fields, and then the columns that are only stored.
    n_indexed_fields: int

    @property
    def is_text(self) -> Array:
        """Whether each item is words to look for, and not brackets or a stored value."""
        return (self.kinds != BRACKETS) & (self.fields < self.n_indexed_fields)

    @property
    def is_scored(self) -> Array:
        return self.is_text & ~self.is_forbidden

    def plain(self) -> pa.LargeStringArray:
        """Each query's scored items, without their operators."""
        is_kept = self.is_scored
        return _joined(pa.LargeListArray.from_arrays(offsets_of(is_kept)[self.indptr], self.texts.filter(is_kept)))

    def phrases(self) -> "QueryPhrases":
        """Each query's quoted phrases, other than the forbidden ones."""
        is_kept = (self.slops != UNQUOTED) & self.is_scored
        return QueryPhrases(self.texts.filter(is_kept), offsets_of(is_kept)[self.indptr])


class QueryPhrases(NamedTuple):
    """Query q's phrases are ``texts[indptr[q]:indptr[q + 1]]``."""

    texts: Texts
    indptr: Array


def parse_syntax(queries: Texts, reader: IndexReader) -> Syntax:
    """Parse the whole syntax, for ``syntax=True``. The index's fields and stored columns may stand before a colon."""
    if not isinstance(queries, pa.LargeStringArray):
        raise TypeError(
            "syntax=True reads operators in text, but the queries are lists or weighted terms. Leave it out."
        )
    return _parse(queries, list(dict.fromkeys([*reader.fields, *reader.stored.names])), len(reader.fields))


def parse_quotes(queries: Texts) -> Syntax:
    """Parse only the quotes, for ``phrases="quoted"``. The items of a list are read as one text."""
    return _parse(_joined(queries) if isinstance(queries, pa.LargeListArray) else queries, None, 0)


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
    """What the kernel writes. A query's rows first hold its tokens, and then the items that those become."""

    indptr: Array  # (n_queries + 1,)
    table: Array  # (room, _N_COLUMNS)
    weights: Array  # (room,)


def _parse(queries: pa.LargeStringArray, fields: list[str] | None, n_indexed_fields: int) -> Syntax:
    """With None for `fields`, quotes are the only operator."""
    data, offsets = string_buffers(queries)
    marked = _with_ascii_marks(data)
    names = None if fields is None else spans_of(pa.array(fields, pa.large_string()))
    # A token starts a query, or stands at or after a space, a quote or a bracket. All those bytes are low ones.
    room = 2 * np.count_nonzero(marked[offsets[0] : offsets[-1]] <= _CLOSE) + len(queries)
    items = _Items(
        indptr=np.zeros(len(offsets), np.int64), table=np.empty((room, _N_COLUMNS), np.int64), weights=np.empty(room)
    )
    _parse_queries(marked, offsets, names, items)

    n_items = items.indptr[-1]
    columns = items.table[:n_items].T.copy()
    parents = columns[_PARENT]
    inherited_fields = columns[_FIELD].copy()
    weights = items.weights[:n_items].copy()
    is_forbidden = columns[_SIGN] == MINUS
    levels = [np.flatnonzero(parents < 0)]
    while (columns[_KIND, levels[-1]] == BRACKETS).any():
        level = np.flatnonzero(np.isin(parents, levels[-1]))
        levels.append(level)
        inherited_fields[level] = np.where(
            columns[_FIELD, level] < 0, inherited_fields[parents[level]], columns[_FIELD, level]
        )
        weights[level] *= weights[parents[level]]
        is_forbidden[level] ^= is_forbidden[parents[level]]
    return Syntax(
        indptr=items.indptr,
        texts=gather_strings(Spans(data, columns[_START], columns[_END])),
        kinds=columns[_KIND],
        slops=columns[_SLOP],
        signs=columns[_SIGN],
        joints=columns[_JOINT],
        parents=parents,
        names_field=columns[_FIELD] >= 0,
        fields=inherited_fields,
        weights=weights.clip(_LEAST_WEIGHT, _LARGEST_NUMBER) * (weights > 0),
        is_forbidden=is_forbidden,
        levels=levels,
        field_names=fields or [],
        n_indexed_fields=n_indexed_fields,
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
            end = _read_tokens(data, offsets[query], offsets[query + 1], field_names, n_items, out)
            end = _drop_idle_brackets(n_items, end, out)
            n_items = _join_operands(n_items, end, out)
        out.indptr[query + 1] = n_items


@step
def _split_at_quotes(data: Array, start: int, end: int, n_items: int, out: _Items) -> int:
    """Add one query's texts and phrases in turn, and return the new number of items. Any quote may open a phrase."""
    at = start
    while True:
        opening = _find(data, at, end, _QUOTE)
        _write_text(at, opening, n_items, out)
        n_items += 1
        if opening == end:
            return n_items
        phrase_start, closing, at = _quoted_at(data, opening, end)
        if closing == end:  # The quote is unpaired, so what follows is plain text.
            at = phrase_start
        else:
            _write_text(phrase_start, closing, n_items, out)
            out.table[n_items, _SLOP] = DEFAULT_SLOP
            n_items += 1


@routine
def _write_text(start: int, end: int, row: int, out: _Items) -> None:
    for column in range(_N_COLUMNS):
        out.table[row, column] = _NONE
    out.table[row, _START] = start
    out.table[row, _END] = end
    out.table[row, _KIND] = TEXT
    out.table[row, _SLOP] = UNQUOTED
    out.weights[row] = 1


@routine
def _move(source: int, target: int, out: _Items) -> None:
    for column in range(_N_COLUMNS):
        out.table[target, column] = out.table[source, column]
    out.weights[target] = out.weights[source]


# The first pass: tokens.


@step
def _read_tokens(data: Array, start: int, end: int, field_names: Spans, row: int, out: _Items) -> int:
    """Write one query's tokens from `row` on, and return the row after them. An opening bracket is `BRACKETS`."""
    table = out.table
    innermost = _NONE  # The open brackets are a stack, which is linked through their rows' `_PARENT`.
    after_opening = start
    at = start
    while at < end:
        if data[at] <= _SPACE:
            at += 1
            continue
        is_in_brackets = innermost != _NONE
        _write_text(at, at, row, out)
        token = table[row]

        # A sign or a field counts only at the start of a token, and not straight after a phrase or a closing bracket.
        starts_token = at == after_opening or data[at - 1] <= _SPACE or _is_unicode_quote(data, at)
        sign = field = _NONE
        operand = at
        if starts_token:
            sign, operand = _sign_at(data, at, end)
            field, operand = _field_at(data, operand, end, field_names)
        keyword, keyword_end = _keyword_at(data, at, end)

        if data[at] == _CLOSE and is_in_brackets:
            token[_KIND] = _CLOSING
            out.weights[innermost], stop = _number_at(data, at + 1, end, _CARET)
            innermost = table[innermost, _PARENT]
        elif keyword != _NONE:
            token[_KIND] = keyword
            token[_END] = stop = after_opening = keyword_end
        elif data[operand] == _OPEN:
            token[_KIND] = BRACKETS
            token[_END] = stop = after_opening = operand + 1
            token[_PARENT] = innermost
            innermost = row
        elif starts_token and data[operand] == _QUOTE and _find(data, operand + 1, end, _QUOTE) < end:
            stop = _read_phrase(data, operand, end, row, out)
        elif starts_token and data[operand] != _QUOTE:
            stop = _token_end(data, operand, end, is_in_brackets)
            token[_START] = operand
            token[_END], token[_KIND], out.weights[row] = _word_at(data, operand, stop)
        else:  # A quote that opens nothing is plain text, along with any sign and field before it.
            token[_END] = stop = _token_end(data, operand, end, is_in_brackets)
        if token[_START] > at or token[_KIND] == BRACKETS:
            token[_SIGN] = sign
            token[_FIELD] = field
        at = stop
        row += 1

    while innermost != _NONE:
        unclosed = innermost
        innermost = table[unclosed, _PARENT]
        _make_plain(unclosed, out)
    return row


@step
def _read_phrase(data: Array, opening: int, end: int, row: int, out: _Items) -> int:
    """Make the token a phrase, and return where it stops."""
    phrase_start, closing, after = _quoted_at(data, opening, end)
    token = out.table[row]
    token[_START] = phrase_start
    token[_END] = closing
    if after < end and data[after] == _STAR:
        token[_KIND] = PREFIX
        after += 1
    slop, after_slop = _number_at(data, after, end, _TILDE)
    token[_SLOP] = int(slop) if after_slop > after else DEFAULT_SLOP
    out.weights[row], stop = _number_at(data, after_slop, end, _CARET)
    return stop


@routine
def _make_plain(bracket: int, out: _Items) -> None:
    """A bracket that is no operator leaves only the name of any field before it, as a word."""
    has_field = out.table[bracket, _FIELD] != _NONE
    _write_text(out.table[bracket, _START], out.table[bracket, _END], bracket, out)
    out.table[bracket, _KIND] = TEXT if has_field else _SKIPPED


@step
def _drop_idle_brackets(first: int, end: int, out: _Items) -> int:
    """Take the unclosed brackets and those that are too deep out of the rows ``first:end``, and return the new end."""
    depth = 0
    size = first
    for row in range(first, end):
        kind = out.table[row, _KIND]
        depth += kind == BRACKETS
        if depth > _MAX_DEPTH and (kind == BRACKETS) | (kind == _CLOSING):
            _make_plain(row, out)
        depth -= kind == _CLOSING
        if out.table[row, _KIND] != _SKIPPED:
            _move(row, size, out)
            size += 1
    return size


# The second pass: items.


@step
def _join_operands(first: int, end: int, out: _Items) -> int:
    """Turn the tokens ``first:end`` into items, in place, and return their end. A keyword with no operand is a word."""
    table = out.table
    size = first
    parent = joint = _NONE
    has_sibling = is_negated = False
    for row in range(first, end):
        kind = table[row, _KIND]
        following = table[row + 1, _KIND] if row + 1 < end else _CLOSING
        if kind == _CLOSING:
            parent = table[parent, _PARENT]
            has_sibling = True
            continue
        if kind == NOT and following <= TWO_EDITS:
            is_negated = True
            joint = NOT if has_sibling and joint == _NONE else joint
            continue
        precedes_negated = following == NOT and row + 2 < end and table[row + 2, _KIND] <= TWO_EDITS
        if AND <= kind <= OR and has_sibling and (following <= TWO_EDITS or precedes_negated):
            joint = kind
            continue

        _move(row, size, out)
        item = table[size]
        item[_KIND] = TEXT if kind > TWO_EDITS else kind
        item[_PARENT] = parent
        item[_JOINT] = joint
        if is_negated:
            item[_SIGN] = MINUS
        if kind == BRACKETS:
            item[_END] = item[_START]
            parent = size
        # A run of plain words is one item, so that a synonym of several words is found in it.
        if size > first and _is_plain(size, out) and _is_plain(size - 1, out) and not _starts_logic(row, end, out):
            table[size - 1, _END] = item[_END]
        else:
            size += 1
        has_sibling = kind != BRACKETS
        joint = _NONE
        is_negated = False
    return size


@step
def _is_plain(row: int, out: _Items) -> bool:
    item = out.table[row]
    has_no_operator = item[_SIGN] == item[_FIELD] == item[_PARENT] == item[_JOINT] == _NONE
    return has_no_operator and item[_KIND] == TEXT and item[_SLOP] == UNQUOTED and out.weights[row] == 1


@routine
def _starts_logic(row: int, end: int, out: _Items) -> bool:
    """Whether AND or OR follows the token, at once or after operands that NOT joins to it."""
    depth = 0
    follows_not = False
    for at in range(row + 1, end):
        kind = out.table[at, _KIND]
        if depth == 0:
            if follows_not == (kind == NOT):
                return not follows_not and AND <= kind <= OR
            follows_not = kind == NOT
        depth += kind == BRACKETS
        depth -= kind == _CLOSING
    return False


# The parts of a token.


@step
def _keyword_at(data: Array, at: int, end: int) -> tuple[int, int]:
    """`AND`, `OR`, `NOT` or `_NONE`, and where it ends."""
    letters = 0
    stop = at
    while stop < min(end, at + 4) and _UPPER_A <= data[stop] <= _UPPER_Z:
        letters = letters << 8 | data[stop]
        stop += 1
    if stop < end and data[stop] > _SPACE and data[stop] != _OPEN and data[stop] != _QUOTE:
        return _NONE, stop
    if letters == _AND_BYTES:
        return AND, stop
    if letters == _OR_BYTES:
        return OR, stop
    return (NOT if letters == _NOT_BYTES else _NONE), stop


@step
def _sign_at(data: Array, at: int, end: int) -> tuple[int, int]:
    """The sign at `at`, and where its operand starts. It is no sign if no operand follows at once."""
    if _is_sign(data[at]) and at + 1 < end and _starts_operand(data[at + 1]) and not _is_sign(data[at + 1]):
        return (PLUS if data[at] == PLUS else MINUS), at + 1
    return _NONE, at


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
        if not (colon + 1 < end and data[colon] == _COLON and _starts_operand(data[colon + 1])):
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
    weight, weight_end = _number_at(data, caret, stop, _CARET)
    end = caret
    if weight_end < stop:
        weight = 1.0
        end = stop
    size = end - start
    if size > 1 and data[end - 1] == _STAR:
        return end - 1, PREFIX, weight
    if size > 1 and data[end - 1] == _TILDE:
        return end - 1, TWO_EDITS, weight
    if size > 2 and data[end - 2] == _TILDE and 0 <= data[end - 1] - _ZERO <= 2:
        return end - 2, (TEXT, ONE_EDIT, TWO_EDITS)[data[end - 1] - _ZERO], weight
    return end, TEXT, weight


@routine
def _number_at(data: Array, start: int, end: int, mark: int) -> tuple[float, int]:
    """The number after a `mark` at `start`, and where it ends. If there is none, 1 and `start`."""
    if start >= end or data[start] != mark:
        return 1.0, start
    digits = 0.0
    n_digits = 0
    divisor = 1.0
    has_point = False
    at = start + 1
    while at < end:
        digit = data[at] - _ZERO
        if 0 <= digit <= 9:
            n_digits += 1
            if digits < _LARGEST_NUMBER and divisor < _LARGEST_NUMBER:
                digits = 10 * digits + digit
                divisor *= 10 if has_point else 1
        elif data[at] == _POINT and not has_point:
            has_point = True
        else:
            break
        at += 1
    is_whole = at == end or not _starts_operand(data[at]) or data[at] == _CARET
    return (digits / divisor, at) if n_digits and is_whole else (1.0, start)


@routine
def _token_end(data: Array, at: int, end: int, is_in_brackets: bool) -> int:
    """A closing bracket ends a word in brackets, unless the word opened it, as ``f(x)`` does."""
    n_open = 0
    at += 1
    while at < end and data[at] > _SPACE and not _is_unicode_quote(data, at):
        n_open += data[at] == _OPEN
        n_open -= data[at] == _CLOSE
        if is_in_brackets and n_open < 0:
            break
        at += 1
    return at


@step
def _starts_operand(byte: int) -> bool:
    return byte > _SPACE and byte != _CLOSE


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
    return (byte == PLUS) | (byte == MINUS)


@step
def _lower_case(byte: int) -> int:
    return byte | _LOWER_CASE_BIT * (_UPPER_A <= byte <= _UPPER_Z)
