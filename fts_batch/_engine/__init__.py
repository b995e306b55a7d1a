"""What is this weight matrix times these query vectors, for pairs or for the top k?

It works on term and document numbers, and knows no formula and no frame."""

from fts_batch._engine._clauses import (
    PASSES,
    Clauses,
    WordlessHits,
    match_pairs,
)
from fts_batch._engine._count import count_hits
from fts_batch._engine._dense import DenseMatrix, PairTest
from fts_batch._engine._fields import (
    Field,
    FieldTable,
    TermGroups,
    add_counts,
    add_group_counts,
    length_norm,
    length_of,
    prefetch_field,
)
from fts_batch._engine._filters import Search
from fts_batch._engine._matrix import Offsets, WeightMatrix
from fts_batch._engine._pairs import DOC, POSITION, PREFETCH_DISTANCE, QUERY, score_by_document
from fts_batch._engine._phrases import NEVER, Phrases, holds_phrase, new_phrase_costs, phrase_end
from fts_batch._engine._prefix_filter import PrefixFilter
from fts_batch._engine._proximity import (
    ProximityCounts,
    Slots,
    measure_proximity,
    new_proximity_counts,
    prefetch_sequence,
)
from fts_batch._engine._sizes import SIZES
from fts_batch._engine._top import BOUND_MARGIN, all_hits, max_hits, top_k
from fts_batch._engine._tree import ALL, Tree, TreeBuilder, value_leaves
from fts_batch._engine._weights import Docs, Formula, Vectors, Weights

__all__ = [
    "ALL",
    "BOUND_MARGIN",
    "DOC",
    "NEVER",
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
    "Offsets",
    "PairTest",
    "Phrases",
    "PrefixFilter",
    "ProximityCounts",
    "Search",
    "Slots",
    "TermGroups",
    "Tree",
    "TreeBuilder",
    "Vectors",
    "WeightMatrix",
    "Weights",
    "WordlessHits",
    "add_counts",
    "add_group_counts",
    "all_hits",
    "count_hits",
    "holds_phrase",
    "length_norm",
    "length_of",
    "match_pairs",
    "max_hits",
    "measure_proximity",
    "new_phrase_costs",
    "new_proximity_counts",
    "phrase_end",
    "prefetch_field",
    "prefetch_sequence",
    "score_by_document",
    "top_k",
    "value_leaves",
]
