"""One table's rows as queries against another's, by tf-idf cosine."""

import string
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from fts_batch._arrays import Filters, Hits, gather, spans_of, summed
from fts_batch._queries import QueryTerms
from fts_batch._runtime import Array, number
from fts_batch._tables import Columns, column, column_names, joined_stores, to_store, weighted_terms
from fts_batch.index import Index, field_names
from fts_batch.scoring import TfIdf, by_field
from fts_batch.text import Analyzer

On: TypeAlias = str | Iterable[str] | Mapping[str, float]

# The most pairs that are held at one time, beyond a few for each row.
PAIRS_AT_ONCE = 1 << 20
# Equal rows have a cosine of 1 but for rounding, so anything this near counts as 1.
_NEARLY_ONE = 1 - 1e-5
_INSIDE_WORDS = string.punctuation + "\N{HYPHEN}\N{NON-BREAKING HYPHEN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}"
TRIGRAMS: dict[str, Any] = {"ngrams": 3, "connectors": _INSIDE_WORDS}


class Join:
    """`tables` names the left frame and the right, whose statistics are used. A lone frame is joined to itself."""

    def __init__(
        self,
        tables: dict[str, pd.DataFrame],
        on: On,
        min_score: float,
        within: Columns,
        analyzer: Analyzer | None,
        n_jobs: int | None,
        progress: bool | None,
    ) -> None:
        fields, self._min_score = field_names(on, "on"), min(number("min_score", min_score, high=1), _NEARLY_ONE)
        weights = by_field("on", on if isinstance(on, Mapping) else None, fields, 1.0)
        if isinstance(within, bool) or not any(weights.values()):
            raise ValueError("on must give a column a weight above 0, and within must name its columns.")
        analyzer = Analyzer(**TRIGRAMS) if analyzer is None else analyzer
        blocks, indexes = column_names(within, (), "within"), []
        texts = [pd.DataFrame({field: column(tables[what], field, what, "on") for field in fields}) for what in tables]
        values = [to_store(frame, blocks, what, "within") for what, frame in tables.items()]
        for table in texts:
            indexes.append(
                Index.build(table.reset_index(drop=True), fields, analyzer=analyzer, n_jobs=n_jobs, progress=progress)
            )

        left, self._scorer = indexes[0].reader, TfIdf(indexes[-1], weights=weights, n_jobs=n_jobs, progress=progress)
        tf = summed(left.counts[field] * weight for field, weight in weights.items())
        terms = weighted_terms(tf.indptr, gather(spans_of(left.vocabulary), tf.indices), tf.data)
        self._vectors = self._scorer.core.vectors(QueryTerms(terms, "on", indexes[-1].reader, 1, n_jobs))
        self._within = joined_stores(values[-1:]).groups(blocks).within(values[0]) if blocks else None
        self.shape = len(indexes[0]), len(indexes[-1])

    def best(self, rows: Array, k: int, to_beat: Array | None = None) -> Hits:
        """The best `k` right rows for each of some left `rows`. A pair must score over its right row's `to_beat`."""
        vectors, matrix = self._vectors.part(rows), self._scorer.core.matrix
        within = self._within and self._within.part(rows)
        if to_beat is not None:
            return matrix.top_beating(vectors, k, within, self._min_score, to_beat)
        return matrix.top(vectors, k, Filters(within=within), None, self._min_score)


def as_cosines(scores: Array) -> Array:
    return np.where(scores >= _NEARLY_ONE, 1, scores).astype(np.float32)
