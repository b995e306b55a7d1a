"""Pseudo-relevance feedback by RM3 (Abdul-Jaleel et al., TREC 2004)."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fts_batch._arrays import Hits, Rows, best_of, csr, kth_scores, offsets_of, row_numbers, row_sums, rows_of
from fts_batch._engine import Search
from fts_batch._queries import BatchRows, QueryBatch
from fts_batch._runtime import Array, cached_property, check_integer, check_number, even_chunks
from fts_batch._tables import Queries, accepts_tables, read_queries, weighted_terms
from fts_batch.scoring._bm25f import IDF
from fts_batch.scoring._lexical import LexicalScorer, checked_lexical
from fts_batch.scoring._scorer import Prepared, Scorer

_FEEDBACK_DOCS_PER_CHUNK = 1 << 14


class RM3(Scorer):
    """A scorer that adds to each query the words of its best documents.

    In `search`, the filters apply to the results, and not to the documents that it learns from. `min_match` counts
    the query's own words.

    Parameters
    ----------
    bm25 : BM25F, or another lexical scorer
    n_docs : int
        The number of top documents to learn from, each in proportion to its score, or to its likelihood.
    n_terms : int
        The number of terms to add. They are picked by probability times idf, so no stop list is needed, and
        weighted by probability.
    query_weight : float
        The share of the weight, from 0 to 1, that stays with the query's own terms.
    """

    nesting = 2

    def __init__(self, bm25: LexicalScorer, *, n_docs: int = 10, n_terms: int = 10, query_weight: float = 0.5) -> None:
        self.bm25 = checked_lexical(bm25)
        self.index = bm25.index
        self.n_jobs = bm25.n_jobs
        self.dtype = bm25.dtype
        self._params = {
            "n_docs": check_integer("n_docs", n_docs),
            "n_terms": check_integer("n_terms", n_terms),
            "query_weight": check_number("query_weight", query_weight, high=1),
        }

    @property
    def params(self) -> dict[str, Any]:
        return {"bm25": self.bm25, **self._params}

    @accepts_tables
    def expand(self, queries: Queries, *, query: str = "query", qid: str = "qid") -> pd.DataFrame:
        """Each query's new terms, heaviest first: query id, ``term`` and ``weight``.

        ``bm25.search`` takes this frame as its queries, and then gives what this scorer's `search` gives, except that
        `min_match` counts the added terms too. A query with no indexed term has no row.
        """
        qids, cells = read_queries(queries, query, qid)
        if qid in ("term", "weight"):
            raise ValueError(f"An expansion has its own column {qid!r}. Give the query ids another name.")
        expanded = self.prepare(QueryBatch(cells, cells.to_frame(), self.n_jobs, qids)).expanded_queries()
        heaviest = best_of(row_numbers(expanded.indptr), expanded.indices, expanded.data, len(qids), expanded.nnz)
        terms = self.index.stats.terms.vocabulary.take(heaviest.docs).to_pandas()
        return pd.DataFrame({qid: qids.take(row_numbers(heaviest.indptr)), "term": terms, "weight": heaviest.scores})

    def prepare(self, batch: QueryBatch) -> "_Prepared":
        return _Prepared(self, batch)


class _Prepared(Prepared[RM3]):
    """Terms are numbered as in the whole corpus, so that the first pass may be spread over shards."""

    finds_true_top = True

    def __init__(self, scorer: RM3, batch: QueryBatch) -> None:
        super().__init__(scorer, batch)
        self._first_pass = batch.prepared(scorer.bm25)
        self._corpus = scorer.index.stats

    def score(self, rows: BatchRows, docs: Array) -> Array:
        return self._second_pass.score(rows, docs)

    def top(self, search: Search) -> Hits:
        return self._second_pass.top(search)

    def collapsed(self, search: Search, max_per_group: int) -> Hits:
        return self._second_pass.collapsed(search, max_per_group)

    def count(self, search: Search) -> Hits:
        return self._second_pass.count(search)

    def verdicts(self, rows: BatchRows, docs: Array) -> Array:
        return self._first_pass.verdicts(rows, docs)

    def score_texts(self) -> Array:
        return self._second_pass.score_texts()

    def explain(self, docs: Array) -> pd.DataFrame:
        return self._second_pass.explain(docs)

    def absent_terms(self, docs: Array) -> pd.DataFrame:
        return self._first_pass.absent_terms(docs)

    def expanded_queries(self) -> sparse.csr_array:
        """The batch's texts by the corpus's terms: the query model, interpolated with the relevance model."""
        params = self.scorer.params
        rows = self.batch.row_of_text
        chunks = even_chunks(len(rows), max(_FEEDBACK_DOCS_PER_CHUNK // params["n_docs"], 1))
        query_model = self._query_model()
        relevance_model = sparse.vstack([self._relevance_model(rows[chunk]) for chunk in chunks], "csr")
        share = params["query_weight"]
        expanded = share * csr(query_model, relevance_model.shape[1]) + (1 - share) * relevance_model
        expanded = expanded.astype(self.scorer.dtype)
        expanded.eliminate_zeros()
        return expanded

    @cached_property
    def _second_pass(self) -> Prepared[Any]:
        indptr, terms, weights = rows_of(self.expanded_queries())
        expansion = weighted_terms(indptr, self._corpus.terms.vocabulary.take(terms), weights)
        return self._first_pass.expanded(expansion)

    def _query_model(self) -> Rows:
        """Each term's share of its query, among the terms that the corpus has."""
        bm25 = self.scorer.bm25
        terms = bm25.query_terms(self.batch)
        counts = terms.counts.data.astype(self.scorer.dtype) * (terms.in_corpus[terms.counts.indices] >= 0)
        totals = row_sums(terms.counts._replace(data=counts))[row_numbers(terms.counts.indptr)]
        shares = bm25.spread_over_groups(terms, np.divide(counts, totals, np.zeros_like(totals), where=totals > 0))
        columns = terms.in_corpus[shares.indices]
        is_kept = (shares.data > 0) & (columns >= 0)
        return Rows(offsets_of(is_kept)[shares.indptr], columns[is_kept], shares.data[is_kept])

    def _relevance_model(self, rows: Array) -> sparse.csr_array:
        """The probability of a term in the first pass's best documents, for the best `n_terms` by that times idf."""
        params = self.scorer.params
        hits = self._first_pass.top(Search(rows, params["n_docs"]))
        scores = hits.scores
        if self.scorer.bm25.weighting.is_logarithm:
            scores = np.exp(scores - kth_scores(hits, 1)[row_numbers(hits.indptr)])
        doc_weights = csr(Rows(hits.indptr, np.arange(len(hits.docs)), scores), len(hits.docs))
        model = _normalised(doc_weights) @ _normalised(self._first_pass.counts_of(hits.docs))
        idf = IDF["lucene"](self._corpus.terms.doc_freq, self._corpus.n_docs)
        merits = model.data * idf[model.indices]
        indptr, terms, merits = best_of(row_numbers(model.indptr), model.indices, merits, len(rows), params["n_terms"])
        return _normalised(csr(Rows(indptr, terms, merits / idf[terms]), model.shape[1]))


def _normalised(matrix: sparse.csr_array) -> sparse.csr_array:
    """Each row divided by its sum."""
    rows = rows_of(matrix)
    return csr(rows._replace(data=rows.data / row_sums(rows)[row_numbers(rows.indptr)]), matrix.shape[1])
