"""A query's ranges of stored values, as the sieve applies them to one block."""

from typing import NamedTuple

import numpy as np

from fts_batch._runtime import LANES, Array, lanes_between, lowest_bit, routine, step

# A range is narrow if it keeps no more than one document in so many.
_NARROW = 40


class Window(NamedTuple):
    """Document d of a block must have ``places[c, first + d]`` within ``bounds[c]``, for each column c."""

    places: Array
    bounds: Array
    first: int


@step
def list_narrow(window: Window, start: int, stop: int, docs: Array, highs: Array) -> int:
    """Make a narrow range's documents the candidates, with sums of 0. Returns their number, or -1 if none is narrow."""
    size = -1
    for column in range(len(window.bounds)):
        if size < 0:
            size = _list_inside(window.places[column][window.first :], window.bounds[column], start, stop, docs, highs)
    return size


@step
def clear_outside(window: Window, docs: Array, highs: Array) -> None:
    for column in range(len(window.bounds)):
        _clear_outside(window.places[column][window.first :], window.bounds[column], docs, highs)


@routine
def _list_inside(places: Array, bounds: Array, start: int, stop: int, docs: Array, highs: Array) -> int:
    low, high, size, tail = bounds[0], bounds[1] - 1, 0, stop - (stop - start) % LANES
    for first in range(start, tail if low <= high else start, LANES):
        hits = np.int64(lanes_between(places, first, low, high))
        for _ in range(2):  # Nearly always enough, so that the next loop's branch is foreseen.
            docs[np.uint64(size)] = first + lowest_bit(hits)
            size, hits = size + (hits != 0), hits & (hits - 1)
        while hits:
            docs[np.uint64(size)] = first + lowest_bit(hits)
            size, hits = size + 1, hits & (hits - 1)
        if (size - LANES) * _NARROW > first - start:
            return -1
    for doc in range(tail, stop):
        docs[size], size = doc, size + ((low <= places[doc]) & (places[doc] <= high))
    for at in range(np.uint64(size)):
        highs[at] = 0
    return size


@routine
def _clear_outside(places: Array, bounds: Array, docs: Array, highs: Array) -> None:
    low, width = bounds[0], np.uint32(max(bounds[1] - bounds[0], 0))
    for at in range(np.uint64(len(docs))):
        highs[at] *= np.uint32(places[docs[at]] - low) < width
