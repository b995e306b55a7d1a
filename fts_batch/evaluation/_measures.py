"""ir-measures on numbered queries and documents."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from fts_batch._arrays import offsets_of, sorted_distinct
from fts_batch._runtime import Array, import_extra
from fts_batch.evaluation._judgments import HIGHEST_LABEL, Judgments

_LARGEST_CUTOFF = 2**31 - 1
_HIGHEST_EXPONENT = 4  # gdeval's limit.
_NO_DOCUMENT = -1


class Judge:
    """Measures rankings for each judged query, by one measure.

    Measures that share an evaluator in ir-measures take on each other's `gains` and `judged_only`, so each has its own.
    """

    def __init__(self, judgments: Judgments, name: Any) -> None:
        library = import_extra("ir_measures", "eval")
        self._name, measure = str(name), _parse(library, name)
        self._aggregator, self.queries = measure.aggregator, sorted_distinct(judgments.queries)
        # Under `judged_only`, the cutoff counts judged documents, which may stand at any depth.
        self.depth = None if measure.params.get("judged_only") else measure.params.get("cutoff")
        measure, labels = _regraded(measure, judgments.labels)
        if (measure.NAME == "ERR" or measure.params.get("dcg") == "exp-log2") and labels.max() > _HIGHEST_EXPONENT:
            raise ValueError(
                f"{name} takes labels up to {_HIGHEST_EXPONENT}; qrels has {labels.max()}. Regrade them, or use nDCG."
            )
        qrels = _nested(judgments.queries, judgments.docs, labels)
        for of_query in qrels.values():
            if max(of_query.values()) < 0:  # trec_eval sizes an array by the highest label, and would crash.
                of_query[str(_NO_DOCUMENT)] = 0
        try:
            self._evaluator = library.evaluator([measure], qrels)
        except ValueError as error:
            raise ValueError(
                f"No installed provider of ir-measures computes {name}. Install one, or choose another measure. "
                + " ".join(str(error).split())
            ) from None

    def __call__(self, queries: Array, docs: Array, places: Array) -> Array:
        """A value for each of `self.queries`: 0 if it has no results, and NaN if the measure leaves it out."""
        kept = np.isin(queries, self.queries) & (places <= (self.depth or np.inf))
        scores = places[kept].max(initial=0) + 1.0 - places[kept]  # Above 0, which Compat gives to unranked documents.
        values = np.full(self.queries[-1] + 1, np.nan)
        try:
            for metric in self._evaluator.iter_calc(_nested(queries[kept], docs[kept], scores)):
                values[int(metric.query_id)] = metric.value
        except ZeroDivisionError:
            raise ValueError(
                f"{self._name} is undefined for a query whose results are all relevant. Choose another measure."
            ) from None
        return values[self.queries]

    def overall(self, values: Array) -> float:
        """The measure's own aggregate: a mean, or for counts a sum. Sorting makes it the same in any order."""
        aggregator = self._aggregator()
        for value in np.sort(values[~np.isnan(values)]).tolist():
            aggregator.add(value)
        return float(aggregator.result())


def measure_names(measures: Any) -> list[Any]:
    names = list(measures) if isinstance(measures, Iterable) and not isinstance(measures, str) else [measures]
    if not names:
        raise ValueError('measures must name at least one measure, such as "nDCG@10".')
    return names


def _parse(library: Any, name: Any) -> Any:
    try:
        measure = library.parse_measure(name)
        measure.validate_params()
        is_valid = all(1 <= measure.params.get(parameter, 1) <= _LARGEST_CUTOFF for parameter in ("cutoff", "rel"))
    except (NameError, ValueError, TypeError, AssertionError, KeyError):
        is_valid = False
    if not is_valid:
        raise ValueError(
            f"The measure {name!r:.80} is unknown or lacks a valid cutoff. Try nDCG@10, AP, RR@10, P@5, R@100."
        )
    if not all(gain % 1 == 0 and abs(gain) <= HIGHEST_LABEL for gain in measure.params.get("gains", {}).values()):
        raise ValueError(f"The gains of {name!r:.80} must be whole numbers up to {HIGHEST_LABEL:,}. Scale them.")
    return measure


def _regraded(measure: Any, labels: Array) -> tuple[Any, Array]:
    """The same measure with `gains` and `rel` worked into the labels: trec_eval trusts both to fit its arrays."""
    params = dict(measure.params)
    if gains := params.pop("gains", None):
        labels = pd.Series(labels).map(gains).fillna(pd.Series(labels)).to_numpy(np.int64)
    if "rel" in params:
        labels, params["rel"] = np.where(labels < 0, labels, labels >= params["rel"]), 1
    return type(measure)(**params), labels


def _nested(queries: Array, docs: Array, values: Array) -> dict[str, dict[str, Any]]:
    order, sizes = np.argsort(queries, kind="stable"), np.bincount(queries)
    names, items, offsets = list(map(str, docs[order].tolist())), values[order].tolist(), offsets_of(sizes).tolist()
    return {
        str(query): dict(zip(names[start:end], items[start:end], strict=True))
        for query, (start, end) in enumerate(itertools.pairwise(offsets))
        if end > start
    }
