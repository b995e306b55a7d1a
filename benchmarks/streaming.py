"""`fts-batch score` from Parquet to Parquet, beside Polars copying the file, and its memory at two sizes."""

import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import fts_batch as fts
from benchmarks.choices import chosen_corpora, corpus_arguments
from benchmarks.measure import THREADS, headline, once, publish, python, race, times
from benchmarks.workloads import Workload, random_pairs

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
REWRITE = "import sys, polars; polars.scan_parquet(sys.argv[1]).sink_parquet(sys.argv[2])"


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


def main() -> None:
    parser = corpus_arguments(__doc__)
    parser.add_argument("--pairs", type=int, default=20_000_000, help="try the benchmark out on fewer")
    options = parser.parse_args()
    if options.write and options.pairs != parser.get_default("pairs"):
        parser.error("--write records a whole run, so it cannot go with --pairs")
    os.environ["POLARS_MAX_THREADS"] = str(THREADS)
    imports = race({"imports": partial(python, "import pandas, scipy.sparse, numba")}, rounds=3)["imports"]
    rows, leads = [], {}
    for corpus, work in chosen_corpora(parser, options):
        with tempfile.TemporaryDirectory() as folder:
            files = {name: Path(folder, f"{name}.parquet") for name in ("few", "pyarrow", "Polars")}
            index = fts.Index.build(work.docs, ["text"], id_column="docno", progress=False)
            index.save(Path(folder, "index"), scorers=[bm25 := fts.BM25F(index, progress=False)])
            write_pairs(work, options.pairs // 4, files["few"])
            write_pairs(work, options.pairs, files["pyarrow"])
            python(REWRITE, files["pyarrow"], files["Polars"])
            if not rows:
                scored(files["few"], bm25)  # Fills the kernel cache.
            _, small_peak = scored(files.pop("few"), bm25)
            for writer, pairs in files.items():
                copy = min(copied(pairs, codec) for codec in ("snappy", "lz4"))
                seconds, peak = scored(pairs, bm25)
                ratio = seconds / (copy + imports)
                leads[corpus] = min(leads.get(corpus, np.inf), 1 / ratio)
                cells = f"{seconds:.1f}", f"{copy:.1f} + {imports:.1f}", times(ratio)
                rows.append([corpus, writer, *cells, f"{peak:,.0f}", f"{small_peak:,.0f}" * (writer == "pyarrow")])
    header = ["corpus", "written by", "seconds", "Polars + imports", "ratio", "peak, MB"]
    publish("streaming", [*header, "on a quarter of the pairs"], rows, options.write)
    headline("pairs, Parquet to Parquet", leads, "Polars only copying the file, plus imports", options.write)


if __name__ == "__main__":
    main()
