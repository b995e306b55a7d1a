"""Flat arrays, which are all that kernels see: ranges of an array, strings as ranges of bytes, and packed pairs."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fts_batch._runtime import COPY_BYTES, Array, copy_block, kernel, prefetch

_PREFETCH_DISTANCE = 16  # In rows.
_COLUMN_BITS = 32  # The low bits of a pair's key.
# An Arrow string view is four int32: the size, the first four bytes, the index of the buffer, and the start in it.
# A string of up to 12 bytes lies in the view itself, in place of the last three.
_VIEW_FIELDS = 4
_VIEW_BYTES = 16
_MAX_INLINE_VIEW = 12


# Allocation


def pooled_empty(size: int, dtype: Any) -> Array:
    """`np.empty` in Arrow's memory pool.

    That pool reuses memory and can return it to the system, whereas the C allocator keeps what threads have freed.
    """
    return np.frombuffer(pa.allocate_buffer(int(size) * np.dtype(dtype).itemsize), dtype)


class ArrayBuilder:
    """Builds an array in memory, a piece at a time. Code that takes one also takes its subclass that spills to disk."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = np.dtype(dtype)
        self._pieces: list[Array] = []

    def add(self, values: Array) -> None:
        self._pieces.append(values.astype(self.dtype, copy=False))

    def finish(self) -> Array:
        """Return the finished array. The builder lets go of its pieces, so call this only once."""
        pieces = self._pieces
        self._pieces = []
        if len(pieces) == 1:
            return pieces[0]
        return np.concatenate([np.empty(0, self.dtype), *pieces])


# Ranges of an array


