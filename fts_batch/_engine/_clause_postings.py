"""Temporary."""

import numpy as np

from fts_batch._engine._matching import BY_POSTINGS, CHECKS, FIRST, IS_FORBIDDEN, LAST, NEEDED, Clauses
from fts_batch._engine._maxscore import Candidates, Tile, bounds_by_doc
from fts_batch._engine._postings import SIZE, START, PostingLists, is_dense, is_present
from fts_batch._runtime import Array, routine, step
from fts_batch.text import PART, PIECE, WHOLE

# The rows of `new_tallies`. For each candidate, they count the words of an option that it holds, and the whole terms
# and the pieces of one word. The last says whether it meets any option of the clause.
_WORDS, _WHOLES, _PIECES, _MEETS_AN_OPTION = range(4)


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
    for number in range(clauses.of_queries[query, 0], clauses.of_queries[query, 1]):
        clause = clauses.clauses[number]
        if not (size and clause[CHECKS] & BY_POSTINGS):
            continue
        # If a required clause has one option, a candidate is dropped as soon as it lacks too many of the words.
        drops_early = clause[LAST] - clause[FIRST] == 1 and not clause[IS_FORBIDDEN]
        for at in range(0 if drops_early else size):
            tallies[_MEETS_AN_OPTION, docs[at]] = 0
        for option_number in range(clause[FIRST], clause[LAST]):
            option = clauses.options[option_number]
            size = _count_words(clauses, option, drops_early, lists, tile, candidates, size, tallies)
            for at in range(0 if drops_early else size):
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
    for position in range(option[FIRST], option[LAST]):
        word = clauses.words[position]
        first, last = lexicon.indptr[word], lexicon.indptr[word + 1]
        has_several_terms = last - first > 1
        for at in range(size * has_several_terms):
            tallies[_WHOLES, docs[at]] = 0
            tallies[_PIECES, docs[at]] = 0
        n_pieces = 0
        for token in range(first, last if size else first):
            term = clauses.listed[token]
            role = lexicon.roles[token]
            n_pieces += role == PIECE
            if term >= 0 and role != PART and tile.table[term, SIZE]:
                tally = _WORDS
                if has_several_terms:
                    tally = _WHOLES if role == WHOLE else _PIECES
                _count_term(lists, tile, term, candidates, size, tallies[tally])
        for at in range(size * has_several_terms):
            has_all_pieces = 0 < n_pieces == tallies[_PIECES, docs[at]]
            tallies[_WORDS, docs[at]] += has_all_pieces or tallies[_WHOLES, docs[at]] > 0
        needed_by_now = option[NEEDED] - (option[LAST] - position - 1)
        if drops_early and needed_by_now > 0:
            size = _keep_counts_between(tallies[_WORDS], needed_by_now, 2**32, candidates, size)
    has_too_few_words = option[NEEDED] > option[LAST] - option[FIRST]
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
