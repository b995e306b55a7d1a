"""The peak memory of a process that takes a corpus from text to ready-to-search."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from benchmarks.choices import chosen_corpora, corpus_arguments
from benchmarks.engines import Bm25s, Ours, Tantivy
from benchmarks.measure import in_new_process, peak_megabytes, publish, times

ENGINES = {"the corpus alone": len, "fts_batch": Ours, "tantivy": Tantivy, "bm25s": Bm25s}


def build_peak(engine: Callable[[pd.DataFrame], Any], path: Path) -> float:
    docs = pd.read_parquet(path)
    pa.default_memory_pool().release_unused()  # What reading left behind is no engine's.
    engine(docs)
    return peak_megabytes()


def main() -> None:
    parser = corpus_arguments(__doc__)
    options, rows = parser.parse_args(), []
    for corpus, work in chosen_corpora(parser, options):
        Ours(work.docs)  # Fills the kernel cache, so that compiling is not measured.
        with tempfile.TemporaryDirectory() as folder:
            work.docs[["docno", "text"]].to_parquet(path := Path(folder, "docs.parquet"), row_group_size=10_000)
            peaks = {name: in_new_process(build_peak, engine, path) for name, engine in ENGINES.items()}
        cells = [f"{peak:,.0f}" for peak in peaks.values()]
        rows.append([corpus, *cells, times(peaks["fts_batch"] / peaks["bm25s"])])
    publish("memory", ["peak, MB", *ENGINES, "ours over bm25s's"], rows, options.write)


if __name__ == "__main__":
    main()
