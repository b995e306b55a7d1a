"""CSR matrices: wrapping and checking them, choosing rows and columns, adding them up, and searching a row."""

import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fts_batch._arrays._flat import concat_ranges, expand_ranges, offsets_of, pooled_empty
from fts_batch._runtime import (
    EQUAL_LANES,
    Array,
    branchless_select,
    even_chunks,
    kernel,
    mask_equal,
    parallel_map,
    slice_offsets,
    step,
    thread_count,
    trailing_zeros,
    weighted_chunks,
)

_INT32_LIMIT = 2**31 - 1
_ENTRIES_PER_CHUNK = 1 << 20
_ONE = np.uint64(1)


class Rows(NamedTuple):
    """A CSR matrix as kernels take it: row i is ``indptr[i]:indptr[i + 1]`` of `indices` and `data`."""

    indptr: Array
    indices: Array
    data: Array


# To and from scipy


def rows_of(matrix: sparse.csr_array) -> Rows:
    return Rows(matrix.indptr, matrix.indices, matrix.data)


def csr(rows: Rows, n_columns: int) -> sparse.csr_array:
    """Wrap trusted arrays as a scipy matrix, with 32-bit indices where they fit."""
    shape = (len(rows.indptr) - 1, n_columns)
    index_type = np.int32 if max(len(rows.indices), *shape) <= _INT32_LIMIT else np.int64
    indices = rows.indices.astype(index_type, copy=False)
    indptr = rows.indptr.astype(index_type, copy=False)
    return sparse.csr_array((rows.data, indices, indptr), shape=shape)


def checked_counts(matrix: Any, what: str) -> sparse.csr_array:
    """Check that a user's sparse or dense matrix holds counts, and copy it to float64.

    The copy has sorted indices, and no duplicate or zero entries. Errors call the matrix `what`.
    """
    try:
        matrix = _well_formed_copy(matrix) if sparse.issparse(matrix) else np.asarray(matrix)
        if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
            raise ValueError(f"it has shape {matrix.shape} and type {matrix.dtype}")
        # The type changes first, or narrow integers would overflow as duplicate entries are summed.
        result = sparse.csr_array(matrix.astype(np.float64, copy=False))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{what} is not a well-formed two-dimensional matrix of numbers: {error}.") from None
    is_valid = np.isfinite(result.data) & (result.data >= 0)
    if not is_valid.all():
        entry = int(is_valid.argmin())
        row = np.searchsorted(result.indptr, entry, side="right") - 1
        raise ValueError(
            f"{what} holds {result.data[entry]} in row {row}, column {result.indices[entry]}. "
            "Counts must be finite and not negative."
        )
    result.sum_duplicates()
    result.eliminate_zeros()
    return csr(rows_of(result), result.shape[1])


def _well_formed_copy(matrix: Any) -> Any:
    """Copy a sparse matrix and check its indices, which scipy's conversions between formats would trust."""
    if matrix.format not in ("csr", "csc", "bsr"):
        return matrix.tocoo(copy=True).copy()  # Making a COO matrix checks its coordinates.
    matrix = matrix.copy()
    matrix.check_format(full_check=True)
    if (np.diff(matrix.indptr) < 0).any():
        raise ValueError("indptr must not decrease")
    return matrix


# The types of counts


def count_type(largest: int) -> Any:
    """The narrowest type for counts of up to `largest`."""
    if largest < 1 << 8:
        return np.uint8
    if largest < 1 << 16:
        return np.uint16
    return np.int32


def downcast_counts(counts: Array) -> Array:
    """Cast integer counts to the narrowest type that holds them. Floats are returned as they are."""
    if counts.dtype.kind not in "iu":
        return counts
    return counts.astype(count_type(counts.max(initial=0)), copy=False)


def upcast_counts(matrix: sparse.csr_array) -> sparse.csr_array:
    """Cast narrow counts to 32 bits, so that they can be added without overflow."""
    if matrix.dtype.itemsize >= 4:
        return matrix
    rows = rows_of(matrix)._replace(data=matrix.data.astype(np.int32))
    return csr(rows, matrix.shape[1])


