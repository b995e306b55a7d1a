"""How well a topic's top words go together."""

import numpy as np
from scipy import sparse

from fts_batch._runtime import Array


def mean_npmi(counts: sparse.csr_array, top_terms: Array) -> Array:
    """For each row of `top_terms`, the mean normalised PMI of its pairs, by the documents that they share.

    A pair that never meets gets -1, and one that is in every document gets 1 (Bouma, 2009).
    """
    terms, columns = np.unique(top_terms, return_inverse=True)
    present = (counts[:, terms] > 0).astype(np.float64).tocsc()
    first, second = np.triu_indices(top_terms.shape[1], 1)
    means = []
    for own in columns.reshape(top_terms.shape):
        joint = (present[:, own].T @ present[:, own]).toarray() / counts.shape[0]
        both, alone = joint[first, second], joint.diagonal()
        with np.errstate(divide="ignore", invalid="ignore"):
            npmi = np.log(both / (alone[first] * alone[second])) / -np.log(both)
        means.append(np.select([both == 0, both == 1], [-1, 1], npmi).mean())
    return np.array(means)
