"""Scorers over partitions of pairs or queries, against one saved index or against shards."""

import copy
import operator
import os
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from fts_batch import scoring
from fts_batch._kinds import KINDS
from fts_batch._queries import Request, Searcher
from fts_batch._runtime import Array, brief, flag, one_of, thread_count, type_name
from fts_batch._storage import PathLike
from fts_batch._tables import (
    accepts_tables,
    column,
    factors_by_id,
    joined_ids,
    lists_terms,
    query_rows,
    read_queries,
    require_no_clash,
)
from fts_batch.distributed._across import is_local, works_on_shards
from fts_batch.distributed._cluster import Residents, dataframes, meta_of, objects_kept, reduced, refuse_printed, task
from fts_batch.distributed._scorer_tasks import (
    Parcel,
    as_run,
    best_rows,
    score_on_shards,
    score_on_whole,
    search_across,
    search_shard,
    search_whole,
    shard_scorer,
)
from fts_batch.distributed._sharded import ShardedIndex, empty_index, open_any
from fts_batch.index import Index, corpus_of
from fts_batch.scoring import (
    LiveWriter,
    Scorer,
    Source,
    identity_of_index,
    is_index,
    kind_named,
    node,
    nodes_in,
    source_of,
)

# The count, its posting and perhaps its weight, and a share of the dense rows and the ids.
_BYTES_PER_ENTRY = 24


def scorer(scorer: Any, index: ShardedIndex | Index | PathLike, *, n_jobs: int | None = 1, **options: Any) -> "OnDask":
    """Any scorer, with its scores and rankings, for Dask DataFrames. Results are lazy.

    Parameters
    ----------
    scorer : scorer, spec, or the path of a JSON file or a saved scorer
        Every worker must see a saved scorer's folder. Anything else is made here, and sent to them.
    index : saved Index, ShardedIndex, or the path of either
        Every worker must see its folder. Shards take lexical scorers, `Proximity`, `RM3` and a `Hybrid` of those.
    n_jobs : int
        The number of threads in each task.
    **options
        `given`, `refresh`, `cache` and `device`, as for `load_scorer`.
    """
    return OnDask(scorer, index, n_jobs, options)


