"""Judgments as numbers."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fts_batch._arrays import pair_keys, places_in
from fts_batch._runtime import Array, warn
from fts_batch._tables import Ids, column, finite_numbers, row_label
from fts_batch.evaluation._runs import as_rows, doc_column, numbers, require_distinct, shared_codes, some_ids

# trec_eval keeps a counter for every level up to the highest label.
HIGHEST_LABEL = 10_000


class ColumnNames(NamedTuple):
    """What the user calls them."""

    query: str
    qid: str
    doc: str | None
    label: str = "label"


class Judgments(NamedTuple):
    """A label for each of some (query, document) pairs, which are numbered."""

    queries: Array
    docs: Array
    labels: Array

    def labels_of(self, queries: Array, docs: Array) -> Array:
        """A pair that was not judged gets 0."""
        found = places_in(pair_keys(self.queries, self.docs), pair_keys(queries, docs))
        return np.append(self.labels, 0)[found]


def read_labels(frame: pd.DataFrame, label: str, what: str) -> Array:
    values = column(frame, label, what, "label=")
    if not len(values):
        raise ValueError(f"{what} is empty. It needs a row for each judged query and document.")
    if pd.api.types.is_bool_dtype(values):
        frame = pd.DataFrame({label: numbers(values, label)}, frame.index)
    return finite_numbers(frame, label, what)


def whole_labels(frame: pd.DataFrame, label: str, what: str) -> Array:
    labels = read_labels(frame, label, what)
    if (wrong := (labels % 1 != 0) | (labels > HIGHEST_LABEL)).any():
        row = int(wrong.argmax())
        raise ValueError(
            f"{what} has the label {labels[row]:g} in {row_label(frame[label], row)}. Labels must be whole numbers "
            f"up to {HIGHEST_LABEL:,}: round them into grades."
        )
    return labels.clip(-HIGHEST_LABEL).astype(np.int64)


def standard_qrels(qrels: pd.DataFrame, qid: str, doc: Any, label: str = "label") -> pd.DataFrame:
    """The columns `qid`, `doc` and ``label``, with whole labels, and no row twice."""
    labels = whole_labels(qrels := as_rows(qrels, qid, label), label, "qrels")
    qrels = qrels.drop(columns=label)
    doc_name = doc if doc in qrels.columns else doc_column(qrels, "qrels", qid, None)
    columns = {qid: column(qrels, qid, "qrels", "qid="), doc: qrels[doc_name]}
    return pd.DataFrame(columns).assign(label=labels).drop_duplicates()


def judgments_for(qrels: pd.DataFrame, qids: Ids, ids: Ids, doc: str | None, label: str = "label") -> Judgments:
    """The judgments of these queries, numbered by row. Documents that the index lacks get numbers past its end."""
    qid, doc = qids.labels.name, ids.labels.name if doc is None else doc
    qrels = standard_qrels(qrels, qid, doc, label)
    codes = [shared_codes({"qrels": qrels}, name, "qid= or doc=")[1] for name in (qid, doc)]
    require_distinct(qrels, "qrels", *codes)
    queries, docs = qids.find(qrels[qid]), ids.find(qrels[doc])
    kept = queries >= 0
    if not (kept & (docs >= 0) & (qrels["label"] > 0)).any():
        raise ValueError("qrels has no relevant document that is in the index, for any of the queries. Check the ids.")
    if len(unjudged := np.flatnonzero(np.bincount(queries[kept], minlength=len(qids)) == 0)):
        warn(f"Some queries have no judgments, and are left out: {some_ids(qids.take(unjudged))}.")
    if (unknown := kept & (docs < 0)).any():
        warn(f"Some judged documents are not in the index: {some_ids(qrels[doc][unknown].drop_duplicates())}.")
    docs = np.where(docs >= 0, docs, len(ids) + codes[1])
    return Judgments(queries[kept], docs[kept], qrels["label"].to_numpy()[kept])
