"""A folder or a glob is read whole, or refused."""

import bz2
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

import fts_batch as fts
from fts_batch.cli import main


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("data/part1.csv")


def write(name):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    text = f"docno,title\n{name},oak\n"
    if path.suffix == ".xlsx":
        pd.DataFrame({"docno": [name], "title": "oak"}).to_excel(path, index=False)
    else:
        path.write_bytes(bz2.compress(text.encode()) if path.suffix == ".bz2" else text.encode())


def indexed(source="data"):
    """The ids, or the error."""
    result = CliRunner().invoke(main, ["index", source, "--fields", "title", "--out", "index"], catch_exceptions=False)
    return result.stderr if result.exit_code else sorted(fts.Index.load("index").ids)


@pytest.mark.parametrize("source", ["data", "data/*", "data/**"])
@pytest.mark.parametrize("name", ["data/b.xlsx", "data/b.csv.bz2", "data/_b.csv", "data/day=2/b.CSV"])
def test_every_table_is_read(name, source):
    for other in (name, "data/README.md", "data/_SUCCESS", "data/.part1.csv.crc", "data/_temporary/0/c.csv"):
        write(other)
    assert indexed(source) == sorted(["data/part1.csv", name])


def test_a_linked_partition_is_read_and_a_circle_ends():
    write("elsewhere/b.csv")
    Path("data/day=2").symlink_to(Path("elsewhere").absolute())
    Path("elsewhere/up").symlink_to(Path("data").absolute())
    assert indexed() == ["data/part1.csv", "elsewhere/b.csv"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("data/000000_0", "000000_0 may hold data"),
        ("data/.old.csv", ".old.csv may hold data"),
        ("data/b.txt", "b.txt may hold data"),
        ("data/b.csv.xz", "b.csv.xz may hold data"),
        ("data/part1.xlsx", "one table twice"),
        ("data/guide.md", "both pages"),
        ("data/corpus.jsonl", "beside BEIR's"),
        ("data/_delta_log/0.json", "Delta"),
        ("data/metadata/v1.metadata.json", "Iceberg"),
        ("_delta_log/0.json", "Delta"),
    ],
)
def test_what_cannot_be_read_whole_is_refused(name, message):
    write(name)
    assert message in indexed()


def test_a_glob_into_a_delta_table_is_refused():
    write("data/_delta_log/0.json")
    assert "Delta" in indexed("data/*.csv")


@pytest.mark.parametrize(("target", "message"), [("gone.csv", "missing"), ("part1.csv", "one table twice")])
def test_a_link_that_is_broken_or_repeats_a_file_is_refused(target, message):
    Path("data/link.csv").symlink_to(target)
    assert message in indexed()


def test_a_glob_chooses_the_pages_of_a_mixed_folder():
    for name in ("data/README.md", "data/guide/a.md"):
        write(name)
    assert indexed("data/**/*.md") == ["README.md", "guide/a.md"]


def test_an_index_may_lie_in_the_folder_of_its_documents():
    for _ in range(2):
        result = CliRunner().invoke(main, ["index", "data", "--fields", "title", "-o", "data/index", "--overwrite"])
        assert "Indexed 1 documents" in result.stderr


def test_a_sites_settings_are_no_table():
    for name in ("site/a.md", "site/package.json", "site/.markdownlint.json"):
        write(name)
    assert indexed("site") == ["a.md"]
