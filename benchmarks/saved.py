"""The saved indexes that the benchmarks of loading and sharing open."""

from pathlib import Path

import fts_batch as fts
from benchmarks.measure import THREADS
from benchmarks.workloads import Workload, grown_parts


def save_grown(work: Workload, scale: int, path: Path) -> Path:
    """Save `scale` times the corpus, with the default scorer's postings."""
    index = fts.Index.build(grown_parts(work, scale), ["text"], id_column="docno", n_jobs=THREADS, progress=False)
    index.save(path, scorers=[fts.BM25F(index, n_jobs=THREADS, progress=False)])
    return path


def open_saved(path: Path) -> "fts.BM25F":
    return fts.BM25F(fts.Index.load(path), n_jobs=THREADS, progress=False)


def files(path: Path) -> list[Path]:
    return [file for file in path.rglob("*") if file.is_file()]


def megabytes(path: Path) -> float:
    return sum(file.stat().st_size for file in files(path)) / 1e6
