"""Boolean trees, against SQLite's FTS5 and against counts of words."""

import math
import sqlite3

import pandas as pd
import pytest
from corpora import random_docs, scorer_of
from effort import examples
from engines import tiny
from hypothesis import given, settings
from hypothesis import strategies as st

import fts_batch as fts

DOCS = random_docs(150, n_words=30).assign(docno=range(150))
INDEX = fts.Index.build(DOCS, ["title", "body"], positions=True)


@pytest.fixture(scope="module")
def fts5():
    database = sqlite3.connect(":memory:")
    database.execute("CREATE VIRTUAL TABLE docs USING fts5(title, body)")
    database.executemany(
        "INSERT INTO docs(rowid, title, body) VALUES (?, ?, ?)", DOCS[["docno", "title", "body"]].to_numpy().tolist()
    )
    yield lambda query: sorted(row for (row,) in database.execute("SELECT rowid FROM docs(?)", [query]))
    database.close()


words = st.sampled_from(["w0", "w1", "w2", "w3", "w7", "w12", "w29", "absent"])
atoms = st.one_of(
    words,
    words.map("{}*".format),
    st.tuples(words, words, st.sampled_from(["", "*"])).map(lambda parts: '"{} {}"{}'.format(*parts)),
)
fields = st.sampled_from(["", "", "title:", "body:"])


def joined(parts):
    operators = st.sampled_from([" AND ", " OR ", " NOT "])
    chains = st.tuples(parts, st.lists(st.tuples(operators, parts).map("".join), min_size=1, max_size=2).map("".join))
    return chains.map("".join) | chains.map(lambda pair: "({}{})".format(*pair))


without_fields = st.recursive(atoms, joined, max_leaves=4)
operands = st.tuples(fields, atoms | without_fields.map("({})".format)).map("".join)
queries = st.recursive(operands, joined, max_leaves=5).filter(lambda text: text.count("(") <= 8)


@settings(max_examples=examples(200))
@given(st.lists(queries, min_size=1, max_size=5), st.sampled_from([16, 200]), st.booleans())
def test_the_same_documents_are_found_as_by_fts5(fts5, texts, block, keeps_weights):
    pairs = pd.DataFrame({"qid": range(len(texts)), "query": texts}).merge(DOCS[["docno"]], how="cross")
    with tiny(block, keeps_weights):
        bm25 = fts.BM25F(INDEX)
        run, best = bm25.search(texts, 999, syntax=True), bm25.search(texts, 3, syntax=True)
        counts = bm25.count(texts, syntax=True)
        scored = pairs[bm25.score(pairs, syntax=True) > 0]
    for qid, text in enumerate(texts):
        expected = fts5(text)
        assert sorted(run.docno[run.qid == qid]) == scored.docno[scored.qid == qid].tolist() == expected, text
        assert counts.hits[qid] == len(expected)
    pd.testing.assert_frame_equal(best, run[run["rank"] <= 3].reset_index(drop=True))


@given(
    st.lists(
        st.lists(operands.filter(lambda text: "(" not in text), min_size=1, max_size=3).map(" ".join),
        min_size=1,
        max_size=3,
    )
)
def test_with_all_words_required_a_sequence_is_fts5s_implicit_and(fts5, sequences):
    text = " OR ".join(map("({})".format, sequences))
    assert sorted(fts.BM25F(INDEX).search(text, 999, syntax=True, min_match="all").docno) == fts5(text)


@pytest.mark.parametrize(("share", "n_words"), [(0.75, 4), (0.75, 3), (0.28, 25), (0.01, 2), (1.0, 3)])
def test_a_share_asks_for_at_least_that_share_of_the_words(share, n_words):
    all_words = [f"w{number}" for number in range(n_words)]
    bm25 = scorer_of(*(" ".join(all_words[:n_held]) for n_held in range(n_words + 1)))
    needed = math.ceil(round(share * 100) * n_words / 100)
    assert sorted(bm25.search(" ".join(all_words), 99, min_match=share).docno) == list(range(needed, n_words + 1))


@pytest.mark.parametrize("share", [0.0, 1.5, -0.5, float("nan")])
def test_a_share_outside_its_range_is_refused(share):
    with pytest.raises(ValueError, match="min_match must be"):
        scorer_of("oak").search("oak", min_match=share)


SHOP = pd.DataFrame(
    {
        "title": ["laptop", "laptop pro", "laptop", "monitor", "laptop bag"],
        "brand": ["Acer", "Hewlett  Packard", "ACER ", "Acer", None],
        "price": [400.0, 10.5, 400.0, 99.0, None],
        "tags": [["new", "sale"], [], ["sale"], None, ["New"]],
        "added": pd.to_datetime(["2025-03-31"] * 2 + ["2025-04-01"] * 3),
    }
)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("laptop -brand:acer", [1, 4]),
        ("laptop Brand:acer", [0, 2]),
        ('laptop brand:"hewlett packard"', [1]),
        ("laptop brand:hewlett", []),
        ("laptop brand:(hew* dell)", [1]),
        ("laptop price:400 -tags:new", [2]),
        ("laptop price:10.50", [1]),
        ("laptop added:2025-03-31", [0, 1]),
        ("brand:acer", [0, 2, 3]),
        ("brand:acer NOT monitor", [0, 2]),
        ("bag OR brand:acer", [4, 0, 2, 3]),
        ("+laptop +tags:sale", [0, 2]),
        ("-brand:acer", []),
        ("tags:sale OR NOT bag", [0, 2]),
    ],
)
def test_a_stored_column_is_matched_by_its_whole_value(query, expected):
    bm25 = fts.BM25F(fts.Index.build(SHOP, "title", store=True))
    assert bm25.search(["laptop", query], syntax=True).query("qid == 1").docno.tolist() == expected
    assert bm25.search(query, 2, syntax=True, include=SHOP.assign(qid=0, docno=range(5))).docno.tolist() == expected[:2]
    assert bm25.count(query, syntax=True).hits.item() == len(expected)
    scores = bm25.score(pd.DataFrame({"query": query, "docno": range(5)}), syntax=True)
    assert scores[expected].notna().all()


def test_a_stored_value_rules_pairs_out_and_adds_to_no_score():
    bm25 = fts.BM25F(fts.Index.build(SHOP.assign(title=SHOP.title + " acer"), "title", store=True))
    pairs = pd.DataFrame({"query": "laptop", "docno": [0, 1]})
    scores = bm25.score(pairs.assign(query="laptop brand:acer"), syntax=True)
    assert scores[0] == bm25.score(pairs)[0]
    assert pd.isna(scores[1])


@pytest.mark.parametrize("zone", [None, "America/New_York"])
def test_a_stored_date_with_no_time_is_the_whole_day(zone):
    times = pd.to_datetime(["2025-03-31 00:00", "2025-03-31 23:30", "2025-04-01 00:00"]).tz_localize(zone)
    bm25 = fts.BM25F(fts.Index.build(pd.DataFrame({"title": "oak", "added": times}), "title", store=True))
    assert bm25.search("oak added:2025-03-31", syntax=True).docno.tolist() == [0, 1]
