import subprocess
import sys
from pathlib import Path

import pytest

WRITERS = {
    "": lambda frame: frame.to_csv(index=False),
    "--format tsv": lambda frame: frame.to_csv(index=False, sep="\t"),
    "--format jsonl": lambda frame: frame.to_json(orient="records", lines=True),
    "--format parquet": lambda frame: frame.to_parquet(),
}


@pytest.mark.parametrize("option", WRITERS)
def test_standard_input_reads_as_a_file_does(run, shop, option):
    run(f"index - --fields title,body --out index {option}", stdin=WRITERS[option](shop.docs))
    found = run(f"search index - {option}", stdin=WRITERS[option](shop.queries)).stdout
    run("index docs.csv --fields title,body --out other")
    assert found == run("search other queries.csv").stdout
    assert "<standard input> has no column" in run(f"score index - {option}", 1, WRITERS[option](shop.qrels)).stderr


def test_a_run_is_piped_as_a_table_or_in_trec_format(run, shop):
    run("index docs.csv --fields title,body --out index")
    run("search index queries.csv -o run.trec")
    expected = run("evaluate run.trec qrels.csv").stdout
    for piped in (run("search index queries.csv").stdout, Path("run.trec").read_text()):
        assert run("evaluate - qrels.csv", stdin=piped).stdout == expected
    assert "only once" in run("evaluate - -", 2).stderr
    assert "standard input" in run("search index queries.csv --format jsonl", 2).stderr
    assert "--format" in run("search index -", 1, shop.queries.to_parquet()).stderr


@pytest.mark.slow
def test_the_package_runs_as_a_module():
    line = [sys.executable, "-m", "fts_batch", "duplicates", "-", "--on", "name"]
    done = subprocess.run(line, input="name\nAcme\nACME\n", capture_output=True, text=True, check=True)
    assert done.stdout == "name,group\nAcme,0\nACME,0\n"
