"""Which rows are the same thing?"""

from fts_batch.matching._duplicates import duplicates
from fts_batch.matching._match import match
from fts_batch.matching._names import TRIGRAMS

__all__ = ["TRIGRAMS", "duplicates", "match"]
