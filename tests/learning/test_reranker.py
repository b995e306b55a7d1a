import warnings

import numpy as np
import pandas as pd
import pytest
from corpora import random_docs
from numpy.testing import assert_allclose
from toy_models import encoder

import fts_batch as fts
from fts_batch import BM25F, RM3, Analyzer, Index, Neighbours, Reranker, evaluate, tune


@pytest.fixture(scope="module")
def asked():
    return pd.DataFrame({"qid": range(40), "query": random_docs(40, seed=3).title + " w2 w11"})


@pytest.fixture(scope="module")
def priors(index):
    return pd.DataFrame({"fresh": np.random.default_rng(0).random(len(index))}, index.ids)


@pytest.fixture(scope="module")
def fresh_qrels(bm25, asked, priors):
    """Of each query's top 20, the three freshest are relevant."""
    run = bm25.search(asked, 20).join(priors, on="docno")
    return run.sort_values("fresh").groupby("qid").tail(3)[["qid", "docno"]].assign(label=1)


def ndcg(run, qrels):
    return evaluate(run, qrels)["nDCG@10"]


@pytest.mark.parametrize("method", ["tune", "rerank"])
def test_a_querys_own_judgments_do_not_reach_its_ranking(bm25, asked, priors, fresh_qrels, method):
    def cv_run(qrels):
        if method == "tune":
            return tune(bm25, asked[:2], qrels, n_trials=20, folds=2).cv_run
        return Reranker(bm25, priors=priors).cross_validate(asked, qrels)

    odd = BM25F(bm25.index, weights={"title": 0.3}, b=0, k1=4).search(asked[:1], 9)[["qid", "docno"]].assign(label=9)
    other = pd.concat([fresh_qrels[fresh_qrels.qid > 0], odd])
    first, second = cv_run(fresh_qrels), cv_run(other)
    assert first[first.qid == 0].equals(second[second.qid == 0])
    assert not first.equals(second)


@pytest.mark.parametrize("query", ["RunInstances", "run instances"])
def test_the_rule_lifts_the_page_about_a_name(query):
    docs = pd.DataFrame({"title": ["Launching", "RunInstances"], "body": ["RunInstances " * 20, "starts " * 20]})
    bm25 = BM25F(Index.build(docs, ["title", "body"]), weights={"title": 5})
    before, after = bm25.search(query), Reranker(bm25).search(query)
    assert before.docno.tolist() == [0, 1]
    assert after.docno.tolist() == [1, 0]
    assert after.score.tolist() == [2 * before.score[1], before.score[0]]


@pytest.mark.parametrize("model", ["linear", "lambdamart"])
def test_a_prior_is_learned(bm25, asked, priors, fresh_qrels, model):
    reranker = Reranker(bm25, depth=20, priors=priors, model=model)
    assert ndcg(reranker.cross_validate(asked, fresh_qrels), fresh_qrels) > 0.9
    assert ndcg(reranker.search(asked), fresh_qrels) < 0.5
    logged = bm25.search(asked, 20)
    assert ndcg(reranker.fit(asked[:20], fresh_qrels, candidates=logged).rerank(logged, asked), fresh_qrels) > 0.9


def test_names_and_questions_are_told_apart(index, bm25, priors):
    queries = pd.Series([f"w{n}" for n in range(30)] + [f"w{n} w{n + 1} w{n + 2} w{n + 3} w9" for n in range(30)])
    run = bm25.search(queries, 15).join(priors, on="docno")
    run["wanted"] = run.fresh.where(run.qid < 30, -run.fresh)
    qrels = run.sort_values("wanted").groupby("qid").tail(2)[["qid", "docno"]].assign(label=1)
    assert ndcg(Reranker(bm25, depth=15, priors=priors).cross_validate(queries, qrels), qrels) > 0.85


@pytest.mark.parametrize("model", ["linear", "lambdamart"])
def test_a_saved_model_keeps_its_priors_and_outlasts_its_index(bm25, asked, priors, fresh_qrels, tmp_path, model):
    extras = {"scorers": {"rm3": RM3(bm25), 7: Neighbours(bm25)}, "priors": priors[5:]}
    reranker = Reranker(bm25, model=model, **extras).fit(asked, fresh_qrels)
    reranker.save(tmp_path)
    for given in ({}, extras):
        assert Reranker.load(tmp_path, bm25.index, **given).search(asked, 60).equals(reranker.search(asked, 60))
    smaller = bm25.replace(index=bm25.index.drop(["d7"]))
    expected = reranker.replace(bm25=smaller, scorers={"rm3": RM3(smaller), 7: Neighbours(smaller)})
    assert Reranker.load(tmp_path, smaller.index, refresh=True).search(asked).equals(expected.search(asked))


def test_a_fitted_model_refuses_other_features(bm25, asked, priors, fresh_qrels):
    reranker = Reranker(bm25, priors=priors, model="lambdamart").fit(asked, fresh_qrels)
    with pytest.raises(ValueError, match=r"'fresh'.*learned=None"):
        reranker.replace(priors=None)
    assert reranker.replace(priors=None, learned=None).params["learned"] is None
    learned = reranker.params["learned"]
    with pytest.raises(ValueError, match="altered"):
        reranker.replace(learned=learned | {"trees": learned["trees"][:900]})


