import errno
import json
import math
import os
import pickle
import shutil
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from corpora import all_scores
from numpy.testing import assert_allclose, assert_array_equal

from fts_batch import BM25F, PLSA, Analyzer, Index, Reranker, Speller, _storage, distributed
from fts_batch.index._saved import contents_to_save

SAVED = Path(__file__).parents[1] / "saved"
OAK = pd.DataFrame({"text": ["oak"]})


@pytest.fixture
def folder(index, tmp_path):
    index.save(tmp_path / "index")
    return tmp_path / "index"


def saved_form(index):
    """The settings and arrays that `Index.save` writes when it stores no scorers."""
    settings, arrays = contents_to_save(index.reader)
    return settings | {"scorers": []}, arrays


@pytest.mark.parametrize("mmap", [True, False])
def test_a_loaded_index_is_the_saved_one(folder, bm25, queries, mmap):
    loaded = Index.load(folder, mmap=mmap)
    pd.testing.assert_frame_equal(BM25F(loaded, **bm25.params).search(queries), bm25.search(queries))
    assert len(loaded.drop(["d1"]).add(pd.DataFrame({"docno": ["x"], "title": "a", "body": "b"}))) == 400


@pytest.mark.parametrize(
    "ids",
    [
        *(pd.Series(["007", "NA"], dtype=kind) for kind in (object, str, "string[python]", "category")),
        *(pd.Series([7, 3], dtype=kind) for kind in ("int16", "uint64", "Int64", "float64", "int32[pyarrow]", object)),
        pd.Series(["a", "b"], dtype=pd.ArrowDtype(pa.string())),
        pd.Series([], dtype=str),
    ],
)
def test_ids_keep_their_values_and_type(ids, tmp_path):
    index = Index.build(pd.DataFrame({"key": ids}).assign(text="oak"), ["text"], id_column="key")
    index.save(tmp_path)
    pd.testing.assert_index_equal(Index.load(tmp_path).ids, index.ids)


@pytest.mark.parametrize("source", ["index", "frame"])
def test_a_loaded_model_is_the_saved_one(index, tmp_path, source):
    X = index if source == "index" else pd.DataFrame(index.counts().toarray(), index.ids, index.terms)
    model = PLSA(3, tol=0.01, beta=0.9, stopwords={"w1"} if source == "index" else None).fit(X)
    model.save(tmp_path)
    loaded = PLSA.load(tmp_path)
    assert_array_equal(loaded.transform(X), model.transform(X))
    assert_array_equal(loaded.doc_topic_, model.doc_topic_)
    assert loaded.top_words().equals(model.top_words())
    assert loaded.history_.equals(model.history_)
    assert loaded.ids_.equals(model.ids_)
    with pytest.raises(ValueError, match="saved PLSA"):
        Index.load(tmp_path)


@pytest.mark.filterwarnings("ignore:.*PyStemmer")
def test_format_1_opens():
    """Its documents are `rust rust db`, `rust db languages` and `python db tools`, stemmed."""
    index = Index.load(SAVED / "index-1")
    assert list(index.ids) == ["a", "b", "c"]
    assert_allclose(all_scores(BM25F(index), "rust"), [math.log(1.6) * 5 / 3.5, math.log(1.6), 0], rtol=1e-6)
    assert Speller(index, min_df=1).correct("langauges")[0] == "languages"
    words = PLSA.load(SAVED / "plsa-1").top_words(5).set_index("term").probability
    assert words.to_dict() == pytest.approx({"db": 1 / 3, "rust": 1 / 3} | dict.fromkeys(words.index[2:], 1 / 9))
    assert set(words.index[2:]) == {"languages", "python", "tools"}


def test_only_an_index_is_overwritten_and_only_on_request(index, folder, tmp_path):
    with pytest.raises(FileExistsError, match="overwrite"):
        index.save(folder)
    (tmp_path / "manifest.json").write_text('{"name": "my site"}')
    for path in (tmp_path, tmp_path / "manifest.json"):
        with pytest.raises(FileExistsError, match="not a saved Index"):
            index.save(path, overwrite=True)


