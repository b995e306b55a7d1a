import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fts_batch as fts


def polars(frame):
    return pl.DataFrame(frame.to_dict("list"))


KINDS = {
    "polars": (polars, pl.DataFrame, pl.Series),
    "categorical": (lambda frame: polars(frame).cast({pl.String: pl.Categorical}), pl.DataFrame, pl.Series),
    "arrow": (lambda frame: pa.table(frame.to_dict("list")), pa.Table, pa.ChunkedArray),
    "duckdb": (lambda frame: duckdb.from_arrow(pa.table(frame.to_dict("list"))), pa.Table, pa.ChunkedArray),
    "stream": (lambda frame: pa.table(frame.to_dict("list")).to_reader(7), pa.Table, pa.ChunkedArray),
}


@pytest.fixture(scope="module")
def pairs(bm25, queries, docs):
    return bm25.search(queries, 5).drop(columns="score").merge(queries).merge(docs)


CALLS = {
    "score": lambda bm25, table: bm25.score(table),
    "score and keep": lambda bm25, table: bm25.score(table, keep=True),
    "rm3": lambda bm25, table: fts.RM3(bm25).score(table),
    "score_texts": lambda bm25, table: bm25.score_texts(table),
    "score_frame": lambda bm25, table: fts.score_frame(table, ["title", "body"], id_column="docno"),
    "explain": lambda bm25, table: bm25.explain(table),
    "correct": lambda bm25, table: fts.Speller(bm25.index).correct(table),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("call", CALLS)
def test_a_table_comes_back_as_its_own_kind_with_pandass_values(bm25, pairs, kind, call):
    (convert, table_type, column_type), expected = KINDS[kind], CALLS[call](bm25, pairs)
    result = CALLS[call](bm25, convert(pairs))
    if isinstance(expected, pd.Series):
        assert isinstance(result, column_type)
        assert pa.chunked_array(result).to_pylist() == expected.tolist()
    else:
        assert isinstance(result, table_type)
        assert pa.table(result).to_pydict() == expected.to_dict("list")


@pytest.mark.parametrize("kind", KINDS)
def test_building_and_searching(bm25, docs, queries, kind):
    convert, table_type, _ = KINDS[kind]
    parts = (convert(part) for part in (docs[:9], docs[9:300]))
    index = fts.Index.build(parts, ["title", "body"], id_column="docno", store="title").add(convert(docs[300:]))
    boost, banned = docs[["docno"]].assign(boost=np.arange(400.0)), bm25.search(queries, 2)
    scorer = fts.BM25F(index, boost=convert(boost), **bm25.params)
    run = scorer.search(convert(queries), exclude=convert(banned), fetch="title", keep=True)
    expected = fts.BM25F(bm25.index, boost=boost.set_index("docno").boost, **bm25.params)
    expected = expected.search(queries, exclude=banned).merge(docs[["docno", "title"]], how="left").merge(queries)
    assert isinstance(run, table_type)
    assert pa.table(run).to_pydict() == expected.to_dict("list")


def test_a_column_comes_back_as_its_own_kind_too(bm25):
    assert bm25.search(pl.Series(["w5"]), include=pl.Series(["d1", "d2"])).schema["docno"] == pl.String
    assert bm25.search(pa.array(["zzz"])).column_names == ["qid", "docno", "score", "rank"]
    assert len(bm25.index.drop(pa.array(["d1"]))) == 399
    assert fts.Analyzer(stopwords=pa.array(["a"])).tokenize("a b") == ["b"]


def test_missing_values_and_big_integers_cross_unharmed():
    docs = pl.DataFrame({"id": [2**53, 2**53 + 1], "text": [None, "oak"]})
    pairs = pl.DataFrame({"id": [2**53 + 1, None], "query": ["oak", None], "rate": [float("nan"), None]})
    scored = fts.BM25F(fts.Index.build(docs, "text", id_column="id")).score(pairs, missing="nan", keep=True)
    assert scored.drop("score").equals(pairs)
    assert np.sign(scored["score"].fill_nan(-1)).to_list() == [1, -1]


def test_bad_tables_get_a_message_with_the_remedy(bm25, pairs):
    with pytest.raises(TypeError, match=r"\.collect\(\)"):
        bm25.score(polars(pairs).lazy())
    with pytest.raises(ValueError, match=r"no column 'query'.*query="):
        bm25.score(polars(pairs).drop("query"))
    with pytest.raises(ValueError, match="'nope' in row 0"):
        bm25.score(polars(pairs.assign(docno="nope")))
    with pytest.raises(ValueError, match=r"column 'score'.*Rename"):
        bm25.score(polars(pairs.assign(score=1)), keep=True)
    with pytest.raises(ValueError, match="2 columns named 'query'"):
        bm25.score(pa.table([["a"], ["b"], ["d1"]], ["query", "query", "docno"]))
