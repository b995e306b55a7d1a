"""Combining runs."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd

from fts_batch._arrays import best_of, pair_keys, ranks
from fts_batch._runtime import Array, number, one_of, whole_number
from fts_batch._tables import accepts_tables, finite_numbers, first_rows
from fts_batch.evaluation._runs import (
    as_rows,
    doc_column,
    numbers_if_any,
    places,
    places_by,
    require_distinct,
    shared_codes,
)

# From Cormack, Clarke and Buettcher, SIGIR 2009.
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
    one_of("method", method, ("rrf", "linear"))
    if isinstance(runs, pd.DataFrame) or not (runs := dict(runs if isinstance(runs, Mapping) else enumerate(runs))):
        raise ValueError("runs must be a list or a dict of one or more runs.")
    factors = _weights(weights, list(runs))
    frames = {f"runs[{name!r}]": as_rows(run, qid, "score") for name, run in runs.items()}
    first, *others = frames.values()
    doc = doc_column(first, next(iter(frames)), qid, doc, *others)
    (queries, all_queries), (docs, all_docs) = shared_codes(frames, qid, "qid="), shared_codes(frames, doc, "doc=")
    shares: list[Array] = []
    turns: list[Array] = []
    for (what, run), run_queries, run_docs, factor in zip(frames.items(), queries, docs, factors, strict=True):
        require_distinct(run, what, run_queries, run_docs)
        if method == "rrf":
            given = finite_numbers(run, "rank", what) if "rank" in run.columns else 0
            run_places = places(run, what, run_queries, doc)
            # Some tools count from 0, so a rank is never less than the row's place.
            shares.append(factor / (_RRF_OFFSET + np.maximum(given, run_places)))
        else:
            scores = finite_numbers(run, "score", what)
            run_places = places_by(run_queries, [-scores, numbers_if_any(run, "rank")], run[doc])
            shares.append(factor * min_max(scores, run_queries))
        turns.append(pair_keys(np.full(len(run), len(turns)), run_places))

    pairs, _ = pd.factorize(pair_keys(all_queries, all_docs))
    rows, scores = first_rows(pairs), np.bincount(pairs, np.concatenate(shares)).astype(np.float64)
    order = np.argsort(np.concatenate(turns)[rows], kind="stable")
    rows, depth = rows[order], len(rows) if k is None else whole_number("k", k)
    hits = best_of(all_queries[rows], np.arange(len(rows)), scores[order], 0, depth)
    labels = [run[[qid, doc]] for run in frames.values()]
    fused = pd.concat([part for part in labels if len(part)] or labels[:1]).iloc[rows[hits.docs]]
    return fused.reset_index(drop=True).assign(score=hits.scores, rank=ranks(hits.indptr))


def min_max(scores: Array, queries: Array) -> Array:
    """Scores scaled to run from 0 to 1 within each query, or 1 where they are all equal."""
    groups = pd.Series(scores).groupby(queries)
    low, high = groups.transform("min").to_numpy(), groups.transform("max").to_numpy()
    return np.divide(scores - low, high - low, out=np.ones_like(scores), where=high > low)


def _weights(weights: Any, names: list[Any]) -> list[float]:
    if weights is None:
        weights = {}
    elif not isinstance(weights, Mapping):
        if not isinstance(weights, Iterable) or len(weights := list(weights)) != len(names):
            raise ValueError(f"weights must have a number for each of the {len(names)} runs; got {weights!r}.")
        weights = dict(zip(names, weights, strict=True))
    if unknown := [name for name in weights if name not in names]:
        raise ValueError(f"weights names the unknown run {unknown[0]!r}. The runs are {names}.")
    return [number(f"weights[{name!r}]", weights.get(name, 1)) for name in names]
