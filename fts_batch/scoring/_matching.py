"""Counting the query words that a document holds, for ``min_match``."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fts_batch._checks import whole_number
from fts_batch._jit import Array, kernel, step
from fts_batch._sparse import Rows, entries_of, position_of, row_numbers
from fts_batch.scoring._queries import AnalysedQueries, QueryWords
from fts_batch.text._compounds import PIECE, WHOLE
from fts_batch.text._lexicon import Lexicon, plain_lexicon


class Matching(NamedTuple):
    """How many of its `words` each query needs. Where any match will do, `needed` is empty.

    A document with enough words holds one of the query's first `essential` terms.
    """

    needed: Array
    essential: Array
    words: QueryWords


_NONE = np.empty(0, np.int64)
ANY_MATCH = Matching(_NONE, _NONE, QueryWords(np.zeros(1, np.int64), np.empty(0, np.int32), plain_lexicon(0)))


def read_min_match(min_match: Any, queries: AnalysedQueries) -> Matching:
    if isinstance(min_match, str) and min_match == "all":
        needed = np.diff(queries.words.indptr)
    elif whole_number("min_match", min_match, also=', or "all"') == 1:
        return ANY_MATCH
    else:
        needed = np.full(len(queries.words.indptr) - 1, min(int(min_match), 2**31))
    return Matching(needed, _essential_terms(queries.vectors, queries.words, needed), queries.words)


def _essential_terms(vectors: Rows, words: QueryWords, needed: Array) -> Array:
    """A document that may lack n words holds one of any n + 1, so take those whose terms come first."""
    queries = row_numbers(words.indptr)
    owners, tokens = entries_of(words.lexicon.indptr, words.words)
    entries = pd.Index((row_numbers(vectors.indptr) << 32) + vectors.indices)
    found = entries.get_indexer((queries[owners] << 32) + words.lexicon.terms[tokens])
    last_place = np.zeros(len(queries), np.int64)
    np.maximum.at(last_place, owners, found + 1 - vectors.indptr[queries[owners]])
    last_place = last_place[np.lexsort((last_place, queries))]
    possible = (needed > 0) & (needed <= np.diff(words.indptr))
    essential = np.zeros(len(needed), np.int64)
    essential[possible] = last_place[(words.indptr[1:] - needed)[possible]]
    return essential


@step
def holds_word(terms: Array, start: int, end: int, lexicon: Lexicon, word: int) -> bool:
    """Whether sorted ``terms[start:end]`` has the word whole, or has all its pieces."""
    n_pieces = n_found = 0
    for token in range(lexicon.indptr[word], lexicon.indptr[word + 1]):
        found = position_of(terms, start, end, lexicon.terms[token]) >= 0
        if found and lexicon.roles[token] == WHOLE:
            return True
        if lexicon.roles[token] == PIECE:
            n_pieces += 1
            n_found += found
    return 0 < n_pieces == n_found


@step
def matches(matching: Matching, query: int, weights: Rows, doc: int) -> bool:
    """Whether the document holds enough of the query's words."""
    if len(matching.needed) == 0:
        return True
    words, count = matching.words, 0
    for word in words.words[words.indptr[query] : words.indptr[query + 1]]:
        count += holds_word(weights.indices, weights.indptr[doc], weights.indptr[doc + 1], words.lexicon, word)
    return count >= matching.needed[query]


@kernel
def match_pairs(matching: Matching, weights: Rows, queries: Array, docs: Array, out: Array) -> None:
    for pair in range(len(out)):
        out[pair] = matches(matching, queries[pair], weights, docs[pair])
