"""The parts that a search's filters are made of: lists of documents, groups of documents, and ranges of values."""

from typing import NamedTuple

import numpy as np

from fts_batch._arrays._flat import offsets_of, pair_keys, sorted_unique, split_keys
from fts_batch._arrays._sparse import row_entries
from fts_batch._runtime import Array, cached_property


class SortedLists(NamedTuple):
    """Lists of sorted numbers, such as each query's documents. List i is ``values[indptr[i]:indptr[i + 1]]``."""

    indptr: Array
    values: Array

    def part(self, queries: Array) -> "SortedLists":
        _, entries = row_entries(self.indptr, queries)
        return SortedLists(offsets_of(self.indptr[queries + 1] - self.indptr[queries]), self.values[entries])


def doc_lists(queries: Array, docs: Array, n_queries: int) -> SortedLists:
    """From pairs in any order, with any repeats."""
    queries, docs = split_keys(sorted_unique(pair_keys(queries, docs)))
    return SortedLists(offsets_of(np.bincount(queries, minlength=n_queries)), docs)


class Groups:
    """Documents in groups, with a code for each, or -1. Group g's are ``order[bounds[g]:bounds[g + 1]]``, sorted."""

    def __init__(self, codes: Array, n_groups: int) -> None:
        self.codes = codes.astype(np.int32)
        self.bounds = offsets_of(np.bincount(codes[codes >= 0], minlength=n_groups))

    @property
    def n_ungrouped(self) -> int:
        return int(len(self.codes) - self.bounds[-1])

    @cached_property
    def order(self) -> Array:
        return np.argsort(self.codes, kind="stable")[self.n_ungrouped :]

    def n_collapsed(self, max_per_group: int) -> int:
        """How many documents are left after collapsing. Those in no group all stay."""
        return int(np.minimum(np.diff(self.bounds), max_per_group).sum()) + self.n_ungrouped


class Collapse(NamedTuple):
    """Only the best few hits of each group are wanted."""

    groups: Groups
    max_per_group: int


class Within(NamedTuple):
    """Each query may return only the documents of one group. With the group -1, it returns none."""

    groups: Groups
    query_groups: Array


class Between(NamedTuple):
    """Ranges in stored columns. A value is replaced by its rank in its column, so all types compare as integers."""

    value_ranks: Array  # (n_columns, n_docs), with -1 for a missing value.
    rank_ranges: Array  # (n_queries, n_columns, 2): the first rank that a query keeps, and the one after its last.
