"""Query likelihood with Dirichlet smoothing. With p(t) the term's share of the corpus::

score = sum over the query's indexed terms of  ln(1 + tf(t, d) / (mu p(t))) + ln(mu / (length(d) + mu))
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from fts_batch._arrays import Rows
from fts_batch._engine import Formula
from fts_batch._queries import QueryUnit
from fts_batch._runtime import Array, check_choice, check_number, step
from fts_batch.index import CorpusStats, Index, checked_index
from fts_batch.scoring._lexical import LexicalScorer
from fts_batch.scoring._weighting import Weighting, by_field


@step
def _term_weight(tf: float, inverse_share: float, mu: float) -> float:
    return math.log1p(tf * inverse_share / mu)


@dataclass(frozen=True)
class DirichletWeighting(Weighting):
    mu: float
    is_logarithm = True
    tuned: ClassVar = {"mu": 20.0}

    def term_statistic(self, terms: Array, stats: CorpusStats) -> Array:
        """1 / p(t), or 0 for a term that the corpus lacks."""
        totals = {field: stats.terms.totals(field) for field in self.weights}
        of_term = sum(weight * stats.terms.of(terms, totals[field]) for field, weight in self.weights.items())
        everything = sum(weight * totals[field].sum() for field, weight in self.weights.items())
        return np.divide(everything, of_term, out=np.zeros(len(terms)), where=of_term > 0)

    @property
    def formula(self) -> Formula:
        return Formula(_term_weight, self.mu)

    def query_weights(self, counts: Rows, term_statistic: Array) -> Array:
        return counts.data * (term_statistic[counts.indices] > 0)

    def variant_factors(self, term_statistic: Array, of_commonest: Array) -> Array:
        return np.maximum(super().variant_factors(term_statistic, of_commonest), 1)

    def document_offsets(self, lengths: Mapping[str, Array]) -> Array:
        length = sum(weight * lengths[field] for field, weight in self.weights.items())
        return np.log(self.mu / (length + self.mu))


class QueryLikelihood(LexicalScorer):
    """Scores by how likely a document's smoothed words make the query. A score may be negative.

    `search` returns the documents that hold a query term.

    Parameters
    ----------
    index : Index
    weights : dict, optional
        What each field's counts and length are multiplied by. A field left out gets 1.
    mu : float
        How many words of the whole corpus are mixed into each document.
    negative_scores : {"divide", "multiply"}
        What a boost does to a negative score. By dividing it, a higher boost always gives a higher score. With
        "multiply", a document whose boost is 0 is no hit.
    boost, query_unit, dtype, n_jobs, progress
        As for `BM25F`.

    Examples
    --------
    >>> import pandas as pd
    >>> index = Index.build(pd.DataFrame({"text": ["oak elm elm", "oak oak", "ash"]}), ["text"])
    >>> QueryLikelihood(index, mu=10).search("oak").docno.tolist()
    [1, 0]
    """

    def __init__(
        self,
        index: Index,
        *,
        weights: Mapping[str, float] | None = None,
        mu: float = 1000,
        negative_scores: Literal["divide", "multiply"] = "divide",
        boost: Any = None,
        query_unit: QueryUnit = "word",
        dtype: Any = "float32",
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        weights = by_field("weights", weights, checked_index(index).fields, 1.0)
        self.divides_negative_scores = (
            check_choice("negative_scores", negative_scores, ("divide", "multiply")) == "divide"
        )
        super().__init__(
            index,
            DirichletWeighting(weights, check_number("mu", mu, low=1e-9)),
            boost,
            query_unit,
            dtype,
            n_jobs,
            progress,
        )

    @property
    def params(self) -> dict[str, Any]:
        return super().params | ({} if self.divides_negative_scores else {"negative_scores": "multiply"})
