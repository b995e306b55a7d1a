"""From a table of features to scores: the title rule, a model's inputs, and each feature's contribution to a score.

A model's inputs are made from the features, and one feature may give two inputs. The first input is the base score,
which is the retriever's score on one scale for all queries.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fts_batch._runtime import Array
from fts_batch.learning._lexical import QUERY_FEATURES, positional_names
from fts_batch.learning._models import LinearModel, TrainingSet, TreeEnsemble, fit_linear, fit_trees

# What an explanation lists beside the features.
RETRIEVER = "retriever"
_TITLE_RULE = "title_rule"
_BASELINE = "baseline"
# The column of a feature table that holds the base score. No feature of a user's has this name.
BASE_SCORE = "\0base_score"

_ROWS_FOR_IMPORTANCES = 5000


class Ranker(NamedTuple):
    """Scores by the title rule until it has a `model`."""

    kind: str  # "linear" or "lambdamart".
    title: str  # The field that the title rule reads.
    fields: list[str]
    features: list[Any]  # In the order that the model knows them.
    is_positional: bool
    # The contributor that the base score counts towards: "bm25f" or `RETRIEVER`. It is None for a model that was saved
    # with no base score, whose first input is the title rule.
    base: str | None
    model: LinearModel | TreeEnsemble | None = None
    importances: list[float] | None = None  # For each of `contributors` but the baseline.

    # Scoring.

    def scores(self, table: pd.DataFrame) -> Array:
        if self.model is None:
            return self._title_rule(table)
        return self.model.predict(self.inputs(table))

    def inputs(self, table: pd.DataFrame) -> Array:
        """The model's inputs, of shape (n_pairs, n_inputs). Saved models rely on exactly these columns.

        They are the base score, the title rule's score and the scaled features. The linear model also gets each feature
        divided by the query's length, so that it can rank for short, name-like queries in another way than for long
        ones. Trees find such interactions by themselves.
        """
        scaled = self._scaled_features(table)
        columns = [table[BASE_SCORE]] if self.base else []
        columns.append(self._title_rule(scaled))
        if self.kind == "lambdamart":
            return np.column_stack([*columns, scaled])
        inverse_length = 1 / np.maximum(scaled["query_length"].to_numpy(), 1)
        values = scaled.drop(columns=list(QUERY_FEATURES)).to_numpy()  # These alone cannot reorder a query's pairs.
        return np.column_stack([*columns, values, values * inverse_length[:, None]])

    def _title_rule(self, table: pd.DataFrame) -> Array:
        coverage = table[f"{self.title}_query_coverage"] * table[f"{self.title}_field_coverage"]
        return table["bm25f"].to_numpy() * (1 + np.square(np.square(coverage.to_numpy())))

    def _scaled_features(self, table: pd.DataFrame) -> pd.DataFrame:
        """BM25 scores are divided by the query's idf, which puts all queries on one scale. Counts become logarithms."""
        scaled = table[self.features].astype(np.float64).reset_index(drop=True)
        idf = scaled["query_idf"].mask(scaled["query_idf"] == 0, 1)
        for name in ("bm25f", *(f"{field}_bm25" for field in self.fields)):
            scaled[name] /= idf
        counts = [f"{field}_length" for field in self.fields]
        if self.is_positional:
            counts += positional_names(self.fields)
        for name in counts:
            scaled[name] = np.log1p(scaled[name])
        return scaled

    # Fitting.

    def fitted(self, training_set: TrainingSet, n_threads: int) -> "Ranker":
        """A ranker with a new model, or with none if there is nothing to learn from the training set."""
        if self.kind == "linear":
            return self._replace(model=fit_linear(training_set))
        return self._replace(model=fit_trees(training_set, n_threads))

    def with_importances(self, training_set: TrainingSet) -> "Ranker":
        """A contributor's importance is how much it varies within queries, since only that changes a ranking.

        It is measured on the queries whose labels differ. A large training set is sampled, by whole queries.
        """
        n_labels = pd.Series(training_set.labels).groupby(training_set.queries).transform("nunique").to_numpy()
        rows = np.flatnonzero(n_labels > 1)
        queries = pd.factorize(training_set.queries[rows])[0]
        stride = len(training_set.queries) // _ROWS_FOR_IMPORTANCES + 1
        sample = training_set.take(rows[queries % stride == 0])

        contributions = pd.DataFrame(self._contributions(sample.inputs)[:, :-1])
        query_means = contributions.groupby(sample.queries).transform("mean")
        deviations = (contributions - query_means).abs().sum()
        return self._replace(importances=(deviations / (deviations.sum() or 1)).tolist())

    # Explaining.

    @property
    def contributors(self) -> list[Any]:
        """The names of the parts that a model's score is split into. The baseline is the last."""
        retriever = [RETRIEVER] if self.base == RETRIEVER else []
        return [*retriever, _TITLE_RULE, *self.features, _BASELINE]

    def explain(self, table: pd.DataFrame) -> pd.DataFrame:
        """``feature``, ``value`` and ``contribution``, indexed by the row's position in `table`."""
        rule = self._title_rule(table).astype(np.float64)
        if self.model is None:
            bm25f = table["bm25f"].to_numpy(np.float64)
            names = ["bm25f", _TITLE_RULE]
            values = np.column_stack([bm25f, rule])
            contributions = np.column_stack([bm25f, rule - bm25f])
        else:
            retriever = [table[BASE_SCORE]] if self.base == RETRIEVER else []
            names = self.contributors
            values = np.column_stack([*retriever, rule, table[self.features], np.full(len(table), np.nan)])
            contributions = self._contributions(self.inputs(table))
            if self.kind == "linear":  # Its baseline is always 0, so it is left out.
                names = names[:-1]
                values = values[:, :-1]
                contributions = contributions[:, :-1]
        columns = {
            "feature": pd.Index(names).take(np.tile(np.arange(len(names)), len(table))),
            "value": values.ravel(),
            "contribution": contributions.ravel(),
        }
        return pd.DataFrame(columns).set_axis(np.repeat(np.arange(len(table)), len(names)))

    def _contributions(self, inputs: Array) -> Array:
        """The contributions of the model's inputs, summed by contributor. The shape is (n_pairs, n_contributors)."""
        assert self.model is not None
        n_contributors = len(self.contributors)
        places = [*self._contributor_of_input(), n_contributors - 1]
        result = np.zeros((len(inputs), n_contributors))
        for place, values in zip(places, self.model.contributions(inputs).T, strict=True):
            result[:, place] += values
        return result

    def _contributor_of_input(self) -> list[int]:
        """For each column of `inputs`, the place in `contributors` of what the column was made from."""
        base = [self.contributors.index(self.base)] if self.base else []
        rule = self.contributors.index(_TITLE_RULE)
        features = list(enumerate(self.features, rule + 1))
        if self.kind == "lambdamart":
            return [*base, rule, *(place for place, _ in features)]
        of_pairs = [place for place, name in features if name not in QUERY_FEATURES]
        return [*base, rule, *of_pairs, *of_pairs]

    # Saving.

    @property
    def learned(self) -> dict[str, Any] | None:
        """The model as plain JSON."""
        if self.model is None:
            return None
        return {"features": self.features, "start": self.base, "importances": self.importances} | self.model.to_save()

    def with_learned(self, learned: dict[str, Any], n_threads: int) -> "Ranker":
        """The reverse of `learned`. This ranker must have the same features, in any order."""
        features = list(learned["features"])
        self._require_same_features(features)
        ranker = self._replace(features=features, importances=learned["importances"], base=learned["start"])
        if not has_model(learned):
            return ranker
        has_trees = "trees" in learned
        if has_trees != (self.kind == "lambdamart"):
            raise ValueError(f"What was learned is not for model={self.kind!r}. Pass learned=None, and fit again.")
        if has_trees:
            return ranker._replace(model=TreeEnsemble.from_saved(learned, n_threads))
        return ranker._replace(model=LinearModel.from_saved(learned, ranker.n_inputs))

    @property
    def n_inputs(self) -> int:
        return len(self._contributor_of_input())

    def _require_same_features(self, learned_features: list[Any]) -> None:
        missing = [name for name in learned_features if name not in self.features]
        if missing:
            raise ValueError(
                f"The model was fitted with other features: {missing} cannot be made from the index. Pass the same "
                "fields, and those as scorers= or priors=. To start afresh, pass learned=None."
            )
        unknown = [name for name in self.features if name not in learned_features]
        if unknown:
            raise ValueError(
                f"The model was fitted with other features: it lacks {unknown}. Leave them out, or pass learned=None "
                "and fit again."
            )


def has_model(learned: dict[str, Any] | None) -> bool:
    """Whether `learned` holds a model. It may list only the features, for a re-ranker that was never fitted."""
    return learned is not None and ("weights" in learned or "trees" in learned)
