"""Shortlisting each query's best documents by their bounds, a block at a time for a whole batch of queries.

A block is brought into the cache, or from the disk, once for all the queries. Each of them keeps its shortlist and its
threshold from one block to the next. The higher a threshold starts, the less there is to do, so a short search of the
first blocks comes ahead of the real one.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fts_batch._arrays import Rows, offsets_of
from fts_batch._engine._clauses import HELD, Clauses, prefetch_phrases, verdict
from fts_batch._engine._phrases import new_costs
from fts_batch._engine._postings import START, STEP, Lists
from fts_batch._engine._rules import Rules, keep_matches, new_tallies, permits, window_of
from fts_batch._engine._selection import UNSURE, Shortlists, cut, is_crowded_out, low_bits, new_taken, room_of
from fts_batch._engine._sieve import ROUNDING, Sieve, Tile, new_sieve, prefetch_list, put_in_order, sift
from fts_batch._runtime import (
    Array,
    choose,
    even_chunks,
    kernel,
    prefetch,
    step,
    thread_count,
    thread_pool,
    tracked,
    weighted_chunks,
)

# Threads wait for each other after a round of blocks, so a round has about this many visits of a query to a block.
_VISITS_PER_ROUND = 1 << 14
# A kernel cannot be interrupted, so a chunk is a fraction of a second even if nothing can be pruned.
_QUERIES_PER_CHUNK, _POSTINGS_PER_CHUNK = 512, 1 << 27
# Until a threshold is known nothing can be pruned, so a query's tiles start small, and grow by this factor.
_FIRST_TILE, _GROWTH = 512, 3
# From this k on, the first search is of a sample of the documents. Below it, it is of the rarest terms.
_DEEP, _SAMPLE_SHARE = 200, 16
_RAREST_PER_HIT, _MOST_PER_HIT = 8, 200
# Below this, a float32 has lost its precision.
_TINY = 1e-37


class Asked(NamedTuple):
    """A batch of queries. Their terms are numbered as in the `Lists` table."""

    vectors: Rows
    required: Array  # For each entry of the vectors, whether a hit must hold its term.
    ends: Array  # For each query: where its entries end,
    essential: Array  # how many of its leading terms a hit must hold one of,
    limits: Array  # how many hits it wants,
    ranges: Array  # the documents that it meets, of shape (n_queries, 2),
    shares: Array  # and of each block, the first one in how many.


def shortlist(
    lists_in: Callable[[slice], Lists],
    n_blocks: int,
    asked: Asked,
    work: Array,
    rules: Rules | None,
    matching: Clauses | None,
    is_fresh: bool,
    out: Shortlists,
    n_jobs: int | None,
    progress: bool | None,
) -> None:
    """Fill `out`. `work` is the number of postings of each entry of the vectors.

    If a flood of ties fills a query's room, it stops short. Its position is then the complement of where it must go on.
    """
    n_queries, dtype = len(asked.limits), asked.vectors.data.dtype
    rounds = even_chunks(n_blocks, max(_VISITS_PER_ROUND // max(n_queries, 1), 1))
    most = min(_QUERIES_PER_CHUNK, max(8, -(-n_queries // (4 * thread_count(n_jobs)))))
    chunks = weighted_chunks(offsets_of(work)[asked.vectors.indptr], _POSTINGS_PER_CHUNK * len(rounds), most)
    longest, starts = int(np.diff(asked.vectors.indptr).max(initial=0)), out.positions.copy()
    is_grouped = rules is not None and len(rules.order) > 0
    scouts, guesses = _scouts(asked, work // len(rounds), is_grouped), np.full(n_queries, -np.inf)
    lowest = out.thresholds.copy()

    def visit(lists: Lists, asked: Asked, is_scouted: bool, queries: slice) -> None:
        width, phrases = int(np.diff(lists.firsts).max(initial=0)), matching and matching.phrases
        scratch = new_sieve(lists, longest, dtype), new_tallies(matching, width), new_costs(phrases), new_taken(rules)
        if is_scouted and scouts.essential[queries].any():
            _visit(lists, scouts, rules, matching, queries.start, queries.stop, *scratch, out)
            out.sizes[queries], out.positions[queries], out.next_cuts[queries] = 0, starts[queries], 0
            guesses[queries] = np.where(scouts.shares[queries] > 1, out.thresholds[queries], -np.inf)
        _visit(lists, asked, rules, matching, queries.start, queries.stop, *scratch, out)

    def sweep(asked: Asked, is_scouted: bool, run: Callable[..., Iterator[Any]]) -> Iterator[None]:
        coming = run(lists_in, rounds[:1])
        for number in range(len(rounds)):
            (lists,), coming = coming, run(lists_in, rounds[number + 1 : number + 2])
            yield from run(partial(visit, lists, asked, is_scouted and number == 0), chunks)

    with thread_pool(n_jobs, len(chunks)) as run:
        list(tracked(sweep(asked, is_fresh, run), len(rounds) * len(chunks), progress, "Searching"))
        # A guess holds only if k documents have been found to be above it.
        if (is_wrong := (guesses > lowest) & (out.thresholds <= guesses)).any():
            out.positions[is_wrong], out.thresholds[is_wrong] = starts[is_wrong], lowest[is_wrong]
            out.sizes[is_wrong] = out.next_cuts[is_wrong] = 0
            list(sweep(asked._replace(essential=asked.essential * is_wrong), False, run))


def _scouts(asked: Asked, work: Array, is_grouped: bool) -> Asked:
    """The first search, of which only the thresholds are kept.

    For a small k it takes the rarest terms alone, which give a threshold that is sure. For a large one, it guesses
    from a sample, and asks for so many more than the sample's share of k that the guess is seldom too high.
    """
    firsts, before = asked.vectors.indptr[:-1], offsets_of(work)
    ends = np.minimum(
        np.searchsorted(before, before[firsts] + _RAREST_PER_HIT * asked.limits), firsts + asked.essential
    )
    cost, whole = before[ends] - before[firsts], before[firsts + asked.essential] - before[firsts]
    pays = (4 * cost <= whole) & (cost < _MOST_PER_HIT * asked.limits) & ~asked.required.any()
    is_sampled = (asked.limits >= _DEEP) & (whole > 4 * asked.limits) & (not is_grouped)
    expected = asked.limits / _SAMPLE_SHARE
    return asked._replace(
        ends=np.where(is_sampled, asked.ends, ends),
        essential=np.where(is_sampled, asked.essential, (ends - firsts) * (pays & (asked.limits < _DEEP))),
        limits=np.where(is_sampled, 1.2 * expected + 5 * np.sqrt(expected), asked.limits).astype(np.int64),
        shares=np.where(is_sampled, _SAMPLE_SHARE, 1),
    )


@kernel
def _visit(
    lists: Lists,
    asked: Asked,
    rules: Rules | None,
    matching: Clauses | None,
    first_query: int,
    last_query: int,
    scratch_sieve: Sieve,
    scratch_tallies: Array,
    scratch_costs: Array,
    scratch_taken: Array,
    out: Shortlists,
) -> None:
    """Take each block to each query whose position is in it: sift, filter, and admit what is left."""
    (indptr, all_terms, all_weights), sieve = asked.vectors, scratch_sieve
    for block in range(len(lists.table)):
        table, first, last = lists.table[block], lists.firsts[block], lists.firsts[block + 1]
        for query in range(first_query, last_query):
            if asked.essential[query] == 0:
                continue
            for entry in range(indptr[query + 1], indptr[min(query + 2, last_query)]):
                prefetch_list(lists, table[all_terms[entry]], last - first)
            for entry in range(indptr[min(query + 2, last_query)], indptr[min(query + 3, last_query)]):
                prefetch(table[all_terms[entry]], START)
                prefetch(table[all_terms[entry]], STEP)
            entries, k, essential = slice(indptr[query], asked.ends[query]), asked.limits[query], asked.essential[query]
            terms, weights, required = all_terms[entries], all_weights[entries], asked.required[entries]
            end = min(first + (last - first - 1) // asked.shares[query] + 1, asked.ranges[query, 1])
            while first <= out.positions[query] < end:
                start, bar = out.positions[query], max(out.thresholds[query], 0.0)
                soon = start + max(_GROWTH * (start - asked.ranges[query, 0]), _FIRST_TILE, 2 * k)
                tile = Tile(table, last - first, start - first, end - first)
                window = window_of(rules, query, first)
                size, tile = sift(terms, weights, required, essential, bar, lists, tile, soon - first, window, sieve)
                # Only a query that may have to stop needs its candidates in order.
                if 8 * (out.sizes[query] + size) > 7 * room_of(out, query):
                    put_in_order(sieve.docs[:size], sieve.highs, sieve.sums, sieve.marks)
                if matching is not None:
                    size = keep_matches(matching, query, lists, tile, sieve, size, scratch_tallies)
                out.positions[query] = last if first + tile.stop == end else first + tile.stop
                is_last = out.positions[query] >= min(asked.ranges[query, 1], lists.firsts[-1])
                if size or is_last:
                    error = _error_of(terms, weights, table, sieve.worth)
                    _admit(
                        sieve, size, first, error, query, k, is_last, rules, matching, scratch_costs, scratch_taken, out
                    )


@step
def _error_of(terms: Array, weights: Array, table: Array, worth: Array | None) -> tuple[float, float]:
    """A share and an amount, such that a sum of weights is at least that share of its bound, less that amount."""
    if worth is None:
        return 1.0, 0.0
    widest, amount = 0, 0.0
    for place in range(len(terms)):
        widest = max(widest, table[terms[place], STEP])
        amount += (weights[place] + 1) * _TINY
    # A float32 has 2^23 steps from one power of two to the next, and a bound is at most a little over one gap away.
    return max(0.0, 1 - (len(terms) + 4) * ROUNDING) / (1 + 1.001 * widest * 2.0**-23), amount


@step
def _admit(
    sieve: Sieve,
    size: int,
    first: int,
    error: tuple[float, float],
    query: int,
    k: int,
    is_last: bool,
    rules: Rules | None,
    matching: Clauses | None,
    costs: Array,
    taken: Array,
    out: Shortlists,
) -> None:
    """Add the candidates that pass the rules to the query's shortlist, and cut that if it has grown by a third."""
    start, held, at, room = out.indptr[query], out.sizes[query], 0, room_of(out, query)
    while True:
        threshold, next_cut = out.thresholds[query], max(out.next_cuts[query], k, held + 1)
        # Rules are slow to check, so then it pays to raise the threshold in the middle of a tile.
        most = room if rules is None and matching is None else next_cut
        while at < size and held < most:
            doc, high, at = first + sieve.docs[np.uint64(at)], sieve.highs[np.uint64(at)], at + 1
            low = sieve.highs.dtype.type(high * error[0] - error[1])
            is_sure, is_hit = low > 0, high > threshold
            if rules is not None:
                doc = rules.order[doc] if len(rules.order) else doc
                if len(rules.offsets):
                    offset = rules.scales[query] * rules.offsets[doc]
                    high, low = high + offset, low + offset
                is_hit = high > threshold and not is_crowded_out(out, query, rules, doc, high)
                is_hit = is_hit and permits(rules, query, doc, high)
                is_sure &= len(rules.to_beat) == 0 or low > rules.to_beat[doc]
            if matching is not None and is_hit:
                prefetch_phrases(matching, query, first + sieve.docs[min(at + 3, size - 1)])
                is_hit = verdict(matching, query, doc, 0, costs) == HELD
            slot, held = np.uint64(start + held), held + is_hit
            out.docs[slot], out.highs[slot], out.lows[slot] = doc, high, choose(is_sure, low_bits(low), UNSURE)
        out.sizes[query] = held
        if held < next_cut and not is_last:
            return
        held = cut(out, query, k, rules, taken)
        out.next_cuts[query] = min(held + max(held, k) // 3 + 1, room)
        if 8 * held > 7 * room and at:
            out.positions[query] = ~(first + sieve.docs[at - 1] + 1)
            return
        if at == size:
            return
