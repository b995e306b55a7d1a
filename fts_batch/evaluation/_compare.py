"""Comparing runs with the first of them, query by query: by their measures, or by how far their top hits agree."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from fts_batch._arrays import find_indices, pair_keys
from fts_batch._runtime import Array, check_integer, parallel_map, short_repr, warn
from fts_batch._tables import accepts_tables, concat_ids, first_occurrences
from fts_batch.evaluation._evaluate import Results, is_several, measure_list, measure_run, rank_run
from fts_batch.evaluation._runs import Ranking, doc_column, nested_to_frame, query_numbers, shared_codes

DEFAULT_MEASURE = "nDCG@10"
DEFAULT_K = 10
# Two values of a measure that differ by no more than this are a tie.
TIE_TOLERANCE = 1e-9
_MAX_QUERIES_TO_PERMUTE = 200


@accepts_tables
def compare(
    runs: Mapping[Any, pd.DataFrame],
    qrels: pd.DataFrame | None = None,
    measure: str | Iterable[str] = DEFAULT_MEASURE,
    *,
    k: int | None = None,
    qid: str = "qid",
    doc: str | None = None,
) -> pd.DataFrame:
    """Compare named runs with the first of them.

    Parameters
    ----------
    runs : dict
        A run for each name.
    qrels, qid, doc
        As for `evaluate`. Without `qrels`, the runs' top hits are compared.
    measure : str or list of str
        A list gives a row for each measure and run.
    k : int
        Without `qrels`, how many top hits are compared. By default, 10.

    Returns
    -------
    DataFrame
        A row for each run: its ``mean`` (for a count, its sum); its numbers of ``wins``, ``ties`` and ``losses``; the
        ``p_value`` of a two-sided paired test, with Holm's correction for the number of runs; and the query ids that
        it ``won`` and ``lost``, largest change first.

        Without `qrels`: the mean ``overlap``, which is the share of a query's top `k` that both runs have; the numbers
        of queries whose top `k` have ``changed`` in any way, and for which only the first run has hits (``no_hits``);
        and the ids of the queries that have changed, those that ``moved`` most first.

    Examples
    --------
    >>> old = pd.DataFrame({"qid": [1, 1, 2], "docno": ["a", "b", "c"], "score": [2, 1, 1]})
    >>> compare({"old": old, "new": old.replace("b", "d")}).overlap.to_dict()
    {'old': 1.0, 'new': 0.75}
    """
    if qrels is None:
        require_no_measure(measure)
        k = DEFAULT_K if k is None else check_integer("k", k)
        return overlap_table(overlaps(ranked_runs(runs, qid, doc), k))
    if k is not None:
        raise ValueError("k is for a comparison with no qrels. Give the measure a cutoff instead, as in nDCG@20.")
    table = measure_table(measured_runs(runs, qrels, measure, qid, doc))
    return table if is_several(measure) else table.droplevel("measure")


def require_no_measure(measure: Any) -> None:
    if not isinstance(measure, str) or measure != DEFAULT_MEASURE:
        raise ValueError(f"The measure {short_repr(measure)} needs judgments. Pass qrels, or leave it out.")


def _checked_runs(runs: Any, qid: str) -> dict[Any, pd.DataFrame]:
    if not isinstance(runs, Mapping) or not runs:
        raise ValueError('runs must map names to runs, as in {"baseline": run, "new": other}.')
    return {name: nested_to_frame(run, qid, "score") for name, run in runs.items()}


def _require_shared_queries(rankings: dict[Any, Ranking]) -> None:
    """A run with no hits at all is compared, since that is what a broken index gives."""
    frames = {f"run {name!r}": ranking.top(1) for name, ranking in rankings.items()}
    (first_queries, *other_queries), _ = shared_codes(frames, "qid", "qid=")
    first, *others = frames
    for other, queries in zip(others, other_queries, strict=True):
        if len(queries) and len(first_queries) and not np.isin(queries, first_queries).any():
            examples = [short_repr(frames[what].qid[:1].tolist()[0]) for what in (other, first)]
            raise ValueError(
                f"{other} and {first} share no query: their ids are such as {examples[0]} and {examples[1]}. "
                "Search the same queries for both."
            )


# With judgments.


def measured_runs(runs: Any, qrels: pd.DataFrame, measure: Any, qid: str, doc: str | None) -> dict[Any, Results]:
    measures = measure_list(measure)
    frames = _checked_runs(runs, qid)

    def measure_one(name: Any) -> Results:
        return measure_run(f"run {name!r}", frames[name], qrels, measures, qid, doc)

    results = dict(zip(frames, parallel_map(measure_one, list(frames), n_jobs=None), strict=True))
    _require_shared_queries({name: result.ranking for name, result in results.items()})
    for mismatch in dict.fromkeys(mismatch for result in results.values() for mismatch in result.mismatches):
        warn(mismatch)
    return results


def measure_table(results: dict[Any, Results]) -> pd.DataFrame:
    """The result of `compare`, by measure and run."""
    baseline = next(iter(results.values())).per_query
    by_id = np.argsort(query_numbers(baseline.index.to_series()))  # The p-value must not depend on the tables' order.
    tables = {}
    for measure in baseline:
        changes = [(result.per_query[measure] - baseline[measure]).iloc[by_id] for result in results.values()]
        table = pd.DataFrame([_wins_and_losses(change.fillna(0)) for change in changes], _run_index(results))
        table.insert(0, "mean", [result.overall[measure] for result in results.values()])
        table["p_value"] = [1.0, *_holm(table.p_value.to_numpy()[1:])]
        tables[measure] = table
    return pd.concat(tables, names=["measure"])


def _wins_and_losses(change: pd.Series) -> dict[str, Any]:
    won = change[change > TIE_TOLERANCE].sort_values(ascending=False, kind="stable").index.tolist()
    lost = change[change < -TIE_TOLERANCE].sort_values(kind="stable").index.tolist()
    return {
        "wins": len(won),
        "ties": len(change) - len(won) - len(lost),
        "losses": len(lost),
        "p_value": _paired_p_value(change.to_numpy()),
        "won": won,
        "lost": lost,
    }


def _paired_p_value(changes: Array) -> float:
    """A sign-flip permutation test, which is valid for few queries. With many, the t-test agrees and is quicker."""
    from scipy import stats

    untied = changes[np.abs(changes) > TIE_TOLERANCE]
    if len(untied) < 2:
        return 1.0
    if len(untied) <= _MAX_QUERIES_TO_PERMUTE:
        return float(stats.permutation_test((untied,), np.mean, permutation_type="samples", random_state=0).pvalue)
    if np.ptp(changes) > TIE_TOLERANCE:
        return float(stats.ttest_1samp(changes, 0).pvalue)
    return 0.0  # Every query changed by the same amount, so the t-test has no variance to divide by.


def _holm(p_values: Array) -> Array:
    """Holm's step-down correction (1979), without which one of many equal runs would seem better by luck."""
    order = np.argsort(p_values)
    n_remaining = np.arange(len(order), 0, -1)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(p_values[order] * n_remaining)
    return corrected.clip(max=1)


