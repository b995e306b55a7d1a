import numpy as np
import pandas as pd
import pytest
from corpora import all_scores, scorer_of
from numpy.testing import assert_allclose

import fts_batch as fts


def test_queries_have_no_syntax():
    assert scorer_of("tea", "cafe").search("who's at the café? a/b {").docno.tolist() == [1]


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


def test_weighted_terms_are_taken_as_they_are(bm25):
    terms = pd.DataFrame(
        {"qid": [7, 3, 7, 7, 3], "term": ["w5", "W5", "w9", "w5", "w2"], "weight": [0.5, 1, 3, 0.25, 0]}
    )
    expected = 0.75 * all_scores(bm25, "w5") + 3 * all_scores(bm25, "w9")
    assert_allclose(bm25.score_matrix(terms).toarray(), [expected, np.zeros(400)], rtol=1e-6)
    run = bm25.search(terms, 400)
    assert set(run.qid) == {7}
    assert_allclose(run.score, np.sort(expected[expected > 0])[::-1], rtol=1e-6)
    assert bm25.search(terms[:0]).empty


@pytest.mark.filterwarnings("ignore:pLSA")
@pytest.mark.parametrize("name", ["BM25F", "TfIdf", "QueryLikelihood", "RM3", "Reranker", "TopicScorer"])
@pytest.mark.parametrize("min_match", [1, 2])
def test_every_scorer_takes_whole_weights_as_repeats(bm25, name, min_match):
    arguments = {"RM3": [bm25], "Reranker": [bm25], "TopicScorer": [bm25.index, 3]}.get(name, [bm25.index])
    scorer = getattr(fts, name)(*arguments)
    terms = pd.DataFrame({"qid": [0, 0, 1, 1], "term": ["w5", "w9", "w1", "nope"], "weight": [2, 1, 1, 1]})
    run = scorer.search(["w5 w9 w5", "nope w1"], min_match=min_match)
    pd.testing.assert_frame_equal(scorer.search(terms, min_match=min_match), run)
    assert set(run.qid) == ({0, 1} if min_match == 1 else {0})
    assert min_match == 1 or set(run.docno) <= set(bm25.search("w5 w9", 400, min_match="all").docno)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weight": [1, -1]}, "'weight'.*-1.0 in row 1"),
        ({"weight": [np.nan, 1]}, "'weight'.*nan in row 0"),
        ({"weight": [1, np.inf]}, "'weight'.*inf in row 1"),
        ({"weight": ["1", "2"]}, "'weight'.*must hold numbers"),
        ({"term": ["w1", None]}, "no term in row 1"),
        ({"term": [1.5, 2.5]}, "'term', row 0"),
        ({"qid": [1, None]}, "no id in row 1"),
    ],
)
def test_bad_weighted_terms_get_an_error_that_names_the_row(bm25, change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        bm25.search(pd.DataFrame({"qid": 1, "term": ["w1", "w2"], "weight": 1} | change))
