"""Keeping the best k of a stream of scored documents, without a heap.

Documents are appended to a buffer in index order. A histogram of their scores tells at any time what the
k-th best is at least, and one stable sort at the end gives the ranking with ties in index order.
"""

from typing import Any, NamedTuple

import numpy as np

from fts_batch._runtime import Array, bit_length, float_bits, step

_BUCKETS = 1024
_NARROWEST = 1e-300  # A bucket width whose inverse is still finite.
_DIGITS = 256
_FEW, _MANY = 24, 4096
_ONE = np.uint64(1)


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
    for bucket in range(_BUCKETS):
        buffer.histogram[bucket] = 0
    return Histogram(floor, max((ceiling - floor) / (_BUCKETS - 1), _NARROWEST), 0, 0)


@step
def tally(buffer: Buffer, start: int, end: int, histogram: Histogram, k: int) -> Histogram:
    """Count the buffer's scores from `start` to `end`."""
    floor, width, bucket, above = histogram
    scale = 1 / width
    for at in range(np.uint64(start), np.uint64(end)):
        own = min(int((buffer.scores[at] - floor) * scale), _BUCKETS - 1)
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
def sort_best_first(buffer: Buffer, start: int, end: int) -> None:
    """A stable sort. Radix passes over the leading bits in which the scores differ leave little for insertion."""
    docs, scores, size = buffer.docs[start:], buffer.scores[start:], end - start
    spare_docs, spare_scores = buffer.spare_docs, buffer.spare_scores
    best = worst = float_bits(scores[0])
    for at in range(size):
        best, worst = max(best, float_bits(scores[at])), min(worst, float_bits(scores[at]))
    # An even number of passes, so the result ends where it began.
    n_passes = 0 if size <= _FEW else 2 if size <= _MANY else scores.itemsize
    lowest = max(bit_length(best - worst) - 8 * n_passes, 0)
    for shift in range(lowest, lowest + 8 * n_passes, 8):
        places = buffer.digits
        for digit in range(_DIGITS):
            places[digit] = 0
        for at in range(size):
            places[np.uint8((best - float_bits(scores[at])) >> shift)] += 1
        total = 0
        for digit in range(_DIGITS):
            places[digit], total = total, total + places[digit]
        for at in range(size):
            own = np.uint8((best - float_bits(scores[at])) >> shift)
            spare_docs[places[own]], spare_scores[places[own]] = docs[at], scores[at]
            places[own] += 1
        docs, scores, spare_docs, spare_scores = spare_docs, spare_scores, docs, scores
    for at in range(1, size):
        doc, score, place = docs[at], scores[at], np.uint64(at)
        while place > 0 and scores[place - _ONE] < score:
            docs[place], scores[place] = docs[place - _ONE], scores[place - _ONE]
            place -= _ONE
        docs[place], scores[place] = doc, score
