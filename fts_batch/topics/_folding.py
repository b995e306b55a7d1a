"""Documents under fixed topics."""

import numpy as np
from scipy import sparse

from fts_batch._runtime import machine_count, one_of, padded
from fts_batch.topics._documents import Documents, require_room
from fts_batch.topics._state import TopicState
from fts_batch.topics._tokens import hold_out


def folded_in(
    state: TopicState, counts: sparse.csr_array, max_iter: int, n_jobs: int | None, progress: bool | None
) -> Documents:
    """The documents with their P(z|d). An empty one gets the topics' weights."""
    n_topics, dtype = len(state.components), state.components.dtype
    require_room(counts.shape, counts.nnz, n_topics, dtype)
    documents = Documents(counts, n_topics, dtype, n_jobs)
    documents.fold_in(padded(state.components.T, dtype), state.beta, machine_count("max_iter", max_iter), progress)
    documents.mixtures[np.diff(counts.indptr) == 0] = state.topic_weights
    return documents


def perplexity_of(
    state: TopicState, counts: sparse.csr_array, method: str, max_iter: int, n_jobs: int | None, progress: bool | None
) -> float:
    """See `PLSA.perplexity`."""
    seen, scored, dtype = counts, counts, state.components.dtype
    if one_of("method", method, ("completion", "fold_in", "background")) == "completion":
        seen, scored = hold_out(counts, 0.5, np.random.default_rng(0))
    if not scored.nnz:
        raise ValueError("X has too few of the model's terms to score: it is empty, or all zeros.")
    if method == "background":
        documents = Documents(scored, len(state.components), dtype, n_jobs)
    else:
        documents = folded_in(state, seen, max_iter, n_jobs, progress).with_counts(scored)
    return float(np.exp(-documents.log_likelihood(padded(state.components.T, dtype)) / scored.data.sum()))
