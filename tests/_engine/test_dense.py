import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fts_batch._engine import SIZES, DenseMatrix, Search
from fts_batch._runtime import pad_rows


@given(st.integers(0, 99), st.integers(0, 300), st.integers(1, 400), st.sampled_from([0, -np.inf]), st.booleans())
def test_search_is_the_sorted_pair_scores_even_when_only_rounding_parts_them(monkeypatch, seed, n, k, floor, alike):
    monkeypatch.setattr(SIZES, "dense_block_products", 300)
    monkeypatch.setattr(SIZES, "dense_chunk_queries", 3)
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=70) + 1e-7 * rng.normal(size=(n, 70)) if alike else rng.integers(-1, 2, (n, 70))
    vectors = rng.normal(size=(5, 70)) if alike else rng.integers(-1, 2, (5, 70))
    matrix, queries = DenseMatrix(pad_rows(rows, np.float32), 1, False, floor), pad_rows(vectors, np.float32)
    hits = matrix.top(queries, Search(np.arange(5), k))
    for query in range(5):
        scores = matrix.score(queries, np.full(n, query), np.arange(n))
        np.testing.assert_allclose(scores, rows @ vectors[query], atol=1e-4)
        best = [doc for doc in np.argsort(-scores, kind="stable") if scores[doc] > floor][:k]
        found = slice(*hits.indptr[query : query + 2])
        assert (hits.docs[found].tolist(), hits.scores[found].tolist()) == (best, scores[best].tolist())


@given(st.integers(0, 99), st.integers(1, 150), st.integers(1, 150), st.sampled_from([1, 2]))
def test_pairs_get_their_dot_products_however_they_are_sorted(monkeypatch, seed, n_docs, n_queries, n_jobs):
    for name, value in {"dense_chunk_pairs": 10, "sorted_pairs": 120, "min_sorted_pairs_per_thread": 50}.items():
        monkeypatch.setattr(SIZES, name, value)
    rng = np.random.default_rng(seed)
    rows, vectors = (pad_rows(rng.standard_normal((size, 70)), np.float32) for size in (n_docs, n_queries))
    queries, docs = rng.integers(n_queries, size=300), rng.integers(-1, n_docs, 300)
    expected = np.where(docs < 0, np.nan, np.einsum("ij,ij->i", vectors[queries], rows[docs]))
    score = DenseMatrix(rows, n_jobs, False).score
    np.testing.assert_allclose(scores := score(vectors, queries, docs), expected, atol=1e-4)
    np.testing.assert_array_equal(scores[:9], score(vectors, queries[:9], docs[:9]))


@given(st.integers(0, 99), st.integers(1, 60), st.integers(1, 70), st.booleans())
def test_a_document_with_several_rows_scores_as_its_best_and_is_found_once(monkeypatch, seed, n, k, is_filtered):
    monkeypatch.setattr(SIZES, "dense_block_products", 21)
    monkeypatch.setattr(SIZES, "sorted_pairs", 50)
    rng = np.random.default_rng(seed)
    by_doc = [rng.integers(-2, 3, (size, 70)) for size in rng.integers(1, 12, n)]
    vectors = rng.integers(-2, 3, (3, 70))
    offsets = np.cumsum([0, *map(len, by_doc)])
    matrix = DenseMatrix(pad_rows(np.vstack(by_doc), np.float32), 1, False, -np.inf, offsets)
    queries = pad_rows(vectors, np.float32)
    allowed = rng.random(n) < 0.8 if is_filtered else None
    hits = matrix.top(queries, Search(np.arange(3), k, allowed=allowed), lambda queries, docs: (queries + docs) % 5 > 0)
    for query in range(3):
        expected = np.array([(rows @ vectors[query]).max() for rows in by_doc])
        scores = matrix.score(queries, np.full(n + 1, query), np.arange(-1, n))
        np.testing.assert_array_equal(scores, [np.nan, *expected])
        ranked = np.argsort(-expected, kind="stable")
        best = [doc for doc in ranked if (query + doc) % 5 and (allowed is None or allowed[doc])][:k]
        found = slice(*hits.indptr[query : query + 2])
        assert (hits.docs[found].tolist(), hits.scores[found].tolist()) == (best, expected[best].tolist())
