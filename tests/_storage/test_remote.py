"""Saved folders at URLs. A test that takes `store` runs in memory, and also on an S3 server."""

import contextlib
import json
import os
import pickle
import shutil
import socket
import subprocess
import sys
import threading
import traceback
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import pandas as pd
import pytest
from corpora import catalogues
from fsspec.implementations.memory import MemoryFileSystem
from stores import checking_keys, files_at, read, write

import fts_batch as fts
from fts_batch._storage import Url, open_draft
from fts_batch._storage._cache import locked_entry, make_room


def index_of(*texts):
    return fts.Index.build(pd.DataFrame({"docno": list(texts), "text": list(texts)}), "text")


def ids_at(url):
    return fts.Index.load(url).ids.tolist()


def data_folders(url):
    return {name.partition("/")[0] for name in files_at(url) if name.startswith("data-")}


def entries(cache):
    return [path for path in cache.iterdir() if path.is_dir()]


def copy_files(folder, url):
    for file in filter(Path.is_file, folder.rglob("*")):
        write(f"{url}/{file.relative_to(folder).as_posix()}", file.read_bytes())


def counting(monkeypatch, method):
    calls = []
    original = getattr(Url, method)
    monkeypatch.setattr(Url, method, lambda url, *args: calls.append(url) or original(url, *args))
    return calls


def test_every_kind_of_folder_is_saved_and_loaded(store, cache, docs, queries):
    index = fts.Index.build(docs, ["title", "body"], path=f"{store}/index", scorers=[fts.BM25F])
    letters = fts.Index.build(docs, "title", analyzer=fts.Analyzer(ngrams=3))
    model = fts.PLSA(2).fit(index)
    scorer = fts.Hybrid([fts.BM25F(index), fts.TfIdf(letters), fts.TopicScorer(index, models=model)])
    left, right = catalogues()
    pairs = fts.Matcher("name").suggest(left, right)
    matcher = fts.Matcher("name").fit(left, right, pairs.assign(label=pairs.left == pairs.right))
    for name, value in {
        "scorer": scorer,
        "model": model,
        "matcher": matcher,
        "ranker": fts.Reranker(scorer.scorers[0]),
    }.items():
        value.save(f"{store}/{name}")
    model.report(f"{store}/report.html")

    shutil.rmtree(cache)
    loaded = pickle.loads(pickle.dumps(fts.Index.load(f"{store}/index/")))
    assert fts.load_scorer(f"{store}/scorer", loaded).search(queries).equals(scorer.search(queries))
    assert fts.PLSA.load(f"{store}/model").top_words().equals(model.top_words())
    assert fts.Matcher.load(f"{store}/matcher").match(left, right).equals(matcher.match(left, right))
    assert fts.Reranker.load(f"{store}/ranker", loaded).index is loaded
    assert b"2 topics" in read(f"{store}/report.html")


def test_a_folder_of_an_older_release_opens_once_it_is_copied_there(store, cache):
    folder = Path(__file__).parents[1] / "saved/index-1"
    copy_files(folder, f"{store}/old")
    old = fts.Index.load(f"{store}/old")
    assert (old.counts() != fts.Index.load(folder).counts()).nnz == 0
    old.drop(old.ids[:1]).save(f"{store}/old", overwrite=True)
    assert len(ids_at(f"{store}/old")) == len(old) - 1


def test_only_the_same_kind_is_overwritten_and_only_on_request(store):
    index_of("oak").save(f"{store}/a")
    write(f"{store}/b/notes.txt", "mine")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        index_of("elm").save(f"{store}/a")
    for taken in (f"{store}/a", f"{store}/b", f"{store}/b/notes.txt"):
        with pytest.raises(FileExistsError, match="left alone"):
            fts.BM25F(index_of("elm")).save(taken, overwrite=True)
    index_of("elm").save(f"{store}/a", overwrite=True)
    assert ids_at(f"{store}/a") == ["elm"]
    assert len(data_folders(f"{store}/a")) == 1


class Killed(BaseException):
    pass


def test_a_save_that_dies_at_any_request_leaves_one_whole_index(store, cache, monkeypatch):
    """After its last request, the dying process gets no other through, and so cannot tidy up."""
    url = f"{store}/index"
    found = set()
    original = Url._store
    for n_writes in range(100):
        index_of("old").save(url, overwrite=True)
        assert len(data_folders(url)) == 1
        remaining = [n_writes]

        def dying(self, writes=False, remaining=remaining):
            remaining[0] -= writes
            if remaining[0] < 0:
                raise Killed
            return original(self, writes)

        with monkeypatch.context() as patch, contextlib.suppress(Killed):
            patch.setattr(Url, "_store", dying)
            index_of("new").save(url, overwrite=True)
        shutil.rmtree(cache)
        found.add((*ids_at(url), remaining[0] < 0))
        if remaining[0] >= 0:
            break
    assert found == {("old", True), ("new", True), ("new", False)}


