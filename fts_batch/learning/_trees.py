"""LambdaMART through LightGBM, with small trees and a slow rate, which need no tuning."""

import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd

from fts_batch._arrays import offsets_of, ranks
from fts_batch._runtime import Array, import_extra

_N_TREES = 300
_SETTINGS = {"learning_rate": 0.03, "num_leaves": 7, "feature_fraction": 0.5}
_REPEATABLE = {"seed": 42, "deterministic": True, "force_col_wise": True, "verbosity": -1}
_LONGEST_LIST = 10_000  # LightGBM's limit.


class Trees:
    """A fitted ensemble, from LightGBM's text format.

    LightGBM would take 0 for a missing input that training never lacked, so `fillers` has the means of those inputs.
    The trees add to the first input times `start`.
    """

    def __init__(self, text: str, n_threads: int, fillers: list[float | None] | None, start: float) -> None:
        self._text, self._n_threads, self._fillers, self._start = text, n_threads, fillers, start
        self._booster = _on_new_thread(import_extra("lightgbm", "rank").Booster, model_str=text)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled booster would be parsed on the thread that receives it, perhaps after a fork."""
        return Trees, (self._text, self._n_threads, self._fillers, self._start)

    def predict(self, inputs: Array) -> Array:
        if not len(inputs):
            return np.empty(0)
        scores = _on_new_thread(self._booster.predict, self._filled(inputs), num_threads=self._n_threads)
        return scores + self._start * inputs[:, 0]

    def contributions(self, inputs: Array) -> Array:
        """SHAP values: a column for each input, and a last one for the mean score."""
        if not len(inputs):
            return np.empty((0, inputs.shape[1] + 1))
        parts = _on_new_thread(
            self._booster.predict, self._filled(inputs), pred_contrib=True, num_threads=self._n_threads
        )
        parts[:, 0] += self._start * inputs[:, 0]
        return parts

    def to_save(self) -> dict[str, Any]:
        checksum = zlib.crc32(self._text.encode())
        return {"trees": self._text, "crc32": checksum, "fillers": self._fillers, "start_weight": self._start}

    def _filled(self, inputs: Array) -> Array:
        return inputs if self._fillers is None else np.where(np.isnan(inputs), np.array(self._fillers, float), inputs)


def saved_trees(learned: dict[str, Any], n_threads: int) -> Trees:
    """LightGBM's parser can crash on a text that was cut or edited."""
    if zlib.crc32(learned["trees"].encode()) != learned["crc32"]:
        raise ValueError("The text of the learned trees has been altered. Use the original, or fit the model again.")
    return Trees(learned["trees"], n_threads, learned["fillers"], float(learned["start_weight"]))


def fit_trees(
    inputs: Array, labels: Array, queries: Array, weights: Array, start: float, n_threads: int
) -> Trees | None:
    """Rows must be sorted by query. Gives None if there is too little to grow a tree on."""
    inputs, labels, queries, weights = (values[weights > 0] for values in (inputs, labels, queries, weights))
    library, queries = import_extra("lightgbm", "rank"), pd.factorize(queries)[0]
    if not labels.any():
        return None
    # A query with too many rows is dealt into several lists.
    n_lists = -(-(sizes := np.bincount(queries)) // _LONGEST_LIST)
    lists = offsets_of(n_lists)[queries] + ranks(offsets_of(sizes)) % n_lists[queries]
    order = np.argsort(lists, kind="stable")
    settings = {"objective": "lambdarank", "label_gain": list(range(labels.max() + 1)), "num_threads": n_threads}
    settings |= _SETTINGS | _REPEATABLE
    of_rows = {"weight": weights[order] / weights.mean(), "init_score": start * inputs[order, 0]}
    training_set = library.Dataset(inputs[order], labels[order], group=np.bincount(lists), params=settings, **of_rows)
    with ThreadPoolExecutor(1) as pool:  # One new thread for it all, since each has its own level of logging.
        booster = pool.submit(library.Booster, settings, training_set).result()
        for _ in range(_N_TREES):  # One at a time, so that Ctrl-C is heard.
            pool.submit(booster.update).result()
        text = pool.submit(booster.model_to_string).result()
    fillers = [mean if np.isfinite(mean) else None for mean in inputs.mean(axis=0).tolist()]
    return Trees(text, n_threads, fillers, start) if booster.feature_importance().any() else None


def _on_new_thread(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """GNU OpenMP keeps workers for each calling thread. They are lost in a fork, and an old thread would hang."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments, **options).result()
