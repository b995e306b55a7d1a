"""Words as they are typed: which may be changed, and how a change is written."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import (
    SortedStrings,
    Spans,
    StringTable,
    buffers,
    gather,
    intern,
    offsets_of,
    replace_spans,
    row_numbers,
    spans_of,
)
from fts_batch._runtime import Array
from fts_batch.text import (
    APOSTROPHES,
    PIECE,
    WHOLE,
    Analyzer,
    analyse_words,
    find_words,
    folded,
    is_unspaced,
    split_compounds,
)

# A word that these join to other letters is a fragment, as in "doesn't". The owner in "oak's" is still a word.
_JOINER = r"['\x{2019}\x{2018}`\x{B4}\p{Cf}]"
_JOINED_BEFORE, _JOINED_AFTER = rf"[\pL\pM]{_JOINER}$", rf"^{_JOINER}([^\PLsS]|[sS]\pL)"
_JOINED_INSIDE = rf"[{APOSTROPHES}]([dDmMtT]|(?i:ll|re|ve))$"


def suspects(texts: pa.LargeStringArray, analyzer: Analyzer, known: StringTable | SortedStrings) -> Spans:
    """The words that are not `known` or, where they have any, their unknown pieces."""
    words, _ = find_words(texts, analyzer)
    codes, distinct = intern(words)
    words = some_spans(words, ~_is_known(distinct, analyzer, known)[codes])
    if not analyzer.pretokenized:
        words = some_spans(words, ~is_fragment(words, buffers(texts)[1]))
    pieces, _ = pieces_of(words, analyzer)
    codes, distinct = intern(pieces)
    return some_spans(pieces, ~(_is_known(distinct, analyzer, known) | is_exempt(distinct, analyzer))[codes])


def pieces_of(words: Spans, analyzer: Analyzer) -> tuple[Spans, Array]:
    """Each word's smallest pieces, or itself if it has none, and the offsets of each word's."""
    if analyzer.pretokenized or not (analyzer.split_compounds or analyzer.split_connectors):
        return words, np.arange(len(words.starts) + 1)
    tokens, roles, indptr = split_compounds(words, analyzer)
    smallest = (roles == PIECE) | (np.diff(indptr) == 1)[row_numbers(indptr)]
    return some_spans(tokens, smallest), offsets_of(smallest)[indptr]


def some_spans(spans: Spans, kept: Array) -> Spans:
    return Spans(spans.data, spans.starts[kept], spans.ends[kept])


def plain_forms(words: pa.LargeStringArray, analyzer: Analyzer) -> pa.LargeStringArray:
    return words if analyzer.pretokenized else folded(words, analyzer)


def is_exempt(words: pa.LargeStringArray, analyzer: Analyzer) -> Array:
    """Whether each word has a digit, is a contraction, or is of a script without spaces."""
    exempt = _flags(words, r"\p{N}")
    if not analyzer.pretokenized:
        exempt |= _flags(words, _JOINED_INSIDE) | is_unspaced(spans_of(words), analyzer)
    return exempt


def is_fragment(words: Spans, offsets: Array) -> Array:
    """Whether each word is joined to other letters, in texts that start at `offsets`."""
    rows = np.searchsorted(offsets, words.starts, side="right")
    before = Spans(words.data, _character_at(words.data, np.maximum(words.starts - 8, offsets[rows - 1])), words.starts)
    after = Spans(words.data, words.ends, _character_at(words.data, np.minimum(words.ends + 8, offsets[rows])))
    return _flags(gather(before), _JOINED_BEFORE) | _flags(gather(after), _JOINED_AFTER)


def rewritten(
    texts: pa.LargeStringArray, spans: Spans, words: pa.LargeStringArray, analyzer: Analyzer
) -> pa.LargeStringArray:
    """`texts` with `words` in place of `spans`. Capitals are kept so that a corrected compound still splits."""
    if not analyzer.pretokenized:
        typed = gather(spans)
        words = pc.if_else(_flags(typed, r"^\p{Lu}"), pc.utf8_capitalize(words), words)
        words = pc.if_else(pc.utf8_is_upper(typed), pc.utf8_upper(words), words)
    return replace_spans(texts, spans, words)


def _is_known(words: pa.LargeStringArray, analyzer: Analyzer, known: StringTable | SortedStrings) -> Array:
    """Whether each word is indexed whole, or is a stop word."""
    lexicon, vocabulary = analyse_words(words, analyzer)
    lexicon = lexicon.where(lexicon.roles == WHOLE)
    lacking = lexicon.where(known.find(vocabulary)[lexicon.terms] < 0)
    return np.diff(lacking.indptr) == 0


def _character_at(data: Array, places: Array) -> Array:
    """Where the UTF-8 character that holds each byte starts."""
    for _ in range(3):
        places = places - ((places < len(data)) & (data.take(places, mode="clip") >> 6 == 2))
    return places


def _flags(words: pa.LargeStringArray, pattern: str) -> Array:
    return pc.match_substring_regex(words, pattern).to_numpy(zero_copy_only=False)
