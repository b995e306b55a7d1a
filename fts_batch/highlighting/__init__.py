"""Where does this document match this query?"""

from fts_batch.highlighting._highlight import highlight

__all__ = ["highlight"]
