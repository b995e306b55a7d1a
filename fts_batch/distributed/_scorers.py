"""Scorers for Dask frames of pairs or queries, on one saved index or on shards.

This file checks the arguments and builds the task graphs. The tasks themselves are in `_scorer_tasks.py`.
"""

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
from fts_batch._runtime import Array, check_choice, check_flag, short_repr, thread_count, type_name
from fts_batch._storage import PathLike, Url, path_in_store
from fts_batch._tables import (
    accepts_tables,
    column,
    concat_ids,
    factors_by_id,
    is_term_frame,
    query_rows,
    read_queries,
    require_no_clash,
)
from fts_batch.distributed._cluster import (
    ShardObjects,
    dask_dataframe,
    meta_of,
    refuse_stringified,
    task,
    tree_reduce,
    without_string_conversion,
)
from fts_batch.distributed._portable import PortableScorer
from fts_batch.distributed._scorer_tasks import (
    is_shard_local,
    load_on_shard,
    merge_hits,
    result_frame,
    score_shards,
    score_whole_index,
    search_coordinated,
    search_shard,
    search_whole_index,
    works_on_shards,
)
from fts_batch.distributed._sending import offer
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

# A shard's memory for each (document, term) pair: the count, the posting, perhaps the weight, and a share of the
# dense rows and the ids.
_BYTES_PER_ENTRY = 24


def scorer(
    scorer: Any, index: ShardedIndex | Index | PathLike, *, n_jobs: int | None = 1, **options: Any
) -> "DaskScorer":
    """Any scorer, with its scores and rankings, for Dask DataFrames. Results are lazy.

    Parameters
    ----------
    scorer : scorer, spec, or the path of a JSON file or a saved scorer
        Anything but a saved scorer is made here, and sent to the workers.
    index : saved Index, ShardedIndex, or the path of either
        A local folder that a worker cannot see is sent to it.
        Shards take lexical scorers, `Proximity`, `RM3` and a `Hybrid` of those.
    n_jobs : int
        The number of threads in each task.
    **options
        `given`, `refresh`, `cache`, `device` and `storage_options`, as for `load_scorer`. The last is for both paths.
    """
    return DaskScorer(scorer, index, n_jobs, options)


