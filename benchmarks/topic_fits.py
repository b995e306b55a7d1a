"""Fits of topics to a matrix of counts, each with its time and quality. A worker may run them on another checkout."""

import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

import fts_batch as fts
from benchmarks.measure import THREADS

# Every so many documents, one is held out.
HELD_OUT = 20
LDA_ITERATIONS = 200


class Outcome(NamedTuple):
    seconds: float
    log_likelihoods: np.ndarray
    perplexity: float
    coherence: float


class Fit(NamedTuple):
    seconds: float
    components: np.ndarray
    doc_topic: np.ndarray


def split_counts(index: "fts.Index") -> tuple[sparse.csr_array, sparse.csr_array]:
    """Documents to fit and to hold out, over the terms that ``min_df=20, max_df=0.05`` would keep."""
    doc_freq = index.stats.doc_freq.to_numpy()
    counts = index.counts()[:, np.flatnonzero((doc_freq >= 20) & (doc_freq <= 0.05 * len(index)))]
    is_held = np.arange(len(index)) % HELD_OUT == 0
    return counts[~is_held], counts[is_held]


def timed(job: Callable[[], Any]) -> tuple[float, Any]:
    with warnings.catch_warnings(action="ignore"):
        start, result = time.perf_counter(), job()
        return time.perf_counter() - start, result


def plsa(counts: sparse.csr_array, held: sparse.csr_array | None, n_topics: int, options: dict[str, Any]) -> Outcome:
    """Hofmann's plain model. With nothing `held` out, the quality is not measured."""
    model = fts.PLSA(n_topics, background=0, solver="fast", n_jobs=THREADS, progress=False, **options)
    seconds, _ = timed(lambda: model.fit(counts))
    likelihoods = model.history_.log_likelihood.to_numpy()
    if held is None:
        return Outcome(seconds, likelihoods, np.nan, np.nan)
    coherence = model.coherence(counts).mean()
    # Without this, perplexity would only count the words to which an untempered fit gives no chance at all.
    model.components_ = 0.99 * model.components_ + 0.01 * (model.topic_weights_ @ model.components_)
    return Outcome(seconds, likelihoods, model.perplexity(held), coherence)


def coherence_of(components: np.ndarray, counts: sparse.csr_array) -> float:
    _, model = timed(lambda: fts.PLSA(len(components), start="random", max_iter=1).fit(counts[:1000]))
    model.components_ = components
    return model.coherence(counts).mean()


def nmf(counts: sparse.csr_array, n_topics: int) -> Fit:
    """On tf-idf, as scikit-learn's own example of topics has it."""
    from sklearn.feature_extraction.text import TfidfTransformer

    return factorise(TfidfTransformer().fit_transform(counts.astype(np.float32)), n_topics, tol=1e-3)


def factorise(weights: sparse.csr_array, n_topics: int, tol: float) -> Fit:
    from sklearn.decomposition import NMF

    model = NMF(n_topics, init="nndsvd", tol=tol, random_state=0)
    seconds, doc_topic = timed(lambda: model.fit_transform(weights))
    # NMF splits a topic's scale between its two factors as it happens to, so documents get all of it.
    return Fit(seconds, model.components_, doc_topic * np.linalg.norm(model.components_, axis=1))


def lda(counts: sparse.csr_array, n_topics: int, n_iter: int = LDA_ITERATIONS, seed: int = 0) -> Fit:
    """Handing it the documents, one at a time, is not timed."""
    import tomotopy

    model, names = tomotopy.LDAModel(k=n_topics, seed=seed), np.arange(counts.shape[1]).astype(str).astype(object)
    for words in np.split(names[counts.indices].repeat(counts.data), counts.sum(axis=1).cumsum()[:-1]):
        if len(words):
            model.add_doc(words.tolist())
    seconds, _ = timed(lambda: model.train(n_iter, workers=THREADS))
    components = np.zeros((n_topics, counts.shape[1]))
    components[:, list(map(int, model.used_vocabs))] = [model.get_topic_word_dist(topic) for topic in range(n_topics)]
    doc_topic = np.zeros((counts.shape[0], n_topics))
    doc_topic[np.diff(counts.indptr) > 0] = [doc.get_topic_dist() for doc in model.docs]
    return Fit(seconds, components, doc_topic)
