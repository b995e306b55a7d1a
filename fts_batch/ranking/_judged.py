"""Pairs with a label each, from their own column or from judgments."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fts_batch._arrays import pair_keys, places_in, sorted_distinct
from fts_batch._runtime import Array, warn
from fts_batch._tables import Ids, Queries, column, read_queries
from fts_batch.ranking._frames import some_ids
from fts_batch.ranking._judgments import Judgments, judgments_for, read_labels, whole_labels
from fts_batch.ranking._order import tie_order
from fts_batch.ranking._pairs import ColumnNames, Pairs, listed_pairs, row_pairs


class Judged(NamedTuple):
    pairs: Pairs
    labels: Array
    ties: Array  # The `tie_order` of the pairs' documents.
    qrels: Judgments | None = None  # If the labels came from there.

    @property
    def queries(self) -> Array:
        """Those that have judgments."""
        return sorted_distinct((self.qrels or self.pairs).queries)

    def take(self, order: Array) -> "Judged":
        return Judged(self.pairs.take(order), self.labels[order], self.ties[order], self.qrels)

    def order(self, values: pd.DataFrame | None, repeats: bool) -> Array:
        """The rows by query and document id. Repeats go by their `values`, then lowest label first, or are left out."""
        hashes = [] if values is None else [pd.util.hash_pandas_object(values, index=False).to_numpy()]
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
    owners = column(listed, qids.name, "candidates", "qid=")
    if owners.hasnans:
        warn(f"Some candidates have no query id, and are left out: {owners.isna().sum():,} in all.")
    pairs = listed_pairs(queries, listed[qids.find(owners) >= 0], "candidates", ids, names)
    if len(lacking := np.flatnonzero(np.bincount(pairs.queries, minlength=len(qids)) == 0)):
        warn(f"Some queries have no row in candidates: {some_ids(qids.take(lacking))}.")
    return judged_by(pairs, qrels, ids, names)
