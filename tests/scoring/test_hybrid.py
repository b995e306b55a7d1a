"""`Neighbours` and `Hybrid` against dense arithmetic on every pair."""

import functools

import numpy as np
import pandas as pd
import pytest
from corpora import random_docs
from effort import examples
from hypothesis import given, settings
from hypothesis import strategies as st
from toy_models import encoder, judge

import fts_batch as fts
from fts_batch._engine import DenseMatrix
from fts_batch._queries import _terms
from fts_batch.scoring import _neighbours

DOCS = random_docs(400, n_words=150).assign(shop=np.arange(400) % 7)
INDEX = fts.Index.build(DOCS, ["title", "body"], id_column="docno", store=["shop"], positions=True)
BM25 = fts.BM25F(INDEX, dtype="float64")
QUERIES = pd.DataFrame({"qid": range(6), "query": ["w1 w2", "w90", "w3 w40 w7", "nothing", "", "w1 w2"], "shop": 3})


def all_scores(scorer):
    return scorer.score(QUERIES.merge(DOCS[["docno"]], how="cross")).to_numpy().reshape(len(QUERIES), -1)


def assert_is_the_top(scorer, scores, k):
    pairs = QUERIES.merge(DOCS[["docno"]], how="cross").assign(score=scores.ravel())
    best = (
        pairs[pairs.score > 0]
        .sort_values(["qid", "score"], ascending=[True, False], kind="stable")
        .groupby("qid")
        .head(k)
    )
    columns = ["qid", "docno", "score"]
    assert scorer.search(QUERIES, k)[columns].to_numpy().tolist() == best[columns].to_numpy().tolist()


def test_the_graph_holds_the_nearest_documents_by_cosine():
    docs = random_docs(25, n_words=20)
    index = fts.Index.build(docs, ["title", "body"])
    counts = index.counts().toarray().astype(float)
    weights = np.where(counts > 0, 1 + np.log(np.maximum(counts, 1)), 0) * (np.log(26 / (1 + (counts > 0).sum(0))) + 1)
    weights /= np.maximum(np.linalg.norm(weights, axis=1, keepdims=True), 1e-9)
    cosines = weights @ weights.T * (1 - np.eye(25))
    graph = fts.Neighbours(fts.BM25F(index), n=8).graph.toarray()
    np.testing.assert_allclose(graph[graph > 0], cosines[graph > 0], rtol=1e-5)
    np.testing.assert_allclose(np.sort(graph)[:, -8:], np.sort(cosines)[:, -8:], rtol=1e-5)


def test_neighbours_are_sought_by_the_rarest_terms_first(monkeypatch):
    monkeypatch.setattr(_neighbours, "_PROBE_POSTINGS", 2)
    docs = pd.DataFrame({"text": ["oak table red", "oak red", "table", "table", "table", "sky"]})
    graph = fts.Neighbours(fts.BM25F(fts.Index.build(docs, ["text"]))).graph
    assert [row.nonzero()[0].tolist() for row in graph.toarray()] == [[1], [0], [0, 3, 4], [0, 2, 4], [0, 2, 3], []]


@settings(max_examples=examples(25))
@given(st.integers(1, 12), st.sampled_from([0, 0.3, 1]), st.integers(1, 30))
def test_neighbours_mix_scores_and_search_exactly(n, weight, k):
    scorer, lexical = fts.Neighbours(BM25, n=n, weight=weight), all_scores(BM25)
    graph = scorer.graph.toarray().astype(float)
    sums = graph.sum(axis=1)
    mixed = np.where(sums > 0, (1 - weight) * lexical + weight * lexical @ graph.T / np.maximum(sums, 1e-30), lexical)
    np.testing.assert_allclose(scores := all_scores(scorer), mixed, atol=1e-12)
    assert_is_the_top(scorer, scores, k)


def test_a_hybrid_divides_by_each_best_score():
    parts = [BM25, fts.RM3(BM25)]
    scorer = fts.Hybrid(parts, weights=[1, 2.5])
    shares = [part / np.maximum(part.max(axis=1, keepdims=True), 1e-30) for part in map(all_scores, parts)]
    np.testing.assert_allclose(scores := all_scores(scorer), shares[0] + 2.5 * shares[1], atol=1e-12)
    assert_is_the_top(scorer, scores, 7)


def test_a_shallow_hybrid_scores_the_union_with_every_scorer():
    parts = [BM25, fts.TfIdf(INDEX)]
    scorer = fts.Hybrid(parts, depth=3)
    union = pd.concat(part.search(QUERIES, 3)[["qid", "docno"]] for part in parts)
    pd.testing.assert_frame_equal(scorer.search(QUERIES, 3), fts.Hybrid(parts).search(QUERIES, 3, include=union))


