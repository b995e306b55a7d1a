"""A sum of scorers on one scale, with nothing to learn::

score(q, d) = sum over scorers s of  weight(s) * s(q, d) / |the best s(q, .) in the index|

A search is Fagin's threshold algorithm. It scores the union of the scorers' best documents, and takes longer lists
until their last scores show that no other document can reach the k-th best.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fts_batch._arrays import Hits, best_of, deepened, kth_scores, pair_keys, row_numbers, sorted_unique, split_keys
from fts_batch._engine import Search
from fts_batch._queries import EVERY_ROW, BatchRows, QueryBatch
from fts_batch._runtime import Array, cached_property, check_integer, check_number, short_repr
from fts_batch._tables import WEIGHTED_TERMS
from fts_batch.scoring._lexical import LexicalScorer
from fts_batch.scoring._scorer import Prepared, Scorer, checked_scorer, explanation_of
from fts_batch.scoring._spec import nesting_depth

_PAIRS_PER_CHUNK = 1 << 20
_FIRST_DEPTH = 64
_DEPTH_GROWTH = 4


class Hybrid(Scorer):
    """Sums scorers, each divided by its best score for the query in the whole index, whatever the filters.

    Parameters
    ----------
    scorers : list of scorers
        On one index.
    weights : list of float, optional
        One for each scorer. By default, 1.
    depth : int, optional
        Search no further than each scorer's top `depth`, or top `k` if that is more, and so perhaps miss a document. By
        default, `search` goes as deep as the true top `k` needs.

    Examples
    --------
    >>> from fts_batch import BM25F, Index, TfIdf
    >>> index = Index.build(pd.DataFrame({"text": ["red oak", "red elm"]}), ["text"])
    >>> Hybrid([BM25F(index), TfIdf(index)]).search("oak").score.tolist()
    [2.0]
    """

    def __init__(
        self, scorers: Sequence[Scorer], *, weights: Sequence[float] | None = None, depth: int | None = None
    ) -> None:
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
        self._depth = None if depth is None else check_integer("depth", depth)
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
        self._max_depth = scorer.params["depth"]
        self.finds_true_top = self._max_depth is None and all(each.prepared.finds_true_top for each in self._summands)

    def score(self, rows: BatchRows, docs: Array) -> Array:
        return self._weighted_sum(rows, lambda prepared: prepared.score(rows, docs))

    def top(self, search: Search) -> Hits:
        n_docs = max(self.scorer.index.stats.n_docs, 1)
        k = min(search.k, n_docs)

        def attempt(queries: Array, depth: int) -> tuple[Hits, Array]:
            first_pass = search.part(queries)._replace(k=min(depth, n_docs), min_score=None)
            lists = self._lists(first_pass)
            keys = _union(lists)
            best = self._best_of(first_pass, keys, k)
            if self._max_depth is not None or depth >= n_docs:
                return best, np.full(len(queries), -np.inf)
            bounds = self._unseen_bounds(first_pass, lists)
            return best, np.where((bounds == 0) & _wins_ties_at_zero(best, keys, k), -np.inf, bounds)

        first_depth = 4 * k + _FIRST_DEPTH if self._max_depth is None else max(self._max_depth, k)
        first_depth = min(first_depth, n_docs)
        return deepened(attempt, len(search.rows), k, first_depth, search.min_score, _PAIRS_PER_CHUNK, _DEPTH_GROWTH)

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

    def _lists(self, search: Search) -> list[Hits]:
        """Each scorer's own hits. With no filter, these also tell its best scores, which spares a search."""
        lists = [summand.prepared.top(search) for summand in self._summands]
        for summand, hits in zip(self._summands, lists, strict=True):
            if summand.prepared.finds_true_top and not search.is_filtered:
                summand.best_scores[self.batch.codes[search.rows]] = kth_scores(hits, 1)
        return lists

    def _best_of(self, search: Search, keys: Array, k: int) -> Hits:
        """Score the pairs that some scorer found in `search`, and keep the best `k`."""
        queries, docs = split_keys(keys)
        # One scorer may find a document in which another sees a forbidden word.
        holds_words = self.word_test(search)
        if holds_words is not None and (self.batch.syntax is not None or self._reads_words_differently):
            is_kept = holds_words(queries, docs)
            queries, docs = queries[is_kept], docs[is_kept]
        rows = search.rows
        return best_of(queries, docs, self.score(rows[queries], docs), len(rows), k, self.scorer.n_jobs)

    def _unseen_bounds(self, search: Search, lists: list[Hits]) -> Array:
        """For each query, the most that a hit can score if it is in none of the `lists` that `search` gave."""
        if not (search.checks_words and self._reads_words_differently):
            return self._threshold(search, lists, lists)
        # A hit may lack the words as one scorer reads them, and still get a high score from it. So the scorers are
        # bounded by lists that ask for no words, and the documents that only those lists have are scored.
        wider_lists = self._lists(search._replace(checks_words=False))
        strays = np.setdiff1d(_union(wider_lists), _union(lists), assume_unique=True)
        threshold = self._threshold(search, lists, wider_lists)
        best_strays = kth_scores(self._best_of(search, strays, 1), 1)
        return np.where(threshold > -np.inf, np.maximum(threshold, best_strays), -np.inf)

    def _threshold(self, search: Search, lists: list[Hits], wider_lists: list[Hits]) -> Array:
        """The most that a hit outside all these lists can score, or minus infinity if there is no such hit.

        It must lie past the end of one of `lists`. Each other scorer either has it past the end of its wider list, or
        does not find it. No scorer gives more than 0 to a document that it does not find.
        """
        codes = self.batch.codes[search.rows]
        factors = np.array([self._factors(summand, codes) for summand in self._summands])
        last_scores = np.array([kth_scores(hits, search.k) for hits in lists])
        ceilings = np.array([kth_scores(hits, search.k) for hits in wider_lists]).clip(min=0)
        has_more = last_scores > -np.inf
        shortfalls = np.multiply(factors, ceilings - last_scores, out=np.full(factors.shape, np.inf), where=has_more)
        return (factors * ceilings).sum(axis=0) - shortfalls.min(axis=0)

    @cached_property
    def _reads_words_differently(self) -> bool:
        return len(_readings(self.scorer)) > 1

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


