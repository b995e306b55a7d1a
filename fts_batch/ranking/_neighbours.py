"""Scores that are smoothed over similar documents::

score(q, d) = (1 - weight) * s(q, d)  +  weight * sum over neighbours e of cos(d, e) * s(q, e) / sum of cos(d, e)
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy import sparse

from fts_batch._arrays import (
    Filters,
    Hits,
    Rows,
    csr,
    deepened,
    doc_lists,
    entries_of,
    last_scores,
    row_numbers,
    row_sums,
    rows_of,
)
from fts_batch._engine import FEW_ALLOWED, match_pairs, words_asked
from fts_batch._runtime import Array, even_chunks, number, whole_number
from fts_batch._tables import Scorer, Search, checked_scorer, require_room_for_run
from fts_batch.ranking._graph import nearest_documents

_PAIRS_PER_CHUNK = 1 << 20
# Scorers on one index share its graph for each n, which lives as long as the index does.
_GRAPHS: WeakKeyDictionary[Any, dict[int, sparse.csr_array]] = WeakKeyDictionary()


class Neighbours(Scorer):
    """Mixes each document's score with those of the documents most like it, by tf-idf cosine.

    A document with no query word can be found through its neighbours. One with no neighbour keeps its score.
    The filters of `search` apply to the results, and not to their neighbours.

    Parameters
    ----------
    scorer : scorer
    n : int
        The number of neighbours. They are found on first use.
    weight : float
        Their share of the score, from 0 to 1.

    Examples
    --------
    >>> from fts_batch import BM25F, Index
    >>> index = Index.build(pd.DataFrame({"text": ["red oak", "oak table", "blue sky"]}), ["text"])
    >>> Neighbours(BM25F(index)).search("red").docno.tolist()
    [0, 1]
    """

    def __init__(self, scorer: Scorer, *, n: int = 10, weight: float = 0.3) -> None:
        self.scorer, self.index, self.n_jobs = checked_scorer("scorer", scorer), scorer.index, scorer.n_jobs
        self._n, self._weight = whole_number("n", n), number("weight", weight, high=1)

    @property
    def params(self) -> dict[str, Any]:
        """Such that ``Neighbours(**params)`` scores alike."""
        return {"scorer": self.scorer, "n": self._n, "weight": self._weight}

    @property
    def graph(self) -> sparse.csr_array:
        """Documents x documents, in index order: each row's cosines with its neighbours."""
        if self._n not in (graphs := _GRAPHS.setdefault(self.index, {})):
            hits = nearest_documents(self.index, self._n, self.n_jobs)
            graphs[self._n] = csr(Rows(*hits), len(self.index)).sorted_indices()
        return graphs[self._n].copy()

    def score_rows(self, queries: pd.Series, docs: Array, pairs: pd.DataFrame) -> Array:
        return self.prepared(queries, pairs)(np.arange(len(docs)), docs)

    def prepared(self, queries: pd.Series, rows: pd.DataFrame) -> Callable[[Array, Array], Array]:
        mix, score = self._mix, self.scorer.prepared(queries, rows)

        def mixed(places: Array, docs: Array) -> Array:
            known = np.flatnonzero(docs >= 0)
            owners, entries = entries_of(mix.indptr, docs[known])
            scores = score(places[known[owners]], mix.indices[entries].astype(docs.dtype))
            result = np.full(len(docs), np.nan, scores.dtype)
            result[known] = np.bincount(owners, scores * mix.data[entries], len(known))
            return result

        size = max(_PAIRS_PER_CHUNK // (self._n + 1), 1)
        return lambda places, docs: np.concatenate(
            [mixed(places[own], docs[own]) for own in even_chunks(len(docs), size)]
        )

    def top_rows(self, search: Search) -> Hits:
        """A mean is no more than its largest part. So `scorer`'s list is deepened until it ends under the k-th best."""
        k = min(search.k, len(self.index))
        require_room_for_run(k * len(search.qids), search.qids, self.ids)
        matching, terms = words_asked(search, self.index.reader)
        score = self.prepared(search.queries, search.own_columns)

        def best(rows: Array, filters: Filters) -> Hits:
            def scored(queries: Array, docs: Array) -> tuple[Array, Array]:
                scores = score(rows[queries], docs)
                held = terms is None or match_pairs(matching, terms, rows[queries], docs)
                return scores, (scores != 0) & held

            return filters.best_listed(scored, len(rows), k)

        if search.filters.lists_few(FEW_ALLOWED):
            return best(np.arange(len(search.qids)), search.filters)

        def within_reach(rows: Array, depth: int) -> tuple[Hits, Array]:
            hits = self.scorer.top_rows(search.part(rows).unfiltered(depth))
            owners, entries = entries_of(self._reverse.indptr, hits.docs)
            reached = doc_lists(row_numbers(hits.indptr)[owners], self._reverse.indices[entries], len(rows))
            return best(rows, search.filters.part(rows)._replace(included=reached)), last_scores(hits, depth)

        return deepened(within_reach, len(search.qids), k, search.min_score, _PAIRS_PER_CHUNK // (self._n + 1))

    @cached_property
    def _mix(self) -> sparse.csr_array:
        """What each document takes from each other one, and from itself. Rows sum to 1."""
        rows = rows_of(self.graph)
        sums = row_sums(rows)
        shares = rows._replace(data=self._weight * rows.data.astype(np.float64) / sums[row_numbers(rows.indptr)])
        own = Rows(np.arange(len(sums) + 1), np.arange(len(sums)), 1 - self._weight * (sums > 0))
        return csr(shares, len(sums)) + csr(own, len(sums))

    @cached_property
    def _reverse(self) -> sparse.csr_array:
        return self._mix.T.tocsr()
