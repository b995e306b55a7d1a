"""What one table of labels teaches: its rows with their weights or, for a click log, its pairs with their relevance."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fts_batch._runtime import Array
from fts_batch._tables import ColumnError, Ids, distinct_cells, first_rows, is_weighted
from fts_batch.evaluation import ColumnNames, mostly_repeats, query_groups
from fts_batch.learning._clicks import LogColumns, joint_codes, read_amounts, read_clicks
from fts_batch.learning._pairs import Judged, judged_rows

_GRADES = 20


class Log(NamedTuple):
    """Each of the user's `rows` has its place among the `judged` in `places`, unless the two are the same."""

    judged: Judged
    rows: Judged | None = None
    places: Array | None = None

    def take(self, order: Array) -> "Log":
        """With the judged in another order."""
        return Log(self.judged.take(order), self.rows, None if self.places is None else np.argsort(order)[self.places])

    def by_pair(self) -> "Log":
        """If most rows are repeats, each query and document is judged once, by its mean label."""
        rows, pairs = self.judged, self.judged.pairs
        if self.rows is not None or not mostly_repeats(pairs.queries, pairs.docs):
            return self
        places = joint_codes(pairs.queries, pairs.docs)
        means = np.bincount(places, rows.labels.clip(0)) / np.bincount(places)
        judged = rows.take(first_rows(places))._replace(labels=as_grades(means))
        return Log(judged, rows, places)

    def run(self, scores: Array, ids: Ids) -> pd.DataFrame:
        """The user's rows, ranked by a score for each of the judged."""
        pairs = self.judged.pairs
        if self.rows is not None and self.places is not None:
            order = self.rows.order(None, repeats=True)
            pairs, scores = self.rows.pairs.take(order), scores[self.places[order]]
        return pairs.run(pairs.ranked(scores), ids, keep=self.judged.qrels is None)


def read_log(
    table: pd.DataFrame, ids: Ids, names: ColumnNames, log: LogColumns, whole: bool, columns: list[Any]
) -> Log:
    """With positions, rows become one if they share their query's text, their document and their `columns`."""
    if log.position is None:
        if log.impressions is not None or log.examination is not None:
            raise ValueError("impressions and examination describe a click log. Name its positions too, in position=.")
        judged = judged_rows(table, ids, names, whole)
        if log.weight is not None and not (weights := read_amounts(table, log.weight, "weight=")).any():
            raise ColumnError(f"Column {log.weight!r} gives every row the weight 0. Give some more.")
        return Log(judged._replace(weights=None if log.weight is None else weights))
    if log.position in columns:
        raise ValueError(f"{log.position!r} is corrected for, and cannot be learned from too. Take it out of columns=.")
    rows = judged_rows(table, ids, names, whole=False)
    queries = distinct_cells(rows.pairs.texts, None)[0]
    clicks = read_clicks(table, pairs := joint_codes(queries, rows.pairs.docs), names.label, log)
    values = (pd.factorize(table[name], use_na_sentinel=False)[0] for name in columns if name in table.columns)
    sums = clicks.summed(places := joint_codes(pairs, *values))
    judged, labels = rows.take(firsts := first_rows(places)), sums["relevance"]
    # A qid may name one showing of a query, and all its showings belong in one list and one fold.
    texts = judged.pairs.texts
    keys = pd.DataFrame({"query": queries[firsts].astype(str) if is_weighted(texts) else texts.array})
    qids, owners = query_groups(keys, "query", "qid")
    judged = judged._replace(
        pairs=judged.pairs._replace(qids=qids, queries=owners),
        labels=as_grades(labels) if whole else labels,
        weights=None if sums["impressions"].all() else np.sign(sums["impressions"]).astype(float),
    )
    return Log(judged, rows, places)


def as_grades(relevance: Array) -> Array:
    """Trees and measures take whole labels."""
    return np.round(relevance / (relevance.max() or 1) * _GRADES).astype(np.int64)


def refuse_beside_qrels(log: LogColumns) -> None:
    for name in (name for name, value in log._asdict().items() if value is not None):
        raise ValueError(
            f"{name}= describes one table that holds the labels. Drop it, or pass that table and no qrels."
        )
