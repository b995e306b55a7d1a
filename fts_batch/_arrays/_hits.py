"""Ranked documents for each query, as flat arrays, and the one selection that ranks them."""

from typing import Any, NamedTuple

import numpy as np

from fts_batch._arrays._flat import offsets_of, pair_keys, stretches
from fts_batch._arrays._sparse import Rows, row_numbers, take_rows
from fts_batch._runtime import Array, bit_length, fenceposts, float_bits, in_threads, kernel, step, weighted_chunks

_DIGITS = 256
_FEW, _MANY = 24, 4096
_SORTED_PER_CHUNK = 1 << 17
_ONE = np.uint64(1)


class Hits(NamedTuple):
    """Ranked documents for each query: those of query i are ``indptr[i]:indptr[i + 1]``."""

    indptr: Array
    docs: Array
    scores: Array

    def part(self, queries: Array) -> "Hits":
        return Hits(*take_rows(Rows(*self), queries))

    def where(self, kept: Array) -> "Hits":
        return Hits(offsets_of(kept)[self.indptr], self.docs[kept], self.scores[kept])


def join_hits(parts: list[Hits]) -> Hits:
    """The hits of consecutive batches of queries."""
    if len(parts) == 1:
        return parts[0]
    sizes, docs, scores = zip(*((np.diff(part.indptr), part.docs, part.scores) for part in parts), strict=True)
    return Hits(offsets_of(np.concatenate(sizes)), np.concatenate(docs), np.concatenate(scores))


def ranks(indptr: Array) -> Array:
    """1, 2, 3 and so on within each row."""
    steps, filled = np.ones(indptr[-1], np.int64), np.flatnonzero(np.diff(indptr))
    steps[indptr[filled[1:]]] -= np.diff(indptr[filled])
    return np.cumsum(steps, out=steps)


def at_least_score(hits: Hits, min_score: float | None) -> Hits:
    """Compared in the scores' own type, as ``run.score >= min_score`` would be."""
    return hits if min_score is None else hits.where(hits.scores >= min_score)


def collapsed(hits: Hits, groups: Array, most: int, limits: Array | int) -> Hits:
    """Each query's first `limits` hits, with no more than `most` of a group. `groups` has each hit's, or -1."""
    order = np.argsort(keys := pair_keys(row_numbers(hits.indptr), groups + 1), kind="stable")
    is_spare = np.zeros(len(keys), bool)
    is_spare[order[most:]] = keys[order[most:]] == keys[order[:-most]]
    hits = hits.where(~is_spare | (groups < 0))
    return hits.where(
        ranks(hits.indptr) <= np.repeat(np.broadcast_to(limits, len(hits.indptr) - 1), np.diff(hits.indptr))
    )


def tallied(queries: Array, docs: Array, groups: Array, counts: Array, n_queries: int) -> Hits:
    """The sum of `counts` for each query and group, as the score of one of its documents.

    The largest comes first, and then the lowest group. The group -1 is the last.
    """
    order = np.argsort(keys := pair_keys(queries, groups.astype(np.uint32)))
    firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    sums, firsts = np.diff(offsets_of(counts[order])[np.append(firsts, len(order))]), order[firsts]
    best = best_of(queries[firsts], np.arange(len(sums)), sums, n_queries, len(sums))
    return best._replace(docs=docs[firsts[best.docs]])


def best_of(queries: Array, docs: Array, scores: Array, n_queries: int, k: int, n_jobs: int | None = 1) -> Hits:
    """Each query's best `k` of scored pairs in any order: by score, and then by document. NaN comes last."""
    keys, sizes = pair_keys(queries, docs), np.bincount(queries, minlength=n_queries)
    if (keys[1:] < keys[:-1]).any():
        docs, scores = docs[order := np.argsort(keys)], scores[order]
    values = scores if scores.dtype == np.float32 else scores.astype(np.float64, copy=False)
    values, places = np.fmax(values, np.finfo(values.dtype).min), np.arange(len(docs), dtype=np.int32)
    best = best_first(offsets_of(sizes)[:-1], sizes, places, values, np.minimum(sizes, min(k, len(docs))), n_jobs)
    return Hits(best.indptr, docs[best.docs], scores[best.docs])


