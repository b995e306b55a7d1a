"""The step after the sieve: the filters, `min_match`, phrases and offsets that a candidate must still get past."""

from typing import NamedTuple

import numpy as np

from fts_batch._arrays import Collapse, DocLists, Filters, doc_lists, position_of
from fts_batch._engine._clauses import BY_POSTINGS, CHECKS, FIRST, IS_FORBIDDEN, LAST, NEEDED, Clauses
from fts_batch._engine._postings import SIZE, START, Lists, is_dense, is_held
from fts_batch._engine._sieve import Sieve, Tile, row_of
from fts_batch._engine._window import Window
from fts_batch._runtime import Array, routine, step
from fts_batch.text import PART, PIECE, WHOLE

_WORDS, _WHOLES, _PIECES, _OPTIONS = range(4)


class Rules(NamedTuple):
    """An empty array rules nothing out, and adds nothing."""

    order: Array  # For postings that number the documents by group, each one's own number.
    allowed: Array
    excluded: DocLists
    to_beat: Array
    offsets: Array
    scales: Array
    places: Array  # Those of `Between`, column after column,
    bounds: Array  # and its bounds.
    groups: Array  # For collapsing: each document's group,
    n_groups: int
    most: int  # and how many of a group are wanted.


def rules_for(
    filters: Filters, collapse: Collapse | None, to_beat: Array | None, offsets: Array | None, scales: Array
) -> Rules | None:
    """None for a plain search, which then compiles without them."""
    if all(rule is None for rule in (*filters, collapse, to_beat, offsets)):
        return None
    nothing, no_codes = np.empty(0, np.int64), np.empty(0, np.int32)
    places, bounds = filters.between or ((no_codes,), np.empty((len(scales), 0, 2), np.int32))
    return Rules(
        nothing if filters.within is None else filters.within.groups.order,
        np.empty(0, bool) if filters.allowed is None else filters.allowed,
        filters.excluded or doc_lists(nothing, nothing, len(scales)),
        scales[:0] if to_beat is None else to_beat,
        scales[:0] if offsets is None else offsets,
        scales,
        places[0][None] if len(places) == 1 else np.stack(places),
        bounds,
        *(
            (no_codes, 0, 0)
            if collapse is None
            else (collapse.groups.codes, len(collapse.groups.bounds), collapse.most)
        ),
    )


@step
def permits(rules: Rules, query: int, doc: int, high: float) -> bool:
    excluded, is_inside = rules.excluded, True
    for column in range(rules.bounds.shape[1]):
        is_inside &= rules.bounds[query, column, 0] <= rules.places[column, doc] < rules.bounds[query, column, 1]
    return (
        is_inside
        and (len(rules.allowed) == 0 or rules.allowed[doc])
        and (len(rules.to_beat) == 0 or high > rules.to_beat[doc])
        and position_of(excluded.docs, excluded.indptr[query], excluded.indptr[query + 1], doc) < 0
    )


@step
def window_of(rules: Rules | None, query: int, first: int) -> Window | None:
    """The query's ranges for the block that starts at `first`, unless the postings number the documents otherwise."""
    if rules is None:
        return None
    return Window(rules.places, rules.bounds[query][: 0 if len(rules.order) else rules.bounds.shape[1]], first)


def new_tallies(matching: Clauses | None, width: int) -> Array:
    """Scratch space for `keep_matches`: four counts for each document of a block."""
    return np.empty((4, 0 if matching is None else width), np.uint32)


@step
def keep_matches(
    matching: Clauses, query: int, lists: Lists, tile: Tile, sieve: Sieve, size: int, tallies: Array
) -> int:
    """Keep the candidates that the postings do not show to fail one of the query's clauses."""
    docs = sieve.docs
    for number in range(matching.of_queries[query, 0], matching.of_queries[query, 1]):
        clause = matching.clauses[number]
        if not (size and clause[CHECKS] & BY_POSTINGS):
            continue
        is_strict = clause[LAST] - clause[FIRST] == 1 and not clause[IS_FORBIDDEN]
        for at in range(0 if is_strict else size):
            tallies[_OPTIONS, docs[at]] = 0
        for option in range(clause[FIRST], clause[LAST]):
            size = _count_words(matching, matching.options[option], is_strict, lists, tile, sieve, size, tallies)
            for at in range(0 if is_strict else size):
                tallies[_OPTIONS, docs[at]] |= tallies[_WORDS, docs[at]] >= matching.options[option, NEEDED]
        if not is_strict:
            size = _keep_where(tallies[_OPTIONS], 1 - clause[IS_FORBIDDEN], 1 - clause[IS_FORBIDDEN], sieve, size)
    return size


@step
def _count_words(
    matching: Clauses,
    option: Array,
    is_strict: bool,
    lists: Lists,
    tile: Tile,
    sieve: Sieve,
    size: int,
    tallies: Array,
) -> int:
    """Count the option's words that each candidate holds. If `is_strict`, one is dropped once it cannot have enough."""
    lexicon, docs = matching.lexicon, sieve.docs
    for at in range(size):
        tallies[_WORDS, docs[at]] = 0
    for place in range(option[FIRST], option[LAST]):
        first, last, n_pieces = lexicon.indptr[matching.words[place]], lexicon.indptr[matching.words[place] + 1], 0
        is_compound = last - first > 1
        for at in range(size * is_compound):
            tallies[_WHOLES, docs[at]] = tallies[_PIECES, docs[at]] = 0
        for token in range(first, last if size else first):
            term, role = matching.listed[token], lexicon.roles[token]
            n_pieces += role == PIECE
            if term >= 0 and role != PART and tile.table[term, SIZE]:
                kind = _WORDS if not is_compound else _WHOLES if role == WHOLE else _PIECES
                _tally(lists, tile, term, sieve, size, tallies[kind])
        for at in range(size * is_compound):
            has_pieces = 0 < n_pieces == tallies[_PIECES, docs[at]]
            tallies[_WORDS, docs[at]] += has_pieces or tallies[_WHOLES, docs[at]] > 0
        least = option[NEEDED] - (option[LAST] - place - 1)
        if is_strict and least > 0:
            size = _keep_where(tallies[_WORDS], least, 2**32, sieve, size)
    return 0 if is_strict and option[NEEDED] > option[LAST] - option[FIRST] else size


@routine
def _keep_where(counts: Array, least: int, most: int, sieve: Sieve, size: int) -> int:
    kept = 0
    for at in range(np.uint64(size)):
        doc = sieve.docs[at]
        sieve.docs[np.uint64(kept)], sieve.highs[np.uint64(kept)] = doc, sieve.highs[at]
        kept += (least <= counts[doc]) & (counts[doc] <= most)
    return kept


@step
def _tally(lists: Lists, tile: Tile, term: int, sieve: Sieve, size: int, counts: Array) -> None:
    """Count one for each candidate that holds the term. Other documents' counts may change too."""
    start, n_postings = tile.table[term, START], tile.table[term, SIZE]
    if is_dense(n_postings, tile.width) and 8 * size > tile.stop - tile.start:
        row = lists.dense[start:]
        for doc in range(np.uint64(tile.start), np.uint64(tile.stop)):
            counts[doc] += is_held(row[doc])
    elif is_dense(n_postings, tile.width) or 8 * size < n_postings:
        row, first = row_of(lists, tile, term, sieve, size)
        for doc in sieve.docs[:size]:
            counts[doc] += is_held(row[np.uint64(first + doc)])
    else:
        for doc in lists.docs[start : start + n_postings]:
            counts[doc] += 1
