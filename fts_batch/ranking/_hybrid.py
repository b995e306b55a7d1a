"""A sum of scorers on one scale, with nothing to learn::

score(q, d) = sum over scorers s of  weight(s) * s(q, d) / |the best s(q, .) in the index|
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fts_batch._arrays import Hits, best_of, join_hits, last_scores, pair_keys, row_numbers, sorted_distinct, split_keys
from fts_batch._runtime import Array, brief, even_chunks, number, whole_number
from fts_batch._tables import Ids, Scorer, Search, checked_scorer, distinct_queries

_PAIRS_PER_CHUNK = 1 << 20


class Hybrid(Scorer):
    """Sums scorers, each divided by its best score for the query in the whole index, whatever the filters.

    Parameters
    ----------
    scorers : list of scorers
        On one index.
    weights : list of float, optional
        One for each scorer. By default, 1.
    depth : int
        `search` scores the union of each scorer's top `depth`, or top `k` if that is more, with all of them.

    Examples
    --------
    >>> from fts_batch import BM25F, Index, TfIdf
    >>> index = Index.build(pd.DataFrame({"text": ["red oak", "red elm"]}), ["text"])
    >>> Hybrid([BM25F(index), TfIdf(index)]).search("oak").score.tolist()
    [2.0]
    """

    def __init__(self, scorers: Sequence[Scorer], *, weights: Sequence[float] | None = None, depth: int = 200) -> None:
        if not isinstance(scorers, list | tuple) or not scorers:
            raise TypeError(
                f"scorers must be a list of one or more scorers, as in [bm25, embeddings]; got {brief(scorers)}."
            )
        first = checked_scorer("scorers[0]", scorers[0])
        self.scorers = [checked_scorer(f"scorers[{place}]", own, first) for place, own in enumerate(scorers)]
        if weights is not None and np.shape(weights) != (len(scorers),):
            raise ValueError(
                f"weights must be a list of {len(scorers)} numbers, one for each scorer; got {brief(weights)}."
            )
        self._weights = [1.0] * len(scorers) if weights is None else [number("Each of weights", own) for own in weights]
        self.index, self.n_jobs, self._depth = first.index, first.n_jobs, whole_number("depth", depth)
        if not any(self._weights):
            raise ValueError("weights are all 0. Give at least one scorer a weight.")

    @property
    def params(self) -> dict[str, Any]:
        """Such that ``Hybrid(**params)`` scores alike."""
        return {"scorers": list(self.scorers), "weights": list(self._weights), "depth": self._depth}

    def score_rows(self, queries: pd.Series, docs: Array, pairs: pd.DataFrame) -> Array:
        return self.prepared(queries, pairs)(np.arange(len(docs)), docs)

    def prepared(self, queries: pd.Series, rows: pd.DataFrame) -> Callable[[Array, Array], Array]:
        return self._summed(queries, rows, [None] * len(self._parts))

    def top_rows(self, search: Search) -> Hits:
        depth = min(max(self._depth, search.k), max(len(self.index), 1))
        chunks = even_chunks(len(search.qids), max(_PAIRS_PER_CHUNK // depth, 1))
        return join_hits([self._top(search.part(np.arange(own.start, own.stop)), depth) for own in chunks])

    @property
    def _parts(self) -> list[tuple[Scorer, float]]:
        return [(own, weight) for own, weight in zip(self.scorers, self._weights, strict=True) if weight]

    def _top(self, search: Search, depth: int) -> Hits:
        lists = [own.top_rows(search._replace(k=depth, min_score=None)) for own, _ in self._parts]
        keys = np.concatenate([pair_keys(row_numbers(hits.indptr), hits.docs) for hits in lists])
        queries, docs = split_keys(sorted_distinct(keys))
        known = [
            last_scores(hits, 1) if own.is_exact and not search.is_filtered else None
            for (own, _), hits in zip(self._parts, lists, strict=True)
        ]
        scores = self._summed(search.queries, search.own_columns, known)(queries, docs)
        return best_of(queries, docs, scores, len(search.qids), search.k)

    def _summed(
        self, queries: pd.Series, rows: pd.DataFrame, known: list[Array | None]
    ) -> Callable[[Array, Array], Array]:
        """`known` has each scorer's best score for each of `queries`, or None if that is still to be found."""
        codes, distinct = pd.factorize(distinct_queries(queries, self.n_jobs)[0])
        examples = np.empty(len(distinct), np.int64)
        examples[codes] = np.arange(len(codes))
        qids = Ids(pd.Series(np.arange(len(examples)), name="qid"), known_unique=True)
        search, parts = Search(qids, queries.iloc[examples], 1, rows=rows.iloc[examples]), []
        for (own, weight), best in zip(self._parts, known, strict=True):
            sizes = np.abs(last_scores(own.top_rows(search), 1) if best is None else best[examples])
            # A scorer that finds nothing for a query has no say in it.
            parts.append((own.prepared(queries, rows), np.divide(weight, sizes, np.zeros_like(sizes), where=sizes > 0)))

        def summed(places: Array, docs: Array) -> Array:
            scores, own = [score(places, docs) for score, _ in parts], codes[places]
            shares = (values * factors[own] for values, (_, factors) in zip(scores, parts, strict=True))
            return sum(shares, np.zeros(len(docs))).astype(np.result_type(*scores))

        return summed
