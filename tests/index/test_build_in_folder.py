"""Building an index where it is to lie, in segments of a few documents."""

import os
import signal
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
from corpora import analyzers, frames
from effort import examples
from hypothesis import given, settings
from hypothesis import strategies as st

from fts_batch import BM25F, Index, Speller, TfIdf

FIELDS = ["title", "body"]


@pytest.fixture(autouse=True)
def tiny_segments(monkeypatch):
    monkeypatch.setattr("fts_batch.index._build._SEGMENT_BYTES", 4000)
    monkeypatch.setattr("fts_batch.index._merge._CHUNK_ENTRIES", 500)
    monkeypatch.setattr("fts_batch.index._merge._CHUNK_BYTES", 500)
    monkeypatch.setattr("fts_batch._storage._files._HELD_BYTES", 100)


def leftovers(path):
    """All but the manifest, the lock and the current data folder's arrays."""
    current = Index.load(path).saved_as[1]
    kept = {path / "manifest.json", path / "save.lock", path / current, *path.glob(f"{current}/*.arrow")}
    return set(path.rglob("*")) - kept


@settings(max_examples=examples(30))
@given(st.lists(frames, min_size=1, max_size=3), analyzers, st.sampled_from([1, 150, 10_000]))
def test_it_is_the_index_that_memory_would_hold(monkeypatch, tmp_path_factory, parts, analyzer, n_bytes):
    monkeypatch.setattr("fts_batch.index._build._SEGMENT_BYTES", n_bytes)
    parts = [part.assign(docno=[f"{n}-{row}" for row in part.index], shelf=n) for n, part in enumerate(parts)]
    parts = [part.assign(note=part.title.mask(part.title == "")) for part in parts]
    options = {"id_column": "docno", "analyzer": analyzer, "store": ["note", "shelf"], "positions": True}
    held = Index.build(pd.concat(parts), FIELDS, **options)
    built = Index.build(iter(parts), FIELDS, path=tmp_path_factory.mktemp("index"), scorers=[BM25F], **options)
    pd.testing.assert_frame_equal(built.documents(), held.documents())
    assert built.stats.doc_freq.equals(held.stats.doc_freq)
    assert all((built.counts(field) != held.counts(field)).nnz == 0 for field in FIELDS)
    for scorer in (BM25F, partial(BM25F, piece_weight=0.5)):
        for query in ("RedOak elm trees the ash", '"red oak"'):
            assert scorer(built).search(query, phrases="quoted").equals(scorer(held).search(query, phrases="quoted"))
    assert Speller(built, min_df=1).suggest(["tress"]).equals(Speller(held, min_df=1).suggest(["tress"]))


def test_it_comes_back_mapped_with_its_scorers_postings(docs, index, queries, tmp_path, monkeypatch):
    makers = [partial(BM25F, k1=1.2), TfIdf]
    built = Index.build(docs, FIELDS, id_column="docno", path=tmp_path, scorers=makers)
    expected = [make(index).search(queries) for make in makers]
    monkeypatch.setattr("fts_batch._engine._matrix.invert", None)
    assert all(make(built).search(queries).equals(run) for make, run in zip(makers, expected, strict=True))
    assert built.is_mapped
    assert not leftovers(tmp_path)


def test_no_documents_make_an_empty_index(docs, tmp_path):
    assert BM25F(Index.build(docs[:0], FIELDS, path=tmp_path, scorers=[BM25F])).search("w1").empty


def test_bad_input_in_a_late_segment_is_named_and_leaves_the_old_index(docs, tmp_path):
    Index.build(docs[:3], FIELDS, path=tmp_path)
    with pytest.raises(FileExistsError, match="overwrite"):
        Index.build(docs, FIELDS, path=tmp_path)
    with pytest.raises(ValueError, match=r"duplicate ids: 'd2'.*row 399"):
        Index.build(docs.replace("d399", "d2"), FIELDS, id_column="docno", path=tmp_path, overwrite=True)
    with pytest.raises(ValueError, match="no column 'body'"):
        Index.build([docs[:300], docs[300:][["title"]]], FIELDS, path=tmp_path, overwrite=True)
    assert len(Index.load(tmp_path)) == 3
    assert not leftovers(tmp_path)


def test_scorers_need_a_path_and_must_be_functions(docs, bm25, tmp_path):
    with pytest.raises(ValueError, match="Pass path"):
        Index.build(docs, FIELDS, scorers=[BM25F])
    with pytest.raises(TypeError, match="functions that make a scorer"):
        Index.build(docs, FIELDS, path=tmp_path, scorers=[bm25])


@pytest.mark.parametrize("room", [50, 1000, 8000])
def test_a_full_disk_leaves_the_old_index(docs, tmp_path, room):
    resource = pytest.importorskip("resource")
    Index.build(docs[:3], FIELDS, path=tmp_path, scorers=[BM25F])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(OSError, match="nothing was saved"):
            Index.build(docs, FIELDS, path=tmp_path, overwrite=True, scorers=[BM25F])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(Index.load(tmp_path, check=True)) == 3
    assert not leftovers(tmp_path)


# A child is forked for every few steps of a job, and kills itself just before one.
KILLS = """
import os, signal, sys, pandas as pd, fts_batch as fts
import fts_batch.index
path, docs = sys.argv[1], pd.DataFrame({"text": ["oak elm", "oak ash", "oak"]})
fts.index._build._SEGMENT_BYTES = fts._storage._files._HELD_BYTES = 1
def build(docs):
    fts.Index.build(docs, ["text"], path=path, overwrite=True, scorers=[fts.BM25F], n_jobs=1)
def update():
    fts.index.update_saved(path, lambda old: (docs[1:], None, [fts.BM25F]), False, 1)
job = update if sys.argv[2] == "update" else lambda: build(docs)
build(docs[:1]), job()
for step in range(0, 10_000, 11):
    build(docs[:1])
    assert len(os.listdir(path)) == 3
    if not os.fork():
        events = iter(range(step, -1, -1))
        def hook(event, _):
            if event in ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir") and not next(events):
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(hook)
        job()
        os._exit(0)
    status = os.wait()[1]
    print(status, len(fts.BM25F(fts.Index.load(path, check=True)).search("oak")))
    if not status:
        break
"""


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs fork")
@pytest.mark.parametrize("job", ["build", "update"])
def test_a_job_killed_at_any_step_leaves_a_whole_index_and_the_next_leaves_no_litter(tmp_path, job):
    output = subprocess.run([sys.executable, "-c", KILLS, tmp_path, job], check=True, capture_output=True, timeout=600)
    statuses, sizes = np.array(output.stdout.split(), int).reshape(-1, 2).T
    assert set(statuses[:-1]) == {signal.SIGKILL}
    assert list(sizes) == sorted(sizes)
    assert (set(sizes), len(sizes) > 10) == ({1, 3}, True)
    assert not leftovers(tmp_path)
