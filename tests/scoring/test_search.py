import numpy as np
import pandas as pd
import pytest
import reference
from corpora import all_scores, analyzers, frames, random_docs, scorer_of, texts
from hypothesis import given, settings
from hypothesis import strategies as st

from fts_batch import BM25F, Index


@pytest.fixture(scope="module")
def large():
    return Index.build(random_docs(70_000, n_words=5000), ["title", "body"])


@settings(max_examples=150)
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


def test_queries_have_no_syntax():
    assert scorer_of("tea", "cafe").search("who's at the café? a/b {").docno.tolist() == [1]


def test_a_compound_matches_through_all_its_pieces():
    assert scorer_of("run instances", "run").search("RunInstances", min_match="all").docno.tolist() == [0]


def test_tags_are_searched():
    assert scorer_of(["Ash"], ["Red Oak", "Elm"]).search("oak").docno.tolist() == [1]


def test_a_query_that_an_include_frame_lacks_gets_nothing():
    run = scorer_of("oak", "oak").search(["oak", "oak"], include=pd.DataFrame({"qid": [1], "docno": [1]}))
    assert run[["qid", "docno"]].to_numpy().tolist() == [[1, 1]]


def test_queries_come_in_any_form(bm25):
    frame = bm25.search(pd.DataFrame({"topic": ["a"], "text": ["w5"]}), qid="topic", query="text")
    pd.testing.assert_frame_equal(bm25.search(pd.Series({"a": "w5"})), frame.rename(columns={"topic": "qid"}))
    pd.testing.assert_frame_equal(bm25.search("w5"), bm25.search(["w5"]))
    pd.testing.assert_frame_equal(bm25.search("zzz"), bm25.search("w5")[:0])
    pd.testing.assert_frame_equal(bm25.search([]), bm25.search("w5")[:0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "k must"),
        ({"k": 2.5}, "k must"),
        ({"min_match": "most"}, "min_match"),
        ({"exclude": "d1"}, "exclude must be a collection"),
        ({"include": [1]}, "integer ids"),
        ({"queries": pd.DataFrame({"qid": [1, 1], "query": "w1"})}, "duplicate ids"),
    ],
)
def test_a_bad_search_gets_an_error_that_names_the_cause(bm25, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        bm25.search(**{"queries": "w1"} | options)


@pytest.mark.parametrize("name", ["include", "exclude"])
@pytest.mark.parametrize(("value", "message"), [({0: [1]}, "frame of .*got dict"), ([True, False], "not a mask")])
def test_a_filter_that_is_not_ids_is_refused(name, value, message):
    with pytest.raises(TypeError, match=message):
        scorer_of("oak", "oak elm").search("oak", **{name: value})


def test_a_series_of_queries_needs_distinct_labels(bm25):
    with pytest.raises(ValueError, match="reset_index"):
        bm25.search(pd.Series(["w1", "w2"], [5, 5]))
