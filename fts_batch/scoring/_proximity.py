"""Sequential dependence (Metzler and Croft, 2005) on BM25F. For each pair p of neighbouring query words::

score = bm25f + sum over p of  idf(p) * (ordered * saturate(tf~ in order) + unordered * saturate(tf~ in a window))

A pair's tf~ is summed over the fields as a term's is, and its idf is that of its rarer word.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fts_batch._arrays import Hits, Rows, best_of, deepened, last_scores, ranks, row_numbers, row_sums
from fts_batch._engine import Nearness, Slots, chains_of, measure_nearness, new_nearness, prefetch_sequence, slots_of
from fts_batch._runtime import Array, even_chunks, in_threads, kernel, number, whole_number
from fts_batch._tables import Scorer, Search, Texts, column, distinct_queries, in_order, query_array, takes_tables
from fts_batch.index import Sequences
from fts_batch.scoring._bm25f import BM25F, Curve, checked_bm25f, saturate

_PAIRS_PER_CHUNK = 1 << 13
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

    def __init__(self, bm25: BM25F, *, ordered: float = 0.1, unordered: float = 0.05, window: int = 8) -> None:
        self.bm25, self.index, self.n_jobs, self.dtype = checked_bm25f(bm25), bm25.index, bm25.n_jobs, bm25.dtype
        self.index.reader.require_positions("Proximity")
        weights = number("ordered", ordered), number("unordered", unordered)
        self._formula = _Formula(*weights, min(whole_number("window", window, 2), 2**31), bm25.weighting.curve)

    @property
    def params(self) -> dict[str, Any]:
        """Such that ``Proximity(**params)`` scores alike."""
        return {"bm25": self.bm25} | {name: getattr(self._formula, name) for name in ("ordered", "unordered", "window")}

    @takes_tables
    def score_texts(self, frame: pd.DataFrame, *, query: str = "query") -> pd.Series:
        """As `BM25F.score_texts`."""
        docs, bm25 = self.bm25.on_texts(frame, positions=True)
        params: dict[str, Any] = self.params | {"bm25": bm25}
        scores = Proximity(**params).score_rows(column(frame, query, "frame", "query="), docs, frame)
        return pd.Series(scores, frame.index, name="score", copy=False)

    def score_rows(self, queries: pd.Series, docs: Array, pairs: pd.DataFrame) -> Array:
        codes, texts = distinct_queries(queries, self.n_jobs)
        scores = self.bm25.matrix.score(self.bm25.vectors(self.bm25.batch(texts, queries.name)), codes, docs)
        return self._with_bonus(scores, *self._slots(texts), codes, docs)

    def top_rows(self, search: Search) -> Hits:
        """Exact: BM25F's list is deepened until its last score, with the largest bonus, is under the k-th best."""
        slots, idf = self._slots(query_array(search.queries))
        (ordered, unordered, _, curve), boosts = self._formula, self.bm25.boosts
        largest = (
            (ordered + unordered) * (curve.k1 + 1 + curve.bonus) * (1 if boosts is None else boosts.max(initial=0))
        )
        most_added = largest * row_sums(Rows(slots.indptr, idf, idf))
        k = min(search.k, len(self.index))

        def attempt(rows: Array, depth: int) -> tuple[Hits, Array]:
            hits = self.bm25.top_rows(search.part(rows)._replace(k=depth, min_score=None))
            owners = row_numbers(hits.indptr)
            scores = self._with_bonus(hits.scores, slots, idf, rows[owners], hits.docs)
            return best_of(owners, hits.docs, scores, len(rows), k), last_scores(hits, depth) + most_added[rows]

        return deepened(attempt, len(search.qids), k, search.min_score, _PAIRS_AT_ONCE)

    def _slots(self, texts: Texts) -> tuple[Slots, Array]:
        """The queries' slots, and the idf of each one's pair: 0 for a query's first, which has none."""
        slots, lexicon, terms = slots_of(chains_of(in_order(texts, "Proximity"), self.index.reader), self.index.reader)
        own = np.zeros(len(slots.gaps))
        rarity = self.bm25.weighting.rarity(self.index.stats.terms.table.find(terms), self.index.stats)
        np.maximum.at(own, row_numbers(lexicon.indptr), rarity[lexicon.terms])
        return slots, np.maximum(own, np.roll(own, 1)) * (ranks(slots.indptr) > 1)

    def _with_bonus(self, scores: Array, slots: Slots, idf: Array, queries: Array, docs: Array) -> Array:
        reader, weighting, boosts = self.index.reader, self.bm25.weighting, self.bm25.boosts
        result, (text, _) = scores.copy(), reader.sequences

        def add(chunk: slice) -> None:
            pairs = chunk.start + np.flatnonzero(scores[chunk] > 0)
            own, bonus = docs[pairs].astype(np.int64), np.empty(len(pairs))
            norms = np.array(
                [weighting.field_norm(name, reader.lengths[name][own], reader.stats) for name in reader.lengths]
            )
            weights = np.array([[weighting.weights[name]] for name in reader.lengths])
            scales, near = np.divide(weights, norms, out=np.zeros_like(norms), where=norms > 0), new_nearness(slots)
            tf = np.empty((2, len(near.last)))
            _bonus(slots, idf, text, self._formula, queries[pairs].astype(np.int64), own, scales, near, tf, bonus)
            result[pairs] += bonus if boosts is None else bonus * boosts[own]

        in_threads(add, even_chunks(len(docs), _PAIRS_PER_CHUNK), self.n_jobs, self.bm25.progress, "Proximity")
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
