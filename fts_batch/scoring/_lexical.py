"""Scorers that sum over terms. `LexicalScorer` gives a `Weighting` to the engine, as a matrix and query vectors."""

import copy
import dataclasses
import hashlib
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from fts_batch._arrays import (
    ArrayBuilder,
    Collapse,
    Hits,
    Rows,
    best_of,
    csr,
    deepened,
    kth_scores,
    row_numbers,
    row_sums,
    rows_of,
    sum_matrices,
)
from fts_batch._engine import Clauses, Search, TermGroups, Vectors, WeightMatrix, all_hits, count_hits, max_hits, top_k
from fts_batch._queries import EVERY_ROW, BatchRows, QueryBatch, QueryTerms
from fts_batch._runtime import Array, cached_property, check_float_dtype, require_memory, thread_count, type_name
from fts_batch._tables import (
    Queries,
    accepts_tables,
    boost_by_id,
    distinct_documents,
    factors,
    factors_by_id,
    query_cells,
)
from fts_batch.index import Index, postings_key
from fts_batch.scoring._explain import explain
from fts_batch.scoring._scorer import HITS_AT_ONCE, Prepared, Scorer
from fts_batch.scoring._weighting import WeightedCounts, Weighting

# The vectors that bound a prefix's score are raised by this factor, which covers any rounding.
_BOUND_MARGIN = 1 + 1e-4
# With this many pairs for each query vector, reading all the vectors costs little beside the scoring.
_PAIRS_PER_VECTOR = 64