# Rows


def row_numbers(indptr: Array) -> Array:
    """The row of each entry."""
    return np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))


def row_entries(indptr: Array, rows: Array) -> tuple[Array, Array]:
    """List every entry of the chosen `rows`. Returns the index of its row in `rows`, and its index in the matrix."""
    return expand_ranges(indptr[rows], indptr[rows + 1])


def slice_rows(rows: Rows, chosen: slice) -> Rows:
    """A slice of the rows, whose `indices` and `data` are views."""
    indptr = slice_offsets(rows.indptr, chosen)
    entries = slice(indptr[0], indptr[-1])
    return Rows(indptr - indptr[0], rows.indices[entries], rows.data[entries])


def take_rows(rows: Rows, chosen: slice | Array) -> Rows:
    """The chosen rows: views for a slice, and a copy for an array of row numbers."""
    if isinstance(chosen, slice):
        return slice_rows(rows, chosen)
    starts = rows.indptr[chosen]
    sizes = rows.indptr[chosen + 1] - starts
    return Rows(
        indptr=offsets_of(sizes).astype(rows.indptr.dtype),
        indices=concat_ranges(rows.indices, starts, sizes),
        data=concat_ranges(rows.data, starts, sizes),
    )


class RowsBuilder:
    """A matrix that is made a few blocks of rows at a time, so that the blocks need never be in memory all at once.

    Touching new memory is much of a build's time. The arrays start with room for `capacity` entries, and the part that
    stays unused is never touched.
    """

    def __init__(self, capacity: int, n_jobs: int | None) -> None:
        self._n_jobs = n_jobs
        self._row_ends = [np.zeros(1, np.int64)]
        self._indices = np.empty(capacity, np.int32)
        self._data = np.empty(capacity, np.uint8)
        self._size = 0

    def add(self, parts: Sequence[Rows]) -> None:
        offsets = self._size + offsets_of(np.array([len(part.indices) for part in parts]))
        capacity = len(self._indices) if offsets[-1] <= len(self._indices) else 2 * offsets[-1]
        self._indices = self._moved(self._indices, capacity, self._indices.dtype)
        self._data = self._moved(self._data, capacity, np.result_type(self._data, *{part.data.dtype for part in parts}))
        _copy_parts(parts, offsets, self._indices, self._data, self._n_jobs)
        self._row_ends += [part.indptr[1:] + offset for part, offset in zip(parts, offsets[:-1], strict=True)]
        self._size = offsets[-1]

    def finish(self, n_columns: int) -> sparse.csr_array:
        # Nothing else refers to the arrays, so they shrink in place.
        self._indices.resize(self._size, refcheck=False)
        self._data.resize(self._size, refcheck=False)
        return csr(Rows(np.concatenate(self._row_ends), self._indices, self._data), n_columns)

    def _moved(self, values: Array, capacity: int, dtype: np.dtype[Any]) -> Array:
        if len(values) == capacity and values.dtype == dtype:
            return values
        moved = np.empty(capacity, dtype)
        moved[: self._size] = values[: self._size]
        return moved


def stack_rows(parts: Sequence[Rows], n_columns: int, n_jobs: int | None = 1) -> sparse.csr_array:
    """Concatenate blocks of rows, one below the other."""
    offsets = offsets_of(np.array([len(part.indices) for part in parts]))
    indices = np.empty(offsets[-1], np.result_type(*{part.indices.dtype for part in parts}))
    data = np.empty(offsets[-1], np.result_type(*{part.data.dtype for part in parts}))
    _copy_parts(parts, offsets, indices, data, n_jobs)
    row_ends = [part.indptr[1:] + offset for part, offset in zip(parts, offsets[:-1], strict=True)]
    indptr = np.concatenate([[0], *row_ends])
    return csr(Rows(indptr, indices, data), n_columns)


