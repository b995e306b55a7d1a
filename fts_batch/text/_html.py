"""The text of HTML."""

import html
import html.entities

import numpy as np
import pyarrow as pa

from fts_batch._arrays import Spans, buffers, intern, offsets_of, replace_spans
from fts_batch._runtime import Array, kernel, step
from fts_batch._tables import Texts
from fts_batch.text._options import Options

# These can stand inside a word. Any other tag leaves a space, and a comment, whose name is empty, leaves nothing.
_INLINE_TAGS = (
    "a abbr b bdi bdo big cite code del dfn em font i ins kbd mark s samp small span strike strong sub sup tt u var wbr"
)
_INLINE = frozenset(["", *_INLINE_TAGS.split()])
# From the third rules on, so can these. A ruby's readings and a CDATA section's brackets are markup with no name.
_ALSO_INLINE = frozenset(["ruby", "rb"])
_OPEN, _CLOSE, _SLASH, _BANG, _QUERY, _EQUALS, _DOUBLE, _SINGLE, _AMPERSAND, _HASH, _SEMICOLON = b"<>/!?=\"'&#;"
_DASH, _COLON, _BRACKET, _SPACE, _UNDERSCORE = b"-:[ _"
_COMMENT, _SCRIPT, _STYLE, _CDATA, _CDATA_END, _TITLE, _TEXTAREA, _READING, _ITS_BRACKET = (
    np.frombuffer(mark, np.uint8)
    for mark in (b"<!--", b"</script", b"</style", b"<![cdata[", b"]]>", b"</title", b"</textarea", b"</rt", b"</rp")
)
_COMMENT_END, _IFRAME, _XMP, _NOEMBED, _NOFRAMES = (
    np.frombuffer(mark, np.uint8) for mark in (b"-->", b"</iframe", b"</xmp", b"</noembed", b"</noframes")
)
_LONGEST_ENTITY = 32


def plain_text(texts: Texts, analyzer: Options) -> Texts:
    """The text in which words are found: under `strip_html`, without markup and with its entities decoded."""
    if not analyzer.strip_html:
        return texts
    if isinstance(texts, pa.LargeListArray):
        rows = texts.offsets.to_numpy()
        return pa.LargeListArray.from_arrays(rows - rows[0], plain_text(texts.flatten(), analyzer))
    markup = _markup(texts, analyzer)
    return texts if markup is None else replace_spans(texts, *markup)


def as_written(texts: pa.LargeStringArray, analyzer: Options, starts: Array, ends: Array) -> tuple[Array, Array]:
    """From stretches of the `plain_text`'s bytes to those of `texts`. Both count from the first text's start."""
    if not analyzer.strip_html or (markup := _markup(texts, analyzer)) is None:
        return starts, ends
    (_, firsts, lasts), sizes = markup[0], np.diff(buffers(markup[1])[1])
    shifts, origin = offsets_of(lasts - firsts - sizes), buffers(texts)[1][0]
    plain_firsts, plain_lasts = firsts - origin - shifts[:-1], lasts - origin - shifts[1:]
    # A stretch takes in all of an entity at either end, and no tag.
    before, after = np.searchsorted(plain_lasts, starts, "right"), np.searchsorted(plain_firsts, ends, "left")
    starts = np.minimum(starts, np.append(plain_firsts, 2**62)[before]) + shifts[before]
    return starts, np.maximum(ends, np.append(0, plain_lasts)[after]) + shifts[after]


def _markup(texts: pa.LargeStringArray, analyzer: Options) -> tuple[Spans, pa.LargeStringArray] | None:
    """Any markup, and what stands for each piece of it."""
    data, offsets = buffers(texts)
    used = data[offsets[0] : offsets[-1]]
    if not (room := np.count_nonzero(used == _OPEN) + np.count_nonzero(used == _AMPERSAND)):
        return None
    found, is_third = np.empty((4, 2 * room), np.int64), analyzer.rules > 2
    starts, ends, name_starts, name_ends = found[:, : _find_markup(data, offsets, is_third, found)]
    codes, names = intern(Spans(data, name_starts, name_ends))
    meanings = pa.array([_meaning(name, is_third) for name in names.to_pylist()], texts.type)
    return Spans(data, starts, ends), meanings.take(codes)


