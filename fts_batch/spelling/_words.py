"""Spelling one word at a time: which words may be misspelled, which known words are nearest, and replacing them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import (
    Hits,
    SortedStrings,
    Spans,
    StringTable,
    best_of,
    gather_strings,
    intern,
    join_hits,
    offsets_of,
    replace_spans,
    row_numbers,
    spans_of,
    string_buffers,
)
from fts_batch._queries import EditDistanceIndex, edits_for_length
from fts_batch._runtime import Array, even_chunks, parallel_map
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
    thesaurus_of,
)

# A word may take one edit from 3 characters on, two from 5, and three from 8. That is looser than a fuzzy query, which
# matches every word in reach. Here the word is unknown, and only the best candidate replaces it.
_MIN_LENGTHS_FOR_EDITS = (3, 5, 8)
_MAX_EDITS = len(_MIN_LENGTHS_FOR_EDITS)
_WORDS_PER_CHUNK = 2048
# The most bytes that a letter is taken to have, with all its accents.
_MAX_BYTES_PER_LETTER = 16

# An apostrophe or an invisible character can join a word to other letters, as in "doesn't". The word is then only a
# fragment. A possessive s does not count, so "oak" in "oak's" is still a word.
_JOINER = r"['\x{2019}\x{2018}`\x{B4}\p{Cf}]"
_JOINED_BEFORE = rf"[\pL\pM]{_JOINER}$"
_JOINED_AFTER = rf"^{_JOINER}([^\PLsS]|[sS]\pL)"
_CONTEXT_BYTES = 8  # How much text on each side of a word those patterns are given.
# For analyzers that keep an apostrophe inside a word.
_CONTRACTION = rf"[{APOSTROPHES}]([dDmMtT]|(?i:ll|re|ve))$"


# Which words may be misspelled.


def unknown_words(texts: pa.LargeStringArray, analyzer: Analyzer, known: StringTable | SortedStrings) -> Spans:
    """The words to correct: those whose terms are not `known` or, of such a compound, its unknown pieces."""
    words, _ = find_words(texts, analyzer)
    codes, distinct = intern(words)
    words = take_spans(words, ~_is_known(distinct, analyzer, known)[codes])
    if not analyzer.pretokenized:
        words = take_spans(words, ~is_fragment(words, texts))
    pieces, _ = pieces_of(words, analyzer)
    codes, distinct = intern(pieces)
    is_left_alone = _is_known(distinct, analyzer, known) | is_exempt(distinct, analyzer)
    return take_spans(pieces, ~is_left_alone[codes])


def _is_known(words: pa.LargeStringArray, analyzer: Analyzer, known: StringTable | SortedStrings) -> Array:
    """Whether each word is indexed whole, has synonyms, or is a stop word."""
    lexicon, vocabulary = analyse_words(words, analyzer)
    whole_terms = lexicon.where(lexicon.roles == WHOLE)
    is_unknown = known.find(vocabulary) < 0
    if analyzer.synonyms:
        is_unknown[thesaurus_of(analyzer).expand(vocabulary).sources] = False
    unknown_terms = whole_terms.where(is_unknown[whole_terms.terms])
    return np.diff(unknown_terms.indptr) == 0


def is_exempt(words: pa.LargeStringArray, analyzer: Analyzer) -> Array:
    """Whether each word is never to be changed: it has a digit, is a contraction, or is of a script without spaces."""
    exempt = _matches(words, r"\p{N}")
    if not analyzer.pretokenized:
        exempt |= _matches(words, _CONTRACTION) | is_unspaced(spans_of(words), analyzer)
    return exempt


def is_fragment(words: Spans, texts: pa.LargeStringArray) -> Array:
    """Whether each of some words of `texts` is joined to other letters."""
    _, offsets = string_buffers(texts)
    rows = np.searchsorted(offsets, words.starts, side="right") - 1
    context_starts = _character_starts(words.data, np.maximum(words.starts - _CONTEXT_BYTES, offsets[rows]))
    context_ends = _character_starts(words.data, np.minimum(words.ends + _CONTEXT_BYTES, offsets[rows + 1]))
    before = gather_strings(Spans(words.data, context_starts, words.starts))
    after = gather_strings(Spans(words.data, words.ends, context_ends))
    return _matches(before, _JOINED_BEFORE) | _matches(after, _JOINED_AFTER)


def _character_starts(data: Array, offsets: Array) -> Array:
    """Where the UTF-8 character that holds each byte starts, which is at most three bytes before."""
    for _ in range(3):
        is_inside = (offsets < len(data)) & is_continuation(data.take(offsets, mode="clip"))
        offsets = offsets - is_inside
    return offsets


def is_continuation(data: Array) -> Array:
    """Whether each byte of UTF-8 lies inside a character, and does not start one."""
    return data >> 6 == 0b10


def pieces_of(words: Spans, analyzer: Analyzer) -> tuple[Spans, Array]:
    """Each word's smallest pieces, or the word itself if it has none, and the offsets that group them by word."""
    if analyzer.pretokenized or not (analyzer.split_compounds or analyzer.split_connectors):
        return words, np.arange(len(words.starts) + 1)
    tokens, roles, indptr = split_compounds(words, analyzer)
    is_only_token = (np.diff(indptr) == 1)[row_numbers(indptr)]
    is_kept = (roles == PIECE) | is_only_token
    return take_spans(tokens, is_kept), offsets_of(is_kept)[indptr]


