"""The examples in the last release's manual still run. `manual-0.3` has them as commit 973f604 wrote them."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner
from toy_models import encoder, judge

import fts_batch as fts
from fts_batch.cli import main

PAGES = sorted(Path(__file__).with_name("manual-0.3").glob("*.md"))
EXAMPLE = re.compile(r"(?ms)^```(python|shell|sh)\n(.*?)^```\n")


def write_the_readers_files():
    """The `sh` examples name files that the reader is taken to have."""
    products, queries, qrels, log = fts.datasets.shop()
    docs = products.assign(guide=["north", "south"] * 90)
    log = log.assign(ctr=log.position / 10)
    names = pd.DataFrame({"sku": docs.docno, "name": docs.title, "price": docs.price})
    tables = {
        "docs": docs,
        "queries": queries.assign(guide="north"),
        "qrels": qrels,
        "log": log,
        "pairs": log[["query", "docno"]],
        "new": log[:50].merge(docs[["docno", "title", "body"]]),
        "changed": docs[:2],
        "withdrawn": docs[["docno"]][-2:],
        "ours": names,
        "theirs": names.assign(name=names.name.str[2:]),
        "customers": names.assign(street="Mill Lane", postcode="CB7"),
    }
    for name, table in tables.items():
        table.to_csv(f"{name}.csv", index=False)
    Path("site").mkdir()
    Path("site/iam.md").write_text("# IAM policy\nIts `syntax` is JSON.\n")


def run_commands(code):
    for line in code.replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)[1:]
        result = CliRunner().invoke(main, words)
        assert result.exit_code == 0, f"{line}\n{result.output}"
        if "--suggest" in words:  # The reader now labels the pairs.
            pairs = pd.read_excel(words[-1])
            pairs.assign(label=pairs.left == pairs.right).to_excel(words[-1], index=False)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_pages_examples_still_run(page, tmp_path, monkeypatch):
    models = {"SentenceTransformer": encoder(), "CrossEncoder": judge()}
    monkeypatch.setattr("fts_batch.neural._models.load_model", lambda name, kind, *_: models[kind])
    names = {"__name__": "__main__"}
    for number, (language, code) in enumerate(EXAMPLE.findall(page.read_text("utf-8"))):
        folder = tmp_path / (str(number) if language == "sh" else "page")
        folder.mkdir(exist_ok=True)
        monkeypatch.chdir(folder)
        if language == "sh":
            write_the_readers_files()
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        else:
            run_commands(code)
