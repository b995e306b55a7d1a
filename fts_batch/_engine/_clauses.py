"""What a document must hold, as clauses: for ``min_match``, for operators and for phrases.

A clause is required or forbidden, and a document meets it if it meets any of its options. An option needs so many of
its words, perhaps in one field, and perhaps as a phrase. A word is held by any whole term, or by all its pieces.
"""

from typing import Any, NamedTuple

import numpy as np

from fts_batch._arrays import (
    DocLists,
    Rows,
    entries_between,
    entries_of,
    offsets_of,
    pair_keys,
    places_in,
    position_of,
    row_numbers,
)
from fts_batch._engine._phrases import Phrases, holds_phrase, new_costs, prefetch_signatures
from fts_batch._runtime import Array, kernel, routine, step
from fts_batch.text import PIECE, WHOLE, Lexicon

# The columns of `Clauses.clauses` and of `Clauses.options`. A field or a phrase is -1 if there is none.
FIRST, LAST, IS_FORBIDDEN, CHECKS = range(4)
NEEDED, FIELD, PHRASE = range(2, 5)
# How a search checks a clause: for a block's candidates at once, and then for each that might rank.
BY_POSTINGS, BY_ROWS, BY_POSITIONS = 1, 2, 4
# What a document is to a query. Of several opinions, the largest counts.
LACKING, HELD, FORBIDDEN = range(3)
# A word with more terms than this has only whole ones, sorted, and is sought in rows.
MANY_TERMS = 256
NO_ROWS = DocLists(np.empty(0, np.int32), np.empty(0, np.int32))


class Clauses(NamedTuple):
    """Row q of `of_queries` is the range of query q's clauses. Theirs are ranges of options, and those of `words`."""

    of_queries: Array
    clauses: Array
    options: Array
    words: Array  # Their numbers in the lexicon.
    lexicon: Lexicon  # A term that is not indexed is -1.
    listed: Array  # The lexicon's terms, as the postings at hand number them.
    by_field: DocLists  # The terms of field f in document d are row ``f * n_docs + d``.
    any_field: DocLists  # Each document's terms.
    n_docs: int
    phrases: Phrases | None

    def part(self, queries: Array) -> "Clauses":
        return self._replace(of_queries=self.of_queries[queries])

    @property
    def reads_rows(self) -> bool:
        """Whether a search needs `any_field`."""
        _, options = entries_between(*self.clauses[self.clauses[:, CHECKS] & BY_ROWS > 0, :2].T)
        return bool((self.options[options, FIELD] < 0).any())

    def with_rows(self, terms: Rows) -> "Clauses":
        return self._replace(any_field=DocLists(terms.indptr, terms.indices))


class Hints(NamedTuple):
    """What the clauses say of a batch's vectors."""

    essential: Array  # For each query, a number n such that a hit holds one of the vector's first n terms.
    required: Array  # For each entry of the vectors, whether a hit must hold its term.
    matching: Clauses | None  # What is left to check,
    tokens: Array  # and the places in its lexicon of the terms whose postings that takes.


def hints_for(vectors: Rows, matching: Clauses | None) -> Hints:
    """A document that may lack m words holds one of any m + 1, so those whose terms come first are essential.

    A term is required if its option may lack no word, its word has no other term, and its clause no other option.
    """
    sizes, required = np.diff(vectors.indptr), np.zeros(len(vectors.indices), bool)
    if matching is None:
        return Hints(sizes, required, None, np.empty(0, np.int64))
    query_of_clause, clauses = entries_between(*matching.of_queries.T)
    is_listed = matching.clauses[clauses, CHECKS] & BY_POSTINGS > 0
    query_of_clause, clauses = query_of_clause[is_listed], clauses[is_listed]
    clause_of_option, options = entries_between(*matching.clauses[clauses, :2].T)
    option_of_word, words = entries_between(*matching.options[options, :2].T)
    word_of_token, tokens = entries_of(matching.lexicon.indptr, matching.words[words])
    is_indexed = matching.lexicon.terms[tokens] >= 0
    word_of_token, tokens = word_of_token[is_indexed], tokens[is_indexed]
    clause_of_token = clause_of_option[option_of_word[word_of_token]]
    queries, is_required = query_of_clause[clause_of_token], matching.clauses[clauses, IS_FORBIDDEN] == 0

    # How much of the vector it takes to cover each token: all of it, for a term that was given no weight.
    owners = row_numbers(vectors.indptr)
    entries = places_in(pair_keys(owners, vectors.indices), pair_keys(queries, matching.lexicon.terms[tokens]))
    of_tokens = np.where(entries < 0, sizes[queries], entries + 1 - vectors.indptr[queries])
    np.maximum.at(of_words := np.zeros(len(words), np.int64), word_of_token, of_tokens)
    needed, n_words = matching.options[options, NEEDED], np.bincount(option_of_word, minlength=len(options))
    of_options = np.where(needed == 0, sizes[query_of_clause[clause_of_option]], 0)
    possible, nearest_first = (needed > 0) & (needed <= n_words), of_words[np.lexsort((of_words, option_of_word))]
    of_options[possible] = nearest_first[(offsets_of(n_words)[1:] - needed)[possible]]
    np.maximum.at(of_clauses := np.zeros(len(clauses), np.int64), clause_of_option, of_options)
    np.minimum.at(essential := sizes.astype(np.int64), query_of_clause[is_required], of_clauses[is_required])

    is_strict = (needed == n_words) & (is_required & (np.bincount(clause_of_option) == 1))[clause_of_option]
    is_alone = (np.bincount(word_of_token)[word_of_token] == 1) & is_strict[option_of_word[word_of_token]]
    required[entries[(is_alone := is_alone & (entries >= 0))]] = True

    # The sieve itself insists on a required term that it looks up, or that is the only one that it adds.
    places = np.arange(len(owners)) - vectors.indptr[owners]
    is_only_one = (places == 0) & ((sizes[owners] == 1) | np.roll(required, -1))
    is_alone &= np.append(is_only_one | (places >= essential[owners]), False)[entries]
    is_alone &= matching.lexicon.roles[tokens] == WHOLE
    n_settled = np.bincount(clause_of_token[is_alone], minlength=len(clauses))
    is_settled = (n_settled == np.bincount(clause_of_option, n_words)) & (n_settled > 0)
    (table := matching.clauses.copy())[clauses[is_settled], CHECKS] &= ~BY_POSTINGS
    return Hints(essential, required, matching._replace(clauses=table), tokens[~is_settled[clause_of_token]])


