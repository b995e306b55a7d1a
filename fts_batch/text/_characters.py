"""What part each Unicode character plays in a word."""

import functools
import sys
import unicodedata

import numpy as np

from fts_batch._arrays import Spans
from fts_batch._runtime import Array, import_late, step
from fts_batch.text._options import Options

# The order matters: kernels test ranges. From LOWER on, a character can start a word.
SEPARATOR, APOSTROPHE, IDEOGRAPH, UNSPACED, UNDERSCORE, CONNECTOR, SIGN, INVISIBLE, MARK = range(9)
LOWER, UPPER, DIGIT, CASELESS = range(9, 13)

APOSTROPHES = "'\u2018\u2019\u00b4\uff07"
# Unicode calls these letters, and they are typed as apostrophes just as often.
_LETTER_APOSTROPHES = "\u02bb\u02bc\u02be\u02bf"
# What is not drawn, and the strokes that only stretch a word.
INVISIBLES = r"[\p{Default_Ignorable_Code_Point}\p{Joining_Type=Join_Causing}]"
# Complex context is Unicode's name for Thai, Lao, Khmer, Myanmar and the like, whose words only a dictionary can find.
_BY_PROPERTY = {
    r"[\p{Line_Break=Complex_Context}&&\p{L}]": UNSPACED,
    r"\p{Grapheme_Cluster_Break=SpacingMark}": MARK,
    INVISIBLES: INVISIBLE,
}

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


def word_kinds(analyzer: Options, text: Array) -> Array:
    """The kind of every code point, under the analyzer's rules. Most of the table is not filled in for ASCII `text`."""
    return _word_kinds(analyzer.connectors, analyzer.rules, _points_for(text))


def piece_kinds(analyzer: Options, text: Array) -> Array:
    """As `word_kinds`, but whatever divides a word into parts is an UNDERSCORE."""
    splits = analyzer.split_compounds, analyzer.split_connectors
    return _piece_kinds(analyzer.connectors, analyzer.rules, _points_for(text), *splits)


def connectors_of(connectors: str, rules: int) -> str:
    """From the third rules on, the plain apostrophe stands for all that look like it."""
    return connectors + APOSTROPHES + _LETTER_APOSTROPHES if rules > 2 and "'" in connectors else connectors


def is_sign(connector: str) -> bool:
    """Whether it stays at the end of a word, as in ``C++`` and ``C#``. Unicode files some signs as punctuation."""
    return unicodedata.category(connector) in ("Sm", "Sc", "So") or unicodedata.name(connector, "").endswith(" SIGN")


def first_kinds(words: Spans, analyzer: Options) -> Array:
    """The kind of each word's first character, where that takes three bytes or more, or else SEPARATOR."""
    found = np.zeros(len(words.starts), np.uint8)
    if len(wide := np.flatnonzero(words.data[words.starts] >= 0xE0)):
        lead, *rest = words.data.take(words.starts[wide] + np.arange(4)[:, None], mode="clip").astype(np.int32)
        points = (lead & 0xF) << 12 | (rest[0] & 0x3F) << 6 | rest[1] & 0x3F
        found[wide] = word_kinds(analyzer, lead)[np.where(lead < 0xF0, points, points << 6 | rest[2] & 0x3F)]
    return found


def _points_for(text: Array) -> int:
    return 0x80 if text.max(initial=0) < 0x80 else _CJK_PLANES.start


@functools.lru_cache(maxsize=8)
def _word_kinds(connectors: str, rules: int, n_points: int) -> Array:
    kinds = np.zeros(sys.maxunicode + 1, np.uint8)
    kinds[:n_points] = [_KINDS.get(unicodedata.category(chr(point)), SEPARATOR) for point in range(n_points)]
    kinds[_CJK_PLANES] = IDEOGRAPH
    for first, last in _CJK_BLOCKS:
        block = kinds[first : last + 1]
        block[block >= LOWER] = IDEOGRAPH
    for first, last in _TRAILING_BLOCKS:
        kinds[first : last + 1] = MARK
    if rules > 1:
        for points, kind in _ranges_by_property() if n_points > 0x80 else ():
            kinds[points] = kind
        kinds[list(map(ord, APOSTROPHES + _LETTER_APOSTROPHES * (rules > 2)))] = APOSTROPHE
    for connector in connectors_of(connectors, rules):
        kinds[ord(connector)] = SIGN if rules > 1 and is_sign(connector) else CONNECTOR
    kinds[ord("_")] = UNDERSCORE
    return kinds


@functools.lru_cache(maxsize=8)
def _piece_kinds(connectors: str, rules: int, n_points: int, at_compounds: bool, at_connectors: bool) -> Array:
    kinds = _word_kinds(connectors, rules, n_points).copy()
    if not at_compounds:
        kinds[(kinds == UPPER) | (kinds == UNDERSCORE)] = CASELESS
    elif rules > 1:
        kinds[ord("\N{ZERO WIDTH SPACE}")] = UNDERSCORE  # Some put it between words, and some inside long ones.
    if at_connectors:
        kinds[kinds == CONNECTOR] = UNDERSCORE
    return kinds


@functools.cache
def _ranges_by_property() -> list[tuple[slice, int]]:
    regex = import_late("regex")

    everything = np.arange(sys.maxunicode + 1, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
    return [
        (slice(*found.span()), kind)
        for pattern, kind in _BY_PROPERTY.items()
        for found in regex.finditer(f"(?V1){pattern}+", everything)
    ]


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
    """As `read_character`, but with any marks and invisibles that follow. At `end` there is a separator."""
    if at >= end:
        return SEPARATOR, at
    kind, at = read_character(data, at, kinds)
    while at < end:
        following, after = read_character(data, at, kinds)
        if not INVISIBLE <= following <= MARK:
            break
        at = after
    return kind, at
