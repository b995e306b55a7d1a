"""The two learning-to-rank models, on plain arrays: a linear one, and LambdaMART through LightGBM.

Both give their first input a special part. It is a score that is good already, which they keep to when the judgments
say little.
"""

import math
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fts_batch._arrays import offsets_of, ranks
from fts_batch._runtime import Array, import_extra

# The L2 penalties that cross-validation chooses from, strongest first.
_PENALTIES = (1000.0, 100.0, 10.0, 1.0)
_INNER_FOLDS = 5
# With more rows than this the penalty hardly matters, so it is chosen on a sample of the queries.
_ROWS_FOR_PENALTY = 1 << 15
_QUERIES_FOR_PENALTY = 100  # The sample is not made much smaller than this.
_MAX_NEWTON_STEPS = 30
_NEWTON_TOLERANCE = 1e-6

# Small trees and a slow rate need no tuning.
_N_TREES = 300
_TREE_SETTINGS = {"learning_rate": 0.03, "num_leaves": 7, "feature_fraction": 0.5}
_REPEATABLE_AND_QUIET = {"seed": 42, "deterministic": True, "force_col_wise": True, "verbosity": -1}
_MAX_GROUP_SIZE = 10_000  # LightGBM's limit on the rows of one query.


class TrainingSet(NamedTuple):
    """A row for each example, sorted by `queries`. `inputs` has shape (n_rows, n_inputs).

    Cross-validation keeps each of `fold_groups` in one fold.
    """

    inputs: Array
    labels: Array
    queries: Array
    fold_groups: Array
    weights: Array

    def take(self, rows: Array) -> "TrainingSet":
        return TrainingSet(*(values[rows] for values in self))


# The linear model.


class LinearModel(NamedTuple):
    """`weights` apply to the unscaled inputs. An input that is not finite is replaced by its value in `fillers`.

    The fields' names are keys of the saved format.
    """

    weights: Array
    fillers: Array

    def predict(self, inputs: Array) -> Array:
        """Summed column by column, since BLAS would make a row's score depend on the batch."""
        return sum(self._weighted_columns(inputs), np.zeros(len(inputs)))

    def contributions(self, inputs: Array) -> Array:
        """A column for each input, and a last one for the intercept, which is 0."""
        return np.column_stack([*self._weighted_columns(inputs), np.zeros(len(inputs))])

    def to_save(self) -> dict[str, Any]:
        return {"weights": self.weights.tolist(), "fillers": self.fillers.tolist()}

    @classmethod
    def from_saved(cls, learned: dict[str, Any], n_inputs: int) -> "LinearModel":
        weights = np.array(learned["weights"], np.float64)
        fillers = np.array(learned["fillers"], np.float64)
        if not weights.shape == fillers.shape == (n_inputs,):
            raise ValueError(f"learned must have {n_inputs} weights and fillers. Fit the model again.")
        return cls(weights, fillers)

    def _weighted_columns(self, inputs: Array) -> Iterator[Array]:
        for values, weight, filler in zip(inputs.T, self.weights, self.fillers, strict=True):
            yield weight * np.where(np.isfinite(values), values, filler)


class _QueryLists(NamedTuple):
    """Rows sorted by `queries`, which count from 0 without gaps. A row stands for `repeats` equal rows."""

    inputs: Array
    targets: Array
    queries: Array
    fold_groups: Array
    repeats: Array

    @property
    def starts(self) -> Array:
        """The first row of each query."""
        return np.flatnonzero(np.diff(self.queries, prepend=-1))

    def query_sums(self, values: Array) -> Array:
        return np.add.reduceat(values, self.starts)

    def where(self, kept: Array) -> "_QueryLists":
        return _QueryLists(
            inputs=self.inputs[kept],
            targets=self.targets[kept],
            queries=pd.factorize(self.queries[kept])[0],
            fold_groups=pd.factorize(self.fold_groups[kept])[0],
            repeats=self.repeats[kept],
        )

    def merged(self) -> "_QueryLists":
        """Adjacent rows with equal inputs as one row. This saves time on a log, which has each pair many times."""
        differs = (np.diff(self.queries) != 0) | (self.inputs[1:] != self.inputs[:-1]).any(axis=1)
        firsts = np.flatnonzero(np.append(True, differs))
        return _QueryLists(
            inputs=self.inputs[firsts],
            targets=np.add.reduceat(self.targets, firsts),
            queries=self.queries[firsts],
            fold_groups=self.fold_groups[firsts],
            repeats=np.add.reduceat(self.repeats, firsts),
        )

    def log_softmax(self, weights: Array) -> Array:
        """The logarithm of each row's probability within its query, under a model with these `weights`."""
        scores = self.inputs @ weights + np.log(self.repeats)
        scores -= np.maximum.reduceat(scores, self.starts)[self.queries]
        return scores - np.log(self.query_sums(np.exp(scores)))[self.queries]

    def cross_entropy(self, weights: Array) -> float:
        return float(-self.targets @ self.log_softmax(weights))


