import pandas as pd
import polars as pl
import pytest
from effort import examples
from hypothesis import given, settings
from hypothesis import strategies as st

import fts_batch as fts

TEXTS = st.lists(st.sampled_from(["oak", "elm", "ash", "fir", "yew"]), max_size=4).map(" ".join)


def absent(scorer, query, docno=0, **options):
    parts = scorer.explain(pd.DataFrame({"query": [query], "docno": docno}), absent=True, **options)
    return parts.term[parts.tf == 0].dropna().tolist()


@settings(max_examples=examples(100))
@given(st.lists(st.tuples(TEXTS, TEXTS, TEXTS), min_size=1, max_size=4))
@pytest.mark.parametrize("make", [fts.BM25F, fts.QueryLikelihood, lambda index: fts.Hybrid([fts.BM25F(index)])])
def test_absent_terms_are_the_querys_less_the_documents(make, rows):
    table = pd.DataFrame(rows, columns=["query", "title", "body"]).assign(docno=range(len(rows)))
    scorer = make(fts.Index.build(table, ["title", "body"]))
    parts = scorer.explain(table, absent=True)
    is_absent = (parts.tf == 0) & parts.term.notna()
    expected = [
        (row, term)
        for row, (query, *texts) in enumerate(rows)
        for term in {*query.split()} - {*" ".join(texts).split()}
    ]
    assert sorted(parts.term[is_absent].items()) == sorted(expected)
    assert not parts.contribution[is_absent].any()
    assert parts.contribution[~is_absent].tolist() == scorer.explain(table).contribution.tolist()
    assert parts.index.is_monotonic_increasing


DOCS = pd.DataFrame({"title": ["sofa", "oak elm", "elm"], "body": ["red", "headset", "heading headset"]})


def test_the_rarest_absent_term_comes_first_with_its_idf():
    bm25 = fts.BM25F(fts.Index.build(DOCS, ["title", "body"]))
    assert absent(bm25, "elm sofa oak yew") == ["yew", "oak", "elm"]
    parts = bm25.explain(pl.DataFrame({"query": "elm", "docno": [0, 1]}), absent=True)
    assert parts["idf"][0] == pytest.approx(parts["idf"][1])
    assert parts["field"].to_list() == [None, "title"]


def test_synonyms_prefixes_and_unweighted_fields_count_as_they_do_in_a_score():
    index = fts.Index.build(DOCS, ["title", "body"], analyzer=fts.Analyzer(synonyms=[["couch", "sofa"]]))
    bm25 = fts.BM25F(index)
    assert absent(bm25, "couch red") == []
    assert absent(bm25, "couch", 1) == ["couch"]
    assert absent(bm25, "head* -fir", 0, syntax=True) == ["headset"]
    assert absent(bm25, "head*", 1, syntax=True) == []
    assert absent(bm25.replace(weights={"body": 0}), "couch red") == ["red"]
    assert absent(fts.RM3(bm25), "sofa yew", 2) == ["yew", "sofa"]
