"""What is this weight matrix times these query vectors, for pairs or for the top k?

It takes queries as Arrow arrays, and knows no formula and no frame."""

from fts_batch._engine._batch import QueryBatch, QueryWords, Vectors
from fts_batch._engine._dense import DenseMatrix
from fts_batch._engine._matching import Matching, holds_word, match_pairs, read_search, words_asked
from fts_batch._engine._matrix import FEW_ALLOWED, WeightMatrix
from fts_batch._engine._nearness import Nearness, Slots, measure_nearness, new_nearness, prefetch_sequence, slots_of
from fts_batch._engine._pairs import prefetch_rows
from fts_batch._engine._phrase_scan import holds_phrase, new_costs
from fts_batch._engine._phrases import Phrases, chains_of, phrases_from
from fts_batch._engine._saved import SavedMatrix
from fts_batch._engine._weights import Docs, Weights

__all__ = [
    "FEW_ALLOWED",
    "DenseMatrix",
    "Docs",
    "Matching",
    "Nearness",
    "Phrases",
    "QueryBatch",
    "QueryWords",
    "SavedMatrix",
    "Slots",
    "Vectors",
    "WeightMatrix",
    "Weights",
    "chains_of",
    "holds_phrase",
    "holds_word",
    "match_pairs",
    "measure_nearness",
    "new_costs",
    "new_nearness",
    "phrases_from",
    "prefetch_rows",
    "prefetch_sequence",
    "read_search",
    "slots_of",
    "words_asked",
]
