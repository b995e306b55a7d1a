import pandas as pd
import pytest
from numpy.testing import assert_allclose
from toy_models import encoder

import fts_batch as fts

QUERIES = pd.DataFrame({"qid": range(30), "query": [f"w{n} w{n + 1}" for n in range(30)]})


@pytest.fixture(scope="module")
def training_set(docs):
    """Only the embeddings know what is relevant."""
    bm25 = fts.BM25F(fts.Index.build(docs, ["title", "body"], id_column="docno", store=True))
    hybrid = fts.Hybrid([bm25, fts.Embeddings(bm25.index, encoder(), model_id="toy")], weights=[1, 9])
    return bm25, hybrid, hybrid.search(QUERIES, 5).assign(label=1)


@pytest.mark.parametrize("model", ["linear", "lambdamart"])
def test_a_reranker_keeps_what_its_retriever_knows(training_set, model, tmp_path):
    bm25, hybrid, qrels = training_set
    reranker = fts.Reranker(bm25, retriever=hybrid, model=model)
    assert fts.evaluate(reranker.cross_validate(QUERIES, qrels), qrels).iloc[0] > 0.98
    run = reranker.fit(QUERIES, qrels).search(QUERIES[:3], 5, keep=True, fetch=["title", "body"])
    assert reranker.importances_.index[0] == "retriever"
    assert reranker.score(run).tolist() == run.score.tolist()
    assert_allclose(reranker.score_texts(run), run.score, rtol=1e-4)
    assert_allclose(reranker.explain(run).contribution.groupby(level=0).sum(), run.score, rtol=1e-5)
    reranker.save(tmp_path)
    loaded = fts.load_scorer(tmp_path, bm25.index, given={"model": encoder(), "model_id": "toy"})
    assert loaded.score(run).tolist() == run.score.tolist()
    with pytest.raises(ValueError, match="another retriever"):
        fts.Reranker.load(tmp_path, bm25.index, retriever=fts.RM3(bm25))


def test_unindexed_text_is_scored_though_the_retriever_has_neighbours(training_set):
    near = fts.Neighbours(training_set[0])
    reranker = fts.Reranker(training_set[0], retriever=near).fit(QUERIES, near.search(QUERIES, 5).assign(label=1))
    assert reranker.score_texts(pd.DataFrame({"query": "w20", "title": "", "body": ["w20", "w21"]})).idxmax() == 0


def test_the_recipe_takes_the_retrievers_embeddings(training_set, tmp_path):
    bm25, hybrid, qrels = training_set
    plain, neural = (fts.Reranker(bm25, scorers="auto", retriever=first) for first in (None, hybrid))
    assert neural.params["scorers"].keys() - plain.params["scorers"].keys() >= {"embeddings", "feedback_5"}
    plain.fit(QUERIES, qrels).save(tmp_path)
    assert fts.Reranker.load(tmp_path, bm25.index).search(QUERIES).equals(plain.search(QUERIES))
    with pytest.raises(ValueError, match="'auto'"):
        fts.Reranker(bm25, scorers="best")
