"""The large parts of a saved index, read and checked only where a call needs them."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fts_batch._arrays import Rows, sorted_distinct
from fts_batch._runtime import Array, cached_property, kernel
from fts_batch._storage import Saved
from fts_batch._tables import Ids, id_keys, labels_from_saved

_FEW_IDS = 1 << 12
# The counts are checked for so many documents at a time.
_PAGE = 1 << 8


class PagedField:
    """A field's counts and lengths, checked only where they are read."""

    def __init__(self, saved: Saved, shape: tuple[int, int]) -> None:
        self._saved, (self._n_docs, self._n_terms) = saved, shape
        self._rows = rows = Rows(*(saved.files[f"terms-{part}"].unchecked() for part in Rows._fields))
        self._lengths, self._is_checked = saved.files["lengths"].unchecked(), np.zeros(-(-shape[0] // _PAGE), bool)
        sizes = len(rows.indptr) - 1, len(self._lengths), len(rows.data)
        is_typed = rows.indptr.dtype.kind == rows.indices.dtype.kind == "i"
        saved.require(is_typed and sizes == (self._n_docs, self._n_docs, len(rows.indices)), "terms-indices")

    def for_docs(self, docs: slice | Array) -> tuple[Rows, Array]:
        pages = np.arange(docs.start // _PAGE, -(-docs.stop // _PAGE)) if isinstance(docs, slice) else docs // _PAGE
        if len(pages := pages[~self._is_checked[pages]]):
            self._check(pages := sorted_distinct(pages))
            self._is_checked[pages] = True
        return self._rows, self._lengths

    def _check(self, pages: Array) -> None:
        files, firsts, lasts = self._saved.files, pages * _PAGE, np.minimum((pages + 1) * _PAGE, self._n_docs)
        files["lengths"].check(firsts, lasts)
        files["terms-indptr"].check(firsts, lasts + 1)
        starts, ends = (self._rows.indptr[docs].astype(np.int64) for docs in (firsts, lasts))
        self._saved.require(((starts >= 0) & (starts <= ends) & (ends <= len(self._rows.data))).all(), "terms-indptr")
        files["terms-indices"].check(starts, ends)
        files["terms-data"].check(starts, ends)
        self._saved.require(_are_sound(*self._rows[:2], firsts, lasts, self._n_terms), "terms-indices")


@kernel
def _are_sound(indptr: Array, indices: Array, firsts: Array, lasts: Array, n_terms: int) -> bool:
    """Whether these runs of rows are sorted and in range. Terms may fall only where a row starts."""
    for page in range(len(firsts)):
        start, end, falls = indptr[firsts[page]], indptr[lasts[page]], 0
        for doc in range(firsts[page], lasts[page]):
            first, last = indptr[doc], indptr[doc + 1]
            if not first <= last <= end or (first < last and not 0 <= indices[first] <= indices[last - 1] < n_terms):
                return False
            falls -= start < first < last and indices[first] <= indices[first - 1]
        for at in range(np.uint64(start + 1), np.uint64(end)):
            falls += indices[at] <= indices[at - np.uint64(1)]
        if falls:
            return False
    return True


class SavedIds(Ids):
    """A search needs only the ids of its hits, so all of them are read only for more than that."""

    def __init__(self, saved: Saved) -> None:
        self._settings, self._file = saved.settings["ids"], saved.files["ids"]
        self.name, self.is_text = self._settings["name"], self._file.type == pa.large_string()
        self.bytes_each = 8 + self._file.n_bytes // max(len(self), 1) * self.is_text
        self._is_read = not saved.is_lazy or self._settings["dtype"] == "category"

    def __len__(self) -> int:
        return len(self._file)

    @cached_property
    def labels(self) -> pd.Index:
        self._is_read, values = True, labels_from_saved(self._settings, self._file.whole)
        return pd.Index(values.array, name=values.name, dtype=values.dtype)

    @cached_property
    def _keys(self) -> Any:
        return self._file.whole if self.is_text else id_keys(self._file.whole.to_pandas())

    def take(self, rows: Array, n_jobs: int | None = 1) -> pd.Series:
        if self._is_read or len(rows) > _FEW_IDS:
            return super().take(rows, n_jobs)
        return labels_from_saved(self._settings, self._file.take(rows))