def _meaning(name: str, is_third: bool) -> str:
    """What stands in place of an entity, or of a tag of this name."""
    if name.startswith("&"):
        return html.unescape(name) if is_third or name.startswith("&#") or name[1:] in html.entities.html5 else name
    return "" if name.lower() in _INLINE or (is_third and name.lower() in _ALSO_INLINE) else " "


@kernel
def _find_markup(data: Array, offsets: Array, is_third: bool, out: Array) -> int:
    """Fill `out`, of shape (4, room), with each piece of markup's start and end and its name's. Returns how many."""
    count = 0
    for row in range(len(offsets) - 1):
        at, end = offsets[row], offsets[row + 1]
        unclosed_until = at  # Before here quotes are not followed again, which would take quadratic time.
        text_until = cdata_end = -1  # A title holds no tags, and a CDATA section's end is markup.
        while at < end:
            stop = name = name_end = at
            if data[at] == _AMPERSAND:
                stop = name_end = _entity_end(data, at, end)
            elif at == cdata_end:
                stop = at + len(_CDATA_END)
            elif data[at] == _OPEN and is_third and at > cdata_end and _has(data, at, end, _CDATA):
                stop, cdata_end = at + len(_CDATA), _find(data, at, end, _CDATA_END)
            elif data[at] == _OPEN and at >= text_until and _has(data, at, end, _COMMENT):
                stop = _comment_end(data, at, end, is_third)
            elif data[at] == _OPEN and at >= text_until:
                name, name_end = _tag_name(data, at, end, is_third)
                if name < name_end:
                    last = _tag_end(data, name_end, end, at >= unclosed_until)
                    if last < end and data[last] == _CLOSE:
                        stop = _content_end(data, at, name_end, last, end, is_third)
                    else:
                        unclosed_until = max(unclosed_until, last)
                    if is_third and stop > at and data[last - 1] != _SLASH:
                        for closing in (_TITLE, _TEXTAREA, _XMP):
                            if _is_named(data, at + 1, name_end, closing):
                                text_until = _closing_tag(data, last, end, closing)
                    if is_third and (
                        _is_named(data, name, name_end, _READING) or _is_named(data, name, name_end, _ITS_BRACKET)
                    ):
                        stop, name_end = _reading_end(data, stop, end) if stop > at and name == at + 1 else stop, name
            if stop > at:
                out[0, count], out[1, count], out[2, count], out[3, count] = at, stop, name, name_end
                count += 1
            at = max(stop, at + 1)
    return count


@step
def _is_named(data: Array, name: int, name_end: int, closing: Array) -> bool:
    return name_end - name == len(closing) - 2 and _has(data, name, name_end, closing[2:])


@step
def _closing_tag(data: Array, at: int, end: int, closing: Array) -> int:
    """Where it starts, or `end`. A longer name that begins alike is another tag."""
    at = _find(data, at, end, closing)
    while (
        at + len(closing) < end and data[at + len(closing)] > _SPACE and data[at + len(closing)] not in (_SLASH, _CLOSE)
    ):
        at = _find(data, at + 1, end, closing)
    return at


@step
def _comment_end(data: Array, start: int, end: int, is_third: bool) -> int:
    for at in range(start + len(_COMMENT), end):
        last = at - 1 - (is_third and data[at - 1] == _BANG and at > start + 6)
        if data[at] == _CLOSE and data[last] == _DASH and data[last - 1] == _DASH:
            return at + 1
    return end


@step
def _reading_end(data: Array, at: int, end: int) -> int:
    """A reading's closing tag may be left out. It then ends with its parent, or at the ruby's next tag, named r..."""
    depth = 0
    while at + 2 < end:
        if data[at] == _OPEN:
            is_closing = data[at + 1] == _SLASH
            depth += -1 if is_closing else _is_letter(data[at + 1])
            if depth < 0 or _has(data, at + 1 + is_closing, end, _READING[2:3]):
                return at
        at += 1
    return end


