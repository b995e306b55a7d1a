"""The `Corpus` whose counts are all in this process."""

import numpy as np
import pandas as pd
from scipy import sparse

from fts_batch._arrays import column_sums
from fts_batch._runtime import Array
from fts_batch.topics._counts import HELD_OUT_SHARE, Counts, IndexCounts, hold_out, predictable, summary_of
from fts_batch.topics._documents import Documents, require_room
from fts_batch.topics._fitting import Trial
from fts_batch.topics._settings import FitSettings
from fts_batch.topics._starts import WarmStart, sampled_rows
from fts_batch.topics._state import TopicState
from fts_batch.topics._vocabulary import Vocabulary


class LocalCorpus:
    """Counts with their rows' `ids`, and the `vocabulary` or the `columns` that name their terms, if any do."""

    def __init__(
        self,
        counts: Counts,
        ids: pd.Index,
        settings: FitSettings,
        *,
        vocabulary: Vocabulary | None = None,
        columns: Array | None = None,
    ) -> None:
        if not counts.nnz:
            raise ValueError(f"X, of shape {counts.shape}, is empty or all zeros, so there is nothing to model.")
        require_room(
            counts.shape, 0 if isinstance(counts, IndexCounts) else counts.nnz, settings.n_topics, settings.dtype
        )
        self._counts, self._ids, self._settings, self._columns = counts, ids, settings, columns
        self.shape, self.vocabulary = counts.shape, vocabulary
        summary = counts.summary if isinstance(counts, IndexCounts) else summary_of([counts], counts.shape[1])
        _, self._lengths, self.term_totals, self.checksum = summary

    def sample(self, share: float) -> sparse.csr_array:
        return self._counts[sampled_rows(0, self.shape[0], share)]

    def trial(self, random: np.random.Generator) -> Trial:
        training, held = hold_out(self._counts[0 : self.shape[0]], HELD_OUT_SHARE, random)
        documents, totals = self._documents(training), column_sums(training)
        held = predictable(held, totals)
        return Trial(documents, totals, documents.with_counts(held).log_likelihood, held.data.sum())

    def start(self, warm: WarmStart | None) -> Documents:
        documents = self._documents(self._counts)
        if warm is not None and warm.mixtures is not None:
            documents.start_from(warm.mixtures)
        elif warm is not None:
            documents.fold_in(warm.term_topic(self._settings.dtype), warm.beta, warm.n_steps, False)
        return documents

    def topic_totals(self, mixtures: Array) -> Array:
        return np.einsum("d,dz->z", self._lengths, mixtures)

    def finish(self, mixtures: Array, state: TopicState) -> TopicState:
        mixtures[np.diff(self._counts.indptr) == 0] = state.topic_weights
        return state._replace(doc_topic=mixtures, ids=self._ids, columns=self._columns, lengths=self._lengths)

    def _documents(self, counts: Counts) -> Documents:
        return Documents(counts, self._settings.n_topics, self._settings.dtype, self._settings.n_jobs)
