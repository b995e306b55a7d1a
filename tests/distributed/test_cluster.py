import os
import time
import warnings
from pathlib import Path
from unittest import mock

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from clusters import die_once, forbid_inverting, partitioned
from distributed import Client, worker_client
from numpy.testing import assert_allclose

import fts_batch as fts
from fts_batch import distributed
from fts_batch.cli import main
from fts_batch.distributed._cluster import Residents, refuse_printed

pytestmark = pytest.mark.slow
FIELDS = ["title", "body"]
OPTIONS = {"weights": {"title": 3}, "b": {"title": 0.3}}


def same(result, expected):
    assert result.compute().to_dict("list") == expected.to_dict("list")


def dying(frame, marker):
    """A frame whose last partition kills the first worker that touches it."""

    def touch(part, partition_info):
        if partition_info["number"] == frame.npartitions - 1:
            die_once(marker)
        return part

    return frame.map_partitions(touch, meta=frame._meta)


@pytest.fixture(scope="module", params=["shards", "one saved index"])
def scorer(request, sharded, index, tmp_path_factory):
    index.save(path := tmp_path_factory.mktemp("whole"))
    return distributed.BM25F(sharded if request.param == "shards" else path, **OPTIONS)


@pytest.fixture(scope="module")
def pairs(docs, queries):
    return queries.merge(docs[["docno"]], how="cross").sample(3000, random_state=0, ignore_index=True)


def test_the_statistics_are_the_whole_corpuss(sharded, index):
    reopened = distributed.open_index(sharded.path)
    assert reopened.stats.doc_freq.equals(index.stats.doc_freq)
    assert reopened.stats.avg_length == index.stats.avg_length
    assert (len(reopened), reopened.n_shards) == (400, 4)


def test_scores_equal_one_machines(scorer, bm25, pairs):
    lazy = partitioned(pairs, 0, 1000, 1001)
    same(lazy.assign(score=scorer.score(lazy)), pairs.assign(score=bm25.score(pairs)))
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
    same(spread.search(queries, phrases="whole", slop=2), local.search(queries, phrases="whole", slop=2))
    local, spread = fts.Proximity(local, window=5), distributed.Proximity(spread, window=5)
    same(spread.search(queries), local.search(queries))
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
    same(scorer.search(partitioned(queries, 7, 7), **options), bm25.search(queries, **options))


@pytest.mark.parametrize("model", ["TfIdf", "QueryLikelihood", "BM25F"])
def test_every_model_equals_one_machines(scorer, index, queries, pairs, model):
    options = {"weights": {"title": 2.5}} | ({"boost": pd.Series(range(400), index.ids)} if model == "BM25F" else {})
    local, spread = getattr(fts, model)(index, **options), getattr(distributed, model)(scorer.index, **options)
    assert np.array_equal(spread.score(pairs).compute(), local.score(pairs))
    same(spread.search(queries, 30), local.search(queries, 30))
    terms = fts.RM3(fts.BM25F(index)).expand(queries).sample(frac=1, random_state=0)
    for given in (terms, partitioned(terms, 50, 100)):
        same(spread.search(given), local.search(terms))


def test_shards_of_format_1_give_the_statistics_that_they_did_not_store():
    saved = Path(__file__).parents[1] / "saved/shards-1"
    with warnings.catch_warnings(action="ignore"):
        run = distributed.QueryLikelihood(saved, mu=9).search("rust").compute()
    assert_allclose(run.score, np.log([(1 + 2 / 3) * 9 / 12, (1 + 1 / 3) * 9 / 12]), atol=1e-6)


def test_ties_across_many_shards_keep_index_order(tmp_path):
    docs = pd.DataFrame({"id": range(40, 0, -1), "text": "oak"})
    sharded = distributed.build_index(dd.from_pandas(docs, npartitions=20), "text", tmp_path, id_column="id")
    assert distributed.BM25F(sharded).search("oak", 35).compute().id.tolist() == list(range(40, 5, -1))


