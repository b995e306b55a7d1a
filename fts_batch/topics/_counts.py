"""The counts that a fit reads, from a matrix or from a large index a block at a time, and holding some out."""

import zlib
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from fts_batch._arrays import (
    column_sums,
    csr,
    keep_columns,
    offsets_of,
    renumbered,
    rows_of,
    summed,
    take_rows,
    widened,
)
from fts_batch._runtime import Array, in_order, weighted_chunks
from fts_batch.index import IndexReader

_CHUNK_ENTRIES = 1 << 20
HELD_OUT_SHARE = 0.1


class Summary(NamedTuple):
    """What one pass over the counts finds. The `checksum` does not depend on where their blocks end."""

    indptr: Array
    lengths: Array
    term_totals: Array
    checksum: list[int]


def summary_of(blocks: Iterable[sparse.csr_array], n_terms: int) -> Summary:
    sizes, lengths, totals, of_terms, of_counts = [], [], np.zeros(n_terms), 0, 0
    for block in blocks:
        sizes.append(np.diff(block.indptr))
        lengths.append(block.sum(axis=1))
        totals += column_sums(block)
        of_terms, of_counts = zlib.crc32(block.indices, of_terms), zlib.crc32(block.data, of_counts)
    indptr = offsets_of(np.concatenate(sizes))
    indptr = indptr.astype(np.int32 if indptr[-1] < 2**31 else np.int64)
    checksum = [len(indptr) - 1, n_terms, zlib.crc32(indptr.data), of_terms, of_counts]
    return Summary(indptr, np.concatenate(lengths), totals, checksum)


class IndexCounts:
    """Sliced by rows as a matrix is, it sums the index's fields, and moves each term to its place in `numbers`."""

    def __init__(self, reader: IndexReader, numbers: Array, n_terms: int, n_jobs: int | None) -> None:
        self._fields, self._numbers = list(reader.counts.values()), numbers.astype(np.int32)
        self.shape = len(reader.ids), n_terms
        entries = sum((field.indptr for field in self._fields), np.zeros(self.shape[0] + 1, np.int64))
        self.summary = summary_of(in_order(self.__getitem__, weighted_chunks(entries, _CHUNK_ENTRIES), n_jobs), n_terms)
        self.indptr, self.nnz = self.summary.indptr, int(self.summary.indptr[-1])

    def __getitem__(self, docs: slice | Array) -> sparse.csr_array:
        kept = (renumbered(take_rows(rows_of(field), docs), self._numbers) for field in self._fields)
        return widened(summed(csr(rows, self.shape[1]) for rows in kept))


Counts: TypeAlias = sparse.csr_array | IndexCounts


def hold_out(
    counts: sparse.csr_array, share: float, random: np.random.Generator
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Split the tokens at random into the rest and about `share` of them. A fractional count is cut evenly."""
    pieces = np.ceil(counts.data).astype(np.int64)
    held = counts.data * (random.binomial(pieces, share) / pieces)
    return _with_data(counts, counts.data - held), _with_data(counts, held)


def predictable(held: sparse.csr_array, training_totals: Array) -> sparse.csr_array:
    """Held-out counts without the terms that training never saw, which would say nothing of beta."""
    n_terms = len(training_totals)
    return keep_columns(held, np.where(training_totals > 0, np.arange(n_terms), -1), n_terms)


def _with_data(counts: sparse.csr_array, data: Array) -> sparse.csr_array:
    result = csr(rows_of(counts)._replace(data=data), counts.shape[1]).copy()
    result.eliminate_zeros()
    return result
