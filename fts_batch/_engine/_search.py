"""Exact top-k search: shortlist documents by their bounds, score those as pairs, and sort them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fts_batch._arrays import (
    Collapse,
    Filters,
    Hits,
    best_first,
    collapsed,
    join_hits,
    offsets_of,
    ranks,
    row_numbers,
    stretches,
)
from fts_batch._engine._clauses import Clauses, hints_for
from fts_batch._engine._postings import Lists
from fts_batch._engine._rules import Rules, rules_for
from fts_batch._engine._selection import UNSURE, Shortlists, new_shortlists
from fts_batch._engine._shortlist import Asked, shortlist
from fts_batch._engine._weights import Vectors
from fts_batch._runtime import Array, weighted_chunks

# The most room for candidates that is held at one time. A query has room for twice its k, and this many more.
_WAVE, _SPARE_ROOM = 1 << 24, 128
# A query that ran out of room goes on with this many times as much. Exact weights seldom let it run out twice.
_MORE_ROOM, _MORE_ROOM_IF_EXACT = 8, 2


class Corpus(NamedTuple):
    """What a search needs of a matrix."""

    lists: Callable[[slice, Array], Lists]  # In a run of blocks, of some sorted terms.
    n_blocks: int
    is_exact: bool  # Whether the lists hold the weights themselves, so that a bound is the score.
    doc_freq: Array
    offsets: Array | None
    score: Callable[[Vectors, Array, Array], tuple[Array, Array]]  # Pairs' scores, and which of them may be hits.
    n_jobs: int | None
    progress: bool | None


class Wanted(NamedTuple):
    """A batch of queries, with all that is asked of their hits."""

    vectors: Vectors
    limits: Array
    ranges: Array  # The documents that each one meets, as the postings number them, of shape (n_queries, 2).
    below: float  # Only scores over this are wanted.
    filters: Filters
    matching: Clauses | None
    to_beat: Array | None = None
    collapse: Collapse | None = None

    def part(self, queries: Array) -> "Wanted":
        if len(queries) == len(self.limits):
            return self
        some = self.vectors.part(queries), self.limits[queries], self.ranges[queries]
        rules = self.filters.part(queries), self.matching and self.matching.part(queries), self.to_beat
        return Wanted(*some, self.below, *rules, self.collapse)


def search(corpus: Corpus, wanted: Wanted, growth: int = 1, earlier: tuple[Array, Hits] | None = None) -> Hits:
    """Each query's best `limits` documents. To go on with a search, `earlier` has its positions and its hits so far."""
    rooms, parts = (2 * wanted.limits + _SPARE_ROOM) * growth, []
    for wave in weighted_chunks(offsets_of(rooms), _WAVE):
        some = wanted.part(queries := np.arange(wave.start, wave.stop))
        lists = new_shortlists(rooms[wave], some.below, some.ranges[:, 0], some.vectors.scales.dtype)
        if earlier is not None:
            _resume(lists, some.limits, earlier[0][wave], earlier[1].part(queries))
        _fill(lists, corpus, some, earlier is None)
        if earlier is None and corpus.is_exact:
            scored = lists.indptr[:-1], lists.sizes, lists.docs, lists.highs
        else:
            scored = _scored(lists, corpus, some)
        hits, positions = (
            best_first(*scored, lists.sizes if some.collapse else some.limits, corpus.n_jobs),
            lists.positions,
        )
        if some.collapse:
            hits = collapsed(hits, some.collapse.groups.codes[hits.docs], some.collapse.most, some.limits)
        del lists, scored
        if len(stopped := np.flatnonzero(positions < 0)):
            more = growth * (_MORE_ROOM_IF_EXACT if corpus.is_exact else _MORE_ROOM)
            rest = search(corpus, some.part(stopped), more, (~positions[stopped], hits.part(stopped)))
            order = np.arange(len(queries))
            order[stopped] = len(queries) + np.arange(len(stopped))
            hits = join_hits([hits, rest]).part(order)
        parts.append(hits)
    return join_hits(parts)


def _resume(lists: Shortlists, limits: Array, positions: Array, hits: Hits) -> None:
    """The hits so far are exact, so a later document must score over the k-th. That ends most floods of ties."""
    slots = lists.indptr[row_numbers(hits.indptr)] + ranks(hits.indptr) - 1
    lists.docs[slots], lists.highs[slots], lists.lows[slots] = hits.docs, np.inf, UNSURE
    lists.sizes[:], lists.positions[:] = np.diff(hits.indptr), positions
    full = np.flatnonzero(lists.sizes == limits)
    lists.thresholds[full] = np.maximum(hits.scores[hits.indptr[full + 1] - 1], lists.thresholds[full])


def as_asked(corpus: Corpus, wanted: Wanted) -> tuple[Array, Asked, Rules | None, Clauses | None]:
    """Only the batch's own terms are looked up in each block, so the rest numbers them among themselves."""
    essential, required, matching, tokens = hints_for(vectors := wanted.vectors.terms, wanted.matching)
    checked = vectors.indices[:0] if matching is None else matching.lexicon.terms[tokens]
    terms, numbers = np.unique(np.append(vectors.indices, checked).astype(np.int32), return_inverse=True)
    if matching is not None:
        (listed := np.full(len(matching.lexicon.terms), -1, np.int32))[tokens] = numbers[len(required) :]
        matching = matching._replace(listed=listed)
    numbered = vectors._replace(indices=numbers[: len(required)].astype(np.uint32))
    essential, shares = essential * (wanted.limits > 0), np.ones(len(essential), np.int64)
    asked = Asked(numbered, required, vectors.indptr[1:], essential, wanted.limits, wanted.ranges, shares)
    rules = rules_for(wanted.filters, wanted.collapse, wanted.to_beat, corpus.offsets, wanted.vectors.scales)
    return terms, asked, rules, matching


def _fill(lists: Shortlists, corpus: Corpus, wanted: Wanted, is_fresh: bool) -> None:
    terms, asked, rules, matching = as_asked(corpus, wanted)
    job = asked, corpus.doc_freq[wanted.vectors.terms.indices], rules, matching, is_fresh
    shortlist(lambda blocks: corpus.lists(blocks, terms), corpus.n_blocks, *job, lists, corpus.n_jobs, corpus.progress)


def _scored(lists: Shortlists, corpus: Corpus, wanted: Wanted) -> tuple[Array, Array, Array, Array]:
    """The shortlists with their exact scores, as `best_first` takes them."""
    queries = np.repeat(np.arange(len(lists.sizes), dtype=np.int32), lists.sizes)
    scores, kept = corpus.score(wanted.vectors, queries, docs := stretches(lists.docs, lists.indptr[:-1], lists.sizes))
    if wanted.to_beat is not None:
        kept &= scores > wanted.to_beat[docs]
    scores[~kept] = -np.inf
    return offsets_of(lists.sizes)[:-1], lists.sizes, docs, scores