def best_first(starts: Array, sizes: Array, docs: Array, scores: Array, limits: Array, n_jobs: int | None) -> Hits:
    """The best `limits` of each stretch of `docs`, which ascend among equal scores. Minus infinity is no hit."""
    indptr, n_hits = offsets_of(np.minimum(limits, sizes)), np.empty(len(limits), np.int64)
    out = Hits(indptr, np.empty(indptr[-1], np.int32), np.empty(indptr[-1], scores.dtype))
    longest = sizes.max(initial=0)

    def sort(queries: slice) -> None:
        scratch = np.empty((2, longest), np.int32), np.empty((2, longest), scores.dtype), np.empty(_DIGITS, np.uint32)
        part = out._replace(indptr=fenceposts(indptr, queries))
        _select(starts[queries], sizes[queries], docs, scores, *scratch, part, n_hits[queries])

    in_threads(sort, weighted_chunks(offsets_of(sizes), _SORTED_PER_CHUNK), n_jobs)
    if n_hits.sum() == indptr[-1]:
        return out
    return Hits(offsets_of(n_hits), *(stretches(values, indptr[:-1], n_hits) for values in out[1:]))


@kernel
def _select(
    starts: Array,
    sizes: Array,
    all_docs: Array,
    all_scores: Array,
    scratch_docs: Array,
    scratch_scores: Array,
    scratch_places: Array,
    out: Hits,
    out_sizes: Array,
) -> None:
    docs, scores = scratch_docs[0], scratch_scores[0]
    for query in range(len(sizes)):
        size = np.uint64(0)
        for at in range(np.uint64(starts[query]), np.uint64(starts[query] + sizes[query])):
            if all_scores[at] > -np.inf:
                docs[size], scores[size], size = all_docs[at], all_scores[at], size + _ONE
        if size:
            _sort(docs, scores, np.int64(size), scratch_docs[1], scratch_scores[1], scratch_places)
        first = np.uint64(out.indptr[query])
        out_sizes[query] = min(np.int64(size), out.indptr[query + 1] - out.indptr[query])
        for at in range(np.uint64(out_sizes[query])):
            out.docs[first + at], out.scores[first + at] = docs[at], scores[at]


@step
def _sort(docs: Array, scores: Array, size: Any, spare_docs: Array, spare_scores: Array, places: Array) -> None:
    """Radix passes over the leading bits in which the scores differ leave little for an insertion sort to do."""
    best = worst = float_bits(scores[0])
    for at in range(size):
        best, worst = max(best, float_bits(scores[at])), min(worst, float_bits(scores[at]))
    # An even number of passes, so the result ends where it began.
    n_passes = 0 if size <= _FEW else 2 if size <= _MANY else scores.itemsize
    lowest = max(bit_length(best - worst) - 8 * n_passes, 0)
    for shift in range(lowest, lowest + 8 * n_passes, 8):
        for digit in range(_DIGITS):
            places[digit] = 0
        for at in range(size):
            places[np.uint8((best - float_bits(scores[at])) >> shift)] += 1
        total = 0
        for digit in range(_DIGITS):
            places[digit], total = total, total + places[digit]
        for at in range(size):
            key = np.uint8((best - float_bits(scores[at])) >> shift)
            spare_docs[places[key]], spare_scores[places[key]] = docs[at], scores[at]
            places[key] += 1
        docs, scores, spare_docs, spare_scores = spare_docs, spare_scores, docs, scores
    for at in range(1, size):
        doc, score, place = docs[at], scores[at], np.uint64(at)
        while place > 0 and is_worse(docs[place - _ONE], scores[place - _ONE], doc, score):
            docs[place], scores[place] = docs[place - _ONE], scores[place - _ONE]
            place -= _ONE
        docs[place], scores[place] = doc, score


@step
def is_worse(doc: int, score: float, other_doc: int, other_score: float) -> bool:
    return (score < other_score) | (score == other_score) & (doc > other_doc)
