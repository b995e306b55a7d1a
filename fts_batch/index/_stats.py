"""The corpus-wide figures that a score depends on."""

from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from fts_batch._jit import Array, read_only
from fts_batch._strings import StringTable


class CorpusStats:
    """All that a scorer knows of the corpus as a whole, as given by `Index.stats`.

    Attributes
    ----------
    n_docs : int
        The number of documents, empty ones included.
    doc_freq : Series
        For each term, the number of documents that hold it in any field.
    avg_length : dict
        For each field, its mean number of words.
    """

    def __init__(
        self, n_docs: int, terms: pa.LargeStringArray, doc_freq: Array, total_length: dict[str, float]
    ) -> None:
        self.n_docs = n_docs
        self._terms, self._doc_freq, self._total_length = terms, read_only(doc_freq), total_length

    @property
    def doc_freq(self) -> pd.Series:
        return pd.Series(self._doc_freq, pd.Index(self._terms.to_pandas(), name="term"), name="df", copy=True)

    @property
    def avg_length(self) -> dict[str, float]:
        return {field: total / max(self.n_docs, 1) for field, total in self._total_length.items()}

    def __repr__(self) -> str:
        return f"CorpusStats(n_docs={self.n_docs}, n_terms={len(self._terms)}, avg_length={self.avg_length})"

    @cached_property
    def _table(self) -> StringTable:
        return StringTable(self._terms)

    def _doc_freq_of(self, terms: pa.LargeStringArray) -> Array:
        """The document frequency of any terms: 0 for those that the corpus lacks."""
        if terms is self._terms:
            return self._doc_freq
        found = self._table.find(terms)
        doc_freq = np.zeros(len(terms), np.int64)
        doc_freq[found >= 0] = self._doc_freq[found[found >= 0]]
        return doc_freq
