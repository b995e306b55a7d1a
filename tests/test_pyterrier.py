import pandas as pd
import pytest

import fts_batch as fts

pt = pytest.importorskip("pyterrier")

TOPICS = pd.DataFrame({"qid": ["7", "3"], "query": ["w1 w2", "w30 w31"], "note": ["x", "y"]})


@pytest.mark.parametrize("id_column", ["docno", None])
def test_a_pipeline_searches_and_scores_again(docs, id_column):
    bm25 = fts.BM25F(fts.Index.build(docs, ["title", "body"], id_column=id_column))
    cosine, first = fts.TfIdf(bm25.index), bm25.search(TOPICS, 5)
    run = fts.pyterrier.transformer(bm25, 5)(TOPICS)
    assert run.docno.tolist() == first.docno.astype(str).tolist()
    assert run["rank"].tolist() == [0, 1, 2, 3, 4] * 2

    pipeline = fts.pyterrier.transformer(bm25) % 5 >> fts.pyterrier.transformer(cosine)
    run, expected = pipeline(TOPICS), cosine.search(TOPICS, 5, include=first)
    assert run.docno.tolist() == expected.docno.astype(str).tolist()
    assert run.score.tolist() == expected.score.tolist()
    assert run["rank"].tolist() == [0, 1, 2, 3, 4] * 2
    assert run.note.tolist() == ["x"] * 5 + ["y"] * 5
    assert pipeline.search("unseen").empty


@pytest.mark.filterwarnings("error::UserWarning", "ignore:There are shared pipeline")
def test_an_experiment_agrees_with_evaluate_and_starts_no_java(bm25):
    qrels = bm25.search(TOPICS, 4).query("rank % 2 == 0")[["qid", "docno"]].assign(label=1)
    first, reranker = fts.pyterrier.transformer(bm25, 50), fts.Reranker(bm25)
    table = pt.Experiment(
        [first, fts.pyterrier.transformer(bm25, 50) >> fts.pyterrier.transformer(reranker)], TOPICS, qrels, ["map"]
    )
    expected = [fts.evaluate(scorer.search(TOPICS, 50), qrels, "AP").AP for scorer in (bm25, reranker)]
    assert table["map"].tolist() == pytest.approx(expected)
    assert not pt.java.started()


@pytest.mark.parametrize(
    "query",
    [{"query": "W1^0.9 w20^2"}, {"query": "applypipeline:off w1^0.9 w20^2.0"}, {"query_toks": [{"w1": 0.9, "w20": 2}]}],
)
def test_weights_in_a_query_are_weights(bm25, query):
    step, expected = fts.pyterrier.transformer(bm25, 9), bm25.search([{"w1": 0.9, "w20": 2}], 9)
    run = step(pd.DataFrame({"qid": ["1"]} | query))
    assert run.score.tolist() == step(run).score.tolist() == expected.score.tolist()


def test_a_step_has_its_scorers_name(bm25):
    assert [str(fts.pyterrier.transformer(scorer)) for scorer in (bm25, fts.RM3(bm25))] == ["BM25F", "RM3"]


def test_each_query_is_read_by_itself(bm25):
    step, texts = fts.pyterrier.transformer(fts.RM3(bm25), 5), ["w3 W4", "w1^.5 (w20 w21)^2 w2", "w5"]
    run = step(pd.DataFrame({"qid": list("cba"), "query": texts, "query_toks": [None, None, {"w6": 1.0}]}))
    cells = ["w3 w4", {"w1": 0.5, "w20": 2, "w21": 2, "w2": 1}, {"w6": 1.0}]
    assert run.score.tolist() == [score for cell in cells for score in fts.RM3(bm25).search([cell], 5).score]
    for text, problem in (("w1^-2", "has the weight -2"), ("#combine:0=0.5(w1 w2)", "Terrier's operators")):
        with pytest.raises(ValueError, match=problem):
            step.search(text)
