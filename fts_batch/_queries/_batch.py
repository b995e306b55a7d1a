"""A batch of queries, which all the scorers of one call share, so that none is analysed twice."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
import pandas as pd

from fts_batch._arrays import NO_FILTERS, Filters, Groups
from fts_batch._engine import Clauses
from fts_batch._queries._clauses import build_clauses
from fts_batch._queries._syntax import Syntax, parsed, texts_to_score
from fts_batch._queries._terms import QueryTerms
from fts_batch._runtime import Array, brief, cached_property, require_memory, warn
from fts_batch._tables import WEIGHTED_TERMS, Ids, Texts, cell_array, distinct_cells
from fts_batch.index import IndexReader

MinMatch: TypeAlias = int | Literal["all"]
# Some of a batch's rows, with any repeats.
BatchRows: TypeAlias = Array | slice
EVERY_ROW = slice(None)


class Conditions(NamedTuple):
    """What a hit must meet, beside having a score. The `filters` have a row for each query."""

    filters: Filters = NO_FILTERS
    min_match: MinMatch = 1
    phrases: str | None = None
    slop: int = 0
    syntax: list[str] | None = None  # If operators are read, the fields that they may name.

    @property
    def are_of_words(self) -> bool:
        return self.min_match != 1 or self.phrases is not None or self.syntax is not None

    @property
    def are_any(self) -> bool:
        return self.are_of_words or any(condition is not None for condition in self.filters)


class Search(NamedTuple):
    """The best `k` documents for some of a batch's `rows`, which ascend if the batch's conditions apply."""

    rows: Array
    k: int
    is_filtered: bool = False  # Whether they do.
    min_score: float | None = None  # A scorer may prune by it, but need not cut.


class QueryBatch:
    """The queries of a search, which have `qids`, or those of pairs, which repeat.

    Attributes
    ----------
    table : DataFrame
        The user's columns, with a row for each of `cells`.
    texts, codes
        What is analysed, as texts or weighted terms, and each row's place there. Texts are without their operators.
    groups : Groups, optional
        By which hits are collapsed or counted.
    """

    def __init__(
        self,
        cells: pd.Series,
        table: pd.DataFrame,
        n_jobs: int | None,
        qids: Ids | None = None,
        conditions: Conditions | None = None,
        groups: Groups | None = None,
    ) -> None:
        self.cells, self.table, self.n_jobs = cells, table, n_jobs
        self.qids, self.conditions, self.groups = qids, conditions or Conditions(), groups
        self.codes: Array
        self.codes, self.typed = (
            distinct_cells(cells, n_jobs) if qids is None else (np.arange(len(cells)), cell_array(cells))
        )
        self.syntax = None if self.conditions.syntax is None else parsed(self.typed, self.conditions.syntax)
        self.texts: Texts = self.typed if self.syntax is None else self.syntax.plain()
        self._terms: dict[tuple[IndexReader, float], QueryTerms] = {}
        # Each refers to this batch, and a cycle would outlive the call.
        self._prepared = WeakValueDictionary[Any, Any]()

    def __len__(self) -> int:
        return len(self.cells)

    def prepared(self, scorer: Any) -> Any:
        """What a scorer makes of these queries. One that is a part of several others does its work once."""
        if (prepared := self._prepared.get(scorer)) is None:
            prepared = self._prepared[scorer] = scorer.prepare(self)
        return prepared

    def search(self, k: int, min_score: float | None = None) -> Search:
        return Search(np.arange(len(self)), k, self.conditions.are_any, min_score)

    @cached_property
    def examples(self) -> Array:
        """A row for each of `texts`."""
        examples = np.zeros(len(self.texts), np.int64)
        examples[self.codes] = np.arange(len(self))
        return examples

    def filters(self, search: Search) -> Filters:
        filters = self.conditions.filters if search.is_filtered else NO_FILTERS
        return filters if len(search.rows) == len(self) else filters.part(search.rows)

    def groups_of(self, docs: Array) -> Array:
        """A code for each document's group, which ascends with its value, or -1."""
        return np.zeros(len(docs), np.int32) if self.groups is None else self.groups.codes[docs]

    def numbers(self, rows: BatchRows) -> Array:
        return np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows

    def terms(self, reader: IndexReader, piece_weight: float = 1) -> QueryTerms:
        """The `texts`, analysed for an index."""
        if (key := (reader, piece_weight)) not in self._terms:
            self._terms[key] = QueryTerms(self.to_score, self.cells.name, reader, piece_weight, self.n_jobs)
            if (
                self.texts.type == WEIGHTED_TERMS
                and len(terms := self._terms[key].terms)
                and self._terms[key].in_corpus.max() < 0
            ):
                warn(
                    f"None of the weighted terms is in the index; one is {brief(terms[0].as_py())}. They are not "
                    "analysed, so spell them as index.terms does, as index.analyzer.tokenize gives them."
                )
        return self._terms[key]

    def matching(self, reader: IndexReader, fields: Iterable[str], piece_weight: float = 1) -> Clauses | None:
        """What the conditions ask of the words in a document's `fields`, or None if any match will do."""
        if not self.conditions.are_of_words:
            return None
        return build_clauses(
            self.texts,
            self.terms(reader, piece_weight),
            reader,
            fields,
            min_match=self.conditions.min_match,
            phrases=self.conditions.phrases,
            slop=self.conditions.slop,
            n_jobs=self.n_jobs,
        )

    def require_room(self, n_hits: int, ids: Ids) -> None:
        size = n_hits * (40 + ids.bytes_each + (0 if self.qids is None else self.qids.bytes_each))
        require_memory(size, f"A run of up to {n_hits:,} rows", "Lower k, or search the queries in chunks.")

    @cached_property
    def to_score(self) -> Texts | Syntax:
        """What `QueryTerms` takes."""
        return texts_to_score(self.texts, self.conditions.phrases) if self.syntax is None else self.syntax
