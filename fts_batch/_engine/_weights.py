"""A weight matrix that is never stored: its entries are worked out from the counts when they are needed."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fts_batch._arrays import Rows, rows_of, stack, take_rows
from fts_batch._runtime import Array, in_threads, weighted_chunks

# A run of documents, or their numbers.
Docs: TypeAlias = slice | Array

_CHUNK_ENTRIES = 1 << 17


class Vectors(NamedTuple):
    """Queries as the engine takes them: weights of an index's terms, and a factor for the documents' offsets."""

    terms: Rows
    scales: Array
    # For scoring pairs alone. Where several terms count as one, they stand side by side with one weight, and their tf
    # is added up. This has a row like each of `terms`: whether an entry follows another of its kind, and its statistic.
    term_groups: Rows | None = None

    def part(self, queries: slice | Array) -> "Vectors":
        return Vectors(
            take_rows(self.terms, queries),
            self.scales[queries],
            self.term_groups and take_rows(self.term_groups, queries),
        )


class Weights(ABC):
    """Documents x terms, made from fields of counts::

        tf[d, t]     = the sum over the fields, in order, of  scales[d] * counts[d, t]
        weight[d, t] = a function of tf[d, t], the statistic of t, and d

    No weight is negative, and an entry has the same bits whichever way it is asked for.
    """

    shape: tuple[int, int]
    dtype: np.dtype[Any]
    n_fields: int
    n_entries: int  # How many counts the fields have in all.

    @property
    @abstractmethod
    def entries(self) -> Array:
        """How many counts come before each document, and after the last."""

    @property
    @abstractmethod
    def doc_freq(self) -> Array:
        """For each term, a number that its documents do not exceed."""

    @property
    @abstractmethod
    def pattern(self) -> Rows:
        """A matrix with the same entries, whatever their values."""

    @abstractmethod
    def term_statistic(self, terms: Array) -> Array:
        """What `weigh` needs to know of these terms."""

    @abstractmethod
    def fields(self, docs: Array) -> list[tuple[Rows, Array]]:
        """Each field's whole matrix, of which only the rows `docs` may be read, and the scale of each of those."""

    @abstractmethod
    def weigh(self, tf: Rows, term_statistic: Array, docs: Docs) -> Array:
        """The weight of each entry of `tf`, which has a row per document and a column per `term_statistic`."""

    @abstractmethod
    def rows(self, docs: Docs) -> Rows:
        """Whole rows, sorted."""

    def all_rows(self, n_jobs: int | None) -> Rows:
        return rows_of(stack(in_threads(self.rows, self.chunks(self.entries), n_jobs), self.shape[1], n_jobs))

    def chunks(self, entries: Array) -> list[slice]:
        """Runs of documents whose figures stay in the cache, unless many fields make each run cost many calls."""
        return weighted_chunks(entries, _CHUNK_ENTRIES * max(self.n_fields // 2, 1))
