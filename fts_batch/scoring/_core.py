"""From an index's counts to a weighting's matrix."""

import dataclasses
import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np

from fts_batch._arrays import ArrayBuilder, Rows, row_numbers, row_sums, rows_of, scaled_sum, summed, take_rows
from fts_batch._engine import Docs, SavedMatrix, Vectors, WeightMatrix, Weights
from fts_batch._queries import QueryTerms
from fts_batch._runtime import Array, cached_property, in_threads
from fts_batch._storage import Lazy, Saved
from fts_batch._tables import factors, factors_by_id
from fts_batch.index import Index, IndexReader, postings_key
from fts_batch.scoring._weighting import Weighting, row_norms

_ROUNDING = 1 + 1e-4


class Core:
    """A lexical scorer as the package's other parts see it. `boost` is a Series by id, or a stored column's name."""

    def __init__(
        self,
        kind: str,
        index: Index,
        weighting: Weighting,
        boost: Any,
        dtype: np.dtype[Any],
        n_jobs: int | None,
        progress: bool | None,
    ) -> None:
        self.weighting, self._index, self._dtype, self._n_jobs, self._progress = (
            weighting,
            index,
            dtype,
            n_jobs,
            progress,
        )
        params, reader = dataclasses.asdict(weighting) | {"dtype": dtype.name}, index.reader
        if isinstance(boost, str):
            params["boost"], values = boost, reader.stored.numbers(boost, reader.ids.labels, "boost")
            self.boosts: Array | None = factors(values, f"The boost {boost!r}")
        else:
            self.boosts = (
                None
                if boost is None
                else factors_by_id(boost, "boost", reader.ids, not reader.contents.ids_are_a_column)
            )
        self._spec = {"kind": kind, "params": params}

    @cached_property
    def label(self) -> dict[str, Any]:
        """What stored postings are known by."""
        return self._spec | {
            "boost_digest": None if self.boosts is None else hashlib.sha256(self.boosts.data).hexdigest()
        }

    @property
    def is_in_index(self) -> bool:
        """Whether the index's own folder has the postings."""
        return postings_key(self.label) in self._index.reader.contents.saved_scorers

    @cached_property
    def term_statistic(self) -> Array:
        return self._weights.term_statistic(np.arange(len(self._index.reader.vocabulary)))

    @cached_property
    def matrix(self) -> WeightMatrix:
        if (offsets := self.weighting.document_offsets(self._index.reader.lengths)) is not None:
            offsets = (offsets if self.boosts is None else offsets * self.boosts).astype(self._dtype)
        parts, saved = (
            (self._weights, offsets, self._n_jobs, self._progress),
            self._index.reader.saved_scorer(self.label),
        )
        return WeightMatrix(*parts) if saved is None else SavedMatrix(saved, *parts)

    def vectors(self, terms: QueryTerms) -> Vectors:
        """A prefix or a fuzzy word is its commonest term alone here."""
        weights = terms.counts._replace(data=self._query_weights(terms))
        scales = row_sums(weights).astype(self._dtype)
        return Vectors(terms.indexed(weights._replace(data=weights.data.astype(self._dtype))), scales)

    def pooled(self, terms: QueryTerms) -> tuple[Vectors, Vectors]:
        """Vectors that score each word's variants as one term, and plain ones whose scores are never less."""
        assert terms.term_groups is not None
        (indptr, members, entries), weights, scales = (
            terms.term_groups,
            self._query_weights(terms),
            self.vectors(terms).scales,
        )
        rounded = weights.astype(self._dtype)
        indptr, columns, entries = terms.indexed(
            Rows(indptr[terms.counts.indptr], members, (entries + 1) * (rounded > 0)[entries])
        )
        term_groups = Rows(
            indptr, np.diff(entries, prepend=0) == 0, self._term_statistic_of(terms)[terms.counts.indices[entries - 1]]
        )
        bounds = self.term_by_term(
            terms, weights * np.where(terms.has_variants, _ROUNDING, 1)[row_numbers(terms.counts.indptr)]
        )
        bounds = terms.indexed(bounds._replace(data=bounds.data.astype(self._dtype)))
        return Vectors(Rows(indptr, columns, rounded[entries - 1]), scales, term_groups), Vectors(bounds, scales)

    def term_by_term(self, terms: QueryTerms, weights: Array) -> Rows:
        """From a weight for each entry of the counts. A variant gets what makes it count as its commonest does."""
        if terms.term_groups is not None:
            (indptr, members, entries), term_statistic = terms.term_groups, self._term_statistic_of(terms)
            factors = self.weighting.variant_factors(
                term_statistic[members], term_statistic[terms.counts.indices[entries]]
            )
            weights = weights[entries] * np.where(np.diff(indptr)[entries] > 1, factors, 1)
        return terms.spread(weights)

    def _term_statistic_of(self, terms: QueryTerms) -> Array:
        return self.weighting.term_statistic(terms.in_corpus, self._index.stats)

    def _query_weights(self, terms: QueryTerms) -> Array:
        return self.weighting.query_weights(terms.counts, self._term_statistic_of(terms))

    def to_save(self, new_builder: Callable[[Any], ArrayBuilder]) -> dict[str, Array]:
        return self.matrix.to_save(new_builder) | self._weights.to_save()

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if name not in ("matrix", "term_statistic", "_weights")
        }

    @cached_property
    def _weights(self) -> "WeighedCounts":
        reader = self._index.reader
        saved = reader.saved_scorer(self.label)
        return WeighedCounts(reader, self.weighting, self.boosts, self._dtype, self._n_jobs, saved)


