"""How often does each term stand in each field of each document, and how is that kept on disk?"""

from fts_batch.index._index import Index
from fts_batch.index._stats import CorpusStats

__all__ = ["CorpusStats", "Index"]
