"""How well does this query match this document?"""

from fts_batch.scoring._bm25f import BM25F, Curve, bm25_score, checked_bm25f, curve_of, saturate, score_frame
from fts_batch.scoring._dot_product import DotProduct
from fts_batch.scoring._hybrid import Hybrid
from fts_batch.scoring._lexical import LexicalScorer, checked_lexical, on_texts
from fts_batch.scoring._likelihood import QueryLikelihood
from fts_batch.scoring._neighbours import Neighbours, neighbour_graph
from fts_batch.scoring._proximity import Proximity
from fts_batch.scoring._rm3 import RM3
from fts_batch.scoring._saving import SCORER, Source, identity_of_index, is_index, load_scorer, save_scorer, source_of
from fts_batch.scoring._scorer import Prepared, Scorer, checked_scorer, count_rows
from fts_batch.scoring._spec import (
    GIVEN,
    MAPPING,
    RUN_OPTIONS,
    LiveWriter,
    StaleError,
    is_registered,
    kind_named,
    known_arguments,
    nesting_depth,
    node,
    nodes_in,
    parameters_of,
    with_settings,
)
from fts_batch.scoring._tfidf import TfIdf
from fts_batch.scoring._vectors import PreparedVectors
from fts_batch.scoring._weighting import by_field

__all__ = [
    "BM25F",
    "GIVEN",
    "MAPPING",
    "RM3",
    "RUN_OPTIONS",
    "SCORER",
    "Curve",
    "DotProduct",
    "Hybrid",
    "LexicalScorer",
    "LiveWriter",
    "Neighbours",
    "Prepared",
    "PreparedVectors",
    "Proximity",
    "QueryLikelihood",
    "Scorer",
    "Source",
    "StaleError",
    "TfIdf",
    "bm25_score",
    "by_field",
    "checked_bm25f",
    "checked_lexical",
    "checked_scorer",
    "count_rows",
    "curve_of",
    "identity_of_index",
    "is_index",
    "is_registered",
    "kind_named",
    "known_arguments",
    "load_scorer",
    "neighbour_graph",
    "nesting_depth",
    "node",
    "nodes_in",
    "on_texts",
    "parameters_of",
    "saturate",
    "save_scorer",
    "score_frame",
    "source_of",
    "with_settings",
]