def test_a_hybrid_finds_a_document_that_is_far_down_in_every_part():
    high, low, both = [{"x": 10}] * 200, [{}] * 200, [{"x": 9}]
    docs = pd.DataFrame({"a": high + low + both, "b": low + high + both})
    parts = [fts.DotProduct(fts.Index.build(docs, field, analyzer=fts.Analyzer(pretokenized=True))) for field in "ab"]
    assert fts.Hybrid(parts).search("x", 1)[["docno", "score"]].to_numpy().tolist() == [[400, pytest.approx(1.8)]]
    assert fts.Hybrid([fts.Hybrid(parts)]).search("x", 1).score.tolist() == [1]
    # A Hybrid with a `depth` misses that document, so it gives another Hybrid a lower best score to divide by.
    pair = pd.DataFrame({"query": ["x"], "docno": [400]})
    assert fts.Hybrid([fts.Hybrid(parts, depth=200)]).score(pair).tolist() == [pytest.approx(1.8)]


def test_a_part_that_rejects_a_hit_still_lifts_it():
    # The last document lacks "elm" in the first index, which so does not list it, but gives it the best score.
    docs = pd.DataFrame({"a": [{"oak": 1, "elm": 1}] * 30 + [{}] * 70 + [{"oak": 100}]})
    docs["b"] = [{"oak": 200 - n, "elm": 1} for n in range(101)]
    hybrid = fts.Hybrid(
        [fts.DotProduct(fts.Index.build(docs, field, analyzer=fts.Analyzer(pretokenized=True))) for field in "ab"]
    )
    assert hybrid.search("oak elm", 1, min_match=2).docno.tolist() == [100]


MANY = random_docs(900, n_words=60).assign(shop=np.arange(900) % 7, stars=np.arange(900) % 11 + 0.5)


@functools.cache
def parts_on_many():
    """Scorers that disagree, among them some with negative scores and some that read words in their own way."""
    index = fts.Index.build(MANY, ["title", "body"], id_column="docno", store=True, positions=True)
    bm25 = fts.BM25F(index)
    return [
        bm25,
        fts.BM25F(index, weights={"body": 0}),
        fts.BM25F(index, weights={"title": 0}, boost="stars"),
        fts.TfIdf(fts.Index.build(MANY, "title", id_column="docno", positions=True)),
        fts.QueryLikelihood(index, mu=5),
        fts.QueryLikelihood(index, mu=200, boost="stars"),
        fts.RM3(bm25),
        fts.Proximity(bm25),
        fts.Embeddings(index, encoder()),
        fts.CrossEncoder(index, judge()),
    ]


def random_scorer(random, levels):
    if not levels:
        return random.choice(parts_on_many())
    if random.random() < 0.3:
        return fts.Neighbours(random_scorer(random, levels - 1), n=3, weight=random.choice([0.3, 1]))
    parts = [random_scorer(random, random.integers(levels)) for _ in range(random.integers(1, 4))]
    return fts.Hybrid(parts, weights=random.choice([0.5, 1, 3], len(parts)))


@settings(max_examples=examples(40))
@given(st.integers(0, 2**32))
def test_a_search_is_the_head_of_all_its_hits(seed):
    random = np.random.default_rng(seed)
    scorer = random_scorer(random, random.integers(1, 3))
    texts = [" ".join(f"w{word}" for word in random.integers(random.choice([6, 60]), size=size)) for size in range(6)]
    queries = pd.DataFrame({"qid": range(6), "query": texts, "shop": 3})
    options = random.choice(
        [{}, {}, {"min_match": 2}, {"syntax": True}, {"exclude": MANY.docno[::2]}, {"phrases": "whole", "slop": 9}]
    )
    if "syntax" in options:
        queries["query"] = ["+" + text + " -w7" for text in texts]
    hits = scorer.search(queries, len(MANY), keep="query", **options)
    assert hits.score.tolist() == scorer.score(hits, syntax="syntax" in options).tolist()
    hits = hits[["qid", "docno", "score"]]

    def assert_finds(expected, k, **more):
        found = scorer.search(queries, k, **options, **more)[list(hits)]
        assert found.to_numpy().tolist() == expected.groupby("qid").head(k).to_numpy().tolist()

    for k in (1, 2, 10):
        assert_finds(hits, k)
    lowest = float(hits.score.median()) if len(hits) else 0.0
    assert_finds(hits[hits.score >= lowest], 30, min_score=lowest)
    listed = MANY.docno.sample(5, random_state=random)
    assert_finds(hits[hits.docno.isin(listed)], 5, include=listed)
    assert scorer.count(queries, **options).hits.tolist() == np.bincount(hits.qid, minlength=6).tolist()
    if scorer.index.stored:
        shops = hits.docno.map(MANY.set_index("docno").shop)
        assert_finds(hits[shops == 3], 3, within="shop")
        assert_finds(hits.groupby([hits.qid, shops]).head(1), 5, collapse="shop")


