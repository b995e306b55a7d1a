"""Hashing and comparing strings, sixteen bytes at a time."""

from typing import Any

import numpy as np
import pyarrow as pa

from fts_batch._arrays._spans import Spans, spans_of
from fts_batch._runtime import LANES, Array, kernel, lanes_differ, load_uint64, step

_MIXER, _OTHER_MIXER = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xC2B2AE3D27D4EB4F)

# Row n keeps the first n of sixteen bytes.
_MASKS = (255 * np.tri(17, 16, -1, np.uint8)).view(np.uint64)


def hash_strings(strings: pa.LargeStringArray) -> Array:
    hashes = np.empty(len(strings), np.int64)
    _hash_all(spans_of(strings), hashes)
    return hashes


@step
def head(data: Array, start: int, end: int) -> tuple[Any, Any]:
    """The first sixteen bytes as two numbers, with zeros in place of those from `end` on."""
    size = min(end - start, 16)
    if start + 16 <= len(data):
        return load_uint64(data, start) & _MASKS[size, 0], load_uint64(data, start + 8) & _MASKS[size, 1]
    low = high = np.uint64(0)
    for byte in range(size):
        value = np.uint64(data[start + byte]) << np.uint64(8 * (byte & 7))
        low, high = (low | value, high) if byte < 8 else (low, high | value)
    return low, high


@step
def _mix(state: Any, low: Any, high: Any) -> Any:
    state = (state ^ low) * _MIXER + (high ^ (high >> np.uint64(29))) * _OTHER_MIXER
    return state ^ (state >> np.uint64(32))


@step
def wide_hash(data: Array, start: int, end: int) -> Any:
    """Sixteen bytes at a time; the last step overlaps the one before. Sharded indexes store these hashes."""
    low, high = head(data, start, end)
    state = _mix(np.uint64(end - start) * _OTHER_MIXER, low, high)
    while start + 16 < end:
        start = min(start + 16, end - 16)
        state = _mix(state, load_uint64(data, start), load_uint64(data, start + 8))
    return state * _MIXER


@step
def quick_hash(data: Array, start: int, end: int) -> Any:
    """From 17 to 48 bytes take the same steps, which overlap, so that their size needs no branch."""
    if not 16 < end - start <= 48:
        return wide_hash(data, start, end)
    state = np.uint64(end - start) * _OTHER_MIXER
    for at in (start, min(start + 16, end - 16), end - 16):
        state = _mix(state, load_uint64(data, at), load_uint64(data, at + 8))
    return state * _MIXER


@kernel
def _hash_all(spans: Spans, out: Array) -> None:
    for row in range(len(out)):
        out[row] = wide_hash(spans.data, spans.starts[row], spans.ends[row])


@step
def same_bytes(left: Array, at: int, right: Array, start: int, size: int) -> bool:
    """Compare two strings of one size, which is eight bytes or more."""
    if size < LANES and at + LANES <= len(left) and start + LANES <= len(right):
        return lanes_differ(left, at, right, start) << (LANES - size) == 0
    difference = load_uint64(left, at + size - 8) ^ load_uint64(right, start + size - 8)
    for offset in range(0, size - 8, 8):
        difference |= load_uint64(left, at + offset) ^ load_uint64(right, start + offset)
    return difference == 0
