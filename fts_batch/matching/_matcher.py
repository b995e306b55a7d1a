"""Matching that learns from labelled pairs: a logistic regression over `match`'s best candidates."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from fts_batch._arrays import best_of, pair_keys, places_in, ranks, row_numbers, sorted_distinct, split_keys
from fts_batch._runtime import Array, Immutable, flag, number, require_memory, thread_count, whole_number
from fts_batch._storage import PathLike, Saved, load, save
from fts_batch._tables import Columns, accepts_tables, column, column_names, takable
from fts_batch.index import field_names
from fts_batch.matching._join import Join, On, as_cosines
from fts_batch.matching._labels import fingerprints, labelled_pairs
from fts_batch.matching._likeness import TEXT, kind_of_column, likeness, margins
from fts_batch.matching._match import as_table, best_matches, taken_once
from fts_batch.scoring import by_field

MATCHER = "Matcher"
# A pair that has beaten its rivals is right more often than its probability alone says.
_MIN_SCORE = 0.25
_REGULARISATION = 0.3
# The first features are the cosine and its margins. They are penalised less, so few labels leave it near `match`.
_OF_MATCH, _TRUST = 3, 2


class _Model(NamedTuple):
    kinds: list[str]  # Of the columns.
    fillers: list[float]  # For each feature, what stands for a missing value.
    weights: list[float]
    bias: float

    def chances(self, features: list[Array]) -> Array:
        logits = np.full(len(features[0]), self.bias)
        for values, filler, weight in zip(features, self.fillers, self.weights, strict=True):
            logits += weight * np.where(np.isnan(values), filler, values)
        return expit(logits).astype(np.float32)


class Matcher(Immutable):
    """Learns which rows of two tables are the same thing, from a hundred or two labelled pairs.

    Parameters
    ----------
    on : str, list or dict
        The text columns by which `match` finds the candidates.
    compare : str or list of str, optional
        More columns of text, numbers or dates, which help to judge them. They may have missing values.
    k : int
        The number of candidates for each left row. No other pair can be a match.
    within, n_jobs, progress
        As for `match`.
    """

    def __init__(
        self,
        on: On,
        *,
        compare: Columns = None,
        k: int = 10,
        within: Columns = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        weights = on if isinstance(on, Mapping) else None
        self.on = by_field("on", weights, field_names(list(weights) if weights else on, "on"), 1.0)
        if compare is True or within is True:
            raise TypeError('compare and within must name their columns, as in ["price"].')
        self.compare = [name for name in column_names(compare, (), "compare") if name not in self.on]
        self.k, self.within = whole_number("k", k), column_names(within, (), "within")
        thread_count(n_jobs)
        self.n_jobs, self.progress = n_jobs, progress
        self._model: _Model | None = None
        self._labelled: Array = np.empty(0, np.uint64)

    @accepts_tables
    def suggest(self, left: pd.DataFrame, right: pd.DataFrame, n: int = 50) -> pd.DataFrame:
        """Up to `n` pairs to label next: ``left``, ``right``, ``score``, and their columns side by side.

        Before `fit`, they range from likely to unlikely. After it, they are the most doubtful that it has not seen.
        """
        n, tables = whole_number("n", n), {"left": left, "right": right}
        lefts, rights, scores, places = self._candidates(tables)
        if self._model is None:
            pool = np.flatnonzero(places <= max(2, -(-n // max(len(left), 1))))
            pool = pool[np.argsort(-scores[pool], kind="stable")]
            chosen = pool[np.linspace(0, len(pool) - 1, min(n, len(pool))).round().astype(int)]
        else:
            scores = self._model.chances(self._features(tables, self._model.kinds, lefts, rights, scores))
            doubtful = np.argsort(np.abs(scores - 0.5), kind="stable")[: n + len(self._labelled)]
            is_new = ~np.isin(fingerprints(tables, lefts[doubtful], rights[doubtful]), self._labelled)
            chosen = doubtful[is_new][:n]
        sides = {"left": left.iloc[:0], "right": right.iloc[:0]}
        for (side, frame), rows in zip(tables.items(), (lefts, rights), strict=True):
            for name in (*self.on, *self.compare):
                column(frame, name, side, "on or compare")
            sides[side] = takable(frame[[*self.on, *self.compare]]).iloc[rows[chosen]]
        pairs = {side: rows.index.to_flat_index() for side, rows in sides.items()} | {"score": scores[chosen]}
        cells = {
            f"{side}_{name}": rows[name].array for name in (*self.on, *self.compare) for side, rows in sides.items()
        }
        return pd.DataFrame(pairs | cells)

    @accepts_tables
    def fit(self, left: pd.DataFrame, right: pd.DataFrame, labels: pd.DataFrame) -> "Matcher":
        """Learn afresh from `labels`: the index labels ``left`` and ``right``, and a ``label`` of 1 or 0.

        A row with no label is passed over.
        """
        from sklearn.linear_model import LogisticRegression

        tables = {"left": left, "right": right}
        kinds = [TEXT] * len(self.on) + [kind_of_column(tables, name) for name in self.compare]
        lefts, rights, scores, _ = self._candidates(tables)
        keys, truth = labelled_pairs(tables, labels, next(iter(self.on)))
        # A labelled pair may be no candidate. Its score is then taken to be that of its row's last one.
        others = keys[places_in(found := pair_keys(lefts, rights), keys) < 0]
        last = np.ones(len(left), scores.dtype) * np.isin(np.arange(len(left)), lefts)
        np.minimum.at(last, lefts, scores)
        rows, pairs = places_in(np.append(found, others), keys), split_keys(np.append(found, others))
        features = self._features(tables, kinds, *pairs, np.append(scores, last[split_keys(others)[0]]))
        summary = pd.DataFrame(dict(enumerate(features)), copy=False).agg(["mean", "std"]).fillna(0).astype(float)
        fillers, scales = summary.loc["mean"].to_numpy(), 1 / np.maximum(summary.loc["std"].to_numpy(), 0.05)
        scales[:_OF_MATCH] *= _TRUST
        inputs = np.nan_to_num((np.column_stack([values[rows] for values in features]) - fillers) * scales)
        fitted = LogisticRegression(C=_REGULARISATION, solver="newton-cholesky").fit(inputs, truth)
        weights = fitted.coef_[0] * scales
        self._model = _Model(kinds, fillers.tolist(), weights.tolist(), float(fitted.intercept_[0] - weights @ fillers))
        self._labelled = sorted_distinct(fingerprints(tables, *split_keys(keys)))
        return self

    @accepts_tables
    def match(
        self,
        left: pd.DataFrame,
        right: pd.DataFrame,
        *,
        k: int = 1,
        one_to_one: bool = False,
        min_score: float | None = None,
    ) -> pd.DataFrame:
        """As `fts_batch.match`, but the score is a probability, and `min_score` defaults to 0.25."""
        least = _MIN_SCORE if min_score is None else number("min_score", min_score, high=1)
        if whole_number("k", k) > 1 and flag("one_to_one", one_to_one):
            raise ValueError(f"one_to_one gives each row one match at most, so k cannot be {k}. Leave k out.")
        model, tables = self._fitted(), {"left": left, "right": right}
        lefts, rights, scores, _ = self._candidates(tables)
        chances = model.chances(self._features(tables, model.kinds, lefts, rights, scores))
        kept = np.flatnonzero(chances >= least)
        if flag("one_to_one", one_to_one):
            kept = kept[taken_once(lefts[kept], rights[kept], chances[kept])]
        return as_table(left, right, best_of(lefts[kept], rights[kept], chances[kept], len(left), min(k, self.k)))

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the settings and what was learned to a folder."""
        settings = {"on": list(self.on.items()), "compare": self.compare, "k": self.k, "within": self.within}
        settings["model"] = self._model and self._model._asdict()
        save(path, MATCHER, settings, {"labelled": self._labelled}, flag("overwrite", overwrite))

    @classmethod
    def load(cls, path: PathLike, *, n_jobs: int | None = None, progress: bool | None = None) -> "Matcher":
        """Open a saved matcher, for tables like those that it learned from."""

        def restore(saved: Saved) -> Matcher:
            settings = dict(saved.settings)
            model, on = settings.pop("model"), dict(settings.pop("on"))
            matcher = cls(on, **settings, n_jobs=n_jobs, progress=progress)
            vars(matcher).update(_model=model and _Model(**model), _labelled=saved.numbers("labelled"))
            return matcher

        return load(path, MATCHER, restore, mmap=False)

    def __repr__(self) -> str:
        return f"Matcher({self.on}, compare={self.compare}, k={self.k}, within={self.within})"

    def _fitted(self) -> _Model:
        if self._model is None:
            raise ValueError("This Matcher is not fitted. Label the pairs that suggest gives, and call fit.")
        return self._model

    def _candidates(self, tables: dict[str, pd.DataFrame]) -> tuple[Array, Array, Array, Array]:
        """Each one's rows, its cosine, and its rank for its left row."""
        hits = best_matches(Join(tables, self.on, 0, self.within, None, self.n_jobs, self.progress), self.k)
        return row_numbers(hits.indptr), hits.docs.astype(np.int64), as_cosines(hits.scores), ranks(hits.indptr)

    def _features(
        self, tables: dict[str, pd.DataFrame], kinds: list[str], lefts: Array, rights: Array, scores: Array
    ) -> list[Array]:
        """Saved models rely on their order."""
        require_memory(len(lefts) * 40 * (len(kinds) + 1), "The candidates' features", "Lower k, or match in parts.")
        # In a small left table a pair has no rival for its right row, and that must not count in its favour.
        features = [scores, margins(lefts, scores), np.minimum(margins(rights, scores), 0)]
        for name, kind in zip([*self.on, *self.compare], kinds, strict=True):
            features += [
                values.astype(np.float32) for _, values in likeness(tables, name, kind, lefts, rights, self.n_jobs)
            ]
        return features
