"""pLSA on dense arrays, as in the paper."""

import numpy as np


def dense_step(counts, doc_topic, components, beta=1.0):
    posterior = (doc_topic[:, :, None] * components[None]) ** beta
    expected = counts[:, None, :] * posterior / posterior.sum(axis=1, keepdims=True)
    by_doc, by_term = expected.sum(axis=2), expected.sum(axis=0)
    return by_doc / by_doc.sum(axis=1, keepdims=True), by_term / by_term.sum(axis=1, keepdims=True)


def problem(seed, n_topics, shape=(9, 13)):
    random = np.random.default_rng(seed)
    counts = random.poisson(0.7, shape) + np.eye(*shape)
    counts[0] += 0.5
    return counts, random.dirichlet(np.ones(n_topics), shape[0]), random.dirichlet(np.ones(shape[1]), n_topics)
