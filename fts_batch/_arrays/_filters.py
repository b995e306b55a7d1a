"""Which documents a search may return, by row number."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fts_batch._arrays._flat import offsets_of, pair_keys, places_in, sorted_distinct, split_keys
from fts_batch._arrays._hits import Hits, best_of, join_hits
from fts_batch._arrays._sparse import entries_of, row_numbers
from fts_batch._runtime import Array, cached_property, fenceposts, weighted_chunks

_PAIRS_PER_CHUNK = 1 << 20


class DocLists(NamedTuple):
    """Sorted documents for each query: those of query i are ``docs[indptr[i]:indptr[i + 1]]``."""

    indptr: Array
    docs: Array

    def pairs(self, queries: slice) -> tuple[Array, Array]:
        """Those of a run of queries, which are numbered from its start."""
        indptr = fenceposts(self.indptr, queries)
        return row_numbers(indptr), self.docs[indptr[0] : indptr[-1]]

    def part(self, queries: Array) -> "DocLists":
        return DocLists(offsets_of(np.diff(self.indptr)[queries]), self.docs[entries_of(self.indptr, queries)[1]])


def doc_lists(queries: Array, docs: Array, n_queries: int) -> DocLists:
    """From pairs in any order, with any repeats."""
    queries, docs = split_keys(sorted_distinct(pair_keys(queries, docs)))
    return DocLists(offsets_of(np.bincount(queries, minlength=n_queries)), docs)


class Groups:
    """Documents in groups, with a code for each, or -1. Group g's are ``order[bounds[g]:bounds[g + 1]]``, sorted."""

    def __init__(self, codes: Array, n_groups: int) -> None:
        self.codes, self.bounds = codes.astype(np.int32), offsets_of(np.bincount(codes[codes >= 0], minlength=n_groups))

    @cached_property
    def order(self) -> Array:
        return np.argsort(self.codes, kind="stable")[len(self.codes) - self.bounds[-1] :]

    def room(self, most: int) -> int:
        """How many documents are left with `most` of each group, and all that are in none."""
        return int(np.minimum(np.diff(self.bounds), most).sum() + len(self.codes) - self.bounds[-1])


class Collapse(NamedTuple):
    """No more than `most` hits are wanted of each group."""

    groups: Groups
    most: int


class Within(NamedTuple):
    """The one group that each query meets, or -1 for none."""

    groups: Groups
    queries: Array

    def part(self, queries: Array) -> "Within":
        return self._replace(queries=self.queries[queries])

    def ranges(self) -> Array:
        """Each query's start and end in the groups' order, of shape (n_queries, 2)."""
        return self.groups.bounds[(self.queries[:, None] + [0, 1]) * (self.queries[:, None] >= 0)]

    def meet(self, queries: Array, docs: Array | slice) -> Array:
        return (self.queries[queries] == self.groups.codes[docs]) & (self.queries[queries] >= 0)


class Between(NamedTuple):
    """Ranges in some columns, whose values are given by their places in sorted order. A missing one is -1."""

    places: tuple[Array, ...]  # For each column, of each document.
    bounds: Array  # (n_queries, n_columns, 2): the first place that a query keeps, and the one after its last.

    def part(self, queries: Array) -> "Between":
        return self._replace(bounds=self.bounds[queries])

    def meet(self, queries: Array, docs: Array | slice) -> Array:
        kept: Any = True
        for column, places in enumerate(self.places):
            kept &= (self.bounds[queries, column, 0] <= places[docs]) & (places[docs] < self.bounds[queries, column, 1])
        return kept


class Filters(NamedTuple):
    """What a search may return. None rules nothing out."""

    allowed: Array | None = None  # A mask over the documents.
    excluded: DocLists | None = None
    included: DocLists | None = None
    within: Within | None = None
    between: Between | None = None

    def part(self, queries: Array) -> "Filters":
        each: Any = (rule and rule.part(queries) for rule in self[1:])
        return Filters(self.allowed, *each)

    @property
    def of_values(self) -> list[Within | Between]:
        return [rule for rule in (self.within, self.between) if rule is not None]

    def mask(self, queries: slice, n_docs: int) -> Array:
        """What all but `included` let through for some queries, of shape (n_queries, n_docs)."""
        mask = np.full((queries.stop - queries.start, n_docs), True if self.allowed is None else self.allowed)
        if self.excluded is not None:
            mask[self.excluded.pairs(queries)] = False
        for rule in self.of_values:
            mask &= rule.meet(np.arange(queries.start, queries.stop)[:, None], slice(None))
        return mask

    def lists_few(self, share: float) -> bool:
        """Whether the candidates are listed, or at most `share` of the documents, and so best scored as pairs."""
        if self.included is not None:
            return True
        return self.allowed is not None and bool(np.count_nonzero(self.allowed) <= share * len(self.allowed))

    def best_listed(self, score: Callable[[Array, Array], tuple[Array, Array]], n_queries: int, k: int) -> Hits:
        """The top `k` where `lists_few`. `score` gives pairs' scores, and a mask of those that may be returned."""
        for_all = np.flatnonzero([] if self.allowed is None else self.allowed)
        indptr = np.arange(n_queries + 1) * len(for_all) if self.included is None else self.included.indptr

        def best(chunk: slice) -> Hits:
            bounds, n_asked = fenceposts(indptr, chunk), chunk.stop - chunk.start
            queries = row_numbers(bounds)
            docs = np.tile(for_all, n_asked) if self.included is None else self.included.docs[bounds[0] : bounds[-1]]
            scores, kept = score(queries + chunk.start, docs)
            kept[kept] = self.permit(chunk, queries[kept], docs[kept])
            return best_of(queries[kept], docs[kept], scores[kept], n_asked, k)

        return join_hits(list(map(best, weighted_chunks(indptr, _PAIRS_PER_CHUNK))))

    def permit(self, chunk: slice, queries: Array, docs: Array) -> Array:
        """Which pairs the other filters let through. `queries` count from the start of `chunk`."""
        kept = np.ones(len(docs), bool) if self.allowed is None else self.allowed[docs]
        if self.excluded is not None:
            kept &= places_in(pair_keys(*self.excluded.pairs(chunk)), pair_keys(queries, docs)) < 0
        for rule in self.of_values:
            kept &= rule.meet(queries + chunk.start, docs)
        return kept


NO_FILTERS = Filters()
