"""`search` and `count` as the user calls them, and how their arguments become a `Search` of one index."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from fts_batch._arrays import Between, SortedLists, Within, doc_lists
from fts_batch._engine import Search
from fts_batch._queries._batch import QueryBatch
from fts_batch._queries._clauses import MinMatch, WordConditions
from fts_batch._runtime import (
    Array,
    Immutable,
    check_choice,
    check_flag,
    check_integer,
    check_number,
    short_repr,
    type_name,
    warn,
)
from fts_batch._tables import (
    NA_STRINGS,
    ColumnSelection,
    Ids,
    Queries,
    SortedColumn,
    StoredColumns,
    accepts_tables,
    column,
    column_names,
    doc_ids,
    id_series,
    query_rows,
    read_queries,
    require_no_clash,
    row_label,
    to_store,
    without_views,
)
from fts_batch.index import IndexReader

Selection: TypeAlias = pd.DataFrame | Iterable[Any] | None
Ranges: TypeAlias = Mapping[str, tuple[Any, Any]] | None

_LARGEST_SCORE = 1e38


class Searcher(Immutable, ABC):
    """Gives every scorer, on one machine or on Dask, the same `search` and `count`."""

    @accepts_tables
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
        within: ColumnSelection = None,
        min_score: float | None = None,
        fetch: ColumnSelection = None,
        keep: ColumnSelection = False,
        phrases: Literal["quoted", "whole"] | None = None,
        slop: int = 0,
        syntax: bool = False,
        between: Ranges = None,
        collapse: str | Mapping[str, int] | None = None,
    ) -> Any:
        """Find each query's best `k` documents.

        Parameters
        ----------
        queries : DataFrame, Series, list or str
            A Series's index, or a list's positions, give the query ids. A frame of query id, ``term`` and
            ``weight`` gives terms that are not analysed, with weights in place of their counts.
        query, qid, doc : str
            The columns of query text, query ids and, in `include` and `exclude`, document ids.
        min_match : int, float or "all"
            How many distinct query words a document must hold, or at least what share of them, as in 0.75. At the
            integer 1, any match will do, even of one piece.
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
        syntax : bool
            Read operators: ``+oak -elm "oak table"~2 title:oak head* headphnes~ oak^2``, AND, OR, NOT and brackets.
            What does not parse is plain text.
        between : dict, optional
            For stored columns of numbers or dates, the lowest and the highest value to keep, as in
            ``{"price": (None, "max_price")}``. A bound is a value, the name of a column of `queries`, or None.
        collapse : str or dict, optional
            A stored column, for each value of which only the best hit is kept, or as in ``{"brand": 2}``, the best few.

        Returns
        -------
        DataFrame
            Query id, document id, ``score`` and ``rank``. Equal scores come in index order.
        """
        request = Request(
            k=k,
            fetch=fetch,
            query=query,
            qid=qid,
            doc=doc,
            min_match=min_match,
            include=include,
            exclude=exclude,
            within=within,
            min_score=min_score,
            keep=keep,
            phrases=phrases,
            slop=slop,
            syntax=syntax,
            between=between,
            collapse=collapse,
        )
        return self.answer(queries, request.checked())

    @accepts_tables
    def count(
        self,
        queries: Queries,
        *,
        by: str | None = None,
        query: str = "query",
        qid: str = "qid",
        doc: str | None = None,
        min_match: MinMatch = 1,
        include: Selection = None,
        exclude: Selection = None,
        within: ColumnSelection = None,
        min_score: float | None = None,
        keep: ColumnSelection = False,
        phrases: Literal["quoted", "whole"] | None = None,
        slop: int = 0,
        syntax: bool = False,
        between: Ranges = None,
        collapse: str | Mapping[str, int] | None = None,
    ) -> Any:
        """Count the documents that `search` would find with no limit. The other arguments are as there.

        Parameters
        ----------
        by : str, optional
            A stored column, for each value of which the hits are counted.

        Returns
        -------
        DataFrame
            Query id and ``hits``, for every query. With `by`, that column too, and a row for each value that a query
            has hits in, the commonest first.
        """
        request = Request(
            is_count=True,
            by=by,
            query=query,
            qid=qid,
            doc=doc,
            min_match=min_match,
            include=include,
            exclude=exclude,
            within=within,
            min_score=min_score,
            keep=keep,
            phrases=phrases,
            slop=slop,
            syntax=syntax,
            between=between,
            collapse=collapse,
        )
        return self.answer(queries, request.checked())

    @abstractmethod
    def answer(self, queries: Queries, request: "Request") -> Any:
        """For the package's own parts: `search` or `count`, with its arguments checked."""


