"""The `Corpus` whose counts are all in this process."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fts_batch._runtime import Array, padded
from fts_batch.topics._documents import Documents, require_room
from fts_batch.topics._em import PLAIN_ITERATIONS
from fts_batch.topics._fitting import Trial
from fts_batch.topics._settings import FitSettings
from fts_batch.topics._starts import WarmStart
from fts_batch.topics._state import TopicState, checksum_of
from fts_batch.topics._tokens import HELD_OUT_SHARE, hold_out, predictable, term_totals
from fts_batch.topics._vocabulary import Vocabulary


class LocalCorpus:
    """Counts with their rows' `ids`, and the `vocabulary` or the `columns` that name their terms, if any do."""

    def __init__(
        self,
        counts: sparse.csr_array,
        ids: pd.Index,
        settings: FitSettings,
        *,
        vocabulary: Vocabulary | None = None,
        columns: Array | None = None,
    ) -> None:
        if not counts.nnz:
            raise ValueError(f"X, of shape {counts.shape}, is empty or all zeros, so there is nothing to model.")
        require_room(counts.shape, counts.nnz, settings.n_topics, settings.dtype)
        self._counts, self._ids, self._settings, self._columns = counts, ids, settings, columns
        self.shape, self.vocabulary = counts.shape, vocabulary
        self.checksum, self.term_totals = checksum_of(counts), term_totals(counts)

    def trial(self, random: np.random.Generator) -> Trial:
        training, held = hold_out(self._counts, HELD_OUT_SHARE, random)
        documents, totals = self._documents(training, self._settings.dtype), term_totals(training)
        held = predictable(held, totals)
        return Trial(documents, totals, documents.with_counts(held).log_likelihood, held.data.sum())

    def start(self, warm: WarmStart | None) -> Documents:
        documents = self._documents(self._counts, self._settings.dtype)
        if warm is not None:
            documents.start_from(self._folded_in(warm) if warm.mixtures is None else warm.mixtures)
        return documents

    def topic_totals(self, mixtures: Array) -> Array:
        return np.einsum("d,dz->z", self._counts.sum(axis=1), mixtures)

    def finish(self, mixtures: Array, state: TopicState) -> TopicState:
        mixtures[np.diff(self._counts.indptr) == 0] = state.topic_weights
        return state._replace(
            doc_topic=mixtures, ids=self._ids, columns=self._columns, lengths=self._counts.sum(axis=1)
        )

    def _documents(self, counts: sparse.csr_array, dtype: np.dtype[Any]) -> Documents:
        return Documents(counts, self._settings.n_topics, dtype, self._settings.n_jobs)

    def _folded_in(self, warm: WarmStart) -> Array:
        documents = self._documents(self._counts, dtype := warm.components.dtype)
        documents.fold_in(padded(warm.components.T, dtype), warm.beta, PLAIN_ITERATIONS, False)
        return documents.mixtures
