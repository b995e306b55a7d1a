"""The step after the sieve: the filters, `min_match`, phrases and offsets that a candidate must still get past."""

from typing import NamedTuple

import numpy as np

from fts_batch._arrays import DocLists, Filters, doc_lists, position_of
from fts_batch._engine._matching import Matching
from fts_batch._engine._postings import SIZE, START, Lists, is_dense, is_held
from fts_batch._engine._sieve import Sieve, Tile, row_of
from fts_batch._runtime import Array, step
from fts_batch.text import PART, PIECE, WHOLE

_WORDS, _WHOLES, _PIECES = range(3)


class Rules(NamedTuple):
    """An empty array rules nothing out, and adds nothing."""

    order: Array  # For postings that number the documents by group, each one's own number.
    allowed: Array
    excluded: DocLists
    to_beat: Array
    offsets: Array
    scales: Array


def rules_for(filters: Filters, to_beat: Array | None, offsets: Array | None, scales: Array) -> Rules | None:
    """None for a plain search, which then compiles without them."""
    if all(rule is None for rule in (*filters, to_beat, offsets)):
        return None
    nothing = np.empty(0, np.int64)
    return Rules(
        nothing if filters.within is None else filters.within.groups.order,
        np.empty(0, bool) if filters.allowed is None else filters.allowed,
        filters.excluded or doc_lists(nothing, nothing, len(scales)),
        scales[:0] if to_beat is None else to_beat,
        scales[:0] if offsets is None else offsets,
        scales,
    )


@step
def permits(rules: Rules, query: int, doc: int, high: float) -> bool:
    excluded = rules.excluded
    return (
        (len(rules.allowed) == 0 or rules.allowed[doc])
        and (len(rules.to_beat) == 0 or high > rules.to_beat[doc])
        and position_of(excluded.docs, excluded.indptr[query], excluded.indptr[query + 1], doc) < 0
    )


def new_tallies(matching: Matching | None, width: int) -> Array:
    """Scratch space for `keep_matches`: three counts for each document of a block."""
    return np.empty((3, 0 if matching is None else width), np.uint32)


@step
def keep_matches(
    matching: Matching, query: int, lists: Lists, tile: Tile, sieve: Sieve, size: int, tallies: Array
) -> int:
    """Keep the candidates that hold enough of the query's words, each whole or in all its pieces."""
    (indptr, words, lexicon), needed, docs = matching.words, matching.needed[query], sieve.docs
    for at in range(size if needed else 0):
        tallies[_WORDS, docs[at]] = 0
    for place in range(indptr[query], indptr[query + 1] if needed and size else 0):
        first, last, n_pieces = lexicon.indptr[words[place]], lexicon.indptr[words[place] + 1], 0
        is_compound = last - first > 1
        for at in range(size * is_compound):
            tallies[_WHOLES, docs[at]] = tallies[_PIECES, docs[at]] = 0
        for token in range(first, last):
            term, role = lexicon.terms[token], lexicon.roles[token]
            n_pieces += role == PIECE
            if term >= 0 and role != PART:
                kind = _WORDS if not is_compound else _WHOLES if role == WHOLE else _PIECES
                _tally(lists, tile, term, sieve, size, tallies[kind])
        for at in range(size * is_compound):
            has_pieces = 0 < n_pieces == tallies[_PIECES, docs[at]]
            tallies[_WORDS, docs[at]] += has_pieces or tallies[_WHOLES, docs[at]] > 0
        least, kept = needed - (indptr[query + 1] - place - 1), 0
        for at in range(size if least > 0 else 0):
            if tallies[_WORDS, docs[at]] >= least:
                docs[kept], sieve.highs[kept], kept = docs[at], sieve.highs[at], kept + 1
        size = kept if least > 0 else size
    return size if needed <= indptr[query + 1] - indptr[query] else 0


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
