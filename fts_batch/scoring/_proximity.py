"""Sequential dependence (Metzler and Croft, 2005) on BM25F. For each pair p of neighbouring query words::

score = bm25f + sum over p of  idf(p) * (ordered * saturate(tf~ in order) + unordered * saturate(tf~ in a window))

A pair's tf~ is summed over the fields as a term's is, and its idf is that of its rarer word.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fts_batch._arrays import Hits, Rows, best_of, deepened, kth_scores, offsets_of, ranks, row_numbers, row_sums
from fts_batch._engine import ProximityCounts, Search, Slots, measure_proximity, new_proximity_counts, prefetch_sequence
from fts_batch._queries import EVERY_ROW, BatchRows, QueryBatch, phrase_automata, proximity_slots, require_word_order
from fts_batch._runtime import Array, check_integer, check_number, kernel, parallel_map
from fts_batch.index import ForwardIndex
from fts_batch.scoring._bm25f import BM25F, Curve, checked_bm25f, curve_of, saturate
from fts_batch.scoring._lexical import on_texts
from fts_batch.scoring._scorer import HITS_AT_ONCE, Prepared, Scorer, explanation_of
from fts_batch.text import thesaurus_of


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
        self.bm25 = checked_bm25f(bm25)
        self.index = bm25.index
        self.n_jobs = bm25.n_jobs
        self.dtype = bm25.dtype
        self.index.reader.require_positions("Proximity")
        self._formula = _Formula(
            ordered=check_number("ordered", ordered),
            unordered=check_number("unordered", unordered),
            window=min(check_integer("window", window, 2), 2**31),
            curve=curve_of(bm25),
        )

    @property
    def params(self) -> dict[str, Any]:
        ordered, unordered, window, _ = self._formula
        return {"bm25": self.bm25, "ordered": ordered, "unordered": unordered, "window": window}

    def prepare(self, batch: QueryBatch) -> "_Prepared":
        return _Prepared(self, batch, self._formula)


class _Prepared(Prepared[Proximity]):
    """A query's words are its slots. Each slot but the first ends one bigram, which is a pair of neighbouring words."""

    finds_true_top = True

    def __init__(self, scorer: Proximity, batch: QueryBatch, formula: _Formula) -> None:
        super().__init__(scorer, batch)
        reader = scorer.index.reader
        self._bm25 = batch.prepared(scorer.bm25)
        self._formula = formula
        self._slots, lexicon, terms = proximity_slots(
            phrase_automata(require_word_order(batch.texts, "Proximity"), reader), reader
        )

        term_idf = scorer.bm25.weighting.term_statistic(reader.stats.terms.table.find(terms), reader.stats)
        if reader.analyzer.synonyms:  # A word with synonyms is as common as the commonest of them.
            sources, targets, _ = thesaurus_of(reader.analyzer).expand(terms)
            target_idf = scorer.bm25.weighting.term_statistic(reader.stats.terms.table.find(targets), reader.stats)
            np.minimum.at(term_idf, sources, target_idf)
        slot_idf = np.zeros(len(self._slots.gaps))
        np.maximum.at(slot_idf, row_numbers(lexicon.indptr), term_idf[lexicon.terms])
        self._bigram_idf = np.maximum(slot_idf, np.roll(slot_idf, 1)) * (ranks(self._slots.indptr) > 1)

        # A query's bonus is bounded by its BM25F score only if each word that fills a slot is that slot's one term,
        # and counts in full.
        analyzer = reader.analyzer
        drops_words = analyzer.drops_words or bool(analyzer.ngrams)
        is_irregular = (np.diff(lexicon.indptr) != 1) | (np.diff(self._slots.keys.indptr) != 1) | drops_words
        self._is_bounded_by_bm25 = np.diff(offsets_of(is_irregular)[self._slots.indptr]) == 0
        query_terms = scorer.bm25.query_terms(batch)
        n_shares = np.diff(offsets_of(query_terms.counts.data % 1 != 0)[query_terms.counts.indptr])
        self._is_bounded_by_bm25 &= (n_shares == 0) & (query_terms.n_members == 0)
        if batch.syntax is not None:
            is_discounted = batch.syntax.is_scored & ((batch.syntax.weights < 1) | query_terms.has_variants)
            self._is_bounded_by_bm25 &= np.diff(offsets_of(is_discounted)[batch.syntax.indptr]) == 0

    def score(self, rows: BatchRows, docs: Array) -> Array:
        return self._with_bonus(self._bm25.score(rows, docs), self.batch.codes[rows], docs)

    def top(self, search: Search) -> Hits:
        """Exact: BM25F's list is deepened until its last score, with the largest bonus, is under the k-th best."""
        k = min(search.k, len(self.scorer.index))
        head_size = 8 * k + 64

        def attempt(queries: Array, depth: int) -> tuple[Hits, Array]:
            hits = self._bm25.top(search.part(queries)._replace(k=depth, min_score=None))
            codes = self.batch.codes[search.rows[queries]]
            unseen_bounds = self.upper_bounds(kth_scores(hits, depth), codes)
            if depth > head_size:  # The head of the list gives a threshold, which most of the rest cannot reach.
                head = hits.where(ranks(hits.indptr) <= head_size)
                thresholds = kth_scores(rescored(head, codes), k)
                owners = row_numbers(hits.indptr)
                bounds = self.upper_bounds(hits.scores, codes[owners], hits.docs)
                hits = hits.where(bounds * (1 + 1e-6) >= thresholds[owners])
            return rescored(hits, codes), unseen_bounds

        def rescored(hits: Hits, codes: Array) -> Hits:
            owners = row_numbers(hits.indptr)
            return best_of(owners, hits.docs, self._with_bonus(hits.scores, codes[owners], hits.docs), len(codes), k)

        return deepened(attempt, len(search.rows), k, 4 * k + 32, search.min_score, HITS_AT_ONCE)

    def upper_bounds(self, plain: Array, queries: Array, docs: Array | None = None) -> Array:
        """The most that any document, or each of `docs`, can score if its BM25F score is at most `plain`.

        There are two bounds. First, no bigram adds more than its idf times the limit of the saturation curve. Second,
        a word is the rarer one of at most two bigrams. For each of its occurrences, a bigram matches at most once in
        order, and `window` times in a window. As the curve is concave, the bonus is at most that multiple of the word's
        own part of `plain`. In a short document one occurrence is already high on the curve, so the multiple is less.
        """
        ordered, unordered, window, curve = self._formula
        bm25 = self.scorer.bm25
        curve_limit = curve.k1 + 1 + curve.bonus
        by_idf = row_sums(Rows(self._slots.indptr, self._bigram_idf, self._bigram_idf))[queries] * curve_limit
        if bm25.boosts is not None:
            by_idf *= bm25.boosts.max(initial=0)
        by_words = 2 * np.maximum(plain, 0) / bm25.weighting.weight_of_piece**2
        by_words = np.where(self._is_bounded_by_bm25[queries], by_words, np.inf)
        multiple = float(window)
        if docs is not None:
            scales = self._scales(docs)
            least_tf = scales.min(axis=0, where=scales > 0, initial=1e9)
            multiple = np.minimum(window, curve_limit / saturate(least_tf, curve))
        return plain + ordered * np.minimum(by_idf, by_words) + unordered * np.minimum(by_idf, multiple * by_words)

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
        return explanation_of(
            [{"scorer": "BM25F", "contribution": plain}, {"scorer": "Proximity", "contribution": bonus}]
        )

    def _scales(self, docs: Array) -> Array:
        """What a count in each field adds to tf~, of shape (n_fields, n_docs)."""
        reader = self.scorer.index.reader
        weighting = self.scorer.bm25.weighting
        fields = reader.fields
        norms = np.array([weighting.field_norm(field, reader.lengths[field][docs], reader.stats) for field in fields])
        weights = np.array([[weighting.weights[field]] for field in fields])
        return np.divide(weights, norms, out=np.zeros_like(norms), where=norms > 0)

    def _with_bonus(self, scores: Array, queries: Array, docs: Array) -> Array:
        bm25 = self.scorer.bm25
        reader = self.scorer.index.reader
        text, _ = reader.forward_index
        result = scores.copy()

        def add_bonus(chunk: slice) -> None:
            pairs = chunk.start + np.flatnonzero(scores[chunk] > 0)
            pair_docs = docs[pairs].astype(np.int64)
            nearness = new_proximity_counts(self._slots)
            bonus = np.empty(len(pairs))
            _bonus(
                self._slots,
                self._bigram_idf,
                text,
                self._formula,
                queries[pairs].astype(np.int64),
                pair_docs,
                self._scales(pair_docs),
                nearness,
                np.empty((2, len(nearness.last))),
                bonus,
            )
            result[pairs] += bonus if bm25.boosts is None else bonus * bm25.boosts[pair_docs]

        parallel_map(add_bonus, reader.chunks_by_words(docs), bm25.n_jobs, bm25.progress, "Proximity")
        return result


