"""Where in a text each of its terms stands."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import (
    Spans,
    buffers,
    entries_between,
    entries_of,
    gather,
    intern,
    offsets_of,
    row_numbers,
    spans_of,
)
from fts_batch._runtime import Array
from fts_batch._tables import Texts
from fts_batch.text._analysis import analyse_tokens, is_unspaced
from fts_batch.text._analyzer import Analyzer
from fts_batch.text._characters import first_kinds
from fts_batch.text._compounds import PART, split_compounds
from fts_batch.text._grams import with_characters
from fts_batch.text._html import plain_text
from fts_batch.text._lexicon import Lexicon, plain_lexicon
from fts_batch.text._thesaurus import has_sequences, joined_words, thesaurus_of
from fts_batch.text._words import find_words


class Places(NamedTuple):
    """Row r is the bytes ``offsets[r]:offsets[r + 1]`` of ``words.data``, with the words ``indptr[r]:indptr[r + 1]``.

    A word with the code c has the tokens ``token_indptr[c]:token_indptr[c + 1]``: itself, its pieces and characters,
    in the order of their starts. Those count from the word's start. `lexicon` has each token's terms.
    """

    offsets: Array
    indptr: Array
    words: Spans
    codes: Array
    token_indptr: Array
    token_starts: Array
    token_ends: Array
    lexicon: Lexicon


def places_of(texts: Texts, analyzer: Analyzer) -> tuple[Places, pa.LargeStringArray]:
    """The places in the plain text, and the vocabulary that their terms are numbered in."""
    texts = plain_text(texts, analyzer)
    if analyzer.pretokenized and isinstance(texts, pa.LargeListArray):
        joined, words, indptr = _joined_tokens(texts)
    else:
        words, indptr = find_words(joined := as_lines(texts), analyzer)
    codes, distinct = intern(words)
    tokens, token_indptr = _tokens(spans_of(distinct), analyzer)
    origins = buffers(distinct)[1][row_numbers(token_indptr)]
    bounds, strings = (tokens.starts - origins, tokens.ends - origins), gather(tokens)
    places = Places(buffers(joined)[1], indptr, words, codes, token_indptr, *bounds, plain_lexicon(0))
    if has_sequences(analyzer):
        places, strings = _with_members(places, distinct, strings, analyzer)
    lexicon, vocabulary = analyse_tokens(strings, analyzer)
    if not analyzer.pretokenized:  # A bigram's characters are tokens of their own here.
        is_bigram = is_unspaced(spans_of(strings), analyzer)[row_numbers(lexicon.indptr)]
        lexicon = lexicon.where((lexicon.roles != PART) | ~is_bigram)
    return places._replace(lexicon=lexicon), vocabulary


def _with_members(
    places: Places, distinct: pa.LargeStringArray, tokens: pa.LargeStringArray, analyzer: Analyzer
) -> tuple[Places, pa.LargeStringArray]:
    """A word that starts a synonym of several gets a code of its own, whose first token reaches over them all."""
    thesaurus, codes, words = thesaurus_of(analyzer), places.codes.copy(), places.words
    firsts, ends = thesaurus.sequences_in(places.indptr, codes, thesaurus.member_words(thesaurus.find(distinct)))
    strings = pa.concat_arrays([tokens, joined_words(distinct, codes[entries_between(firsts, ends)[1]], ends - firsts)])
    sizes, entries = np.diff(places.token_indptr), entries_of(places.token_indptr, codes[firsts])[1]
    added = np.insert(entries, offsets_of(sizes[codes[firsts]])[:-1], len(tokens) + np.arange(len(firsts)))
    order, token_indptr = (
        np.append(np.arange(len(tokens)), added),
        offsets_of(np.append(sizes, sizes[codes[firsts]] + 1)),
    )
    codes[firsts] = len(distinct) + np.arange(len(firsts))
    starts = np.append(places.token_starts, np.zeros_like(firsts))[order]
    ends = np.append(places.token_ends, words.ends[ends - 1] - words.starts[firsts])[order]
    return places._replace(codes=codes, token_indptr=token_indptr, token_starts=starts, token_ends=ends), strings.take(
        order
    )


def as_lines(texts: Texts) -> pa.LargeStringArray:
    """One string for each row, in which the values of a list are lines."""
    return pc.binary_join(texts, pa.scalar("\n", pa.large_string())) if isinstance(texts, pa.LargeListArray) else texts


def _joined_tokens(lists: pa.LargeListArray) -> tuple[pa.LargeStringArray, Spans, Array]:
    """Ready-made tokens with spaces between them. A token may hold a space, so they cannot be found again."""
    joined = pc.binary_join(lists, pa.scalar(" ", pa.large_string()))
    (data, offsets), rows = buffers(joined), offsets_of(np.diff(lists.offsets))
    sizes = pc.binary_length(lists.flatten()).to_numpy()
    before, filled = offsets_of(sizes + 1), sizes > 0
    starts = before[:-1] + (offsets - before[rows])[row_numbers(rows)]
    return joined, Spans(data, starts[filled], (starts + sizes)[filled]), offsets_of(filled)[rows]


def _tokens(words: Spans, analyzer: Analyzer) -> tuple[Spans, Array]:
    indptr = np.arange(len(words.starts) + 1)
    if analyzer.pretokenized:
        return words, indptr
    if analyzer.split_compounds or analyzer.split_connectors:
        words, _, indptr = split_compounds(words, analyzer)
    if analyzer.rules > 1 and is_unspaced(words, analyzer).any():
        words, offsets = with_characters(words, first_kinds(words, analyzer), analyzer)
        indptr = offsets[indptr]
    return words, indptr