@pytest.mark.parametrize("n_earlier", [0, 1])
@pytest.mark.parametrize("n_winners", [1, 3])
def test_of_two_saves_the_later_to_commit_fails(store, n_earlier, n_winners):
    url = f"{store}/index"
    for _ in range(n_earlier):
        index_of("old").save(url)
    with open_draft(url, "Index", overwrite=True) as slow:
        for number in range(n_winners):
            index_of(f"quick {number}").save(url, overwrite=True)
        with pytest.raises(FileExistsError, match="Another process has saved"):
            slow.commit({}, {"ids": [1]})
    assert ids_at(url) == [f"quick {n_winners - 1}"]
    assert len(data_folders(url)) == 1


def test_a_change_since_the_load_is_not_undone(store):
    url = f"{store}/index"
    index_of("oak").save(url)
    mine = fts.Index.load(url)
    fts.Index.load(url).add(pd.DataFrame({"docno": ["elm"], "text": "elm"})).save(url, overwrite=True)
    with pytest.raises(FileExistsError, match="has changed since"):
        mine.drop(["oak"]).save(f"{url}/", overwrite=True)
    assert ids_at(url) == ["oak", "elm"]


def test_a_winner_that_is_slow_to_finish_does_not_undo_the_next_save(store, cache, monkeypatch):
    url = f"{store}/index"
    index_of("old").save(url)
    upload = Url.upload

    def delayed(self, path):
        if str(self) == f"{url}/manifest.json":
            monkeypatch.setattr(Url, "upload", upload)
            index_of("next").save(url, overwrite=True)
        upload(self, path)

    monkeypatch.setattr(Url, "upload", delayed)
    index_of("slow").save(url, overwrite=True)
    shutil.rmtree(cache)
    assert ids_at(url) == ["next"]


@pytest.mark.parametrize("n_later", [1, 2])
def test_an_earlier_save_that_is_copied_back_is_never_passed_over(store, tmp_path, n_later):
    url = f"{store}/index"
    backup = tmp_path / "backup"
    index_of("good").save(backup)
    copy_files(backup, url)
    for _ in range(n_later):
        index_of("bad").save(url, overwrite=True)
    copy_files(backup, url)
    with pytest.raises(ValueError, match=f"^An earlier save has been put back in {url}.*delete {url}/claims "):
        ids_at(url)
    fts.Index.load(backup).save(url, overwrite=True)
    assert ids_at(url) == ["good"]

    copy_files(backup, url)
    files, key = fsspec.url_to_fs(f"{url}/claims", use_listings_cache=False)
    for name in files.find(key):
        files.rm_file(name)
    assert ids_at(url) == ["good"]
    index_of("next").save(url, overwrite=True)
    assert ids_at(url) == ["next"]

    index_of("built elsewhere").save(backup, overwrite=True)
    copy_files(backup, url)
    assert ids_at(url) == ["built elsewhere"]


@pytest.mark.parametrize("is_update", [False, True])
def test_a_copy_has_the_new_index_though_its_save_stopped_just_after_the_claim(store, tmp_path, monkeypatch, is_update):
    url = f"{store}/index"
    if is_update:
        index_of("old").save(url)
    upload = Url.upload

    def failing(self, path):
        if str(self) == f"{url}/manifest.json":
            raise ConnectionError
        upload(self, path)

    with monkeypatch.context() as patch:
        patch.setattr(Url, "upload", failing)
        index_of("new").save(url, overwrite=True)
    for name in files_at(url):
        write(f"{store}/copy/{name}", read(f"{url}/{name}"))
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(read(f"{url}/{name}"))
    for place in (url, f"{store}/copy", tmp_path):
        assert ids_at(place) == ["new"]
        with pytest.raises(FileExistsError, match="holds a saved Index already"):
            index_of("next").save(place)
        index_of("next").save(place, overwrite=True)
        assert ids_at(place) == ["next"]


def test_a_claim_whose_answer_was_lost_is_still_won(store, monkeypatch):
    create = Url.create
    monkeypatch.setattr(Url, "create", lambda url, content: create(url, content) and create(url, content))
    index_of("oak").save(f"{store}/index")
    assert ids_at(f"{store}/index") == ["oak"]


def test_a_load_during_a_save_gives_the_new_index(store, cache, monkeypatch):
    url = f"{store}/index"
    index_of("old").save(url)
    shutil.rmtree(cache)
    download = Url.download

    def overtaken(self, path):
        download(self, path)
        monkeypatch.setattr(Url, "download", download)
        index_of("new").save(url, overwrite=True)

    monkeypatch.setattr(Url, "download", overtaken)
    assert ids_at(url) == ["new"]


