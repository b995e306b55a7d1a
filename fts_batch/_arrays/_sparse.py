"""CSR matrices: putting them together without copies, checking users' own, and searching their rows."""

import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fts_batch._arrays._spans import offsets_of, pooled, stretches
from fts_batch._runtime import (
    WINDOW,
    Array,
    choose,
    even_chunks,
    fenceposts,
    in_threads,
    kernel,
    lanes_equal,
    lowest_bit,
    step,
    thread_count,
    weighted_chunks,
)

_INT32_LIMIT = 2**31 - 1
_ENTRIES_PER_COPY = 1 << 20


class Rows(NamedTuple):
    """A CSR matrix as kernels take it: row i is ``indptr[i]:indptr[i + 1]`` of `indices` and `data`."""

    indptr: Array
    indices: Array
    data: Array


def rows_of(matrix: sparse.csr_array) -> Rows:
    return Rows(matrix.indptr, matrix.indices, matrix.data)


def some_rows(rows: Rows, chosen: slice) -> Rows:
    """A run of rows, as views."""
    indptr = fenceposts(rows.indptr, chosen)
    return Rows(indptr - indptr[0], rows.indices[indptr[0] : indptr[-1]], rows.data[indptr[0] : indptr[-1]])


def take_rows(rows: Rows, chosen: slice | Array) -> Rows:
    """A run of rows, or a copy of any."""
    if isinstance(chosen, slice):
        return some_rows(rows, chosen)
    starts = rows.indptr[chosen]
    sizes = rows.indptr[chosen + 1] - starts
    return Rows(offsets_of(sizes).astype(rows.indptr.dtype), *(stretches(values, starts, sizes) for values in rows[1:]))


def csr(rows: Rows, n_columns: int) -> sparse.csr_array:
    """Wrap trusted arrays, with 32-bit offsets where they fit."""
    shape = (len(rows.indptr) - 1, n_columns)
    kind = np.int32 if max(len(rows.indices), *shape) <= _INT32_LIMIT else np.int64
    indices, indptr = rows.indices.astype(kind, copy=False), rows.indptr.astype(kind, copy=False)
    return sparse.csr_array((rows.data, indices, indptr), shape=shape)


def stack(parts: Sequence[Rows], n_columns: int, n_jobs: int | None = 1) -> sparse.csr_array:
    """Blocks of rows, one below the other. Touching new memory is slow, so they are copied on threads."""
    starts = offsets_of(np.array([len(part.indices) for part in parts]))
    indices = np.empty(starts[-1], np.result_type(*{part.indices.dtype for part in parts}))
    data = np.empty(starts[-1], np.result_type(*{part.data.dtype for part in parts}))

    def copy(group: slice) -> None:
        entries = slice(starts[group.start], starts[group.stop])
        np.concatenate([part.indices for part in parts[group]], out=indices[entries])
        np.concatenate([part.data for part in parts[group]], out=data[entries])

    in_threads(copy, weighted_chunks(starts, _ENTRIES_PER_COPY), n_jobs)
    indptr = np.concatenate([[0], *(part.indptr[1:] + start for part, start in zip(parts, starts, strict=False))])
    return csr(Rows(indptr, indices, data), n_columns)


def narrowed(counts: Array) -> Array:
    """Whole counts in the narrowest type that holds them. Others stay as they are."""
    return counts.astype(count_type(counts.max(initial=0)), copy=False) if counts.dtype.kind in "iu" else counts


def count_type(largest: int) -> Any:
    return np.uint8 if largest < 1 << 8 else np.uint16 if largest < 1 << 16 else np.int32


def widened(matrix: sparse.csr_array) -> sparse.csr_array:
    """Counts in a type in which they can be added up."""
    if matrix.dtype.itemsize >= 4:
        return matrix
    return csr(rows_of(matrix)._replace(data=matrix.data.astype(np.int32)), matrix.shape[1])


def keep_columns(matrix: sparse.csr_array, numbers: Array, n_columns: int) -> sparse.csr_array:
    """Move each column to its place in `numbers`, or drop it where that is -1."""
    if n_columns == len(numbers) and np.array_equal(numbers, np.arange(n_columns)):
        return matrix
    return csr(renumbered(rows_of(matrix), numbers.astype(np.int32)), n_columns)


