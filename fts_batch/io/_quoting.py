"""Where the last whole row of some CSV ends, given that a quoted cell may hold line breaks."""

import re

import numpy as np

_QUOTED = rb'"[^"]*+(?:""[^"]*+)*+"'


def leading_rows(data: bytes, separator: bytes, quotes: bool) -> tuple[bytes, int]:
    """The whole rows that `data` starts with, fit for Arrow, and where they end. A faulty quote ends them."""
    end = _line_start(data, len(data))
    if not quotes or b'"' not in data:
        return data[:end], end
    chars = np.frombuffer(data, np.uint8, end)
    marks = np.flatnonzero(chars == ord('"'))
    is_edge = np.isin(np.arange(256), list(separator + b'"\r\n'))
    # Before the first byte, index -1 finds a line break.
    if not (is_edge.take(chars.take(marks[::2] - 1)).all() and is_edge.take(chars.take(marks[1::2] + 1)).all()):
        return _by_grammar(data, re.escape(separator))
    # Quotes open and close cells by turns, so a line break after an odd number of them is inside a cell.
    while (before := marks.searchsorted(end)) % 2:
        end = _line_start(data, marks[before - 1])
    return data[:end], end


def _line_start(data: bytes, place: int) -> int:
    feed = data.rfind(b"\n", 0, place) + 1
    return max(feed, data.rfind(b"\r", feed, place) + 1)


def _by_grammar(data: bytes, separator: bytes) -> tuple[bytes, int]:
    """The slower way, for text with a quote inside a bare cell (5" pipe), or with spaces around a quoted one."""
    edge = rb"%b\r\n" % separator
    quoted = rb"(?:(?<![^%b])|(?<=%b ))%b *+(?=[%b])" % (edge, separator, _QUOTED, edge)
    bare = rb'(?<=[^%b])(?<!%b )"' % (edge, separator)
    # Either many rows with no quote, or one row with some.
    rows = re.match(rb'(?:[^"]*[\r\n]|(?:[^"\r\n]*+(?:%b|%b))++[^"\r\n]*+[\r\n])*+' % (quoted, bare), data)
    whole = rows[0] if rows else b""
    if separator != re.escape(b" ") and (b' "' in whole or b'" ' in whole):  # Arrow would keep those as text.
        return re.sub(rb"(?:(?<![^%b])|(?<=%b) )(%b) *+" % (edge, separator, _QUOTED), rb"\1", whole), len(whole)
    return whole, len(whole)
