"""Exact top-k search, and the choice of its way: by scoring listed candidates, or by one or two postings searches.

The postings bound a group of terms by the sum of its members. That is its score in a document that holds one member, as
most do. So a first search takes the bounds to be tight, and reads only the commonest members of a large group. Its
k-th exact score is a safe threshold for a second search, of the queries where either shortcut may have lost a hit.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from fts_batch._arrays import (
    Hits,
    Rows,
    SortedLists,
    csr,
    doc_lists,
    find_indices,
    join_hits,
    kth_scores,
    offsets_of,
    pair_keys,
    row_numbers,
    rows_of,
)
from fts_batch._engine._clauses import (
    PASSES,
    Clauses,
    match_pairs,
)
from fts_batch._engine._filters import Search
from fts_batch._engine._matrix import WeightMatrix
from fts_batch._engine._search import GroupPass, PostingsSearch, just_below
from fts_batch._engine._sizes import SIZES
from fts_batch._engine._weights import Vectors
from fts_batch._runtime import (
    Array,
    weighted_chunks,
)

# `all_hits` transposes the weight matrix once the queries cover 1/16 of its entries.
_TRANSPOSE_SHARE = 16
# The vectors that bound a group's score are raised by this factor, which covers any rounding.
BOUND_MARGIN = 1 + 1e-4
# The share of a group's bound that its score is first taken to reach. It covers that margin.
_TIGHTNESS = 1 - 2.0**-11
# A first search reads this many of a query's commonest terms, and any others that are in no group.
_FIRST_TERMS = 24
# A second search's threshold is nearly final, so its shortlists are large, and are seldom rescored before the end.
_SECOND_GROWTH = 64


def top_k(
    matrix: WeightMatrix,
    vectors: Vectors,
    search: Search,
    clauses: Clauses | None = None,
    bounds: Vectors | None = None,
) -> Hits:
    """Each query's best documents, with ties in index order. ``search.rows`` are rows of `vectors` and `clauses`.

    If the vectors have term groups, `bounds` has vectors of single terms that never score lower.
    """
    if search.has_few_candidates():
        assert search.collapse is None, "Only the postings collapse."
        hits = top_of_candidates(matrix, vectors, search, clauses)
    else:
        bounds = bounds or vectors
        limits = max_hits(matrix, bounds, search)
        postings = matrix.postings(bounds, int(limits.sum()), search.within.groups if search.within else None)
        with_postings = partial(PostingsSearch, matrix, postings, vectors, clauses)
        if vectors.term_groups is None:
            hits = with_postings().top(search, limits)
        else:
            hits = _top_with_groups(with_postings, matrix, vectors, bounds, search, limits)
    if clauses is None or clauses.wordless is None:
        return hits
    return _with_wordless(matrix, vectors, search, clauses, hits)


def _with_wordless(matrix: WeightMatrix, vectors: Vectors, search: Search, clauses: Clauses, hits: Hits) -> Hits:
    """Rank each query's `hits` together with the documents that it may return without a word."""
    assert clauses.wordless is not None
    sizes = clauses.wordless.sizes(search.rows)
    queries = np.flatnonzero(sizes)
    parts = []
    for chunk in weighted_chunks(offsets_of(sizes[queries]), SIZES.sorted_pairs):
        some = search.part(queries[chunk])
        found = hits.part(queries[chunk])
        owners, docs = clauses.wordless.of(some.rows)
        candidates = doc_lists(
            np.append(owners, row_numbers(found.indptr)), np.append(docs, found.docs), len(some.rows)
        )
        parts.append(top_of_candidates(matrix, vectors, some, clauses, candidates, needs_no_term=True))
    return hits.with_rows(queries, join_hits(parts))


