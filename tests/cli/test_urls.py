"""Tables and folders at URLs give what local ones do."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from stores import files_at, read, write

import fts_batch as fts
from fts_batch._storage import _paths
from fts_batch.io import ReadOptions, read_batches


def upload(folder, url):
    for file in filter(Path.is_file, Path(folder).rglob("*")):
        write(f"{url}/{file.relative_to(folder).as_posix()}", file.read_bytes())


def test_every_command_takes_urls(run, shop, store):
    Path("stop.txt").write_text("oak\n")
    Path("synonyms.txt").write_text("elm, ash\n")
    upload(".", store)
    lines = [
        "index {}/docs.csv --fields title,body --store all --stopwords {}/stop.txt --out {}/index",
        "update {}/index --synonyms {}/synonyms.txt",
        "update {}/index --drop {}/qrels.csv --out {}/next",
        "update {}/next --add {}/docs.csv --replace",
        "search {}/next {}/queries.csv --out {}/run.trec.gz",
        "evaluate {}/run.trec.gz {}/qrels.csv --report {}/report.html --index {}/next --queries {}/queries.csv",
        "topics {}/index --topics 2 --save {}/model --report {}/topics.html",
        "train {}/index {}/queries.csv {}/qrels.csv --feature topics={}/model --out {}/ranker",
        "score {}/index {}/new.csv --scorer {}/ranker",
        "match {}/docs.csv {}/docs.csv --on title --id docno --suggest 5 --out {}/pairs.xlsx",
        "duplicates {}/pairs.xlsx --on left_title",
        "info {}/next",
    ]
    for line in lines:
        assert run(line.replace("{}", store)).stdout == run(line.replace("{}", ".")).stdout
    assert read(f"{store}/report.html") == Path("report.html").read_bytes()


@pytest.mark.parametrize("suffix", ["parquet", "feather", "xlsx", "csv.gz", "tsv", "jsonl", "json"])
def test_each_format_is_written_and_read(run, shop, store, suffix):
    shop.index.save("index")
    run(f"score index new.csv --out {store}/scored.{suffix}")
    run(f"score index new.csv --out scored.{suffix}")
    again = "score index {}/scored.{} --name again"
    assert run(again.format(store, suffix)).stdout == run(again.format(".", suffix)).stdout


FILES = ["day=1/a.csv", "day=1/b c[1].csv", "day=2/deep/a.csv", "day=2/_SUCCESS", ".hidden/a.csv", "README.md"]


@pytest.mark.parametrize(
    "source",
    ["t", "t/", "t/*/*.csv", "t/**/a.csv", "t/day=*", "t/**/deep", "t/day=1/**", "t/day=?/a.csv", "t/day=1/b c[1].csv"],
)
def test_folders_and_globs_give_the_same_rows(run, store, source):
    for number, name in enumerate(FILES):
        Path("t", name).parent.mkdir(parents=True, exist_ok=True)
        Path("t", name).write_text(f"text\nfile {number}\n")
    fts.Index.build(pd.DataFrame({"text": ["oak"]}), "text").save("t/day=2/index")
    upload(".", store)
    write(f"{store}/t2/day=3/a.csv", "text\nof a folder with a longer name\n")
    assert run(f"duplicates '{store}/{source}' --on text").stdout == run(f"duplicates '{source}' --on text").stdout


def test_markdown_and_beir_folders(run, store, beir):
    Path("site/s3").mkdir(parents=True)
    Path("site/s3/a.md").write_text("# Buckets\nSee [keys](../b.md).")
    upload(".", store)
    for source in ("site", "site/**/*.md"):
        assert fts.io.read_markdown(f"{store}/{source}").equals(fts.io.read_markdown(source))
    assert all(map(pd.DataFrame.equals, fts.io.read_beir(f"{store}/beir"), fts.io.read_beir(beir)))


@pytest.mark.parametrize("log", ["_delta_log/0.json", "metadata/v1.metadata.json", ".hoodie/hoodie.properties"])
def test_a_transactional_table_is_refused(run, store, log):
    write(f"{store}/t/{log}", "{}")
    write(f"{store}/t/data/a.csv", "text\noak\n")
    assert "rows that were deleted" in run(f"duplicates {store}/t/data/*.csv --on text", 1).stderr


def test_an_input_is_not_written_over_and_a_failed_job_writes_nothing(run, shop, store):
    shop.index.save(f"{store}/index")
    write(f"{store}/logs/a.csv", "query,docno\noak,000\noak,gone\n")
    before = files_at(store)
    assert "which this command reads" in run(f"score {store}/index {store}/logs --out {store}/logs/a.csv", 1).stderr
    assert "'gone'" in run(f"score {store}/index {store}/logs --out {store}/scored.csv", 1).stderr
    assert "would change" in run(f"update {store}/index --out {store}/index/", 2).stderr
    assert files_at(store) == before


def test_a_parquet_file_is_read_a_part_at_a_time(store, monkeypatch):
    content = pd.DataFrame(np.random.default_rng(0).random((40_000, 3)), columns=[*"abc"]).to_parquet(
        row_group_size=4000
    )
    write(f"{store}/a.parquet", content)
    sizes = []
    readinto = _paths._RemoteFile.readinto
    monkeypatch.setattr(_paths._RemoteFile, "readinto", lambda *args: sizes.append(readinto(*args)) or sizes[-1])
    batches = read_batches(f"{store}/a.parquet", {}, ReadOptions(), 4000)
    next(batches)
    assert sum(sizes) < len(content) / 4
    assert sum(len(batch.table) for batch in batches) == 36_000
    assert sum(sizes) < 1.2 * len(content)


@pytest.mark.parametrize("suffix", ["parquet", "xlsx", "csv.gz"])
def test_a_connection_that_drops_in_a_file_is_not_taken_for_damage(run, shop, memory, suffix, monkeypatch):
    def dropped(*_):
        raise OSError("Connection reset by peer")

    run(f"duplicates docs.csv --on title --out {memory}/a.{suffix}")
    monkeypatch.setattr("fsspec.implementations.memory.MemoryFile.readinto", dropped)
    assert run(f"duplicates {memory}/a.{suffix} --on body", 1).stderr.startswith(
        f"Error: {memory}/a.{suffix} could not be"
    )


@pytest.mark.slow
def test_a_listing_of_more_than_one_page_is_whole(s3):
    import fsspec

    names = [f"t/{number:04}.md" for number in range(1010)]
    fsspec.filesystem("s3").pipe({f"{s3}/{name}": b"" for name in [*names, "t/empty/"]})
    for source in ("t", "t/*.md"):
        assert list(map(str, fts.io.all_files(_paths.path_of(f"{s3}/{source}")))) == [f"{s3}/{name}" for name in names]


@pytest.mark.slow
def test_updates_that_race_or_are_killed_lose_nothing(run, s3, s3_log):
    def update(docno):
        Path(f"{docno}.csv").write_text(f"docno,text\n{docno},oak\n")
        command = [sys.executable, "-m", "fts_batch", "update", f"{s3}/index", "--add", f"{docno}.csv"]
        return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)

    fts.Index.build(pd.DataFrame({"docno": ["first"], "text": "oak"}), "text").save(f"{s3}/index")
    with s3_log.open() as requests:
        requests.read()
        with update("killed") as killed:
            while killed.poll() is None and ".arrow" not in requests.readline():
                pass
            killed.kill()
    before = fts.Index.load(f"{s3}/index", check=True).ids.tolist()
    assert before in (["first"], ["first", "killed"])  # On a busy machine, the kill may come after the commit.

    racers = {docno: update(docno) for docno in "abc"}
    messages = {docno: process.communicate()[1] for docno, process in racers.items()}
    winners = {docno for docno, process in racers.items() if process.returncode == 0}
    assert winners
    assert set(fts.Index.load(f"{s3}/index").ids) == {*before, *winners}
    assert all("Another process has saved" in messages[docno] for docno in racers.keys() - winners)


def test_a_folder_that_cannot_be_listed_is_not_left_out(run, memory, monkeypatch):
    def ls(store, path, **options):
        if path.endswith("day=2"):
            raise OSError("Slow down")
        return original(store, path, **options)

    for day in (1, 2):
        write(f"{memory}/t/day={day}/a.csv", "text\noak\n")
    original = MemoryFileSystem.ls
    monkeypatch.setattr(MemoryFileSystem, "ls", ls)
    assert f"{memory}/t/day=2 could not be reached" in run(f"duplicates {memory}/t/*/*.csv --on text", 1).stderr
