"""Boolean clauses: what a document must or must not hold, for ``min_match``, operators and phrases alike.

Clauses filter documents, and change no score. They have four levels:

- A query has clauses, each of which is required or forbidden.
- A clause has options, and a document meets the clause if it meets any of them. ``+(oak elm)`` has two options.
- An option needs a given number of its words, perhaps in one field, and perhaps as a phrase.
- A word has tokens, each of which is a term. A document holds the word if it has a term for the whole word, or has
  all the word's pieces, such as ``red`` and ``oak`` for ``RedOak``.

Before a search, `pruning_hints` tells MaxScore which terms a hit must hold. Then `keep_matches` checks clauses against
the postings, for all of a tile's candidates at once. What the postings cannot decide is left to `verdict`, which takes
one document at a time. Pairs use no postings, so `match_pairs` calls `verdict` for every clause.

The top of `_phrases.py` follows a phrase through all these stages.
"""

from typing import Any, NamedTuple

import numpy as np

from fts_batch._arrays import (
    Rows,
    SortedLists,
    binary_search,
    expand_ranges,
    find_indices,
    offsets_of,
    pair_keys,
    row_entries,
    row_numbers,
)
from fts_batch._engine._maxscore import Candidates, Tile, bounds_by_doc
from fts_batch._engine._phrases import Phrases, holds_phrase, new_phrase_costs, prefetch_signatures
from fts_batch._engine._postings import SIZE, START, PostingLists, is_dense, is_present
from fts_batch._runtime import Array, kernel, routine, step
from fts_batch.text import PART, PIECE, WHOLE, Lexicon

# Each table of `Clauses` starts with the range ``FIRST:END`` of the next level: a query's clauses, a clause's options,
# or an option's words.
FIRST, END = 0, 1
# The other columns of a clause.
IS_FORBIDDEN, CHECKS = 2, 3
# The other columns of an option: how many of its words are needed, its field or -1, and its phrase or -1.
NEEDED, FIELD, PHRASE = 2, 3, 4

# The bits of CHECKS, which say what a search reads to check the clause. They are in order of cost.
BY_POSTINGS = 1  # The postings of its terms.
BY_ROWS = 2  # The document's row, which is its sorted list of terms.
BY_POSITIONS = 4  # The document's sequence of words.

# The verdicts on a document: it lacks a required clause, passes all the clauses, or meets a forbidden one.
# Where several scorers each give a verdict, the largest counts.
LACKING, PASSES, FORBIDDEN = range(3)

# A word with more terms than this, such as a short prefix, is checked in rows and not in postings. Its terms are all
# whole and are sorted, so that each of a document's terms can be looked up among them.
MANY_TERMS = 256

# The rows of `new_tallies`. For each candidate, they count the words of an option that it holds, and the whole terms
# and the pieces of one word. The last says whether it meets any option of the clause.
_WORDS, _WHOLES, _PIECES, _MEETS_AN_OPTION = range(4)

NO_ROWS = SortedLists(np.empty(0, np.int32), np.empty(0, np.int32))


class Clauses(NamedTuple):
    """The clauses of a batch of queries, as a table for each level. The columns are named above."""

    of_queries: Array  # (n_queries, 2)
    clauses: Array  # (n_clauses, 4)
    options: Array  # (n_options, 5)
    words: Array  # The options' words, as rows of the lexicon.
    lexicon: Lexicon  # Each word's terms. A term that is not indexed is -1.
    plan_terms: Array  # The lexicon's terms, as positions in `Plan.terms`.
    by_field: SortedLists  # The terms of field f in document d are row ``f * n_docs + d``.
    any_field: SortedLists  # Each document's terms, in all its fields. Empty until `with_rows` sets them.
    n_docs: int
    phrases: Phrases | None

    def part(self, queries: Array) -> "Clauses":
        return self._replace(of_queries=self.of_queries[queries])

    @property
    def reads_rows(self) -> bool:
        """Whether a search needs `any_field`."""
        checked_in_rows = self.clauses[self.clauses[:, CHECKS] & BY_ROWS > 0]
        _, options = _next_level(checked_in_rows)
        return bool((self.options[options, FIELD] < 0).any())

    def with_rows(self, terms: Rows) -> "Clauses":
        return self._replace(any_field=SortedLists(terms.indptr, terms.indices))


