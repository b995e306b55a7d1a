"""What do judgments and clicks teach a ranker?"""

from fts_batch.learning._clicks import as_grades, click_model
from fts_batch.learning._features import features, pagerank
from fts_batch.learning._negatives import negatives
from fts_batch.learning._reranker import Reranker
from fts_batch.learning._tune import tune

__all__ = ["Reranker", "as_grades", "click_model", "features", "negatives", "pagerank", "tune"]
