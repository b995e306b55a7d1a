"""What scorers of dense vectors share."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from fts_batch._arrays import Hits, row_numbers
from fts_batch._engine import DenseMatrix, Search
from fts_batch._queries import BatchRows, QueryBatch
from fts_batch._runtime import Array, require_memory
from fts_batch.scoring._scorer import Prepared, Scorer


class PreparedVectors(Prepared[Any]):
    """A batch of queries as dense vectors.

    Parameters
    ----------
    vectors : array
        A row for each of the batch's texts.
    encode : callable
        From a frame of unindexed text to each row's document, and those documents' vectors: a row for each, or a
        `DenseMatrix`.
    is_asked : array, optional
        A mask over the batch's texts. The others find nothing.
    dimensions : DataFrame, optional
        A row that labels each dimension. With it, an explanation lists the dimensions.
    """

    finds_true_top = True

    def __init__(
        self,
        scorer: Scorer,
        batch: QueryBatch,
        documents: DenseMatrix,
        vectors: Array,
        encode: Callable[[pd.DataFrame], tuple[Array, Array | DenseMatrix]],
        is_asked: Array | None = None,
        dimensions: pd.DataFrame | None = None,
    ) -> None:
        super().__init__(scorer, batch)
        self._documents = documents
        self._vectors = vectors
        self._encode = encode
        self._is_asked = is_asked
        self._dimensions = dimensions

    def score(self, rows: BatchRows, docs: Array) -> Array:
        return self._documents.score(self._vectors, self.batch.codes[rows], docs)

    def top(self, search: Search) -> Hits:
        self.batch.require_room(min(search.k, len(self.scorer.index)) * len(search.rows), self.scorer.ids)
        codes = self.batch.codes[search.rows]
        hits = self._documents.top(self._vectors[codes], search, self.word_test(search))
        return hits if self._is_asked is None else hits.where(self._is_asked[codes][row_numbers(hits.indptr)])

    def score_texts(self) -> Array:
        docs, vectors = self._encode(self.batch.table)
        matrix = vectors if isinstance(vectors, DenseMatrix) else DenseMatrix(vectors, self.scorer.n_jobs, False)
        return matrix.score(self._vectors, self.batch.codes, docs)

    def explain(self, docs: Array) -> pd.DataFrame:
        if self._dimensions is None:
            return super().explain(docs)
        width = len(self._dimensions)
        require_memory(len(docs) * width * 100, "This explanation", "Pass fewer pairs.")
        products = self._vectors[self.batch.codes, :width] * self._documents.rows[docs, :width]
        labels = self._dimensions.iloc[np.tile(np.arange(width), len(docs))]
        return labels.assign(contribution=products.ravel()).set_axis(np.repeat(np.arange(len(docs)), width))
