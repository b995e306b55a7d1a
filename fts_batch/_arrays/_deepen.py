"""An exact top k for scores that another search can only bound."""

from collections.abc import Callable

import numpy as np

from fts_batch._arrays._hits import Hits, best_of
from fts_batch._arrays._sparse import row_numbers
from fts_batch._runtime import Array, even_chunks


def deepened(
    attempt: Callable[[Array, int], tuple[Hits, Array]],
    n_queries: int,
    k: int,
    depth: int,
    min_score: float | None,
    at_once: int,
) -> Hits:
    """`attempt(queries, depth)` gives their best `k` so far, and a bound on the scores that it has not seen.

    From `depth` on it is tried ever deeper, on about `at_once` candidates a call, until that bound is too low.
    """
    lowest = -np.inf if min_score is None else min_score
    waiting, found = np.arange(n_queries), list[tuple[Array, ...]]()
    while len(waiting) or not found:
        unfinished = []
        for chunk in even_chunks(len(waiting), max(at_once // depth, 1)):
            best, bounds = attempt(queries := waiting[chunk], depth)
            # The margin covers rounding.
            deeper = (bounds > -np.inf) & (
                bounds * (1 + np.sign(bounds) * 1e-6) >= np.maximum(last_scores(best, k), lowest)
            )
            kept = ~deeper[owners := row_numbers(best.indptr)]
            found.append((queries[owners[kept]], best.docs[kept], best.scores[kept]))
            unfinished.append(queries[deeper])
        waiting, depth = np.concatenate(unfinished), 8 * depth
    queries, docs, scores = map(np.concatenate, zip(*found, strict=True))
    return best_of(queries, docs, scores, n_queries, k)


def last_scores(hits: Hits, k: int) -> Array:
    """Each query's k-th score, or minus infinity if it has fewer."""
    scores, full = np.full(len(hits.indptr) - 1, -np.inf), np.flatnonzero(np.diff(hits.indptr) >= max(k, 1))
    scores[full] = hits.scores[hits.indptr[full] + k - 1]
    return scores