class OnDask(Searcher):
    """What `distributed.scorer` gives. It has `score`, `search` and `count`, and the `spec` that the workers follow."""

    def __init__(self, scorer: Any, index: Any, n_jobs: int | None, options: dict[str, Any]) -> None:
        dataframes()
        if unknown := options.keys() - {"given", "refresh", "cache", "device"}:
            raise TypeError(f"distributed.scorer has no option {min(unknown)!r}. Parameters belong in the scorer.")
        self.index: Any = open_any(index) if isinstance(index, str | os.PathLike) else index
        self.ids, self.n_jobs, given = corpus_of(self.index).ids, n_jobs, options.pop("given", None)
        thread_count(n_jobs)
        running = options | {"n_jobs": n_jobs, "progress": False}
        if isinstance(self.index, ShardedIndex):
            self._local = self._for_shards(scorer, given)
            self._parcel = Parcel(Source(LiveWriter(self._local).spec()), None, running)
            sizes = [shard.n_entries * _BYTES_PER_ENTRY for shard in self.index.reader.shards]
            self._residents = Residents(partial(shard_scorer, self.index.reader.reference, self._parcel), sizes)
        elif self.index.saved_as is None:
            raise ValueError("Workers open an index from its folder. Call index.save(path) first.")
        else:
            self._local, source = self._for_whole(scorer, given, options)
            self._parcel = Parcel(source, given, running)

    @property
    def spec(self) -> dict[str, Any]:
        return self._local.spec

    def __repr__(self) -> str:
        return f"<{type(self._local).__name__} on Dask, over {self.index!r}>"

    @accepts_tables
    def score(
        self,
        pairs: Any,
        *,
        query: str = "query",
        doc: str | None = None,
        missing: Literal["raise", "nan"] = "raise",
        keep: bool = False,
        syntax: bool = False,
    ) -> Any:
        """A Dask Series with the index and order of `pairs`. The arguments are as on one machine."""
        pairs, doc = _as_dask(pairs), self.ids.name if doc is None else doc
        for name, parameter in ((query, "query="), (doc, "doc=")):
            column(meta_of(pairs), name, "pairs", parameter)
        pairs = self._checked(pairs, query)
        one_of("missing", missing, ("raise", "nan"))
        # One blockwise step, or Dask would shuffle by index when the scores are assigned to the pairs.
        meta = pd.Series(index=meta_of(pairs).index, dtype=self._local.dtype, name="score")
        if isinstance(self.index, ShardedIndex):
            self._residents.handles()
            work = partial(
                score_on_shards,
                self.index.reader.reference,
                self._residents,
                self._parcel,
                missing,
                flag("syntax", syntax),
            )
            scores = pairs[[query, doc]].map_partitions(work, meta=meta, enforce_metadata=False)
        else:
            needed = pairs[[query, doc]] if is_local(self._local) else pairs  # A re-ranker may read any column.
            work = partial(
                score_on_whole,
                self.index.saved_as,
                {"query": query, "doc": doc, "missing": missing, "syntax": flag("syntax", syntax)},
            )
            scores = needed.map_partitions(work, _shared(self._parcel), meta=meta, enforce_metadata=False)
        require_no_clash(["score"] if flag("keep", keep) else [], pairs.columns, "pairs")
        return pairs.assign(score=scores) if keep else scores

    def answer(self, queries: Any, request: Request) -> Any:
        """A result with a partition for each of `queries`. The request goes to every task."""
        queries = self._checked(_query_frame(queries, request.query, request.qid), request.query)
        stand_in = scoring.BM25F(empty_index(self.index), dtype=self._local.dtype)  # It gives the run's types.
        meta = stand_in.answer(meta_of(queries), request._replace(include=None, exclude=None))
        meta[request.qid] = meta_of(queries)[request.qid]
        shared = _shared(self._parcel), _shared(request.for_parts(self.ids, self.are_indexed))
        partitions = queries.to_delayed()
        runs = [self._search(partition, *shared, list(meta.columns)) for partition in partitions]
        if len(partitions) > 1:
            check = task(_require_distinct, [task(operator.itemgetter(request.qid), part) for part in partitions])
            runs = [task(_after, run, check) for run in runs]
        with objects_kept():
            return dataframes().from_delayed(runs, meta, verify_meta=False)

    def _checked(self, frame: Any, query: str) -> Any:
        """Other analyzers find the same words in a printed list, and text may look like one."""
        if not self.index.analyzer.pretokenized or query not in frame.columns:
            return frame
        return frame.map_partitions(partial(_unprinted, query), meta=meta_of(frame), enforce_metadata=False)

    def _for_whole(self, scorer: Any, given: Any, options: dict[str, Any]) -> tuple[Scorer, Source]:
        """The scorer is made here too, which checks it, and does once what each worker would do again."""
        if not isinstance(scorer, Scorer):
            scorer = (source := source_of(scorer)).make(self.index, given, **options)
            if source.saved and not options.get("refresh"):
                return scorer, source
        elif scorer.index is not self.index and not is_index(identity_of_index(scorer.index), self.index):
            raise ValueError("The scorer was made on other documents than the index has. Pass its spec in its place.")
        return scorer, Source(LiveWriter(scorer).spec())

    def _for_shards(self, scorer: Any, given: Any) -> Scorer:
        """The scorer on an index with no documents."""
        source = source_of(scorer.spec if isinstance(scorer, Scorer) else scorer)
        for part in nodes_in(source.spec):
            if part["kind"] in KINDS and (
                not works_on_shards(kind_named(part["kind"])) or "index" in part.get("params", {})
            ):
                raise ValueError(
                    f"{part['kind']} needs a whole index here, and this one is in shards. On shards, the lexical "
                    "scorers, Proximity, RM3 and a Hybrid of those work, all on one index."
                )
        spec = LiveWriter(source.make(empty_index(self.index), given, refresh=True)).spec()
        for part in nodes_in(spec):
            # No one shard can tell whether a boost is indexed by id, and covers them all.
            if isinstance(boost := part["params"].get("boost"), pd.Series):
                factors_by_id(boost, "boost", self.index.reader.all_ids(), are_row_labels=False)
                part["params"]["boost"] = boost.rename_axis(self.ids.name)
        return Source(spec).make(empty_index(self.index))

    def are_indexed(self, ids: pd.Series) -> Array:
        """For the package's own parts: a mask of the ids that the index has."""
        if isinstance(self.index, ShardedIndex):
            return np.bincount(self.index.reader.locate(ids)[0], minlength=len(ids)) > 0
        return self.ids.find(ids) >= 0

    def _search(self, queries: Any, parcel: Any, request: Any, names: list[Any]) -> Any:
        if not isinstance(self.index, ShardedIndex):
            return task(partial(search_whole, self.index.saved_as), parcel, queries, request)
        handles = self._residents.handles()
        if is_local(self._local):
            rows = reduced(best_rows, [task(search_shard, handle, queries, request) for handle in handles], request)
        else:
            rows = task(partial(search_across, self.index.reader.reference, self._residents), parcel, queries, request)
        return task(as_run, rows, queries, request, names)


class _Lexical(OnDask):
    """`distributed.scorer` for the scorer of the same name in `fts_batch`, with that one's options."""

    def __init__(self, index: ShardedIndex | Index | PathLike, *, n_jobs: int | None = 1, **options: Any) -> None:
        options.pop("progress", None)
        super().__init__(node(type(self).__name__, **options), index, n_jobs, {})


class BM25F(_Lexical):
    __doc__ = _Lexical.__doc__


class TfIdf(_Lexical):
    __doc__ = _Lexical.__doc__


class QueryLikelihood(_Lexical):
    __doc__ = _Lexical.__doc__


class Proximity(OnDask):
    """`fts_batch.Proximity` over a `BM25F` on Dask, with the same arguments."""

    def __init__(self, bm25: BM25F, **options: Any) -> None:
        if not isinstance(bm25, BM25F):
            raise TypeError(f"bm25 must be an fts_batch.distributed.BM25F; got {type_name(bm25)}.")
        super().__init__(node("Proximity", bm25=bm25.spec, **options), bm25.index, bm25.n_jobs, {})


def _unprinted(query: str, frame: pd.DataFrame) -> pd.DataFrame:
    refuse_printed(frame[query])
    return frame


def _require_distinct(qids: list[pd.Series]) -> None:
    if (every := joined_ids(qids)).duplicated().any():
        raise ValueError(
            f"Several queries have the {every.name} {brief(every[every.duplicated()].tolist()[0])}. Dask numbers the "
            "rows of each file from 0, so give the queries a column of ids that are distinct over all partitions."
        )


def _after(result: Any, _: Any) -> Any:
    return result


def _shared(value: Any) -> Any:
    """An argument of many tasks, which is then sent to each worker once."""
    return task(partial(copy.copy, value))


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
        with objects_kept():
            return dataframes().from_pandas(frame, npartitions=1, sort=False)
    if not isinstance(frame, dataframes().DataFrame):
        raise TypeError(f"pairs must be a Dask or pandas DataFrame; got {type_name(frame)}.")
    return frame
