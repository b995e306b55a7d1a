import pickle

import numpy as np
import pandas as pd
import pytest
import reference
from corpora import all_scores, analyzers, frames, scorer_of, texts
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.feature_extraction.text import TfidfVectorizer

from fts_batch import BM25F, Index, QueryLikelihood, TfIdf


def assert_every_path_gives(expected, scorer, docs, query):
    scores, pairs = all_scores(scorer, query), pd.DataFrame({"query": query, "docno": docs.index})
    assert_allclose(scores, expected, rtol=1e-5, atol=1e-5)  # The sum of ups and downs may nearly cancel.
    assert (scorer.score_texts(docs.assign(query=query)) == scores).all()
    parts = scorer.explain(pairs)
    assert_allclose(parts.groupby("docno").contribution.sum().reindex(docs.index, fill_value=0), scores, 1e-5, 1e-5)
    matching = np.unique(parts.docno[parts.term.notna()])
    matrix, run = scorer.score_matrix(query), scorer.search(query, 99)
    assert matrix.indices.tolist() == matching.tolist()
    assert matrix.data.tolist() == scores[matching].tolist()
    assert run.docno.tolist() == sorted(matching, key=lambda doc: -scores[doc])
    assert run.score.tolist() == scores[run.docno].tolist()


@given(frames, texts, analyzers, st.booleans(), st.integers(1, 3))
def test_tfidf_equals_scikit_learn(docs, query, analyzer, sublinear, weight):
    tokens = [
        reference.terms(title, analyzer) * weight + reference.terms(body, analyzer) for title, body in docs.values
    ]
    asked = reference.terms(query, analyzer)
    # With the query's terms in its vocabulary, scikit-learn too counts the unseen ones in the query's length.
    peer = TfidfVectorizer(analyzer=list, vocabulary={"unused", *asked}.union(*tokens), sublinear_tf=sublinear)
    expected = (peer.fit_transform(tokens) @ peer.transform([asked]).T).toarray()[:, 0]
    index = Index.build(docs, ["title", "body"], analyzer=analyzer)
    assert_every_path_gives(
        expected, TfIdf(index, weights={"title": weight}, sublinear=sublinear, query_unit="token"), docs, query
    )


@given(frames, texts, analyzers, st.sampled_from([0.5, 1000]), st.sampled_from([0, 0.5, 3]))
def test_query_likelihood_equals_the_dense_formula(docs, query, analyzer, mu, weight):
    index = Index.build(docs, ["title", "body"], analyzer=analyzer)
    tf = weight * index.counts("title").toarray() + index.counts("body").toarray()
    length, expected = weight * index.lengths("title") + index.lengths("body"), np.zeros(len(docs))
    weights = reference.query_weights(query, analyzer)
    for term, share in zip(index.terms.get_indexer(list(weights)), weights.values(), strict=True):
        if term >= 0 and tf[:, term].any():
            expected += share * np.log((1 + tf[:, term] / (mu * tf[:, term].sum() / tf.sum())) * mu / (length + mu))
    assert_every_path_gives(expected, QueryLikelihood(index, weights={"title": weight}, mu=mu), docs, query)


def test_a_light_field_keeps_a_sublinear_cosine_positive():
    index = Index.build(pd.DataFrame({"title": ["oak"], "body": ["elm"]}), ["title", "body"])
    assert 0 < all_scores(TfIdf(index, weights={"title": 0.1}, sublinear=True), "oak")[0] < 0.1


def test_a_boost_multiplies_scores_before_the_top_k_is_cut(bm25):
    plain = all_scores(bm25, "w3 w8")
    boost = pd.Series(np.random.default_rng(0).random(400) * 9, bm25.index.ids)
    boosted = BM25F(bm25.index, boost=pd.concat([boost[::-1], pd.Series({"dropped": 1})]), **bm25.params)
    assert_allclose(all_scores(boosted, "w3 w8"), plain * boost, rtol=1e-6)
    run = boosted.search("w3 w8", 5)
    assert run.docno.tolist() == (plain * boost).nlargest(5).index.tolist() != bm25.search("w3 w8", 5).docno.tolist()
    parts = boosted.explain(run.assign(query="w3 w8"))
    assert_allclose(parts.groupby(level=0).contribution.sum(), run.score, rtol=1e-6)
    assert BM25F(bm25.index, **boosted.params).search("w3 w8", 5).equals(run)


@pytest.mark.parametrize(
    ("boost", "message"),
    [
        (pd.Series({2: 1, 0: 1, 1: -1}), "-1.0 in row 1"),
        (pd.Series({2: np.nan, 0: 1, 1: 1}), "nan in row 2"),
        (pd.Series({2: 1, 1: 1}).rename_axis("id"), "no value for the id 0"),
        (pd.Series([1, 1, 1], [2, 2, 0]), "id 2 twice"),
        (pd.Series([1, 2, 3]), r"default index.*set_index\('id'\)"),
        (pd.Series({"2": 1}), "text ids"),
        ([1, 2, 3], "Series"),
    ],
)
def test_a_bad_boost_gets_an_error_that_names_the_cause(boost, message):
    index = Index.build(pd.DataFrame({"id": [2, 0, 1], "text": "oak"}), ["text"], id_column="id")
    with pytest.raises((ValueError, TypeError), match=message):
        BM25F(index, boost=boost)


@pytest.mark.parametrize("model", [TfIdf, QueryLikelihood])
def test_a_scorer_is_fixed_and_can_be_made_again(index, model):
    scorer = model(index, weights={"title": 2})
    for copy in (model(index, **scorer.params), pickle.loads(pickle.dumps(scorer))):
        assert copy.search("w4").equals(scorer.search("w4"))
    with pytest.raises(AttributeError, match="Make another"):
        scorer.weights = {}
    assert model(scorer_of().index).search("oak").empty


@pytest.mark.parametrize(("model", "options"), [(QueryLikelihood, {"mu": 0}), (TfIdf, {"sublinear": "yes"})])
def test_a_bad_parameter_is_named(index, model, options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        model(index, **options)