def test_a_store_that_ignores_the_condition_is_refused_for_updates(memory, monkeypatch):
    pipe_file = MemoryFileSystem.pipe_file
    monkeypatch.setattr(MemoryFileSystem, "pipe_file", lambda store, key, content, **_: pipe_file(store, key, content))
    with open_draft(f"{memory}/index", "Index", overwrite=False) as rival:
        write(f"{rival.folder}/ids.arrow", "The rival may yet believe that it has won.")
        index_of("old").save(f"{memory}/index", overwrite=True)
        assert rival.folder.exists()
    with pytest.raises(FileExistsError, match="simultaneous updates could be lost"):
        index_of("new").save(f"{memory}/index", overwrite=True)
    assert ids_at(f"{memory}/index") == ["old"]


# The cache


def test_a_machine_downloads_a_save_once(store, cache, monkeypatch):
    downloads = counting(monkeypatch, "download")
    index_of("oak").save(f"{store}/index")
    assert ids_at(f"{store}/index") == ["oak"]
    assert not downloads
    shutil.rmtree(cache)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ids_at, [f"{store}/index"] * 4)) == [["oak"]] * 4
    assert len(downloads) == len(set(downloads)) > 0

    next(entries(cache)[0].iterdir()).unlink()
    assert ids_at(f"{store}/index") == ["oak"]


def test_a_damaged_copy_is_downloaded_again(memory, cache):
    index_of("oak").save(f"{memory}/index")
    file = entries(cache)[0] / "ids.arrow"
    file.write_bytes(file.read_bytes().replace(b"oak", b"elm"))
    assert ids_at(f"{memory}/index") == ["oak"]


@pytest.mark.parametrize("damage", [lambda content: content.replace(b"oak", b"elm"), lambda content: content[:-9]])
def test_a_damaged_download_is_refused_and_not_kept(store, cache, damage):
    index_of("oak").save(f"{store}/index")
    shutil.rmtree(cache)
    file = f"{store}/index/{data_folders(f'{store}/index').pop()}/ids.arrow"
    write(file, damage(read(file)))
    with pytest.raises(ValueError, match=f"^{file} has"):
        ids_at(f"{store}/index")
    assert not entries(cache)


def test_a_manifest_cannot_name_a_file_outside_the_cache(memory):
    index_of("oak").save(f"{memory}/index")
    manifest = json.loads(read(f"{memory}/index/manifest.json"))
    del manifest["crc32"]
    manifest["files"]["../../outside.arrow"] = manifest["files"]["ids.arrow"]
    manifest["crc32"] = zlib.crc32(json.dumps(manifest, sort_keys=True).encode())
    write(f"{memory}/index/manifest.json", json.dumps(manifest))
    with pytest.raises(ValueError, match="not one of ours"):
        ids_at(f"{memory}/index")


def test_the_cache_drops_what_was_used_longest_ago_and_what_was_abandoned(memory, cache, monkeypatch):
    index_of("a").save(f"{memory}/a")
    monkeypatch.setenv(
        "FTS_BATCH_CACHE_GB", f"{2.5 * sum(file.stat().st_size for file in cache.glob('*/*')) / 1e9:.9f}"
    )
    index_of("b").save(f"{memory}/b")
    open_while_dropped = fts.Index.load(f"{memory}/b")
    for name in ("partial-abandoned", "users-own"):
        (cache / name).mkdir()
    for entry in entries(cache):
        os.utime(entry, (0, 0))
    ids_at(f"{memory}/a")
    index_of("c").save(f"{memory}/c")

    assert len(entries(cache)) == 3
    assert open_while_dropped.ids.tolist() == ["b"]
    downloads = counting(monkeypatch, "download")
    assert [ids_at(f"{memory}/{name}") for name in "acb"] == [["a"], ["c"], ["b"]]
    assert {file.parents[1].name for file in downloads} == {"b"}


def test_an_entry_in_use_holds_up_no_other_however_alike_their_names(cache, monkeypatch):
    monkeypatch.setenv("FTS_BATCH_CACHE_GB", "0")
    names = [f"{number:032x}" for number in range(2)]
    for name in names:
        with locked_entry(name) as entry:
            entry.mkdir()
            (entry / "ids.arrow").write_text("oak")
    with locked_entry(names[0]):
        make_room(0)
        assert {path.stem for path in cache.iterdir()} == {names[0]}
        with locked_entry(names[1]) as entry:
            assert not entry.exists()


# Errors


