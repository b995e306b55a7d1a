"""Scorers that sum over terms. `LexicalScorer` gives a `Weighting` to the engine, as a matrix and query vectors."""

import copy
import dataclasses
import hashlib
from collections.abc import Callable, Iterator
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
    csr,
    join_hits,
    offsets_of,
    row_numbers,
    row_sums,
    rows_of,
    sum_matrices,
    take_rows,
    upcast_counts,
)
from fts_batch._engine import (
    BOUND_MARGIN,
    Clauses,
    Offsets,
    Search,
    TermGroups,
    Vectors,
    WeightMatrix,
    all_hits,
    count_hits,
    max_hits,
    top_k,
)
from fts_batch._queries import EVERY_ROW, BatchRows, QueryBatch, QueryTerms, QueryUnit, checked_query_unit
from fts_batch._runtime import (
    Array,
    cached_property,
    check_float_dtype,
    require_memory,
    thread_count,
    type_name,
    weighted_chunks,
)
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
from fts_batch.scoring._explain import absent_terms, explain
from fts_batch.scoring._scorer import Prepared, Scorer
from fts_batch.scoring._weighting import WeightedCounts, Weighting

# With this many pairs for each query vector, reading all the vectors costs little beside the scoring.
_PAIRS_PER_VECTOR = 64
# A search takes queries whose groups have about this many terms in all at a time.
_MEMBERS_AT_ONCE = 1 << 21
# A lower boost, such as 0, counts as this, so that its document is still a hit.
_LEAST_BOOST = 1e-20
# Where scores may be negative, such a document gets this offset, which ranks it last.
_LAST_OFFSET = -1e6


