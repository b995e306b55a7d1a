"""``score``, ``search``, ``count`` and ``highlight``."""

import io
from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import fts_batch as fts
from fts_batch.cli._retrieval import _parse_min_match

# Stored columns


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
    monkeypatch.setattr("fts_batch.cli._retrieval._QUERIES_PER_BATCH", 1)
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


# Operators, ranges and groups


PRODUCTS = """docno,title,brand,price,added
a,Acer laptop,Acer,400,2024-01-05
b,Acer notebook pro,Acer,900,2024-03-01
c,Dell laptop refurbished,Dell,250,2023-11-20
d,Dell notebook,Dell,NA,2024-02-01
e,Sony télévision,,700,2024-02-02
"""


@pytest.fixture
def products(run):
    Path("products.csv").write_text(PRODUCTS, "utf-8")
    Path("synonyms.txt").write_text("# Solr's format\nlaptop, notebook\ntv, television\n")
    Path("queries.csv").write_text("qid,query,Budget\n1,laptop -refurbished,500\n2,tv,\n3,sofa,100\n")
    run("index products.csv --fields title --store all --synonyms synonyms.txt --out shop")
    Path("synonyms.txt").unlink()
    return lambda line: pd.read_csv(io.StringIO(run(line).stdout), keep_default_na=False)


@pytest.mark.parametrize(
    ("options", "found"),
    [
        ("", "abcde"),
        ("--syntax", "abde"),
        ("--syntax --between price=..budget", "ae"),
        ("--between price=300..900 --between added=2024-02-01..", "be"),
        ("--syntax --collapse brand", "ade"),
        ("--collapse BRAND=2 --model tfidf", "abcde"),
    ],
)
def test_search_and_count_take_operators_ranges_and_groups(products, options, found):
    hits = products(f"search shop queries.csv {options}")
    assert "".join(sorted(hits.docno)) == found
    assert products(f"count shop queries.csv {options}").hits.tolist() == [(hits.qid == qid).sum() for qid in (1, 2, 3)]


def test_facets_have_a_row_for_each_value(products):
    facets = products("count shop queries.csv --syntax --by brand")
    assert facets.to_numpy().tolist() == [[1, "Acer", 2], [1, "Dell", 1], [2, "", 1]]


def test_pairs_and_highlights_take_operators(products):
    Path("pairs.csv").write_text("query,docno\nlapt* -refurbished,a\nlapt* -refurbished,c\ntv,e\n")
    assert (products("score shop pairs.csv --syntax").score == "").tolist() == [False, True, False]
    spans = products("highlight shop pairs.csv --field title --syntax --spans")
    assert spans[["start", "end", "match"]].to_numpy().tolist() == [[5, 11, "laptop"]] * 2 + [[5, 15, "télévision"]]


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("search shop queries.csv --between brand=1..2", 1, "'Acer'"),
        ("search shop queries.csv --between price=..cost", 1, "'cost'"),
        ("search shop queries.csv --between price=5", 2, "price=10..50"),
        ("search shop queries.csv --collapse brand=0", 2, "brand=2"),
        ("count shop queries.csv --by brand --by price", 2, "expected it once"),
        ("count shop queries.csv --by colour", 1, "colour"),
        ("search shop -t laptop --syntax --spell", 2, "--syntax"),
        ("index products.csv --fields title --synonyms synonyms.txt --out other", 1, "synonyms.txt"),
        ("duplicates products.csv --on title --synonyms queries.csv", 1, "ngrams"),
    ],
)
def test_a_mistake_is_named(products, run, line, code, message):
    assert message in run(line, code).stderr


@pytest.mark.slow
def test_workers_give_the_same_counts(products):
    line = "count shop queries.csv --syntax --between price=..budget --by brand"
    assert products(f"{line} --workers 1").equals(products(line))


# Phrases, passages and highlights


WORKERS = ["", pytest.param("--workers 1", marks=pytest.mark.slow)]


def highlighted(result):
    return pd.read_csv(io.StringIO(result.stdout), dtype={"qid": str, "docno": str})


def test_the_manuals_recipe_gives_what_python_does(run, shop, recipe):
    recipe("command-line.md", "Phrases, highlights and passages")
    run("features whole log.csv --positional --out features.csv")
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
    found = highlighted(run(f"search index --text 'oak elm' -k 40 {options} {workers}"))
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
    found = highlighted(
        run(f"search index queries.csv -k 3 --best-passage --highlight body --words 2 --fetch body {workers}")
    )
    index = fts.Index.load("index")
    hits = fts.BM25F(index).search(shop.queries, 30, fetch="body", keep="query")
    expected = fts.best_passage(hits.assign(highlight=fts.highlight(hits, index, "body", words=2)), k=3)
    names = ["qid", "docno", "rank", "body", "highlight"]
    assert found[names].to_numpy().tolist() == expected[names].to_numpy().tolist()
    assert highlighted(run(f"search index --text nothing --best-passage --highlight body {workers}")).empty


def test_weighted_terms_are_highlighted(run, shop):
    run("index docs.csv --fields title --store title --out index")
    Path("terms.csv").write_text("qid,term,weight\n1,oak,2\n")
    assert highlighted(run("search index terms.csv -k 1 --highlight title --words 1")).highlight.tolist() == [
        "<b>oak</b>"
    ]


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


def test_one_long_document_leaves_room_for_the_others(run):
    texts = ["oak oak " * 400, "oak elm", "oak ash", "oak fir", "elm elm"]
    cut = fts.passages(pd.DataFrame({"docno": list("abcde"), "body": texts}), "body", words=2, overlap=0)
    fts.Index.build(cut, "body", id_column="docno", store="body").save("index")
    found = highlighted(run("search index -t oak -t elm -t oak -k 3 --best-passage --fetch body --keep query"))
    assert found.docno.tolist() == [*"abc", *"eb", *"abc"]
    assert found["rank"].tolist() == [1, 2, 3, 1, 2, 1, 2, 3]
    assert found.body[:3].str.strip().tolist() == ["oak oak", "oak elm", "oak ash"]


def test_a_range_keeps_its_last_day_whole(run):
    Path("docs.csv").write_text("docno,body,at\na,oak,2025-03-31 14:00\nb,oak,2025-04-01 00:00\n")
    Path("queries.csv").write_text("qid,query,end\n1,oak,2025-03-31\n2,oak,2025-03-31 00:00\n")
    pd.DataFrame({"qid": [1], "query": "oak", "end": pd.Timestamp("2025-03-31").date()}).to_parquet("days.parquet")
    run("index docs.csv --fields body --store at --out index")
    for line in (
        "-t oak --between at=..2025-03-31",
        "queries.csv --between at=..end",
        "days.parquet --between at=..end",
    ):
        assert highlighted(run(f"search index {line}")).docno.tolist() == ["a"]


@pytest.mark.parametrize(
    ("text", "expected"), [("2", 2), ("all", "all"), ("0.75", 0.75), ("75%", 0.75), ("7%", 0.07), ("1.0", 1.0)]
)
def test_min_match_is_a_number_or_a_share(text, expected):
    assert repr(_parse_min_match(None, None, text)) == repr(expected)


@pytest.mark.parametrize("text", ["1.5", "0%", "101%", "nan", "most"])
def test_a_bad_min_match_is_told_its_forms(run, text):
    assert "0.75 or 75%" in run(f"search index -t oak --min-match {text}", 2).stderr
