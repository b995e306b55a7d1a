"""A search request: k and every filter, as the user gave them, and how they become a batch for one index."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import NO_FILTERS, Between, DocLists, Filters, doc_lists
from fts_batch._queries._batch import Conditions, MinMatch, QueryBatch
from fts_batch._runtime import Array, brief, flag, number, one_of, type_name, warn, whole_number
from fts_batch._tables import (
    MISSING,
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
    row_label,
    to_store,
    without_views,
)
from fts_batch.index import IndexReader

_LARGEST_SCORE = 1e38


class Request(NamedTuple):
    """The arguments of `Searcher.search` or `count`. They know no index, so they can be sent to any shard."""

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
    phrases: str | None = None
    slop: int = 0
    syntax: bool = False
    between: Any = None
    collapse: Any = None  # Once checked, a column and how many hits to keep for each of its values.
    is_count: bool = False
    by: str | None = None
    is_whole: bool = True  # Or else it meets only some of the queries or documents, and misses mean nothing.

    def checked(self) -> "Request":
        min_match, min_score = self.min_match, self.min_score
        if not (isinstance(min_match, str) and min_match == "all"):
            min_match = whole_number("min_match", min_match, also=', or "all"')
        if min_score is not None:
            min_score = number("min_score", min_score, -_LARGEST_SCORE, _LARGEST_SCORE)
        phrases, syntax = self.phrases, flag("syntax", self.syntax)
        if whole_number("slop", self.slop, 0) and phrases is None and not syntax:
            raise ValueError('slop applies to phrases. Pass phrases="quoted", phrases="whole" or syntax=True too.')
        if phrases is not None and one_of("phrases", phrases, ("quoted", "whole")) == "quoted" and syntax:
            phrases = None
        if not isinstance(self.by, str | None):
            raise TypeError(f"by must be the name of one stored column; got {brief(self.by)}. Count each by itself.")
        if self.by is not None and self.collapse is not None:
            raise ValueError("by cannot go with collapse, since which documents are left depends on their scores.")
        columns: dict[str, Any] = {name: getattr(self, name) for name in ("within", "fetch", "keep")}
        columns |= {name: column_names(each, (), name) for name, each in columns.items() if not isinstance(each, bool)}
        return self._replace(
            k=whole_number("k", self.k),
            min_match=min_match,
            include=_selection(self.include, "include"),
            exclude=_selection(self.exclude, "exclude"),
            min_score=min_score,
            phrases=phrases,
            slop=int(self.slop),
            between=_ranges(self.between),
            collapse=_collapse(self.collapse),
            **columns,
        )

    @property
    def grouped_by(self) -> str | None:
        """The stored column by which hits are collapsed or counted."""
        return self.collapse[0] if self.collapse else self.by

    def conditions(self, fields: Iterable[str], filters: Filters = NO_FILTERS) -> Conditions:
        return Conditions(filters, self.min_match, self.phrases, self.slop, list(fields) if self.syntax else None)

    def batch(self, queries: Queries, reader: IndexReader, n_jobs: int | None) -> QueryBatch:
        """Ids that the index lacks are passed over: they could not be found."""
        (qids, cells), ids, stored = read_queries(queries, self.query, self.qid), reader.ids, reader.stored
        rows, within = query_rows(queries, cells, self.query, self.qid), None
        if names := stored.chosen(self.within, "within"):
            within = stored.groups(names, "within").within(to_store(rows, names, "queries", "within"))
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
        filters, groups = Filters(allowed, excluded, included, within, self._between(rows, reader)), None
        if self.grouped_by is not None:
            groups = stored.groups([self.grouped_by], "collapse" if self.collapse else "by").groups
        batch = QueryBatch(cells, rows, n_jobs, qids, self.conditions(reader.lengths, filters), groups)
        if self.syntax and (others := [re.escape(name) for name in stored.names if name not in reader.lengths]):
            _refuse_stored_fields(batch.typed, others)
        return batch

    def extra_columns(self, table: pd.DataFrame, ids: Ids, stored: Stored) -> tuple[list[str], pd.DataFrame]:
        """The stored columns that the result gets, and those that it keeps from the queries' `table`."""
        fetched, of_every_run = stored.chosen(self.fetch, "fetch"), [self.qid, ids.name, "score", "rank"]
        if self.is_count:
            fetched, of_every_run = stored.chosen(self.by, "by"), [self.qid, "hits"]
        require_no_clash(of_every_run, fetched, "The index")
        alike = {self.qid, *set(fetched) & set(stored.chosen(self.within, "within"))}
        kept = [name for name in column_names(self.keep, table.columns, "keep") if name not in alike]
        require_no_clash([*of_every_run, *fetched], kept, "queries")
        return fetched, pd.DataFrame({name: column(table, name, "queries", "keep").array for name in kept})

    def _between(self, rows: pd.DataFrame, reader: IndexReader) -> Between | None:
        if not self.between:
            return None
        columns = [reader.stored.in_order(name, reader.ids) for name in self.between]
        bounds = np.empty((len(rows), len(columns), 2), np.int32)
        for place, (name, ends) in enumerate(self.between.items()):
            for side, end in enumerate(ends):
                if isinstance(end, str) and end in rows.columns:
                    given = to_store(rows, [end], "queries", "between")[end].combine_chunks()
                    what, label = f"the queries' column {end!r}", lambda row: f" in {row_label(rows.iloc[:, 0], row)}"
                elif isinstance(end, str) and end[:1].isalpha() and end.lower() not in ("inf", *MISSING):
                    raise ValueError(
                        f"The bound {brief(end)} of {name!r} is no column of the queries, which have "
                        f"{list(rows.columns)!r:.300}. Name one of those, or give a number or a date."
                    )
                else:
                    given, what, label = _as_array(end, name), f"the bound {brief(end)} of {name!r}", lambda row: ""
                bounds[:, place, side] = columns[place].bounds(given, bool(side), what, label)
            are_constants = not any(isinstance(end, str) and end in rows.columns for end in ends)
            if are_constants and (bounds[:, place, 0] > bounds[:, place, 1]).any():
                raise ValueError(f"The range of {name!r} ends below its start. Give the low end first.")
        return Between(tuple(column.places for column in columns), bounds)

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


