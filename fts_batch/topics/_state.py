"""What a fit leaves behind, and that as the settings and arrays of a saved folder.

Those are ``components`` and ``doc_topic`` in row order, ``topic_weights``, ``ids``, and the history's
``log_likelihood`` and ``beta``. A fit on an index adds ``terms`` and their ``words``, and one on a frame ``columns``.
"""

from collections.abc import Collection
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fts_batch._runtime import Array, float_type
from fts_batch._storage import Saved
from fts_batch._tables import as_pandas, labels_from_saved, labels_to_save
from fts_batch.text import analyzer_from_saved, analyzer_to_save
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


def plain_params(params: dict[str, Any]) -> dict[str, Any]:
    seed = params["random_state"] if isinstance(params["random_state"], Integral) else None
    params = params | {"dtype": float_type(params["dtype"]).name, "random_state": seed}
    return {name: _plain(value) for name, value in params.items()}


def model_to_save(params: dict[str, Any], state: TopicState) -> tuple[dict[str, Any], dict[str, Any]]:
    settings: dict[str, Any] = {"params": plain_params(params)}
    settings |= {"converged": state.converged, "checksum": state.checksum}
    arrays: dict[str, Any] = {"components": state.components.ravel(), "topic_weights": state.topic_weights}
    arrays |= {name: state.history[name].to_numpy() for name in ("log_likelihood", "beta")}
    if state.doc_topic is not None:
        settings["ids"], arrays["ids"] = labels_to_save(state.ids)
        arrays["doc_topic"] = state.doc_topic.ravel()
        if state.lengths is not None:
            arrays["lengths"] = state.lengths
    if (vocabulary := state.vocabulary) is not None:
        settings |= {"analyzer": analyzer_to_save(vocabulary.analyzer), "fields": vocabulary.fields}
        arrays |= {"terms": vocabulary.terms, "words": vocabulary.words}
    if state.columns is not None:
        arrays["columns"] = state.columns
    return settings, arrays


def model_from_saved(saved: Saved) -> tuple[dict[str, Any], TopicState]:
    settings, arrays, weights = saved.settings, saved.arrays, saved.numbers("topic_weights")
    components, betas = saved.numbers("components").reshape(len(weights), -1), arrays["beta"].to_pylist()
    history = history_table(arrays["log_likelihood"].to_pylist(), betas)
    state = TopicState(components, weights, betas[-1], history, settings["converged"], settings["checksum"])
    if "terms" in arrays:
        if len(arrays["terms"]) != components.shape[1]:
            raise ValueError("the terms do not fit the components")
        analyzer = analyzer_from_saved(settings["analyzer"], saved.path, arrays["words"], arrays["terms"])
        state = state._replace(vocabulary=Vocabulary(arrays["terms"], arrays["words"], analyzer, settings["fields"]))
    if "doc_topic" in arrays:
        ids = pd.Index(labels_from_saved(settings["ids"], arrays["ids"]))
        state = state._replace(ids=ids, doc_topic=saved.numbers("doc_topic").reshape(len(ids), len(weights)))
    if "lengths" in arrays:
        state = state._replace(lengths=saved.numbers("lengths").reshape(len(ids)))
    if "columns" in arrays:
        state = state._replace(columns=np.array(arrays["columns"].to_pylist(), object))
    return settings["params"], state


def _plain(value: Any) -> Any:
    if isinstance(value := as_pandas(value), Collection) and not isinstance(value, str):
        return sorted(value)
    return value.item() if isinstance(value, np.generic) else value
