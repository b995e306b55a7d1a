"""The engine's two operands: the queries' vectors, and the documents' weights, which are computed when needed."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fts_batch._arrays import Rows, rows_of, stack_rows, take_rows
from fts_batch._engine._sizes import SIZES
from fts_batch._runtime import Array, parallel_map, weighted_chunks

# A range of documents, or their numbers.
Docs: TypeAlias = slice | Array


class TermGroups(NamedTuple):
    """Terms that count as one, such as a prefix's variants. They are adjacent, share a weight, and their tf is summed.

    The arrays match those of `Vectors.terms`.
    """

    indptr: Array
    continues_group: Array  # Whether the entry is in the same group as the one before.
    statistics: Array  # The term statistic of the entry's group.


class Vectors(NamedTuple):
    """A batch of queries, each as a sparse vector over an index's terms."""

    terms: Rows
    # For each query, the factor by which it multiplies a document's offset.
    scales: Array
    term_groups: TermGroups | None = None  # Only scoring pairs reads this.

    def part(self, queries: slice | Array) -> "Vectors":
        return Vectors(
            terms=take_rows(self.terms, queries),
            scales=self.scales[queries],
            term_groups=self.term_groups and TermGroups(*take_rows(Rows(*self.term_groups), queries)),
        )


class Weights(ABC):
    """A matrix of documents by terms, defined over fields of counts::

        tf[d, t]     = the sum over the fields, in order, of  scales[d] * counts[d, t]
        weight[d, t] = a function of tf[d, t], the statistic of t, and d

    No weight is negative, and an entry has the same bits whether it comes from `weigh` or from `rows`.
    """

    shape: tuple[int, int]
    dtype: np.dtype[Any]
    n_fields: int
    n_entries: int  # The nonzero counts of all the fields.

    @property
    @abstractmethod
    def entry_offsets(self) -> Array:
        """How many entries come before each document, and then the total."""

    @property
    @abstractmethod
    def doc_freq(self) -> Array:
        """For each term, an upper bound on the number of documents that hold it."""

    @property
    @abstractmethod
    def pattern(self) -> Rows:
        """The sparsity pattern: a matrix with the same nonzeros, and any values."""

    @abstractmethod
    def term_statistic(self, terms: Array) -> Array:
        """What `weigh` needs to know of these terms, such as their idf."""

    @abstractmethod
    def fields(self, docs: Array) -> list[tuple[Rows, Array]]:
        """Each field's counts, of which only the rows `docs` may be read, and the field's scale for each of `docs`."""

    @abstractmethod
    def weigh(self, tf: Rows, term_statistic: Array, docs: Docs) -> Array:
        """The weight of each entry of `tf`, which has a row per document and a column per `term_statistic`."""

    @abstractmethod
    def rows(self, docs: Docs) -> Rows:
        """All the weights of some documents, sorted by term."""

    def all_rows(self, n_jobs: int | None) -> Rows:
        parts = parallel_map(self.rows, self.chunks(self.entry_offsets), n_jobs)
        return rows_of(stack_rows(parts, self.shape[1], n_jobs))

    def chunks(self, entry_offsets: Array) -> list[slice]:
        """Ranges of documents that fit the cache. They grow with the fields, since each field costs some calls."""
        return weighted_chunks(entry_offsets, SIZES.chunk_entries * max(self.n_fields // 2, 1))
