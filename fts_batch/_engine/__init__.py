"""What is this weight matrix times these query vectors, for pairs or for the top k?

It takes queries as Arrow arrays, and knows no formula and no frame."""

from fts_batch._engine._batch import QueryBatch, QueryWords, Vectors
from fts_batch._engine._dense import DenseMatrix
from fts_batch._engine._matching import Matching, holds_word, matching_for
from fts_batch._engine._matrix import WeightMatrix
from fts_batch._engine._pairs import prefetch_rows, score_pairs
from fts_batch._engine._postings import Weights
from fts_batch._engine._saved import SavedMatrix, matrix_to_save

__all__ = [
    "DenseMatrix",
    "Matching",
    "QueryBatch",
    "QueryWords",
    "SavedMatrix",
    "Vectors",
    "WeightMatrix",
    "Weights",
    "holds_word",
    "matching_for",
    "matrix_to_save",
    "prefetch_rows",
    "score_pairs",
]
