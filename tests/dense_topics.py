"""pLSA on dense arrays, as in the papers. `background` is the share of the tokens that come from `words`."""

from functools import partial

import numpy as np

import fts_batch as fts

plain_plsa = partial(fts.PLSA, start="random", background=0, solver="em")


def joint(counts, doc_topic, components, background, words=None):
    """P(w, source | d), of shape (n_docs, n_topics + 1, n_terms). The last source is the background."""
    words = counts.sum(axis=0) / counts.sum() if words is None else words
    from_topics = (1 - background) * doc_topic.astype(float)[:, :, None] * components[None]
    return np.concatenate([from_topics, np.tile(background * words, (len(counts), 1, 1))], axis=1)


def dense_likelihood(counts, doc_topic, components, background=0, beta=1.0, words=None):
    return (counts * np.log((joint(counts, doc_topic, components, background, words) ** beta).sum(axis=1))).sum()


def expected_counts(counts, doc_topic, components, beta, background, words=None):
    posterior = joint(counts, doc_topic, components, background, words) ** beta
    return (counts[:, None, :] * posterior / posterior.sum(axis=1, keepdims=True))[:, :-1]


def dense_step(counts, doc_topic, components, beta=1.0, background=0, words=None):
    expected = expected_counts(counts, doc_topic, components, beta, background, words)
    by_doc, by_term = expected.sum(axis=2), expected.sum(axis=0)
    return by_doc / by_doc.sum(axis=1, keepdims=True), by_term / by_term.sum(axis=1, keepdims=True)


def problem(seed, n_topics, shape=(9, 13)):
    random = np.random.default_rng(seed)
    counts = random.poisson(0.7, shape) + np.eye(*shape)
    counts[0] += 0.5
    return counts, random.dirichlet(np.ones(n_topics), shape[0]), random.dirichlet(np.ones(shape[1]), n_topics)
