import io
from pathlib import Path

import pandas as pd
import pytest

import fts_batch as fts

WORKERS = ["", pytest.param("--workers 1", marks=pytest.mark.slow)]


def table(result):
    return pd.read_csv(io.StringIO(result.stdout), dtype={"qid": str, "docno": str})


def test_the_manuals_recipe_gives_what_python_does(shop, recipe):
    recipe("command-line.md", "Phrases, highlights and passages")
    assert pd.read_csv("marked.csv").highlight.tolist() == list(
        fts.highlight(shop.log, shop.index, "body", tags=("<em>", "</em>"))
    )
    bm25 = fts.BM25F(fts.Index.load("whole"))
    expected = fts.features(shop.log, bm25, positional=True).body_first_match
    assert pd.read_csv("features.csv").body_first_match.tolist() == pytest.approx(expected.tolist(), nan_ok=True)


@pytest.mark.parametrize("workers", WORKERS)
def test_phrases_and_proximity(run, shop, workers):
    run(f"index docs.csv --fields title,body --positions --out index {workers}")
    assert ["positions", "yes"] in [line.split() for line in run("info index").stdout.splitlines()]
    options = "--phrases whole --slop 1 --model proximity --ordered 2 --unordered 1 --window 3 --k1 1"
    found = table(run(f"search index --text 'oak elm' -k 40 {options} {workers}"))
    bm25 = fts.BM25F(fts.Index.build(shop.docs, ["title", "body"], id_column="docno", positions=True), k1=1)
    expected = fts.Proximity(bm25, ordered=2, unordered=1, window=3).search("oak elm", 40, phrases="whole", slop=1)
    assert len(found) > 1
    assert dict(zip(found.docno, found.score, strict=True)) == pytest.approx(
        expected.set_index("docno").score.to_dict()
    )


@pytest.mark.parametrize("workers", WORKERS)
def test_documents_are_shown_by_their_best_passage(run, shop, workers):
    run("passages docs.csv --field Body --words 4 --overlap 1 --out cut.parquet")
    cut = fts.passages(shop.docs, "body", words=4, overlap=1)
    assert pd.read_parquet("cut.parquet").iloc[:, :4].to_numpy().tolist() == cut.iloc[:, :4].to_numpy().tolist()
    run("index cut.parquet --fields body --store body --out index")
    found = table(
        run(f"search index queries.csv -k 3 --best-passage --highlight body --words 2 --fetch body {workers}")
    )
    index = fts.Index.load("index")
    hits = fts.BM25F(index).search(shop.queries, 30, fetch="body", keep="query")
    expected = fts.best_passage(hits.assign(highlight=fts.highlight(hits, index, "body", words=2)), k=3)
    names = ["qid", "docno", "rank", "body", "highlight"]
    assert found[names].to_numpy().tolist() == expected[names].to_numpy().tolist()
    assert table(run(f"search index --text nothing --best-passage --highlight body {workers}")).empty


def test_weighted_terms_are_highlighted(run, shop):
    run("index docs.csv --fields title --store title --out index")
    Path("terms.csv").write_text("qid,term,weight\n1,oak,2\n")
    assert table(run("search index terms.csv -k 1 --highlight title --words 1")).highlight.tolist() == ["<b>oak</b>"]


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("search index -t oak --phrases whole", 1, "--positions"),
        ("search index -t oak --model proximity", 1, "--positions"),
        ("index docs.csv --fields body --model proximity --out other", 1, "--positions"),
        ("features index log.csv --positional", 1, "--positions"),
        ("search index -t oak --highlight body", 1, "--store"),
        ("search index -t oak --best-passage", 1, "not the id of a passage"),
        ("search index -t oak --slop 1", 2, "without --phrases"),
        ("search index -t oak --window 3", 2, "does not apply to BM25F"),
        ("passages log.csv --field query", 1, "'docno' has duplicate ids"),
    ],
)
def test_errors_give_the_remedy(run, shop, line, code, message):
    run("index docs.csv --fields body --out index")
    assert message in run(line, code).stderr


def test_an_index_that_holds_no_passages_is_blamed_and_not_the_queries(run, shop):
    shop.index.save("whole")
    assert run("search whole queries.csv --best-passage", 1).stderr.startswith("Error: whole: ")


def test_one_corrected_query_is_one_row(run, shop):
    shop.index.save("whole")
    assert run("search whole -t oakk --spell").stderr.endswith("Spelling changed 1 row.\n")
