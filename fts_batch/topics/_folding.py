"""Fixed topics on any documents: folding those in, perplexity, and how well each topic's top words go together."""

import numpy as np
from scipy import sparse

from fts_batch._runtime import Array, machine_count, one_of, padded
from fts_batch.topics._counts import hold_out
from fts_batch.topics._documents import Documents, require_room
from fts_batch.topics._state import TopicState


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


def mean_npmi(counts: sparse.csr_array, top_terms: Array) -> Array:
    """For each row of `top_terms`, the mean normalised PMI of its pairs, by the documents that they share.

    A pair that never meets gets -1, and one that is in every document gets 1 (Bouma, 2009).
    """
    terms, columns = np.unique(top_terms, return_inverse=True)
    present = (counts[:, terms] > 0).astype(np.float64).tocsc()
    first, second = np.triu_indices(top_terms.shape[1], 1)
    means = []
    for words in columns.reshape(top_terms.shape):
        joint = (present[:, words].T @ present[:, words]).toarray() / counts.shape[0]
        both, alone = joint[first, second], joint.diagonal()
        with np.errstate(divide="ignore", invalid="ignore"):
            npmi = np.log(both / (alone[first] * alone[second])) / -np.log(both)
        means.append(np.select([both == 0, both == 1], [-1, 1], npmi).mean())
    return np.array(means)
