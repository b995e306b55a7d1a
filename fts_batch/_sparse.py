"""CSR matrices: putting them together without copies, checking users' own, and searching their rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fts_batch._intrinsics import choose
from fts_batch._jit import Array, kernel, step
from fts_batch._strings import offsets_of

_INT32_LIMIT = 2**31 - 1


class Rows(NamedTuple):
    """A CSR matrix as kernels take it: row i is ``indptr[i]:indptr[i + 1]`` of `indices` and `data`."""

    indptr: Array
    indices: Array
    data: Array


def rows_of(matrix: sparse.csr_array) -> Rows:
    return Rows(matrix.indptr, matrix.indices, matrix.data)


def csr(rows: Rows, n_columns: int) -> sparse.csr_array:
    """Wrap trusted arrays, with 32-bit offsets where they fit."""
    shape = (len(rows.indptr) - 1, n_columns)
    kind = np.int32 if max(len(rows.indices), *shape) <= _INT32_LIMIT else np.int64
    indices, indptr = rows.indices.astype(kind, copy=False), rows.indptr.astype(kind, copy=False)
    return sparse.csr_array((rows.data, indices, indptr), shape=shape)


def stack(parts: Sequence[Rows], n_columns: int) -> sparse.csr_array:
    """Blocks of rows, one below the other."""
    indptr = np.concatenate([[0], *(np.diff(part.indptr) for part in parts)]).cumsum()
    indices, data = (
        np.concatenate([part.indices for part in parts]),
        np.concatenate([part.data for part in parts]),
    )
    return csr(Rows(indptr, indices, data), n_columns)


def keep_columns(matrix: sparse.csr_array, numbers: Array, n_columns: int) -> sparse.csr_array:
    """Move each column to its place in `numbers`, or drop it where that is -1."""
    if n_columns == len(numbers) and np.array_equal(numbers, np.arange(n_columns)):
        return matrix
    indices = numbers.astype(np.int32)[matrix.indices]
    kept = indices >= 0
    return csr(Rows(offsets_of(kept)[matrix.indptr], indices[kept], matrix.data[kept]), n_columns)


def row_numbers(indptr: Array) -> Array:
    """The row of each entry."""
    return np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))


def entries_of(indptr: Array, rows: Array) -> tuple[Array, Array]:
    """Every entry of the chosen `rows`: which of them it belongs to, and where it stands in the matrix."""
    starts = indptr[rows]
    sizes = indptr[rows + 1] - starts
    owners = np.repeat(np.arange(len(rows)), sizes)
    return owners, np.arange(len(owners)) + (starts - (np.cumsum(sizes) - sizes))[owners]


def column_sizes(indices: Array, n_columns: int) -> Array:
    """How many entries each column has."""
    sizes = np.zeros(n_columns, np.int64)
    _tally(indices, sizes)
    return sizes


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
def _tally(indices: Array, out: Array) -> None:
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
    """Where `wanted` stands in sorted ``values[start:end]``, or -1."""
    if start == end:
        return -1
    at = last_up_to(values, start, end, wanted)
    return choose(values[np.uint64(at)] == wanted, at, -1)


@step
def last_up_to(values: Array, start: int, end: int, wanted: int) -> int:
    """The last position in sorted, non-empty ``values[start:end]`` not above `wanted`, or else `start`."""
    start = np.int64(start)  # type: ignore[assignment]
    size = end - start
    while size > 1:
        half = size >> 1
        start = choose(values[np.uint64(start + half)] <= wanted, start + half, start)
        size -= half
    return start
