"""Import paths that earlier releases had. New code can take all of these from `fts_batch` itself."""

from fts_batch.evaluation import best_passage, compare, evaluate, fuse
from fts_batch.learning import Reranker, features, negatives, pagerank, tune
from fts_batch.scoring import RM3, Hybrid, Neighbours

__all__ = [
    "RM3",
    "Hybrid",
    "Neighbours",
    "Reranker",
    "best_passage",
    "compare",
    "evaluate",
    "features",
    "fuse",
    "negatives",
    "pagerank",
    "tune",
]
