"""Searching a saved index from a cold disk, with less memory than the index's size. Needs root and cgroup v1."""

import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import psutil

from benchmarks.choices import chosen_corpora, corpus_arguments
from benchmarks.measure import publish, python
from benchmarks.saved import files, megabytes, open_saved, save_grown

SHARES = (2, 0.75, 0.5, 0.25)
PATIENCE = 15
N_QUERIES = 200
SEARCH = "import sys; from benchmarks.capped import report; report(sys.argv[1], sys.argv[2])"
# The process joins its group before it imports anything, so that the cap counts all that it allocates.
JOIN = "import os, pathlib, sys; pathlib.Path(sys.argv[3], 'cgroup.procs').write_text(str(os.getpid()))"


@contextmanager
def memory_group() -> Iterator[Path]:
    """A new cgroup under this process's own, whose limits therefore still hold."""
    try:
        entries = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
        own = {controller: path for _, controller, path in entries}["memory"]
        group = Path(f"/sys/fs/cgroup/memory{own}/fts-batch-{os.getpid()}")
        group.mkdir()
    except (KeyError, OSError) as error:
        raise SystemExit(f"Nothing was measured: capping memory needs root and cgroup v1 ({error!r}).") from error
    try:
        yield group
    finally:
        group.rmdir()


def evict(index: Path) -> None:
    for path in files(index):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def report(index: str, queries_file: str) -> None:
    queries, start = pd.read_parquet(queries_file), time.perf_counter()
    bm25 = open_saved(Path(index))
    bm25.search(queries.head(1))
    ready = time.perf_counter()
    hits = bm25.search(queries).docno.tolist()
    rate, read = len(queries) / (time.perf_counter() - ready), psutil.Process().io_counters().read_bytes / 1e6
    print(json.dumps({"cells": [f"{ready - start:.1f}", f"{rate:,.0f}", f"{read:,.0f}"], "hits": hits}))


def under_cap(cap: float, index: Path, queries_file: Path, hits: list[str]) -> list[str]:
    evict(index)
    with memory_group() as group:
        (group / "memory.limit_in_bytes").write_text(str(int(cap * 1e6)))
        (group / "memory.swappiness").write_text("0")
        try:
            result = json.loads(python(f"{JOIN}; {SEARCH}", index, queries_file, group, timeout=PATIENCE))
        except subprocess.TimeoutExpired:
            return [f"not done in {PATIENCE} s", "", ""]
        except subprocess.CalledProcessError as error:
            if error.returncode != -signal.SIGKILL:
                raise
            return ["out of memory", "", ""]
    assert result["hits"] == hits, "The capped search found other documents."
    return result["cells"]


def main() -> None:
    parser = corpus_arguments(__doc__, only="gcide")
    options = parser.parse_args()
    with memory_group():  # Fails before the long build, if it must.
        _, work = next(chosen_corpora(parser, options))
    with tempfile.TemporaryDirectory() as folder:
        index = save_grown(work, 10, Path(folder, "index"))
        work.queries["long"].head(N_QUERIES).to_parquet(queries := Path(folder, "queries.parquet"))
        # In another process, because pages that this one had mapped could not be evicted.
        hits = json.loads(python(SEARCH, index, queries))["hits"]
        size = megabytes(index)
        rows = [
            [f"{share * size:,.0f} ({share:g}x)", *under_cap(share * size, index, queries, hits)] for share in SHARES
        ]
    header = [f"cap on an index of {size:,.0f} MB", "load and first query, s", "then queries/s", "read from disk, MB"]
    publish("capped", header, rows, options.write)


if __name__ == "__main__":
    main()
