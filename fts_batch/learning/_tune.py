"""Searching for a lexical scorer's parameters."""

from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Lock
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from fts_batch._arrays import Hits, best_of, ranks, row_numbers, sorted_distinct
from fts_batch._queries import EVERY_ROW, QueryBatch, Request
from fts_batch._runtime import Array, in_threads, whole_number
from fts_batch._tables import Ids, Queries, accepts_tables, run_frame
from fts_batch.evaluation import ColumnNames, Judge, judgments_for
from fts_batch.learning._clicks import LogColumns
from fts_batch.learning._logs import Log, read_log, refuse_beside_qrels
from fts_batch.learning._pairs import assign_folds, judged_candidates, one_table
from fts_batch.scoring import LexicalScorer, checked_lexical

_DEPTH_WITHOUT_CUTOFF = 1000
# An index with fewer nonzeros cannot keep threads busy, so trials run side by side, each with its own weights.
_SMALL_INDEX = 1 << 21
# The farthest that a trial goes from the given parameters: a factor for a weight, and a step for b.
_WEIGHT_REACH, _B_REACH = 12.0, 0.8

# How a trial's scorer ranks, and how its hits become a run.
_Trial: TypeAlias = tuple[Callable[[LexicalScorer], Hits], Callable[[Hits], pd.DataFrame]]


@dataclass(frozen=True)
class Tuning:
    """What `tune` found.

    Attributes
    ----------
    scorer, params
        The best setting over all the queries, as a scorer and as its keyword arguments.
    cv_run, cv_score
        Each query searched with the setting that was best on the other folds, and that run's measure.
    trials : DataFrame
        Every setting, with its ``score`` over all the queries. The first is the one given.
    """

    params: dict[str, Any]
    cv_score: float
    scorer: LexicalScorer = field(repr=False)
    cv_run: pd.DataFrame = field(repr=False)
    trials: pd.DataFrame = field(repr=False)


