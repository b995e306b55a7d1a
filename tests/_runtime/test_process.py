import os
import subprocess
import sys

import joblib
import psutil
import pytest

from fts_batch._runtime import _process, require_memory, thread_count


def test_all_cores_means_the_quota(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 37)
    monkeypatch.setattr(_process, "_usable_cores", _process._usable_cores.__wrapped__)
    assert [thread_count(n_jobs) for n_jobs in (None, -1, 3)] == [37, 37, 3]


def test_a_job_past_the_memory_quota_is_refused(monkeypatch):
    assert psutil.Process().memory_info().rss < _process.memory_quota() < 1.01 * psutil.virtual_memory().total
    require_memory(2e8, "A job", "")
    monkeypatch.setattr(_process, "memory_quota", lambda: 1e8)
    with pytest.raises(MemoryError, match=r"A job would need 0\.2 GB"):
        require_memory(2e8, "A job", "")


@pytest.mark.slow
def test_slurms_limit_of_zero_is_no_limit(tmp_path):
    (tmp_path / "run.jsonl").write_text('{"qid": 1, "docno": "a", "score": 2.5}')
    job = "import fts_batch as fts; fts.io.read_run('run.jsonl'); fts._runtime.require_memory(2e8, '', '')"
    subprocess.run([sys.executable, "-c", job], env=os.environ | {"SLURM_MEM_PER_NODE": "0"}, cwd=tmp_path, check=True)


FORKS_DURING_A_FIRST_SEARCH = """
import os, signal, threading, time
import pandas as pd
import fts_batch as fts

bm25 = fts.BM25F(fts.Index.build(pd.DataFrame({"text": ["oak", "elm"]}), "text"))
first = threading.Thread(target=bm25.search, args=["oak"])
first.start()
children = []
while first.is_alive() and len(children) < 12:
    if (child := os.fork()) == 0:
        signal.alarm(120)
        os._exit(bm25.search("elm").docno.tolist() != [1])
    children.append(child)
    time.sleep(0.004)
assert children
assert [os.waitpid(child, 0)[1] for child in children] == [0] * len(children)
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="This system has no fork.")
def test_a_child_searches_though_another_thread_was_in_its_first_search(bm25):
    bm25.search("w1")  # So that no child waits for the compiler.
    subprocess.run([sys.executable, "-W", "ignore", "-c", FORKS_DURING_A_FIRST_SEARCH], check=True)
