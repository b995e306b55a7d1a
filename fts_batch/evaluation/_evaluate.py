"""Measuring a run against judgments. The measures are those of ir-measures."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fts_batch._arrays import find_indices, offsets_of, pair_keys, sorted_unique
from fts_batch._runtime import Array, import_extra, warn
from fts_batch._tables import ColumnError, accepts_tables, column, finite_numbers, first_occurrences
from fts_batch.evaluation._runs import (
    HIGHEST_LABEL,
    ColumnNames,
    Judgments,
    Ranking,
    TieRule,
    doc_column,
    mostly_repeats,
    nested_to_frame,
    query_groups,
    require_distinct,
    run_scores,
    shared_codes,
    standard_qrels,
    tie_break_key,
    whole_labels,
)

_MAX_CUTOFF = 2**31 - 1
# gdeval, which computes the measures whose gain is exponential in the label, takes no higher label.
_MAX_EXPONENTIAL_LABEL = 4
# A document number that no run holds.
_DUMMY_DOC = -1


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
        Ordered by ``score``, with ties by id, as ir-measures orders a file. ``rank`` counts only if it has no scores.
    qrels : DataFrame, optional
        Query id, document id and a whole-number ``label``. Above 0 is relevant. Without it, `run` holds the labels
        too. Each row is then a result of its own, ordered by `score` alone, then by id, then lowest label first.
    measures : list of str
        Such as ``"nDCG@10"``, ``"AP"``, ``"RR@10"`` and ``"R@100"``.
    per_query : bool
        Give a frame with a row for each query, in place of a Series of means (sums, for counts such as ``NumRet``).
    score, label : str
        The columns of scores and labels.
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
    names = ColumnNames(query=query, qid=qid, doc=doc, label=label)
    result = _evaluate_tables(run, qrels, measures, per_query, names, score)
    return result if per_query else pd.Series(result)


@accepts_tables
def _evaluate_tables(
    run: pd.DataFrame, qrels: pd.DataFrame | None, measures: Any, per_query: bool, names: ColumnNames, score: str
) -> Any:
    """The means are returned as a dict. A Series would be converted to the caller's library, and lose its labels."""
    run = nested_to_frame(run, names.qid, score)
    qrels = nested_to_frame(qrels, names.qid, names.label)
    tie_ids = None
    if qrels is None:
        run, qrels, tie_ids = _split_labelled_rows(run, names, score)
        names = names._replace(qid=run.columns[0], doc="row")
    else:
        if score != "score":
            run = run.assign(score=finite_numbers(run, score, "the run")).drop(columns=score)
        if names.label != "label":
            qrels = qrels.assign(label=whole_labels(qrels, names.label, "qrels")).drop(columns=names.label)
    results = measure_run("the run", run, qrels, measure_list(measures), names.qid, names.doc, tie_ids)
    for mismatch in results.mismatches:
        warn(mismatch)
    return results.per_query if per_query else results.overall.to_dict()


def is_several(measures: Any) -> bool:
    return isinstance(measures, Iterable) and not isinstance(measures, str)


def measure_list(measures: Any) -> list[Any]:
    names = list(measures) if is_several(measures) else [measures]
    if not names:
        raise ValueError('measures must name at least one measure, such as "nDCG@10".')
    return names


def _split_labelled_rows(
    rows: pd.DataFrame, names: ColumnNames, score: str
) -> tuple[pd.DataFrame, pd.DataFrame, pd.Series]:
    """One table of scores and labels as a run, its qrels, and the ids that break ties. Each row is a document."""
    qids, queries = query_groups(rows, names.query, names.qid)
    labels = whole_labels(rows, names.label, "rows")
    column(rows, score, "rows", "score=")
    if score == names.label:
        raise ColumnError(f"Column {score!r} cannot be both the score and the label. Name another in score= or label=.")
    scores = finite_numbers(rows, score, "rows")

    if names.doc is None and "docno" not in rows.columns:
        ids = pd.Series(np.zeros(len(rows), np.int64))
    else:
        doc = "docno" if names.doc is None else names.doc
        shared_codes({"rows": rows}, doc, "doc=")  # Checks the ids.
        ids = column(rows, doc, "rows", "doc=")
        if mostly_repeats(queries, -tie_break_key(ids)):
            raise ValueError(
                "Most rows repeat a query and document, so a few documents would fill the top ranks. Keep one row for "
                "each pair. For a click log, click_model gives those."
            )

    # Where ids cannot break a tie, the lowest label comes first, so that a table that is sorted by label earns nothing.
    order = np.lexsort((labels, queries))
    pairs = pd.DataFrame({qids.name: qids.take(queries[order]), "row": np.arange(len(rows))})
    return pairs.assign(score=scores[order]), pairs.assign(label=labels[order]), ids.iloc[order]