@accepts_tables
def tune(
    bm25: LexicalScorer,
    queries: Queries | None = None,
    qrels: pd.DataFrame | None = None,
    *,
    candidates: pd.DataFrame | None = None,
    label: str = "label",
    position: str | None = None,
    impressions: str | None = None,
    weight: str | None = None,
    examination: Any = None,
    measure: str = "nDCG@10",
    folds: int = 5,
    n_trials: int = 100,
    random_state: int | None = 42,
    query: str = "query",
    qid: str = "qid",
    doc: str | None = None,
) -> Tuning:
    """Try parameters around those of a lexical scorer, with no re-index. Needs the ``eval`` extra.

    Those are the field weights, each b and k1 of `BM25F`, and mu of `QueryLikelihood`.

    The settings are drawn before any is measured, so cross-validation leaks nothing and costs no more searches.
    Quote ``cv_score``: the best trial's own score is flattered by having been picked.

    With `candidates`, a frame of query ids and document ids, each setting ranks those rows in place of a search.
    Given alone, it holds the queries' text and the `label` too, as for `Reranker.fit`. With `position`, the measure is
    of the relevance that `click_model` gives. Otherwise, a query counts by the mean `weight` of its rows, and if most
    rows are repeats, each query and document counts once, by its mean label.
    """
    ids, names = checked_lexical(bm25).ids, ColumnNames(query, qid, doc, label)
    of_log, log, query_weights = LogColumns(position, impressions, weight, examination), None, None
    if qrels is None:
        log = read_log(one_table(queries, candidates), ids, names, of_log, True, []).by_pair()
    elif queries is None:
        raise TypeError("qrels needs queries. Pass both, or one table with queries and labels as candidates=.")
    else:
        refuse_beside_qrels(of_log)
        log = None if candidates is None else Log(judged_candidates(queries, qrels, candidates, ids, names))
    if log is None:
        batch = Request(1, query, qid).batch(queries, bm25.index.reader, bm25.n_jobs)
        qids = batch.qids
        assert qids is not None
        judge = Judge(judgments_for(qrels, qids, ids, doc, label), measure)
        rank, as_run = _searching(batch, qids, ids, judge.depth or _DEPTH_WITHOUT_CUTOFF)
    else:
        judged = (log := log.take(log.judged.order(None, repeats=qrels is None))).judged
        qids, judge = judged.pairs.qids, Judge(judged.judgments(), measure)
        rank, as_run = _scoring(log, ids, bm25.n_jobs)
        if judged.weights is not None:
            query_weights = pd.Series(judged.weights).groupby(judged.pairs.queries).mean().to_numpy()
    fold_of = assign_folds(qids, judge.queries, folds, random_state)
    settings = _settings(bm25, whole_number("n_trials", n_trials), np.random.default_rng(random_state))
    across, within = (bm25.n_jobs, 1) if bm25.matrix.weights.n_entries < _SMALL_INDEX else (1, bm25.n_jobs)
    judging = Lock()  # ir-measures does not promise to be thread-safe.

    def search(setting: dict[str, Any]) -> Hits:
        return rank(bm25.replace(n_jobs=within, progress=False, **setting))

    def measured(setting: dict[str, Any]) -> Array:
        hits = search(setting)
        with judging:
            return judge(row_numbers(hits.indptr), hits.docs, ranks(hits.indptr))

    def overall(values: Array, kept: Any = slice(None)) -> pd.Series:
        """For each row of `values`, over the `kept` queries."""
        if query_weights is not None:
            values = values * query_weights / (query_weights[kept].mean() or 1)
        return pd.Series(map(judge.overall, values[:, kept]))

    def best(values: Array, kept: Any = slice(None)) -> int:
        return int(overall(values, kept).fillna(-np.inf).argmax())

    scores = np.array(in_threads(measured, settings, across, bm25.progress, "Tuning"))
    best_without = [best(scores, fold_of[judge.queries] != fold) for fold in range(folds)]
    chosen = np.array(best_without)[fold_of]
    parts = []
    for trial in sorted_distinct(chosen):
        hits = search(settings[trial])
        owners = row_numbers(hits.indptr)
        parts.append([values[chosen[owners] == trial] for values in (owners, hits.docs, hits.scores)])
    owners, docs, values = map(np.concatenate, zip(*parts, strict=True))
    scorer = bm25.replace(**settings[best(scores)])
    return Tuning(
        params=scorer.params,
        cv_score=float(overall(scores[None, chosen[judge.queries], np.arange(len(judge.queries))])[0]),
        scorer=scorer,
        cv_run=as_run(best_of(owners, docs, values, len(qids), len(docs))),
        trials=pd.json_normalize(settings, sep="_").assign(score=overall(scores)),
    )


def _searching(batch: QueryBatch, qids: Ids, ids: Ids, k: int) -> _Trial:
    return lambda scorer: scorer.prepare(batch).top(batch.search(k)), lambda hits: run_frame(hits, qids, ids)


def _scoring(log: Log, ids: Ids, n_jobs: int | None) -> _Trial:
    """The hits number the pairs, and not the documents."""
    batch = (pairs := log.judged.pairs).batch(n_jobs)
    return (
        lambda scorer: pairs.ranked(scorer.prepare(batch).score(EVERY_ROW, pairs.docs)),
        lambda hits: log.run(hits.scores[np.argsort(hits.docs)], ids),
    )


def _settings(scorer: LexicalScorer, count: int, random: np.random.Generator) -> list[dict[str, Any]]:
    """The given setting, and others ever farther from it. Scaling all weights alike gains nothing, so one stays."""
    start, lengths, reaches = scorer.params, scorer.index.stats.avg_length, scorer.weighting.tuned
    longest, by_field = max(lengths, key=lengths.__getitem__), [name for name in ("weights", "b") if name in start]
    settings = [{name: start[name] for name in (*by_field, *reaches)}]
    for radius in np.linspace(1, 0.4, count - 1)[::-1]:
        steps = iter(random.uniform(-radius, radius, len(by_field) * len(lengths) + len(reaches)).tolist())
        weights = {
            field: _rounded((weight or 1) * _WEIGHT_REACH ** (next(steps) * (field != longest)))
            for field, weight in start["weights"].items()
        }
        b = {field: round(min(max(old + _B_REACH * next(steps), 0), 1), 2) for field, old in start.get("b", {}).items()}
        others = {name: _rounded((start[name] or 1) * reach ** next(steps)) for name, reach in reaches.items()}
        settings.append({"weights": weights} | ({"b": b} if b else {}) | others)
    return settings


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
