"""The tokenizer: finding the words of a text as they are written.

Every Unicode character has a class, such as LOWER or SEPARATOR, which says what part it plays in a word. The first half
of this file makes the tables of classes. The second half scans UTF-8 with them.
"""

import functools
import sys
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from fts_batch._arrays import Spans, offsets_of, pooled_empty, string_buffers
from fts_batch._runtime import MASK_LANES, Array, kernel, lazy_import, mask_between, step, trailing_zeros
from fts_batch._tables import Texts
from fts_batch.text._options import MAX_WORD_LENGTH, AnalyzerOptions

T = TypeVar("T")

# The character classes. Their order matters, because kernels test ranges of them.
# These end a word:
SEPARATOR = 0
APOSTROPHE = 1  # Except in an English contraction.
IDEOGRAPH = 2  # Chinese, Japanese and Korean, which are cut into bigrams.
UNSPACED = 3  # Alphabets that are written without spaces, such as Thai. They are cut into bigrams too.
# These may stand inside a word:
UNDERSCORE = 4
CONNECTOR = 5  # One of the analyzer's `connectors`.
SIGN = 6  # A connector that also stays at a word's ends, as in C++.
INVISIBLE = 7
MARK = 8  # A combining mark.
# These may also start a word:
LOWER = 9
UPPER = 10
DIGIT = 11
CASELESS = 12

APOSTROPHES = "'\u2018\u2019\u00b4\uff07"
# Unicode classes these as letters, but they are typed as apostrophes just as often.
_LETTER_APOSTROPHES = "\u02bb\u02bc\u02be\u02bf"
# Characters that are not drawn, and strokes that only stretch a word, such as the Arabic tatweel.
INVISIBLE_PATTERN = r"[\p{Default_Ignorable_Code_Point}\p{Joining_Type=Join_Causing}]"

_CLASS_BY_CATEGORY = {
    "Ll": LOWER,
    **dict.fromkeys(("Lu", "Lt"), UPPER),
    **dict.fromkeys(("Lm", "Lo"), CASELESS),
    **dict.fromkeys(("Nd", "Nl", "No"), DIGIT),
    **dict.fromkeys(("Mn", "Mc", "Me"), MARK),
}
# Complex context is Unicode's name for Thai, Lao, Khmer, Myanmar and the like, whose words only a dictionary can find.
_CLASS_BY_PROPERTY = {
    r"[\p{Line_Break=Complex_Context}&&\p{L}]": UNSPACED,
    r"\p{Grapheme_Cluster_Break=SpacingMark}": MARK,
    INVISIBLE_PATTERN: INVISIBLE,
}
# The first and last code points of the blocks whose letters are Chinese, Japanese or Korean.
_CJK_BLOCKS = (
    (0x1100, 0x115F), (0x3005, 0x3007), (0x3040, 0x31FF), (0x3400, 0x9FFF), (0xA960, 0xA97F),
    (0xAC00, 0xD7A3), (0xF900, 0xFAFF), (0xFF66, 0xFFDC), (0x1AFF0, 0x1B2FF),
)  # fmt: skip
_CJK_PLANES = slice(0x20000, 0x40000)
# Hangul vowels and finals, and half-width voicing signs, belong to the character before them, as marks do.
# That gives decomposed text the same bigrams as composed text. The last block is the variation selectors.
_TRAILING_BLOCKS = ((0x1160, 0x11FF), (0xD7B0, 0xD7FF), (0xFF9E, 0xFF9F), (0xE0100, 0xE01EF))

# In UTF-8, a character's first byte gives its size. Each later byte has the form 10xxxxxx, with six bits of payload.
_ASCII_END = 0x80
_LEAD_OF_THREE = 0xE0
_LEAD_OF_FOUR = 0xF0
_PAYLOAD = 0x3F

DIGIT_0, DIGIT_9, UPPER_A, UPPER_Z, LOWER_A, LOWER_Z = b"09AZaz"
LOWER_CASE_BIT = 0x20
_ASCII_APOSTROPHE = ord("'")
_D, _E, _L, _M, _N, _R, _T, _V = b"delmnrtv"
_IS_ALPHANUMERIC = np.array([chr(point).isalnum() for point in range(_ASCII_END)])
_ONE = np.uint64(1)
_ALL_LANES = np.uint64(2**64 - 1)


def word_classes(analyzer: AnalyzerOptions, text: Array) -> Array:
    """The class of each code point under the analyzer's rules. The table is valid only for the bytes `text`."""
    return _word_classes(analyzer.connectors, analyzer.rules, _n_points_needed(text))


