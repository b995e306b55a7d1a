"""Scorers on shards and on one saved index, on real workers."""

import datetime
import decimal
import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from clusters import assert_same, partitioned
from toy_models import encoder

import fts_batch as fts
from fts_batch import distributed

pytestmark = pytest.mark.slow
FIELDS = ["title", "body"]
OPTIONS = {"weights": {"title": 3}, "b": {"title": 0.3}}


@pytest.fixture(scope="module", params=["shards", "one saved index"])
def scorer(request, sharded, index, tmp_path_factory):
    index.save(path := tmp_path_factory.mktemp("whole"))
    return distributed.BM25F(sharded if request.param == "shards" else path, **OPTIONS)


def test_scores_equal_one_machines(scorer, bm25, pairs):
    lazy = partitioned(pairs, 0, 1000, 1001)
    assert_same(lazy.assign(score=scorer.score(lazy)), pairs.assign(score=bm25.score(pairs)))
    backwards = pairs[::-1]
    assert scorer.score(backwards).compute().equals(bm25.score(backwards))


def test_unknown_ids(scorer):
    pairs = pd.DataFrame({"query": "w1", "docno": ["d1", "nope", None]})
    assert scorer.score(pairs, missing="nan").compute().isna().tolist() == [False, True, True]
    with pytest.raises(ValueError, match="'nope' in row 1"):
        scorer.score(pairs).compute()
    with pytest.raises(TypeError, match="integer ids"):
        scorer.score(pairs.assign(docno=1)).compute()


def test_phrases_and_proximity_equal_one_machines(docs, queries, pairs, sharded, tmp_path):
    distributed.build_index(partitioned(docs, 1, 250), FIELDS, tmp_path, id_column="docno", positions=True)
    local = fts.BM25F(fts.Index.build(docs, FIELDS, id_column="docno", positions=True), **OPTIONS)
    spread = distributed.BM25F(tmp_path, **OPTIONS)
    assert_same(spread.search(queries, phrases="whole", slop=2), local.search(queries, phrases="whole", slop=2))
    local, spread = fts.Proximity(local, window=5), distributed.Proximity(spread, window=5)
    assert_same(spread.search(queries), local.search(queries))
    assert np.array_equal(spread.score(pairs).compute(), local.score(pairs))
    with pytest.raises(ValueError, match="positions=True"):
        distributed.BM25F(sharded).search("w1", phrases="whole")


@pytest.mark.parametrize("is_sharded", [True, False])
def test_stored_columns_serve_as_on_one_machine(docs, queries, tmp_path, is_sharded):
    docs = docs.assign(shop=["n", "s", "s", "w"] * 100, stars=range(400), note=[None] * 300 + ["new"] * 100)
    index = fts.Index.build(docs, FIELDS, id_column="docno", store=True)
    if is_sharded:
        distributed.build_index(partitioned(docs, 0, 1, 250), FIELDS, tmp_path, id_column="docno", store=True)
    else:
        index.save(tmp_path)
    asked = queries.assign(shop=["n", "s"] * 10, user=range(20))
    options = {"within": "shop", "fetch": ["title", "shop", "note"], "keep": True, "min_score": 300}
    expected = fts.BM25F(index, boost="stars").search(asked, 30, **options).fillna("")
    for given in (asked, partitioned(asked, 0, 7)):
        run = distributed.BM25F(tmp_path, boost="stars").search(given, 30, **options)
        assert run.compute().fillna("").to_dict("list") == expected.to_dict("list")
    assert 20 < len(expected) < 600


def test_a_boost_is_checked_against_all_the_shards_at_once(scorer, index):
    with pytest.raises(ValueError, match=r"no value for the id 'd5' \(395 in all"):
        distributed.BM25F(scorer.index, boost=pd.Series(1, index.ids[:5]))


def test_a_filter_warns_only_if_it_meets_no_shard(scorer, recwarn):
    scorer.search("w1", exclude=["d1"])
    assert not [warning for warning in recwarn if "No id" in str(warning.message)]
    with pytest.warns(UserWarning, match="No id of exclude"):
        scorer.search("w1", exclude=["D1"])


@pytest.mark.parametrize("options", [{"k": 1}, {"k": 500}, {"min_match": 2, "exclude": ["d5", "d399"]}])
def test_rankings_equal_one_machines(scorer, bm25, queries, options):
    assert_same(scorer.search(partitioned(queries, 7, 7), **options), bm25.search(queries, **options))


@pytest.mark.parametrize("model", ["TfIdf", "QueryLikelihood", "BM25F"])
def test_every_model_equals_one_machines(scorer, index, queries, pairs, model):
    options = {"weights": {"title": 2.5}} | ({"boost": pd.Series(range(400), index.ids)} if model == "BM25F" else {})
    local, spread = getattr(fts, model)(index, **options), getattr(distributed, model)(scorer.index, **options)
    assert np.array_equal(spread.score(pairs).compute(), local.score(pairs))
    assert_same(spread.search(queries, 30), local.search(queries, 30))
    terms = fts.RM3(fts.BM25F(index)).expand(queries).sample(frac=1, random_state=0)
    for given in (terms, partitioned(terms, 50, 100)):
        assert_same(spread.search(given), local.search(terms))


def test_ties_across_many_shards_keep_index_order(tmp_path):
    docs = pd.DataFrame({"id": range(40, 0, -1), "text": "oak"})
    sharded = distributed.build_index(dd.from_pandas(docs, npartitions=20), "text", tmp_path, id_column="id")
    assert distributed.BM25F(sharded).search("oak", 35).compute().id.tolist() == list(range(40, 5, -1))


