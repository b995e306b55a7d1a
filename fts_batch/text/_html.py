"""Stripping HTML: the text that a page shows, and the way back from offsets in that text to the source.

A kernel finds each item of markup (a tag, a comment, an entity or a whole script) with its name. Python then decides,
once for each distinct name, what replaces the item. Version 3 of the analyzer's rules follows browsers more closely
than version 2, and the flag `is_rules_3` selects it.
"""

import html
import html.entities
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fts_batch._arrays import Spans, intern, offsets_of, replace_spans, string_buffers
from fts_batch._runtime import Array, kernel, step
from fts_batch._tables import Texts
from fts_batch.text._options import AnalyzerOptions
from fts_batch.text._tokenizer import DIGIT_0, DIGIT_9, LOWER_A, LOWER_CASE_BIT, LOWER_Z

# These tags can stand inside a word, so they leave nothing. Any other tag leaves a space.
_INLINE_NAMES = (
    "a abbr b bdi bdo big cite code del dfn em font i ins kbd mark s samp small span strike strong sub sup tt u var wbr"
)
# Comments, ruby annotations and the brackets of a CDATA section are given the empty name, and leave nothing too.
_INLINE_TAGS = frozenset(["", *_INLINE_NAMES.split()])
_INLINE_TAGS_OF_RULES_3 = _INLINE_TAGS | {"ruby", "rb"}
_MAX_ENTITY_LENGTH = 32
_PAST_ANY_TEXT = 2**62

_LESS_THAN, _GREATER_THAN, _SLASH, _BANG, _QUESTION_MARK, _EQUALS = b"<>/!?="
_DOUBLE_QUOTE, _SINGLE_QUOTE, _AMPERSAND, _HASH, _SEMICOLON = b"\"'&#;"
_DASH, _COLON, _BRACKET, _SPACE, _UNDERSCORE = b"-:[ _"


def _bytes(text: str) -> Array:
    """Text in a form that kernels can use as a constant."""
    return np.frombuffer(text.encode(), np.uint8)


_COMMENT_START = _bytes("<!--")
_COMMENT_END = _bytes("-->")
_CDATA_START = _bytes("<![cdata[")
_CDATA_END = _bytes("]]>")
# An element is written here as the start of its closing tag, whose name begins at `_NAME_START`.
_NAME_START = len("</")
# The content of these elements is not shown.
_SCRIPT = _bytes("</script")
_STYLE = _bytes("</style")
_IFRAME = _bytes("</iframe")
_NOEMBED = _bytes("</noembed")
_NOFRAMES = _bytes("</noframes")
# The content of these is raw text, in which a tag is not markup.
_TITLE = _bytes("</title")
_TEXTAREA = _bytes("</textarea")
_XMP = _bytes("</xmp")
# A ruby annotation gives the pronunciation of the text before it, and would cut that text's words apart.
_RUBY_TEXT = _bytes("</rt")
_RUBY_PARENTHESIS = _bytes("</rp")
_RUBY_INITIAL = _bytes("r")


def plain_text(texts: Texts, analyzer: AnalyzerOptions) -> Texts:
    """The text that the tokenizer reads. With `strip_html`, markup is removed and entities are decoded."""
    if not analyzer.strip_html:
        return texts
    if isinstance(texts, pa.LargeListArray):
        offsets = texts.offsets.to_numpy()
        return pa.LargeListArray.from_arrays(offsets - offsets[0], plain_text(texts.flatten(), analyzer))
    found = _markup_and_replacements(texts, analyzer)
    return texts if found is None else replace_spans(texts, *found)


