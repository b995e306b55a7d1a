"""A model's parameters and state as the settings and arrays of a saved folder."""

from collections.abc import Collection
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from fts_batch._runtime import float_type
from fts_batch._storage import Saved
from fts_batch._tables import as_pandas, labels_from_saved, labels_to_save
from fts_batch.text import analyzer_from_saved, analyzer_to_save
from fts_batch.topics._state import TopicState, history_table
from fts_batch.topics._vocabulary import Vocabulary


def model_to_save(params: dict[str, Any], state: TopicState) -> tuple[dict[str, Any], dict[str, Any]]:
    seed = params["random_state"] if isinstance(params["random_state"], Integral) else None
    params = params | {"dtype": float_type(params["dtype"]).name, "random_state": seed}
    settings: dict[str, Any] = {"params": {name: _plain(value) for name, value in params.items()}}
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
