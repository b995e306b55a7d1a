import pandas as pd
import pytest
from corpora import random_docs

from fts_batch import BM25F, Index, QueryLikelihood, TfIdf, compare, evaluate, tune


@pytest.fixture(scope="module")
def asked():
    return pd.DataFrame({"qid": range(40), "query": random_docs(40, seed=3).title + " w2 w11"})


def ndcg(run, qrels):
    return evaluate(run, qrels)["nDCG@10"]


def test_tuning_finds_the_weight_that_made_the_judgments(index, asked):
    qrels = BM25F(index, weights={"title": 8}).search(asked, 5)[["qid", "docno"]].assign(label=1)
    tuned = tune(BM25F(index), asked, qrels, n_trials=40)
    assert tuned.params["weights"]["title"] > 3
    assert tuned.cv_score == pytest.approx(ndcg(tuned.cv_run, qrels))
    assert tuned.trials.score[0] == pytest.approx(ndcg(BM25F(index).search(asked, 1000), qrels))
    assert tuned.trials.score.max() == pytest.approx(ndcg(tuned.scorer.search(asked, 1000), qrels))
    assert tuned.cv_score > tuned.trials.score[0] + 0.1
    assert BM25F(index, **tuned.params).search(asked).equals(tuned.scorer.search(asked))


@pytest.mark.parametrize(("kind", "tried"), [(QueryLikelihood, ["mu"]), (TfIdf, [])])
def test_any_lexical_scorer_is_tuned(index, asked, kind, tried):
    qrels = kind(index, weights={"title": 8}).search(asked, 5)[["qid", "docno"]].assign(label=1)
    tuned = tune(kind(index), asked, qrels, n_trials=30)
    assert list(tuned.trials.columns.difference(["weights_title", "weights_body", "score"])) == tried
    assert type(tuned.scorer) is kind
    assert tuned.cv_score > tuned.trials.score[0] + 0.05


def test_the_cross_validated_run_is_deep_enough_for_another_measure(bm25, asked):
    baseline = bm25.search(asked, 100)
    qrels = baseline[baseline["rank"] % 20 == 1].assign(label=1)
    runs = {"baseline": baseline, "tuned": tune(bm25, asked, qrels, n_trials=1).cv_run}
    assert compare(runs, qrels, "R@100")["mean"].tolist() == [1, 1]


@pytest.mark.parametrize(("measure", "relevant"), [("P@1", "d99"), ("RR@1", "d00")])
def test_ties_past_the_cutoff_count_whatever_the_indexs_order(measure, relevant):
    docs = pd.DataFrame({"docno": [f"d{n:02}" for n in range(100)], "text": "oak elm"})
    qrels = pd.DataFrame({"qid": [0, 1], "docno": relevant, "label": 1})
    for ordered in (docs, docs[::-1]):
        bm25 = BM25F(Index.build(ordered, "text"))
        assert tune(bm25, ["oak", "elm"], qrels, measure=measure, folds=2, n_trials=2).cv_score == 1