def clause_table(*, option_indptr: Array, is_forbidden: Array, checks: Array) -> Array:
    """`Clauses.clauses`, from its columns."""
    table = np.empty((len(checks), 4), np.int64)
    table[:, FIRST] = option_indptr[:-1]
    table[:, END] = option_indptr[1:]
    table[:, IS_FORBIDDEN] = is_forbidden
    table[:, CHECKS] = checks
    return table


def option_table(*, word_indptr: Array, needed: Array, fields: Array, phrases: Array) -> Array:
    """`Clauses.options`, from its columns."""
    table = np.empty((len(needed), 5), np.int64)
    table[:, FIRST] = word_indptr[:-1]
    table[:, END] = word_indptr[1:]
    table[:, NEEDED] = needed
    table[:, FIELD] = fields
    table[:, PHRASE] = phrases
    return table


def _next_level(table: Array) -> tuple[Array, Array]:
    """Every member of the rows' ranges: the row that it belongs to, and its own number."""
    return expand_ranges(table[:, FIRST], table[:, END])


# Checking a tile's candidates against the postings.


def new_tallies(clauses: Clauses | None, block_width: int) -> Array:
    """Scratch space for `keep_matches`: four counts for each document of a block."""
    return np.empty((4, 0 if clauses is None else block_width), np.uint32)


@step
def keep_matches(
    clauses: Clauses | None,
    query: int,
    lists: PostingLists,
    tile: Tile,
    candidates: Candidates,
    size: int,
    tallies: Array,
) -> int:
    """Drop the candidates that the postings show to fail one of the query's clauses. Returns the new size."""
    if clauses is None:
        return size
    docs = candidates.docs
    for number in range(clauses.of_queries[query, FIRST], clauses.of_queries[query, END]):
        clause = clauses.clauses[number]
        if not (size and clause[CHECKS] & BY_POSTINGS):
            continue
        # If a required clause has one option, a candidate is dropped as soon as it lacks too many of the words.
        drops_early = clause[END] - clause[FIRST] == 1 and not clause[IS_FORBIDDEN]
        if not drops_early:
            for at in range(size):
                tallies[_MEETS_AN_OPTION, docs[at]] = 0
        for option_number in range(clause[FIRST], clause[END]):
            option = clauses.options[option_number]
            size = _count_words(clauses, option, drops_early, lists, tile, candidates, size, tallies)
            if not drops_early:
                for at in range(size):
                    tallies[_MEETS_AN_OPTION, docs[at]] |= tallies[_WORDS, docs[at]] >= option[NEEDED]
        if not drops_early:
            wanted = 1 - clause[IS_FORBIDDEN]
            size = _keep_counts_between(tallies[_MEETS_AN_OPTION], wanted, wanted, candidates, size)
    return size


@step
def _count_words(
    clauses: Clauses,
    option: Array,
    drops_early: bool,
    lists: PostingLists,
    tile: Tile,
    candidates: Candidates,
    size: int,
    tallies: Array,
) -> int:
    """Count the option's words that each candidate holds, whole or through all their pieces. Returns the new size."""
    lexicon = clauses.lexicon
    docs = candidates.docs
    for at in range(size):
        tallies[_WORDS, docs[at]] = 0
    for position in range(option[FIRST], option[END]):
        word = clauses.words[position]
        first, last = lexicon.indptr[word], lexicon.indptr[word + 1]
        has_several_terms = last - first > 1
        if has_several_terms:
            for at in range(size):
                tallies[_WHOLES, docs[at]] = 0
                tallies[_PIECES, docs[at]] = 0
        n_pieces = 0
        for token in range(first, last if size else first):
            term = clauses.plan_terms[token]
            role = lexicon.roles[token]
            n_pieces += role == PIECE
            if term >= 0 and role != PART and tile.table[term, SIZE]:
                tally = _WORDS
                if has_several_terms:
                    tally = _WHOLES if role == WHOLE else _PIECES
                _count_term(lists, tile, term, candidates, size, tallies[tally])
        if has_several_terms:
            for at in range(size):
                has_all_pieces = 0 < n_pieces == tallies[_PIECES, docs[at]]
                tallies[_WORDS, docs[at]] += has_all_pieces or tallies[_WHOLES, docs[at]] > 0
        needed_by_now = option[NEEDED] - (option[END] - position - 1)
        if drops_early and needed_by_now > 0:
            size = _keep_counts_between(tallies[_WORDS], needed_by_now, 2**32, candidates, size)
    has_too_few_words = option[NEEDED] > option[END] - option[FIRST]
    return 0 if drops_early and has_too_few_words else size