def test_an_open_index_outlives_a_save_over_it(folder, index):
    opened = Index.load(folder)
    pickled = pickle.dumps(opened)
    assert len(pickled) < 500
    assert len(pickle.loads(pickled)) == 400
    Index.build(OAK, ["text"]).save(folder, overwrite=True)
    assert BM25F(opened).search("w3").equals(BM25F(index).search("w3"))
    assert len(list(folder.glob("data-*"))) == len(Index.load(folder)) == 1
    with pytest.raises(ValueError, match="saved over"):
        pickle.loads(pickled)


@pytest.mark.parametrize("harm", ["remove", "cut", "flip"])
def test_any_damaged_file_is_named(folder, harm):
    for file in [folder / "manifest.json", *folder.glob("*/*")]:
        content = file.read_bytes()
        middle = content.index(b"title") if file.suffix == ".json" else len(content) // 2
        file.unlink()
        if harm != "remove":
            file.write_bytes(
                content[:middle] + (bytes([content[middle] ^ 1]) + content[middle + 1 :]) * (harm == "flip")
            )
        with pytest.raises((ValueError, FileNotFoundError), match=file.name):
            Index.load(folder)
        file.write_bytes(content)


def test_an_unsound_matrix_with_right_checksums_is_refused(index, tmp_path):
    settings, arrays = saved_form(index)
    _storage.save(tmp_path, "Index", settings, arrays | {"0-terms-indices": arrays["0-terms-indices"] + 9999}, False)
    with pytest.raises(ValueError, match="0-terms-indices"):
        Index.load(tmp_path)


def test_a_newer_format_asks_for_an_upgrade(folder):
    manifest = folder / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 99}))
    with pytest.raises(ValueError, match=r"manifest.json has format version 99.*Upgrade"):
        Index.load(folder)


def test_another_stemmer_version_warns_also_after_saving_again(tmp_path, monkeypatch):
    Index.build(OAK, ["text"], analyzer=Analyzer(stemmer="english")).save(tmp_path)
    monkeypatch.setattr("importlib.metadata.version", lambda name: "99.0")
    for number in (1, 2):
        with pytest.warns(UserWarning, match="PyStemmer"):
            Index.load(tmp_path).add(OAK.set_axis([number])).save(tmp_path, overwrite=True)


def test_in_format_1_the_words_show_whether_the_stemmer_has_changed(tmp_path):
    index = Index.build(pd.DataFrame({"text": ["running"]}), ["text"], analyzer=Analyzer(stemmer="english"))
    settings, arrays = saved_form(index)
    settings["analyzer"]["stemmer_package"] = None
    _storage.save(tmp_path / "same", "Index", settings, arrays, False)
    _storage.save(
        tmp_path / "other", "Index", settings, arrays | {"terms": pa.array(["runn"], pa.large_string())}, False
    )
    assert list(Index.load(tmp_path / "same").terms) == ["run"]
    with pytest.warns(UserWarning, match="PyStemmer"):
        Index.load(tmp_path / "other")


@pytest.mark.parametrize("harm", [lambda text: text[:99], lambda text: "", lambda text: text.replace("title", "x")])
def test_a_damaged_index_is_overwritten_on_request(folder, harm):
    (folder / "manifest.json").write_text(harm((folder / "manifest.json").read_text()))
    with pytest.raises(FileExistsError, match="overwrite=True"):
        Index.build(OAK, ["text"]).save(folder)
    Index.build(OAK, ["text"]).save(folder, overwrite=True)
    assert len(Index.load(folder)) == len(list(folder.glob("data-*"))) == 1


def test_a_save_first_clears_what_killed_saves_left(folder):
    (dead := folder / f"data-{'0' * 16}").mkdir()
    with _storage.open_draft(folder, "Index", overwrite=True) as draft:
        assert not dead.exists()
        assert len(Index.load(folder)) == 400
        draft.commit({}, {})


@pytest.mark.slow
def test_an_array_of_2_to_the_31_entries_is_saved(tmp_path):
    (values := np.zeros(2**31 + 1, np.int8))[-1] = 7
    _storage.save(tmp_path / "big", "Array", {}, {"values": values}, False)
    loaded = _storage.load(tmp_path / "big", "Array", lambda saved: saved.numbers("values"))
    assert (len(loaded), loaded[-1]) == (2**31 + 1, 7)
    shutil.rmtree(tmp_path / "big")