class Results(NamedTuple):
    per_query: pd.DataFrame  # A row for each judged query, and a column for each measure.
    overall: pd.Series
    ranking: Ranking  # As the first measure orders the run.
    qrels: pd.DataFrame  # As from `standard_qrels`.
    mismatches: list[str]  # For the caller to warn of, on its own thread.


def measure_run(
    what: str,
    run: pd.DataFrame,
    qrels: pd.DataFrame,
    measures: list[Any],
    qid: str,
    doc: str | None,
    tie_ids: pd.Series | None = None,
) -> Results:
    """Equal scores go by the documents' ids, or by `tie_ids` if the documents are just the numbers of rows."""
    run = nested_to_frame(run, qid, "score")
    qrels = nested_to_frame(qrels, qid, "label")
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
    run, queries, docs = _without_repeats(run, what, queries, docs)

    judgments = Judgments(queries=judged_queries, docs=judged_docs, labels=qrels["label"].to_numpy())
    scores = run_scores(run, what)
    ids = run[doc] if tie_ids is None else tie_ids
    ranks_under = functools.cache(lambda tie_rule: tie_rule.ranks(queries, scores, ids))
    per_query = {}
    overall = {}
    evaluators = {str(measure): Evaluator(judgments, measure) for measure in measures}
    for name, evaluator in evaluators.items():
        per_query[name] = evaluator(queries, docs, ranks_under(evaluator.tie_rule))
        overall[name] = evaluator.overall(per_query[name])
    judged_qids = pd.Index(qrels[qid].iloc[first_occurrences(judged_queries)])
    return Results(
        per_query=pd.DataFrame(per_query, index=judged_qids),
        overall=pd.Series(overall),
        ranking=Ranking(qids=run[qid], ids=run[doc], ranks=ranks_under(evaluators[str(measures[0])].tie_rule)),
        qrels=qrels,
        mismatches=list(_mismatches(what, queries, docs, judgments)),
    )


def rank_run(what: str, run: pd.DataFrame, qid: str, doc: Any) -> Ranking:
    """A run's order where there is no measure: by score, and then by id as in trec_eval."""
    _, queries = shared_codes({what: run}, qid, "qid=")
    _, docs = shared_codes({what: run}, doc, "doc=")
    run, queries, _ = _without_repeats(run, what, queries, docs)
    ranks = TieRule(np.float64, ascending_ids=False).ranks(queries, run_scores(run, what), run[doc])
    return Ranking(qids=run[qid], ids=run[doc], ranks=ranks)


def _without_repeats(run: pd.DataFrame, what: str, queries: Array, docs: Array) -> tuple[pd.DataFrame, Array, Array]:
    """A log may show a pair many times. With the same score each time, it counts once."""
    keys = pair_keys(queries, docs)
    if len(sorted_unique(keys)) == len(keys):
        return run, queries, docs
    if "score" in run.columns:
        is_first = ~pd.DataFrame({"pair": keys, "score": run["score"].array}).duplicated().to_numpy()
        run = run[is_first]
        queries = queries[is_first]
        docs = docs[is_first]
    require_distinct(run, what, queries, docs)
    return run, queries, docs


def _mismatches(what: str, queries: Array, docs: Array, judgments: Judgments) -> Iterator[str]:
    answered = sorted_unique(queries)
    judged = sorted_unique(judgments.queries)
    if not np.array_equal(answered, judged):
        n_both = np.isin(answered, judged).sum()
        problems = {
            f"judged queries have no results in {what}, and count as zero": len(judged) - n_both,
            "queries have no judgments, and are left out": len(answered) - n_both,
        }
        yield "; ".join(f"{count:,} {problem}" for problem, count in problems.items() if count) + "."
    if len(docs) and find_indices(pair_keys(judgments.queries, judgments.docs), pair_keys(queries, docs)).max() < 0:
        yield f"The judgments and {what} share no document id in any query. Check that both use the same ids."


