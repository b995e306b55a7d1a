import io
from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import fts_batch as fts


def table(result):
    return pd.read_csv(io.StringIO(result.stdout), dtype=dict.fromkeys(["qid", "docno", "guide"], str))


def test_the_manuals_recipe_searches_within_a_guide(shop, recipe):
    _, found, _ = recipe("command-line.md", "Stored columns")
    boosted = fts.BM25F(shop.index, boost="stars")
    expected = boosted.search(shop.queries, within="guide", fetch="title", keep=True, min_score=0.1)
    assert_frame_equal(table(found), expected, check_dtype=False)
    assert len(pd.read_json("triples.jsonl", lines=True)) == 8 * 3


@pytest.mark.slow
def test_shards_store_search_boost_and_are_checked(run, shop):
    run("index docs.csv --fields title,body --store all --out index --workers 1 --shard-size 15")
    found = run("search index queries.csv --within guide --fetch title --keep query --boost stars --workers 1")
    expected = fts.BM25F(shop.index, boost="stars").search(shop.queries, within="guide", fetch="title", keep="query")
    assert_frame_equal(table(found), expected, check_dtype=False)
    assert "stored stars" in run("info index").stdout
    file = next(Path("index").rglob("0-terms-data*"))
    file.write_bytes(file.read_bytes()[:-200] + bytes(200))
    run("info index", 1)


def test_within_meets_across_text_and_numbers(run, shop):
    shop.docs.assign(guide=[7, 8] * 20).to_parquet("docs.parquet")
    shop.queries.assign(guide=7).to_parquet("queries.parquet")
    for docs, queries, parity in (("docs.parquet", "queries.csv", 0), ("docs.csv", "queries.parquet", 1)):
        run(f"index {docs} --fields title --store guide --out index --overwrite")
        assert set(table(run(f"search index {queries} --within guide")).docno.astype(int) % 2) == {parity}


def test_batches_with_no_hits_or_no_values_share_a_schema(run, shop, monkeypatch):
    monkeypatch.setattr("fts_batch.cli._search._QUERIES_PER_BATCH", 1)
    shop.docs.assign(tags=[["a"]] * 40).to_parquet("docs.parquet")
    run("index docs.parquet --fields title --store all --out index")
    queries = pd.DataFrame(
        {"qid": [1, 2, 3], "query": ["none", "oak", "elm"], "note": [None, None, "x"], "ids": [[1]] * 3}
    )
    queries.to_parquet("queries.parquet")
    run("search index queries.parquet -k 1 --fetch tags,stars --keep all -o run.parquet")
    found = pd.read_parquet("run.parquet")
    assert (found.note.fillna("").tolist(), found.tags.str[0].tolist()) == (["", "x"], ["a", "a"])
    terms = run("search index - -k 1 --keep all", stdin="qid,term,weight,note\n1,oak,1,x\n1,elm,2,x\n")
    assert table(terms).note.tolist() == ["x"]


def test_markdown_and_beir_store_columns(run):
    Path("site").mkdir()
    Path("site/a.md").write_text("# Oak\n[elm](b.md)")
    Path("beir").mkdir()
    Path("beir/corpus.jsonl").write_text('{"_id": "007", "title": "Oak", "text": "elm", "metadata": {}}\n')
    for source in ("site", "beir"):
        for store in ("title", "all"):
            run(f"index {source} --store {store} --out index --overwrite")
            assert table(run("search index -t oak --fetch all")).title.tolist() == ["Oak"]
    assert "BM25F" in run("info index").stdout


def test_wrong_stored_columns_are_refused(run, shop):
    run("index docs.csv --fields title --store title --out index")
    assert "--store" in run("search index -t oak --fetch stars", 1).stderr
    assert "row 000: the title" in run("search index -t oak --boost title", 1).stderr
    assert "TREC" in run("search index -t oak --fetch title -o run.trec", 2).stderr


def test_python_reads_the_numbers_that_a_csv_file_stored_as_text(run, shop):
    run("index docs.csv --fields title,body --store stars --out index")
    run("train index log.csv --label clicked --priors stars -o model")
    index = fts.Index.load("index")
    assert_frame_equal(
        fts.BM25F(index, boost="stars").search("oak"), fts.BM25F(shop.index, boost="stars").search("oak")
    )
    expected = fts.Reranker(shop.bm25, priors=["stars"]).fit(shop.log, label="clicked").score(shop.new)
    assert fts.Reranker.load("model", index).score(shop.new).tolist() == pytest.approx(expected.tolist(), abs=1e-5)


def test_an_empty_stored_cell_is_a_missing_prior_and_a_word_is_an_error(run):
    Path("docs.csv").write_text("docno,title,stars,age\na,oak, 4.5,1\nb,oak,,old\n")
    run("index docs.csv --fields title --store all --out index")
    bm25, pairs = fts.BM25F(fts.Index.load("index")), pd.DataFrame({"query": "oak", "docno": ["a", "b"]})
    assert fts.features(pairs, bm25, priors="stars").stars.fillna(-1).tolist() == [4.5, -1]
    with pytest.raises(ValueError, match="row b: the age 'old' is not a number"):
        fts.features(pairs, bm25, priors="age")
    assert "nan in row 'b'" in run("search index -t oak --boost stars", 1).stderr
