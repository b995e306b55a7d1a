"""A sum of scorers on one scale, with nothing to learn::

score(q, d) = sum over scorers s of  weight(s) * s(q, d) / |the best s(q, .) in the index|
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fts_batch._arrays import Hits, best_of, join_hits, last_scores, pair_keys, row_numbers, sorted_distinct, split_keys
from fts_batch._queries import EVERY_ROW, BatchRows, QueryBatch, Search
from fts_batch._runtime import Array, brief, even_chunks, number, whole_number
from fts_batch._tables import WEIGHTED_TERMS
from fts_batch.scoring._prepared import Prepared
from fts_batch.scoring._scorer import Scorer, checked_scorer, shares
from fts_batch.scoring._spec import nesting_depth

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
        self.scorers = [checked_scorer(f"scorers[{place}]", part, first) for place, part in enumerate(scorers)]
        self.nesting = nesting_depth(self.scorers)
        if weights is not None and np.shape(weights) != (len(scorers),):
            raise ValueError(
                f"weights must be a list of {len(scorers)} numbers, one for each scorer; got {brief(weights)}."
            )
        given = [1.0] * len(scorers) if weights is None else weights
        self._weights = [number("Each of weights", weight) for weight in given]
        self.index, self.n_jobs, self._depth = first.index, first.n_jobs, whole_number("depth", depth)
        if not any(self._weights):
            raise ValueError("weights are all 0. Give at least one scorer a weight.")
        self.dtype = np.result_type(*(part.dtype for part, weight in zip(scorers, given, strict=True) if weight))

    @property
    def params(self) -> dict[str, Any]:
        return {"scorers": list(self.scorers), "weights": list(self._weights), "depth": self._depth}

    def prepare(self, batch: QueryBatch) -> "_Prepared":
        return _Prepared(self, batch)


class _Part(NamedTuple):
    name: str
    prepared: Prepared[Any]
    weight: float
    best: Array  # Its best score for each of the batch's texts, or NaN until that is known.


class _Prepared(Prepared[Hybrid]):
    def __init__(self, scorer: Hybrid, batch: QueryBatch) -> None:
        super().__init__(scorer, batch)
        self._parts = [
            _Part(f"{place}: {type(part).__name__}", batch.prepared(part), weight, np.full(len(batch.texts), np.nan))
            for place, (part, weight) in enumerate(zip(scorer.scorers, scorer.params["weights"], strict=True))
            if weight
        ]
        if (
            batch.texts.type == WEIGHTED_TERMS
            and len({part.prepared.scorer.index.analyzer for part in self._parts}) > 1
        ):
            raise ValueError(
                "Weighted terms are not analysed, and this Hybrid's scorers have different analyzers. Pass the text."
            )

    def score(self, rows: BatchRows, docs: Array) -> Array:
        return self._summed(rows, lambda prepared: prepared.score(rows, docs))

    def top(self, search: Search) -> Hits:
        depth = min(max(self.scorer.params["depth"], search.k), max(self.scorer.index.stats.n_docs, 1))
        chunks = even_chunks(len(search.rows), max(_PAIRS_PER_CHUNK // depth, 1))
        return join_hits(
            [self._top(Search(search.rows[chunk], depth, search.is_filtered), search.k) for chunk in chunks]
        )

    def verdicts(self, rows: BatchRows, docs: Array) -> Array:
        """It is enough that one part finds the words, whether they are wanted or forbidden."""
        return np.max([part.prepared.verdicts(rows, docs) for part in self._parts], axis=0)

    def score_texts(self) -> Array:
        return self._summed(EVERY_ROW, lambda prepared: prepared.score_texts())

    def explain(self, docs: Array) -> pd.DataFrame:
        parts = []
        for part in self._parts:
            scores, factors = part.prepared.score(EVERY_ROW, docs), self._factors(part, self.batch.codes)
            parts.append({"scorer": part.name, "value": scores, "weight": factors, "contribution": scores * factors})
        return shares(parts)

    def _top(self, deep: Search, k: int) -> Hits:
        keys = []
        for part in self._parts:
            hits = part.prepared.top(deep)
            keys.append(pair_keys(row_numbers(hits.indptr), hits.docs))
            if part.prepared.is_exact and not deep.is_filtered:
                part.best[self.batch.codes[deep.rows]] = last_scores(hits, 1)
        queries, docs = split_keys(sorted_distinct(np.concatenate(keys)))
        if self.batch.syntax is not None and (check := self.check_for(deep)):
            kept = check(queries, docs)
            queries, docs = queries[kept], docs[kept]
        return best_of(queries, docs, self.score(deep.rows[queries], docs), len(deep.rows), k, self.scorer.n_jobs)

    def _summed(self, rows: BatchRows, score: Callable[[Prepared[Any]], Array]) -> Array:
        codes = self.batch.codes[rows]
        parts = (score(part.prepared) * self._factors(part, codes) for part in self._parts)
        return sum(parts, np.zeros(len(codes))).astype(self.scorer.dtype)

    def _factors(self, part: _Part, codes: Array) -> Array:
        """A scorer that finds nothing for a query has no say in it."""
        if (is_unknown := np.isnan(best := part.best[codes])).any():
            unknown = np.flatnonzero(np.bincount(codes[is_unknown]))
            part.best[unknown] = last_scores(part.prepared.top(Search(self.batch.examples[unknown], 1)), 1)
            best = part.best[codes]
        return np.divide(part.weight, np.abs(best), np.zeros_like(best), where=best != 0)