def test_useless_judgments_are_refused(bm25, asked, fresh_qrels):
    with pytest.raises(ValueError, match="no relevant document"):
        Reranker(bm25).fit(asked, fresh_qrels.assign(docno=fresh_qrels.docno + "x"))
    with pytest.raises(ValueError, match="folds=5"):
        tune(bm25, asked[:3], fresh_qrels)


def test_ids_that_do_not_meet_get_a_warning(bm25, asked, fresh_qrels):
    reranker, logged = Reranker(bm25), bm25.search(asked, 20)
    with pytest.warns(UserWarning, match=r"no judgments.*: the id 0 \(1 in all"):
        tune(bm25, asked, fresh_qrels.replace({"qid": {0: 100}}), n_trials=1)
    with pytest.warns(UserWarning, match="not in the index: the id 'lost'"):
        reranker.fit(asked, pd.concat([fresh_qrels, fresh_qrels[:1].assign(docno="lost")]))
    with pytest.warns(UserWarning, match=r"no row in candidates: the id 0 \(5 in all"):
        reranker.fit(asked, fresh_qrels, candidates=logged.assign(qid=logged.qid + 5))
    with pytest.raises(ValueError, match="No candidate is judged relevant"):
        reranker.cross_validate(asked, fresh_qrels, candidates=logged.merge(fresh_qrels, "left").query("label != 1"))


def test_loading_on_another_analyzer_is_refused(docs, asked, fresh_qrels, tmp_path):
    def scorer(**options):
        return BM25F(Index.build(docs, ["title", "body"], id_column="docno", analyzer=Analyzer(**options)))

    Reranker(scorer(stopwords="english")).fit(asked, fresh_qrels).save(tmp_path)
    with warnings.catch_warnings(action="error"):
        Reranker.load(tmp_path, scorer(stopwords="english").index)
    with pytest.raises(ValueError, match="with the analyzer"):
        Reranker.load(tmp_path, scorer(stopwords=["w1"]).index)


def test_runs_may_be_nested_dicts_everywhere(bm25, tmp_path):
    run = bm25.search(queries := {"a": "w1 w2", "b": "w3"}, 5)
    nested = {qid: dict(zip(rows.docno, rows.score, strict=True)) for qid, rows in run.groupby("qid")}
    qrels, reranker = run[run["rank"] == 3].assign(label=1), fts.Reranker(bm25)
    assert reranker.rerank(nested, queries).equals(reranker.rerank(run, queries))
    learned = [fts.Reranker(bm25).fit(queries, qrels, candidates=listed).params["learned"] for listed in (nested, run)]
    assert learned[0] == learned[1]
    fts.io.write_run(nested, tmp_path / "run.trec")
    assert set(fts.io.read_run(tmp_path / "run.trec").docno) == set(run.docno)
    assert fts.best_passage({"a": {"x#1": 1, "x#2": 2}}).docno.tolist() == ["x"]


QUERIES = pd.DataFrame({"qid": range(30), "query": [f"w{n} w{n + 1}" for n in range(30)]})


@pytest.fixture(scope="module")
def semantic_task(docs):
    """Only the embeddings know what is relevant."""
    bm25 = fts.BM25F(fts.Index.build(docs, ["title", "body"], id_column="docno", store=True))
    hybrid = fts.Hybrid([bm25, fts.Embeddings(bm25.index, encoder(), model_id="toy")], weights=[1, 9])
    return bm25, hybrid, hybrid.search(QUERIES, 5).assign(label=1)


@pytest.mark.parametrize("model", ["linear", "lambdamart"])
def test_a_reranker_keeps_what_its_retriever_knows(semantic_task, model, tmp_path):
    bm25, hybrid, qrels = semantic_task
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
    loaded = fts.Reranker.load(tmp_path, bm25.index, retriever=hybrid.replace(depth=200))
    assert loaded.score(run).tolist() == run.score.tolist()


def test_unindexed_text_is_scored_though_the_retriever_has_neighbours(semantic_task):
    near = fts.Neighbours(semantic_task[0])
    reranker = fts.Reranker(semantic_task[0], retriever=near).fit(QUERIES, near.search(QUERIES, 5).assign(label=1))
    assert reranker.score_texts(pd.DataFrame({"query": "w20", "title": "", "body": ["w20", "w21"]})).idxmax() == 0


def test_the_auto_scorers_take_the_retrievers_embeddings(semantic_task, tmp_path):
    bm25, hybrid, qrels = semantic_task
    plain, neural = (fts.Reranker(bm25, scorers="auto", retriever=first) for first in (None, hybrid))
    assert neural.params["scorers"].keys() - plain.params["scorers"].keys() >= {"embeddings", "feedback_5"}
    plain.fit(QUERIES, qrels).save(tmp_path)
    assert fts.Reranker.load(tmp_path, bm25.index).search(QUERIES).equals(plain.search(QUERIES))
    with pytest.raises(ValueError, match="'auto'"):
        fts.Reranker(bm25, scorers="best")
