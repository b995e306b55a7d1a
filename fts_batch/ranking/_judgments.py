"""Judgments as numbers, and ir-measures on those numbers."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fts_batch._arrays import pair_keys, places_in
from fts_batch._runtime import Array, import_extra, whole_number
from fts_batch._tables import Ids, column, finite_numbers, row_label
from fts_batch.ranking._frames import doc_column, require_distinct, shared_codes

# trec_eval keeps a counter for every level up to the highest label.
_HIGHEST_LABEL = 10_000


class Judgments(NamedTuple):
    """A label for each of some (query, document) pairs, which are numbered."""

    queries: Array
    docs: Array
    labels: Array

    def labels_of(self, queries: Array, docs: Array) -> Array:
        """A pair that was not judged gets 0."""
        found = places_in(pair_keys(self.queries, self.docs), pair_keys(queries, docs))
        return np.append(self.labels, 0)[found]


def standard_qrels(qrels: pd.DataFrame, qid: str, doc: Any) -> pd.DataFrame:
    """The columns `qid`, `doc` and ``label``, with whole labels from 0, and no row twice."""
    labels = finite_numbers(qrels, "label", "qrels")
    if not len(labels):
        raise ValueError("qrels is empty. It needs a row for each judged query and document.")
    if (wrong := (labels % 1 != 0) | (labels > _HIGHEST_LABEL)).any():
        row = int(wrong.argmax())
        raise ValueError(
            f"qrels has the label {labels[row]:g} in {row_label(qrels['label'], row)}. Labels must be whole numbers "
            f"up to {_HIGHEST_LABEL:,}: round them into grades."
        )
    own = doc if doc in qrels.columns else doc_column(qrels, "qrels", qid, None)
    columns = {qid: column(qrels, qid, "qrels", "qid="), doc: qrels[own]}
    return pd.DataFrame(columns).assign(label=np.maximum(labels, 0).astype(np.int64)).drop_duplicates()


def judgments_for(qrels: pd.DataFrame, qids: Ids, ids: Ids, doc: str | None) -> Judgments:
    """The judgments of these queries, numbered by row. Documents that the index lacks get numbers past its end."""
    qid, doc = qids.labels.name, ids.labels.name if doc is None else doc
    qrels = standard_qrels(qrels, qid, doc)
    codes = [shared_codes({"qrels": qrels}, name, "qid= or doc=")[1] for name in (qid, doc)]
    require_distinct(qrels, "qrels", *codes)
    queries, docs = qids.find(qrels[qid]), ids.find(qrels[doc])
    kept = queries >= 0
    if not (kept & (docs >= 0) & (qrels["label"] > 0)).any():
        raise ValueError("qrels has no relevant document that is in the index, for any of the queries. Check the ids.")
    docs = np.where(docs >= 0, docs, len(ids) + codes[1])
    return Judgments(queries[kept], docs[kept], qrels["label"].to_numpy()[kept])


def assign_folds(n_queries: int, judged: Array, folds: int, random_state: Any) -> Array:
    """A fold for each query, at random, with the judged queries spread evenly."""
    if whole_number("folds", folds, 2) > len(judged):
        raise ValueError(f"folds={folds} needs that many judged queries, but there are {len(judged)}. Lower it.")
    assigned = np.zeros(n_queries, np.int64)
    assigned[judged] = np.random.default_rng(random_state).permutation(len(judged)) % folds
    return assigned


class Judge:
    """Measures rankings for every judged query. One with no results gets 0."""

    def __init__(self, judgments: Judgments, measures: Any) -> None:
        library = import_extra("ir_measures", "eval")
        names = [measures] if isinstance(measures, str | library.Measure) else list(measures)
        self.measures = {str(name): _parse(library, name) for name in names}
        if not names:
            raise ValueError('measures must name at least one measure, such as "nDCG@10".')
        if judgments.labels.max() > 4 and any(own.NAME == "ERR" for own in self.measures.values()):
            raise ValueError(
                f"ERR takes labels up to 4; qrels has {judgments.labels.max()}. Regrade them, or use nDCG."
            )
        self.queries = np.unique(judgments.queries)
        self._evaluator = library.evaluator(list(self.measures.values()), _nested(*judgments))
        cutoffs = [measure.params.get("cutoff") for measure in self.measures.values()]
        self.depth = None if None in cutoffs else max(cutoffs)

    def __call__(self, queries: Array, docs: Array, places: Array) -> pd.DataFrame:
        """A row for each of `self.queries`, and a column for each measure."""
        kept = np.isin(queries, self.queries) & (places <= (self.depth or np.inf))
        values = {measure: np.zeros(self.queries[-1] + 1) for measure in self.measures.values()}
        for metric in self._evaluator.iter_calc(_nested(queries[kept], docs[kept], -places[kept].astype(float))):
            values[metric.measure][int(metric.query_id)] = metric.value
        return pd.DataFrame({name: values[measure][self.queries] for name, measure in self.measures.items()})


def warn_of_mismatch(what: str, queries: Array, docs: Array, judgments: Judgments) -> None:
    asked, judged = np.unique(queries), np.unique(judgments.queries)
    if not np.array_equal(asked, judged):
        warnings.warn(
            f"{len(np.setdiff1d(judged, asked)):,} judged queries have no results in {what}, and count as zero; "
            f"{len(np.setdiff1d(asked, judged)):,} queries have no judgments, and are left out.",
            stacklevel=4,
        )
    if len(docs) and not np.isin(judgments.docs, docs).any():
        warnings.warn(f"The judgments and {what} share no document id. Check that both use the same ids.", stacklevel=4)


def _parse(library: Any, name: Any) -> Any:
    try:
        measure = library.parse_measure(name)
        measure.validate_params()
        is_valid = all(measure.params.get(parameter, 1) >= 1 for parameter in ("cutoff", "rel"))
    except (NameError, ValueError, TypeError, AssertionError, KeyError):
        is_valid = False
    if not is_valid:
        raise ValueError(f"The measure {name!r} is unknown or lacks its cutoff. Try nDCG@10, AP, RR@10, P@5, R@100.")
    return measure


def _nested(queries: Array, docs: Array, values: Array) -> dict[str, dict[str, Any]]:
    order = np.argsort(queries, kind="stable")
    distinct, starts = np.unique(queries[order], return_index=True)
    names, items, ends = list(map(str, docs[order].tolist())), values[order].tolist(), [*starts[1:], len(order)]
    return {
        str(query): dict(zip(names[start:end], items[start:end], strict=True))
        for query, start, end in zip(distinct, starts, ends, strict=False)
    }
