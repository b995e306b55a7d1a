"""What every model of words shares: the engine, put behind tables."""

import copy
import dataclasses
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from fts_batch._arrays import (
    Collapse,
    Filters,
    Hits,
    Rows,
    best_of,
    csr,
    deepened,
    last_scores,
    row_numbers,
    rows_of,
    summed,
)
from fts_batch._engine import FEW_ALLOWED, Clauses, Vectors
from fts_batch._queries import EVERY_ROW, BatchRows, QueryBatch, QueryTerms, Search
from fts_batch._runtime import Array, cached_property, float_type, require_memory, thread_count, type_name
from fts_batch._tables import (
    Queries,
    accepts_tables,
    boost_by_id,
    distinct_documents,
    query_cells,
)
from fts_batch.index import Index
from fts_batch.scoring._core import Core
from fts_batch.scoring._explain import explain
from fts_batch.scoring._prepared import HITS_AT_ONCE, Prepared
from fts_batch.scoring._scorer import Scorer
from fts_batch.scoring._weighting import Weighting


class LexicalScorer(Scorer):
    """Scores by a `Weighting`. A subclass only checks its parameters, and makes one."""

    def __init__(
        self, index: Index, weighting: Weighting, boost: Any, dtype: Any, n_jobs: int | None, progress: bool | None
    ) -> None:
        thread_count(n_jobs)
        self.index, self.dtype, self.n_jobs, self.progress = index, float_type(dtype), n_jobs, progress
        self._boost = boost = copy.copy(boost_by_id(boost, self.ids))
        self.core = Core(type(self).__name__, index, weighting, boost, self.dtype, n_jobs, progress)

    @property
    def params(self) -> dict[str, Any]:
        """The model's parameters, such that ``type(scorer)(index, **params)`` scores alike."""
        boost = {} if self._boost is None else {"boost": copy.copy(self._boost)}
        return dataclasses.asdict(self.core.weighting) | boost

    @accepts_tables
    def score_matrix(self, queries: Queries, *, query: str = "query", qid: str = "qid") -> sparse.csr_array:
        """The score of every document that `search` could return, as a matrix of shape (n_queries, n_docs)."""
        vectors, matrix = self._vectors(queries, query, qid), self.core.matrix
        n_scores = int(matrix.most_hits(vectors, len(self.index)).sum())
        require_memory(n_scores * 20, f"A matrix of up to {n_scores:,} scores", "Pass the queries in chunks.")
        return csr(matrix.all_hits(vectors), len(self.index))

    def document_matrix(self) -> sparse.csr_array:
        """Each document's weight for each of ``index.terms``, with any boost, of shape (n_docs, n_terms).

        ``query_matrix(queries) @ document_matrix().T`` is the sum over terms, which is the score of all but
        `QueryLikelihood`.
        """
        weights = self.core.matrix.weights
        require_memory(
            weights.n_entries * 24, f"A matrix of up to {weights.n_entries:,} weights", "Use fewer documents."
        )
        return csr(weights.all_rows(self.n_jobs), weights.shape[1])

    @accepts_tables
    def query_matrix(self, queries: Queries, *, query: str = "query", qid: str = "qid") -> sparse.csr_array:
        """Each query's weight for each of ``index.terms``, of shape (n_queries, n_terms)."""
        return csr(self._vectors(queries, query, qid).terms, len(self.index.reader.vocabulary)).sorted_indices()

    def prepare(self, batch: QueryBatch) -> "PreparedTerms":
        return PreparedTerms(self, batch)

    def _vectors(self, queries: Queries, query: str, qid: str) -> Vectors:
        cells = query_cells(queries, query, qid)
        prepared = self.prepare(QueryBatch(cells, cells.to_frame(), self.n_jobs))
        return prepared.vectors.part(prepared.batch.codes)


