"""Reading names: the rewrites that come before n-grams, and the numbers and codes that tell two names apart."""

import re
import string
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import (
    Rows,
    factorize_rows,
    offsets_of,
    pair_keys,
    row_entries,
    row_numbers,
    sorted_unique,
    split_keys,
)
from fts_batch._runtime import Array, weighted_chunks
from fts_batch._tables import arrow_series, column, texts_of
from fts_batch.text import Analyzer, plain_text

# A comma ends a word, so between two digits it is replaced by this character, which does not.
_DECIMAL_COMMA = "\N{ARABIC DECIMAL SEPARATOR}"
_MINUS = "\N{MINUS SIGN}"
_SPACE = pa.scalar(" ", pa.large_string())
_CONNECTORS = (
    re.sub("[,;]", "", string.punctuation)
    + "\N{HYPHEN}\N{NON-BREAKING HYPHEN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}"
    + _DECIMAL_COMMA
)
# The options of the default analyzer.
TRIGRAMS: dict[str, Any] = {"ngrams": 3, "fold_accents": True, "connectors": _CONNECTORS}


class _Rewrite(NamedTuple):
    trigger: str  # A quick pattern, which finds every text that the rules could change.
    rules: dict[str, str]  # From a pattern to its replacement.


# "K. R. Holt" becomes "K.R. Holt", whose initials are one word, as those of "KR Holt" are.
_JOIN_INITIALS = _Rewrite(r"\.\pZ\pL([.,\pZ]|$)", {r"(^|[^\pL\pN])(\pL\.)\pZ(\pL(?:[.,]|$|\pZ))": r"\1\2\3"})
# So does "K R Holt".
_INITIAL = r"[\p{Lu}\p{Ll}]"
_JOIN_BARE_INITIALS = _Rewrite(
    r"(^|[\pZ.,(])\pL\pZ\pL([.,)\pZ]|$)", {rf"(^|[\pZ.,(])({_INITIAL})\pZ({_INITIAL}(?:[.,)\pZ]|$))": r"\1\2.\3"}
)
# Without these, 2,5 would equal 5,2, and both .5 and -5 would equal 5.
_PROTECT_NUMBERS = _Rewrite(
    r"[0-9],[0-9]|(^|[ (])[-.]+[0-9]|[^\x00-\x7F]",
    {
        r"(\p{Nd})[,\x{FF0C}](\p{Nd})": rf"\1{_DECIMAL_COMMA}\2",
        r"(\p{Nd})[\x{B7}\x{FF0E}](\p{Nd})": r"\1.\2",  # A middle dot or a full-width stop.
        r"(\p{Nd})[\x{2044}\x{FF0F}](\p{Nd})": r"\1/\2",  # A fraction slash or a full-width slash.
        r"(\p{Nd})\x{D7}(\p{Nd})": r"\1x\2",  # A multiplication sign.
        r"(\p{Nd})([\x{B2}\x{B3}\x{B9}\x{2070}\x{2074}-\x{2079}])": r"\1^\2",  # A superscript digit.
        rf"(^|[\pZ(])([-{_MINUS}]?)\.(\p{{Nd}})": r"\1\20.\3",  # .5 becomes 0.5.
        rf"(^|[\pZ(])[-{_MINUS}](\p{{Nd}})": r"\10~\2",  # -5 becomes 0~5, which puts the sign inside the word.
    },
)
_DROP_HYPHENS = _Rewrite("-", {r"(\d)-(\d)": r"\1\2"})


def text_column(frame: pd.DataFrame, name: Any, what: str, analyzer: Analyzer, joins_bare_initials: bool) -> pd.Series:
    """A column to match on, indexed by row number. For an n-gram analyzer, its text is normalised."""
    cells = column(frame, name, what, "on").reset_index(drop=True)
    if not (isinstance(analyzer, Analyzer) and analyzer.ngrams):
        return cells
    texts = texts_of(cells, lists_hold_tokens=False)
    if texts.type != pa.large_string():
        return cells
    if joins_bare_initials:
        # A match takes the space after it too, so a long run of letters needs more passes.
        texts = _rewrite(texts, _JOIN_BARE_INITIALS, n_passes=3)
    texts = _rewrite(texts, _JOIN_INITIALS)
    if analyzer.rules > 2:  # These rewrites belong to version 3 of the rules for text.
        if _DECIMAL_COMMA in analyzer.connectors:
            texts = _rewrite(texts, _PROTECT_NUMBERS)
        if "-" in analyzer.connectors:
            texts = _normalise_codes(texts)
    return arrow_series(texts, cells)


