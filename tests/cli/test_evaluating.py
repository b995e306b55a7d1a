import os
import re
import subprocess
import sys
from io import StringIO
from pathlib import Path

import pandas as pd
import pytest

import fts_batch as fts


@pytest.fixture
def runs(run):
    """Of four queries, the new run puts the relevant document second in one, and loses a document in another."""
    old = pd.DataFrame({"qid": [1, 1, 2, 2, 3, 3, 4, 4], "docno": [7, 8] * 4, "score": [2, 1] * 4})
    old.to_csv("old.csv", index=False)
    old.assign(docno=[8, 7, 7, 9, 7, 8, 7, 8]).to_csv("new.csv", index=False)
    old[::2].assign(label=1).drop(columns="score").to_csv("qrels.csv", index=False)


def table(result):
    return pd.read_csv(StringIO(result.stdout), dtype={"moved": str})


@pytest.mark.usefixtures("runs")
@pytest.mark.parametrize(
    ("limits", "code", "finding"),
    [
        ("qrels.csv -m RR --max-drop 0.125", 0, "Passed: RR went from 1.0000 to 0.8750"),
        ("qrels.csv -m RR --max-drop 0.12", 3, "Failed: RR"),
        ("qrels.csv -m RR -m P@1 --max-drop 0.2", 3, "Failed: P@1 went from 1.0000 to 0.7500"),
        ("qrels.csv --max-drop 1 --min-overlap 0.9", 3, "Failed: the top 10 overlap by 0.8750"),
        ("--min-overlap 0.875", 0, "Passed: the top 10"),
        ("--min-overlap 0.875 -k 1", 3, "Failed: the top 1 overlap by 0.7500"),
    ],
)
def test_the_gate_fails_past_a_limit_and_still_gives_its_table(run, limits, code, finding):
    result = run(f"evaluate new.csv --baseline old.csv {limits}", code)
    assert finding in result.stderr
    assert table(result).run.tolist()[:2] == ["baseline", "run"]


@pytest.mark.usefixtures("runs")
def test_runs_are_compared_without_judgments(run):
    assert table(run("evaluate new.csv --baseline old.csv")).iloc[1].tolist() == ["run", 0.875, 2, 0, "2 1"]


@pytest.mark.usefixtures("runs")
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "QRELS, or another run"),
        ("qrels.csv --max-drop 0.1", "--baseline"),
        ("--baseline old.csv --max-drop 0.1", "needs judgments"),
        ("qrels.csv --report a.html", "--index and --queries"),
        ("qrels.csv --queries old.csv", "no effect without --report"),
        ("qrels.csv -k 5", "cutoff"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(run, line, message):
    assert message in run(f"evaluate new.csv {line}", 2).stderr


@pytest.mark.usefixtures("runs")
@pytest.mark.parametrize("qrels", ["", "qrels.csv"])
def test_a_report_is_written_though_the_gate_fails(run, qrels):
    fts.Index.build(pd.DataFrame({"docno": [7, 8, 9], "text": "oak"}), "text", store=True).save("index")
    Path("queries.csv").write_text("qid,query\n1,oak\n2,elm\n3,ash\n4,fir\n")
    line = f"evaluate new.csv {qrels} --baseline old.csv --min-overlap 1 --index index --queries queries.csv --report"
    run(f"{line} a.html", 3)
    assert "<mark>oak</mark>" in Path("a.html").read_text()
    assert "which this command reads" in run(f"{line} queries.csv", 1).stderr


def test_an_update_to_another_folder_leaves_the_index_alone(run, shop):
    run("index docs.csv --fields title,body --k1 1.1 --out index")
    before = Path("index/manifest.json").read_bytes()
    shop.docs[:3].to_csv("gone.csv", index=False)
    assert "had 40 documents, and next has 37" in run("update index --drop gone.csv --out next").stderr
    assert "'k1': 1.1" in run("info next").stdout
    assert "--overwrite" in run("update index --out next", 1).stderr
    assert "would change index" in run("update index --out ./index --overwrite", 2).stderr
    assert Path("index/manifest.json").read_bytes() == before
    run("update next --out index --overwrite")
    assert len(fts.Index.load("index")) == 37


@pytest.mark.slow
@pytest.mark.parametrize("n_emptied", [0, 120, 180])
def test_the_nightly_recipe_keeps_yesterdays_index_if_the_export_is_broken(run, n_emptied):
    text = (Path(__file__).parents[2] / "docs/recipes.md").read_text("utf-8")
    setup, script = re.findall(r"(?ms)^```(?:python|shell)\n(.*?)^```", text.partition("## A nightly")[2])
    names = {}
    exec(re.search(r"(?ms)^```python\n(.*?)^```", text)[1] + setup, names)
    if n_emptied:
        names["products"][:n_emptied].assign(title=None, body=None).to_csv("changed.csv", index=False)
        Path("withdrawn.csv").write_text("docno\ngone\n")
    before = run("search catalogue queries.csv --fetch price").stdout

    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(["sh", "-c", script], env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert done.returncode == (3 if n_emptied else 0), done.stderr
    assert (run("search catalogue queries.csv --fetch price").stdout == before) == bool(n_emptied)
    assert Path("tonight.html").exists()


@pytest.mark.usefixtures("runs")
def test_judgments_of_other_documents_do_not_open_the_gate(run):
    Path("qrels.csv").write_text("qid,docno,label\n1,other,1\n")
    assert (
        "Failed: nDCG@10 went from 0.0000 to 0."
        in run("evaluate new.csv qrels.csv --baseline old.csv --max-drop 0.1", 3).stderr
    )
