import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fts_batch._arrays import NO_FILTERS
from fts_batch._engine import DenseMatrix, _dense
from fts_batch._runtime import padded


@given(st.integers(0, 99), st.integers(0, 300), st.integers(1, 400), st.sampled_from([0, -np.inf]), st.booleans())
def test_search_is_the_sorted_pair_scores_even_when_only_rounding_parts_them(monkeypatch, seed, n, k, floor, alike):
    monkeypatch.setattr(_dense, "_PRODUCTS_PER_BLOCK", 300)
    monkeypatch.setattr(_dense, "_QUERIES_PER_CHUNK", 3)
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=70) + 1e-7 * rng.normal(size=(n, 70)) if alike else rng.integers(-1, 2, (n, 70))
    vectors = rng.normal(size=(5, 70)) if alike else rng.integers(-1, 2, (5, 70))
    matrix, queries = DenseMatrix(padded(rows, np.float32), 1, False, floor), padded(vectors, np.float32)
    hits = matrix.top(queries, k, NO_FILTERS, None, None)
    for query in range(5):
        scores = matrix.score(queries, np.full(n, query), np.arange(n))
        np.testing.assert_allclose(scores, rows @ vectors[query], atol=1e-4)
        best = [doc for doc in np.argsort(-scores, kind="stable") if scores[doc] > floor][:k]
        own = slice(*hits.indptr[query : query + 2])
        assert (hits.docs[own].tolist(), hits.scores[own].tolist()) == (best, scores[best].tolist())


@given(st.integers(0, 99), st.integers(5, 70), st.sampled_from([1, 2]))
def test_pairs_sorted_by_document_get_the_same_scores(monkeypatch, seed, n, n_jobs):
    monkeypatch.setattr(_dense, "_PAIRS_PER_CHUNK", 10)
    monkeypatch.setattr(_dense, "_MOST_SORTED", 120)
    rng = np.random.default_rng(seed)
    rows, vectors = (padded(rng.normal(size=(size, 70)), np.float32) for size in (n, 5))
    queries, docs, matrix = rng.integers(5, size=300), rng.integers(-1, n, 300), DenseMatrix(rows, n_jobs, False)
    scores = matrix.score(vectors, queries, docs)
    expected = np.where(docs < 0, np.nan, (vectors[queries] * rows[docs]).sum(axis=1))
    np.testing.assert_allclose(scores, expected, atol=1e-4)
    np.testing.assert_array_equal(scores[:9], matrix.score(vectors, queries[:9], docs[:9]))
