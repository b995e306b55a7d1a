import io
from pathlib import Path

import pandas as pd
import pytest

PRODUCTS = """docno,title,brand,price,added
a,Acer laptop,Acer,400,2024-01-05
b,Acer notebook pro,Acer,900,2024-03-01
c,Dell laptop refurbished,Dell,250,2023-11-20
d,Dell notebook,Dell,NA,2024-02-01
e,Sony télévision,,700,2024-02-02
"""


@pytest.fixture
def table(run):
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
def test_search_and_count_take_operators_ranges_and_groups(table, options, found):
    hits = table(f"search shop queries.csv {options}")
    assert "".join(sorted(hits.docno)) == found
    assert table(f"count shop queries.csv {options}").hits.tolist() == [(hits.qid == qid).sum() for qid in (1, 2, 3)]


def test_facets_have_a_row_for_each_value(table):
    facets = table("count shop queries.csv --syntax --by brand")
    assert facets.to_numpy().tolist() == [[1, "Acer", 2], [1, "Dell", 1], [2, "", 1]]


def test_pairs_and_highlights_take_operators(table):
    Path("pairs.csv").write_text("query,docno\nlapt* -refurbished,a\nlapt* -refurbished,c\ntv,e\n")
    assert (table("score shop pairs.csv --syntax").score == "").tolist() == [False, True, False]
    spans = table("highlight shop pairs.csv --field title --syntax --spans")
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
def test_a_mistake_is_named(table, run, line, code, message):
    assert message in run(line, code).stderr


@pytest.mark.slow
def test_workers_give_the_same_counts(table):
    line = "count shop queries.csv --syntax --between price=..budget --by brand"
    assert table(f"{line} --workers 1").equals(table(line))
