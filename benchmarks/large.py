"""Indexing, updating and searching large corpora from the shell, also with less memory than the index's size."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from benchmarks.engines import Pisa, Tantivy
from benchmarks.measure import CHECKOUT, COMMAND, OURS, THREADS, Usage, checkouts, python, watched
from benchmarks.settings import LackingError, Settings
from benchmarks.workloads import Workload, grown_parts, numbered


@contextmanager
def grown_files(work: Workload, n_docs: int) -> Iterator[Path]:
    """A folder of Parquet files, of the corpus itself or grown to `n_docs`."""
    size = len(work.docs)
    with tempfile.TemporaryDirectory() as folder:
        parts = (
            [work.docs[["docno", "text"]]]
            if n_docs == size
            else (part[["docno", "text"]] for part in grown_parts(work, -(-n_docs // size)))
        )
        for number, part in enumerate(parts):
            part.head(n_docs - number * size).to_parquet(Path(folder, f"{number:04}.parquet"), index=False)
        yield Path(folder)


def command(*args: object, checkout: Path = CHECKOUT) -> Usage:
    """Run `checkout`'s ``fts-batch``."""
    return watched(COMMAND, *args, "--jobs", THREADS, checkout=checkout)


def index_files(docs: Path, index: Path, checkout: Path = CHECKOUT) -> Usage:
    return command("index", docs / "*.parquet", "--fields", "text", "--out", index, checkout=checkout)


def files(path: Path) -> list[Path]:
    return [file for file in path.rglob("*") if file.is_file()]


def megabytes(path: Path) -> float:
    return sum(file.stat().st_size for file in files(path)) / 1e6


N_PASSAGES, N_QUESTIONS = 8_800_000, 7000  # As in MS MARCO and its development set.
HAS_UPDATE = "from fts_batch.cli import main; print(main.get_command(None, 'update') or '', end='')"


def cells(usage: Usage, saved: float) -> list[str]:
    return [f"{usage.seconds:.1f}", f"{usage.private:,.0f}", f"{saved:,.0f}"]


def write_changes(docs: Path, folder: Path) -> list[object]:
    """The options of an update that adds, replaces and drops a hundredth of the documents each, from all over."""
    parts = (pd.read_parquet(file).sample(frac=0.03, random_state=0) for file in sorted(docs.iterdir()))
    drawn = pd.concat(parts, ignore_index=True)
    new, replaced, dropped = (drawn[start::3] for start in range(3))
    added = pd.concat([new.assign(docno="new/" + new.docno), replaced.assign(text=replaced.text + " revised")])
    added.to_parquet(folder / "add.parquet", index=False)
    dropped[["docno"]].to_parquet(folder / "drop.parquet", index=False)
    return ["--add", folder / "add.parquet", "--replace", "--drop", folder / "drop.parquet"]


def steps(docs: Path, checkout: Path, queries: pd.DataFrame | None) -> Iterator[tuple[str, list[str]]]:
    """Index `docs`. Then search for `queries` or, if there are none, update the index."""
    with tempfile.TemporaryDirectory() as name:
        index, asked, run = (Path(name, file) for file in ("index", "queries.parquet", "run.trec"))
        os.sync()  # Or the command would wait for the disk to take the benchmark's own files.
        yield "`index`", cells(index_files(docs, index, checkout), megabytes(index))
        if queries is not None:
            queries.to_parquet(asked)
            usage = command("search", index, asked, "-k", 1000, "--out", run, checkout=checkout)
            yield f"`search -k 1000`, {len(queries):,} queries", cells(usage, run.stat().st_size / 1e6)
        elif python(HAS_UPDATE, checkout=checkout):
            usage = command("update", index, *write_changes(docs, Path(name)), checkout=checkout)
            yield "`update`", cells(usage, megabytes(index))


def peer_sizes(folder: Path) -> Iterator[tuple[str, float]]:
    """Neither keeps positions or text. PISA keeps the ids, and tantivy only row numbers."""
    docs = pd.read_parquet(folder)
    with tempfile.TemporaryDirectory() as name:
        Tantivy(docs, heap_megabytes=1024, folder=name)
        yield "tantivy", megabytes(Path(name))
    yield "PISA", Pisa(docs).megabytes()


def warm_up(work: Workload, checkout: Path, queries: pd.DataFrame | None) -> None:
    """Fill the kernel cache, so that compiling is not measured."""
    few = work._replace(docs=work.docs.head(50_000))
    with grown_files(few, len(few.docs)) as docs:
        list(steps(docs, checkout, None if queries is None else queries.head(100)))


SHARES, PATIENCE = (0.5, 0.25), 180
N_QUERIES = 5000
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
        parent = {controller: path for _, controller, path in entries}["memory"]
        group = Path(f"/sys/fs/cgroup/memory{parent}/fts-batch-{os.getpid()}")
        group.mkdir()
    except (KeyError, OSError) as error:
        raise LackingError(f"capping memory needs root and cgroup v1 ({error!r})") from error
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


def capped_cells(usage: Usage | str, uncapped: Usage, hits: set[str]) -> list[str]:
    """`hits` gathers the checksums of the runs, which must all be the same."""
    if isinstance(usage, str):
        return [usage, "", ""]
    *figures, checksum = usage.printed.split()
    hits.add(checksum)
    assert len(hits) == 1, "This search found other documents or scores than those before it."
    _, rate, read = map(float, figures)
    share = rate / float(uncapped.printed.split()[1])
    return [f"{rate:,.0f}", f"{share:.0%}", f"{read / 1e6:,.0f}"]


def capped(settings: Settings) -> None:
    if settings.quick:
        raise LackingError("a small index takes less memory than Python itself")
    with memory_group():  # Fails before the long build, if it must.
        work, rows, hits = settings.corpus(), [], set()
    with grown_files(work, 10 * len(work.docs)) as docs, tempfile.TemporaryDirectory() as folder:
        index, queries = Path(folder, "index"), Path(folder, "queries.txt")
        queries.write_text("\n".join(numbered(work.best_queries(N_QUERIES // 2))["query"]))
        index_files(docs, index)
        watched(SEARCH, index, queries)  # Fills the kernel cache.
        evict(index)
        rows.append(["none", *capped_cells(uncapped := watched(SEARCH, index, queries), uncapped, hits)])
        for share in SHARES:
            usage = under_cap(share * megabytes(index), index, queries, CHECKOUT, PATIENCE)
            rows.append([f"{share:.0%} of the index", *capped_cells(usage, uncapped, hits)])
    settings.publish("capped", ["memory cap", "queries/s", "of the uncapped speed", "read from disk, MB"], rows)


def big_jobs(settings: Settings) -> None:
    work, versions = settings.corpus(), checkouts(settings.against)
    *_, questions = work.best_queries(N_QUESTIONS).values()

    def rows() -> Iterator[list[str]]:
        sizes = {len(work.docs): None, 10 * len(work.docs): None, N_PASSAGES: questions}
        for n_docs in settings.some(sizes):
            with grown_files(work, n_docs) as docs:
                for version, checkout in list(versions.items())[: None if sizes[n_docs] is None else 1]:
                    warm_up(work, checkout, sizes[n_docs])
                    for job, figures in steps(docs, checkout, sizes[n_docs]):
                        yield [f"{n_docs:,}", job + f", {version}" * (version != OURS), *figures]
                for peer, size in peer_sizes(docs) if n_docs == len(work.docs) else ():
                    yield [f"{n_docs:,}", f"{peer}'s index", "", "", f"{size:,.0f}"]

    settings.publish("big-jobs", ["documents", "job", "seconds", "peak private memory, MB", "saved, MB"], rows())
