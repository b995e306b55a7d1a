"""How well does this query match this document?"""

from fts_batch.scoring._bm25f import BM25F, IDF, Curve, checked_bm25f, saturate
from fts_batch.scoring._frame import score_frame
from fts_batch.scoring._highlight import highlight
from fts_batch.scoring._lexical import LexicalScorer
from fts_batch.scoring._likelihood import QueryLikelihood
from fts_batch.scoring._one_pair import bm25_score
from fts_batch.scoring._proximity import Proximity
from fts_batch.scoring._tfidf import TfIdf
from fts_batch.scoring._weighting import by_field

__all__ = [
    "BM25F",
    "IDF",
    "Curve",
    "LexicalScorer",
    "Proximity",
    "QueryLikelihood",
    "TfIdf",
    "bm25_score",
    "by_field",
    "checked_bm25f",
    "highlight",
    "saturate",
    "score_frame",
]