@step
def _count_term(lists: PostingLists, tile: Tile, term: int, candidates: Candidates, size: int, counts: Array) -> None:
    """Add 1 for each candidate that holds the term, by the cheapest of three ways. Others' counts may change too."""
    start = tile.table[term, START]
    n_postings = tile.table[term, SIZE]
    if is_dense(n_postings, tile.width) and 8 * size > tile.stop - tile.start:
        row = lists.dense[start:]
        for doc in range(np.uint64(tile.start), np.uint64(tile.stop)):
            counts[doc] += is_present(row[doc])
    elif is_dense(n_postings, tile.width) or 8 * size < n_postings:
        row, row_start = bounds_by_doc(lists, tile, term, candidates, size)
        for doc in candidates.docs[:size]:
            counts[doc] += is_present(row[np.uint64(row_start + doc)])
    else:
        for doc in lists.docs[start : start + n_postings]:
            counts[doc] += 1


@routine
def _keep_counts_between(counts: Array, least: int, most: int, candidates: Candidates, size: int) -> int:
    n_kept = 0
    for at in range(np.uint64(size)):
        doc = candidates.docs[at]
        upper_bound = candidates.upper_bounds[at]
        candidates.docs[np.uint64(n_kept)] = doc
        candidates.upper_bounds[np.uint64(n_kept)] = upper_bound
        n_kept += (least <= counts[doc]) & (counts[doc] <= most)
    return n_kept


# Checking one document.


def match_pairs(clauses: Clauses, terms: Rows, queries: Array, docs: Array) -> Array:
    """The verdict on each pair: `LACKING`, `PASSES` or `FORBIDDEN`. `terms` has a row for each document."""
    queries = queries.astype(np.int64, copy=False)
    docs = docs.astype(np.int64, copy=False)
    verdicts = np.empty(len(docs), np.int8)
    _match_pairs(clauses.with_rows(terms), queries, docs, new_phrase_costs(clauses.phrases), verdicts)
    return verdicts


@kernel
def _match_pairs(clauses: Clauses, queries: Array, docs: Array, scratch_costs: Array, out: Array) -> None:
    """`queries`, `docs` and `out` have shape (n_pairs,). No postings were read, so every clause is checked in rows."""
    for pair in range(len(out)):
        out[pair] = verdict(clauses, queries[pair], docs[pair], BY_ROWS, scratch_costs)


@step
def verdict(clauses: Clauses, query: int, doc: int, extra_checks: int, costs: Array) -> int:
    """`LACKING`, `PASSES` or `FORBIDDEN`, by each clause's checks of rows and positions, and by `extra_checks`.

    A clause with neither check is skipped, since the postings have decided it. `costs` comes from `new_phrase_costs`.
    """
    result = PASSES
    for clause in range(clauses.of_queries[query, FIRST], clauses.of_queries[query, END]):
        checks = clauses.clauses[clause, CHECKS] | extra_checks
        is_forbidden = clauses.clauses[clause, IS_FORBIDDEN]
        can_change_result = is_forbidden or result == PASSES
        if not (checks & (BY_ROWS | BY_POSITIONS) and can_change_result):
            continue
        is_met = False
        for option in range(clauses.clauses[clause, FIRST], clauses.clauses[clause, END]):
            has_words = not checks & BY_ROWS or _holds_enough_words(clauses, option, doc)
            if has_words and _holds_phrase_of(clauses.phrases, clauses.options[option], doc, costs):
                is_met = True
                break
        if is_forbidden and is_met:
            return FORBIDDEN
        if not is_forbidden and not is_met:
            result = LACKING
    return result


@step
def prefetch_phrases(clauses: Clauses, query: int, doc: int) -> None:
    """Start loading the signatures that `verdict` will read for the first option of each clause."""
    for clause in range(clauses.of_queries[query, FIRST], clauses.of_queries[query, END]):
        first_option = clauses.clauses[clause, FIRST]
        prefetch_signatures(clauses.phrases, clauses.options[first_option, PHRASE], doc)


@routine
def _holds_enough_words(clauses: Clauses, option_number: int, doc: int) -> bool:
    """Whether the document's row, or that of the option's field, has as many of the option's words as it needs."""
    option = clauses.options[option_number]
    start: Any
    end: Any
    # The two kinds of rows have offsets of different types, so each branch casts its own.
    if option[FIELD] < 0:
        terms = clauses.any_field.values
        start = np.int64(clauses.any_field.indptr[doc])
        end = np.int64(clauses.any_field.indptr[doc + 1])
    else:
        row = option[FIELD] * clauses.n_docs + doc
        terms = clauses.by_field.values
        start = np.int64(clauses.by_field.indptr[row])
        end = np.int64(clauses.by_field.indptr[row + 1])
    n_held = 0
    for word in clauses.words[option[FIRST] : option[END]]:
        n_held += holds_word(terms, start, end, clauses.lexicon, word)
    return n_held >= option[NEEDED]


