"""A batch of queries, which all the scorers of one call share, so that none is analysed twice."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
import pandas as pd

from fts_batch._arrays import NO_FILTERS, Filters
from fts_batch._engine import Matching
from fts_batch._queries._chains import chains_of, phrases_from, signed
from fts_batch._queries._phrases import PhraseOptions, QueryPhrases, read_phrases
from fts_batch._queries._terms import QueryTerms
from fts_batch._runtime import Array, brief, require_memory, warn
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
    phrases: PhraseOptions | None = None

    @property
    def are_any(self) -> bool:
        return self.min_match != 1 or any(condition is not None for condition in (self.phrases, *self.filters))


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
        What is analysed, as texts or weighted terms, and each row's place there.
    """

    def __init__(
        self,
        cells: pd.Series,
        table: pd.DataFrame,
        n_jobs: int | None,
        qids: Ids | None = None,
        conditions: Conditions | None = None,
    ) -> None:
        self.cells, self.table, self.n_jobs = cells, table, n_jobs
        self.qids, self.conditions = qids, conditions or Conditions()
        self.codes: Array
        self.codes, self.texts = (
            distinct_cells(cells, n_jobs) if qids is None else (np.arange(len(cells)), cell_array(cells))
        )
        self._terms: dict[tuple[IndexReader, float], QueryTerms] = {}
        self._prepared = WeakValueDictionary[
            Any, Any
        ]()  # Each refers to this batch, and a cycle would outlive the call.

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

    def numbers(self, rows: BatchRows) -> Array:
        return np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows

    def terms(self, reader: IndexReader, piece_weight: float = 1) -> QueryTerms:
        """The `texts`, analysed for an index."""
        if (key := (reader, piece_weight)) not in self._terms:
            self._terms[key] = QueryTerms(self._quoting[0], self.cells.name, reader, piece_weight, self.n_jobs)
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

    def matching(self, reader: IndexReader, fields: Iterable[str], piece_weight: float = 1) -> Matching | None:
        """What `min_match` and the phrases ask of a document's `fields`, or None if any match will do."""
        _, min_match, options = self.conditions
        if options is None:
            return None if min_match == 1 else _enough_words(self.terms(reader, piece_weight), min_match)
        reader.require_positions("A phrase search")
        (texts, asked), numbers = self._quoting, np.flatnonzero(np.isin(list(reader.counts), list(fields)))
        assert asked is not None
        chains = chains_of(asked.texts, reader)
        phrases = signed(phrases_from(chains, asked.indptr, options.slop, numbers, reader), chains, reader)
        if min_match != 1 or asked.together is texts:
            words = self.terms(reader, piece_weight)
        else:
            words = QueryTerms(asked.together, self.cells.name, reader, 1, self.n_jobs)
        # Asking for all of the phrases' words lets the postings rule most documents out.
        return _enough_words(words, "all" if min_match == 1 else min_match)._replace(phrases=phrases)

    def require_room(self, n_hits: int, ids: Ids) -> None:
        size = n_hits * (40 + ids.bytes_each + (0 if self.qids is None else self.qids.bytes_each))
        require_memory(size, f"A run of up to {n_hits:,} rows", "Lower k, or search the queries in chunks.")

    @cached_property
    def _quoting(self) -> tuple[Texts, QueryPhrases | None]:
        options = self.conditions.phrases
        return (self.texts, None) if options is None else read_phrases(self.texts, options.kind)


def _enough_words(terms: QueryTerms, min_match: MinMatch) -> Matching:
    needed = np.diff(terms.words.indptr) if min_match == "all" else np.full(len(terms), min(min_match, 2**31))
    return Matching(needed, terms.words)
