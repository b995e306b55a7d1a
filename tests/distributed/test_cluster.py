"""What a cluster can do to a job: workers that die or restart, unshared folders, and converted strings."""

import os
import time
from pathlib import Path
from unittest import mock

import click
import dask
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from clusters import assert_same, die_once, partitioned
from distributed import Client, worker_client

from fts_batch import distributed
from fts_batch.cli import main
from fts_batch.cli._cluster import connect_to_cluster
from fts_batch.distributed._cluster import ShardObjects, refuse_stringified

pytestmark = pytest.mark.slow
FIELDS = ["title", "body"]
OPTIONS = {"weights": {"title": 3}, "b": {"title": 0.3}}


def dying(frame, marker):
    """A frame whose last partition kills the first worker that touches it."""

    def touch(part, partition_info):
        if partition_info["number"] == frame.npartitions - 1:
            die_once(marker)
        return part

    return frame.map_partitions(touch, meta=frame._meta)


def test_a_worker_that_cannot_see_the_folder_says_so(docs, pairs, tmp_path):
    scorer = distributed.BM25F(distributed.build_index(partitioned(docs), FIELDS, tmp_path / "a", id_column="docno"))
    (tmp_path / "a").rename(tmp_path / "b")
    with pytest.raises(FileNotFoundError, match=r"worker .* cannot see"):
        scorer.score(pairs).compute()


@pytest.mark.filterwarnings("error:Port 8787")  # It is the second local cluster of this process.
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


def test_the_commands_own_worker_comes_back_however_long_it_is_down(tmp_path):
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "1ms"}), click.Context(main):
        connect_to_cluster({"scheduler": None, "workers": 1})
        Client.current().submit(die_once, tmp_path / "died").result(timeout=60)
    assert (tmp_path / "died").exists()


def test_a_killed_worker_changes_no_result(client, docs, bm25, queries, pairs, tmp_path):
    lazy = dying(partitioned(docs, 100, 200, 300), tmp_path / "build")
    sharded = distributed.build_index(lazy, FIELDS, tmp_path / "index", id_column="docno")
    scorer = distributed.BM25F(sharded, **OPTIONS)
    assert_same(scorer.search(dying(partitioned(queries, 5, 10), tmp_path / "search")), bm25.search(queries))
    assert np.array_equal(scorer.score(dying(partitioned(pairs, 900), tmp_path / "score")).compute(), bm25.score(pairs))
    assert all((tmp_path / job).exists() for job in ("build", "search", "score"))


def test_a_scatter_gather_is_retried_if_its_item_dies_with_a_worker(client, tmp_path):
    def fatal(lazy, item):
        if (tmp_path / "caller").read_text() != str(os.getpid()) and not (tmp_path / "died").exists():
            with worker_client(separate_thread=False) as inner:
                inner.amm.run_once()  # Dask drops the spare copy of the item, as it does every two seconds.
            die_once(tmp_path / "died")
        for _ in range(300):  # The caller's worker stays busy, so that it does not take over the other's share.
            time.sleep(0 if (tmp_path / "died").exists() else 0.1)
        return lazy.get() + item

    def call():
        (tmp_path / "caller").write_text(str(os.getpid()))
        return objects.scatter_gather(fatal, list(range(8)))

    client.wait_for_workers(2, timeout=60)
    objects = ShardObjects(int, [1] * 8)
    assert dask.delayed(call)().compute() == list(range(0, 16, 2))
    assert (tmp_path / "died").exists()


def test_a_shard_whose_holder_has_just_died_is_still_called():
    def without_holders():
        with mock.patch.object(Client, "who_has", lambda client, futures: {future.key: [] for future in futures}):
            return objects.scatter_gather(lambda lazy, item: lazy.get() + item, [10, 20])

    objects = ShardObjects(int, [1, 1])
    assert dask.delayed(without_holders)().compute() == [10, 21]


def test_shards_also_work_on_dasks_own_threads(sharded, bm25, pairs):
    with dask.config.set(scheduler="threads"):
        assert np.array_equal(distributed.BM25F(sharded, **OPTIONS).score(pairs).compute(), bm25.score(pairs))


@pytest.mark.parametrize("cell", [["a", "b's"], ("a", "b"), ("a",), [("a", 2.0)], {"it's": 1}, np.array(["a", "b"])])
def test_any_stringified_query_is_refused(cell):
    with pytest.raises(ValueError, match="convert-string"):
        refuse_stringified(pd.Series(["(a b)", str(cell)]))
    refuse_stringified(pd.Series(["(a b)", "[CLS] a [SEP]", "{ a }"]))


def test_a_scorer_loads_its_shards_again_after_a_restart(client, sharded, queries, bm25):
    scorer = distributed.BM25F(sharded, **OPTIONS)
    assert_same(scorer.search(queries), bm25.search(queries))
    client.restart()
    assert_same(scorer.search(queries), bm25.search(queries))
    pairs = bm25.search(queries, keep=True)
    assert scorer.score(pairs).compute().tolist() == pairs.score.tolist()
