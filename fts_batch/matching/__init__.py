"""Which rows are the same thing?"""

from fts_batch.matching._duplicates import duplicates
from fts_batch.matching._join import TRIGRAMS
from fts_batch.matching._match import match

__all__ = ["TRIGRAMS", "duplicates", "match"]
