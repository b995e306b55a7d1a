"""Searching a saved index from a cold disk, with less memory than the index's size. Needs root and cgroup v1."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.choices import chosen_corpora, corpus_arguments
from benchmarks.measure import THREADS, Usage, add_against, checkouts, publish, watched
from benchmarks.saved import add_keep, files, index_files, megabytes, write_grown
from benchmarks.workloads import numbered

SHARES = (2, 0.5, 0.25)
N_QUERIES = 5000
HEADER = ["version", "index, MB", "cap, MB", "load and first query, s", "then queries/s", "of the uncapped speed"]
HEADER += ["read from disk, MB", "peak private memory, MB"]
# The process joins its group before it imports anything, so that the cap counts all that it allocates.
JOIN = "import os, sys\nwith open(sys.argv[3], 'w') as members: members.write(str(os.getpid()))"
# The cap counts Python too, so this imports only what a user's search would.
SEARCH = f"""
import sys, time, zlib
from fts_batch import BM25F, Index
queries, start = open(sys.argv[2]).read().splitlines(), time.perf_counter()
bm25 = BM25F(Index.load(sys.argv[1]), n_jobs={THREADS}, progress=False)
bm25.search(queries[:1])
ready = time.perf_counter()
run = bm25.search(queries)
rate = len(queries) / (time.perf_counter() - ready)
read = open("/proc/self/io").read().split("read_bytes:")[1].split()[0]
print(ready - start, rate, read, zlib.crc32(" ".join(run.docno).encode() + run.score.to_numpy().tobytes()))
"""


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


def under_cap(cap: float, index: Path, queries: Path, checkout: Path, patience: float) -> Usage | str:
    """The search's usage, or why it did not finish."""
    evict(index)
    with memory_group() as group:
        (group / "memory.limit_in_bytes").write_text(str(int(cap * 1e6)))
        (group / "memory.swappiness").write_text("0")
        try:
            return watched(JOIN + SEARCH, index, queries, group / "cgroup.procs", checkout=checkout, timeout=patience)
        except subprocess.TimeoutExpired:
            return f"not done in {patience:g} s"
        except subprocess.CalledProcessError as error:
            if error.returncode != -signal.SIGKILL:
                raise
            return "out of memory"


def cells(usage: Usage | str, uncapped: Usage, hits: set[str]) -> list[str]:
    """`hits` gathers the checksums of the runs, which must all be the same."""
    if isinstance(usage, str):
        return [usage, "", "", "", ""]
    *figures, checksum = usage.printed.split()
    hits.add(checksum)
    assert len(hits) == 1, "This search found other documents or scores than those before it."
    first, rate, read = map(float, figures)
    share = rate / float(uncapped.printed.split()[1])
    return [f"{first:.1f}", f"{rate:,.0f}", f"{share:.0%}", f"{read / 1e6:,.0f}", f"{usage.private:,.0f}"]


def index_rows(index: Path, queries: Path, checkout: Path, patience: float, hits: set[str]) -> Iterator[list[str]]:
    search, size = partial(watched, SEARCH, index, queries, checkout=checkout), megabytes(index)
    search()  # Fills the kernel cache.
    warm = search()
    evict(index)
    uncapped = search()
    yield ["none, index in the page cache", *cells(warm, uncapped, hits)]
    yield ["none", *cells(uncapped, uncapped, hits)]
    for share in SHARES:
        usage = under_cap(share * size, index, queries, checkout, patience)
        yield [f"{share * size:,.0f} ({share:g}x)", *cells(usage, uncapped, hits)]


def main() -> None:
    parser = corpus_arguments(__doc__)
    add_against(parser)
    add_keep(parser)
    parser.add_argument("--patience", type=float, default=180, help="seconds for a capped run; default: %(default)s")
    options, rows, hits = parser.parse_args(), [], set()
    with memory_group():  # Fails before the long build, if it must.
        corpus, work = next(chosen_corpora(parser, options))
    with tempfile.TemporaryDirectory() as folder:
        docs = write_grown(work, corpus, 10 * len(work.docs), options.keep or Path(folder))
        queries = Path(folder, "queries.txt")
        queries.write_text("\n".join(numbered(work.best_queries(N_QUERIES // 2))["query"]))
        for version, checkout in checkouts(options.against).items():
            index_files(docs, index := Path(folder, version), checkout)
            for row in index_rows(index, queries, checkout, options.patience, hits):
                rows.append([version, f"{megabytes(index):,.0f}", *row])
                print(*rows[-1], sep=" | ", flush=True)
    publish("capped", HEADER, rows, options.write)


if __name__ == "__main__":
    main()
