"""The same jobs, with the same results, on Dask. These need the ``dask`` extra."""

from fts_batch.distributed._bm25f import BM25F
from fts_batch.distributed._build import build_index
from fts_batch.distributed._plsa import doc_topic, fit_plsa
from fts_batch.distributed._sharded import ShardedIndex, open_index

__all__ = ["BM25F", "ShardedIndex", "build_index", "doc_topic", "fit_plsa", "open_index"]