@kernel
def _bonus(
    slots: Slots,
    idf: Array,
    text: ForwardIndex,
    formula: _Formula,
    queries: Array,
    docs: Array,
    scales: Array,
    scratch: ProximityCounts,
    scratch_tf: Array,
    out: Array,
) -> None:
    """`scales`, of shape (n_fields, n_pairs), is what a count in each field adds to tf~."""
    ordered_tf, unordered_tf = scratch_tf[0], scratch_tf[1]
    for pair in range(len(out)):
        query = queries[pair]
        first_slot = slots.indptr[query]
        n_slots = slots.indptr[query + 1] - first_slot
        for slot in range(n_slots):
            ordered_tf[slot] = 0
            unordered_tf[slot] = 0
        for field in range(len(scales) if n_slots > 1 else 0):
            prefetch_sequence(text, field * text.n_docs, docs, pair)
            measure_proximity(slots, query, text, field * text.n_docs + docs[pair], formula.window, scratch)
            for slot in range(n_slots):
                ordered_tf[slot] += scales[field, pair] * scratch.ordered[slot]
                unordered_tf[slot] += scales[field, pair] * scratch.unordered[slot]
        out[pair] = 0
        for slot in range(n_slots):
            if ordered_tf[slot] > 0:
                out[pair] += formula.ordered * idf[first_slot + slot] * saturate(ordered_tf[slot], formula.curve)
            if unordered_tf[slot] > 0:
                out[pair] += formula.unordered * idf[first_slot + slot] * saturate(unordered_tf[slot], formula.curve)