def test_each_worker_opens_a_saved_index_once(client, index, pairs, tmp_path):
    def opened():
        return fts.distributed._scorer_tasks._opened_scorer.cache_info().misses

    index.save(tmp_path)
    before = client.run(opened)
    distributed.BM25F(index).score(dd.from_pandas(pairs, npartitions=30)).compute()
    assert max(count - before[worker] for worker, count in client.run(opened).items()) == 1


def test_a_failed_build_never_opens(docs, tmp_path):
    with pytest.raises(ValueError, match="duplicate ids: 'd3'"):
        distributed.build_index(partitioned(pd.concat([docs, docs[3:4]]), 200), FIELDS, tmp_path, id_column="docno")
    with pytest.raises(FileNotFoundError, match="never finished"):
        distributed.open_index(tmp_path)


def test_a_build_in_progress_does_not_open(docs, tmp_path):
    def look(part):
        with pytest.raises(FileNotFoundError, match="never finished"):
            distributed.open_index(tmp_path)
        return part

    lazy = partitioned(docs, 100, 200, 300)
    assert len(distributed.build_index(lazy.map_partitions(look, meta=lazy._meta), FIELDS, tmp_path, id_column="docno"))


def test_a_worker_that_cannot_see_the_folder_says_so(docs, pairs, tmp_path):
    scorer = distributed.BM25F(distributed.build_index(partitioned(docs), FIELDS, tmp_path / "a", id_column="docno"))
    (tmp_path / "a").rename(tmp_path / "b")
    with pytest.raises(FileNotFoundError, match=r"worker .* cannot see"):
        scorer.score(pairs).compute()


