"""A linear ranker that falls back on its first input when the judgments say little.

It minimises the cross-entropy between each query's softmax of scores and its shares of the gain (ListNet; Cao et
al., 2007). Every weight but the first is penalised, by an amount that is chosen by cross-validation over queries.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fts_batch._runtime import Array

_PENALTIES = (1000.0, 100.0, 10.0, 1.0)
_INNER_FOLDS = 5
_MOST_STEPS = 30
# With more rows than this the penalty hardly matters, so it is chosen on a sample of the queries.
_ROWS_FOR_PENALTY = 1 << 15


class Linear(NamedTuple):
    """`weights` apply to the inputs as they are. An input that is not finite is taken to be its `filler`."""

    weights: Array
    fillers: Array

    def predict(self, inputs: Array) -> Array:
        """Column by column, since BLAS would make a row's score depend on the batch."""
        return sum(self._terms(inputs), np.zeros(len(inputs)))

    def contributions(self, inputs: Array) -> Array:
        """A column for each input, and a last one for the constant, which is 0."""
        return np.column_stack([*self._terms(inputs), np.zeros(len(inputs))])

    def _terms(self, inputs: Array) -> Iterator[Array]:
        for values, weight, filler in zip(inputs.T, self.weights, self.fillers, strict=True):
            yield weight * np.where(np.isfinite(values), values, filler)

    def to_save(self) -> dict[str, Any]:
        return {name: values.tolist() for name, values in self._asdict().items()}


class _Lists(NamedTuple):
    """Rows sorted by query. `targets` sum to each one's weight. A row stands for `repeats` equal ones."""

    inputs: Array
    targets: Array
    queries: Array
    repeats: Array

    def where(self, kept: Array) -> "_Lists":
        return _Lists(self.inputs[kept], self.targets[kept], pd.factorize(self.queries[kept])[0], self.repeats[kept])

    def merged(self) -> "_Lists":
        """A log has the same pair many times, and they stand side by side."""
        is_new = (np.diff(self.queries) != 0) | (self.inputs[1:] != self.inputs[:-1]).any(axis=1)
        starts = np.flatnonzero(np.append(True, is_new))
        targets, repeats = (np.add.reduceat(values, starts) for values in (self.targets, self.repeats))
        return _Lists(self.inputs[starts], targets, self.queries[starts], repeats)

    def sums(self, values: Array) -> Array:
        return np.add.reduceat(values, self.starts)

    @property
    def starts(self) -> Array:
        return np.flatnonzero(np.diff(self.queries, prepend=-1))

    def log_chances(self, weights: Array) -> Array:
        scores = self.inputs @ weights + np.log(self.repeats)
        scores -= np.maximum.reduceat(scores, self.starts)[self.queries]
        return scores - np.log(self.sums(np.exp(scores)))[self.queries]

    def loss(self, weights: Array) -> float:
        return float(-self.targets @ self.log_chances(weights))


def fit_linear(inputs: Array, labels: Array, queries: Array, weights: Array) -> Linear | None:
    """Rows must be sorted by query. Gives None if no query has two different labels.

    A weight repeats a row within its query, and the query counts by the mean of its weights.
    """
    lists = _Lists(inputs, labels.astype(float), queries, weights).where(weights > 0)
    if len(lists.targets):
        gains = (lists.targets - np.minimum.reduceat(lists.targets, lists.starts)[lists.queries]) * lists.repeats
        lists = lists._replace(targets=gains).where(lists.sums(gains)[lists.queries] > 0)
    if not len(lists.targets):
        return None
    of_queries = lists.sums(lists.repeats) / np.bincount(lists.queries)
    targets = lists.targets * (of_queries / of_queries.mean() / lists.sums(lists.targets))[lists.queries]
    lists = lists._replace(targets=targets).merged()
    finite, repeats = np.isfinite(lists.inputs), lists.repeats
    fillers = repeats @ np.where(finite, lists.inputs, 0) / np.maximum(repeats @ finite, repeats.min())
    centred = np.where(finite, lists.inputs, fillers)
    centred -= (lists.sums(centred * repeats[:, None]) / lists.sums(repeats)[:, None])[lists.queries]
    # An input that hardly varies within queries must not be blown up into a strong one.
    spreads = np.maximum(np.sqrt(repeats @ centred**2 / repeats.sum()), np.abs(centred).max(axis=0) / 10)
    scales = np.divide(1, spreads, out=np.zeros_like(spreads), where=spreads > 1e-9 * np.abs(fillers))
    lists = lists._replace(inputs=centred * scales)
    return Linear(_newton(lists, _best_penalty(lists)) * scales, fillers)


def _best_penalty(lists: _Lists) -> float:
    lists = lists.where(
        lists.queries % min(len(lists.queries) // _ROWS_FOR_PENALTY + 1, lists.queries[-1] // 100 + 1) == 0
    )
    folds, losses = lists.queries % _INNER_FOLDS, np.zeros(len(_PENALTIES))
    for fold in range(_INNER_FOLDS if lists.queries[-1] + 1 >= _INNER_FOLDS else 0):
        training, held_out = lists.where(folds != fold), lists.where(folds == fold)
        losses += [held_out.loss(_newton(training, penalty)) for penalty in _PENALTIES]
    return _PENALTIES[losses.argmin()]


def _newton(lists: _Lists, penalty: float) -> Array:
    prior, penalties = np.zeros(lists.inputs.shape[1]), np.full(lists.inputs.shape[1], penalty)
    prior[0], penalties[0] = 1, _PENALTIES[-1]

    def objective(weights: Array) -> float:
        return lists.loss(weights) + penalties @ (weights - prior) ** 2 / 2

    weights, of_queries = prior, lists.sums(lists.targets)
    for _ in range(_MOST_STEPS):
        chances = np.exp(lists.log_chances(weights)) * of_queries[lists.queries]
        weighted = lists.inputs * chances[:, None]
        means = lists.sums(weighted) / np.sqrt(of_queries)[:, None]
        gradient = (chances - lists.targets) @ lists.inputs + penalties * (weights - prior)
        step = np.linalg.solve(weighted.T @ lists.inputs - means.T @ means + np.diag(penalties), gradient)
        if gradient @ step < 1e-6:
            break
        current = objective(weights)
        while objective(weights - step) > current:
            step /= 2
        weights = weights - step
    return weights