# Which known words are nearest.


class Dictionary:
    """The words that may be suggested. They are numbered by falling `doc_freq`, and then in the order given."""

    def __init__(self, words: pa.LargeStringArray, doc_freq: Array, analyzer: Analyzer) -> None:
        order = np.argsort(-doc_freq, kind="stable")
        self.words = words.take(order)
        self.doc_freq = doc_freq[order]
        self._analyzer = analyzer
        self._index = EditDistanceIndex(self.words)
        longest = int(pc.utf8_length(self.words).to_numpy().max(initial=0))
        self._max_bytes = _MAX_BYTES_PER_LETTER * (longest + _MAX_EDITS)

    def nearest(self, words: pa.LargeStringArray, n: int, n_jobs: int, enough: int | None = None) -> Hits:
        """Each word's `n` nearest, with minus their edit distances as scores.

        A word is not searched at a larger distance once it has `enough` candidates, which by default is `n`.
        """
        # A huge word is near nothing, and would be slow to fold.
        is_short = pc.less_equal(pc.binary_length(words), self._max_bytes)
        folded_words = folded_forms(pc.if_else(is_short, words, pa.scalar("", words.type)), self._analyzer)
        max_edits = edits_for_length(folded_words, _MIN_LENGTHS_FOR_EDITS)
        max_edits[~is_short.to_numpy(zero_copy_only=False)] = -1
        strings = folded_words.to_numpy(zero_copy_only=False)

        def search(chunk: slice) -> Hits:
            return self._search(strings[chunk], max_edits[chunk], n, enough or n)

        return join_hits(parallel_map(search, even_chunks(len(words), _WORDS_PER_CHUNK), n_jobs))

    def _search(self, words: Array, max_edits: Array, n: int, enough: int) -> Hits:
        """Widen the search an edit at a time, since most words need only the first round, which is the fastest."""
        parts = [np.empty((3, 0), np.int64)]
        n_found = np.zeros(len(words), np.int64)
        for edits in range(1, _MAX_EDITS + 1):
            # Each round adds the words at one distance, except that the first also adds the exact matches.
            min_distance = 0 if edits == 1 else edits
            waiting = np.flatnonzero((n_found < enough) & (max_edits >= min_distance))
            for rows, found, distances in self._index.within(words[waiting], np.minimum(max_edits[waiting], edits)):
                is_new = distances >= min_distance
                best = best_of(waiting[rows[is_new]], found[is_new], -distances[is_new], len(words), n)
                parts.append(np.array([row_numbers(best.indptr), best.docs, best.scores]))
                n_found += np.diff(best.indptr)
        rows, found, scores = np.hstack(parts)
        return best_of(rows, found, scores, len(words), n)


def folded_forms(words: pa.LargeStringArray, analyzer: Analyzer) -> pa.LargeStringArray:
    """The words as a dictionary spells them. Tokens that the user made stay as they are."""
    return words if analyzer.pretokenized else folded(words, analyzer)


# How words are replaced.


def replace_words(
    texts: pa.LargeStringArray, spans: Spans, words: pa.LargeStringArray, analyzer: Analyzer
) -> pa.LargeStringArray:
    """`texts` with `words` in place of `spans`. Capitals are kept, so that a corrected compound still splits."""
    if not analyzer.pretokenized:
        typed = gather_strings(spans)
        words = pc.if_else(_matches(typed, r"^\p{Lu}"), pc.utf8_capitalize(words), words)
        words = pc.if_else(pc.utf8_is_upper(typed), pc.utf8_upper(words), words)
    return replace_spans(texts, spans, words)


def take_spans(spans: Spans, chosen: Array) -> Spans:
    """`chosen` is a mask, or the spans' numbers."""
    return Spans(spans.data, spans.starts[chosen], spans.ends[chosen])


def _matches(words: pa.LargeStringArray, pattern: str) -> Array:
    return pc.match_substring_regex(words, pattern).to_numpy(zero_copy_only=False)