def _normalise_codes(texts: pa.LargeStringArray) -> pa.LargeStringArray:
    """Rewrite ``555-1234`` as ``5551234 5-1``.

    Codes are often typed without their hyphens. This makes a code similar to that spelling, but not equal to it.
    """
    has_code = pc.match_substring_regex(texts, r"\d-\d")
    with_codes = texts.filter(has_code)
    hyphenated_digits = pc.replace_substring_regex(with_codes, r"(?s).*?((?:\d-)+\d)|.+", r"\1 ")
    without_hyphens = _rewrite(with_codes, _DROP_HYPHENS)
    rewritten = pc.binary_join_element_wise(without_hyphens, hyphenated_digits, _SPACE)
    return pc.replace_with_mask(texts, has_code, rewritten)


def _rewrite(texts: pa.LargeStringArray, rewrite: _Rewrite, n_passes: int = 2) -> pa.LargeStringArray:
    """Matches cannot overlap, so one pass would miss every second one in a chain such as 1-2-3."""
    is_triggered = pc.match_substring_regex(texts, rewrite.trigger)
    changed = texts.filter(is_triggered)
    if not len(changed):
        return texts
    for pattern, replacement in rewrite.rules.items():
        for _ in range(n_passes):
            changed = pc.replace_substring_regex(changed, pattern, replacement)
    return pc.replace_with_mask(texts, is_triggered, changed)


def flat_texts(cells: pd.Series) -> pa.LargeStringArray:
    """One string for each cell, even if it holds a list."""
    texts = texts_of(cells, lists_hold_tokens=False)
    return texts if texts.type == pa.large_string() else pc.binary_join(texts, _SPACE)


# Numbers and codes.

_CONNECTOR = "".join(rf"\x{{{ord(mark):X}}}" for mark in _CONNECTORS)
# A word loses its accents and its punctuation, but for that between digits. These apply to decomposed lower case.
_BARE_WORDS = _Rewrite(
    r"[^a-z0-9]",
    {
        r"\p{Mn}": "",
        r"\p{Pd}": "-",
        r"(\p{Nd}{2})-(\p{Nd}{2})": r"\1\2",  # 555-1234 is 5551234, but 1-2 is not 12.
        rf"[^\pL\pN\pM{_CONNECTOR}]+": " ",
        rf"(^|\P{{Nd}})[{_CONNECTOR}]+": r"\1",
        rf"[{_CONNECTOR}]+(\P{{Nd}}|$)": r"\1",
        r"(\p{Lo}+)": r" \1 ",  # In Chinese or Thai, no space sets a number apart.
    },
)
_ROMAN_NUMERAL = "^(x{0,3}(ii|iii|iv|vi|vii|viii|ix)|x{1,3}[ivx])$"
_LONE_LETTER = r"^\p{Ll}$"
# How many words before and after a code may be typed as one word with it, as in 128 GB or 2 x 4.
_NEIGHBOURS = ((0, 1), (1, 0), (1, 1), (0, 2), (2, 0))
_SPELLINGS_AT_ONCE = 1 << 21


