"""A ranking formula, and the weight matrix that it makes of an index's counts.

For term t, document d, query q and fields f::

    tf(t, d) = sum over f of  weights[f] * count(t, d, f) / length_norm(d, f)
    score    = sum over t of  query_weights(q, t) * formula(tf(t, d), statistic(t))
               + size(q) * document_offsets(d)

where size(q) is the sum of the query's weights.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fts_batch._arrays import Rows, row_sums, rows_of, scaled_sum, take_rows
from fts_batch._engine import Docs, Field, Formula, Weights, length_norm
from fts_batch._runtime import LARGEST_PARAMETER, Array, cached_property, check_number, parallel_map
from fts_batch._storage import LazyMapping, SavedFolder
from fts_batch.index import CorpusStats, IndexReader


@dataclass(frozen=True)
class Weighting(ABC):
    """A subclass's fields are its scorer's checked parameters. A row's result may never depend on another row."""

    weights: dict[str, float]
    has_unit_rows: ClassVar[bool] = False  # Whether each document's weights are divided by their Euclidean norm.
    is_logarithm: ClassVar[bool] = False  # Whether a score is the logarithm of a probability.
    tuned: ClassVar[dict[str, float]] = {}  # The numbers that `tune` tries, each within this factor of its value.

    @property
    def weight_of_piece(self) -> float:
        """What a piece of a compound counts for."""
        return 1.0

    def length_normalisation(self, field: str) -> float:
        """BM25's b: how much a field's counts are divided by its length, from 0 to 1."""
        return 0.0

    @abstractmethod
    def term_statistic(self, terms: Array, stats: CorpusStats) -> Array:
        """What the corpus says of each term, such as its idf. `terms` are positions in its vocabulary, or -1.

        ``stats.terms.of(terms, stats.terms.doc_freq)`` gives their document frequencies. ``stats.n_docs`` is the number
        of documents, and ``stats.avg_length[field]`` is a field's mean length.
        """

    @property
    @abstractmethod
    def formula(self) -> Formula:
        """The weight of a term in a document, 0 or more, as a step for kernels."""

    def query_weights(self, counts: Rows, term_statistic: Array) -> Array:
        """A weight, 0 or more, for each entry of `counts`."""
        return counts.data

    def variant_factors(self, term_statistic: Array, of_commonest: Array) -> Array:
        """A group's terms are scored as one, with their summed tf and the commonest term's statistic.

        A search reads each term's own postings. Times these factors, their weights must sum to at least that score.
        """
        return np.divide(of_commonest, term_statistic, out=np.zeros(len(term_statistic)), where=term_statistic > 0)

    def document_offsets(self, lengths: Mapping[str, Array]) -> Array | None:
        """A number to add, 0 or less, for each document, if the model has one."""
        return None

    # The rest is the same for every model.

    def pivot(self, field: str, stats: CorpusStats) -> tuple[float, float]:
        """The average length and the b for `length_norm`. A field whose average length is 0 is not normalised."""
        average = stats.avg_length[field]
        return (average, self.length_normalisation(field)) if average > 0 else (1.0, 0.0)

    def field_norm(self, field: str, lengths: Array, stats: CorpusStats) -> Array:
        """What a field's counts are divided by, in documents of these `lengths`."""
        return length_norm(lengths, *self.pivot(field, stats))


class WeightedCounts(Weights):
    """An index's counts under a `Weighting`. It has an entry wherever a field with a weight has a count.

    `saved` holds what `to_save` once gave: for TfIdf, the float64 ``norms`` of the documents' vectors.
    """

    def __init__(
        self,
        reader: IndexReader,
        weighting: Weighting,
        boosts: Array | None,
        dtype: np.dtype[Any],
        n_jobs: int | None,
        saved: SavedFolder | None,
    ) -> None:
        self._reader = reader
        self._weighting = weighting
        self.boosts = boosts
        self.formula = weighting.formula
        self._n_jobs = n_jobs
        self._saved = saved
        n_counts = {field: reader.contents.n_counts(field) for field, weight in weighting.weights.items() if weight}
        self._fields = [field for field in n_counts if n_counts[field]]
        self._discounted = LazyMapping(
            self._fields, lambda field: rows_of(reader.discounted(field, weighting.weight_of_piece))
        )
        self.shape = len(reader.ids), len(reader.vocabulary)
        self.dtype = dtype
        self.n_fields = len(self._fields)
        self.n_entries = sum(n_counts.values())

    @property
    def entry_offsets(self) -> Array:
        return sum((self._reader.counts[field].indptr for field in self._fields), np.zeros(self.shape[0] + 1, np.int64))

    @property
    def doc_freq(self) -> Array:
        return self._reader.own_stats.terms.doc_freq

    def term_statistic(self, terms: Array) -> Array:
        if len(terms) > self.shape[1] or "all_term_statistics" in vars(self):
            return self.all_term_statistics[terms]
        return self._weighting.term_statistic(self._reader.in_corpus(terms), self._reader.stats)

    @cached_property
    def all_term_statistics(self) -> Array:
        return self.term_statistic(np.arange(self.shape[1]))

    def fields(self, docs: Array) -> list[Field]:
        fields = []
        for name in self._fields:
            counts, lengths = self._reader.contents.field_for(name, docs)
            if self._weighting.weight_of_piece != 1:
                counts = self._discounted[name]
            average_length, b = self._weighting.pivot(name, self._reader.stats)
            fields.append(Field(counts, lengths, self._weighting.weights[name], b, average_length))
        return fields

    def rows(self, docs: Docs) -> Rows:
        tf = self._tf(docs)
        weights = self.formula.weigh(tf, self.all_term_statistics)
        if self._weighting.has_unit_rows:
            weights /= np.repeat(row_norms(tf._replace(data=weights)), np.diff(tf.indptr))
        weights = weights.astype(self.dtype, copy=False)
        if self.boosts is not None:
            weights *= np.repeat(self.boosts[docs], np.diff(tf.indptr))
        return tf._replace(data=weights)

    def to_save(self) -> dict[str, Array]:
        return {} if self.norms is None else {"norms": self.norms}

    @cached_property
    def norms(self) -> Array | None:
        if not self._weighting.has_unit_rows:
            return None
        if self._saved is not None:
            norms = self._saved.numbers("norms")
            self._saved.require(len(norms) == self.shape[0] and (norms > 0).all(), "norms")
            return norms

        def norms_of(docs: slice) -> Array:
            tf = self._tf(docs)
            return row_norms(tf._replace(data=self.formula.weigh(tf, self.all_term_statistics)))

        return np.concatenate(parallel_map(norms_of, self.chunks(self.entry_offsets), self._n_jobs))

    def _tf(self, docs: Docs) -> Rows:
        """Whole rows of the fields' scaled counts, summed."""
        weight_of_piece = self._weighting.weight_of_piece
        parts = []
        for field in self._fields:
            counts, lengths = self._reader.contents.field_for(field, docs)
            with np.errstate(divide="ignore"):  # Only a field with no counts has a norm of 0.
                norms = self._weighting.field_norm(field, lengths[docs], self._reader.stats)
                scales = self._weighting.weights[field] / norms
            if weight_of_piece == 1:
                parts.append((take_rows(counts, docs), scales))
            else:
                parts.append((rows_of(self._reader.discounted(field, weight_of_piece, docs)), scales))
        return scaled_sum(parts, docs.stop - docs.start if isinstance(docs, slice) else len(docs))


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
    return {field: check_number(f"{name}[{field!r}]", given.get(field, default), high=high) for field in fields}
