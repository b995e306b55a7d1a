"""What was meant?"""

from fts_batch.spelling._speller import Speller

__all__ = ["Speller"]