def test_a_vector_of_zeros_does_not_make_a_hybrid_score_everything(monkeypatch):
    embeddings = fts.Embeddings(INDEX, lambda texts: np.zeros((len(texts), 2)), vectors=np.ones((len(INDEX), 2)))
    depths = set()
    top = DenseMatrix.top
    monkeypatch.setattr(DenseMatrix, "top", lambda *args: depths.add(args[2].k) or top(*args))
    assert fts.Hybrid([BM25, embeddings]).search("nothing", 3).docno.tolist() == DOCS.docno[:3].tolist()
    assert len(depths) == 1


def test_a_short_neighbour_passes_a_negative_bound():
    # Every hit is long, and so scores under 0. The last documents score near 0, and only the worst hit leads to them.
    texts = [f"oak {f'own{n} ' * (30 + n)}" for n in range(60)] + ["own59"] * 2 + ["oak " * 3000 + "elm " * 30000]
    likelihood = fts.QueryLikelihood(fts.Index.build(pd.DataFrame({"text": texts}), "text"), mu=10)
    scorer = fts.Neighbours(likelihood, n=2, weight=0.1)
    run = scorer.search("oak", 99)
    assert set(run.docno[:3]) == {60, 61, 62}
    pd.testing.assert_frame_equal(scorer.search("oak", 2), run[:2])


def test_a_negative_best_score_keeps_its_order():
    likelihood = fts.QueryLikelihood(INDEX)
    assert fts.Hybrid([likelihood]).search(QUERIES).docno.equals(likelihood.search(QUERIES).docno)


def test_a_run_without_its_queries_is_told_how_to_keep_them():
    with pytest.raises(ValueError, match="keep=True"):
        fts.Hybrid([BM25]).score(BM25.search("w1"))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fts.Neighbours(INDEX), "scorer must be one of"),
        (lambda: fts.Neighbours(BM25, weight=2), "weight must be"),
        (lambda: fts.Hybrid(BM25), "must be a list"),
        (lambda: fts.Hybrid([BM25], weights=[1, 2]), "one for each scorer"),
        (lambda: fts.Hybrid([BM25], weights=[0]), "all 0"),
        (lambda: fts.Hybrid([BM25, fts.BM25F(INDEX.drop(DOCS.docno[:1]))]), "different documents"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_parts_share_one_analysis_and_one_expansion(monkeypatch):
    analysed, analyse = [], _terms.QueryTerms.__init__
    monkeypatch.setattr(
        _terms.QueryTerms, "__init__", lambda *args, **options: analysed.append(args[2]) or analyse(*args, **options)
    )
    rm3 = fts.RM3(BM25)
    fts.Neighbours(fts.Hybrid([BM25, rm3, fts.TfIdf(INDEX), fts.Hybrid([rm3])])).search(QUERIES, min_match=2)
    assert sorted(analysed) == ["query", "term"]


def test_an_explanation_gives_each_scorers_share():
    parts, pair = [BM25, fts.TfIdf(INDEX)], BM25.search("w1 w2", 3, keep=True)[2:]
    shares = [
        weight * part.score(pair).item() / part.search("w1 w2").score[0]
        for part, weight in zip(parts, (1, 2), strict=True)
    ]
    explained = fts.Hybrid(parts, weights=[1, 2]).explain(pair)
    assert explained.scorer.tolist() == ["0: BM25F", "1: TfIdf"]
    assert explained.contribution.tolist() == pytest.approx(shares)


def test_copies_are_each_others_nearest_neighbours():
    index = fts.Index.build(pd.DataFrame({"text": ["red oak", "elm", "red oak", "red ash", "red oak", "", ""]}), "text")
    graph = fts.Neighbours(fts.BM25F(index), n=2).graph.toarray()
    assert [row.nonzero()[0].tolist() for row in graph] == [[2, 4], [], [0, 4], [0, 2], [0, 2], [], []]


def test_words_count_for_a_wrapper_where_they_do_for_its_scorer():
    docs = pd.DataFrame({"title": ["red oak", "ash"], "body": ["red table", "red oak table"]})
    bm25 = fts.BM25F(fts.Index.build(docs, ["title", "body"], positions=True), weights={"title": 0})
    for inner in (bm25, fts.RM3(bm25), fts.Proximity(bm25), fts.Hybrid([bm25]), fts.Reranker(bm25)):
        for options in ({"min_match": 2}, {"phrases": "whole"}):
            assert fts.Neighbours(inner).search("red oak", **options).docno.tolist() == [1]


def test_weighted_terms_that_cannot_meet_an_index_are_named():
    with pytest.warns(UserWarning, match="None of the weighted terms.*'W1'"):
        BM25.search([{"W1": 1}])
    grams = fts.Index.build(DOCS, "title", id_column="docno", analyzer=fts.Analyzer(ngrams=3))
    with pytest.raises(ValueError, match="different analyzers"):
        fts.Hybrid([BM25, fts.TfIdf(grams)]).search([{"w10": 1}])
