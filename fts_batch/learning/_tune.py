"""`tune`: a cross-validated random search for a lexical scorer's parameters."""

from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fts_batch._arrays import best_of, offsets_of, ranks, row_numbers, sorted_unique
from fts_batch._queries import EVERY_ROW, Request
from fts_batch._runtime import Array, check_integer, parallel_map
from fts_batch._tables import Queries, accepts_tables, run_frame
from fts_batch.evaluation import ColumnNames, Evaluator, judgments_for
from fts_batch.learning._clicks import LogOptions
from fts_batch.learning._pairs import (
    AUTO,
    Dataset,
    assign_folds,
    dataset_from_candidates,
    dataset_from_table,
    fold_groups,
    labelled_table,
    require_no_log_options,
)
from fts_batch.scoring import LexicalScorer, checked_lexical

# The depth of the cross-validated run, which is TREC's. The run may be compared by any measure.
_RUN_DEPTH = 1000
# An index with fewer nonzeros cannot keep threads busy, so trials run side by side, each with its own weights.
_SMALL_INDEX = 1 << 21
# The farthest that a trial goes from the given parameters.
_MAX_WEIGHT_FACTOR = 12.0
_MAX_B_STEP = 0.8
# The share of that distance within which the first random trial stays. The last trial may go all the way.
_FIRST_RADIUS = 0.4


@dataclass(frozen=True)
class Tuning:
    """What `tune` found.

    Attributes
    ----------
    scorer, params
        The best setting over all the queries, as a scorer and as its keyword arguments.
    cv_run, cv_score
        Each query searched with the setting that was best on the other folds, and that run's measure. The run is
        1,000 deep. Queries with the same terms are in one fold.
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
    position: str | None = AUTO,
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
    Quote ``cv_score``: the best trial's own score is too high, because it was picked for being high.

    With `candidates`, a frame of query ids and document ids, each setting ranks those rows in place of a search.
    Given alone, it holds the queries' text and the `label` too, as for `Reranker.fit`. If it has a `position`, the
    measure is of the relevance that `click_model` gives. Otherwise, a query counts by the mean `weight` of its rows,
    and if most rows are repeats, each query and document counts once, by its mean label.
    """
    checked_lexical(bm25)
    names = ColumnNames(query=query, qid=qid, doc=doc, label=label)
    log_options = LogOptions(position=position, impressions=impressions, weight=weight, examination=examination)
    task = _read_task(bm25, queries, qrels, candidates, names, log_options, measure)
    fold_of_query = assign_folds(task.fold_groups, task.judge.queries, folds, random_state)
    settings = _draw_settings(bm25, check_integer("n_trials", n_trials), np.random.default_rng(random_state))

    is_small = bm25.matrix.weights.n_entries < _SMALL_INDEX
    parallel_trials = bm25.n_jobs if is_small else 1
    threads_per_trial = 1 if is_small else bm25.n_jobs
    judge_lock = Lock()  # ir-measures does not promise to be thread-safe.

    def measure_trial(setting: dict[str, Any]) -> Array:
        ranking = task.rank(bm25.replace(n_jobs=threads_per_trial, progress=False, **setting))
        with judge_lock:
            return task.judge(*ranking)

    # Of shape (n_trials, n_judged_queries).
    scores = np.array(parallel_map(measure_trial, settings, parallel_trials, bm25.progress, "Tuning"))

    # For cross-validation, each query gets the trial that was best on the other folds.
    judged = task.judge.queries
    trial_of_fold = np.array([task.best_trial(scores, fold_of_query[judged] != fold) for fold in range(folds)])
    trial_of_query = trial_of_fold[fold_of_query]
    cv_scores = scores[trial_of_query[judged], np.arange(len(judged))]
    cv_parts = [
        task.score(bm25.replace(progress=False, **settings[trial]), np.flatnonzero(trial_of_query == trial))
        for trial in sorted_unique(trial_of_query)
    ]

    scorer = bm25.replace(**settings[task.best_trial(scores)])
    return Tuning(
        params=scorer.params,
        cv_score=float(task.overall(cv_scores[None])[0]),
        scorer=scorer,
        cv_run=task.to_run(_joined(cv_parts)),
        trials=pd.json_normalize(settings, sep="_").assign(score=task.overall(scores)),
    )