def source_offsets(
    texts: pa.LargeStringArray, analyzer: AnalyzerOptions, starts: Array, ends: Array
) -> tuple[Array, Array]:
    """Map byte ranges of `plain_text(texts)` to byte ranges of `texts`. Both count from the start of the first text.

    At either end, a range takes in the whole of an entity, but no tag.
    """
    found = _markup_and_replacements(texts, analyzer) if analyzer.strip_html else None
    if found is None:
        return starts, ends
    markup, replacements = found
    origin = string_buffers(texts)[1][0]
    replacement_sizes = np.diff(string_buffers(replacements)[1])
    removed_before = offsets_of(markup.ends - markup.starts - replacement_sizes)
    plain_starts = markup.starts - origin - removed_before[:-1]
    plain_ends = markup.ends - origin - removed_before[1:]

    n_before_start = np.searchsorted(plain_ends, starts, "right")
    n_before_end = np.searchsorted(plain_starts, ends, "left")
    starts = np.minimum(starts, np.append(plain_starts, _PAST_ANY_TEXT)[n_before_start])
    ends = np.maximum(ends, np.append(0, plain_ends)[n_before_end])
    return starts + removed_before[n_before_start], ends + removed_before[n_before_end]


class _Markup(NamedTuple):
    """The byte range of each item of markup, and that of its name. An entity's name is the whole entity."""

    starts: Array
    ends: Array
    name_starts: Array
    name_ends: Array


def _markup_and_replacements(
    texts: pa.LargeStringArray, analyzer: AnalyzerOptions
) -> tuple[Spans, pa.LargeStringArray] | None:
    """Each item of markup and the text that replaces it, or None if the texts cannot hold any."""
    data, offsets = string_buffers(texts)
    used = data[offsets[0] : offsets[-1]]
    n_openers = np.count_nonzero(used == _LESS_THAN) + np.count_nonzero(used == _AMPERSAND)
    if not n_openers:
        return None
    is_rules_3 = analyzer.rules > 2
    # A CDATA section has one opener, but gives two items.
    markup = _Markup(*np.empty((len(_Markup._fields), 2 * n_openers), np.int64))
    count = _find_markup(data, offsets, is_rules_3, markup)
    codes, names = intern(Spans(data, markup.name_starts[:count], markup.name_ends[:count]))
    replacements = pa.array([_replacement(name, is_rules_3) for name in names.to_pylist()], texts.type)
    return Spans(data, markup.starts[:count], markup.ends[:count]), replacements.take(codes)


def _replacement(name: str, is_rules_3: bool) -> str:
    """The text that replaces an entity, or a tag of this name."""
    if name.startswith("&"):
        is_decoded = is_rules_3 or name.startswith("&#") or name[1:] in html.entities.html5
        return html.unescape(name) if is_decoded else name
    inline_tags = _INLINE_TAGS_OF_RULES_3 if is_rules_3 else _INLINE_TAGS
    return "" if name.lower() in inline_tags else " "


@kernel
def _find_markup(data: Array, offsets: Array, is_rules_3: bool, out: _Markup) -> int:
    """Write the items of markup in order, and return their number. `offsets` has shape (n_rows + 1,).

    Each row is read from left to right without building a tree, and no item runs past the end of its row.
    """
    count = 0
    for row in range(len(offsets) - 1):
        at, end = offsets[row], offsets[row + 1]
        # A tag that never closed was read up to here. Following quotes through that text again would be quadratic.
        unclosed_until = at
        raw_text_until = -1
        cdata_end = -1
        while at < end:
            stop = name = name_end = at  # If `stop` stays here, then no markup starts at this byte.
            if data[at] == _AMPERSAND:
                stop = name_end = _entity_end(data, at, end)
            elif at == cdata_end:
                stop = at + len(_CDATA_END)
            elif data[at] == _LESS_THAN and is_rules_3 and at > cdata_end and _starts_with(data, at, end, _CDATA_START):
                stop = at + len(_CDATA_START)
                cdata_end = _find(data, at, end, _CDATA_END)
            elif data[at] == _LESS_THAN and at >= raw_text_until and _starts_with(data, at, end, _COMMENT_START):
                stop = _comment_end(data, at, end, is_rules_3)
            elif data[at] == _LESS_THAN and at >= raw_text_until:
                name, name_end = _tag_name(data, at, end, is_rules_3)
                if name < name_end:
                    tag_end = _tag_end(data, name_end, end, at >= unclosed_until)
                    if tag_end < end and data[tag_end] == _GREATER_THAN:
                        stop = _hidden_content_end(data, at, name_end, tag_end, end, is_rules_3)
                        if is_rules_3:
                            raw_text_until = _raw_text_end(data, at, name_end, tag_end, end)
                        if is_rules_3 and _is_ruby_annotation(data, name, name_end):
                            if name == at + 1:  # An opening tag.
                                stop = _ruby_annotation_end(data, stop, end)
                            name_end = name
                    else:
                        unclosed_until = max(unclosed_until, tag_end)
            if stop > at:
                out.starts[count] = at
                out.ends[count] = stop
                out.name_starts[count] = name
                out.name_ends[count] = name_end
                count += 1
            at = max(stop, at + 1)
    return count


