"""Words as a phrase sees them: each takes one place, or a compound one for each piece. Stop words have places too."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import Rows, gather, offsets_of, row_numbers, row_sums, spans_of
from fts_batch._runtime import Array
from fts_batch.text._analysis import analyse_tokens, is_unspaced
from fts_batch.text._analyzer import Analyzer
from fts_batch.text._compounds import PART, PIECE, WHOLE, split_compounds
from fts_batch.text._thesaurus import has_sequences, is_joined, own_words


class Units(NamedTuple):
    """Word i has the spans ``indptr[i]:indptr[i + 1]``: itself, and then its pieces in order if it has any.

    Span s is spelled in any of the ways ``keys[key_indptr[s]:key_indptr[s + 1]]``.
    """

    indptr: Array
    key_indptr: Array
    keys: Array


def units_of(
    words: pa.LargeStringArray, analyzer: Analyzer, is_query: bool
) -> tuple[Units, pa.LargeStringArray, pa.LargeStringArray]:
    """The words' units, the vocabulary that their keys are numbered in, and each span as written."""
    indptr, spans = np.arange(len(words) + 1), words
    if (analyzer.split_compounds or analyzer.split_connectors) and not (analyzer.pretokenized or analyzer.ngrams):
        tokens, roles, indptr = split_compounds(spans_of(words), analyzer)
        is_split = ~is_unspaced(spans_of(words), analyzer)
        # The pieces of s3:GetObject must not stand for it, since they leave out the s3.
        if is_query and (roles == PIECE).any():
            letters = pc.count_substring_regex(gather(tokens), r"[\pL\pN]").to_numpy()
            is_split &= row_sums(Rows(indptr, roles, letters * (roles == PIECE))) >= letters[indptr[:-1]]
        kept = (roles == WHOLE) | ((roles == PIECE) & is_split[row_numbers(indptr)])
        indptr, spans = offsets_of(kept)[indptr], gather(tokens, np.flatnonzero(kept))
    if has_sequences(analyzer):
        indptr, spans = _with_own_words(words, pa.LargeListArray.from_arrays(indptr, spans))
    lexicon, vocabulary = analyse_tokens(
        spans, dataclasses.replace(analyzer, stopwords=None, ngrams=None, min_length=1, numbers=True)
    )
    if is_query:  # A character finds the bigrams that hold it, but not the other way round.
        lexicon = lexicon.where(lexicon.roles != PART)
    return Units(indptr, lexicon.indptr, lexicon.terms.astype(np.int64)), vocabulary, spans


def _with_own_words(words: pa.LargeStringArray, spans: pa.LargeListArray) -> tuple[Array, pa.LargeStringArray]:
    """The pieces of a synonym of several words are those words."""
    joined, order = np.flatnonzero(is_joined(words)), np.arange(len(words))
    parts = own_words(wholes := words.take(joined))
    indptr, order[joined] = parts.offsets.to_numpy(), len(words) + np.arange(len(joined))
    places = np.insert(len(joined) + np.arange(indptr[-1]), indptr[:-1], np.arange(len(joined)))
    parts = pa.LargeListArray.from_arrays(
        indptr + np.arange(len(indptr)), pa.concat_arrays([wholes, parts.values]).take(places)
    )
    spans = pa.concat_arrays([spans, parts]).take(order)
    return spans.offsets.to_numpy(), spans.values
