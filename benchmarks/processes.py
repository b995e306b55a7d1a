"""Whole processes: a first run, the peak memory of a build, and `fts-batch score` from file to file."""

import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import fts_batch as fts
from benchmarks.engines import Bm25s, Ours, Tantivy
from benchmarks.measure import THREADS, checkouts, in_new_process, once, peak_megabytes, python, race, times
from benchmarks.settings import Settings
from benchmarks.workloads import Workload, random_pairs

# Each process ends as soon as it has its result, so that Python's clean-up is not timed.
FIRST_STEPS = f"""
import os, sys, pandas as pd, fts_batch as fts
assert os.path.samefile(fts.__path__[0], "fts_batch"), "Another checkout's package was imported."
docs = pd.read_parquet(sys.argv[1])
bm25 = fts.BM25F(fts.Index.build(docs, ["title", "body"], id_column="docno", n_jobs={THREADS}), n_jobs={THREADS})
assert bm25.score(docs[["docno"]].assign(query=docs.title)).any()
assert len(bm25.search(docs.title.head(100).tolist()))
os._exit(0)
"""
IMPORTS = "import os, pandas, scipy.sparse, numba; os._exit(0)"


def import_seconds() -> float:
    return race({"imports": partial(python, IMPORTS)}, rounds=3)["imports"]


def cold_and_warm(checkouts: list[Path], docs: Path, n_turns: int) -> list[tuple[float, float]]:
    """Each checkout's median seconds. The first process of a turn fills the cache for the second."""

    def turn(checkout: Path) -> tuple[float, float]:
        with tempfile.TemporaryDirectory() as kernels:
            run = partial(python, FIRST_STEPS, docs, checkout=checkout, kernels=Path(kernels))
            return once(run), once(run)

    return np.median([[turn(checkout) for checkout in checkouts] for _ in range(n_turns)], axis=0).tolist()


ENGINES = {"the corpus alone": len, "fts_batch": Ours, "tantivy": Tantivy, "bm25s": Bm25s}


def build_peak(engine: Callable[[pd.DataFrame], Any], path: Path) -> float:
    docs = pd.read_parquet(path)
    pa.default_memory_pool().release_unused()  # What reading left behind is no engine's.
    engine(docs)
    return peak_megabytes()


GROUP_ROWS = 1 << 20  # pyarrow's default.
SCORE = """
import sys
from fts_batch.cli import main
main(sys.argv[1:], standalone_mode=False)
from benchmarks.measure import peak_megabytes
print(peak_megabytes())
"""
COPY = """
import sys, time
import polars as pl
start = time.perf_counter()
rows = pl.scan_parquet(sys.argv[1]).with_row_index("score").with_columns(pl.col("score").cast(pl.Float32).sqrt())
rows.sink_parquet(sys.argv[2], compression=sys.argv[3], statistics=False)
print(time.perf_counter() - start)
"""
N_STREAMED = 20_000_000


def write_pairs(work: Workload, count: int, path: Path) -> None:
    sizes = np.diff([*range(0, count, GROUP_ROWS), count])
    tables = (pa.Table.from_pandas(random_pairs(work, size, seed)) for seed, size in enumerate(sizes))
    first = next(tables)
    with pq.ParquetWriter(path, first.schema) as writer:
        writer.write(first)
        for table in tables:
            writer.write(table)


def scored(pairs: Path, bm25: fts.BM25F) -> tuple[float, float]:
    """The command's seconds and peak megabytes, once its output has been checked."""
    out, printed = pairs.with_name("scored.parquet"), []
    command = "score", pairs.with_name("index"), pairs, "--out", out, "--jobs", THREADS
    os.sync()  # Or we would wait for the disk to take the benchmark's own files.
    seconds = once(lambda: printed.append(python(SCORE, *command)))
    with pq.ParquetFile(out) as file:
        assert file.metadata.num_rows == pq.read_metadata(pairs).num_rows
        last = file.read_row_group(file.num_row_groups - 1).to_pandas()
    np.testing.assert_array_equal(last.score, bm25.score(last))
    out.unlink()
    return seconds, float(printed[0])


def copied(pairs: Path, codec: str) -> float:
    os.sync()
    seconds = float(python(COPY, pairs, out := pairs.with_name("copy.parquet"), codec))
    out.unlink()
    return seconds


def first_run(settings: Settings) -> None:
    versions, imports = checkouts(settings.against), import_seconds()
    with tempfile.TemporaryDirectory() as folder:
        fts.datasets.aws_api().sample(20_000, random_state=0).to_parquet(docs := Path(folder, "docs.parquet"))
        seconds = cold_and_warm(list(versions.values()), docs, 1 if settings.quick else 3)
    rows = [
        [name, f"{cold:.1f}", f"{warm:.2f}", f"{imports:.2f}"]
        for name, (cold, warm) in zip(versions, seconds, strict=True)
    ]
    settings.publish("first-run", ["version", "compiling, s", "compiled, s", "its libraries' imports, s"], rows)


def memory(settings: Settings) -> None:
    rows = []
    for corpus, work in settings.corpora():
        Ours(work.docs)  # Fills the kernel cache, so that compiling is not measured.
        with tempfile.TemporaryDirectory() as folder:
            work.docs[["docno", "text"]].to_parquet(path := Path(folder, "docs.parquet"), row_group_size=10_000)
            rows.append([corpus, *(f"{in_new_process(build_peak, engine, path):,.0f}" for engine in ENGINES.values())])
    settings.publish("memory", ["peak, MB", *ENGINES], rows)


def streaming(settings: Settings) -> None:
    os.environ["POLARS_MAX_THREADS"] = str(THREADS)
    imports, rows = import_seconds(), []
    for corpus, work in settings.corpora():
        with tempfile.TemporaryDirectory() as folder:
            few, pairs = Path(folder, "few.parquet"), Path(folder, "pairs.parquet")
            index = fts.Index.build(work.docs, ["text"], id_column="docno", progress=False)
            index.save(Path(folder, "index"), scorers=[bm25 := fts.BM25F(index, progress=False)])
            write_pairs(work, settings.sized(N_STREAMED // 10), few)
            write_pairs(work, settings.sized(N_STREAMED), pairs)
            scored(few, bm25)  # Fills the kernel cache.
            copy, (seconds, peak) = (
                imports + min(copied(pairs, codec) for codec in ("snappy", "lz4")),
                scored(pairs, bm25),
            )
            rows.append([corpus, f"{seconds:.1f}", f"{copy:.1f}", times(copy / seconds), f"{peak:,.0f}"])
    settings.publish("streaming", ["corpus", "ours, s", "Polars copying, s", "lead", "our peak, MB"], rows)
