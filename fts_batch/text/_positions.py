"""Where the tokens of a text stand: as byte offsets for highlighting, and as positions in a sequence for phrases."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import (
    Rows,
    Spans,
    expand_ranges,
    gather_strings,
    intern,
    offsets_of,
    row_entries,
    row_numbers,
    row_sums,
    spans_of,
    string_buffers,
)
from fts_batch._runtime import Array
from fts_batch._tables import Texts
from fts_batch.text._analyzer import Analyzer
from fts_batch.text._html import plain_text
from fts_batch.text._lexicon import Lexicon, analyse_tokens, plain_lexicon
from fts_batch.text._multiwords import Multiwords, multiwords_of
from fts_batch.text._token_filters import (
    ACCENTED,
    PART,
    PIECE,
    WHOLE,
    is_multiword,
    join_words,
    split_bigrams,
    split_compounds,
    split_multiwords,
)
from fts_batch.text._tokenizer import WordRows, find_words, is_unspaced

# Byte offsets, for highlighting


class TokenOffsets(NamedTuple):
    """The byte offsets of every word and token in some rows of text. Tokens are listed once for each distinct word."""

    offsets: Array  # Row r is the bytes offsets[r]:offsets[r + 1] of words.data.
    indptr: Array  # Row r has the words indptr[r]:indptr[r + 1].
    words: Spans
    codes: Array  # For each word, its number among the distinct words.
    # The word with the code c has the tokens token_indptr[c]:token_indptr[c + 1]. They are the word itself, its pieces
    # and its characters, in the order of their starts.
    token_indptr: Array
    token_starts: Array  # Both are counted in bytes from the start of the word.
    token_ends: Array
    lexicon: Lexicon  # The terms of each token.


def token_offsets_of(texts: Texts, analyzer: Analyzer) -> tuple[TokenOffsets, pa.LargeStringArray]:
    """The offsets of the tokens in `plain_text(texts)`, and the vocabulary that their terms are numbered in."""
    texts = plain_text(texts, analyzer)
    if analyzer.pretokenized and isinstance(texts, pa.LargeListArray):
        strings, words, indptr = _join_pretokenized(texts)
    else:
        strings = as_lines(texts)
        words, indptr = find_words(strings, analyzer)
    codes, distinct_words = intern(words)
    token_spans, token_indptr = _split_into_tokens(spans_of(distinct_words), analyzer)
    word_starts = string_buffers(distinct_words)[1][row_numbers(token_indptr)]
    tokens = gather_strings(token_spans)
    located = TokenOffsets(
        offsets=string_buffers(strings)[1],
        indptr=indptr,
        words=words,
        codes=codes,
        token_indptr=token_indptr,
        token_starts=token_spans.starts - word_starts,
        token_ends=token_spans.ends - word_starts,
        lexicon=plain_lexicon(0),  # It is filled in below, once all the tokens are known.
    )
    multiwords = multiwords_of(analyzer, False)
    if multiwords is not None:
        overlaps = not analyzer.merged_synonyms
        located, tokens = _add_multiword_tokens(located, distinct_words, tokens, multiwords, overlaps)

    lexicon, vocabulary = analyse_tokens(tokens, analyzer)
    if not analyzer.pretokenized:
        # A bigram's characters are tokens of their own here, so their terms must not count for the bigram as well.
        is_of_bigram = is_unspaced(spans_of(tokens), analyzer)[row_numbers(lexicon.indptr)]
        lexicon = lexicon.where((lexicon.roles != PART) | ~is_of_bigram)
    return located._replace(lexicon=lexicon), vocabulary


def as_lines(texts: Texts) -> pa.LargeStringArray:
    """One string for each row, in which the values of a list are lines."""
    return pc.binary_join(texts, pa.scalar("\n", pa.large_string())) if isinstance(texts, pa.LargeListArray) else texts


def _join_pretokenized(lists: pa.LargeListArray) -> tuple[pa.LargeStringArray, Spans, Array]:
    """Each list of tokens joined with spaces, the tokens in those strings, and the offsets of each row's tokens.

    A token may hold a space, so the tokenizer could not find the tokens again.
    """
    strings = pc.binary_join(lists, pa.scalar(" ", pa.large_string()))
    data, offsets = string_buffers(strings)
    indptr = offsets_of(np.diff(lists.offsets))
    sizes = pc.binary_length(lists.flatten()).to_numpy()
    bytes_before = offsets_of(sizes + 1)  # As if every token were followed by a space.
    starts = bytes_before[:-1] + (offsets - bytes_before[indptr])[row_numbers(indptr)]
    ends = starts + sizes
    is_nonempty = sizes > 0
    return strings, Spans(data, starts[is_nonempty], ends[is_nonempty]), offsets_of(is_nonempty)[indptr]


def _split_into_tokens(words: Spans, analyzer: Analyzer) -> tuple[Spans, Array]:
    """The tokens of the words as written, and the offsets of each word's tokens."""
    tokens = words
    indptr = np.arange(len(words.starts) + 1)
    if analyzer.pretokenized:
        return tokens, indptr
    if analyzer.split_compounds or analyzer.split_connectors:
        tokens, _, indptr = split_compounds(tokens, analyzer)
    if analyzer.rules > 1 and is_unspaced(tokens, analyzer).any():
        tokens, bigram_indptr = split_bigrams(tokens, analyzer)
        indptr = bigram_indptr[indptr]
    return tokens, indptr