class LexicalScorer(Scorer):
    """Scores by a `Weighting`. A subclass only checks its parameters, and makes one."""

    def __init__(
        self, index: Index, weighting: Weighting, boost: Any, dtype: Any, n_jobs: int | None, progress: bool | None
    ) -> None:
        thread_count(n_jobs)  # This refuses a bad value now, and not at the first call.
        self.index = index
        self.weighting = weighting
        self.dtype = check_float_dtype(dtype)
        self.n_jobs = n_jobs
        self.progress = progress
        self._boost = copy.copy(boost_by_id(boost, self.ids))  # A Series by id, a stored column's name, or None.
        self.boosts = self._boost_of_each_document()

    @property
    def params(self) -> dict[str, Any]:
        """The model's parameters, such that ``type(scorer)(index, **params)`` scores alike."""
        boost = {} if self._boost is None else {"boost": copy.copy(self._boost)}
        return dataclasses.asdict(self.weighting) | boost

    @accepts_tables
    def score_matrix(self, queries: Queries, *, query: str = "query", qid: str = "qid") -> sparse.csr_array:
        """The score of every document that `search` could return, as a matrix of shape (n_queries, n_docs)."""
        vectors = self._vectors_of(queries, query, qid)
        unlimited = Search(np.arange(len(vectors.scales)), k=len(self.index))
        n_scores = int(max_hits(self.matrix, vectors, unlimited).sum())
        require_memory(n_scores * 20, f"A matrix of up to {n_scores:,} scores", "Pass the queries in chunks.")
        return csr(all_hits(self.matrix, vectors), len(self.index))

    def document_matrix(self) -> sparse.csr_array:
        """Each document's weight for each of ``index.terms``, with any boost, of shape (n_docs, n_terms).

        ``query_matrix(queries) @ document_matrix().T`` is the sum over terms, which is the score of all but
        `QueryLikelihood`.
        """
        n_entries = self._weights.n_entries
        require_memory(n_entries * 24, f"A matrix of up to {n_entries:,} weights", "Use fewer documents.")
        return csr(self._weights.all_rows(self.n_jobs), self._weights.shape[1])

    @accepts_tables
    def query_matrix(self, queries: Queries, *, query: str = "query", qid: str = "qid") -> sparse.csr_array:
        """Each query's weight for each of ``index.terms``, of shape (n_queries, n_terms)."""
        vectors = self._vectors_of(queries, query, qid)
        return csr(vectors.terms, len(self.index.reader.vocabulary)).sorted_indices()

    # The rest is the seam for the package's other parts.

    def prepare(self, batch: QueryBatch) -> "PreparedTerms":
        return PreparedTerms(self, batch)

    @cached_property
    def matrix(self) -> WeightMatrix:
        reader = self.index.reader
        offsets = self.weighting.document_offsets(reader.lengths)
        if offsets is not None:
            offsets = (offsets if self.boosts is None else offsets * self.boosts).astype(self.dtype)
        saved = reader.postings_for(self.postings_label)
        return WeightMatrix(self._weights, offsets, self.n_jobs, self.progress, saved)

    @property
    def term_statistics(self) -> Array:
        """For each of the index's terms. For BM25F, this is the idf."""
        return self._weights.all_term_statistics

    def query_vectors(self, terms: QueryTerms) -> Vectors:
        """One weight for each term. A prefix or a fuzzy word is here just its commonest variant."""
        weights = terms.counts._replace(data=self._query_weights(terms))
        scales = row_sums(weights).astype(self.dtype)
        return Vectors(terms.indexed(weights._replace(data=weights.data.astype(self.dtype))), scales)

    def grouped_vectors(self, terms: QueryTerms) -> Vectors:
        """Vectors that score all the variants of a prefix or a fuzzy word as one term."""
        assert terms.term_groups is not None
        group_offsets, members, member_groups = terms.term_groups
        group_weights = self._query_weights(terms).astype(self.dtype)
        # `indexed` drops the members that the index lacks, and those whose data is 0. So the data is the group plus 1.
        labels = (member_groups + 1) * (group_weights > 0)[member_groups]
        indptr, columns, labels = terms.indexed(Rows(group_offsets[terms.counts.indptr], members, labels))
        groups = labels - 1
        continues_group = np.diff(labels, prepend=0) == 0
        statistics = self._statistics_of(terms)[terms.counts.indices[groups]]
        return Vectors(
            terms=Rows(indptr, columns, group_weights[groups]),
            scales=self.query_vectors(terms).scales,
            term_groups=TermGroups(indptr, continues_group, statistics),
        )

    def bounding_vectors(self, terms: QueryTerms) -> Vectors:
        """Plain vectors, which a search can take, whose scores are never below those of `grouped_vectors`."""
        margins = np.where(terms.has_variants, _BOUND_MARGIN, 1)[row_numbers(terms.counts.indptr)]
        bounds = self.spread_over_variants(terms, self._query_weights(terms) * margins)
        bounds = terms.indexed(bounds._replace(data=bounds.data.astype(self.dtype)))
        return Vectors(bounds, self.query_vectors(terms).scales)

    def spread_over_variants(self, terms: QueryTerms, weights: Array) -> Rows:
        """Give each variant its word's weight, scaled so that it counts as much as the word's commonest variant."""
        if terms.term_groups is not None:
            group_offsets, members, member_groups = terms.term_groups
            statistics = self._statistics_of(terms)
            of_commonest = statistics[terms.counts.indices[member_groups]]
            factors = self.weighting.variant_factors(statistics[members], of_commonest)
            has_variants = np.diff(group_offsets)[member_groups] > 1
            weights = weights[member_groups] * np.where(has_variants, factors, 1)
        return terms.spread(weights)

    @cached_property
    def postings_label(self) -> dict[str, Any]:
        """All that the postings depend on, beside the index. A saved folder knows its postings by this."""
        params = dataclasses.asdict(self.weighting) | {"dtype": self.dtype.name}
        if isinstance(self._boost, str):
            params["boost"] = self._boost
        boost_digest = None if self.boosts is None else hashlib.sha256(self.boosts.data).hexdigest()
        return {"kind": type(self).__name__, "params": params, "boost_digest": boost_digest}

    @property
    def has_postings_in_index(self) -> bool:
        return postings_key(self.postings_label) in self.index.reader.contents.saved_postings

    def postings_to_save(self, new_builder: Callable[[Any], ArrayBuilder]) -> dict[str, Array]:
        return self.matrix.postings_to_save(new_builder) | self._weights.to_save()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("matrix", "_weights")}

    @cached_property
    def _weights(self) -> WeightedCounts:
        reader = self.index.reader
        saved = reader.postings_for(self.postings_label)
        return WeightedCounts(reader, self.weighting, self.boosts, self.dtype, self.n_jobs, saved)

    def _boost_of_each_document(self) -> Array | None:
        reader = self.index.reader
        if self._boost is None:
            return None
        if isinstance(self._boost, str):
            values = reader.stored.numbers(self._boost, reader.ids.labels, "boost")
            return factors(values, f"The boost {self._boost!r}")
        return factors_by_id(self._boost, "boost", reader.ids, not reader.contents.ids_are_a_column)

    def _statistics_of(self, terms: QueryTerms) -> Array:
        return self.weighting.term_statistic(terms.in_corpus, self.index.stats)

    def _query_weights(self, terms: QueryTerms) -> Array:
        return self.weighting.query_weights(terms.counts, self._statistics_of(terms))

    def _vectors_of(self, queries: Queries, query: str, qid: str) -> Vectors:
        cells = query_cells(queries, query, qid)
        batch = QueryBatch(cells, cells.to_frame(), self.n_jobs)
        return self.prepare(batch).vectors.part(batch.codes)


