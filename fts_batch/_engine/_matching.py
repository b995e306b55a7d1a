"""Whether a document holds enough of a query: its words for ``min_match``, and its phrases."""

from typing import NamedTuple

import numpy as np

from fts_batch._arrays import Rows, entries_of, offsets_of, pair_keys, places_in, position_of, row_numbers
from fts_batch._engine._phrases import Phrases, holds_phrases, new_costs
from fts_batch._runtime import Array, kernel, step
from fts_batch.text import PIECE, WHOLE, Lexicon


class QueryWords(NamedTuple):
    """Each query's distinct words, ``words[indptr[i]:indptr[i + 1]]``, and their terms (-1 if not indexed)."""

    indptr: Array
    words: Array
    lexicon: Lexicon


class Matching(NamedTuple):
    """How many of its `words` each query needs, and the phrases that it needs."""

    needed: Array
    words: QueryWords
    phrases: Phrases | None = None

    def part(self, queries: Array) -> "Matching":
        indptr, words, _ = self.words
        chosen = self.words._replace(
            indptr=offsets_of(np.diff(indptr)[queries]), words=words[entries_of(indptr, queries)[1]]
        )
        phrases = self.phrases and self.phrases._replace(of_queries=self.phrases.of_queries[queries])
        return Matching(self.needed[queries], chosen, phrases)


def essential_terms(vectors: Rows, matching: Matching | None) -> tuple[Array, Array, Matching | None]:
    """What the words that a document needs say of its terms.

    For each query, a number n such that it holds one of the vector's first n terms: a document that may lack m words
    holds one of any m + 1, so take those whose terms come first. And for each entry of `vectors`, whether it must hold
    that term: it may lack no word, and the word has no other. Last, what is still to be checked beyond those.
    """
    if matching is None:
        return np.diff(vectors.indptr), np.zeros(len(vectors.indices), bool), None
    (needed, words, _), sizes = matching, np.diff(vectors.indptr)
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
    essential = np.where(needed == 0, sizes, 0)
    essential[possible] = nearest_first[(words.indptr[1:] - needed)[possible]]

    is_alone = (np.bincount(word_of_token)[word_of_token] == 1) & (needed == np.diff(words.indptr))[queries]
    required = np.zeros(len(vectors.indices), bool)
    required[entries[is_alone & (entries >= 0)]] = True
    is_alone &= (entries >= 0) & (words.lexicon.roles[tokens[is_indexed]] == WHOLE)
    is_settled = (np.bincount(queries[is_alone], minlength=len(needed)) == needed) & (needed == sizes)
    return essential, required, matching._replace(needed=np.where(is_settled, 0, needed))


def match_pairs(matching: Matching, terms: Rows, queries: Array, docs: Array) -> Array:
    """Whether each pair's row of `terms` holds enough of its query's words."""
    pairs, kept = (queries.astype(np.int64, copy=False), docs.astype(np.int64, copy=False)), np.empty(len(docs), bool)
    _match_pairs(matching, terms, *pairs, new_costs(matching.phrases), kept)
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
def _holds_enough(matching: Matching, query: int, terms: Rows, doc: int) -> bool:
    words, count = matching.words, 0
    for word in words.words[words.indptr[query] : words.indptr[query + 1]]:
        count += holds_word(terms.indices, terms.indptr[doc], terms.indptr[doc + 1], words.lexicon, word)
    return count >= matching.needed[query]


@kernel
def _match_pairs(
    matching: Matching, terms: Rows, queries: Array, docs: Array, scratch_costs: Array, out: Array
) -> None:
    for pair in range(len(out)):
        query, doc = queries[pair], docs[pair]
        out[pair] = _holds_enough(matching, query, terms, doc) and holds_phrases(
            matching.phrases, query, doc, scratch_costs
        )