def fit_linear(training_set: TrainingSet) -> LinearModel | None:
    """Fit ListNet (Cao et al., 2007). Gives None if no query has two different labels.

    It minimises the cross-entropy between each query's softmax of scores and its rows' shares of the gain. An L2
    penalty, chosen by cross-validation over queries, pulls the weights towards a model of the first input alone.
    A row's weight repeats it within its query, and a query counts by the mean of its rows' weights.
    """
    lists = _lists_with_targets(training_set)
    if lists is None:
        return None
    lists = lists.merged()
    inputs, scales, fillers = _standardised(lists)
    lists = lists._replace(inputs=inputs)
    weights = _fit_weights(lists, _choose_penalty(lists))
    return LinearModel(weights=weights * scales, fillers=fillers)


def _lists_with_targets(training_set: TrainingSet) -> _QueryLists | None:
    """The queries whose labels differ. A row's target is its share of its query's gain, times the query's weight."""
    lists = _QueryLists(
        inputs=training_set.inputs,
        targets=training_set.labels.astype(float),
        queries=training_set.queries,
        fold_groups=training_set.fold_groups,
        repeats=training_set.weights,
    ).where(training_set.weights > 0)
    if not len(lists.targets):
        return None
    lowest_labels = np.minimum.reduceat(lists.targets, lists.starts)
    gains = (lists.targets - lowest_labels[lists.queries]) * lists.repeats
    lists = lists._replace(targets=gains).where(lists.query_sums(gains)[lists.queries] > 0)
    if not len(lists.targets):
        return None
    query_weights = lists.query_sums(lists.repeats) / np.bincount(lists.queries)
    factors = query_weights / query_weights.mean() / lists.query_sums(lists.targets)
    return lists._replace(targets=lists.targets * factors[lists.queries])


def _standardised(lists: _QueryLists) -> tuple[Array, Array, Array]:
    """The inputs centred within each query and scaled, each input's scale, and the mean that fills its gaps."""
    repeats = lists.repeats
    is_finite = np.isfinite(lists.inputs)
    fillers = repeats @ np.where(is_finite, lists.inputs, 0) / np.maximum(repeats @ is_finite, repeats.min())
    centred = np.where(is_finite, lists.inputs, fillers)
    query_means = lists.query_sums(centred * repeats[:, None]) / lists.query_sums(repeats)[:, None]
    centred -= query_means[lists.queries]
    # An input that seldom varies within queries must not be scaled up into a strong one. So no scaled value exceeds
    # 10, and an input that varies only by rounding gets the scale 0.
    deviations = np.sqrt(repeats @ centred**2 / repeats.sum())
    spreads = np.maximum(deviations, np.abs(centred).max(axis=0) / 10)
    scales = np.divide(1, spreads, out=np.zeros_like(spreads), where=spreads > 1e-9 * np.abs(fillers))
    return centred * scales, scales, fillers


