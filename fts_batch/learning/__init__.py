"""What do judgments and clicks teach a ranker?"""

from fts_batch.learning._features import features
from fts_batch.learning._negatives import negatives
from fts_batch.learning._pagerank import pagerank
from fts_batch.learning._reranker import Reranker
from fts_batch.learning._tune import tune

__all__ = ["Reranker", "features", "negatives", "pagerank", "tune"]
