"""Counting the query words that a document holds, for ``min_match``."""

from typing import Any, NamedTuple

import numpy as np

from fts_batch._checks import whole_number
from fts_batch._jit import Array, kernel, step
from fts_batch._sparse import Rows, position_of
from fts_batch.scoring._queries import AnalysedQueries, QueryWords
from fts_batch.text._compounds import PIECE, WHOLE
from fts_batch.text._lexicon import Lexicon, plain_lexicon


class Matching(NamedTuple):
    """How many of its `words` each query needs. Where any match will do, `needed` is empty."""

    needed: Array
    words: QueryWords


ANY_MATCH = Matching(
    np.empty(0, np.int64), QueryWords(np.zeros(1, np.int64), np.empty(0, np.int32), plain_lexicon(0))
)


def read_min_match(min_match: Any, queries: AnalysedQueries) -> Matching:
    if isinstance(min_match, str) and min_match == "all":
        return Matching(np.diff(queries.words.indptr), queries.words)
    needed = min(whole_number("min_match", min_match, also=', or "all"'), 2**31)
    if needed == 1:
        return ANY_MATCH
    return Matching(np.full(len(queries.words.indptr) - 1, needed), queries.words)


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
        count += holds_word(
            weights.indices, weights.indptr[doc], weights.indptr[doc + 1], words.lexicon, word
        )
    return count >= matching.needed[query]


@step
def terms_to_reach_all(matching: Matching, query: int, terms: Array) -> int:
    """How many of the query's first `terms` it takes for every document that `matches` to hold one of them."""
    if len(matching.needed) == 0:
        return len(terms)
    words = matching.words
    own = words.words[words.indptr[query] : words.indptr[query + 1]]
    # The answer is the fewest terms without which too few words are left, so it can be bisected.
    low, high = 0, len(terms)
    while low < high and len(terms) <= 64:
        middle, count = (low + high) // 2, 0
        for word in own:
            count += _can_match_with(terms[middle:], words.lexicon, word)
        low, high = (low, middle) if count < matching.needed[query] else (middle + 1, high)
    return high


@step
def _can_match_with(terms: Array, lexicon: Lexicon, word: int) -> bool:
    n_pieces = n_found = 0
    for token in range(lexicon.indptr[word], lexicon.indptr[word + 1]):
        found = False
        for term in terms:
            found |= term == lexicon.terms[token]
        if found and lexicon.roles[token] == WHOLE:
            return True
        if lexicon.roles[token] == PIECE:
            n_pieces += 1
            n_found += found
    return 0 < n_pieces == n_found


@kernel
def match_pairs(matching: Matching, weights: Rows, queries: Array, docs: Array, out: Array) -> None:
    for pair in range(len(out)):
        out[pair] = matches(matching, queries[pair], weights, docs[pair])
