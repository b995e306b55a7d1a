"""Searching the postings: shortlist documents by their bounds, score the shortlists as pairs, and sort them.

The postings are read a block at a time for a whole batch of queries, so a block comes into the cache, or from the disk,
only once. Each query keeps its shortlist and its threshold from one block to the next. The higher a threshold starts,
the more MaxScore prunes, so a short first search estimates it.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from fts_batch._arrays import (
    Hits,
    Rows,
    best_first,
    collapsed,
    concat_ranges,
    join_hits,
    offsets_of,
    ranks,
    row_numbers,
)
from fts_batch._engine._clauses import (
    PASSES,
    Clauses,
    TreeScratch,
    keep_matches,
    new_tree_scratch,
    prefetch_phrases,
    pruning_hints,
    verdict,
)
from fts_batch._engine._filters import Filters, Search, beats, indexed_doc, permits
from fts_batch._engine._matrix import Offsets, WeightMatrix, with_offset
from fts_batch._engine._maxscore import (
    Candidates,
    Tile,
    max_score,
    new_candidates,
    prefetch_list,
    rounding_margin,
    sort_candidates,
)
from fts_batch._engine._postings import BITS_PER_STEP, START, PostingLists, Postings, SavedPostings
from fts_batch._engine._shortlists import (
    UNSURE,
    Shortlists,
    capacity_of,
    encode_lower_bound,
    is_collapsed_away,
    new_group_counts,
    new_shortlists,
    prune,
)
from fts_batch._engine._sizes import SIZES
from fts_batch._engine._tree import Tree
from fts_batch._engine._weights import Vectors
from fts_batch._runtime import (
    Array,
    branchless_select,
    even_chunks,
    kernel,
    prefetch,
    step,
    thread_count,
    thread_pool,
    weighted_chunks,
    with_progress,
)

# A kernel cannot be interrupted, so a chunk takes a fraction of a second even if nothing can be pruned.
_QUERIES_PER_CHUNK = 512
_POSTINGS_PER_CHUNK = 1 << 27
# Nothing can be pruned until a threshold is known, so a query's tiles start small and grow.
_FIRST_TILE = 512
_TILE_GROWTH = 3
# A query whose ties fill its shortlist goes on with a larger one. Exact weights seldom fill that again.
_CAPACITY_GROWTH = 8
_CAPACITY_GROWTH_WITH_EXACT_WEIGHTS = 2
# For a large k, the threshold is estimated from 1/16 of the documents.
_SAMPLE_SHARE = 16
# For a small k, it comes from the rarest terms. They should have about 8k postings, and are skipped from 200k on.
_POSTINGS_PER_HIT = 8
_MAX_POSTINGS_PER_HIT = 200
# Below this, a float32 loses precision.
_SUBNORMAL = 1e-37


class Plan(NamedTuple):
    """A search as the kernels take it, with a row for each of its queries."""

    terms: Array  # The distinct terms to locate in each block, sorted.
    vectors: Rows  # Its columns are positions in `terms`.
    is_required: Array  # For each entry of `vectors`, whether every hit holds its term.
    vector_ends: Array  # Where each query's entries end. An estimate of the threshold reads only the first few.
    max_essential: Array  # Every hit holds one of the query's first so many terms. With 0, the query is skipped.
    limits: Array  # How many hits each query wants.
    doc_ranges: Array  # As `Search.doc_ranges`.
    sample_shares: Array  # With n, search only the first 1/n of each block, as a sample.
    tightness: float  # A document's score is taken to be at least this share of its upper bound, rounding aside.
    scales: Array
    offsets: Offsets
    filters: Filters | None
    tree: Tree | None

    @property
    def max_terms(self) -> int:
        return int(np.diff(self.vectors.indptr).max(initial=0))


def plan_search(matrix: WeightMatrix, vectors: Vectors, search: Search, clauses: Clauses | None, limits: Array) -> Plan:
    """Here `vectors` has just the search's own rows."""
    tree = clauses and clauses.for_kernels(search.rows)
    max_essential, is_required, tree, read_entries = pruning_hints(vectors.terms, tree, matrix.shape[1])
    n_entries = len(vectors.terms.indices)
    tree_terms = vectors.terms.indices[:0] if tree is None else tree.term_sets.values[read_entries]
    all_terms = np.append(vectors.terms.indices, tree_terms).astype(np.int32)
    terms, positions = np.unique(all_terms, return_inverse=True)
    if tree is not None:
        plan_terms = np.empty(len(tree.term_sets.values), np.int32)
        plan_terms[read_entries] = positions[n_entries:]
        tree = tree._replace(plan_terms=plan_terms)
    return Plan(
        terms=terms,
        vectors=vectors.terms._replace(indices=positions[:n_entries].astype(np.uint32)),
        is_required=is_required,
        vector_ends=vectors.terms.indptr[1:],
        max_essential=max_essential * (limits > 0),
        limits=limits,
        doc_ranges=search.doc_ranges(matrix.shape[0]),
        sample_shares=np.ones(len(limits), np.int64),
        tightness=1.0,
        scales=vectors.scales,
        offsets=matrix.offsets,
        filters=search.filters(),
        tree=tree,
    )