class PreparedTerms(Prepared[LexicalScorer]):
    """With `expansion`, those weighted terms are scored in place of the batch's texts, which still give the clauses."""

    finds_true_top = True

    def __init__(self, scorer: LexicalScorer, batch: QueryBatch, expansion: pa.LargeListArray | None = None) -> None:
        super().__init__(scorer, batch)
        self._reader = scorer.index.reader
        self._expansion = expansion

    @cached_property
    def terms(self) -> QueryTerms:
        if self._expansion is None:
            return self.batch.terms(self._reader, self.scorer.weighting.weight_of_piece)
        return QueryTerms(self._expansion, "term", self._reader, 1, self.scorer.n_jobs)

    @cached_property
    def vectors(self) -> Vectors:
        """A row for each of the batch's texts."""
        return self.scorer.query_vectors(self.terms)

    @cached_property
    def clauses(self) -> Clauses | None:
        weighting = self.scorer.weighting
        fields = [field for field, weight in weighting.weights.items() if weight]
        return self.batch.clauses(self._reader, fields, weighting.weight_of_piece)

    @property
    def document_terms(self) -> Rows:
        return self.scorer.matrix.weights.pattern

    def score(self, rows: BatchRows, docs: Array) -> Array:
        codes = self.batch.codes[rows]
        vectors = self._scoring_vectors
        is_small_chunk = rows is not EVERY_ROW and 0 < len(codes) < len(vectors.scales) * _PAIRS_PER_VECTOR
        if is_small_chunk:
            # The engine reads every vector that it is given, and a caller that works in chunks would pay each time.
            first = int(codes.min())
            vectors = vectors.part(slice(first, int(codes.max()) + 1))
            codes = codes - first
        return self.scorer.matrix.score(vectors, codes, docs)

    def top(self, search: Search) -> Hits:
        if not self._has_term_groups:
            return self._top_k(search)
        # The postings only bound the scores of prefixes and fuzzy words, so their candidates are rescored.
        k = min(search.k, len(self.scorer.index))

        def attempt(queries: Array, depth: int) -> tuple[Hits, Array]:
            rows = search.rows[queries]
            candidates = self._top_k(search._replace(rows=rows, k=depth))
            owners = row_numbers(candidates.indptr)
            scores = self.score(rows[owners], candidates.docs)
            is_bounded = self.terms.has_variants[self.batch.codes[rows]]
            unseen_bounds = np.where(is_bounded, kth_scores(candidates, depth), -np.inf)
            return best_of(owners, candidates.docs, scores, len(rows), k, self.scorer.n_jobs), unseen_bounds

        return deepened(attempt, len(search.rows), k, k + k // 2 + 16, search.min_score, HITS_AT_ONCE)

    def collapsed(self, search: Search, max_per_group: int) -> Hits:
        groups = self.batch.groups
        if groups is None or self._has_term_groups or search.has_few_candidates():
            return super().collapsed(search, max_per_group)
        k = min(search.k, groups.n_collapsed(max_per_group))
        return self._top_k(search._replace(k=k, collapse=Collapse(groups, max_per_group)))

    def count(self, search: Search) -> Hits:
        if search.min_score is not None or search.included is not None:
            return super().count(search)
        clauses = self.clauses if search.checks_words else None
        groups = None if self.batch.groups is None else self.batch.groups.codes
        return count_hits(self.scorer.matrix, self._search_vectors, self.batch.by_text(search), clauses, groups)

    def score_texts(self) -> Array:
        docs, scorer = on_texts(self.scorer, self.batch.table)
        return PreparedTerms(scorer, self.batch, self._expansion).score(EVERY_ROW, docs)

    def explain(self, docs: Array) -> pd.DataFrame:
        scorer = self.scorer
        vectors = self._scoring_vectors
        table = explain(self._reader, scorer.weighting, scorer.term_statistics, vectors, self.batch.codes, docs)
        if scorer.boosts is not None:
            table["contribution"] *= scorer.boosts[docs[table.index]]
        return table

    def expanded(self, expansion: pa.LargeListArray) -> "PreparedTerms":
        return PreparedTerms(self.scorer, self.batch, expansion)

    def counts_of(self, docs: Array) -> sparse.csr_array:
        """The documents' counts, summed over the weighted fields, with a column for each term of the whole corpus."""
        reader = self._reader
        weights = self.scorer.weighting.weights
        counts = rows_of(sum_matrices(reader.counts[field][docs] * weight for field, weight in weights.items()))
        return csr(counts._replace(indices=reader.in_corpus(counts.indices)), len(reader.stats.terms.vocabulary))

    @property
    def _has_term_groups(self) -> bool:
        return self.terms.term_groups is not None

    @cached_property
    def _scoring_vectors(self) -> Vectors:
        return self.scorer.grouped_vectors(self.terms) if self._has_term_groups else self.vectors

    @cached_property
    def _search_vectors(self) -> Vectors:
        return self.scorer.bounding_vectors(self.terms) if self._has_term_groups else self.vectors

    def _top_k(self, search: Search) -> Hits:
        matrix = self.scorer.matrix
        vectors = self._search_vectors
        clauses = self.clauses if search.checks_words else None
        search = self.batch.by_text(search)
        self.batch.require_room(int(max_hits(matrix, vectors, search).sum()), self.scorer.ids)
        return top_k(matrix, vectors, search, clauses)


Lexical = TypeVar("Lexical", bound=LexicalScorer)


def on_texts(scorer: Lexical, frame: pd.DataFrame, positions: bool = False) -> tuple[Array, Lexical]:
    """Index the frame's texts. Returns each row's document, and the scorer on those, with its index's statistics."""
    index = scorer.index
    n_jobs = scorer.n_jobs
    docs, texts = distinct_documents(frame, index.fields, n_jobs)
    built = Index.build(
        texts, index.fields, analyzer=index.analyzer, positions=positions, n_jobs=n_jobs, progress=scorer.progress
    )
    return docs, scorer.replace(index=Index(built.reader.contents, index.stats), boost=None)


def checked_lexical(scorer: Any) -> LexicalScorer:
    if not isinstance(scorer, LexicalScorer):
        raise TypeError(f"bm25 must be an fts_batch.BM25F, or another lexical scorer; got {type_name(scorer)}.")
    return scorer
