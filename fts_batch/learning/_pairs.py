"""Pairs to rank or learn from: out of one table, a run and its queries, or a search. And the run that they become."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fts_batch._arrays import Hits, best_of, pair_keys, places_in, ranks, row_numbers, sorted_distinct
from fts_batch._queries import QueryBatch
from fts_batch._runtime import Array, warn, whole_number
from fts_batch._tables import (
    ColumnError,
    Ids,
    Queries,
    column,
    doc_ids,
    query_rows,
    read_queries,
    require_no_clash,
    row_label,
    run_frame,
    takable,
)
from fts_batch.evaluation import (
    ColumnNames,
    Judgments,
    as_rows,
    judgments_for,
    query_groups,
    query_numbers,
    read_labels,
    some_ids,
    tie_order,
    whole_labels,
)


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

    def batch(self, n_jobs: int | None) -> QueryBatch:
        return QueryBatch(self.texts, self.rows, n_jobs)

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
        previous = {name: f"previous_{name}" for name in ("score", "rank") if name in self.shown}
        require_no_clash(previous.values(), self.shown, "rows")
        rows = self.rows[self.shown].iloc[ranked.docs].reset_index(drop=True).rename(columns=previous)
        return rows.assign(score=ranked.scores, rank=ranks(ranked.indptr))


def row_pairs(rows: pd.DataFrame, ids: Ids, names: ColumnNames) -> Pairs:
    texts = column(rows, names.query, "rows", "query=")
    docs = ids.require(doc_ids(rows, "rows", ids, names.doc), "Drop those rows.")
    return Pairs(*query_groups(rows, names.query, names.qid), docs, texts, takable(rows), list(rows.columns))


def listed_pairs(asked: Queries, run: pd.DataFrame, what: str, ids: Ids, names: ColumnNames) -> Pairs:
    qids, texts = read_queries(asked, names.query, names.qid)
    run = as_rows(run, qids.name, "score", names.doc or ids.name)
    queries = qids.require(column(run, qids.name, what, "qid="), "Add it there.", "among the queries")
    docs = ids.require(doc_ids(run, what, ids, names.doc), "Drop those rows.")
    rows = _with_query_columns(takable(run), query_rows(asked, texts, names.query, names.qid), queries)
    return Pairs(qids, queries, docs, texts.iloc[queries], rows, list(run.columns))


def found_pairs(hits: Hits, batch: QueryBatch, ids: Ids) -> Pairs:
    queries, docs, qids = row_numbers(hits.indptr), hits.docs.astype(np.int64), batch.qids
    assert qids is not None
    rows = pd.DataFrame({qids.name: qids.take(queries), ids.name: ids.take(docs)})
    all_columns = _with_query_columns(rows, batch.table, queries)
    return Pairs(qids, queries, docs, batch.cells.iloc[queries], all_columns, list(rows.columns))


def _with_query_columns(rows: pd.DataFrame, asked: pd.DataFrame, queries: Array) -> pd.DataFrame:
    """`rows`, and those columns of their queries that they lack."""
    others = takable(asked.loc[:, ~asked.columns.isin(rows.columns)])
    return pd.concat([rows, others.iloc[queries].set_axis(rows.index)], axis=1)


class Judged(NamedTuple):
    pairs: Pairs
    labels: Array
    ties: Array  # The `tie_order` of the pairs' documents.
    qrels: Judgments | None = None  # If the labels came from there.
    weights: Array | None = None

    @property
    def queries(self) -> Array:
        """Those that have judgments."""
        return sorted_distinct((self.qrels or self.pairs).queries)

    def take(self, order: Array) -> "Judged":
        weights = None if self.weights is None else self.weights[order]
        return Judged(self.pairs.take(order), self.labels[order], self.ties[order], self.qrels, weights)

    def order(self, values: pd.DataFrame | None, repeats: bool) -> Array:
        """The rows by query and document id. Repeats go by their `values`, then lowest label first, or are left out."""
        hashes = [] if values is None else [pd.util.hash_pandas_object(values, index=False).to_numpy()]
        hashes += [] if self.weights is None else [self.weights]
        order = np.lexsort((self.labels, *hashes, self.ties, self.pairs.numbers))
        return order if repeats else order[self.pairs.take(order).firsts()]

    def judgments(self) -> Judgments:
        """With the pairs' own numbers in place of documents, as in `Pairs.ranked`. Other judged ones come after."""
        pairs, n_pairs = self.pairs, len(self.labels)
        if self.qrels is None:
            return Judgments(pairs.queries, np.arange(n_pairs), self.labels)
        found = places_in(pair_keys(pairs.queries, pairs.docs), pair_keys(self.qrels.queries, self.qrels.docs))
        return self.qrels._replace(docs=np.where(found >= 0, found, n_pairs + self.qrels.docs))


def one_table(queries: Any, candidates: pd.DataFrame | None) -> pd.DataFrame:
    """The table that holds the queries and labels, when there are no qrels."""
    rows = candidates if queries is None else queries
    if not isinstance(rows, pd.DataFrame) or (candidates is not None and candidates is not rows):
        raise TypeError("Pass queries and qrels, or one table alone with queries, document ids and labels.")
    return rows


def judged_rows(rows: pd.DataFrame, ids: Ids, names: ColumnNames, whole: bool = True) -> Judged:
    labels = (whole_labels if whole else read_labels)(rows, names.label, "rows")
    pairs = row_pairs(rows, ids, names)
    return Judged(pairs, labels, tie_order(ids.take(pairs.docs)))


def judged_by(pairs: Pairs, qrels: pd.DataFrame, ids: Ids, names: ColumnNames) -> Judged:
    judgments = judgments_for(qrels, pairs.qids, ids, names.doc, names.label)
    return Judged(pairs, judgments.labels_of(pairs.queries, pairs.docs), tie_order(ids.take(pairs.docs)), judgments)


def judged_candidates(
    queries: Queries, qrels: pd.DataFrame, listed: pd.DataFrame, ids: Ids, names: ColumnNames
) -> Judged:
    """Candidates of other queries are passed over."""
    qids, _ = read_queries(queries, names.query, names.qid)
    listed = as_rows(listed, qids.name, "score", names.doc or ids.name)
    owners = column(listed, qids.name, "candidates", "qid=")
    if owners.hasnans:
        row = row_label(owners, int(owners.isna().argmax()))
        raise ColumnError(f"Column {qids.name!r} of candidates has no id in {row}. Fill it in, or drop the row.")
    pairs = listed_pairs(queries, listed[qids.find(owners) >= 0], "candidates", ids, names)
    if len(lacking := np.flatnonzero(np.bincount(pairs.queries, minlength=len(qids)) == 0)):
        warn(f"Some queries have no row in candidates: {some_ids(qids.take(lacking))}.")
    return judged_by(pairs, qrels, ids, names)


def assign_folds(qids: Ids, judged: Array, folds: int, random_state: Any) -> Array:
    """A fold for each query, drawn in the order of the ids, with the judged queries spread evenly."""
    if whole_number("folds", folds, 2) > len(judged):
        raise ValueError(f"folds={folds} needs that many judged queries, but there are {len(judged)}. Lower it.")
    assigned, judged = np.zeros(len(qids), np.int64), judged[np.argsort(query_numbers(qids.take(judged)))]
    assigned[judged] = np.random.default_rng(random_state).permutation(len(judged)) % folds
    return assigned
