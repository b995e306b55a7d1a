"""Measuring runs, and comparing them query by query."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from fts_batch._runtime import Array
from fts_batch._tables import first_rows
from fts_batch.ranking._frames import doc_column, places, require_distinct, shared_codes
from fts_batch.ranking._judgments import Judge, Judgments, standard_qrels, warn_of_mismatch

_TIE = 1e-9
_MOST_TO_PERMUTE = 200


def evaluate(
    run: pd.DataFrame,
    qrels: pd.DataFrame,
    measures: str | Iterable[str] = ("nDCG@10",),
    *,
    per_query: bool = False,
    qid: str = "qid",
    doc: str | None = None,
) -> Any:
    """Measure a run against judgments, with ir-measures. Needs the ``eval`` extra.

    A judged query with no results counts as 0, and a query without judgments is left out.

    Parameters
    ----------
    run : DataFrame
        Its order is that of ``rank``, or else of ``score`` with ties as they stand.
    qrels : DataFrame
        Query id, document id and a whole-number ``label``. Above 0 is relevant.
    measures : list of str
        Such as ``"nDCG@10"``, ``"AP"``, ``"RR@10"`` and ``"R@100"``.
    per_query : bool
        Give a frame with a row for each query, in place of a Series of means.
    qid, doc : str
        The id columns. `doc` defaults to the one column that has no other meaning.

    Examples
    --------
    >>> run = pd.DataFrame({"qid": 1, "docno": ["a", "b"], "score": [9, 5]})
    >>> evaluate(run, pd.DataFrame({"qid": [1], "docno": ["b"], "label": [1]}), ["RR"]).to_dict()
    {'RR': 0.5}
    """
    values = _by_query("the run", run, qrels, measures, qid, doc)
    return values if per_query else values.mean()


def compare(
    runs: Mapping[Any, pd.DataFrame],
    qrels: pd.DataFrame,
    measure: str = "nDCG@10",
    *,
    qid: str = "qid",
    doc: str | None = None,
) -> pd.DataFrame:
    """Compare named runs with the first of them. The other arguments are as for `evaluate`.

    Returns
    -------
    DataFrame
        A row for each run: its ``mean``; its numbers of ``wins``, ``ties`` and ``losses``; the ``p_value`` of a
        two-sided paired test; and the query ids that it ``won`` and ``lost``, largest change first.
    """
    if not isinstance(runs, Mapping) or not runs:
        raise ValueError('runs must map names to runs, as in {"baseline": run, "new": other}.')
    values = [_by_query(f"run {name!r}", runs[name], qrels, [measure], qid, doc).iloc[:, 0] for name in runs]
    rows = []
    for own in values:
        change = own - values[0]
        won, lost = change[change > _TIE].sort_values(ascending=False), change[change < -_TIE].sort_values()
        counts = len(won), len(own) - len(won) - len(lost), len(lost)
        rows.append([own.mean(), *counts, _p_value(change.to_numpy()), won.index.tolist(), lost.index.tolist()])
    columns = ["mean", "wins", "ties", "losses", "p_value", "won", "lost"]
    return pd.DataFrame(rows, pd.Index(list(runs), name="run"), columns)


def _by_query(
    what: str, run: pd.DataFrame, qrels: pd.DataFrame, measures: Any, qid: str, doc: str | None
) -> pd.DataFrame:
    doc = doc_column(run, what, qid, doc)
    qrels = standard_qrels(qrels, qid, doc)
    frames = {"qrels": qrels, what: run}
    (judged_queries, queries), _ = shared_codes(frames, qid, "qid=")
    (judged_docs, docs), _ = shared_codes(frames, doc, "doc=")
    require_distinct(qrels, "qrels", judged_queries, judged_docs)
    require_distinct(run, what, queries, docs)
    judgments = Judgments(judged_queries, judged_docs, qrels["label"].to_numpy())
    values = Judge(judgments, measures)(queries, docs, places(run, what, queries))
    warn_of_mismatch(what, queries, docs, judgments)
    return values.set_axis(pd.Index(qrels[qid].iloc[first_rows(judged_queries)]))


def _p_value(changes: Array) -> float:
    """A sign-flip test, which is honest about few queries. With many, the t-test agrees and is quicker."""
    from scipy import stats

    untied = changes[np.abs(changes) > _TIE]
    if len(untied) < 2:
        return 1.0
    if len(untied) > _MOST_TO_PERMUTE:
        return float(stats.ttest_1samp(changes, 0).pvalue) if np.ptp(changes) > _TIE else 0.0
    return float(stats.permutation_test((untied,), np.mean, permutation_type="samples", random_state=0).pvalue)
