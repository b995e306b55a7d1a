"""LambdaMART through LightGBM, with small trees and a slow rate, which need no tuning."""

import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd

from fts_batch._runtime import Array, import_extra

_N_TREES = 300
_SETTINGS = {"learning_rate": 0.03, "num_leaves": 7, "feature_fraction": 0.5}
_REPEATABLE = {"seed": 42, "deterministic": True, "force_col_wise": True, "verbosity": -1}
_LONGEST_LIST = 10_000  # LightGBM's limit.


class Trees:
    """A fitted ensemble, from LightGBM's text format."""

    def __init__(self, text: str, n_threads: int) -> None:
        self._text, self._n_threads = text, n_threads
        self._booster = _on_new_thread(import_extra("lightgbm", "rank").Booster, model_str=text)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled booster would be parsed on the thread that receives it, perhaps after a fork."""
        return Trees, (self._text, self._n_threads)

    def predict(self, inputs: Array) -> Array:
        if not len(inputs):
            return np.empty(0)
        return _on_new_thread(self._booster.predict, inputs, num_threads=self._n_threads)

    def contributions(self, inputs: Array) -> Array:
        """SHAP values: a column for each input, and a last one for the mean score."""
        if not len(inputs):
            return np.empty((0, inputs.shape[1] + 1))
        return _on_new_thread(self._booster.predict, inputs, pred_contrib=True, num_threads=self._n_threads)

    def to_save(self) -> dict[str, Any]:
        return {"trees": self._text, "crc32": zlib.crc32(self._text.encode())}


def saved_trees(learned: dict[str, Any], n_threads: int) -> Trees:
    """LightGBM's parser can crash on a text that was cut or edited."""
    if zlib.crc32(learned["trees"].encode()) != learned["crc32"]:
        raise ValueError("The text of the learned trees has been altered. Use the original, or fit the model again.")
    return Trees(learned["trees"], n_threads)


def fit_trees(inputs: Array, labels: Array, queries: Array, n_threads: int) -> Trees | None:
    """Rows must be sorted by query. Gives None if there is too little to grow a tree on."""
    library, sizes = import_extra("lightgbm", "rank"), np.bincount(pd.factorize(queries)[0])
    if sizes.max(initial=0) > _LONGEST_LIST:
        raise ValueError(f"LambdaMART takes at most {_LONGEST_LIST:,} candidates for a query. Lower depth.")
    if not labels.any():
        return None
    settings = {"objective": "lambdarank", "label_gain": list(range(labels.max() + 1)), "num_threads": n_threads}
    settings |= _SETTINGS | _REPEATABLE
    booster = _on_new_thread(library.Booster, settings, library.Dataset(inputs, labels, group=sizes, params=settings))
    for _ in range(_N_TREES):  # One at a time, so that Ctrl-C is heard.
        _on_new_thread(booster.update)
    return Trees(_on_new_thread(booster.model_to_string), n_threads) if booster.feature_importance().any() else None


def _on_new_thread(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """GNU OpenMP keeps workers for each calling thread. They are lost in a fork, and an old thread would hang."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments, **options).result()
