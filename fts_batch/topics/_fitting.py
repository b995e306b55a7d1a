"""A whole fit on one machine: checks, restarts, warm starts and the choice of beta."""

from typing import Any

import numpy as np
from scipy import sparse

from fts_batch._checks import require_memory
from fts_batch._jit import Array
from fts_batch._sparse import checked_counts, keep_columns
from fts_batch._vectors import GROUP, padded
from fts_batch.topics._documents import Documents
from fts_batch.topics._em import (
    HELD_OUT_SHARE,
    Fit,
    Schedule,
    choose_beta,
    hold_out,
    normalised,
    random_topics,
    run_em,
)
from fts_batch.topics._kernels import FLOOR

# Within this range, no ratio in the kernels overflows a float32 or sinks under their floor.
_WEIGHT_RANGE = (1e-6, 2.0**31)


def require_room(shape: tuple[int, ...], n_entries: int, n_topics: int, dtype: np.dtype[Any]) -> None:
    n_docs, n_terms = shape
    require_memory(
        (2 * n_docs + 5 * n_terms) * (n_topics + GROUP) * dtype.itemsize + 16 * n_entries,
        f"{n_topics:,} topics for {n_docs:,} documents and {n_terms:,} terms",
        "Use fewer topics, a higher min_df, or a sample of the documents.",
    )


def check_scale(counts: sparse.csr_array) -> sparse.csr_array:
    low, high = _WEIGHT_RANGE
    if counts.nnz and not low <= counts.data.max() <= high:
        raise ValueError(f"X's largest weight is {counts.data.max():g}; it must be from {low:g} to {high:g}. Scale X.")
    return counts


def term_totals(counts: sparse.csr_array) -> Array:
    return np.bincount(counts.indices, counts.data, counts.shape[1])


def checked_start(init: Any, shape: tuple[int, int], n_topics: int) -> tuple[Array, Array]:
    """A user's two matrices as P(z|d) and P(w|z), in that order."""
    wanted = ((shape[0], n_topics), (n_topics, shape[1]))
    given = [checked_counts(part, "init") for part in init] if isinstance(init, list | tuple) else []
    shapes = tuple(part.shape for part in given)
    if shapes not in (wanted, wanted[::-1]):
        raise ValueError(
            f"init must be a fitted PLSA, or the pair (doc_topic, components) with shapes {wanted}; "
            f"got {shapes or type(init).__name__}."
        )
    doc_topic, components = given if shapes == wanted else given[::-1]
    mixtures = np.maximum(doc_topic.toarray(), FLOOR)
    return np.maximum(mixtures / mixtures.sum(axis=1, keepdims=True), FLOOR), components.toarray()


def starting_topics(components: Array, dtype: np.dtype[Any]) -> Array:
    return normalised(padded(np.maximum(components.T, FLOOR), dtype), len(components))


def fit_once(
    counts: sparse.csr_array,
    schedule: Schedule,
    start: tuple[Array, Array] | None,
    dtype: np.dtype[Any],
    random: np.random.Generator,
    n_jobs: int | None,
    progress: bool | None,
) -> tuple[Fit, Array]:
    """One run of EM, and its P(z|d)."""
    n_topics, totals = schedule.n_topics, term_totals(counts)
    documents = Documents(counts, n_topics, dtype, n_jobs)
    if start is None:
        term_topic = random_topics(totals, n_topics, dtype, random, will_temper=schedule.beta < 1)
    else:
        documents.start_from(start[0])
        term_topic = starting_topics(start[1], dtype)
    return run_em(documents, term_topic, totals, schedule, progress), documents.mixtures


def held_out_beta(
    counts: sparse.csr_array,
    n_topics: int,
    dtype: np.dtype[Any],
    random: np.random.Generator,
    n_jobs: int | None,
    progress: bool | None,
) -> float:
    """What ``beta="auto"`` stands for."""
    training, held = hold_out(counts, HELD_OUT_SHARE, random)
    totals = term_totals(training)
    if not training.nnz:
        return 1.0
    held = predictable(held, totals)
    documents = Documents(training, n_topics, dtype, n_jobs)
    start = random_topics(totals, n_topics, dtype, random, will_temper=True)
    return choose_beta(
        documents, documents.with_counts(held).log_likelihood, start, n_topics, held.data.sum(), progress
    )


def predictable(held: sparse.csr_array, training_totals: Array) -> sparse.csr_array:
    """Held-out counts without the terms that training never saw, which would say nothing of beta."""
    n_terms = len(training_totals)
    return keep_columns(held, np.where(training_totals > 0, np.arange(n_terms), -1), n_terms)
