"""A file that appears whole or not at all."""

from fts_batch._storage import replacing

__all__ = ["replacing"]
