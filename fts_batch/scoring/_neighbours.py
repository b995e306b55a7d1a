"""Scores that are smoothed over similar documents::

score(q, d) = (1 - weight) * s(q, d)  +  weight * sum over neighbours e of cos(d, e) * s(q, e) / sum of cos(d, e)
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fts_batch._arrays import (
    DuplicateRows,
    Hits,
    Rows,
    SortedLists,
    best_of,
    csr,
    deepened,
    doc_lists,
    factorize_rows,
    join_hits,
    kth_scores,
    offsets_of,
    pair_keys,
    ranks,
    row_entries,
    row_numbers,
    row_sums,
    rows_of,
    slice_rows,
)
from fts_batch._engine import Search, Vectors, top_k
from fts_batch._queries import BatchRows, QueryBatch
from fts_batch._runtime import (
    Array,
    cached_property,
    check_integer,
    check_number,
    even_chunks,
    parallel_map,
    require_memory,
)
from fts_batch.index import Index, subindex
from fts_batch.scoring._scorer import Prepared, Scorer, checked_scorer
from fts_batch.scoring._spec import StaleError, nesting_depth
from fts_batch.scoring._tfidf import TfIdf

_PAIRS_PER_CHUNK = 1 << 20
# A document's neighbours are sought through at most this many of its terms, and about this many postings.
_PROBE_TERMS = 25
_PROBE_POSTINGS = 1 << 14
_CANDIDATES_PER_NEIGHBOUR = 10
_CANDIDATES_PER_CHUNK = 1 << 16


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
        self.scorer = checked_scorer("scorer", scorer)
        self.index = scorer.index
        self.n_jobs = scorer.n_jobs
        self.dtype = scorer.dtype
        self._n = check_integer("n", n)
        self._weight = check_number("weight", weight, high=1)
        self.nesting = nesting_depth([scorer], levels=2)
        if worked_out is not None:
            graph = csr(Rows(**worked_out), len(self.index))
            graph.check_format(full_check=True)
            if graph.shape[0] != len(self.index):
                raise StaleError("The graph of neighbours was made for another index.")
            self._shared_graph(lambda: graph)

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
        return _Prepared(self, batch, lambda: self._mixing, lambda: self._reverse_mixing)

    @property
    def _graph(self) -> sparse.csr_array:
        return self._shared_graph(lambda: neighbour_graph(self.index, self._n, self.n_jobs, progress=None))

    def _shared_graph(self, make: Callable[[], sparse.csr_array]) -> sparse.csr_array:
        """All the scorers on one index share its graph for each n."""
        return self.index.reader.cached(("neighbour graph", self._n), make)

    @cached_property
    def _mixing(self) -> sparse.csr_array:
        """The share of its score that each document takes from each neighbour, and from itself. Rows sum to 1."""
        cosines = rows_of(self._graph)
        sums = row_sums(cosines)
        n_docs = len(sums)
        shares = self._weight * cosines.data.astype(np.float64) / sums[row_numbers(cosines.indptr)]
        diagonal = Rows(np.arange(n_docs + 1), np.arange(n_docs), 1 - self._weight * (sums > 0))
        return csr(cosines._replace(data=shares), n_docs) + csr(diagonal, n_docs)

    @cached_property
    def _reverse_mixing(self) -> sparse.csr_array:
        return self._mixing.T.tocsr()


class _Prepared(Prepared[Neighbours]):
    """The matrices come from functions, so that a call that needs neither does not wait for the graph."""

    def __init__(
        self,
        scorer: Neighbours,
        batch: QueryBatch,
        mixing: Callable[[], sparse.csr_array],
        reverse_mixing: Callable[[], sparse.csr_array],
    ) -> None:
        super().__init__(scorer, batch)
        self._inner = batch.prepared(scorer.scorer)
        self.finds_true_top = self._inner.finds_true_top
        self._mixing = mixing
        self._reverse_mixing = reverse_mixing
        self._pairs_at_once = max(_PAIRS_PER_CHUNK // (scorer.params["n"] + 1), 1)

    def score(self, rows: BatchRows, docs: Array) -> Array:
        rows = self.batch.numbers(rows)
        result = np.full(len(docs), np.nan, self.scorer.dtype)
        for chunk in even_chunks(len(docs), self._pairs_at_once):
            known = chunk.start + np.flatnonzero(docs[chunk] >= 0)
            pairs, _, scores, shares = self._contributions(rows[known], docs[known])
            result[known] = np.bincount(pairs, scores * shares, len(known))
        return result

    def top(self, search: Search) -> Hits:
        """The hits are the documents that draw on a hit of the inner scorer.

        A weighted mean never exceeds its largest part. So one that the inner list has not reached scores no more than
        the end of that list, or than 0, which is the most that a scorer gives to a document that it does not find.
        """
        k = min(search.k, len(self.scorer.index))
        self.batch.require_room(k * len(search.rows), self.scorer.ids)
        search = search._replace(k=k)
        if search.has_few_candidates():
            return self._best_candidates(search, None)

        def attempt(queries: Array, depth: int) -> tuple[Hits, Array]:
            hits = self._inner.top(Search(search.rows[queries], depth))
            reverse = self._reverse_mixing()
            sources, entries = row_entries(reverse.indptr, hits.docs)
            reached = doc_lists(row_numbers(hits.indptr)[sources], reverse.indices[entries], len(queries))
            last_scores = kth_scores(hits, depth)
            unseen_bounds = np.where(last_scores > -np.inf, last_scores.clip(min=0), -np.inf)
            return self._best_candidates(search.part(queries), reached), unseen_bounds

        return deepened(attempt, len(search.rows), k, 4 * k + 32, search.min_score, self._pairs_at_once)

    def verdicts(self, rows: BatchRows, docs: Array) -> Array:
        return self._inner.verdicts(rows, docs)

    def score_texts(self) -> Array:
        raise TypeError(
            "Neighbours scores only indexed documents, since other text has no neighbours. "
            "Add the text to the index, and use score."
        )

    def explain(self, docs: Array) -> pd.DataFrame:
        require_memory(len(docs) * (self.scorer.params["n"] + 1) * 100, "This explanation", "Pass fewer pairs.")
        pairs, neighbours, scores, shares = self._contributions(np.arange(len(docs)), docs)
        columns = {"neighbour": self.scorer.ids.take(neighbours).array, "value": scores, "weight": shares}
        return pd.DataFrame(columns | {"contribution": scores * shares}, pairs)

    def _best_candidates(self, search: Search, reached: SortedLists | None) -> Hits:
        """The best of the documents that the inner scorer has `reached`, or else of those that the filters list."""
        holds_words = self.word_test(search)

        def score(queries: Array, docs: Array) -> tuple[Array, Array]:
            scores = self.score(search.rows[queries], docs)
            is_hit = (scores != 0) & (holds_words is None or holds_words(queries, docs))
            if reached is None:  # A scorer may give a score to a document that it does not find, as for an empty query.
                is_hit[is_hit] = self._draws_on_a_hit(search.rows[queries[is_hit]], docs[is_hit])
            return scores, is_hit

        return search.best_candidates(score, reached)

    def _draws_on_a_hit(self, rows: Array, docs: Array) -> Array:
        """For each pair, whether the inner scorer finds any of the documents whose scores it mixes."""
        if not len(docs):
            return np.zeros(0, bool)
        mixing = self._mixing()
        pairs, entries = row_entries(mixing.indptr, docs)
        sources = doc_lists(rows[pairs], mixing.indices[entries], len(self.batch))
        asked = np.unique(rows)
        hits = self._inner.top(Search(asked, int(np.diff(sources.indptr).max()), included=sources))
        found = pair_keys(asked[row_numbers(hits.indptr)], hits.docs)
        is_found = np.isin(pair_keys(rows[pairs], mixing.indices[entries]), found)
        return np.bincount(pairs[is_found], minlength=len(docs)) > 0

    def _contributions(self, rows: Array, docs: Array) -> tuple[Array, Array, Array, Array]:
        """For each document that a pair draws on, its own too: the pair, that document, its score and its share."""
        mixing = self._mixing()
        pairs, entries = row_entries(mixing.indptr, docs)
        neighbours = mixing.indices[entries].astype(docs.dtype)
        return pairs, neighbours, self._inner.score(rows[pairs], neighbours), mixing.data[entries]


def neighbour_graph(index: Index, n: int, n_jobs: int | None, progress: bool | None) -> sparse.csr_array:
    """Each document's tf-idf cosines with its `n` nearest, of shape (n_docs, n_docs).

    Only distinct documents are searched for. A copy's neighbours are the other copies, and the original's.
    """
    n = min(n, len(index))
    copies = DuplicateRows(factorize_rows(rows_of(index.reader.all_fields)))
    of_distinct = _nearest(subindex(index, copies.firsts), n, n_jobs, progress)
    hits = copies.expanded(of_distinct, n + 1).part(copies.codes)
    hits = hits.where(hits.docs != row_numbers(hits.indptr))
    hits = hits.where(ranks(hits.indptr) <= n)
    return csr(Rows(*hits), len(index)).sorted_indices()


def _nearest(index: Index, n: int, n_jobs: int | None, progress: bool | None) -> Hits:
    """Each document itself, and `n` others.

    Candidates come from a few short posting lists, which keeps the work far below all pairs. Their cosines are exact.
    """
    matrix = TfIdf(index, sublinear=True, n_jobs=1, progress=False).matrix
    all_rows = matrix.weights.all_rows(n_jobs)
    n_candidates = _CANDIDATES_PER_NEIGHBOUR * n + 1

    def nearest(chunk: slice) -> Hits:
        rows = slice_rows(all_rows, chunk)
        n_rows = chunk.stop - chunk.start
        scales = np.zeros(n_rows, matrix.dtype)
        probes = Vectors(_probe_terms(rows, matrix.weights.doc_freq), scales)
        hits = top_k(matrix, probes, Search(np.arange(n_rows), n_candidates))
        # The probes may miss the document itself, so it is taken out of the candidates and added to all.
        owners = row_numbers(hits.indptr)
        is_other = hits.docs != owners + chunk.start
        with_terms = np.flatnonzero(np.diff(rows.indptr))
        owners = np.append(owners[is_other], with_terms)
        docs = np.append(hits.docs[is_other], with_terms + chunk.start)
        return best_of(owners, docs, matrix.score(Vectors(rows, scales), owners, docs), n_rows, n + 1)

    chunks = even_chunks(len(index), max(_CANDIDATES_PER_CHUNK // n_candidates, 1))
    return join_hits(parallel_map(nearest, chunks, n_jobs, progress, "Finding neighbours"))


def _probe_terms(docs: Rows, doc_freq: Array) -> Rows:
    """Of each document's heaviest terms that others hold too, the rarest, until they have `_PROBE_POSTINGS`."""
    is_shared = doc_freq[docs.indices] > 1
    n_docs = len(docs.indptr) - 1
    shared_owners = row_numbers(docs.indptr)[is_shared]
    indptr, terms, weights = best_of(shared_owners, docs.indices[is_shared], docs.data[is_shared], n_docs, _PROBE_TERMS)
    owners = row_numbers(indptr)
    rarest_first = np.lexsort((doc_freq[terms], owners))
    postings_before = offsets_of(doc_freq[terms[rarest_first]])
    is_kept = postings_before[:-1] - postings_before[indptr[owners]] < _PROBE_POSTINGS
    kept = rarest_first[is_kept]
    return Rows(offsets_of(is_kept)[indptr], terms[kept], weights[kept])
