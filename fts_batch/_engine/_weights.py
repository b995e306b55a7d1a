"""The engine's two operands: the queries' vectors, and the documents' weights, which are computed when needed."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fts_batch._arrays import Rows, rows_of, stack_rows, take_rows
from fts_batch._engine._fields import Field, TermGroups
from fts_batch._engine._sizes import SIZES
from fts_batch._runtime import Array, kernel, parallel_map, weighted_chunks, zero_unless

# A range of documents, or their numbers.
Docs: TypeAlias = slice | Array


class Vectors(NamedTuple):
    """A batch of queries, each as a sparse vector over an index's terms."""

    terms: Rows
    # For each query, the factor by which it multiplies a document's offset.
    scales: Array
    term_groups: TermGroups | None = None  # Only scoring pairs reads this.

    def part(self, queries: slice | Array) -> "Vectors":
        has_as_many = isinstance(queries, np.ndarray) and len(queries) == len(self.scales)
        if has_as_many and np.all(queries == np.arange(len(self.scales))):
            return self
        groups = self.term_groups
        if groups is not None:
            by_entry = take_rows(Rows(self.terms.indptr, groups.of_entries, groups.statistics), queries)
            groups = groups._replace(of_entries=by_entry.indices, statistics=by_entry.data)
        return Vectors(take_rows(self.terms, queries), self.scales[queries], groups)


class Formula(NamedTuple):
    """A model's weight for one entry. Kernels are compiled for each `term_weight`, which they inline."""

    term_weight: Callable[[float, float, Any], float]  # A `step` of a tf above 0, the term's statistic and `constants`.
    constants: Any  # A number, or a named tuple of numbers.

    def weigh(self, tf: Rows, term_statistic: Array) -> Array:
        """The weight of each entry of `tf`, whose columns are positions in `term_statistic`. A tf of 0 gives 0."""
        weights = np.empty(len(tf.data))
        terms = tf.indices.astype(np.int32, copy=False)
        counts = tf.data.astype(np.float64, copy=False)
        _weighing_kernel(self.term_weight)(counts, terms, term_statistic, self.constants, weights)
        return weights


@functools.cache
def _weighing_kernel(term_weight: Any) -> Any:
    @kernel
    def weigh(tf: Array, terms: Array, term_statistic: Array, constants: Any, out: Array) -> None:
        """The statistics are gathered in a loop of their own, so that the formula's loop runs on SIMD."""
        for entry in range(len(out)):
            out[entry] = term_statistic[np.uint64(terms[entry])]
        for entry in range(len(out)):
            out[entry] = zero_unless(tf[entry] > 0, term_weight(tf[entry], out[entry], constants))

    return weigh


class Weights(ABC):
    """A matrix of documents by terms, defined over fields of counts::

        tf[d, t]     = the sum over the fields, in order, of  counts[d, t] * weight / length_norm(d)
        weight[d, t] = formula(tf[d, t], the statistic of t) / norms[d] * boosts[d]

    No weight is negative. `rows` and the kernel that scores pairs must give an entry the same bits.
    """

    shape: tuple[int, int]
    dtype: np.dtype[Any]
    n_fields: int
    n_entries: int  # The nonzero counts of all the fields.
    formula: Formula
    boosts: Array | None = None

    @property
    def norms(self) -> Array | None:
        return None

    @property
    @abstractmethod
    def entry_offsets(self) -> Array:
        """How many entries come before each document, and then the total."""

    @property
    @abstractmethod
    def doc_freq(self) -> Array:
        """For each term, an upper bound on the number of documents that hold it."""

    @abstractmethod
    def term_statistic(self, terms: Array) -> Array:
        """What the formula needs to know of these terms, such as their idf."""

    @abstractmethod
    def fields(self, docs: Array) -> list[Field]:
        """The fields that have counts and a weight. Only their rows `docs` may be read."""

    @abstractmethod
    def rows(self, docs: Docs) -> Rows:
        """All the weights of some documents, sorted by term."""

    def all_rows(self, n_jobs: int | None) -> Rows:
        parts = parallel_map(self.rows, self.chunks(self.entry_offsets), n_jobs)
        return rows_of(stack_rows(parts, self.shape[1], n_jobs))

    def chunks(self, entry_offsets: Array) -> list[slice]:
        """Ranges of documents that fit the cache. They grow with the fields, since each field costs some calls."""
        return weighted_chunks(entry_offsets, SIZES.chunk_entries * max(self.n_fields // 2, 1))