def _union(lists: list[Hits]) -> Array:
    """The sorted keys of the pairs that are in any of the lists."""
    return sorted_unique(np.concatenate([pair_keys(row_numbers(hits.indptr), hits.docs) for hits in lists]))


def _wins_ties_at_zero(best: Hits, keys: Array, k: int) -> Array:
    """For each query, whether its k-th hit scores 0 and every earlier document is among the scored `keys`.

    A query's vector may be all zeros. Every document then ties, and this spares scoring them all.
    """
    wins = kth_scores(best, k) == 0
    queries = np.flatnonzero(wins)
    docs = best.docs[best.indptr[queries] + k - 1]
    firsts = np.searchsorted(keys, pair_keys(queries, np.zeros_like(docs)))
    wins[queries] = np.searchsorted(keys, pair_keys(queries, docs)) - firsts == docs
    return wins


def _readings(scorer: Scorer) -> set[tuple[Any, ...]]:
    """The ways in which a scorer and those inside it look for a query's words: by index, fields and use of pieces."""
    if isinstance(scorer, LexicalScorer):
        fields = frozenset(field for field, weight in scorer.weighting.weights.items() if weight)
        return {(scorer.index.reader, fields, scorer.weighting.weight_of_piece > 0)}
    parts = scorer.scorers if isinstance(scorer, Hybrid) else scorer.params.values()
    of_parts = {reading for part in parts if isinstance(part, Scorer) for reading in _readings(part)}
    return of_parts or {(scorer.index.reader, frozenset(scorer.index.fields), True)}
