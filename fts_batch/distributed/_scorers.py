"""The lexical scorers over partitions of pairs or queries, against one saved index or against shards."""

import copy
import dataclasses
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd

from fts_batch import scoring
from fts_batch._runtime import Array, flag, one_of, type_name
from fts_batch._storage import PathLike
from fts_batch._tables import (
    Request,
    Searcher,
    column,
    factors_by_id,
    joined_stores,
    lists_terms,
    query_rows,
    read_queries,
    require_no_clash,
    takes_tables,
)
from fts_batch.distributed._cluster import Residents, dataframes, meta_of, reduced, task
from fts_batch.distributed._scorer_tasks import (
    Recipe,
    as_run,
    best_rows,
    proximity_scorer,
    score_on_shards,
    score_on_whole,
    search_shard,
    search_whole,
    shard_scorer,
)
from fts_batch.distributed._sharded import ShardedIndex, open_any
from fts_batch.index import Index, corpus_of

# The count, its posting and perhaps its weight, and a share of the dense rows and the ids.
_BYTES_PER_ENTRY = 24


class OnDask(Searcher):
    """A scorer of one machine, with its scores and rankings, for Dask DataFrames. Results are lazy.

    Parameters
    ----------
    index : ShardedIndex, saved Index, or the path of either
        Every worker must see its folder.
    n_jobs : int
        The number of threads in each task.
    **options
        As for the scorer of the same name in `fts_batch`.
    """

    model: ClassVar[Any]

    def __init__(self, index: ShardedIndex | Index | PathLike, *, n_jobs: int | None = 1, **options: Any) -> None:
        dataframes()
        self.index = open_any(index) if isinstance(index, str) or hasattr(index, "__fspath__") else index
        self.ids, options = corpus_of(self.index).ids, options | {"n_jobs": n_jobs, "progress": False}
        # A scorer with no documents checks the options here, and gives the results' types.
        nothing = pd.DataFrame({self.ids.name: self.ids.take(np.arange(0))} | dict.fromkeys(self.index.fields, ""))
        empty = Index.build(
            nothing,
            self.index.fields,
            id_column=self.ids.name,
            analyzer=self.index.analyzer,
            positions=self.index.has_positions,
        )
        no_rows = joined_stores([self.index.reader.stored.table(np.arange(0))])
        self._empty = self.model(Index(dataclasses.replace(empty.reader.contents, stored=no_rows)), **options)
        self.options = options = options | {name: own for name, own in self._empty.params.items() if name != "bm25"}
        self._recipe = Recipe(self.model, options)
        if isinstance(self.index, ShardedIndex):
            if isinstance(options.get("boost"), pd.Series):  # No one shard can tell whether it covers them all.
                factors_by_id(options["boost"], "boost", self.index.reader.all_ids())
            sizes = [shard.n_entries * _BYTES_PER_ENTRY for shard in self.index.reader.shards]
            self._residents = Residents(partial(shard_scorer, self.index.reader.reference, self._recipe), sizes)
        elif self.index.saved_as is None:
            raise ValueError("Workers open an index from its folder. Call index.save(path) first.")
        else:
            self.model(self.index, **options)  # Checks a boost against the ids.

    @takes_tables
    def score(
        self,
        pairs: Any,
        *,
        query: str = "query",
        doc: str | None = None,
        missing: Literal["raise", "nan"] = "raise",
        keep: bool = False,
    ) -> Any:
        """A Dask Series with the index and order of `pairs`. The arguments are as on one machine."""
        pairs, doc = _as_dask(pairs), self.ids.name if doc is None else doc
        for name, parameter in ((query, "query="), (doc, "doc=")):
            column(meta_of(pairs), name, "pairs", parameter)
        one_of("missing", missing, ("raise", "nan"))
        if isinstance(self.index, ShardedIndex):
            self._residents.handles()
            work = partial(score_on_shards, self.index.reader.reference, self._residents, missing)
        else:
            work = partial(score_on_whole, self.index.saved_as, self._recipe, missing)
        # One blockwise step, or Dask would shuffle by index when the scores are assigned to the pairs.
        meta = pd.Series(index=meta_of(pairs).index, dtype=self._empty.dtype, name="score")
        scores = pairs[[query, doc]].map_partitions(work, meta=meta, enforce_metadata=False)
        require_no_clash(["score"] if flag("keep", keep) else [], pairs.columns, "pairs")
        return pairs.assign(score=scores) if keep else scores

    def answer(self, queries: Any, request: Request) -> Any:
        """A run with a partition for each of `queries`. The request goes to every task."""
        queries = _query_frame(queries, request.query, request.qid)
        meta = self._empty.answer(meta_of(queries), request._replace(include=None, exclude=None))
        meta[request.qid] = meta_of(queries)[request.qid]
        shared = task(partial(copy.copy, request.for_parts(self.ids, self._are_indexed)))
        runs = [self._search(partition, shared, request.k, list(meta.columns)) for partition in queries.to_delayed()]
        return dataframes().from_delayed(runs, meta, verify_meta=False)

    def _are_indexed(self, ids: pd.Series) -> Array:
        if isinstance(self.index, ShardedIndex):
            return np.bincount(self.index.reader.locate(ids)[0], minlength=len(ids)) > 0
        return self.ids.find(ids) >= 0

    def _search(self, queries: Any, request: Any, k: int, names: list[Any]) -> Any:
        if not isinstance(self.index, ShardedIndex):
            return task(partial(search_whole, self.index.saved_as, self._recipe), queries, request)
        parts = [task(search_shard, scorer, queries, request) for scorer in self._residents.handles()]
        return task(as_run, reduced(best_rows, parts, k), queries, request, names)


class BM25F(OnDask):
    __doc__ = OnDask.__doc__
    model = scoring.BM25F


class TfIdf(OnDask):
    __doc__ = OnDask.__doc__
    model = scoring.TfIdf


class QueryLikelihood(OnDask):
    __doc__ = OnDask.__doc__
    model = scoring.QueryLikelihood


class Proximity(OnDask):
    """`fts_batch.Proximity` over a `BM25F` on Dask, with the same arguments."""

    model = staticmethod(proximity_scorer)

    def __init__(self, bm25: BM25F, **options: Any) -> None:
        if not isinstance(bm25, BM25F):
            raise TypeError(f"bm25 must be an fts_batch.distributed.BM25F; got {type_name(bm25)}.")
        super().__init__(bm25.index, n_jobs=bm25.options["n_jobs"], bm25=bm25.options, **options)


def _query_frame(queries: Any, query: str, qid: str) -> Any:
    if isinstance(queries, dataframes().Series):
        return queries.to_frame(query).assign(**{qid: queries.index.to_series()})
    if not isinstance(queries, dataframes().DataFrame):
        qids, cells = read_queries(queries, query, qid)
        rows = query_rows(queries, cells, query, qid).reset_index(drop=True)
        return _as_dask(rows.assign(**{qid: qids.labels.array, query: cells.array}))
    # A query's weighted terms may lie in any partition.
    return queries.repartition(npartitions=1) if lists_terms(queries, query) else queries


def _as_dask(frame: Any) -> Any:
    if isinstance(frame, pd.DataFrame):
        return dataframes().from_pandas(frame, npartitions=1, sort=False)
    if not isinstance(frame, dataframes().DataFrame):
        raise TypeError(f"pairs must be a Dask or pandas DataFrame; got {type_name(frame)}.")
    return frame
