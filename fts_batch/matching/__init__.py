"""Record linkage: which rows are the same thing?"""

from fts_batch.matching._duplicates import duplicates
from fts_batch.matching._match import match
from fts_batch.matching._matcher import MATCHER, Matcher
from fts_batch.matching._names import TRIGRAMS

__all__ = ["MATCHER", "TRIGRAMS", "Matcher", "duplicates", "match"]
