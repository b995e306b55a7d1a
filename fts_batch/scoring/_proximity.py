"""Sequential dependence (Metzler and Croft, 2005) on BM25F. For each pair p of neighbouring query words::

score = bm25f + sum over p of  idf(p) * (ordered * saturate(tf~ in order) + unordered * saturate(tf~ in a window))

A pair's tf~ is summed over the fields as a term's is, and its idf is that of its rarer word.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fts_batch._arrays import Hits, Rows, best_of, deepened, last_scores, offsets_of, ranks, row_numbers, row_sums
from fts_batch._engine import Nearness, Slots, measure_nearness, new_nearness, prefetch_sequence
from fts_batch._queries import EVERY_ROW, BatchRows, QueryBatch, Search, chains_of, slots_of, with_order
from fts_batch._runtime import Array, in_threads, kernel, number, whole_number
from fts_batch.index import Sequences
from fts_batch.scoring._bm25f import BM25F, Curve, checked_bm25f, curve_of, saturate
from fts_batch.scoring._lexical import on_texts
from fts_batch.scoring._prepared import Prepared
from fts_batch.scoring._scorer import Scorer, shares

_PAIRS_AT_ONCE = 1 << 22


class _Formula(NamedTuple):
    ordered: float
    unordered: float
    window: int
    curve: Curve


class Proximity(Scorer):
    """Adds to BM25F a bonus for query words that stand together. The index needs ``positions=True``.

    Parameters
    ----------
    bm25 : BM25F
    ordered : float
        The weight of two neighbouring query words that stand as they do in the query.
    unordered : float
        The weight of two that stand in either order within `window` words.
    window : int

    Examples
    --------
    >>> from fts_batch import Index
    >>> docs = pd.DataFrame({"text": ["food for a dog", "a good dog food"]})
    >>> Proximity(BM25F(Index.build(docs, ["text"], positions=True))).search("dog food").docno.tolist()
    [1, 0]
    """

    nesting = 2

    def __init__(self, bm25: BM25F, *, ordered: float = 0.1, unordered: float = 0.05, window: int = 8) -> None:
        self.bm25, self.index, self.n_jobs, self.dtype = checked_bm25f(bm25), bm25.index, bm25.n_jobs, bm25.dtype
        self.index.reader.require_positions("Proximity")
        weights = number("ordered", ordered), number("unordered", unordered)
        self._sizes = *weights, min(whole_number("window", window, 2), 2**31)

    @property
    def params(self) -> dict[str, Any]:
        return {"bm25": self.bm25, **dict(zip(("ordered", "unordered", "window"), self._sizes, strict=True))}

    def prepare(self, batch: QueryBatch) -> "_Prepared":
        return _Prepared(self, batch, _Formula(*self._sizes, curve_of(self.bm25)))


class _Prepared(Prepared[Proximity]):
    is_exact = True

    def __init__(self, scorer: Proximity, batch: QueryBatch, formula: _Formula) -> None:
        super().__init__(scorer, batch)
        self._bm25, self._formula, reader = batch.prepared(scorer.bm25), formula, scorer.index.reader
        self._slots, lexicon, terms = slots_of(chains_of(with_order(batch.texts, "Proximity"), reader), reader)
        term_statistic, of_slots = scorer.bm25.core.weighting.term_statistic, np.zeros(len(self._slots.gaps))
        of_terms = term_statistic(reader.stats.terms.table.find(terms), reader.stats)
        np.maximum.at(of_slots, row_numbers(lexicon.indptr), of_terms[lexicon.terms])
        # Of the pair that each slot ends. A query's first ends none.
        self._idf = np.maximum(of_slots, np.roll(of_slots, 1)) * (ranks(self._slots.indptr) > 1)
        # Whether every word that fills one of a query's slots also counts as that slot's one term.
        rules = reader.analyzer
        drops_words = rules.stopwords or rules.ngrams or rules.min_length > 1 or not rules.numbers
        is_odd = (np.diff(lexicon.indptr) != 1) | (np.diff(self._slots.keys.indptr) != 1) | bool(drops_words)
        self._is_counted = np.diff(offsets_of(is_odd)[self._slots.indptr]) == 0
        if (syntax := batch.syntax) is not None:
            self._is_counted &= np.diff(offsets_of(~syntax.count_in_full())[syntax.indptr]) == 0

    def score(self, rows: BatchRows, docs: Array) -> Array:
        return self._with_bonus(self._bm25.score(rows, docs), self.batch.codes[rows], docs)

    def top(self, search: Search) -> Hits:
        """Exact: BM25F's list is deepened until its last score, with the largest bonus, is under the k-th best."""
        k = min(search.k, len(self.scorer.index))

        def attempt(some: Array, depth: int) -> tuple[Hits, Array]:
            hits = self._bm25.top(Search(search.rows[some], depth, search.is_filtered))
            codes = self.batch.codes[search.rows[some]]
            unseen = self.ceiling(last_scores(hits, depth), codes)
            if depth > (head := 8 * k + 64):  # The head sets a bar, which most of the others can be seen to miss.
                owners, bars = (
                    row_numbers(hits.indptr),
                    last_scores(best(hits.where(ranks(hits.indptr) <= head), codes), k),
                )
                hits = hits.where(self.ceiling(hits.scores, codes[owners], hits.docs) * (1 + 1e-6) >= bars[owners])
            return best(hits, codes), unseen

        def best(hits: Hits, codes: Array) -> Hits:
            owners = row_numbers(hits.indptr)
            return best_of(owners, hits.docs, self._with_bonus(hits.scores, codes[owners], hits.docs), len(codes), k)

        return deepened(attempt, len(search.rows), k, 4 * k + 32, search.min_score, _PAIRS_AT_ONCE)

    def ceiling(self, plain: Array, queries: Array, docs: Array | None = None) -> Array:
        """The most that a document, or each of `docs`, can score for each query, if its BM25F score is `plain` or less.

        No pair adds more than the curve's top. And a word is the rarer one of two pairs at most, each of which stands
        in order once, and in a window `window` times, for each time that the word occurs. As the curve is concave,
        that bounds the bonus by a multiple of the word's own part of `plain`. In a short document one occurrence is
        already well up the curve, so the multiple is smaller.
        """
        (ordered, unordered, window, curve), core = self._formula, self.scorer.bm25.core
        top, multiple = curve.k1 + 1 + curve.bonus, float(window)
        if docs is not None:
            scales = self._scales(docs)
            multiple = np.minimum(window, top / saturate(scales.min(axis=0, where=scales > 0, initial=1e9), curve))
        most = row_sums(Rows(self._slots.indptr, self._idf, self._idf))[queries] * top
        most *= 1 if core.boosts is None else core.boosts.max(initial=0)
        words = np.where(self._is_counted[queries], 2 * np.maximum(plain, 0) / core.weighting.piece_count**2, np.inf)
        return plain + ordered * np.minimum(most, words) + unordered * np.minimum(most, multiple * words)

    def _scales(self, docs: Array) -> Array:
        """What a count in each field adds to tf~, of shape (n_fields, n_docs)."""
        reader, weighting = self.scorer.index.reader, self.scorer.bm25.core.weighting
        norms = np.array(
            [weighting.field_norm(name, each[docs], reader.stats) for name, each in reader.lengths.items()]
        )
        weights = np.array([[weighting.weights[name]] for name in reader.lengths])
        return np.divide(weights, norms, out=np.zeros_like(norms), where=norms > 0)

    def verdicts(self, rows: BatchRows, docs: Array) -> Array:
        return self._bm25.verdicts(rows, docs)

    def count(self, search: Search) -> Hits:
        return self._bm25.count(search) if search.min_score is None else super().count(search)

    def score_texts(self) -> Array:
        docs, bm25 = on_texts(self.scorer.bm25, self.batch.table, positions=True)
        return self.scorer.replace(bm25=bm25).prepare(self.batch).score(EVERY_ROW, docs)

    def explain(self, docs: Array) -> pd.DataFrame:
        plain = self._bm25.score(EVERY_ROW, docs)
        bonus = self._with_bonus(plain, self.batch.codes, docs) - plain
        return shares([{"scorer": "BM25F", "contribution": plain}, {"scorer": "Proximity", "contribution": bonus}])

    def _with_bonus(self, scores: Array, queries: Array, docs: Array) -> Array:
        bm25, reader, slots = self.scorer.bm25, self.scorer.index.reader, self._slots
        result, (text, _), boosts = scores.copy(), reader.sequences, bm25.core.boosts

        def add(chunk: slice) -> None:
            pairs = chunk.start + np.flatnonzero(scores[chunk] > 0)
            asked, met, bonus = queries[pairs].astype(np.int64), docs[pairs].astype(np.int64), np.empty(len(pairs))
            scales, near = self._scales(met), new_nearness(slots)
            _bonus(
                slots, self._idf, text, self._formula, asked, met, scales, near, np.empty((2, len(near.last))), bonus
            )
            result[pairs] += bonus if boosts is None else bonus * boosts[met]

        in_threads(add, reader.chunks_by_words(docs), bm25.n_jobs, bm25.progress, "Proximity")
        return result


