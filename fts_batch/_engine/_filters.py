"""A search by row numbers, and the one test of whether it may return a document.

A filter takes three steps. `Request.resolve` turns the user's ids and values into a `Search`. `Search.filters` gives
kernels the same filters as flat arrays. Every kernel then asks `permits` about a candidate before it keeps it.

Three shortcuts spare most documents that test, and change no result. A short list of candidates is scored as pairs,
with no search. For `between`, MaxScore drops candidates early. For `within`, a second copy of the postings is built in
memory, ordered by group. Only the copy for the latest grouping is kept.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fts_batch._arrays import (
    Between,
    Collapse,
    Hits,
    SortedLists,
    Within,
    best_of,
    binary_search,
    join_hits,
    row_numbers,
)
from fts_batch._runtime import Array, kernel, slice_offsets, step, weighted_chunks

# With no more than this share of the documents allowed, scoring them all as pairs beats a search of the postings.
_FEW_ALLOWED = 1 / 128
_PAIRS_PER_CHUNK = 1 << 20
_NO_CODES = np.empty(0, np.int32)
_NO_NUMBERS = np.empty(0, np.int64)


class Filters(NamedTuple):
    """A `Search`'s filters as kernels take them, with a row for each of its queries. An empty array permits all."""

    allowed: Array  # A mask over the documents.
    excluded_docs: Array
    excluded_ranges: Array  # (n_queries, 2): each query's sorted range of `excluded_docs`.
    doc_groups: Array  # For `within`: each document's group,
    query_groups: Array  # each query's group, or -1,
    docs_by_group: Array  # and the document that each number in the postings stands for.
    value_ranks: Array  # For `between`: as in `Between`.
    rank_ranges: Array
    to_beat: Array
    collapse_groups: Array  # For `collapse`: each document's group, or -1.
    max_per_group: int


@step
def permits(filters: Filters, query: int, doc: int) -> bool:
    """Whether the query may return the document."""
    for column in range(filters.rank_ranges.shape[1]):
        low, high = filters.rank_ranges[query, column, 0], filters.rank_ranges[query, column, 1]
        if not low <= filters.value_ranks[column, doc] < high:
            return False
    if len(filters.allowed) and not filters.allowed[doc]:
        return False
    if len(filters.query_groups) and not 0 <= filters.query_groups[query] == filters.doc_groups[doc]:
        return False
    if len(filters.excluded_docs):
        start, end = filters.excluded_ranges[query, 0], filters.excluded_ranges[query, 1]
        return binary_search(filters.excluded_docs, start, end, doc) < 0
    return True


@step
def beats(filters: Filters, doc: int, score: float) -> bool:
    """Whether the score is over the document's own minimum, if it has one."""
    return len(filters.to_beat) == 0 or score > filters.to_beat[doc]


@step
def indexed_doc(filters: Filters, doc: int) -> int:
    """A document's number in the index, from its number in the postings."""
    return filters.docs_by_group[doc] if len(filters.docs_by_group) else doc


def permitted_pairs(filters: Filters | None, queries: Array, docs: Array) -> Array:
    """`permits` for each pair."""
    out = np.ones(len(docs), bool)
    if filters is not None:
        _permit_pairs(filters, queries.astype(np.int64, copy=False), docs.astype(np.int64, copy=False), out)
    return out


@kernel
def _permit_pairs(filters: Filters, queries: Array, docs: Array, out: Array) -> None:
    for pair in range(len(out)):
        out[pair] = permits(filters, queries[pair], docs[pair])