class Request(NamedTuple):
    """The arguments of `Searcher.search` or `count`. They refer to no index, so they can be sent to any shard."""

    k: int = 1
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
    phrases: str | None = None
    slop: int = 0
    syntax: bool = False
    between: Any = None
    collapse: Any = None  # Once checked, a column and how many hits to keep for each of its values.
    is_count: bool = False
    by: str | None = None
    # A partition or a shard meets only some of the queries or documents, so there a filter may well match nothing.
    warns_of_no_match: bool = True

    def checked(self) -> "Request":
        """The request with each argument in one form, or an error that names the argument."""
        min_score = self.min_score
        if min_score is not None:
            min_score = check_number("min_score", min_score, -_LARGEST_SCORE, _LARGEST_SCORE)
        phrases = self.phrases
        syntax = check_flag("syntax", self.syntax)
        if check_integer("slop", self.slop, 0) and phrases is None and not syntax:
            raise ValueError('slop applies to phrases. Pass phrases="quoted", phrases="whole" or syntax=True too.')
        if phrases is not None and check_choice("phrases", phrases, ("quoted", "whole")) == "quoted" and syntax:
            phrases = None  # The syntax reads quotes already.
        if not isinstance(self.by, str | None):
            raise TypeError(
                f"by must be the name of one stored column; got {short_repr(self.by)}. Count each by itself."
            )
        if self.by is not None and self.collapse is not None:
            raise ValueError("by cannot go with collapse, since which documents are left depends on their scores.")
        return self._replace(
            within=_checked_columns(self.within, "within"),
            fetch=_checked_columns(self.fetch, "fetch"),
            keep=_checked_columns(self.keep, "keep"),
            k=check_integer("k", self.k),
            min_match=_checked_min_match(self.min_match),
            include=_checked_selection(self.include, "include"),
            exclude=_checked_selection(self.exclude, "exclude"),
            min_score=min_score,
            phrases=phrases,
            slop=min(int(self.slop), 2**40),
            between=_checked_ranges(self.between),
            collapse=_checked_collapse(self.collapse),
        )

    @property
    def grouped_by(self) -> str | None:
        """The stored column by which hits are collapsed or counted."""
        return self.collapse[0] if self.collapse else self.by

    def word_conditions(self, reader: IndexReader) -> WordConditions:
        return WordConditions(self.min_match, self.phrases, self.slop, syntax_of=reader if self.syntax else None)

    def batch(self, queries: Queries, reader: IndexReader, n_jobs: int | None) -> QueryBatch:
        """Read the queries for one index."""
        qids, cells = read_queries(queries, self.query, self.qid)
        table = query_rows(queries, cells, self.query, self.qid)
        groups = None
        if self.grouped_by is not None:
            groups = reader.stored.groups([self.grouped_by], "collapse" if self.collapse else "by").groups
        return QueryBatch(cells, table, n_jobs, qids, groups, self.word_conditions(reader))

    def resolve(self, batch: QueryBatch, reader: IndexReader) -> Search:
        """Turn the filters' ids and values into row numbers. An id that the index lacks is passed over."""
        search = batch.unfiltered_search(self.k)._replace(min_score=self.min_score, within=self._within(batch, reader))
        if isinstance(self.include, pd.DataFrame):
            search = search._replace(included=self._doc_lists(self.include, "include", batch, reader.ids))
        elif self.include is not None:
            search = search._replace(allowed=self._doc_mask(self.include, "include", reader.ids))
        if isinstance(self.exclude, pd.DataFrame):
            search = search._replace(excluded=self._doc_lists(self.exclude, "exclude", batch, reader.ids))
        elif self.exclude is not None:
            is_kept = ~self._doc_mask(self.exclude, "exclude", reader.ids)
            search = search._replace(allowed=is_kept if search.allowed is None else is_kept & search.allowed)
        return search._replace(between=self._between(batch.table, reader))

    def extra_columns(self, table: pd.DataFrame, ids: Ids, stored: StoredColumns) -> tuple[list[str], pd.DataFrame]:
        """The stored columns that the result gets, and the columns that it keeps from the queries' `table`."""
        fetched = stored.resolve_names(self.by, "by") if self.is_count else stored.resolve_names(self.fetch, "fetch")
        own_columns = [self.qid, "hits"] if self.is_count else [self.qid, ids.name, "score", "rank"]
        require_no_clash(own_columns, fetched, "The index")
        # Under `within`, a query's value is its documents' value, so the result needs that column only once.
        already_there = {self.qid, *set(fetched) & set(stored.resolve_names(self.within, "within"))}
        kept = [name for name in column_names(self.keep, table.columns, "keep") if name not in already_there]
        require_no_clash([*own_columns, *fetched], kept, "queries")
        return fetched, pd.DataFrame({name: column(table, name, "queries", "keep").array for name in kept})

    def for_parts(self, ids: Ids, are_indexed: Callable[[pd.Series], Array]) -> "Request":
        """This request for partitions and shards, once its documents have been checked against the whole index."""
        for name, given in (("include", self.include), ("exclude", self.exclude)):
            if given is not None:
                docs = doc_ids(given, name, ids, self.doc) if isinstance(given, pd.DataFrame) else given
                _warn_if_none_found(name, docs, are_indexed(docs))
        return self._replace(warns_of_no_match=False)

    def _within(self, batch: QueryBatch, reader: IndexReader) -> Within | None:
        names = reader.stored.resolve_names(self.within, "within")
        if not names:
            return None
        within = reader.stored.groups(names, "within").within(to_store(batch.table, names, "queries", "within"))
        if self.warns_of_no_match and len(reader.ids) and len(batch) and within.query_groups.max() < 0:
            warn(f"No document has any query's values of {names}, so within leaves nothing. Compare their spelling.")
        return within

    def _between(self, table: pd.DataFrame, reader: IndexReader) -> Between | None:
        if not self.between:
            return None
        columns = [reader.stored.sorted_column(name, reader.ids) for name in self.between]
        ranges = np.empty((len(table), len(columns), 2), np.int32)
        for at, (name, (low, high)) in enumerate(self.between.items()):
            ranges[:, at, 0] = _ranks_of_bound(columns[at], name, low, False, table)
            ranges[:, at, 1] = _ranks_of_bound(columns[at], name, high, True, table)
            if not _names_column(low, table) and not _names_column(high, table):
                _require_ascending(name, low, high)
        value_ranks = [each.ranks for each in columns]
        return Between(value_ranks[0][None] if len(columns) == 1 else np.stack(value_ranks), ranges)

    def _doc_lists(self, frame: pd.DataFrame, name: str, batch: QueryBatch, ids: Ids) -> SortedLists:
        assert batch.qids is not None
        queries = batch.qids.find(column(frame, self.qid, name, "qid="), batch.n_jobs)
        given = doc_ids(frame, name, ids, self.doc)
        docs = ids.find(given, batch.n_jobs)
        if self.warns_of_no_match:
            if len(batch):
                _warn_if_none_found(name, frame[self.qid], queries >= 0, "among the queries")
            _warn_if_none_found(name, given, docs >= 0)
        is_known = (queries >= 0) & (docs >= 0)
        return doc_lists(queries[is_known], docs[is_known], len(batch))

    def _doc_mask(self, given: pd.Series, name: str, ids: Ids) -> Array:
        docs = ids.find(given)
        if self.warns_of_no_match:
            _warn_if_none_found(name, given, docs >= 0)
        mask = np.zeros(len(ids), bool)
        mask[docs[docs >= 0]] = True
        return mask


