"""Scores that are smoothed over similar documents::

score(q, d) = (1 - weight) * s(q, d)  +  weight * sum over neighbours e of cos(d, e) * s(q, e) / sum of cos(d, e)
"""

from collections.abc import Callable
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
from fts_batch._engine import FEW_ALLOWED
from fts_batch._queries import BatchRows, QueryBatch, Search
from fts_batch._runtime import Array, cached_property, even_chunks, number, require_memory, whole_number
from fts_batch.scoring._graph import nearest_documents
from fts_batch.scoring._prepared import Prepared
from fts_batch.scoring._scorer import Scorer, checked_scorer
from fts_batch.scoring._spec import StaleError, nesting_depth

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
    worked_out
        For `load_scorer` alone.

    Examples
    --------
    >>> from fts_batch import BM25F, Index
    >>> index = Index.build(pd.DataFrame({"text": ["red oak", "oak table", "blue sky"]}), ["text"])
    >>> Neighbours(BM25F(index)).search("red").docno.tolist()
    [0, 1]
    """

    def __init__(self, scorer: Scorer, *, n: int = 10, weight: float = 0.3, worked_out: Any = None) -> None:
        self.scorer, self.index, self.n_jobs = checked_scorer("scorer", scorer), scorer.index, scorer.n_jobs
        self._n, self._weight, self.dtype = whole_number("n", n), number("weight", weight, high=1), scorer.dtype
        self.nesting = nesting_depth([scorer], levels=2)
        if worked_out is not None:
            (graph := csr(Rows(**worked_out), len(self.index))).check_format(full_check=True)
            if graph.shape[0] != len(self.index):
                raise StaleError("The graph of neighbours was made for another index.")
            _GRAPHS.setdefault(self.index, {}).setdefault(self._n, graph)

    @property
    def params(self) -> dict[str, Any]:
        return {"scorer": self.scorer, "n": self._n, "weight": self._weight}

    @property
    def graph(self) -> sparse.csr_array:
        """Documents x documents, in index order: each row's cosines with its neighbours."""
        return self._graph.copy()

    @property
    def worked_out(self) -> dict[str, Any]:
        return rows_of(self._graph)._asdict()

    def prepare(self, batch: QueryBatch) -> "_Prepared":
        return _Prepared(self, batch, lambda: self._mix, lambda: self._reverse)

    @cached_property
    def _graph(self) -> sparse.csr_array:
        if self._n not in (graphs := _GRAPHS.setdefault(self.index, {})):
            hits = nearest_documents(self.index, self._n, self.n_jobs)
            graphs[self._n] = csr(Rows(*hits), len(self.index)).sorted_indices()
        return graphs[self._n]

    @cached_property
    def _mix(self) -> sparse.csr_array:
        """What each document takes from each other one, and from itself. Rows sum to 1."""
        sums = row_sums(rows := rows_of(self._graph))
        of_others = rows._replace(data=self._weight * rows.data.astype(np.float64) / sums[row_numbers(rows.indptr)])
        of_itself = Rows(np.arange(len(sums) + 1), np.arange(len(sums)), 1 - self._weight * (sums > 0))
        return csr(of_others, len(sums)) + csr(of_itself, len(sums))

    @cached_property
    def _reverse(self) -> sparse.csr_array:
        return self._mix.T.tocsr()


class _Prepared(Prepared[Neighbours]):
    """The matrices come from functions, so that a call that needs neither does not wait for the graph."""

    def __init__(
        self,
        scorer: Neighbours,
        batch: QueryBatch,
        mix: Callable[[], sparse.csr_array],
        reverse: Callable[[], sparse.csr_array],
    ) -> None:
        super().__init__(scorer, batch)
        self._inner, self._mix, self._reverse = batch.prepared(scorer.scorer), mix, reverse
        self._pairs_at_once = max(_PAIRS_PER_CHUNK // (scorer.params["n"] + 1), 1)

    def score(self, rows: BatchRows, docs: Array) -> Array:
        result, rows = np.full(len(docs), np.nan, self.scorer.dtype), self.batch.numbers(rows)
        for chunk in even_chunks(len(docs), self._pairs_at_once):
            known = chunk.start + np.flatnonzero(docs[chunk] >= 0)
            owners, _, scores, weights = self._parts(rows[known], docs[known])
            result[known] = np.bincount(owners, scores * weights, len(known))
        return result

    def top(self, search: Search) -> Hits:
        """A mean is no more than its largest part. So the inner list is deepened until it ends under the k-th best."""
        k, filters = min(search.k, len(self.scorer.index)), self.batch.filters(search)
        self.batch.require_room(k * len(search.rows), self.scorer.ids)
        holds_words = self.check_for(search)

        def best(some: Array, listed: Filters) -> Hits:
            def scored(queries: Array, docs: Array) -> tuple[Array, Array]:
                scores = self.score(search.rows[some[queries]], docs)
                return scores, (scores != 0) & (holds_words is None or holds_words(some[queries], docs))

            return listed.best_listed(scored, len(some), k)

        def within_reach(some: Array, depth: int) -> tuple[Hits, Array]:
            hits, reverse = self._inner.top(Search(search.rows[some], depth)), self._reverse()
            owners, entries = entries_of(reverse.indptr, hits.docs)
            reached = doc_lists(row_numbers(hits.indptr)[owners], reverse.indices[entries], len(some))
            return best(some, filters.part(some)._replace(included=reached)), last_scores(hits, depth)

        if filters.lists_few(FEW_ALLOWED):
            return best(np.arange(len(search.rows)), filters)
        return deepened(within_reach, len(search.rows), k, 4 * k + 32, search.min_score, self._pairs_at_once)

    def verdicts(self, rows: BatchRows, docs: Array) -> Array:
        return self._inner.verdicts(rows, docs)

    def score_texts(self) -> Array:
        raise TypeError(
            "Neighbours scores only indexed documents, since other text has no neighbours. "
            "Add the text to the index, and use score."
        )

    def explain(self, docs: Array) -> pd.DataFrame:
        require_memory(len(docs) * (self.scorer.params["n"] + 1) * 100, "This explanation", "Pass fewer pairs.")
        owners, met, scores, weights = self._parts(np.arange(len(docs)), docs)
        columns = {"neighbour": self.scorer.ids.take(met).array, "value": scores, "weight": weights}
        return pd.DataFrame(columns | {"contribution": scores * weights}, owners)

    def _parts(self, rows: Array, docs: Array) -> tuple[Array, Array, Array, Array]:
        """For each document that a pair draws on, itself too: the pair, that document, its score and its share."""
        owners, entries = entries_of((mix := self._mix()).indptr, docs)
        met = mix.indices[entries].astype(docs.dtype)
        return owners, met, self._inner.score(rows[owners], met), mix.data[entries]