class GroupPass(NamedTuple):
    """How one search treats vectors with term groups. The arrays have an entry for each row of the vectors."""

    bounds: Vectors  # Of single terms.
    tightness: float  # As in `Plan`. With 0, only exact scores raise a threshold, each time that a shortlist fills.
    first_thresholds: Array
    highest_thresholds: Array  # The search raises these to the highest that has dropped documents.


class PostingsSearch:
    """Searches the postings for any rows of one batch of queries."""

    def __init__(
        self,
        matrix: WeightMatrix,
        postings: Postings | SavedPostings,
        vectors: Vectors,
        clauses: Clauses | None,
        groups: GroupPass | None = None,
    ) -> None:
        self._matrix = matrix
        self._postings = postings
        self._vectors = vectors
        self._clauses = clauses
        self._groups = groups
        self._has_exact_bounds = postings.holds_weights and groups is None

    def top(self, search: Search, limits: Array, growth: int = 1, resumed: tuple[Array, Hits] | None = None) -> Hits:
        """Search in waves, which bound the shortlists' memory. `resumed` has a stopped search's cursors and hits."""
        capacities = np.minimum(
            (2 * limits + SIZES.spare_slots) * growth, 2 * self._matrix.shape[0] + SIZES.spare_slots
        )
        parts = []
        for wave in weighted_chunks(offsets_of(capacities), SIZES.wave_slots):
            wave_search = search.part(wave)
            wave_resumed = resumed and (resumed[0][wave], resumed[1].part(np.arange(wave.start, wave.stop)))
            hits, cursors = self._search_wave(wave_search, limits[wave], capacities[wave], wave_resumed)
            if (cursors < 0).any():
                hits = self._finish_stopped(wave_search, limits[wave], growth, hits, cursors)
            parts.append(hits)
        return join_hits(parts)

    def _search_wave(
        self, search: Search, limits: Array, capacities: Array, resumed: tuple[Array, Hits] | None
    ) -> tuple[Hits, Array]:
        """The hits, and each query's cursor, which is negative if the query stopped early."""
        dtype = self._matrix.dtype
        vectors = self._vectors.part(search.rows)
        groups = self._groups
        if groups is None:
            plan = plan_search(self._matrix, vectors, search, self._clauses, limits)
            thresholds = np.full(len(limits), just_below(search.min_score, dtype), np.float64)
        else:
            plan = plan_search(self._matrix, groups.bounds.part(search.rows), search, self._clauses, limits)
            plan = plan._replace(tightness=groups.tightness)
            thresholds = groups.first_thresholds[search.rows]
        shortlists = new_shortlists(capacities, thresholds, plan.doc_ranges[:, 0], dtype)
        if resumed is not None:
            _resume(shortlists, limits, *resumed)
        self._fill_shortlists(search, plan, shortlists, is_estimated=resumed is None and plan.tightness > 0)
        if groups is not None:
            np.maximum.at(groups.highest_thresholds, search.rows, shortlists.thresholds)

        sizes = shortlists.sizes
        if self._has_exact_bounds and resumed is None:  # Each bound is the score itself.
            starts, docs, scores = shortlists.indptr[:-1], shortlists.docs, shortlists.upper_bounds
        else:
            starts = offsets_of(sizes)[:-1]
            docs = concat_ranges(shortlists.docs, shortlists.indptr[:-1], sizes)
            scores = self._rescore(vectors, np.repeat(np.arange(len(sizes), dtype=np.int32), sizes), docs, search)
        hits = best_first(starts, sizes, docs, scores, sizes if search.collapse else limits, self._matrix.n_jobs)
        if search.collapse:
            hits = collapsed(hits, search.collapse.groups.codes[hits.docs], search.collapse.max_per_group, limits)
        return hits, shortlists.cursors

    def _rescore(self, vectors: Vectors, queries: Array, docs: Array, search: Search) -> Array:
        """The exact scores of shortlisted pairs, with minus infinity for those that prove to be no hits."""
        scores, is_hit = self._matrix.score_candidates(vectors, queries, docs, search.to_beat)
        scores[~is_hit] = -np.inf
        return scores

    def _finish_stopped(self, search: Search, limits: Array, growth: int, hits: Hits, cursors: Array) -> Hits:
        """Go on with the queries whose shortlists overflowed, from where they stopped, and replace their hits."""
        stopped = np.flatnonzero(cursors < 0)
        growth *= _CAPACITY_GROWTH_WITH_EXACT_WEIGHTS if self._has_exact_bounds else _CAPACITY_GROWTH
        finished = self.top(search.part(stopped), limits[stopped], growth, (~cursors[stopped], hits.part(stopped)))
        return hits.with_rows(stopped, finished)

    def _fill_shortlists(self, search: Search, plan: Plan, out: Shortlists, is_estimated: bool) -> None:
        """Take every block to every query, on threads. If `is_estimated`, the first blocks also estimate thresholds."""
        matrix = self._matrix
        n_queries = len(plan.limits)
        rounds = even_chunks(self._postings.n_blocks, max(SIZES.visits_per_round // max(n_queries, 1), 1))
        list_sizes = matrix.weights.doc_freq[plan.terms][plan.vectors.indices]
        chunk_size = min(_QUERIES_PER_CHUNK, max(8, -(-n_queries // (4 * thread_count(matrix.n_jobs)))))
        work = offsets_of(list_sizes)[plan.vectors.indptr]
        chunks = weighted_chunks(work, _POSTINGS_PER_CHUNK * len(rounds), chunk_size)
        max_terms = plan.max_terms
        first_cursors = out.cursors.copy()
        first_thresholds = out.thresholds.copy()
        guesses = np.full(n_queries, -np.inf)

        def restart(queries: slice | Array) -> None:
            out.cursors[queries] = first_cursors[queries]
            out.sizes[queries] = 0
            out.prune_at[queries] = 0

        def visit(lists: PostingLists, plan: Plan, estimate: Plan | None, queries: slice) -> None:
            scratch = (
                new_candidates(lists, max_terms, matrix.dtype),
                new_tree_scratch(plan.tree, lists.widest_block),
                new_group_counts(search.collapse),
            )
            if estimate is not None and estimate.max_essential[queries].any():
                _visit_blocks(lists, estimate, queries.start, queries.stop, *scratch, out)
                guesses[queries] = np.where(estimate.sample_shares[queries] > 1, out.thresholds[queries], -np.inf)
                restart(queries)
            _visit_blocks(lists, plan, queries.start, queries.stop, *scratch, out)

        def sweep(plan: Plan, estimate: Plan | None) -> Iterator[None]:
            locate = partial(self._postings.locate, terms=plan.terms)
            located = run(locate, rounds[:1])
            for number in range(len(rounds)):
                (lists,) = located
                located = run(locate, rounds[number + 1 : number + 2])  # The next round's, while this one runs.
                yield from run(partial(visit, lists, plan, estimate if number == 0 else None), chunks)

        estimate = _plan_estimate(plan, list_sizes // len(rounds), search.within is None) if is_estimated else None
        with thread_pool(matrix.n_jobs, len(chunks)) as run:
            list(with_progress(sweep(plan, estimate), len(rounds) * len(chunks), matrix.progress, "Searching"))
            # A guess from a sample was safe only if k documents were then found above it.
            was_too_high = (guesses > first_thresholds) & (out.thresholds <= guesses)
            if was_too_high.any():
                restart(was_too_high)
                out.thresholds[was_too_high] = first_thresholds[was_too_high]
                list(sweep(plan._replace(max_essential=plan.max_essential * was_too_high), None))


def just_below(scores: Array | float | None, dtype: np.dtype[np.floating]) -> Array:
    """The thresholds that let these scores themselves through."""
    lowest = dtype.type(-np.inf)
    return np.nextafter(np.asarray(lowest if scores is None else scores, dtype), lowest)


def _resume(shortlists: Shortlists, limits: Array, cursors: Array, hits: Hits) -> None:
    """Start from the hits so far. Their scores are exact, so a later document must beat the k-th, and no tie enters."""
    slots = shortlists.indptr[row_numbers(hits.indptr)] + ranks(hits.indptr) - 1
    shortlists.docs[slots] = hits.docs
    shortlists.upper_bounds[slots] = np.inf
    shortlists.lower_bounds[slots] = UNSURE
    shortlists.sizes[:] = np.diff(hits.indptr)
    shortlists.cursors[:] = cursors
    full = np.flatnonzero(shortlists.sizes == limits)
    kth_scores = hits.scores[hits.indptr[full + 1] - 1]
    shortlists.thresholds[full] = np.maximum(kth_scores, shortlists.thresholds[full])


def _plan_estimate(plan: Plan, list_sizes: Array, can_sample: bool) -> Plan:
    """A cheaper search that estimates thresholds. `list_sizes` are the postings of each entry of the plan's vectors.

    For a small k it reads only the rarest terms, whose k-th best score is a safe threshold. For a large k it searches a
    sample, and asks for enough more than the sample's share of k that the guess is seldom too high.
    """
    starts = plan.vectors.indptr[:-1]
    essential_ends = starts + plan.max_essential
    before = offsets_of(list_sizes)
    n_postings = before[essential_ends] - before[starts]
    is_large_k = plan.limits >= SIZES.min_k_for_sampling

    rare_ends = np.minimum(np.searchsorted(before, before[starts] + _POSTINGS_PER_HIT * plan.limits), essential_ends)
    n_rare_postings = before[rare_ends] - before[starts]
    is_cheap = (4 * n_rare_postings <= n_postings) & (n_rare_postings < _MAX_POSTINGS_PER_HIT * plan.limits)
    reads_rare_terms = is_cheap & ~is_large_k & ~plan.is_required.any()

    is_sampled = is_large_k & (n_postings > 4 * plan.limits) & can_sample
    expected_in_sample = plan.limits / _SAMPLE_SHARE
    sample_limits = 1.2 * expected_in_sample + 5 * np.sqrt(expected_in_sample)
    return plan._replace(
        vector_ends=np.where(is_sampled, plan.vector_ends, rare_ends),
        max_essential=np.where(is_sampled, plan.max_essential, (rare_ends - starts) * reads_rare_terms),
        limits=np.where(is_sampled, sample_limits, plan.limits).astype(np.int64),
        sample_shares=np.where(is_sampled, _SAMPLE_SHARE, 1),
    )


@kernel
def _visit_blocks(
    lists: PostingLists,
    plan: Plan,
    first_query: int,
    end_query: int,
    scratch_candidates: Candidates,
    scratch_tree: TreeScratch,
    scratch_group_counts: Array,
    out: Shortlists,
) -> None:
    """For each block, query and tile: run MaxScore, check the clauses by their postings, and shortlist what is left."""
    candidates = scratch_candidates
    indptr, all_terms, all_weights = plan.vectors
    for block in range(len(lists.table)):
        table = lists.table[block]
        first_doc, end_doc = lists.first_docs[block], lists.first_docs[block + 1]
        width = end_doc - first_doc
        for query in range(first_query, end_query):
            max_essential = plan.max_essential[query]
            if max_essential == 0:
                continue
            # Prefetch the lists of the next query, and the directory entries of the one after it.
            for entry in range(indptr[query + 1], indptr[min(query + 2, end_query)]):
                prefetch_list(lists, table[all_terms[entry]], width)
            for entry in range(indptr[min(query + 2, end_query)], indptr[min(query + 3, end_query)]):
                prefetch(table[all_terms[entry]], START)
                prefetch(table[all_terms[entry]], BITS_PER_STEP)

            entries = slice(indptr[query], plan.vector_ends[query])
            terms = all_terms[entries]
            weights = all_weights[entries]
            is_required = plan.is_required[entries]
            range_start, range_end = plan.doc_ranges[query, 0], plan.doc_ranges[query, 1]
            stop = min(first_doc + (width - 1) // plan.sample_shares[query] + 1, range_end)
            while first_doc <= out.cursors[query] < stop:
                start = out.cursors[query]
                threshold = max(out.thresholds[query], 0.0)
                tile = Tile(table, first_doc, width, start - first_doc, stop - first_doc)
                early_stop = tile.start + max(_TILE_GROWTH * (start - range_start), _FIRST_TILE, 2 * plan.limits[query])
                size, tile = max_score(
                    terms,
                    weights,
                    is_required,
                    max_essential,
                    threshold,
                    lists,
                    tile,
                    early_stop,
                    plan.filters,
                    query,
                    candidates,
                )
                # A query that overflows resumes after its last candidate, so only then must they be in order.
                if _is_nearly_full(out.sizes[query] + size, capacity_of(out, query)):
                    docs = candidates.docs[:size]
                    sort_candidates(docs, candidates.upper_bounds, candidates.accumulators, candidates.bitmap)
                size = keep_matches(plan.tree, query, lists, tile, candidates, size, scratch_tree.tallies)
                out.cursors[query] = end_doc if first_doc + tile.stop == stop else first_doc + tile.stop
                is_last_tile = out.cursors[query] >= min(range_end, lists.first_docs[-1])
                if size or is_last_tile:
                    _shortlist(
                        plan.filters,
                        plan.tree,
                        query,
                        plan.limits[query],
                        plan.scales[query],
                        plan.offsets,
                        candidates.docs,
                        candidates.upper_bounds,
                        size,
                        first_doc,
                        _bound_error(terms, weights, table, candidates.byte_scores, plan.tightness),
                        is_last_tile,
                        scratch_tree,
                        scratch_group_counts,
                        out,
                    )


@step
def _is_nearly_full(size: int, capacity: int) -> bool:
    return 8 * size > 7 * capacity


@step
def _bound_error(
    terms: Array, weights: Array, table: Array, byte_scores: Array | None, tightness: float
) -> tuple[float, float]:
    """A factor and an amount, such that ``factor * upper_bound - amount`` is a lower bound of the sum of weights."""
    if byte_scores is None:
        return tightness, 0.0
    widest_step = 0
    amount = 0.0
    for at in range(len(terms)):
        widest_step = max(widest_step, table[terms[at], BITS_PER_STEP])
        amount += (weights[at] + 1) * _SUBNORMAL
    # A float32 has 2^23 values from one power of two to the next, and a bound is at most a little over one step high.
    return tightness * rounding_margin(len(terms)) / (1 + 1.001 * widest_step * 2.0**-23), amount


@step
def _shortlist(
    filters: Filters | None,
    tree: Tree | None,
    query: int,
    k: int,
    scale: float,
    offsets: Offsets,
    docs: Array,
    upper_bounds: Array,
    size: int,
    first_doc: int,
    error: tuple[float, float],
    is_last_tile: bool,
    tree_scratch: TreeScratch,
    group_counts: Array,
    out: Shortlists,
) -> None:
    """Append the candidates that pass the filters and clauses, and prune whenever the shortlist grows by a third."""
    first_slot = out.indptr[query]
    capacity = capacity_of(out, query)
    error_factor, error_amount = error
    has_offsets = len(offsets.amounts) > 0
    is_plain = filters is None and tree is None and not has_offsets
    n_listed = out.sizes[query]
    at = 0
    while True:
        threshold = out.thresholds[query]
        prune_at = max(out.prune_at[query], k, n_listed + 1)
        # Where a candidate is slow to test, it pays to raise the threshold in the middle of a tile.
        pause_at = capacity if is_plain else prune_at
        while at < size and n_listed < pause_at:
            doc = first_doc + docs[np.uint64(at)]
            upper = upper_bounds[np.uint64(at)]
            lower = upper_bounds.dtype.type(upper * error_factor - error_amount)
            is_sure = lower > 0
            at += 1
            if filters is not None:
                doc = indexed_doc(filters, doc)
            if has_offsets:
                upper = with_offset(offsets, doc, scale, upper)
                lower = with_offset(offsets, doc, scale, lower)
            is_hit = upper > threshold
            if filters is not None:
                is_hit = is_hit and not is_collapsed_away(out, query, filters, doc, upper)
                is_hit = is_hit and beats(filters, doc, upper) and permits(filters, query, doc)
                is_sure &= beats(filters, doc, lower)
            if tree is not None and is_hit:
                coming = first_doc + docs[min(at + 3, size - 1)]
                prefetch_phrases(tree, query, coming if filters is None else indexed_doc(filters, coming))
                is_hit = verdict(tree, query, doc, False, tree_scratch) == PASSES
            # The slot is always written, and kept only for a hit, which spares the loop a branch.
            slot = np.uint64(first_slot + n_listed)
            out.docs[slot] = doc
            out.upper_bounds[slot] = upper
            out.lower_bounds[slot] = branchless_select(is_sure, encode_lower_bound(lower), UNSURE)
            n_listed += is_hit
        out.sizes[query] = n_listed
        if n_listed < prune_at and not is_last_tile:
            return
        n_listed = prune(out, query, k, filters, group_counts)
        out.prune_at[query] = min(n_listed + max(n_listed, k) // 3 + 1, capacity)
        if _is_nearly_full(n_listed, capacity) and at:
            next_doc = first_doc + docs[at - 1] + 1
            out.cursors[query] = ~next_doc  # A negative cursor stops the query until it has a larger shortlist.
            return
        if at == size:
            return
