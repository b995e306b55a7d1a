"""A matrix's weights and postings as saved arrays, and searching them from their map."""

from functools import cached_property
from typing import Any

import numpy as np

from fts_batch._arrays import Rows, sorted_distinct
from fts_batch._engine._matrix import WeightMatrix
from fts_batch._engine._postings import RANKS, Postings
from fts_batch._runtime import Array, kernel
from fts_batch._storage import Saved

_CHECKED_BY_TERM = ("docs", "weights", "dense", "ranked")


def matrix_to_save(matrix: WeightMatrix) -> dict[str, Array]:
    """The rows' pattern is left out, since the index's counts give it."""
    return {"rows": matrix.rows.data} | {name: own.ravel() for name, own in matrix.postings._asdict().items()}


class SavedMatrix(WeightMatrix):
    """A term's postings are checked when a query first needs them, so a search reads no more than it uses."""

    def __init__(self, saved: Saved, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._saved, self._is_checked = saved, np.zeros(self.shape[1], bool)

    @cached_property
    def rows(self) -> Rows:
        (indptr, indices, _), data = self._weights(), self._saved.numbers("rows")
        self._saved.require(data.shape == indices.shape and data.dtype == self.dtype, "rows")
        return Rows(indptr, indices, data)

    @cached_property
    def postings(self) -> Postings:
        (n_docs, n_terms), saved = self.shape, self._saved
        docs, weights, dense, ranked = (saved.files[name].unchecked() for name in _CHECKED_BY_TERM)
        indptr, dense_row, sizes = map(saved.numbers, ("indptr", "dense_row", "sizes"))
        n_dense = int(dense_row.max(initial=-1)) + 1
        saved.require(
            [len(own) for own in (indptr[1:], dense_row, sizes)] == [n_terms] * 3
            and [own.dtype for own in (docs, weights, dense, ranked)] == [np.uint32, *[self.dtype] * 3]
            and (len(docs), len(dense), len(ranked)) == (len(weights), n_dense * n_docs, n_terms * len(RANKS))
            and (indptr[0], indptr[-1]) == (0, len(docs))
            and ((np.diff(indptr) == sizes * (dense_row < 0)) & (sizes >= 0)).all(),
            "indptr",
        )
        return Postings(
            indptr, docs, weights, dense_row, dense.reshape(n_dense, n_docs), sizes, ranked.reshape(-1, len(RANKS))
        )

    def _postings_of(self, terms: Array) -> Postings:
        postings, files = self.postings, self._saved.files
        new = sorted_distinct(terms[~self._is_checked[terms]]).astype(np.int64)
        rows = postings.dense_row[new].astype(np.int64)
        for name in ("docs", "weights"):
            files[name].check(postings.indptr[new], postings.indptr[new + 1])
        files["dense"].check(rows[rows >= 0] * self.shape[0], (rows[rows >= 0] + 1) * self.shape[0])
        files["ranked"].check(new * len(RANKS), (new + 1) * len(RANKS))
        self._saved.require(_are_sound(postings, new), "docs")
        self._is_checked[new] = True
        return postings


@kernel
def _are_sound(postings: Postings, terms: Array) -> bool:
    """The search trusts its postings, and checksums do not show that another program wrote sound ones."""
    is_sound = True
    for term in terms:
        start, end, row = postings.indptr[term], postings.indptr[term + 1], postings.dense_row[term]
        weights, largest = postings.weights[start:end] if row < 0 else postings.dense[row], postings.ranked[term, 0]
        is_sound &= largest < np.inf and (start == end or postings.docs[end - 1] < postings.dense.shape[1])
        for at in range(np.uint64(start + 1), np.uint64(end)):
            is_sound &= postings.docs[at - np.uint64(1)] < postings.docs[at]
        for at in range(len(weights)):
            is_sound &= (weights[at] >= 0) & (weights[at] <= largest)
    return is_sound