class _ScoredPairs(NamedTuple):
    queries: Array
    docs: Array
    scores: Array

    def take(self, rows: Array) -> "_ScoredPairs":
        return _ScoredPairs(*(values[rows] for values in self))


def _joined(parts: list[_ScoredPairs]) -> _ScoredPairs:
    return _ScoredPairs(*map(np.concatenate, zip(*parts, strict=True)))


class _RankingTask(NamedTuple):
    """What every trial does, and how it is measured."""

    fold_groups: Array
    rank: Callable[[LexicalScorer], tuple[Array, Array, Array]]  # The queries, documents and ranks for `judge`.
    score: Callable[[LexicalScorer, Array], _ScoredPairs]  # Some queries' part of a run.
    to_run: Callable[[_ScoredPairs], pd.DataFrame]
    judge: Evaluator
    query_weights: Array | None = None

    def overall(self, scores: Array, queries: Any = slice(None)) -> pd.Series:
        """Each trial's measure over some of the judged `queries`. `scores` has shape (n_trials, n_judged_queries)."""
        if self.query_weights is not None:
            scores = scores * self.query_weights / (self.query_weights[queries].mean() or 1)
        return pd.Series(map(self.judge.overall, scores[:, queries]))

    def best_trial(self, scores: Array, queries: Any = slice(None)) -> int:
        return int(self.overall(scores, queries).fillna(-np.inf).argmax())


def _read_task(
    scorer: LexicalScorer,
    queries: Queries | None,
    qrels: pd.DataFrame | None,
    candidates: pd.DataFrame | None,
    names: ColumnNames,
    log_options: LogOptions,
    measure: str,
) -> _RankingTask:
    if qrels is None:
        table = labelled_table(queries, candidates)
        dataset = dataset_from_table(table, scorer.ids, names, log_options, needs_grades=True, feature_columns=[])
        return _reranking_task(scorer, dataset.with_repeats_merged(), measure)
    if queries is None:
        raise TypeError("qrels needs queries. Pass both, or one table with queries and labels as candidates=.")
    require_no_log_options(log_options)
    if candidates is None:
        return _search_task(scorer, queries, qrels, names, measure)
    return _reranking_task(scorer, dataset_from_candidates(queries, qrels, candidates, scorer.ids, names), measure)


def _search_task(
    scorer: LexicalScorer, queries: Queries, qrels: pd.DataFrame, names: ColumnNames, measure: str
) -> _RankingTask:
    """Each trial searches the whole index."""
    batch = Request(1, names.query, names.qid).batch(queries, scorer.index.reader, scorer.n_jobs)
    qids = batch.qids
    assert qids is not None
    judge = Evaluator(judgments_for(qrels, qids, scorer.ids, names.doc, names.label), measure)
    every_query = np.arange(len(qids))
    cutoff = judge.depth or _RUN_DEPTH
    run_depth = max(cutoff, _RUN_DEPTH)

    def search(trial: LexicalScorer, rows: Array, k: int = run_depth) -> _ScoredPairs:
        hits = trial.prepare(batch).top(batch.unfiltered_search(k)._replace(rows=rows))
        return _ScoredPairs(rows[row_numbers(hits.indptr)], hits.docs, hits.scores)

    def rank(trial: LexicalScorer) -> tuple[Array, Array, Array]:
        # The measure breaks ties by id, so it needs all that tie with the hit at its cutoff. Only the queries where
        # those may go on past a shallow search are searched to the depth of the run.
        k = min(2 * cutoff, run_depth)
        found = search(trial, every_query, k)
        last_hits = np.flatnonzero(ranks(offsets_of(np.bincount(found.queries))) == k)
        compared = judge.tie_rule.compared(found.scores)
        unfinished = found.queries[last_hits[compared[last_hits] == compared[last_hits - (k - cutoff)]]]
        if k < run_depth and len(unfinished):
            found = _joined([found.take(~np.isin(found.queries, unfinished)), search(trial, unfinished)])
        return found.queries, found.docs, judge.tie_rule.ranks(found.queries, found.scores, scorer.ids.take(found.docs))

    return _RankingTask(
        fold_groups=fold_groups(qids, batch, every_query, scorer.index.reader),
        rank=rank,
        score=search,
        to_run=lambda found: run_frame(best_of(*found, len(qids), run_depth), qids, scorer.ids),
        judge=judge,
    )