class WeighedCounts(Weights):
    """It has an entry wherever a field with a weight has a count. `saved` is what `to_save` once gave."""

    def __init__(
        self,
        reader: IndexReader,
        weighting: Weighting,
        boosts: Array | None,
        dtype: np.dtype[Any],
        n_jobs: int | None,
        saved: Saved | None,
    ) -> None:
        self._reader, self._weighting, self._boosts = reader, weighting, boosts
        self._n_jobs, self._saved = n_jobs, saved
        sizes = {field: reader.contents.n_counts(field) for field, weight in weighting.weights.items() if weight}
        self._fields, self.n_entries = [field for field in sizes if sizes[field]], sum(sizes.values())
        self.shape, self.dtype, self.n_fields = (len(reader.ids), len(reader.vocabulary)), dtype, len(self._fields)
        self._discounted = Lazy(self._fields, lambda field: rows_of(reader.discounted(field, weighting.piece_count)))

    def to_save(self) -> dict[str, Array]:
        return {"norms": self._norms} if self._weighting.has_unit_rows else {}

    @property
    def entries(self) -> Array:
        return sum((self._reader.counts[field].indptr for field in self._fields), np.zeros(self.shape[0] + 1, np.int64))

    @property
    def doc_freq(self) -> Array:
        return self._reader.own_stats.terms.doc_freq

    @cached_property
    def pattern(self) -> Rows:
        if all(self._weighting.weights.values()):
            return rows_of(self._reader.all_fields)
        return rows_of(summed((self._reader.counts[field] for field in self._fields), self._n_jobs))

    def term_statistic(self, terms: Array) -> Array:
        return self._weighting.term_statistic(self._reader.in_corpus(terms), self._reader.stats)

    def fields(self, docs: Array) -> list[tuple[Rows, Array]]:
        fields = [self._field(field, docs) for field in self._fields]
        if self._weighting.piece_count == 1:
            return fields
        return [(self._discounted[field], scales) for field, (_, scales) in zip(self._fields, fields, strict=True)]

    def weigh(self, tf: Rows, term_statistic: Array, docs: Docs) -> Array:
        return self._weighed(tf, term_statistic, docs, self._norms[docs] if self._weighting.has_unit_rows else None)

    def rows(self, docs: Docs) -> Rows:
        tf = self._tf(docs)
        return tf._replace(data=self._weighed(tf, self._term_statistic, docs, None))

    @cached_property
    def _term_statistic(self) -> Array:
        return self.term_statistic(np.arange(self.shape[1]))

    @cached_property
    def _norms(self) -> Array:
        if self._saved is not None:
            norms = self._saved.numbers("norms")
            self._saved.require(len(norms) == self.shape[0] and (norms > 0).all(), "norms")
            return norms

        def norms_of(docs: slice) -> Array:
            tf = self._tf(docs)
            return row_norms(tf._replace(data=self._weighting.term_weights(tf, self._term_statistic)))

        return np.concatenate(in_threads(norms_of, self.chunks(self.entries), self._n_jobs))

    def _field(self, field: str, docs: Docs) -> tuple[Rows, Array]:
        counts, lengths = self._reader.contents.field_for(field, docs)
        with np.errstate(divide="ignore"):  # Only a field with no counts has a norm of 0.
            norms = self._weighting.field_norm(field, lengths[docs], self._reader.stats)
            return counts, self._weighting.weights[field] / norms

    def _tf(self, docs: Docs) -> Rows:
        parts, piece_weight = [], self._weighting.piece_count
        for field in self._fields:
            counts, scales = self._field(field, docs)
            is_plain = piece_weight == 1
            rows = take_rows(counts, docs) if is_plain else rows_of(self._reader.discounted(field, piece_weight, docs))
            parts.append((rows, scales))
        return scaled_sum(parts, docs.stop - docs.start if isinstance(docs, slice) else len(docs))

    def _weighed(self, tf: Rows, term_statistic: Array, docs: Docs, norms: Array | None) -> Array:
        """With no `norms`, the rows are whole, and give their own."""
        weights = self._weighting.term_weights(tf, term_statistic)
        if self._weighting.has_unit_rows:
            weights /= np.repeat(row_norms(tf._replace(data=weights)) if norms is None else norms, np.diff(tf.indptr))
        weights = weights.astype(self.dtype, copy=False)
        if self._boosts is not None:
            weights *= np.repeat(self._boosts[docs], np.diff(tf.indptr))
        return weights