def compound_classes(analyzer: AnalyzerOptions, text: Array) -> Array:
    """Like `word_classes`, but each character at which the analyzer splits a word is an UNDERSCORE."""
    return _compound_classes(
        analyzer.connectors,
        analyzer.rules,
        _n_points_needed(text),
        split_compounds=analyzer.split_compounds,
        split_connectors=analyzer.split_connectors,
    )


@functools.cache
def whitespace_classes() -> Array:
    """A table in which only white space separates words, as in pretokenized text."""
    last_space = ord("\N{IDEOGRAPHIC SPACE}")
    classes = np.full(sys.maxunicode + 1, CASELESS, np.uint8)
    classes[[point for point in range(last_space + 1) if chr(point).isspace()]] = SEPARATOR
    return classes


def all_connectors(connectors: str, rules: int) -> str:
    """From version 3 of the rules, listing the plain apostrophe as a connector also lists its look-alikes."""
    if rules > 2 and "'" in connectors:
        return connectors + APOSTROPHES + _LETTER_APOSTROPHES
    return connectors


def is_sign(connector: str) -> bool:
    """Whether a connector stays at a word's ends, as in ``C++`` and ``C#``. Unicode calls some signs punctuation."""
    return unicodedata.category(connector) in ("Sm", "Sc", "So") or unicodedata.name(connector, "").endswith(" SIGN")


def is_unspaced(words: Spans, analyzer: AnalyzerOptions) -> Array:
    """Whether each word is a bigram or a lone character from a script that is written without spaces."""
    scripts = script_classes(words, analyzer)
    return (scripts == IDEOGRAPH) | (scripts == UNSPACED)


def script_classes(words: Spans, analyzer: AnalyzerOptions) -> Array:
    """The class of each word's first character, or SEPARATOR if that character takes fewer than three bytes.

    Every script without spaces takes three bytes or more, so shorter characters need not be decoded.
    """
    classes = np.zeros(len(words.starts), np.uint8)
    wide = np.flatnonzero(words.data[words.starts] >= _LEAD_OF_THREE)
    if len(wide):
        first_four = words.starts[wide] + np.arange(4)[:, None]
        lead, second, third, fourth = words.data.take(first_four, mode="clip").astype(np.int32)
        points = (lead & 0xF) << 12 | (second & _PAYLOAD) << 6 | third & _PAYLOAD
        points = np.where(lead < _LEAD_OF_FOUR, points, points << 6 | fourth & _PAYLOAD)
        classes[wide] = word_classes(analyzer, lead)[points]
    return classes


def _n_points_needed(text: Array) -> int:
    """How many code points to classify. Looking up all of Unicode is slow, and ASCII text does not need it."""
    return _ASCII_END if text.max(initial=0) < _ASCII_END else _CJK_PLANES.start


@functools.lru_cache(maxsize=8)
def _word_classes(connectors: str, rules: int, n_points: int) -> Array:
    classes = np.zeros(sys.maxunicode + 1, np.uint8)
    categories = (unicodedata.category(chr(point)) for point in range(n_points))
    classes[:n_points] = [_CLASS_BY_CATEGORY.get(category, SEPARATOR) for category in categories]
    classes[_CJK_PLANES] = IDEOGRAPH
    for first, last in _CJK_BLOCKS:
        block = classes[first : last + 1]
        block[block >= LOWER] = IDEOGRAPH
    for first, last in _TRAILING_BLOCKS:
        classes[first : last + 1] = MARK
    if rules > 1:
        if n_points > _ASCII_END:
            for points, char_class in _ranges_by_property():
                classes[points] = char_class
        apostrophes = APOSTROPHES + _LETTER_APOSTROPHES if rules > 2 else APOSTROPHES
        classes[list(map(ord, apostrophes))] = APOSTROPHE
    for connector in all_connectors(connectors, rules):
        classes[ord(connector)] = SIGN if rules > 1 and is_sign(connector) else CONNECTOR
    classes[ord("_")] = UNDERSCORE
    return classes


@functools.lru_cache(maxsize=8)
def _compound_classes(
    connectors: str, rules: int, n_points: int, split_compounds: bool, split_connectors: bool
) -> Array:
    classes = _word_classes(connectors, rules, n_points).copy()
    if not split_compounds:
        classes[(classes == UPPER) | (classes == UNDERSCORE)] = CASELESS
    elif rules > 1:
        # Some writers put this between words and others inside long words, so both readings are indexed.
        classes[ord("\N{ZERO WIDTH SPACE}")] = UNDERSCORE
    if split_connectors:
        classes[classes == CONNECTOR] = UNDERSCORE
    return classes


