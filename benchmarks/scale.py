"""Ten times the AWS API corpus, in one process and on Dask workers."""

import contextlib
import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import fts_batch as fts
from benchmarks.measure import THREADS, in_new_process, once, peak_megabytes, race, times
from benchmarks.settings import Settings
from benchmarks.workloads import N_PAIRS, Workload, grown_parts, random_pairs

SCALE = 10
PAIRS_PER_FILE = N_PAIRS // 2
N_SHARDS = 4
WARM_UP = "warm-up"


def write_inputs(work: Workload, scale: int, folder: Path, pairs_per_file: int = PAIRS_PER_FILE) -> None:
    for name in ("docs", "pairs"):
        (folder / name).mkdir(parents=True)
    grown = work._replace(docs=pd.concat(grown_parts(work, scale), ignore_index=True)[["docno", "text"]])
    size = len(grown.docs) // N_SHARDS + 1
    for number in range(N_SHARDS):
        grown.docs.iloc[number * size : (number + 1) * size].to_parquet(folder / f"docs/{number}.parquet")
    for number in range(scale * N_PAIRS // PAIRS_PER_FILE):
        random_pairs(grown, pairs_per_file, number).to_parquet(folder / f"pairs/{number}.parquet")
    queries = pd.concat(work.queries.values(), ignore_index=True)
    queries.assign(qid=queries.index).to_parquet(folder / "queries.parquet")


def timings(build: Callable[[], Any], score: Callable[[Any], float], search: Callable[[Any], Any]) -> dict[str, Any]:
    """Making the scorer and its first search count as part of the build."""
    made, totals = [], []

    def prepare() -> None:
        made.append(build())
        search(made[0])

    seconds = {"build": once(prepare), "score": once(lambda: totals.append(score(made[0])))}
    seconds |= race({"search": partial(search, made[0])}, 3)
    return seconds | {"total": totals[0], "hits": search(made[0]).docno.tolist()}


def with_threads(folder: Path) -> dict[str, Any]:
    def parts(name: str) -> Any:
        return map(pd.read_parquet, sorted((folder / name).iterdir()))

    def build() -> fts.BM25F:
        index = fts.Index.build(parts("docs"), ["text"], id_column="docno", n_jobs=THREADS, progress=False)
        index.save(folder / "whole", overwrite=True)
        return fts.BM25F(index, n_jobs=THREADS, progress=False)

    queries = pd.read_parquet(folder / "queries.parquet")
    return timings(
        build,
        lambda bm25: sum(bm25.score(pairs).astype(float).sum() for pairs in parts("pairs")),
        lambda bm25: bm25.search(queries),
    )


def with_dask(folder: Path) -> dict[str, Any]:
    import dask.dataframe as dd

    def parts(name: str) -> Any:
        return dd.from_map(pd.read_parquet, sorted((folder / name).iterdir()))

    def build() -> Any:
        sharded = fts.distributed.build_index(
            parts("docs"), ["text"], folder / "shards", id_column="docno", overwrite=True
        )
        return fts.distributed.BM25F(sharded)

    queries = dd.from_pandas(pd.read_parquet(folder / "queries.parquet"), npartitions=2)
    return timings(
        build,
        lambda bm25: bm25.score(parts("pairs")).astype(float).sum().compute(),
        lambda bm25: bm25.search(queries).compute(),
    )


def warmed(run: Callable[[Path], dict[str, Any]], folder: Path) -> dict[str, Any]:
    """A small run goes first. Imports and loading kernels are not timed."""
    run(folder.with_name(WARM_UP))
    return run(folder)


def on_one_machine(folder: Path) -> dict[str, Any]:
    return warmed(with_threads, folder) | {"peak": peak_megabytes()}


@contextlib.contextmanager
def workers(count: int) -> Iterator[Any]:
    from distributed import Client, LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.ERROR}
    with LocalCluster(n_workers=count, threads_per_worker=1, **local) as cluster, Client(cluster) as client:
        processes = client.run(os.getpid)
        yield client
        assert client.run(os.getpid) == processes, "A worker was restarted."


def on_two_workers(folder: Path) -> dict[str, Any]:
    with workers(2) as client:
        result = warmed(with_dask, folder)
        return result | {"peak": max(map(peak_megabytes, client.run(os.getpid).values()))}


def on_a_saved_index(folder: Path) -> list[list[str]]:
    """Each side reads the files of pairs, scores them and sums the scores. They take turns."""
    import dask.dataframe as dd

    files = sorted((folder / "pairs").iterdir())
    index = fts.Index.load(folder / "whole")
    on_one_thread = fts.BM25F(index, n_jobs=1, progress=False)
    totals = []

    def in_process(bm25: fts.BM25F) -> None:
        totals.append(sum(bm25.score(pd.read_parquet(file)).astype(float).sum() for file in files))

    def by_file(bm25: fts.BM25F) -> None:
        with ThreadPoolExecutor(THREADS) as pool:
            totals.append(sum(pool.map(lambda file: bm25.score(pd.read_parquet(file)).astype(float).sum(), files)))

    def on_cluster(client: Any) -> None:
        scores = fts.distributed.BM25F(index).score(dd.from_map(pd.read_parquet, files))
        totals.append(scores.astype(float).sum().compute(scheduler=client))

    with workers(1) as one_worker, workers(2) as two_workers:
        jobs = {
            "one process, `n_jobs=1`": partial(in_process, on_one_thread),
            "one process, `n_jobs=2`": partial(in_process, on_one_thread.replace(n_jobs=THREADS)),
            "one process, a file on each of two threads": partial(by_file, on_one_thread),
            "one worker": partial(on_cluster, one_worker),
            "two workers": partial(on_cluster, two_workers),
        }
        seconds = race(jobs, rounds=3, patience=60)
    assert max(totals) / min(totals) - 1 < 1e-9
    return [[name, f"{taken:.1f}", times(taken / min(seconds.values()))] for name, taken in seconds.items()]


def dask(settings: Settings) -> None:
    work = settings.corpus("aws-api")
    with tempfile.TemporaryDirectory() as name:
        write_inputs(work, SCALE, folder := Path(name, "large"), settings.sized(PAIRS_PER_FILE))
        write_inputs(work._replace(docs=work.docs.head(20_000)), 1, Path(name, WARM_UP), 50_000)
        with_threads(Path(name, WARM_UP))  # Compiling would raise a measured process's peak.
        alone = in_new_process(on_one_machine, folder)
        spread = on_two_workers(folder)
        saved_rows = on_a_saved_index(folder)
    settings.publish("dask-saved", ["", "20 million pairs, s", "time over the best"], saved_rows)
    assert spread["hits"] == alone["hits"]
    assert abs(spread["total"] / alone["total"] - 1) < 1e-9
    rows = [
        [label, *(f"{result[key]:.1f}" for key in ("build", "score", "search")), f"{result['peak']:,.0f}"]
        for label, result in (("one process", alone), ("four shards on two workers", spread))
    ]
    settings.publish("dask", ["", "build, s", "20 million pairs, s", "4,000 queries, s", "peak of a process, MB"], rows)
