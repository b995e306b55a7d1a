"""A sum of scorers on one scale, with nothing to learn::

score(q, d) = sum over scorers s of  weight(s) * s(q, d) / |the best s(q, .) in the index|
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fts_batch._arrays import Hits, best_of, join_hits, kth_scores, pair_keys, row_numbers, sorted_unique, split_keys
from fts_batch._engine import Search
from fts_batch._queries import EVERY_ROW, BatchRows, QueryBatch
from fts_batch._runtime import Array, check_integer, check_number, even_chunks, short_repr
from fts_batch._tables import WEIGHTED_TERMS
from fts_batch.scoring._scorer import Prepared, Scorer, checked_scorer, explanation_of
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
                f"scorers must be a list of one or more scorers, as in [bm25, embeddings]; got {short_repr(scorers)}."
            )
        first = checked_scorer("scorers[0]", scorers[0])
        self.scorers = [checked_scorer(f"scorers[{place}]", part, first) for place, part in enumerate(scorers)]
        self.nesting = nesting_depth(self.scorers)
        if weights is not None and np.shape(weights) != (len(scorers),):
            raise ValueError(
                f"weights must be a list of {len(scorers)} numbers, one for each scorer; got {short_repr(weights)}."
            )
        given = [1.0] * len(scorers) if weights is None else weights
        self._weights = [check_number("Each of weights", weight) for weight in given]
        self._depth = check_integer("depth", depth)
        self.index = first.index
        self.n_jobs = first.n_jobs
        if not any(self._weights):
            raise ValueError("weights are all 0. Give at least one scorer a weight.")
        self.dtype = np.result_type(*(part.dtype for part, weight in zip(scorers, given, strict=True) if weight))

    @property
    def params(self) -> dict[str, Any]:
        return {"scorers": list(self.scorers), "weights": list(self._weights), "depth": self._depth}

    def prepare(self, batch: QueryBatch) -> "_Prepared":
        return _Prepared(self, batch)


class _Summand(NamedTuple):
    name: str
    prepared: Prepared[Any]
    weight: float
    best_scores: Array  # The scorer's best score for each of the batch's texts, or NaN until that is known.


class _Prepared(Prepared[Hybrid]):
    def __init__(self, scorer: Hybrid, batch: QueryBatch) -> None:
        super().__init__(scorer, batch)
        self._summands = [
            _Summand(
                name=f"{number}: {type(part).__name__}",
                prepared=batch.prepared(part),
                weight=weight,
                best_scores=np.full(len(batch.texts), np.nan),
            )
            for number, (part, weight) in enumerate(zip(scorer.scorers, scorer.params["weights"], strict=True))
            if weight
        ]
        analyzers = (summand.prepared.scorer.index.analyzer for summand in self._summands)
        if batch.texts.type == WEIGHTED_TERMS and len(set(analyzers)) > 1:
            raise ValueError(
                "Weighted terms are not analysed, and this Hybrid's scorers have different analyzers. Pass the text."
            )

    def score(self, rows: BatchRows, docs: Array) -> Array:
        return self._weighted_sum(rows, lambda prepared: prepared.score(rows, docs))

    def top(self, search: Search) -> Hits:
        depth = min(max(self.scorer.params["depth"], search.k), max(self.scorer.index.stats.n_docs, 1))
        first_pass = search._replace(k=depth, min_score=None)
        chunks = even_chunks(len(search.rows), max(_PAIRS_PER_CHUNK // depth, 1))
        return join_hits([self._best_of_union(first_pass.part(chunk), search.k) for chunk in chunks])

    def verdicts(self, rows: BatchRows, docs: Array) -> Array:
        """It is enough that one scorer finds the words, whether they are wanted or forbidden."""
        return np.max([summand.prepared.verdicts(rows, docs) for summand in self._summands], axis=0)

    def score_texts(self) -> Array:
        return self._weighted_sum(EVERY_ROW, lambda prepared: prepared.score_texts())

    def explain(self, docs: Array) -> pd.DataFrame:
        parts = []
        for summand in self._summands:
            scores = summand.prepared.score(EVERY_ROW, docs)
            factors = self._factors(summand, self.batch.codes)
            parts.append({"scorer": summand.name, "value": scores, "weight": factors, "contribution": scores * factors})
        return explanation_of(parts)

    def _best_of_union(self, first_pass: Search, k: int) -> Hits:
        """Score all that any scorer finds in `first_pass`, and keep the best `k`."""
        rows = first_pass.rows
        keys = []
        for summand in self._summands:
            hits = summand.prepared.top(first_pass)
            keys.append(pair_keys(row_numbers(hits.indptr), hits.docs))
            if summand.prepared.finds_true_top and not first_pass.is_filtered:
                summand.best_scores[self.batch.codes[rows]] = kth_scores(hits, 1)
        queries, docs = split_keys(sorted_unique(np.concatenate(keys)))
        # One scorer may find a document in which another sees a forbidden word.
        holds_words = self.word_test(first_pass)
        if self.batch.syntax is not None and holds_words is not None:
            is_kept = holds_words(queries, docs)
            queries, docs = queries[is_kept], docs[is_kept]
        return best_of(queries, docs, self.score(rows[queries], docs), len(rows), k, self.scorer.n_jobs)

    def _weighted_sum(self, rows: BatchRows, score: Callable[[Prepared[Any]], Array]) -> Array:
        codes = self.batch.codes[rows]
        parts = (score(summand.prepared) * self._factors(summand, codes) for summand in self._summands)
        return sum(parts, np.zeros(len(codes))).astype(self.scorer.dtype)

    def _factors(self, summand: _Summand, codes: Array) -> Array:
        """The weight divided by the best score, for each of some texts. A scorer that finds nothing gets 0."""
        best = summand.best_scores[codes]
        is_unknown = np.isnan(best)
        if is_unknown.any():
            unknown = np.flatnonzero(np.bincount(codes[is_unknown]))
            hits = summand.prepared.top(Search(self.batch.row_of_text[unknown], k=1))
            summand.best_scores[unknown] = kth_scores(hits, 1)
            best = summand.best_scores[codes]
        return np.divide(summand.weight, np.abs(best), np.zeros_like(best), where=best != 0)
