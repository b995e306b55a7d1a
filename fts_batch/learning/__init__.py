"""What do judgments and clicks teach a ranker?"""

from fts_batch.learning._clicks import click_model
from fts_batch.learning._features import features
from fts_batch.learning._logs import as_grades
from fts_batch.learning._negatives import negatives
from fts_batch.learning._pagerank import pagerank
from fts_batch.learning._reranker import Reranker
from fts_batch.learning._tune import tune

__all__ = ["Reranker", "as_grades", "click_model", "features", "negatives", "pagerank", "tune"]
