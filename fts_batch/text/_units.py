"""Words as a phrase sees them: each takes one place, or a compound one for each piece. Stop words have places too."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import Rows, gather, offsets_of, row_numbers, row_sums, spans_of
from fts_batch._runtime import Array
from fts_batch.text._analysis import analyse_words, is_unspaced
from fts_batch.text._analyzer import Analyzer
from fts_batch.text._compounds import PART, PIECE, WHOLE, split_compounds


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
    lexicon, vocabulary = analyse_words(
        spans, dataclasses.replace(unsplit(analyzer), stopwords=None, ngrams=None, min_length=1, numbers=True)
    )
    if is_query:  # A character finds the bigrams that hold it, but not the other way round.
        lexicon = lexicon.where(lexicon.roles != PART)
    return Units(indptr, lexicon.indptr, lexicon.terms.astype(np.int64)), vocabulary, spans


def unsplit(analyzer: Analyzer) -> Analyzer:
    return dataclasses.replace(analyzer, split_compounds=False, split_connectors=False)
