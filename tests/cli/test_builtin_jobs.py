"""``compile``, by the manual's recipe for a container image, and ``demo``."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from click.testing import CliRunner

import fts_batch as fts
from fts_batch.cli import main

# compile


# This Python may lie in root's home, so the user may read everything. It may write only what it owns.
AS_ANOTHER_USER = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
AS_ANOTHER_USER += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]


@pytest.mark.slow
def test_a_job_of_another_user_compiles_nothing():
    if not shutil.which("setpriv") or subprocess.run([*AS_ANOTHER_USER, "true"], capture_output=True).returncode:
        pytest.skip("Only root can run a job as another user.")
    page = (Path(__file__).parents[2] / "docs/command-line.md").read_text()
    variable, cache, step = re.search(r"ENV (\w+)=(\S+)\nRUN (.*)\nUSER app", page).groups()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o777)
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        options = {"cwd": folder, "env": os.environ | {variable: str(folder / "kernels"), "PATH": path}, "check": True}
        subprocess.run(step.replace(cache, str(folder / "kernels")).replace(" app ", " nobody "), shell=True, **options)
        fts.datasets.shop().products.to_csv(folder / "docs.csv", index=False)
        options["env"] |= {"NUMBA_DEBUG_CACHE": "1", "HOME": "/nonexistent"}
        for job in ("index docs.csv --fields title,body --out index", "search index --text oak --out run.csv"):
            command = [*AS_ANOTHER_USER, sys.executable, "-m", "fts_batch", *job.split()]
            log = subprocess.run(command, capture_output=True, text=True, **options).stdout
            assert "data loaded" in log
            assert "data saved" not in log


# demo


@pytest.mark.slow
def test_the_corpus_is_plain_text_with_unique_ids():
    docs = fts.datasets.aws_api()
    assert list(docs) == ["docno", "kind", "service", "title", "body"]
    assert len(docs) > 200_000
    assert docs.docno.is_unique
    assert docs.set_index("docno").body["ec2/operation/RunInstances"].startswith("Launches the specified number")


@pytest.mark.slow
def test_the_demo_finds_the_operation():
    result = CliRunner().invoke(main, ["demo", "--service", "ec2", "--pairs", "1000"])
    assert result.exit_code == 0, result.output
    assert "Fitting 12 topics" in result.output
    assert "Scoring 1,000 pairs" in result.output
    assert "ec2/operation/RunInstances" in result.output.split("Search: RunInstances")[1].splitlines()[1]
