"""The data that an index is made of."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
from scipy import sparse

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
    compounds and, under stems or n-grams, all others too. It is None if there never was a text.
    """

    ids: Ids
    analyzer: Analyzer
    terms: Counts
    words: Counts | None
    lengths: Mapping[str, Array]
    ids_are_a_column: bool  # Or else the frames' index gives them.
    stored: Stored
    positions: Positions | None

    @property
    def has_positions(self) -> bool:
        return self.positions is not None

    def own_stats(self) -> CorpusStats | None:
        """The statistics of just these documents, if they were saved with them."""
        return None

    def saved_scorer(self, key: str) -> Saved | None:
        """The matrix of the scorer with this key, if it was saved with them."""
        return None