def all_hits(matrix: WeightMatrix, vectors: Vectors) -> Rows:
    """Every hit of every query, in index order."""
    n_docs = matrix.shape[0]
    search = Search(np.arange(len(vectors.scales)), k=n_docs)
    n_postings = matrix.weights.doc_freq[vectors.terms.indices].sum()
    if matrix.is_transposed or n_postings * _TRANSPOSE_SHARE > matrix.weights.n_entries:
        return matrix.score_all(vectors, max_hits(matrix, vectors, search))
    hits = top_k(matrix, vectors, search)
    return rows_of(csr(Rows(*hits), n_docs).sorted_indices())


def max_hits(matrix: WeightMatrix, vectors: Vectors, search: Search) -> Array:
    """For each query, an upper bound on its number of hits."""
    n_postings = np.diff(postings_before(matrix, vectors.part(search.rows)))
    return np.minimum(search.max_hits(matrix.shape[0]), n_postings)


def postings_before(matrix: WeightMatrix, vectors: Vectors) -> Array:
    """How many postings the earlier queries' terms have, for each query and for the end."""
    return offsets_of(matrix.weights.doc_freq[vectors.terms.indices])[vectors.terms.indptr]


def top_of_candidates(
    matrix: WeightMatrix,
    vectors: Vectors,
    search: Search,
    clauses: Clauses | None,
    candidates: SortedLists | None = None,
    needs_no_term: bool = False,
) -> Hits:
    """`top_k` by scoring pairs, of the given `candidates` or else of those that the filters list."""
    vectors = vectors.part(search.rows)

    def score(queries: Array, docs: Array) -> tuple[Array, Array]:
        scores, is_hit = matrix.score_candidates(vectors, queries, docs, search.to_beat, needs_no_term)
        if clauses is not None and is_hit.any():
            rows = search.rows[queries[is_hit]]
            is_hit[is_hit] = match_pairs(clauses, rows, docs[is_hit]) == PASSES
        return scores, is_hit

    return search.best_candidates(score, candidates)


def _top_with_groups(
    with_postings: Callable[[GroupPass], PostingsSearch],
    matrix: WeightMatrix,
    vectors: Vectors,
    bounds: Vectors,
    search: Search,
    limits: Array,
) -> Hits:
    thresholds = np.full(len(vectors.scales), just_below(search.min_score, matrix.dtype), np.float64)
    first_bounds = bounds._replace(terms=_first_terms(bounds.terms, vectors.terms))
    is_shortened = np.diff(first_bounds.terms.indptr) < np.diff(bounds.terms.indptr)
    highest = np.where(is_shortened, np.inf, -np.inf)
    first_pass = GroupPass(
        bounds=first_bounds, tightness=_TIGHTNESS, first_thresholds=thresholds, highest_thresholds=highest
    )
    hits = with_postings(first_pass).top(search, limits)

    safe_thresholds = np.maximum(kth_scores(hits, min(search.k, matrix.shape[0])), thresholds[search.rows])
    unsure = np.flatnonzero(safe_thresholds < highest[search.rows])
    if not len(unsure):
        return hits
    thresholds[search.rows[unsure]] = just_below(safe_thresholds[unsure], matrix.dtype)
    second_pass = first_pass._replace(bounds=bounds, tightness=0.0)
    return hits.with_rows(unsure, with_postings(second_pass).top(search.part(unsure), limits[unsure], _SECOND_GROWTH))


def _first_terms(bounds: Rows, vectors: Rows) -> Rows:
    queries = row_numbers(bounds.indptr)
    is_kept = np.arange(len(queries)) >= bounds.indptr[queries + 1] - _FIRST_TERMS
    is_plain = vectors.indices >= 0
    plain_keys = pair_keys(row_numbers(vectors.indptr)[is_plain], vectors.indices[is_plain])
    is_kept[~is_kept] = find_indices(plain_keys, pair_keys(queries[~is_kept], bounds.indices[~is_kept])) >= 0
    return Rows(offsets_of(is_kept)[bounds.indptr], bounds.indices[is_kept], bounds.data[is_kept])
