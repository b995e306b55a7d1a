"""What is this weight matrix times these query vectors, for pairs or for the top k?

It takes only arrays, and knows no text, no formula and no frame."""

from fts_batch._engine._clauses import (
    BY_POSITIONS,
    BY_POSTINGS,
    BY_ROWS,
    HELD,
    MANY_TERMS,
    NO_ROWS,
    Clauses,
    clause_table,
    holds_word,
    match_pairs,
    option_table,
)
from fts_batch._engine._dense import DenseMatrix
from fts_batch._engine._matrix import FEW_ALLOWED, WeightMatrix
from fts_batch._engine._pairs import prefetch_rows
from fts_batch._engine._phrases import NEVER, Phrases, edge_table, holds_phrase, new_costs
from fts_batch._engine._proximity import Nearness, Slots, measure_nearness, new_nearness, prefetch_sequence
from fts_batch._engine._saved import SavedMatrix
from fts_batch._engine._weights import Docs, Vectors, Weights

__all__ = [
    "BY_POSITIONS",
    "BY_POSTINGS",
    "BY_ROWS",
    "FEW_ALLOWED",
    "HELD",
    "MANY_TERMS",
    "NEVER",
    "NO_ROWS",
    "Clauses",
    "DenseMatrix",
    "Docs",
    "Nearness",
    "Phrases",
    "SavedMatrix",
    "Slots",
    "Vectors",
    "WeightMatrix",
    "Weights",
    "clause_table",
    "edge_table",
    "holds_phrase",
    "holds_word",
    "match_pairs",
    "measure_nearness",
    "new_costs",
    "new_nearness",
    "option_table",
    "prefetch_rows",
    "prefetch_sequence",
]