class DaskScorer(Searcher):
    """What `distributed.scorer` gives. It has `score`, `search` and `count`, and the `spec` that the workers follow."""

    def __init__(self, scorer: Any, index: Any, n_jobs: int | None, options: dict[str, Any]) -> None:
        dask_dataframe()  # Raises at once if the extra is missing.
        unknown = options.keys() - {"given", "refresh", "cache", "device", "storage_options"}
        if unknown:
            raise TypeError(f"distributed.scorer has no option {min(unknown)!r}. Parameters belong in the scorer.")
        storage_options = options.pop("storage_options", None)
        is_path = isinstance(index, str | os.PathLike | Url)
        self.index: Any = open_any(path_in_store(index, storage_options)) if is_path else index
        if not isinstance(scorer, Scorer):
            scorer = source_of(scorer, storage_options=storage_options)
        self.ids = corpus_of(self.index).ids
        thread_count(n_jobs)
        self.n_jobs = n_jobs
        given = options.pop("given", None)
        worker_options = options | {"n_jobs": n_jobs, "progress": False}

        # `_local` is the scorer in this process. It checks the parameters, and tells the type of the scores.
        if isinstance(self.index, ShardedIndex):
            self._local = _scorer_for_shards(scorer, self.index, given)
            self._portable = PortableScorer(Source(LiveWriter(self._local).spec()), None, worker_options)
            reader = self.index.reader
            sizes = [shard.n_entries * _BYTES_PER_ENTRY for shard in reader.shards]
            self._shard_scorers = ShardObjects(partial(load_on_shard, reader.reference, self._portable), sizes)
        elif self.index.saved_as is None:
            raise ValueError("Workers open an index from its folder. Call index.save(path) first.")
        else:
            self._local, source = _scorer_for_whole_index(scorer, self.index, given, options)
            self._portable = PortableScorer(source, given, worker_options)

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
        pairs = _as_dask_frame(pairs)
        doc = self.ids.name if doc is None else doc
        column(meta_of(pairs), query, "pairs", "query=")
        column(meta_of(pairs), doc, "pairs", "doc=")
        pairs = self._with_tokens_checked(pairs, query)
        check_choice("missing", missing, ("raise", "nan"))
        syntax = check_flag("syntax", syntax)
        self._offer_folders()

        # The scores come from one blockwise step, or Dask would shuffle by index to assign them to the pairs.
        meta = pd.Series(index=meta_of(pairs).index, dtype=self._local.dtype, name="score")
        if isinstance(self.index, ShardedIndex):
            self._shard_scorers.handles()  # This client's futures keep the shards loaded between one task and the next.
            reference = self.index.reader.reference
            work = partial(score_shards, reference, self._shard_scorers, self._portable, missing, syntax)
            scores = pairs[[query, doc]].map_partitions(work, meta=meta, enforce_metadata=False)
        else:
            needed = pairs[[query, doc]] if is_shard_local(self._local) else pairs  # A re-ranker may read any column.
            options = {"query": query, "doc": doc, "missing": missing, "syntax": syntax}
            work = partial(score_whole_index, self.index.saved_as, options)
            scores = needed.map_partitions(work, _broadcast(self._portable), meta=meta, enforce_metadata=False)

        if not check_flag("keep", keep):
            return scores
        require_no_clash(["score"], pairs.columns, "pairs")
        return pairs.assign(score=scores)

    def are_indexed(self, ids: pd.Series) -> Array:
        """For the package's own parts: a mask of the ids that the index has."""
        if isinstance(self.index, ShardedIndex):
            rows, _ = self.index.reader.locate(ids)
            return np.bincount(rows, minlength=len(ids)) > 0
        return self.ids.find(ids) >= 0

    def answer(self, queries: Any, request: Request) -> Any:
        """The result of `search` or `count`, with a partition for each partition of `queries`."""
        queries = _as_query_frame(queries, request.query, request.qid)
        queries = self._with_tokens_checked(queries, request.query)
        meta = self._empty_result(meta_of(queries), request)
        self._offer_folders()
        portable = _broadcast(self._portable)
        task_request = _broadcast(request.for_parts(self.ids, self.are_indexed))
        partitions = queries.to_delayed()
        results = [self._search_task(partition, portable, task_request, list(meta.columns)) for partition in partitions]
        if len(partitions) > 1:
            qids = [task(operator.itemgetter(request.qid), partition) for partition in partitions]
            check = task(_require_distinct_qids, qids)
            results = [task(_after_check, result, check) for result in results]
        with without_string_conversion():
            return dask_dataframe().from_delayed(results, meta, verify_meta=False)

    def _offer_folders(self) -> None:
        """This is done at each call, since the client may be newer than the scorer."""
        offer(*(self.index.reader.reference if isinstance(self.index, ShardedIndex) else self.index.saved_as))
        self._portable.offer_folders()

    def _empty_result(self, no_queries: pd.DataFrame, request: Request) -> pd.DataFrame:
        """The result's columns and types, from a search of no documents. That also checks the request."""
        stand_in = scoring.BM25F(empty_index(self.index), dtype=self._local.dtype)
        result = stand_in.answer(no_queries, request._replace(include=None, exclude=None))
        result[request.qid] = no_queries[request.qid]
        return result

    def _search_task(self, queries: Any, portable: Any, request: Any, names: list[Any]) -> Any:
        """The result for one partition of queries. All the arguments but the column `names` are tasks."""
        if not isinstance(self.index, ShardedIndex):
            return task(partial(search_whole_index, self.index.saved_as), portable, queries, request)
        reader = self.index.reader
        handles = self._shard_scorers.handles()
        if is_shard_local(self._local):
            shard_hits = [
                task(search_shard, handle, first_doc, queries, request)
                for handle, first_doc in zip(handles, reader.doc_offsets[:-1].tolist(), strict=True)
            ]
            hits = tree_reduce(merge_hits, shard_hits, request)
        else:
            hits = task(partial(search_coordinated, reader.reference, self._shard_scorers), portable, queries, request)
        return task(result_frame, hits, queries, request, names)

    def _with_tokens_checked(self, frame: Any, query: str) -> Any:
        """The frame, with a lazy check that Dask has not converted lists of tokens to strings.

        Only a pretokenized index needs it. Other analyzers find the same words in the string, and their queries may
        rightly look like lists.
        """
        if not self.index.analyzer.pretokenized or query not in frame.columns:
            return frame
        return frame.map_partitions(partial(_check_tokens, query), meta=meta_of(frame), enforce_metadata=False)


class _LexicalDaskScorer(DaskScorer):
    """`distributed.scorer` for the scorer of the same name in `fts_batch`, with that one's options."""

    def __init__(self, index: ShardedIndex | Index | PathLike, *, n_jobs: int | None = 1, **options: Any) -> None:
        options.pop("progress", None)
        run_options = {"storage_options": options.pop("storage_options", None)}
        super().__init__(node(type(self).__name__, **options), index, n_jobs, run_options)


class BM25F(_LexicalDaskScorer):
    __doc__ = _LexicalDaskScorer.__doc__


