import io
from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import fts_batch as fts

TEXT = dict.fromkeys(["qid", "docno", "user", "positive", "negative"], str)


@pytest.fixture
def indexed(run, shop):
    run("index docs.csv --fields title,body --store all --out index")


def test_the_manuals_recipe_goes_from_a_log_to_a_reranked_file(shop, recipe):
    *_, trained, _, tuned = recipe("command-line.md", "From a log to a re-ranked file")
    own = {"columns": ["ctr"], "priors": ["stars"]}
    expected, found = fts.features(shop.log, shop.bm25, **own), pd.read_parquet("features.parquet")
    assert list(found)[:5] == list(shop.log)
    assert_frame_equal(found[expected.columns], expected)
    reranker = fts.Reranker(shop.bm25, **own).fit(shop.log, label="clicked")
    ranked = pd.read_csv("ranked.csv", dtype=TEXT)
    assert_frame_equal(ranked, reranker.rerank(shop.new, keep=True), check_dtype=False, atol=1e-5)
    assert ranked["rank"].tolist() == (ranked.groupby("query").cumcount() + 1).tolist()
    assert trained.stdout.splitlines()[1].startswith("ctr,")
    assert f"--k1 {fts.tune(shop.bm25, shop.log, label='clicked', n_trials=20).params['k1']}" in tuned.stdout


def test_queries_and_judgments_train_tune_and_give_negatives(run, shop, indexed):
    run("train index queries.csv qrels.csv --scorers rm3,tfidf --folds 2 --k1 1 -o model")
    bm25 = fts.BM25F(shop.index, k1=1)
    scorers = {"rm3": fts.RM3(bm25), "tfidf": fts.TfIdf(shop.index)}
    expected = fts.Reranker(bm25, scorers=scorers).fit(shop.queries, shop.qrels).rerank(shop.new)
    ranked = pd.read_csv(io.StringIO(run("rerank index model new.csv").stdout))
    assert ranked.score.tolist() == pytest.approx(expected.score.tolist(), abs=1e-5)

    options = run("tune index queries.csv qrels.csv --n-trials 5 -o trials.csv").stdout
    best = fts.tune(shop.bm25, shop.queries, shop.qrels, n_trials=5).scorer.search("oak")
    found = pd.read_csv(io.StringIO(run(f"search index -t oak {options}").stdout))
    assert found.score.tolist() == pytest.approx(best.score.tolist())

    mined = run("negatives index queries.csv qrels.csv -n 2 --skip 1 --within guide --fetch title").stdout
    expected = fts.negatives(shop.bm25, shop.queries, shop.qrels, 2, skip=1, within="guide", fetch="title")
    assert_frame_equal(pd.read_csv(io.StringIO(mined), dtype=TEXT), expected, check_dtype=False)


def test_columns_are_features_and_names_are_the_header(run, shop, indexed):
    shop.log.to_csv("bare.csv", index=False, header=False)
    line, names = "train index bare.csv --label clicked -o model", ",".join(shop.log)
    assert "--names" in run(f"{line} --columns {names}", 2).stderr
    assert "--names" in run(f"{line} --columns ctr", 1).stderr
    assert run(f"{line} --columns ctr --names {names}").stdout.splitlines()[1].startswith("ctr,")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("oak,001,high,1", "row 2: the ctr 'high' is not a number"),
        ("oak,001,0.5,", "row 2: the label is missing"),
        ("oak,1,0.5,1", "'1'"),
    ],
)
def test_a_bad_cell_is_named_and_no_model_is_left(run, indexed, row, message):
    Path("bad.csv").write_text(f"query,docno,ctr,label\noak,000,,0\n{row}\n")
    assert message in run("train index bad.csv --columns ctr -o model", 1).stderr
    assert not Path("model").exists()


@pytest.mark.filterwarnings("ignore:.*has no rows")
def test_no_rows_keep_their_columns(run, indexed):
    run("train index log.csv --label clicked --columns ctr -o model")
    assert run("rerank index model -", stdin="query,docno,ctr\n").stdout == "query,docno,ctr,score,rank\n"
    assert run("features index -", stdin="query,docno\n").stdout.startswith("query,docno,bm25f,")
