"""Pairs to rank, from one table, from a run and its queries, or from a search; and the run that they become."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fts_batch._arrays import Hits, best_of, pair_keys, ranks, row_numbers
from fts_batch._runtime import Array
from fts_batch._tables import Ids, Queries, Search, column, doc_ids, query_rows, read_queries, run_frame
from fts_batch.ranking._frames import query_groups
from fts_batch.ranking._order import query_numbers


class ColumnNames(NamedTuple):
    """What the user calls them."""

    query: str
    qid: str
    doc: str | None
    label: str = "label"


class Pairs(NamedTuple):
    """For each of `rows`: its query's place in `qids`, its document's row in the index, and its query's text."""

    qids: Ids
    queries: Array
    docs: Array
    texts: pd.Series
    rows: pd.DataFrame  # With all the user's columns.
    shown: list[Any]  # The columns of `rows` that `keep` carries.

    @property
    def numbers(self) -> Array:
        """Each row's query, numbered in the order of the ids."""
        return query_numbers(self.qids.labels.to_series())[self.queries]

    def take(self, order: Array) -> "Pairs":
        return Pairs(
            self.qids, self.queries[order], self.docs[order], self.texts.iloc[order], self.rows.iloc[order], self.shown
        )

    def firsts(self) -> Array:
        """A mask of the rows whose query and document have not stood before."""
        return ~pd.Index(pair_keys(self.queries, self.docs)).duplicated()

    def ranked(self, scores: Array) -> Hits:
        """Hits that number these pairs. Equal scores keep their order."""
        return best_of(self.queries, np.arange(len(scores)), scores, len(self.qids), len(scores))

    def run(self, ranked: Hits, ids: Ids, keep: bool) -> pd.DataFrame:
        if not keep:
            return run_frame(ranked._replace(docs=self.docs[ranked.docs]), self.qids, ids)
        if clash := {self.qids.name, ids.name} & {"score", "rank"}:
            raise ValueError(f"A run has its own column {clash.pop()!r}. Give the id column or the qid another name.")
        rows = self.rows[self.shown].iloc[ranked.docs].reset_index(drop=True)
        return rows.assign(score=ranked.scores, rank=ranks(ranked.indptr))


def row_pairs(rows: pd.DataFrame, ids: Ids, names: ColumnNames) -> Pairs:
    texts = column(rows, names.query, "rows", "query=")
    docs = ids.require(doc_ids(rows, "rows", ids, names.doc), "Drop those rows.")
    return Pairs(*query_groups(rows, names.query, names.qid), docs, texts, _takable(rows), list(rows.columns))


def listed_pairs(asked: Queries, run: pd.DataFrame, what: str, ids: Ids, names: ColumnNames) -> Pairs:
    qids, texts = read_queries(asked, names.query, names.qid)
    queries = qids.require(column(run, qids.name, what, "qid="), "Add it there.", "among the queries")
    docs = ids.require(doc_ids(run, what, ids, names.doc), "Drop those rows.")
    rows = _with_query_columns(_takable(run), query_rows(asked, texts, names.query, names.qid), queries)
    return Pairs(qids, queries, docs, texts.iloc[queries], rows, list(run.columns))


def found_pairs(hits: Hits, search: Search, ids: Ids) -> Pairs:
    queries, docs = row_numbers(hits.indptr), hits.docs.astype(np.int64)
    rows = pd.DataFrame({search.qids.name: search.qids.take(queries), ids.name: ids.take(docs)})
    all_columns = _with_query_columns(rows, search.rows, queries)
    return Pairs(search.qids, queries, docs, search.queries.iloc[queries], all_columns, list(rows.columns))


def _with_query_columns(rows: pd.DataFrame, asked: pd.DataFrame | None, queries: Array) -> pd.DataFrame:
    """`rows`, and those columns of their queries that they lack."""
    if asked is None:
        return rows
    others = _takable(asked.loc[:, ~asked.columns.isin(rows.columns)])
    return pd.concat([rows, others.iloc[queries].set_axis(rows.index)], axis=1)


def _takable(frame: pd.DataFrame) -> pd.DataFrame:
    """Arrow cannot take rows of its view types."""
    return pd.DataFrame(
        {name: column(frame, name, "The table", None) for name in frame.columns}, frame.index, copy=False
    )
