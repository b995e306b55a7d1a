"""A search request: k and every filter, as the user gave them, and how they become a batch for one index."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from fts_batch._arrays import DocLists, Filters, doc_lists
from fts_batch._queries._batch import Conditions, MinMatch, QueryBatch
from fts_batch._queries._phrases import PhraseOptions, phrase_options
from fts_batch._runtime import Array, brief, number, warn, whole_number
from fts_batch._tables import (
    Columns,
    Ids,
    Queries,
    Stored,
    column,
    column_names,
    doc_ids,
    id_series,
    query_rows,
    read_queries,
    require_no_clash,
    takes_tables,
    to_store,
    without_views,
)
from fts_batch.index import IndexReader

Selection: TypeAlias = pd.DataFrame | Iterable[Any] | None

_LARGEST_SCORE = 1e38


class Request(NamedTuple):
    """The arguments of `Searcher.search`. They know no index, so they can be sent to any shard."""

    k: int
    query: str = "query"
    qid: str = "qid"
    doc: str | None = None
    min_match: MinMatch = 1
    include: Any = None
    exclude: Any = None
    within: Any = None
    min_score: float | None = None
    fetch: Any = None
    keep: Any = False
    phrases: PhraseOptions | None = None
    is_whole: bool = True  # Or else it meets only some of the queries or documents, and misses mean nothing.

    def batch(self, queries: Queries, reader: IndexReader, n_jobs: int | None) -> QueryBatch:
        """Ids that the index lacks are passed over: they could not be found."""
        (qids, cells), ids, stored = read_queries(queries, self.query, self.qid), reader.ids, reader.stored
        rows, within = query_rows(queries, cells, self.query, self.qid), None
        if names := stored.chosen(self.within, "within"):
            within = stored.groups(names).within(to_store(rows, names, "queries", "within"))
            if self.is_whole and len(ids) and len(qids) and within.queries.max() < 0:
                warn(
                    f"No document has any query's values of {names}, so within leaves nothing. Compare their spelling."
                )
        allowed = excluded = included = None
        if isinstance(self.include, pd.DataFrame):
            included = self._doc_lists(self.include, "include", qids, ids, n_jobs)
        elif self.include is not None:
            allowed = self._mask(self.include, "include", ids)
        if isinstance(self.exclude, pd.DataFrame):
            excluded = self._doc_lists(self.exclude, "exclude", qids, ids, n_jobs)
        elif self.exclude is not None:
            allowed = ~self._mask(self.exclude, "exclude", ids) & (True if allowed is None else allowed)
        filters = Filters(allowed, excluded, included, within)
        return QueryBatch(cells, rows, n_jobs, qids, Conditions(filters, self.min_match, self.phrases))

    def extra_columns(self, table: pd.DataFrame, ids: Ids, stored: Stored) -> tuple[list[str], pd.DataFrame]:
        """The stored columns that the run gets, and those that it keeps from the queries' `table`."""
        fetched, of_every_run = stored.chosen(self.fetch, "fetch"), [self.qid, ids.name, "score", "rank"]
        require_no_clash(of_every_run, fetched, "The index")
        alike = {self.qid, *set(fetched) & set(stored.chosen(self.within, "within"))}
        kept = [name for name in column_names(self.keep, table.columns, "keep") if name not in alike]
        require_no_clash([*of_every_run, *fetched], kept, "queries")
        return fetched, pd.DataFrame({name: column(table, name, "queries", "keep").array for name in kept})

    def _doc_lists(self, frame: pd.DataFrame, name: str, qids: Ids, ids: Ids, n_jobs: int | None) -> DocLists:
        queries = qids.find(column(frame, self.qid, name, "qid="), n_jobs)
        docs = ids.find(given := doc_ids(frame, name, ids, self.doc), n_jobs)
        if self.is_whole:
            _warn_if_none_meets(name, frame[self.qid], queries >= 0, "among the queries" if len(qids) else "")
            _warn_if_none_meets(name, given, docs >= 0)
        known = (queries >= 0) & (docs >= 0)
        return doc_lists(queries[known], docs[known], len(qids))

    def _mask(self, given: pd.Series, name: str, ids: Ids) -> Array:
        rows, mask = ids.find(given), np.zeros(len(ids), bool)
        if self.is_whole:
            _warn_if_none_meets(name, given, rows >= 0)
        mask[rows[rows >= 0]] = True
        return mask

    def for_parts(self, ids: Ids, are_indexed: Callable[[pd.Series], Array]) -> "Request":
        """This request for partitions and shards, once its documents have been checked against the whole index."""
        for name, given in (("include", self.include), ("exclude", self.exclude)):
            if given is not None:
                given = doc_ids(given, name, ids, self.doc) if isinstance(given, pd.DataFrame) else given
                _warn_if_none_meets(name, given, are_indexed(given))
        return self._replace(is_whole=False)


