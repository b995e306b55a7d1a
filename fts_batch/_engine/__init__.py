"""What is this weight matrix times these query vectors, for pairs or for the top k?

It works on term and document numbers, and knows no formula and no frame."""

from fts_batch._engine._clauses import (
    BY_POSITIONS,
    BY_POSTINGS,
    BY_ROWS,
    MANY_TERMS,
    NO_ROWS,
    PASSES,
    Clauses,
    clause_table,
    holds_word,
    match_pairs,
    option_table,
)
from fts_batch._engine._count import count_hits
from fts_batch._engine._dense import DenseMatrix, PairTest
from fts_batch._engine._fields import Field, FieldTable, add_counts, length_norm, length_of, prefetch_field
from fts_batch._engine._filters import Search
from fts_batch._engine._matrix import WeightMatrix
from fts_batch._engine._pairs import DOC, POSITION, PREFETCH_DISTANCE, QUERY, score_by_document
from fts_batch._engine._phrases import NEVER, Phrases, edge_table, holds_phrase, new_phrase_costs, phrase_end
from fts_batch._engine._prefix_filter import PrefixFilter
from fts_batch._engine._proximity import (
    ProximityCounts,
    Slots,
    measure_proximity,
    new_proximity_counts,
    prefetch_sequence,
)
from fts_batch._engine._search import all_hits, max_hits, top_k
from fts_batch._engine._sizes import SIZES
from fts_batch._engine._weights import Docs, Formula, TermGroups, Vectors, Weights

__all__ = [
    "BY_POSITIONS",
    "BY_POSTINGS",
    "BY_ROWS",
    "DOC",
    "MANY_TERMS",
    "NEVER",
    "NO_ROWS",
    "PASSES",
    "POSITION",
    "PREFETCH_DISTANCE",
    "QUERY",
    "SIZES",
    "Clauses",
    "DenseMatrix",
    "Docs",
    "Field",
    "FieldTable",
    "Formula",
    "PairTest",
    "Phrases",
    "PrefixFilter",
    "ProximityCounts",
    "Search",
    "Slots",
    "TermGroups",
    "Vectors",
    "WeightMatrix",
    "Weights",
    "add_counts",
    "all_hits",
    "clause_table",
    "count_hits",
    "edge_table",
    "holds_phrase",
    "holds_word",
    "length_norm",
    "length_of",
    "match_pairs",
    "max_hits",
    "measure_proximity",
    "new_phrase_costs",
    "new_proximity_counts",
    "option_table",
    "phrase_end",
    "prefetch_field",
    "prefetch_sequence",
    "score_by_document",
    "top_k",
]
