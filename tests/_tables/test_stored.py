"""A column that is only carried comes out as it went in."""

import datetime
import decimal
import json
import math
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fts_batch as fts
from fts_batch.io import write_batches

FLOATS = st.sampled_from([1.5, -0.0, math.nan, math.inf])
TYPES = [
    (pa.float64(), FLOATS),
    (pa.float32(), FLOATS),
    (pa.int64(), st.sampled_from([2**62 + 1, -1])),
    (pa.bool_(), st.booleans()),
    (pa.decimal128(9, 2), st.just(decimal.Decimal("12.30"))),
    (pa.date32(), st.dates()),
    (pa.timestamp("us", "UTC"), st.just(datetime.datetime(2999, 1, 2, 3, tzinfo=datetime.UTC))),
    (pa.large_binary(), st.binary(max_size=2)),
    (pa.large_list(pa.float64()), st.lists(st.none() | FLOATS, max_size=2)),
    (pa.struct({"x": pa.float64(), "y": pa.large_string()}), st.fixed_dictionaries({"x": FLOATS, "y": st.just("a")})),
]
columns = st.sampled_from(TYPES).flatmap(
    lambda drawn: st.lists(st.none() | drawn[1], min_size=3, max_size=3).map(lambda cells: pa.array(cells, drawn[0]))
)
LIBRARIES = {"arrow": lambda table: table, "polars": pl.from_arrow}


def listed(table, name):
    return repr(pa.table(table)[name].to_pylist())


@pytest.mark.parametrize("made", LIBRARIES.values(), ids=LIBRARIES)
@given(columns)
def test_stored_and_kept_columns_come_out_the_same(made, values):
    rows = made(pa.table({"docno": [0, 1, 2], "qid": [0, 1, 2], "query": ["a", "b", "c"], "value": values}))
    bm25 = fts.BM25F(fts.Index.build(rows, "query", id_column="docno", store="value"))
    for result in (bm25.search(rows, fetch="value"), bm25.search(rows, keep="value"), bm25.score(rows, keep=True)):
        assert listed(result, "value") == listed(rows, "value")


def test_polars_gets_back_the_types_that_arrow_lacks(bm25):
    things = pl.Series("thing", [{"a"}, print], pl.Object)
    sizes = pl.Series("size", ["big", None], pl.Enum(["small", "big"]))
    rows = pl.DataFrame({"qid": [1, 2], "query": ["w1", "w2"], "docno": "d1"}).with_columns(things, sizes)
    rows = rows.with_columns(pl.Series("huge", [2**100, 1], pl.Int128))
    kept = ["thing", "size", "huge"]
    for result in (bm25.score(rows, keep=True), bm25.search(rows, 1, keep=kept)):
        assert result[kept].schema == rows[kept].schema
        assert [result[name].to_list() for name in kept] == [rows[name].to_list() for name in kept]
    with pytest.raises(TypeError, match="'huge'"):
        fts.Index.build(rows, "query", store="huge")


def test_decimals_are_numbers():
    docs = pd.DataFrame({"text": "oak", "price": [decimal.Decimal("0.5"), decimal.Decimal(2)]})
    index = fts.Index.build(docs, "text", store=True)
    plain = fts.BM25F(index).search("oak").score[0]
    for boost in ("price", docs.price):
        assert fts.BM25F(index, boost=boost).search("oak").score.tolist() == [2 * plain, plain / 2]


@pytest.mark.parametrize(("stored", "asked"), [("float32", "float64"), ("float64", "float32")])
def test_within_meets_equal_floats(stored, asked):
    docs = pd.DataFrame({"text": "oak", "size": pd.array([0.1, -0.0, 0.0, 0.2], stored)})
    queries = pd.DataFrame({"qid": [0, 1], "query": "oak", "size": pd.array([0.1, 0.0], asked)})
    run = fts.BM25F(fts.Index.build(docs, "text", store=True)).search(queries, within="size")
    assert run[["qid", "docno"]].to_numpy().tolist() == [[0, 0], [1, 1], [1, 2]]


def test_uuids_are_ids_as_text():
    ids = [uuid.UUID(int=n * 7**44) for n in range(4)]
    rows = pa.table({"docno": pa.array([each.bytes for each in ids], pa.uuid()), "query": ["a", "b", "c", "d"]})[1:]
    bm25 = fts.BM25F(fts.Index.build(rows, "query", id_column="docno"))
    assert bm25.search("c").docno.tolist() == [str(ids[2])]
    assert min(bm25.score(rows).to_pylist()) > 0


def test_json_has_null_for_what_is_not_finite(tmp_path):
    table = pa.table({"x": [math.nan, 1.5], "deep": [[{"y": -math.inf}], None], "text": ["NaN", "Infinity"]})
    write_batches([table], tmp_path / "out.json", "json")
    rows = json.loads((tmp_path / "out.json").read_text(), parse_constant=pytest.fail)
    assert rows == [{"x": None, "deep": [{"y": None}], "text": "NaN"}, {"x": 1.5, "deep": None, "text": "Infinity"}]


def test_feather_takes_lists_of_categories_in_several_batches(tmp_path):
    tags = [pa.ListArray.from_arrays([0, 1], pa.array([tag]).dictionary_encode()) for tag in "ab"]
    write_batches([pa.table({"tags": part}) for part in tags], tmp_path / "out.feather", "feather")
    assert pyarrow.feather.read_table(tmp_path / "out.feather")["tags"].to_pylist() == [["a"], ["b"]]


def test_binned_numbers_can_be_stored():
    docs = pd.DataFrame({"text": ["oak", "oak elm"], "band": pd.cut([1, 7], [0, 5, 10])})
    run = fts.BM25F(fts.Index.build(docs, "text", store="band")).search("oak", fetch="band")
    assert run.band.tolist() == [pd.Interval(0, 5), pd.Interval(5, 10)]


