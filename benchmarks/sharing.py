"""The memory that a second process adds when it searches a saved index that another has open."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import fts_batch as fts
from benchmarks.choices import chosen_corpora, corpus_arguments
from benchmarks.measure import in_new_process, publish
from benchmarks.saved import megabytes, open_saved, save_grown

HEADER = ["documents", "index, MB", "resident, MB", "private, MB"]


def resident_and_private() -> np.ndarray:
    memory = psutil.Process().memory_full_info()
    return np.array([memory.rss, memory.uss]) / 1e6


def added_by_search(path: Path, queries: pd.DataFrame) -> np.ndarray:
    _ = fts.Index, fts.BM25F  # The package imports a part when it is first named.
    before = resident_and_private()
    bm25 = open_saved(path)
    bm25.search(queries)
    return resident_and_private() - before


def main() -> None:
    parser = corpus_arguments(__doc__, only="gcide")
    options, rows = parser.parse_args(), []
    _, work = next(chosen_corpora(parser, options))
    queries = work.queries["long"].head(200)
    for source, scale in ((work._replace(docs=work.docs.head(1000)), 1), (work, 1), (work, 10)):
        with tempfile.TemporaryDirectory() as folder:
            path = save_grown(source, scale, Path(folder, "index"))
            first = open_saved(path)
            first.search(queries)
            (resident, private), size = in_new_process(added_by_search, path, queries), megabytes(path)
        rows.append([f"{value:,.0f}" for value in (scale * len(source.docs), size, resident, private)])
    publish("sharing", HEADER, rows, options.write)


if __name__ == "__main__":
    main()