class PreparedTerms(Prepared[LexicalScorer]):
    """With `expansion`, those weighted terms are scored in place of the batch's texts, which still say what matches."""

    is_exact = True

    def __init__(self, scorer: LexicalScorer, batch: QueryBatch, expansion: pa.LargeListArray | None = None) -> None:
        super().__init__(scorer, batch)
        self._core, self._reader, self._expansion = scorer.core, scorer.index.reader, expansion

    @cached_property
    def terms(self) -> QueryTerms:
        if self._expansion is None:
            return self.batch.terms(self._reader, self._core.weighting.piece_count)
        return QueryTerms(self._expansion, "term", self._reader, 1, self.scorer.n_jobs)

    @cached_property
    def vectors(self) -> Vectors:
        """A row for each of the batch's texts."""
        return self._core.vectors(self.terms)

    @cached_property
    def _scored_and_searched(self) -> tuple[Vectors, Vectors]:
        """They differ where a prefix or a fuzzy word has variants. Then a search gives only bounds."""
        return (self.vectors, self.vectors) if self.terms.term_groups is None else self._core.pooled(self.terms)

    @property
    def document_terms(self) -> Rows:
        return self._core.matrix.weights.pattern

    @cached_property
    def matching(self) -> Clauses | None:
        weighting = self._core.weighting
        fields = [field for field, weight in weighting.weights.items() if weight]
        return self.batch.matching(self._reader, fields, weighting.piece_count)

    def score(self, rows: BatchRows, docs: Array) -> Array:
        codes, vectors = self.batch.codes[rows], self._scored_and_searched[0]
        if 0 < len(codes) < len(vectors.scales) * 64 and rows is not EVERY_ROW:
            # The engine looks at every query that it is given, and a caller that works in chunks would pay each time.
            first = int(codes.min())
            codes, vectors = codes - first, vectors.part(slice(first, int(codes.max()) + 1))
        return self._core.matrix.score(vectors, codes, docs)

    def top(self, search: Search) -> Hits:
        if self.terms.term_groups is None:
            return self._top_by_bounds(search)
        k = min(search.k, len(self.scorer.index))
        has_term_groups = self.terms.has_variants

        def attempt(some: Array, depth: int) -> tuple[Hits, Array]:
            hits = self._top_by_bounds(search._replace(rows=(rows := search.rows[some]), k=depth))
            owners, unseen = (
                row_numbers(hits.indptr),
                np.where(has_term_groups[self.batch.codes[rows]], last_scores(hits, depth), -np.inf),
            )
            return best_of(
                owners, hits.docs, self.score(rows[owners], hits.docs), len(rows), k, self.scorer.n_jobs
            ), unseen

        return deepened(attempt, len(search.rows), k, k + k // 2 + 16, search.min_score, HITS_AT_ONCE)

    def collapsed(self, search: Search, most: int) -> Hits:
        groups, (vectors, filters, matching) = self.batch.groups, self._asked(search)
        if groups is None or self.terms.term_groups is not None or filters.lists_few(FEW_ALLOWED):
            return super().collapsed(search, most)
        self._require_room(vectors, k := min(search.k, groups.room(most)), filters)
        return self._core.matrix.top_collapsed(vectors, k, filters, matching, search.min_score, Collapse(groups, most))

    def count(self, search: Search) -> Hits:
        groups, (vectors, filters, matching) = self.batch.groups, self._asked(search)
        if search.min_score is not None or filters.included is not None:
            return super().count(search)
        return self._core.matrix.count(vectors, filters, matching, None if groups is None else groups.codes)

    def _top_by_bounds(self, search: Search) -> Hits:
        vectors, filters, matching = self._asked(search)
        self._require_room(vectors, search.k, filters)
        return self._core.matrix.top(vectors, search.k, filters, matching, search.min_score)

    def _asked(self, search: Search) -> tuple[Vectors, Filters, Clauses | None]:
        vectors, matching = self._scored_and_searched[1], self.matching if search.is_filtered else None
        if self.batch.qids is None or len(search.rows) < len(self.batch):
            codes = self.batch.codes[search.rows]
            vectors, matching = vectors.part(codes), matching and matching.part(codes)
        return vectors, self.batch.filters(search), matching

    def _require_room(self, vectors: Vectors, k: int, filters: Filters) -> None:
        self.batch.require_room(int(self._core.matrix.most_hits(vectors, k, filters).sum()), self.scorer.ids)

    def score_texts(self) -> Array:
        docs, scorer = on_texts(self.scorer, self.batch.table)
        return PreparedTerms(scorer, self.batch, self._expansion).score(EVERY_ROW, docs)

    def explain(self, docs: Array) -> pd.DataFrame:
        core = self._core
        table = explain(
            self._reader, core.weighting, core.term_statistic, self._scored_and_searched[0], self.batch.codes, docs
        )
        if core.boosts is not None:
            table["contribution"] *= core.boosts[docs[table.index]]
        return table

    def expanded(self, expansion: pa.LargeListArray) -> "PreparedTerms":
        return PreparedTerms(self.scorer, self.batch, expansion)

    def counts_of(self, docs: Array) -> sparse.csr_array:
        """The documents' counts, summed over the weighted fields, with a column for each term of the whole corpus."""
        reader, weights = self._reader, self._core.weighting.weights
        counts = rows_of(summed(reader.counts[field][docs] * weight for field, weight in weights.items()))
        return csr(counts._replace(indices=reader.in_corpus(counts.indices)), len(reader.stats.terms.vocabulary))


Lexical = TypeVar("Lexical", bound=LexicalScorer)


def on_texts(scorer: Lexical, frame: pd.DataFrame, positions: bool = False) -> tuple[Array, Lexical]:
    """Each row's document among the frame's own, and the scorer on those, with its index's statistics."""
    index, n_jobs = scorer.index, scorer.n_jobs
    docs, texts = distinct_documents(frame, index.fields, n_jobs)
    built = Index.build(
        texts, index.fields, analyzer=index.analyzer, positions=positions, n_jobs=n_jobs, progress=scorer.progress
    )
    return docs, scorer.replace(index=Index(built.reader.contents, index.stats), boost=None)


def checked_lexical(scorer: Any) -> LexicalScorer:
    if not isinstance(scorer, LexicalScorer):
        raise TypeError(f"bm25 must be an fts_batch.BM25F, or another lexical scorer; got {type_name(scorer)}.")
    return scorer
