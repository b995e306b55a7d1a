"""Pseudo-relevance feedback by RM3 (Abdul-Jaleel et al., TREC 2004)."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from fts_batch._arrays import Hits, Rows, best_of, csr, row_numbers, row_sums, rows_of, summed
from fts_batch._engine import QueryBatch, Vectors
from fts_batch._runtime import Array, even_chunks, number, whole_number
from fts_batch._tables import (
    Queries,
    Scorer,
    Search,
    arrow_series,
    column,
    query_array,
    read_queries,
    takes_tables,
    weighted_terms,
)
from fts_batch.scoring import BM25F, IDF, checked_bm25f

_FEEDBACK_DOCS_PER_CHUNK = 1 << 14


class RM3(Scorer):
    """A scorer that adds to each query the words of its best documents.

    In `search`, the filters apply to the results, and not to the documents that it learns from. `min_match` counts
    the query's own words.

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
        self._bm25, self.index, self.n_jobs = checked_bm25f(bm25), bm25.index, bm25.n_jobs
        self._n_docs, self._n_terms = whole_number("n_docs", n_docs), whole_number("n_terms", n_terms)
        self._query_weight = number("query_weight", query_weight, high=1)

    @property
    def params(self) -> dict[str, Any]:
        """The arguments, such that ``RM3(**params)`` scores alike."""
        return {
            "bm25": self._bm25,
            "n_docs": self._n_docs,
            "n_terms": self._n_terms,
            "query_weight": self._query_weight,
        }

    @takes_tables
    def score_texts(self, frame: pd.DataFrame, *, query: str = "query") -> pd.Series:
        """As `BM25F.score_texts`, with each query expanded from the index."""
        codes, batch = self._bm25.batch_of_rows(column(frame, query, "frame", "query="))
        expanded = frame.copy(deep=False)
        expanded[query] = arrow_series(self._terms(batch).take(codes)).array
        return self._bm25.score_texts(expanded, query=query)

    @takes_tables
    def expand(self, queries: Queries, *, query: str = "query", qid: str = "qid") -> pd.DataFrame:
        """Each query's new terms, heaviest first: query id, ``term`` and ``weight``.

        ``bm25.search`` takes this frame as its queries, and then gives what this scorer's `search` gives, except that
        `min_match` counts the added terms too. A query with no indexed term has no row.
        """
        qids, cells = read_queries(queries, query, qid)
        if qid in ("term", "weight"):
            raise ValueError(f"An expansion has its own column {qid!r}. Give the query ids another name.")
        mixed = self._mixed(self._bm25.batch(query_array(cells), query))
        heaviest = best_of(row_numbers(mixed.indptr), mixed.indices, mixed.data, len(qids), mixed.nnz)
        terms = self.index.reader.vocabulary.take(heaviest.docs).to_pandas()
        return pd.DataFrame({qid: qids.take(row_numbers(heaviest.indptr)), "term": terms, "weight": heaviest.scores})

    def score_rows(self, queries: pd.Series, docs: Array, pairs: pd.DataFrame) -> Array:
        codes, batch = self._bm25.batch_of_rows(queries)
        return self._bm25.matrix.score(self._expanded(batch), codes, docs)

    def top_rows(self, search: Search) -> Hits:
        batch, matching = self._bm25.read(search)
        return self._bm25.top_of(self._expanded(batch), search, matching)

    def _expanded(self, batch: QueryBatch) -> Vectors:
        return self._bm25.vectors(self._bm25.batch(self._terms(batch), "term"))

    def _terms(self, batch: QueryBatch) -> pa.LargeListArray:
        mixed = self._mixed(batch)
        return weighted_terms(mixed.indptr, self.index.reader.vocabulary.take(mixed.indices), mixed.data)

    def _mixed(self, batch: QueryBatch) -> sparse.csr_array:
        """Queries x the index's terms: the new weights."""
        vectors, share = self._bm25.vectors(batch), self._query_weight
        original = csr(vectors.terms, len(self.index.reader.vocabulary))
        chunks = even_chunks(len(batch), max(_FEEDBACK_DOCS_PER_CHUNK // self._n_docs, 1))
        feedback = sparse.vstack([self._feedback(vectors.part(queries)) for queries in chunks], "csr")
        mixed = (share * _shares(original) + (1 - share) * feedback).astype(original.dtype)
        mixed.eliminate_zeros()
        return mixed

    def _feedback(self, vectors: Vectors) -> sparse.csr_array:
        reader, hits = self.index.reader, self._bm25.matrix.top(vectors, self._n_docs)
        counts = summed(reader.counts[field][hits.docs] * own for field, own in self._bm25.weighting.weights.items())
        doc_weights = csr(Rows(hits.indptr, np.arange(len(hits.docs)), hits.scores), len(hits.docs))
        model = _shares(doc_weights) @ _shares(counts)
        idf = IDF["lucene"](reader.stats.terms.doc_freq, reader.stats.n_docs)
        telling = model.data * idf[model.indices]
        best = best_of(row_numbers(model.indptr), model.indices, telling, model.shape[0], self._n_terms)
        return _shares(csr(Rows(best.indptr, best.docs, best.scores / idf[best.docs]), model.shape[1]))


def _shares(matrix: sparse.csr_array) -> sparse.csr_array:
    """Each row divided by its sum."""
    rows = rows_of(matrix)
    return csr(rows._replace(data=rows.data / row_sums(rows)[row_numbers(rows.indptr)]), matrix.shape[1])
