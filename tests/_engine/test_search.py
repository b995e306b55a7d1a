import numpy as np
import pandas as pd
import pytest
import reference
from corpora import all_scores, analyzers, frames, random_docs, scorer_of, texts
from effort import examples
from hypothesis import given, settings
from hypothesis import strategies as st

from fts_batch import BM25F, Index, QueryLikelihood, TfIdf


@pytest.fixture(scope="module")
def large():
    return Index.build(random_docs(70_000, n_words=5000).drop(columns="docno"), ["title", "body"])


@pytest.mark.filterwarnings("ignore:No id of")
@settings(max_examples=examples(150))
@given(
    frames,
    texts,
    analyzers,
    st.integers(1, 6),
    st.sampled_from([1, 2, 3, "all"]),
    st.sets(st.integers(0, 11)),
)
def test_search_ranks_as_the_plain_rules_do(docs, query, analyzer, k, min_match, banned):
    scorer = BM25F(Index.build(docs, ["title", "body"], analyzer=analyzer), weights={"title": 2})
    scores = all_scores(scorer, query).copy()
    for doc, text in enumerate(docs.title + " " + docs.body):
        held, n_words = reference.words_held(query, text, analyzer)
        if doc in banned or held < {1: 0, "all": n_words}.get(min_match, min_match):
            scores[doc] = 0
    kept = sorted(set(docs.index) - banned)
    for filters in (
        {"exclude": banned},
        {"exclude": pd.DataFrame({"qid": 0, "docno": sorted(banned)})},
        {"include": kept},
        {"include": pd.DataFrame({"qid": 0, "docno": kept})},
    ):
        run = scorer.search(query, k, min_match=min_match, **filters)
        assert run.docno.tolist() == reference.ranking(scores, k)
        assert run.score.tolist() == scores[run.docno].tolist()
        assert run["rank"].tolist() == list(range(1, len(run) + 1))


@pytest.mark.parametrize("options", [{"b": 0}, {"b": 1}, {"k1": 0}, {"variant": "robertson", "dtype": "float64"}])
def test_pruned_results_equal_exhaustive_ones(large, options):
    queries = random_docs(12, seed=1, n_words=5000)
    queries = [*queries.title, *queries.body, "w0", "w4999 w0 w0 w0"]
    scorer = BM25F(large, weights={"title": 4}, **options)
    exhaustive = [all_scores(scorer, query) for query in queries]
    for k in (1, 10, 150, 3000, 100_000):
        run = scorer.search(queries, k)
        for qid, scores in enumerate(exhaustive):
            best = np.argsort(-scores, kind="stable")[: min(k, np.count_nonzero(scores))]
            hits = run[run.qid == qid]
            assert np.array_equal(hits.docno, best)
            assert np.array_equal(hits.score, scores[best])


MODELS = {
    "bm25f": lambda index: BM25F(index, weights={"title": 4}),
    "boosted": lambda index: BM25F(index, boost=pd.Series(np.arange(len(index)) % 7 * 0.6)),
    "tfidf": lambda index: TfIdf(index, sublinear=True),
    "likelihood": lambda index: QueryLikelihood(index, mu=10),
    "likelihood, mostly below 0": lambda index: QueryLikelihood(index, weights={"title": 3}, dtype="float64"),
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("min_match", [1, 2, 5, "all"])
@pytest.mark.thorough
def test_filtered_results_equal_exhaustive_ones_across_many_tiles(large, model, min_match):
    scorer, random = MODELS[model](large), np.random.default_rng(0)
    texts = random_docs(5, seed=1, n_words=200)
    queries = [*texts.title, *texts.body, "w0", "w0 w1 w2", "w4000 w0 nope"]
    scores = np.array([all_scores(scorer, query) for query in queries])
    words = [large.terms.get_indexer(list(set(query.split()))) for query in queries]
    held = np.array([(large.counts()[:, terms[terms >= 0]] > 0).sum(axis=1) for terms in words])
    needed = np.array([[len(terms) if min_match == "all" else min_match] for terms in words])
    matching = (held >= np.maximum(needed, 1)) & ((scores > 0) | ("likelihood" in model))

    few, half = (random.random(len(large)) < share for share in (0.001, 0.5))
    listed = random.random(scores.shape) < 0.05
    listed[np.arange(len(queries)), scores.argmax(axis=1)] = True
    frame = pd.DataFrame(np.argwhere(listed), columns=["qid", "docno"])
    for filters, permitted in [
        ({}, True),
        ({"include": np.flatnonzero(few)}, few),
        ({"exclude": np.flatnonzero(half)}, ~half),
        ({"exclude": frame}, ~listed),
        ({"include": frame, "exclude": np.flatnonzero(half)}, listed & ~half),
        ({"include": np.flatnonzero(half), "exclude": frame}, half & ~listed),
    ]:
        candidates = [np.flatnonzero(per_doc) for per_doc in matching & permitted]
        ranked = [
            docs[np.argsort(-per_doc[docs], kind="stable")] for docs, per_doc in zip(candidates, scores, strict=True)
        ]
        for k in (3, 700):
            run = scorer.search(queries, k, min_match=min_match, **filters)
            assert np.array_equal(run.docno, np.concatenate([docs[:k] for docs in ranked]))
            assert np.array_equal(run.score, scores[run.qid, run.docno])


def test_results_do_not_depend_on_threads_or_the_batch(large):
    queries = random_docs(300, seed=2, n_words=5000).body
    run = BM25F(large, n_jobs=3).search(queries, min_match=3)
    pd.testing.assert_frame_equal(BM25F(large, n_jobs=1).search(queries, min_match=3), run)
    assert np.array_equal(BM25F(large).search(queries[:5], min_match=3), run[run.qid < 5])


def test_excluding_the_best_documents_leaves_k_others(large):
    scorer, queries = BM25F(large), ["w0", "w300", "w2 w90"]
    deep = scorer.search(queries, 12)
    run = scorer.search(queries, 10, exclude=deep[deep["rank"] <= 2])
    assert run.docno.tolist() == deep.docno[deep["rank"] > 2].tolist()


def test_there_is_no_filler_and_ties_keep_index_order():
    run = scorer_of("", "red oak", "red elm", "ash", "fir").search(["zzz", "", "red"], k=9)
    assert run[["qid", "docno", "rank"]].to_numpy().tolist() == [[2, 1, 1], [2, 2, 2]]
    assert run.score[0] == run.score[1] > 0


def test_a_compound_matches_through_all_its_pieces():
    assert scorer_of("run instances", "run").search("RunInstances", min_match="all").docno.tolist() == [0]


def test_tags_are_searched():
    assert scorer_of(["Ash"], ["Red Oak", "Elm"]).search("oak").docno.tolist() == [1]
