"""What a fit leaves behind. The estimator, the saved files and the scorer all read this."""

from typing import Any, NamedTuple

import pandas as pd

from fts_batch._runtime import Array
from fts_batch.topics._vocabulary import Vocabulary


class Fitted(NamedTuple):
    """Some of the fitted documents: their ids, P(z|d) and numbers of tokens."""

    ids: pd.Index
    doc_topic: Array
    lengths: Array


class TopicState(NamedTuple):
    """A fitted model as plain values. Those that `PLSA` has as attributes are described there."""

    components: Array
    topic_weights: Array
    beta: float
    history: pd.DataFrame
    converged: bool
    checksum: list[int]  # Of the fitted counts. Empty if they were never in one place.
    vocabulary: Vocabulary | None = None  # Of a fit on an index.
    columns: Array | None = None  # Of a fit on a frame of numbers.
    doc_topic: Array | None = None
    ids: pd.Index | None = None
    shards: Any = None  # Where a fit on Dask left P(z|d). Its `parts()` gives a `Fitted` for each shard.
    lengths: Array | None = None  # Each document's number of fitted tokens.

    @property
    def terms(self) -> pd.Index:
        if self.vocabulary is not None:
            return pd.Index(self.vocabulary.terms.to_pandas(), name="term")
        return pd.Index(range(self.components.shape[1]) if self.columns is None else self.columns, name="term")

    def fitted_mixtures(self, checksum: list[int]) -> Array | None:
        """P(z|d) as fitted, if the counts with this checksum are the fitted ones."""
        return self.doc_topic if checksum and checksum == self.checksum else None


def history_table(log_likelihoods: list[float], betas: list[float]) -> pd.DataFrame:
    return pd.DataFrame({"iteration": range(1, len(betas) + 1), "log_likelihood": log_likelihoods, "beta": betas})
