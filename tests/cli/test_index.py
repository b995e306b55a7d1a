import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import fts_batch as fts


@pytest.fixture(autouse=True)
def docs(run):
    Path("docs.csv").write_text("docno,title\na,oak\nb,elm oak\n")


@pytest.mark.parametrize("options", ["", "--k1 2 --weights Title=3", "--model ql --mu 5"])
def test_index_stores_the_postings_that_search_needs(run, monkeypatch, options):
    run(f"index docs.csv --fields title --out index {options}")
    fts.Index.build(pd.read_csv("docs.csv"), ["title"], id_column="docno").save("bare")
    expected = run(f"search bare -t oak {options}").stdout
    monkeypatch.setattr("fts_batch._engine._matrix.invert", None)
    assert run(f"search index -t oak {options}").stdout == expected
    run(f"search bare -t oak {options}", 1)


def test_index_refuses_wrong_scoring_options_before_it_reads(run):
    assert "k1" in run("index absent.csv --fields title --out index --k1 -1", 1).stderr


@pytest.mark.slow
@pytest.mark.parametrize("line", ["search index -t oak", "score index pairs.parquet -o out.parquet"])
def test_a_command_loads_no_library_that_it_does_not_use(run, line):
    run("index docs.csv --fields title --out index")
    pd.DataFrame({"query": ["oak"], "docno": ["a"]}).to_parquet("pairs.parquet")
    code = "import sys; from fts_batch.cli import main; main(standalone_mode=False); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code, *line.split()], capture_output=True, text=True, check=True)
    assert not {"sklearn", "tqdm", "duckdb", "openpyxl", "markdown_it", "polars"} & set(loaded.stdout.split())