@step
def holds_word(terms: Array, start: int, end: int, lexicon: Lexicon, word: int) -> bool:
    """Whether sorted ``terms[start:end]`` has the word whole, or has all its pieces."""
    first = lexicon.indptr[word]
    last = lexicon.indptr[word + 1]
    n_found = 0
    if last - first > MANY_TERMS and lexicon.roles[last - 1] == WHOLE:
        for term in terms[start:end]:
            n_found += binary_search(lexicon.terms, first, last, term) >= 0
        return n_found > 0
    n_pieces = 0
    for token in range(first, last):
        is_found = binary_search(terms, start, end, lexicon.terms[token]) >= 0
        if is_found and lexicon.roles[token] == WHOLE:
            return True
        if lexicon.roles[token] == PIECE:
            n_pieces += 1
            n_found += is_found
    return 0 < n_pieces == n_found


@step
def _holds_phrase_of(phrases: Phrases | None, option: Array, doc: int, costs: Array) -> bool:
    """Whether the document has the option's phrase in a field that counts. True if there is no phrase to have."""
    if phrases is not None:  # numba drops this branch from a search without phrases.
        phrase = option[PHRASE]
        if phrase < 0 or phrases.sizes[phrase] == 0:
            return True
        fields = phrases.fields if option[FIELD] < 0 else option[FIELD : FIELD + 1]
        is_held = False
        for field in fields:
            row = field * phrases.text.n_docs + doc
            is_held = is_held or holds_phrase(phrases, phrase, row, costs)
        return is_held
    return True


# What the clauses tell MaxScore before a search.


class _Tree(NamedTuple):
    """The clauses that postings check, unfolded to their indexed tokens. Each level is numbered afresh from 0."""

    # For each clause:
    clauses: Array  # Its row in `Clauses.clauses`.
    query_of_clause: Array
    is_required: Array
    # For each option:
    clause_of_option: Array
    needed: Array
    n_words: Array
    # For each word:
    option_of_word: Array
    # For each token:
    tokens: Array  # Its place in the lexicon.
    word_of_token: Array
    clause_of_token: Array
    entry_of_token: Array  # The entry of its query's vector that has its term, or -1 if the term has no weight.


def pruning_hints(vectors: Rows, clauses: Clauses | None) -> tuple[Array, Array, Clauses | None, Array]:
    """What the clauses imply for the query vectors, whose terms are in order of rising document frequency.

    Returns
    -------
    max_essential
        For each query, a number n such that every hit holds one of the vector's first n terms.
    is_required
        For each entry of the vectors, whether every hit holds its term.
    clauses
        Without the checks of postings that `is_required` makes needless.
    tokens
        The tokens of the lexicon whose postings the remaining checks read.
    """
    required = np.zeros(len(vectors.indices), bool)
    if clauses is None:
        return np.diff(vectors.indptr), required, None, np.empty(0, np.int64)

    tree = _unfold(clauses, vectors)
    essential = _count_essential_terms(tree, vectors)
    is_required_token = _is_required_token(tree)
    required[tree.entry_of_token[is_required_token]] = True

    # A clause needs no check of postings if MaxScore itself insists on a whole term for each of the clause's words.
    is_enforced = np.append(_is_enforced_if_required(vectors, essential, required), False)[tree.entry_of_token]
    is_enforced &= is_required_token & (clauses.lexicon.roles[tree.tokens] == WHOLE)
    n_enforced = np.bincount(tree.clause_of_token[is_enforced], minlength=len(tree.clauses))
    n_words = np.bincount(tree.clause_of_option, tree.n_words)
    is_settled = (n_enforced == n_words) & (n_enforced > 0)
    table = clauses.clauses.copy()
    table[tree.clauses[is_settled], CHECKS] &= ~BY_POSTINGS
    return essential, required, clauses._replace(clauses=table), tree.tokens[~is_settled[tree.clause_of_token]]


