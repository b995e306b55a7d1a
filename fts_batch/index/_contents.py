"""The data that an index is made of."""

from typing import NamedTuple

import pyarrow as pa
from scipy import sparse

from fts_batch._runtime import Array
from fts_batch._tables import Ids
from fts_batch.text import Analyzer


class Counts(NamedTuple):
    """A documents x vocabulary matrix for each field. Every entry of the vocabulary is used."""

    vocabulary: pa.LargeStringArray
    fields: dict[str, sparse.csr_array]


class Contents(NamedTuple):
    """Everything that an index stores.

    `terms` has a sorted vocabulary and sorted rows. `words` counts words as they were written:
    compounds and, under a stemmer, all others too. It is None if there never was a text.
    """

    ids: Ids
    analyzer: Analyzer
    terms: Counts
    words: Counts | None
    lengths: dict[str, Array]
    ids_are_a_column: bool  # Or else the frames' index gives them.
