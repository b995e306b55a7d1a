"""Ranked documents for each query, as flat arrays."""

from typing import NamedTuple

import numpy as np

from fts_batch._arrays._spans import offsets_of
from fts_batch._arrays._sparse import Rows, take_rows
from fts_batch._runtime import Array


class Hits(NamedTuple):
    """Ranked documents for each query: those of query i are ``indptr[i]:indptr[i + 1]``."""

    indptr: Array
    docs: Array
    scores: Array

    def part(self, queries: Array) -> "Hits":
        return Hits(*take_rows(Rows(*self), queries))


def join_hits(parts: list[Hits]) -> Hits:
    """The hits of consecutive batches of queries."""
    if len(parts) == 1:
        return parts[0]
    sizes, docs, scores = zip(*((np.diff(part.indptr), part.docs, part.scores) for part in parts), strict=True)
    return Hits(offsets_of(np.concatenate(sizes)), np.concatenate(docs), np.concatenate(scores))


def best_of(queries: Array, docs: Array, scores: Array, n_queries: int, k: int) -> Hits:
    """Each query's best `k` of scored pairs: by score, and then by document."""
    order = np.lexsort((docs, -scores, queries))
    sizes = np.bincount(queries, minlength=n_queries)
    k = min(k, len(order))
    order = order[ranks(offsets_of(sizes)) <= k]
    return Hits(offsets_of(np.minimum(sizes, k)), docs[order], scores[order])


def ranks(indptr: Array) -> Array:
    """1, 2, 3 and so on within each row."""
    steps, filled = np.ones(indptr[-1], np.int64), np.flatnonzero(np.diff(indptr))
    steps[indptr[filled[1:]]] -= np.diff(indptr[filled])
    return np.cumsum(steps, out=steps)


def at_least_score(hits: Hits, min_score: float | None) -> Hits:
    """Compared in the scores' own type, as ``run.score >= min_score`` would be."""
    if min_score is None:
        return hits
    kept = hits.scores >= min_score
    return Hits(offsets_of(kept)[hits.indptr], hits.docs[kept], hits.scores[kept])
