"""Which terms does this text hold?"""

from fts_batch.text._analyzer import Analyzer

__all__ = ["Analyzer"]
