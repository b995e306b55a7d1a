"""Strings as stretches of one buffer of UTF-8, which is how kernels see Arrow arrays."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fts_batch._runtime import BLOCK, Array, copy_block, kernel, prefetch

_LOOK_AHEAD = 16
_LONGEST_IN_A_VIEW = 12


class Spans(NamedTuple):
    """Strings in one buffer: string i is ``data[starts[i]:ends[i]]``."""

    data: Array
    starts: Array
    ends: Array


def buffers(strings: pa.LargeStringArray) -> tuple[Array, Array]:
    """The bytes and the n + 1 offsets of an Arrow array without nulls, not copied."""
    _, offsets, data = strings.buffers()
    if not len(strings):
        return np.empty(0, np.uint8), np.zeros(1, np.int64)
    offsets = np.frombuffer(offsets, np.int64, len(strings) + 1, 8 * strings.offset)
    return np.frombuffer(data or b"", np.uint8), offsets


def spans_of(strings: pa.LargeStringArray) -> Spans:
    data, offsets = buffers(strings)
    return Spans(data, offsets[:-1], offsets[1:])


def spans_of_views(strings: pa.Array) -> Spans | None:
    """String views, not copied, if all point into one buffer. A short string lies in its view instead."""
    if not len(strings):
        return None
    _, views, *data = strings.buffers()
    sizes, _, homes, starts = np.frombuffer(views, np.int32, 4 * len(strings), 16 * strings.offset).reshape(-1, 4).T
    if sizes.min() <= _LONGEST_IN_A_VIEW or (len(data) > 1 and (homes != homes[0]).any()):
        return None
    starts = starts.astype(np.int64)
    return Spans(np.frombuffer(data[homes[0]], np.uint8), starts, starts + sizes)


def gather(spans: Spans, rows: Array | None = None) -> pa.LargeStringArray:
    """Copy the strings, or those at `rows`, into an Arrow array."""
    rows = np.arange(len(spans.starts)) if rows is None else rows.astype(np.int64, copy=False)
    offsets, starts = pooled(len(rows) + 1, np.int64), np.empty(len(rows), np.int64)
    firsts, ends, rows = (np.ascontiguousarray(numbers, np.int64) for numbers in (spans.starts, spans.ends, rows))
    if not _measure(firsts, ends, rows, starts, offsets):
        raise IndexError("A row is out of range.")
    data = pooled(offsets[-1], np.uint8)
    _copy(spans.data, starts, offsets, data)
    return pa.LargeStringArray.from_buffers(len(starts), pa.py_buffer(offsets), pa.py_buffer(data))


def stretches(values: Array, starts: Array, sizes: Array) -> Array:
    """Runs of `values`, end to end."""
    out, width = np.empty((offsets := offsets_of(sizes))[-1], values.dtype), values.itemsize
    _copy(
        np.ascontiguousarray(values).view(np.uint8),
        starts.astype(np.int64) * width,
        offsets * width,
        out.view(np.uint8),
    )
    return out


def pooled(size: int, dtype: Any) -> Array:
    """`np.empty` in Arrow's pool. That reuses memory and can hand it back, whereas C keeps what threads free."""
    return np.frombuffer(pa.allocate_buffer(int(size) * np.dtype(dtype).itemsize), dtype)


def replace_spans(strings: pa.LargeStringArray, spans: Spans, new: pa.LargeStringArray) -> pa.LargeStringArray:
    """`strings` with each of `spans`, which lie in their buffer in order, replaced by that row of `new`."""
    (data, offsets), (new_data, new_offsets) = buffers(strings), buffers(new)
    starts, ends = np.empty((2, 2 * len(new) + 1), np.int64)
    starts[::2], ends[::2] = np.append(offsets[0], spans.ends), np.append(spans.starts, offsets[-1])
    starts[1::2], ends[1::2] = len(data) + new_offsets[:-1], len(data) + new_offsets[1:]
    joined, _ = buffers(gather(Spans(np.concatenate([data, new_data]), starts, ends)))
    growth = offsets_of(np.diff(new_offsets) - (spans.ends - spans.starts))
    offsets = offsets - offsets[0] + growth[np.searchsorted(spans.starts, offsets)]
    return pa.LargeStringArray.from_buffers(len(strings), pa.py_buffer(offsets), pa.py_buffer(joined))


def offsets_of(sizes: Array) -> Array:
    """Where each of consecutive runs of `sizes` starts, and where the last ends."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


@kernel
def _measure(starts: Array, ends: Array, rows: Array, out_starts: Array, out_offsets: Array) -> bool:
    out_offsets[0] = total = 0
    for at in range(len(rows)):
        prefetch(starts, rows[min(at + 2 * _LOOK_AHEAD, len(rows) - 1)])
        row = np.uint64(rows[at])
        if row >= np.uint64(len(starts)):
            return False
        total += ends[row] - starts[row]
        out_starts[at], out_offsets[at + 1] = starts[row], total
    return True


@kernel
def _copy(data: Array, starts: Array, offsets: Array, out: Array) -> None:
    """Whole blocks where there is room. What runs past a string's end is overwritten by the next."""
    for row in range(len(starts)):
        prefetch(data, starts[min(row + _LOOK_AHEAD, len(starts) - 1)])
        start, at, end = starts[row], offsets[row], offsets[row + 1]
        while at < end and at + BLOCK <= len(out) and start + BLOCK <= len(data):
            copy_block(data, start, out, at)
            start, at = start + BLOCK, at + BLOCK
        while at < end:
            out[at] = data[start]
            start, at = start + 1, at + 1
