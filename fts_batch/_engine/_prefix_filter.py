"""A search under a high minimum score, by prefix filtering (Bayardo, Ma and Srikant, 2007). It suits cosines.

Order every vector's terms from the rarest to the commonest. From the first term that a query and a document share,
their score is at most the product of the norms of their suffixes. So only the prefix of a vector needs postings,
up to where its suffix becomes too light, and those few rare terms have short lists.

Most documents in those lists share little else with the query. A Bloom filter of each document's terms rules them out,
with one cache line each. What is left is scored as pairs, so the result is that of `top_k`.
"""

from typing import Any, NamedTuple

import numpy as np

from fts_batch._arrays import (
    Hits,
    Rows,
    at_least_score,
    doc_lists,
    join_hits,
    offsets_of,
    pair_keys,
    row_numbers,
    row_sums,
    rows_of,
    stack_rows,
)
from fts_batch._engine._filters import Search
from fts_batch._engine._matrix import WeightMatrix
from fts_batch._engine._sizes import SIZES
from fts_batch._engine._top import top_k, top_of_candidates
from fts_batch._engine._weights import Vectors
from fts_batch._runtime import Array, kernel, padded_zeros, parallel_map, popcount, prefetch, step, weighted_chunks

# A Bloom filter has eight 64-bit words, and one bit for each term.
_N_WORDS = 8
_N_BITS = 64 * _N_WORDS
# A query's squared weight on each bit of the filter is rounded down to a number of four binary digits.
_N_PLANES = 4
# This covers the rounding of float32 weights, norms and sums.
_MARGIN = 1 - 1e-4
_PREFETCH_DISTANCE = 12
_MAX_CANDIDATES_PER_CHUNK = 1 << 20


class _Lists(NamedTuple):
    """For each entry of the queries' prefixes, the part of its term's list that could reach the minimum score."""

    indptr: Array
    starts: Array
    ends: Array
    docs: Array


class PrefixFilter:
    """Searches `matrix`, which has no offsets, for rows of `vectors` whose score is at least `min_score`."""

    def __init__(self, matrix: WeightMatrix, vectors: Vectors, min_score: float) -> None:
        self._matrix = matrix
        self._on_one_thread = WeightMatrix(matrix.weights, None, n_jobs=1, progress=False)
        self._vectors = vectors
        self._min_score = min_score
        weights = matrix.weights
        n_docs, n_terms = matrix.shape
        self._rank_of_term = np.argsort(np.argsort(weights.doc_freq, kind="stable"))
        self._bloom_filters = padded_zeros(n_docs, 2 * _N_WORDS, np.int32).view(np.int64)
        largest_query_norm = np.sqrt(_squared_norms(vectors.terms).max(initial=0))

        def index_chunk(docs: slice) -> Rows:
            rows = weights.rows(docs)
            _fill_bloom_filters(rows.indptr, rows.indices, self._bloom_filters[docs])
            return self._prefixes(rows, largest_query_norm, "quicksort")

        chunks = parallel_map(index_chunk, weights.chunks(weights.entry_offsets), matrix.n_jobs)
        prefixes = rows_of(stack_rows(chunks, n_terms, matrix.n_jobs))
        self._largest_doc_norm = float(prefixes.data.max(initial=0))
        keys = _posting_keys(prefixes.indices, prefixes.data)
        order = np.argsort(keys)
        self._keys = keys[order]
        self._list_starts = offsets_of(np.bincount(prefixes.indices, minlength=n_terms))
        self._docs = row_numbers(prefixes.indptr)[order].astype(np.int32)

    def top(self, search: Search) -> Hits:
        """As `top_k`, cut at the minimum score. MaxScore takes the queries for which a prefix rules too little out."""
        max_candidates = 2 * min(search.k, self._matrix.shape[0]) + SIZES.spare_prefix_candidates
        n_terms = self._vectors.terms.indptr[search.rows + 1] - self._vectors.terms.indptr[search.rows]
        max_queries = _MAX_CANDIDATES_PER_CHUNK // max_candidates + 1
        chunks = weighted_chunks(offsets_of(n_terms), SIZES.chunk_entries, max_queries)
        parts = parallel_map(
            lambda chunk: self._top_of_chunk(search.part(chunk), max_candidates),
            chunks,
            self._matrix.n_jobs,
            self._matrix.progress,
            "Joining",
        )
        hits = join_hits([part for part, _ in parts])
        given_up = np.flatnonzero(np.concatenate([is_given_up for _, is_given_up in parts]))
        if len(given_up):
            hits = hits.with_rows(given_up, top_k(self._matrix, self._vectors, search.part(given_up)))
        return at_least_score(hits, self._min_score)

    def _top_of_chunk(self, search: Search, max_candidates: int) -> tuple[Hits, Array]:
        """The hits, and a mask of the queries that were given up."""
        terms = self._vectors.part(search.rows).terms
        lists = self._lists_of(terms)
        n_postings = np.diff(offsets_of(lists.ends - lists.starts)[lists.indptr])
        n_searched_docs = np.diff(search.doc_ranges(self._matrix.shape[0]))[:, 0]
        is_given_up = n_postings > max_candidates + n_searched_docs // SIZES.docs_per_prefix_posting

        # A hit's terms hold at least this much of the query's squared norm.
        needed = (self._min_score * _MARGIN / self._largest_doc_norm) ** 2 if len(self._docs) else 0
        sizes = np.zeros(len(search.rows), np.int64)
        docs = np.empty(len(sizes) * max_candidates + 1, np.int32)
        scratch = np.zeros(_N_BITS), np.empty((_N_PLANES, _N_WORDS), np.int64), np.full(1024, -1)
        spare = _squared_norms(terms) - needed
        _find_candidates(terms, spare, lists, self._bloom_filters, max_candidates, *scratch, is_given_up, sizes, docs)
        candidates = doc_lists(row_numbers(offsets_of(sizes)), docs[: sizes.sum()], len(sizes))
        return top_of_candidates(self._on_one_thread, self._vectors, search, None, candidates), is_given_up

    def _lists_of(self, terms: Rows) -> _Lists:
        prefixes = self._prefixes(terms, self._largest_doc_norm, "stable")
        least_norms = (self._min_score * _MARGIN / prefixes.data).astype(np.float32)
        return _Lists(
            indptr=prefixes.indptr,
            starts=self._list_starts[prefixes.indices],
            ends=np.searchsorted(self._keys, _posting_keys(prefixes.indices, least_norms), "right"),
            docs=self._docs,
        )

    def _prefixes(self, rows: Rows, other_norm: float, sort_kind: Any) -> Rows:
        """The terms that could be a row's first shared one, each with the norm of the suffix that it starts.

        `other_norm` is the largest norm on the other side. Queries are nearly in order, which suits a stable sort.
        """
        owners = row_numbers(rows.indptr)
        order = np.argsort(pair_keys(owners, self._rank_of_term[rows.indices]), kind=sort_kind)
        squares_before = np.append(0, np.cumsum(np.square(rows.data[order], dtype=np.float64)))
        suffix_squares = squares_before[rows.indptr[1:]][owners] - squares_before[:-1]
        is_in_prefix = suffix_squares * other_norm**2 >= (self._min_score * _MARGIN) ** 2
        return Rows(
            indptr=offsets_of(is_in_prefix)[rows.indptr],
            indices=rows.indices[order[is_in_prefix]],
            data=np.sqrt(suffix_squares[is_in_prefix]).astype(np.float32),
        )