def test_each_worker_opens_a_saved_index_once(client, index, pairs, tmp_path):
    def opened():
        return fts.distributed._scorer_tasks._cached_scorer.cache_info().misses

    index.save(tmp_path)
    before = client.run(opened)
    distributed.BM25F(index).score(dd.from_pandas(pairs, npartitions=30)).compute()
    assert max(count - before[worker] for worker, count in client.run(opened).items()) == 1


@pytest.mark.parametrize("replaced", ["shards", "scorer"])
def test_workers_refuse_a_folder_that_was_saved_over(client, docs, index, tmp_path, replaced):
    def save(name):
        if name == "shards":
            distributed.build_index(partitioned(docs, 200), FIELDS, tmp_path / name, id_column="docno", overwrite=True)
        else:
            fts.BM25F(index).save(tmp_path / name, overwrite=True)

    save(replaced)
    index.save(tmp_path / "index")
    if replaced == "shards":
        scorer = distributed.BM25F(tmp_path / replaced)
    else:
        scorer = distributed.scorer(tmp_path / replaced, tmp_path / "index")
    run = scorer.search("w1")
    save(replaced)
    with pytest.raises(ValueError, match=f"{replaced} has been saved over"):
        run.compute()


def test_dask_series_keep_their_qids_and_dask_filters_are_refused(scorer, bm25, queries):
    series = pd.Series(["w1", "w2 w9", "w5"], [101, 205, 309])
    assert_same(scorer.search(dd.from_pandas(series, npartitions=2)), bm25.search(series))
    with pytest.raises(TypeError, match=r"got dask DataFrame. Call .compute"):
        fts.evaluate(partitioned(queries), queries)
    with pytest.raises(TypeError, match="exclude cannot be a dask DataFrame"):
        scorer.search(queries, exclude=partitioned(bm25.search(queries)))


def test_queries_of_several_files_need_distinct_ids(scorer, queries):
    parts = partitioned(queries, 10)
    with pytest.raises(ValueError, match="Several queries have the qid 0"):
        scorer.search(parts["query"]).compute()
    with pytest.raises(ValueError, match="Several queries have the qid 'q0'"):
        scorer.count(partitioned(pd.concat([queries, queries]), len(queries))).compute()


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


@pytest.mark.parametrize(("options", "n_hits"), [({"stemmer": "english"}, 3), ({"synonyms": [["jog", "running"]]}, 2)])
def test_a_prefix_has_the_words_of_all_the_shards(tmp_path, options, n_hits):
    docs = pd.DataFrame({"docno": range(3), "text": ["running", "runs jog", "runner"]})
    settings = {"id_column": "docno", "analyzer": fts.Analyzer(**options)}
    spread = distributed.BM25F(distributed.build_index(partitioned(docs, 0, 1), ["text"], tmp_path, **settings))
    expected = fts.BM25F(fts.Index.build(docs, "text", **settings)).search("runn*", syntax=True)
    assert spread.search("runn*", syntax=True).compute().to_dict("list") == expected.to_dict("list")
    assert len(expected) == n_hits


@pytest.mark.parametrize("make", [fts.BM25F, lambda index: fts.Hybrid([fts.BM25F(index)])])
def test_blank_values_and_whole_days_on_shards(tmp_path, make):
    times = pd.date_range("2025-03-31 09:00", periods=5, freq="6h", tz="Asia/Tokyo")
    docs = pd.DataFrame({"docno": range(5), "text": "oak", "brand": ["", "acme", " ", "", "acme"], "at": times})
    index = distributed.build_index(partitioned(docs, 1, 3), ["text"], tmp_path, id_column="docno", store=True)
    spread = distributed.scorer(make(fts.Index.build(docs, "text", id_column="docno")).spec, index)
    asked = pd.DataFrame({"qid": [0, 1], "query": "oak", "brand": ["", "acme"], "day": datetime.date(2025, 3, 31)})
    assert spread.count(asked, within="brand").compute().hits.tolist() == [0, 2]
    assert spread.count(asked, between={"at": (None, "day")}).compute().hits.tolist() == [3, 3]
    assert spread.search("oak", collapse="brand").compute().docno.tolist() == [0, 1, 2, 3]
    facets = spread.count("oak", by="brand").compute()
    assert facets.fillna({"brand": "missing"})[["brand", "hits"]].to_numpy().tolist() == [["missing", 3], ["acme", 2]]


def test_a_hybrid_on_shards_finds_a_hit_that_one_part_rejects(tmp_path):
    docs = pd.DataFrame({"docno": range(101), "a": ["oak elm"] * 30 + [""] * 70 + ["oak " * 100], "shop": "n"})
    docs["b"] = ["oak " * (200 - n) + "elm" for n in range(101)]
    index = distributed.build_index(partitioned(docs, 3), ["a", "b"], tmp_path, id_column="docno", store="shop")
    whole = fts.Index.build(docs, ["a", "b"], id_column="docno")
    spec = fts.Hybrid([fts.DotProduct(whole, weights={field: 0}) for field in "ab"]).spec
    asked = pd.DataFrame({"qid": [0], "query": "oak elm", "shop": "n"})
    run = distributed.scorer(spec, index).search(asked, 1, min_match=2, within="shop").compute()
    assert run.docno.tolist() == [100]