def _copy_parts(parts: Sequence[Rows], offsets: Array, indices: Array, data: Array, n_jobs: int | None) -> None:
    """Copy each part's entries to its offset. Touching new memory is slow, so this runs on threads."""

    def copy(chunk: slice) -> None:
        entries = slice(offsets[chunk.start], offsets[chunk.stop])
        np.concatenate([part.indices for part in parts[chunk]], out=indices[entries])
        np.concatenate([part.data for part in parts[chunk]], out=data[entries])

    parallel_map(copy, weighted_chunks(offsets, _ENTRIES_PER_CHUNK), n_jobs)


# Columns


def keep_columns(matrix: sparse.csr_array, numbers: Array, n_columns: int) -> sparse.csr_array:
    """Move each column j to ``numbers[j]``, or drop it where that is -1. If none changes, nothing is copied."""
    if n_columns == len(numbers) and np.array_equal(numbers, np.arange(n_columns)):
        return matrix
    return csr(remap_columns(rows_of(matrix), numbers.astype(np.int32)), n_columns)


def remap_columns(rows: Rows, numbers: Array) -> Rows:
    """Move each column j to ``numbers[j]``, or drop it where that is -1. An empty `numbers` drops every column."""
    result = Rows(
        indptr=np.zeros(len(rows.indptr), np.int64),
        indices=np.empty_like(rows.indices),
        data=np.empty_like(rows.data),
    )
    n_kept = _renumber_columns(rows, numbers, result) if len(numbers) else 0
    return Rows(result.indptr, result.indices[:n_kept].copy(), result.data[:n_kept].copy())


@kernel
def _renumber_columns(rows: Rows, new_columns: Array, out: Rows) -> int:
    """One pass over the entries. `out` has room for them all, and the number that were kept is returned."""
    n_kept = 0
    for row in range(len(rows.indptr) - 1):
        for entry in range(np.uint64(rows.indptr[row]), np.uint64(rows.indptr[row + 1])):
            new_column = new_columns[np.uint64(rows.indices[entry])]
            if new_column >= 0:
                out.indices[np.uint64(n_kept)] = new_column
                out.data[np.uint64(n_kept)] = rows.data[entry]
                n_kept += 1
        out.indptr[row + 1] = n_kept
    return n_kept


# Sums