@pytest.mark.skipif(not hasattr(pl, "Int128"), reason="An older Polars")
def test_a_type_that_arrow_lacks_is_carried_inside_lists(bm25, docs):
    pairs = pl.DataFrame(
        {"query": "w1", "docno": docs.docno[0], "wide": pl.Series([[2**100]], dtype=pl.List(pl.Int128))}
    )
    assert bm25.score(pairs, keep=True)["wide"].to_list() == [[2**100]]


TIMES = ["2025-03-30 23:59:59", "2025-03-31", "2025-03-31 14:00", "2025-03-31 23:59:59.999999999", "2025-04-01"]
DAY = datetime.date(2025, 3, 31)


def dated(times):
    return fts.BM25F(fts.Index.build(pd.DataFrame({"text": "oak", "at": times}), "text", store="at"))


@pytest.mark.parametrize("zone", ["text", None, "UTC", "America/New_York", "+05:30"])
@pytest.mark.parametrize("day", ["2025-03-31", " 2025/3/31", DAY, np.datetime64("2025-03-31")], ids=repr)
def test_a_date_with_no_time_is_the_whole_day(zone, day):
    bm25 = dated(TIMES if zone == "text" else pd.to_datetime(TIMES, format="ISO8601").tz_localize(zone))
    assert bm25.search("oak", between={"at": (None, day)}).docno.tolist() == [0, 1, 2, 3]
    assert bm25.search("oak", between={"at": (day, day)}).docno.tolist() == [1, 2, 3]
    queries = pd.DataFrame({"qid": [0, 1], "query": "oak", "day": pd.Series([day, None], dtype=object)})
    assert bm25.count(queries, between={"at": ("day", "day")}).hits.tolist() == [3, 5]
    assert bm25.count("oak", between={"at": (datetime.date.min, datetime.date.max)}).hits.tolist() == [5]


@pytest.mark.parametrize("made", LIBRARIES.values(), ids=LIBRARIES)
def test_a_typed_column_of_dates_is_whole_days(made):
    queries = made(pa.table({"qid": [0], "query": ["oak"], "day": [DAY]}))
    assert listed(dated(TIMES).count(queries, between={"at": (None, "day")}), "hits") == "[4]"


@pytest.mark.parametrize(
    "midnight", ["2025-03-31 00:00", datetime.datetime(2025, 3, 31), np.datetime64("2025-03-31T00")], ids=repr
)
def test_midnight_stays_midnight_beside_whole_days(midnight):
    assert dated(TIMES).search("oak", between={"at": (None, midnight)}).docno.tolist() == [0, 1]
    if not isinstance(midnight, np.datetime64):
        for ends, expected in (([DAY, midnight], [4, 2]), ([midnight, DAY], [2, 4])):
            queries = pd.DataFrame({"qid": [0, 1], "query": "oak", "end": pd.Series(ends, dtype=object)})
            assert dated(TIMES).count(queries, between={"at": (None, "end")}).hits.tolist() == expected


def test_days_go_with_times_that_have_a_zone():
    bm25 = dated(pd.to_datetime(TIMES, format="ISO8601").tz_localize("America/New_York"))
    queries = pd.DataFrame({"qid": range(3), "query": "oak", "end": ["2025-03-31", "2025-03-31T04:00Z", ""]})
    assert bm25.count(queries, between={"at": (None, "end")}).hits.tolist() == [4, 2, 5]
    assert bm25.search("oak", between={"at": ("2025-04-01T01:00Z", DAY)}).docno.tolist() == [3]
    with pytest.raises(ValueError, match="ends below its start"):
        bm25.search("oak", between={"at": ("2025-04-01", DAY)})


def test_a_day_is_as_long_as_the_clocks_make_it():
    # In Havana, 9 March 2025 had no midnight, and 2 November had two.
    bm25 = dated(pd.date_range("2025-03-01", "2025-12-01", freq="h", tz="America/Havana"))
    queries = pd.DataFrame(
        {"qid": range(4), "query": "oak", "day": ["2025-03-08", "2025-03-09", "2025-11-01", "2025-11-02"]}
    )
    assert bm25.count(queries, between={"at": ("day", "day")}).hits.tolist() == [24, 23, 24, 25]


def test_blank_values_are_missing():
    brands = ["", "", " ", " ", "\t\N{NO-BREAK SPACE}", None, "acme", "acme"]
    docs = pd.DataFrame({"text": "oak", "brand": brands, "size": 1})
    bm25 = fts.BM25F(fts.Index.build(docs, "text", store=True))
    queries = pd.DataFrame({"qid": range(3), "query": "oak", "brand": ["", " ", "acme"], "size": " "})
    assert bm25.count(queries, within="brand").hits.tolist() == [0, 0, 2]
    with pytest.warns(UserWarning, match="within leaves nothing"):
        assert bm25.search(queries, within="size").empty
    run = bm25.search("oak", collapse="brand", fetch="brand")
    assert run.docno.tolist() == [0, 1, 2, 3, 4, 5, 6]
    assert run.brand[:5].tolist() == brands[:5]
    facets = bm25.count("oak", by="brand")
    assert facets.fillna({"brand": "missing"})[["brand", "hits"]].to_numpy().tolist() == [["missing", 6], ["acme", 2]]
    in_arrow = bm25.count(pa.table({"qid": [0], "query": ["oak"]}), by="brand", include=[0, 1, 6])
    assert in_arrow["brand"].to_pylist() == [None, "acme"]
    names = docs.assign(text="oak table")
    assert fts.match(names, names, "text", within="brand").left.tolist() == [6, 7]
