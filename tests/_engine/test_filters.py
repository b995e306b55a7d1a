"""``between``, ``collapse`` and ``count``, against pandas."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from corpora import random_docs
from effort import examples
from engines import tiny
from hypothesis import given, settings
from hypothesis import strategies as st

import fts_batch as fts


@settings(max_examples=examples(80))
@given(
    st.integers(0, 9),
    st.sampled_from([3, 60]),
    st.sampled_from([1, 4, 500]),
    st.sampled_from([None, 1, 3]),
    st.sampled_from([16, 500]),
    st.lists(st.booleans(), min_size=5, max_size=5),
)
def test_the_engine_gives_what_pandas_makes_of_all_the_scores(seed, n_words, k, most, block, flags):
    keeps_weights, is_deep, has_range, is_within, is_likelihood = flags
    random, docs = np.random.default_rng(seed), random_docs(300, seed, n_words)
    docs["brand"] = pd.Series(random.zipf(1.6, 300) % 20).mask(random.random(300) < 0.05)
    docs = docs.assign(
        price=np.where(random.random(300) < 0.1, np.nan, random.integers(20, size=300)), shop=docs.index % 2
    )
    docs.loc[:99, ["title", "body", "brand"]] = "w1", "w2", 1  # A flood of ties in one brand.
    queries = pd.DataFrame(
        {"qid": range(5), "query": ["w1", "w2 w1", "w0 w40", "w50", "none"], "shop": [0, 1, 0, 1, 0]}
    )
    queries = queries.assign(low=[np.nan, 3, 18, 5, 0], high=[9, 3, np.nan, 2, 9])
    index = fts.Index.build(docs, ["title", "body"], id_column="docno", store=True)
    scorer = (fts.QueryLikelihood if is_likelihood else fts.BM25F)(index)
    hits = scorer.search(
        queries, 300, keep=["low", "high"], fetch=["price", "brand"], within="shop" if is_within else None
    )
    hits = hits[hits.price.between(hits.low.fillna(-1), hits.high.fillna(99))] if has_range else hits
    left = hits[hits.brand.isna() | (hits.groupby(["qid", "brand"]).cumcount() < (most or 300))]
    options = {"between": {"price": ("low", "high")} if has_range else None, "within": "shop" if is_within else None}
    with tiny(block, keeps_weights, is_deep):
        scorer, collapse = scorer.replace(), most and {"brand": most}
        run, totals = (
            scorer.search(queries, k, collapse=collapse, **options),
            scorer.count(queries, collapse=collapse, **options),
        )
        facets = scorer.count(queries, by="brand", **options)
    assert run.iloc[:, :3].to_numpy().tolist() == left.groupby("qid").head(k).iloc[:, :3].to_numpy().tolist()
    assert totals.to_dict("list") == {"qid": list(range(5)), "hits": np.bincount(left.qid, minlength=5).tolist()}
    expected = hits.groupby(["qid", "brand"], dropna=False).size().reset_index(name="hits")
    expected = expected.sort_values(["qid", "hits"], ascending=[True, False], kind="stable", ignore_index=True)
    pd.testing.assert_frame_equal(facets, expected, check_dtype=False)


@settings(max_examples=examples(40))
@given(st.integers(0, 9), st.sampled_from([70, 700, 1 << 16]), st.lists(st.booleans(), min_size=3, max_size=3))
def test_ranges_of_any_width_keep_what_pandas_keeps(seed, block, flags):
    keeps_weights, is_sorted, has_two = flags
    random, docs = np.random.default_rng(seed), random_docs(2000, seed, 60)
    docs = docs.assign(day=docs.index if is_sorted else random.permutation(2000), stars=random.integers(5, size=2000))
    texts = ["w0", "w1 w0 w9 w55", "+w2 w0 w1", "w0 w3 -w1", "+(w4 w5) w0", "w0^3 w59 +w1"]
    queries = pd.DataFrame({"query": texts}).merge(pd.Series([-1, 0, 15, 45, 300, 1900], name="width"), how="cross")
    queries = queries.assign(qid=queries.index, low=random.integers(2000 - queries.width.clip(0)))
    queries["high"] = queries.low + queries.width
    bm25 = fts.BM25F(fts.Index.build(docs, ["title", "body"], id_column="docno", store=True))
    hits = bm25.search(queries, 2000, syntax=True, keep=["low", "high"], fetch=["day", "stars"])
    hits = hits[hits.day.between(hits.low, hits.high) & (hits.stars >= has_two)]
    options = {"syntax": True, "between": ({"stars": (1, None)} if has_two else {}) | {"day": ("low", "high")}}
    with tiny(block, keeps_weights):
        bm25 = bm25.replace()
        run, totals = bm25.search(queries, 3, **options), bm25.count(queries, **options)
    assert run.iloc[:, :3].to_numpy().tolist() == hits.groupby("qid").head(3).iloc[:, :3].to_numpy().tolist()
    assert totals.hits.tolist() == np.bincount(hits.qid, minlength=len(queries)).tolist()


def kept(values, low, high):
    docs = pd.DataFrame({"text": "oak", "value": values})
    return (
        fts.BM25F(fts.Index.build(docs, "text", store="value"))
        .search("oak", between={"value": (low, high)})
        .docno.tolist()
    )


DAYS = ["2025-01-01", "2025-01-02", "2025-01-03"]


@pytest.mark.parametrize(
    ("values", "low", "high"),
    [
        ([1, 2, 3], 1.5, 2.5),
        ([2**60, 2**60 + 1, 2**60 + 2], 2**60 + 1, 2**60 + 1),
        ([1, 2, None], 2, 10**30),
        (np.float32([0.05, 0.1, 0.2]), 0.1, 0.1),
        ([decimal.Decimal(text) for text in ("1.10", "19.99", "20.00")], 19.99, decimal.Decimal("19.99")),
        (["9", " 1e1", "NA"], 10, None),
        (["", "-0.5", "n/a"], None, None),
        (pd.Categorical(["1", "2", "10"]), "2", 9),
        (DAYS, datetime.date(2025, 1, 2), "2025-01-02"),
        (["2025/1/1", "2025/1/2 10:30", ""], pd.Timestamp("2025-01-02 10:30"), np.datetime64("9999-12-31")),
        (pd.to_datetime(DAYS).as_unit("ns"), "2025-01-01T00:00:01", np.datetime64("2025-01-02")),
        (
            pd.to_datetime([*DAYS[:2], None]).as_unit("ns"),
            pd.Timestamp(DAYS[0]) + pd.Timedelta(1),
            datetime.date(9999, 1, 1),
        ),
        (pd.to_datetime(DAYS).date, pd.Timestamp(DAYS[0]) + pd.Timedelta(1), pd.Timestamp(DAYS[2]) - pd.Timedelta(1)),
        (pd.to_datetime(DAYS, utc=True), "2025-01-02 01:00+01:00", pd.Timestamp("2025-01-02 09:00", tz="Asia/Tokyo")),
        (["2025-01-01 23:00Z", "2025-01-01 23:00-02:00", None], pd.Timestamp(DAYS[1], tz="UTC"), pd.NaT),
        (pd.to_timedelta([1, 2, 3], "h"), datetime.timedelta(hours=2), pd.Timedelta("150min")),
    ],
)
def test_a_range_is_closed_for_every_kind_of_number_and_date(values, low, high):
    assert kept(values, low, high) == [1]


@pytest.mark.parametrize(
    ("values", "low", "message"),
    [
        (["acme", "zeta"], 1, "column 'value': 'acme' of the document 0 is text"),
        (["2025-01-01", "03/04/2025"], "2025-01-01", "'03/04/2025' of the document 1 is text, or is ambiguous"),
        (["5", "1,299"], 1, "'1,299' of the document 1"),
        (["5", "2025-01-01"], 1, "a date among numbers"),
        (["2025-01-01", "2025-02-30"], None, "'2025-02-30' of the document 1 is not a date"),
        (
            ["2025-01-01 10:00Z", "2025-01-01 10:00"],
            None,
            "document 1 differs from the first in whether it has a time zone",
        ),
        ([True, False], 1, "'value' holds bool"),
        ([1, 2], "max_prize", "'max_prize' of 'value' is no column of the queries"),
        ([1, 2], datetime.date(2025, 1, 1), "'value', of numbers, with the bound .*, of dates"),
        ([1, 2], True, "holds bool"),
        ([1, 2], [1], "A bound of 'value'"),
        (pd.to_datetime(DAYS), 2025, "of dates with no time zone, with the bound 2025"),
        (pd.to_datetime(DAYS, utc=True), pd.Timestamp(DAYS[0]), "Give both a time zone, or neither"),
    ],
)
def test_a_range_that_cannot_be_read_is_named(values, low, message):
    with pytest.raises((ValueError, TypeError), match=message):
        kept(values, low, None)


@pytest.fixture(scope="module")
def shop():
    docs = pd.DataFrame(
        {"text": ["oak", "oak elm", "elm"], "price": [1, 2, 3], "brand": ["b", "a", None], "tags": [["x"]] * 3}
    )
    return fts.BM25F(fts.Index.build(docs, "text", store=True))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"between": {"price": 5}}, "between must map"),
        ({"between": {"cost": (1, 2)}}, "between names 'cost'"),
        ({"between": {"price": ("most", None)}}, "column 'most': 'cheap' in row 0"),
        ({"collapse": ["brand"]}, "collapse must name one"),
        ({"collapse": {"brand": 0}}, r"collapse\['brand'\]"),
        ({"collapse": "tags"}, "collapse cannot use 'tags'"),
        ({"by": "maker"}, "by names 'maker'"),
        ({"by": "brand", "collapse": "brand"}, "by cannot go with collapse"),
    ],
)
def test_a_bad_argument_is_named(shop, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        shop.count(pd.DataFrame({"qid": [1], "query": "oak", "most": "cheap"}), **options)


def test_counts_come_back_in_the_callers_library_with_kept_columns(shop):
    queries = pl.DataFrame({"qid": ["x", "y"], "query": ["elm", "ash"], "most": [None, 1]})
    options = {"between": {"price": (None, "most")}, "keep": "query"}
    assert shop.count(queries, **options).rows() == [("x", 2, "elm"), ("y", 0, "ash")]
    assert shop.count(queries, by="brand", **options).rows() == [("x", "a", 1, "elm"), ("x", None, 1, "elm")]
    assert shop.count(queries[:0], by="brand").columns == ["qid", "brand", "hits"]


def test_a_filter_that_cannot_mean_what_was_typed_is_refused():
    bm25 = fts.BM25F(fts.Index.build(fts.datasets.shop().products, "title", id_column="docno", store=True))
    for swapped in ((300, 100), (0.02, 0.01)):  # No stored price lies between the second two.
        with pytest.raises(ValueError, match="low end first"):
            bm25.search("oak", between={"price": swapped})


def test_facets_that_would_not_fit_are_refused_from_a_sample(monkeypatch):
    docs = pd.DataFrame({"text": "oak", "title": [f"t{n}" for n in range(20_000)]})
    bm25 = fts.BM25F(fts.Index.build(docs, ["text", "title"], store="title"))
    monkeypatch.setattr("fts_batch._runtime._process._free_memory", lambda: 1e9)
    with pytest.raises(MemoryError, match="about 4,000,000,000 rows"):
        bm25.count(["oak"] * 200_000, by="title")
    assert bm25.count(["t7"] * 2000, by="title").hits.tolist() == [1] * 2000