@step
def _is_letter(byte: int) -> bool:
    return 0x61 <= byte | 0x20 <= 0x7A


@step
def _is_alphanumeric(byte: int) -> bool:
    return _is_letter(byte) or 0x30 <= byte <= 0x39


@step
def _has(data: Array, at: int, end: int, text: Array) -> bool:
    """Whether `text` stands at `at`, in either case."""
    size = 0
    while size < min(len(text), end - at) and data[at + size] | 0x20 * _is_letter(text[size]) == text[size]:
        size += 1
    return size == len(text)


@step
def _find(data: Array, at: int, end: int, text: Array) -> int:
    while at < end and not _has(data, at, end, text):
        at += 1
    return at


@step
def _entity_end(data: Array, start: int, end: int) -> int:
    at = first = start + 1 + (start + 1 < end and data[start + 1] == _HASH)
    while at < min(end, first + _LONGEST_ENTITY) and _is_alphanumeric(data[at]):
        at += 1
    return start if at == first else at + (at < end and data[at] == _SEMICOLON)


@step
def _tag_name(data: Array, at: int, end: int, is_third: bool) -> tuple[int, int]:
    """The name after the < at `at`. It is empty for what is no tag, such as ``a < b`` or ``<ann@example.org>``."""
    if at + 2 >= end:
        return at, at
    if data[at + 1] in (_BANG, _QUERY):
        return at + 1, at + 1 + (_is_letter(data[at + 2]) or data[at + 2] == _BRACKET)
    start = stop = at + 1 + (data[at + 1] == _SLASH)
    while stop < end and (
        _is_alphanumeric(data[stop]) or data[stop] in (_DASH, _COLON) or (is_third and data[stop] == _UNDERSCORE)
    ):
        stop += 1
    after = stop + (stop < end and data[stop] == _SLASH)
    is_name = _is_letter(data[start]) and after < end and (data[after] <= _SPACE or data[after] == _CLOSE)
    return start, stop if is_name else start


@step
def _tag_end(data: Array, at: int, end: int, follows_quotes: bool) -> int:
    """Where the next < or > outside an attribute's quotes is."""
    is_value = False
    while at < end and data[at] not in (_OPEN, _CLOSE):
        byte = data[at]
        at += 1
        if is_value and byte in (_DOUBLE, _SINGLE):
            while at < end and data[at] != byte:
                at += 1
            at = min(at + 1, end)
        is_value = follows_quotes and (byte == _EQUALS or (is_value and byte <= _SPACE))
    return at


@step
def _content_end(data: Array, start: int, name_end: int, last: int, end: int, is_third: bool) -> int:
    """Where text goes on after the tag from `start` to `last`: for a script or a style, at its closing tag."""
    if data[last - 1] == _SLASH:
        return last + 1
    if is_third and _is_named(data, start + 1, name_end, _SCRIPT):
        return _script_end(data, last, end)
    for closing in (_SCRIPT, _STYLE):
        if _is_named(data, start + 1, name_end, closing):
            return _closing_tag(data, last, end, closing) if is_third else _find(data, last, end, closing)
    for closing in (_IFRAME, _NOEMBED, _NOFRAMES):
        if is_third and _is_named(data, start + 1, name_end, closing):
            return _closing_tag(data, last, end, closing)
    return last + 1


@step
def _script_end(data: Array, at: int, end: int) -> int:
    """Within a comment, a script may write another, whose closing tag is then not its own."""
    stop, in_comment, in_another = _closing_tag(data, at, end, _SCRIPT), False, False
    while at < stop:
        if data[at] == _OPEN:
            in_another |= in_comment and _has(data, at + 1, end, _SCRIPT[2:])
            in_comment |= _has(data, at, end, _COMMENT)
        elif data[at] == _DASH and _has(data, at, end, _COMMENT_END):
            in_comment = in_another = False
        at += 1
        if at == stop and in_another and stop < end:
            stop, in_another = _closing_tag(data, stop + 1, end, _SCRIPT), False
    return stop