def test_the_command_line_on_a_cluster(client, docs, queries, pairs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, frame in {"docs": docs, "queries": queries, "pairs": pairs}.items():
        frame.to_csv(f"{name}.csv", index=False)

    def run(line):
        result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    remote = f"--scheduler {client.scheduler.address}"
    run("index docs.csv --fields title,body --stemmer english --out whole")
    run("index docs.csv --fields title,body --stemmer english --out shards --shard-size 150 --workers 1")
    assert len(list(Path("shards").glob("*/shard-*"))) == 3
    assert "400" in run("info shards")
    for command in ("score {} pairs.csv", "search {} queries.csv --spell"):
        expected = run(command.format("whole"))
        assert run(f"{command.format('shards')} {remote}") == run(f"{command.format('whole')} {remote}") == expected


def test_a_killed_worker_changes_no_result(client, docs, bm25, queries, pairs, tmp_path):
    lazy = dying(partitioned(docs, 100, 200, 300), tmp_path / "build")
    sharded = distributed.build_index(lazy, FIELDS, tmp_path / "index", id_column="docno")
    scorer = distributed.BM25F(sharded, **OPTIONS)
    same(scorer.search(dying(partitioned(queries, 5, 10), tmp_path / "search")), bm25.search(queries))
    assert np.array_equal(scorer.score(dying(partitioned(pairs, 900), tmp_path / "score")).compute(), bm25.score(pairs))
    assert all((tmp_path / job).exists() for job in ("build", "search", "score"))


def test_a_visit_is_made_again_if_its_item_dies_with_a_worker(client, tmp_path):
    def fatal(resident, item):
        if (tmp_path / "caller").read_text() != str(os.getpid()) and not (tmp_path / "died").exists():
            with worker_client(separate_thread=False) as inner:
                inner.amm.run_once()  # Dask drops the spare copy of the item, as it does every two seconds.
            die_once(tmp_path / "died")
        for _ in range(300):  # The caller's worker stays busy, so that it does not take over the other's share.
            time.sleep(0 if (tmp_path / "died").exists() else 0.1)
        return resident.get() + item

    def call():
        (tmp_path / "caller").write_text(str(os.getpid()))
        return residents.visit(fatal, list(range(8)))

    client.wait_for_workers(2)
    residents = Residents(int, [1] * 8)
    assert dask.delayed(call)().compute() == list(range(0, 16, 2))
    assert (tmp_path / "died").exists()


def test_a_shard_whose_holder_has_just_died_is_still_visited():
    def without_holders():
        with mock.patch.object(Client, "who_has", lambda client, futures: {future.key: [] for future in futures}):
            return residents.visit(lambda resident, item: resident.get() + item, [10, 20])

    residents = Residents(int, [1, 1])
    assert dask.delayed(without_holders)().compute() == [10, 21]


def test_shards_also_work_on_dasks_own_threads(sharded, bm25, pairs):
    with dask.config.set(scheduler="threads"):
        assert np.array_equal(distributed.BM25F(sharded, **OPTIONS).score(pairs).compute(), bm25.score(pairs))


def test_dask_series_keep_their_qids_and_dask_filters_are_refused(scorer, bm25, queries):
    series = pd.Series(["w1", "w2 w9", "w5"], [101, 205, 309])
    same(scorer.search(dd.from_pandas(series, npartitions=2)), bm25.search(series))
    with pytest.raises(TypeError, match=r"got dask DataFrame. Call .compute"):
        fts.evaluate(partitioned(queries), queries)
    with pytest.raises(TypeError, match="exclude cannot be a dask DataFrame"):
        scorer.search(queries, exclude=partitioned(bm25.search(queries)))


def test_lists_that_dask_made_strings_are_refused(tmp_path):
    docs = dd.from_pandas(pd.DataFrame({"id": [1], "text": [["Red", "oak"]]}), npartitions=1)
    with pytest.raises(ValueError, match="convert-string"):
        distributed.build_index(docs, "text", tmp_path, id_column="id", analyzer=fts.Analyzer(pretokenized=True))


def test_shards_know_the_types_of_stored_columns(docs, tmp_path):
    docs = docs.assign(stars=range(400), note=[None] * 300 + ["new"] * 100)
    distributed.build_index(partitioned(docs, 0, 250), FIELDS, tmp_path, id_column="docno", store=["stars", "note"])
    types = distributed.open_index(tmp_path).reader.stored.table(np.arange(0)).schema.types
    assert list(map(str, types)) == ["int64", "large_string"]


def test_ngrams_on_shards_search_as_on_one_machine(docs, queries, tmp_path):
    options = {"id_column": "docno", "analyzer": fts.Analyzer(ngrams=3)}
    sharded = distributed.build_index(partitioned(docs, 0, 90, 300), FIELDS, tmp_path, **options)
    expected = fts.BM25F(fts.Index.build(docs, FIELDS, **options)).search(queries)
    assert len(expected) > 100
    same(distributed.BM25F(sharded).search(queries), expected)


@pytest.mark.parametrize("model", ["BM25F", "TfIdf", "QueryLikelihood"])
def test_shards_store_postings_under_the_whole_corpuss_statistics(client, docs, index, queries, tmp_path, model):
    options = {"id_column": "docno", "scorers": [getattr(fts, model)]}
    sharded = distributed.build_index(partitioned(docs, 150), FIELDS, tmp_path, **options)
    expected = getattr(fts, model)(index).search(queries)
    client.run(forbid_inverting, True)
    try:
        same(getattr(distributed, model)(sharded).search(queries), expected)
    finally:
        client.run(forbid_inverting, False)


@pytest.mark.parametrize("cell", [["a", "b's"], ("a", "b"), ("a",), [("a", 2.0)], {"it's": 1}, np.array(["a", "b"])])
def test_any_printed_query_is_refused(cell):
    with pytest.raises(ValueError, match="convert-string"):
        refuse_printed(pd.Series(["(a b)", str(cell)]))
    refuse_printed(pd.Series(["(a b)", "[CLS] a [SEP]", "{ a }"]))


def test_queries_of_several_files_need_distinct_ids(scorer, queries):
    parts = partitioned(queries, 10)
    with pytest.raises(ValueError, match="Several queries have the qid 0"):
        scorer.search(parts["query"]).compute()
    with pytest.raises(ValueError, match="Several queries have the qid 'q0'"):
        scorer.count(partitioned(pd.concat([queries, queries]), len(queries))).compute()


def test_a_scorer_loads_its_shards_again_after_a_restart(client, sharded, queries, bm25):
    scorer = distributed.BM25F(sharded, **OPTIONS)
    same(scorer.search(queries), bm25.search(queries))
    client.restart()
    same(scorer.search(queries), bm25.search(queries))
    pairs = bm25.search(queries, keep=True)
    assert scorer.score(pairs).compute().tolist() == pairs.score.tolist()