def _checked_min_match(min_match: Any) -> MinMatch:
    if isinstance(min_match, str) and min_match == "all":
        return "all"
    if isinstance(min_match, float | np.floating) and 0 < min_match <= 1:
        return "all" if min_match == 1 else float(str(min_match))  # Through text, a float32 keeps its decimal value.
    return check_integer("min_match", min_match, also=', a share such as 0.75, or "all"')


def _checked_columns(columns: Any, name: str) -> Any:
    return columns if isinstance(columns, bool) else column_names(columns, (), name)


def _checked_selection(ids: Any, name: str) -> pd.DataFrame | pd.Series | None:
    return ids if ids is None or isinstance(ids, pd.DataFrame) else id_series(ids, name)


def _checked_ranges(between: Any) -> dict[str, tuple[Any, Any]] | None:
    def is_range(name: Any, ends: Any) -> bool:
        return isinstance(name, str) and isinstance(ends, tuple | list) and len(ends) == 2

    if between is None:
        return None
    if not isinstance(between, Mapping) or not all(is_range(*item) for item in between.items()):
        raise TypeError(
            f'between must map stored columns to two bounds, as in {{"price": (None, 50)}}; got {short_repr(between)}.'
        )
    return {name: (low, high) for name, (low, high) in between.items()}


