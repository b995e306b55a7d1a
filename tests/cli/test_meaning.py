import io
from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from toy_models import encoder, judge

import fts_batch as fts

TEXT = dict.fromkeys(["qid", "docno"], str)


@pytest.fixture(autouse=True)
def loads(run, shop, monkeypatch):
    """Each model that is loaded. Its name sets its numbers."""
    loaded = []

    def load(name, kind, device):
        loaded.append((name, device))
        return judge() if kind == "CrossEncoder" else encoder(seed=len(name))

    monkeypatch.setattr("fts_batch.neural._models._load", load)
    run("index docs.csv --fields title,body --store title,body --out index")
    return loaded


def table(result):
    return pd.read_csv(io.StringIO(result.stdout), dtype=TEXT)


@pytest.mark.parametrize(
    ("flags", "make"),
    [
        ("--model embeddings", fts.Embeddings),
        ("--hybrid --k1 1 --embedding-model a/b", lambda i: fts.Hybrid([fts.BM25F(i, k1=1), fts.Embeddings(i, "a/b")])),
        ("--model tfidf --neighbours", lambda i: fts.Neighbours(fts.TfIdf(i))),
        ("--hybrid --neighbours", lambda i: fts.Neighbours(fts.Hybrid([fts.BM25F(i), fts.Embeddings(i)]))),
    ],
)
def test_score_and_search_give_what_python_does(run, shop, flags, make):
    scorer = make(shop.index)
    assert_frame_equal(table(run(f"search index queries.csv {flags}")), scorer.search(shop.queries), check_dtype=False)
    shop.new.to_parquet("new.parquet")
    scores = table(run(f"score index new.parquet {flags}")).score
    assert scores.tolist() == pytest.approx(scorer.score(shop.new).tolist(), abs=1e-5)


def test_a_cross_encoder_scores_pairs_and_a_cache_spares_the_model(run, shop, loads):
    line = "score index new.csv --model cross-encoder --cross-encoder a/b --device cpu --cache kept"
    first, second = table(run(line)), table(run(line))
    assert loads == [("a/b", "cpu")]
    assert (
        first.score.tolist() == second.score.tolist() == fts.CrossEncoder(shop.index, judge()).score(shop.new).tolist()
    )


def test_the_manuals_recipe_trains_and_reranks(shop, recipe):
    recipe("command-line.md", "Meaning")
    embeddings = fts.Embeddings(shop.index)
    hybrid = fts.Hybrid([shop.bm25, embeddings])
    scorers = {"n": fts.Neighbours(shop.bm25), "e": embeddings, "h": hybrid}
    reranker = fts.Reranker(shop.bm25, scorers=scorers, retriever=hybrid).fit(shop.queries, shop.qrels)
    assert pd.read_csv("ranked.csv").score.tolist() == pytest.approx(reranker.rerank(shop.new).score.tolist(), abs=1e-4)


def test_features_share_one_model(run, shop, loads):
    found = table(run("features index new.csv --scorers embeddings,hybrid,cross-encoder --k1 1"))
    assert len(loads) == 2
    hybrid = fts.Hybrid([fts.BM25F(shop.index, k1=1), fts.Embeddings(shop.index)])
    assert found.hybrid.tolist() == pytest.approx(hybrid.score(shop.new).tolist(), abs=1e-5)
    assert found["cross-encoder"].tolist() == fts.CrossEncoder(shop.index).score(shop.new).tolist()


def test_rerank_asks_for_the_model_that_was_trained_with(run, shop):
    Path("mine").mkdir()
    run("train index log.csv --label clicked --scorers hybrid --k1 1 --embedding-model mine -o model")
    assert "--embedding-model mine" in run("rerank index model new.csv", 2).stderr
    assert "trained with mine" in run("rerank index model new.csv --embedding-model a/b").stderr
    bm25 = fts.BM25F(shop.index, k1=1)
    scorers = {"hybrid": fts.Hybrid([bm25, fts.Embeddings(shop.index, "mine")])}
    expected = fts.Reranker(bm25, scorers=scorers).fit(shop.log, label="clicked").rerank(shop.new)
    ranked = table(run("rerank index model new.csv --embedding-model mine"))
    assert ranked.score.tolist() == pytest.approx(expected.score.tolist(), abs=1e-4)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("search index -t oak --hybrid --workers 1", "whole index"),
        ("search shards -t oak --neighbours", "whole index"),
        ("search index -t oak --model cross-encoder", "--model"),
        ("negatives index queries.csv qrels.csv --model embeddings", "--model"),
        ("search index -t oak --model embeddings --hybrid", "--hybrid"),
        ("search index -t oak --model embeddings --k1 1", "--k1"),
        ("search index -t oak --cache kept", "--cache"),
        ("score index new.csv --hybrid --cross-encoder a/b", "--cross-encoder"),
        ("train index log.csv --retriever hybrid -o model", "--retriever"),
    ],
)
def test_what_cannot_work_is_refused_before_a_model_is_loaded(run, loads, line, message):
    shards = Path(__file__).parents[1] / "saved/shards-1"
    assert message in run(line.replace("shards", f"'{shards}'"), 2).stderr
    assert not loads


def test_a_model_needs_the_text(run):
    run("index docs.csv --fields title,body --store stars --out bare")
    assert "--store stars,title,body" in run("search bare -t oak --hybrid", 1).stderr
    assert len(table(run("search bare -t oak --neighbours"))) == 10
