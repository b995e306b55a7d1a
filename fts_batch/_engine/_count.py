"""How many documents a search could return, in all or in each group, without scoring any."""

from typing import Any

import numpy as np

from fts_batch._arrays import Hits, Rows, join_hits, offsets_of
from fts_batch._engine._clauses import PASSES, Clauses, TreeScratch, keep_matches, new_tree_scratch, verdict
from fts_batch._engine._filters import Filters, Search, indexed_doc, permits
from fts_batch._engine._matrix import WeightMatrix
from fts_batch._engine._maxscore import Candidates, Tile, max_score, new_candidates
from fts_batch._engine._postings import SIZE, START, WEIGHTLESS, PostingLists, is_dense
from fts_batch._engine._search import Plan, plan_search
from fts_batch._engine._top import max_hits, postings_before
from fts_batch._engine._tree import Tree
from fts_batch._engine._weights import Vectors
from fts_batch._runtime import Array, kernel, parallel_map, routine, step, thread_count, weighted_chunks

# A chunk's terms are located in all the blocks at once, and its kernel cannot be interrupted.
_VISITS_PER_CHUNK = 1 << 13
_POSTINGS_PER_CHUNK = 1 << 28


def count_hits(
    matrix: WeightMatrix, vectors: Vectors, search: Search, clauses: Clauses | None, groups: Array | None
) -> Hits:
    """For each query and each group that it has hits in: one document of the group, with the count as its score.

    `groups` has a code from -1 up for each document. With None, all are one group. The search may include no lists.
    """
    n_queries = len(search.rows)
    n_groups = 1 if groups is None else int(groups.max(initial=0)) + 2
    limits = max_hits(matrix, vectors, search._replace(k=matrix.shape[0]))
    postings = matrix.postings(vectors, n_queries, search.within.groups if search.within else None)

    def count_chunk(queries: slice) -> Hits:
        some = search.part(queries)
        plan = plan_search(matrix, vectors.part(some.rows), some, clauses, limits[queries])
        lists = postings.locate(slice(0, postings.n_blocks), plan.terms)
        if plan.filters is None and plan.tree is None and groups is None:
            return _union_sizes(lists, plan, postings.holds_weights)
        capacity = np.minimum(plan.limits, n_groups).sum() + 1
        out = Hits(np.zeros(len(some.rows) + 1, np.int64), np.zeros(capacity, np.int32), np.zeros(capacity, np.int64))
        _count_by_group(
            lists,
            plan,
            out.docs[:0] if groups is None else groups,
            new_candidates(lists, plan.max_terms, matrix.dtype),
            new_tree_scratch(plan.tree, lists.widest_block),
            np.zeros(n_groups, np.int32),
            out,
        )
        size = out.indptr[-1]
        return Hits(out.indptr, out.docs[:size], out.scores[:size])

    queries_per_thread = -(-n_queries // thread_count(matrix.n_jobs))
    chunk_size = max(min(_VISITS_PER_CHUNK // max(postings.n_blocks, 8), queries_per_thread), 1)
    chunks = weighted_chunks(postings_before(matrix, vectors.part(search.rows)), _POSTINGS_PER_CHUNK, chunk_size)
    return join_hits(parallel_map(count_chunk, chunks, matrix.n_jobs, matrix.progress, "Counting"))


@kernel
def _count_by_group(
    lists: PostingLists,
    plan: Plan,
    groups: Array,
    scratch_candidates: Candidates,
    scratch_tree: TreeScratch,
    scratch_counts: Array,
    out: Hits,
) -> None:
    """MaxScore with a threshold of 0. A query goes through all the blocks at once, so only its own counts are held."""
    candidates = scratch_candidates
    indptr, all_terms, all_weights = plan.vectors
    n_written = 0
    for query in range(len(plan.limits)):
        entries = slice(indptr[query], plan.vector_ends[query])
        terms = all_terms[entries]
        weights = all_weights[entries]
        is_required = plan.is_required[entries]
        max_essential = plan.max_essential[query]
        for block in range(len(lists.table) if max_essential else 0):
            first_doc, end_doc = lists.first_docs[block], lists.first_docs[block + 1]
            start = max(plan.doc_ranges[query, 0], first_doc) - first_doc
            stop = min(plan.doc_ranges[query, 1], end_doc) - first_doc
            if start >= stop:
                continue
            tile = Tile(lists.table[block], first_doc, end_doc - first_doc, start, stop)
            size, tile = max_score(
                terms, weights, is_required, max_essential, 0.0, lists, tile, stop, plan.filters, query, candidates
            )
            size = keep_matches(plan.tree, query, lists, tile, candidates, size, scratch_tree.tallies)
            for candidate in candidates.docs[:size]:
                doc, is_hit = _test_candidate(plan.filters, plan.tree, query, first_doc + candidate, scratch_tree)
                group = np.uint64(groups[np.uint64(doc)] + 1 if len(groups) else 0)
                out.docs[np.uint64(n_written)] = doc  # It is kept only if it is the first hit of its group.
                n_written += is_hit & (scratch_counts[group] == 0)
                scratch_counts[group] += is_hit
        out.indptr[query + 1] = n_written
        for at in range(out.indptr[query], n_written):
            group = np.uint64(groups[out.docs[at]] + 1 if len(groups) else 0)
            out.scores[at] = scratch_counts[group]
            scratch_counts[group] = 0


@step
def _test_candidate(
    filters: Filters | None, tree: Tree | None, query: int, doc: int, scratch: TreeScratch
) -> tuple[int, bool]:
    """The candidate's number in the index, and whether it is a hit."""
    is_hit = True
    if filters is not None:
        doc = indexed_doc(filters, doc)
        is_hit = permits(filters, query, doc)
    if tree is not None:
        is_hit = is_hit and verdict(tree, query, doc, False, scratch) == PASSES
    return doc, is_hit


def _union_sizes(lists: PostingLists, plan: Plan, holds_weights: bool) -> Hits:
    """With no filter, clause or group, a query's count is the size of the union of its lists."""
    weightless = lists.bounds.dtype.type(0 if holds_weights else WEIGHTLESS)
    counts = np.zeros(len(plan.limits), np.int64)
    _count_unions(lists, plan.vectors, weightless, np.zeros(lists.widest_block, np.uint8), counts)
    has_hits = counts > 0
    return Hits(offsets_of(has_hits), np.zeros(np.count_nonzero(has_hits), np.int32), counts[has_hits])


@kernel
def _count_unions(lists: PostingLists, vectors: Rows, weightless: float, scratch_marks: Array, out: Array) -> None:
    """Mark each document of a block that has a bound over `weightless`, count the new marks, and clear them again."""
    for block in range(len(lists.table)):
        table = lists.table[block]
        width = lists.first_docs[block + 1] - lists.first_docs[block]
        marks = scratch_marks[:width]
        for query in range(len(out)):
            terms = vectors.indices[vectors.indptr[query] : vectors.indptr[query + 1]]
            n_from_rows = 0
            for term in terms:
                if is_dense(table[term, SIZE], width):
                    n_from_rows += _mark_row(lists.dense[table[term, START] :], weightless, marks)
            out[query] += n_from_rows
            for term in terms:
                start, end = _list_range(table[term], width)
                out[query] += _mark_list(lists.docs[start:end], lists.bounds[start:], weightless, marks)
            if n_from_rows:
                for doc in range(np.uint64(width)):
                    marks[doc] = 0
            else:
                for term in terms:
                    start, end = _list_range(table[term], width)
                    for doc in lists.docs[start:end]:
                        marks[doc] = 0


@step
def _list_range(entry: Array, width: int) -> tuple[int, int]:
    """The start and the end of a term's list in a block. The list is empty if the term has a dense row."""
    size = 0 if is_dense(entry[SIZE], width) else entry[SIZE]
    return entry[START], entry[START] + size


@routine
def _mark_row(bounds: Array, weightless: float, marks: Array) -> Any:
    n_new = np.uint32(0)
    for doc in range(np.uint64(len(marks))):
        is_new = np.uint8(np.uint8(bounds[doc] > weightless) & ~marks[doc])
        marks[doc] |= is_new
        n_new = np.uint32(n_new + is_new)
    return np.int64(n_new)


@routine
def _mark_list(docs: Array, bounds: Array, weightless: float, marks: Array) -> Any:
    n_new = np.int64(0)
    for at in range(np.uint64(len(docs))):
        is_new = np.uint8(np.uint8(bounds[at] > weightless) & ~marks[docs[at]])
        marks[docs[at]] |= is_new
        n_new += np.int64(is_new)
    return n_new
