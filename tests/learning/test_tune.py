import pandas as pd
import pytest
from corpora import random_docs

from fts_batch import BM25F, QueryLikelihood, TfIdf, evaluate, tune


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
    assert tuned.trials.score[0] == pytest.approx(ndcg(BM25F(index).search(asked), qrels))
    assert tuned.trials.score.max() == pytest.approx(ndcg(tuned.scorer.search(asked), qrels))
    assert tuned.cv_score > tuned.trials.score[0] + 0.1
    assert BM25F(index, **tuned.params).search(asked).equals(tuned.scorer.search(asked))


@pytest.mark.parametrize(("kind", "tried"), [(QueryLikelihood, ["mu"]), (TfIdf, [])])
def test_any_lexical_scorer_is_tuned(index, asked, kind, tried):
    qrels = kind(index, weights={"title": 8}).search(asked, 5)[["qid", "docno"]].assign(label=1)
    tuned = tune(kind(index), asked, qrels, n_trials=30)
    assert list(tuned.trials.columns.difference(["weights_title", "weights_body", "score"])) == tried
    assert type(tuned.scorer) is kind
    assert tuned.cv_score > tuned.trials.score[0] + 0.05
