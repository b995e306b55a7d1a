"""Record linkage: which rows are the same thing?"""

from fts_batch.matching._join import TRIGRAMS
from fts_batch.matching._match import duplicates, match
from fts_batch.matching._matcher import MATCHER, Matcher

__all__ = ["MATCHER", "TRIGRAMS", "Matcher", "duplicates", "match"]