def offsets_of(sizes: Array) -> Array:
    """The n + 1 offsets of n consecutive ranges of the given `sizes`: where each starts, and where the last ends."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def expand_ranges(starts: Array, ends: Array) -> tuple[Array, Array]:
    """List every integer in the ranges from `starts` to `ends`. Returns the index of its range, and the integer."""
    sizes = ends - starts
    ranges = np.repeat(np.arange(len(starts)), sizes)
    starts_in_result = np.cumsum(sizes) - sizes
    return ranges, np.arange(len(ranges)) + (starts - starts_in_result)[ranges]


def concat_ranges(values: Array, starts: Array, sizes: Array) -> Array:
    """Concatenate ``values[start : start + size]`` for each of `starts` and `sizes`."""
    offsets = offsets_of(sizes)
    result = np.empty(offsets[-1], values.dtype)
    source_bytes = np.ascontiguousarray(values).view(np.uint8)
    byte_starts = starts.astype(np.int64) * values.itemsize
    _copy_ranges(source_bytes, byte_starts, offsets * values.itemsize, result.view(np.uint8))
    return result


@kernel
def _copy_ranges(data: Array, starts: Array, offsets: Array, out: Array) -> None:
    """Fill ``out[offsets[i]:offsets[i + 1]]`` with the bytes of `data` from ``starts[i]`` on, for n `starts`.

    It copies whole SIMD blocks wherever both arrays have room, so a short range takes one load and one store. What a
    block writes past the end of its range is overwritten by the next range.
    """
    for row in range(len(starts)):
        prefetch(data, starts[min(row + _PREFETCH_DISTANCE, len(starts) - 1)])
        source = starts[row]
        target = offsets[row]
        end = offsets[row + 1]
        while target < end and target + COPY_BYTES <= len(out) and source + COPY_BYTES <= len(data):
            copy_block(data, source, out, target)
            source += COPY_BYTES
            target += COPY_BYTES
        while target < end:
            out[target] = data[source]
            source += 1
            target += 1


# Strings as ranges of one buffer of UTF-8


class Spans(NamedTuple):
    """Strings in one buffer: string i is ``data[starts[i]:ends[i]]``."""

    data: Array
    starts: Array
    ends: Array


def string_buffers(strings: pa.LargeStringArray) -> tuple[Array, Array]:
    """The bytes and the n + 1 offsets of an Arrow array that has no nulls, without a copy."""
    if not len(strings):
        return np.empty(0, np.uint8), np.zeros(1, np.int64)
    _, offset_buffer, data_buffer = strings.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, count=len(strings) + 1, offset=8 * strings.offset)
    return np.frombuffer(data_buffer or b"", np.uint8), offsets


def spans_of(strings: pa.LargeStringArray) -> Spans:
    data, offsets = string_buffers(strings)
    return Spans(data, offsets[:-1], offsets[1:])


def spans_of_views(strings: pa.Array) -> Spans | None:
    """The spans of Arrow string views, without a copy of the text, or None unless all point into one buffer."""
    if not len(strings):
        return None
    _, view_buffer, *data_buffers = strings.buffers()
    views = np.frombuffer(view_buffer, np.int32, count=_VIEW_FIELDS * len(strings), offset=_VIEW_BYTES * strings.offset)
    sizes, _, buffer_indices, starts = views.reshape(-1, _VIEW_FIELDS).T
    if sizes.min() <= _MAX_INLINE_VIEW:
        return None
    if len(data_buffers) > 1 and (buffer_indices != buffer_indices[0]).any():
        return None
    data = np.frombuffer(data_buffers[buffer_indices[0]], np.uint8)
    starts = starts.astype(np.int64)
    return Spans(data, starts, starts + sizes)


def gather_strings(spans: Spans, rows: Array | None = None) -> pa.LargeStringArray:
    """Copy the strings at `rows`, or all of them, into an Arrow array."""
    if rows is None:
        rows = np.arange(len(spans.starts))
    rows = np.ascontiguousarray(rows, np.int64)
    starts = np.ascontiguousarray(spans.starts, np.int64)
    ends = np.ascontiguousarray(spans.ends, np.int64)

    chosen_starts = np.empty(len(rows), np.int64)
    offsets = pooled_empty(len(rows) + 1, np.int64)
    if not _locate_rows(starts, ends, rows, chosen_starts, offsets):
        raise IndexError("A row is out of range.")

    data = pooled_empty(offsets[-1], np.uint8)
    _copy_ranges(spans.data, chosen_starts, offsets, data)
    return pa.LargeStringArray.from_buffers(len(rows), pa.py_buffer(offsets), pa.py_buffer(data))


@kernel
def _locate_rows(starts: Array, ends: Array, rows: Array, out_starts: Array, out_offsets: Array) -> bool:
    """For n `rows`, write their n starts in the source and their n + 1 offsets in the result.

    Returns False if a row is out of range. Rows come in any order, so their starts are prefetched.
    """
    total = 0
    out_offsets[0] = 0
    for at in range(len(rows)):
        prefetch(starts, rows[min(at + 2 * _PREFETCH_DISTANCE, len(rows) - 1)])
        row = np.uint64(rows[at])  # A negative row wraps around, so one comparison tests both ends.
        if row >= np.uint64(len(starts)):
            return False
        total += ends[row] - starts[row]
        out_starts[at] = starts[row]
        out_offsets[at + 1] = total
    return True


def replace_spans(strings: pa.LargeStringArray, spans: Spans, new: pa.LargeStringArray) -> pa.LargeStringArray:
    """Copy `strings`, with span i replaced by ``new[i]``. The spans must lie in the buffer of `strings`, in order."""
    data, offsets = string_buffers(strings)
    new_data, new_offsets = string_buffers(new)

    # The result's bytes alternate between the text around the spans and the replacements, which follow `data`.
    starts, ends = np.empty((2, 2 * len(new) + 1), np.int64)
    starts[::2] = np.append(offsets[0], spans.ends)
    ends[::2] = np.append(spans.starts, offsets[-1])
    starts[1::2] = len(data) + new_offsets[:-1]
    ends[1::2] = len(data) + new_offsets[1:]
    pieces = Spans(np.concatenate([data, new_data]), starts, ends)
    result_data, _ = string_buffers(gather_strings(pieces))

    # Each string moves by the total growth of the spans before it.
    growth = offsets_of(np.diff(new_offsets) - (spans.ends - spans.starts))
    result_offsets = offsets - offsets[0] + growth[np.searchsorted(spans.starts, offsets)]
    return pa.LargeStringArray.from_buffers(len(strings), pa.py_buffer(result_offsets), pa.py_buffer(result_data))


# Pairs of integers packed into one key each, so that NumPy can sort, search and compare them


def pair_keys(rows: Array, columns: Array) -> Array:
    """Keys that sort by row and then by column. Rows must be below 2^31, and columns from 0 to below 2^32."""
    return rows.astype(np.int64, copy=False) << _COLUMN_BITS | columns.astype(np.int64, copy=False)


def split_keys(keys: Array) -> tuple[Array, Array]:
    """The rows and columns that `pair_keys` packed."""
    return keys >> _COLUMN_BITS, keys & ((1 << _COLUMN_BITS) - 1)


def sorted_unique(values: Array) -> Array:
    """The result of `np.unique`, which from NumPy 2.3 on hashes integers and is many times slower than this sort."""
    values = np.sort(values)
    is_first = np.ones(len(values), bool)
    is_first[1:] = values[1:] != values[:-1]
    return values[is_first]


def find_indices(known: Array, wanted: Array) -> Array:
    """The index in `known` of each of `wanted`, or -1. `known` may be in any order, and must have no duplicates."""
    if not len(known):
        return np.full(len(wanted), -1)
    order = np.argsort(known, kind="stable")
    insertion_points = np.searchsorted(known[order], wanted)
    candidates = order[np.minimum(insertion_points, len(known) - 1)]
    return np.where(known[candidates] == wanted, candidates, -1)