@kernel
def _bonus(
    slots: Slots,
    idf: Array,
    text: Sequences,
    formula: _Formula,
    queries: Array,
    docs: Array,
    scales: Array,
    scratch: Nearness,
    scratch_tf: Array,
    out: Array,
) -> None:
    """`scales`, of shape (n_fields, n_pairs), is what a count in each field adds to tf~."""
    for pair in range(len(out)):
        first, n_slots = slots.indptr[queries[pair]], slots.indptr[queries[pair] + 1] - slots.indptr[queries[pair]]
        for slot in range(n_slots):
            scratch_tf[0, slot] = scratch_tf[1, slot] = 0
        for field in range(len(scales) if n_slots > 1 else 0):
            prefetch_sequence(text, field * text.n_docs, docs, pair)
            measure_nearness(slots, queries[pair], text, field * text.n_docs + docs[pair], formula.window, scratch)
            for slot in range(n_slots):
                scratch_tf[0, slot] += scales[field, pair] * scratch.ordered[slot]
                scratch_tf[1, slot] += scales[field, pair] * scratch.unordered[slot]
        out[pair] = 0
        for slot in range(n_slots):
            for kind, weight in ((0, formula.ordered), (1, formula.unordered)):
                if scratch_tf[kind, slot] > 0:
                    out[pair] += weight * idf[first + slot] * saturate(scratch_tf[kind, slot], formula.curve)