@pytest.mark.parametrize(
    "url",
    [
        "s3://ann:hunter22@bucket/x",
        "https://hunter22@127.0.0.1/x",
        "https://127.0.0.1/x?Signature=hunter22",
        "simplecache::s3://a:hunter22@b/x",
    ],
)
def test_a_url_with_a_secret_is_refused_without_showing_it(url):
    with pytest.raises(ValueError, match="starts with") as error:
        fts.Index.load(url)
    assert "hunter22" not in str(error.value)


def test_paths_that_are_no_urls(tmp_path):
    index_of("oak").save((tmp_path / "a").as_uri())
    assert ids_at(tmp_path / "a") == ["oak"]
    fts.Hybrid([fts.BM25F(index_of("oak")), fts.TfIdf(index_of("oak"))]).save(tmp_path / "scorer")
    assert len(fts.load_scorer((tmp_path / "scorer").as_uri(), index_of("oak")).scorers) == 2
    with pytest.raises(ValueError, match="as a string"):
        index_of("oak").save(Path("s3://bucket/x"))
    with pytest.raises(ValueError, match="is a local path"):
        fts.Index.load(tmp_path / "a", storage_options={"anon": True})


@pytest.mark.parametrize("module", ["fsspec", "s3fs"])
@pytest.mark.slow
def test_a_missing_extra_is_named(module):
    code = f"import sys; sys.modules[{module!r}] = None; import fts_batch; fts_batch.Index.load('s3://bucket/x')"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stderr.splitlines()[-1].startswith(
        "ImportError: s3://bucket/x/manifest.json needs the extra fts-batch[remote]"
    )


CALLS = {
    "load": lambda url, **options: fts.Index.load(f"{url}/x", **options),
    "save": lambda url, **options: index_of("oak").save(f"{url}/x", **options),
    "scorer": lambda url, **options: fts.load_scorer(f"{url}/x", index_of("oak"), **options),
    "read": lambda url, **options: fts.io.read_run(f"{url}/x.parquet", **options),
    "glob": lambda url, **options: fts.io.read_run(f"{url}/x/*.csv", **options),
    "write": lambda url, **options: fts.io.write_run({1: {"a": 1.0}}, f"{url}/x.csv", **options),
}
KEYS = {"key": "AKIAMADEUPFORATEST", "secret": "a-made-up-secret", "token": "a-made-up-token"}


@contextlib.contextmanager
def dropping_connections():
    """A server that hangs up on every request."""

    def serve():
        with contextlib.suppress(OSError):
            while True:
                listener.accept()[0].close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


@pytest.mark.slow
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_an_error_names_the_url_and_the_cause_and_no_key(s3, s3_endpoint, call, monkeypatch):
    def failure(url, endpoint):
        with pytest.raises(OSError, match=f"^{url}") as error:
            call(url, storage_options=KEYS | {"endpoint_url": endpoint})
        shown = "".join(traceback.format_exception(error.value))
        assert not any(secret in shown for secret in KEYS.values())
        return str(error.value)

    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    assert "the bucket no-such-bucket does not exist" in failure("s3://no-such-bucket", s3_endpoint)
    with checking_keys(s3_endpoint):
        assert "access was refused" in failure(s3, s3_endpoint)
    with dropping_connections() as endpoint:
        assert "could not be reached" in failure(s3, endpoint)


def test_a_secret_in_a_librarys_message_is_masked(memory, monkeypatch):
    def leaking(*_):
        raise RuntimeError("a bad header: made-up-secret and a-made-up-token")

    monkeypatch.setattr(MemoryFileSystem, "cat_file", leaking)
    with pytest.raises(ConnectionError, match=r"a bad header: \*\*\* and \*\*\*\)"):
        fts.Index.load(f"{memory}/x", storage_options={"client_kwargs": KEYS})


@pytest.mark.slow
def test_options_reach_a_second_index_and_are_never_saved(s3, s3_endpoint, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
    options = {"storage_options": KEYS | {"endpoint_url": s3_endpoint}}
    first, second = index_of("oak"), index_of("oak")
    second.save(f"{s3}/second", **options)
    scorer = fts.Hybrid([fts.BM25F(first), fts.TfIdf(second)])
    scorer.save(f"{s3}/scorer", **options)
    for source in (scorer.spec, f"{s3}/scorer"):
        assert fts.load_scorer(source, first, **options).search("oak").score.tolist() == [2]

    assert scorer.spec["params"]["scorers"][1]["params"]["index"] == f"{s3}/second"
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_endpoint)
    stored = b"".join(read(f"{s3}/{name}") for name in files_at(s3)) + f"{scorer.spec} {vars(second)}".encode()
    assert not any(secret.encode() in stored for secret in KEYS.values())
