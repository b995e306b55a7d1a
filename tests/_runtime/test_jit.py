import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fts_batch

pytestmark = pytest.mark.slow

FILES = {
    "deep": "@step\ndef base():\n    return 1",
    "middle": "from fts_batch.deep import base\n@step\ndef twice():\n    return 2 * base()",
    "top": "from fts_batch.middle import twice\n@kernel\ndef answer():\n    return twice()",
}


@pytest.fixture
def package(tmp_path):
    shutil.copytree(Path(fts_batch.__path__[0], "_runtime"), tmp_path / "fts_batch/_runtime")
    for name, code in FILES.items():
        (tmp_path / f"fts_batch/{name}.py").write_text(f"from fts_batch._runtime import kernel, step\n{code}\n")
    (tmp_path / "fts_batch/__init__.py").touch()
    return tmp_path


def answer(folder, setup=""):
    """The kernel's result in a new process, and whether it came from the cache."""
    code = f"{setup}\nfrom fts_batch.top import answer\nprint(answer(), len(answer.dispatcher.stats.cache_hits))"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.stderr == ""
    return tuple(map(int, done.stdout.split()))


def test_a_change_to_what_a_kernel_imports_indirectly_recompiles_it(package):
    assert [answer(package), answer(package)] == [(2, 0), (2, 1)]
    deep, policy = package / "fts_batch/deep.py", package / "fts_batch/_runtime/_jit.py"
    deep.write_text(deep.read_text().replace("1", "4"))
    assert answer(package) == (8, 0)
    policy.write_text(policy.read_text() + "\n")
    assert answer(package) == (8, 0)


@pytest.mark.parametrize(("suffix", "share"), [("nbi", 0), ("nbi", 0.5), ("nbc", 0.5)])
def test_a_damaged_cache_is_filled_afresh(package, suffix, share):
    answer(package)
    (file,) = package.glob(f"cache/**/*.{suffix}")
    os.truncate(file, int(file.stat().st_size * share))
    assert [answer(package) for _ in range(3)] == [(2, 0), (2, 0), (2, 1)]


def test_a_cache_on_a_full_disk_is_done_without(package):
    assert answer(package, "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99))") == (2, 0)
