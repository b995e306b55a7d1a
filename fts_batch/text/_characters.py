"""What part each Unicode character plays in a word."""

import functools
import sys
import unicodedata

import numpy as np

from fts_batch._runtime import Array, step

# The order matters: kernels test ranges. From LOWER on, a character can start a word.
SEPARATOR, IDEOGRAPH, UNDERSCORE, CONNECTOR, MARK, LOWER, UPPER, DIGIT, CASELESS = range(9)

_KINDS = {"Ll": LOWER, "Lu": UPPER, "Lt": UPPER, "Lm": CASELESS, "Lo": CASELESS}
_KINDS |= dict.fromkeys(("Nd", "Nl", "No"), DIGIT) | dict.fromkeys(("Mn", "Mc", "Me"), MARK)

# Letters in these blocks are Chinese, Japanese or Korean, and give bigrams.
_CJK_BLOCKS = (
    (0x1100, 0x115F), (0x3005, 0x3007), (0x3040, 0x31FF), (0x3400, 0x9FFF), (0xA960, 0xA97F),
    (0xAC00, 0xD7A3), (0xF900, 0xFAFF), (0xFF66, 0xFFDC), (0x1AFF0, 0x1B2FF),
)  # fmt: skip
_CJK_PLANES = slice(0x20000, 0x40000)
# Hangul vowels and finals, and half-width voicing signs, belong to the character before them, as marks do.
# That gives decomposed text the same bigrams as composed text. The last block is the variation selectors.
_TRAILING_BLOCKS = ((0x1160, 0x11FF), (0xD7B0, 0xD7FF), (0xFF9E, 0xFF9F), (0xE0100, 0xE01EF))


def word_kinds(connectors: str, text: Array) -> Array:
    """The kind of every code point, under the analyzer's rules. Most of the table is not filled in for ASCII `text`."""
    return _word_kinds(connectors, 0x80 if text.max(initial=0) < 0x80 else _CJK_PLANES.start)


@functools.lru_cache(maxsize=8)
def _word_kinds(connectors: str, n_points: int) -> Array:
    kinds = np.zeros(sys.maxunicode + 1, np.uint8)
    kinds[:n_points] = [_KINDS.get(unicodedata.category(chr(point)), SEPARATOR) for point in range(n_points)]
    kinds[_CJK_PLANES] = IDEOGRAPH
    for first, last in _CJK_BLOCKS:
        block = kinds[first : last + 1]
        block[block >= LOWER] = IDEOGRAPH
    for first, last in _TRAILING_BLOCKS:
        kinds[first : last + 1] = MARK
    kinds[[ord(connector) for connector in connectors]] = CONNECTOR
    kinds[ord("_")] = UNDERSCORE
    return kinds


@functools.cache
def token_kinds() -> Array:
    """The kind of every code point in ready-made tokens, which only white space separates."""
    kinds = np.full(sys.maxunicode + 1, CASELESS, np.uint8)
    kinds[[point for point in range(ord("\N{IDEOGRAPHIC SPACE}") + 1) if chr(point).isspace()]] = SEPARATOR
    return kinds


@step
def read_character(data: Array, at: int, kinds: Array) -> tuple[int, int]:
    """The kind of the character at `at` in valid UTF-8, and where the next one starts."""
    lead = data[np.uint64(at)]
    if lead < 0x80:
        return kinds[lead], at + 1
    size = 2 + (lead >= 0xE0) + (lead >= 0xF0)
    point = np.int64(lead) & (0x7F >> size)
    for byte in range(1, size):
        point = (point << 6) | (np.int64(data[at + byte]) & 0x3F)
    return kinds[point], at + size


@step
def read_letter(data: Array, at: int, end: int, kinds: Array) -> tuple[int, int]:
    """As `read_character`, but with any marks that follow. At `end` there is a separator."""
    if at >= end:
        return SEPARATOR, at
    kind, at = read_character(data, at, kinds)
    while at < end:
        following, after = read_character(data, at, kinds)
        if following != MARK:
            break
        at = after
    return kind, at
