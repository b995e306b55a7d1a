"""LambdaMART through LightGBM, with small trees and a slow rate, which need no tuning."""

from typing import Any

import numpy as np

from fts_batch._runtime import Array, import_extra

_N_TREES = 300
_SETTINGS = {"learning_rate": 0.03, "num_leaves": 7, "feature_fraction": 0.5}
_REPEATABLE = {"seed": 42, "deterministic": True, "force_col_wise": True, "verbosity": -1}
_LONGEST_LIST = 10_000  # LightGBM's limit.


class Trees:
    """A fitted ensemble, from LightGBM's text format."""

    def __init__(self, text: str, n_threads: int) -> None:
        self._text, self._n_threads = text, n_threads
        self._booster = import_extra("lightgbm", "rank").Booster(model_str=text)

    def predict(self, inputs: Array) -> Array:
        return self._booster.predict(inputs, num_threads=self._n_threads) if len(inputs) else np.empty(0)

    def to_save(self) -> dict[str, Any]:
        return {"trees": [self._text]}


def fit_trees(inputs: Array, labels: Array, queries: Array, n_threads: int) -> Trees | None:
    """Rows must be sorted by query. Gives None if there is too little to grow a tree on."""
    library, sizes = import_extra("lightgbm", "rank"), np.unique(queries, return_counts=True)[1]
    if sizes.max(initial=0) > _LONGEST_LIST:
        raise ValueError(f"LambdaMART takes at most {_LONGEST_LIST:,} candidates for a query. Lower depth.")
    if not labels.any():
        return None
    settings = {"objective": "lambdarank", "label_gain": list(range(labels.max() + 1)), "num_threads": n_threads}
    booster = library.train(settings | _SETTINGS | _REPEATABLE, library.Dataset(inputs, labels, group=sizes), _N_TREES)
    return Trees(booster.model_to_string(), n_threads) if booster.feature_importance().any() else None
