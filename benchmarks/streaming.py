"""The command line's memory and speed from Parquet to Parquet, beside scoring in memory."""

import tempfile
import time
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import fts_batch as fts
from benchmarks.engines import Ours
from benchmarks.measure import THREADS, arguments, in_new_process, once, peak_megabytes, publish, race
from benchmarks.workloads import Workload, random_pairs, workload
from fts_batch.cli._streams import ahead
from fts_batch.io import ReadOptions, read_batches, write_batches

MILLION = 1_000_000


def write_pairs(work: Workload, millions: int, path: Path) -> None:
    tables = (pa.Table.from_pandas(random_pairs(work, MILLION, seed)) for seed in range(millions))
    first = next(tables)
    with pq.ParquetWriter(path, first.schema) as writer:
        writer.write(first)
        for table in tables:
            writer.write(table)


def score_file(folder: Path) -> float:
    from fts_batch.cli import main

    paths = [str(folder / name) for name in ("index", "pairs.parquet", "scored.parquet")]
    main(["score", paths[0], paths[1], "--out", paths[2], "--jobs", str(THREADS)], standalone_mode=False)
    return peak_megabytes()


def copy_file(folder: Path) -> None:
    """What the files cost by themselves, on the same two threads."""
    batches = ahead(read_batches(folder / "pairs.parquet", {}, ReadOptions()))
    write_batches((batch.table for batch in batches), folder / "scored.parquet", "parquet")


def main() -> None:
    options = arguments(__doc__).parse_args()
    work = workload(fts.datasets.aws_api())
    ours, pairs = Ours(work.docs), random_pairs(work, 5 * MILLION)
    seconds = race({"memory": lambda: ours.score(pairs)})["memory"]
    rows = [["5 million, in memory", f"{seconds:.1f}", f"{5 / seconds:.2f}", ""]]
    with tempfile.TemporaryDirectory() as name:
        ours.bm25.index.save((folder := Path(name)) / "index")
        for millions in (5, 50):
            write_pairs(work, millions, folder / "pairs.parquet")
            start = time.perf_counter()
            peak = in_new_process(score_file, folder)
            seconds = time.perf_counter() - start
            assert pq.read_metadata(folder / "scored.parquet").num_rows == millions * MILLION
            rows.append(
                [f"{millions} million, streamed", f"{seconds:.1f}", f"{millions / seconds:.2f}", f"{peak:,.0f}"]
            )
        seconds = once(partial(copy_file, folder))
        rows.append(["50 million, only read and written", f"{seconds:.1f}", f"{50 / seconds:.2f}", ""])
    publish("streaming", ["pairs", "seconds", "million/s", "peak, MB"], rows, options.write)


if __name__ == "__main__":
    main()
