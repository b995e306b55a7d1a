"""The manual's recipe for a container image."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import fts_batch as fts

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
