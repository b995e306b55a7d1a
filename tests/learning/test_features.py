from types import SimpleNamespace

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from corpora import scorer_of
from numpy.testing import assert_allclose

import fts_batch as fts
from fts_batch import BM25F, Index, features, pagerank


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


SHOP = fts.datasets.shop()


@pytest.fixture(scope="module")
def shop_bm25():
    return fts.BM25F(fts.Index.build(SHOP.products, ["title", "body"], store=True, positions=True))


@pytest.mark.parametrize("n_known", [0, 3])
def test_an_unknown_document_gets_nan_for_all_but_the_rows_own_columns(shop_bm25, n_known):
    known = SHOP.log[:n_known]
    pairs = pd.concat([SHOP.log[5:6].assign(docno="gone"), known])
    options = {"scorers": "auto", "priors": "stars", "columns": "position", "positional": True}
    table = fts.features(pairs, shop_bm25, missing="nan", **options)
    assert table.iloc[0].dropna().to_dict() == {"position": pairs.position.iloc[0]}
    assert table[1:].equals(fts.features(known, shop_bm25, **options))
    assert {"rm3", "near_10", "ql"} <= set(table)
    with pytest.raises(ValueError, match='missing="nan"'):
        fts.features(pairs, shop_bm25)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table, duckdb.from_df])
def test_keep_gives_the_pairs_with_their_features(shop_bm25, convert):
    pairs = SHOP.log[:4].assign(docno=["p000", "gone", "p001", "p002"])
    kept = pa.table(fts.features(convert(pairs), shop_bm25, columns="position", keep=True, missing="nan")).to_pandas()
    expected = fts.features(pairs, shop_bm25, missing="nan")
    assert kept[list(pairs)].to_numpy().tolist() == pairs.to_numpy().tolist()
    assert kept.iloc[:, 4:].equals(expected)
    with pytest.raises(ValueError, match="has a column 'bm25f' already"):
        fts.features(convert(pairs.assign(bm25f=1)), shop_bm25, keep=True, missing="nan")


def test_operators_rule_out_the_same_pairs_as_in_a_score(shop_bm25):
    pairs = SHOP.products[["docno"]].assign(query="table -oak")
    scores = shop_bm25.score(pairs, syntax=True)
    assert scores.hasnans
    np.testing.assert_array_equal(fts.features(pairs, shop_bm25, syntax=True).bm25f, scores)


def test_a_topic_model_gives_the_cosine_of_the_two_mixtures():
    """The topics are the two groups of words, so a text is wholly of one."""
    docs = pd.DataFrame({"text": ["oak elm", "elm ash", "ash oak", "cod eel", "eel roe", "roe cod"]})
    index = fts.Index.build(docs, "text")
    scorers = {"topics": fts.PLSA(2, min_df=1, background=0).fit(index)}
    table = fts.features(pd.DataFrame({"query": "ash", "docno": range(6)}), fts.BM25F(index), scorers=scorers)
    np.testing.assert_allclose(table.topics, [1, 1, 1, 0, 0, 0], atol=0.05)
    with pytest.raises(ValueError, match=r"topic model 'new' cannot be a feature.*fitted"):
        fts.Reranker(fts.BM25F(index), scorers={"new": fts.PLSA()})
