"""How well does this query match this document?"""

from fts_batch.scoring._bm25f import BM25F
from fts_batch.scoring._formula import bm25_score
from fts_batch.scoring._frame import score_frame

__all__ = ["BM25F", "bm25_score", "score_frame"]
