"""How good is a ranking, and how is it made better?"""

from fts_batch.ranking._best_passage import best_passage
from fts_batch.ranking._evaluate import compare, evaluate
from fts_batch.ranking._features import features
from fts_batch.ranking._frames import doc_column, shared_codes
from fts_batch.ranking._fuse import fuse
from fts_batch.ranking._hybrid import Hybrid
from fts_batch.ranking._negatives import negatives
from fts_batch.ranking._neighbours import Neighbours
from fts_batch.ranking._order import places
from fts_batch.ranking._pagerank import pagerank
from fts_batch.ranking._reranker import Reranker
from fts_batch.ranking._rm3 import RM3
from fts_batch.ranking._tune import tune

__all__ = [
    "RM3",
    "Hybrid",
    "Neighbours",
    "Reranker",
    "best_passage",
    "compare",
    "doc_column",
    "evaluate",
    "features",
    "fuse",
    "negatives",
    "pagerank",
    "places",
    "shared_codes",
    "tune",
]
