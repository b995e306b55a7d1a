"""How many documents a search could return, in all or in each group, without scoring any."""

from typing import Any

import numpy as np

from fts_batch._arrays import Hits, join_hits, offsets_of
from fts_batch._engine._clauses import HELD, Clauses, verdict
from fts_batch._engine._phrases import new_costs
from fts_batch._engine._postings import LEAST, SIZE, START, Lists, is_dense
from fts_batch._engine._rules import Rules, keep_matches, new_tallies, permits, window_of
from fts_batch._engine._search import Corpus, Wanted, as_asked
from fts_batch._engine._shortlist import Asked
from fts_batch._engine._sieve import Sieve, Tile, new_sieve, sift
from fts_batch._runtime import Array, in_threads, kernel, routine, thread_count, weighted_chunks

# A chunk's terms are looked up in all the blocks at once, and it cannot be interrupted.
_VISITS_PER_CHUNK, _POSTINGS_PER_CHUNK = 1 << 13, 1 << 28


def count(corpus: Corpus, wanted: Wanted, groups: Array | None) -> Hits:
    """For each query and each group that it has hits in: a document of the group, and the number as its score.

    `groups` has a code from -1 up for each document. With None, all are one group.
    """
    n_queries, terms = len(wanted.limits), wanted.vectors.terms
    n_groups = 1 if groups is None else int(groups.max(initial=0)) + 2

    def count_some(queries: slice) -> Hits:
        some = wanted.part(np.arange(queries.start, queries.stop))
        listed, asked, rules, matching = as_asked(corpus._replace(offsets=None), some)
        lists, room = corpus.lists(slice(0, corpus.n_blocks), listed), np.minimum(some.limits, n_groups).sum() + 1
        out = Hits(np.zeros(len(some.limits) + 1, np.int64), np.zeros(room, np.int32), np.zeros(room, np.int64))
        width = int(np.diff(lists.firsts).max(initial=0))
        if rules is None and matching is None and groups is None:
            floor = lists.bounds.dtype.type(0 if corpus.is_exact else LEAST - 1)
            _count_unions(
                lists, asked, floor, np.zeros(width, np.uint8), counts := np.zeros(len(some.limits), np.int64)
            )
            return Hits(offsets_of(counts > 0), out.docs[: np.count_nonzero(counts)], counts[counts > 0])
        sieve = new_sieve(lists, int(np.diff(asked.vectors.indptr).max(initial=0)), terms.data.dtype)
        scratch = sieve, new_tallies(matching, width), new_costs(matching and matching.phrases)
        codes = out.docs[:0] if groups is None else groups
        _count(lists, asked, rules, matching, codes, *scratch, np.zeros(n_groups, np.int32), out)
        return Hits(out.indptr, out.docs[: out.indptr[-1]], out.scores[: out.indptr[-1]])

    most = max(min(_VISITS_PER_CHUNK // max(corpus.n_blocks, 8), -(-n_queries // thread_count(corpus.n_jobs))), 1)
    chunks = weighted_chunks(offsets_of(corpus.doc_freq[terms.indices])[terms.indptr], _POSTINGS_PER_CHUNK, most)
    return join_hits(in_threads(count_some, chunks, corpus.n_jobs, corpus.progress, "Counting"))


@kernel
def _count_unions(lists: Lists, asked: Asked, floor: float, scratch_marks: Array, out: Array) -> None:
    """With nothing to check, a byte for each document of a block will do. A bound over `floor` has a weight."""
    for block in range(len(lists.table)):
        table, marks = lists.table[block], scratch_marks[: lists.firsts[block + 1] - lists.firsts[block]]
        for query in range(len(out)):
            terms, n_marked = asked.vectors.indices[asked.vectors.indptr[query] : asked.ends[query]], 0
            for term in terms:
                if is_dense(table[term, SIZE], len(marks)):
                    n_marked += _mark_row(lists.dense[table[term, START] :], floor, marks)
            is_full = n_marked > 0
            for term in terms:
                start, size = table[term, START], table[term, SIZE] * (not is_dense(table[term, SIZE], len(marks)))
                n_marked += _mark_list(lists.docs[start : start + size], lists.bounds[start:], floor, marks)
            for doc in range(np.uint64(len(marks) * is_full)):
                marks[doc] = 0
            for term in terms[: 0 if is_full else len(terms)]:
                start, size = table[term, START], table[term, SIZE] * (not is_dense(table[term, SIZE], len(marks)))
                for doc in lists.docs[start : start + size]:
                    marks[doc] = 0
            out[query] += n_marked


@routine
def _mark_row(bounds: Array, floor: float, marks: Array) -> Any:
    n_new = np.uint32(0)
    for doc in range(np.uint64(len(marks))):
        is_new = np.uint8(np.uint8(bounds[doc] > floor) & ~marks[doc])
        marks[doc], n_new = marks[doc] | is_new, np.uint32(n_new + is_new)
    return np.int64(n_new)


@routine
def _mark_list(docs: Array, bounds: Array, floor: float, marks: Array) -> Any:
    n_new = np.int64(0)
    for at in range(np.uint64(len(docs))):
        is_new = np.uint8(np.uint8(bounds[at] > floor) & ~marks[docs[at]])
        marks[docs[at]], n_new = marks[docs[at]] | is_new, n_new + np.int64(is_new)
    return n_new


@kernel
def _count(
    lists: Lists,
    asked: Asked,
    rules: Rules | None,
    matching: Clauses | None,
    groups: Array,
    scratch_sieve: Sieve,
    scratch_tallies: Array,
    scratch_costs: Array,
    scratch_counts: Array,
    out: Hits,
) -> None:
    """A search with no bar. One query goes through all the blocks, so that only its own counts are held."""
    (indptr, all_terms, all_weights), sieve, counts, held = asked.vectors, scratch_sieve, scratch_counts, 0
    for query in range(len(asked.limits)):
        entries, essential = slice(indptr[query], asked.ends[query]), asked.essential[query]
        terms, weights, required = all_terms[entries], all_weights[entries], asked.required[entries]
        for block in range(len(lists.table) if essential else 0):
            first, last = lists.firsts[block], lists.firsts[block + 1]
            start, stop = max(asked.ranges[query, 0], first) - first, min(asked.ranges[query, 1], last) - first
            if start >= stop:
                continue
            tile, window = Tile(lists.table[block], last - first, start, stop), window_of(rules, query, first)
            size, tile = sift(terms, weights, required, essential, 0.0, lists, tile, stop, window, sieve)
            if matching is not None:
                size = keep_matches(matching, query, lists, tile, sieve, size, scratch_tallies)
            for place in sieve.docs[:size]:
                doc, is_hit = first + place, True
                if rules is not None:
                    doc = rules.order[doc] if len(rules.order) else doc
                    is_hit = permits(rules, query, doc, 0.0)
                if matching is not None:
                    is_hit = is_hit and verdict(matching, query, doc, 0, scratch_costs) == HELD
                group = np.uint64(groups[np.uint64(doc)] + 1 if len(groups) else 0)
                out.docs[np.uint64(held)], held = doc, held + (is_hit & (counts[group] == 0))
                counts[group] += is_hit
        out.indptr[query + 1] = held
        for at in range(out.indptr[query], held):
            group = np.uint64(groups[out.docs[at]] + 1 if len(groups) else 0)
            out.scores[at], counts[group] = counts[group], 0
