"""`distributed.scorer`, on real workers."""

import datetime
import decimal
import json

import dask.dataframe as dd
import pandas as pd
import pytest
from clusters import partitioned
from toy_models import encoder

import fts_batch as fts
from fts_batch import distributed

pytestmark = pytest.mark.slow
FIELDS = ["title", "body"]


@pytest.fixture(scope="module")
def table(docs):
    return docs.assign(shop=["n", "s", "s", "w"] * 100, stars=range(400))


@pytest.fixture(scope="module")
def whole(table, tmp_path_factory):
    (index := fts.Index.build(table, FIELDS, id_column="docno", store=True, positions=True)).save(
        tmp_path_factory.mktemp("whole")
    )
    return index


@pytest.fixture(scope="module")
def shards(table, tmp_path_factory):
    options = {"id_column": "docno", "store": True, "positions": True}
    return distributed.build_index(partitioned(table, 0, 1, 250), FIELDS, tmp_path_factory.mktemp("shards"), **options)


def assert_as_on_one_machine(spread, local, queries, table, **options):
    asked = queries.assign(shop=["n", "s"] * 10, ctr=0.5)
    run = spread.search(partitioned(asked, 0, 7), 12, **options).compute()
    assert run.to_dict("list") == local.search(asked, 12, **options).to_dict("list")
    assert len(run) > 20
    pairs = asked.merge(table[["docno"]], how="cross").sample(500, random_state=0, ignore_index=True)
    pairs.loc[3, "docno"] = "absent"
    lazy = partitioned(pairs, 0, 200)
    scores = lazy.assign(score=spread.score(lazy, missing="nan")).compute().score
    assert scores.reset_index(drop=True).equals(local.score(pairs, missing="nan"))


@pytest.mark.parametrize(
    "options", [{}, {"min_match": 2, "exclude": ["d5"], "fetch": "stars"}, {"within": "shop", "keep": True}]
)
@pytest.mark.parametrize(
    "make",
    [
        lambda index: fts.RM3(fts.QueryLikelihood(index, mu=50)),
        lambda index: fts.Hybrid(
            [bm25 := fts.BM25F(index, boost="stars"), fts.RM3(bm25), fts.Proximity(bm25)], depth=15
        ),
        lambda index: fts.Hybrid([fts.DotProduct(index), fts.Hybrid([fts.TfIdf(index, dtype="float64")])]),
    ],
)
def test_feedback_and_hybrids_on_shards_equal_one_machines(whole, shards, queries, table, make, options):
    assert_as_on_one_machine(distributed.scorer(make(whole), shards), make(whole), queries, table, **options)


def test_a_scorer_its_folder_and_a_typed_spec_give_one_run(whole, queries, table, tmp_path):
    grams = fts.Index.build(table, "title", id_column="docno", analyzer=fts.Analyzer(ngrams=3))
    local = fts.Neighbours(fts.Hybrid([fts.RM3(fts.BM25F(whole)), fts.TfIdf(grams)]), n=3)
    assert_as_on_one_machine(distributed.scorer(local, whole), local, queries, table)
    local.save(tmp_path / "saved")
    grams.save(tmp_path / "grams")
    parts = [{"kind": "RM3", "params": {"bm25": {"kind": "BM25F"}}}, {"kind": "TfIdf", "params": {"index": "grams"}}]
    spec = {"kind": "Neighbours", "params": {"scorer": {"kind": "Hybrid", "params": {"scorers": parts}}, "n": 3}}
    (tmp_path / "spec.json").write_text(json.dumps(spec))
    for source in ("saved", "spec.json"):
        assert_as_on_one_machine(distributed.scorer(tmp_path / source, whole.saved_as[0]), local, queries, table)


def test_a_fitted_reranker_reads_its_columns_and_runs_its_model(whole, queries, table):
    bm25, model = fts.BM25F(whole), encoder()
    log = bm25.search(queries, 20, keep=True).assign(ctr=lambda run: 1 / run["rank"], label=lambda run: run["rank"] % 2)
    local = fts.Reranker(bm25, scorers={"meaning": fts.Embeddings(whole, model)}, columns=["ctr"]).fit(log)
    assert_as_on_one_machine(distributed.scorer(local, whole), local, queries, table)