def _run_index(names: Iterable[Any]) -> pd.Index:
    return pd.Index(list(names), name="run", tupleize_cols=False)


# Without judgments.


def ranked_runs(runs: Any, qid: str, doc: str | None) -> dict[Any, Ranking]:
    frames = _checked_runs(runs, qid)
    rankings = {}
    for name, run in frames.items():
        what = f"run {name!r}"
        others = [other for other_name, other in frames.items() if other_name is not name]
        rankings[name] = rank_run(what, run, qid, doc_column(run, what, qid, doc, *others))
    _require_shared_queries(rankings)
    return rankings


def overlaps(rankings: dict[Any, Ranking], k: int) -> dict[Any, pd.DataFrame]:
    """For each run, a row for each query that it or the first run has hits for, with those that moved most first."""
    tops = {name: ranking.top(k) for name, ranking in rankings.items()}
    first = next(iter(tops.values()))
    return {name: _overlap(first, top, name) for name, top in tops.items()}


def _overlap(old: pd.DataFrame, new: pd.DataFrame, name: Any) -> pd.DataFrame:
    tops = {"the first run": old, f"run {name!r}": new}
    (old_queries, new_queries), all_queries = shared_codes(tops, "qid", "qid=")
    (old_docs, new_docs), _ = shared_codes(tops, "docno", "doc=")
    qids = concat_ids([old.qid, new.qid]).iloc[first_occurrences(all_queries)]

    def by_query(queries: Array, values: Array | None = None) -> Array:
        return np.bincount(queries, values, len(qids))

    places = find_indices(pair_keys(old_queries, old_docs), pair_keys(new_queries, new_docs))
    is_shared = places >= 0
    steps = np.abs(new["rank"].to_numpy()[is_shared] - old["rank"].to_numpy()[places[is_shared]])
    table = pd.DataFrame(
        {
            "overlap": by_query(new_queries[is_shared]) / np.maximum(by_query(old_queries), by_query(new_queries)),
            "footrule": by_query(new_queries[is_shared], steps),  # Spearman's: how many ranks the shared hits moved.
            "has_hits": by_query(new_queries) > 0,
            "number": query_numbers(qids),
        },
        pd.Index(qids),
    )
    table["has_changed"] = (table.overlap < 1) | (table.footrule > 0)
    return table.sort_values(["overlap", "footrule", "number"], ascending=[True, False, True])


def overlap_table(by_run: dict[Any, pd.DataFrame]) -> pd.DataFrame:
    """The result of `compare` without judgments. Two runs that have no hits at all agree on nothing."""
    rows = [
        {
            "overlap": queries.overlap.mean() if len(queries) else 0.0,
            "changed": int(queries.has_changed.sum()),
            "no_hits": int((~queries.has_hits).sum()),
            "moved": queries.index[queries.has_changed].tolist(),
        }
        for queries in by_run.values()
    ]
    return pd.DataFrame(rows, _run_index(by_run))
