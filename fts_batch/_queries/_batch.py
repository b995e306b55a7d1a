"""A batch of queries, which all the scorers of one call share, so that none is analysed twice."""

from collections.abc import Iterable
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
import pandas as pd

from fts_batch._arrays import Groups
from fts_batch._engine import Clauses, Search
from fts_batch._queries._clauses import WordConditions, build_clauses
from fts_batch._queries._syntax import Syntax, parse_syntax, texts_to_score
from fts_batch._queries._terms import QueryTerms, QueryUnit
from fts_batch._runtime import Array, cached_property, require_memory, short_repr, warn
from fts_batch._tables import WEIGHTED_TERMS, Ids, Texts, cell_array, distinct_cells
from fts_batch.index import IndexReader

# Some of a batch's rows, with any repeats.
BatchRows: TypeAlias = Array | slice
EVERY_ROW = slice(None)


class QueryBatch:
    """The queries of a search, which have `qids`, or those of pairs, which have none and may repeat.

    Attributes
    ----------
    cells : Series
        Each row's query, as the user gave it.
    table : DataFrame
        The user's columns, with a row for each of `cells`.
    raw_texts, texts
        The queries to analyse, as texts or weighted terms, with and without their operators. For pairs they are the
        distinct ones.
    codes : array
        Each row's position in `texts`.
    groups : Groups, optional
        The groups by which hits are collapsed or counted.
    """

    def __init__(
        self,
        cells: pd.Series,
        table: pd.DataFrame,
        n_jobs: int | None,
        qids: Ids | None = None,
        groups: Groups | None = None,
        conditions: WordConditions | None = None,
    ) -> None:
        self.cells = cells
        self.table = table
        self.n_jobs = n_jobs
        self.qids = qids
        self.groups = groups
        self._conditions = conditions or WordConditions()
        self.codes: Array
        if qids is None:
            self.codes, self.raw_texts = distinct_cells(cells, n_jobs)
        else:
            self.codes = np.arange(len(cells))
            self.raw_texts = cell_array(cells)
        syntax_of = self._conditions.syntax_of
        self.syntax = None if syntax_of is None else parse_syntax(self.raw_texts, syntax_of)
        self.texts: Texts = self.raw_texts if self.syntax is None else self.syntax.plain()
        self._terms: dict[tuple[IndexReader, float, QueryUnit], QueryTerms] = {}
        # Each value refers to this batch, and a reference cycle would keep them all in memory after the call.
        self._prepared = WeakValueDictionary[Any, Any]()

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def has_word_conditions(self) -> bool:
        return self._conditions.are_any

    def prepared(self, scorer: Any) -> Any:
        """``scorer.prepare(self)``. A scorer that is a part of several others is prepared only once."""
        prepared = self._prepared.get(scorer)
        if prepared is None:
            prepared = self._prepared[scorer] = scorer.prepare(self)
        return prepared

    def unfiltered_search(self, k: int) -> Search:
        """The search for all rows, with no filter."""
        return Search(np.arange(len(self)), k, checks_words=self.has_word_conditions)

    def by_text(self, search: Search) -> Search:
        """`search` with positions in `texts` as its rows. They differ only for pairs, which have no filters."""
        return search._replace(rows=self.codes[search.rows])

    @cached_property
    def row_of_text(self) -> Array:
        """For each of `texts`, a row that has it."""
        rows = np.zeros(len(self.texts), np.int64)
        rows[self.codes] = np.arange(len(self))
        return rows

    def groups_of(self, docs: Array) -> Array:
        """A code for each document's group, which ascends with its value, or -1."""
        return np.zeros(len(docs), np.int32) if self.groups is None else self.groups.codes[docs]

    def numbers(self, rows: BatchRows) -> Array:
        return np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows

    def terms(self, reader: IndexReader, piece_weight: float = 1, unit: QueryUnit = "word") -> QueryTerms:
        """The `texts`, analysed for an index."""
        key = reader, piece_weight, unit
        if key not in self._terms:
            analysed = QueryTerms(
                self.to_score, self.cells.name, reader, self.n_jobs, piece_weight=piece_weight, unit=unit
            )
            if self.texts.type == WEIGHTED_TERMS and len(analysed.terms) and analysed.in_corpus.max() < 0:
                warn(
                    f"None of the weighted terms is in the index; one is {short_repr(analysed.terms[0].as_py())}. They "
                    "are not analysed, so spell them as index.terms does, as index.analyzer.tokenize gives them."
                )
            self._terms[key] = analysed
        return self._terms[key]

    def clauses(self, reader: IndexReader, fields: Iterable[str], terms: QueryTerms | None = None) -> Clauses | None:
        """What `min_match`, phrases and operators ask of a document's `fields`, or None if any match will do."""
        if not self.has_word_conditions:
            return None
        terms = self.terms(reader) if terms is None else terms
        return build_clauses(self.texts, terms, reader, fields, self._conditions, self.n_jobs)

    def require_room(self, n_hits: int, ids: Ids) -> None:
        size = n_hits * (40 + ids.bytes_each + (0 if self.qids is None else self.qids.bytes_each))
        require_memory(size, f"A run of up to {n_hits:,} rows", "Lower k, or search the queries in chunks.")

    @cached_property
    def to_score(self) -> Texts | Syntax:
        """What `QueryTerms` takes."""
        return texts_to_score(self.texts, self._conditions.phrases) if self.syntax is None else self.syntax
