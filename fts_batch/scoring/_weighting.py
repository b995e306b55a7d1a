"""What a ranking model must say. For term t, document d, query q and fields f::

    tf(t, d) = sum over f of  weights[f] * count(t, d, f) / field_norm(d, f)
    score    = sum over t of  query_weights(q, t) * term_weights(tf(t, d), statistic(t))
               + size(q) * document_offsets(d)

where size(q) is the sum of the query's weights.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fts_batch._arrays import Rows, row_sums
from fts_batch._runtime import LARGEST_PARAMETER, Array, number
from fts_batch.index import CorpusStats


@dataclass(frozen=True)
class Weighting(ABC):
    """A subclass's fields are its scorer's checked parameters. No result of it may depend on another row."""

    weights: dict[str, float]
    has_unit_rows: ClassVar[bool] = False  # Whether each document's weights are divided by their Euclidean norm.
    is_logarithm: ClassVar[bool] = False  # Whether a score is the logarithm of a probability.
    tuned: ClassVar[dict[str, float]] = {}  # The numbers that `tune` tries, each within this factor of its value.

    @property
    def piece_count(self) -> float:
        """What a piece of a compound counts for."""
        return 1.0

    def field_norm(self, field: str, lengths: Array, stats: CorpusStats) -> Array:
        """What a field's counts are divided by, in documents of these `lengths`."""
        return np.ones(len(lengths))

    @abstractmethod
    def term_statistic(self, terms: Array, stats: CorpusStats) -> Array:
        """What the corpus says of each term, such as its idf. `terms` are places in its vocabulary, or -1.

        ``stats.terms.of(terms, stats.terms.doc_freq)`` gives their document frequencies. ``stats.n_docs`` is the number
        of documents, and ``stats.avg_length[field]`` is a field's mean length.
        """

    @abstractmethod
    def term_weights(self, tf: Rows, term_statistic: Array) -> Array:
        """A weight, 0 or more, for each entry of `tf`, from that entry and its term's statistic. A tf of 0 gives 0."""

    def query_weights(self, counts: Rows, term_statistic: Array) -> Array:
        """A weight, 0 or more, for each entry of `counts`."""
        return counts.data

    def variant_factors(self, term_statistic: Array, common: Array) -> Array:
        """A prefix's variants have their tf added up, and weighed by the statistic `common`.

        With these factors, the sum of their own weights must never be less than that.
        """
        return np.divide(common, term_statistic, out=np.zeros(len(term_statistic)), where=term_statistic > 0)

    def document_offsets(self, lengths: Mapping[str, Array]) -> Array | None:
        """A number to add, 0 or less, for each document, if the model has one."""
        return None


def row_norms(weights: Rows) -> Array:
    """Each row's Euclidean norm, or 1 in place of 0."""
    norms = np.sqrt(row_sums(weights._replace(data=weights.data**2)))
    return np.where(norms > 0, norms, 1)


def by_field(
    name: str, values: Any, fields: list[str], default: float, high: float = LARGEST_PARAMETER
) -> dict[str, float]:
    """A checked number for every field, from a map of some of them."""
    if values is not None and not hasattr(values, "items"):
        raise TypeError(f"{name} must map fields to numbers, as in {{{fields[0]!r}: 2}}; got {values!r}.")
    given = {} if values is None else dict(values.items())
    for field in given:
        if field not in fields:
            raise ValueError(f"{name} names the unknown field {field!r}. Use the index's fields: {fields}.")
    return {field: number(f"{name}[{field!r}]", given.get(field, default), high=high) for field in fields}
