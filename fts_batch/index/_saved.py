"""An index's saved form: writing its contents as settings and arrays, and reading them back.

Opening a folder, of any age, takes these steps:

1. `Index.load` calls `_storage.load`, which reads the manifest and opens each file.
2. On the way, `upgrade` in `_storage/_migrations.py` rewrites an older manifest in memory, one version at a time.
3. `SavedContents`, below, gets the result as a `SavedFolder`, and turns its files into an index's `Contents`.

So this file reads only the current format. An older folder differs only in these values, which `upgrade` writes:

- ``total_length`` is None if no statistics were saved. They are then computed from the counts.
- A stored scorer has ``is_outdated`` if its postings have an older layout. They are then ignored.
- ``has_untyped_columns`` is true if numbers and dates from CSV may have been stored as text.
- ``analyzer`` names the version of the text rules that made the terms. `analyzer_from_saved` reads it.

The arrays are::

    ids, terms, doc_freq              The terms are sorted.
    F-lengths, F-totals               For field number F: each document's length, and each term's count in the corpus.
    F-terms-indptr, -indices, -data   The field's CSR matrix. Whole counts have the narrowest type that holds them.
    words, F-words-*                  If built from text: `Contents.words`, in the same form.
    positions-vocabulary, -indptr, -codes    If built with positions.
    stored-C                          Stored column number C.
    scorerS-*                         The postings of stored scorer number S, whose label is in the settings.
"""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from fts_batch._arrays import Rows, csr, downcast_counts, rows_of, sorted_unique
from fts_batch._runtime import Array, cached_property, kernel
from fts_batch._storage import LazyMapping, SavedFolder
from fts_batch._tables import Ids, StoredColumns, id_keys, labels_from_saved, labels_to_save
from fts_batch.index._merge import NewBuilder
from fts_batch.index._positions import Positions
from fts_batch.index._reader import Contents, CorpusStats, Counts, IndexReader, postings_key
from fts_batch.text import BREAK, analyzer_from_saved, analyzer_to_save

# Settings for the manifest, and arrays by the names of their files.
_ToSave: TypeAlias = tuple[dict[str, Any], dict[str, Any]]

# To get more ids than this at once, all of them are read.
_MAX_IDS_READ_SINGLY = 1 << 12
_DOCS_PER_PAGE = 1 << 8


# Writing


def contents_to_save(reader: IndexReader) -> _ToSave:
    contents = reader.contents
    stats = reader.stats
    id_settings, id_array = labels_to_save(contents.ids.labels)
    settings = {
        "fields": list(contents.lengths),
        "ids": id_settings,
        "ids_are_a_column": contents.ids_are_a_column,
        "analyzer": analyzer_to_save(contents.analyzer),
        "total_length": stats.total_length,
        "has_untyped_columns": contents.has_untyped_columns,
    }
    arrays = {"ids": id_array, "doc_freq": stats.terms.doc_freq}
    arrays |= _counts_to_save("terms", contents.terms)
    if contents.words is not None:
        arrays |= _counts_to_save("words", contents.words)
    for number, (field, lengths) in enumerate(contents.lengths.items()):
        arrays[f"{number}-lengths"] = lengths
        arrays[f"{number}-totals"] = stats.terms.totals(field)
    if contents.positions is not None:
        arrays |= _with_prefix("positions-", contents.positions._asdict())
    stored_settings, stored_arrays = stored_to_save(contents.stored)
    return settings | stored_settings, arrays | stored_arrays


def stored_to_save(stored: StoredColumns) -> _ToSave:
    arrays = {f"stored-{number}": stored.array(name) for number, name in enumerate(stored.names)}
    return {"stored": stored.names}, arrays


def scorers_to_save(scorers: Iterable[Any], new_builder: NewBuilder) -> _ToSave:
    """The labels and postings of lexical scorers. Scorers with the same postings are saved once."""
    distinct = {postings_key(scorer.postings_label): scorer for scorer in scorers}.values()
    arrays: dict[str, Any] = {}
    for number, scorer in enumerate(distinct):
        arrays |= _with_prefix(f"scorer{number}-", scorer.postings_to_save(new_builder))
    return {"scorers": [scorer.postings_label for scorer in distinct]}, arrays


