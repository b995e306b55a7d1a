"""The same jobs, with the same results, on Dask. These need the ``dask`` extra."""

from fts_batch.distributed._build import ShardSummary as ShardSummary
from fts_batch.distributed._build import ShardWriter as ShardWriter
from fts_batch.distributed._build import build_index
from fts_batch.distributed._build import build_sharded as build_sharded
from fts_batch.distributed._build import merge_summaries as merge_summaries
from fts_batch.distributed._cluster import current_client as current_client
from fts_batch.distributed._plsa import doc_topic, fit_plsa
from fts_batch.distributed._scorers import BM25F, Proximity, QueryLikelihood, TfIdf, scorer
from fts_batch.distributed._sharded import ShardedIndex, open_index

__all__ = [
    "BM25F",
    "Proximity",
    "QueryLikelihood",
    "ShardedIndex",
    "TfIdf",
    "build_index",
    "doc_topic",
    "fit_plsa",
    "open_index",
    "scorer",
]