def _checked_collapse(collapse: Any) -> tuple[str, int] | None:
    if collapse is None:
        return None
    items = list(collapse.items()) if isinstance(collapse, Mapping) else [(collapse, 1)]
    if len(items) != 1 or not isinstance(items[0][0], str):
        raise TypeError(
            f'collapse must name one stored column, as "brand" or {{"brand": 2}}; got {short_repr(collapse)}.'
        )
    name, max_per_group = items[0]
    return name, min(check_integer(f"collapse[{name!r}]", max_per_group), 2**31 - 1)


def _names_column(bound: Any, table: pd.DataFrame) -> bool:
    return isinstance(bound, str) and bound in table.columns


def _ranks_of_bound(ordered: SortedColumn, name: str, bound: Any, is_high: bool, table: pd.DataFrame) -> Array:
    """Where one end of a range falls in the `ordered` stored column: for each query, or once if it is a constant."""
    if _names_column(bound, table):
        cells = column(table, bound, "queries", "between")
        if cells.dtype == object and pd.api.types.infer_dtype(cells) in ("date", "datetime64", "mixed"):
            # Arrow would give all the cells one type. As text, each date still shows whether it has a time.
            table = cells.astype("string").to_frame()
        values = to_store(table, [bound], "queries", "between")[bound].combine_chunks()
        what = f"the queries' column {bound!r}"
        return ordered.bounds(values, is_high, what, lambda row: f" in {row_label(cells, row)}")
    if isinstance(bound, str) and bound[:1].isalpha() and bound.lower() not in ("inf", *NA_STRINGS):
        raise ValueError(
            f"The bound {short_repr(bound)} of {name!r} is no column of the queries, which have "
            f"{list(table.columns)!r:.300}. Name one of those, or give a number or a date."
        )
    return ordered.bounds(_as_array(bound, name), is_high, f"the bound {short_repr(bound)} of {name!r}", lambda row: "")


def _require_ascending(name: str, low: Any, high: Any) -> None:
    """Rank the high end in a column of just the low end, which compares them as any stored values are compared."""
    lows = SortedColumn(name, _as_array(low, name), lambda row: "")
    highs = _as_array(high, name)
    # A day has no order with a time that has a zone, except in the zone of the stored column.
    are_comparable = lows.ranks[0] >= 0 and lows.kind == SortedColumn(name, highs, lambda row: "").kind
    if are_comparable and lows.bounds(highs, True, "its high end", lambda row: "")[0] == 0:
        raise ValueError(f"The range of {name!r} ends below its start. Give the low end first.")


def _as_array(bound: Any, name: str) -> pa.Array:
    if isinstance(bound, int) and not -(2**63) <= bound < 2**64:
        bound = float(min(max(bound, -(10**308)), 10**308))
    if isinstance(bound, np.datetime64) and bound.dtype == "datetime64[D]":
        return pa.array(np.array([bound]), from_pandas=True)
    if isinstance(bound, np.datetime64 | np.timedelta64):
        bound = (pd.Timestamp if isinstance(bound, np.datetime64) else pd.Timedelta)(bound)
    if not pd.api.types.is_scalar(bound) or isinstance(bound, pd.Period | pd.Interval | complex):
        raise TypeError(
            f"A bound of {name!r} in between must be a number, a date, the name of a column of the queries, or None; "
            f"got {type_name(bound)}."
        )
    return pa.array(pd.Series([bound]), from_pandas=True)


def _warn_if_none_found(name: str, given: pd.Series, is_found: Array, where: str = "in the index") -> None:
    if len(given) and not is_found.any():
        first = without_views(given).iloc[:1].tolist()[0]
        warn(
            f"No id of {name} is {where}, so it {name}s nothing. Its first is {short_repr(first)}: "
            "check that both sides use the same ids."
        )
