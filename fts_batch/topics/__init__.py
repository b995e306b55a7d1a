"""What is the corpus about?"""

from fts_batch.topics._plsa import PLSA
from fts_batch.topics._scorer import TopicScorer

__all__ = ["PLSA", "TopicScorer"]
