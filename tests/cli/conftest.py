import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import fts_batch as fts
from fts_batch.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a command line in an empty folder, and checks its exit code."""
    monkeypatch.chdir(tmp_path)

    def invoke(line, code=0, stdin=None):
        result = CliRunner().invoke(main, shlex.split(line), stdin, catch_exceptions=False)
        assert result.exit_code == code, result.output
        assert code != 1 or len(result.stderr.splitlines()) == 1
        return result

    return invoke


@pytest.fixture
def shop(run):
    """Documents, queries, judgments and a log whose queries' rows are scattered, all as CSV."""
    random, words = np.random.default_rng(0), ["oak", "elm", "ash", "fir", "yew", "box", "bay", "fig"]
    docs = pd.DataFrame({"docno": [f"{n:03}" for n in range(40)], "guide": ["007", "7"] * 20})
    docs = docs.assign(
        title=[" ".join(random.choice(words, 2)) for _ in range(40)],
        body=[" ".join(random.choice(words, 9)) for _ in range(40)],
        stars=random.integers(1, 10, 40) / 2,
    )
    queries = pd.DataFrame({"qid": [f"0{n}" for n in range(8)], "query": words, "guide": ["007", "7"] * 4})
    log = queries[["query"]].merge(docs[["docno"]], how="cross").sample(200, random_state=0, ignore_index=True)
    log["ctr"] = random.random(200).round(3)
    log = log.assign(clicked=log.ctr > 0.6, ctr=log.ctr.mask(log.index % 17 == 0), user="0042")
    qrels = queries[["qid"]].assign(docno=docs.docno[:8], label=1)
    tables = {"docs": docs, "queries": queries, "qrels": qrels, "log": log, "new": log.drop(columns="clicked")[:60]}
    for name, table in tables.items():
        table.to_csv(f"{name}.csv", index=False)
    index = fts.Index.build(docs, ["title", "body"], id_column="docno", store=True)
    return SimpleNamespace(**tables, index=index, bm25=fts.BM25F(index))


@pytest.fixture
def recipe(run):
    """Runs the first sh block under a heading of the manual, and gives each command's result."""

    def follow(page, heading):
        text = (Path(__file__).parents[2] / "docs" / page).read_text("utf-8").partition(f"# {heading}\n")[2]
        lines = re.search(r"(?ms)^```sh\n(.*?)^```", text)[1].splitlines()
        assert all(line.startswith("fts-batch ") for line in lines)
        return [run(line.removeprefix("fts-batch ").partition(" # ")[0]) for line in lines]

    return follow
