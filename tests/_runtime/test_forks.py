import os
import subprocess
import sys

import pytest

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
