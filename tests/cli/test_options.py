"""Nothing that a command reads is written over, no option is dropped, and the help describes every one."""

import csv
import os
import re
import shlex
import subprocess
import sys
import warnings
from pathlib import Path

import click
import pandas as pd
import pytest

from fts_batch.cli import main

# The guards


@pytest.fixture
def files(run, shop):
    run("index docs.csv --fields title,body --store all --out index")
    run("search index queries.csv --out run.csv")
    shop.docs.to_excel("book.xlsx", index=False)
    Path("spec.json").write_text('{"kind": "BM25F"}')
    Path("stop.csv").write_text("the\n")
    Path("parts").mkdir()
    shop.new.to_csv("parts/a.csv", index=False)
    Path("link.csv").symlink_to("queries.csv")
    os.link("new.csv", "same.csv")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(
    "line",
    [
        "search index queries.csv --out queries.csv",
        "search index queries.csv --out parts/../link.csv",
        "search index queries.csv --scorer spec.json --out spec.json",
        "search index queries.csv --out index/manifest.json",
        "score index new.csv --out same.csv",
        "score index parts --out parts/a.csv",
        "score index 'parts/*.csv' --out parts/a.csv",
        "evaluate run.csv qrels.csv --out qrels.csv",
        "evaluate run.csv qrels.csv --baseline new.csv --out new.csv",
        "match docs.csv book.xlsx --on title --out book.xlsx",
        "duplicates book.xlsx --on title --out book.xlsx",
        "duplicates docs.csv --on title --stopwords stop.csv --out stop.csv",
        "clicks log.csv --examination-out log.csv",
        "topics index --apply docs.csv --out docs.csv",
        "tune index queries.csv qrels.csv --out qrels.csv",
    ],
)
def test_an_output_that_is_an_input_is_refused(run, line):
    before = contents()
    assert "which this command reads" in run(line, 1).stderr
    assert contents() == before


@pytest.mark.usefixtures("files")
@pytest.mark.slow
def test_a_redirected_stream_counts_as_its_file():
    before = contents()
    for line in ("score index - --out new.csv < new.csv", "score index new.csv >> new.csv"):
        result = subprocess.run(f"'{sys.executable}' -m fts_batch {line}", shell=True, capture_output=True, text=True)
        assert "this command reads" in result.stderr
    assert contents() == before


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("search index queries.csv --scorer spec.json --scorer model", "expected it once"),
        ("search index queries.csv --fetch title --fetch body", "use commas"),
        ("search index queries.csv -k 1 -k2", "expected it once"),
        ("search index queries.csv --sheet First", "--sheet is for a workbook"),
        ("clicks log.csv --out a.csv --examination-out ./a.csv", "both name"),
        ("index docs.csv --fields title --shard-size 5 --out other", "--shard-size has no effect"),
        ("train index log.csv --label clicked --seed 1 --out model", "--seed has no effect"),
    ],
)
def test_an_option_that_would_be_dropped_is_refused(run, line, message):
    assert message in run(line, 2).stderr


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(
    "line",
    [
        "index docs.csv --fields title --out s3:/bucket/x",
        "search index queries.csv --out s3://ann:secret@bucket/run.csv",
        "score index https://127.0.0.1/pairs.csv?token=secret",
        "topics index --save simplecache::s3://bucket/x",
    ],
)
def test_a_url_that_is_not_plain_is_refused(run, line):
    before = sorted(Path().iterdir())
    message = run(line, 1).stderr
    assert "URL" in message
    assert "secret" not in message
    assert sorted(Path().iterdir()) == before


@pytest.mark.usefixtures("files")
def test_rerank_keeps_the_rows_own_score_and_rank(run):
    run("train index queries.csv qrels.csv --out model")
    run("search index queries.csv --keep query --out first.csv")
    run("rerank index model first.csv --out second.csv")
    first, second = (pd.read_csv(name).set_index(["qid", "docno"]).sort_index() for name in ("first.csv", "second.csv"))
    assert second.previous_score.tolist() == first.score.tolist()
    assert second.previous_rank.tolist() == first["rank"].tolist()
    assert "'previous_score' already" in run("rerank index model second.csv", 1).stderr


@pytest.mark.usefixtures("files")
def test_a_corrected_query_replaces_no_column(run, shop):
    shop.new.assign(corrected_query="mine").to_csv("mine.csv", index=False)
    assert "'corrected_query' already" in run("score index mine.csv --spell", 1).stderr


@pytest.mark.usefixtures("files")
def test_pairs_to_label_hold_no_formula_and_are_read_back(run):
    ids = ["=A1", "+2", "-3", "@4", "'=5", "6"]
    names = ["=1+1", "@SUM(oak)", " =elm", "-ash+1", "+fir", "yew"]
    pd.DataFrame({"sku": ids, "name": names}).to_csv("names.csv", index=False)
    run("match names.csv names.csv --id sku --on name --suggest 20 --out pairs.csv")
    with Path("pairs.csv").open(newline="") as file:
        cells = {cell for row in csv.reader(file) for cell in row}
    assert {"'=1+1", "'=A1", "''=5", "-3"} <= cells
    assert [cell for cell in cells if cell.strip().startswith(tuple("=+-@"))] == ["-3"]
    pairs = pd.read_csv("pairs.csv", dtype=str)
    pairs.assign(label=["no"] + ["yes"] * (len(pairs) - 1)).to_csv("labels.csv", index=False)
    with warnings.catch_warnings(action="ignore"):
        run("match names.csv names.csv --id sku --on name --labels labels.csv")


# The help


@pytest.mark.parametrize("name", main.list_commands(None))
def test_help_describes_every_option_in_short_groups_and_ends_with_a_valid_example(run, name):
    command, text = main.get_command(None, name), run(f"{name} --help").stdout
    assert [option.name for option in command.params if isinstance(option, click.Option) and not option.help] == []
    assert max(len(re.findall(r"(?m)^  -", section)) for section in text.split("\n\n")) <= 16
    _, same, *arguments = shlex.split(text.partition("Example:")[2])
    assert same == name
    command.make_context(name, arguments)
