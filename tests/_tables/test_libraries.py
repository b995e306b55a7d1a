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
    if kind == "duckdb" and call == "correct":
        expected = expected.rename("corrected_query")
    if kind == "duckdb" and expected.index.equals(pairs.index) and "query" not in pd.DataFrame(expected):
        expected = pd.concat([pairs, expected], axis=1)  # A relation's rows come back with their values.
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


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([b"\xff", b"longer than a view holds", None], pa.binary_view()),
        ([{"a": "x", "b": 1}, None, {"a": None, "b": 2}], pa.struct({"a": pa.string_view(), "b": pa.int64()})),
        ([[{"a": b"x"}], [], None], pa.large_list(pa.struct({"a": pa.binary_view()}))),
        ([[("a", "x")], None, [("b", None), ("c", "y")]], pa.map_(pa.string(), pa.string_view())),
    ],
)
def test_views_at_any_depth_are_stored_and_kept(values, kind, tmp_path):
    docs = pa.table({"docno": [0, 1, 2], "text": ["oak", "elm", "ash"], "extra": pa.array(values, kind)})
    fts.Index.build(docs, ["text"], id_column="docno", store=["extra"]).save(tmp_path)
    queries = docs.rename_columns(["qid", "query", "own"])[1:]
    run = fts.BM25F(fts.Index.load(tmp_path)).search(queries, fetch="extra", keep="own")
    assert run["extra"].to_pylist() == run["own"].to_pylist() == values[1:]


def test_a_model_with_stop_words_in_arrow_is_saved(tmp_path):
    index = fts.Index.build(pd.DataFrame({"text": ["the red oak", "the elm"]}), ["text"])
    fts.PLSA(1, stopwords=pa.array(["the", "red"])).fit(index).save(tmp_path)
    assert fts.PLSA.load(tmp_path).stopwords == ["red", "the"]


def test_a_warning_names_the_callers_line_through_the_conversion(bm25):
    with pytest.warns(UserWarning, match="excludes nothing") as caught:
        bm25.search("w1", exclude=pl.Series(["unknown"]))
    assert caught[0].filename == __file__


def test_within_takes_periods_of_the_same_length():
    months = pd.PeriodIndex(["2024-01", "2024-02", None, "2024-02"], freq="M")
    bm25 = fts.BM25F(fts.Index.build(pd.DataFrame({"text": "oak", "month": months}), ["text"], store="month"))
    queries = pd.DataFrame({"qid": [0, 1], "query": "oak", "month": months[1:3]})
    assert bm25.search(queries, within="month")[["qid", "docno"]].to_numpy().tolist() == [[0, 1], [0, 3]]
    with pytest.raises(TypeError, match="cannot match"):
        bm25.search(queries.assign(month=pd.PeriodIndex.from_ordinals(months.asi8[:2], freq="D")), within="month")


def test_a_relation_in_no_fixed_order_gives_its_rows_with_their_values(bm25, pairs):
    relation = duckdb.from_arrow(pa.table(pairs[["query", "docno"]].to_dict("list"))).order("random()")
    scored, described = bm25.score(relation).to_pandas(), fts.features(relation, bm25).to_pandas()
    assert scored.score.tolist() == bm25.score(scored[["query", "docno"]]).tolist()
    assert described.bm25f.tolist() == bm25.score(described).tolist()
    with pytest.raises(ValueError, match="'score' already"):
        bm25.score(relation.select("*, 1 AS score"))
    with pytest.raises(TypeError, match="no fixed order"):
        fts.match(relation, relation, "query")


@pytest.mark.parametrize("convert", [pd.DataFrame, pa.table, pl.DataFrame])
def test_the_rows_of_an_explanation_share_one_copy_of_a_long_query(bm25, convert):
    query = " ".join(f"w{n}" for n in range(30_000))
    parts = bm25.explain(convert({"query": [query] * 20, "docno": bm25.index.ids[:20].tolist()}))
    assert len(parts) > 100
    if convert is pd.DataFrame:
        assert len(set(map(id, parts["query"].to_numpy()))) <= 20
        assert parts["query"].iloc[-1] == query
    else:
        assert pa.table(parts).column("query").get_total_buffer_size() < 30 * len(query)
        assert pa.table(parts).column("query")[-1].as_py() == query
