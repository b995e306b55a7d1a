"""From a table of features to scores: the fixed rule, the models' inputs, and each feature's part in a score."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fts_batch._runtime import Array
from fts_batch.learning._linear import Linear, fit_linear
from fts_batch.learning._positional import positional_names
from fts_batch.learning._trees import Trees, fit_trees, saved_trees

RULE, BASELINE, RETRIEVER = "title_rule", "baseline", "retriever"
START = "\0start"  # The table's column of the retriever's score. No feature of a user's has this name.
_OF_THE_QUERY = ("query_length", "query_idf")
_ROWS_FOR_IMPORTANCES = 5000


class TrainingSet(NamedTuple):
    """What a model learns from, sorted by `queries`, which are numbered in the order of their ids."""

    inputs: Array
    labels: Array
    queries: Array
    weights: Array

    def take(self, rows: Array) -> "TrainingSet":
        return TrainingSet(*(values[rows] for values in self))


class Ranker(NamedTuple):
    """Scores by the rule until it has a `model`. `features` are in the order that the model knows them."""

    kind: str
    title: str
    fields: list[str]
    features: list[Any]
    is_positional: bool
    # The part that the first input counts towards, which is the retriever's scaled score. Older models start from
    # the rule.
    start: str | None
    model: Linear | Trees | None = None
    importances: list[float] | None = None  # Of `parts`, less the baseline.

    @property
    def parts(self) -> list[Any]:
        """What a model's score is split into."""
        return [*[RETRIEVER] * (self.start == RETRIEVER), RULE, *self.features, BASELINE]

    def scores(self, table: pd.DataFrame) -> Array:
        return self.rule(table) if self.model is None else self.model.predict(self.inputs(table))

    def rule(self, table: pd.DataFrame) -> Array:
        covered = table[f"{self.title}_query_coverage"] * table[f"{self.title}_field_coverage"]
        return table["bm25f"].to_numpy() * (1 + np.square(np.square(covered.to_numpy())))

    def inputs(self, table: pd.DataFrame) -> Array:
        """Any start, the rule's score, and each feature alone and weighted by how name-like the query is.

        BM25 scores are divided by the query's idf, which puts all queries on one scale. Saved models rely on this.
        """
        start = [table[START]] if self.start else []
        table = table[self.features].astype(np.float64).reset_index(drop=True)
        scale = table["query_idf"].mask(table["query_idf"] == 0, 1)
        for name in ("bm25f", *(f"{field}_bm25" for field in self.fields)):
            table[name] /= scale
        lengths = (f"{field}_length" for field in self.fields)
        for name in (*lengths, *(positional_names(self.fields) if self.is_positional else ())):
            table[name] = np.log1p(table[name])
        if self.kind == "lambdamart":
            return np.column_stack([*start, self.rule(table), table])  # Trees find such interactions by themselves.
        shortness = 1 / np.maximum(table["query_length"].to_numpy(), 1)
        values = table.drop(columns=list(_OF_THE_QUERY)).to_numpy()
        return np.column_stack([*start, self.rule(table), values, values * shortness[:, None]])

    @property
    def sources(self) -> list[int]:
        """For each column of `inputs`, the place in `parts` of what it was made from."""
        firsts = [self.parts.index(name) for name in (self.start, RULE) if name]
        places = dict(enumerate(self.features, firsts[-1] + 1))
        if self.kind == "lambdamart":
            return [*firsts, *places]
        return [*firsts, *[place for place, name in places.items() if name not in _OF_THE_QUERY] * 2]

    def fitted(self, training_set: TrainingSet, n_threads: int) -> "Ranker":
        """It has no model if the training set teaches nothing."""
        if self.kind == "linear":
            return self._replace(model=fit_linear(*training_set))
        alone = fit_linear(*training_set._replace(inputs=training_set.inputs[:, :1]))
        return self._replace(model=fit_trees(*training_set, float(alone.weights[0]) if alone else 0.0, n_threads))

    @property
    def learned(self) -> dict[str, Any] | None:
        """The model as plain JSON."""
        if self.model is None:
            return None
        inputs = {"features": self.features, "start": self.start}
        return inputs | {"importances": self.importances} | self.model.to_save()

    def with_learned(self, learned: dict[str, Any], n_threads: int) -> "Ranker":
        features = list(learned["features"])
        if lacking := [name for name in features if name not in self.features]:
            raise ValueError(
                f"The model was fitted with other features: {lacking} cannot be made from the index. Pass the same "
                "fields, and those as scorers= or priors=. To start afresh, pass learned=None."
            )
        if others := [name for name in self.features if name not in features]:
            raise ValueError(
                f"The model was fitted with other features: it lacks {others}. Leave them out, or pass learned=None "
                "and fit again."
            )
        ranker = self._replace(features=features, importances=learned["importances"], start=learned["start"])
        if "trees" not in learned and "weights" not in learned:
            return ranker
        if ("trees" in learned) != (self.kind == "lambdamart"):
            raise ValueError(f"What was learned is not for model={self.kind!r}. Pass learned=None, and fit again.")
        if "trees" in learned:
            return ranker._replace(model=saved_trees(learned, n_threads))
        model = Linear(*(np.array(learned[name], np.float64) for name in Linear._fields))
        if any(values.shape != (len(ranker.sources),) for values in model):
            raise ValueError(f"learned must have {len(ranker.sources)} weights and fillers. Fit the model again.")
        return ranker._replace(model=model)

    def with_importances(self, training_set: TrainingSet) -> "Ranker":
        """Only differences within a query change a ranking. A large training set is sampled, by whole queries."""
        step = len(training_set.queries) // _ROWS_FOR_IMPORTANCES + 1
        has_lesson = pd.Series(training_set.labels).groupby(training_set.queries).transform("nunique").to_numpy() > 1
        sample = training_set.take(
            np.flatnonzero(has_lesson)[pd.factorize(training_set.queries[has_lesson])[0] % step == 0]
        )
        parts = pd.DataFrame(self._contributions(sample.inputs)[:, :-1])
        sizes = (parts - parts.groupby(sample.queries).transform("mean")).abs().sum()
        return self._replace(importances=(sizes / (sizes.sum() or 1)).tolist())

    def explained(self, table: pd.DataFrame) -> pd.DataFrame:
        """``feature``, ``value`` and ``contribution``, indexed by the row's position in `table`."""
        rule = self.rule(table).astype(np.float64)
        if self.model is None:
            names, bm25f = ["bm25f", RULE], table["bm25f"].to_numpy(np.float64)
            values, contributions = np.column_stack([bm25f, rule]), np.column_stack([bm25f, rule - bm25f])
        else:
            names = self.parts[:-1] if self.kind == "linear" else self.parts
            start = [table[START]] if self.start == RETRIEVER else []
            values = np.column_stack([*start, rule, table[self.features], np.full(len(table), np.nan)])[:, : len(names)]
            contributions = self._contributions(self.inputs(table))[:, : len(names)]
        columns = {
            "feature": pd.Index(names).take(np.tile(np.arange(len(names)), len(table))),
            "value": values.ravel(),
            "contribution": contributions.ravel(),
        }
        return pd.DataFrame(columns).set_axis(np.repeat(np.arange(len(table)), len(names)))

    def _contributions(self, inputs: Array) -> Array:
        """Of shape (n_pairs, len(parts))."""
        assert self.model is not None
        result = np.zeros((len(inputs), len(self.parts)))
        for place, values in zip([*self.sources, -1], self.model.contributions(inputs).T, strict=True):
            result[:, place] += values
        return result