def _reranking_task(scorer: LexicalScorer, dataset: Dataset, measure: str) -> _RankingTask:
    """Each trial ranks the dataset's examples. Places among the examples stand for documents."""
    order = dataset.examples.canonical_order(keep_repeats=dataset.examples.qrels is None)
    dataset = dataset.take(order)
    examples = dataset.examples
    pairs = examples.pairs
    judge = Evaluator(examples.judgments(), measure)
    batch = pairs.batch(scorer.n_jobs)
    query_weights = None
    if examples.weights is not None:
        query_weights = pd.Series(examples.weights).groupby(pairs.queries).mean().to_numpy()
    places = np.arange(len(pairs.docs))
    doc_ids = scorer.ids.take(pairs.docs)

    def scores_of(trial: LexicalScorer) -> Array:
        return trial.prepare(batch).score(EVERY_ROW, pairs.docs)

    def score(trial: LexicalScorer, queries: Array) -> _ScoredPairs:
        return _ScoredPairs(pairs.queries, places, scores_of(trial)).take(np.isin(pairs.queries, queries))

    return _RankingTask(
        fold_groups=fold_groups(pairs.qids, batch, pairs.queries, scorer.index.reader),
        rank=lambda trial: (pairs.queries, places, judge.tie_rule.ranks(pairs.queries, scores_of(trial), doc_ids)),
        score=score,
        to_run=lambda found: dataset.to_run(found.scores[np.argsort(found.docs)], scorer.ids),
        judge=judge,
        query_weights=query_weights,
    )


def _draw_settings(scorer: LexicalScorer, n_trials: int, random: np.random.Generator) -> list[dict[str, Any]]:
    """The scorer's own setting, and then random ones within an ever larger distance of it."""
    given = scorer.params
    max_factors = scorer.weighting.tuned
    lengths = scorer.index.stats.avg_length
    longest_field = max(lengths, key=lengths.__getitem__)
    by_field = [name for name in ("weights", "b") if name in given]
    n_values = len(by_field) * len(lengths) + len(max_factors)

    settings = [{name: given[name] for name in (*by_field, *max_factors)}]
    for radius in np.linspace(1, _FIRST_RADIUS, n_trials - 1)[::-1]:
        steps = iter(random.uniform(-radius, radius, n_values).tolist())
        weight_steps = {name: next(steps) for name in given["weights"]}
        weight_steps[longest_field] = 0  # Scaling all the weights alike gains nothing, so one of them stays.
        weights = {name: _scaled(old, _MAX_WEIGHT_FACTOR, weight_steps[name]) for name, old in given["weights"].items()}
        setting: dict[str, Any] = {"weights": weights}
        if "b" in given:
            setting["b"] = {name: _shifted_b(old, next(steps)) for name, old in given["b"].items()}
        for name, max_factor in max_factors.items():
            setting[name] = _scaled(given[name], max_factor, next(steps))
        settings.append(setting)
    return settings


def _scaled(value: float, max_factor: float, step: float) -> float:
    """``value * max_factor ** step``, to three digits. A `value` of 0 could never move, so it is taken for 1."""
    scaled = (value or 1) * max_factor**step
    return float(f"{scaled:.3g}")


def _shifted_b(b: float, step: float) -> float:
    shifted = b + _MAX_B_STEP * step
    return round(min(max(shifted, 0), 1), 2)