def renumbered(rows: Rows, numbers: Array) -> Rows:
    """As `keep_columns`. No `numbers` at all drop every column."""
    out = Rows(np.zeros(len(rows.indptr), np.int64), np.empty_like(rows.indices), np.empty_like(rows.data))
    size = _renumber(rows, numbers, out) if len(numbers) else 0
    return Rows(out.indptr, out.indices[:size].copy(), out.data[:size].copy())


def row_numbers(indptr: Array) -> Array:
    """The row of each entry."""
    return np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))


def entries_of(indptr: Array, rows: Array) -> tuple[Array, Array]:
    """Every entry of the chosen `rows`: which of them it belongs to, and where it stands in the matrix."""
    return entries_between(indptr[rows], indptr[rows + 1])


def entries_between(starts: Array, ends: Array) -> tuple[Array, Array]:
    """Every number of some ranges: which range it belongs to, and the number."""
    owners = np.repeat(np.arange(len(starts)), sizes := ends - starts)
    return owners, np.arange(len(owners)) + (starts - (np.cumsum(sizes) - sizes))[owners]


def column_sizes(indices: Array, n_columns: int, n_jobs: int | None = 1) -> Array:
    """How many entries each column has."""

    def count(entries: slice) -> Array:
        tally(indices[entries], sizes := np.zeros(n_columns, np.int64))
        return sizes

    size = max(len(indices) // thread_count(n_jobs) + 1, _ENTRIES_PER_COPY, n_columns)
    return reduce(operator.iadd, in_threads(count, even_chunks(len(indices), size), n_jobs))


def column_sums(matrix: sparse.csr_array) -> Array:
    """In float64."""
    _add_by_column(matrix.indices, matrix.data, sums := np.zeros(matrix.shape[1]))
    return sums


@kernel
def _add_by_column(indices: Array, data: Array, out: Array) -> None:
    for entry in range(len(indices)):
        out[np.uint64(indices[entry])] += data[entry]


def checked_counts(matrix: Any, what: str) -> sparse.csr_array:
    """A user's sparse or dense matrix as a float64 copy: sorted, without repeats or zeros, and not negative."""
    try:
        matrix = _verified_copy(matrix) if sparse.issparse(matrix) else np.asarray(matrix)
        if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
            raise ValueError(f"it has shape {matrix.shape} and type {matrix.dtype}")
        # The type changes first, or narrow integers would wrap as repeated entries are summed.
        result = sparse.csr_array(matrix.astype(np.float64, copy=False))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{what} is not a well-formed two-dimensional matrix of numbers: {error}.") from None
    if not (valid := np.isfinite(result.data) & (result.data >= 0)).all():
        at = int(valid.argmin())
        row = np.searchsorted(result.indptr, at, side="right") - 1
        raise ValueError(
            f"{what} holds {result.data[at]} in row {row}, column {result.indices[at]}. "
            "Counts must be finite and not negative."
        )
    result.sum_duplicates()
    result.eliminate_zeros()
    return csr(rows_of(result), result.shape[1])


def _verified_copy(matrix: Any) -> Any:
    """scipy's own conversions trust their indices, so these are checked before any of them runs."""
    if matrix.format not in ("csr", "csc", "bsr"):
        return matrix.tocoo(copy=True).copy()  # Making a COO matrix checks its coordinates.
    matrix = matrix.copy()
    matrix.check_format(full_check=True)
    if (np.diff(matrix.indptr) < 0).any():
        raise ValueError("indptr must not decrease")
    return matrix


@kernel
def _renumber(rows: Rows, numbers: Array, out: Rows) -> int:
    size = 0
    for row in range(len(rows.indptr) - 1):
        for entry in range(np.uint64(rows.indptr[row]), np.uint64(rows.indptr[row + 1])):
            number = numbers[np.uint64(rows.indices[entry])]
            if number >= 0:
                out.indices[np.uint64(size)], out.data[np.uint64(size)] = number, rows.data[entry]
                size += 1
        out.indptr[row + 1] = size
    return size


@kernel
def tally(indices: Array, out: Array) -> None:
    """Add 1 to `out` at each of `indices`."""
    for index in indices:
        out[np.uint64(index)] += 1


@step
def lower_bound(values: Array, start: int, end: int, wanted: int) -> int:
    """The first position in sorted ``values[start:end]`` that is not below `wanted`, found without branches."""
    size = end - start
    while size > 1:
        half = size >> 1
        start = choose(values[np.uint64(start + half - 1)] < wanted, start + half, start)
        size -= half
    return start + (size == 1 and values[np.uint64(start)] < wanted)


@step
def position_of(values: Array, start: int, end: int, wanted: int) -> int:
    """Where `wanted` stands in sorted ``values[start:end]``, or -1. Halving leaves a window for one SIMD comparison."""
    first: Any = np.int64(start)
    size = end - first
    while size > WINDOW:
        half = size >> 1
        first = choose(values[np.uint64(first + half)] <= wanted, first + half, first)
        size -= half
    if first + WINDOW > len(values):
        at = lower_bound(values, first, first + size, wanted)
        return at if at < first + size and values[at] == wanted else -1
    mask = lanes_equal(values, first, wanted) & ((1 << size) - 1)
    return choose(mask != 0, first + lowest_bit(mask), -1)


def row_sums(rows: Rows) -> Array:
    """Each row's sum in float64, added in order, so that it depends on no other row."""
    return np.bincount(row_numbers(rows.indptr), rows.data, len(rows.indptr) - 1).astype(np.float64, copy=False)


def summed(matrices: Iterable[sparse.csr_array], n_jobs: int | None = 1) -> sparse.csr_array:
    """The sum of one or more matrices, a run of rows at a time so that it stays in the cache. A lone one is kept."""
    first, *others = matrices
    if not others:
        return first

    def add(chunk: slice) -> Rows:
        parts = [widened(csr(some_rows(rows_of(matrix), chunk), first.shape[1])) for matrix in (first, *others)]
        while len(parts) > 1:
            parts = [*parts[2:], parts[0] + parts[1]]
        return rows_of(parts[0])

    offsets = sum((matrix.indptr for matrix in others), first.indptr.astype(np.int64))
    return stack(in_threads(add, weighted_chunks(offsets, _ENTRIES_PER_COPY // 2), n_jobs), first.shape[1], n_jobs)


def scaled_sum(parts: Iterable[tuple[Rows, Array]], n_rows: int) -> Rows:
    """The sum, in order and in float64, of sorted matrices whose rows are each multiplied by their own scale."""
    total = Rows(np.zeros(n_rows + 1, np.int64), np.empty(0, np.int32), np.empty(0))
    for rows, scales in parts:
        room = len(total.indices) + len(rows.indices)
        out = Rows(np.zeros(n_rows + 1, np.int64), pooled(room, np.int32), pooled(room, np.float64))
        _add_scaled(total, rows, scales, out)
        total = Rows(out.indptr, out.indices[: out.indptr[-1]], out.data[: out.indptr[-1]])
    return total


@kernel
def _add_scaled(left: Rows, right: Rows, scales: Array, out: Rows) -> None:
    size, one = np.uint64(0), np.uint64(1)
    for row in range(len(scales)):
        at, end, scale = np.uint64(left.indptr[row]), np.uint64(left.indptr[row + 1]), scales[row]
        for entry in range(np.uint64(right.indptr[row]), np.uint64(right.indptr[row + 1])):
            column, value = right.indices[entry], scale * right.data[entry]
            while at < end and left.indices[at] <= column:
                out.indices[size], out.data[size] = left.indices[at], left.data[at]
                if left.indices[at] == column:
                    value += left.data[at]
                else:
                    size += one
                at += one
            out.indices[size], out.data[size] = column, value
            size += one
        while at < end:
            out.indices[size], out.data[size] = left.indices[at], left.data[at]
            size, at = size + one, at + one
        out.indptr[row + 1] = size
