"""Keeping the best k of a stream of scored documents, without a heap.

Documents are appended to a buffer in index order. A histogram of their scores tells at any time what the
k-th best is at least, and one stable sort at the end gives the ranking with ties in index order.
"""

from typing import Any, NamedTuple

import numpy as np

from fts_batch._runtime import Array, step

_BUCKETS = 1024
_NARROWEST = 1e-300  # A bucket width whose inverse is still finite.
_DIGITS = 256


class Buffer(NamedTuple):
    docs: Array
    scores: Array
    spare_docs: Array
    spare_scores: Array
    histogram: Array
    digits: Array


def new_buffer(size: int, dtype: np.dtype[Any]) -> Buffer:
    docs, scores = np.empty((2, size), np.uint32), np.empty((2, size), dtype)
    return Buffer(docs[0], scores[0], docs[1], scores[1], np.empty(_BUCKETS, np.int32), np.empty(_DIGITS, np.uint32))


class Histogram(NamedTuple):
    """Equal buckets of scores from `floor` up. The k-th best is in `bucket`, and `above` are in or over it."""

    floor: float
    width: float
    bucket: int
    above: int


@step
def begin_histogram(buffer: Buffer, floor: float, ceiling: float) -> Histogram:
    buffer.histogram[:] = 0
    return Histogram(floor, max((ceiling - floor) / (_BUCKETS - 1), _NARROWEST), 0, 0)


@step
def tally(buffer: Buffer, start: int, end: int, histogram: Histogram, k: int) -> Histogram:
    """Count the buffer's scores from `start` to `end`."""
    floor, width, bucket, above = histogram
    scale = 1 / width
    for score in buffer.scores[start:end]:
        own = min(int((score - floor) * scale), _BUCKETS - 1)
        buffer.histogram[np.uint64(own)] += 1
        above += own >= bucket
    while above - buffer.histogram[bucket] >= k:
        above -= buffer.histogram[bucket]
        bucket += 1
    return Histogram(floor, width, bucket, above)


@step
def below_kth(histogram: Histogram) -> float:
    """A number below the k-th best score so far."""
    return histogram.floor + histogram.width * (histogram.bucket - 0.001)


@step
def keep_above(buffer: Buffer, start: int, end: int, limit: float) -> int:
    """Drop the documents from `start` on that score `limit` or less. Returns the new end."""
    for at in range(np.uint64(start), np.uint64(end)):
        doc, score = buffer.docs[at], buffer.scores[at]
        buffer.docs[np.uint64(start)], buffer.scores[np.uint64(start)] = doc, score
        start += score > limit
    return start


@step
def sort_best_first(buffer: Buffer, size: int) -> None:
    """A stable radix sort on the scores' bytes."""
    docs, scores, spare_docs, spare_scores = buffer.docs, buffer.scores, buffer.spare_docs, buffer.spare_scores
    width, places = scores.itemsize, buffer.digits
    for byte in range(width):  # An even number of passes, so the result ends where it began.
        digits = scores.view(np.uint8)
        places[:] = 0
        for at in range(size):
            places[digits[np.uint64(at * width + byte)]] += 1
        total = 0
        for digit in range(_DIGITS - 1, -1, -1):
            places[digit], total = total, total + places[digit]
        for at in range(size):
            digit = digits[np.uint64(at * width + byte)]
            spare_docs[places[digit]], spare_scores[places[digit]] = docs[at], scores[at]
            places[digit] += 1
        docs, scores, spare_docs, spare_scores = spare_docs, spare_scores, docs, scores
    if size and scores[0] < 0:
        _move_negatives_last(buffer, size)


@step
def _move_negatives_last(buffer: Buffer, size: int) -> None:
    """By their bytes, negative scores come first and lowest first. Turn them round, keeping each tie's order."""
    n_negative = 0
    for at in range(size):
        buffer.spare_docs[at], buffer.spare_scores[at] = buffer.docs[at], buffer.scores[at]
        n_negative += buffer.scores[at] < 0
    tie = tie_end = 0
    for at in range(size):
        if at == tie_end:
            tie = at
            while tie_end < n_negative and buffer.spare_scores[tie_end] == buffer.spare_scores[tie]:
                tie_end += 1
        place = size - tie_end + at - tie if at < n_negative else at - n_negative
        buffer.docs[place], buffer.scores[place] = buffer.spare_docs[at], buffer.spare_scores[at]
