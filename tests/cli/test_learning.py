import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import fts_batch as fts

TEXT = dict.fromkeys(["qid", "docno", "user", "positive", "negative"], str)


@pytest.fixture
def indexed(run, shop):
    run("index docs.csv --fields title,body --store all --out index")


def test_the_manuals_recipe_goes_from_a_log_to_a_reranked_file(shop, recipe):
    log = shop.log.merge(shop.docs[["docno", "stars"]]).merge(pd.DataFrame({"position": [1, 2, 3] * 4}), how="cross")
    log["clicked"] = np.random.default_rng(0).random(len(log)) < log.pop("stars") / 5 / log.position
    log.to_csv("log.csv", index=False)
    *_, trained, _, tuned = recipe("command-line.md", "Learning to rank")
    expected, found = fts.features(log, shop.bm25, columns="ctr", priors="stars"), pd.read_parquet("features.parquet")
    assert list(found)[:6] == list(log)
    assert_frame_equal(found[expected.columns], expected)
    reranker = fts.Reranker(shop.bm25, priors="stars").fit(log, label="clicked", position="position")
    ranked = pd.read_csv("ranked.csv", dtype=TEXT)
    assert_frame_equal(ranked, reranker.rerank(shop.new, keep=True), check_dtype=False, atol=1e-5)
    assert ranked["rank"].tolist() == (ranked.groupby("query").cumcount() + 1).tolist()
    assert trained.stdout.splitlines()[1].startswith("stars,")
    assert f"--k1 {fts.tune(shop.bm25, log, label='clicked', n_trials=20).params['k1']}" in tuned.stdout


def test_the_manual_never_writes_an_index_over_another():
    page = (Path(__file__).parents[2] / "docs/command-line.md").read_text("utf-8")
    folders = re.findall(r"fts-batch index .*--out (\S+)", page)
    assert len(set(folders)) == len(folders) > 1


def test_a_column_named_position_is_used_unless_it_is_turned_off(run, shop, indexed):
    log = shop.log.merge(pd.DataFrame({"Position": [1, 2]}), how="cross")
    log["clicked"] &= (log.Position == 1) | (log.index % 4 == 1)
    text = log.to_csv(index=False)
    line = "train index - --label clicked --folds 2 --overwrite -o model"
    default, named, raw = (run(f"{line} {flags}", stdin=text) for flags in ("", "--position Position", "--no-position"))
    assert default.output == named.output != raw.output
    assert raw.output == run(line, stdin=log.drop(columns="Position").to_csv(index=False)).output
    spaced = log.assign(query=log["query"].mask(log.index % 3 > 0, " " + log["query"]))
    assert run(line, stdin=spaced.to_csv(index=False)).output == default.output
    assert "contradicts" in run(f"{line} --position Position --no-position", 2, stdin=text).stderr
    assert "no query in row 1" in run("clicks -", 1, stdin=log.assign(query="").to_csv(index=False)).stderr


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


def test_a_click_log_is_corrected_for_position(run, shop):
    log = pd.concat(
        [shop.log.assign(position=place, shown=50, clicked=shop.log.clicked * (12 // place)) for place in (1, 2)]
    )
    log.to_csv("counts.csv", index=False)
    described, flags = {"label": "clicked", "position": "position", "impressions": "shown"}, "--impressions shown"
    assert "1: 1.00, 2: 0.50" in run(f"clicks counts.csv {flags} --out pairs.csv --examination-out seen.csv").stderr
    assert pd.read_csv("pairs.csv").relevance.tolist() == pytest.approx(
        fts.click_model(log, **described).relevance.relevance.tolist()
    )
    assert pd.read_csv("seen.csv").position.tolist() == [1, 2]
    run("index docs.csv --fields title,body --out index")
    flags += " --label clicked --position position"
    assert (
        "Cross-validated"
        in run(f"train index counts.csv {flags} --scorers auto --retriever rm3 --folds 2 --out model").stderr
    )
    expected = (
        fts.Reranker(shop.bm25, scorers="auto", retriever=fts.RM3(shop.bm25)).fit(log, **described).rerank(shop.new)
    )
    run("rerank index model new.csv --out ranked.csv")
    assert pd.read_csv("ranked.csv").score.tolist() == pytest.approx(expected.score.tolist(), rel=1e-4)
    score = fts.tune(shop.bm25, log, n_trials=2, examination=[1, 0.9], **described).cv_score
    assert f"{score:.4f} cross" in run(f"tune index counts.csv {flags} --n-trials 2 --examination 1,0.9").stderr
    assert "2: 0.50" in run("clicks counts.csv --impressions shown --examination seen.csv").stderr
    assert "impressions" in run("clicks counts.csv", 1).stderr


def test_saved_scorers_specs_and_topic_models_become_named_features(run, shop):
    shop.index.save("index")
    scorers = {
        "near": fts.Neighbours(shop.bm25),
        "cosine": fts.TfIdf(shop.index),
        "themes": fts.PLSA(2).fit(shop.index),
    }
    scorers["near"].save("near")
    scorers["themes"].save("themes")
    named = """--scorers auto --feature near=near --feature 'cosine={"kind": "TfIdf"}' --feature themes=themes"""
    pairs = shop.log.assign(docno=["gone", *shop.log.docno[1:]])
    pairs.to_csv("pairs.csv", index=False)

    assert "--missing nan" in run(f"features index pairs.csv {named}", 1).stderr
    result = run(f"features index pairs.csv {named} --missing nan --out features.parquet")
    assert "1 rows have no features, for unknown ids such as 'gone'" in result.stderr
    found = pd.read_parquet("features.parquet")
    assert "near_rm3" in found
    expected = fts.features(pairs, shop.bm25, scorers=scorers, missing="nan")
    pd.testing.assert_frame_equal(found[list(expected)], expected)

    run(f"train index queries.csv qrels.csv {named} --out model")
    assert set(scorers) < set(fts.Reranker.load("model", shop.index).params["scorers"])
    assert "each name once" in run("features index log.csv --feature near", 2).stderr
    assert "another name" in run("features index log.csv --scorers rm3 --feature rm3=near", 2).stderr
    assert "gone does not exist" in run("features index log.csv --feature a=gone", 1).stderr
