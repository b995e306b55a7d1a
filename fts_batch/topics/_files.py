"""A fitted model as the settings and arrays of a saved folder."""

from collections.abc import Collection
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fts_batch._checks import float_type
from fts_batch._ids import labels_from_saved, labels_to_save
from fts_batch._storage import Saved
from fts_batch.text._analyzer import analyzer_from_saved, analyzer_to_save
from fts_batch.topics._em import Fit
from fts_batch.topics._vocabulary import Vocabulary

if TYPE_CHECKING:
    from fts_batch.topics._plsa import PLSA


def to_save(model: "PLSA") -> tuple[dict[str, Any], dict[str, Any]]:
    params = {name: _plain(value) for name, value in model.get_params().items()}
    params["dtype"] = float_type(model.dtype).name
    params["random_state"] = params["random_state"] if isinstance(model.random_state, Integral) else None
    settings = {"params": params, "converged": model.converged_, "checksum": model._checksum}
    arrays = {"components": model.components_.ravel(), "topic_weights": model.topic_weights_}
    arrays |= {name: model.history_[name].to_numpy() for name in ("log_likelihood", "beta")}
    if hasattr(model, "doc_topic_"):
        settings["ids"], arrays["ids"] = labels_to_save(model.ids_)
        arrays["doc_topic"] = model.doc_topic_.ravel()
    if (vocabulary := model._vocabulary) is not None:
        settings |= {"analyzer": analyzer_to_save(vocabulary.analyzer), "fields": vocabulary.fields}
        arrays |= {"terms": vocabulary.terms, "words": vocabulary.words}
    if hasattr(model, "feature_names_in_"):
        arrays["columns"] = model.feature_names_in_
    return settings, arrays


def from_saved(kind: "type[PLSA]", saved: Saved) -> "PLSA":
    settings, arrays, vocabulary = saved.settings, saved.arrays, None
    model, weights = kind(**settings["params"]), saved.numbers("topic_weights")
    components = saved.numbers("components").reshape(len(weights), -1)
    if "terms" in arrays:
        analyzer = analyzer_from_saved(settings["analyzer"], saved.path)
        vocabulary = Vocabulary(arrays["terms"], arrays["words"], analyzer, settings["fields"])
        if len(vocabulary.terms) != components.shape[1]:
            raise ValueError("the terms do not fit the components")
    history = list(zip(arrays["log_likelihood"].to_pylist(), arrays["beta"].to_pylist(), strict=True))
    model._adopt(Fit(components.T, history, settings["converged"]), weights, vocabulary)
    model._checksum = settings["checksum"]
    if "doc_topic" in arrays:
        model.ids_ = pd.Index(labels_from_saved(settings["ids"], arrays["ids"]))
        model.doc_topic_ = saved.numbers("doc_topic").reshape(len(model.ids_), len(weights))
    if "columns" in arrays:
        model.feature_names_in_ = np.array(arrays["columns"].to_pylist(), object)
    return model


def _plain(value: Any) -> Any:
    if isinstance(value, Collection) and not isinstance(value, str):
        return sorted(value)
    return value.item() if isinstance(value, np.generic) else value
