"""Measuring runs, and comparing them query by query."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from fts_batch._arrays import pair_keys, places_in, sorted_distinct
from fts_batch._runtime import Array, warn
from fts_batch._tables import ColumnError, accepts_tables, column, finite_numbers, first_rows
from fts_batch.evaluation._judgments import ColumnNames, Judgments, standard_qrels, whole_labels
from fts_batch.evaluation._measures import Judge, measure_names
from fts_batch.evaluation._runs import (
    as_rows,
    doc_column,
    mostly_repeats,
    places,
    query_groups,
    query_numbers,
    require_distinct,
    shared_codes,
    tie_order,
)

_TIE = 1e-9
_MOST_TO_PERMUTE = 200


def evaluate(
    run: pd.DataFrame,
    qrels: pd.DataFrame | None = None,
    measures: str | Iterable[str] = ("nDCG@10",),
    *,
    per_query: bool = False,
    score: str = "score",
    label: str = "label",
    query: str = "query",
    qid: str = "qid",
    doc: str | None = None,
) -> Any:
    """Measure a run against judgments, with ir-measures. Needs the ``eval`` extra.

    A judged query with no results counts as 0, and a query without judgments is left out.

    Parameters
    ----------
    run : DataFrame
        Ordered by ``score``. Ties go by any ``rank`` that agrees with the scores, then by id as text, descending.
    qrels : DataFrame, optional
        Query id, document id and a whole-number ``label``. Above 0 is relevant. Without it, `run` holds the labels
        too. Each row is then a result of its own, ordered by `score` alone, then by id, then lowest label first.
    measures : list of str
        Such as ``"nDCG@10"``, ``"AP"``, ``"RR@10"`` and ``"R@100"``.
    per_query : bool
        Give a frame with a row for each query, in place of a Series of means (sums, for counts such as ``NumRet``).
    score, label : str
        The columns of scores and labels. With another column than ``score``, ``rank`` is passed over.
    query, qid, doc : str
        The id columns. `doc` defaults to ``docno``, or to the column that `run` shares with `qrels`. One table with no
        ``qid`` is grouped by `query`.

    Examples
    --------
    >>> run = pd.DataFrame({"qid": 1, "docno": ["a", "b"], "score": [9, 5]})
    >>> evaluate(run, pd.DataFrame({"qid": [1], "docno": ["b"], "label": [1]}), ["RR"]).to_dict()
    {'RR': 0.5}
    """
    if isinstance(qrels, str | list | tuple):
        raise TypeError(f"qrels must be a table. To measure one table, name the measures: measures={qrels!r:.80}.")
    result = _evaluated(run, qrels, measures, per_query, ColumnNames(query, qid, doc, label), score)
    return result if per_query else pd.Series(result)


@accepts_tables
def _evaluated(
    run: pd.DataFrame, qrels: pd.DataFrame | None, measures: Any, per_query: bool, names: ColumnNames, score: str
) -> Any:
    """The means come as a dict, since another library's Series would lose their names."""
    query, qid, doc, label = names
    run, qrels = as_rows(run, qid, score), as_rows(qrels, qid, label)
    if qrels is None:
        run, qrels, qid, doc = _split(run, score, label, query, qid, doc)
    else:
        if score != "score":
            run = run.assign(score=finite_numbers(run, score, "the run"))
            run = run.drop(columns=[score, "rank"], errors="ignore")
        if label != "label":
            qrels = qrels.assign(label=whole_labels(qrels, label, "qrels")).drop(columns=label)
    values, overall = _measured("the run", run, qrels, measure_names(measures), qid, doc)
    return values if per_query else overall.to_dict()