def _unfold(clauses: Clauses, vectors: Rows) -> _Tree:
    query_of_clause, numbers = _next_level(clauses.of_queries)
    uses_postings = clauses.clauses[numbers, CHECKS] & BY_POSTINGS > 0
    query_of_clause = query_of_clause[uses_postings]
    numbers = numbers[uses_postings]
    clause_of_option, options = _next_level(clauses.clauses[numbers])
    option_of_word, words = _next_level(clauses.options[options])

    word_of_token, tokens = row_entries(clauses.lexicon.indptr, clauses.words[words])
    is_indexed = clauses.lexicon.terms[tokens] >= 0
    word_of_token = word_of_token[is_indexed]
    tokens = tokens[is_indexed]
    clause_of_token = clause_of_option[option_of_word[word_of_token]]

    entry_keys = pair_keys(row_numbers(vectors.indptr), vectors.indices)
    token_keys = pair_keys(query_of_clause[clause_of_token], clauses.lexicon.terms[tokens])
    return _Tree(
        clauses=numbers,
        query_of_clause=query_of_clause,
        is_required=clauses.clauses[numbers, IS_FORBIDDEN] == 0,
        clause_of_option=clause_of_option,
        needed=clauses.options[options, NEEDED],
        n_words=np.bincount(option_of_word, minlength=len(options)),
        option_of_word=option_of_word,
        tokens=tokens,
        word_of_token=word_of_token,
        clause_of_token=clause_of_token,
        entry_of_token=find_indices(entry_keys, token_keys),
    )


def _count_essential_terms(tree: _Tree, vectors: Rows) -> Array:
    """For each query, the length of a prefix of its vector in which every hit has a term.

    The length is worked out for each token, and then for each level above.
    """
    n_terms = np.diff(vectors.indptr)

    # A token's prefix ends with its term. If the term has no weight, only the whole vector is safe.
    queries = tree.query_of_clause[tree.clause_of_token]
    up_to_term = tree.entry_of_token + 1 - vectors.indptr[queries]
    token_prefix = np.where(tree.entry_of_token < 0, n_terms[queries], up_to_term)

    # Any token may be the one by which a document holds the word.
    word_prefix = np.zeros(len(tree.option_of_word), np.int64)
    np.maximum.at(word_prefix, tree.word_of_token, token_prefix)

    # A document that may lack m of an option's words holds one of any m + 1, so take those with the shortest prefixes.
    # An option that needs no word rules nothing out, and one that needs more than it has is never met.
    option_prefix = np.where(tree.needed == 0, n_terms[tree.query_of_clause[tree.clause_of_option]], 0)
    can_be_met = (tree.needed > 0) & (tree.needed <= tree.n_words)
    shortest_first = word_prefix[np.lexsort((word_prefix, tree.option_of_word))]
    last_word_taken = offsets_of(tree.n_words)[1:] - tree.needed
    option_prefix[can_be_met] = shortest_first[last_word_taken[can_be_met]]

    # Any option may be the one that meets the clause, but every required clause must be met.
    clause_prefix = np.zeros(len(tree.clauses), np.int64)
    np.maximum.at(clause_prefix, tree.clause_of_option, option_prefix)
    query_prefix = n_terms.astype(np.int64)
    np.minimum.at(query_prefix, tree.query_of_clause[tree.is_required], clause_prefix[tree.is_required])
    return query_prefix


def _is_required_token(tree: _Tree) -> Array:
    """Whether each token is in its query's vector, and has no alternative at any level."""
    is_plain_requirement = tree.is_required & (np.bincount(tree.clause_of_option) == 1)
    needs_every_word = (tree.needed == tree.n_words) & is_plain_requirement[tree.clause_of_option]
    is_only_token = np.bincount(tree.word_of_token)[tree.word_of_token] == 1
    return is_only_token & needs_every_word[tree.option_of_word[tree.word_of_token]] & (tree.entry_of_token >= 0)


def _is_enforced_if_required(vectors: Rows, essential: Array, required: Array) -> Array:
    """For each entry of the vectors, whether MaxScore drops the documents that lack its term, if that is required.

    It does so for a non-essential term, which it looks up in each candidate. It also does so for a first term whose
    postings are the only source of candidates, as they are if the next term is required or there is none.
    """
    queries = row_numbers(vectors.indptr)
    places = np.arange(len(queries)) - vectors.indptr[queries]
    is_only_term = np.diff(vectors.indptr)[queries] == 1
    is_only_source = (places == 0) & (is_only_term | np.roll(required, -1))
    return is_only_source | (places >= essential[queries])
