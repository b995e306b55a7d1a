"""An index's contents as the settings and arrays of a saved folder. The arrays are::

ids, terms, doc_freq                the terms are sorted
F-lengths, F-totals                 for field number F: each document's length, and each term's count
F-terms-indptr, -indices, -data     its CSR matrix. Whole counts have the narrowest type that holds them.
words, F-words-*                    if built from text: compounds (with a stemmer, all words) as they were written
positions-vocabulary, -indptr, -codes
stored-C                            stored column C
scorerS-*                           the postings of stored scorer S, whose spec and boost digest are in the settings
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from fts_batch._arrays import Rows, csr, narrowed, rows_of
from fts_batch._runtime import Array, cached_property
from fts_batch._storage import Lazy, Saved
from fts_batch._tables import Ids, Stored, labels_to_save
from fts_batch.index._contents import Contents, Counts
from fts_batch.index._paged import PagedField, SavedIds
from fts_batch.index._positions import Positions
from fts_batch.index._postings import scorers_from_saved
from fts_batch.index._reader import IndexReader
from fts_batch.index._stats import CorpusStats
from fts_batch.text import BREAK, analyzer_from_saved, analyzer_to_save


def contents_to_save(reader: IndexReader) -> tuple[dict[str, Any], dict[str, Any]]:
    contents = reader.contents
    ids, keys = labels_to_save(contents.ids.labels)
    settings = {"fields": list(contents.lengths), "ids": ids, "ids_are_a_column": contents.ids_are_a_column}
    settings |= {"analyzer": analyzer_to_save(contents.analyzer), "total_length": reader.stats.total_length}
    settings["has_untyped_columns"] = contents.has_untyped_columns
    arrays = {"ids": keys, "doc_freq": reader.stats.terms.doc_freq}
    for kind, counts in (("terms", contents.terms), ("words", contents.words)):
        if counts is not None:
            arrays[kind] = counts.vocabulary
            for number, matrix in enumerate(counts.fields.values()):
                rows = rows_of(matrix)._replace(data=narrowed(matrix.data))
                arrays |= {f"{number}-{kind}-{part}": values for part, values in rows._asdict().items()}
    for number, (field, lengths) in enumerate(contents.lengths.items()):
        arrays |= {f"{number}-lengths": lengths, f"{number}-totals": reader.stats.terms.totals(field)}
    if contents.positions:
        arrays |= {f"positions-{name}": values for name, values in contents.positions._asdict().items()}
    stored_settings, stored_arrays = stored_to_save(contents.stored)
    return settings | stored_settings, arrays | stored_arrays


def stored_to_save(stored: Stored) -> tuple[dict[str, Any], dict[str, Any]]:
    return {"stored": stored.names}, {f"stored-{n}": stored.array(name) for n, name in enumerate(stored.names)}


def stored_from_saved(saved: Saved, n_docs: int) -> Stored:
    files = {name: f"stored-{number}" for number, name in enumerate(saved.settings["stored"])}
    for file in files.values():
        saved.require(len(saved.files[file]) == n_docs, file)
    return Stored({name: saved.files[file] for name, file in files.items()})


class SavedContents(Contents):
    """Each part is checked when it is first used, and all at once unless `saved` is lazy."""

    def __init__(self, saved: Saved) -> None:
        self.saved, settings = saved, saved.settings
        self.ids, self.ids_are_a_column = SavedIds(saved), settings["ids_are_a_column"]
        self.lengths, self.terms = Lazy(settings["fields"], self._lengths), self._counts("terms")
        shape = len(self.ids), len(self.terms.vocabulary)
        self._paged = Lazy(settings["fields"], lambda field: PagedField(saved.part(self._name(field, "")), shape))
        self.has_untyped_columns = settings["has_untyped_columns"]
        self.stored = stored_from_saved(saved, len(self.ids))
        words = None if saved.is_lazy else saved.arrays.get("words")
        self.analyzer = analyzer_from_saved(settings["analyzer"], saved.path, words, self.terms.vocabulary)
        if not saved.is_lazy:
            for part in (self.lengths, self.terms.fields, self.words.fields if self.words else {}):
                dict(part)

    @cached_property
    def words(self) -> Counts | None:  # type: ignore[override]
        return self._counts("words") if "words" in self.saved.files else None

    @property
    def has_positions(self) -> bool:
        return "positions-codes" in self.saved.files

    @cached_property
    def positions(self) -> Positions | None:  # type: ignore[override]
        if not self.has_positions:
            return None
        saved = self.saved.part("positions-")
        words, indptr, codes = saved.arrays["vocabulary"], saved.numbers("indptr"), saved.numbers("codes")
        fits = len(indptr) == len(self.lengths) * len(self.ids) + 1 and (indptr[0], indptr[-1]) == (0, len(codes))
        in_range = codes.min(initial=BREAK) >= BREAK and codes.max(initial=BREAK) < len(words)
        saved.require(fits and in_range and (np.diff(indptr) >= 0).all(), "codes")
        return Positions(words.cast(pa.large_string()), indptr, codes)

    def own_stats(self) -> CorpusStats | None:
        if self.saved.settings["total_length"] is None:
            return None
        doc_freq, terms = self.saved.numbers("doc_freq"), self.terms.vocabulary
        self.saved.require(
            len(doc_freq) == len(terms) and ((doc_freq >= 0) & (doc_freq <= len(self.ids))).all(), "doc_freq"
        )
        return CorpusStats(len(self.ids), terms, doc_freq, self.saved.settings["total_length"], self._totals)

    @property
    def saved_scorers(self) -> Mapping[str, Saved]:
        return scorers_from_saved(self.saved)

    def n_counts(self, field: str) -> int:
        return len(self.saved.files[self._name(field, "terms-indices")])

    def field_for(self, field: str, docs: slice | Array) -> tuple[Rows, Array]:
        return self._paged[field].for_docs(docs) if self.saved.is_lazy else super().field_for(field, docs)

    def __reduce__(self) -> tuple[Any, ...]:
        ids = Ids(pd.Series(self.ids.labels), known_unique=True)
        counted = self.analyzer, self.terms, self.words, self.lengths
        return Contents, (ids, *counted, self.ids_are_a_column, self.stored, self.positions, self.has_untyped_columns)

    def _name(self, field: str, part: str) -> str:
        return f"{self.saved.settings['fields'].index(field)}-{part}"

    def _totals(self, field: str) -> Array:
        return self.saved.numbers(self._name(field, "totals"))

    def _lengths(self, field: str) -> Array:
        lengths = self.saved.numbers(name := self._name(field, "lengths"))
        self.saved.require(len(lengths) == len(self.ids), name)
        return lengths

    def _counts(self, kind: str) -> Counts:
        vocabulary = self.saved.arrays[kind].cast(pa.large_string())
        return Counts(vocabulary, Lazy(self.saved.settings["fields"], partial(self._matrix, kind, len(vocabulary))))

    def _matrix(self, kind: str, width: int, field: str) -> sparse.csr_array:
        name = self._name(field, kind)
        indptr, indices, data = (self.saved.numbers(f"{name}-{part}") for part in Rows._fields)
        fits = len(indptr) == len(self.ids) + 1 and indptr[0] == 0 and indptr[-1] == len(indices) == len(data)
        in_range = not len(indices) or indices.view(f"u{indices.itemsize}").max() < width
        self.saved.require(fits and in_range and (np.diff(indptr) >= 0).all(), f"{name}-indices")
        matrix = csr(Rows(indptr, indices, data), width)
        self.saved.require(kind == "words" or matrix.has_canonical_format, f"{name}-indices")
        return matrix
