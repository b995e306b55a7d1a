"""The engine against sums made in NumPy, with sizes so small that a few documents cross every boundary."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from corpora import all_scores, random_docs
from effort import examples
from engines import tiny
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import fts_batch as fts
from fts_batch._arrays import Rows, rows_of, take_rows
from fts_batch._engine import Field, Formula, Offsets, Search, Vectors, WeightMatrix, Weights, all_hits, top_k
from fts_batch._runtime import step


@step
def as_given(tf, statistic, constants):
    return tf


class Given(Weights):
    """Any matrix of weights, with no formula behind it."""

    entry_offsets = doc_freq = pattern = None
    n_fields = 1
    formula = Formula(as_given, 0)

    def __init__(self, values):
        matrix = sparse.csr_array(values)
        self.shape, self.dtype, self.n_entries = matrix.shape, matrix.dtype, matrix.nnz
        self.pattern, self.entry_offsets, self.doc_freq = rows_of(matrix), matrix.indptr, (values != 0).sum(axis=0)

    def term_statistic(self, terms):
        return np.ones(len(terms))

    def fields(self, docs):
        return [Field(self.pattern, np.ones(self.shape[0]))]

    def rows(self, docs):
        return take_rows(self.pattern, docs)


SPREADS = {
    "ordinary": lambda random, shape: 0.1 + random.random(shape),
    "all tied": lambda random, shape: np.ones(shape),
    "often tied": lambda random, shape: random.integers(1, 3, shape),
    "a rounding apart": lambda random, shape: 1 + random.integers(4, size=shape) * 2.0**-23,
    "closer than a float32 tells": lambda random, shape: 1 + random.integers(9, size=shape) * 2.0**-40,
    "a few huge": lambda random, shape: random.random(shape) * np.where(random.random(shape) < 0.02, 1e12, 1),
    "of every size": lambda random, shape: 10.0 ** random.uniform(-22, 15, shape),
    "rising": lambda random, shape: np.arange(1, shape[0] + 1)[:, None] * np.ones(shape),
    "falling": lambda random, shape: np.arange(shape[0], 0, -1)[:, None] * np.ones(shape),
}


def made_up(seed, shape, spread, dtype, longest):
    """Weights whose terms run from rare to common, and queries of them."""
    random, (_, n_terms) = np.random.default_rng(seed), shape
    is_held = random.random(shape) < np.geomspace(0.004, 0.9, n_terms)
    asked = [np.sort(random.permutation(n_terms)[:size]) for size in (0, 1, 1, 2, 2, 3, 5, 8, longest)]
    terms, indptr = np.concatenate(asked).astype(np.int32), np.cumsum([0, *map(len, asked)])
    factors = SPREADS[spread](random, (len(terms), 1)).ravel().astype(dtype)
    vectors = Vectors(Rows(indptr, terms, factors), np.diff(indptr).astype(dtype))
    return (SPREADS[spread](random, shape) * is_held).astype(dtype), vectors


def assert_as_in_numpy(values, vectors, offsets, k, n_jobs):
    indptr, terms, factors = vectors.terms
    matrix = WeightMatrix(Given(values), None if offsets is None else Offsets(offsets, np.empty(0)), n_jobs, False)
    sums = np.zeros((len(indptr) - 1, len(values)), values.dtype)
    for query, row in enumerate(sums):
        for entry in range(indptr[query], indptr[query + 1]):
            row += factors[entry] * values[:, terms[entry]]
    scores = sums if offsets is None else sums + vectors.scales[:, None] * offsets

    hits = top_k(matrix, vectors, Search(np.arange(len(sums)), k))
    for query, row in enumerate(scores):
        best = [doc for doc in np.argsort(-row, kind="stable") if sums[query, doc] > 0][:k]
        found = slice(hits.indptr[query], hits.indptr[query + 1])
        assert hits.docs[found].tolist() == best
        assert hits.scores[found].tolist() == row[best].tolist()
    queries, docs = np.divmod(np.random.default_rng(k).integers(scores.size, size=700), len(values))
    assert matrix.score(vectors, queries, docs).tolist() == scores[queries, docs].tolist()
    everything = all_hits(matrix, vectors)
    assert everything.indices.tolist() == np.nonzero(sums)[1].tolist()
    assert everything.data.tolist() == scores[sums > 0].tolist()


@pytest.mark.parametrize("keeps_weights", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@settings(max_examples=examples(100))
@given(
    seed=st.integers(0, 999),
    n_docs=st.sampled_from([1, 7, 90, 400, 1500]),
    block=st.sampled_from([3, 17, 64, 200, 1 << 16]),
    spread=st.sampled_from(list(SPREADS)),
    k=st.sampled_from([1, 2, 10, 60, 2000]),
    is_deep=st.booleans(),
    has_offsets=st.booleans(),
    n_jobs=st.sampled_from([1, 3]),
)
def test_any_weights_give_the_bits_and_order_of_plain_sums(
    keeps_weights, dtype, seed, n_docs, block, spread, k, is_deep, has_offsets, n_jobs
):
    values, vectors = made_up(seed, (n_docs, 24), spread, dtype, 24)
    offsets = -np.random.default_rng(seed).integers(4, size=n_docs).astype(dtype) / 3 if has_offsets else None
    with tiny(max(block, n_docs // 40), keeps_weights, is_deep):
        assert_as_in_numpy(values, vectors, offsets, k, n_jobs)


@pytest.mark.parametrize("keeps_weights", [False, True])
@pytest.mark.parametrize("spread", ["ordinary", "all tied", "a few huge"])
def test_a_query_may_have_thousands_of_terms(spread, keeps_weights):
    with tiny(2000, keeps_weights):
        assert_as_in_numpy(*made_up(0, (300, 5000), spread, np.float32, 4000), None, 7, 2)


@pytest.mark.parametrize("spread", SPREADS)
@pytest.mark.parametrize("k", [10, 1000])
@pytest.mark.thorough
def test_blocks_of_full_size_lose_no_hit(spread, k):
    assert_as_in_numpy(*made_up(1, (2 << 16, 10), spread, np.float32, 10), None, k, 2)


MODELS = {
    "bm25f": lambda index: fts.BM25F(index, weights={"title": 4}),
    "ties": lambda index: fts.BM25F(index, k1=0),
    "extreme weights": lambda index: fts.BM25F(index, k1=1e9, weights={"title": 1e9, "body": 1e-9}),
    "extreme boosts": lambda index: fts.BM25F(index, boost=pd.Series([0, 1e-9, 1, 1, 1e9] * 180, index.ids)),
    "tfidf": lambda index: fts.TfIdf(index, sublinear=True),
    "likelihood": lambda index: fts.QueryLikelihood(index, mu=10),
}


@pytest.fixture(scope="module")
def shelved():
    docs = random_docs(900, n_words=120).drop(columns="docno").assign(shelf=np.arange(900) * 7 % 3)
    return docs, fts.Index.build(docs, ["title", "body"], store="shelf", positions=True)


@pytest.mark.parametrize("keeps_weights", [False, True])
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.thorough
def test_every_filter_holds_across_blocks(shelved, model, keeps_weights):
    (docs, index), texts = shelved, ["w0", "w0 w1", "w1 w0 w2", "w100 w3", "w50 w9 w1 w0 w77", "w119 nope"]
    queries = pd.DataFrame({"qid": range(6), "query": texts, "shelf": [0, 1, 2] * 2})
    scores = np.array([all_scores(MODELS[model](index), text) for text in texts])
    cells = " " + docs.title + " | " + docs.body + " "
    held = np.array([sum(cells.str.contains(f" {word} ") for word in text.split()) for text in texts])
    listed, half = np.random.default_rng(0).random((2, *scores.shape)) < 0.5
    middle = float(np.median(scores[held > 0]))
    for options, permitted in [
        ({}, True),
        ({"min_match": 2}, held >= 2),
        ({"min_match": "all"}, held == [[len(text.split())] for text in texts]),
        ({"phrases": "whole"}, np.array([cells.str.contains(f" {text} ") for text in texts])),
        ({"min_score": middle}, scores >= middle),
        ({"include": np.flatnonzero(half[0])}, half[0]),
        ({"exclude": pd.DataFrame(np.argwhere(listed), columns=["qid", "docno"])}, ~listed),
        ({"within": "shelf", "min_match": 2}, (queries[["shelf"]].to_numpy() == docs.shelf.to_numpy()) & (held >= 2)),
    ]:
        is_hit = permitted & (held > 0) & ((scores > 0) | (model == "likelihood"))
        ranked = [[doc for doc in np.argsort(-scores[n], kind="stable") if is_hit[n, doc]] for n in range(6)]
        for block, k, is_deep in [(70, 3, False), (450, 20, True), (70, 300, False)]:
            with tiny(block, keeps_weights, is_deep):
                run = MODELS[model](index).search(queries, k, **options)
            assert run.docno.tolist() == [doc for best in ranked for doc in best[:k]], options
            assert run.score.tolist() == scores[run.qid, run.docno].tolist()


@pytest.mark.slow
def test_a_processor_without_avx2_gives_the_same(tmp_path):
    test = f"{__file__}::test_a_query_may_have_thousands_of_terms[ordinary-False]"
    plain = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", test], env=plain, check=True)