def test_what_cannot_work_says_why(whole, shards):
    with pytest.raises(ValueError, match="Neighbours needs a whole index"):
        distributed.scorer(fts.Hybrid([fts.Neighbours(fts.BM25F(whole))]), shards)
    with pytest.raises(ValueError, match="other documents"):
        distributed.scorer(fts.BM25F(whole.drop(["d1"])), whole)
    with pytest.raises(TypeError, match="no option 'k1'"):
        distributed.scorer({"kind": "BM25F"}, whole, k1=1)
    with pytest.raises(ValueError, match="'absent'"):
        distributed.scorer(fts.RM3(fts.BM25F(whole)), shards).score(
            pd.DataFrame({"query": ["w1"], "docno": "absent"})
        ).compute()


def test_lists_dates_decimals_and_bytes_stay_what_they_are(tmp_path):
    extras = {"day": datetime.date(2020, 1, 2), "price": decimal.Decimal("1.50"), "key": b"\xff"}
    docs = pd.DataFrame({"text": [["red", "oak"], ["elm"]], **extras})
    (index := fts.Index.build(docs, "text", analyzer=fts.Analyzer(pretokenized=True), store=list(extras))).save(
        tmp_path
    )
    rows, options = docs.rename(columns={"text": "query"}).assign(qid=[0, 1], docno=0), {"fetch": True, "within": True}
    local, spread = fts.BM25F(index), distributed.BM25F(index)
    assert spread.search(rows, **options).compute().to_dict("list") == local.search(rows, **options).to_dict("list")
    assert spread.score(rows).compute().tolist() == local.score(rows).tolist()
    with pytest.raises(ValueError, match="convert-string"):
        spread.score(dd.from_pandas(rows[["query", "docno"]], npartitions=1)).compute()


@pytest.mark.parametrize("is_sharded", [False, True])
@pytest.mark.parametrize("make", [fts.BM25F, lambda index: fts.Hybrid([bm25 := fts.BM25F(index), fts.RM3(bm25)])])
def test_operators_ranges_collapsing_and_counts_are_as_on_one_machine(whole, shards, table, make, is_sharded):
    local = make(whole)
    spread = distributed.scorer(local.spec, shards if is_sharded else whole)
    texts = ["+w1 w2 -w3", "w1* w250~", 'title:w0 -"w0 w1"', "absent"]
    asked = pd.DataFrame({"qid": range(4), "query": texts, "most": [300, 399, None, 5]})
    options = {"syntax": True, "between": {"stars": (20, "most")}, "keep": "query"}
    for call, more in (
        ("search", {"collapse": {"shop": 2}, "fetch": ["stars", "shop"]}),
        ("count", {}),
        ("count", {"by": "shop"}),
        ("count", {"collapse": {"shop": 30}}),
    ):
        result = getattr(spread, call)(partitioned(asked, 0, 3), **options, **more).compute()
        assert result.to_dict("list") == getattr(local, call)(asked, **options, **more).to_dict("list")
    pairs = asked.merge(table[["docno"]], how="cross")
    assert spread.score(pairs, syntax=True).compute().equals(local.score(pairs, syntax=True))


@pytest.mark.parametrize("options", [{"stemmer": "english"}, {"synonyms": [["jog", "running"]]}])
def test_a_prefix_has_the_words_of_all_the_shards(tmp_path, options):
    docs = pd.DataFrame({"docno": range(3), "text": ["running", "runs jog", "runner"]})
    settings = {"id_column": "docno", "analyzer": fts.Analyzer(**options)}
    spread = distributed.BM25F(distributed.build_index(partitioned(docs, 0, 1), ["text"], tmp_path, **settings))
    expected = fts.BM25F(fts.Index.build(docs, "text", **settings)).search("runn*", syntax=True)
    assert spread.search("runn*", syntax=True).compute().to_dict("list") == expected.to_dict("list")
    assert len(expected) == 3
