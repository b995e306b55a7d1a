"""Counting the query words that a document holds, for ``min_match``."""

from typing import NamedTuple

import numpy as np

from fts_batch._arrays import Rows, entries_of, pair_keys, places_in, position_of, row_numbers
from fts_batch._engine._batch import QueryBatch, QueryWords
from fts_batch._runtime import Array, kernel, step
from fts_batch._tables import MinMatch
from fts_batch.text import PIECE, WHOLE, Lexicon


class Matching(NamedTuple):
    """How many of its `words` each query needs."""

    needed: Array
    words: QueryWords


def matching_for(min_match: MinMatch, batch: QueryBatch) -> Matching | None:
    """None if any match will do."""
    if min_match == "all":
        return Matching(np.diff(batch.words.indptr), batch.words)
    return None if min_match == 1 else Matching(np.full(len(batch), min(min_match, 2**31)), batch.words)


def essential_terms(vectors: Rows, matching: Matching) -> Array:
    """For each query, a number n such that a document with enough words holds one of the vector's first n terms.

    A document that may lack m words holds one of any m + 1, so take those whose terms come first.
    """
    (needed, words), sizes = matching, np.diff(vectors.indptr)
    query_of_word = row_numbers(words.indptr)
    word_of_token, tokens = entries_of(words.lexicon.indptr, words.words)
    is_indexed = words.lexicon.terms[tokens] >= 0
    word_of_token, terms = word_of_token[is_indexed], words.lexicon.terms[tokens[is_indexed]]
    queries = query_of_word[word_of_token]

    # How much of the vector it takes to cover each token: all of it, for a term that was given no weight.
    entries = places_in(pair_keys(row_numbers(vectors.indptr), vectors.indices), pair_keys(queries, terms))
    reach_of_word = np.zeros(len(query_of_word), np.int64)
    np.maximum.at(
        reach_of_word, word_of_token, np.where(entries < 0, sizes[queries], entries + 1 - vectors.indptr[queries])
    )

    nearest_first = reach_of_word[np.lexsort((reach_of_word, query_of_word))]
    possible = (needed > 0) & (needed <= np.diff(words.indptr))
    essential = np.zeros(len(needed), np.int64)
    essential[possible] = nearest_first[(words.indptr[1:] - needed)[possible]]
    return essential


def match_pairs(matching: Matching | None, terms: Rows, queries: Array, docs: Array) -> Array:
    """Whether each pair's row of `terms` holds enough of its query's words."""
    kept = np.ones(len(docs), bool)
    if matching is not None:
        _match_pairs(matching, terms, queries.astype(np.int64, copy=False), docs.astype(np.int64, copy=False), kept)
    return kept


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
def matches(matching: Matching, query: int, terms: Rows, doc: int) -> bool:
    """Whether the document holds enough of the query's words."""
    words, count = matching.words, 0
    for word in words.words[words.indptr[query] : words.indptr[query + 1]]:
        count += holds_word(terms.indices, terms.indptr[doc], terms.indptr[doc + 1], words.lexicon, word)
    return count >= matching.needed[query]


@kernel
def _match_pairs(matching: Matching, terms: Rows, queries: Array, docs: Array, out: Array) -> None:
    for pair in range(len(out)):
        out[pair] = matches(matching, queries[pair], terms, docs[pair])
