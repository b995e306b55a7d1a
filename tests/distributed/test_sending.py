"""Real workers that cannot see the client's folder.

The path /proc/self/cwd leads each process to its own working folder, and the workers' is an empty one.
"""

import contextlib
import os
from pathlib import Path

import numpy as np
import pytest
from clusters import assert_same, partitioned
from dask.distributed import Client

import fts_batch as fts
from fts_batch import distributed
from fts_batch.distributed import _sending

HERE = Path("/proc/self/cwd")
FIELDS = ["title", "body"]
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not HERE.exists(), reason="It needs Linux's /proc.")]


def move_worker(folder):
    os.chdir(folder)
    os.environ["FTS_BATCH_CACHE"] = str(folder / "cache")


@pytest.fixture(autouse=True)
def sent(client, tmp_path, monkeypatch):
    """The parts of arrays' files that the client has sent."""
    (tmp_path / "workers").mkdir()
    client.run(move_worker, tmp_path / "workers")
    monkeypatch.chdir(tmp_path)
    parts = []
    answer = _sending._answer

    def recorded(run, folder, request):
        if request["names"][-1].endswith(".arrow"):
            parts.append((folder.name, *request["names"], request["start"]))
        answer(run, folder, request)

    monkeypatch.setattr(_sending, "_answer", recorded)
    return parts


def assert_same_results(lazy, scorer, queries, pairs):
    assert np.array_equal(lazy.score(partitioned(pairs, 500, 1000, 2000)).compute(), scorer.score(pairs))
    assert_same(lazy.search(partitioned(queries, 5, 10)), scorer.search(queries))


def test_an_index_a_saved_scorer_and_a_second_index_are_each_sent_once(client, sent, docs, queries, pairs):
    client.run(lambda: setattr(_sending, "_CHUNK_BYTES", 4096))
    index = fts.Index.build(docs, FIELDS, path=HERE / "index")
    letters = fts.Index.build(docs, "title", analyzer=fts.Analyzer(ngrams=2), path=HERE / "letters")
    hybrid = fts.Hybrid([fts.BM25F(index), fts.TfIdf(letters)])
    hybrid.save(HERE / "scorer")
    assert not any(client.run((HERE / "index").exists).values())

    for scorer in (hybrid, HERE / "scorer"):
        assert_same_results(distributed.scorer(scorer, HERE / "index"), hybrid, queries, pairs)
    assert {part[0] for part in sent} == {"index", "letters", "scorer"}
    assert any(part[-1] for part in sent)
    assert len(sent) == len(set(sent))


def test_shards_are_sent_once(sent, docs, index, queries, pairs, tmp_path):
    distributed.build_index(partitioned(docs, 100, 250), FIELDS, tmp_path / "shards", id_column="docno")
    scorer = fts.RM3(fts.BM25F(index))
    assert_same_results(distributed.scorer(scorer, HERE / "shards"), scorer, queries, pairs)
    assert len(sent) == len(set(sent)) > 0

    sharded = distributed.open_index(HERE / "shards")
    with pytest.raises(FileNotFoundError, match=r"cannot see .* Give a URL.* as folder="):
        distributed.fit_plsa(sharded, 2)
    assert len(distributed.doc_topic(distributed.fit_plsa(sharded, 2, folder=tmp_path)).compute()) == len(docs)


@pytest.mark.parametrize("has_new_client", [False, True])
def test_a_folder_that_was_moved_is_sent_from_its_new_place(client, docs, queries, pairs, has_new_client):
    index = fts.Index.build(docs, FIELDS, path=HERE / "old")
    distributed.BM25F(index).score(pairs)
    Path("old").rename("new")
    with Client(client.scheduler.address) if has_new_client else contextlib.nullcontext():
        assert_same_results(distributed.BM25F(HERE / "new"), fts.BM25F(index), queries, pairs)


def test_nothing_is_sent_to_workers_that_see_the_folder(sent, docs, queries, pairs, tmp_path):
    index = fts.Index.build(docs, FIELDS, path=tmp_path / "index")
    assert_same_results(distributed.BM25F(index), fts.BM25F(index), queries, pairs)
    assert not sent


def test_shards_cannot_be_built_in_a_folder_that_is_not_shared(docs):
    with pytest.raises(FileNotFoundError, match=r"cannot see .* Give a URL"):
        distributed.build_index(partitioned(docs), FIELDS, HERE / "shards", id_column="docno")


def test_a_worker_is_sent_nothing_from_outside_the_folder(tmp_path):
    answers = []
    (tmp_path / "secret").touch()
    for names in (["..", "secret"], [str(tmp_path / "secret")]):
        request = {"token": "", "address": "", "names": names, "start": 0, "size": -1}
        _sending._answer(lambda deliver, token, answer, **_: answers.append(answer), tmp_path / "workers", request)
    assert list(map(type, answers)) == [PermissionError] * 2


def test_workers_build_fetch_and_fit_by_url(s3, s3_endpoint, sent, docs, index, queries, pairs, tmp_path):
    """The workers' own environment names an endpoint that is closed, so the options must reach them."""
    options = {"storage_options": {"endpoint_url": s3_endpoint}}
    bm25 = fts.BM25F(index)
    whole = fts.Index.build(docs, FIELDS, path=f"{s3}/whole")
    fts.RM3(fts.BM25F(whole)).save(f"{s3}/scorer")
    assert_same_results(distributed.scorer(f"{s3}/scorer", f"{s3}/whole", **options), fts.RM3(bm25), queries, pairs)

    sharded = distributed.build_index(partitioned(docs, 0, 150), FIELDS, f"{s3}/shards", id_column="docno", **options)
    assert_same_results(distributed.BM25F(f"{s3}/shards", **options), bm25, queries, pairs)

    local = distributed.build_index(partitioned(docs, 0, 150), FIELDS, tmp_path / "local", id_column="docno")
    found, expected = (distributed.fit_plsa(each, 2, max_iter=3, tol=0, gather=True) for each in (sharded, local))
    assert np.array_equal(found.doc_topic_, expected.doc_topic_)
    assert not sent
