"""Pseudo-relevance feedback by RM3 (Abdul-Jaleel et al., TREC 2004)."""

import numpy as np
import pandas as pd
from scipy import sparse

from fts_batch._checks import number, whole_number
from fts_batch._columns import texts_of
from fts_batch._ids import Ids
from fts_batch._jit import Array
from fts_batch._runs import Filters, Hits, best_of, no_filters
from fts_batch._scorer import Scorer
from fts_batch._sparse import Rows, csr, row_numbers
from fts_batch._threads import even_chunks
from fts_batch.index._contents import summed
from fts_batch.scoring._bm25f import BM25F, checked_bm25f
from fts_batch.scoring._matching import ANY_MATCH
from fts_batch.scoring._pairs import score_pairs
from fts_batch.scoring._search import most_hits
from fts_batch.scoring._weights import term_idf

_FEEDBACK_DOCS_PER_CHUNK = 1 << 14


class RM3(Scorer):
    """A scorer that adds to each query the words of its best documents.

    In `search`, the filters apply to the results, and not to the documents that it learns from.

    Parameters
    ----------
    bm25 : BM25F
    n_docs : int
        The number of top documents to learn from, each in proportion to its score.
    n_terms : int
        The number of terms to add. They are picked by probability times idf, so no stop list is needed, and
        weighted by probability.
    query_weight : float
        The share of the weight, from 0 to 1, that stays with the query's own terms.
    """

    def __init__(self, bm25: BM25F, *, n_docs: int = 10, n_terms: int = 10, query_weight: float = 0.5) -> None:
        self._bm25, self.index, self._n_jobs = checked_bm25f(bm25), bm25.index, bm25._n_jobs
        self._n_docs, self._n_terms = whole_number("n_docs", n_docs), whole_number("n_terms", n_terms)
        self._query_weight = number("query_weight", query_weight, high=1)

    def _scores(self, queries: pd.Series, docs: Array, pairs: pd.DataFrame) -> Array:
        bm25, (codes, analysed) = self._bm25, self._bm25._analyse_rows(queries)
        return score_pairs(self._expanded(analysed.vectors), bm25._weights, codes, docs, self._n_jobs, bm25._progress)

    def _best(self, qids: Ids, texts: pd.Series, k: int, filters: Filters) -> Hits:
        vectors = self._bm25._analyse(texts_of(texts), texts.name).vectors
        return self._bm25._hits(self._expanded(vectors), qids, k, filters)

    def _expanded(self, vectors: Rows) -> Rows:
        """The new query vectors, with their terms in the order that the kernels need."""
        doc_freq, share = self.index.stats._doc_freq, self._query_weight
        original = csr(vectors, len(doc_freq))
        chunks = even_chunks(original.shape[0], max(_FEEDBACK_DOCS_PER_CHUNK // self._n_docs, 1))
        feedback = [self._feedback(original[rows]) for rows in chunks]
        mixed = (share * _shares(original) + (1 - share) * sparse.vstack(feedback, "csr")).astype(original.dtype)
        mixed.eliminate_zeros()
        order = np.lexsort((mixed.indices, doc_freq[mixed.indices], row_numbers(mixed.indptr)))
        return Rows(mixed.indptr.astype(np.int64), mixed.indices[order].astype(np.int32), mixed.data[order])

    def _feedback(self, queries: sparse.csr_array) -> sparse.csr_array:
        bm25, (n_queries, n_terms) = self._bm25, queries.shape
        vectors = Rows(queries.indptr.astype(np.int64), queries.indices, queries.data)
        limits = most_hits(vectors, bm25._postings, self._n_docs)
        hits = bm25._search(vectors, limits, no_filters(n_queries), ANY_MATCH, ranked=True)
        counts = summed(self.index.counts(field)[hits.docs] * own for field, own in bm25._parameters.weights.items())
        doc_weights = csr(Rows(hits.indptr, np.arange(len(hits.docs)), hits.scores), len(hits.docs))
        model = _shares(doc_weights) @ _shares(counts)
        idf = term_idf(self.index, "lucene")
        best = best_of(
            row_numbers(model.indptr), model.indices, model.data * idf[model.indices], n_queries, self._n_terms
        )
        return _shares(csr(Rows(best.indptr, best.docs, best.scores / idf[best.docs]), n_terms))


def _shares(matrix: sparse.csr_array) -> sparse.csr_array:
    """Each row divided by its sum."""
    rows: Array = row_numbers(matrix.indptr)
    totals = np.bincount(rows, matrix.data, matrix.shape[0])
    return csr(Rows(matrix.indptr, matrix.indices, matrix.data / totals[rows]), matrix.shape[1])