class Searcher(ABC):
    """Gives every scorer, on one machine or on Dask, the same `search`."""

    @takes_tables
    def search(
        self,
        queries: Queries,
        k: int = 10,
        *,
        query: str = "query",
        qid: str = "qid",
        doc: str | None = None,
        min_match: MinMatch = 1,
        include: Selection = None,
        exclude: Selection = None,
        within: Columns = None,
        min_score: float | None = None,
        fetch: Columns = None,
        keep: Columns = False,
        phrases: Literal["quoted", "whole"] | None = None,
        slop: int = 0,
    ) -> Any:
        """Find each query's best `k` documents.

        Parameters
        ----------
        queries : DataFrame, Series, list or str
            A Series's index, or a list's positions, give the query ids. A frame of query id, ``term`` and
            ``weight`` gives terms that are not analysed, with weights in place of their counts.
        query, qid, doc : str
            The columns of query text, query ids and, in `include` and `exclude`, document ids.
        min_match : int or "all"
            How many distinct query words a document must hold. At 1, any match will do, even of one piece.
        include, exclude : collection of ids, or DataFrame of query ids and document ids
            The only documents to return, or those never to return: for all queries, or for each.
        within : str or list of str
            Stored columns that the queries also have. A query meets only documents with its values, and a
            missing value meets none.
        min_score : float, optional
            The lowest score to return.
        fetch, keep : str, list of str or True
            Stored columns, and columns of `queries`, to add to the run.
        phrases : {"quoted", "whole"}, optional
            Return only documents that hold each quoted part of the query, or the whole of it, as a phrase. The index
            needs ``positions=True``. By default, quotes are plain text.
        slop : int
            How many other words may stand inside a phrase, in all.

        Returns
        -------
        DataFrame
            Query id, document id, ``score`` and ``rank``. Equal scores come in index order.
        """
        if not (isinstance(min_match, str) and min_match == "all"):
            min_match = whole_number("min_match", min_match, also=', or "all"')
        selections = _selection(include, "include"), _selection(exclude, "exclude")
        if min_score is not None:
            min_score = number("min_score", min_score, -_LARGEST_SCORE, _LARGEST_SCORE)
        within, fetch, keep = (
            given if isinstance(given, bool) else column_names(given, (), name)
            for name, given in (("within", within), ("fetch", fetch), ("keep", keep))
        )
        request = Request(whole_number("k", k), query, qid, doc, min_match, *selections, within, min_score, fetch, keep)
        return self._answer(queries, request._replace(phrases=phrase_options(phrases, slop)))

    @abstractmethod
    def _answer(self, queries: Queries, request: Request) -> Any:
        """`search`, with its arguments checked."""


def _selection(ids: Selection, name: str) -> pd.DataFrame | pd.Series | None:
    return ids if ids is None or isinstance(ids, pd.DataFrame) else id_series(ids, name)


def _warn_if_none_meets(name: str, given: pd.Series, meets: Array, where: str = "in the index") -> None:
    if where and len(given) and not meets.any():
        warn(
            f"No id of {name} is {where}, so it {name}s nothing. Its first is "
            f"{brief(without_views(given).iloc[:1].tolist()[0])}: check that both sides use the same ids."
        )