class Codes:
    """The codes of some texts. A code is a word with a digit, or a Roman numeral.

    Two texts conflict if each has a code that the other lacks. They also conflict if they are the same word for word
    but for their digits and lone letters, as "Flat 1, 2 Mill Lane" and "Flat 2, 1 Mill Lane" are.

    Attributes
    ----------
    sequences : array of shape (n_texts,)
        A number that texts share if they have the same codes and lone letters, in the same order.
    sizes : array of shape (n_texts,)
        How much a text has to conflict by. A code counts for two lone letters.
    """

    def __init__(self, texts: pa.LargeStringArray, analyzer: Analyzer) -> None:
        distinct = texts.dictionary_encode()
        self._distinct_of_text = np.asarray(distinct.indices)
        indptr, words, vocabulary = _bare_words(plain_text(distinct.dictionary, analyzer), analyzer.numbers)
        is_code = _matches(vocabulary, rf"\pN|{_ROMAN_NUMERAL}")[words]
        is_label = is_code | _matches(vocabulary, _LONE_LETTER)[words]
        shapes = pc.replace_substring_regex(vocabulary, rf"\pN+|{_ROMAN_NUMERAL}|{_LONE_LETTER}", "0")
        label_offsets = offsets_of(is_label)[indptr]

        self._templates = _factorize_lists(indptr, np.asarray(shapes.dictionary_encode().indices)[words])
        self._n_codes = np.diff(offsets_of(is_code)[indptr])
        self._spellings = _spellings(indptr, words, vocabulary, np.flatnonzero(is_code))
        # Any spelling answers to a single word, but only a single word answers to several that are joined.
        keys = pair_keys(row_numbers(self._spellings.indptr), self._spellings.indices)
        is_joined = keys % 2 == 1
        self._answers = sorted_unique(np.append(keys - is_joined, keys[~is_joined] + 1))
        self.sequences = _factorize_lists(label_offsets, words[is_label])[self._distinct_of_text]
        self.sizes = (self._n_codes + np.diff(label_offsets))[self._distinct_of_text]

    def conflict(self, lefts: Array, rights: Array) -> Array:
        """Whether each pair of texts conflicts."""
        differs = self.sequences[lefts] != self.sequences[rights]
        lefts = self._distinct_of_text[lefts]
        rights = self._distinct_of_text[rights]
        conflicts = differs & (self._templates[lefts] == self._templates[rights])
        suspects = np.flatnonzero(differs & ~conflicts)
        suspects = suspects[self._has_other_code(lefts[suspects], rights[suspects])]
        conflicts[suspects] = self._has_other_code(rights[suspects], lefts[suspects])
        return conflicts

    def agree(self, lefts: Array, rights: Array) -> Array:
        """Whether one text of each pair has codes, all of which the other has too."""
        lefts = self._distinct_of_text[lefts]
        rights = self._distinct_of_text[rights]
        is_left_covered = (self._n_codes[lefts] > 0) & ~self._has_other_code(lefts, rights)
        return is_left_covered | (self._n_codes[rights] > 0) & ~self._has_other_code(rights, lefts)

    def _has_other_code(self, owners: Array, others: Array) -> Array:
        """Whether each of `owners` has a code that its partner in `others` lacks in every spelling."""
        indptr, spellings, positions = self._spellings
        n_found = np.zeros(len(owners), np.int64)
        for chunk in weighted_chunks(offsets_of(np.diff(indptr)[owners]), _SPELLINGS_AT_ONCE):
            pairs, entries = row_entries(indptr, owners[chunk])
            wanted = pair_keys(others[chunk][pairs], spellings[entries])
            is_found = self._answers.take(np.searchsorted(self._answers, wanted), mode="clip") == wanted
            pair_of_code, _ = split_keys(sorted_unique(pair_keys(pairs[is_found], positions[entries[is_found]])))
            n_found[chunk] = np.bincount(pair_of_code, minlength=len(owners[chunk]))
        return n_found < self._n_codes[owners]


def _bare_words(texts: pa.LargeStringArray, keeps_numbers: bool) -> tuple[Array, Array, pa.LargeStringArray]:
    """Each text's range of words, the words as numbers, and their vocabulary. The rules run once for each word."""
    lists = pc.utf8_split_whitespace(texts)
    written = lists.flatten().dictionary_encode()
    plain = pc.utf8_lower(pc.utf8_normalize(_rewrite(written.dictionary, _PROTECT_NUMBERS), "NFKD"))
    piece_lists = pc.utf8_split_whitespace(_rewrite(plain, _BARE_WORDS))
    pieces = piece_lists.flatten().dictionary_encode()

    owners, entries = row_entries(np.asarray(piece_lists.offsets), np.asarray(written.indices))
    words = np.asarray(pieces.indices)[entries]
    is_kept = _matches(pieces.dictionary, "." if keeps_numbers else r"\pL")[words]
    text_of_word = row_numbers(np.asarray(lists.offsets))[owners[is_kept]]
    return offsets_of(np.bincount(text_of_word, minlength=len(texts))), words[is_kept], pieces.dictionary


def _spellings(indptr: Array, words: Array, vocabulary: pa.LargeStringArray, codes: Array) -> Rows:
    """For each text, the words of `vocabulary` that spell one of its codes, alone or joined to its neighbours.

    `codes` are positions in `words`. An entry's value is such a position. Its column is twice the word's number, plus
    1 if the code was joined.
    """
    texts = row_numbers(indptr)[codes]
    positions = [codes]
    spellings = [2 * words[codes]]
    for before, after in _NEIGHBOURS:
        inside = codes[(codes - before >= indptr[texts]) & (codes + after < indptr[texts + 1])]
        parts = [vocabulary.take(words[inside + step]) for step in range(-before, after + 1)]
        joined = pc.binary_join_element_wise(*parts, pa.scalar("", vocabulary.type))
        numbers = np.asarray(pc.index_in(joined, vocabulary).fill_null(-1))
        # A long number may be typed in groups, but 1 2 is not 12.
        is_spelling = (numbers >= 0) & ~_matches(joined, r"^\d{1,4}$")
        positions.append(inside[is_spelling])
        spellings.append(2 * numbers[is_spelling] + 1)
    all_positions, all_spellings = split_keys(np.sort(pair_keys(np.concatenate(positions), np.concatenate(spellings))))
    return Rows(np.searchsorted(all_positions, indptr), all_spellings, all_positions)


def _factorize_lists(indptr: Array, values: Array) -> Array:
    return factorize_rows(Rows(indptr, values, np.zeros(len(values), np.uint8)))


def _matches(texts: pa.LargeStringArray, pattern: str) -> Array:
    return np.asarray(pc.match_substring_regex(texts, pattern))
