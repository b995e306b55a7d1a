"""What a scorer makes of a batch of queries: the three methods that it must have, and all that follows from them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

import numpy as np
import pandas as pd

from fts_batch._arrays import (
    Hits,
    Rows,
    at_least_score,
    collapsed,
    deepened,
    join_hits,
    last_scores,
    row_numbers,
    rows_of,
    tallied,
)
from fts_batch._engine import HELD, Clauses, match_pairs
from fts_batch._queries import EVERY_ROW, BatchRows, QueryBatch, Request, Search
from fts_batch._runtime import Array, cached_property, weighted_chunks
from fts_batch.index import Index

HITS_AT_ONCE = 1 << 22


class _OnAnIndex(Protocol):
    index: Index


Kind = TypeVar("Kind", bound=_OnAnIndex)


class Prepared(ABC, Generic[Kind]):
    """A scorer and a batch of queries. What it makes of the queries is made once, when it is first needed."""

    is_exact = False  # Whether `top` is known to give the best documents of all, however few are asked for.

    def __init__(self, scorer: Kind, batch: QueryBatch) -> None:
        self.scorer, self.batch = scorer, batch

    @abstractmethod
    def score(self, rows: BatchRows, docs: Array) -> Array:
        """The score of each of the batch's `rows` and its document, or NaN where that is -1."""

    @abstractmethod
    def top(self, search: Search) -> Hits:
        """The best documents for each of the search's rows."""

    @abstractmethod
    def score_texts(self) -> Array:
        """The score of each row of the batch's table, which holds a document's fields."""

    def explain(self, docs: Array) -> pd.DataFrame:
        """The parts of the score of each row and its document, indexed by the row's place. By default, there is one."""
        return pd.DataFrame({"scorer": type(self.scorer).__name__, "contribution": self.score(EVERY_ROW, docs)})

    @cached_property
    def matching(self) -> Clauses | None:
        return self.batch.matching(self.scorer.index.reader, self.scorer.index.fields)

    @property
    def document_terms(self) -> Rows:
        """Those that `matching` is checked against."""
        return rows_of(self.scorer.index.reader.all_fields)

    def verdicts(self, rows: BatchRows, docs: Array) -> Array:
        """Whether each pair's document is `LACKING` what its query asks for, has it `HELD`, or is `FORBIDDEN`."""
        if self.matching is None:
            return np.full(len(docs), HELD)
        return match_pairs(self.matching, self.document_terms, self.batch.codes[rows], docs)

    def collapsed(self, search: Search, most: int) -> Hits:
        """`top` with no more than `most` of any of the batch's groups. Here, by ever deeper searches."""
        groups = self.batch.groups
        k = min(search.k, self.scorer.index.stats.n_docs if groups is None else groups.room(most))

        def attempt(some: Array, depth: int) -> tuple[Hits, Array]:
            hits = self.top(search._replace(rows=search.rows[some], k=depth))
            return collapsed(hits, self.batch.groups_of(hits.docs), most, k), last_scores(hits, depth)

        return deepened(attempt, len(search.rows), k, 2 * k + 8, search.min_score, HITS_AT_ONCE)

    def count(self, search: Search) -> Hits:
        """The number of hits in each of the batch's groups, as the score of one of its documents."""
        n_docs, listed = max(self.scorer.index.stats.n_docs, 1), self.batch.filters(search).included
        most = np.arange(len(search.rows) + 1) * n_docs if listed is None else listed.indptr

        def count_some(chunk: slice) -> Hits:
            hits = at_least_score(self.top(search._replace(rows=search.rows[chunk], k=n_docs)), search.min_score)
            ones, groups = np.ones(len(hits.docs), np.int64), self.batch.groups_of(hits.docs)
            return tallied(row_numbers(hits.indptr), hits.docs, groups, ones, len(hits.indptr) - 1)

        return join_hits(list(map(count_some, weighted_chunks(most, HITS_AT_ONCE))))

    # The rest is the same for every scorer.

    def check_for(self, search: Search) -> Callable[[Array, Array], Array] | None:
        """Where no postings tell: a function that masks a search's pairs that hold the words that they must."""
        if not (search.is_filtered and self.batch.conditions.are_of_words):
            return None
        return lambda queries, docs: self.verdicts(search.rows[queries], docs) == HELD

    def score_if_held(self, docs: Array) -> Array:
        """The score of each row and its document, or NaN where the query's operators rule that out."""
        if self.batch.syntax is not None:
            known, docs = np.flatnonzero(docs >= 0), docs.copy()
            docs[known[self.verdicts(known, docs[known]) != HELD]] = -1
        return self.score(EVERY_ROW, docs)

    def answer(self, search: Search, request: Request) -> Hits:
        if request.is_count:
            return self.count(search)
        hits = self.collapsed(search, request.collapse[1]) if request.collapse else self.top(search)
        return at_least_score(hits, request.min_score)
