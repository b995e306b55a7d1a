"""BM25F over partitions of pairs or queries, against one saved index or against shards."""

import functools
import json
from typing import Any, Literal

import numpy as np
import pandas as pd

from fts_batch import scoring
from fts_batch._checks import one_of, type_name, whole_number
from fts_batch._columns import column
from fts_batch._runs import Selection, id_series, read_queries
from fts_batch._storage import PathLike, kind_of
from fts_batch.distributed import _bm25f_tasks as tasks
from fts_batch.distributed._cluster import (
    Residents,
    dataframes,
    reduced,
    task,
)
from fts_batch.distributed._sharded import KIND, ShardedIndex, open_index
from fts_batch.index._index import Index, checked_index

# The mapped count, its weight and posting, and a share of the dense rows and the ids.
_BYTES_PER_ENTRY = 40


class BM25F:
    """`fts_batch.BM25F` for Dask DataFrames, with the same scores and rankings. Results are lazy.

    Parameters
    ----------
    index : ShardedIndex, saved Index, or the path of either
        Every worker must see its folder.
    n_jobs : int
        The number of threads in each task.
    **bm25f_options
        As for `fts_batch.BM25F`.
    """

    def __init__(self, index: ShardedIndex | Index | PathLike, *, n_jobs: int | None = 1, **bm25f_options: Any) -> None:
        dataframes()
        self.index = _open(index) if isinstance(index, str) or hasattr(index, "__fspath__") else index
        if isinstance(self.index, ShardedIndex):
            self._ids = self.index._ids
        elif checked_index(self.index)._saved_as is None:
            raise ValueError("Workers open an index from its folder. Call index.save(path) first.")
        else:
            self._ids = self.index._contents.ids
        # A scorer with no documents checks the options here, and gives the results' types.
        nothing = pd.DataFrame(
            {self._ids.labels.name: self._ids.take(np.arange(0))} | dict.fromkeys(self.index.fields, "")
        )
        empty = Index.build(nothing, self.index.fields, id_column=self._ids.labels.name, analyzer=self.index.analyzer)
        self._empty = scoring.BM25F(empty, n_jobs=n_jobs, **bm25f_options)
        self._options = json.dumps(
            self._empty.params | {"dtype": self._empty._dtype.name, "n_jobs": self._empty._n_jobs}
        )
        if isinstance(self.index, ShardedIndex):
            sizes = [shard.n_entries * _BYTES_PER_ENTRY for shard in self.index._shards]
            self._residents = Residents(
                functools.partial(tasks.shard_scorer, self.index._reference, self._options), sizes
            )

    def score(
        self, pairs: Any, *, query: str = "query", doc: str | None = None, missing: Literal["raise", "nan"] = "raise"
    ) -> Any:
        """A Dask Series with the index and order of `pairs`. The arguments are as for `fts_batch.BM25F.score`."""
        pairs, doc = _as_dask(pairs), self._ids.labels.name if doc is None else doc
        for name, parameter in ((query, "query="), (doc, "doc=")):
            column(pairs._meta, name, "pairs", parameter)
        options = {"query": query, "doc": doc, "missing": one_of("missing", missing, ("raise", "nan"))}
        meta, needed = pd.Series(index=pairs._meta.index, dtype=self._empty._dtype, name="score"), pairs[[query, doc]]
        # One blockwise step, or Dask would shuffle by index when the scores are assigned to the pairs.
        if isinstance(self.index, ShardedIndex):
            self._residents.handles()
            work = functools.partial(tasks.score_on_shards, self.index._reference, self._residents, missing)
        else:
            work = self._on_whole_index("score", options)
        return needed.map_partitions(work, meta=meta, enforce_metadata=False)

    def search(
        self,
        queries: Any,
        k: int = 10,
        *,
        query: str = "query",
        qid: str = "qid",
        doc: str | None = None,
        min_match: int | Literal["all"] = 1,
        include: Selection = None,
        exclude: Selection = None,
    ) -> Any:
        """A Dask run, with a partition for each of `queries`. The arguments are as for `fts_batch.BM25F.search`.

        `include` and `exclude` are pandas objects or lists, which go to every task.
        """
        if isinstance(queries, dataframes().Series):
            queries = queries.to_frame(query).assign(**{qid: queries.index.to_series()})
        elif not isinstance(queries, dataframes().DataFrame):
            qids, texts = read_queries(queries, query, qid)
            queries = _as_dask(pd.DataFrame({qid: qids.labels, query: texts.array}))
        options: dict[str, Any] = {
            "k": whole_number("k", k),
            "query": query,
            "qid": qid,
            "doc": doc,
            "min_match": min_match,
        }
        meta = self._empty.search(queries._meta, **options)
        meta[qid] = queries._meta[qid]
        for name, ids in (("include", include), ("exclude", exclude)):
            options[name] = ids if ids is None or isinstance(ids, pd.DataFrame) else id_series(ids, name)
        partitions, options_task = queries[[qid, query]].to_delayed(), task(functools.partial(dict, options))
        if isinstance(self.index, ShardedIndex):
            scorers, runs = self._residents.handles(), []
            for partition in partitions:
                parts = [task(tasks.search_shard, scorer, partition, options_task) for scorer in scorers]
                runs.append(
                    task(tasks.as_run, reduced(tasks.best_rows, parts, k), partition, qid, self._ids.labels.name)
                )
        else:
            runs = [task(self._on_whole_index("search", {}), partition, options_task) for partition in partitions]
        return dataframes().from_delayed(runs, meta, verify_meta=False)

    def _on_whole_index(self, method: str, options: dict[str, Any]) -> Any:
        assert isinstance(self.index, Index)
        return functools.partial(tasks.call, self.index._saved_as, self._options, method, options)


def _open(path: Any) -> Any:
    """A saved index, whole or in shards."""
    return open_index(path) if kind_of(path) == KIND else Index.load(path)


def _as_dask(frame: Any) -> Any:
    if isinstance(frame, pd.DataFrame):
        return dataframes().from_pandas(frame, npartitions=1, sort=False)
    if not isinstance(frame, dataframes().DataFrame):
        raise TypeError(f"pairs must be a Dask or pandas DataFrame; got {type_name(frame)}.")
    return frame