def _choose_penalty(lists: _QueryLists) -> float:
    """The penalty with the lowest held-out loss, or the strongest if there are too few queries to tell."""
    stride = min(len(lists.queries) // _ROWS_FOR_PENALTY, lists.fold_groups.max() // _QUERIES_FOR_PENALTY) + 1
    sample = lists.where(lists.fold_groups % stride == 0)
    n_groups = sample.fold_groups.max() + 1
    if n_groups < _INNER_FOLDS:
        return _PENALTIES[0]
    fold_of_row = sample.fold_groups % _INNER_FOLDS
    losses = np.zeros(len(_PENALTIES))
    for fold in range(_INNER_FOLDS):
        training = sample.where(fold_of_row != fold)
        held_out = sample.where(fold_of_row == fold)
        losses += [held_out.cross_entropy(_fit_weights(training, penalty)) for penalty in _PENALTIES]
    return _PENALTIES[losses.argmin()]


def _fit_weights(lists: _QueryLists, penalty: float) -> Array:
    """Newton's method with step halving. The first weight is pulled towards 1, and always by the weakest penalty."""
    n_inputs = lists.inputs.shape[1]
    prior = np.zeros(n_inputs)
    prior[0] = 1
    penalties = np.full(n_inputs, penalty)
    penalties[0] = _PENALTIES[-1]

    def objective(weights: Array) -> float:
        return lists.cross_entropy(weights) + penalties @ (weights - prior) ** 2 / 2

    query_weights = lists.query_sums(lists.targets)
    weights = prior
    for _ in range(_MAX_NEWTON_STEPS):
        predicted = np.exp(lists.log_softmax(weights)) * query_weights[lists.queries]
        gradient = (predicted - lists.targets) @ lists.inputs + penalties * (weights - prior)
        # The loss's Hessian is the weighted sum, over queries, of the inputs' covariance under the softmax.
        weighted_inputs = lists.inputs * predicted[:, None]
        means = lists.query_sums(weighted_inputs) / np.sqrt(query_weights)[:, None]
        hessian = weighted_inputs.T @ lists.inputs - means.T @ means + np.diag(penalties)
        step = np.linalg.solve(hessian, gradient)
        if gradient @ step < _NEWTON_TOLERANCE:
            break
        current = objective(weights)
        while objective(weights - step) > current:
            step /= 2
        weights = weights - step
    return weights


# LambdaMART.


class TreeEnsemble:
    """A fitted ensemble, from LightGBM's text format. Its score is added to the first input times `base_weight`.

    LightGBM would read NaN as 0 in an input that was never missing in training. So `fillers` has the mean of each such
    input, to use in place of NaN, and None for the other inputs.
    """

    def __init__(self, text: str, n_threads: int, fillers: list[float | None] | None, base_weight: float) -> None:
        self._text = text
        self._n_threads = n_threads
        self._fillers = fillers
        self._base_weight = base_weight
        self._booster = _on_new_thread(import_extra("lightgbm", "rank").Booster, model_str=text)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled booster would be parsed on the thread that receives it, which could hang after a fork."""
        return TreeEnsemble, (self._text, self._n_threads, self._fillers, self._base_weight)

    def predict(self, inputs: Array) -> Array:
        if not len(inputs):
            return np.empty(0)
        return self._run_booster(inputs) + self._base_weight * inputs[:, 0]

    def contributions(self, inputs: Array) -> Array:
        """SHAP values: a column for each input, and a last one for the mean score."""
        if not len(inputs):
            return np.empty((0, inputs.shape[1] + 1))
        contributions = self._run_booster(inputs, pred_contrib=True)
        contributions[:, 0] += self._base_weight * inputs[:, 0]
        return contributions

    def to_save(self) -> dict[str, Any]:
        checksum = zlib.crc32(self._text.encode())
        return {"trees": self._text, "crc32": checksum, "fillers": self._fillers, "start_weight": self._base_weight}

    @classmethod
    def from_saved(cls, learned: dict[str, Any], n_threads: int) -> "TreeEnsemble":
        """The checksum is needed because LightGBM's parser can crash on a text that was cut or edited."""
        if zlib.crc32(learned["trees"].encode()) != learned["crc32"]:
            raise ValueError(
                "The text of the learned trees has been altered. Use the original, or fit the model again."
            )
        return cls(learned["trees"], n_threads, fillers=learned["fillers"], base_weight=float(learned["start_weight"]))

    def _run_booster(self, inputs: Array, **options: Any) -> Array:
        if self._fillers is not None:
            inputs = np.where(np.isnan(inputs), np.array(self._fillers, float), inputs)
        return _on_new_thread(self._booster.predict, inputs, num_threads=self._n_threads, **options)


def fit_trees(training_set: TrainingSet, n_threads: int) -> TreeEnsemble | None:
    """Boost from a linear fit of the first input alone. Gives None if there is too little data to grow a tree."""
    base_model = fit_linear(training_set._replace(inputs=training_set.inputs[:, :1]))
    base_weight = 0.0 if base_model is None else float(base_model.weights[0])
    lightgbm = import_extra("lightgbm", "rank")
    inputs, labels, queries, _, weights = training_set.take(training_set.weights > 0)
    if not labels.any():
        return None

    settings = {
        "objective": "lambdarank",
        "label_gain": list(range(labels.max() + 1)),
        "num_threads": n_threads,
        **_TREE_SETTINGS,
        **_REPEATABLE_AND_QUIET,
    }
    groups = _lightgbm_groups(queries)
    order = np.argsort(groups, kind="stable")
    dataset = lightgbm.Dataset(
        inputs[order],
        labels[order],
        group=np.bincount(groups),
        weight=weights[order] / weights.mean(),
        init_score=base_weight * inputs[order, 0],
        params=settings,
    )
    # As in `_on_new_thread`, but all calls share one thread, because LightGBM keeps its log level for each thread.
    with ThreadPoolExecutor(1) as pool:
        booster = pool.submit(lightgbm.Booster, settings, dataset).result()
        for _ in range(_N_TREES):  # One tree at a time, so that Ctrl-C can interrupt.
            pool.submit(booster.update).result()
        text = pool.submit(booster.model_to_string).result()
    if not booster.feature_importance().any():
        return None
    fillers = [mean if math.isfinite(mean) else None for mean in inputs.mean(axis=0).tolist()]
    return TreeEnsemble(text, n_threads, fillers=fillers, base_weight=base_weight)


def _lightgbm_groups(queries: Array) -> Array:
    """Each row's group. A query is one group, unless it is too long: its rows are then dealt in turn to several."""
    queries = pd.factorize(queries)[0]
    sizes = np.bincount(queries)
    n_groups = (sizes + _MAX_GROUP_SIZE - 1) // _MAX_GROUP_SIZE
    return offsets_of(n_groups)[queries] + ranks(offsets_of(sizes)) % n_groups[queries]


def _on_new_thread(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """GNU OpenMP keeps workers for each calling thread. A fork loses those workers, so an old thread would hang."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments, **options).result()