@functools.cache
def _ranges_by_property() -> list[tuple[slice, int]]:
    """The ranges of code points that match each pattern of `_CLASS_BY_PROPERTY`, with their class."""
    regex = lazy_import("regex")

    all_characters = np.arange(sys.maxunicode + 1, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
    return [
        (slice(*match.span()), char_class)
        for pattern, char_class in _CLASS_BY_PROPERTY.items()
        for match in regex.finditer(f"(?V1){pattern}+", all_characters)
    ]


@step
def read_character(data: Array, at: int, classes: Array) -> tuple[int, int]:
    """The class of the character that starts at byte `at` of valid UTF-8, and where the next character starts."""
    lead = data[np.uint64(at)]
    if lead < _ASCII_END:
        return classes[lead], at + 1
    size = 2 + (lead >= _LEAD_OF_THREE) + (lead >= _LEAD_OF_FOUR)
    point = np.int64(lead) & (0x7F >> size)
    for byte in range(1, size):
        point = (point << 6) | (np.int64(data[at + byte]) & _PAYLOAD)
    return classes[point], at + size


@step
def read_grapheme(data: Array, at: int, end: int, classes: Array) -> tuple[int, int]:
    """Like `read_character`, but also skips the marks and invisibles that follow. At `end` it reads a SEPARATOR."""
    if at >= end:
        return SEPARATOR, at
    char_class, at = read_character(data, at, classes)
    while at < end:
        next_class, after = read_character(data, at, classes)
        if not INVISIBLE <= next_class <= MARK:
            break
        at = after
    return char_class, at


# The code that stands between the values of a list, so that no phrase runs from one value into the next.
BREAK = -1


class WordRows(NamedTuple):
    """A chunk of tokenized rows. Row i has the codes ``codes[indptr[i]:indptr[i + 1]]``, in the order of its words.

    Each thread codes the words that it reads by itself, so `numbers` maps a code other than `BREAK` to the word's
    number in the vocabulary that all chunks share.
    """

    indptr: Array
    codes: Array
    numbers: Array


def map_numbers(chunks: Sequence[WordRows], function: Callable[[Array], T]) -> list[T]:
    """``function(chunk.numbers)`` for each chunk. Many chunks share one such array, which is mapped only once."""
    distinct = {id(chunk.numbers): chunk.numbers for chunk in chunks}
    results = {key: function(numbers) for key, numbers in distinct.items()}
    return [results[id(chunk.numbers)] for chunk in chunks]


def find_words(texts: Texts, analyzer: AnalyzerOptions) -> tuple[Spans, Array]:
    """Every word of `texts` in order, and the offsets of each row's words among them.

    Markup is not removed here, so pass the texts through `plain_text` first.
    """
    if not isinstance(texts, pa.LargeListArray):
        return _words_of_strings(texts, analyzer)
    list_offsets = texts.offsets.to_numpy()
    values = texts.flatten()
    words, indptr = _nonempty_strings(values) if analyzer.pretokenized else _words_of_strings(values, analyzer)
    return words, indptr[list_offsets - list_offsets[0]]


def _nonempty_strings(tokens: pa.LargeStringArray) -> tuple[Spans, Array]:
    tokens.validate(full=True)
    data, offsets = string_buffers(tokens)
    is_nonempty = offsets[1:] > offsets[:-1]
    return Spans(data, offsets[:-1][is_nonempty], offsets[1:][is_nonempty]), offsets_of(is_nonempty)


def _words_of_strings(texts: pa.LargeStringArray, analyzer: AnalyzerOptions) -> tuple[Spans, Array]:
    texts.validate(full=True)  # The kernel trusts that the bytes are UTF-8.
    data, offsets = string_buffers(texts)
    text = data[offsets[0] : offsets[-1]]
    classes = whitespace_classes() if analyzer.pretokenized else word_classes(analyzer, text)
    max_length = len(data) if analyzer.long_words else MAX_WORD_LENGTH

    # A word with its separator takes two bytes or more, and so does a bigram's first character.
    max_words = (offsets[-1] - offsets[0] + len(texts)) // 2 + 1
    max_words_in_row = np.diff(offsets).max(initial=0) // 2 + 1
    starts = pooled_empty(max_words, np.int64)
    ends = pooled_empty(max_words, np.int64)
    indptr = np.zeros(len(offsets), np.int64)
    runs = pooled_empty(2 * max_words_in_row, np.int64).reshape(-1, 2)

    is_word_punctuation = (classes[:_ASCII_END] > APOSTROPHE) & ~_IS_ALPHANUMERIC
    punctuation = np.flatnonzero(np.diff(is_word_punctuation, prepend=0, append=0)).astype(np.uint8)
    padded = data if len(data) >= MASK_LANES else np.append(data, np.zeros(MASK_LANES, np.uint8))
    count = _scan(padded, offsets, classes, max_length, punctuation, runs, starts, ends, indptr)
    return Spans(data, starts[:count], ends[:count]), indptr


@kernel
def _scan(
    data: Array,
    offsets: Array,
    classes: Array,
    max_length: int,
    punctuation: Array,
    scratch_runs: Array,
    out_starts: Array,
    out_ends: Array,
    out_indptr: Array,
) -> int:
    """Write where each row's words start and end in `data`, and return the number of words.

    `offsets` and `out_indptr` have shape (n_rows + 1,), and `scratch_runs` has a start and an end for each run of the
    longest row. `punctuation` lists the starts and ends of the ranges of ASCII punctuation that a word may hold.

    SIMD masks cut a row into runs of bytes at ASCII separators. A run of ASCII letters and digits is already a word, so
    most rows need no more. In any other row, only the runs that hold something else are decoded character by character.
    """
    count = 0
    for row in range(len(offsets) - 1):
        first = count
        count, are_all_words = _add_runs(
            data, offsets[row], offsets[row + 1], classes, punctuation, count, out_starts, out_ends
        )
        if not are_all_words:
            # One run may give several words, which would overwrite the later runs, so the runs are moved aside.
            n_runs = count - first
            count = first
            for run in range(n_runs):
                scratch_runs[run, 0], scratch_runs[run, 1] = out_starts[first + run], out_ends[first + run]
            for run in range(np.uint64(n_runs)):
                start, end = scratch_runs[run, 0], scratch_runs[run, 1]
                has_letter_ends = min(classes[data[np.uint64(start)]], classes[data[np.uint64(end - 1)]]) >= LOWER
                if has_letter_ends and end - start <= max_length and _is_ascii(data, start, end):
                    out_starts[np.uint64(count)] = start
                    out_ends[np.uint64(count)] = end
                    count += 1
                else:
                    count = _add_words(data, start, end, classes, max_length, count, out_starts, out_ends)
        out_indptr[row + 1] = count
    return count


@step
def _add_runs(
    data: Array,
    start: int,
    end: int,
    classes: Array,
    punctuation: Array,
    count: int,
    out_starts: Array,
    out_ends: Array,
) -> tuple[int, bool]:
    """Add the runs of one row. Returns the new count, and whether every run is a word as it stands.

    The row is read in blocks of `MASK_LANES` bytes, and each mask has a bit for each byte of the block.
    """
    n_ends = count
    carry = np.uint64(0)  # 1 if the previous block ended inside a run.
    irregular = np.uint64(0)
    for block in range(start, end + 1, MASK_LANES):
        # A load must not pass the end of the buffer, so the last one starts early and its masks are shifted.
        at = min(block, len(data) - MASK_LANES)
        alphanumeric = mask_between(data, at, DIGIT_0, DIGIT_9) | mask_between(data, at, UPPER_A, UPPER_Z)
        alphanumeric |= mask_between(data, at, LOWER_A, LOWER_Z)
        other = mask_between(data, at, _ASCII_END, 0xFF)
        for bound in range(0, len(punctuation), 2):
            other |= mask_between(data, at, punctuation[bound], punctuation[bound + 1] - 1)
        in_row = _ALL_LANES if end - block >= MASK_LANES else (_ONE << np.uint64(end - block)) - _ONE
        shift = np.uint64((block - at) & (MASK_LANES - 1))
        in_run = (alphanumeric | other) >> shift & in_row

        apostrophes = mask_between(data, at, _ASCII_APOSTROPHE, _ASCII_APOSTROPHE) >> shift & in_row
        while apostrophes and classes[_ASCII_APOSTROPHE] == APOSTROPHE:
            lane = trailing_zeros(np.int64(apostrophes))
            apostrophes &= apostrophes - _ONE
            apostrophe = block + lane
            if apostrophe > start and (data[apostrophe - 1] >= _ASCII_END or classes[data[apostrophe - 1]] >= LOWER):
                is_kept = _is_contraction(data, apostrophe, apostrophe + 1, end, classes)
                in_run |= np.uint64(is_kept) << np.uint64(lane)

        # A run that fills a whole block may be too long to be a word.
        irregular |= (other >> shift & in_row) | np.uint64(in_run == _ALL_LANES)
        follows_run = in_run << _ONE | carry
        carry = in_run >> np.uint64(MASK_LANES - 1)
        count = _add_set_bits(in_run & ~follows_run, block, count, out_starts)
        n_ends = _add_set_bits(~in_run & follows_run, block, n_ends, out_ends)
    return count, irregular == 0


@step
def _add_set_bits(mask: Any, first: int, count: int, out: Array) -> int:
    """Append ``first + i`` to `out` for each set bit i of `mask`, and return the new count."""
    while mask:
        out[np.uint64(count)] = first + trailing_zeros(np.int64(mask))
        mask &= mask - _ONE
        count += 1
    return count


@step
def _is_contraction(data: Array, apostrophe: int, at: int, end: int, classes: Array) -> bool:
    """Whether the apostrophe in the bytes ``apostrophe:at`` is that of n't, 'd, 'm, 'll, 're or 've.

    The caller has checked that a letter stands before it.
    """
    first = data[at] | LOWER_CASE_BIT if at < end else 0
    second = data[at + 1] | LOWER_CASE_BIT if at + 1 < end else 0
    is_one_letter = (first == _D) | (first == _M) | (first == _T) & (data[apostrophe - 1] | LOWER_CASE_BIT == _N)
    is_two_letters = (first == _L) & (second == _L) | ((first == _R) | (first == _V)) & (second == _E)
    after = at + 1 + is_two_letters
    return (is_one_letter | is_two_letters) and (after == end or read_character(data, after, classes)[0] < MARK)


@step
def _is_ascii(data: Array, start: int, end: int) -> bool:
    if end - start < MASK_LANES <= len(data) - start:
        return mask_between(data, start, _ASCII_END, 0xFF) << np.uint64(MASK_LANES - (end - start)) == 0
    return _count_characters(data, start, end) == end - start


@step
def _count_characters(data: Array, start: int, end: int) -> int:
    """Count the bytes that do not have the form 10xxxxxx."""
    count = 0
    for at in range(start, end):
        count += (data[at] & 0xC0) != 0x80
    return count


@step
def _add_words(
    data: Array, at: int, end: int, classes: Array, max_length: int, count: int, out_starts: Array, out_ends: Array
) -> int:
    """The slow path: add the words of one run, decoding each character. Returns the new count."""
    start = at
    while at < end:
        character = at
        char_class, at = read_character(data, at, classes)
        if char_class >= LOWER:
            word_end, at = _finish_word(data, at, end, classes)
            out_starts[np.uint64(count)] = start
            out_ends[np.uint64(count)] = word_end
            count += word_end - start <= max_length or _count_characters(data, start, word_end) <= max_length
        elif IDEOGRAPH <= char_class <= UNSPACED:
            count, at = _add_bigrams(data, character, end, classes, count, out_starts, out_ends)
        if char_class != SIGN:  # Leading signs belong to the word that follows them.
            start = at
    return count


@step
def _finish_word(data: Array, at: int, end: int, classes: Array) -> tuple[int, int]:
    """Where the word ends without its trailing underscores and connectors, and where it ends with them."""
    word_end = at
    while at < end:
        char_class, after = read_character(data, at, classes)
        if char_class <= UNSPACED and not (
            char_class == APOSTROPHE and at == word_end and _is_contraction(data, at, after, end, classes)
        ):
            break
        if char_class >= MARK or (char_class == SIGN and at == word_end):
            word_end = after
        at = after
    return word_end, at


@step
def _add_bigrams(
    data: Array, start: int, end: int, classes: Array, count: int, out_starts: Array, out_ends: Array
) -> tuple[int, int]:
    """Add the overlapping bigrams of text in a script without spaces, or its one letter if it has no more.

    Returns the new count, and where the text in that script ends.
    """
    first = count
    script, middle = read_grapheme(data, start, end, classes)
    while True:
        char_class, after = read_grapheme(data, middle, end, classes)
        if char_class != script:
            break
        out_starts[count] = start
        out_ends[count] = after
        count += 1
        start = middle
        middle = after
    if count == first:
        out_starts[count] = start
        out_ends[count] = middle
        count += 1
    return count, middle