def _squared_norms(rows: Rows) -> Array:
    return row_sums(rows._replace(data=np.square(rows.data)))


def _posting_keys(terms: Array, suffix_norms: Array) -> Array:
    """Keys that sort by term, and within a term from the largest float32 norm to the least."""
    return pair_keys(terms, ~suffix_norms.view(np.uint32))


@step
def _bit_of(term: int) -> Any:
    """Multiplicative hashing, to one of `_N_BITS`."""
    return np.uint64(np.uint32(term * 0x9E3779B1) >> 23)


@kernel
def _fill_bloom_filters(indptr: Array, terms: Array, out: Array) -> None:
    for doc in range(len(out)):
        for term in terms[indptr[doc] : indptr[doc + 1]]:
            bit = np.int64(_bit_of(term))
            out[doc, bit >> 6] |= 1 << (bit & 63)


@kernel
def _find_candidates(
    queries: Rows,
    spare_squares: Array,
    lists: _Lists,
    bloom_filters: Array,
    max_candidates: int,
    scratch_squares: Array,
    scratch_planes: Array,
    scratch_seen: Array,
    out_is_given_up: Array,
    out_sizes: Array,
    out_docs: Array,
) -> None:
    """List the documents of each query's lists that lack no more than `spare_squares` of its squared weights.

    A query with over `max_candidates` is given up. `scratch_seen` is a small cache of pairs, which spares most repeats.
    """
    size = 0
    for query in range(len(out_sizes)):
        if out_is_given_up[query] or lists.indptr[query] == lists.indptr[query + 1]:
            continue
        unit = _slice_into_planes(queries, query, scratch_squares, scratch_planes)
        spare_units = spare_squares[query] / unit
        first = size
        for entry in range(lists.indptr[query], lists.indptr[query + 1]):
            for at in range(lists.starts[entry], lists.ends[entry]):
                prefetch(bloom_filters, _N_WORDS * lists.docs[min(at + _PREFETCH_DISTANCE, lists.ends[entry] - 1)])
                doc = lists.docs[np.uint64(at)]
                if _lacking_units(scratch_planes, bloom_filters[np.uint64(doc)]) > spare_units:
                    continue
                slot = doc & (len(scratch_seen) - 1)
                if scratch_seen[slot] != (query << 32 | doc) and size - first <= max_candidates:
                    scratch_seen[slot] = query << 32 | doc
                    out_docs[size] = doc
                    size += 1
        if size - first > max_candidates:
            out_is_given_up[query] = True
            size = first
        out_sizes[query] = size - first


@step
def _slice_into_planes(queries: Rows, query: int, squares: Array, planes: Array) -> float:
    """Sum the query's squared weights by bit, and write them as bit planes. Returns the unit that they count in.

    Plane p has the p-th binary digit of each bit's number of units. `squares` is zero before and after.
    """
    start, end = queries.indptr[query], queries.indptr[query + 1]
    largest = 0.0
    for entry in range(start, end):
        bit = _bit_of(queries.indices[entry])
        squares[bit] += np.float64(queries.data[entry]) ** 2
        largest = max(largest, squares[bit])
    unit = largest / ((1 << _N_PLANES) - 0.5)
    for plane in range(_N_PLANES):
        for word in range(_N_WORDS):
            planes[plane, word] = 0
    for entry in range(start, end):
        place = np.int64(_bit_of(queries.indices[entry]))
        n_units = np.int64(squares[place] / unit)
        squares[place] = 0
        for plane in range(_N_PLANES):
            planes[plane, place >> 6] |= (n_units >> plane & 1) << (place & 63)
    return unit


@step
def _lacking_units(planes: Array, bloom_filter: Array) -> int:
    """How many units of the query's squared weights lie on bits that the document surely lacks."""
    n_units = 0
    for word in range(_N_WORDS):
        for plane in range(_N_PLANES):
            n_units += popcount(planes[plane, word] & ~bloom_filter[word]) << plane
    return n_units
