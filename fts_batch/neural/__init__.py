"""How close is this query's meaning to this document's, by a neural model?"""

from fts_batch.neural._cross_encoder import CrossEncoder
from fts_batch.neural._embeddings import Embeddings

__all__ = ["CrossEncoder", "Embeddings"]
