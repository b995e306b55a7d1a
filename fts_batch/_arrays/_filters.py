"""Which documents a search may return, by row number."""

from typing import NamedTuple

import numpy as np

from fts_batch._arrays._keys import pair_keys, places_in, sorted_distinct, split_keys
from fts_batch._arrays._spans import offsets_of
from fts_batch._arrays._sparse import row_numbers
from fts_batch._runtime import Array, fenceposts


class DocLists(NamedTuple):
    """Sorted documents for each query: those of query i are ``docs[indptr[i]:indptr[i + 1]]``."""

    indptr: Array
    docs: Array


def doc_lists(queries: Array, docs: Array, n_queries: int) -> DocLists:
    """From pairs in any order, with any repeats."""
    queries, docs = split_keys(sorted_distinct(pair_keys(queries, docs)))
    return DocLists(offsets_of(np.bincount(queries, minlength=n_queries)), docs)


class Filters(NamedTuple):
    """What a search may return. None rules nothing out."""

    allowed: Array | None = None  # A mask over the documents.
    excluded: DocLists | None = None
    included: DocLists | None = None

    def permit(self, queries: Array, docs: Array) -> Array:
        """Which of these pairs `allowed` and `excluded` let through."""
        kept = np.ones(len(docs), bool) if self.allowed is None else self.allowed[docs]
        if self.excluded is not None:
            banned = pair_keys(row_numbers(self.excluded.indptr), self.excluded.docs)
            kept &= places_in(banned, pair_keys(queries, docs)) < 0
        return kept

    def mask(self, queries: slice, n_docs: int) -> Array:
        """`permit` for some queries and every document, of shape (n_queries, n_docs)."""
        mask = np.full((queries.stop - queries.start, n_docs), True if self.allowed is None else self.allowed)
        if self.excluded is not None:
            indptr = fenceposts(self.excluded.indptr, queries)
            mask[row_numbers(indptr), self.excluded.docs[indptr[0] : indptr[-1]]] = False
        return mask

    def listed_pairs(self) -> tuple[Array, Array] | None:
        """The query and document of every permitted pair, if they are few enough to score one by one."""
        if self.included is None:
            return None
        queries, docs = row_numbers(self.included.indptr), self.included.docs
        kept = self.permit(queries, docs)
        return queries[kept], docs[kept]


NO_FILTERS = Filters()