def _warn_if_none_meets(name: str, given: pd.Series, meets: Array, where: str = "in the index") -> None:
    if where and len(given) and not meets.any():
        warn(
            f"No id of {name} is {where}, so it {name}s nothing. Its first is "
            f"{brief(without_views(given).iloc[:1].tolist()[0])}: check that both sides use the same ids."
        )


def _refuse_stored_fields(texts: pa.LargeStringArray, patterns: list[str]) -> None:
    if len(named := texts.filter(pc.match_substring_regex(texts, rf"(?i)(^|[\s+-])({'|'.join(patterns)}):\S"))):
        raise ValueError(
            f"The query {brief(named[0].as_py())} names a column that is stored but not indexed. "
            "Add it to the index's fields, or filter by it with within."
        )


def _selection(ids: Any, name: str) -> pd.DataFrame | pd.Series | None:
    return ids if ids is None or isinstance(ids, pd.DataFrame) else id_series(ids, name)


def _ranges(between: Any) -> dict[str, tuple[Any, Any]] | None:
    if between is None:
        return None
    if not isinstance(between, Mapping) or not all(
        isinstance(name, str) and isinstance(ends, tuple | list) and len(ends) == 2 for name, ends in between.items()
    ):
        raise TypeError(
            f'between must map stored columns to two bounds, as in {{"price": (None, 50)}}; got {brief(between)}.'
        )
    return {name: (low, high) for name, (low, high) in between.items()}


def _as_array(bound: Any, name: str) -> pa.Array:
    if isinstance(bound, int) and not -(2**63) <= bound < 2**64:
        bound = float(min(max(bound, -(10**308)), 10**308))
    if isinstance(bound, np.datetime64 | np.timedelta64):
        bound = (pd.Timestamp if isinstance(bound, np.datetime64) else pd.Timedelta)(bound)
    if not pd.api.types.is_scalar(bound) or isinstance(bound, pd.Period | pd.Interval | complex):
        raise TypeError(
            f"A bound of {name!r} in between must be a number, a date, the name of a column of the queries, or None; "
            f"got {type_name(bound)}."
        )
    return pa.array(pd.Series([bound]), from_pandas=True)


def _collapse(collapse: Any) -> tuple[str, int] | None:
    if collapse is None:
        return None
    items = list(collapse.items()) if isinstance(collapse, Mapping) else [(collapse, 1)]
    if len(items) != 1 or not isinstance(items[0][0], str):
        raise TypeError(f'collapse must name one stored column, as "brand" or {{"brand": 2}}; got {brief(collapse)}.')
    return items[0][0], min(whole_number(f"collapse[{items[0][0]!r}]", items[0][1]), 2**31 - 1)
