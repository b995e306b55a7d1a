"""Searching saved postings from their map. In format 3, each of these arrays holds all the blocks, end to end::

blocks   int64    four numbers for each block, and for the end: its start in the documents, terms, docs and dense
terms    int32    the block's terms, sorted
entries  uint32   three numbers for each term: its list's start in docs, or its row in dense; top, the bits of its
                  largest weight as a float32; and its number of documents less one, with step in the upper half
docs     uint16   each posting's document within the block
bounds   uint8    a byte that bounds its weight
dense    uint8    for a term in a sixteenth of the block or more, such a byte for every document
norms    float64  for TfIdf alone, the length of each document's vector

The byte 0 means that the document lacks the term, and 1 that its weight is 0. Any other byte b means that the weight
is at most the float32 with the bits ``top - (255 - b) * step * 256``.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fts_batch._arrays import ArrayBuilder
from fts_batch._engine._matrix import Locate, WeightMatrix
from fts_batch._engine._postings import BLOCK_DOCS, PLACE, SIZE, START, TOP, TYPES, Lists, Postings, is_dense, locate
from fts_batch._runtime import Array, cached_property, kernel
from fts_batch._storage import Saved

_INFINITY = 0x7F800000  # The bits of a float32.


class SavedMatrix(WeightMatrix):
    """A list is checked when a query first needs it, so a search reads no more than it uses."""

    def __init__(self, saved: Saved, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._saved, self._is_checked = saved, np.zeros(len(saved.files["terms"]) + 1, bool)

    @cached_property
    def _mapped(self) -> Postings:
        saved = self._saved
        blocks, *others = saved.numbers("blocks"), *(saved.files[name].unchecked() for name in Postings._fields[1:])
        is_typed = [values.dtype for values in (blocks, *others)] == list(TYPES)
        saved.require(is_typed and len(blocks) >= 4 and len(blocks) % 4 == 0, "blocks")
        postings = Postings(blocks.reshape(-1, 4), *others)
        sizes, (n_terms, n_entries, n_docs, n_bounds, n_dense) = np.diff(postings.blocks, axis=0), map(len, others)
        saved.require(
            postings.blocks[[0, -1]].tolist() == [[0, 0, 0, 0], [self.shape[0], n_terms, n_docs, n_dense]]
            and (n_entries, n_bounds) == (3 * n_terms, n_docs)
            and (sizes >= 0).all()
            and ((sizes[:, 0] > 0) & (sizes[:, 0] <= BLOCK_DOCS)).all(),
            "blocks",
        )
        return postings

    def to_save(self, new_builder: Callable[[Any], ArrayBuilder]) -> dict[str, Array]:
        return {name: self._saved.numbers(name) for name in Postings._fields}

    def _postings(self, is_exact: bool) -> tuple[Postings, Locate]:
        return self._mapped, self._locate

    def _locate(self, postings: Postings, blocks: slice, terms: Array) -> Lists:
        places = (lists := locate(postings, blocks, terms)).table[:, :, PLACE]
        # The directory was searched unchecked. Since it was saved in order, a place is right if its neighbours are.
        neighbours = np.maximum(places.ravel() - 1, 0), np.minimum(places.ravel() + 1, len(postings.terms))
        self._saved.files["terms"].check(*neighbours)
        is_new = (lists.table[:, :, SIZE] > 0) & ~self._is_checked[places]
        if is_new.any():
            self._check_lists(lists.table[is_new], np.diff(lists.firsts)[np.nonzero(is_new)[0]], places[is_new])
        return lists

    def _check_lists(self, entries: Array, widths: Array, places: Array) -> None:
        files, postings = self._saved.files, self._mapped
        files["entries"].check(3 * places, 3 * places + 3)
        starts, sizes = entries[:, START], entries[:, SIZE]
        dense = is_dense(sizes, widths)
        ends = starts + np.where(dense, widths, sizes)
        fits = (ends <= np.where(dense, len(postings.dense), len(postings.docs))) & (entries[:, TOP] < _INFINITY)
        self._saved.require(fits.all() and (sizes <= widths).all(), "entries")
        files["dense"].check(starts[dense], ends[dense])
        for name in ("docs", "bounds"):
            files[name].check(starts[~dense], ends[~dense])
        self._saved.require(_are_sorted(postings.docs, starts[~dense], ends[~dense], widths[~dense]), "docs")
        self._is_checked[places] = True


@kernel
def _are_sorted(docs: Array, starts: Array, ends: Array, widths: Array) -> bool:
    """The search trusts its postings, and checksums do not show that another program wrote sound ones."""
    is_sound = True
    for number in range(len(starts)):
        is_sound &= docs[ends[number] - 1] < widths[number]
        for at in range(np.uint64(starts[number] + 1), np.uint64(ends[number])):
            is_sound &= docs[at - np.uint64(1)] < docs[at]
    return is_sound
