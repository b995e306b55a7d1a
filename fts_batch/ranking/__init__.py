"""How good is a ranking, and how is it made better?"""

from fts_batch.ranking._fuse import fuse

__all__ = ["fuse"]
