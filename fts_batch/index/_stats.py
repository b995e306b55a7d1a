"""The corpus-wide figures that a score depends on."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa

from fts_batch._arrays import SortedStrings
from fts_batch._runtime import Array, cached_property, read_only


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
        self,
        n_docs: int,
        terms: pa.LargeStringArray,
        doc_freq: Array,
        total_length: dict[str, float],
        count_field: Callable[[str], Array] | None = None,
        words: tuple[pa.LargeStringArray, Array] | None = None,
    ) -> None:
        self.words = words  # For a corpus in shards, none of which knows them all.
        self.n_docs, self.total_length = n_docs, total_length
        self.terms = TermStats(terms, read_only(doc_freq), count_field)

    @property
    def doc_freq(self) -> pd.Series:
        labels = pd.Index(self.terms.vocabulary.to_pandas(), name="term")
        return pd.Series(self.terms.doc_freq, labels, name="df", copy=True)

    @property
    def avg_length(self) -> dict[str, float]:
        return {field: total / max(self.n_docs, 1) for field, total in self.total_length.items()}

    def __repr__(self) -> str:
        return f"CorpusStats(n_docs={self.n_docs}, n_terms={len(self.terms.doc_freq)}, avg_length={self.avg_length})"


class TermStats:
    """The corpus's sorted `vocabulary`, and figures in its order. Few models need `totals`, so they are lazy."""

    def __init__(
        self, vocabulary: pa.LargeStringArray, doc_freq: Array, count_field: Callable[[str], Array] | None
    ) -> None:
        self.vocabulary, self.doc_freq, self._count_field = vocabulary, doc_freq, count_field
        self._totals: dict[str, Array] = {}

    @cached_property
    def table(self) -> SortedStrings:
        return SortedStrings(self.vocabulary)

    def totals(self, field: str) -> Array:
        """How often each term stands in `field`, over all documents."""
        if field not in self._totals:
            assert self._count_field is not None
            self._totals[field] = self._count_field(field)
        return self._totals[field]

    def of(self, terms: Array, figures: Array) -> Array:
        """`figures` for some places in the vocabulary, and 0 for each -1."""
        return np.where(terms < 0, 0, figures[terms]) if len(figures) else np.zeros(len(terms), figures.dtype)