def column_nnz(indices: Array, n_columns: int, n_jobs: int | None = 1) -> Array:
    """The number of entries in each column."""

    def count_chunk(entries: slice) -> Array:
        counts = np.zeros(n_columns, np.int64)
        bincount_into(indices[entries], counts)
        return counts

    # Each chunk has its own array of counts, so there is at most one for each thread, and none smaller than that array.
    chunk_size = max(len(indices) // thread_count(n_jobs) + 1, _ENTRIES_PER_CHUNK, n_columns)
    return reduce(operator.iadd, parallel_map(count_chunk, even_chunks(len(indices), chunk_size), n_jobs))


@kernel
def bincount_into(indices: Array, out: Array) -> None:
    """Add ``np.bincount(indices)`` to `out`, without copying the indices to 64 bits or holding the GIL."""
    for index in indices:
        out[np.uint64(index)] += 1


def column_sums(matrix: sparse.csr_array) -> Array:
    """Each column's sum, in float64."""
    sums = np.zeros(matrix.shape[1])
    _add_by_column(matrix.indices, matrix.data, sums)
    return sums


@kernel
def _add_by_column(indices: Array, data: Array, out: Array) -> None:
    for entry in range(len(indices)):
        out[np.uint64(indices[entry])] += data[entry]


def row_sums(rows: Rows) -> Array:
    """Each row's sum, in float64. The entries are added in order, so a row's sum does not depend on the other rows."""
    sums = np.bincount(row_numbers(rows.indptr), weights=rows.data, minlength=len(rows.indptr) - 1)
    return sums.astype(np.float64, copy=False)


def sum_matrices(matrices: Iterable[sparse.csr_array], n_jobs: int | None = 1) -> sparse.csr_array:
    """The sum of one or more matrices. A single matrix is returned as it is.

    They are added a chunk of rows at a time, so that the partial sums stay in the cache.
    """
    first, *others = matrices
    if not others:
        return first
    n_columns = first.shape[1]

    def add_chunk(chunk: slice) -> Rows:
        parts = [upcast_counts(csr(slice_rows(rows_of(matrix), chunk), n_columns)) for matrix in (first, *others)]
        # Adding in pairs, as in a merge sort, copies each entry fewer times than a running total would.
        while len(parts) > 1:
            parts = [*parts[2:], parts[0] + parts[1]]
        return rows_of(parts[0])

    total_offsets = sum((matrix.indptr for matrix in others), first.indptr.astype(np.int64))
    chunks = weighted_chunks(total_offsets, _ENTRIES_PER_CHUNK // 2)
    return stack_rows(parallel_map(add_chunk, chunks, n_jobs), n_columns, n_jobs)


def scaled_sum(parts: Iterable[tuple[Rows, Array]], n_rows: int) -> Rows:
    """The sum of ``diag(scales) @ rows`` over the (rows, scales) `parts`, in their order and in float64.

    The indices of every row must be sorted.
    """
    total = Rows(indptr=np.zeros(n_rows + 1, np.int64), indices=np.empty(0, np.int32), data=np.empty(0))
    for rows, scales in parts:
        capacity = len(total.indices) + len(rows.indices)
        merged = Rows(
            indptr=np.zeros(n_rows + 1, np.int64),
            indices=pooled_empty(capacity, np.int32),
            data=pooled_empty(capacity, np.float64),
        )
        _add_scaled(total, rows, scales, merged)
        n_entries = merged.indptr[-1]
        total = Rows(merged.indptr, merged.indices[:n_entries], merged.data[:n_entries])
    return total


@kernel
def _add_scaled(left: Rows, right: Rows, scales: Array, out: Rows) -> None:
    """Write ``left + diag(scales) @ right`` to `out`, which has room for the entries of both.

    Each pair of sorted rows is merged in one pass, and the scaled matrix is never stored.
    """
    size = np.uint64(0)
    for row in range(len(scales)):
        left_entry = np.uint64(left.indptr[row])
        left_end = np.uint64(left.indptr[row + 1])
        scale = scales[row]
        for right_entry in range(np.uint64(right.indptr[row]), np.uint64(right.indptr[row + 1])):
            column = right.indices[right_entry]
            value = scale * right.data[right_entry]
            # Copy the left entries up to this column. One in the same column is added to `value`, and overwritten.
            while left_entry < left_end and left.indices[left_entry] <= column:
                out.indices[size] = left.indices[left_entry]
                out.data[size] = left.data[left_entry]
                if left.indices[left_entry] == column:
                    value += left.data[left_entry]
                else:
                    size += _ONE
                left_entry += _ONE
            out.indices[size] = column
            out.data[size] = value
            size += _ONE
        while left_entry < left_end:
            out.indices[size] = left.indices[left_entry]
            out.data[size] = left.data[left_entry]
            size += _ONE
            left_entry += _ONE
        out.indptr[row + 1] = size


# Searching a sorted row, inside a kernel


@step
def lower_bound(values: Array, start: int, end: int, wanted: int) -> int:
    """The first index in sorted ``values[start:end]`` whose value is at least `wanted`, by branchless binary search."""
    size = end - start
    while size > 1:
        half = size >> 1
        start = branchless_select(values[np.uint64(start + half - 1)] < wanted, start + half, start)
        size -= half
    return start + (size == 1 and values[np.uint64(start)] < wanted)


@step
def binary_search(values: Array, start: int, end: int, wanted: int) -> int:
    """The index of `wanted` in sorted ``values[start:end]``, or -1.

    A binary search narrows the range to `EQUAL_LANES` values, and one SIMD comparison does the rest.
    """
    first: Any = np.int64(start)
    size = end - first
    while size > EQUAL_LANES:
        half = size >> 1
        first = branchless_select(values[np.uint64(first + half)] <= wanted, first + half, first)
        size -= half
    if first + EQUAL_LANES > len(values):  # The SIMD load would reach past the array.
        at = lower_bound(values, first, first + size, wanted)
        return at if at < first + size and values[at] == wanted else -1
    matches = mask_equal(values, first, wanted) & ((1 << size) - 1)
    return branchless_select(matches != 0, first + trailing_zeros(matches), -1)