# A child is forked for each step of a save, and kills itself just before it.
KILLS = """
import os, signal, sys, pandas as pd, fts_batch as fts
old, new = (fts.Index.build(pd.DataFrame({"text": ["oak"] * n}), ["text"], n_jobs=1) for n in (1, 2))
for step in range(1000):
    fts.Index.concat([old]).save(sys.argv[1], overwrite=True)  # A copy, which does not know the folder.
    if not os.fork():
        events = iter(range(step, -1, -1))
        def hook(event, _):
            if event in ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir") and not next(events):
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(hook)
        new.save(sys.argv[1], overwrite=True)
        os._exit(0)
    status = os.wait()[1]
    print(status, len(fts.BM25F(fts.Index.load(sys.argv[1])).search("oak")))
    if not status:
        break
"""


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs fork")
def test_a_save_killed_at_any_step_leaves_a_whole_index(tmp_path):
    output = subprocess.run([sys.executable, "-c", KILLS, tmp_path], check=True, capture_output=True, timeout=600)
    statuses, sizes = np.array(output.stdout.split(), int).reshape(-1, 2).T
    assert set(statuses[:-1]) == {signal.SIGKILL}
    assert list(sizes) == sorted(sizes)
    assert min(np.bincount(sizes)[1:]) > 10
    assert len(list(tmp_path.glob("data-*"))) == 1


def test_a_full_disk_leaves_the_previous_index(index, tmp_path):
    resource = pytest.importorskip("resource")
    Index.build(OAK, ["text"]).save(tmp_path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8000, limits[1]))
    try:
        with pytest.raises(OSError, match="nothing was saved"):
            index.save(tmp_path, overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(list(tmp_path.glob("data-*"))) == len(Index.load(tmp_path)) == 1


@pytest.mark.filterwarnings("ignore:.*PyStemmer")
def test_format_1_of_shards_and_rerankers_opens():
    pairs = pd.DataFrame({"query": "rust", "docno": ["a", "b" * 20, "c"]})
    scores = distributed.BM25F(SAVED / "shards-1").score(pairs).compute()
    assert_allclose(scores, [math.log(1.6) * 5 / 3.5, math.log(1.6), 0], rtol=1e-6)
    reranker = Reranker.load(SAVED / "reranker-1", Index.load(SAVED / "index-1"))
    assert_allclose(reranker.search("rust").score, [8.492698, 5.025901], rtol=1e-5)  # As when it was saved.


def test_a_folder_that_cannot_be_synced_is_saved_to(index, tmp_path, monkeypatch):
    def files_only(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", files_only)
    index.save(tmp_path)
    assert len(Index.load(tmp_path)) == len(index)


def test_a_load_during_saves_gives_the_old_or_the_new_index(index, tmp_path):
    versions = [index, index.drop(index.ids[:1])]
    Index.concat([index]).save(tmp_path)
    with ThreadPoolExecutor(1) as pool:
        saving = pool.submit(
            lambda: [Index.concat([versions[n % 2]]).save(tmp_path, overwrite=True) for n in range(30)]
        )
        while not saving.done():
            loaded = Index.load(tmp_path)
            assert loaded.counts().shape[0] == len(loaded) in map(len, versions)
        saving.result()


def test_a_save_waits_for_a_reader_that_holds_the_manifest_as_on_windows(folder, monkeypatch):
    replace, refusals = os.replace, [PermissionError(errno.EACCES, "The file is in use")] * 2

    def in_use(new, old):
        if refusals:
            raise refusals.pop()
        replace(new, old)

    monkeypatch.setattr(os, "replace", in_use)
    Index.build(OAK, "text").save(folder, overwrite=True)
    assert not refusals
    assert len(Index.load(folder)) == 1


def test_old_files_that_cannot_be_removed_while_mapped_go_with_the_next_save(folder, monkeypatch):
    def mapped(*args, **options):
        raise PermissionError(errno.EACCES, "The file is in use")

    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", mapped)
        Index.build(OAK, "text").save(folder, overwrite=True)
    assert (len(Index.load(folder)), len(list(folder.glob("data-*")))) == (1, 2)
    Index.build(OAK, "text").save(folder, overwrite=True)
    assert len(list(folder.glob("data-*"))) == 1