def _counts_to_save(kind: str, counts: Counts) -> dict[str, Any]:
    arrays = {kind: counts.vocabulary}
    for number, matrix in enumerate(counts.fields.values()):
        rows = rows_of(matrix)._replace(data=downcast_counts(matrix.data))
        arrays |= _with_prefix(f"{number}-{kind}-", rows._asdict())
    return arrays


def _with_prefix(prefix: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {prefix + name: values for name, values in arrays.items()}


# Reading


class SavedContents(Contents):
    """The contents of a saved index. Kernels trust their arrays, so the structure of each is checked before use.

    The counts and lengths are checked at once, unless `saved` is lazy. All else is checked on its first use.
    """

    def __init__(self, saved: SavedFolder) -> None:
        settings = saved.settings
        self.saved = saved
        self.ids = _SavedIds(saved)
        self.ids_are_a_column = settings["ids_are_a_column"]
        self.has_untyped_columns = settings["has_untyped_columns"]
        self.lengths = LazyMapping(settings["fields"], self._read_lengths)
        self.terms = self._read_counts("terms")
        self._paged_fields = LazyMapping(settings["fields"], self._open_paged_field)
        self.stored = stored_from_saved(saved, len(self.ids))
        words = None if saved.is_lazy else saved.arrays.get("words")
        self.analyzer = analyzer_from_saved(settings["analyzer"], saved.path, words, self.terms.vocabulary)
        if not saved.is_lazy:
            self._read_all_fields()

    @cached_property
    def words(self) -> Counts | None:  # type: ignore[override]
        """An index that was made from counts has none, in any version of the format."""
        return self._read_counts("words") if "words" in self.saved.files else None

    @property
    def has_positions(self) -> bool:
        return "positions-codes" in self.saved.files

    @cached_property
    def positions(self) -> Positions | None:  # type: ignore[override]
        if not self.has_positions:
            return None
        saved = self.saved.part("positions-")
        vocabulary = saved.arrays["vocabulary"]
        indptr = saved.numbers("indptr")
        codes = saved.numbers("codes")
        n_rows = len(self.lengths) * len(self.ids)
        are_in_range = codes.min(initial=BREAK) >= BREAK and codes.max(initial=BREAK) < len(vocabulary)
        saved.require(are_in_range and _is_valid_indptr(indptr, n_rows, len(codes)), "codes")
        return Positions(vocabulary.cast(pa.large_string()), indptr, codes)

    def own_stats(self) -> CorpusStats | None:
        total_length = self.saved.settings["total_length"]
        if total_length is None:  # Written by the migration from format 1, which saved no statistics.
            return None
        n_docs = len(self.ids)
        terms = self.terms.vocabulary
        doc_freq = self.saved.numbers("doc_freq")
        self.saved.require(len(doc_freq) == len(terms) and ((doc_freq >= 0) & (doc_freq <= n_docs)).all(), "doc_freq")
        return CorpusStats(n_docs, terms, doc_freq, total_length, count_field=self._read_totals)

    @property
    def saved_postings(self) -> Mapping[str, SavedFolder]:
        return postings_from_saved(self.saved)

    def n_counts(self, field: str) -> int:
        return len(self.saved.files[self._file_name(field, "terms-indices")])

    def field_for(self, field: str, docs: slice | Array) -> tuple[Rows, Array]:
        return self._paged_fields[field].for_docs(docs) if self.saved.is_lazy else super().field_for(field, docs)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as plain `Contents`, which need no folder."""
        ids = Ids(pd.Series(self.ids.labels), known_unique=True)
        return Contents, (
            ids,
            self.analyzer,
            self.terms,
            self.words,
            self.lengths,
            self.ids_are_a_column,
            self.stored,
            self.positions,
            self.has_untyped_columns,
        )

    def _file_name(self, field: str, suffix: str) -> str:
        return f"{self.saved.settings['fields'].index(field)}-{suffix}"

    def _read_all_fields(self) -> None:
        for by_field in (self.lengths, self.terms.fields, self.words.fields if self.words else {}):
            list(by_field.values())  # A `LazyMapping` reads and keeps each value that is asked for.

    def _read_totals(self, field: str) -> Array:
        return self.saved.numbers(self._file_name(field, "totals"))

    def _read_lengths(self, field: str) -> Array:
        name = self._file_name(field, "lengths")
        lengths = self.saved.numbers(name)
        self.saved.require(len(lengths) == len(self.ids), name)
        return lengths

    def _read_counts(self, kind: str) -> Counts:
        """`kind` is "terms" or "words"."""
        vocabulary = self.saved.arrays[kind].cast(pa.large_string())
        matrices = LazyMapping(self.saved.settings["fields"], partial(self._read_matrix, kind, len(vocabulary)))
        return Counts(vocabulary, matrices)

    def _read_matrix(self, kind: str, n_columns: int, field: str) -> sparse.csr_array:
        name = self._file_name(field, kind)
        indptr, indices, data = (self.saved.numbers(f"{name}-{part}") for part in Rows._fields)
        has_shape = len(indices) == len(data) and _is_valid_indptr(indptr, len(self.ids), len(data))
        # Read as unsigned, a negative index is too large, so one pass checks both bounds.
        are_in_range = not len(indices) or indices.view(f"u{indices.itemsize}").max() < n_columns
        self.saved.require(has_shape and are_in_range, f"{name}-indices")
        matrix = csr(Rows(indptr, indices, data), n_columns)
        if kind == "terms":  # The rows of words need not be sorted.
            self.saved.require(matrix.has_canonical_format, f"{name}-indices")
        return matrix

    def _open_paged_field(self, field: str) -> "_PagedField":
        return _PagedField(self.saved.part(self._file_name(field, "")), len(self.ids), len(self.terms.vocabulary))


def stored_from_saved(saved: SavedFolder, n_docs: int) -> StoredColumns:
    columns = {}
    for number, name in enumerate(saved.settings["stored"]):
        file_name = f"stored-{number}"
        columns[name] = saved.files[file_name]
        saved.require(len(columns[name]) == n_docs, file_name)
    return StoredColumns(columns)


def postings_labels(saved: SavedFolder) -> list[dict[str, Any]]:
    """The label of each scorer that was saved with postings: its kind, its parameters and a digest of its boost."""
    return saved.settings["scorers"]


def postings_from_saved(saved: SavedFolder) -> dict[str, SavedFolder]:
    """The files of each stored scorer's postings, by `postings_key`."""
    return {
        postings_key(label): saved.part(f"scorer{number}-")
        for number, label in enumerate(postings_labels(saved))
        if not label.get("is_outdated")  # Only the migration from format 2 writes this flag.
    }


def _is_valid_indptr(indptr: Array, n_rows: int, n_entries: int) -> bool:
    if len(indptr) != n_rows + 1 or indptr[0] != 0 or indptr[-1] != n_entries:
        return False
    return bool((np.diff(indptr) >= 0).all())


# Reading a large index lazily, so that a call touches only the parts of the files that it needs


class _SavedIds(Ids):
    """Ids that stay in their file for as long as possible. A search needs only the ids of its hits."""

    def __init__(self, saved: SavedFolder) -> None:
        self._settings = saved.settings["ids"]
        self._file = saved.files["ids"]
        self.name = self._settings["name"]
        self.is_text = self._file.type == pa.large_string()
        text_bytes = self._file.n_bytes if self.is_text else 0
        self.bytes_each = 8 + text_bytes // max(len(self), 1)
        # The type of categorical ids depends on all their values.
        self._reads_all = not saved.is_lazy or self._settings["dtype"] == "category"

    def __len__(self) -> int:
        return len(self._file)

    @cached_property
    def labels(self) -> pd.Index:
        values = labels_from_saved(self._settings, self._file.whole)
        self._reads_all = True
        return pd.Index(values.array, name=values.name, dtype=values.dtype)

    @cached_property
    def _keys(self) -> Any:
        return self._file.whole if self.is_text else id_keys(self._file.whole.to_pandas())

    def take(self, rows: Array, n_jobs: int | None = 1) -> pd.Series:
        if self._reads_all or len(rows) > _MAX_IDS_READ_SINGLY:
            return super().take(rows, n_jobs)
        return labels_from_saved(self._settings, self._file.take(rows))


class _PagedField:
    """One field's counts and lengths. Each page of documents is checked when it is first asked for."""

    def __init__(self, saved: SavedFolder, n_docs: int, n_terms: int) -> None:
        self._saved = saved
        self._n_docs = n_docs
        self._n_terms = n_terms
        self._rows = Rows(*(saved.files[f"terms-{part}"].unchecked() for part in Rows._fields))
        self._lengths = saved.files["lengths"].unchecked()
        self._is_checked = np.zeros(_n_pages(n_docs), bool)
        indptr, indices, data = self._rows
        has_types = indptr.dtype.kind == indices.dtype.kind == "i"
        has_shape = len(indptr) - 1 == len(self._lengths) == n_docs and len(indices) == len(data)
        saved.require(has_types and has_shape, "terms-indices")

    def for_docs(self, docs: slice | Array) -> tuple[Rows, Array]:
        """The whole arrays, of which only the entries of `docs` are sure to have been checked."""
        if self._is_checked.all():
            return self._rows, self._lengths
        if isinstance(docs, slice):
            pages = np.arange(docs.start // _DOCS_PER_PAGE, _n_pages(docs.stop))
        else:
            pages = docs // _DOCS_PER_PAGE
        unchecked = pages[~self._is_checked[pages]]
        if len(unchecked):
            self._check(sorted_unique(unchecked))
        return self._rows, self._lengths

    def _check(self, pages: Array) -> None:
        """Verify the checksums of these pages' bytes, and then the structure of their rows."""
        files = self._saved.files
        indptr, indices, data = self._rows
        doc_starts = pages * _DOCS_PER_PAGE
        doc_ends = np.minimum(doc_starts + _DOCS_PER_PAGE, self._n_docs)
        files["lengths"].check(doc_starts, doc_ends)
        files["terms-indptr"].check(doc_starts, doc_ends + 1)

        starts = indptr[doc_starts].astype(np.int64)
        ends = indptr[doc_ends].astype(np.int64)
        self._saved.require(((starts >= 0) & (starts <= ends) & (ends <= len(data))).all(), "terms-indptr")
        files["terms-indices"].check(starts, ends)
        files["terms-data"].check(starts, ends)
        self._saved.require(_are_pages_valid(indptr, indices, doc_starts, doc_ends, self._n_terms), "terms-indices")
        self._is_checked[pages] = True


def _n_pages(n_docs: int) -> int:
    return (n_docs + _DOCS_PER_PAGE - 1) // _DOCS_PER_PAGE


@kernel
def _are_pages_valid(indptr: Array, indices: Array, doc_starts: Array, doc_ends: Array, n_terms: int) -> bool:
    """Whether each row of the pages has strictly ascending terms below `n_terms`. The bounds have shape (n_pages,).

    The terms may descend only where a row starts. Counting all of a page's descents takes one loop that vectorises, and
    those at the starts of rows are subtracted.
    """
    for page in range(len(doc_starts)):
        page_start, page_end = indptr[doc_starts[page]], indptr[doc_ends[page]]
        n_descents = 0
        for doc in range(doc_starts[page], doc_ends[page]):
            start, end = indptr[doc], indptr[doc + 1]
            if not start <= end <= page_end:
                return False
            if start < end and not 0 <= indices[start] <= indices[end - 1] < n_terms:
                return False
            n_descents -= page_start < start < end and indices[start] <= indices[start - 1]
        for at in range(np.uint64(page_start + 1), np.uint64(page_end)):
            n_descents += indices[at] <= indices[at - np.uint64(1)]
        if n_descents:
            return False
    return True
