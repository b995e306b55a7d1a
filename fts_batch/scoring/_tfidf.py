"""The cosine of tf-idf vectors, with scikit-learn's smooth idf::

idf(t) = ln((1 + N) / (1 + df(t))) + 1
score  = unit(tf(., q) * idf) . unit(tf(., d) * idf)
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fts_batch._arrays import Rows
from fts_batch._engine import Formula
from fts_batch._queries import QueryUnit
from fts_batch._runtime import Array, check_flag, step
from fts_batch.index import CorpusStats, Index, checked_index
from fts_batch.scoring._lexical import LexicalScorer
from fts_batch.scoring._weighting import Weighting, by_field, row_norms


@step
def _term_weight(tf: float, idf: float, is_sublinear: bool) -> float:
    if is_sublinear and tf != 1:  # Under a small field weight, 1 + ln(tf) alone would be negative.
        tf = max(1 + math.log(tf), min(tf, 1) / 10) if tf > 0.1 else tf / 10
    return tf * idf


@dataclass(frozen=True)
class TfIdfWeighting(Weighting):
    sublinear: bool
    has_unit_rows = True

    def term_statistic(self, terms: Array, stats: CorpusStats) -> Array:
        return np.log((1 + stats.n_docs) / (1 + stats.terms.of(terms, stats.terms.doc_freq))) + 1

    @property
    def formula(self) -> Formula:
        return Formula(_term_weight, self.sublinear)

    def variant_factors(self, term_statistic: Array, of_commonest: Array) -> Array:
        # The floor under 1 + ln(tf) makes the curve convex where tf is under 1, by a factor of 10 at most.
        is_convex = self.sublinear and any(0 < weight < 1 for weight in self.weights.values())
        return super().variant_factors(term_statistic, of_commonest) * (10 if is_convex else 1)

    def query_weights(self, counts: Rows, term_statistic: Array) -> Array:
        weights = counts._replace(data=self.formula.weigh(counts, term_statistic))
        return weights.data / np.repeat(row_norms(weights), np.diff(counts.indptr))


class TfIdf(LexicalScorer):
    """Scores by tf-idf cosine, from 0 to 1. A query's terms that the index lacks still count in its length.

    Parameters
    ----------
    index : Index
    weights : dict, optional
        What each field's counts are multiplied by. A field left out gets 1.
    sublinear : bool
        Take 1 + ln(tf) in place of tf.
    boost, query_unit, dtype, n_jobs, progress
        As for `BM25F`.

    Examples
    --------
    >>> import pandas as pd
    >>> index = Index.build(pd.DataFrame({"text": ["red oak", "red elm"]}), ["text"])
    >>> TfIdf(index).search("red oak").score.round(2).astype(str).tolist()
    ['1.0', '0.34']
    """

    def __init__(
        self,
        index: Index,
        *,
        weights: Mapping[str, float] | None = None,
        sublinear: bool = False,
        boost: Any = None,
        query_unit: QueryUnit = "word",
        dtype: Any = "float32",
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        weights = by_field("weights", weights, checked_index(index).fields, 1.0)
        super().__init__(
            index,
            TfIdfWeighting(weights, check_flag("sublinear", sublinear)),
            boost,
            query_unit,
            dtype,
            n_jobs,
            progress,
        )
