"""Topics for EM to start from: the words of clusters of documents.

A text, and above all a short one, has too few words to show its subject. So each document's place in a latent semantic
space (the SVD of tf-idf) is averaged with its nearest neighbours' places, several times over, before k-means runs.
"""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd
from threadpoolctl import threadpool_limits

from fts_batch._arrays import DuplicateRows, column_nnz, factorize_rows, rows_of
from fts_batch._runtime import Array, ProcessLock
from fts_batch.index import Index
from fts_batch.scoring import neighbour_graph

_MAX_NEIGHBOURS = 15
_SMOOTHING_ROUNDS = 6
# In each round, a document keeps this share of its own place.
_OWN_SHARE = 0.15
# The space has a dimension for each topic, within these bounds.
_MIN_DIMENSIONS = 32
_MAX_DIMENSIONS = 128
_SVD_ITERATIONS = 4
_KMEANS_RUNS = 3
_KMEANS_ITERATIONS = 30
# Places are rounded, so that any two that differ are far enough apart for k-means to tell in float32.
_DECIMALS = 2

# The limit on BLAS's threads is the whole process's, so one fit must not lift it while another relies on it.
_THREAD_LIMIT_LOCK = ProcessLock()


def distinct_rows(counts: sparse.csr_array) -> sparse.csr_array:
    """The rows that are not empty, and each of them once. Otherwise, a document's neighbours could all be copies."""
    firsts = DuplicateRows(factorize_rows(rows_of(counts))).firsts
    return counts[firsts[np.diff(counts.indptr)[firsts] > 0]]


def cluster_words(
    counts: sparse.csr_array, n_topics: int, seed: int, n_jobs: int | None, progress: bool | None
) -> Array:
    """A distribution over the terms for each cluster of the documents, which are `distinct_rows`.

    It has shape (n_clusters, n_terms). There are `n_topics` clusters, unless too few documents differ.
    """
    doc_freq = column_nnz(counts.indices, counts.shape[1])
    terms = np.flatnonzero(doc_freq)
    weights = _tfidf(counts, doc_freq)
    smoothing = _smoothing(counts[:, terms], n_topics, n_jobs, progress)
    # On several threads, BLAS and k-means round differently for each number of them, and OpenMP hangs after a fork.
    with _THREAD_LIMIT_LOCK, threadpool_limits(1):
        clusters = _clusters(weights[:, terms], smoothing, n_topics, seed)
    _, clusters = np.unique(clusters, return_inverse=True)
    members = sparse.csr_array((np.ones(len(clusters), np.float32), (clusters, np.arange(len(clusters)))))
    return normalize(members @ weights, "l1").toarray()


def _tfidf(counts: sparse.csr_array, doc_freq: Array) -> sparse.csr_array:
    idf = np.log((counts.shape[0] + 1) / doc_freq[counts.indices])
    weights = counts.astype(np.float64)
    weights.data = np.log1p(weights.data) * idf
    return normalize(weights).astype(np.float32)


def _smoothing(counts: sparse.csr_array, n_topics: int, n_jobs: int | None, progress: bool | None) -> Any:
    """The share of its place that each document takes from each other, of shape (n_docs, n_docs)."""
    n_docs, n_terms = counts.shape
    # With more neighbours than half a cluster of the mean size, the clusters would run together.
    n_neighbours = min(_MAX_NEIGHBOURS, n_docs // (2 * n_topics))
    own = sparse.eye_array(n_docs, dtype=np.float32)
    if not n_neighbours:
        return own
    index = Index.from_counts({"text": counts}, np.arange(n_terms).astype(str))
    cosines = neighbour_graph(index, n_neighbours, n_jobs, progress)
    return _OWN_SHARE * own + (1 - _OWN_SHARE) * normalize(cosines + cosines.T, "l1")


def _clusters(weights: sparse.csr_array, smoothing: Any, n_topics: int, seed: int) -> Array:
    n_dimensions = min(max(n_topics, _MIN_DIMENSIONS), _MAX_DIMENSIONS, *weights.shape)
    vectors, singular_values, _ = randomized_svd(weights, n_dimensions, n_iter=_SVD_ITERATIONS, random_state=seed)
    places = normalize(vectors * singular_values)
    for _ in range(_SMOOTHING_ROUNDS):
        places = smoothing @ places
    places = normalize(places).round(_DECIMALS)
    n_clusters = min(n_topics, len(np.unique(places, axis=0)))
    return KMeans(n_clusters, n_init=_KMEANS_RUNS, max_iter=_KMEANS_ITERATIONS, random_state=seed).fit_predict(places)