class TfIdf(_LexicalDaskScorer):
    __doc__ = _LexicalDaskScorer.__doc__


class QueryLikelihood(_LexicalDaskScorer):
    __doc__ = _LexicalDaskScorer.__doc__


class Proximity(DaskScorer):
    """`fts_batch.Proximity` over a `BM25F` on Dask, with the same arguments."""

    def __init__(self, bm25: BM25F, **options: Any) -> None:
        if not isinstance(bm25, BM25F):
            raise TypeError(f"bm25 must be an fts_batch.distributed.BM25F; got {type_name(bm25)}.")
        super().__init__(node("Proximity", bm25=bm25.spec, **options), bm25.index, bm25.n_jobs, {})


def _scorer_for_whole_index(scorer: Any, index: Index, given: Any, options: dict[str, Any]) -> tuple[Scorer, Source]:
    """The scorer in this process, and the source from which the workers load it.

    What a scorer precomputes, such as document vectors, is computed here once, and not again by each worker.
    """
    if isinstance(scorer, Scorer):
        if scorer.index is not index and not is_index(identity_of_index(scorer.index), index):
            raise ValueError("The scorer was made on other documents than the index has. Pass its spec in its place.")
    else:
        source = source_of(scorer)
        scorer = source.make(index, given, **options)
        if source.saved and not options.get("refresh"):  # The workers can read everything from the saved folder.
            return scorer, source
    return scorer, Source(LiveWriter(scorer).spec())


def _scorer_for_shards(scorer: Any, index: ShardedIndex, given: Any) -> Scorer:
    """The scorer on an index that has the statistics of the shards, but no documents."""
    source = source_of(scorer.spec if isinstance(scorer, Scorer) else scorer)
    for part in nodes_in(source.spec):
        if part["kind"] not in KINDS:
            continue
        has_second_index = "index" in part.get("params", {})
        if has_second_index or not works_on_shards(kind_named(part["kind"])):
            raise ValueError(
                f"{part['kind']} needs a whole index here, and this one is in shards. On shards, the lexical "
                "scorers, Proximity, RM3 and a Hybrid of those work, all on one index."
            )
    spec = LiveWriter(source.make(empty_index(index), given, refresh=True)).spec()
    for part in nodes_in(spec):
        boost = part["params"].get("boost")
        if isinstance(boost, pd.Series):
            # No single shard can check that a boost is indexed by id and covers every document, so it is done here.
            factors_by_id(boost, "boost", index.reader.all_ids(), are_row_labels=False)
            part["params"]["boost"] = boost.rename_axis(index.reader.ids.name)
    return Source(spec).make(empty_index(index))


def _as_query_frame(queries: Any, query: str, qid: str) -> Any:
    """Queries in any accepted form as a Dask frame, in which each query lies within one partition."""
    if isinstance(queries, dask_dataframe().Series):
        return queries.to_frame(query).assign(**{qid: queries.index.to_series()})
    if not isinstance(queries, dask_dataframe().DataFrame):
        qids, cells = read_queries(queries, query, qid)
        rows = query_rows(queries, cells, query, qid).reset_index(drop=True)
        return _as_dask_frame(rows.assign(**{qid: qids.labels.array, query: cells.array}))
    if is_term_frame(queries, query):  # There is a row for each weighted term, and a query's rows may lie anywhere.
        return queries.repartition(npartitions=1)
    return queries


def _as_dask_frame(frame: Any) -> Any:
    if isinstance(frame, pd.DataFrame):
        with without_string_conversion():
            return dask_dataframe().from_pandas(frame, npartitions=1, sort=False)
    if not isinstance(frame, dask_dataframe().DataFrame):
        raise TypeError(f"pairs must be a Dask or pandas DataFrame; got {type_name(frame)}.")
    return frame


def _broadcast(value: Any) -> Any:
    """A task that gives `value`. As the argument of many tasks, the value is then sent to each worker only once."""
    return task(partial(copy.copy, value))


def _check_tokens(query: str, frame: pd.DataFrame) -> pd.DataFrame:
    refuse_stringified(frame[query])
    return frame


def _require_distinct_qids(partitions: list[pd.Series]) -> None:
    qids = concat_ids(partitions)
    repeated = qids[qids.duplicated()]
    if len(repeated):
        raise ValueError(
            f"Several queries have the {qids.name} {short_repr(repeated.tolist()[0])}. Dask numbers the "
            "rows of each file from 0, so give the queries a column of ids that are distinct over all partitions."
        )


def _after_check(result: Any, check: None) -> Any:
    """As a task, this makes `result` wait for the task `check`, and fail with it."""
    return result