@step
def _entity_end(data: Array, start: int, end: int) -> int:
    """Where the entity ends whose & is at `start`, or `start` if there is none. Its semicolon is optional."""
    is_numeric = start + 1 < end and data[start + 1] == _HASH
    at = first = start + 1 + is_numeric
    while at < min(end, first + _MAX_ENTITY_LENGTH) and _is_alphanumeric(data[at]):
        at += 1
    if at == first:
        return start
    return at + (at < end and data[at] == _SEMICOLON)


@step
def _comment_end(data: Array, start: int, end: int, is_rules_3: bool) -> int:
    """A comment ends after ``-->``. Browsers also accept ``--!>``, unless its dashes are those of the ``<!--``."""
    for at in range(start + len(_COMMENT_START), end):
        has_bang = is_rules_3 and data[at - 1] == _BANG and at > start + len(_COMMENT_START) + 2
        last_dash = at - 1 - has_bang
        if data[at] == _GREATER_THAN and data[last_dash] == _DASH and data[last_dash - 1] == _DASH:
            return at + 1
    return end


@step
def _tag_name(data: Array, at: int, end: int, is_rules_3: bool) -> tuple[int, int]:
    """The range of the name after the < at `at`. It is empty for text such as ``a < b`` or ``<ann@example.org>``."""
    if at + 2 >= end:
        return at, at
    if data[at + 1] in (_BANG, _QUESTION_MARK):  # As in <!DOCTYPE html> and <?xml ...?>, whose name is that sign.
        return at + 1, at + 1 + (_is_letter(data[at + 2]) or data[at + 2] == _BRACKET)
    start = stop = at + 1 + (data[at + 1] == _SLASH)
    while stop < end and (
        _is_alphanumeric(data[stop]) or data[stop] in (_DASH, _COLON) or (is_rules_3 and data[stop] == _UNDERSCORE)
    ):
        stop += 1
    after = stop + (stop < end and data[stop] == _SLASH)
    is_name = _is_letter(data[start]) and after < end and (data[after] <= _SPACE or data[after] == _GREATER_THAN)
    return start, stop if is_name else start


@step
def _tag_end(data: Array, at: int, end: int, follows_quotes: bool) -> int:
    """Where the next < or > is. With `follows_quotes`, those in an attribute's quoted value are skipped."""
    expects_value = False
    while at < end and data[at] not in (_LESS_THAN, _GREATER_THAN):
        byte = data[at]
        at += 1
        if expects_value and byte in (_DOUBLE_QUOTE, _SINGLE_QUOTE):
            while at < end and data[at] != byte:
                at += 1
            at = min(at + 1, end)
        expects_value = follows_quotes and (byte == _EQUALS or (expects_value and byte <= _SPACE))
    return at


@step
def _hidden_content_end(data: Array, start: int, name_end: int, tag_end: int, end: int, is_rules_3: bool) -> int:
    """Where to read on after the tag from `start` to the > at `tag_end`: past its content, if that is not shown."""
    if data[tag_end - 1] == _SLASH:
        return tag_end + 1
    if is_rules_3 and _is_named(data, start + 1, name_end, _SCRIPT):
        return _script_end(data, tag_end, end)
    for element in (_SCRIPT, _STYLE):
        if _is_named(data, start + 1, name_end, element):
            return _find_closing_tag(data, tag_end, end, element) if is_rules_3 else _find(data, tag_end, end, element)
    for element in (_IFRAME, _NOEMBED, _NOFRAMES):
        if is_rules_3 and _is_named(data, start + 1, name_end, element):
            return _find_closing_tag(data, tag_end, end, element)
    return tag_end + 1