class Evaluator:
    """Computes one measure for rankings of numbered queries and documents.

    Measures that share an evaluator in ir-measures take on each other's `gains` and `judged_only`, so each has its own.

    Attributes
    ----------
    queries : array
        The judged queries, in ascending order.
    depth : int or None
        The lowest rank that the measure looks at, if it has a limit.
    tie_rule : TieRule
        What turns scores into the ranks that this measure is of.
    """

    def __init__(self, judgments: Judgments, name: Any) -> None:
        ir_measures = import_extra("ir_measures", "eval")
        measure = _parse_measure(ir_measures, name)
        self._name = str(name)
        self._aggregator = measure.aggregator
        self.queries = sorted_unique(judgments.queries)
        # Under `judged_only`, the cutoff counts judged documents, which may stand at any depth.
        self.depth = None if measure.params.get("judged_only") else measure.params.get("cutoff")

        measure, labels = _fold_into_labels(measure, judgments.labels)
        self.tie_rule = _tie_rule(ir_measures, measure)
        has_exponential_gain = measure.NAME == "ERR" or measure.params.get("dcg") == "exp-log2"
        if has_exponential_gain and labels.max() > _MAX_EXPONENTIAL_LABEL:
            raise ValueError(
                f"{name} takes labels up to {_MAX_EXPONENTIAL_LABEL}; qrels has {labels.max()}. "
                "Regrade them, or use nDCG."
            )
        qrels = _as_nested_dicts(judgments.queries, judgments.docs, labels)
        for query_labels in qrels.values():
            if max(query_labels.values()) < 0:  # trec_eval sizes an array by the highest label, and would crash.
                query_labels[str(_DUMMY_DOC)] = 0
        try:
            self._evaluator = ir_measures.evaluator([measure], qrels)
        except ValueError as error:
            raise ValueError(
                f"No installed provider of ir-measures computes {name}. Install one, or choose another measure. "
                + " ".join(str(error).split())
            ) from None

    def __call__(self, queries: Array, docs: Array, ranks: Array) -> Array:
        """A value for each of `self.queries`: 0 if it has no results, and NaN if the measure leaves it out."""
        is_measured = np.isin(queries, self.queries) & (ranks <= (self.depth or np.inf))
        ranks = ranks[is_measured]
        # The scores stay above 0, since the measure Compat gives 0 to the documents that are not ranked.
        scores = ranks.max(initial=0) + 1.0 - ranks
        run = _as_nested_dicts(queries[is_measured], docs[is_measured], scores)
        values = np.full(self.queries[-1] + 1, np.nan)
        try:
            for metric in self._evaluator.iter_calc(run):
                values[int(metric.query_id)] = metric.value
        except ZeroDivisionError:
            raise ValueError(
                f"{self._name} is undefined for a query whose results are all relevant. Choose another measure."
            ) from None
        return values[self.queries]

    def overall(self, values: Array) -> float:
        """The measure's own aggregate of the queries' values: a mean, or for counts a sum."""
        aggregator = self._aggregator()
        for value in np.sort(values[~np.isnan(values)]).tolist():  # Sorted, so that rounding is the same in any order.
            aggregator.add(value)
        return float(aggregator.result())


def _parse_measure(ir_measures: Any, name: Any) -> Any:
    try:
        measure = ir_measures.parse_measure(name)
        measure.validate_params()
        is_valid = all(1 <= measure.params.get(parameter, 1) <= _MAX_CUTOFF for parameter in ("cutoff", "rel"))
    except (NameError, ValueError, TypeError, AssertionError, KeyError):
        is_valid = False
    if not is_valid:
        raise ValueError(
            f"The measure {name!r:.80} is unknown or lacks a valid cutoff. Try nDCG@10, AP, RR@10, P@5, R@100."
        )
    if not all(gain % 1 == 0 and abs(gain) <= HIGHEST_LABEL for gain in measure.params.get("gains", {}).values()):
        raise ValueError(f"The gains of {name!r:.80} must be whole numbers up to {HIGHEST_LABEL:,}. Scale them.")
    return measure


def _tie_rule(ir_measures: Any, measure: Any) -> TieRule:
    """The rule of the provider that computes the measure, so that a run scores here as its file does elsewhere."""
    if ir_measures.pytrec_eval.supports(measure):
        return TieRule(np.float32, ascending_ids=False)
    ascending_providers = (ir_measures.msmarco, ir_measures.judged, ir_measures.compat)
    return TieRule(np.float64, ascending_ids=any(provider.supports(measure) for provider in ascending_providers))


def _fold_into_labels(measure: Any, labels: Array) -> tuple[Any, Array]:
    """An equivalent measure and labels, in which the measure's `gains` and threshold `rel` are applied to the labels.

    trec_eval uses both to index its arrays, without checking that they fit.
    """
    params = dict(measure.params)
    gains = params.pop("gains", None)
    if gains:
        grades = pd.Series(labels)
        labels = grades.map(gains).fillna(grades).to_numpy(np.int64)
    if "rel" in params:
        labels = np.where(labels < 0, labels, labels >= params["rel"])
        params["rel"] = 1
    return type(measure)(**params), labels


def _as_nested_dicts(queries: Array, docs: Array, values: Array) -> dict[str, dict[str, Any]]:
    """``{query: {document: value}}`` with the numbers as strings, which is the form that ir-measures takes."""
    order = np.argsort(queries, kind="stable")
    doc_names = list(map(str, docs[order].tolist()))
    sorted_values = values[order].tolist()
    offsets = offsets_of(np.bincount(queries)).tolist()
    return {
        str(query): dict(zip(doc_names[start:end], sorted_values[start:end], strict=True))
        for query, (start, end) in enumerate(itertools.pairwise(offsets))
        if end > start
    }
