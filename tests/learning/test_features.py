from collections import Counter
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import reference
from corpora import all_scores, scorer_of
from numpy.testing import assert_allclose

from fts_batch import BM25F, RM3, Index, features, pagerank


def test_scorers_and_priors_follow_the_lexical_features():
    pairs = pd.DataFrame({"q": ["oak elm oak", "oak"], "d": [1, 0]}, index=["x", "y"])
    scorers = {"mine": SimpleNamespace(score=lambda pairs: (pairs["query"].str.len() + pairs.docno)[::-1])}
    priors = pd.DataFrame({"is_api": [True]}, index=[1])
    table = features(pairs, scorer_of("oak", "elm"), scorers=scorers, priors=priors, query="q", doc="d")
    assert list(table.index) == ["x", "y"]
    assert_allclose(table[["query_idf", "mine", "is_api"]], [[3 * np.log(2), 12, 1], [np.log(2), 3, np.nan]], rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scorers": {"x": 1}}, "score"),
        ({"scorers": {"x": SimpleNamespace(score=lambda pairs: [1, 2])}}, "shape"),
        ({"priors": pd.DataFrame({"bm25f": [1]})}, "'bm25f'"),
        ({"priors": pd.DataFrame({"kind": ["api"]})}, "numbers"),
        ({"priors": pd.DataFrame({"age": [1]}, index=[9])}, "set_index"),
    ],
)
def test_bad_extras_get_an_error_that_names_the_cause(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        features(pd.DataFrame({"query": ["oak"], "docno": [0]}), scorer_of("oak"), **options)


def test_rm3_equals_a_plain_expansion(docs):
    bm25, query = scorer_of(*docs.body, dtype="float64"), "w7 w30"
    hits, model = bm25.search(query, 5), Counter()
    for doc, score in zip(hits.docno, hits.score, strict=True):
        for word in (words := docs.body[doc].split()):
            model[word] += score / len(words)
    df = bm25.index.stats.doc_freq
    best = sorted(model, key=lambda word: -model[word] * np.log(1 + (400.5 - df[word]) / (df[word] + 0.5)))[:6]
    added = sum(model[word] * all_scores(bm25, word) for word in best) / sum(model[word] for word in best)
    rm3 = RM3(bm25, n_docs=5, n_terms=6, query_weight=0.3)
    scores = all_scores(rm3, query)
    assert_allclose(scores, 0.3 * all_scores(bm25, query) / 2 + 0.7 * added)
    run = rm3.search(["", query, "zzz"], 20)
    assert run.docno.tolist() == reference.ranking(scores, 20)
    assert run.score.tolist() == scores[run.docno].tolist()
    assert rm3.search([]).empty


def test_an_expansion_searches_as_rm3_does(bm25, queries):
    rm3 = RM3(bm25, n_terms=4)
    terms = rm3.expand(queries)
    assert list(terms) == ["qid", "term", "weight"]
    assert_allclose(terms.groupby("qid").weight.sum(), 1, rtol=1e-6)
    assert terms.groupby("qid").weight.is_monotonic_decreasing.all()
    pd.testing.assert_frame_equal(bm25.search(terms), rm3.search(queries), check_exact=True)


def test_pagerank_solves_its_equation():
    pages = pd.DataFrame({"docno": list("abcd"), "links": [["b", "c", "b", "a"], ["c", "https://x"], ["a"], []]})
    moves = np.array([[0, 0.5, 0.5, 0], [0, 0, 1, 0], [1, 0, 0, 0], [0.25] * 4])
    assert_allclose(pagerank(pages, pages.docno), np.linalg.solve(np.eye(4) - 0.85 * moves.T, np.full(4, 0.15 / 4)))
    with pytest.raises(ValueError, match="No link"):
        pagerank(pd.DataFrame({"source": ["x"], "target": ["y"]}), ["a", "b"])


def test_priors_with_ids_in_a_column_are_refused():
    pairs, priors = pd.DataFrame({"query": ["oak"], "docno": [1]}), pd.DataFrame({"docno": [1, 0], "age": [3, 4]})
    with pytest.raises(ValueError, match="set_index"):
        features(pairs, scorer_of("oak", "elm"), priors=priors)
    assert features(pairs, scorer_of("oak", "elm"), priors=priors.set_index("docno")).age.tolist() == [3]


def prices(ids, choose):
    docs = pd.DataFrame({"sku": ids, "body": "oak", "price": [10, 20, 30]})
    bm25 = BM25F(Index.build(docs, ["body"], id_column="sku"))
    return features(docs.assign(query="oak"), bm25, priors=choose(docs)[["price"]]).price.tolist()


@pytest.mark.parametrize("ids", [[1, 2, 3], [2, 0, 1]])
@pytest.mark.parametrize("rows", [[0, 1, 2], [2, 1, 0], [1, 2]])
def test_priors_by_row_number_are_refused(ids, rows):
    with pytest.raises(ValueError, match=r"set_index\('sku'\)"):
        prices(ids, lambda docs: docs.iloc[rows])
    with pytest.raises(TypeError, match="set_index"):
        prices(list(map(str, ids)), lambda docs: docs.iloc[rows])


def test_priors_whose_ids_meet_in_part_get_a_warning():
    with pytest.warns(UserWarning, match="'B' .1 in all., and 1 documents get NaN"):
        prices(list("abc"), lambda docs: docs.replace("b", "B").set_index("sku"))


@pytest.mark.filterwarnings("error")
def test_priors_by_id_get_no_warning():
    assert prices([0, 1, 2], lambda docs: docs) == [10, 20, 30]
    assert prices([2, 0, 1], lambda docs: docs.set_index("sku").sort_index()) == [10, 20, 30]
    assert prices([1, 2, 3], lambda docs: docs.set_axis([1, 2, 3])[::-1]) == [10, 20, 30]


def test_row_labels_from_before_a_shuffle_are_not_taken_for_ids():
    docs = pd.DataFrame({"text": "oak", "stars": [1.0, 2.0, 3.0]})[::-1].assign(docno=range(3))
    index = Index.build(docs, "text")
    with pytest.raises(ValueError, match="may be row numbers"):
        features(docs.assign(query="oak"), BM25F(index), priors=docs[["stars"]])
    with pytest.raises(ValueError, match="may be row numbers"):
        BM25F(index, boost=docs.stars)