@step
def _script_end(data: Array, at: int, end: int) -> int:
    """Where a script's closing tag starts. Inside a comment, it may write another script with its own closing tag."""
    stop = _find_closing_tag(data, at, end, _SCRIPT)
    in_comment = False
    in_inner_script = False
    while at < stop:
        if data[at] == _LESS_THAN:
            in_inner_script |= in_comment and _starts_with(data, at + 1, end, _SCRIPT[_NAME_START:])
            in_comment |= _starts_with(data, at, end, _COMMENT_START)
        elif data[at] == _DASH and _starts_with(data, at, end, _COMMENT_END):
            in_comment = in_inner_script = False
        at += 1
        if at == stop and in_inner_script and stop < end:
            stop = _find_closing_tag(data, stop + 1, end, _SCRIPT)
            in_inner_script = False
    return stop


@step
def _raw_text_end(data: Array, start: int, name_end: int, tag_end: int, end: int) -> int:
    """If the tag from `start` to `tag_end` opens an element of raw text, where that text ends. Otherwise -1."""
    if data[tag_end - 1] != _SLASH:
        for element in (_TITLE, _TEXTAREA, _XMP):
            if _is_named(data, start + 1, name_end, element):
                return _find_closing_tag(data, tag_end, end, element)
    return -1


@step
def _is_ruby_annotation(data: Array, name: int, name_end: int) -> bool:
    return _is_named(data, name, name_end, _RUBY_TEXT) or _is_named(data, name, name_end, _RUBY_PARENTHESIS)


@step
def _ruby_annotation_end(data: Array, at: int, end: int) -> int:
    """The closing tag is optional, so an annotation ends with its parent, or at the next tag whose name starts with r.

    All the elements of a ruby have such names.
    """
    depth = 0
    while at + 2 < end:
        if data[at] == _LESS_THAN:
            is_closing = data[at + 1] == _SLASH
            depth += -1 if is_closing else _is_letter(data[at + 1])
            if depth < 0 or _starts_with(data, at + 1 + is_closing, end, _RUBY_INITIAL):
                return at
        at += 1
    return end


@step
def _is_named(data: Array, name: int, name_end: int, element: Array) -> bool:
    return name_end - name == len(element) - _NAME_START and _starts_with(data, name, name_end, element[_NAME_START:])


@step
def _find_closing_tag(data: Array, at: int, end: int, element: Array) -> int:
    """Where the element's closing tag starts, or `end`. A longer name with the same beginning is another tag."""
    at = _find(data, at, end, element)
    while at + len(element) < end and not _ends_name(data[at + len(element)]):
        at = _find(data, at + 1, end, element)
    return at


@step
def _find(data: Array, at: int, end: int, text: Array) -> int:
    """Where `text` next starts, in upper or lower case, or `end`."""
    while at < end and not _starts_with(data, at, end, text):
        at += 1
    return at


@step
def _starts_with(data: Array, at: int, end: int, text: Array) -> bool:
    """Whether the bytes ``at:end`` start with the lower-case `text`, in upper or lower case."""
    size = 0
    while size < min(len(text), end - at) and data[at + size] | LOWER_CASE_BIT * _is_letter(text[size]) == text[size]:
        size += 1
    return size == len(text)


@step
def _ends_name(byte: int) -> bool:
    return byte <= _SPACE or byte in (_SLASH, _GREATER_THAN)


@step
def _is_letter(byte: int) -> bool:
    return LOWER_A <= byte | LOWER_CASE_BIT <= LOWER_Z


@step
def _is_alphanumeric(byte: int) -> bool:
    return _is_letter(byte) or DIGIT_0 <= byte <= DIGIT_9
