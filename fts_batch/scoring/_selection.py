"""Keeping the best k of a stream of scored documents, without a heap.

Documents are appended to a buffer in index order. A histogram of their scores tells at any time what the
k-th best is at least, and one stable sort at the end gives the ranking with ties in index order.
"""

from typing import Any, NamedTuple

import numpy as np

from fts_batch._jit import Array, step

_BUCKETS = 1024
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


@step
def tally(buffer: Buffer, start: int, end: int, ceiling: float, bucket: int, above: int, k: int) -> tuple[int, int]:
    """Count new scores, none over `ceiling`. Returns the k-th best's bucket, and how many are in or over it."""
    scale = (_BUCKETS - 1) / ceiling
    for score in buffer.scores[start:end]:
        own = min(int(score * scale), _BUCKETS - 1)
        buffer.histogram[np.uint64(own)] += 1
        above += own >= bucket
    while above - buffer.histogram[bucket] >= k:
        above -= buffer.histogram[bucket]
        bucket += 1
    return bucket, above


@step
def bucket_floor(bucket: int, ceiling: float) -> float:
    """A number just below every score in the bucket."""
    return ceiling * (bucket - 0.001) / (_BUCKETS - 1)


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
    """A stable radix sort on the scores' bytes, which order positive floats as their values do."""
    docs, scores, spare_docs, spare_scores = (
        buffer.docs,
        buffer.scores,
        buffer.spare_docs,
        buffer.spare_scores,
    )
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