@accepts_tables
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
        A row for each run: its ``mean`` (for a count, its sum); its numbers of ``wins``, ``ties`` and ``losses``; the
        ``p_value`` of a two-sided paired test; and the query ids that it ``won`` and ``lost``, largest change first.
    """
    if not isinstance(runs, Mapping) or not runs:
        raise ValueError('runs must map names to runs, as in {"baseline": run, "new": other}.')
    results = [_measured(f"run {name!r}", runs[name], qrels, [measure], qid, doc) for name in runs]
    baseline, rows = results[0][0].iloc[:, 0], []
    by_id = np.argsort(query_numbers(baseline.index.to_series()))
    for values, overall in results:
        change = (values.iloc[:, 0] - baseline).iloc[by_id].fillna(0)
        won = change[change > _TIE].sort_values(ascending=False, kind="stable").index.tolist()
        lost = change[change < -_TIE].sort_values(kind="stable").index.tolist()
        counts = len(won), len(change) - len(won) - len(lost), len(lost)
        rows.append([overall.iloc[0], *counts, _p_value(change.to_numpy()), won, lost])
    columns = ["mean", "wins", "ties", "losses", "p_value", "won", "lost"]
    return pd.DataFrame(rows, pd.Index(list(runs), name="run"), columns)


def _split(
    rows: pd.DataFrame, score: str, label: str, query: str, qid: str, doc: str | None
) -> tuple[pd.DataFrame, pd.DataFrame, Any, str]:
    """One table as a run and its judgments, in which each row is a document of its own, and their id columns."""
    (qids, queries), labels = query_groups(rows, query, qid), whole_labels(rows, label, "rows")
    column(rows, score, "rows", "score=")
    if score == label:
        raise ColumnError(f"Column {score!r} cannot be both the score and the label. Name another in score= or label=.")
    keys = [labels, -finite_numbers(rows, score, "rows"), queries]
    if doc is not None or "docno" in rows.columns:
        shared_codes({"rows": rows}, name := "docno" if doc is None else doc, "doc=")
        keys.insert(1, tie_order(column(rows, name, "rows", "doc=")))
        if mostly_repeats(queries, -keys[1]):
            raise ValueError(
                "Most rows repeat a query and document, so a few documents would fill the top ranks. Keep one row for "
                "each pair. For a click log, click_model gives those."
            )
    order = np.lexsort(keys)
    pairs = pd.DataFrame({qids.name: qids.take(queries[order]), "row": np.arange(len(rows))})
    return pairs.assign(rank=pairs["row"]), pairs.assign(label=labels[order]), qids.name, "row"


def _measured(
    what: str, run: pd.DataFrame, qrels: pd.DataFrame, measures: list[Any], qid: str, doc: str | None
) -> tuple[pd.DataFrame, pd.Series]:
    """Each measure for each judged query, and over all of them."""
    run, qrels = as_rows(run, qid, "score"), as_rows(qrels, qid, "label")
    if isinstance(run, pd.DataFrame) and isinstance(qrels, pd.DataFrame) and (qid in run) != (qid in qrels):
        raise ValueError(
            f"{what} has the columns {list(run)!r:.300}, and qrels has {list(qrels)!r:.300}. Both need {qid!r}, and "
            "one name for the document id, so rename those of one table."
        )
    doc = doc_column(run, what, qid, doc, qrels)
    qrels = standard_qrels(qrels, qid, doc)
    frames = {"qrels": qrels, what: run}
    (judged_queries, queries), _ = shared_codes(frames, qid, "qid=")
    (judged_docs, docs), _ = shared_codes(frames, doc, "doc=")
    require_distinct(qrels, "qrels", judged_queries, judged_docs)
    if "score" in run.columns:  # A log may show a pair many times.
        is_first = (
            ~pd.DataFrame({"pair": pair_keys(queries, docs), "score": run["score"].array}).duplicated().to_numpy()
        )
        run, queries, docs = run[is_first], queries[is_first], docs[is_first]
    require_distinct(run, what, queries, docs)
    judgments = Judgments(judged_queries, judged_docs, qrels["label"].to_numpy())
    ranking, values, overall = (queries, docs, places(run, what, queries, doc)), {}, {}
    for measure in measures:
        judge, name = Judge(judgments, measure), str(measure)
        values[name] = judge(*ranking)
        overall[name] = judge.overall(values[name])
    _warn_of_mismatch(what, queries, docs, judgments)
    return pd.DataFrame(values, pd.Index(qrels[qid].iloc[first_rows(judged_queries)])), pd.Series(overall)


def _warn_of_mismatch(what: str, queries: Array, docs: Array, judgments: Judgments) -> None:
    asked, judged = sorted_distinct(queries), sorted_distinct(judgments.queries)
    if not np.array_equal(asked, judged):
        n_both = np.isin(asked, judged).sum()
        gaps = {
            f"judged queries have no results in {what}, and count as zero": len(judged) - n_both,
            "queries have no judgments, and are left out": len(asked) - n_both,
        }
        warn("; ".join(f"{count:,} {gap}" for gap, count in gaps.items() if count) + ".")
    if len(docs) and places_in(pair_keys(judgments.queries, judgments.docs), pair_keys(queries, docs)).max() < 0:
        warn(f"The judgments and {what} share no document id in any query. Check that both use the same ids.")


def _p_value(changes: Array) -> float:
    """A sign-flip test, which is honest about few queries. With many, the t-test agrees and is quicker."""
    from scipy import stats

    untied = changes[np.abs(changes) > _TIE]
    if len(untied) < 2:
        return 1.0
    if len(untied) > _MOST_TO_PERMUTE:
        return float(stats.ttest_1samp(changes, 0).pvalue) if np.ptp(changes) > _TIE else 0.0
    return float(stats.permutation_test((untied,), np.mean, permutation_type="samples", random_state=0).pvalue)