def _add_multiword_tokens(
    located: TokenOffsets,
    distinct_words: pa.LargeStringArray,
    tokens: pa.LargeStringArray,
    multiwords: Multiwords,
    overlaps: bool,
) -> tuple[TokenOffsets, pa.LargeStringArray]:
    """Give a new code to each word that starts multiwords. Its first tokens span those, and its own tokens follow."""
    codes = located.codes.copy()
    rows = WordRows(located.indptr, codes, np.arange(len(distinct_words)))
    ((firsts, longest),) = multiwords.find(distinct_words, [rows], overlaps, n_jobs=1)
    owners, found = multiwords.with_enclosed(longest) if overlaps else (np.arange(len(firsts)), longest)
    starts = firsts[owners]
    ends = starts + multiwords.sizes[found]
    _, matched = expand_ranges(starts, ends)
    written = join_words(offsets_of(ends - starts), distinct_words.take(codes[matched]))
    written_bytes = located.words.ends[ends - 1] - located.words.starts[starts]

    # `order` picks the new list of tokens from the old tokens followed by the multiwords.
    n_tokens = np.diff(located.token_indptr)
    n_own_tokens = n_tokens[codes[firsts]]
    _, own_tokens = row_entries(located.token_indptr, codes[firsts])
    added = np.insert(own_tokens, offsets_of(n_own_tokens)[owners], len(tokens) + np.arange(len(found)))
    order = np.append(np.arange(len(tokens)), added)

    codes[firsts] = len(distinct_words) + np.arange(len(firsts))
    located = located._replace(
        codes=codes,
        token_indptr=offsets_of(np.append(n_tokens, n_own_tokens + np.bincount(owners))),
        token_starts=np.append(located.token_starts, np.zeros_like(starts))[order],
        token_ends=np.append(located.token_ends, written_bytes)[order],
    )
    return located, pa.concat_arrays([tokens, written]).take(order)


# Positions, for phrases


class PhraseUnits(NamedTuple):
    """How a phrase may match each word: whole, at one position, or piece by piece, at one position for each piece.

    Word i has the units ``indptr[i]:indptr[i + 1]``, which are the word itself and then any pieces in order. Unit u
    matches any of ``keys[key_indptr[u]:key_indptr[u + 1]]``. Keys are like terms, except that no word is dropped or cut
    into n-grams, so a stop word takes a position too.
    """

    indptr: Array
    key_indptr: Array
    keys: Array


def phrase_units_of(
    words: pa.LargeStringArray, analyzer: Analyzer, is_query: bool
) -> tuple[PhraseUnits, pa.LargeStringArray, pa.LargeStringArray]:
    """The words' units, the vocabulary that their keys are numbered in, and the text of each unit as written."""
    if (analyzer.split_compounds or analyzer.split_connectors) and not (analyzer.pretokenized or analyzer.ngrams):
        texts, indptr = _words_and_pieces(words, analyzer, is_query)
    else:
        texts = words
        indptr = np.arange(len(words) + 1)
    if multiwords_of(analyzer, is_query):
        texts, indptr = _with_multiword_pieces(words, pa.LargeListArray.from_arrays(indptr, texts))
    keeping_all = replace(analyzer, stopwords=None, ngrams=None, min_length=1, numbers=True)
    lexicon, vocabulary = analyse_tokens(texts, keeping_all)
    if is_query:  # A character in a query finds the bigrams that hold it, but a bigram must not find its characters.
        lexicon = lexicon.where(~np.isin(lexicon.roles, (PART, ACCENTED)))
    return PhraseUnits(indptr=indptr, key_indptr=lexicon.indptr, keys=lexicon.terms.astype(np.int64)), vocabulary, texts


def _words_and_pieces(
    words: pa.LargeStringArray, analyzer: Analyzer, is_query: bool
) -> tuple[pa.LargeStringArray, Array]:
    """Each word followed by its pieces, and the offsets of each word's units."""
    tokens, roles, indptr = split_compounds(spans_of(words), analyzer)
    is_piece = roles == PIECE
    uses_pieces = ~is_unspaced(spans_of(words), analyzer)
    if is_query and is_piece.any():
        # Pieces may stand for a word only if they have all its letters. Those of s3:GetObject leave out the s3.
        n_letters = pc.count_substring_regex(gather_strings(tokens), r"[\pL\pN]").to_numpy()
        n_letters_in_pieces = row_sums(Rows(indptr, roles, n_letters * is_piece))
        uses_pieces &= n_letters_in_pieces >= n_letters[indptr[:-1]]
    kept = (roles == WHOLE) | (is_piece & uses_pieces[row_numbers(indptr)])
    return gather_strings(tokens, np.flatnonzero(kept)), offsets_of(kept)[indptr]


def _with_multiword_pieces(words: pa.LargeStringArray, units: pa.LargeListArray) -> tuple[pa.LargeStringArray, Array]:
    """Replace the units of each multiword by the multiword and its own words. Returns the units and their offsets."""
    rows = np.flatnonzero(is_multiword(words))
    multiwords = words.take(rows)
    pieces = split_multiwords(multiwords)
    piece_indptr = pieces.offsets.to_numpy()
    whole_then_pieces = np.insert(len(rows) + np.arange(piece_indptr[-1]), piece_indptr[:-1], np.arange(len(rows)))
    multiword_units = pa.LargeListArray.from_arrays(
        piece_indptr + np.arange(len(piece_indptr)),
        pa.concat_arrays([multiwords, pieces.values]).take(whole_then_pieces),
    )
    sources = np.arange(len(words))
    sources[rows] = len(words) + np.arange(len(rows))
    units = pa.concat_arrays([units, multiword_units]).take(sources)
    return units.values, units.offsets.to_numpy()
