"""The counts as they are, for weights that a model has learned::

score = sum over the query's terms of  weight(t, q) * tf(t, d)
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fts_batch._engine import Formula
from fts_batch._queries import QueryUnit
from fts_batch._runtime import Array, step
from fts_batch.index import CorpusStats, Index, checked_index
from fts_batch.scoring._lexical import LexicalScorer
from fts_batch.scoring._weighting import Weighting, by_field


@step
def _term_weight(tf: float, statistic: float, constants: Any) -> float:
    return tf


@dataclass(frozen=True)
class PlainWeighting(Weighting):
    def term_statistic(self, terms: Array, stats: CorpusStats) -> Array:
        return np.ones(len(terms))

    @property
    def formula(self) -> Formula:
        return Formula(_term_weight, 0)


class DotProduct(LexicalScorer):
    """Multiplies a query's weights by a document's, as SPLADE and other learned sparse models need.

    Parameters
    ----------
    index : Index
        Of cells such as ``{"oak": 1.5}``, or from `Index.from_counts`.
    weights : dict, optional
        What each field's counts are multiplied by. A field left out gets 1.
    boost, query_unit, dtype, n_jobs, progress
        As for `BM25F`.

    Examples
    --------
    >>> import pandas as pd
    >>> from fts_batch import Analyzer
    >>> docs = pd.DataFrame({"terms": [{"oak": 1.5, "tree": 0.5}, {"elm": 2.0, "tree": 1.0}]})
    >>> index = Index.build(docs, ["terms"], analyzer=Analyzer(pretokenized=True))
    >>> DotProduct(index).search([{"oak": 2.0, "tree": 1.0}]).score.tolist()
    [3.5, 1.0]
    """

    def __init__(
        self,
        index: Index,
        *,
        weights: Mapping[str, float] | None = None,
        boost: Any = None,
        query_unit: QueryUnit = "word",
        dtype: Any = "float32",
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        weights = by_field("weights", weights, checked_index(index).fields, 1.0)
        super().__init__(index, PlainWeighting(weights), boost, query_unit, dtype, n_jobs, progress)
