"""The cosine of tf-idf vectors, with scikit-learn's smooth idf::

idf(t) = ln((1 + N) / (1 + df(t))) + 1
score  = unit(tf(., q) * idf) . unit(tf(., d) * idf)
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from fts_batch._arrays import Rows, row_sums
from fts_batch._runtime import Array, flag
from fts_batch.index import CorpusStats, Index, checked_index
from fts_batch.scoring._lexical import LexicalScorer
from fts_batch.scoring._weighting import Weighting, by_field


@dataclass(frozen=True)
class TfIdfWeighting(Weighting):
    sublinear: bool

    def rarity(self, terms: pa.LargeStringArray, stats: CorpusStats) -> Array:
        return np.log((1 + stats.n_docs) / (1 + stats.terms.of(terms, stats.terms.doc_freq))) + 1

    def document_weights(self, tf: Rows, rarity: Array, out: Array) -> None:
        out[:] = self.query_weights(tf, rarity)

    def query_weights(self, counts: Rows, rarity: Array) -> Array:
        tf = counts.data
        if self.sublinear:  # Under a small field weight, 1 + ln(tf) alone would be negative.
            tf = np.maximum(1 + np.log(tf), np.minimum(tf, 1) / 10)
        weights = tf * rarity[counts.indices]
        norms = np.sqrt(row_sums(counts._replace(data=weights**2)))
        return weights / np.repeat(np.where(norms > 0, norms, 1), np.diff(counts.indptr))


class TfIdf(LexicalScorer):
    """Scores by tf-idf cosine, from 0 to 1. A query's terms that the index lacks still count in its length.

    Parameters
    ----------
    index : Index
    weights : dict, optional
        What each field's counts are multiplied by. A field left out gets 1.
    sublinear : bool
        Take 1 + ln(tf) in place of tf.
    dtype, n_jobs, progress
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
        dtype: Any = "float32",
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        weights = by_field("weights", weights, checked_index(index).fields, 1.0)
        super().__init__(index, TfIdfWeighting(weights, flag("sublinear", sublinear)), dtype, n_jobs, progress)