def match_pairs(matching: Clauses, terms: Rows, queries: Array, docs: Array) -> Array:
    """`LACKING`, `HELD` or `FORBIDDEN` for each pair. `terms` has a row for each document."""
    pairs, out = (queries.astype(np.int64, copy=False), docs.astype(np.int64, copy=False)), np.empty(len(docs), np.int8)
    _match_pairs(matching.with_rows(terms), *pairs, new_costs(matching.phrases), out)
    return out


@kernel
def _match_pairs(matching: Clauses, queries: Array, docs: Array, scratch_costs: Array, out: Array) -> None:
    for pair in range(len(out)):
        out[pair] = verdict(matching, queries[pair], docs[pair], BY_ROWS, scratch_costs)


@step
def verdict(matching: Clauses, query: int, doc: int, also: int, costs: Array) -> int:
    """By the clauses' own checks other than the postings, and `also` by these."""
    result = HELD
    for clause in range(matching.of_queries[query, 0], matching.of_queries[query, 1]):
        checks, is_forbidden = matching.clauses[clause, CHECKS] | also, matching.clauses[clause, IS_FORBIDDEN]
        if checks > BY_POSTINGS and (is_forbidden or result == HELD):
            is_met = False
            for number in range(matching.clauses[clause, FIRST], matching.clauses[clause, LAST]):
                is_met = is_met or (
                    (not checks & BY_ROWS or _holds_words(matching, number, doc))
                    and _holds_its_phrase(matching.phrases, matching.options[number], doc, costs)
                )
            if is_forbidden and is_met:
                return FORBIDDEN
            result = result if is_forbidden or is_met else LACKING
    return result


@step
def prefetch_phrases(matching: Clauses, query: int, doc: int) -> None:
    for clause in range(matching.of_queries[query, 0], matching.of_queries[query, 1]):
        prefetch_signatures(matching.phrases, matching.options[matching.clauses[clause, FIRST], PHRASE], doc)


@routine
def _holds_words(matching: Clauses, number: int, doc: int) -> bool:
    option, count = matching.options[number], 0
    start: Any
    end: Any
    if option[FIELD] < 0:
        terms, row = matching.any_field.docs, doc
        start, end = np.int64(matching.any_field.indptr[row]), np.int64(matching.any_field.indptr[row + 1])
    else:
        terms, row = matching.by_field.docs, option[FIELD] * matching.n_docs + doc
        start, end = np.int64(matching.by_field.indptr[row]), np.int64(matching.by_field.indptr[row + 1])
    for word in matching.words[option[FIRST] : option[LAST]]:
        count += holds_word(terms, start, end, matching.lexicon, word)
    return count >= option[NEEDED]


@step
def _holds_its_phrase(phrases: Phrases | None, option: Array, doc: int, costs: Array) -> bool:
    if phrases is not None:
        phrase, is_held = option[PHRASE], option[PHRASE] < 0 or phrases.sizes[option[PHRASE]] == 0
        for field in phrases.fields if option[FIELD] < 0 else option[FIELD : FIELD + 1]:
            is_held = is_held or holds_phrase(phrases, phrase, field * phrases.text.n_docs + doc, costs)
        return is_held
    return True


@step
def holds_word(terms: Array, start: int, end: int, lexicon: Lexicon, word: int) -> bool:
    """Whether sorted ``terms[start:end]`` has the word whole, or has all its pieces."""
    first, last, n_pieces, n_found = lexicon.indptr[word], lexicon.indptr[word + 1], 0, 0
    if last - first > MANY_TERMS and lexicon.roles[last - 1] == WHOLE:
        for term in terms[start:end]:
            n_found += position_of(lexicon.terms, first, last, term) >= 0
        return n_found > 0
    for token in range(first, last):
        found = position_of(terms, start, end, lexicon.terms[token]) >= 0
        if found and lexicon.roles[token] == WHOLE:
            return True
        if lexicon.roles[token] == PIECE:
            n_pieces += 1
            n_found += found
    return 0 < n_pieces == n_found
