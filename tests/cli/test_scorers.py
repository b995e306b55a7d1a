"""``--scorer``."""

import io
import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import fts_batch as fts


@pytest.fixture
def index(run, shop):
    run("index docs.csv --fields title,body --store title,body --out index")
    return fts.Index.load("index")


@pytest.fixture
def hybrid(index):
    grams = fts.Index.build(index.documents(), "title", id_column="docno", analyzer=fts.Analyzer(ngrams=3))
    scorer = fts.Neighbours(fts.Hybrid([bm25 := fts.BM25F(index, k1=1), fts.RM3(bm25), fts.TfIdf(grams)]))
    scorer.save("hybrid")
    return scorer


def table(text):
    return pd.read_csv(io.StringIO(text), dtype={"qid": str, "docno": str})


@pytest.mark.slow
def test_a_hybrid_of_two_indexes_gives_its_run_in_a_new_process(hybrid, shop):
    command = "search index queries.csv --scorer hybrid --out run.parquet"
    subprocess.run([sys.executable, "-m", "fts_batch", *command.split()], check=True)
    assert pd.read_parquet("run.parquet").to_dict("list") == hybrid.search(shop.queries).to_dict("list")


def test_every_command_that_scores_takes_it(run, hybrid, shop):
    expected = pytest.approx(hybrid.score(shop.new).tolist(), abs=1e-5)
    assert table(run("score index new.csv --scorer hybrid").stdout).score.tolist() == expected
    assert table(run("features index new.csv --scorer hybrid").stdout).scorer.tolist() == expected
    mined = pd.read_csv(io.StringIO(run("negatives index queries.csv qrels.csv --scorer hybrid").stdout), dtype=str)
    assert mined.negative.tolist() == fts.negatives(hybrid, shop.queries, shop.qrels).negative.tolist()
    run("train index queries.csv qrels.csv --scorer hybrid --out model")
    trained = fts.Reranker(fts.BM25F(hybrid.index), scorers={"scorer": hybrid}, retriever=hybrid).fit(
        shop.queries, shop.qrels
    )
    found = table(run("search index queries.csv --scorer model").stdout)
    assert_frame_equal(found, trained.search(shop.queries), check_dtype=False)


def test_a_tuned_spec_is_stored_by_index_and_searched(run, index, shop, monkeypatch):
    tuned = run("""tune index queries.csv qrels.csv --n-trials 5 --scorer '{"kind": "QueryLikelihood"}'""").stdout
    Path("tuned.json").write_text(tuned)
    flags = run("tune index queries.csv qrels.csv --n-trials 5 --model ql").stdout
    expected = run(f"search index queries.csv {flags}").stdout
    run("index docs.csv --fields title,body --scorer tuned.json --out other")
    run("update other")
    monkeypatch.setattr("fts_batch._engine._matrix.invert", None)
    assert run("search other queries.csv --scorer tuned.json").stdout == expected


def test_an_updated_index_needs_refresh(run, index, shop):
    fts.Neighbours(fts.BM25F(index)).save("near")
    index.drop(index.ids[:1]).save("index", overwrite=True)
    assert "--refresh" in run("search index queries.csv --scorer near", 1).stderr
    assert (
        run("search index queries.csv --scorer near --refresh").stdout
        == run("search index queries.csv --neighbours").stdout
    )


@pytest.mark.parametrize("flags", ["--scorer hybrid --k1 1", "--scorer hybrid --model tfidf", "--refresh"])
def test_options_that_would_have_no_effect_are_refused(run, index, flags):
    assert "--scorer" in run(f"search index queries.csv {flags}", 2).stderr


@pytest.mark.parametrize("number", [float, str])
def test_weighted_terms_come_from_json_lines(run, number):
    docs = [
        {"docno": "a", "vector": {"oak": 1.5, "##s": 1, 'say "a", b': 2}},
        {"docno": "b", "vector": {"Oak": 3, "elm": 0.5}},
    ]
    docs = [doc | {"vector": {term: number(weight) for term, weight in doc["vector"].items()}} for doc in docs]
    Path("docs.jsonl").write_text("\n".join(map(json.dumps, docs)))
    Path("queries.jsonl").write_text(json.dumps({"qid": 1, "query": {"oak": 2, "elm": 1}}))
    run("index docs.jsonl --fields vector --pretokenized --model dot-product --out sparse")
    found = table(run("search sparse queries.jsonl --model dot-product").stdout)
    assert found[["docno", "score"]].to_numpy().tolist() == [["a", 3], ["b", 0.5]]


def test_the_manuals_recipe_runs(shop, recipe):
    assert len(table(recipe("command-line.md", "Any scorer")[-1].stdout)) == len(shop.new)
