import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import fts_batch as fts

ROOT = Path(__file__).parent.parent
pytestmark = pytest.mark.slow


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True, **options).stdout


def test_importing_loads_no_heavy_library():
    assert python("import sys, fts_batch; print({'numba', 'pandas', 'sklearn'} & set(sys.modules))") == "set()\n"


def test_the_wheel_runs_where_no_cache_can_be_written(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    site = tmp_path / "site"
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site)
    assert (site / "fts_batch/py.typed").exists()
    # Permissions do not stop root, but a file in the place of each folder does.
    for package in site.rglob("__init__.py"):
        (package.parent / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    code = "import fts_batch as fts; print(fts.__path__[0], *fts.Analyzer().tokenize('RedOak'))"
    output = python(code, cwd=tmp_path, env=environment | {"HOME": str(home), "PYTHONPATH": str(site)})
    assert output == f"{site / 'fts_batch'} redoak red oak\n"
    assert not list(tmp_path.rglob("*.nbi"))


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore", None)
    with pytest.raises(ImportError, match="'demo' extra"):
        fts.datasets.aws_api()
