"""Making one ranking out of several pieces of evidence: the runs of several scorers, or the passages of a document."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd

from fts_batch._arrays import best_of, offsets_of, pair_keys, ranks
from fts_batch._runtime import Array, check_choice, check_integer, check_number
from fts_batch._tables import accepts_tables, column, finite_numbers, first_occurrences
from fts_batch.evaluation._runs import (
    candidate_doc_columns,
    doc_column,
    nested_to_frame,
    ranks_by,
    require_distinct,
    run_ranks,
    shared_codes,
    tie_breaking_column,
)
from fts_batch.text import are_passage_ids, documents_of

# The constant of reciprocal rank fusion, from Cormack, Clarke and Buettcher, SIGIR 2009.
_RRF_OFFSET = 60


@accepts_tables
def fuse(
    runs: Iterable[pd.DataFrame] | Mapping[Any, pd.DataFrame],
    *,
    weights: Iterable[float] | Mapping[Any, float] | None = None,
    method: Literal["rrf", "linear"] = "rrf",
    k: int | None = None,
    qid: str = "qid",
    doc: str | None = None,
) -> pd.DataFrame:
    """Combine runs into one. A document that a run lacks gets 0 from it.

    Equal sums go by the first run that holds each document, and then by its place there.

    Parameters
    ----------
    runs : list or dict of DataFrames
    weights : list or dict, optional
        One for each run. By default, 1.
    method : {"rrf", "linear"}
        ``"rrf"`` sums weight / (60 + rank). ``"linear"`` sums weighted scores, each scaled to run from 0 to 1
        within its query; where they are all equal, they are 1.
    k : int, optional
        How many documents to keep for each query. By default, all.
    qid, doc : str
        The id columns. `doc` defaults to ``docno``, or to the column that the runs share.

    Examples
    --------
    >>> first = pd.DataFrame({"qid": 1, "docno": ["a", "b"], "score": [9, 5]})
    >>> second = pd.DataFrame({"qid": 1, "docno": ["b", "c"], "score": [0.8, 0.1]})
    >>> fuse([first, second]).docno.tolist()
    ['b', 'a', 'c']
    """
    check_choice("method", method, ("rrf", "linear"))
    runs = _named_runs(runs)
    run_weights = _run_weights(weights, list(runs))
    frames = {f"runs[{name!r}]": nested_to_frame(run, qid, "score") for name, run in runs.items()}
    first_run, *other_runs = frames.values()
    doc = doc_column(first_run, next(iter(frames)), qid, doc, *other_runs)
    queries_by_run, queries = shared_codes(frames, qid, "qid=")
    docs_by_run, docs = shared_codes(frames, doc, "doc=")

    contribution_of = _reciprocal_ranks if method == "rrf" else _scaled_scores
    contributions = []
    tie_keys = []
    for run_number, (what, run) in enumerate(frames.items()):
        run_queries = queries_by_run[run_number]
        require_distinct(run, what, run_queries, docs_by_run[run_number])
        contribution, own_ranks = contribution_of(run, what, run_queries, doc, run_weights[run_number])
        contributions.append(contribution)
        tie_keys.append(pair_keys(np.full(len(run), run_number), own_ranks))

    # Each distinct (query, document) pair is represented by its first row among all the runs' rows.
    pair_codes, _ = pd.factorize(pair_keys(queries, docs))
    rows = first_occurrences(pair_codes)
    scores = np.bincount(pair_codes, np.concatenate(contributions)).astype(np.float64)
    order = np.argsort(np.concatenate(tie_keys)[rows], kind="stable")
    rows = rows[order]
    depth = len(rows) if k is None else check_integer("k", k)
    hits = best_of(queries[rows], np.arange(len(rows)), scores[order], 0, depth)

    id_frames = [run[[qid, doc]] for run in frames.values()]
    all_ids = pd.concat([frame for frame in id_frames if len(frame)] or id_frames[:1])
    fused = all_ids.iloc[rows[hits.docs]].reset_index(drop=True)
    return fused.assign(score=hits.scores, rank=ranks(hits.indptr))


def _named_runs(runs: Any) -> dict[Any, pd.DataFrame]:
    if not isinstance(runs, pd.DataFrame):
        named = dict(runs if isinstance(runs, Mapping) else enumerate(runs))
        if named:
            return named
    raise ValueError("runs must be a list or a dict of one or more runs.")


def _run_weights(weights: Any, names: list[Any]) -> list[float]:
    if weights is None:
        weights = {}
    elif not isinstance(weights, Mapping):
        if isinstance(weights, Iterable):
            weights = list(weights)
        if not isinstance(weights, list) or len(weights) != len(names):
            raise ValueError(f"weights must have a number for each of the {len(names)} runs; got {weights!r}.")
        weights = dict(zip(names, weights, strict=True))
    unknown = [name for name in weights if name not in names]
    if unknown:
        raise ValueError(f"weights names the unknown run {unknown[0]!r}. The runs are {names}.")
    return [check_number(f"weights[{name!r}]", weights.get(name, 1)) for name in names]


def _reciprocal_ranks(run: pd.DataFrame, what: str, queries: Array, doc: Any, weight: float) -> tuple[Array, Array]:
    """What each row adds to the fused score under ``"rrf"``, and its rank in the run."""
    own_ranks = run_ranks(run, what, queries, doc)
    given_ranks = finite_numbers(run, "rank", what) if "rank" in run.columns else own_ranks
    order = np.lexsort((own_ranks, queries))
    is_falling = (np.diff(given_ranks[order]) < 0) & (np.diff(queries[order]) == 0)
    if is_falling.any():  # The run has been scored again, and its ranks are the old ones.
        given_ranks = own_ranks
    # A given rank may be higher, if rows were dropped. It may not be lower, since some tools count from 0.
    return weight / (_RRF_OFFSET + np.maximum(given_ranks, own_ranks)), own_ranks


def _scaled_scores(run: pd.DataFrame, what: str, queries: Array, doc: Any, weight: float) -> tuple[Array, Array]:
    """What each row adds to the fused score under ``"linear"``, and its rank in the run."""
    scores = finite_numbers(run, "score", what)
    own_ranks = ranks_by(queries, [-scores, tie_breaking_column(run, "rank")], run[doc])
    by_query = pd.Series(scores).groupby(queries)
    lowest = by_query.transform("min").to_numpy()
    highest = by_query.transform("max").to_numpy()
    scaled = np.divide(scores - lowest, highest - lowest, out=np.ones_like(scores), where=highest > lowest)
    return weight * scaled, own_ranks


@accepts_tables
def best_passage(run: pd.DataFrame, *, k: int | None = None, qid: str = "qid", doc: str | None = None) -> pd.DataFrame:
    """Rank each document where its best passage stands, with that passage's score and other columns.

    Parameters
    ----------
    run : DataFrame
        With the ids that `passages` gave.
    k : int, optional
        How many documents to keep for each query. By default, all.
    qid, doc : str
        The id columns. `doc` defaults to the first that holds passages' ids.

    Examples
    --------
    >>> run = pd.DataFrame({"qid": 1, "docno": ["b#4", "b#1", "a#2"], "score": [9, 7, 5]})
    >>> best_passage(run).to_numpy().tolist()
    [[1, 'b', 9, 1], [1, 'a', 5, 2]]
    """
    # This is MaxP, from Dai and Callan, SIGIR 2019.
    run = nested_to_frame(run, qid, "score", doc)
    _, queries = shared_codes({"run": run}, qid, "qid=")
    if doc is None:
        passage_columns = (
            name for name in candidate_doc_columns(run, qid) if are_passage_ids(run[name].iloc[:1]).all()
        )
        doc = next(passage_columns, None) or doc_column(run, "run", qid, None)
    doc_ids = documents_of(column(run, doc, "run", "doc="))
    docs, _ = pd.factorize(doc_ids)

    # In ranked order, the first row of each (query, document) pair is that document's best passage.
    order = np.lexsort((run_ranks(run, "run", queries, doc), queries))
    pair_codes, _ = pd.factorize(pair_keys(queries, docs)[order])
    rows = order[first_occurrences(pair_codes)]
    doc_ranks = ranks(offsets_of(np.bincount(queries[rows])))
    depth = len(rows) if k is None else min(check_integer("k", k), len(rows))
    is_kept = doc_ranks <= depth

    result = run.iloc[rows[is_kept]].reset_index(drop=True)
    result[doc] = doc_ids.iloc[rows[is_kept]].reset_index(drop=True)
    return result.assign(rank=doc_ranks[is_kept])