class Search(NamedTuple):
    """The best `k` documents for some `rows` of a batch of queries.

    The filters have a row for each query of the whole batch, so a part of a search differs only in its `rows`.
    """

    rows: Array
    k: int
    min_score: float | None = None  # A scorer may prune by it, but need not drop what is under it.
    checks_words: bool = False  # Whether the batch's `min_match`, phrases and operators apply.
    allowed: Array | None = None  # A mask over the documents, for all queries.
    included: SortedLists | None = None
    excluded: SortedLists | None = None
    within: Within | None = None
    between: Between | None = None
    to_beat: Array | None = None  # For each document, a score that it must exceed.
    collapse: Collapse | None = None  # Only a search of the postings applies it, so not with `has_few_candidates`.

    def part(self, queries: Array | slice) -> "Search":
        return self._replace(rows=self.rows[queries])

    @property
    def is_filtered(self) -> bool:
        """Whether anything but its score can keep a document out."""
        return self.checks_words or self.included is not None or self._has_filters

    @property
    def _has_filters(self) -> bool:
        filters = self.allowed, self.excluded, self.within, self.between, self.to_beat, self.collapse
        return any(each is not None for each in filters)

    def filters(self) -> Filters | None:
        """None if there is nothing to test. numba then compiles the kernels without the tests."""
        if not self._has_filters:
            return None
        excluded, within, between, collapse = self.excluded, self.within, self.between, self.collapse
        rows = self.rows
        return Filters(
            allowed=np.empty(0, bool) if self.allowed is None else self.allowed,
            excluded_docs=excluded.values if excluded else _NO_NUMBERS,
            excluded_ranges=excluded.indptr[rows[:, None] + [0, 1]] if excluded else _NO_NUMBERS.reshape(0, 2),
            doc_groups=within.groups.codes if within else _NO_CODES,
            query_groups=within.query_groups[rows].astype(np.int32) if within else _NO_CODES,
            docs_by_group=within.groups.order if within else _NO_NUMBERS,
            value_ranks=between.value_ranks if between else _NO_CODES.reshape(0, 0),
            rank_ranges=between.rank_ranges[rows] if between else _NO_CODES.reshape(len(rows), 0, 2),
            to_beat=np.empty(0, np.float32) if self.to_beat is None else self.to_beat,
            collapse_groups=collapse.groups.codes if collapse else _NO_CODES,
            max_per_group=collapse.max_per_group if collapse else 0,
        )

    def doc_ranges(self, n_docs: int) -> Array:
        """The start and the end of each query's documents as the postings number them, of shape (n_queries, 2)."""
        if self.within is None:
            return np.tile([0, n_docs], (len(self.rows), 1))
        groups = self.within.query_groups[self.rows, None]
        return self.within.groups.bounds[(groups + np.arange(2)) * (groups >= 0)]

    def max_hits(self, n_docs: int) -> Array:
        """For each query, an upper bound on its hits from `k` and the filters alone."""
        if self.included is not None:
            n_candidates = self.included.indptr[self.rows + 1] - self.included.indptr[self.rows]
        else:
            n_candidates = np.diff(self.doc_ranges(n_docs))[:, 0]
        n_allowed = n_docs if self.allowed is None else np.count_nonzero(self.allowed)
        return np.minimum(n_candidates, min(self.k, n_allowed))

    def has_few_candidates(self, share: float = _FEW_ALLOWED) -> bool:
        """Whether each query's documents are listed, or at most `share` of all are allowed."""
        if self.included is not None:
            return True
        return self.allowed is not None and bool(np.count_nonzero(self.allowed) <= share * len(self.allowed))

    def best_candidates(
        self, score: Callable[[Array, Array], tuple[Array, Array]], candidates: SortedLists | None = None
    ) -> Hits:
        """The top `k` of each query's `candidates`, by scoring all that the filters permit.

        By default, the candidates are the included documents, or else the allowed ones.
        ``score(queries, docs)`` gives pairs' scores and a mask of the hits. Its queries are positions in `rows`.
        """
        if candidates is None and self.included is not None:
            candidates = self.included.part(self.rows)
        allowed = _NO_NUMBERS if self.allowed is None else np.flatnonzero(self.allowed)
        indptr = candidates.indptr if candidates else np.arange(len(self.rows) + 1) * len(allowed)
        filters = self.filters()

        def best(chunk: slice) -> Hits:
            n_queries = chunk.stop - chunk.start
            offsets = slice_offsets(indptr, chunk)
            queries = row_numbers(offsets) + chunk.start
            docs = candidates.values[offsets[0] : offsets[-1]] if candidates else np.tile(allowed, n_queries)
            if filters is not None:
                is_permitted = permitted_pairs(filters, queries, docs)
                queries, docs = queries[is_permitted], docs[is_permitted]
            scores, is_hit = score(queries, docs)
            return best_of(queries[is_hit] - chunk.start, docs[is_hit], scores[is_hit], n_queries, self.k)

        return join_hits([best(chunk) for chunk in weighted_chunks(indptr, _PAIRS_PER_CHUNK)])
