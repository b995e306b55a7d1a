"""The data that an index is made of."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
from scipy import sparse

from fts_batch._arrays import Rows, rows_of
from fts_batch._runtime import Array
from fts_batch._storage import Saved
from fts_batch._tables import Ids, Stored
from fts_batch.index._positions import Positions
from fts_batch.index._stats import CorpusStats
from fts_batch.text import Analyzer


class Counts(NamedTuple):
    """A documents x vocabulary matrix for each field. Every entry of the vocabulary is used."""

    vocabulary: pa.LargeStringArray
    fields: Mapping[str, sparse.csr_array]


@dataclass(eq=False, repr=False)
class Contents:
    """Everything that an index stores.

    `terms` has a sorted vocabulary and sorted rows. `words` counts words as they were written:
    compounds and, under stems or n-grams, all others too. It is None if there never was a text. Whole
    counts have the narrowest type that holds them, so they must be widened before they are added up.
    """

    ids: Ids
    analyzer: Analyzer
    terms: Counts
    words: Counts | None
    lengths: Mapping[str, Array]
    ids_are_a_column: bool  # Or else the frames' index gives them.
    stored: Stored
    positions: Positions | None
    has_untyped_columns: bool = False  # Whether numbers and dates from CSV may have been stored as text.

    @property
    def has_positions(self) -> bool:
        return self.positions is not None

    def n_counts(self, field: str) -> int:
        return int(self.terms.fields[field].nnz)

    def field_for(self, field: str, docs: slice | Array) -> tuple[Rows, Array]:
        """The field's counts and lengths, of which only those of `docs` may be read."""
        return rows_of(self.terms.fields[field]), self.lengths[field]

    def own_stats(self) -> CorpusStats | None:
        """The statistics of just these documents, if they were saved with them."""
        return None

    @property
    def saved_scorers(self) -> Mapping[str, Saved]:
        """The postings that were saved with them, by `postings_key`."""
        return {}
