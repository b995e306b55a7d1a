"""How close is this query's meaning to this document's, by a neural model?"""

from fts_batch.neural._scorers import CrossEncoder, Embeddings

__all__ = ["CrossEncoder", "Embeddings"]