class LexicalScorer(Scorer):
    """Scores by a `Weighting`. A subclass only checks its parameters, and makes one."""

    # Whether a boost divides a negative score, so that a higher boost always gives a higher score.
    divides_negative_scores = True

    def __init__(
        self,
        index: Index,
        weighting: Weighting,
        boost: Any,
        query_unit: QueryUnit,
        dtype: Any,
        n_jobs: int | None,
        progress: bool | None,
    ) -> None:
        thread_count(n_jobs)  # This refuses a bad value now, and not at the first call.
        self.index = index
        self.weighting = weighting
        self.query_unit = checked_query_unit(query_unit)
        self.dtype = check_float_dtype(dtype)
        self.n_jobs = n_jobs
        self.progress = progress
        self._boost = copy.copy(boost_by_id(boost, self.ids))  # A Series by id, a stored column's name, or None.
        self.boosts = self._boost_of_each_document()

    @property
    def params(self) -> dict[str, Any]:
        """The model's parameters, such that ``type(scorer)(index, **params)`` scores alike."""
        boost = {} if self._boost is None else {"boost": copy.copy(self._boost)}
        unit = {} if self.query_unit == "word" else {"query_unit": self.query_unit}
        return dataclasses.asdict(self.weighting) | boost | unit

    @accepts_tables
    def score_matrix(self, queries: Queries, *, query: str = "query", qid: str = "qid") -> sparse.csr_array:
        """The score of every document that `search` could return, as a matrix of shape (n_queries, n_docs)."""
        prepared = self._prepare_queries(queries, query, qid)
        codes = prepared.batch.codes
        vectors = prepared.bounding_vectors(codes).part(codes)
        unlimited = Search(np.arange(len(vectors.scales)), k=len(self.index))
        n_scores = int(max_hits(self.matrix, vectors, unlimited).sum())
        require_memory(n_scores * 20, f"A matrix of up to {n_scores:,} scores", "Pass the queries in chunks.")
        hits = all_hits(self.matrix, vectors)
        if prepared.terms.entry_groups is not None:
            hits = hits._replace(data=prepared.score(row_numbers(hits.indptr), hits.indices))
        return csr(hits, len(self.index))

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
        """Each query's weight for each of ``index.terms``, of shape (n_queries, n_terms).

        A word's synonyms have a weight each. The product counts them one by one, where a score counts them as one term.
        """
        prepared = self._prepare_queries(queries, query, qid)
        terms = prepared.terms
        weights = self.spread_over_groups(terms, self._query_weights(terms))
        rows = take_rows(terms.indexed(weights._replace(data=weights.data.astype(self.dtype))), prepared.batch.codes)
        return csr(rows, len(self.index.reader.vocabulary)).sorted_indices()

    # The rest is the seam for the package's other parts.

    def prepare(self, batch: QueryBatch) -> "PreparedTerms":
        return PreparedTerms(self, batch)

    @cached_property
    def matrix(self) -> WeightMatrix:
        reader = self.index.reader
        saved = reader.postings_for(self.postings_label)
        return WeightMatrix(self._weights, self._offsets(), self.n_jobs, self.progress, saved)

    @property
    def term_statistics(self) -> Array:
        """For each of the index's terms. For BM25F, this is the idf."""
        return self._weights.all_term_statistics

    def query_terms(self, batch: QueryBatch) -> QueryTerms:
        return batch.terms(self.index.reader, self.weighting.weight_of_piece, self.query_unit)

    def query_vectors(self, terms: QueryTerms) -> Vectors:
        """One weight for each term, or for each group of terms."""
        weights = terms.counts._replace(data=self._query_weights(terms))
        scales = row_sums(weights).astype(self.dtype)
        weights = weights._replace(data=weights.data.astype(self.dtype))
        if terms.entry_groups is None:
            return Vectors(terms.indexed(weights), scales)

        members = terms.indexed_groups
        is_group = terms.entry_groups >= 0
        columns = np.where(is_group, np.int32(-1), terms.columns[weights.indices])
        is_indexed = np.where(is_group, np.diff(members.indptr)[terms.entry_groups] > 0, columns >= 0)
        kept = is_indexed & (weights.data > 0)
        return Vectors(
            terms=Rows(offsets_of(kept)[weights.indptr], columns[kept], weights.data[kept]),
            scales=scales,
            term_groups=TermGroups(
                members, terms.entry_groups[kept], self._statistics_of(terms)[weights.indices[kept]]
            ),
        )

    def bounding_weights(self, terms: QueryTerms, queries: Array) -> Rows:
        """For some queries, weights of single terms that never score below their groups. Other rows are empty."""
        margins = np.zeros(len(terms))
        margins[queries] = np.where(terms.n_members[queries] > 0, BOUND_MARGIN, 1)
        weights = self._query_weights(terms) * margins[row_numbers(terms.counts.indptr)]
        bounds = terms.spread(weights, self._member_factors(terms))
        return terms.indexed(bounds._replace(data=bounds.data.astype(self.dtype)))

    def spread_over_groups(self, terms: QueryTerms, weights: Array) -> Rows:
        """Give each member of a group the group's weight, scaled to count as the group's commonest term does."""
        if terms.entry_groups is None:
            return terms.spread(weights)
        return terms.spread(weights, self._member_factors(terms) * terms.groups.data)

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
            boosts = factors(values, f"The boost {self._boost!r}")
        else:
            boosts = factors_by_id(self._boost, "boost", reader.ids, not reader.contents.ids_are_a_column)
        # Multiplied by the least boost, a negative score would rank first. So there, 0 leaves its document out.
        return np.maximum(boosts, _LEAST_BOOST) if self.divides_negative_scores else boosts

    def _offsets(self) -> Offsets | None:
        amounts = self.weighting.document_offsets(self.index.reader.lengths)
        if amounts is None:
            return None
        negative_factors = np.empty(0)
        if self.boosts is not None:
            amounts = amounts * self.boosts
        if self.boosts is not None and self.divides_negative_scores:
            is_last = self.boosts == _LEAST_BOOST
            amounts[is_last] = _LAST_OFFSET
            negative_factors = np.where(is_last, 1, self.boosts**-2)  # The engine's score has the boost once already.
        return Offsets(amounts.astype(self.dtype), negative_factors)

    def _member_factors(self, terms: QueryTerms) -> Array:
        """For each entry of the groups, what makes up for the term's own statistic."""
        indptr, members, _ = terms.groups
        groups = row_numbers(indptr)
        statistics = self._statistics_of(terms)
        factors = self.weighting.variant_factors(statistics[members], statistics[members[indptr[groups + 1] - 1]])
        return np.where(np.diff(indptr)[groups] > 1, factors, 1)

    def _statistics_of(self, terms: QueryTerms) -> Array:
        return self.weighting.term_statistic(terms.in_corpus, self.index.stats)

    def _query_weights(self, terms: QueryTerms) -> Array:
        return self.weighting.query_weights(terms.counts, self._statistics_of(terms))

    def _prepare_queries(self, queries: Queries, query: str, qid: str) -> "PreparedTerms":
        cells = query_cells(queries, query, qid)
        return self.prepare(QueryBatch(cells, cells.to_frame(), self.n_jobs))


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
            return self.scorer.query_terms(self.batch)
        return QueryTerms(self._expansion, "term", self._reader, self.scorer.n_jobs)

    @cached_property
    def vectors(self) -> Vectors:
        """A row for each of the batch's texts."""
        return self.scorer.query_vectors(self.terms)

    @cached_property
    def clauses(self) -> Clauses | None:
        weighting = self.scorer.weighting
        fields = [field for field, weight in weighting.weights.items() if weight]
        return self.batch.clauses(self._reader, fields, self.scorer.query_terms(self.batch))

    def score(self, rows: BatchRows, docs: Array) -> Array:
        codes = self.batch.codes[rows]
        vectors = self.vectors
        is_small_chunk = rows is not EVERY_ROW and 0 < len(codes) < len(vectors.scales) * _PAIRS_PER_VECTOR
        if is_small_chunk:
            # The engine reads every vector that it is given, and a caller that works in chunks would pay each time.
            first = int(codes.min())
            vectors = vectors.part(slice(first, int(codes.max()) + 1))
            codes = codes - first
        return self.scorer.matrix.score(vectors, codes, docs)

    def top(self, search: Search) -> Hits:
        matrix = self.scorer.matrix
        clauses = self.clauses if search.checks_words else None
        parts = []
        for part, bounds in self._with_bounds(self.batch.by_text(search)):
            self.batch.require_room(int(max_hits(matrix, bounds, part).sum()), self.scorer.ids)
            parts.append(top_k(matrix, self.vectors, part, clauses, bounds))
        return join_hits(parts)

    def collapsed(self, search: Search, max_per_group: int) -> Hits:
        groups = self.batch.groups
        if groups is None or self.vectors.term_groups or self._has_wordless_hits or search.has_few_candidates():
            return super().collapsed(search, max_per_group)
        k = min(search.k, groups.n_collapsed(max_per_group))
        return self.top(search._replace(k=k, collapse=Collapse(groups, max_per_group)))

    def count(self, search: Search) -> Hits:
        if search.min_score is not None or search.included is not None or self._has_wordless_hits:
            return super().count(search)
        clauses = self.clauses if search.checks_words else None
        groups = None if self.batch.groups is None else self.batch.groups.codes
        parts = self._with_bounds(self.batch.by_text(search))
        return join_hits([count_hits(self.scorer.matrix, vectors, part, clauses, groups) for part, vectors in parts])

    def score_texts(self) -> Array:
        docs, scorer = on_texts(self.scorer, self.batch.table)
        return PreparedTerms(scorer, self.batch, self._expansion).score(EVERY_ROW, docs)

    def explain(self, docs: Array) -> pd.DataFrame:
        scorer = self.scorer
        table = explain(self._reader, scorer.weighting, scorer.term_statistics, self.vectors, self.batch.codes, docs)
        if scorer.boosts is not None:
            boosts = scorer.boosts[docs]
            if len(scorer.matrix.offsets.negative_factors):
                unboosted = np.bincount(table.index, table["contribution"], len(docs))
                boosts = np.divide(self.score(EVERY_ROW, docs), unboosted, out=boosts, where=unboosted != 0)
            table["contribution"] *= boosts[table.index]
        return table

    def absent_terms(self, docs: Array) -> pd.DataFrame:
        """A term counts as absent if only fields of weight 0 hold it."""
        weighting = self.scorer.weighting
        distinct, docs = np.unique(docs, return_inverse=True)
        counts = sum_matrices(
            upcast_counts(self._reader.discounted(field, weighting.weight_of_piece, distinct)) * weight
            for field, weight in weighting.weights.items()
        )
        table = absent_terms(self.terms, counts, self.batch.codes, docs)
        terms = self.terms.counts.indices[table.pop("entry").to_numpy()]
        return table.assign(norm_tf=0.0, idf=weighting.term_statistic(self.terms.in_corpus, self._reader.stats)[terms])

    def expanded(self, expansion: pa.LargeListArray) -> "PreparedTerms":
        return PreparedTerms(self.scorer, self.batch, expansion)

    def counts_of(self, docs: Array) -> sparse.csr_array:
        """The documents' counts, summed over the weighted fields, with a column for each term of the whole corpus."""
        reader = self._reader
        weights = self.scorer.weighting.weights
        counts = rows_of(sum_matrices(reader.counts[field][docs] * weight for field, weight in weights.items()))
        return csr(counts._replace(indices=reader.in_corpus(counts.indices)), len(reader.stats.terms.vocabulary))

    def bounding_vectors(self, texts: Array) -> Vectors:
        """Vectors that a search can take, with no groups. Only their rows `texts` are sure to be filled."""
        if self.terms.entry_groups is None:
            return self.vectors
        return Vectors(self.scorer.bounding_weights(self.terms, texts), self.vectors.scales)

    @property
    def _has_wordless_hits(self) -> bool:
        return self.clauses is not None and self.clauses.wordless is not None

    def _with_bounds(self, search: Search) -> Iterator[tuple[Search, Vectors]]:
        """The search in parts, each with its bounds. Those of a whole batch of prefixes might not fit in memory."""
        sizes = offsets_of(self.terms.n_members[search.rows])
        for chunk in weighted_chunks(sizes, _MEMBERS_AT_ONCE, max_rows=len(sizes)):
            yield search.part(chunk), self.bounding_vectors(search.rows[chunk])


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
